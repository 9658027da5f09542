"""`small_teleop` on three tasks in turn, beside ACT on each task alone."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, quantiles

import torch

from harness import Journal, Row
from robot_cl import workflows
from robot_cl.parallel import core_count
from vla_parts.common import ROLLOUTS, TASKS, seconds_a_step, successes, timed_learn, training

DEMONSTRATIONS = 50
PEERS = {
    "act": ["train.skip_idle=false"],
    # ACT as shipped takes few steps in this time, so it also runs shrunk, with our data handling.
    "act_tuned": [
        "policy.image_size=64", "policy.relative_actions=true", "policy.horizon_s=1.2",
        "policy.replan_s=0.4", "+policy.config.dim_model=128", "+policy.config.dim_feedforward=256",
        "+policy.config.n_encoder_layers=2", "+policy.config.use_vae=false", "train.tune=expert",
        "train.skip_idle=true", "train.batch_size=32", "train.max_frames=5000",
        "method.update.learning_rate=0.001",
    ],
}  # fmt: skip


def run(seed: int, journal: Journal) -> Row:
    folder, common = journal.folder, {"seed": seed, "workers": journal.workers}
    torch.set_num_threads(core_count(journal.workers))

    def score(task: str, version: str, workspace: Path) -> int:
        work = functools.partial(
            successes, task, version, robot="sim_desk", workspace=workspace, **common
        )
        return journal.once(f"eval {version} {task}", work)

    def record(task: str) -> list[float]:
        stored = workflows.record(
            task,
            episodes=DEMONSTRATIONS,
            teacher="humanlike",
            robot="sim_desk",
            workspace=folder / "recorded",
            **common,
        )
        data = folder / f"{task}.lerobot"
        workflows.export(
            "lerobot", data, task=task, demonstrations_only=True, workspace=folder / "recorded"
        )
        for workspace in ("all", task):
            workflows.import_(data, task=task, workspace=folder / workspace)
        return [round(s, 1) for s in quantiles([e.steps / 30 for e in stored.episodes], n=4)]

    row: Row = {"tasks": TASKS, "rollouts": ROLLOUTS, "workers": journal.workers, "learn": {}}
    row["quartiles_s"] = [journal.once(f"record {t}", functools.partial(record, t)) for t in TASKS]
    for place, task in enumerate(TASKS):
        parent = TASKS[place - 1] if place else None
        learn = functools.partial(
            timed_learn,
            task,
            policy="small_teleop",
            name=task,
            parent=parent,
            workspace=folder / "all",
            **common,
        )
        row["learn"][task] = journal.once(f"learn {task}", learn)
    row["ours"] = [score(task, TASKS[-1], folder / "all") for task in TASKS]

    # All of our time, loading included, goes to the peer's steps alone.
    budget_s = max(each["cpu_s"] for each in row["learn"].values())
    for peer, overrides in PEERS.items():
        step_s = journal.once(
            f"time {peer}", functools.partial(_step_s, folder / TASKS[0], overrides)
        )
        steps = row[f"{peer}_steps"] = round(budget_s / step_s)
        row[peer] = []
        for task in TASKS:
            learn = functools.partial(
                timed_learn,
                task,
                policy="act",
                name=peer,
                steps=steps,
                overrides=overrides,
                workspace=folder / task,
                **common,
            )
            row["learn"][f"{peer} {task}"] = journal.once(f"learn {peer} {task}", learn)
            row[peer].append(score(task, peer, folder / task))
    return row


def _step_s(workspace: Path, overrides: Sequence[str]) -> float:
    with training(workspace, "act", overrides) as (_, _, trainer):
        return seconds_a_step(trainer.step, 2, 5, time.process_time)


def figures(rows: Sequence[Row]) -> dict[str, float]:
    names = {"ours": "final_mean", "act": "act_mean", "act_tuned": "act_tuned_mean"}
    return {
        f"humanlike_{name}": mean(mean(row[key]) / ROLLOUTS for row in rows)
        for key, name in names.items()
    }
