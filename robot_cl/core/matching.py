"""Lines up two specs by name, or says how they differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core.errors import InputError
from robot_cl.core.spec import Dimension, Spec
from robot_cl.core.values import Chunk, Request

_ROBOT_HINT = (
    "Give the same robot= settings as when its episodes were recorded. A physical robot's config "
    "can change its units, its joints' names and its cameras' names and crops."
)
LEROBOT_UNITS = ("deg", "normalized", "legacy_deg")
"""Those in which LeRobot has recorded SO arms. With each, the gripper is in percent."""
_SO_MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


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


def match(policy: Spec, other: Spec, other_name: str, hint: str, name: str = "the policy") -> Match:
    """Matches a policy to a robot or a recording, which may have extra joints and cameras.

    Raises:
        InputError: Listing every difference, followed by `hint`.
    """
    if problems := _problems(policy, other, name):
        listed = "".join(f"\n  - {problem}" for problem in problems)
        raise InputError(f"The spec of {other_name} does not match {name}'s:{listed}\n{hint}")
    return Match(
        joints=[other.joint_names.index(name) for name in policy.joint_names],
        actions=[other.action_names.index(name) for name in policy.action_names],
    )


def match_robot(policy: Spec, robot: Spec, name: str = "the policy") -> Match:
    """As `match`, with the fix that lies in a robot's config."""
    hint = _ROBOT_HINT
    if _is_outside(robot):
        hint = _environment_hint(policy, robot)
    elif _is_outside(policy):
        hint = "It comes from an outside simulator. Give robot= that one's config, such as pusht."
    if (keys := presentation_for(policy)) and keys != presentation_for(robot):
        added = ", ".join(f"`{key}: {value}`" for key, value in keys.items())
        hint += f" For an SO arm, add {added}."
    return match(policy, robot, "the robot", hint, name)


def fits(policy: Spec, other: Spec) -> bool:
    return not _problems(policy, other, "the policy")


def has_so_arm(joint_names: Sequence[str]) -> bool:
    """Whether these include an SO-100's or SO-101's, with any prefix or suffix."""
    return all(any(motor in name for name in joint_names) for motor in _SO_MOTORS)


def presentation_for(spec: Spec) -> dict[str, str]:
    """Returns the keys by which an SO-101's config gives these joints' names and units."""
    if len(spec.joints) != len(_SO_MOTORS) or not has_so_arm(spec.joint_names):
        return {}
    pan = next(joint for joint in spec.joints if _SO_MOTORS[0] in joint.name)
    prefix, _, suffix = pan.name.partition(_SO_MOTORS[0])
    unit = pan.unit if pan.unit in LEROBOT_UNITS else ""
    keys = {"units": unit, "name_prefix": prefix, "name_suffix": suffix}
    return {key: value for key, value in keys.items() if value}


def _is_outside(spec: Spec) -> bool:
    values = (*spec.joints, *(spec.action.dimensions if spec.action else ()))
    return {value.unit for value in values} == {"native"}


def _environment_hint(policy: Spec, robot: Spec) -> str:
    keys = []
    if not set(policy.joint_names) <= set(robot.joint_names):
        keys.append(f"robot.joint_names=[{','.join(policy.joint_names)}]")
    if policy.action and set(policy.action_names) != set(robot.action_names):
        keys.append(f"robot.action_names=[{','.join(policy.action_names)}]")
    if not set(policy.camera_names) <= set(robot.camera_names):
        cameras = ",".join(f"{name}:KEY" for name in policy.camera_names)
        keys.append(f"'robot.cameras={{{cameras}}}', with each image's KEY in the observation")
    hints = ["Check that robot= is the environment that its episodes came from."]
    if keys:
        hints.append(f"For Gymnasium, name what it has, in its own order: {' '.join(keys)}.")
    if not _is_outside(policy):
        hints.append("Import such episodes with units=native, and learn with parent=none.")
    return " ".join(hints)


def _problems(policy: Spec, other: Spec, name: str) -> list[str]:
    return [
        *_dimension_problems("joint", policy.joints, other.joints, name),
        *_camera_problems(policy, other, name),
        *_action_problems(policy, other, name),
    ]


def _missing(kind: str, wanted: Sequence[str], offered: Sequence[str]) -> list[str]:
    if missing := [name for name in wanted if name not in offered]:
        return [f"it lacks {kind} {', '.join(missing)} (it has: {', '.join(offered) or 'none'})"]
    return []


def _dimension_problems(
    kind: str, wanted: Sequence[Dimension], offered: Sequence[Dimension], name: str
) -> list[str]:
    units = {value.name: value.unit for value in offered}
    differing: dict[tuple[str, str], list[str]] = {}
    for value in wanted:
        if units.get(value.name, value.unit) != value.unit:
            differing.setdefault((units[value.name], value.unit), []).append(value.name)
    return _missing(kind, [value.name for value in wanted], list(units)) + [
        f"the unit of its {kind} {', '.join(names)} is {unit}, and {name}'s is {other}"
        for (unit, other), names in differing.items()
    ]


def _camera_problems(policy: Spec, other: Spec, name: str) -> list[str]:
    problems = _missing("camera", policy.camera_names, other.camera_names)
    cameras = {camera.name: camera for camera in other.cameras}
    for wanted in policy.cameras:
        # Another resolution is only resized; another shape would distort what was learned.
        offered = cameras.get(wanted.name, wanted)
        ratios = offered.width / offered.height, wanted.width / wanted.height
        if not math.isclose(*ratios, rel_tol=0.02):
            problems.append(
                f"its camera {wanted.name} is {offered.width}x{offered.height}, another shape "
                f"than {name}'s {wanted.width}x{wanted.height}"
            )
    return problems


def _action_problems(policy: Spec, other: Spec, name: str) -> list[str]:
    if policy.action is None:  # A critic only watches.
        return []
    if other.action is None:
        return ["it has no actions"]
    problems = _dimension_problems(
        "action", policy.action.dimensions, other.action.dimensions, name
    )
    if extra := [each for each in other.action_names if each not in policy.action_names]:
        problems.append(f"{name} gives no action for {', '.join(extra)}")
    for field in ("space", "mode", "frame"):
        wanted, offered = getattr(policy.action, field), getattr(other.action, field)
        if wanted != offered:
            problems.append(f"its action {field} is {offered}, {name}'s is {wanted}")
    if policy.action.mode == "relative" and not math.isclose(policy.rate_hz, other.rate_hz):
        problems.append(
            f"its relative actions are per {other.rate_hz:g} Hz tick, "
            f"{name}'s per {policy.rate_hz:g} Hz tick"
        )
    return problems
