"""Asks what a config needs, and tries each answer on the device."""

import contextlib
import importlib.util
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from robot_cl.core import Image, InputError, WallClock, check_name, unknown_name
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.calibration import read_calibration
from robot_cl_hardware.devices.cameras import CameraReader
from robot_cl_hardware.devices.device import Device
from robot_cl_hardware.devices.ports import claimed, serial_ports
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.ros.controllers import Controller, choose, read_controllers
from robot_cl_hardware.settings import cropped
from robot_cl_hardware.setup.signs import CLOSED_RAD, POSITIVE, check_signs

T = TypeVar("T")

DEVICES = ("so101_follower", "so100_follower", "so101_leader", "so100_leader", "ros")
_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_DISCOVERY_S = 2.0
_log = logging.getLogger("robot_cl.setup")


class Wizard:
    """Builds a config from a person's answers, and asks again after a bad one.

    An answer in `given` is not asked for, and raises if it is bad.

    Attributes:
        pictures: What each camera showed, for the person to look at.
    """

    def __init__(
        self, ask: Callable[[str], str], given: Mapping[str, str | None], check: bool, square: bool
    ) -> None:
        self._ask, self._given, self._check, self._square = ask, given, check, square
        self.pictures: dict[str, Image] = {}

    def run(self) -> dict[str, Any]:
        """Returns the config, without any empty group of keys."""
        self.device = self._one_of("device", "Which device is it?", DEVICES)
        config = self._ros() if self.device == "ros" else self._lerobot()
        return {key: value for key, value in config.items() if value != {}}

    def _lerobot(self) -> dict[str, Any]:
        follows = self.device.endswith("follower")
        kind, section = ("robots", "robot") if follows else ("teleoperators", "teacher")

        def free(port: str) -> str:
            with claimed(_absolute(port)):
                return _absolute(port)

        question = "Which port is it on? `lerobot-find-port` tells them apart."
        device = {"type": self.device, "port": self._answer("port", question, serial_ports(), free)}

        def connected(file: str) -> tuple[str, Device]:
            file = _absolute(file)
            read_calibration(file)
            _log.info("Loading LeRobot's driver, and connecting.")
            arm = Device(kind, section, device, file, None)
            try:
                arm.connect(configure=False)
            except BaseException:
                arm.close()
                raise
            return file, arm

        question = "Which is its calibration? `lerobot-calibrate` makes one."
        file, arm = self._answer("calibration", question, _calibrations(kind), connected)
        config = {"defaults": ["so101" if follows else "so101_leader"], "device": device}
        with contextlib.closing(arm):
            cameras = self._cameras(_video_devices(), self._opencv) if follows else {}
            joints = self._by_hand(arm) if self._check else {}
        return {**config, "calibration": file, "cameras": cameras, "joints": joints}

    def _by_hand(self, arm: Device) -> dict[str, dict[str, float]]:
        if any(bus.has_torque() for bus in arm.buses.values()):
            self._ask("Support the arm: Enter switches its torque off, and it will fall.")
        for bus in arm.buses.values():
            bus.release()
        return check_signs(lambda: arm.read()[0], self._ask, closed=0)

    def _opencv(self, name: str, source: str) -> dict[str, Any]:
        settings = {"index_or_path": int(source) if source.isdigit() else _absolute(source)}
        readings = Readings(0)
        with contextlib.closing(CameraReader(name, settings, readings, WallClock())):
            image = readings.image(name)
        assert image is not None
        return settings | self._framed(name, image)

    def _ros(self) -> dict[str, Any]:
        from robot_cl_hardware.ros.connection import connection
        from robot_cl_hardware.ros.robot import RosRobot
        from robot_cl_hardware.ros.subscribers import topics_of

        def readable(file: str) -> str:
            read_controllers(_absolute(file))
            return _absolute(file)

        file = self._answer("controllers", "Where is ros2_control's YAML file?", (), readable)
        config: dict[str, Any] = {"controllers": file}
        if read_controllers(file) != read_controllers(file, "_"):
            config["tf_prefix"] = self._answer("tf_prefix", "Its tf_prefix, if any?", (), str)

        def robot(**more: Any) -> contextlib.closing[RosRobot]:
            return contextlib.closing(
                RosRobot(WallClock(), precautions={"dry_run": True}, **config, **more)
            )

        def camera(name: str, topic: str, **keys: Any) -> dict[str, Any]:
            keys = {"topic": topic, **keys}
            try:
                with robot(cameras={name: keys}) as arm:
                    return keys | self._framed(name, arm.observe().images[name])
            except InputError as error:
                if "steady_lag" in keys or "steady_lag" not in str(error):
                    raise
                question = (
                    f"{error}\nWave at {name} while you watch it in a viewer. Does the picture "
                    "follow at once? y or n [n]:"
                )
                if self._ask(question).lower() not in ("y", "yes"):
                    raise
            return camera(name, topic, steady_lag=True)

        with contextlib.ExitStack() as stack:
            node = stack.enter_context(connection())
            time.sleep(_DISCOVERY_S)
            config |= self._arms(node, file, config.get("tf_prefix", ""))
            arm = stack.enter_context(robot())
            found = {"cameras": self._cameras(topics_of(node, _IMAGES), camera)}

            def read() -> dict[str, float]:
                return dict(zip(arm.spec.joint_names, arm.observe().joints.tolist(), strict=True))

            is_so101 = set(POSITIVE) == set(arm.spec.joint_names)
            if self._check and is_so101:
                self._ask(
                    "To check its signs you will move it by hand. Support it, make it limp in the "
                    "way its driver offers, keep its joint states coming, and press Enter."
                )
                found["joints"] = check_signs(read, self._ask, CLOSED_RAD)
            else:
                shown = ", ".join(f"{name} {at:+.2f}" for name, at in read().items())
                _log.info("Check that these are its joints, and its pose: %s", shown)
            if not is_so101:
                _log.info("Episodes start where the arm is, unless you add `precautions.home`.")
        return {"defaults": ["so101_ros" if is_so101 else "ros"], **config, **found}

    def _arms(self, node: Any, file: str, tf_prefix: str) -> dict[str, Any]:
        """Returns the keys of one arm or of a pair. It asks where the file leaves that open."""
        from robot_cl_hardware.ros.discovery import running_namespaces

        controllers = read_controllers(file, tf_prefix)
        named = {each.namespace for each in controllers}
        running = running_namespaces(node, controllers)
        if len(named) == 1 and (named & running or not running):
            return self._arm(node, controllers, controllers[0].namespace)
        choices = [space or "/" for space in sorted(named | running)]

        def chosen(answer: str) -> dict[str, list[Controller]]:
            spaces = _several(answer, choices)
            if not 0 < len(set(spaces)) == len(spaces) <= 2:
                raise InputError("Give one namespace, or two different ones.")
            return {space: read_controllers(file, tf_prefix, space) for space in spaces}

        question = "Which namespace is the arm in? For a pair, give the left one and the right one."
        arms = [
            {"namespace": space} | self._arm(node, some, space)
            for space, some in self._answer("namespace", question, choices, chosen).items()
        ]
        return arms[0] if len(arms) == 1 else {"arms": {"left": arms[0], "right": arms[1]}}

    def _arm(self, node: Any, controllers: Sequence[Controller], namespace: str) -> dict[str, Any]:
        from robot_cl_hardware.ros.discovery import STATES, states_topic

        active = self._active(controllers)
        keys: dict[str, Any] = {"controller": active}
        if (topic := states_topic(node, namespace)) != STATES:
            keys["joint_states"] = topic
        used = choose(controllers, [active] if isinstance(active, str) else active, [])
        if gripper := self._gripper(node, used, namespace):
            keys["gripper"] = gripper
        has_action = gripper or any(each.is_gripper for each in used)
        if has_action and not importlib.util.find_spec("control_msgs"):
            _log.warning("To drive its gripper's action, install ros-$ROS_DISTRO-control-msgs.")
        return keys

    def _gripper(self, node: Any, used: Sequence[Controller], namespace: str) -> dict[str, Any]:
        """Asks about a gripper that needs a force, or that is outside ros2_control."""
        from robot_cl_hardware.ros.discovery import hands, joint_names

        def force() -> float:
            question = "With what force may the gripper grip, in N or N m?"
            return self._answer("max_effort", question, (), _positive)

        if any(each.needs_effort and not each.max_effort for each in used):
            return {"max_effort": force()}
        joints = [joint for each in used for joint in each.joints]
        if any(each.is_gripper for each in used) or any(map(is_gripper, joints)):
            return {}
        if not (found := hands(node, namespace)):
            return {}
        action = self._one_of("action", "Which action moves its gripper?", [*found, "none"])
        if action == "none":
            return {}
        others = [n for n in joint_names(node, namespace, found[action]) if n not in joints]
        if not others:
            raise InputError(f"{found[action]} has no joint for {action}. Start its driver.")
        joint = self._one_of("joint", "Which joint does that action move?", others)
        keys = {"action": action, "joint": joint, "joint_states": found[action]}
        return {**keys, "max_effort": force()}

    def _one_of(self, key: str, question: str, choices: Sequence[str]) -> str:
        def known(answer: str) -> str:
            if answer not in choices:
                raise unknown_name(key, answer, choices)
            return answer

        return self._answer(key, question, choices, known)

    def _active(self, controllers: Sequence[Controller]) -> str | list[str]:
        """Returns the active controllers. It asks only if some of them share a joint."""
        arms = {each.name: each.joints for each in controllers if not each.is_gripper}
        joints = [joint for some in arms.values() for joint in some]

        def chosen(answer: str) -> list[str]:
            names = _several(answer, [*arms])
            taken = choose(controllers, names, [])
            if left := set(joints).difference(*(each.joints for each in taken)):
                _log.warning("That leaves out the joints %s.", ", ".join(sorted(left)))
            return names or [*arms]

        question = "Which controllers are active? `ros2 control list_controllers` shows it."
        names = [*arms]
        if len(set(joints)) < len(joints) or self._given.get("controller"):
            names = self._answer("controller", question, names, chosen)
        return names[0] if len(names) == 1 else names

    def _cameras(
        self, sources: Sequence[str], tried: Callable[[str, str], dict[str, Any]]
    ) -> dict[str, Any]:
        def parsed(answer: str) -> dict[str, Any]:
            cameras = {}
            for entry in answer.split(",") if answer.lower() not in ("", "none") else ():
                name, equals, source = (part.strip() for part in entry.partition("="))
                if not (equals and source) or name in cameras:
                    raise InputError("Give each camera once, as NAME=SOURCE, with commas between.")
                cameras[name] = tried(check_name("camera", name), source)
            if not cameras:
                _log.info("With no cameras, a policy sees only the joints.")
            return cameras

        question = (
            f"Cameras found: {', '.join(sources) or 'none'}.\nName them as the policy does, as in "
            "front=SOURCE, wrist=SOURCE, or say none:"
        )
        return self._answer("cameras", question, (), parsed)

    def _framed(self, name: str, image: Image) -> dict[str, Any]:
        height, width = image.shape[:2]
        crop = [min(height, width)] * 2 if self._square and height != width else None
        if crop:
            _log.info("%s is cropped to a square. For uncropped data, give square=false.", name)
        self.pictures[name] = cropped(image, crop)
        return {"crop": crop} if crop else {}

    def _answer(
        self, key: str, question: str, choices: Sequence[str], tried: Callable[[str], T]
    ) -> T:
        if (given := self._given.get(key)) is not None:
            return tried(given)
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        listed = "".join(f"\n  {number}  {choice}" for number, choice in numbered.items())
        while True:
            answer = self._ask(question + (f"{listed}\nIts number, or another:" if listed else ""))
            try:
                return tried(numbered.get(answer, answer.strip("'\"")))
            except InputError as error:
                _log.warning("%s", error)


def _several(answer: str, choices: Sequence[str]) -> list[str]:
    """Returns the names in an answer, each of which may be given by its number."""
    numbered = {str(number): name for number, name in enumerate(choices, 1)}
    return [numbered.get(each, each) for each in re.findall(r"[^\s,\[\]]+", answer)]


def _positive(answer: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(answer) <= 10_000:
            return float(answer)
    raise InputError(f"Give a plain number above 0 and up to 10,000, not {answer!r}.")


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _calibrations(kind: str) -> list[str]:
    """Lists LeRobot's calibration files, without the seconds that importing it takes."""
    hub = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"))
    home = Path(os.environ.get("HF_LEROBOT_HOME", hub / "lerobot"))
    folder = Path(os.environ.get("HF_LEROBOT_CALIBRATION", home / "calibration"))
    return sorted(map(str, (folder.expanduser() / kind).glob("so*/*.json")))


def _video_devices() -> list[str]:
    """Lists cameras by USB socket if it can: numbers change, and identical cameras share an id."""
    stable = sorted(Path("/dev/v4l/by-path").glob("*index0"))
    return [str(path) for path in stable or sorted(Path("/dev").glob("video*"))]
