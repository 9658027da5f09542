import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_cl.control import ControlLoop, MatchedPolicy, SimulatedSource, ThreadedSource
from robot_cl.control.approach import approach
from robot_cl.control.buffer import ChunkBuffer
from robot_cl.core import (
    ActionSpec,
    Actor,
    Chunk,
    Dimension,
    Guidance,
    Hold,
    InputError,
    Precautions,
    SimClock,
    WallClock,
)
from robot_cl.core.conformance import ConformanceError, check_chunk_source
from support import EmulatedRobot, FunctionPolicy, make_spec


class Plays:
    """A teacher that gives these answers in turn."""

    def __init__(self, answers):
        self.answers = iter(answers)

    def guide(self, observation, proposal):
        return next(self.answers)


def ticks(loop, count):
    steps = []
    for _ in range(count):
        steps.append(loop.act(loop.sense()))
        loop.wait()
    return steps


def simulated(policy=None, spec=None, latency_s=0.0, **kwargs):
    clock = SimClock()
    robot = EmulatedRobot(clock, spec=spec)
    source = SimulatedSource(policy, clock, latency_s) if policy else None
    return robot, ControlLoop(robot, clock, "go", source=source, **kwargs)


def ramp(request):
    return [[0.5 * (request.observation.time + 0.1 * row)] * 2 for row in range(8)]


def test_chunks_are_interpolated_to_the_robots_rate():
    robot, loop = simulated(FunctionPolicy(ramp), make_spec(rate_hz=50))
    ticks(loop, 60)
    np.testing.assert_allclose(np.array(robot.commands)[:, 0], 0.5 * np.arange(60) / 50, atol=1e-9)


def test_a_late_chunk_is_joined_as_far_in_as_the_robot_has_moved_on():
    _, loop = simulated(FunctionPolicy(ramp), latency_s=0.25)
    steps = ticks(loop, 15)
    assert [step.actor for step in steps] == [Actor.HOLD] * 3 + [Actor.POLICY] * 12
    rows = [0, 1, 2, 3, *range(7, 15)]  # It held while it waited for the first.
    np.testing.assert_allclose([step.proposed[0] for step in steps[3:]], np.divide(rows, 20))


def test_expired_chunks_never_run():
    robot, loop = simulated(FunctionPolicy(ramp), latency_s=0.9)
    ticks(loop, 30)
    assert (robot.commands, robot.holds) == ([], 30)


def test_a_lost_answer_starves_the_robot_into_a_hold_until_it_asks_again():
    class Lossy(SimulatedSource):
        submitted = 0

        def submit(self, request):
            self.submitted += 1
            if self.submitted != 2:
                super().submit(request)

    clock = SimClock(0.0)
    source = Lossy(FunctionPolicy(ramp), clock)
    loop = ControlLoop(EmulatedRobot(clock), clock, "go", source=source, retry_s=0.95)
    assert "".join(step.actor.name[0] for step in ticks(loop, 16)) == "PPPPPPPPHHHHHHPP"


def test_a_request_carries_the_deadline_and_the_actions_not_yet_executed():
    policy = FunctionPolicy(ramp, replan_s=0.2)
    ticks(simulated(policy)[1], 3)
    [first], [second] = policy.batches
    assert (first.deadline, first.pending) == (0, None)
    assert second.deadline == pytest.approx(0.8)
    assert second.pending.start == pytest.approx(0.2)
    np.testing.assert_allclose(second.pending.actions, ramp(first)[2:])
    assert first.episode_id == second.episode_id


def test_an_answer_to_an_older_observation_is_ignored():
    buffer = ChunkBuffer()
    buffer.add(Chunk(np.ones((8, 1)), 0.2, 0.1))
    buffer.add(Chunk(np.zeros((8, 1)), 0.1, 0.1))
    assert buffer.proposal(0.3).action == [1]


def test_a_chunk_that_arrives_early_waits_its_turn():
    buffer = ChunkBuffer()
    buffer.add(Chunk(np.zeros((8, 1)), 0.0, 0.1, "old"))
    buffer.add(Chunk(np.ones((8, 1)), 0.5, 0.1, "new"))
    assert [buffer.proposal(now).chunk.version for now in (0.4, 0.5)] == ["old", "new"]


def test_a_teacher_takes_over_and_hands_back_within_the_speed_limit():
    away = np.array([-1.0, -1.0])
    teacher = Plays([None, Guidance(away, away), Guidance(None, away), None])
    robot, loop = simulated(FunctionPolicy(lambda _: np.full((8, 2), 0.2)), teacher=teacher)
    steps = ticks(loop, 4)
    assert [step.actor.name for step in steps] == ["POLICY", "TEACHER", "POLICY", "POLICY"]
    assert [step.target is not None for step in steps] == [False, True, True, False]
    assert steps[1].proposed.tolist() == [0.2, 0.2]
    np.testing.assert_allclose(np.array(robot.commands)[:, 0], [0.2, 0, 0.2, 0.2], atol=1e-9)


@pytest.mark.parametrize("mode", ["absolute", "relative"])
@given(actions=st.lists(st.none() | st.tuples(st.floats(), st.floats()), max_size=30))
def test_no_action_gets_past_the_limits(mode, actions):
    answers = [action and Guidance(np.array(action), None) for action in actions]
    robot, loop = simulated(spec=make_spec(mode=mode), teacher=Plays(answers))
    for action in actions:
        before = robot.joints
        [step] = ticks(loop, 1)
        assert (step.actor == Actor.HOLD) == (action is None or not np.isfinite(action).all())
        assert np.abs(robot.joints).max() <= 1 + 1e-9
        assert np.abs(robot.joints - before).max() <= 0.2 + 1e-9


def ramped(target, spec=None, start=None, by_teacher=False):
    """Returns a physical robot's commands, each at most 0.05 from the last while it ramps."""
    clock, target = SimClock(), np.array(target, float)
    robot = PhysicalRobot(clock, spec=spec)
    robot.joints = robot.joints if start is None else np.array(start, float)
    source = SimulatedSource(FunctionPolicy(lambda _: np.tile(target, (8, 1)), robot.spec), clock)
    teacher = Plays([Guidance(target, None)] * 21) if by_teacher else None
    steps = ticks(ControlLoop(robot, clock, "go", source=source, teacher=teacher), 21)
    return np.array([step.executed for step in steps])


class PhysicalRobot(EmulatedRobot):
    precautions, stop_reason = Precautions(ramp=0.25), None
    stop = reset_stop = print


@given(target=st.tuples(st.floats(-1, 1), st.floats(-1, 1)))
def test_a_policys_way_to_its_first_target_is_straight_and_slow(target):
    shares = np.minimum(0.05 * np.arange(1, 22) / max(*np.abs(target), 1e-9), 1)
    np.testing.assert_allclose(ramped(target), np.outer(shares, target), atol=1e-7)


def test_a_ramp_holds_back_no_teacher_grip_or_return_into_range():
    assert ramped([1, 0.1], by_teacher=True)[1] == pytest.approx([0.1, 0.1])
    assert ramped([1, 0.1], make_spec(("a", "gripper")))[1] == pytest.approx([0.1, 0.1])
    assert ramped([1, 1], start=[0, 1.1])[1] == pytest.approx([0.1, 1])


def test_a_ramp_leaves_alone_a_value_with_no_reading_or_speed_limit():
    spec = make_spec()
    values = spec.joints[0], Dimension("z", "m", 0.1, 0.4)
    first, *_ = ramped([1, 0.25], replace(spec, action=ActionSpec(values, space="other")))
    assert first == pytest.approx([0.05, 0.25])


def test_a_joint_outside_its_range_is_walked_back():
    robot, loop = simulated(FunctionPolicy(lambda _: np.full((8, 2), 5.0)))
    robot.joints = np.array([1.5, 0.9])
    ticks(loop, 3)
    np.testing.assert_allclose(robot.commands, [[1.3, 1], [1.1, 1], [1, 1]])


@pytest.mark.parametrize("mode", ["absolute", "relative"])
def test_a_joints_limits_bind_even_if_its_action_names_none(mode):
    action = ActionSpec((Dimension("a", "rad"), Dimension("b", "rad")), mode=mode)
    policy = FunctionPolicy(lambda _: np.full((8, 2), 99.0))
    _, loop = simulated(policy, replace(make_spec(), action=action))
    path = [step.observation.joints[0] for step in ticks(loop, 8)]
    assert path == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1])


@pytest.mark.parametrize(
    "action",
    [
        ActionSpec((Dimension("a.pos", "rad"),)),
        ActionSpec((Dimension("a", "deg"),)),
        ActionSpec((Dimension("x", "m", max_speed=0.1),), "cartesian"),
    ],
)
def test_limits_that_cannot_be_enforced_are_refused_before_motion(action):
    with pytest.raises(InputError, match="nothing measures"):
        simulated(spec=replace(make_spec(), action=action))


def test_after_a_hold_a_moved_joint_does_not_jump_and_a_grip_is_kept():
    def say(*action):
        return Guidance(np.array(action), None)

    robot, loop = simulated(teacher=Plays([say(0, -0.3)] * 2 + [None] * 3 + [say(0.9, -0.3)]))
    for _ in range(5):
        ticks(loop, 1)
        robot.joints[1] = 0  # The second joint presses on something.
    robot.joints[0] = 0.9
    assert ticks(loop, 1)[0].executed.tolist() == [0.9, -0.3]


@pytest.mark.parametrize(
    "fault",
    [
        {"capture_times": {"joints": 0.0, "eye": -1.0}},
        {"capture_times": {"joints": 5.0, "eye": 0.0}},
        {"joints": np.array([0, np.nan])},
    ],
)
def test_stale_or_broken_sensors_hold_the_robot_and_teach_nothing(fault):
    robot, loop = simulated(teacher=Plays([Guidance(np.ones(2), np.ones(2))]))
    step = loop.act(replace(loop.sense(), **fault))
    assert (step.hold, step.executed, step.target) == (Hold.STALE_OR_BROKEN_SENSOR, None, None)
    assert (robot.commands, robot.holds) == ([], 1)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"images": {"eye": np.zeros((16, 12, 3), np.uint8)}}, "gives eye the shape"),
        ({"capture_times": {"joints": 1.7e9, "eye": 1.7e9}}, "in the future"),
    ],
)
def test_a_miswired_robot_is_refused_at_its_first_observation(fault, cause):
    robot, loop = simulated()
    seen = replace(robot.observe(), **fault)
    robot.observe = lambda: seen
    with pytest.raises(InputError, match=cause):
        loop.sense()


def test_an_unknown_unit_is_refused_before_motion():
    with pytest.raises(InputError, match="unit of a is 'unknown'"):
        simulated(spec=make_spec(unit="unknown"))


def test_ticks_lost_to_a_stall_are_not_made_up():
    robot, loop = simulated(FunctionPolicy(ramp))
    loop.act(loop.sense())
    robot.clock.sleep_until(0.55)
    loop.wait()
    assert [step.observation.time for step in ticks(loop, 3)] == pytest.approx([0.55, 0.6, 0.7])


def test_loops_that_sense_together_are_answered_in_one_batch():
    clock, policy = SimClock(), FunctionPolicy(ramp)
    source = SimulatedSource(policy, clock)
    loops = [ControlLoop(EmulatedRobot(clock), clock, "", source=source, robot_id=i) for i in "abc"]
    for loop, seen in [(loop, loop.sense()) for loop in loops]:
        assert loop.act(seen).actor == Actor.POLICY
    assert [len(batch) for batch in policy.batches] == [3]


def test_joints_reach_a_policy_and_return_by_name():
    def plan(request):
        return [request.observation.joints + np.array([0.01, 0.02, 0.03])]

    spec = make_spec("bca")
    policy = FunctionPolicy(plan, make_spec("abc"))
    robot, loop = simulated(MatchedPolicy(policy, spec), spec)
    robot.joints = np.array([0.2, 0.3, 0.1])
    ticks(loop, 1)
    assert policy.batches[0][0].observation.joints.tolist() == [0.1, 0.2, 0.3]
    np.testing.assert_allclose(robot.commands, [[0.22, 0.33, 0.11]])


def test_both_sources_conform():
    policy, clock = FunctionPolicy(ramp), SimClock()
    check_chunk_source(SimulatedSource(policy, clock, 0.1), policy.spec, clock)
    threaded = ThreadedSource(policy)
    check_chunk_source(threaded, policy.spec, WallClock())
    threaded.close()


def test_conformance_catches_a_source_that_ignores_cancel():
    policy, clock = FunctionPolicy(ramp), SimClock()
    source = SimulatedSource(policy, clock)
    source.cancel = lambda robot_id: None
    with pytest.raises(ConformanceError, match="cancelled"):
        check_chunk_source(source, policy.spec, clock)


def test_the_loop_ticks_on_while_a_policy_is_stuck_and_then_reports_its_failure():
    release = threading.Event()

    def stuck(request):
        release.wait()
        raise RuntimeError("out of ideas")

    clock, source = WallClock(), ThreadedSource(FunctionPolicy(stuck))
    robot = EmulatedRobot(clock, rate_hz=100)
    loop = ControlLoop(robot, clock, "go", source=source)
    ticks(loop, 10)
    assert robot.holds == 10
    release.set()
    with pytest.raises(RuntimeError, match="out of ideas"):
        ticks(loop, 3000)
    source.close()


def test_a_robot_with_relative_actions_is_not_sent_a_pose():
    robot, _ = simulated(spec=make_spec(mode="relative"))
    with pytest.raises(InputError, match="actions are its joints' positions"):
        approach(robot, SimClock(), {"a": 0.5})
    assert not robot.commands
