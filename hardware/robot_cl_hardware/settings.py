"""Turns groups of keys in a robot's config into checked values."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from robot_cl.core import Dimension, Image, InputError, check_count, unknown_name
from robot_cl.core.settings import between, checked

T = TypeVar("T")
_Number = Annotated[float, between(-1000, 1000)]

_SI = {"rad": ("rad", 1.0), "deg": ("rad", math.pi / 180), "m": ("m", 1.0), "mm": ("m", 0.001)}
_MAX_M_PER_S = 0.1


def entries(key: str, settings: object) -> dict[str, Any]:
    """Returns a group of keys. None counts as an empty group."""
    if settings is not None and not isinstance(settings, Mapping):
        raise InputError(f"{key} takes `name: value` entries, not {str(settings)[:80]!r}.")
    return {str(name): value for name, value in (settings or {}).items()}


def built(kind: type[T], key: str, settings: object) -> T:
    """Makes a dataclass from a group of keys. A null leaves the default."""
    given = entries(key, settings)
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    if unknown := given.keys() - known:
        raise unknown_name(f"key of {key}", unknown.pop(), known)
    try:
        return kind(**{name: value for name, value in given.items() if value is not None})
    except InputError as error:
        raise InputError(str(error) if key in str(error) else f"{key}: {error}") from None


@dataclass(frozen=True)
class Line:
    """The affine map y = scale * x + offset, which converts between units."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, x: float) -> float:
        return self.scale * x + self.offset

    def inverse(self) -> Line:
        return Line(1 / self.scale, -self.offset / self.scale)

    def then(self, other: Line) -> Line:
        return Line(other.scale * self.scale, other(self.offset))


@checked()
@dataclass(frozen=True)
class JointSettings:
    """Our position is `sign` times the device's, plus `offset`. All else is in rad or m."""

    source: str | None = None
    """The device's name for it, if that differs."""
    unit: str | None = None
    """The device's unit, where neither a calibration nor a URDF gives it."""
    sign: int = 1
    offset: _Number = 0.0
    low: _Number | None = None
    high: _Number | None = None
    max_speed: _Number | None = None

    def __post_init__(self) -> None:
        if self.sign not in (1, -1):
            raise InputError(f"sign must be 1 or -1, not {self.sign!r}.")
        if self.unit is not None and self.unit not in tuple(_SI):
            raise unknown_name("unit", str(self.unit), _SI)

    @property
    def line(self) -> Line:
        return Line(self.sign, self.offset)

    def to_si(self, default_unit: str = "rad") -> tuple[str, Line]:
        """Returns our unit, which is rad or m, and the conversion to it from the device's."""
        ours, size = _SI[self.unit or default_unit]
        return ours, Line(size).then(self.line)

    def dimension(
        self, name: str, unit: str, ends: Sequence[float] | None, max_speed: float
    ) -> Dimension:
        """Returns the joint's limits. Settings can narrow the device's `ends`, not widen them."""
        low, high = sorted(ends) if ends else (-math.inf, math.inf)
        low = low if self.low is None else max(low, self.low)
        high = high if self.high is None else min(high, self.high)
        if ends is None and not math.isfinite(high - low):
            raise InputError(
                f"Refusing to move: nothing gives the limits of {name}. Add them to the robot's "
                f"config, as in `joints: {{{name}: {{low: -1.5, high: 1.5}}}}`."
            )
        speed = max_speed if unit == "rad" else min(max_speed, _MAX_M_PER_S)
        low_or_none, high_or_none = (end if math.isfinite(end) else None for end in (low, high))
        speed = speed if self.max_speed is None else self.max_speed
        return Dimension(name, unit, low_or_none, high_or_none, speed)


def joint_settings(
    key: str, settings: object, sources: Sequence[str]
) -> dict[str, tuple[str, JointSettings]]:
    """Returns our name and the settings for each of a device's joints, in the device's order."""
    found = {source: (source, JointSettings()) for source in sources}
    claimed = set()
    for name, given in entries(key, settings).items():
        joint = built(JointSettings, f"{key}.{name}", given)
        if (source := joint.source or name) not in found:
            raise unknown_name(f"joint in {key}", str(source), sources)
        if source in claimed:
            raise InputError(f"{key} has two entries for the joint {source}. Keep one.")
        claimed.add(source)
        found[source] = name, joint
    for source, (name, _) in found.items():
        if name != source and name in found and name not in claimed:
            raise InputError(
                f"{key} calls {source} {name}, which is also another joint's name. Rename that one "
                f"too, with `source: {name}`."
            )
    return found


def check_crop(key: str, crop: Any) -> None:
    if crop is not None:
        if not isinstance(crop, (list, tuple)) or len(crop) != 2:
            raise InputError(f"{key} takes a width and a height, as in [480, 480].")
        for pixels in crop:
            check_count(key, pixels, 8, 16384)


def cropped(image: Image, crop: Sequence[int] | None) -> Image:
    """Returns the central `crop`, which is a width and a height. Raises `ValueError`."""
    if crop is None:
        return image
    (width, height), (full_height, full_width) = crop, image.shape[:2]
    if width > full_width or height > full_height:
        raise ValueError(f"its crop is larger than its {full_width}x{full_height} images")
    top, left = (full_height - height) // 2, (full_width - width) // 2
    return image[top : top + height, left : left + width].copy()
