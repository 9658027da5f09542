"""Every scheduler on the published workload, beside the paper's claims and a solver's bound."""

import functools
from collections.abc import Sequence

from harness import Journal, Row
from robot_cl.parallel import run_jobs
from robot_cl.progress import progress_bar
from scheduler_parts import optimum
from scheduler_parts.workload import CONTENDERS, LOADS, SECONDS, draw, play, totals, trapezoid

_NARROW = (0.02, 0.02)
"""With these sigmas the table's times are all but exact, and there is little to learn."""
_WINDOWS, _WINDOW_S, _GAP_S, _WARM_UP_S = 5, 4, 2, 30
_OURS = ("dems", "dems_as_coded", "dems_a", "gems", "default")
_BASELINES = [name for name in CONTENDERS if name not in _OURS]


def run(seed: int, journal: Journal) -> Row:
    with progress_bar("The published workload", len(LOADS), "loads") as bar:
        jobs = [functools.partial(_simulate, load, seed) for load in LOADS]
        done = dict(
            zip(LOADS, run_jobs(jobs, journal.workers, lambda _: bar.update()), strict=True)
        )
    return {case: {load: done[load][case] for load in LOADS} for case in done["heavy_2"]}


def _simulate(load: str, seed: int) -> Row:
    usual, narrow = draw(load, range(SECONDS), seed), draw(load, range(SECONDS), seed, _NARROW)
    found: Row = {"windows": _against_the_bound(load, seed)}
    for case, drawn, trace, names in (
        ("steady", usual, None, CONTENDERS),
        ("varying", usual, trapezoid(), _OURS),
        ("narrow", narrow, None, _OURS),
    ):
        found[case] = {name: totals(drawn, play(CONTENDERS[name], drawn, trace)) for name in names}
    return found


def _against_the_bound(load: str, seed: int) -> dict[str, float]:
    """The gaps leave the edge idle between windows, so each is a problem of its own."""
    starts = [_WARM_UP_S + _GAP_S + k * (_WINDOW_S + _GAP_S) for k in range(_WINDOWS)]
    segments = [*range(_WARM_UP_S), *(s + k for s in starts for k in range(_WINDOW_S))]
    drawn = draw(load, segments, seed)
    windows = [[d for d in drawn if s <= d.job.arrival < s + _WINDOW_S] for s in starts]
    found = {"bound": round(sum(map(optimum.bound, windows)))}
    for name in ("dems", "default"):
        pairs = zip(drawn, play(CONTENDERS[name], drawn), strict=True)
        found[name] = round(sum(r.utility for d, r in pairs if d.job.arrival >= starts[0]))
    return found


def figures(rows: Sequence[Row]) -> dict[str, float]:
    """Sums are over the rows. DEMS is the better of its two orders, load by load."""

    def total(case: str, name: str, key: str, loads: Sequence[str] = (*LOADS,)) -> float:
        return sum(row[case][load][name][key] for row in rows for load in loads)

    def utility(case: str, name: str, load: str) -> float:
        return total(case, name, "utility", [load])

    shown = {}
    for case, suffix in (("steady", ""), ("varying", "_varying"), ("narrow", "_narrow")):
        dems = [max(utility(case, name, load) for name in _OURS[:2]) for load in LOADS]
        ours = [utility(case, "default", load) for load in LOADS]
        shown[f"utility_vs_dems{suffix}"] = sum(ours) / sum(dems)
        shown[f"utility_vs_dems{suffix}_min"] = min(a / b for a, b in zip(ours, dems, strict=True))
    for name, prefix in (("default", ""), ("dems", "dems_")):
        sums = [
            [sum(r["windows"][load][k] for r in rows) for k in (name, "bound")] for load in LOADS
        ]
        shown[f"{prefix}utility_vs_optimum"] = sum(a for a, _ in sums) / sum(b for _, b in sums)
        shown[f"{prefix}utility_vs_optimum_min"] = min(a / b for a, b in sums)

    def share(name: str, load: str) -> float:
        return total("steady", name, "on_time", [load]) / total("steady", name, "jobs", [load])

    shown["dems_completed_min"] = min(share("dems", load) for load in LOADS)
    shown["dems_completed_max"] = max(share("dems", load) for load in LOADS)
    shown["dems_vs_baselines_max"] = max(
        utility("steady", "dems", load) / utility("steady", name, load)
        for load in LOADS
        for name in _BASELINES
    )
    shown["adaptation_gain_max"] = max(
        utility("varying", "dems_a", load) / utility("varying", "dems", load) - 1 for load in LOADS
    )
    for case in ("steady", "varying", "narrow"):
        for name in ("gems", "default"):
            shown[f"{name}_qoe_gain_{case}"] = (
                total(case, name, "qoe") / total(case, "dems", "qoe") - 1
            )
    for load in LOADS:
        for name in CONTENDERS:
            shown[f"{load}_{name}_completed"] = share(name, load)
            shown[f"{load}_{name}_utility"] = utility("steady", name, load) / len(rows)
    return shown
