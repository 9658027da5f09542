"""What the exports share, and how `import` recognises in one what was exported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, Spec, unknown_name
from robot_cl.core.opencv import opencv
from robot_cl.store import Episode
from robot_cl.store.episode import Rows
from robot_cl.store.formats.driving import turns
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import Numbers, Recording, numbers

Warn = Callable[[str], None]
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class Clip:
    """Consecutive steps of an episode, which an export holds as an episode of its own."""

    episode: Episode
    steps: Rows
    has_outcome: bool = True
    """Whether the episode's success, failure or interruption is this clip's too."""


def common_spec(episodes: Sequence[Episode], cameras: Sequence[str] | None, warn: Warn) -> Spec:
    """Returns the one spec that an export can have, or says how the episodes differ."""

    def traits(spec: Spec) -> dict[str, object]:
        how = spec.action and (spec.action.space, spec.action.mode, spec.action.frame)
        return {
            "joints": {(joint.name, joint.unit) for joint in spec.joints},
            "actions": spec.action and (how, {(v.name, v.unit) for v in spec.action.dimensions}),
            "rate": spec.rate_hz,
            "cameras": {c for c in spec.cameras if cameras is None or c.name in cameras},
        }

    first, by_spec = episodes[0], {episode.spec: episode for episode in episodes}
    known = {name for spec in by_spec for name in spec.camera_names}
    if unknown := [name for name in cameras or () if name not in known]:
        raise unknown_name("camera", unknown[0], known)
    for spec, other in by_spec.items():
        if differing := [k for k, trait in traits(spec).items() if trait != traits(first.spec)[k]]:
            only = ", or cameras=[...] that all have" if differing == ["cameras"] else ""
            raise InputError(
                f"Episodes {first.id} and {other.id} differ in their {' and '.join(differing)}, so "
                f"they cannot share an export. Choose with task= or episode=[...]{only}."
            )
    signals = tuple(s for s in first.spec.signals if all(s in spec.signals for spec in by_spec))
    for name in sorted({s.name for spec in by_spec for s in spec.signals if s not in signals}):
        warn(f"Left out the signal {name}, which not all episodes have.")
    chosen = tuple(c for c in first.spec.cameras if cameras is None or c.name in cameras)
    return replace(first.spec, cameras=chosen, signals=signals)


def columns_of(episode: Episode, spec: Spec) -> list[int]:
    """Returns where an episode keeps each of the spec's joints."""
    return [episode.spec.joint_names.index(name) for name in spec.joint_names]


def commands(episode: Episode, spec: Spec) -> Floats:
    """Returns each step's action to imitate, or else the one that was executed, or else NaN."""
    target, executed = episode.read("steps/target"), episode.read("steps/executed")
    actions = np.where(np.isfinite(target).all(axis=1, keepdims=True), target, executed)
    return actions[:, [episode.spec.action_names.index(name) for name in spec.action_names]]


def labels_of(clip: Clip, when: NDArray[Any]) -> dict[str, Any]:
    """Returns the labels to export with a clip. `when` has its steps, as `turns` counts them."""
    episode, steps = clip.episode, clip.steps
    origin, success = episode.origin, episode.labels.success
    actors, imitated = episode.read("steps/actor"), np.isin(steps, episode.usable_steps())
    labels = {
        "task": episode.labels.task,
        "success": success,
        "kind": origin.kind,
        "led": origin.led,
        "interrupted": episode.interrupted,
        "turns": turns(when, actors[steps], imitated),
    }
    if not clip.has_outcome:
        labels |= {"success": None, "interrupted": False}
    # Whatever else keeps a demonstration from being learned must still do so elsewhere.
    is_shown = origin.kind == "demonstration" and episode.spec.action is not None
    if is_shown and not episode.is_usable_demo and success is not False:
        labels |= {"success": None, "interrupted": True}
    return labels | ({"told": origin.task} if episode.hindsight else {})


def restore(
    recording: Recording, spec: Spec, joints: str, action: str, signals: Mapping[str, str]
) -> None:
    """Gives an export's streams back the names, units and types that its format cannot hold."""
    for name, values in ((joints, spec.joints), (action, spec.action and spec.action.dimensions)):
        stream = recording.streams.get(name)
        if isinstance(stream, Numbers) and values and len(values) == len(stream.dimensions):
            recording.streams[name] = replace(stream, dimensions=values)
    for signal in spec.signals:
        name = signals.get(signal.name, "")
        if isinstance(stream := recording.streams.get(name), Numbers):
            named = numbers(name, stream.values.astype(signal.dtype), signal.names, signal.unit)
            recording.streams[name] = replace(named, times=stream.times, stamps=stream.stamps)


def as_exported(spec: Spec, joints: str, action: str, streams: Mapping[str, str]) -> SourceMapping:
    """Returns the mapping that reads an export back, given each sensor's stream."""
    how = spec.action
    return SourceMapping(
        Columns((joints,) if spec.joints else ()),
        Columns((action,), space=how.space, mode=how.mode, frame=how.frame) if how else Columns(),
        cameras={name: streams[name] for name in spec.camera_names},
        signals={s.name: streams[s.name] for s in spec.signals if s.name in streams} or None,
    )


def still(image: NDArray[Any], suffix: str) -> bytes:
    """Returns an RGB image as a ".png" or ".jpg" file."""
    cv2 = opencv()
    settings = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if suffix == ".jpg" else []
    return bytes(cv2.imencode(suffix, image[..., ::-1], settings)[1])
