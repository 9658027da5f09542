"""What a robot senses and what its actions mean."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from robot_cl.core.errors import InputError, check_range, unknown_name

JOINTS = "joints"
"""The sensor name of the joint readings. Every other sensor is a camera or a signal."""

UNITS = (
    *("rad", "deg", "m", "mm", "percent", "fraction", "rad/s", "deg/s", "m/s", "N", "Nm"),
    *("native", "normalized", "legacy_deg"),
)
"""Units that a robot may move in. A recording may also say "unknown".

"native" is whatever an outside simulator uses. The last two are LeRobot's:
-100..100 over a joint's calibrated range, and degrees by its earlier calibration procedure."""

SIGNAL_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)


GRIPPERS = ("grip", "finger", "jaw")
"""Words in the names of grippers."""


def is_gripper(name: str) -> bool:
    return any(word in name.lower() for word in GRIPPERS)


@dataclass(frozen=True)
class Dimension:
    """One joint reading or action value. Limits are in `unit`; None means no limit."""

    name: str
    unit: str
    low: float | None = None
    high: float | None = None
    max_speed: float | None = None
    """In `unit` per second."""

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and not self.low <= self.high:
            raise InputError(f"{self.name}: the lower limit {self.low} exceeds {self.high}.")
        if self.max_speed is not None and not self.max_speed > 0:
            raise InputError(f"{self.name}: max_speed must be positive, not {self.max_speed}.")

    @property
    def span(self) -> float:
        """Its range, or 1 where it has no limits."""
        return (0 if self.low is None or self.high is None else self.high - self.low) or 1.0

    @property
    def is_gripper(self) -> bool:
        return is_gripper(self.name)


@dataclass(frozen=True)
class Camera:
    """A source of RGB images, `height` by `width` pixels."""

    name: str
    height: int
    width: int


@dataclass(frozen=True)
class Signal:
    """Any other sensor, such as a depth camera or a force sensor. It is recorded exactly."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float64"
    unit: str = "unknown"
    names: tuple[str, ...] = ()
    """Of a vector's values, if they have any."""

    def __post_init__(self) -> None:
        if self.dtype not in SIGNAL_DTYPES:
            raise unknown_name(f"dtype of {self.name}", str(self.dtype), SIGNAL_DTYPES)
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "names", tuple(self.names))


@dataclass(frozen=True)
class ActionSpec:
    """What an action is. A relative action is a change per tick."""

    dimensions: tuple[Dimension, ...]
    space: Literal["joint", "cartesian", "other"] = "joint"
    mode: Literal["absolute", "relative"] = "absolute"
    frame: str | None = None
    """The frame of a Cartesian action."""

    def __post_init__(self) -> None:
        if self.space not in (spaces := ("joint", "cartesian", "other")):
            raise unknown_name("action space", str(self.space), spaces)
        if self.mode not in (modes := ("absolute", "relative")):
            raise unknown_name("action mode", str(self.mode), modes)


@dataclass(frozen=True)
class Spec:
    """The interface of a robot, a recording or a policy. Arrays follow its order."""

    joints: tuple[Dimension, ...]
    cameras: tuple[Camera, ...]
    action: ActionSpec | None
    """None for a recording without actions."""
    rate_hz: float
    signals: tuple[Signal, ...] = ()

    def __post_init__(self) -> None:
        check_range("rate_hz", self.rate_hz, 0.01, 10_000)
        _check_unique("joint", self.joint_names)
        _check_unique("sensor", self.sensor_names)
        _check_unique("action", self.action_names)

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(joint.name for joint in self.joints)

    @functools.cached_property
    def camera_names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    @functools.cached_property
    def sensor_names(self) -> tuple[str, ...]:
        return (JOINTS, *self.camera_names, *(signal.name for signal in self.signals))

    @property
    def sensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one reading of each sensor."""
        return {
            JOINTS: (len(self.joints),),
            **{camera.name: (camera.height, camera.width, 3) for camera in self.cameras},
            **{signal.name: signal.shape for signal in self.signals},
        }

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.action.dimensions) if self.action else ()

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Spec:
        action = data["action"]
        if action is not None:
            dimensions = tuple(Dimension(**value) for value in action["dimensions"])
            action = ActionSpec(**{**action, "dimensions": dimensions})
        return cls(
            joints=tuple(Dimension(**joint) for joint in data["joints"]),
            cameras=tuple(Camera(**camera) for camera in data["cameras"]),
            action=action,
            rate_hz=data["rate_hz"],
            signals=tuple(Signal(**signal) for signal in data["signals"]),
        )


def _check_unique(kind: str, names: Sequence[str]) -> None:
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"Each {kind} needs its own name, but {', '.join(repeated)} is repeated.")
