"""ALOHA's file for each episode: `observations/qpos`, `observations/images/*` and `action`."""

import h5py

from robot_cl.store.formats.hdf5.groups import add_streams, instruction_in, member, rate_in, rename
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import Proposed, Recording, Video

NAME = "ALOHA"
_JOINTS = "observations/qpos"
_RATE_HZ = 50.0
_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_NAMES = [f"{side}_{joint}" for side in ("left", "right") for joint in _ARM]
_UNITS = ["fraction" if name.endswith("gripper") else "rad" for name in _NAMES]


def episodes(file: h5py.File) -> list[str]:
    return ["/"] if isinstance(member(file, _JOINTS), h5py.Dataset) else []


def load(file: h5py.Group, recording: Recording) -> None:
    # ALOHA hands RGB images to OpenCV, which takes them for BGR.
    add_streams(file, recording, _JOINTS, bgr=True)
    recording.labels |= instruction_in(file)
    recording.rate_hz = rate_in(file) or _RATE_HZ
    joints = member(file, _JOINTS)
    # Other arms use this layout too, with other units. ALOHA's joints stay under 2 pi.
    if joints.ndim == 2 and joints.size and abs(joints[:10_000]).max() < 6.3:
        for stream in (_JOINTS, "action"):
            rename(recording, stream, _NAMES, _UNITS)
        # Mobile ALOHA's base drives forwards and turns.
        rename(recording, "base_action", ["base_action_0", "base_action_1"], ["m/s", "rad/s"])


def propose(recording: Recording) -> Proposed:
    actions = tuple(name for name in ("action", "base_action") if name in recording.streams)
    action = Columns(actions, space="joint" if len(actions) == 1 else "other")
    proposed = Proposed(SourceMapping(Columns((_JOINTS,)), action))
    proposed.assumptions.append(
        f"It is ALOHA's: {recording.rate_hz:g} Hz, and 14 joints would be two arms in radians with "
        "grippers from 0 to 1."
    )
    if any(isinstance(stream, Video) for stream in recording.streams.values()):
        proposed.assumptions.append(
            "Its JPEGs have red and blue swapped, as ALOHA writes them. If they are in true "
            "colours, write `swap_red_blue: false` in a mapping."
        )
    return proposed
