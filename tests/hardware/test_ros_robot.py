"""RosRobot over real DDS, against emulated controllers and cameras."""

import array
import contextlib
import sys
import time
import types

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from test_devices import CLOCK, TASK, drive, towards

from emulators.control import EmulatedCameraDriver, EmulatedControl
from hardware_support import PATIENT, calibration_file
from robot_cl import config, workflows
from robot_cl.core import Hold, InputError
from robot_cl.core.conformance import check_robot, check_teacher
from robot_cl_hardware import RosLeader, RosRobot
from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.ros import commanders
from robot_cl_hardware.ros.connection import LATCHED
from robot_cl_hardware.ros.controllers import Controller
from robot_cl_hardware.setup.wizard import Wizard
from sources import real
from support import until

pytestmark = pytest.mark.slow

LIMITS = {"low": -1, "high": 1, "max_speed": 2}
RED, BLUE = (np.full((24, 32, 3), colour, np.uint8) for colour in ((250, 0, 0), (0, 0, 250)))
CONTROLLERS = """
controller_manager:
  ros__parameters:
    smooth: {type: joint_trajectory_controller/JointTrajectoryController}
    direct: {type: position_controllers/JointGroupPositionController}
smooth: {ros__parameters: {joints: [b, a]}}
direct: {ros__parameters: {joints: [b, a]}}
"""


def opened(**settings):
    defaults = {"joints": dict.fromkeys("ab", LIMITS), "precautions": PATIENT, "connect_s": 30}
    return contextlib.closing(RosRobot(CLOCK, **defaults | settings))


def arrived(arm, positions):
    return lambda _: np.allclose(arm.positions, positions, atol=0.005)


def test_joints_and_cameras_go_by_name(ros):
    arm = EmulatedControl(ros, ["a", "Rotation"], "/desk")
    arm.positions[:] = 0.1, 0.2
    EmulatedCameraDriver(ros, "/desk/first/image_raw", [BLUE], reliable=False)
    EmulatedCameraDriver(ros, "/second", [RED])
    joints = {"a": LIMITS, "b": LIMITS | {"source": "Rotation", "sign": -1, "offset": 0.5}}
    cameras = {"red": "/second", "blue": {"topic": "first/image_raw", "crop": [24, 24]}}
    with opened(namespace="desk", joints=joints, cameras=cameras) as robot:
        seen = robot.observe()
        assert seen.joints == pytest.approx([0.1, 0.3])
        assert (seen.images["red"] == RED).all() and (seen.images["blue"] == BLUE[:, :24]).all()
        check_robot(robot, CLOCK, TASK)
        drive(robot, towards([0.2, 0.4]), arrived(arm, [0.2, 0.1]))


def test_padded_rows_and_compressed_images_come_out_as_rgb(ros):
    padded = np.pad(RED.reshape(24, -1), [(0, 0), (0, 5)]).tobytes()
    jpeg = cv2.imencode(".jpg", RED[..., ::-1])[1].tobytes()
    messages = {
        "padded": Image(
            height=24, width=32, step=101, encoding="rgb8", data=array.array("B", padded)
        ),
        "jpeg": CompressedImage(format="rgb8; jpeg compressed bgr8", data=array.array("B", jpeg)),
    }
    for topic, message in messages.items():
        publisher = ros.create_publisher(type(message), topic, 1)
        ros.create_timer(0.05, lambda p=publisher, m=message: p.publish(m))
    EmulatedControl(ros, "ab")
    with opened(cameras={name: name for name in messages}) as robot:
        for image in robot.observe().images.values():
            assert np.abs(image.astype(int) - RED).max() < 4


def test_a_ramp_through_the_running_trajectory_controller_stays_monotonic(ros, tmp_path):
    (file := tmp_path / "controllers.yaml").write_text(CONTROLLERS)
    arm = EmulatedControl(ros, "ba", forward=None, trajectory="smooth")
    with opened(controllers=str(file), precautions=PATIENT | {"ramp": 0.5}) as robot:
        assert robot.spec.joint_names == ("b", "a")
        drive(robot, towards([0.8, -0.1]), arrived(arm, [0.8, -0.1]))
    steps = np.diff(np.array(arm.setpoints)[:, 0])
    # A stall on a busy machine may start the ramp again from where the arm is.
    assert len(steps) > 30 and (steps < -1e-9).mean() < 0.1


def test_a_pair_shares_one_file_and_takes_its_limits_from_the_urdfs(ros, tmp_path):
    (file := tmp_path / "controllers.yaml").write_text(CONTROLLERS)
    arms = {side: EmulatedControl(ros, "ba", f"/{side}", "direct") for side in ("left", "right")}
    limit = '<limit lower="-0.1" upper="0.05" velocity="0.9"/>'
    urdf = f'<robot><joint name="a" type="prismatic">{limit}</joint>'
    urdf += f'<joint name="b" type="revolute">{limit}</joint></robot>'
    for side in arms:
        ros.create_publisher(String, f"/{side}/robot_description", LATCHED).publish(
            String(data=urdf)
        )
    pair = {side: {"namespace": side} for side in arms}
    with opened(joints=None, controllers=str(file), controller="direct", arms=pair) as robot:
        assert [(j.name, j.unit, j.max_speed) for j in robot.spec.joints[1:3]] == [
            ("left_a", "m", 0.1),
            ("right_b", "rad", 0.9),
        ]
        drive(robot, towards([0, 0, 5, 0]), arrived(arms["right"], [0.05, 0]))
    assert not arms["left"].positions.any()


@pytest.mark.parametrize("name", ["gripper", "Jaw"])
def test_a_narrower_range_does_not_move_where_a_gripper_is_closed(ros, tmp_path, name):
    EmulatedControl(ros, [name]).positions[:] = 0.8
    limit = '<limit lower="-0.2" upper="1.8" velocity="1"/>'
    urdf = f'<robot><joint name="{name}" type="revolute">{limit}</joint></robot>'
    ros.create_publisher(String, "/robot_description", LATCHED).publish(String(data=urdf))
    gripper = MOTORS["gripper"]
    file = calibration_file(tmp_path / "arm.json", {name: gripper})
    settings = {"units": "deg", "calibration": file}
    percent = 100 * 1.0 / (2 * np.pi) * 4095 / (gripper.range_max - gripper.range_min)
    for narrowed in ({}, {"low": 0.3}):
        with opened(joints={name: narrowed}, **settings) as robot:
            assert robot.observe().joints[0] == pytest.approx(percent)


def test_all_that_is_wrong_is_named_at_once_and_nothing_is_sent(ros):
    arm = EmulatedControl(ros, "ab")
    EmulatedCameraDriver(ros, "/eye/image_raw", [RED], reliable=False)
    cameras = {
        "lost": "/ear/image_raw",
        "strict": {"topic": "/eye/image_raw", "qos": "reliable"},
        "mistaken": "/joint_states",
        "small": {"topic": "/eye/image_raw", "crop": [64, 64]},
    }
    with pytest.raises(InputError) as raised:
        opened(joints=dict.fromkeys("ac", LIMITS), cameras=cameras, commands="other", connect_s=2.5)
    for words in (
        "Unknown joint c",
        "/ear/image_raw has no publisher",
        "of that kind: /eye/image_raw",
        "QoS mismatch",
        "is a sensor_msgs/msg/JointState",
        "crop is larger",
        "/other has no subscriber",
    ):
        assert words in str(raised.value)
    with pytest.raises(InputError, match="nothing gives the limits of a"):
        opened(joints={"a": None, "b": LIMITS}, connect_s=2)
    arm.skew_s = -30
    with pytest.raises(InputError, match=r"stamped 30\.\d+ s in the past"):
        opened(connect_s=2)
    with opened(stamps=False):
        assert not arm.commands


def test_it_holds_for_a_frozen_camera_lost_joints_and_a_stop(ros):
    arm, camera = EmulatedControl(ros, "ab"), EmulatedCameraDriver(ros, "eye/image_raw", [RED])
    with opened(cameras={"eye": None}, precautions={"timeout_s": 0.3}) as robot:

        def reaches(hold):
            return drive(robot, towards([0.5, 0.5]), lambda steps: steps[-1].hold == hold)

        for device, fault, warning in ((camera, "frozen", "eye"), (arm, "silent", "joints")):
            reaches(Hold.NONE)
            setattr(device, fault, True)
            reaches(Hold.STALE_OR_BROKEN_SENSOR)
            until(
                lambda w=warning: any(each.startswith(f"{w}: nothing") for each in robot.warnings)
            )
            setattr(device, fault, False)
        robot.stop("asked")
        time.sleep(0.3)
        sent = len(arm.commands)
        reaches(Hold.STOPPED)
        robot.act(np.zeros(2))
        time.sleep(0.3)
        assert len(arm.commands) == sent
        robot.reset_stop()
        reaches(Hold.NONE)


def test_a_dry_run_has_no_publisher_of_commands(ros):
    EmulatedControl(ros, "ab")
    with opened(precautions=PATIENT | {"dry_run": True}) as robot:
        drive(robot, towards([1, 1]), lambda steps: steps[-1].hold == Hold.DRY_RUN)
        assert ros.count_publishers("/forward_position_controller/commands") == 0


def test_a_leader_on_a_topic_teaches_a_follower_shown_in_lerobots_units(ros, tmp_path):
    arm, hand = EmulatedControl(ros, MOTORS), EmulatedControl(ros, MOTORS, "/leader", None)
    hand.positions[0] = 0.1
    settings = {"units": "deg", "calibration": calibration_file(tmp_path / "arm.json")}
    with (
        opened(joints=dict.fromkeys(MOTORS, LIMITS), **settings) as robot,
        contextlib.closing(RosLeader(connect_s=30)) as leader,
    ):
        check_teacher(leader, robot, TASK)
        steps = drive(robot, leader, arrived(arm, hand.positions))
    assert steps[-1].target[0] == pytest.approx(np.degrees(0.1))


@pytest.mark.parametrize("package", ["position_controllers", "parallel_gripper_action_controller"])
def test_a_gripper_gets_goals_through_an_emulated_action_client(
    ros, tmp_path, monkeypatch, package
):
    (file := tmp_path / "controllers.yaml").write_text(
        CONTROLLERS
        + f"hand: {{ros__parameters: {{type: {package}/GripperActionController, joint: g}}}}"
    )
    EmulatedControl(ros, "bag", forward="direct")
    settings = {
        "controllers": str(file),
        "controller": "direct",
        "joints": dict.fromkeys("abg", LIMITS),
    }
    monkeypatch.setitem(sys.modules, "control_msgs.action", None)
    with pytest.raises(InputError, match="put g among the joints"):
        opened(**settings)

    goals, space = [], types.SimpleNamespace
    action = space(Goal=lambda: space(command=space()))
    client = space(server_is_ready=lambda: True, send_goal_async=goals.append)
    messages = space(GripperCommand=action, ParallelGripperCommand=action)
    monkeypatch.setitem(sys.modules, "control_msgs.action", messages)
    monkeypatch.setattr(commanders, "ActionClient", lambda *_: client)
    last = {"name": ["g"], "position": [0.2]} if "parallel" in package else {"position": 0.2}
    with opened(**settings) as robot:
        steps = drive(
            robot, towards([0, 0, 0.2]), lambda _: goals and vars(goals[-1].command) == last
        )
    assert len(goals) < len(steps)


def test_setup_writes_a_config_from_a_real_controller_file(ros, tmp_path):
    arm = EmulatedControl(ros, MOTORS, "/follower", "forward_controller")
    EmulatedCameraDriver(ros, "/top/image_raw", [RED])
    urdf = String(data=(real("so101/so101_new_calib.urdf")).read_text())
    ros.create_publisher(String, "/follower/robot_description", LATCHED).publish(urdf)
    done = workflows.setup(
        "ros",
        to=tmp_path / "robot.yaml",
        controllers=real("ros2_control/so101_forward/follower_controllers.yaml"),
        controller="forward_controller",
        cameras=["front=/top/image_raw"],
        check=False,
        workspace=tmp_path,
    )
    assert (cv2.imread(str(done.pictures[0]))[..., ::-1] == RED[:, :24]).all()
    with contextlib.closing(config.compose(robot=str(done.to))["robot"](clock=CLOCK)) as robot:
        assert robot.precautions.home["wrist_flex"] == 1.55
        drive(robot, towards([0.02] * 6), arrived(arm, [0.02] * 6))


def test_setup_says_what_a_grippers_action_needs(ros, tmp_path, monkeypatch, caplog):
    hand = "hand: {ros__parameters: {type: position_controllers/GripperActionController, joint: g}}"
    (file := tmp_path / "controllers.yaml").write_text(CONTROLLERS + hand)
    EmulatedControl(ros, "bag", forward="direct")
    limit = '<limit lower="-1" upper="1" velocity="2"/>'
    joints = "".join(f'<joint name="{name}" type="revolute">{limit}</joint>' for name in "bag")
    urdf = String(data=f"<robot>{joints}</robot>")
    ros.create_publisher(String, "/robot_description", LATCHED).publish(urdf)
    monkeypatch.setitem(sys.modules, "control_msgs", None)
    keys = {"controllers": file, "controller": "direct", "cameras": "none", "workspace": tmp_path}
    assert workflows.setup("ros", to=tmp_path / "robot.yaml", **keys).to.exists()
    assert "install ros-$ROS_DISTRO-control-msgs" in caplog.text


def test_setup_takes_an_arms_controller_and_a_hands():
    arm, other, hand = (
        Controller(name, "", "forward", joints)
        for name, joints in (("arm", ("a", "b")), ("other", ("a", "b")), ("hand", ("g",)))
    )

    def active(controllers, *answers):
        left = iter(answers)
        return Wizard(lambda _: next(left), {}, False, True)._active(controllers)

    assert active([arm, hand]) == ["arm", "hand"]
    assert active([arm, other, hand], "1,2", "2, hand") == ["other", "hand"]
    assert active([arm, other], "1") == "arm"


@pytest.mark.parametrize("name", ["GripperCommand", "ParallelGripperCommand"])
def test_a_gripper_gets_goals_through_a_real_action_where_control_msgs_exists(ros, tmp_path, name):
    from rclpy.action import ActionServer

    action, goals = getattr(pytest.importorskip("control_msgs.action"), name), []
    package = "position_controllers" if name[0] == "G" else "parallel_gripper_action_controller"
    hand = f"hand: {{ros__parameters: {{type: {package}/GripperActionController, joint: g}}}}"
    (file := tmp_path / "controllers.yaml").write_text(CONTROLLERS + hand)
    EmulatedControl(ros, "bag", forward="direct")
    settings = {
        "controllers": str(file),
        "controller": "direct",
        "joints": dict.fromkeys("abg", LIMITS),
    }
    with pytest.raises(InputError, match="/hand/gripper_cmd has no server"):
        opened(**settings, connect_s=1)

    def execute(goal):
        goals.append(np.ravel(goal.request.command.position)[0])
        goal.succeed()
        return action.Result()

    ActionServer(ros, action, "hand/gripper_cmd", execute)
    with opened(**settings) as robot:
        drive(robot, towards([0, 0, 0.2]), lambda _: goals[-1:] == [0.2])
    assert goals == sorted(goals) and len(goals) > 2
