"""WMAR's replay buffer (Yang et al., 2024)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from robot_cl.core import Floats
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import Bounded, Earlier, lowest_keys, picked, random_keys
from robot_cl.learn.methods.history import Past


@checked("method.keeper")
@dataclass(frozen=True)
class RecentAndLongTerm(Bounded):
    """Keeps the newest frames, and a reservoir of short sequences from all earlier tasks."""

    recent: Fraction = 0.5
    """The fraction of the capacity that holds the newest frames."""
    stretch: Annotated[int, between(1, 10**6)] = 8
    """The number of steps that the reservoir keeps or drops together."""

    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
        stream = [each for task in past.in_order(earlier) for each in earlier[task]]
        total = sum(map(len, stream))
        if (capacity := self.capacity(total, past)) >= total:
            return stream

        def keys(selection: Selection) -> Floats:
            firsts = np.arange(len(selection)) // self.stretch * self.stretch
            return random_keys(selection, past.seed).take(firsts)

        def long_term(seen: int) -> int:
            return int((1 - self.recent) * self.capacity(seen, past))

        newest = picked(stream, np.arange(total) >= total - int(self.recent * capacity))
        return [*newest, *lowest_keys(earlier, past, keys, long_term)]
