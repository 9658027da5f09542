"""Collects a teacher's answers on one task, from which the next threshold is computed."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot_cl.core import Review
from robot_cl.store import Episode
from robot_cl.teaching.sag import Sag, Threshold


class ReviewHistory:
    """Holds either a person's answers or a script's, as the two judge differently."""

    def __init__(self, sag: Sag, task: str, human: bool) -> None:
        self._sag, self._about = sag, (task, human)
        self._reviews: list[tuple[str | None, Review]] = []

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            origin = episode.origin
            if origin.kind == "correction" and (origin.task, origin.led) == self._about:
                reviews = () if episode.labels.retired else episode.reviews().values()
                self._reviews += [(origin.version, review) for review in reviews]

    def threshold(self, updates: Mapping[str | None, int], version: str, seed: int) -> Threshold:
        """Returns the threshold for `version`. `updates` numbers the versions, oldest first."""
        rows = [(each.score, updates.get(name, 0), each.feedback) for name, each in self._reviews]
        scores, made, feedback = np.array(rows, float).reshape(-1, 3).T
        now, rng = updates[version], np.random.default_rng(seed)
        past = made <= now  # After a rollback, later versions say nothing about this one.
        return self._sag.threshold(scores[past], made[past], feedback[past], now, rng)
