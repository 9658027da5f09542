"""A robot that moves on while it waits: prefetching, blending, falling back and holding."""

from dataclasses import replace

import numpy as np
import pytest

from robot_cl.control import ControlLoop, SimulatedSource
from robot_cl.core import Actor, Hold, SimClock
from robot_cl.core.conformance import check_chunk_source
from robot_cl.inference.settings import BackendsConfig, BackendSettings
from robot_cl.inference.simulation import NetworkSimulation
from robot_cl.inference.source import ScheduledSource
from robot_cl.inference.traces import Trace, read_trace
from sources import real
from support import EmulatedRobot, FunctionPolicy, make_spec

RATE_HZ, ROWS = 50, 40
SPEC = make_spec(rate_hz=RATE_HZ)
SERVER = BackendSettings("server", is_cloud=True, latency_s=0.05)


def stamping(mark=0.0, rows=ROWS, replan_s=None):
    """Its actions say when it looked, and which policy it is."""
    plan = lambda request: [[request.observation.time / 1000, mark]] * rows  # noqa: E731
    return FunctionPolicy(plan, SPEC, 1 / RATE_HZ, replan_s)


def scheduled(clock, trace, settings=BackendsConfig([SERVER]), **policies):  # noqa: B008
    load = lambda entry: policies.get(entry.name) or stamping()  # noqa: E731
    return ScheduledSource(NetworkSimulation(settings, load, trace).pool(SPEC, 0, 0), clock)


def drive(source, clock, seconds):
    loop, steps = ControlLoop(EmulatedRobot(clock, spec=SPEC), clock, "go", source=source), []
    while clock.now() < seconds:
        steps.append(loop.act(loop.sense()))
        loop.wait()
    return steps


def starved(steps):
    return [step.observation.time for step in steps if step.hold == Hold.NO_FRESH_ACTION]


def test_a_scheduled_source_keeps_the_protocol():
    clock = SimClock()
    check_chunk_source(scheduled(clock, Trace.steady(0.01)), SPEC, clock)


@pytest.mark.parametrize("route", ["in process", "scheduled"])
def test_86_ms_of_inference_starves_no_tick_after_the_first_chunk(route):
    # Left to itself, this policy would be asked only as its chunk ends.
    clock, policy = SimClock(), stamping(replan_s=0.76)
    source = SimulatedSource(policy, clock, 0.086)
    if route == "scheduled":
        settings = BackendsConfig([replace(SERVER, latency_s=0.086)])
        source = scheduled(clock, Trace.steady(0), settings, server=policy)
    assert max(starved(drive(source, clock, 20))) < 0.12
    assert len(policy.batches) < 40


def test_a_late_chunk_is_joined_where_it_stands_and_without_a_jump():
    def plan(request):
        times = request.observation.time + np.arange(ROWS) / RATE_HZ
        return np.c_[times / 10, np.full(ROWS, 0.1 * (len(policy.batches) % 2))]

    clock, policy = SimClock(), FunctionPolicy(plan, SPEC, 1 / RATE_HZ)
    steps = drive(SimulatedSource(policy, clock, 0.086), clock, 5)[40:]
    times, proposed = [s.observation.time for s in steps], np.array([s.proposed for s in steps])
    np.testing.assert_allclose(proposed[:, 0], np.divide(times, 10), atol=1e-9)
    assert np.ptp(proposed[:, 1]) == pytest.approx(0.1)
    assert np.abs(np.diff(proposed[:, 1])).max() == pytest.approx(0.1 / 5)


def test_a_slow_first_answer_does_not_inflate_the_expected_delay():
    clock, policy = SimClock(), stamping(rows=100)
    source = scheduled(clock, Trace([0, 0.1], 100, [0.65, 0.25]), server=policy)
    steps = drive(source, clock, 10)
    delays = [batch[0].delay_s for batch in policy.batches[1:]]
    assert delays[:2] == pytest.approx([0, 0.7], abs=0.03)
    assert delays[2:] == pytest.approx([0.31] * len(delays[2:]), abs=0.03) and len(delays) > 5
    assert max(starved(steps)) < 0.75


def test_a_stall_of_20_s_is_explained_and_recovered_from():
    clock = SimClock()
    steps = drive(scheduled(clock, Trace([0, 5, 25], 100, [0.02, 100, 0.02])), clock, 30)
    held = [time for time in starved(steps) if time > 1]
    assert 5 < held[0] < 5.9 and 25 < held[-1] < 25.4
    for second in range(6, 25):
        during = [s for s in steps if second <= s.observation.time < second + 1]
        assert {d.reason for s in during for d in s.decisions if d.action == "drop"} == {
            "server is silent"
        }


@pytest.mark.parametrize("scheduler", ["default", "cloud_only"])
def test_nothing_stale_runs_around_a_real_5g_outage(scheduler):
    clock, trace = SimClock(), read_trace(real("network/cicv5g_rtt/south_n8_v10_01.txt"))
    steps = drive(
        scheduled(clock, trace, BackendsConfig([SERVER], scheduler=scheduler)), clock, 100
    )
    ages = [s.observation.time - 1000 * s.proposed[0] for s in steps if s.actor == Actor.POLICY]
    assert 0.7 < max(ages) < ROWS / RATE_HZ + 0.1  # A blend reaches one tenth of a second back.
    assert all(step.executed is None for step in steps if 75 < step.observation.time < 84)
    assert all(step.actor == Actor.POLICY for step in steps if 86 < step.observation.time < 88)


@pytest.mark.parametrize("scheduler", ["default", "cloud_only"])
def test_the_local_policy_bridges_an_outage_and_then_gives_way(scheduler):
    settings = BackendsConfig([SERVER], BackendSettings("fallback", latency_s=0.01), scheduler)
    clock, outage = SimClock(), Trace([0, 5, 10], 100, [0.02, 4.9, 0.02])
    steps = drive(scheduled(clock, outage, settings, fallback=stamping(0.5)), clock, 15)
    assert starved(steps) == [0]
    marks = np.array([step.proposed[1] for step in steps[1:]])
    assert not marks[25:250].any() and (marks[300:495] == 0.5).all() and not marks[600:].any()
    assert any(d.backend == "fallback" and d.action == "start" for d in steps[0].decisions)


def test_a_robot_that_held_for_its_first_chunk_does_not_lunge():
    def plan(request):
        return request.observation.joints + 0.4 * np.arange(100)[:, None] / RATE_HZ

    clock = SimClock()
    steps = drive(SimulatedSource(FunctionPolicy(plan, SPEC, 1 / RATE_HZ), clock, 0.7), clock, 1.3)
    speeds = np.diff([step.observation.joints[0] for step in steps]) * RATE_HZ
    assert speeds.max() == pytest.approx(0.4)


def test_a_slow_cloud_with_long_chunks_takes_over_from_the_fallback():
    settings = BackendsConfig([replace(SERVER, latency_s=0.9)], BackendSettings("fallback"))
    clock, policies = SimClock(), {"server": stamping(rows=150), "fallback": stamping(0.5)}
    steps = drive(scheduled(clock, Trace.steady(0), settings, **policies), clock, 10)
    assert starved(steps) == [0] and not any(step.proposed[1] for step in steps[100:])


@pytest.mark.parametrize(("rows", "latency_s"), [(8, 0.3), (12, 0.15), (ROWS, 2.0)])
def test_a_spare_edge_that_cannot_keep_up_does_no_harm(rows, latency_s):
    spare = BackendSettings("spare", latency_s=latency_s)
    clock, settings = SimClock(), BackendsConfig([replace(SERVER, cost=0.1), spare])
    policies = {"server": stamping(rows=100), "spare": stamping(rows=rows)}
    steps = drive(scheduled(clock, Trace.steady(0.02), settings, **policies), clock, 30)
    assert len(starved(steps)) < 15


def test_an_upload_that_holds_up_the_probes_is_not_taken_for_an_outage():
    narrow = Trace([0], 1, [0.02], [30_000])
    settings = BackendsConfig(
        [replace(SERVER, benefit=2), BackendSettings("spare", latency_s=0.05)]
    )
    clock = SimClock()
    steps = drive(scheduled(clock, narrow, settings, server=stamping(rows=150)), clock, 40)
    made = [(d.action, d.backend) for step in steps[500:] for d in step.decisions]
    assert made.count(("answer", "server")) > 15 and ("hedge", "spare") not in made


@pytest.mark.parametrize(
    ("policy", "words"), [(stamping(np.nan), "not finite"), (stamping(rows=2), "had ended")]
)
def test_a_useless_answer_is_named_and_the_fallback_drives(policy, words):
    settings = BackendsConfig([SERVER], BackendSettings("fallback"), "cloud_only")
    clock, trace = SimClock(), Trace.steady(0.01)
    if words == "had ended":
        settings = replace(settings, backends=[replace(SERVER, latency_s=0.001)])
        trace = Trace([0, 0.001], 100, [0, 0.1])
    steps = drive(
        scheduled(clock, trace, settings, server=policy, fallback=stamping(0.5)), clock, 3
    )
    assert all(step.actor == Actor.POLICY for step in steps[10:])
    assert any(words in each.reason for step in steps for each in step.decisions)
