"""LeRobot's unmodified drivers against emulated servos and cameras, without ROS."""

import contextlib
import functools
import io
import math
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest
import yaml

import sources
from hardware_support import PATIENT, as_leader, calibration_file, ideal_arm, written
from robot_cl import config, workflows
from robot_cl.control import ControlLoop
from robot_cl.control.approach import Follower, approach
from robot_cl.core import JOINTS, Hold, InputError, SimClock, Task, WallClock
from robot_cl.core.conformance import check_robot, check_teacher
from robot_cl.core.matching import match_robot
from robot_cl.store import EpisodeStore
from robot_cl_hardware import LeRobotLeader, LeRobotRobot
from robot_cl_hardware.emulated.arm import MOTORS, EmulatedArm
from robot_cl_hardware.setup.signs import POSITIVE
from robot_cl_sim import SimRobot, TaskCatalog
from support import stored, until

TASK = Task("task", "do it")
TICK = 2 * math.pi / 4095
CLOCK = WallClock()


@pytest.fixture
def bus(tmp_path):
    with ideal_arm(tmp_path) as emulated:
        yield emulated


def opened(bus, **settings):
    defaults = {"precautions": PATIENT, "max_speed": 4.0}
    return contextlib.closing(LeRobotRobot(CLOCK, **bus.settings | defaults | settings))


def drive(robot, teacher, done):
    loop, steps = ControlLoop(robot, CLOCK, "", teacher=teacher), []
    while not steps or not done(steps):
        steps.append(loop.act(loop.sense()))
        loop.wait()
        assert len(steps) < 1500
    return steps


def towards(action):
    follower = Follower()
    follower.action = np.array(action, float)
    return follower


def powered(bus):
    return [bus.goal(name) is not None for name in MOTORS]


def test_it_keeps_the_protocol_and_connecting_moves_nothing(bus):
    bus.move("elbow_flex", 2500)
    with opened(bus) as robot:
        assert set(bus.ticks_written("elbow_flex")) == {2500}
        assert robot.observe().joints[2] == pytest.approx((2500 - 2005) * TICK)
        check_robot(robot, CLOCK, TASK)


def test_one_late_reply_does_not_spoil_connecting(bus):
    bus.late_s = 0.15
    with opened(bus) as robot:
        assert robot.stop_reason is None


def test_degrees_far_out_of_range_ramp_slowly_to_the_calibrated_limit(bus):
    with opened(bus, units="deg", name_suffix=".pos", precautions=PATIENT | {"ramp": 0.5}) as robot:
        assert [(j.name, j.unit) for j in robot.spec.joints[-2:]] == [
            ("wrist_roll.pos", "deg"),
            ("gripper.pos", "percent"),
        ]
        steps = drive(
            robot, towards([500, 0, 0, 0, 0, 50]), lambda _: bus.goal("shoulder_pan") > 3268
        )
    assert max(bus.ticks_written("shoulder_pan")) <= 3270
    sent = [step.executed[0] for step in steps if step.executed is not None]
    assert np.diff(sent).max() == pytest.approx(math.degrees(0.5 * 4.0 / 50))


def test_the_arm_stays_up_through_a_shutdown_and_a_restart(bus, monkeypatch):
    with opened(bus):
        pass
    assert all(powered(bus))
    writes, write = [], bus._write
    monkeypatch.setattr(bus, "_write", lambda *packet: (writes.append(packet), write(*packet)))
    with opened(bus):
        pass
    assert writes == []
    bus._write(6, 40, b"\0")  # The gripper's torque.
    with opened(bus):
        assert {servo for servo, *_ in writes} == {6} and all(powered(bus))


def test_a_release_reaches_the_servos_after_an_overloaded_one(bus):
    with opened(bus, release=True):
        bus.overload("shoulder_lift")
    assert not any(powered(bus))


def test_a_release_that_does_not_reach_the_servos_says_so(bus):
    with opened(bus) as robot:
        bus.unplug()
        with pytest.raises(InputError, match="may still be on"):
            robot.release()
    assert all(powered(bus))


def test_an_arm_that_is_gripping_can_be_opened_again(bus):
    with opened(bus):
        bus.overload("gripper")
    with opened(bus) as robot:
        until(lambda: "gripper is overloaded" in robot.warnings)
    assert all(powered(bus))


@pytest.mark.parametrize(
    ("more", "words"), [({}, "another joint's name"), ({"wrist_roll": {}}, "two entries")]
)
def test_half_a_swap_of_two_joints_is_refused(bus, more, words):
    with pytest.raises(InputError, match=words):
        opened(bus, joints={"wrist_flex": {"source": "wrist_roll"}} | more)
    swapped = {"wrist_flex": {"source": "wrist_roll"}, "wrist_roll": {"source": "wrist_flex"}}
    with opened(bus, joints=swapped) as robot:
        assert robot.spec.joint_names[3:5] == ("wrist_roll", "wrist_flex")


def test_a_dry_run_neither_powers_nor_commands(bus):
    with opened(bus, precautions=PATIENT | {"dry_run": True}) as robot:
        steps = drive(robot, towards([1] * 6), lambda steps: len(steps) > 5)
        robot.act(np.ones(6))
        time.sleep(0.1)
    assert steps[-1].hold == Hold.DRY_RUN and not bus.goals and not any(powered(bus))


def test_a_late_reply_does_not_leave_later_readings_behind(bus):
    from robot_cl_hardware.devices.device import Device

    settings = bus.settings["device"], bus.settings["calibration"]
    with contextlib.closing(Device("robots", "robot", *settings, None)) as device:
        device.connect(configure=False)
        bus.late_s = 0.08
        device.read()
        time.sleep(0.2)
        bus.move("shoulder_pan", 2520)
        assert device.read()[0]["shoulder_pan"] == pytest.approx(500 * TICK)


def test_a_late_position_is_not_taken_for_a_servos_complaint(bus, monkeypatch):
    answer, mixed = bus._answer, []

    def after_late_positions(packet):
        """Of a sync read, the instruction, the address and the length."""
        if packet[2:5] != bytes([0x82, 65, 1]):
            return answer(packet)
        mixed.append(packet)
        return answer(packet[:3] + bytes([56, 2]) + packet[5:]) + answer(packet)

    bus.move("shoulder_pan", 2049)  # Its lowest bit is the voltage flag's.
    monkeypatch.setattr(bus, "_answer", after_late_positions)
    with opened(bus) as robot:
        until(lambda: len(mixed) > 1 or robot.stop_reason)
        assert robot.stop_reason is None
        bus.overload("elbow_flex")
        assert "elbow_flex is overloaded" in until(lambda: robot.stop_reason)


def test_an_overload_stops_the_arm_until_it_is_gone_and_reset_but_a_grip_does_not(bus):
    with opened(bus) as robot:
        bus.overload("gripper")
        until(lambda: "gripper is overloaded" in robot.warnings)
        assert robot.stop_reason is None
        bus.overload("elbow_flex")
        assert "elbow_flex is overloaded" in until(lambda: robot.stop_reason)
        with pytest.raises(InputError, match="elbow_flex"):
            robot.reset_stop()
        bus.overload("elbow_flex", False)
        assert drive(robot, towards([1] * 6), lambda s: len(s) > 20)[-1].hold == Hold.STOPPED
        robot.reset_stop()
        drive(robot, towards([1] * 6), lambda _: bus.goal("shoulder_pan") > 2050)


def test_a_gripper_that_overheats_while_it_grips_stops_the_arm(bus):
    with opened(bus) as robot:
        bus.overload("gripper")
        bus.overheat("gripper")
        assert "gripper is overheated and overloaded" in until(lambda: robot.stop_reason)


def test_an_unplugged_cable_holds_then_stops_and_a_reset_reconnects(bus):
    with opened(bus, precautions={"timeout_s": 0.3}) as robot:
        bus.unplug()
        steps = drive(robot, towards([0] * 6), lambda steps: steps[-1].hold == Hold.STOPPED)
        assert Hold.STALE_OR_BROKEN_SENSOR in [step.hold for step in steps]
        assert "cable" in robot.stop_reason
        with pytest.raises(InputError, match="no serial port"):
            robot.reset_stop()
        bus.plug_in()
        robot.reset_stop()
        drive(robot, towards([0.2] * 6), lambda _: bus.goal("shoulder_pan") > 2050)


def test_a_stop_that_comes_during_a_reset_stands(bus, monkeypatch):
    with opened(bus) as robot:
        robot.stop("first")
        monkeypatch.setattr(robot, "_is_ready", lambda: robot.stop("second") or True)
        with pytest.raises(InputError, match="stopped again"):
            robot.reset_stop()
        assert robot.stop_reason


def test_an_encoder_that_wraps_stops_a_follower_and_is_unwound_for_a_leader(bus):
    def turn(read):
        for ticks in (4090, 4095, 3):
            bus.move("wrist_roll", ticks)
            since = time.monotonic()
            until(lambda since=since: read() > since)

    bus.move("wrist_roll", 4000)
    with contextlib.closing(LeRobotLeader(**as_leader(bus))) as leader:
        turn(lambda: leader.pose()[1])
        assert leader.pose()[0]["wrist_roll"] == pytest.approx(math.pi + 3 * TICK)
    bus.move("wrist_roll", 4000)
    with opened(bus, precautions={"dry_run": True}) as robot:
        turn(lambda: robot.observe().capture_times[JOINTS])
        assert "wrist_roll wrapped" in robot.stop_reason


def test_wrong_set_ups_are_named_before_any_torque(bus, tmp_path):
    other = MOTORS | {"wrist_flex": replace(MOTORS["wrist_flex"], homing_offset=5)}
    for settings, words in (
        ({"calibration": calibration_file(tmp_path / "o.json", other)}, "wrist_flex is 5 in the"),
        (
            {
                "calibration": None,
                "device": bus.settings["device"] | {"calibration_dir": str(tmp_path)},
            },
            "no calibration for",
        ),
        ({"joints": {"elbow": {"sign": -1}}}, "Did you mean: elbow_flex"),
        ({"joints": {"gripper": {"sign": 2}}}, "gripper: sign must be"),
        ({"device": {"type": "so101_follower", "port": str(tmp_path / "none")}}, "no serial port"),
        ({"device": bus.settings["device"] | {"speed": 3}}, "does not accept"),
        ({"cameras": {"top": {"index_or_path": str(tmp_path / "none")}}}, "Camera top"),
    ):
        with pytest.raises(InputError, match=words):
            opened(bus, **settings)
    holder = [sys.executable, "-c", f"f = open({str(bus.port)!r}); print(flush=True); input()"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match=f"busy: process {process.pid}"):
            opened(bus)
        process.communicate(b"\n")
    assert not any(powered(bus))
    with opened(bus), pytest.raises(InputError, match="busy"):
        opened(bus)


def test_a_leader_40_degrees_away_is_joined_slowly_and_only_then_imitated(bus, tmp_path):
    with (
        ideal_arm(tmp_path, "leader") as hand,
        contextlib.closing(LeRobotLeader(**as_leader(hand))) as leader,
        opened(bus, units="normalized") as robot,
    ):
        check_teacher(leader, robot, TASK)
        hand.move("elbow_flex", MOTORS["elbow_flex"].middle + math.radians(40) / TICK)
        until(lambda: leader.pose()[0]["elbow_flex"] > 0.6)
        leader.reset(robot, TASK, 0)
        *joining, taught = drive(robot, leader, lambda steps: steps[-1].target is not None)
        assert not any(powered(hand))
        hand.unplug()
        drive(robot, leader, lambda steps: steps[-1].hold == Hold.NO_FRESH_ACTION)
    radians = [robot.presentation.native(s.executed)[2] for s in joining if s.executed is not None]
    # A tick that came early is made up for by the next, so it is the whole way that is bounded.
    slowest = radians[0] + 0.15 * 4.0 / 50 * (np.arange(len(radians)) + 0.5)
    assert len(radians) > 40 and (radians < slowest).all()
    assert robot.presentation.native(taught.target)[2] == pytest.approx(math.radians(40), abs=0.01)


def test_a_pair_has_a_bus_and_a_calibration_for_each_side(bus, tmp_path):
    shifted = {name: replace(motor, homing_offset=7) for name, motor in MOTORS.items()}
    with ideal_arm(tmp_path, "right", shifted) as right:
        sides = {"left": bus, "right": right}
        ports = {f"{side}_arm_config": {"port": str(arm.port)} for side, arm in sides.items()}
        files = {side: arm.settings["calibration"] for side, arm in sides.items()}
        with opened(bus, device={"type": "bi_so_follower", **ports}, calibration=files) as robot:
            approach(robot, CLOCK, {"right_shoulder_pan": 0.1})
            assert robot.calibration["right_gripper"]["homing_offset"] == 7
        assert right.goal("shoulder_pan") - bus.goal("shoulder_pan") == pytest.approx(65, abs=2)


def test_a_robot_without_a_bus_needs_its_units_and_gets_zero_for_other_actions(tmp_path):
    from lerobot import robots

    @robots.RobotConfig.register_subclass("cart")
    @dataclass
    class CartConfig(robots.RobotConfig):
        pass

    class Cart:
        action_features = observation_features = {"lift.pos": float, "x.vel": float}  # noqa: RUF012
        is_calibrated, state = True, {"lift.pos": 100.0, "x.vel": 1.0}

        def __init__(self, config):
            self.get_observation, self.send_action = self.state.copy, self.state.update
            self.connect = self.disconnect = lambda **_: None

    CartConfig.__module__, sys.modules[__name__].Cart = __name__, Cart
    with pytest.raises(InputError, match="unit of lift is unknown"):
        LeRobotRobot(CLOCK, device={"type": "cart"})
    joints = {"lift": {"unit": "mm", "low": 0, "high": 0.11, "max_speed": 1}}
    with pytest.raises(InputError, match="no dry run"):
        LeRobotRobot(CLOCK, device={"type": "cart"}, joints=joints, precautions={"dry_run": True})
    with contextlib.closing(LeRobotRobot(CLOCK, device={"type": "cart"}, joints=joints)) as robot:
        drive(robot, towards([1]), lambda _: Cart.state["lift.pos"] == pytest.approx(110))
    assert Cart.state["x.vel"] == 0


def test_a_version_from_the_simulator_runs_on_the_bus_and_cameras(workspace, tmp_path, caplog):
    task = TaskCatalog().load("red_to_yellow")
    with contextlib.closing(
        EmulatedArm(tmp_path, functools.partial(SimRobot, camera_hz=30), task)
    ) as arm:
        seen = arm.call(lambda robot: robot.observe())
        robot = written(tmp_path / "arm.yaml", arm.config() | {"precautions": PATIENT})
        short = tmp_path / "short.yaml"
        short.write_text("instruction: go\ntime_limit_s: 1\n")
        asked = {"new_words": True, "unattended": True}
        [ran] = workflows.run(str(short), robot=robot, workspace=workspace, **asked).episodes
    [episode] = [each for each in stored(workspace) if each.id == ran.id]
    assert episode.seen(JOINTS)[0] == pytest.approx(seen.joints, abs=0.03)
    for camera, image in seen.images.items():
        assert np.abs(episode.seen(camera)[0].astype(int) - image).mean() < 6
    assert np.isfinite(episode.read("steps/executed")).all(axis=1).sum() > 10
    assert episode.origin.calibration["gripper"]["range_min"] == 1400
    assert not episode.origin.simulated and episode.labels.success is None


def test_a_demonstration_keeps_its_calibration_and_a_change_is_refused(bus, tmp_path):
    (task := tmp_path / "wave.yaml").write_text("instruction: wave\ntime_limit_s: 0.2\n")
    with ideal_arm(tmp_path, "leader") as hand:
        settings = {
            "robot": written(tmp_path / "r.yaml", {"defaults": ["so101"], **bus.settings}),
            "teacher": written(
                tmp_path / "t.yaml", {"defaults": ["so101_leader"], **as_leader(hand)}
            ),
            "workspace": tmp_path / "w",
            "episodes": 1,
            "unattended": True,
        }
        workflows.record(str(task), **settings)
        with pytest.raises(InputError, match="calibration of gripper has changed"):
            workflows.record("wave", overrides=["robot.joints.gripper.offset=0"], **settings)
    assert [episode.origin.led for episode in stored(tmp_path / "w")] == [True]


class Person(io.TextIOBase):
    """A scripted one. Their arm's elbow is mirrored, and its wrist is mounted 30° off."""

    def __init__(self, bus, capsys, answers):
        self.bus, self.capsys, self.answers = bus, capsys, answers
        self.ticks = {name: motor.middle for name, motor in MOTORS.items()} | {"gripper": 1400}
        self.ticks["wrist_roll"] += math.radians(30) / TICK

    def readline(self):
        question = self.capsys.readouterr().err
        moved = [name for name, words in POSITIVE.items() if words in question]
        for name in moved:
            self.ticks[name] += -300 if name == "elbow_flex" else 300
        for name, ticks in self.ticks.items():
            self.bus.move(name, ticks)
        return "\n" if moved or "at zero" in question else self.answers.pop(0) + "\n"


def test_setup_finds_the_signs_and_offsets_and_writes_a_config_that_works(
    bus, tmp_path, capsys, monkeypatch
):
    (folder := tmp_path / "lerobot/robots/so_follower").mkdir(parents=True)
    calibration_file(folder / "mine.json")
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "lerobot"))
    answers = ["1", str(tmp_path / "typo"), str(bus.port), "1", "none"]
    monkeypatch.setattr(sys, "stdin", Person(bus, capsys, answers))
    done = workflows.setup(to=tmp_path / "robot.yaml", workspace=tmp_path)
    assert not answers and not bus.goals
    assert set(yaml.safe_load(done.to.read_text())["joints"]) == {"elbow_flex", "wrist_roll"}
    with contextlib.closing(config.compose(robot=str(done.to))["robot"](clock=CLOCK)) as robot:
        assert robot.observe().joints == pytest.approx([0.46] * 5 + [0.286], abs=0.005)
    with pytest.raises(InputError, match=r"new \.yaml file"):
        workflows.setup(to=done.to)


def test_lerobots_data_runs_on_the_arm_that_setup_describes(bus, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOTORS", [f"{name}.pos" for name in POSITIVE])
    states = [np.linspace(0, 20, 6 * 12, dtype=np.float32).reshape(12, 6)]
    source = sources.lerobot(tmp_path / "set", lengths=[12], states=states)
    workflows.import_(source, units="deg", workspace=tmp_path)
    [episode] = workflows.episodes(workspace=tmp_path).episodes
    wanted = replace(EpisodeStore(tmp_path).get(episode.id).spec, cameras=())
    given = {"port": str(bus.port), "calibration": calibration_file(tmp_path / "arm.json")}

    def spec_by(name, workspace):
        keys = {"cameras": "none", "check": False, "to": tmp_path / name, "workspace": workspace}
        done = workflows.setup("so101_follower", **given, **keys)
        with contextlib.closing(config.compose(robot=str(done.to))["robot"](clock=CLOCK)) as robot:
            return robot.spec

    assert match_robot(wanted, spec_by("a.yaml", tmp_path)).joints == [*range(6)]
    with pytest.raises(InputError, match=r"add `units: deg`, `name_suffix: \.pos`"):
        match_robot(wanted, spec_by("b.yaml", tmp_path / "empty"))


def test_the_directions_that_setup_asks_for_are_the_models():
    robot = SimRobot(SimClock(), cameras=[])
    robot.reset(TASK, 0)

    def jaw(**joints):
        robot.arrange({}, dict.fromkeys(POSITIVE, 0) | joints)
        return robot.world.data.geom("arm/moving_pad").xpos.copy()

    zero = jaw()
    forward, left, up = np.eye(3)
    assert zero[0] > 0.38 and zero[2] > robot.world.data.geom("arm/fixed_pad").xpos[2] + 0.01
    for name, direction in zip(POSITIVE, (-left, forward, -up, -up, left, up), strict=True):
        assert (jaw(**{name: 0.3}) - zero) @ direction > 0.003, name


def test_the_emulated_desk_obeys_and_leaves_other_folders_alone(tmp_path):
    place = {"desk": tmp_path / "desk", "workspace": tmp_path}
    with pytest.raises(InputError, match="No desk is running"):
        workflows.emulate(do="reset", **place)
    command = [sys.executable, "-m", "robot_cl", "emulate", *(f"{k}={v}" for k, v in place.items())]
    with subprocess.Popen(command) as desk:
        try:
            until((tmp_path / "desk/leader.yaml").exists)
            assert workflows.emulate("lift_green", do="reset", **place).task == "lift_green"
            with pytest.raises(InputError, match="Did you mean: lift_green"):
                workflows.emulate("lift_gren", do="reset", **place)
            with pytest.raises(InputError, match="A desk is running"):
                workflows.emulate(**place)
        finally:
            desk.send_signal(signal.SIGINT)
    assert desk.returncode == 0
    with pytest.raises(InputError, match="holds other files"):
        workflows.emulate(desk=tmp_path, workspace=tmp_path)
