"""Writes a proposed mapping as a file to confirm or edit."""

import re
import textwrap
from collections.abc import Iterable

import numpy as np

from robot_cl.core.text import listed, printable
from robot_cl.store.formats.columns import camera_streams, gather
from robot_cl.store.formats.mapping import MAPPING_UNITS, NEXT_JOINTS, Columns
from robot_cl.store.formats.recording import Numbers, Proposed, Recording, Stream, is_camera

_PLAIN = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)
_MAX_LISTED_NAMES = 8
_ABOUT_COLUMNS = (
    f"Units are one of {', '.join(MAPPING_UNITS)}: one for all, or a list. They describe the "
    "values, and convert nothing. `only: [a, b]` picks columns, and `names: [...]` renames them."
)
_OTHER_KEYS = """\
# task: my_task
# instruction: what the robot was told
# kind: rollout  # or demonstration: who drove, whatever the source says.
# rate_hz: 30
# cut: {gap_s: 2}  # or {every_s: 30}, {at_s: [[0, 12], [15, 30]]}, {topic: /episode}
# clock: log  # Aligns a bag by arrival, not by header stamps.
# lossless: true  # Keeps large raw images exactly, not as video.
# swap_red_blue: false  # or true, or a list of cameras: whether the source has them swapped.
"""


def describe_streams(recording: Recording) -> list[str]:
    """Describes each stream in a line."""
    lines = [f"{name}: {_described(stream)}" for name, stream in recording.streams.items()]
    lines += [f"{name}: camera, absent here" for name in recording.absent_cameras]
    return lines + [f"{name}: {len(marks)} markers" for name, marks in recording.markers.items()]


def draft_text(source: str, recording: Recording, proposed: Proposed) -> str:
    mapping = proposed.mapping
    cameras = camera_streams(recording, mapping)
    notes = [
        f"How to read {source}. This works as it stands, and a deleted key keeps the value shown.",
        *(f"Check: {question}" for question in proposed.questions),
        *(f"Assumed: {assumption}" for assumption in proposed.assumptions),
    ]
    lines = [
        *(line for note in notes for line in _comment(note)),
        "#",
        *_comment(f"Streams in {recording.name}:"),
        *(f"#   {printable(line)}" for line in describe_streams(recording)),
        "",
        *_comment(_ABOUT_COLUMNS),
        "joints:",
        *_columns(recording, mapping.joints),
        f"action:  # from: {NEXT_JOINTS} takes the next step's joints as the action.",
        *_columns(recording, mapping.action),
        f"  space: {mapping.action.space}  # joint, cartesian or other",
        f"  mode: {mapping.action.mode}  # absolute or relative",
        "cameras:  # name: stream" if cameras else "cameras: all",
        *(f"  {_scalar(name)}: {_scalar(stream)}" for name, stream in cameras.items()),
    ]
    if mapping.signals is None:
        lines.append("signals: all  # Every other stream; or none, or a list.")
    if mapping.cut.topic:
        lines.append(f"cut: {{topic: {_scalar(mapping.cut.topic)}}}  # or none")
    return "\n".join([*lines, "", _OTHER_KEYS])


def _columns(recording: Recording, columns: Columns) -> list[str]:
    lines = [f"  from: {_list(columns.streams) if columns.streams else 'none'}"]
    if columns.streams and columns.streams != (NEXT_JOINTS,):
        values = gather(recording, columns, "columns").dimensions
        units = [value.unit for value in values]
        lines.append(f"  # names: {_list(value.name for value in values)}")
        lines.append(f"  units: {_list(units) if len(set(units)) != 1 else units[0]}")
    return lines


def _described(stream: Stream) -> str:
    if isinstance(stream, Numbers):
        names = [value.name for value in stream.dimensions]
        is_numbered = names[-1].endswith(f"_{len(names) - 1}")
        shown = "" if is_numbered else f" ({listed(names, _MAX_LISTED_NAMES)})"
        finite = stream.values[np.isfinite(stream.values)].astype(float)
        span = f", from {finite.min():.4g} to {finite.max():.4g}" if finite.size else ""
        return f"{stream.count} readings of {len(names)}{shown}{span}"
    if is_camera(stream):
        return f"{stream.count} images of {stream.shape[1]}x{stream.shape[0]}"
    return f"{stream.count} arrays of shape {stream.shape}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 98)]


def _list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_scalar, texts))}]"


def _scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() != "null":
        return text
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'
