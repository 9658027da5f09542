"""Five two-step tasks of the `long` suite in turn, with all of `bench`'s training defaults."""

from collections.abc import Sequence

from harness import Journal, Row
from human_parts.common import success
from robot_cl import workflows


def run(seed: int, journal: Journal) -> Row:
    keys = {"workspace": journal.folder, "workers": journal.workers, "seed": seed, "seeds": 1}
    result = workflows.bench(
        "long", method="replay", singles=False, recovery=False, checkpoints=1, **keys
    )
    [life] = result.methods["replay"].runs
    return {
        "tasks": life.tasks,
        "rollouts": result.rollouts,
        "matrix": life.matrix,
        "cpu_s": [*map(round, life.cpu_s)],
    }


def figures(rows: Sequence[Row]) -> dict[str, float]:
    finals = [round(rate * row["rollouts"]) for row in rows for rate in row["matrix"][-1]]
    return success("long_final", sum(finals), len(finals) * rows[0]["rollouts"])
