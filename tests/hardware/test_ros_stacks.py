"""RosRobot over real DDS, against look-alikes of other makers' grippers, cameras and stacks."""

import contextlib
import math
import sys
import time

import pytest
import yaml

pytest.importorskip("rclpy")
from std_msgs.msg import String
from test_devices import CLOCK, drive, towards
from test_ros_parameters import PAIR, REPEATED
from test_ros_robot import CONTROLLERS, LIMITS, RED, arrived, opened

from emulators.control import (
    EmulatedCameraDriver,
    EmulatedControl,
    EmulatedGripperAction,
    named_node,
)
from hardware_support import calibration_file
from robot_cl import config
from robot_cl.core import Hold, InputError
from robot_cl_hardware import RosLeader
from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.ros import commanders, subscribers
from robot_cl_hardware.ros.arm import Arm
from robot_cl_hardware.ros.connection import LATCHED
from robot_cl_hardware.ros.lag import StampLag
from robot_cl_hardware.setup.wizard import Wizard
from support import until

pytestmark = pytest.mark.slow

USB_CAM = ("io_method", "video_device")
BRIDGE = "so101_hardware_interface/So101HardwareBridge"
HAND = {"joint": "finger", "action": "hand/gripper_action", "joint_states": "hand/joint_states"}


@pytest.fixture
def action(monkeypatch):
    emulated = EmulatedGripperAction()
    monkeypatch.setitem(sys.modules, "control_msgs.action", emulated.messages)
    monkeypatch.setattr(commanders, "ActionClient", lambda *_: emulated)
    served = [("/cell/hand/gripper_action", ["control_msgs/action/GripperCommand"])]
    monkeypatch.setattr(commanders, "get_action_names_and_types", lambda _: served)
    return emulated


def saved(folder, text):
    (file := folder / "controllers.yaml").write_text(text)
    return str(file)


def describe(node, namespace, joints, plugin=""):
    limit = '<limit lower="-0.2" upper="1.8" velocity="9"/>'
    urdf = "".join(f'<joint name="{name}" type="revolute">{limit}</joint>' for name in joints)
    urdf += f"<ros2_control><hardware><plugin> {plugin} </plugin></hardware></ros2_control>"
    publisher = node.create_publisher(String, f"{namespace}/robot_description", LATCHED)
    publisher.publish(String(data=f"<robot>{urdf}</robot>"))


def set_up(folder, text, *answers, cameras="none"):
    """Returns what the wizard found, and the robot that its config builds."""
    left = list(answers)
    given = {"device": "ros", "controllers": saved(folder, text), "cameras": cameras}
    found = Wizard(lambda _: left.pop(0), given, False, False).run()
    assert not left
    (file := folder / "robot.yaml").write_text(yaml.safe_dump(found))
    return found, contextlib.closing(config.compose(robot=str(file))["robot"](clock=CLOCK))


def test_setup_finds_a_pair_that_shares_wildcards(ros, tmp_path):
    arms = []
    for space, joints in (("/one", ["a1", "b1"]), ("/two", ["a2", "b2"])):
        arms.append(EmulatedControl(ros, joints, space, "direct"))
        describe(ros, space, joints)
    with pytest.raises(InputError, match="these namespaces: one, two"):
        opened(controllers=saved(tmp_path, PAIR), joints=None)
    _, built = set_up(tmp_path, PAIR, "1 1", "2, one")
    with built as robot:
        assert robot.spec.joint_names == ("left_a2", "left_b2", "right_a1", "right_b1")
        drive(robot, towards([0.03, 0, 0, 0]), arrived(arms[1], [0.03, 0]))
    assert not arms[0].positions.any()


def test_setup_finds_a_namespace_a_hand_and_the_topics_that_are_not_stamped_anew(
    ros, tmp_path, action
):
    with (
        named_node(ros, "joint_state_broadcaster") as broadcaster,
        named_node(ros, "joint_state_publisher") as relay,
    ):
        arm = EmulatedControl(broadcaster, "ab", "/cell", None, "arm", "maker/joint_states")
        EmulatedControl(relay, ["a", "b", "finger"], "/cell", None)
        hand = EmulatedControl(ros, ["finger"], "/cell/hand", None)
        hand.positions[:] = 0.04
        describe(ros, "/cell", ["a", "b", "finger"])
        found, built = set_up(tmp_path, REPEATED, "cell", "1", "finger", "much", "20")
        assert found["gripper"] == HAND | {"max_effort": 20}
        with built as robot:
            assert robot.observe().joints.tolist() == [0, 0, 0.04]
            last = [{"position": 0.01, "max_effort": 20.0}]
            drive(robot, towards([0, 0, 0.01]), lambda _: action.goals[-1:] == last)
            for part in (arm, hand):
                drive(robot, towards([0, 0, 0]), lambda steps: steps[-1].hold == Hold.NONE)
                part.silent = True
                stale = Hold.STALE_OR_BROKEN_SENSOR
                drive(robot, towards([0, 0, 0]), lambda steps, s=stale: steps[-1].hold == s)
                part.silent = False


def test_a_separate_action_needs_a_force_and_gets_one_goal_at_a_time(ros, action):
    arm = EmulatedControl(ros, "ab", "/cell")
    EmulatedControl(ros, ["finger"], "/cell/hand", None)
    settings = {"namespace": "cell", "joints": dict.fromkeys(["finger", "a", "b"], LIMITS)}
    with pytest.raises(InputError, match=r"Give robot\.gripper\.max_effort"):
        opened(**settings, gripper=HAND)
    action.ends = False
    with opened(**settings, gripper=HAND | {"max_effort": 5}) as robot:
        drive(robot, towards([0.1, 0, 0.1]), arrived(arm, [0.1, 0]))
        assert len(action.goals) == 1
        action.results[0].set_result(None)
        drive(robot, towards([0.1, 0, 0.1]), lambda _: len(action.goals) == 2)
        robot.stop("asked")
        action.results[1].set_result(None)
        drive(robot, towards([0, 0, 0]), lambda steps: len(steps) > 10)
    assert len(action.goals) == 2


def test_an_effort_gripper_gets_a_force_or_is_refused(ros, tmp_path, action):
    EmulatedControl(ros, "bag", forward="direct")

    def settings(more):
        kind = "effort_controllers/GripperActionController"
        text = CONTROLLERS + f"hand: {{ros__parameters: {{type: {kind}, joint: g{more}}}}}"
        joints = dict.fromkeys("abg", LIMITS)
        return {"controllers": saved(tmp_path, text), "controller": "direct", "joints": joints}

    for more in ("", ", max_effort: 0.0"):
        with pytest.raises(InputError, match=r"hand is an effort controller.*gripper\.max_effort"):
            opened(**settings(more))
    for gripper, effort in ((None, 30.0), ({"max_effort": 12}, 12.0)):
        action.goals.clear()
        with opened(**settings(", max_effort: 30.0"), gripper=gripper) as robot:
            drive(robot, towards([0, 0, 0.2]), lambda _: action.goals)
        assert action.goals[0]["max_effort"] == effort


@pytest.mark.parametrize(
    ("gripper", "cause"),
    [
        ({"action": "x"}, "give `joint` too"),
        ({"range": [1, 1]}, "two different numbers"),
        ({"range": [0, 1]}, r"Give robot\.gripper\.joint: one of b, a"),
        ({"range": [0, 1], "joint": "c"}, r"robot\.gripper\.joint 'c'"),
        ({"max_effort": -1}, "max_effort must be a number"),
        ({"max_effort": 5}, "max_effort would limit nothing"),
        ({"action": "x", "joint": "a", "max_effort": 1}, "direct already moves a"),
    ],
)
def test_a_wrong_gripper_is_named(ros, tmp_path, gripper, cause):
    with pytest.raises(InputError, match=cause):
        opened(controllers=saved(tmp_path, CONTROLLERS), controller="direct", gripper=gripper)


def test_a_gripper_that_its_hardware_scales_is_in_lerobots_percent(ros, tmp_path):
    arm, hand = (EmulatedControl(ros, ["gripper"], space) for space in ("", "/leader"))
    arm.positions[:] = hand.positions[:] = math.pi / 4
    for space in ("", "/leader"):
        describe(ros, space, ["gripper"], BRIDGE)
    with contextlib.closing(RosLeader(connect_s=30)) as leader:
        assert leader.pose()[0]["gripper"] == pytest.approx(0.3)
    with opened(joints={"gripper": None}) as robot:
        assert robot.observe().joints == pytest.approx([0.3])
    file = calibration_file(tmp_path / "arm.json", {"gripper": MOTORS["gripper"]})
    precautions = {"timeout_s": 1, "ramp": 1}
    settings = {"units": "deg", "calibration": file, "max_speed": 9, "precautions": precautions}
    with opened(joints={"gripper": None}, **settings) as robot:
        assert robot.observe().joints == pytest.approx([25])
        assert robot.calibration["gripper"]["ros_at_high"] == math.pi
        drive(robot, towards([500]), arrived(arm, [math.pi]))
        drive(robot, towards([-500]), arrived(arm, [0]))
    assert all(-1e-9 < value < math.pi + 1e-9 for _, [value] in arm.commands)


def test_a_range_may_be_reversed_and_needs_no_urdf(ros):
    arm = EmulatedControl(ros, ["jaw"])
    arm.positions[:] = 204
    joints = {"jaw": {"unit": "m", "low": 0, "high": 0.05}}
    settings = {"joints": joints, "gripper": {"range": [255, 0]}}
    with opened(**settings, precautions={"timeout_s": 1, "ramp": 1}) as robot:
        assert robot.observe().joints == pytest.approx([0.01])
        drive(robot, towards([-1]), arrived(arm, [255]))


def test_a_range_is_not_stretched_over_narrowed_limits_if_the_urdf_is_late(ros, monkeypatch):
    EmulatedControl(ros, ["jaw"])
    find_scales = Arm.find_scales

    def before_the_urdf(arm):
        find_scales(arm)
        describe(ros, "", ["jaw"])
        until(lambda: arm._urdf)

    monkeypatch.setattr(Arm, "find_scales", before_the_urdf)
    with pytest.raises(InputError, match="too late to give the scale of jaw"):
        opened(joints={"jaw": {"low": 0.5, "high": 1}}, gripper={"range": [0, 100]})


def test_the_root_is_the_default_among_several_namespaces(ros, tmp_path):
    EmulatedControl(ros, "ba", forward="direct")
    text = CONTROLLERS + "/other:" + CONTROLLERS.replace("\n", "\n  ").replace("b, a", "c")
    with opened(controllers=saved(tmp_path, text), controller="direct") as robot:
        assert robot.spec.joint_names == ("b", "a")


def test_a_relative_camera_lies_in_the_files_namespace(ros, tmp_path):
    EmulatedControl(ros, "ba", "/follower", "direct")
    EmulatedCameraDriver(ros, "/follower/front/image_raw", [RED])
    text = "/follower:" + CONTROLLERS.replace("\n", "\n  ")
    cameras = {"front": None, "again": "front/image_raw"}
    with opened(controllers=saved(tmp_path, text), controller="direct", cameras=cameras) as robot:
        assert set(robot.observe().images) == set(cameras)


@pytest.mark.parametrize("tells_publication", [True, False])
def test_usb_cams_lag_is_corrected_and_it_still_holds_when_frozen_or_late(
    ros, caplog, monkeypatch, tells_publication
):
    if not tells_publication:
        monkeypatch.setattr(subscribers, "_TELLS_PUBLICATION", False)
    EmulatedControl(ros, "ab")
    with named_node(ros, "front", USB_CAM) as node:
        camera = EmulatedCameraDriver(node, "eye/image_raw", [RED], lag_s=0.6)
        with opened(cameras={"eye": None}, precautions={"timeout_s": 0.3}) as robot:
            assert "/eye/image_raw is stamped a steady 0.60 s too early" in caplog.text

            def reaches(hold):
                drive(robot, towards([0.5, 0.5]), lambda steps: steps[-1].hold == hold)

            for fault, value in (("frozen", True), ("lag_s", 1.0)):
                reaches(Hold.NONE)
                before = getattr(camera, fault)
                setattr(camera, fault, value)
                reaches(Hold.STALE_OR_BROKEN_SENSOR)
                steps = drive(robot, towards([0.5, 0.5]), lambda steps: len(steps) > 30)
                assert {step.hold for step in steps} == {Hold.STALE_OR_BROKEN_SENSOR}
                until(lambda: any("frozen or fallen behind" in each for each in robot.warnings))
                setattr(camera, fault, before)


def test_a_camera_that_may_really_be_late_is_refused(ros, monkeypatch):
    EmulatedControl(ros, "ab")
    cameras = {name: {} for name in ("other", "old", "frozen", "delayed")}
    cameras["off"] = {"steady_lag": False}
    receive = subscribers.CameraSubscriber._receive

    def through_a_slow_network(self, message, info):
        if "delayed" in self.topic:
            info = {"source_timestamp": info["source_timestamp"] - 500_000_000}
        receive(self, message, info)

    monkeypatch.setattr(subscribers.CameraSubscriber, "_receive", through_a_slow_network)
    with named_node(ros, "relay") as relay, named_node(ros, "front", USB_CAM) as node:
        EmulatedCameraDriver(relay, "other/image_raw", [RED], lag_s=0.6)
        for name, lag_s in (("old", 3), ("delayed", 0.9), ("off", 0.6)):
            EmulatedCameraDriver(node, f"{name}/image_raw", [RED], lag_s=lag_s)
        frozen = EmulatedCameraDriver(node, "frozen/image_raw", [RED], lag_s=0.4)
        until(lambda: frozen.stamps)
        frozen.frozen = True
        with pytest.raises(InputError) as raised:
            opened(cameras=cameras, precautions={}, connect_s=3)
    assert all(f"/{name}/image_raw is stamped" in str(raised.value) for name in cameras)
    assert "robot.cameras.other.steady_lag=true" in str(raised.value)


def test_setup_asks_whether_another_drivers_lag_is_only_in_its_stamps(ros, tmp_path):
    EmulatedControl(ros, "ab", forward=None, trajectory="arm")
    describe(ros, "", "ab")
    EmulatedCameraDriver(ros, "/eye", [RED], lag_s=2)
    found, built = set_up(tmp_path, REPEATED, "y", cameras="eye=/eye")
    assert found["cameras"] == {"eye": {"topic": "/eye", "steady_lag": True}}
    with built as robot:
        assert time.monotonic() - robot.observe().capture_times["eye"] < 1


def test_a_correction_shrinks_but_never_grows():
    lag, frames = StampLag(None, "/eye", vouched=True), iter(range(100, 1000))

    def corrections(lag_s):
        times = (next(frames) * 10**9 for _ in range(10))
        return [lag.correction_s(at - round(lag_s * 1e9), at) for at in times]

    assert corrections(0.6) == [0] * 5 + [0.6] * 5
    assert [set(corrections(lag_s)) for lag_s in (0.9, 0.2, 0.6, -1)] == [{0.6}, {0.2}, {0.2}, {0}]
