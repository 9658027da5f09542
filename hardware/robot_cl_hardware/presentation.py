"""Shows an arm to policies under the names and in the units that they were trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core import ActionSpec, Dimension, Floats, InputError, Spec, unknown_name
from robot_cl_hardware.calibration import ARM_UNITS, TICKS, Motor
from robot_cl_hardware.settings import Line


@dataclass(frozen=True)
class Servo:
    """A calibrated joint."""

    motor: Motor
    grips: bool
    to_rad: Line
    """From ticks, with the config's sign and offset."""
    to_legacy: Line | None = None
    ticks: int = TICKS

    @property
    def record(self) -> dict[str, float]:
        """The servo's calibration, as it is stored with each episode."""
        return {
            "homing_offset": self.motor.homing_offset,
            "range_min": self.motor.range_min,
            "range_max": self.motor.range_max,
            "rad_per_tick": round(self.to_rad.scale, 9),
            "rad_at_tick_0": round(self.to_rad.offset, 6),
        }


@dataclass(frozen=True)
class Presentation:
    """For each joint: shown = scale * (radians or metres) + offset."""

    names: Sequence[str]
    units: Sequence[str]
    scales: Sequence[float]
    offsets: Sequence[float]

    def shown(self, values: Floats) -> Floats:
        shown: Floats = values * np.array(self.scales) + self.offsets
        return shown

    def native(self, values: Floats) -> Floats:
        native: Floats = (values - np.array(self.offsets)) / self.scales
        return native

    def spec(self, native: Spec) -> Spec:
        joints = []
        for joint, name, unit, scale, offset in zip(
            native.joints, self.names, self.units, self.scales, self.offsets, strict=True
        ):
            ends = [
                None if end is None else scale * end + offset for end in (joint.low, joint.high)
            ]
            low, high = ends if scale > 0 else ends[::-1]
            speed = joint.max_speed and abs(scale) * joint.max_speed
            joints.append(Dimension(name, unit, low, high, speed))
        return replace(native, joints=tuple(joints), action=ActionSpec(tuple(joints)))


def presentation_of(
    joints: Sequence[Dimension],
    servos: Mapping[str, Servo],
    units: str = "rad",
    name_prefix: str = "",
    name_suffix: str = "",
) -> Presentation:
    if units not in ARM_UNITS:
        raise unknown_name("robot.units", str(units), ARM_UNITS)
    found = [_shown_in(units, joint, servos.get(joint.name)) for joint in joints]
    return Presentation(
        [f"{name_prefix or ''}{joint.name}{name_suffix or ''}" for joint in joints],
        [unit for unit, _ in found],
        [line.scale for _, line in found],
        [line.offset for _, line in found],
    )


def _shown_in(units: str, joint: Dimension, servo: Servo | None) -> tuple[str, Line]:
    if units == "rad":
        return joint.unit, Line()
    if servo is None:
        raise InputError(
            f"Refusing to move: {joint.name} has no calibration, so it cannot be converted to "
            f"{units}. Give the arm's file as robot.calibration."
        )
    unit = "percent" if servo.grips else units
    if units != "legacy_deg":
        return unit, servo.to_rad.inverse().then(servo.motor.to_lerobot(unit, servo.ticks))
    if servo.to_legacy is None:
        raise InputError(
            "Refusing to move: legacy_deg needs the file from this arm's earlier calibration. "
            "Give it as robot.legacy_calibration."
        )
    return unit, servo.to_rad.inverse().then(servo.to_legacy)
