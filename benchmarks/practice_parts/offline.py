"""Three tasks in a row from a store in which half the episodes fail, and few have a label."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness import Journal, Row
from practice_parts.common import CURVE_ROLLOUTS, DEMONSTRATIONS, column, success
from robot_cl import config, workflows
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import EpisodeStore, Origin
from robot_cl.workspace.workspace import Workspace
from teach_parts.common import with_interval

TASKS = [*DEMONSTRATIONS]
EACH, LABELLED = 50, 20
"""Successes and as many failures of each task, and how many of those keep their label."""
_TRIED = 25
WAYS = {
    "clone_everything": {"method": "self_imitation"},
    "offline": {},
    "offline_without_dual": {"method": "self_imitation"},
}
"""Dual cloning trains two policies more, so the last has the baseline's number of updates."""
_EVERY_STEP_ALIKE = [
    f"method.experience.{setting}"
    for setting in ("slack=1000", "discount=1", "half_life=1e12", "share=0.99")
]


def run(seed: int, journal: Journal) -> Row:
    keys = {"seed": seed, "workers": journal.workers, "workspace": journal.folder / "mixed"}
    truth = journal.once("store", lambda: _mixed_store(keys))
    critic = journal.once("critic", lambda: workflows.critic(TASKS, **keys).version)
    labels = {e.id: e.labels for e in EpisodeStore(keys["workspace"]).episodes()}
    row = {"labels_right": np.mean([labels[i].outcome == true for i, true in truth.items()])}

    def learned(way: str) -> float:
        shutil.rmtree(copy := journal.folder / way, ignore_errors=True)
        own = keys | {"workspace": Path(shutil.copytree(keys["workspace"], copy))}
        overrides, store = ["practice.rollouts=1"], EpisodeStore(copy)
        if way == "clone_everything":
            overrides += _EVERY_STEP_ALIKE
            for episode in store.episodes():
                store.relabel(episode, success=True)
        version = workflows.practice(
            TASKS, episodes=0, critic=critic, gate=False, overrides=overrides, **WAYS[way], **own
        ).version
        return float(np.mean([success(task, version, own, CURVE_ROLLOUTS) for task in TASKS]))

    return row | {way: journal.once(way, lambda way=way: learned(way)) for way in WAYS}


def _mixed_store(keys: Row) -> dict[str, bool]:
    """Returns what really became of the episodes without a label, which run to the time limit.

    The successes are a scripted teacher's, kept without its advice. The failures are those of a
    version that has learned from the few demonstrations alone.
    """
    shutil.rmtree(keys["workspace"], ignore_errors=True)
    for task, count in DEMONSTRATIONS.items():
        workflows.record(task, episodes=count, **keys)
    weak = workflows.learn(
        policy="small", method="multitask", steps=300, name="weak", gate=False, **keys
    ).version
    workflows.promote(
        workflows.learn(TASKS[0], gate=False, **keys).version, workspace=keys["workspace"]
    )
    opened, parts = Workspace(keys["workspace"]), config.compose(robot="sim", teacher="scripted")
    plain, truth = rollout_config(parts["robot"]), {}
    policy = policy_maker(opened.versions, opened.versions.get(weak))
    rollouts = {
        True: replace(plain, teacher=parts["teacher"]),
        False: replace(plain, policy=policy),
    }
    for task, (wanted, rollout) in itertools.product(map(opened.task, TASKS), rollouts.items()):
        seeds = (start_seed("mixed", keys["seed"], wanted, n) for n in itertools.count())
        fitting: list[int] = []
        while len(fitting) < EACH:
            tried = [Attempt(task, seed) for seed in itertools.islice(seeds, _TRIED)]
            [outcomes] = roll_out([(rollout, tried)], "Trying", keys["workers"])
            fitting += [a.seed for a, o in zip(tried, outcomes, strict=True) if o.success == wanted]
        attempts = [
            Attempt(task, seed, 2 * n + wanted, origin={"held_out": False}, linger_s=linger_s)
            for n, seed in enumerate(fitting[:EACH])
            for linger_s in [0.7 if n < LABELLED // 2 else task.time_limit_s]
        ]
        recording = with_recording(opened, rollout, parts["robot"], Origin("rollout", task.name))
        [outcomes] = roll_out([(recording, attempts)], "Recording", keys["workers"])
        for outcome in outcomes[LABELLED // 2 :]:
            opened.store.relabel(opened.store.get(outcome.episode_id), success=None)
            truth[outcome.episode_id] = outcome.success
    return truth


def figures(rows: Sequence[Row]) -> dict[str, float]:
    figures = with_interval("offline_labels_right", column(rows, "labels_right"))
    for way in WAYS:
        figures |= with_interval(f"success_{way}", column(rows, way))
    for way in [*WAYS][1:]:
        gains = column(rows, way) - column(rows, "clone_everything")
        figures |= with_interval(f"{way}_gain_over_cloning", gains)
    return figures
