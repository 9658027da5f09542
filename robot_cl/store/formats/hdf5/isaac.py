"""`data/demo_N` as Isaac Lab records it, and with it LeIsaac."""

import itertools
import re
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robot_cl.core.text import listed
from robot_cl.store.formats.guessing import guess
from robot_cl.store.formats.hdf5 import robomimic
from robot_cl.store.formats.hdf5.groups import (
    PANDA_UNITS,
    add_outcome,
    add_streams,
    json_attribute,
    member,
    part,
    positive,
    rename,
)
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import UNKNOWN, Numbers, Proposed, Recording, numbers

NAME = "Isaac Lab"
_STATES = re.compile(r"states/articulation/([^/]+)/joint_position")
_ROBOT = re.compile(r"robot|(^|_)arm($|_)")
"""Drawers and doors are articulations too."""
_SO_101 = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
_IS_SO_101 = re.compile(r"so[-_]?10[01]", re.IGNORECASE)
_USUAL_RATE_HZ, _LEISAAC_RATE_HZ = 20.0, 60.0
_ROUNDING = 1e-4
_PEEKED = 4


def episodes(file: h5py.File) -> list[str]:
    demos = robomimic.episodes(file)
    is_stated = demos and "sim_args" in json_attribute(file["data"], "env_args")
    has_scene = any(member(file, f"{demo}/states/articulation") for demo in demos[:_PEEKED])
    return demos if is_stated or has_scene else []


def load(demo: h5py.Group, recording: Recording) -> None:
    add_streams(demo, recording, "actions")
    add_outcome(recording, demo.attrs.get("success"))
    environment = json_attribute(demo.parent, "env_args")
    if task := str(environment.get("env_name") or ""):
        recording.labels["instruction"] = task
    dt_s, decimation = (
        positive(part(environment, "sim_args").get(k)) for k in ("dt", "decimation")
    )
    if dt_s and decimation:
        recording.rate_hz = round(1 / (dt_s * decimation), 3)
    recording.usual_rate_hz = _LEISAAC_RATE_HZ if "LeIsaac" in task else _USUAL_RATE_HZ

    bodies = [found[1] for name in recording.streams if (found := _STATES.fullmatch(name))]
    for body in bodies:
        if (positions := _positions(demo, recording, body)) is not None:
            recording.derive(f"joints/{body}", _named(positions, body, task))
    robots = _robots(recording)
    if robots and _commands_joints(demo.parent, [name.partition("/")[2] for name in robots]):
        joints = [each for name in robots for each in _numbers(recording, name).dimensions]
        rename(recording, "actions", [j.name for j in joints], [j.unit for j in joints])


def propose(recording: Recording) -> Proposed:
    bodies = sorted(recording.derived)
    joints = _robots(recording) or bodies[:1]
    if joints:
        proposed = Proposed(SourceMapping(Columns(tuple(joints))))
        proposed.assumptions.append(
            "The joints are the simulator's own, as obs/joint_pos may be offsets from a default "
            "pose."
        )
        if len(bodies) > 1 and not _robots(recording):
            proposed.questions.append(f"Which of {listed(bodies, 6)} are the robot's joints?")
    else:
        observed = {n: s for n, s in recording.streams.items() if n.startswith("obs")}
        proposed = guess(replace(recording, streams=observed))
        proposed.assumptions.append(
            "It lacks the simulator's states, so its joints may be offsets from a default pose."
        )
    proposed.mapping = replace(proposed.mapping, action=_action(recording, joints))
    return proposed


def _action(recording: Recording, joints: list[str]) -> Columns:
    if not isinstance(actions := recording.streams.get("actions"), Numbers):
        return Columns(space="other")
    if joints and actions.dimensions[0] == _numbers(recording, joints[0]).dimensions[0]:
        return Columns(("actions",))
    task = recording.labels.get("instruction", "")
    space: Any = "cartesian" if "-IK-" in task else "other"
    return Columns(("actions",), space=space, mode="relative" if "-Rel" in task else "absolute")


def _robots(recording: Recording) -> list[str]:
    return sorted(name for name in recording.derived if _ROBOT.search(name.partition("/")[2]))


def _numbers(recording: Recording, name: str) -> Numbers:
    stream = recording.streams[name]
    assert isinstance(stream, Numbers)
    return stream


def _positions(demo: h5py.Group, recording: Recording, body: str) -> NDArray[Any] | None:
    """Returns a body's joints before each action. Isaac Lab records its states after each."""
    path = f"articulation/{body}/joint_position"
    if not isinstance(states := recording.streams[f"states/{path}"], Numbers):
        return None
    after = states.values
    observed = recording.streams.get(f"obs/{_side(body)}joint_pos")
    if isinstance(observed, Numbers) and observed.values.shape == after.shape and len(after) > 2:
        for lag in (1, 0):
            offsets = after[: len(after) - lag] - observed.values[lag:]
            if np.ptp(offsets, axis=0).max() < _ROUNDING:
                return np.asarray(observed.values + offsets[0])
    initial = member(demo, f"initial_state/{path}")
    is_known = isinstance(initial, h5py.Dataset) and initial.shape == after[:1].shape
    return np.vstack([initial[:] if is_known else np.full_like(after[:1], np.nan), after[:-1]])


def _named(positions: NDArray[Any], body: str, task: str) -> Numbers:
    """The file does not say which joints turn and which slide, so only known robots get units."""
    width, is_robot = positions.shape[1], bool(_ROBOT.search(body))
    if is_robot and _IS_SO_101.search(task) and width == len(_SO_101):
        return numbers(body, positions, [_side(body) + name for name in _SO_101], "rad")
    is_panda = is_robot and "Franka" in task and width == len(PANDA_UNITS)
    return numbers(f"{_side(body)}joint_pos", positions, None, PANDA_UNITS if is_panda else UNKNOWN)


def _side(body: str) -> str:
    """Returns the prefix of a body's names, such as "left_" for LeIsaac's left_arm."""
    return "" if body == "robot" else f"{body.removesuffix('_arm')}_"


def _commands_joints(data: h5py.Group, bodies: list[str]) -> bool:
    """Whether the actions are the joints' targets, which depends on the teleoperation device.

    The file's first demonstrations decide, so that all of its episodes agree.
    """
    paths = ["actions", *(f"states/articulation/{body}/joint_position" for body in bodies)]
    misses, sizes = 0.0, 0.0
    for name in itertools.islice(data, _PEEKED):
        arrays = [member(data, f"{name}/{path}") for path in paths]
        if all(isinstance(each, h5py.Dataset) and each.ndim == 2 for each in arrays):
            steps = min(10_000, *map(len, arrays))
            actions, *states = (each[:steps] for each in arrays)
            if actions.shape != (joints := np.hstack(states)).shape:
                return False
            misses += float(np.nansum(np.abs(actions - joints)))
            sizes += float(np.nansum(np.abs(actions)))
    return misses < sizes / 4
