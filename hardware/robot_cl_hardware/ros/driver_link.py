"""What our driver node says and offers beyond ros2_control's topics, and the client for it."""

from __future__ import annotations

import dataclasses
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from std_msgs.msg import String
from std_srvs.srv import Trigger

from robot_cl.core import Dimension, InputError, Precautions, Spec
from robot_cl_hardware.presentation import Presentation, Servo
from robot_cl_hardware.ros.connection import LATCHED, call, resolved, wait_for
from robot_cl_hardware.settings import Line

DESCRIPTION, STATUS = "driver/description", "driver/status"
STOP, RESET, RELEASE, SCENE = "driver/stop", "driver/reset", "driver/release", "driver/reset_scene"
OBJECT_POSES = "object_poses"
TWIN = "twin"
"""The namespace of a twin's topics, within the physical robot's."""

_FORMAT = 1
_SERVICE_S, _SCENE_S = 10.0, 60.0


@dataclass(frozen=True)
class Description:
    spec: Spec
    """In radians and metres, as on the topics."""
    precautions: Precautions
    presentation: Presentation
    calibration: dict[str, Any] | None
    camera_topics: dict[str, str]
    has_scene: bool
    """Whether `SCENE` sets a task up, as in a simulator or a twin."""
    simulated: bool
    use_sim_time: bool

    @property
    def joint_settings(self) -> dict[str, dict[str, Any]]:
        """Its joints, as a config would give them."""
        keys = ("unit", "low", "high", "max_speed")
        return {
            joint.name: {key: getattr(joint, key) for key in keys} for joint in self.spec.joints
        }

    def joints_within(self, max_speed: float | None) -> list[Dimension]:
        if max_speed is None:
            return list(self.spec.joints)
        return [
            dataclasses.replace(joint, max_speed=min(joint.max_speed or max_speed, max_speed))
            for joint in self.spec.joints
        ]

    def as_driven(self, name: str, servo: Servo) -> Servo:
        """Returns a client's servo with the sign and the offset of the driver's config."""
        if (record := (self.calibration or {}).get(name)) is None:
            return servo
        for key in ("homing_offset", "range_min", "range_max"):
            if record[key] != servo.record[key]:
                raise InputError(
                    f"robot.calibration is not the driver's: {key} of {name} is "
                    f"{servo.record[key]} in it, and {record[key]} there. Give the same file."
                )
        to_rad = Line(record["rad_per_tick"], record["rad_at_tick_0"])
        return dataclasses.replace(servo, to_rad=to_rad)

    def precautions_with(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Returns its precautions as a client's own change them. Either can ask for a dry run."""
        changes = {key: value for key, value in own.items() if value is not None}
        dry_run = own.get("dry_run") or self.precautions.dry_run
        return dataclasses.asdict(self.precautions) | changes | {"dry_run": dry_run}

    def to_message(self) -> Any:
        return String(data=json.dumps({"format": _FORMAT, **dataclasses.asdict(self)}))

    @classmethod
    def from_text(cls, text: str) -> Description:
        try:
            fields = json.loads(text)
            if fields.pop("format") != _FORMAT:
                raise ValueError("another format")
            fields["spec"] = Spec.from_json(fields["spec"])
            fields["precautions"] = Precautions(**fields["precautions"])
            fields["presentation"] = Presentation(**fields["presentation"])
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{DESCRIPTION} is unreadable ({error}). Use one release of robot-cl throughout."
            ) from error


@dataclass(frozen=True)
class Status:
    hold: str = "none"
    """Why the driver is not moving the arm, as a `Hold` in lower case."""
    stop_reason: str | None = None
    scene: str = ""
    """The token of the last call to `SCENE`."""
    success: bool | None = None

    def to_message(self) -> Any:
        return String(data=json.dumps(dataclasses.asdict(self)))


class DriverLink:
    def __init__(self, node: Any, namespace: str, connect_s: float) -> None:
        self.status = Status()
        self._scene: str | None = None
        self._texts: list[str] = []
        topic = resolved(node, namespace, DESCRIPTION)
        node.create_subscription(String, topic, lambda m: self._texts.append(m.data), LATCHED)
        statuses = resolved(node, namespace, STATUS)
        node.create_subscription(String, statuses, self._on_status, LATCHED)
        self._stop = node.create_client(Trigger, resolved(node, namespace, STOP))
        self._reset = node.create_client(Trigger, resolved(node, namespace, RESET))
        self._scenes = node.create_client(SetParametersAtomically, resolved(node, namespace, SCENE))
        if not wait_for(lambda: self._texts, connect_s):
            raise InputError(
                f"{topic} has no publisher. Start robot_cl's driver node, and check the namespace "
                "and ROS_DOMAIN_ID. For ros2_control, give robot.controllers or robot.joints."
            )
        self._text = self._texts[-1]
        self.description = Description.from_text(self._text)

    @property
    def has_changed(self) -> bool:
        """Whether the driver was started again with another calibration or other settings."""
        return self._texts[-1] != self._text

    @property
    def success(self) -> bool | None:
        status = self.status
        return status.success if status.scene == self._scene else None

    def stop(self) -> None:
        self._stop.call_async(Trigger.Request())

    def reset_stop(self) -> None:
        answer = call(self._reset, Trigger.Request(), _SERVICE_S)
        if not answer.success:
            raise InputError(answer.message)
        wait_for(lambda: self.status.stop_reason is None, 1)

    def reset_scene(self, task: str, seed: int) -> None:
        self._scene = secrets.token_hex(4)
        given = {"task": task, "seed": seed, "token": self._scene}
        parameters = [
            Parameter(key, value=value).to_parameter_msg() for key, value in given.items()
        ]
        request = SetParametersAtomically.Request(parameters=parameters)
        result = call(self._scenes, request, _SCENE_S).result
        if not result.successful:
            raise InputError(result.reason)

    def _on_status(self, message: Any) -> None:
        self.status = Status(**json.loads(message.data))
