"""The gate's error rates on simulated outcomes, beside a fixed-sample rule.

Versions succeed independently of each other. That is the hardest case: on real paired start
states they tend to fail together, which leaves less noise.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

import harness
from robot_cl.gate.sprt import Finding, Gate, Role, best_of, overall

TASKS = 10
TRIALS = 1000
SUCCESS_RATES = (0.5, 0.7, 0.9, 0.98)
DROPS = {"equal": 0.0, "drop_10": 0.1, "drop_20": 0.2}
FIXED_PAIRS = 100
LIVES, PROMOTIONS = 200, 30
LOSSES = (0.02, 0.04, 0.08)
SLIDE = 0.2 - 1e-9
RISE = (0.04, 5)
"""A life that first rises gains so much in each of so many versions."""

Next = Callable[[int, float, float], float]
"""Gives a candidate's rate from its number, the current version's rate and the first one's."""


def judged(rng: np.random.Generator, rates: Sequence[Mapping[Role, float]]) -> list[Finding]:
    """Takes each task's true rates."""

    def sample(cells: Sequence[tuple[str, Role, range]]) -> list[list[bool]]:
        return [(rng.random(len(at)) < rates[int(task)][role]).tolist() for task, role, at in cells]

    rivals = {str(t): [role for role in r if role != "candidate"] for t, r in enumerate(rates)}
    return Gate().by_rollouts(rivals, sample)


def trial(rng: np.random.Generator, rate: float, drop: float) -> Counter[str]:
    rates = [{"candidate": rate - drop * (task == 0), "current": rate} for task in range(TASKS)]
    findings = judged(rng, rates)
    # The usual rule: a fixed number of rollouts, and refusal if any task falls by over 10 points.
    candidate, current = rng.binomial(FIXED_PAIRS, [[*each.values()] for each in rates]).T
    return Counter(
        {
            overall(findings): 1,
            "pairs": sum(finding.episodes for finding in findings),
            "fixed_refuse": int((current - candidate).max() > FIXED_PAIRS / 10),
        }
    )


def life(
    rng: np.random.Generator, first: float, following: Next, tasks: int = 1, keeps_best: bool = True
) -> Counter[str]:
    """Offers the gate one candidate after another. All its tasks have the same rates."""
    promoted, counts = [first], Counter[str]()
    rollouts: list[list[tuple[int, int, int]]] = [[] for _ in range(tasks)]
    for number in range(1, PROMOTIONS + 2):
        rate, now = min(max(following(number, promoted[-1], first), 0), 1), len(promoted) - 1
        bests = [best_of(sorted(each)) if keeps_best else None for each in rollouts]
        rates = [
            {"candidate": rate, "current": promoted[now]}
            | ({} if best in (None, now) else {"best": promoted[best]})
            for best in bests
        ]
        findings = judged(rng, rates)
        if passed := overall(findings) == "pass":
            promoted.append(rate)
        for each, best, finding in zip(rollouts, bests, findings, strict=True):
            versions = {"candidate": now + 1, "current": now, "best": best}
            each += [
                (versions[role], *seen)
                for role, seen in finding.counts.items()
                if passed or role != "candidate"
            ]
        counts["slid"] |= max(promoted) - promoted[-1] >= SLIDE
    pairs = sum(finding.episodes for finding in findings)
    return counts + Counter(last_passed=int(passed), last_pairs=pairs)


def slides(loss: float) -> dict[str, Next]:
    """A refused candidate's successor may start from it, or from the current version again."""
    gain, versions = RISE
    return {
        "onwards": lambda number, current, first: first - loss * number,
        "retried": lambda number, current, first: current - loss,
        "risen": lambda number, current, first: current + (gain if number <= versions else -loss),
    }


def run(seed: int) -> harness.Row:
    rng = np.random.default_rng(seed)
    counts = {
        f"{case}@{rate}": sum((trial(rng, rate, drop) for _ in range(TRIALS)), Counter())
        for case, drop in DROPS.items()
        for rate in SUCCESS_RATES
    }

    def lives(*args: object, **keys: object) -> Counter[str]:
        return sum((life(rng, *args, **keys) for _ in range(LIVES)), Counter())

    for rate in SUCCESS_RATES:
        counts[f"level@{rate}"] = lives(rate, lambda number, current, first: first, TASKS)
        for loss in LOSSES:
            for kind, following in slides(loss).items():
                first = rate - math.prod(RISE) * (kind == "risen")
                counts[f"{kind}_{loss}@{rate}"] = lives(first, following)
            retried = slides(loss)["retried"]
            counts[f"unmarked_{loss}@{rate}"] = lives(rate, retried, keeps_best=False)
    return {"trials": TRIALS, "lives": LIVES, "counts": counts}


def figures(rows: Sequence[harness.Row]) -> dict[str, float]:
    def shares(case: str, key: str, of: str = "trials") -> list[float]:
        total = sum(row[of] for row in rows)
        return [
            sum(row["counts"][f"{case}@{rate}"].get(key, 0) for row in rows) / total
            for rate in SUCCESS_RATES
        ]

    def slid(*kinds: str) -> float:
        return max(max(shares(f"{k}_{loss}", "slid", "lives")) for k in kinds for loss in LOSSES)

    def by_rate(name: str, totals: Sequence[float]) -> dict[str, float]:
        pairs = zip(SUCCESS_RATES, totals, strict=True)
        return {f"{name}_at_{100 * rate:.0f}": total / TASKS for rate, total in pairs}

    return {
        "equal_passed_worst": min(shares("equal", "pass")),
        "drop_20_refused_worst": min(shares("drop_20", "refuse")),
        "drop_10_refused_worst": min(shares("drop_10", "refuse")),
        "fixed_rule_equal_passed_worst": 1 - max(shares("equal", "fixed_refuse")),
        "fixed_rule_drop_20_refused_worst": min(shares("drop_20", "fixed_refuse")),
        "slide_promoted": slid("onwards", "retried"),
        "slide_promoted_after_rise": slid("risen"),
        "slide_promoted_without_best": slid("unmarked"),
        "equal_passed_after_30_worst": min(shares("level", "last_passed", "lives")),
        **by_rate("pairs_a_task", shares("equal", "pairs")),
        **by_rate("starts_a_task_after_30", shares("level", "last_pairs", "lives")),
    }


if __name__ == "__main__":
    harness.main("gate", __doc__, run, figures, full_seeds=range(3))
