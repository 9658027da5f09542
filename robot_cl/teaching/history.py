"""Collects a teacher's answers on one task, from which the next threshold is computed."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot_cl.store import Episode
from robot_cl.teaching.sag import Sag, Threshold


class ReviewHistory:
    """Holds either a person's answers or a script's, as the two judge differently."""

    def __init__(self, sag: Sag, task: str, human: bool) -> None:
        self._sag, self._about = sag, (task, human)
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
        """Returns the threshold for `version`. `updates` numbers the versions, oldest first."""
        scores, feedback = np.array(self._answers).reshape(-1, 2).T
        made = np.array([updates.get(name, 0) for name in self._versions], float)
        now, rng = updates[version], np.random.default_rng(seed)
        past = made <= now  # After a rollback, later versions say nothing about this one.
        return self._sag.threshold(scores[past], made[past], feedback[past], now, rng)
