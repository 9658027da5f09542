"""Infers from ROS conventions which topics are joints or commands, and in what units."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from robot_cl.core import Dimension, Spec
from robot_cl.store.formats.exporting import as_exported, restore
from robot_cl.store.formats.mapping import NEXT_JOINTS, Columns, Cut, SourceMapping
from robot_cl.store.formats.recording import (
    UNKNOWN,
    Arrays,
    Numbers,
    Proposed,
    Recording,
    Stream,
    is_camera,
)
from robot_cl.store.formats.ros.collectors import EPISODE_TOPIC, NODE_TOPIC

JOINTS_TOPIC, ACTION_TOPIC = "/joint_states", "/joint_commands"

_JOINT_STATE = "sensor_msgs/msg/JointState"
_TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
_COMMAND = re.compile(r"command|cmd|leader|master|teleop|target|goal|action|desired", re.IGNORECASE)
_MAY_SLIDE = re.compile(r"finger|grip|jaw|slide|linear|prismatic|torso_lift|rail", re.IGNORECASE)
_SPINS = re.compile(r"wheel|caster|roller", re.IGNORECASE)
_MAX_RADIANS = 4 * np.pi
_VIDEO_TRANSPORT = re.compile(r"/(ffmpeg|foxglove|compressed_?video|h26[45])$", re.IGNORECASE)
_TRANSPORT = re.compile(rf"{_VIDEO_TRANSPORT.pattern}|/(compressed(Depth)?|theora|zstd)$", re.I)
_MARKS_EPISODES = re.compile(r"episode|recording", re.IGNORECASE)
_SAYS_INSTRUCTION = re.compile(r"instruction|prompt|task", re.IGNORECASE)


def interpret(
    recording: Recording, texts: Mapping[str, Sequence[str]], step_times: Sequence[float]
) -> None:
    """Gives joints their units and the recording its instruction, and drops duplicate cameras."""
    models = [values[0] for topic, values in texts.items() if topic.endswith("robot_description")]
    units = {name: unit for model in models for name, unit in _urdf_units(model).items()}
    named = {
        topic: stream
        for topic, stream in recording.streams.items()
        if isinstance(stream, Numbers) and recording.types.get(topic) in (_JOINT_STATE, _TRAJECTORY)
    }
    # Some bridges publish degrees or percent. If one topic shows that, it holds for the others.
    other = {v.name for s in named.values() if _beyond_radians(s) for v in s.dimensions}
    for topic, stream in list(recording.streams.items()):
        if topic in named and isinstance(stream, Numbers):
            if other.isdisjoint(value.name for value in stream.dimensions):
                joints = tuple(_with_unit(joint, units) for joint in stream.dimensions)
                recording.streams[topic] = replace(stream, dimensions=joints)
            if any(value.name.startswith("unnamed_") for value in stream.dimensions):
                recording.warnings.append(f"Some joints of {topic} have no name of their own.")
        if is_spare(recording, topic, stream.count):
            del recording.streams[topic]
    for topic, values in texts.items():
        if _SAYS_INSTRUCTION.search(topic) and len(set(values)) == 1:
            recording.labels["instruction"] = values[0].strip()
    for topic, markers in recording.markers.items():
        if any(marker.labels.get("kind") == "unknown" for marker in markers):
            recording.warnings.append(
                f"{topic} does not say who drove, so its episodes are rollouts unless a mapping "
                "has `kind: demonstration`."
            )
    if (exported := _exported(recording)) is not None:
        spec = Spec.from_json(exported["spec"])
        recording.rate_hz = spec.rate_hz
        recording.step_times = np.array(step_times) if step_times else None
        restore(recording, spec, JOINTS_TOPIC, ACTION_TOPIC, exported["topics"])


def lacks_camera(recording: Recording, topic: str) -> bool:
    """Returns whether a camera's images came neither on this topic nor by another transport."""
    base = _TRANSPORT.sub("", topic)
    copies = (s for name, s in recording.streams.items() if _TRANSPORT.sub("", name) == base)
    return not topic.endswith("/compressedDepth") and all(isinstance(s, Numbers) for s in copies)


def has_robot_data(recording: Recording) -> bool:
    """Returns whether it has images, joints or poses, which a mapping can take for joints."""
    return any(
        is_camera(stream) or re.search(r"Joint|Pose|MultiArray", recording.types.get(topic, ""))
        for topic, stream in recording.streams.items()
    )


def propose(recording: Recording) -> Proposed:
    if (exported := _exported(recording)) is not None:
        return _as_exported(exported)
    proposed = Proposed(SourceMapping())
    streams = {
        topic: stream
        for topic, stream in recording.streams.items()
        if isinstance(stream, Numbers)
        and topic in recording.types
        and topic not in recording.markers
    }
    commands = [t for t in streams if recording.types[t] == _TRAJECTORY or _COMMAND.search(t)]
    states = [t for t in streams if recording.types[t] == _JOINT_STATE and t not in commands]
    if not states and (states := [t for t in commands if recording.types[t] == _JOINT_STATE][:1]):
        commands.remove(states[0])
    others = [
        t
        for t in streams
        if t not in commands and re.search("Joint|Pose|Multi", recording.types[t])
    ]
    states.sort(key=lambda topic: (topic != JOINTS_TOPIC, -len(streams[topic].dimensions)))
    if len(states) > 1 or (not states and others):
        proposed.questions.append(f"Which of {', '.join(states or others)} are the robot's joints?")
    joints = _without_overlap(states, streams) if states else others[:1]

    named = [t for t in commands if recording.types[t] in (_JOINT_STATE, _TRAJECTORY)]
    action = _without_overlap(named, streams)
    if not action:
        action = [t for t in commands if recording.types[t].endswith("MultiArray")]
    if len(commands) > len(action) or (action and not named):
        listed = ", ".join(f"{topic} ({recording.types[topic]})" for topic in commands)
        proposed.questions.append(f"Which of {listed} make up the action, and for which joints?")
    elif not commands and joints:
        proposed.assumptions.append(
            f"It has no command topic, so no actions. `action: {NEXT_JOINTS}` in a mapping takes "
            "the next step's joints as the action."
        )
    if any(value.unit == "rad" for topic in states for value in streams[topic].dimensions):
        proposed.assumptions.append(
            "Joint states are in radians, as ROS prescribes, but for joints that may slide."
        )
    ours = [topic for topic in recording.markers if topic.endswith(NODE_TOPIC)]
    cuts = ours or [topic for topic in recording.markers if _MARKS_EPISODES.search(topic)]
    if cuts and len(ours) != 1:
        proposed.questions.append(f"Does {cuts[0]} say where episodes begin and end?")
    cut = Cut(topic=cuts[0] if cuts else None)
    proposed.mapping = SourceMapping(Columns(tuple(joints)), Columns(tuple(action)), cut=cut)
    return proposed


def is_spare(recording: Recording, topic: str, count: int) -> bool:
    """Whether most of a topic's images also came in a better form: raw, or else JPEG for video."""
    base = _TRANSPORT.sub("", topic)
    raw, stills = recording.streams.get(base), recording.streams.get(f"{base}/compressed")
    better: list[Stream] = [raw] if base != topic and isinstance(raw, Arrays) else []
    if stills is not None and is_camera(stills) and _VIDEO_TRANSPORT.search(topic):
        better.append(stills)
    return any(2 * copy.count > count for copy in better)


def _exported(recording: Recording) -> dict[str, Any] | None:
    markers = recording.markers.get(EPISODE_TOPIC)
    return markers[0].labels if markers and "spec" in markers[0].labels else None


def _as_exported(exported: Mapping[str, Any]) -> Proposed:
    spec = Spec.from_json(exported["spec"])
    mapping = as_exported(spec, JOINTS_TOPIC, ACTION_TOPIC, exported["topics"])
    return Proposed(replace(mapping, signals=mapping.signals or {}, cut=Cut(topic=EPISODE_TOPIC)))


def _without_overlap(topics: Sequence[str], streams: Mapping[str, Numbers]) -> list[str]:
    """Takes the first, and each other that adds only new joints, as a gripper's adds to an arm."""
    chosen, taken = [], set[str]()
    for topic in topics:
        if taken.isdisjoint(names := {value.name for value in streams[topic].dimensions}):
            chosen.append(topic)
            taken |= names
    return chosen


def _beyond_radians(stream: Numbers) -> bool:
    bounded = [not _SPINS.search(value.name) for value in stream.dimensions]
    return bool(np.abs(np.nan_to_num(stream.values[:, bounded])).max(initial=0) > _MAX_RADIANS)


def _with_unit(joint: Dimension, stated: Mapping[str, str]) -> Dimension:
    usual = UNKNOWN if _MAY_SLIDE.search(joint.name) else "rad"
    return Dimension(joint.name, stated.get(joint.name, usual))


def _urdf_units(model: str) -> dict[str, str]:
    units = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}
    with contextlib.suppress(ElementTree.ParseError, ValueError):
        joints = [joint.attrib for joint in ElementTree.fromstring(model).findall("joint")]
        return {j.get("name", ""): units[j["type"]] for j in joints if j.get("type") in units}
    return {}
