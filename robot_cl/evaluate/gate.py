"""Decides, task by task, whether a candidate version is worse than the current one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from robot_cl.core import check_count, check_range

Verdict = Literal["pass", "refuse", "undecided"]
Pairs = Sequence[tuple[bool, bool]]
"""For each start state: whether the candidate succeeded, and whether the current version did."""


@dataclass(frozen=True)
class Finding:
    """What the gate saw on one task."""

    task: str
    evidence: Literal["rollouts", "offline"]
    verdict: Verdict
    episodes: int
    candidate: float | None
    """With rollouts, the share of successes. Offline, the action error, where lower is better."""
    current: float | None


@dataclass(frozen=True)
class Gate:
    """A sequential probability ratio test of "no worse" against "worse by `drop`"."""

    drop: float = 0.2
    """The loss of success, on any one task, that must not get through."""
    false_pass: float = 0.02
    """The nominal chance that such a loss does."""
    false_refusal: float = 0.02
    """The nominal chance that an equal candidate is refused, over all tasks together."""
    round_pairs: int = 25
    max_pairs: int = 600
    offline_ratio: float = 1.25
    """Offline, an action error that is surely this many times the current one is refused."""
    max_cases: int = 500
    """Of a task's takeovers, at most this many are replayed, drawn anew for each candidate."""

    def __post_init__(self) -> None:
        check_range("gate.drop", self.drop, 0.01, 0.9)
        check_range("gate.false_pass", self.false_pass, 1e-6, 0.4)
        check_range("gate.false_refusal", self.false_refusal, 1e-6, 0.4)
        check_count("gate.round_pairs", self.round_pairs, 1, 100_000)
        check_count("gate.max_pairs", self.max_pairs, 1, 100_000)
        check_count("gate.max_cases", self.max_cases, 0, 10**6)
        check_range("gate.offline_ratio", self.offline_ratio, 1, 100)

    def by_rollouts(
        self, tasks: Sequence[str], sample: Callable[[Sequence[str], range], Mapping[str, Pairs]]
    ) -> list[Finding]:
        """Samples the open tasks in rounds, until all pass, one is refused or the pairs run out.

        `sample` runs both versions from the start states with the given numbers.
        """
        pairs: dict[str, list[tuple[bool, bool]]] = {task: [] for task in tasks}
        verdicts: dict[str, Verdict] = dict.fromkeys(tasks, "undecided")
        for start in range(0, self.max_pairs, self.round_pairs):
            undecided = [task for task in tasks if verdicts[task] == "undecided"]
            if not undecided or "refuse" in verdicts.values():
                break
            numbers = range(start, min(start + self.round_pairs, self.max_pairs))
            for task, sampled in sample(undecided, numbers).items():
                pairs[task] += sampled
                verdicts[task] = self._verdict(pairs[task], len(tasks))
        rates = {task: np.mean(seen, axis=0).tolist() for task, seen in pairs.items()}
        # Where nothing works, as on a wrongly set up robot, no loss could have shown itself.
        if max(map(max, rates.values())) < self.drop and "refuse" not in verdicts.values():
            verdicts = dict.fromkeys(tasks, "undecided")
        return [
            Finding(task, "rollouts", verdicts[task], len(pairs[task]), *rates[task])
            for task in tasks
        ]

    def offline(self, task: str, candidate: Sequence[float], current: Sequence[float]) -> Finding:
        """Compares errors on the same held-out episodes. This can refuse, but never pass."""
        verdict: Verdict = "undecided"
        if not all(map(math.isfinite, candidate)):
            return Finding(task, "offline", "refuse", len(candidate), None, None)
        if len(current) >= 2:
            from scipy import stats

            ratios = np.log((np.array(candidate) + 1e-9) / (np.array(current) + 1e-9))
            margin = stats.t.ppf(0.95, len(ratios) - 1) * stats.sem(ratios)
            if ratios.mean() - margin > math.log(self.offline_ratio):
                verdict = "refuse"
        means = [float(np.mean(errors)) if errors else None for errors in (candidate, current)]
        return Finding(task, "offline", verdict, len(candidate), *means)

    def by_cases(self, episodes: Sequence[Sequence[float]], tasks: int) -> Verdict:
        """Takes each episode's cases, as 1 where the candidate does better and -1 where worse.

        It refuses a net loss of half the `drop` that a sign test bears out. The test counts
        episodes, because the cases of one share their scene.
        """
        from scipy import stats

        nets = np.array([sum(cases) for cases in episodes])
        chance = stats.binom.cdf(np.sum(nets > 0), np.count_nonzero(nets), 0.5)
        large = -nets.sum() >= self.drop / 2 * sum(map(len, episodes))
        return "refuse" if large and chance < self.false_refusal / tasks else "pass"

    def _verdict(self, pairs: Pairs, tasks: int) -> Verdict:
        wins = sum(candidate and not current for candidate, current in pairs)
        losses = sum(current and not candidate for candidate, current in pairs)
        counts = wins, losses, len(pairs) - wins - losses
        for_drop = _log_likelihood(*counts, self.drop) - _log_likelihood(*counts, 0.0)
        if for_drop > math.log(tasks / self.false_refusal):
            return "refuse"
        return "pass" if for_drop < math.log(self.false_pass) else "undecided"


def overall(findings: Sequence[Finding]) -> Verdict:
    verdicts = {finding.verdict for finding in findings}
    return "refuse" if "refuse" in verdicts else "pass" if verdicts == {"pass"} else "undecided"


def _log_likelihood(wins: int, losses: int, ties: int, drop: float) -> float:
    """The greatest log-likelihood of the counts, given that P(loss) - P(win) = drop.

    With p = P(win), setting the derivative to zero leaves a quadratic in p. Maximising over p is
    what lets the test stop early when the two versions mostly agree.
    """
    total = wins + losses + ties
    linear = drop * (3 * wins + losses + 2 * ties) - wins - losses
    p = (math.sqrt(linear**2 + 8 * total * wins * drop * (1 - drop)) - linear) / (4 * total)
    shares = ((wins, p), (losses, p + drop), (ties, 1 - 2 * p - drop))
    return sum(count * math.log(share) for count, share in shares if count)
