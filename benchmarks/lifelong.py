"""Continual-learning methods side by side: on one suite, on each suite, and over ten tasks."""

from collections.abc import Callable, Sequence

import harness
from harness import Row
from lifelong_parts import cost, lives, metrics
from lifelong_parts.lives import DEFAULT, SHIFT

SEEDS = range(3)
BASELINES = [DEFAULT, "sequential", "multitask"]
METHODS = [
    *BASELINES,
    *("balanced", "uniform", "reservoir", "wmar", "perpr", "mir", "far", "fading", "derpp", "esr"),
    *("ewc", "zscl", "packnet", "conpet", "tame"),
]
SUITES = [f"{s} {m}" for s in ("spatial", "object", "long", "metaworld") for m in BASELINES]
SUITES += ["long balanced", "long conpet"]  # To tell why the default does badly there.
DISTILLED = "method.distil=1"
TEN = [
    *(DEFAULT, "multitask", "conpet", f"{DEFAULT} memory=0.02"),
    *(f"{method} {SHIFT}=0" for method in (f"balanced {DISTILLED}", "multitask")),
]
CONTENDERS = ["balanced", "mir", "far", "derpp", "zscl_replay"]
TUNING = [
    # For the default. With a tenth of the frames, they are all near 100%.
    *(f"goal {words} memory=0.02" for words in CONTENDERS),
    *(f"goal {method} {DISTILLED} memory=0.02" for method in ("balanced", "derpp")),
    *(f"object {words} memory=0.02" for words in ("balanced", f"balanced {DISTILLED}")),
    *(f"hard {words}" for words in (f"balanced {DISTILLED}", DEFAULT)),
    *(f"goal ewc method.losses.ewc.weight={weight}" for weight in (100, 10_000)),
    *(f"goal ewc_replay method.losses.ewc.weight={weight} memory=0.02" for weight in (1, 100)),
    *(f"goal conpet method.structure.rank={rank}" for rank in (16, 48)),
]


def study(
    run: Callable[..., Row], cases: Sequence[str], seeds: Sequence[int] = SEEDS
) -> harness.Study:
    """Part of a study does not print its figures under the whole one's names."""

    def figures(rows: Sequence[Row]) -> dict[str, float]:
        whole = len(rows) == len(seeds) * len(cases)
        found = lives.table(run.__name__ + "_partial" * (not whole), rows)
        return found | lives.headline(rows) if whole and run is lives.ten else found

    return harness.Study(run, figures, seeds, cases)


STUDIES = {
    "metrics": harness.Study(metrics.run, metrics.figures),
    "short": study(lives.short, [DEFAULT], ()),
    "tuning": study(lives.tuning, TUNING, [100]),
    "methods": study(lives.methods, METHODS),
    "suites": study(lives.suites, SUITES, [0]),
    "ten": study(lives.ten, TEN),
    "cost": harness.Study(cost.run, cost.figures, SEEDS),
}

if __name__ == "__main__":
    harness.main_of_studies("lifelong", __doc__, STUDIES, short=2)
