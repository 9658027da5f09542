"""Decides when to ask, by S-Aware Gating, from ASkDAgger (Luijkx et al., 2025).

A plan that the teacher would reject is the positive class.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, Query, check_count
from robot_cl.core.settings import between, checked

MODES = ("sensitivity", "specificity", "success")
_REPEATS = 10
_RIDGE = 1.0
"""A slope that is too steep by chance raises the threshold, and so hides the answers that would
correct it. This prior guards against that, and against answers that separate perfectly."""


@dataclass(frozen=True)
class Threshold:
    """Decides which plans are asked about during one episode."""

    score: float = -np.inf
    random_share: float = 0.0
    slope: float = 0.0
    intercept: float = 0.0

    def query(self, score: float, rng: np.random.Generator) -> Query:
        at_random = rng.random() < self.random_share
        return Query.UNSURE if score >= self.score else Query.RANDOM if at_random else Query.NONE

    def uncertainty(self, score: float) -> float:
        """Returns the probability that the teacher would reject a plan with this score."""
        return float(_sigmoid(np.array(self.slope * score + self.intercept)))


@checked("asking")
@dataclass(frozen=True, kw_only=True)
class AskingConfig:
    """How `teach` collects the answers from which it sets its threshold."""

    random_share: Annotated[float, between(0, 0.99)] | None = None
    """The fraction of action chunks below the threshold that are still asked about, at random. With
    null, it is target / 5, or (1 - target) / 5 with ask=specificity."""
    least: Annotated[int, between(1, 10**6)] = 15
    """Every action chunk is asked about until the teacher has rejected this many and accepted one.
    With ask=specificity, the teacher must have accepted this many and rejected one."""
    window: Annotated[int, between(1, 10**6)] = 60
    """The answers about earlier versions are ignored once later versions have this many rejections.
    With ask=specificity, acceptances are counted instead."""


@checked("asking")
@dataclass(frozen=True)
class Sag(AskingConfig):
    """Sets the threshold so that the rate `mode` meets `target`. See `ask=` of `teach`."""

    mode: str
    target: float

    def __post_init__(self) -> None:
        check_count("asking.window", self.window, self.least, 10**6)
        if self.mode != "success" and self._asked < self.random_rate - 1e-9:
            raise InputError(
                f"A {self.mode} of {self.target:g} is out of reach while {self.random_rate:.0%} "
                "of plans are asked about at random. Change target=, or lower asking.random_share."
            )

    @property
    def random_rate(self) -> float:
        return self._asked / 5 if self.random_share is None else self.random_share

    @property
    def _asked(self) -> float:
        return 1 - self.target if self.mode == "specificity" else self.target

    def threshold(
        self, scores: Floats, updates: Floats, feedback: Floats, now: int, rng: np.random.Generator
    ) -> Threshold:
        """Returns the threshold for version `now`. With too few answers, it asks about every plan.

        The arrays hold each earlier plan's score, version number and `Review.feedback`.
        """
        recent = self._window(updates, feedback)
        if recent is None:
            answered = feedback != 0
            return Threshold(-np.inf, 0.0, *_logistic(scores[answered], feedback[answered] < 0))
        scores, updates, feedback = scores[recent], updates[recent], feedback[recent]
        if np.ptp(updates) > 0:  # Scores drift as the policy learns.
            scores = scores + np.polyfit(updates, scores, 1)[0] * (now - updates)
        order = scores.argsort()
        scores, feedback = scores[order], feedback[order]
        slope, intercept = _logistic(scores[feedback != 0], feedback[feedback != 0] < 0)
        guessed = rng.random((_REPEATS, len(scores))) < _sigmoid(slope * scores + intercept)
        solved = [self._solve(scores, np.where(feedback, feedback < 0, g)) for g in guessed]
        return Threshold(float(np.median(solved)), self.random_rate, slope, intercept)

    def _window(self, updates: Floats, feedback: Floats) -> NDArray[np.bool_] | None:
        scarce = 1 if self.mode == "specificity" else -1
        counted, others = np.sort(updates[feedback == scarce]), updates[feedback == -scarce]
        if len(counted) < self.least or not len(others):
            return None
        recent: NDArray[np.bool_] = updates >= min(counted[-self.window :][0], others.max())
        return recent

    def _solve(self, ascending: Floats, wrong: NDArray[np.bool_]) -> float:
        # What goes unasked if the threshold is put at each score, and then just past the last.
        unasked = 1 - self.random_rate
        missed, spared = (unasked * np.append(0, kind.cumsum()) for kind in (wrong, ~wrong))
        rates, wanted = {
            "sensitivity": (missed / wrong.sum(), 1 - self.target),
            "specificity": (spared / (~wrong).sum(), self.target),
            "success": (missed / len(wrong), 1 - self.target),
        }[self.mode]
        return float(np.interp(wanted, rates, np.append(ascending, ascending[-1] + 1e-9)))


def _sigmoid(values: Floats) -> Floats:
    probabilities: Floats = 0.5 * (1 + np.tanh(values / 2))
    return probabilities


def _logistic(scores: Floats, wrong: NDArray[np.bool_]) -> tuple[float, float]:
    """Returns the slope and the intercept of the log-odds."""
    from scipy import optimize

    if not len(scores):
        return 0.0, 0.0
    mean, std = float(scores.mean()), float(scores.std()) or 1.0
    inputs = np.stack([(scores - mean) / std, np.ones(len(scores))], axis=1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = inputs @ weights
        value = (np.logaddexp(0, odds) - wrong * odds).sum() + _RIDGE * weights @ weights / 2
        return float(value), inputs.T @ (_sigmoid(odds) - wrong) + _RIDGE * weights

    slope, intercept = optimize.minimize(loss, np.zeros(2), jac=True).x.tolist()
    return slope / std, intercept - slope * mean / std
