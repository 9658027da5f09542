"""Keeps readings that no robot could have had out of training and its statistics."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Dimension, Floats, Spec
from robot_cl.core.text import listed
from robot_cl.store.episode import Episode, Rows, usable_steps
from robot_cl.store.layout import sensor_path

_USUAL_SIZE = {"rad": math.pi, "m": 1.0, "mm": 1000.0, "fraction": 1.0}
_USUAL_SIZE |= {"deg": 180.0, "legacy_deg": 180.0, "percent": 100.0, "normalized": 100.0}
"""The usual magnitude of a position. Speeds, forces and unknown units may have high peaks."""
_TIMES_USUAL, _TIMES_USUAL_OF_OTHERS = 10, 100
_ERROR_CODES = [
    sign * (2.0**bits - less) for bits in (15, 16) for less in (0, 1) for sign in (1, -1)
]
"""What a 16-bit register reads when it has failed."""
_TAIL = 0.005
_READINGS = f"{sensor_path(JOINTS)}/values"
_ACTIONS = ("steps/target", "steps/executed")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Screen:
    """Finds impossible (N, columns) values, given each column's usual magnitude in `sizes`."""

    dimensions: Sequence[Dimension]
    sizes: Floats

    def impossible(self, values: Floats) -> NDArray[np.bool_]:
        is_position = np.array([each.unit in _USUAL_SIZE for each in self.dimensions], bool)
        strict = is_position | np.isin(values, _ERROR_CODES)
        times = np.where(strict, _TIMES_USUAL, _TIMES_USUAL_OF_OTHERS)
        return np.asarray(np.isfinite(values) & (np.abs(values) > times * self.sizes))


@dataclass(frozen=True)
class _Screened(Episode):
    """An episode whose impossible values read as NaN, at which chunks and histories stop."""

    screens: dict[str, _Screen] = field(default_factory=dict, compare=False)

    def read(self, array: str) -> NDArray[Any]:
        return self._screened(array, super().read(array))

    def readings(
        self, sensor: str, rows: Rows | None = None, halve: bool = False
    ) -> Iterator[NDArray[Any]]:
        for piece in super().readings(sensor, rows, halve):
            yield self._screened(_READINGS, piece) if sensor == JOINTS else piece

    def _screened(self, array: str, values: NDArray[Any]) -> NDArray[Any]:
        screen = self.screens.get(array)
        return values if screen is None else np.where(screen.impossible(values), np.nan, values)


def without_glitches(episodes: Sequence[Episode]) -> list[Episode]:
    """Hides, with a warning, the values that are far beyond those of the task's other episodes."""
    alike: dict[tuple[str, int], list[Episode]] = {}
    for episode in episodes:  # Episodes share their spec objects, which are slow to hash.
        alike.setdefault((episode.labels.task, id(episode.spec)), []).append(episode)
    screened = {each.id: each for some in alike.values() for each in _glitched(some)}
    return [screened.get(episode.id, episode) for episode in episodes]


def for_statistics(spec: Spec, joints: Floats, chunks: Floats) -> tuple[Floats, Floats]:
    """Clips (N, J) joints and (N, H, A) chunks, so that a stray value cannot set their scale."""
    actions = spec.action.dimensions if spec.action else ()
    return _clipped(joints, spec.joints), _clipped(chunks, actions)


def _clipped(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    if not values.size:
        return values
    first_rows = values if values.ndim == 2 else values[:, 0]
    low, high = np.quantile(first_rows, [_TAIL, 1 - _TAIL], axis=0)
    margin = _by_unit(high - low, dimensions)
    return values.clip(low - margin, high + margin).astype(values.dtype)


def _glitched(episodes: Sequence[Episode]) -> Iterator[Episode]:
    spec = episodes[0].spec
    columns = {_READINGS: spec.joints}
    columns |= dict.fromkeys(_ACTIONS, spec.action.dimensions) if spec.action else {}
    screens, suspects = {}, set[int]()
    for array, dimensions in columns.items():
        usual, peaks = np.array([_sizes(each.read(array)) for each in episodes]).transpose(1, 0, 2)
        # The lower of two, so that a wholly glitched episode stands out even beside one other.
        sizes = _by_unit(np.quantile(usual, 0.5, axis=0, method="lower"), dimensions)
        screens[array] = _Screen(dimensions, sizes)
        suspects.update(np.flatnonzero((peaks > _TIMES_USUAL * sizes).any(axis=1)).tolist())
    for episode in (episodes[index] for index in sorted(suspects)):
        found = {}
        for array, screen in screens.items():
            values = episode.read(array)
            for row, column in np.argwhere(screen.impossible(values)).tolist():
                found[screen.dimensions[column].name] = values[row, column]
        if found:
            own = {each.name: getattr(episode, each.name) for each in fields(Episode)}
            screened = _Screened(**own, screens=screens)
            usable = {kind: len(usable_steps(screened.read, kind)) for kind in episode.usable}
            _log.warning(
                "Episode %s has impossible values (%s). Those steps are left out.",
                episode.id,
                listed([f"{name} = {value:g}" for name, value in found.items()], 3),
            )
            yield replace(screened, usable=usable)


def _sizes(values: Floats) -> Floats:
    """Returns each column's usual and greatest magnitude."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0), dtype=float)
    if not len(sizes):
        return np.zeros((2, values.shape[1]))
    return np.sort(sizes, axis=0)[[int(0.9 * (len(sizes) - 1)), -1]]


def _by_unit(sizes: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Gives each column the greatest size of any in its unit, because one may seldom move."""
    greatest = dict(_USUAL_SIZE)
    for size, each in zip(sizes.tolist(), dimensions, strict=True):
        greatest[each.unit] = max(greatest.get(each.unit, 0), size)
    return np.array([greatest[each.unit] or 1e12 for each in dimensions])
