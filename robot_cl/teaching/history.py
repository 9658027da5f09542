"""The reviews of all of a task's episodes so far, from which the next threshold follows."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot_cl.store import Episode
from robot_cl.teaching.sag import Sag, Threshold


class History:
    """A script's answers and a person's are kept apart, as they judge differently."""

    def __init__(self, sag: Sag, task: str, led: bool) -> None:
        self._sag, self._about = sag, (task, led)
        self._versions: list[str | None] = []
        self._answers: list[tuple[float, int]] = []

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            origin = episode.origin
            if origin.kind == "correction" and (origin.task, origin.led) == self._about:
                reviews = () if episode.labels.retired else episode.reviews().values()
                self._answers += [(review.score, review.feedback) for review in reviews]
                self._versions += [origin.version] * len(reviews)

    def threshold(self, updates: Mapping[str | None, int], version: str, seed: int) -> Threshold:
        """`updates` gives each version's place in the order in which they were made."""
        scores, feedback = np.array(self._answers).reshape(-1, 2).T
        made = np.array([updates.get(name, 0) for name in self._versions], float)
        now, rng = updates[version], np.random.default_rng(seed)
        past = made <= now  # After a rollback, later versions say nothing about this one.
        return self._sag.threshold(scores[past], made[past], feedback[past], now, rng)
