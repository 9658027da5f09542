"""The deciding code, in the discrete-event simulation."""

import functools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl.inference.dispatcher import Answer, Dispatcher, Ticket
from robot_cl.inference.emulated import EmulatedLink
from robot_cl.inference.scheduling import NAMES, make_scheduler
from robot_cl.inference.scheduling.dems import Dems
from robot_cl.inference.scheduling.jobs import RUNS, Backend, Job, Offer, Outcome
from robot_cl.inference.timeline import SimulatedTimeline
from robot_cl.inference.traces import Trace


def edge(name="edge", batch=1, **offers):
    return Backend(name, {k: Offer(*offer) for k, offer in offers.items()}, batch=batch)


def cloud(workers=32, **offers):
    return Backend(
        "cloud", {k: Offer(*o) for k, o in offers.items()}, True, workers, is_remote=True
    )


class World:
    """Back ends take their offers' times, unless `took` says otherwise."""

    def __init__(self, scheduler, *backends, trace=None, took=None, budget=None):
        self.timeline, self.log, self.ended, self.jobs = SimulatedTimeline(), [], {}, []
        self.links = {
            each.name: EmulatedLink(
                self.timeline,
                functools.partial(self._duration_s, each, took),
                trace=trace if each.is_cloud else None,
            )
            for each in backends
        }
        make = functools.partial(make_scheduler, scheduler, budget_per_hour=budget)
        made = (make if isinstance(scheduler, str) else scheduler)(backends, self.timeline)
        self.dispatcher = Dispatcher(made, self.links, self.timeline)

    def _duration_s(self, backend, took, jobs):
        own = took and took(backend.name, jobs, self.timeline.now())
        return own or backend.offers[jobs[0].model].time_s

    def ask(self, at, within, model="m", robot="robot", lifetime_s=None):
        number = len(self.jobs)
        self.jobs.append(job := Job(robot, model, at, at + within, lifetime_s))

        def done(answer):
            assert number not in self.ended
            self.ended[number] = answer

        ticket = Ticket(job, None, done, self.log.append, number)
        self.timeline.call_at(at, lambda: self.dispatcher.submit(ticket))
        return ticket

    def play(self, seconds=100):
        self.timeline.sleep_until(seconds)
        return self

    def of(self, *actions):
        return [each for each in self.log if each.action in actions]

    @property
    def fates(self):
        """Where each job was answered on time, if it was."""
        fates = [None] * len(self.jobs)
        for answer in self.of("answer"):
            on_time = answer.time <= self.jobs[answer.request].deadline + 1e-9
            fates[answer.request] = answer.backend if on_time else "late"
        return fates


OFFERS = {"cheap": (10, 0, 0.3), "dear": (100, 0, 0.3)}
CLOUD = cloud(cheap=(10, 2, 0.2), dear=(100, 60, 0.2))


@pytest.mark.parametrize(
    ("name", "fates"),
    [
        ("edge_only", ["edge", None, "edge"]),
        ("cloud_only", ["cloud", "cloud", "cloud"]),
        ("edge_and_cloud", ["edge", None, "edge"]),
        ("dems", ["edge", "cloud", "edge"]),
    ],
)
def test_only_dems_migrates_the_job_that_a_newcomer_makes_late(name, fates):
    world = World(name, edge(**OFFERS), CLOUD)
    world.ask(0, 0.4, "cheap")
    world.ask(0.01, 0.7, "cheap")
    world.ask(0.02, 0.6, "dear")
    assert world.play().fates == fates


def test_dems_turns_a_newcomer_away_whose_victims_would_lose_more():
    world = World("dems", edge(**OFFERS), CLOUD)
    world.ask(0, 0.4, "cheap")
    world.ask(0.01, 0.7, "dear")
    world.ask(0.02, 0.6, "cheap")
    assert world.play().fates == ["edge", "edge", "cloud"] and not world.of("migrate")
    [start] = [each for each in world.of("start") if each.backend == "cloud"]
    assert start.time == pytest.approx(0.62 - 0.2 - 0.01 - 0.05)


def test_dems_steals_first_what_the_cloud_would_lose_money_on():
    backends = edge(long=(9, 0, 1), **OFFERS), cloud(cheap=(10, 11, 0.1), dear=(100, 60, 0.1))
    world = World("dems", *backends, took=lambda name, jobs, now: jobs[0].model == "long" and 0.1)
    world.ask(0, 1.1, "long")
    for model in ("dear", "cheap", "cheap"):
        world.ask(0.01, 0.5, model)
    assert world.play().fates == ["edge", "cloud", "edge", None]
    assert [each.request for each in world.of("steal")] == [2]


def test_the_published_code_orders_by_relative_deadline():
    def order(ranking):
        world = World(functools.partial(Dems, ranking=ranking), edge(**OFFERS), CLOUD)
        for at, within in ((0, 5), (0.01, 2), (0.2, 1.9)):
            world.ask(at, within, "cheap")
        return [each.request for each in world.play().of("answer")]

    assert (order("deadline"), order("relative_deadline")) == ([0, 1, 2], [0, 2, 1])


def test_dems_a_stops_paying_a_slow_cloud_and_probes_it_again():
    def play(name):
        slow = Trace([0, 30], 1000, [1.0, 0.0])
        world = World(name, edge(m=(10, 0, 9)), cloud(m=(10, 5, 0.2)), trace=slow)
        for second in range(60):
            world.ask(second, 0.8)
        return world.play().fates

    plain, adaptive = play("dems"), play("dems_a")
    assert plain[:30].count("late") == 30 and 10 <= adaptive[:30].count("late") <= 14
    assert adaptive[45:] == ["cloud"] * 15


def test_gems_hurries_a_model_that_is_behind_to_the_cloud():
    def play(name):
        world = World(name, edge(**OFFERS), CLOUD)
        world.ask(0, 0.01, "dear")
        for at in (0.01, 0.02, 0.03):
            world.ask(at, 2, "dear")
        return world.play().fates

    assert play("dems") == [None, "edge", "edge", "edge"]
    assert play("gems") == [None, "edge", "cloud", "cloud"]


def test_published_schedulers_take_one_edge_and_one_cloud_and_no_budget():
    with pytest.raises(InputError, match="one back end with `place: edge`, not 2"):
        World("dems", edge(**OFFERS), edge("other", **OFFERS), CLOUD)
    with pytest.raises(InputError, match="does not support budget_per_hour"):
        World("dems", edge(**OFFERS), CLOUD, budget=1)


def test_the_default_learns_that_an_edge_is_faster_than_its_offer():
    def served(name):
        world = World(name, edge(m=(10, 0, 0.3)), cloud(m=(10, 5, 0.3)), took=lambda *_: 0.1)
        for number in range(200):
            world.ask(number // 4, 0.42)
        return world.play().fates[-40:].count("edge")

    assert served("edge_and_cloud") == 10 and served("default") == 40


def test_requests_of_several_robots_share_a_batch():
    def play(batch):
        took = lambda name, jobs, now: 0.1 + 0.01 * len(jobs)  # noqa: E731
        world = World("default", edge(m=(1, 0, 0.12), batch=batch), took=took)
        for number in range(160):
            world.ask(number // 8, 0.6, robot=str(number % 8), lifetime_s=0.8)
        return world.play()

    assert play(1).fates.count("edge") <= 60
    batched = play(8)
    assert batched.fates[-80:] == ["edge"] * 80 and "a batch of 8" in batched.of("start")[-1].reason


def test_a_straggler_is_hedged_and_a_punctual_run_is_not():
    took = lambda name, jobs, now: name == "cloud" and (5 if 20 <= now < 21 else 0.1)  # noqa: E731
    world = World("default", edge(m=(5, 0, 0.05)), cloud(m=(10, 1, 0.12)), took=took)
    for second in range(30):
        world.ask(second, 0.6, lifetime_s=0.8)
    assert world.play().fates == ["cloud"] * 20 + ["edge"] + ["cloud"] * 9
    [hedge] = world.of("hedge")
    assert hedge.request == 20 and "that cloud misses" in hedge.reason


def test_a_silent_cloud_is_left_at_once_and_used_again_at_once():
    outage = Trace([0, 10, 30], 1000, [0.02, 50.0, 0.02])
    world = World("default", edge(m=(5, 0, 0.05)), cloud(m=(10, 1, 0.07)), trace=outage)
    for number in range(200):
        world.ask(number / 5, 0.6, lifetime_s=0.8)
    fates = world.play().fates
    assert set(fates[:50] + fates[151:]) == {"cloud"} and set(fates[50:150]) == {"edge"}
    assert sum(10 <= each.time < 30 for each in world.of(*RUNS) if each.backend == "cloud") <= 1


def test_a_back_end_that_was_slow_gets_another_chance():
    took = lambda name, jobs, now: 2.0 if now < 10 else 0.1  # noqa: E731
    world = World("default", cloud(m=(10, 5, 0.12)), took=took)
    for number in range(150):
        world.ask(number / 5, 0.5)
    fates = world.play().fates
    assert fates[:50].count(None) > 10 and set(fates[80:]) == {"cloud"}
    assert "too slow" in world.of("drop")[20].reason


def test_a_guess_that_is_far_too_slow_is_put_to_the_test():
    world = World("default", cloud(m=(10, 5, 30)), took=lambda *_: 0.1)
    for number in range(50):
        world.ask(number / 5, 0.6, lifetime_s=0.8)
    assert set(world.play().fates[20:]) == {"cloud"}


def test_the_budget_holds_and_goes_to_the_robots_with_the_emptiest_queues():
    world = World("default", cloud(m=(10, 1, 0.05)), budget=3600)
    for number in range(3000):
        world.ask(number / 10, 0.7 if number % 2 else 0.1, lifetime_s=0.8)
    fates = world.play(400).fates
    assert 300 <= world.dispatcher.spent["cloud"] <= 300 + 60
    assert fates[1001::2].count("cloud") == 0 and fates[1000::2].count("cloud") > 190
    assert world.of("drop")[-1].reason == "cloud is over budget"


def test_a_greedy_robot_does_not_crowd_out_the_others():
    world = World("default", edge(m=(1, 0, 0.05)))
    for number in range(2000):
        world.ask(number / 100, 0.06, robot="greedy", lifetime_s=0.8)
    for number in range(120):
        world.ask(number / 6 + 0.003, 0.3, robot=f"polite{number % 3}", lifetime_s=0.8)
    served = Counter(world.jobs[each.request].robot for each in world.play().of("answer"))
    assert min(served[f"polite{k}"] for k in range(3)) >= 36 and served["greedy"] > 200


def test_jobs_spill_from_the_best_edge_to_the_next():
    world = World("default", edge("small", m=(5, 0, 0.1)), edge("large", m=(9, 0, 0.1)))
    for _ in range(7):
        world.ask(0, 0.31)
    assert Counter(world.play().fates) == {"large": 3, "small": 3, None: 1}


class Unreliable:
    """Checks the back end's capacity, and spoils some answers."""

    def __init__(self, link, backend, spoilt):
        self.link, self.backend, self.spoilt, self.running = link, backend, iter(spoilt), 0
        self.probe = link.probe

    def run(self, work, done):
        self.running += 1
        assert self.running <= self.backend.workers and 0 < len(work) <= self.backend.batch

        def finish(answers):
            self.running -= 1
            done([Answer(next(self.spoilt, Outcome.ANSWERED)) for _ in answers])

        self.link.run(work, finish)


SECONDS = st.integers(1, 60).map(lambda n: n / 50)
ASKS = st.tuples(
    SECONDS, SECONDS | st.just(0), st.sampled_from("ab"), st.none() | SECONDS, st.none() | SECONDS
)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(
    asks=st.lists(ASKS, max_size=25),
    times=st.lists(SECONDS, min_size=4, max_size=4),
    trips=st.lists(SECONDS | st.just(0.0), min_size=3, max_size=3),
    spoilt=st.lists(st.sampled_from(Outcome), max_size=8),
)
def test_every_job_ends_exactly_once_within_capacity(name, asks, times, trips, spoilt):
    backends = [
        edge(a=(10, 1, times[0] / 4), b=(20, 0, times[1] / 4), batch=3),
        cloud(2, a=(10, 11, times[2] / 4), b=(30, 12, times[3] / 4)),
        *[edge("second", a=(6, 0, times[2] / 4))] * (name == "default"),
    ]
    took = lambda name, jobs, now: times[int(now * 7) % 4] / 3  # noqa: E731
    world = World(name, *backends, trace=Trace([0, 0.3, 0.8], 1.5, trips), took=took)
    for each in backends:
        world.links[each.name] = Unreliable(world.links[each.name], each, spoilt)
    withdrawn = set()
    for number, (at, within, model, lifetime_s, cancel_s) in enumerate(asks):
        ticket = world.ask(at, within, model, str(number % 3), lifetime_s)
        if cancel_s is not None:
            withdrawn.add(number)
            withdraw = functools.partial(world.dispatcher.withdraw, ticket)
            world.timeline.call_at(at + cancel_s, withdraw)
    world.play(15)
    assert world.ended.keys() | withdrawn == set(range(len(asks)))
    assert not world.dispatcher.open_tickets and not world.timeline._events
    assert sum(each.cost for each in world.log) == sum(world.dispatcher.spent.values())
    assert all(each.reason for each in world.of("drop", *RUNS))
    assert max(Counter((e.request, e.backend) for e in world.of(*RUNS)).values(), default=1) == 1


def test_with_no_edge_to_wait_for_a_job_goes_to_the_cloud_at_once():
    world = World("default", cloud(m=(1, 0, 0.01)))
    world.ask(1, within=5)
    assert [start.time for start in world.play().of("start")] == [1]
