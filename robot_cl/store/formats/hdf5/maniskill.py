"""ManiSkill's `traj_N` groups, beside a JSON file of the same name that describes them."""

import contextlib
import functools
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from robot_cl.core.text import listed, naturally
from robot_cl.store.formats.hdf5.groups import (
    PANDA_UNITS,
    add_outcome,
    add_streams,
    keep_steps,
    member,
    part,
    positive,
    rename,
)
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import Numbers, Proposed, Recording, is_camera, numbers

NAME = "ManiSkill"
_USUAL_RATE_HZ = 20.0
_OBSERVED_JOINTS = re.compile(r"obs/agent/([^/]+/)?qpos")
_CAMERA = re.compile(r"obs/(?:sensor_data|image)/([^/]+)/rgb")
_STATES = "env_states/articulations/"
_ROOT_VALUES = 13
"""An articulation's state is its root's pose and velocity, its joints, and then their speeds."""


def episodes(file: h5py.File) -> list[str]:
    names = sorted((name for name in file if re.fullmatch(r"traj_\d+", name)), key=naturally)
    found = [name for name in names if isinstance(member(file, name), h5py.Group)]
    has_actions = any(member(file, f"{name}/actions") is not None for name in found)
    own = (member(file, f"{n}/{key}") for n in found for key in ("terminated", "env_states", "obs"))
    return found if has_actions and any(each is not None for each in own) else []


def control_mode(path: Path) -> str:
    """Returns the controller that a file's actions are for, or "" if nothing says."""
    about = _about(path)
    stated = part(about, "episodes").get("control_mode") or _settings(about).get("control_mode")
    return str(stated or next((word for word in path.name.split(".") if "pd_" in word), ""))


def load(trajectory: h5py.Group, recording: Recording) -> None:
    has_one_robot = isinstance(member(trajectory, "actions"), h5py.Dataset)
    add_streams(trajectory, recording, "actions" if has_one_robot else "terminated")
    keep_steps(recording, recording.steps or 0)  # One more observation follows the last action.
    if isinstance(success := recording.streams.get("success"), Numbers):
        add_outcome(recording, success.values[-1, 0])
    path = Path(trajectory.file.filename)
    settings = _settings(about := _about(path))
    simulation = part(settings, "sim_config") or part(settings, "sim_cfg") or settings
    recording.rate_hz = positive(simulation.get("control_freq"))
    recording.usual_rate_hz = _USUAL_RATE_HZ
    if task := part(about, "env_info").get("env_id"):
        recording.labels["instruction"] = str(task)
    recording.labels["controller"] = control_mode(path)

    bodies = [name.removeprefix(_STATES) for name in recording.streams if name.startswith(_STATES)]
    robot = str(settings.get("robot_uids") or (bodies[0] if len(bodies) == 1 else ""))
    if observed := [*filter(_OBSERVED_JOINTS.fullmatch, recording.streams)]:
        for name in observed:
            _add_units(recording, name, name if "panda" in name else robot)
        return
    for body in [robot] if robot in bodies else bodies:
        if isinstance(state := recording.streams[_STATES + body], Numbers):
            count, rest = divmod(len(state.dimensions) - _ROOT_VALUES, 2)
            if count > 0 and not rest:
                positions = state.values[:, _ROOT_VALUES : _ROOT_VALUES + count]
                recording.derive(f"joints/{body}", numbers("qpos", positions))
                _add_units(recording, f"joints/{body}", body)


def propose(recording: Recording) -> Proposed:
    streams, proposed = recording.streams, Proposed(SourceMapping())
    joints = [*filter(_OBSERVED_JOINTS.fullmatch, streams)] or sorted(recording.derived)
    if len(joints) > 1 and recording.derived:
        proposed.questions.append(f"Which of {listed(joints, 6)} are the robot's joints?")
        joints = [name for name in joints if "panda" in name] or joints[:1]
    if not joints:
        joints = [n for n in ("obs", "env_states") if isinstance(streams.get(n), Numbers)][:1]
        proposed.questions.append("Which columns are the robot's joints? List them in `only`.")
    controller = recording.labels["controller"]
    if not controller:
        proposed.assumptions.append(
            "No JSON file beside it names the controller. `action.space` and `action.mode` in a "
            "mapping say what the actions mean."
        )
    action = Columns(tuple(n for n in streams if n.partition("/")[0] == "actions"), space="other")
    if re.fullmatch(r"pd_(joint|ee)_(target_)?(delta_)?pose?(_align)?", controller):
        action = replace(action, space="cartesian" if "_ee_" in controller else "joint")
        action = replace(action, mode="relative" if "delta" in controller else "absolute")
    cameras = {m[1]: m[0] for n in streams if (m := _CAMERA.fullmatch(n)) and is_camera(streams[n])}
    proposed.mapping = SourceMapping(Columns(tuple(joints)), action, cameras or None)
    return proposed


def _add_units(recording: Recording, stream: str, robot: str) -> None:
    if "panda" in robot:
        rename(recording, stream, [f"qpos_{n}" for n in range(len(PANDA_UNITS))], PANDA_UNITS)


def _settings(about: dict[str, Any]) -> dict[str, Any]:
    return part(part(about, "env_info"), "env_kwargs")


def _about(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        file = path.with_suffix(".json")
        if isinstance(about := _parsed(file, file.stat().st_mtime_ns), dict):
            return about
    return {}


@functools.lru_cache(maxsize=1)
def _parsed(path: Path, modified: int) -> Any:
    """It is cached, as one file describes thousands of episodes."""
    return json.loads(path.read_bytes())
