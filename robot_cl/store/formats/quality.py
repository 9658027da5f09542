"""Looks in an episode for what commonly spoils learning."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Floats
from robot_cl.core.text import listed
from robot_cl.store.episode import GAP_PERIODS
from robot_cl.store.files import DamagedError
from robot_cl.store.formats.alignment import Aligned
from robot_cl.store.formats.copies import image_at
from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.timing import measured_rate

_IDLE_S = 1.0
_MOVED = 0.02
"""The robot has moved once it covers this fraction of its greatest distance from the start."""
_MIN_GAP_S = 0.05
_MAX_NAMED = 8
_LOOKS = np.array([0.2, 0.6, 1])
"""How far into an episode its cameras are checked. Many are dark at first, while they adjust."""
_BLACK = 8
"""Of 255. A covered lens still shows some noise."""


def problems(episode: Aligned) -> Iterator[tuple[str, str]]:
    """Yields each problem and its details. Episodes that share a problem are reported once."""
    if len(episode.times) == 1:
        yield "One-frame episode, probably recorded by accident.", ""
        return
    readings = episode.sensors[JOINTS]
    joints = readings.values[readings.seen].astype(float)
    finite = np.isfinite(joints).all(axis=1)
    if not finite.all():
        yield "Some joint readings are not numbers. Those steps are not learned from.", _of(~finite)
    if joints.shape[1] and finite.sum() > 1:
        yield from _motion(episode, joints[finite], episode.times[finite])
    yield from _gaps("Gaps between steps. Action chunks stop at them.", episode.times)
    for name in (JOINTS, *episode.spec.camera_names):
        own = episode.sensors[name]
        if own.stream.times is not None and not np.array_equal(own.times, episode.times):
            yield from _gaps(f"Gaps in the readings of {name}.", own.times)
    for name in episode.spec.camera_names:
        with contextlib.suppress(DamagedError, UnreadableError):  # Staging reports what is damaged.
            yield from _picture(
                episode, name, moves=bool((joints[finite] != joints[finite][:1]).any())
            )
    if not episode.fresh.all():
        problem = "Some steps lack a recent image or joint reading, and are not learned from."
        yield problem, _of(~episode.fresh)


def _motion(episode: Aligned, joints: Floats, times: Floats) -> Iterator[tuple[str, str]]:
    distance = np.abs(joints - joints[0])
    if frozen := np.array(episode.spec.joint_names)[~distance.any(axis=0)].tolist():
        names = listed(frozen, _MAX_NAMED)
        yield "Frozen joints, whose readings never change.", names
    moved = distance.max(axis=1) > _MOVED * distance.max()
    if (idle_s := times[moved.argmax()] - times[0]) >= _IDLE_S:
        problem = (
            "Idle opening: the robot stands still at first, and a policy may learn to wait there. "
            "`learn` skips pauses; for other uses, `cut` in a mapping can trim it."
        )
        yield problem, f"{idle_s:.1f} s"


def _picture(episode: Aligned, camera: str, moves: bool) -> Iterator[tuple[str, str]]:
    readings, steps = episode.sensors[camera], np.rint(_LOOKS * (len(episode.times) - 1))
    _, firsts = np.unique(readings.seen[steps.astype(int)], return_index=True)
    images = [image_at(readings, int(step)) for step in steps[firsts]]
    advice = "Retire the episode, or leave the camera out with `cameras` in a mapping."
    if black := sum(bool((image > _BLACK).mean() < 0.001) for image in images):
        yield f"The camera {camera} is black. {advice}", "" if black == len(images) else "in part"
    elif moves and len(images) > 1 and all(np.array_equal(images[0], x) for x in images[1:]):
        yield f"The camera {camera} shows the same image while the robot moves. {advice}", ""


def _gaps(problem: str, times: Floats) -> Iterator[tuple[str, str]]:
    if rate_hz := measured_rate(times):
        intervals = np.diff(times)
        if count := (intervals > max(GAP_PERIODS / rate_hz, _MIN_GAP_S)).sum():
            at_s = times[intervals.argmax()] - times[0]
            yield problem, f"{count}, the longest {intervals.max():.3g} s at {at_s:.1f} s"


def _of(steps: NDArray[np.bool_] | np.bool_) -> str:
    return f"{steps.sum()} of {steps.size} steps"
