"""SmolVLA's CPU preset learns three tasks in turn with a 10% memory, and with none."""

import functools
from collections.abc import Sequence
from statistics import mean

from harness import Journal, Row
from robot_cl import workflows
from vla_parts.common import CAMERAS, ROLLOUTS, TASKS, successes, timed_learn

DEMONSTRATIONS = 800
METHODS = {"replay": ["method.keeper.share=0.1"], "sequential": []}


def run(seed: int, journal: Journal) -> Row:
    common = {"workspace": journal.folder / "workspace", "seed": seed, "workers": journal.workers}

    def record(task: str) -> int:
        return len(
            workflows.record(task, episodes=DEMONSTRATIONS, overrides=CAMERAS, **common).episodes
        )

    def version(method: str, place: int) -> str:
        return f"{method}-{place}" if place else "first"

    def score(task: str, name: str, instruction: str | None = None) -> int:
        work = functools.partial(
            successes, task, name, instruction=instruction, overrides=CAMERAS, **common
        )
        return journal.once(f"eval {name} {task} {instruction}", work)

    row: Row = {"tasks": TASKS, "demonstrations": DEMONSTRATIONS, "rollouts": ROLLOUTS}
    row["workers"], row["learn"] = journal.workers, {}
    for method, overrides in METHODS.items():
        row[method] = []
        for place, task in enumerate(TASKS):
            journal.once(f"record {task}", functools.partial(record, task))
            name, parent = version(method, place), version(method, place - 1) if place else None
            learn = functools.partial(
                timed_learn,
                task,
                policy="smolvla_cpu",
                method=method,
                name=name,
                parent=parent,
                overrides=overrides,
                **common,
            )
            row["learn"][name] = journal.once(f"learn {name}", learn)
            row[method].append([score(each, name) for each in TASKS[: place + 1]])

    said = {task.name: task.instruction for task in workflows.tasks().tasks}
    last = version("replay", len(TASKS) - 1)
    row["wrong_instruction"] = [
        score(task, last, said[TASKS[n - 1]]) for n, task in enumerate(TASKS)
    ]
    return row


def _nbt(matrix: Sequence[Sequence[int]]) -> float:
    """LIBERO's negative backward transfer, but not diluted by the last task's zero."""
    return mean(
        mean(matrix[task][task] - later[task] for later in matrix[task + 1 :]) / ROLLOUTS
        for task in range(len(matrix) - 1)
    )


def figures(rows: Sequence[Row]) -> dict[str, float]:
    return {
        "vla_final_mean": mean(mean(row["replay"][-1]) / ROLLOUTS for row in rows),
        "vla_nbt": mean(_nbt(row["replay"]) for row in rows),
        "vla_sequential_final_mean": mean(mean(row["sequential"][-1]) / ROLLOUTS for row in rows),
        "vla_sequential_nbt": mean(_nbt(row["sequential"]) for row in rows),
        "vla_wrong_instruction": max(max(row["wrong_instruction"]) / ROLLOUTS for row in rows),
        "vla_minutes_a_task": max(t["wall_s"] / 60 for row in rows for t in row["learn"].values()),
    }
