"""Looks in an episode for what commonly spoils learning."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Floats
from robot_cl.core.text import listed
from robot_cl.store.episode import GAP_PERIODS
from robot_cl.store.formats.alignment import Aligned
from robot_cl.store.formats.timing import measured_rate

_IDLE_S = 1.0
_MOVED = 0.02
"""The robot has moved once it covers this fraction of its greatest distance from the start."""
_MIN_GAP_S = 0.05
_MAX_NAMED = 8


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


def _gaps(problem: str, times: Floats) -> Iterator[tuple[str, str]]:
    if rate_hz := measured_rate(times):
        intervals = np.diff(times)
        if count := (intervals > max(GAP_PERIODS / rate_hz, _MIN_GAP_S)).sum():
            at_s = times[intervals.argmax()] - times[0]
            yield problem, f"{count}, the longest {intervals.max():.3g} s at {at_s:.1f} s"


def _of(steps: NDArray[np.bool_] | np.bool_) -> str:
    return f"{steps.sum()} of {steps.size} steps"
