"""Decides, task by task, whether a candidate version is worse than those promoted before."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

import numpy as np

from robot_cl.core.settings import between, checked
from robot_cl.evaluate.metrics import Score, pooled

Verdict = Literal["pass", "refuse", "undecided", "untested"]
Role = Literal["candidate", "current", "best"]
"""`best` is an earlier version that has done better at a task than the current one."""
Sampler = Callable[[Sequence[tuple[str, Role, range]]], Sequence[Sequence[bool]]]
"""Returns the outcomes for each task, version and range of start states. There may be fewer."""

_STRICTER = 10
"""Many candidates are compared with the same best version, so `false_pass` is divided by this."""
_CLEAR_LEAD = 1.0
"""The lead, in standard deviations, that replaces a task's best version."""
_BY_LUCK = 0.1
"""A version that has not learned a task succeeds this often, as a share of `drop`."""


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
    best: float | None = None
    best_version: str | None = None
    counts: dict[Role, list[int]] = field(default_factory=dict)
    """The successes and episodes of each version that was rolled out."""


@checked("gate")
@dataclass(frozen=True)
class Gate:
    """A sequential probability ratio test of "no worse" against "worse by `drop`"."""

    drop: Annotated[float, between(0.01, 0.9)] = 0.2
    """A loss of this much success on any one task must not pass."""
    false_pass: Annotated[float, between(1e-6, 0.4)] = 0.02
    """The nominal probability that such a loss passes."""
    false_refusal: Annotated[float, between(1e-6, 0.4)] = 0.02
    """The nominal probability that an equal candidate is refused, over all tasks together."""
    round_pairs: Annotated[int, between(1, 100_000)] = 25
    """The number of start states per task in each round of rollouts."""
    max_pairs: Annotated[int, between(1, 100_000)] = 600
    """After this many start states, a task is undecided."""
    offline_ratio: Annotated[float, between(1, 100)] = 1.25
    """Offline, an action error that is surely this many times the current one is refused."""
    max_cases: Annotated[int, between(0, 10**6)] = 500
    """The most past interventions that are replayed per task. Each candidate gets a new draw."""

    def by_rollouts(
        self, baselines: Mapping[str, Sequence[Role]], sample: Sampler
    ) -> list[Finding]:
        """Samples in rounds, until all tasks pass, one is refused or the start states run out.

        Args:
            baselines: The versions to compare with on each task. With none, the task is new, and
                the candidate must show that it has learned the task at all.
        """
        seen: dict[str, dict[Role, list[bool]]] = {
            task: {role: [] for role in ("candidate", *roles)} for task, roles in baselines.items()
        }
        verdicts: dict[tuple[str, Role], Verdict] = {
            (task, role): "undecided"
            for task, roles in baselines.items()
            for role in roles or ["candidate"]
        }
        for start in range(0, self.max_pairs, self.round_pairs):
            tests = [test for test, verdict in verdicts.items() if verdict == "undecided"]
            if not tests or "refuse" in verdicts.values():
                break
            numbers = range(start, min(start + self.round_pairs, self.max_pairs))
            cells: dict[tuple[str, Role], None] = dict.fromkeys(
                (task, role) for task, baseline in tests for role in ("candidate", baseline)
            )
            sampled = sample([(task, role, numbers) for task, role in cells])
            for (task, role), successes in zip(cells, sampled, strict=True):
                seen[task][role] += successes
            for task, baseline in tests:
                verdicts[task, baseline] = self._verdict(seen[task], baseline, len(verdicts))
        # If all versions fail, as on a wrongly set up robot, the test could not detect a loss.
        if not self._anything_works(seen):
            verdicts = dict.fromkeys(verdicts, "undecided")
        return [
            _finding(task, _worst([v for (t, _), v in verdicts.items() if t == task]), seen[task])
            for task in baselines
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
        new, old = (float(np.mean(errors)) if errors else None for errors in (candidate, current))
        return Finding(task, "offline", verdict, len(candidate), new, old)

    def by_cases(self, episodes: Sequence[Sequence[float]], tasks: int) -> Verdict:
        """Judges the regression cases of one task, out of `tasks` that are tested.

        Each episode lists its cases, as 1 where the candidate does better and -1 where worse.
        It refuses a net loss of at least half of `drop`, if a sign test finds it significant. The
        test counts episodes, because the cases of one episode share their scene.
        """
        from scipy import stats

        nets = np.array([sum(cases) for cases in episodes])
        p_value = stats.binom.cdf(np.sum(nets > 0), np.count_nonzero(nets), 0.5)
        large = -nets.sum() >= self.drop / 2 * sum(map(len, episodes))
        return "refuse" if large and p_value < self.false_refusal / tasks else "pass"

    def _anything_works(self, seen: Mapping[str, Mapping[Role, Sequence[bool]]]) -> bool:
        rates = (_rate(successes) for roles in seen.values() for successes in roles.values())
        return any(rate is not None and rate >= self.drop for rate in rates)

    def _verdict(self, seen: Mapping[Role, Sequence[bool]], baseline: Role, tests: int) -> Verdict:
        if baseline == "candidate":
            for_worse = _for_luck(seen["candidate"], self.drop)
        else:
            counts = _wins_losses_ties(seen["candidate"], seen[baseline])
            for_worse = _log_likelihood(*counts, self.drop) - _log_likelihood(*counts, 0.0)
        if for_worse > math.log(tests / self.false_refusal):
            return "refuse"
        false_pass = self.false_pass / (_STRICTER if baseline == "best" else 1)
        return "pass" if for_worse < math.log(false_pass) else "undecided"


def overall(findings: Sequence[Finding]) -> Verdict:
    """Returns the worst verdict of any task."""
    return _worst([finding.verdict for finding in findings])


def _worst(verdicts: Sequence[Verdict]) -> Verdict:
    order: list[Verdict] = ["refuse", "undecided", "untested", "pass"]
    return min(verdicts, key=order.index, default="undecided")


def best_of[V](rollouts: Iterable[tuple[V, int, int]]) -> V | None:
    """Returns the best version, from (version, successes, episodes) with the oldest version first.

    The best is the oldest that is not clearly behind another, so that small losses cannot add up.
    It is rolled out again beside each candidate, so one lucky score cannot block later versions.
    """
    totals: dict[V, Score] = {}
    for version, successes, episodes in rollouts:
        totals[version] = pooled([totals.get(version, Score(0, 0)), Score(successes, episodes)])
    if not totals:
        return None
    top = max(totals.values(), key=lambda score: score.interval[0])
    return next(version for version, score in totals.items() if not _is_behind(score, top))


def _is_behind(score: Score, other: Score) -> bool:
    rate = pooled([score, other]).rate
    std = math.sqrt(rate * (1 - rate) * (1 / score.episodes + 1 / other.episodes))
    return other.rate - score.rate > _CLEAR_LEAD * std


def _finding(task: str, verdict: Verdict, seen: Mapping[Role, Sequence[bool]]) -> Finding:
    candidate, current, best = (_rate(seen.get(role, ())) for role in get_args(Role))
    counts = {role: [sum(each), len(each)] for role, each in seen.items() if each}
    episodes = len(seen["candidate"])
    return Finding(task, "rollouts", verdict, episodes, candidate, current, best, counts=counts)


def _rate(successes: Sequence[bool]) -> float | None:
    return sum(successes) / len(successes) if successes else None


def _wins_losses_ties(first: Sequence[bool], second: Sequence[bool]) -> tuple[int, int, int]:
    """Compares outcomes on the start states from which both versions ran."""
    leads = [a - b for a, b in zip(first, second, strict=False)]
    return leads.count(1), leads.count(-1), leads.count(0)


def _for_luck(successes: Sequence[bool], rate: float) -> float:
    """The log-likelihood ratio of succeeding only by luck, against succeeding at `rate`."""
    failures, luck = len(successes) - sum(successes), _BY_LUCK * rate
    return sum(successes) * math.log(_BY_LUCK) + failures * math.log((1 - luck) / (1 - rate))


def _log_likelihood(wins: int, losses: int, ties: int, drop: float) -> float:
    """The greatest log-likelihood of the counts, given that P(loss) - P(win) = drop.

    With p = P(win), setting the derivative to zero leaves a quadratic in p. Maximising over p is
    what lets the test stop early when the two versions mostly agree.
    """
    if not (total := wins + losses + ties):
        return 0.0
    linear = drop * (3 * wins + losses + 2 * ties) - wins - losses
    p = (math.sqrt(linear**2 + 8 * total * wins * drop * (1 - drop)) - linear) / (4 * total)
    shares = ((wins, p), (losses, p + drop), (ties, 1 - 2 * p - drop))
    return sum(count * math.log(share) for count, share in shares if count)
