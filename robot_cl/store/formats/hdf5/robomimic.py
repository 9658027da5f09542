"""`data/demo_N`, as robosuite records it, and as robomimic and LIBERO add observations to it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import h5py

from robot_cl.core.text import naturally
from robot_cl.store.formats.guessing import guess
from robot_cl.store.formats.hdf5.groups import (
    add_outcome,
    add_streams,
    json_attribute,
    member,
    part,
    positive,
    rename,
    text,
)
from robot_cl.store.formats.mapping import Columns
from robot_cl.store.formats.recording import Numbers, Proposed, Recording, numbers

NAME = "robomimic"
_DEFAULT_RATE_HZ = 20.0
_JOINT_WIDTHS = {"free": 7, "ball": 4, "hinge": 1, "slide": 1}
_ROBOT_JOINT = re.compile(r"(robot|gripper)\d+_")
_MODEL_JOINTS = "states/joints"


def episodes(file: h5py.File) -> list[str]:
    data = member(file, "data")
    names = list(data) if isinstance(data, h5py.Group) else []
    found = [f"data/{name}" for name in names if isinstance(member(data, name), h5py.Group)]
    return sorted(found, key=naturally)


def load(demo: h5py.Group, recording: Recording) -> None:
    add_streams(demo, recording, "actions")
    add_outcome(recording, demo.attrs.get("success"))
    environment = json_attribute(demo.parent, "env_args", "env_info")
    settings = part(environment, "env_kwargs") or environment
    recording.rate_hz = positive(settings.get("control_freq"))
    recording.usual_rate_hz = _DEFAULT_RATE_HZ
    said = (
        json_attribute(demo, "ep_meta").get("lang")
        or json_attribute(demo.parent, "problem_info").get("language_instruction")
        or environment.get("env_name")
        or text(demo.parent.attrs.get("env"))
    )
    if said:
        parts = said if isinstance(said, list) else [said]
        recording.labels["instruction"] = "".join(map(str, parts)).strip('"')
    recording.labels["controller"] = _controller(settings)
    for name in list(recording.streams):
        if re.search(r"(joint_pos|joint_states)$", name):
            rename(recording, name, None, "rad")
        elif re.search(r"(eef|ee)_pos$", name):
            rename(recording, name, None, "m")
    if not any(name.startswith("obs/") for name in recording.streams):
        _add_model_joints(recording, text(demo.attrs.get("model_file")))
    if text(demo.parent.attrs.get("macros_image_convention")) == "opengl":
        recording.warnings.append("Its images are upside down, as OpenGL draws them, and stay so.")


def propose(recording: Recording) -> Proposed:
    observed = {
        n: s for n, s in recording.streams.items() if n.startswith("obs/") or n == "actions"
    }
    proposed = guess(replace(recording, streams=observed))
    joints = proposed.mapping.joints
    if not joints.streams:
        joints = Columns(tuple(n for n in (_MODEL_JOINTS, "states") if n in recording.streams)[:1])
        if joints.streams == (_MODEL_JOINTS,):
            proposed.assumptions.append(
                "It has no observations, so the joints are taken from the simulator's states, by "
                "the names in its model."
            )
    action = replace(proposed.mapping.action, **recording.labels["controller"])
    proposed.mapping = replace(proposed.mapping, joints=joints, action=action)
    return proposed


def _controller(settings: dict[str, Any]) -> dict[str, str]:
    """Returns the action's space and mode. Since robosuite 1.5 each arm has a controller."""
    controller = part(settings, "controller_configs")
    controller = part(part(controller, "body_parts"), "right") or controller
    kind = str(controller.get("type"))
    absolute = (
        controller.get("control_delta") is False or controller.get("input_type") == "absolute"
    )
    if kind.startswith(("OSC", "IK")) or kind == "JOINT_POSITION":
        space = "joint" if kind == "JOINT_POSITION" else "cartesian"
        return {"space": space, "mode": "absolute" if absolute else "relative"}
    return {}


def _add_model_joints(recording: Recording, model: str) -> None:
    """Adds the robot's joints from MuJoCo's states, which are time, positions, velocities."""
    states = recording.streams.get("states")
    try:
        worlds = ElementTree.fromstring(model).findall("worldbody")
        joints = [joint for world in worlds for joint in _joints(world)]
    except (ElementTree.ParseError, RecursionError):
        return
    column, velocities, robot = 1, 0, []
    for name, kind in joints:
        if _ROBOT_JOINT.match(name) and kind in ("hinge", "slide"):
            robot.append((column, name, "m" if kind == "slide" else "rad"))
        column += _JOINT_WIDTHS.get(kind, 1)
        velocities += _JOINT_WIDTHS.get(kind, 1) - (kind in ("free", "ball"))
    if robot and isinstance(states, Numbers) and states.values.shape[1] == column + velocities:
        columns, names, units = zip(*robot, strict=True)
        recording.streams[_MODEL_JOINTS] = numbers("", states.values[:, columns], names, units)


def _joints(body: ElementTree.Element) -> Iterator[tuple[str, str]]:
    for joint in body:
        if joint.tag in ("joint", "freejoint"):
            kind = "free" if joint.tag == "freejoint" else joint.get("type", "hinge")
            yield joint.get("name", ""), kind
    for child in body.findall("body"):
        yield from _joints(child)
