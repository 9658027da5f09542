"""DROID's raw episodes: `trajectory.h5`, beside `recordings/MP4` and a metadata file."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robot_cl.core import Floats
from robot_cl.store.formats.hdf5.groups import add_streams, instruction_in, member, rename
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.mp4 import read_mp4
from robot_cl.store.formats.recording import Numbers, Proposed, Recording, UnreadableError

NAME = "DROID"
_RATE_HZ = 15.0
_STATE = "observation/robot_state"
_JOINTS = (f"{_STATE}/joint_positions", f"{_STATE}/gripper_position")
_ACTION = ("action/joint_position", "action/gripper_position")
_CAMERAS = ("wrist", "ext1", "ext2")


def episodes(file: h5py.File) -> list[str]:
    return ["/"] if member(file, _STATE) is not None else []


def load(file: h5py.Group, recording: Recording) -> None:
    add_streams(file, recording, _JOINTS[0])
    for arm, gripper in (_JOINTS, _ACTION):
        rename(recording, arm, [f"joint{number}" for number in range(1, 8)], "rad")
        rename(recording, gripper, ["gripper"], "fraction")
    folder = Path(file.file.filename).parent
    about: dict[str, Any] = {}
    for path in folder.glob("metadata*.json"):
        with contextlib.suppress(ValueError, TypeError):
            about.update(json.loads(path.read_bytes()))
    about.update(file.attrs)
    recording.labels |= instruction_in(file)
    if isinstance(said := about.get("current_task"), str) and said.strip():
        recording.labels.setdefault("instruction", said.strip())
    if "success" in about:
        recording.labels["success"] = bool(about["success"])
    recording.rate_hz = _RATE_HZ
    recording.step_times = _seconds(recording, "control/step_start")

    names = {str(about.get(f"{name}_cam_serial")): name for name in _CAMERAS}
    declared = {n.rpartition("/")[2] for n in recording.streams if "/camera_type/" in n}
    present = {
        path.stem for path in folder.glob("recordings/MP4/*.mp4") if "stereo" not in path.stem
    }
    for serial in sorted(declared | present):
        name = names.get(serial, serial)
        try:
            mp4 = read_mp4(folder / "recordings" / "MP4" / f"{serial}.mp4")
            stamps = _seconds(recording, f"cameras/{serial}_estimated_capture")
            recording.streams[name] = replace(mp4.clip(0, len(mp4.times)), stamps=stamps)
        except UnreadableError as error:
            recording.absent_cameras.append(name)
            recording.warnings.append(f"The camera {name} is missing: {error}")


def propose(recording: Recording) -> Proposed:
    def present(*choices: tuple[str, ...]) -> tuple[str, ...]:
        found = (choice for choice in choices if choice[0] in recording.streams)
        return tuple(name for name in next(found, ()) if name in recording.streams)

    action = present(_ACTION, ("action/cartesian_position", _ACTION[1]))
    joints = present(_JOINTS, (f"{_STATE}/cartesian_position", _JOINTS[1]))
    commands = Columns(action, space="joint" if _ACTION[0] in action else "cartesian")
    note = "DROID states each command in several spaces. Those not taken are kept as signals."
    return Proposed(SourceMapping(Columns(joints), commands), [note])


def _seconds(recording: Recording, name: str) -> Floats | None:
    milliseconds = recording.streams.get(f"observation/timestamp/{name}")
    if isinstance(milliseconds, Numbers) and milliseconds.count == recording.steps:
        return np.asarray(milliseconds.values[:, 0] / 1000)
    return None
