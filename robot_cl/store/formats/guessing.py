"""Proposes joints and an action from streams' names, for layouts that do not declare them."""

import re
from collections.abc import Sequence

from robot_cl.core.text import listed
from robot_cl.store.formats.columns import gather
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import Numbers, Proposed, Recording

_WHOLE_STATE = ("observation.state", "agent_pos", "robot_state", "qpos", "state", "proprio")
_WHOLE_ACTION = ("action", "actions")
_ACTION = re.compile(r"(^|[./_])actions?($|[./_])")
_CHANGE = re.compile(r"delta|(^|[./_])rel")
_ARM = re.compile(r"(^|[./_])(joints?([._](pos|positions?|states?|angles?))?|arm|qpos)$")
_GRIPPER = re.compile(r"gripper([._](q?pos|positions?|width|states?))?$|[._]hand$")
_POSE = re.compile(r"(eef?|tcp|cartesian)_(pos|pose|position|quat|rot_axis_angle|states)$")
_BOOKKEEPING = re.compile(r"reward|done|success|index|time|stage|annotation|terminal")


def guess(recording: Recording) -> Proposed:
    names = [name for name, stream in recording.streams.items() if isinstance(stream, Numbers)]
    actions = [name for name in names if _ACTION.search(name)]
    states = [name for name in names if name not in actions and not _BOOKKEEPING.search(name)]
    proposed = Proposed(SourceMapping())

    joints = _whole(states, _WHOLE_STATE) or body(states)
    if not joints and states:
        joints = states[:1]
        if len(states) > 1:
            proposed.questions.append(f"Which of {listed(states, 6)} are the robot's joints?")
    chosen = _whole(actions, _WHOLE_ACTION)
    if not chosen and actions:
        chosen = body([name for name in actions if not _CHANGE.search(name)]) or actions[:1]
        if len(actions) > len(chosen):
            proposed.questions.append(f"Which of {listed(actions, 6)} make up the action?")

    action = Columns(tuple(chosen), space="other")
    if chosen:
        action = _meaning(recording, Columns(tuple(joints)), tuple(chosen))
    proposed.mapping = SourceMapping(Columns(tuple(joints)), action)
    return proposed


def body(names: Sequence[str]) -> list[str]:
    """Returns the streams of the arm's joints, or else of its pose, and then of its gripper."""
    grippers = list(filter(_GRIPPER.search, names))
    others = [name for name in names if name not in grippers]
    arm = list(filter(_ARM.search, others)) or list(filter(_POSE.search, others))
    return [*arm, *grippers] if arm else []


def _meaning(recording: Recording, joints: Columns, streams: tuple[str, ...]) -> Columns:
    if any(map(_CHANGE.search, streams)):
        return Columns(streams, space="other", mode="relative")
    values = gather(recording, Columns(streams), "action").dimensions
    measured = gather(recording, joints, "joints").dimensions if joints.streams else ()
    alike = {value.name for value in values} <= {value.name for value in measured}
    return Columns(streams, space="joint" if alike or _ARM.search(streams[0]) else "other")


def _whole(names: Sequence[str], usual: Sequence[str]) -> list[str]:
    return [name for last in usual for name in names if name.rpartition("/")[2] == last][:1]
