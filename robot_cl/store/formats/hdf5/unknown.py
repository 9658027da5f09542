"""HDF5 of no known layout. What it holds is guessed, and the user confirms that in a mapping."""

import re

import h5py

from robot_cl.core.text import naturally
from robot_cl.store.formats.guessing import guess
from robot_cl.store.formats.hdf5.groups import (
    add_outcome,
    add_streams,
    instruction_in,
    member,
    rate_in,
)
from robot_cl.store.formats.recording import Numbers, Proposed, Recording
from robot_cl.store.formats.timing import measured_rate

NAME = "unknown layout"
_EPISODE = re.compile(
    r"(ep|episode|demo|demonstration|traj|trajectory|rollout|run|trial|take|seq|sequence)?"
    r"[-_ ]?\d[\d_:.T -]*",
    re.IGNORECASE,
)
_PART = re.compile(r"left|right|arm|robot|agent|hand|gripper|base", re.IGNORECASE)
_CLOCK = re.compile(r"(.*/)?(t|times?|timestamps?)")
_RATES_HZ = (0.5, 2000)
"""A clock that gives a rate outside these is not in seconds."""


def episodes(file: h5py.File) -> list[str]:
    """Returns the groups that look like episodes, in the root or one level down, or the root."""
    for parent in (file, *_groups(file).values()):
        groups = _groups(parent)
        found = [name for name, group in groups.items() if _is_episode(name, group, parent)]
        if found and len(found) > len(parent) / 2 - 1:
            return sorted((groups[name].name for name in found), key=naturally)
    return ["/"] if len(file) else []


def load(group: h5py.Group, recording: Recording) -> None:
    add_streams(group, recording, "actions" if "actions" in group else "action")
    add_outcome(recording, group.attrs.get("success"))
    recording.labels |= instruction_in(group.file) | instruction_in(group)
    recording.rate_hz = rate_in(group) or rate_in(group.parent) or rate_in(group.file)
    for name in filter(_CLOCK.fullmatch, recording.streams):
        clock = recording.streams[name]
        if isinstance(clock, Numbers) and clock.values.shape == (recording.steps, 1):
            times = clock.values[:, 0].astype(float)
            is_seconds = _RATES_HZ[0] < (measured_rate(times) or 0) < _RATES_HZ[1]
            if is_seconds and clock.values.dtype.kind == "f":
                recording.step_times = times
                break


def propose(recording: Recording) -> Proposed:
    proposed = guess(recording)
    proposed.questions.append(
        "It has none of the layouts that are known. Are the joints and the action right, and is "
        f"{recording.name} one episode?"
    )
    return proposed


def _groups(parent: h5py.Group) -> dict[str, h5py.Group]:
    members = {name: member(parent, name) for name in parent}
    return {name: each for name, each in members.items() if isinstance(each, h5py.Group)}


def _is_episode(name: str, group: h5py.Group, parent: h5py.Group) -> bool:
    if name.isdigit() and re.search("cam|image|sensor", parent.name):
        return False
    has_actions = "action" in group or "actions" in group
    return bool(_EPISODE.fullmatch(name) or (has_actions and not _PART.search(name)))
