"""Takeover, handing back and questions, tick by tick in simulated time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fingers import Fingers, Stick
from robot_cl.control import ControlLoop, SimulatedSource
from robot_cl.core import (
    Actor,
    Button,
    Chunk,
    Hold,
    InputError,
    Motion,
    Press,
    Query,
    SimClock,
    Task,
)
from robot_cl.teaching.human import HumanTeacher
from robot_cl.teaching.sag import MODES, Sag, Threshold
from robot_cl.teaching.supervisor import Supervisor
from robot_cl.teaching.surprise import Surprise
from support import EmulatedRobot, FunctionPolicy, make_spec

RATE_HZ = 50


class Desk:
    """A policy that wants both joints at `goal`, and a person beside it."""

    def __init__(self, threshold=None, latency_s=0.0):
        self.clock, self.fingers, self.goal = SimClock(), Fingers(), 0.0
        spec = make_spec(rate_hz=RATE_HZ)
        self.robot = EmulatedRobot(self.clock, spec=spec)
        self.policy = FunctionPolicy(lambda request: [[self.goal] * 2] * 8, spec, replan_s=0.2)
        self.person = HumanTeacher(Stick(self.fingers, 0.01), self.fingers, False, ["other"])
        teacher = Supervisor(self.person)
        teacher.threshold = threshold
        teacher.reset(self.robot, Task("task", "do it"), 0)
        source = SimulatedSource(self.policy, self.clock, latency_s)
        self.loop = ControlLoop(self.robot, self.clock, "do it", source=source, teacher=teacher)

    def run(self, ticks, button=None, task=None):
        if button:
            self.person.press(Press(button, task))
        steps = []
        for _ in range(ticks):
            steps.append(self.loop.act(self.loop.sense()))
            self.loop.wait()
        return steps


def actors(steps):
    return {step.actor for step in steps}


@pytest.mark.parametrize("latency_s", [0, 0.1])
def test_control_changes_hands_without_a_jump(latency_s):
    desk = Desk(latency_s=latency_s)
    desk.goal = 0.9  # The speed limit keeps the robot far short of this.
    before = desk.run(10)
    taken = desk.run(5, Button.TAKE_OVER)
    assert actors(taken) == {Actor.TEACHER}
    assert all(np.array_equal(step.executed, before[-1].executed) for step in taken)

    desk.fingers.held, desk.goal = Motion(x=-1), float(before[-1].executed[0]) + 0.1
    led = desk.run(20)
    desk.fingers.held = Motion()
    back = desk.run(30, Button.HAND_BACK)
    assert actors(back) == {Actor.POLICY} and all(step.target is None for step in back)
    path = np.array([step.executed[0] for step in (led[-1], *back)])
    assert path[-1] == pytest.approx(desk.goal)
    assert np.abs(np.diff(path)).max() < 0.021  # Half of what the speed limit would let through.
    assert desk.policy.batches[-5][0].pending is None


def test_moving_the_device_takes_over():
    desk = Desk()
    desk.run(3)
    desk.fingers.held = Motion(x=1)
    [step] = desk.run(1)
    assert step.actor == Actor.TEACHER and step.target[0] == pytest.approx(0.01)


def test_a_lost_link_holds_until_the_person_says_who_goes_on():
    desk = Desk()
    desk.run(3)
    desk.fingers.held, desk.goal = None, 0.5
    lost = desk.run(20)
    desk.fingers.held = Motion()
    assert {step.hold for step in lost + desk.run(20)} == {Hold.WAITING_FOR_TEACHER}
    assert not desk.robot.joints.any()
    assert actors(desk.run(20, Button.HAND_BACK)) == {Actor.POLICY}


@pytest.mark.parametrize("latency_s", [0, 0.06])
def test_the_robot_waits_for_an_answer_and_runs_the_very_plan_that_was_accepted(latency_s):
    desk = Desk(Threshold(), latency_s)
    desk.run(6)
    desk.goal = 0.02
    assert desk.run(20)[-1].hold == Hold.WAITING_FOR_TEACHER
    assert desk.person.question.plan.actions[0, 0] == 0.02
    desk.goal = -0.7  # What it would plan by now.
    assert actors(desk.run(100)) == {Actor.HOLD}
    accepted = desk.run(8, Button.ACCEPT)
    assert [step.target[0] for step in accepted] == pytest.approx([0.02] * 8)
    assert actors(accepted) == {Actor.POLICY}
    assert (accepted[0].review.query, accepted[0].review.feedback) == (Query.UNSURE, 1)
    assert desk.run(20)[-1].hold == Hold.WAITING_FOR_TEACHER
    assert desk.person.question.plan.actions[0, 0] == -0.7 and desk.robot.joints[0] > 0


def test_a_question_just_after_handing_back_does_not_cut_the_fade_short():
    desk = Desk(Threshold(), latency_s=0.02)
    desk.fingers.held = Motion(x=1)
    desk.run(40)
    desk.fingers.held = Motion()
    desk.run(50, Button.HAND_BACK)
    assert "-0.3" in desk.person.question.description
    before = desk.robot.joints[0]
    path = [before, *(step.executed[0] for step in desk.run(8, Button.ACCEPT))]
    assert np.abs(np.diff(path)).max() < 0.03  # The speed limit is 0.04.


def test_a_relabelled_plan_is_kept_but_never_run():
    desk = Desk(Threshold())
    desk.run(6)
    desk.goal = 0.5
    desk.run(20)
    assert actors(desk.run(3, Button.RELABEL, "unheard of")) == {Actor.HOLD}
    first, *rest = desk.run(30, Button.RELABEL, "other")
    assert actors([first, *rest]) == {Actor.TEACHER} and not desk.robot.joints.any()
    assert (first.review.feedback, first.review.task) == (-1, "other")
    assert np.array_equal(first.review.actions, np.full((40, 2), 0.5))


def test_only_a_plan_that_departs_from_the_last_is_asked_about():
    desk = Desk(Threshold(score=-5, slope=1, intercept=5))
    reviews = [step.review for step in desk.run(60) if step.review]
    assert len(reviews) == 5 and all(
        r.query == Query.NONE and r.uncertainty < 0.05 for r in reviews
    )
    desk.goal = 0.5
    assert desk.run(11)[-1].actor == Actor.HOLD


def test_surprise_does_not_depend_on_units_or_on_a_planned_motion():
    def score(scale, second):
        spec = make_spec()
        surprise = Surprise(spec)
        surprise._scale = surprise._scale * scale
        ramp = scale * np.arange(8.0)[:, None].repeat(2, axis=1) / 10
        assert surprise.score(Chunk(ramp, 0, 0.1)) is None
        return surprise.score(Chunk(ramp + scale * second, 0.2, 0.1))

    assert score(1, 0.5) == pytest.approx(score(57.3, 0.5))
    assert score(1, 0.2) < score(1, 0.3) < score(1, 0)


@pytest.mark.parametrize("target", [0.5, 0.7, 0.9])
@pytest.mark.parametrize("mode", MODES)
def test_asking_keeps_its_target_while_scores_drift(mode, target):
    sag, rng = Sag(mode, target, least=15, window=60), np.random.default_rng(0)
    log, seen = np.empty((3, 0)), []
    for turn in range(60):
        update = turn // 10
        threshold = sag.threshold(*log, update, rng)
        wrong = rng.random(50) < 0.7
        scores = rng.normal(1.5 * wrong - 0.5 * update)
        asked = np.array([threshold.query(score, rng) != Query.NONE for score in scores])
        log = np.hstack([log, [scores, np.full(50, update), asked * np.where(wrong, -1, 1)]])
        seen += [(wrong, asked, [*map(threshold.uncertainty, scores)])] * (turn > 2)
    wrong, asked, uncertainty = (np.concatenate(column) for column in zip(*seen, strict=True))
    rates = {
        "sensitivity": asked[wrong].mean(),
        "specificity": 1 - asked[~wrong].mean(),
        "success": 1 - (wrong & ~asked).mean(),
    }
    assert rates[mode] == pytest.approx(target, abs=0.05)
    assert wrong[uncertainty > 0.7].mean() == pytest.approx(
        uncertainty[uncertainty > 0.7].mean(), abs=0.1
    )


@given(
    st.sampled_from(MODES),
    st.lists(
        st.tuples(st.floats(-10, 10, width=16), st.integers(0, 3), st.integers(-1, 1)), max_size=30
    ),
)
def test_any_history_gives_a_usable_threshold(mode, history):
    log = np.array(history, float).reshape(-1, 3).T
    threshold = Sag(mode, 0.7, random_share=0.1, least=2, window=3).threshold(
        *log, 3, np.random.default_rng(0)
    )
    assert threshold.score < np.inf and 0 <= threshold.uncertainty(0.0) <= 1
    if len(set(log[2]) - {0}) < 2:
        assert threshold.query(-1e9, np.random.default_rng(0)) == Query.UNSURE


@pytest.mark.parametrize(("mode", "target"), [("sensitivity", 0.1), ("specificity", 0.9)])
def test_a_target_that_random_questions_rule_out_is_refused(mode, target):
    with pytest.raises(InputError, match=r"out of reach.*random_share"):
        Sag(mode, target, random_share=0.2)
