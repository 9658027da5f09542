"""Calibration files, the units that they define, and ros2_control's files."""

import contextlib
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardware_support import calibration_file, written
from robot_cl.core import Dimension, InputError
from robot_cl_hardware.calibration import Motor, read_calibration, read_legacy
from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.leader import differences
from robot_cl_hardware.presentation import Servo, presentation_of
from robot_cl_hardware.ros.controllers import choose, read_controllers
from robot_cl_hardware.ros.urdf import read_urdf
from sources import real

SO101 = tuple(MOTORS)
JSON = st.recursive(
    st.none() | st.integers(-5000, 5000) | st.floats() | st.sampled_from(["DEGREE", "LINEAR", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    *(
                        "motor_names",
                        "range_min",
                        "gripper",
                        "ros__parameters",
                        "controller_manager",
                    ),
                    *("type", "joints", "/**", "position_controllers/JointGroupPositionController"),
                ]
            ),
            inner,
        )
    ),
)


def servos(motors, legacy=None):
    lines = legacy or {}
    return {
        name: Servo(motor, name == "gripper", motor.to_rad(name == "gripper"), lines.get(name))
        for name, motor in motors.items()
    }


@given(
    low=st.integers(0, 2000),
    span=st.integers(100, 2095),
    share=st.floats(0, 1),
    mirrored=st.booleans(),
    unit=st.sampled_from(
        [("deg", "DEGREES"), ("normalized", "RANGE_M100_100"), ("percent", "RANGE_0_100")]
    ),
)
def test_units_are_those_of_lerobots_own_bus(low, span, share, mirrored, unit):
    from lerobot import motors
    from lerobot.motors.feetech import FeetechMotorsBus

    motor, ticks = Motor(1, int(mirrored), 0, low, low + span), round(low + share * span)
    theirs = motors.Motor(1, "sts3215", motors.MotorNormMode[unit[1]])
    bus = FeetechMotorsBus("unopened", {"j": theirs}, {"j": motors.MotorCalibration(**vars(motor))})
    assert motor.to_lerobot(unit[0])(ticks) == pytest.approx(bus._normalize({1: ticks})[1])


@pytest.mark.parametrize("units", ["deg", "normalized"])
def test_six_values_round_trip_through_radians_with_the_gripper_in_percent(units):
    shown = presentation_of([Dimension(name, "rad") for name in SO101], servos(MOTORS), units)
    values = np.array([90, -45, 10, 0, 30, 50.0])
    radians = shown.native(values)
    assert shown.units == [units] * 5 + ["percent"]
    assert shown.shown(radians) == pytest.approx(values)
    half_span = 1250 * 2 * math.pi / 4095
    assert radians[0] == pytest.approx(math.pi / 2 if units == "deg" else 0.9 * half_span)
    assert radians[5] == pytest.approx(half_span / 2)


def test_other_units_are_refused_without_the_file_that_defines_them():
    joints = [Dimension(name, "rad") for name in SO101]
    for known, units, hint in (
        ({}, "deg", r"robot\.calibration"),
        (servos(MOTORS), "legacy_deg", "legacy_calibration"),
        (servos(MOTORS), "degrees", "Did you mean: deg"),
    ):
        with pytest.raises(InputError, match=hint):
            presentation_of(joints, known, units)


@pytest.mark.parametrize("homing", [-2040, -300, 0, 1900])
def test_legacy_degrees_follow_the_encoder_across_its_wrap(tmp_path, homing):
    motors = {"a": Motor(1, 0, homing, 1000, 3000), "b": Motor(2, 0, homing, 1000, 3000)}
    zero = (2000 + homing) % 4096  # The encoder's own reading at tick 2000.
    legacy = {
        "motor_names": ["b", "a"],
        "homing_offset": [zero + 1024, -zero],
        "drive_mode": [1, 0],
        "start_pos": [0, 0],
        "end_pos": [0, 0],
        "calib_mode": ["DEGREE", "DEGREE"],
    }
    lines = read_legacy(written(tmp_path / "old.json", legacy), motors)
    assert [lines["a"](ticks) for ticks in (2000, 2512)] == pytest.approx([0, 45])
    assert [lines["b"](ticks) for ticks in (2000, 2512)] == pytest.approx([90, 45])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_calibration_saved_by_another_editor_reads_the_same(tmp_path, encoding):
    calibration_file(path := tmp_path / "arm.json")
    text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert read_calibration(path) == MOTORS


def test_a_joint_that_was_never_moved_is_named(tmp_path):
    motors = MOTORS | {"gripper": replace(MOTORS["gripper"], range_max=1400)}
    with pytest.raises(InputError, match="gripper was not moved"):
        read_calibration(calibration_file(tmp_path / "arm.json", motors))


@given(JSON)
def test_any_document_is_read_or_refused_with_a_message(tmp_path_factory, document):
    path = written(tmp_path_factory.getbasetemp() / "any.json", document)
    for read in (read_calibration, read_controllers, lambda file: read_legacy(file, MOTORS)):
        with contextlib.suppress(InputError):
            assert read(path)


def test_controllers_are_found_under_wildcards_and_by_their_own_type(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "/**/controller_manager:\n  ros__parameters:\n"
        "    arm: {type: position_controllers/JointGroupPositionController}\n"
        "/**/arm:\n  ros__parameters:\n    joints: [$(var prefix)a, b]\n"
        "/**:\n  hand:\n    ros__parameters:\n"
        "      type: position_controllers/GripperActionController\n      joint: g\n"
    )
    chosen = choose(read_controllers(path, "l_"), [], [])
    assert [(c.topic, c.kind, c.joints) for c in chosen] == [
        ("arm/commands", "forward", ("l_a", "b")),
        ("hand/gripper_cmd", "gripper", ("g",)),
    ]
    path.write_text("a: &a {b: *a}\n")
    with pytest.raises(InputError, match="over 2000 nodes"):
        read_controllers(path)


def test_real_calibrations():
    folder = real("calibration")
    follower, leader = (
        read_calibration(folder / f"so101_new_a/my_awesome_{arm}_arm.json")
        for arm in ("follower", "leader")
    )
    assert follower["shoulder_pan"] == Motor(1, 0, -273, 789, 3037)
    records = [{n: s.record for n, s in servos(arm).items()} for arm in (leader, follower, MOTORS)]
    assert differences(records[0], records[1]) == []
    assert "wrist_roll spans 336°" in differences(records[0], records[2])[-1]

    old = read_legacy(folder / "so100_legacy/main_follower.json", follower)
    assert old["shoulder_lift"](3052 - 388) == pytest.approx(0)
    assert old["gripper"](1853 - 431) == pytest.approx(0)
    assert old["gripper"](3067 - 431) == pytest.approx(100)
    for file, cause in (
        ("so100_legacy/main_follower.json", "earlier format"),
        ("so100_phosphobot/so-100_12V_config.json", "phosphobot"),
    ):
        with pytest.raises(InputError, match=cause):
            read_calibration(folder / file)


def test_real_controller_files_and_urdf():
    folder = real("ros2_control")
    both = read_controllers(folder / "so101_forward/follower_controllers.yaml")
    assert [(c.namespace, c.kind, c.joints) for c in both] == [
        ("follower", kind, SO101) for kind in ("trajectory", "forward")
    ]
    assert choose(both, [], both[1:]) == both[1:]
    with pytest.raises(InputError, match="share joints"):
        choose(both, [], both)
    split = read_controllers(folder / "so101_forward/follower_split_controllers.yaml")
    assert [c.kind for c in choose(split, ["arm_forward_controller"], [])] == [
        "forward",
        "parallel_gripper",
    ]
    ur = read_controllers(folder / "ur/ur_controllers.yaml", "ur_")
    assert [c.name for c in ur] == ["joint_trajectory_controller", "forward_position_controller"]
    assert ur[1].joints[2] == "ur_elbow_joint"
    for file in ("so101_forward/leader_controllers.yaml", "ur/ur5e_update_rate.yaml"):
        with pytest.raises(InputError, match="no controller that takes positions"):
            read_controllers(folder / file)
    joints = read_urdf((real("so101/so101_new_calib.urdf")).read_text())
    assert set(joints) == set(SO101) and joints["elbow_flex"].ends == (-1.69, 1.69)
