"""Moving the hand in space, on MuJoCo and on an emulated SO-101."""

import contextlib
import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hardware_support import PATIENT, ideal_arm
from robot_cl.control import ControlLoop
from robot_cl.core import (
    ActionSpec,
    Actor,
    Chunk,
    Dimension,
    Guidance,
    InputError,
    Motion,
    Observation,
    SimClock,
    Spec,
    Task,
    Teleoperator,
    WallClock,
)
from robot_cl.core.conformance import check_teacher
from robot_cl_hardware import LeRobotRobot
from robot_cl_sim import CartesianTeacher, SimRobot, TaskCatalog
from robot_cl_sim.cartesian.chain import Chain
from robot_cl_sim.cartesian.models import load_model
from support import until

TASK = TaskCatalog().load("red_to_yellow")
EMPTY = Task("empty", "")
SEVEN = str(Path(__file__).parents[1] / "data/seven_joint.xml")
SO101 = Chain(load_model("so101"), None)


class Keys:
    held = Motion()

    def motion(self):
        return self.held


class Desk:
    """A simulated arm, and a finger on its keys."""

    def __init__(self, task=EMPTY, seed=0, teacher=None, **robot):
        self.clock, self.keys = SimClock(), Keys()
        self.robot = SimRobot(self.clock, **{"cameras": []} | robot)
        self.teacher = CartesianTeacher(controls=self.keys, **teacher or {})
        self.robot.reset(task, seed)
        self.teacher.reset(self.robot, task, seed)
        self.loop = ControlLoop(self.robot, self.clock, "", teacher=self.teacher)
        self.hold(0.3)

    def tick(self, **motion):
        self.keys.held = Motion(**motion)
        step = self.loop.act(self.loop.sense())
        self.loop.wait()
        return step.executed

    def hold(self, seconds, **motion):
        """Returns the commands, the last of them after the release."""
        ticks = round(seconds * self.robot.spec.rate_hz)
        return np.array([*(self.tick(**motion) for _ in range(ticks)), self.tick()])

    @property
    def hand(self):
        return self.robot.world.data.site_xpos[-1].copy()

    @property
    def axes(self):
        return self.robot.world.data.site_xmat[-1].reshape(3, 3).copy()

    def go(self, goal):
        """Holds a key while far away, and taps it when near."""
        for tick in range(1000):
            error = goal - self.hand
            if np.abs(error).max() < 0.002:
                return
            down = np.abs(error) > (0.0015 if tick % 3 == 0 else 0.015)
            self.tick(**dict(zip("xyz", np.sign(error) * down, strict=True)))
        pytest.fail(f"the hand stayed {error} away")

    def grasp(self):
        cube = self.robot.world.position("red_cube").copy()
        self.go(np.array([*cube[:2], 0.07]))
        for _ in range(200):
            turn = np.arctan2(*self.robot.world.rotation("red_cube")[1::-1, 0])
            turn = (turn - np.arctan2(*self.axes[1::-1, 0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
            if abs(turn) < 0.08:
                break
            self.tick(yaw=np.sign(turn))
        self.hold(0.2)
        self.go(np.array([*cube[:2], 0.013]))
        self.hold(1.2, grip=1)
        self.go(np.array([*cube[:2], 0.07]))


def tilt(desk):
    return np.degrees(np.arccos(-desk.axes[2, 2]))


@pytest.mark.parametrize(
    "robot", [{"rate_hz": 10}, {"rate_hz": 30}, {"rate_hz": 10, "arm": SEVEN}], ids=str
)
def test_keys_alone_put_the_cube_in_the_zone(robot):
    desk = Desk(TASK, **robot)
    desk.grasp()
    assert len(np.unique(desk.hold(5), axis=0)) == 1 and desk.robot.world.grasped("red_cube")
    zone = desk.robot.world.position("yellow_zone")[:2]
    desk.go(np.array([*zone, 0.07]))
    desk.go(np.array([*zone, 0.016]))
    desk.hold(0.4, grip=-1)
    desk.hold(1, z=1)
    assert desk.robot.succeeded()


@pytest.mark.parametrize("rate_hz", [10, 30])
def test_a_tap_is_two_millimetres_at_once_and_holding_gathers_speed(rate_hz):
    desk = Desk(rate_hz=rate_hz)
    commands = [desk.tick(), *desk.hold(0.1, y=1), *desk.hold(1, y=1)]
    ys = np.array([SO101.pose(command[:5]).position[1] for command in commands])
    assert ys[1] - ys[0] == pytest.approx(0.002, abs=1e-4)
    assert ys[1 + rate_hz // 10] - ys[0] < 0.0025
    assert np.diff(ys).max() * rate_hz == pytest.approx(0.12, rel=0.02)


def test_an_early_tick_earns_no_extra_distance():
    def travel(early):
        desk = Desk()
        desk.keys.held, start = Motion(y=1), desk.clock.now()
        for moment in sorted([0, 0.1, 0.2, 0.3, *early]):
            desk.clock.sleep_until(start + moment)
            command = desk.teacher.guide(desk.robot.observe(), None).action
        return SO101.pose(command[:5]).position

    assert travel([0.13]) == pytest.approx(travel([]), abs=1e-4)


@pytest.mark.parametrize("arm", ["so101", SEVEN])
def test_each_key_changes_only_its_own_axis(arm):
    desk = Desk(arm=arm)
    desk.hold(0.8, z=-1)
    for (index, axis), sign in itertools.product(enumerate("xyz"), (1, -1)):
        start, leaning = desk.hand, tilt(desk)
        desk.hold(0.7, **{axis: sign})
        desk.hold(0.2)
        assert desk.hand - start == pytest.approx(sign * 0.029 * np.eye(3)[index], abs=0.002)
        assert tilt(desk) == pytest.approx(leaning, abs=1)
    start, across, out = desk.hand, desk.axes[:, 0], desk.axes[:, 2]
    desk.hold(0.8, yaw=1)
    assert np.cross(across, desk.axes[:, 0])[2] > 0.3
    desk.hold(0.8, pitch=1)
    assert desk.axes[0, 2] > out[0] + 0.3 and desk.hand == pytest.approx(start, abs=0.003)


def test_the_edge_of_reach_is_left_at_once_and_the_tilt_comes_back():
    desk = Desk()
    start, leaning, elbow = desk.hand, tilt(desk), desk.tick()[2]
    commands = desk.hold(6, x=1)
    assert (commands[-1] == commands[-15]).all() and desk.hand[0] > 0.45
    assert desk.hand[1:] == pytest.approx(start[1:], abs=0.01)
    edge, back = (SO101.pose(c[:5]).position[0] for c in (commands[-1], desk.tick(x=-1)))
    assert edge - back > 0.001
    desk.hold(0.8, yaw=1)
    desk.go(start)
    assert tilt(desk) == pytest.approx(leaning, abs=2)
    assert desk.tick()[2] == pytest.approx(elbow, abs=0.4)


def test_the_floor_keeps_the_fingers_off_the_table():
    desk = Desk()
    desk.hold(3, z=-1)
    assert desk.hand[2] == pytest.approx(0.012, abs=0.002) and desk.robot.world.data.ncon == 0


def test_an_obstacle_does_not_wind_the_command_up():
    desk = Desk(teacher={"floor_m": -1})
    command = desk.hold(5, z=-1)[-1]
    assert desk.hand[2] > 0 and desk.hand[2] - SO101.pose(command[:5]).position[2] < 0.027
    desk.hold(1, z=1)
    assert desk.hand[2] > 0.02


def test_taking_over_keeps_the_command_and_so_the_grip():
    desk = Desk(TASK)
    desk.grasp()
    command, seen, teacher = desk.tick(), desk.robot.observe(), desk.teacher
    assert isinstance(teacher, Teleoperator)
    teacher.reset(desk.robot, TASK, 0)
    assert (teacher.guide(seen, None).action == seen.joints).all()
    teacher.engage(seen, command)
    assert (teacher.guide(seen, None).target == command).all()
    desk.keys.held = None
    assert teacher.guide(seen, None) == Guidance(None, None, Actor.HOLD)
    assert (desk.tick() == command).all()
    assert desk.tick(grip=-1)[5] > seen.joints[5] > command[5] + 0.1


def test_a_plan_is_put_into_words():
    desk = Desk()
    seen = desk.robot.observe()

    def said(rows):
        return desk.teacher.describe(seen, Chunk(rows, 0, 0.1))

    assert said(desk.hold(0.2)) == "stays in place"
    plan = desk.hold(0.7, x=1, z=-1, grip=1)
    assert said(plan) == "3 cm ahead, 3 cm down; closes the jaws"
    assert said(np.nan * plan) == "has no valid actions"


def test_the_emulated_so101_moves_alike_under_other_names_and_units(tmp_path):
    settings = {"precautions": PATIENT, "max_speed": 4.0, "units": "normalized"}
    clock, keys = WallClock(), Keys()
    with (
        ideal_arm(tmp_path) as bus,
        contextlib.closing(
            LeRobotRobot(clock, **bus.settings, **settings, name_prefix="main_")
        ) as robot,
    ):
        teacher = CartesianTeacher(controls=keys)
        check_teacher(teacher, robot, EMPTY)
        loop = ControlLoop(robot, clock, "", teacher=teacher)

        def moved():
            step = loop.act(loop.sense())
            loop.wait()
            return SO101.pose(robot.presentation.native(step.observation.joints)[:5]).position

        start, keys.held = moved(), Motion(z=-1)
        until(lambda: moved()[2] < start[2] - 0.02)
        assert moved()[:2] == pytest.approx(start[:2], abs=0.004)


def urdf(folder):
    axes = ["0 0 1", "0 1 0", "0 1 0", "0 0 1", "0 1 0", "0 0 1"]
    mesh = '<collision><geometry><mesh filename="package://absent/a.dae"/></geometry></collision>'
    parts = [f'<link name="link{i}">{mesh}</link>' for i in range(8)] + [
        f'<joint name="j{i}" type="{"revolute" if axis else "fixed"}"><parent link="link{i}"/>'
        f'<child link="link{i + 1}"/><origin xyz="0 0 0.12"/><axis xyz="{axis or "0 0 1"}"/>'
        '<limit lower="-3" upper="3" effort="1" velocity="1"/></joint>'
        for i, axis in enumerate([*axes, None])
    ]
    (folder / "arm.urdf").write_text(f'<robot name="arm">{"".join(parts)}</robot>')
    return str(folder / "arm.urdf")


def robot_with(names, unit="rad", **action):
    joints = tuple(Dimension(name, unit) for name in names)
    return SimpleNamespace(spec=Spec(joints, (), ActionSpec(joints, **action), 10))


def test_a_urdf_drives_one_arm_of_a_pair_by_name(tmp_path):
    arm, keys = urdf(tmp_path), Keys()
    teacher = CartesianTeacher(controls=keys, arm=arm, hand="link7", prefix="left_", gripper=None)
    teacher.reset(robot_with(["right_j0", *(f"left_j{i}" for i in range(5, -1, -1))]), EMPTY, 0)
    start = joints = np.array([0.7, 0, 1.2, 0, 1.3, 0.4, 0])
    keys.held = Motion(y=1)
    for tick in range(7):
        joints = teacher.guide(Observation(tick / 10, joints, {}, {}), None).action
    before, after = (Chain(load_model(arm), "link7").pose(q[:0:-1]) for q in (start, joints))
    assert after.position - before.position == pytest.approx([0, 0.029, 0], abs=5e-4)
    assert np.abs(after.rotation.minus(before.rotation)).max() < 0.01 and joints[0] == 0.7


@pytest.mark.parametrize(
    ("settings", "robot", "words"),
    [
        ({"controls": None}, None, "only in `robot-cl studio`"),
        ({"speed": "fast"}, None, "teacher.speed"),
        ({"arm": "so100"}, None, "Did you mean: so101"),
        ({"arm": __file__}, None, "MJCF or a plain URDF"),
        ({"hand": "grip"}, None, "teacher.hand"),
        ({"hand": "shoulder"}, None, "three or more joints"),
        ({"gripper": "claw"}, None, "teacher.gripper"),
        ({}, robot_with(["a", "b"]), "own MJCF or URDF"),
        ({}, robot_with(SO101.names, "deg"), "is in deg"),
        ({}, robot_with(SO101.names, mode="relative"), "joints' positions"),
        ({}, robot_with([*SO101.names, "gripper"]), "teacher.gripper_open"),
    ],
)
def test_what_cannot_be_driven_is_refused_with_the_fix(settings, robot, words):
    with pytest.raises(InputError, match=words):
        teacher = CartesianTeacher(**{"controls": Keys()} | settings)
        teacher.reset(robot or SimRobot(SimClock(), cameras=[]), EMPTY, 0)


def test_looking_changes_neither_the_physics_nor_the_cameras():
    watched, alone = Desk(TASK, cameras=None), Desk(TASK, cameras=None)
    for _ in range(15):
        for desk in (watched, alone):
            desk.keys.held = Motion(x=0.3, z=-1)
            command = desk.loop.act(desk.loop.sense()).executed
        watched.clock.sleep_until(watched.clock.now() + 0.033)
        watched.robot.view(command[None])
        watched.loop.wait()
        alone.loop.wait()
        images = [desk.robot.observe().images for desk in (watched, alone)]
        assert all((images[0][name] == images[1][name]).all() for name in images[0])
    assert (watched.robot.snapshot() == alone.robot.snapshot()).all()


@pytest.mark.parametrize("arm", ["so101", SEVEN])
def test_the_view_has_ahead_up_and_left_left_and_shows_the_plan(arm):
    def plan_pixel(**motion):
        plan = Desk(arm=arm).hold(1, **motion)
        red, green, blue = desk.robot.view(plan).astype(int).transpose(2, 0, 1)
        return np.argwhere((green > red + 120) & (blue > red + 120)).mean(axis=0)

    desk = Desk(arm=arm)
    assert desk.robot.view().shape == (360, 480, 3) and desk.robot.simulator.startswith("mujoco 4")
    assert plan_pixel(x=1)[0] < plan_pixel(x=-1)[0] and plan_pixel(y=1)[1] < plan_pixel(y=-1)[1]
