import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from robot_cl.core import (
    ActionSpec,
    Camera,
    Dimension,
    InputError,
    SimClock,
    Spec,
    Task,
    unknown_name,
)
from robot_cl.core import conformance as checks
from robot_cl.core.matching import match
from support import EmulatedRobot, EmulatedTeacher, FunctionPolicy, make_spec

TASK = Task("task", "go left")


@pytest.mark.parametrize("spec", [make_spec(), replace(make_spec(cameras=()), action=None)])
def test_spec_survives_json(spec):
    assert Spec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


def test_spec_refuses_repeated_names():
    with pytest.raises(InputError, match="a is repeated"):
        make_spec(joints=("a", "a"))


def test_spec_refuses_an_unknown_kind_of_action():
    with pytest.raises(InputError, match="Choose from: absolute, relative"):
        make_spec(mode="diff")


def test_failed_lookup_offers_near_matches_or_else_the_choices():
    assert "Did you mean: apple?" in str(unknown_name("fruit", "aple", ["apple", "kiwi"]))
    assert "Choose from: apple, kiwi." in str(unknown_name("fruit", "zzz", ["kiwi", "apple"]))


def test_match_goes_by_name_and_allows_spare_sensors():
    robot = replace(make_spec("cba", ("spare", "eye")), action=make_spec("ba").action)
    found = match(make_spec("ab"), robot, "the robot", "")
    assert (found.joints, found.actions) == ([2, 1], [1, 0])


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (make_spec("ac"), "lacks joint b"),
        (make_spec("abc"), "no action for c"),
        (make_spec(unit="deg"), "joint a, b is deg, and the policy's is rad"),
        (make_spec(cameras=("top",)), r"lacks camera eye \(it has: top\)"),
        (replace(make_spec(), cameras=(Camera("eye", 16, 16),)), "another shape"),
        (make_spec(mode="relative"), "mode is relative"),
        (replace(make_spec(), action=ActionSpec(make_spec().joints, "cartesian")), "cartesian"),
        (replace(make_spec(), action=None), "no actions"),
    ],
)
def test_match_names_each_difference(other, cause):
    with pytest.raises(InputError, match=cause):
        match(make_spec(), other, "the robot", "")


def test_well_behaved_parts_conform():
    clock = SimClock()
    robot = EmulatedRobot(clock)
    checks.check_robot(robot, clock, TASK)
    checks.check_teacher(EmulatedTeacher(), robot, TASK)
    checks.check_policy(FunctionPolicy(lambda _: np.zeros((3, 2))))
    assert robot.commands and robot.holds


@pytest.mark.parametrize(
    ("spoil", "promise"),
    [
        (lambda robot, seen: replace(seen, joints=seen.joints[:1]), "shape"),
        (lambda robot, seen: replace(seen, images={"eye": seen.images["eye"] / 255}), "uint8"),
        (lambda robot, seen: replace(seen, capture_times={"eye": seen.time}), "capture time"),
        (lambda robot, seen: replace(seen, capture_times={"joints": 0, "eye": 0}), "advance"),
        (lambda robot, seen: replace(seen, time=1.7e9), "clock"),
        (lambda robot, seen: replace(seen, joints=robot.buffer), "own joint array"),
    ],
)
def test_conformance_catches_a_broken_robot(spoil, promise):
    class Broken(EmulatedRobot):
        buffer = np.zeros(2)

        def observe(self):
            return spoil(self, super().observe())

    clock = SimClock()
    with pytest.raises(checks.ConformanceError, match=promise):
        checks.check_robot(Broken(clock), clock, TASK)


def test_conformance_catches_an_incomplete_snapshot():
    class Forgetful(EmulatedRobot):
        velocity = 0.0

        def act(self, action):
            self.velocity = 0.5 * self.velocity + action
            self.joints = self.joints + self.velocity

        def snapshot(self):
            return self.joints.copy()

        def restore(self, snapshot):
            self.joints = snapshot.copy()

    clock = SimClock()
    with pytest.raises(checks.ConformanceError, match="equal bits"):
        checks.check_restorable(Forgetful(clock), clock, TASK)


@pytest.mark.parametrize("rows", [np.zeros((3, 5)), np.zeros((0, 2)), np.full((3, 2), np.nan)])
def test_conformance_catches_a_broken_policy(rows):
    with pytest.raises(checks.ConformanceError, match="a chunk must"):
        checks.check_policy(FunctionPolicy(lambda _: rows))


def test_robot_side_imports_nothing_but_numpy():
    program = (
        "import sys, numpy; before = set(sys.modules);"
        "import robot_cl.control, robot_cl.core.conformance;"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert eval(printed) - {"numpy"} == {"robot_cl"}


@pytest.mark.parametrize(
    ("limits", "cause"),
    [((1, -1, None), "exceeds"), ((-1, 1, 0), "max_speed"), ((-1, 1, float("nan")), "max_speed")],
)
def test_a_joint_with_impossible_limits_is_refused(limits, cause):
    with pytest.raises(InputError, match=cause):
        Dimension("a", "rad", *limits)
