"""Says which of a source's streams are the joints, the action and the cameras, in what units."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from robot_cl.core import InputError, check_name
from robot_cl.core.spec import UNITS
from robot_cl.core.yaml_reader import Node, read_yaml

NEXT_JOINTS = "next_joints"
"""As an action's stream: wherever the joints are at the next step."""

MAPPING_UNITS = (*UNITS, "ticks", "px", "unknown")
_SPELLINGS = {
    "radian": "rad",
    "radians": "rad",
    "degree": "deg",
    "degrees": "deg",
    "°": "deg",
    "%": "percent",
    "normalised": "normalized",
    "pixels": "px",
    **dict.fromkeys(("meter", "meters", "metre", "metres"), "m"),
}
_KEYS = (
    *("joints", "action", "cameras", "signals", "rate_hz", "clock", "cut", "lossless"),
    *("task", "instruction", "kind", "swap_red_blue"),
)
_COLUMN_KEYS = ("from", "only", "names", "units")
_CUTS = ("gap_s", "every_s", "at_s", "topic")
_MAX_S = 1e10


@dataclass(frozen=True)
class Columns:
    """Streams of numbers, side by side. What is None is as the source has it."""

    streams: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    """One for each column, or one for all."""
    space: Literal["joint", "cartesian", "other"] = "joint"
    mode: Literal["absolute", "relative"] = "absolute"
    frame: str | None = None


@dataclass(frozen=True)
class Cut:
    gap_s: float | None = None
    every_s: float | None = None
    at_s: tuple[tuple[float, float], ...] | None = None
    topic: str | None = None


@dataclass(frozen=True)
class SourceMapping:
    joints: Columns = field(default_factory=Columns)
    action: Columns = field(default_factory=Columns)
    cameras: Mapping[str, str] | None = None
    """Streams by the name to give them. None for all."""
    signals: Mapping[str, str] | None = None
    """Streams by the name to give them. None for every stream that has no other use."""
    rate_hz: float | None = None
    clock: Literal["header", "log"] = "header"
    cut: Cut = field(default_factory=Cut)
    lossless: bool = False
    task: str | None = None
    instruction: str | None = None
    kind: str | None = None
    """Who drove throughout, whatever the source says: "demonstration" or "rollout"."""
    swap_red_blue: bool | tuple[str, ...] | None = None
    """Whether the source holds images with red and blue swapped, or for which cameras it does."""


def unit_named(text: str) -> str:
    """Returns a unit's usual spelling, or the text if it names none."""
    by_lowercase = {unit.lower(): unit for unit in MAPPING_UNITS} | _SPELLINGS
    return by_lowercase.get(text.lower(), text)


def read_mapping(path: Path, proposed: SourceMapping) -> SourceMapping:
    """Reads a mapping file. Whatever it leaves out stays as proposed."""
    changes: dict[str, Any] = {}
    for key, node in read_yaml(path).mapping("key", _KEYS).items():
        match key:
            case "joints" | "action":
                changes[key] = _columns(node, getattr(proposed, key), key == "action")
            case "cameras" | "signals":
                changes[key] = _sensors(node)
            case "rate_hz":
                changes[key] = node.number(0.01, 10_000, "Hz")
            case "clock":
                changes[key] = node.choice("clock", ("header", "log"))
            case "cut":
                changes[key] = _cut(node)
            case "kind":
                changes[key] = node.choice("kind", ("demonstration", "rollout"))
            case "lossless":
                changes[key] = node.flag()
            case "swap_red_blue":
                changes[key] = _texts(node) if node.is_list else node.flag()
            case "task":
                try:
                    changes[key] = check_name("task", node.text())
                except InputError as error:
                    raise node.error(error) from None
            case "instruction":
                changes[key] = node.text()
    return replace(proposed, **changes)


def _says(node: Node, word: str) -> bool:
    return node.is_scalar and not node.is_null and node.text().lower() == word


def _is_none(node: Node) -> bool:
    return node.is_null or _says(node, "none")


def _texts(node: Node) -> tuple[str, ...]:
    """Reads a list, with or without its brackets."""
    if _is_none(node):
        return ()
    if node.is_list:
        return tuple(item.text() for item in node.items())
    return tuple(filter(None, (part.strip() for part in node.text().split(","))))


def _columns(node: Node, proposed: Columns, is_action: bool) -> Columns:
    allowed = (*_COLUMN_KEYS, *(("space", "mode", "frame") if is_action else ()))
    given = node.mapping("key", allowed) if node.is_mapping else {"from": node}
    columns = proposed
    if "from" in given and (streams := _texts(given["from"])) != proposed.streams:
        columns = Columns(streams)
    changes: dict[str, Any] = {key: _texts(given[key]) for key in ("only", "names") if key in given}
    if "units" in given:
        changes["units"] = tuple(map(unit_named, _texts(given["units"])))
        for unit in changes["units"]:
            given["units"].check("unit", unit, MAPPING_UNITS)
    if "space" in given:
        changes["space"] = given["space"].choice("space", ("joint", "cartesian", "other"))
    if "mode" in given:
        changes["mode"] = given["mode"].choice("mode", ("absolute", "relative"))
    if "frame" in given:
        changes["frame"] = None if _is_none(given["frame"]) else given["frame"].text()
    return replace(columns, **changes)


def _sensors(node: Node) -> dict[str, str] | None:
    if node.is_mapping:
        return {name: stream.text() for name, stream in node.mapping("name").items()}
    return None if _says(node, "all") else {stream: stream for stream in _texts(node)}


def _cut(node: Node) -> Cut:
    if _is_none(node):
        return Cut()
    given = node.mapping("way to cut", _CUTS)
    if len(given) != 1:
        raise node.error(f"give one way to cut: {', '.join(_CUTS)}.")
    [(key, value)] = given.items()
    if key == "topic":
        return Cut(topic=value.text())
    if key != "at_s":
        seconds = value.number(0.001, _MAX_S, "seconds")
        return Cut(gap_s=seconds) if key == "gap_s" else Cut(every_s=seconds)
    spans = []
    for item in value.items() if any(item.is_list for item in value.items()) else [value]:
        ends = [end.number(0, _MAX_S, "seconds") for end in item.items()]
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise item.error("expected [start, end] in seconds from the first step, as in [0, 12].")
        spans.append((ends[0], ends[1]))
    return Cut(at_s=tuple(sorted(spans)))
