"""The one mapping between a robot's names and units and a LeRobot model's inputs and outputs.

A LeRobot checkpoint names its cameras, but knows its joints only by position, and in no unit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robot_cl.core import Dimension, InputError, Spec, unknown_name
from robot_cl_policies.lerobot.conventions import LOOK_ALIKE

IMAGES = "observation.images."

_UNITS = {
    "rad": ("angle", 1.0),
    "deg": ("angle", math.pi / 180),
    "m": ("length", 1.0),
    "mm": ("length", 0.001),
    "fraction": ("share", 1.0),
    "percent": ("share", 0.01),
}


@dataclass(frozen=True)
class Wiring:
    cameras: dict[str, str]
    """The robot's camera for each of the model's image keys."""
    joints: dict[str, str]
    """The model's unit for each of the robot's joints, in the model's order."""
    actions: dict[str, str]


class Columns:
    """Takes values from a spec's order and units to a model's, and back."""

    def __init__(self, values: Sequence[Dimension], units: Mapping[str, str]) -> None:
        names = [value.name for value in values]
        self._order = torch.tensor([names.index(name) for name in units], dtype=torch.long)
        lines = [_conversion(values[names.index(name)], unit) for name, unit in units.items()]
        self._scale = torch.tensor([scale for scale, _ in lines])
        self._offset = torch.tensor([offset for _, offset in lines])

    def to_model(self, values: Tensor) -> Tensor:
        scale, offset = self._scale.to(values.device), self._offset.to(values.device)
        return values[..., self._order] * scale + offset

    def to_spec(self, values: Tensor) -> Tensor:
        return ((values.float().cpu() - self._offset) / self._scale)[..., self._order.argsort()]

    def std_to_spec(self, values: Tensor) -> Tensor:
        return (values.float().cpu() / self._scale.abs())[..., self._order.argsort()]


def own_wiring(spec: Spec) -> Wiring:
    """Returns the spec's own names, order and units, for a model that knows no robot yet."""
    assert spec.action is not None
    return Wiring(
        {IMAGES + name: name for name in spec.camera_names},
        {joint.name: joint.unit for joint in spec.joints},
        {value.name: value.unit for value in spec.action.dimensions},
    )


def wired(
    spec: Spec,
    image_keys: Sequence[str],
    sizes: tuple[int, int],
    may_lack_cameras: bool,
    stored: Wiring,
    cameras: Any,
    joints: Any,
    units: Any,
) -> Wiring:
    """Fits a robot to a checkpoint with these image keys and (joints, actions) sizes.

    Args:
        stored: The checkpoint's own wiring. The user's `cameras`, `joints` and `units` override it.
    """
    assert spec.action is not None
    order = _names("policy.joints", joints) or list(stored.joints) or list(spec.joint_names)
    for name in order:
        if name not in spec.joint_names:
            raise InputError(
                f"{unknown_name('joint', name, spec.joint_names)} List the episodes' joints in the "
                "checkpoint's order, with policy.joints=[a,b,...]."
            )
    if len(set(order)) != sizes[0] or len(order) != sizes[0]:
        raise InputError(
            f"The checkpoint reads {sizes[0]} joints, but is given {len(set(order))}: "
            f"{', '.join(order)}. If it is for this robot, choose them with "
            "policy.joints=[a,b,...]."
        )
    if len(spec.action_names) != sizes[1]:
        raise InputError(
            f"The checkpoint gives {sizes[1]} action values, but the episodes have "
            f"{len(spec.action_names)}: {', '.join(spec.action_names)}. It is for another robot."
        )
    own = own_wiring(spec)
    given = _names("policy.units", [units] * len(order) if isinstance(units, str) else units)
    given = given or list(stored.joints.values()) or [own.joints[name] for name in order]
    if len(given) != len(order):
        raise InputError(f"policy.units needs one unit for all joints, or {len(order)} of them.")
    joint_units = dict(zip(order, given, strict=True))
    if set(spec.action_names) == set(order):
        action_units = {
            name: unit if own.actions[name] == own.joints[name] else own.actions[name]
            for name, unit in joint_units.items()
        }
    else:
        same_actions = stored.actions.keys() == own.actions.keys()
        action_units = stored.actions if same_actions else own.actions
    chosen = _cameras(spec, image_keys, may_lack_cameras, stored.cameras, cameras)
    return Wiring(chosen, joint_units, action_units)


def seen_by(spec: Spec, wiring: Wiring) -> Spec:
    """Leaves out the sensors that the model is not given."""
    return replace(
        spec,
        cameras=tuple(camera for camera in spec.cameras if camera.name in wiring.cameras.values()),
        joints=tuple(joint for joint in spec.joints if joint.name in wiring.joints),
    )


def check_units(spec: Spec) -> None:
    if spec.action is None:
        raise InputError("These episodes have no actions, so there is nothing to imitate.")
    values = (*spec.joints, *spec.action.dimensions)
    if unknown := dict.fromkeys(value.name for value in values if value.unit == "unknown"):
        raise InputError(
            f"The units of {', '.join(unknown)} are unknown, so a policy trained on them could not "
            "drive a robot. Import the episodes into a new workspace with units=, such as "
            "units=deg."
        )


def _cameras(
    spec: Spec, keys: Sequence[str], may_lack: bool, stored: Mapping[str, str], given: Any
) -> dict[str, str]:
    short = {key.removeprefix(IMAGES).removeprefix("observation."): key for key in keys}
    example = ",".join(f"{key}:{name}" for key, name in zip(short, spec.camera_names, strict=False))
    hint = (
        f"Pair each with the camera that shows the same view, as in 'policy.cameras={{{example}}}'."
    )
    if not isinstance(given, Mapping | None):
        raise InputError(f"policy.cameras pairs the checkpoint's cameras with yours. {hint}")
    # A model that masks cameras may list more than it was trained with.
    trained = [key for key in keys if key in stored] if may_lack and stored else keys
    chosen = {key: stored.get(key, name) for name, key in short.items() if key in trained}
    for name, camera in (given or {}).items():
        if name not in short and name not in keys:
            raise InputError(f"{unknown_name('checkpoint camera', str(name), short)} {hint}")
        key = short.get(name) or str(name)
        chosen[key] = str(camera)
        if camera is None and may_lack and len(chosen) > 1:
            del chosen[key]
    lacking = [name for name in chosen.values() if name not in spec.camera_names]
    if may_lack:
        hint += " Pair one with null to go without it."
    if lacking:
        raise InputError(
            f"The checkpoint needs the camera {', '.join(lacking)}, but the episodes have: "
            f"{', '.join(spec.camera_names) or 'none'}. Its own are {', '.join(short)}. {hint}"
        )
    if len(set(chosen.values())) < len(chosen):
        raise InputError(f"policy.cameras uses one camera twice. {hint}")
    return {key: chosen[key] for key in keys if key in chosen}


def _names(key: str, names: Any) -> list[str]:
    if names is not None and not isinstance(names, list | tuple):
        raise InputError(f"{key} is a list: write {key}=[a,b,...].")
    return [str(name) for name in names or ()]


def _conversion(value: Dimension, unit: str) -> tuple[float, float]:
    """Returns the scale and offset that take `value` to `unit`."""
    if unit == value.unit:
        return 1.0, 0.0
    if unit in LOOK_ALIKE and value.unit in LOOK_ALIKE:
        raise InputError(
            f"The checkpoint has {value.name} in {unit}, and the episodes in {value.unit}. Only "
            "the arm's calibration relates the two, so record in the checkpoint's unit."
        )
    if unit not in _UNITS:
        raise InputError(f"policy.units: {unknown_name('unit', unit, _UNITS)}")
    (kind, size), (own_kind, own_size) = _UNITS[unit], _UNITS.get(value.unit, (None, 1.0))
    if kind == own_kind:
        return own_size / size, 0.0
    low, high = value.low, value.high
    if kind == "share" and low is not None and high is not None and low < high:
        scale = 1 / (size * (high - low))
        return scale, -scale * low
    reason = " without its limits" if kind == "share" else ""
    raise InputError(
        f"{value.name} is in {value.unit}, which cannot be converted to the checkpoint's {unit}"
        f"{reason}. Check policy.units."
    )
