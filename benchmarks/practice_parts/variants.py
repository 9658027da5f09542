"""The same practice with the true reward, with the residual learner, and with a teacher."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness import Journal, Row
from practice_parts.common import (
    CURVE_ROLLOUTS,
    EPISODES,
    ROLLOUTS,
    column,
    episodes_to_goal,
    fresh_start,
    practise,
    recorded,
    stages,
    success,
)
from robot_cl.store import EpisodeStore
from teach_parts.common import with_interval

_UNSCORED = "practice.rollouts=1"
"""The studies score its versions themselves."""


@dataclass(frozen=True)
class Variant:
    name: str
    method: str | None = None
    overrides: Sequence[str] = ()

    def run(self, seed: int, journal: Journal) -> Row:
        keys, overrides = fresh_start(seed, journal, self.name), [_UNSCORED, *self.overrides]
        done = practise(journal.case, keys, method=self.method, gate=False, overrides=overrides)
        return {
            "after": success(journal.case, done.version if done else "v1", keys),
            "stopped": not done,
        }

    def figures(self, rows: Sequence[Row]) -> dict[str, float]:
        figures = with_interval(f"success_{self.name}", column(rows, "after"))
        if usual := recorded("curve", rows):
            gains = column(rows, "after") - column(usual, "after")
            figures |= with_interval(f"{self.name}_over_default", gains)
        return figures


class WithTeacher:
    def run(self, seed: int, journal: Journal) -> Row:
        task, keys = journal.case, fresh_start(seed, journal, "teacher")
        done = practise(task, keys, teacher="scripted", gate=False, overrides=[_UNSCORED])
        points = []
        for count, version in stages(done):
            rollouts = CURVE_ROLLOUTS if 0 < count < EPISODES else ROLLOUTS  # As without one.
            points.append((count, success(task, version, keys, rollouts)))
        own = [e for e in EpisodeStore(keys["workspace"]).episodes() if e.origin.practice]
        taught = sum(len(steps) for episode in own for steps in episode.interventions())
        share = taught / max(sum(episode.steps for episode in own), 1)
        return {"points": points, "teacher_share": share, "stopped": not done}

    def figures(self, rows: Sequence[Row]) -> dict[str, float]:
        """A run that never reaches the goal counts as if its last episode had."""
        figures = with_interval(
            "success_with_teacher", np.array([r["points"][-1][1] for r in rows])
        )
        figures |= with_interval("teacher_share_of_steps", column(rows, "teacher_share"))
        needed = {}
        for name, some in (("with_teacher", rows), ("without_teacher", recorded("curve", rows))):
            if reached := [episodes_to_goal(row["points"]) for row in some]:
                needed[name] = np.array([EPISODES if n is None else n for n in reached], float)
                figures[f"runs_short_of_goal_{name}"] = reached.count(None)
                figures |= with_interval(f"episodes_{name}", needed[name])
        if len(needed) == 2:
            figures |= with_interval("episodes_with_teacher_vs_without", *needed.values())
        return figures


VARIANTS = {
    "teacher": WithTeacher(),
    "true_reward": Variant("true_reward", overrides=["practice.reward=simulator"]),
    "residual": Variant("residual", method="residual"),
}
