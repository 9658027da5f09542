"""When to ask: S-Aware Gating, from ASkDAgger (Luijkx et al., 2025).

A plan that the teacher would reject is the positive class.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, Query, check_count, check_range, unknown_name

MODES = ("sensitivity", "specificity", "success")
_REPEATS = 10
_RIDGE = 1.0
"""A slope that is too steep by chance raises the threshold, and so hides the answers that would
correct it. This prior guards against that, and against answers that separate perfectly."""


@dataclass(frozen=True)
class Threshold:
    """Decides about plans until the teacher's newest answers are taken in."""

    score: float = -np.inf
    random_share: float = 0.0
    slope: float = 0.0
    intercept: float = 0.0

    def query(self, score: float, rng: np.random.Generator) -> Query:
        by_chance = rng.random() < self.random_share
        return Query.UNSURE if score >= self.score else Query.RANDOM if by_chance else Query.NONE

    def uncertainty(self, score: float) -> float:
        """Returns the chance that the teacher would reject a plan with this score."""
        return float(_sigmoid(np.array(self.slope * score + self.intercept)))


@dataclass(frozen=True)
class Sag:
    """Sets the threshold so that one rate meets `target`.

    Args:
        mode: sensitivity is the share of wrong plans that are asked about; specificity, of right
            plans that are not; success, of all plans that are right or asked about.
        random_share: Of the plans under the threshold, this many are asked about anyway. By
            default a fifth of `target`, or for specificity of what it leaves.
        least: The fewest rejections, or for specificity acceptances, to judge from.
        window: Earlier versions are left out once the later ones have so many.
    """

    mode: str
    target: float
    random_share: float | None
    least: int
    window: int

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise unknown_name("way to ask", self.mode, (*MODES, "never"))
        check_range("target", self.target, 0, 1)
        check_range("asking.random_share", self.by_chance, 0, 0.99)
        check_count("asking.least", self.least, 1, 10**6)
        check_count("asking.window", self.window, self.least, 10**6)
        if self.mode != "success" and self._asked < self.by_chance - 1e-9:
            raise InputError(
                f"A {self.mode} of {self.target:g} is out of reach while {self.by_chance:.0%} "
                "of plans are asked about at random. Change target=, or lower asking.random_share."
            )

    @property
    def by_chance(self) -> float:
        return self._asked / 5 if self.random_share is None else self.random_share

    @property
    def _asked(self) -> float:
        return 1 - self.target if self.mode == "specificity" else self.target

    def threshold(
        self, scores: Floats, updates: Floats, feedback: Floats, now: int, rng: np.random.Generator
    ) -> Threshold:
        """Takes every plan so far: its score, its policy's number and its `Review.feedback`.

        Until there are answers enough, every plan is asked about.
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
        return Threshold(float(np.median(solved)), self.by_chance, slope, intercept)

    def _window(self, updates: Floats, feedback: Floats) -> NDArray[np.bool_] | None:
        scarce = 1 if self.mode == "specificity" else -1
        counted, others = np.sort(updates[feedback == scarce]), updates[feedback == -scarce]
        if len(counted) < self.least or not len(others):
            return None
        recent: NDArray[np.bool_] = updates >= min(counted[-self.window :][0], others.max())
        return recent

    def _solve(self, ascending: Floats, wrong: NDArray[np.bool_]) -> float:
        # What goes unasked if the threshold is put at each score, and then just past the last.
        unasked = 1 - self.by_chance
        missed, spared = (unasked * np.append(0, kind.cumsum()) for kind in (wrong, ~wrong))
        rates, wanted = {
            "sensitivity": (missed / wrong.sum(), 1 - self.target),
            "specificity": (spared / (~wrong).sum(), self.target),
            "success": (missed / len(wrong), 1 - self.target),
        }[self.mode]
        return float(np.interp(wanted, rates, np.append(ascending, ascending[-1] + 1e-9)))


def _sigmoid(values: Floats) -> Floats:
    chances: Floats = 0.5 * (1 + np.tanh(values / 2))
    return chances


def _logistic(scores: Floats, wrong: NDArray[np.bool_]) -> tuple[float, float]:
    """Returns the slope and the intercept of the log-odds."""
    from scipy import optimize

    if not len(scores):
        return 0.0, 0.0
    mean, spread = float(scores.mean()), float(scores.std()) or 1.0
    inputs = np.stack([(scores - mean) / spread, np.ones(len(scores))], axis=1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = inputs @ weights
        value = (np.logaddexp(0, odds) - wrong * odds).sum() + _RIDGE * weights @ weights / 2
        return float(value), inputs.T @ (_sigmoid(odds) - wrong) + _RIDGE * weights

    slope, intercept = optimize.minimize(loss, np.zeros(2), jac=True).x.tolist()
    return slope / spread, intercept - slope * mean / spread
