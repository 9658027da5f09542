"""Lines up two specs by name, or says how they differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core.errors import InputError
from robot_cl.core.spec import Dimension, Spec
from robot_cl.core.values import Chunk, Request

ROBOT_MEND = (
    "Give the same robot= settings as when its episodes were recorded. A physical robot's config "
    "can change its units, its joints' names and its cameras' names and crops."
)
LEROBOT_UNITS = ("deg", "normalized", "legacy_deg")
"""Those in which LeRobot has recorded SO arms. With each, the gripper is in percent."""
_FIRST_JOINT = "shoulder_pan"


@dataclass(frozen=True)
class Match:
    """For each of the policy's joints and action values, its column on the other side."""

    joints: list[int]
    actions: list[int]

    def to_policy(self, request: Request) -> Request:
        pending = request.pending
        if pending is not None:
            pending = replace(pending, actions=pending.actions[:, self.actions])
        *past, observation = (
            replace(seen, joints=seen.joints[self.joints])
            for seen in (*request.past, request.observation)
        )
        return replace(request, observation=observation, pending=pending, past=past)

    def from_policy(self, chunk: Chunk) -> Chunk:
        return replace(chunk, actions=chunk.actions[:, np.argsort(self.actions)])


def match(policy: Spec, other: Spec, other_name: str, mend: str, name: str = "the policy") -> Match:
    """Matches a policy to a robot or a recording, which may have extra joints and cameras.

    Raises:
        InputError: Listing every difference, followed by `mend`.
    """
    if problems := _problems(policy, other):
        listed = "".join(f"\n  - {problem}" for problem in problems).replace("the policy", name)
        if mend == ROBOT_MEND and (keys := presentation_for(policy)) != presentation_for(other):
            added = ", ".join(f"`{key}: {value}`" for key, value in keys.items())
            mend += f" For an SO arm, add {added}." if keys else ""
        raise InputError(f"The spec of {other_name} does not match {name}'s:{listed}\n{mend}")
    return Match(
        joints=[other.joint_names.index(name) for name in policy.joint_names],
        actions=[other.action_names.index(name) for name in policy.action_names],
    )


def fits(policy: Spec, other: Spec) -> bool:
    return not _problems(policy, other)


def presentation_for(spec: Spec) -> dict[str, str]:
    """Returns the keys by which an SO-101's config gives these joints' names and units."""
    found = [joint for joint in spec.joints if _FIRST_JOINT in joint.name]
    if len(found) != 1 or len(spec.joints) != 6 or "gripper" not in spec.joints[-1].name:
        return {}
    prefix, _, suffix = found[0].name.partition(_FIRST_JOINT)
    unit = found[0].unit if found[0].unit in LEROBOT_UNITS else ""
    keys = {"units": unit, "name_prefix": prefix, "name_suffix": suffix}
    return {key: value for key, value in keys.items() if value}


def _problems(policy: Spec, other: Spec) -> list[str]:
    return [
        *_dimension_problems("joint", policy.joints, other.joints),
        *_camera_problems(policy, other),
        *_action_problems(policy, other),
    ]


def _missing(kind: str, wanted: Sequence[str], offered: Sequence[str]) -> list[str]:
    if missing := [name for name in wanted if name not in offered]:
        return [f"it lacks {kind} {', '.join(missing)} (it has: {', '.join(offered) or 'none'})"]
    return []


def _dimension_problems(
    kind: str, wanted: Sequence[Dimension], offered: Sequence[Dimension]
) -> list[str]:
    units = {value.name: value.unit for value in offered}
    differing: dict[tuple[str, str], list[str]] = {}
    for value in wanted:
        if units.get(value.name, value.unit) != value.unit:
            differing.setdefault((units[value.name], value.unit), []).append(value.name)
    return _missing(kind, [value.name for value in wanted], list(units)) + [
        f"the unit of its {kind} {', '.join(names)} is {unit}, and the policy's is {other}"
        for (unit, other), names in differing.items()
    ]


def _camera_problems(policy: Spec, other: Spec) -> list[str]:
    problems = _missing("camera", policy.camera_names, other.camera_names)
    cameras = {camera.name: camera for camera in other.cameras}
    for wanted in policy.cameras:
        # Another resolution is only resized; another shape would distort what was learned.
        offered = cameras.get(wanted.name, wanted)
        ratios = offered.width / offered.height, wanted.width / wanted.height
        if not math.isclose(*ratios, rel_tol=0.02):
            problems.append(
                f"its camera {wanted.name} is {offered.width}x{offered.height}, another shape "
                f"than the policy's {wanted.width}x{wanted.height}"
            )
    return problems


def _action_problems(policy: Spec, other: Spec) -> list[str]:
    if policy.action is None:  # A critic only watches.
        return []
    if other.action is None:
        return ["it has no actions"]
    problems = _dimension_problems("action", policy.action.dimensions, other.action.dimensions)
    if extra := [name for name in other.action_names if name not in policy.action_names]:
        problems.append(f"the policy gives no action for {', '.join(extra)}")
    for field in ("space", "mode", "frame"):
        wanted, offered = getattr(policy.action, field), getattr(other.action, field)
        if wanted != offered:
            problems.append(f"its action {field} is {offered}, the policy's is {wanted}")
    if policy.action.mode == "relative" and not math.isclose(policy.rate_hz, other.rate_hz):
        problems.append(
            f"its relative actions are per {other.rate_hz:g} Hz tick, "
            f"the policy's per {policy.rate_hz:g} Hz tick"
        )
    return problems
