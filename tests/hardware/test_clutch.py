"""A leader arm takes over from wherever the follower is."""

import contextlib
import math
import time

import numpy as np
import pytest

from hardware_support import PATIENT, as_leader, ideal_arm
from robot_cl.core import Actor, Guidance, SimClock, Task, Teleoperator, WallClock
from robot_cl_hardware import LeRobotLeader, LeRobotRobot
from robot_cl_hardware.calibration import Motor
from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.leader import Leader
from robot_cl_sim import SimRobot
from support import until

TASK = Task("task", "do it")
TICK = 2 * math.pi / 4095
CLOSED, OPEN = -0.17453, 1.74533


class Hand(Leader):
    """Engaged 0.7 rad from a simulated follower, in every joint."""

    silent = False

    def __init__(self, trigger=1.0, jaws=0.0):
        self.robot = SimRobot(SimClock(), cameras=[])
        self.robot.reset(TASK, 0)
        self.seen = self.robot.observe()
        self.command = np.append(self.seen.joints[:5], jaws)
        self.at = np.append(self.seen.joints[:5] - 0.7, trigger)
        self.reset(self.robot, TASK, 0)
        self.engage(self.seen, self.command)

    def pose(self):
        joints = dict(zip(self.robot.spec.joint_names, self.at, strict=True))
        return joints, time.monotonic() - 100 * self.silent

    def move(self, joint, *positions):
        for self.at[joint] in positions:
            guidance = self.guide(self.seen, None)
        return guidance.action[joint]


def test_the_follower_stays_and_then_follows_changes_within_its_limits():
    hand = Hand()
    assert isinstance(hand, Teleoperator)
    assert (hand.guide(hand.seen, None).target == hand.command).all()
    assert hand.move(0, -0.5) == pytest.approx(0.2)
    assert hand.move(0, 1.8) == pytest.approx(1.91986)


def test_a_trembling_trigger_never_loosens_the_grip():
    hand, tremble = Hand(), np.random.default_rng(0).uniform(-1, 1, 300)
    assert hand.move(5, *(1 + 0.08 * tremble)) == 0
    squeezed = hand.move(5, 0.8)
    assert squeezed < 0
    assert hand.move(5, *(0.8 + 0.008 * tremble)) == pytest.approx(squeezed, abs=0.002)


def test_a_twitch_of_an_open_trigger_keeps_the_grip():
    hand = Hand(OPEN, -0.1)
    assert hand.move(5, OPEN - 0.3, OPEN) <= -0.1
    assert hand.move(5, 0.5, OPEN) == pytest.approx(OPEN)


@pytest.mark.parametrize("trigger", [CLOSED, 0.5, OPEN])
@pytest.mark.parametrize("jaws", [CLOSED, 0.5, OPEN])
def test_the_jaws_reach_both_ends_from_any_start(trigger, jaws):
    hand = Hand(trigger, jaws)
    assert hand.move(5, trigger) == jaws
    hand.move(5, *np.linspace(trigger, 0.8, 20))
    assert hand.move(5, *np.linspace(0.8, CLOSED, 20)) == pytest.approx(CLOSED)
    assert hand.move(5, 0.3) == pytest.approx(0.3)
    assert hand.move(5, *np.linspace(0.3, OPEN, 20)) == pytest.approx(OPEN)


def test_a_silent_leader_holds_and_clutches_again():
    hand = Hand()
    before, hand.silent = hand.move(0, -0.6), True
    assert hand.guide(hand.seen, None) == Guidance(None, None, Actor.HOLD)
    hand.silent = False
    assert hand.move(0, 1.0) == before
    assert hand.move(0, 1.1) == pytest.approx(before + 0.1)


def test_a_new_episode_aligns_slowly_again():
    hand = Hand()
    hand.reset(hand.robot, TASK, 1)
    guidance = hand.guide(hand.seen, None)
    assert guidance.target is None and -0.1 < guidance.action[0] < 0


def test_a_serial_leader_40_degrees_away_with_a_shorter_trigger(tmp_path):
    motors = MOTORS | {"gripper": Motor(6, 0, 0, 2000, 2800)}
    settings = {"precautions": PATIENT, "max_speed": 4.0, "units": "deg"}
    with (
        ideal_arm(tmp_path) as bus,
        ideal_arm(tmp_path, "leader", motors) as hand,
        contextlib.closing(LeRobotLeader(**as_leader(hand))) as leader,
        contextlib.closing(LeRobotRobot(WallClock(), **bus.settings, **settings)) as robot,
    ):

        def reaches(joint, ticks, value):
            hand.move(joint, ticks)
            column = robot.spec.joint_names.index(joint)

            def arrived():
                action = leader.guide(robot.observe(), None).action
                return action is not None and abs(action[column] - value) < 0.2

            until(arrived, 10)

        elbow = MOTORS["elbow_flex"].middle + math.radians(40) / TICK
        hand.move("elbow_flex", elbow)
        until(lambda: leader.pose()[0]["elbow_flex"] > 0.6)
        leader.reset(robot, TASK, 0)
        command = robot.observe().joints
        leader.engage(robot.observe(), command)
        assert (leader.guide(robot.observe(), None).action == command).all()
        reaches("elbow_flex", elbow + math.radians(10) / TICK, command[2] + 10)
        reaches("gripper", 2800, 100)
        reaches("gripper", 2000, 0)
