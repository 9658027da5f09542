"""Runs of `bench` as rows, and their figures."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from harness import Journal, Row, commit
from robot_cl import workflows
from robot_cl.bench.result import Benched, BenchMethod, BenchRun, summed_up
from robot_cl.evaluate.aggregates import Estimate
from robot_cl.evaluate.metrics import Score
from teach_parts.common import with_interval

DEFAULT, MEMORY = "replay", 0.1
SHIFT = "train.augment.shift"
SHIFTED = f"{SHIFT}=0.03"
"""For every method, as in LIBERO. Without it, none learns to stack well."""


def benched(suite: str, words: str, seed: int, journal: Journal, **keys: object) -> Benched:
    """`words` are a method, and then any overrides or memory=."""
    method, *overrides = words.split()
    for word in [word for word in overrides if word.startswith("memory=")]:
        keys["memory"] = float(word.removeprefix("memory="))
        overrides.remove(word)
    overrides += [] if SHIFT in words else [SHIFTED]
    keys = {"memory": MEMORY, "singles": False, "recovery": False, "checkpoints": 1} | keys
    # Rows of one commit share demonstrations and trainings.
    shared = journal.folder.with_name(f"lifelong-{commit()}")
    place = {"workspace": keys.pop("workspace", shared), "workers": journal.workers}
    return workflows.bench(
        suite,
        policy="small",
        method=method,
        seed=seed,
        seeds=1,
        overrides=overrides,
        **keys | place,
    )


def live(suite: str, words: str, seed: int, journal: Journal, **keys: object) -> Row:
    result = benched(suite, words, seed, journal, **keys)
    [method] = result.methods.values()
    run = dataclasses.asdict(method.runs[0])
    return {"rollouts": result.rollouts, "run": run | {"cpu_s": np.round(run["cpu_s"], 1).tolist()}}


def tuning(seed: int, journal: Journal) -> Row:
    suite, _, words = journal.case.partition(" ")
    path = str(Path(__file__).with_name(f"{suite}_tuning.yaml"))
    if suite == "hard":  # Its hard task comes first, to be forgotten.
        return live(path, words, seed, journal, order=0)
    return live(path, f"{words} {SHIFT}=0", seed, journal)


def methods(seed: int, journal: Journal) -> Row:
    """The single-task policies are the same for every method, so one row of a seed has them."""
    singles = journal.case == "sequential"
    return live("goal", journal.case, seed, journal, singles=singles, recovery=True, checkpoints=10)


def suites(seed: int, journal: Journal) -> Row:
    suite, _, method = journal.case.partition(" ")
    return live(suite, method, seed, journal)


def ten(seed: int, journal: Journal) -> Row:
    return live("goal", journal.case, seed, journal, tasks=10)


def short(seed: int, journal: Journal) -> Row:
    return live("goal", journal.case, seed, journal, tasks=3, workspace=journal.folder)


def by_case(rows: Sequence[Row]) -> dict[str, BenchMethod]:
    singles = {row["seed"]: row["run"]["singles"] for row in rows if row["run"]["singles"]}
    runs: dict[str, list[BenchRun]] = {}
    for row in sorted(rows, key=lambda row: row["seed"]):
        run = BenchRun(**row["run"] | {"singles": singles.get(row["seed"], [])})
        runs.setdefault(re.sub(r"\W+", "_", row["case"]), []).append(run)
    return {case: summed_up(some) for case, some in runs.items()}


def open_workers(estimates: Mapping[str, Estimate | None]) -> dict[str, float]:
    figures = {}
    for name, each in estimates.items():
        if each is not None:
            figures[name] = each.value
            figures |= dict(zip((f"{name}_low", f"{name}_high"), each.interval or (), strict=False))
    return figures


def table(prefix: str, rows: Sequence[Row]) -> dict[str, float]:
    figures = {}
    for case, method in by_case(rows).items():
        # Only the study of methods pays for the curves that these two are made of.
        of_curves = ("fwt", "auc") if prefix.startswith("methods") else ()
        names = ("final", "iqm", "just_learned", "nbt", *of_curves)
        own = open_workers({name: getattr(method, name) for name in names})
        own |= {name: value for name, value in method.lifelong.items() if value is not None}
        if len(method.runs) == 1:  # There are no seeds to resample.
            count = rows[0]["rollouts"] * len(method.runs[0].tasks)
            wilson = Score(round(own["final"] * count), count).interval
            own["final_low"], own["final_high"] = wilson
        own["cpu_s"] = method.cpu_s
        own["memory_frames"] = max(run.memory_frames for run in method.runs)
        own["model_mb"] = max(run.model_bytes for run in method.runs) / 1e6
        if forgetful := [run.recovery_steps for run in method.runs if run.forgotten]:
            recovered = [steps for steps in forgetful if steps is not None]
            own |= {"runs_that_forgot": len(forgetful), "runs_that_recovered": len(recovered)}
            own |= {"recovery_steps": float(np.mean(recovered))} if recovered else {}
        figures |= {f"{prefix}_{case}_{name}": value for name, value in own.items()}
    return figures


def headline(rows: Sequence[Row]) -> dict[str, float]:
    """The targets, which are for the default method on ten tasks."""
    cases = by_case(rows)
    default, joint = cases[DEFAULT], cases["multitask"]
    finals = (np.array([np.mean(run.matrix[-1]) for run in each.runs]) for each in (default, joint))
    costs = np.array([run.cpu_s for run in default.runs])
    return {
        **open_workers({"just_learned": default.just_learned, "nbt_default": default.nbt}),
        **with_interval("final_vs_multitask", *finals),
        **with_interval("tenth_vs_second_minutes_apart", costs[:, 9], costs[:, 1]),
    }
