"""Stored states from which a simulated episode is worth starting."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from robot_cl.core import JOINTS, Floats
from robot_cl.store import Episode

_REWIND_S = 0.5
"""By the time progress stops, the mistake has been made."""
_SETBACK = 0.1
"""A fall in progress by this much is a failure, and less is noise."""
_JOINT_CELLS, _PROGRESS_CELLS = 8, 5

_Cell = tuple[int, ...]


@dataclass(frozen=True)
class StoredState:
    episode: Episode
    step: int
    progress: float


class Archive:
    """Keeps states from one task's failed episodes."""

    def __init__(self) -> None:
        self._cells: dict[_Cell, StoredState] = {}
        self._cell_of: dict[tuple[str, int], _Cell] = {}
        self._visits = Counter[_Cell]()
        self._failures: dict[tuple[str, int], StoredState] = {}

    def add(self, episode: Episode, progress: Floats) -> None:
        """Adds an episode, with the reward model's estimate of the progress at each step."""
        if parent := episode.origin.parent:
            self._failures.pop((parent["episode"], parent["step"]), None)
            self._visits[self._cell_of.get((parent["episode"], parent["step"]), ())] += 1
        if episode.labels.outcome is not False:
            return
        peak = _first_peak(progress)
        spans = [joint.span for joint in episode.spec.joints]
        joints = episode.seen(JOINTS)[: peak + 1] / spans * _JOINT_CELLS
        for step in np.flatnonzero(np.isfinite(joints).all(axis=1))[1:].tolist():
            cell = (int(progress[step] * _PROGRESS_CELLS), *np.floor(joints[step]).astype(int))
            best = self._cells.get(cell)
            if best is None or (progress[step], -step) > (best.progress, -best.step):
                self._cells[cell] = StoredState(episode, step, float(progress[step]))
                self._cell_of[episode.id, step] = cell
        if not parent:  # A failed retry is not added, or a hopeless state would recur for ever.
            step = max(peak - round(_REWIND_S * episode.spec.rate_hz), 0)
            self._failures[episode.id, step] = StoredState(episode, step, float(progress[step]))

    def promising(self, rng: np.random.Generator) -> StoredState | None:
        """Draws a state with high progress and few visits (Go-Explore, Ecoffet et al., 2021)."""
        cells = list(self._cells)
        weights = [self._cells[c].progress / (self._visits[c] + 1) ** 0.5 for c in cells]
        if not any(weights):
            return None
        return self._cells[cells[rng.choice(len(cells), p=np.array(weights) / sum(weights))]]

    def before_failure(self) -> StoredState | None:
        """Returns the state before the newest failure that has not been retried."""
        return self._failures.popitem()[1] if self._failures else None


def _first_peak(progress: Floats) -> int:
    """Returns the step of the most progress before the first setback."""
    setbacks = np.flatnonzero(np.maximum.accumulate(progress) - progress >= _SETBACK)
    return int(progress[: setbacks[0] if len(setbacks) else None].argmax())
