"""LeRobot's calibration files, and the units that they define.

A tick is a servo's position as it reports it, after its homing offset.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, check_count, unknown_name
from robot_cl.core.matching import LEROBOT_UNITS
from robot_cl.core.yaml_reader import read_text
from robot_cl_hardware.settings import Line

TICKS = 4096
"""The number of ticks in one turn of an STS3215 servo."""
ARM_UNITS = ("rad", *LEROBOT_UNITS)
"""What an arm's joints can be shown in. With any but the first, a gripper is in percent."""

_LEGACY_KEYS = ("homing_offset", "drive_mode", "start_pos", "end_pos", "calib_mode")
_RECALIBRATE = "Run `lerobot-calibrate`, and give the file that it writes."


@dataclass(frozen=True)
class Motor:
    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int

    @property
    def middle(self) -> float:
        return (self.range_min + self.range_max) / 2

    def to_rad(self, grips: bool, ticks: int = TICKS) -> Line:
        """Returns the line from ticks to radians. Zero is mid-range, or a closed gripper."""
        size = 2 * math.pi / (ticks - 1)
        if grips and self.drive_mode:
            return Line(-size, size * self.range_max)
        return Line(size, -size * (self.range_min if grips else self.middle))

    def to_lerobot(self, unit: str, ticks: int = TICKS) -> Line:
        """Returns the line from ticks to deg, normalized or percent, as LeRobot defines them."""
        if unit == "deg":
            return Line(1, -self.middle).then(Line(360 / (ticks - 1)))
        span = self.range_max - self.range_min
        share = Line(1 / span, -self.range_min / span)
        if self.drive_mode:
            share = share.then(Line(-1, 1))
        return share.then(Line(100) if unit == "percent" else Line(200, -100))


def read_calibration(path: str | Path) -> dict[str, Motor]:
    data = _read_json(path)
    if "motor_names" in data:
        raise InputError(
            f"{path} is in LeRobot's earlier format, which lacks the joints' ranges. "
            f"{_RECALIBRATE} Keep this one as legacy_calibration, for policies in legacy_deg."
        )
    if not data or not all(isinstance(entry, dict) for entry in data.values()):
        maker = "phosphobot's" if "servos_offsets" in data else "not a LeRobot calibration"
        raise InputError(f"{path} is {maker}, and gives no range by joint. {_RECALIBRATE}")
    motors = {}
    for name, entry in data.items():
        values = {field.name: entry.get(field.name) for field in fields(Motor)}
        for key, value in values.items():
            check_count(f"{path}: {key} of {name}", value, -(10**7), 10**7)
        motors[name] = motor = Motor(**values)
        if motor.range_min >= motor.range_max:
            raise InputError(f"{path}: {name} was not moved through its range. {_RECALIBRATE}")
    return motors


def write_calibration(path: Path, motors: Mapping[str, Motor]) -> None:
    path.write_text(json.dumps({name: asdict(motor) for name, motor in motors.items()}))


def read_legacy(path: str | Path, motors: Mapping[str, Motor]) -> dict[str, Line]:
    """Returns the line from ticks to legacy degrees, or for a gripper percent, by joint."""
    data = _read_json(path)
    names = data.get("motor_names")
    columns = [data.get(key) for key in _LEGACY_KEYS]
    if not isinstance(names, list) or not all(
        isinstance(column, list) and len(column) == len(names) for column in columns
    ):
        raise InputError(
            f"{path} is no legacy calibration: it needs lists of one length for motor_names, "
            f"{', '.join(_LEGACY_KEYS)}."
        )
    lines = {}
    for name, motor in motors.items():
        if name not in names:
            raise InputError(f"{path}: {unknown_name('joint', name, map(str, names))}")
        offset, mirrored, start, end, mode = (data[key][names.index(name)] for key in _LEGACY_KEYS)
        for value in (offset, mirrored, start, end):
            check_count(f"{path}: each number of {name}", value, -(10**7), 10**7)
        # That procedure read the encoder itself, and kept no offset in the servo.
        to_encoder = Line(1, motor.homing_offset)
        if mode == "DEGREE":
            line, centre = Line(-1 if mirrored else 1, offset).then(Line(360 / TICKS)), 0
        elif mode == "LINEAR" and start != end:
            line, centre = Line(1, -start).then(Line(100 / (end - start))), 50
        else:
            raise InputError(f"{path}: {name} is neither DEGREE nor LINEAR with a range.")
        # The encoder wraps, so add the number of whole turns that centres the joint's range.
        line = to_encoder.then(line)
        turn = abs(line.scale) * TICKS
        lines[name] = line.then(Line(1, turn * round((centre - line(motor.middle)) / turn)))
    return lines


def _read_json(path: str | Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a name is given twice")
        return found

    try:
        data = json.loads(read_text(Path(path).expanduser()), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON: {error}. Correct it, or calibrate again."
        ) from None
    if not isinstance(data, dict):
        raise InputError(f"{path} is not a LeRobot calibration. {_RECALIBRATE}")
    return data
