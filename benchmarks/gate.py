"""The gate's error rates on simulated outcomes over ten tasks, beside a fixed-sample rule.

The two versions succeed independently of each other. That is the hardest case: on real paired
start states they tend to fail together, which leaves less noise.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

import harness
from robot_cl.evaluate.gate import Gate, overall

TASKS = 10
TRIALS = 1000
SUCCESS_RATES = (0.5, 0.7, 0.9, 0.98)
DROPS = {"equal": 0.0, "drop_10": 0.1, "drop_20": 0.2}
FIXED_PAIRS = 100


def trial(rng: np.random.Generator, rate: float, drop: float) -> Counter[str]:
    rates = {str(task): (rate - drop * (task == 0), rate) for task in range(TASKS)}

    def sample(tasks: Sequence[str], numbers: range) -> dict[str, list[tuple[bool, bool]]]:
        return {task: (rng.random((len(numbers), 2)) < rates[task]).tolist() for task in tasks}

    findings = Gate().by_rollouts(list(rates), sample)
    # The usual rule: a fixed number of rollouts, and refusal if any task falls by over 10 points.
    candidate, current = rng.binomial(FIXED_PAIRS, list(rates.values())).T
    return Counter(
        {
            overall(findings): 1,
            "pairs": sum(finding.episodes for finding in findings),
            "fixed_refuse": int((current - candidate).max() > FIXED_PAIRS / 10),
        }
    )


def run(seed: int) -> harness.Row:
    rng = np.random.default_rng(seed)
    counts = {
        f"{case}@{rate}": sum((trial(rng, rate, drop) for _ in range(TRIALS)), Counter())
        for case, drop in DROPS.items()
        for rate in SUCCESS_RATES
    }
    return {"trials": TRIALS, "counts": counts}


def figures(rows: Sequence[harness.Row]) -> dict[str, float]:
    def shares(case: str, key: str) -> list[float]:
        trials = sum(row["trials"] for row in rows)
        return [
            sum(row["counts"][f"{case}@{rate}"].get(key, 0) for row in rows) / trials
            for rate in SUCCESS_RATES
        ]

    pairs = zip(SUCCESS_RATES, shares("equal", "pairs"), strict=True)
    return {
        "equal_passed_worst": min(shares("equal", "pass")),
        "drop_20_refused_worst": min(shares("drop_20", "refuse")),
        "drop_10_refused_worst": min(shares("drop_10", "refuse")),
        "fixed_rule_equal_passed_worst": 1 - max(shares("equal", "fixed_refuse")),
        "fixed_rule_drop_20_refused_worst": min(shares("drop_20", "fixed_refuse")),
        **{f"pairs_a_task_at_{100 * rate:.0f}": total / TASKS for rate, total in pairs},
    }


if __name__ == "__main__":
    harness.main("gate", __doc__, run, figures, full_seeds=range(3))
