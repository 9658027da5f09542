"""200 episodes of practice, beside the same updates with none; and how well the critic judges."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness import WORK, Journal, Row
from practice_parts.common import (
    CURVE_ROLLOUTS,
    DEMONSTRATIONS,
    EARLIER,
    EPISODES,
    GOAL,
    column,
    fresh_start,
    practise,
    recorded,
    stages,
    success,
)
from robot_cl import config, workflows
from robot_cl.learn.loading import policy_maker
from robot_cl.reward.judging import detector_maker, load_critic
from robot_cl.reward.reading import read
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Origin
from robot_cl.workspace.versions import CRITIC
from robot_cl.workspace.workspace import Workspace
from teach_parts.common import with_interval

JUDGED = 50
"""Held-out episodes by each of the first and the last version."""


def run(seed: int, journal: Journal) -> Row:
    task = journal.case
    row = journal.once("practice", lambda: _practise(task, fresh_start(seed, journal, "practice")))
    control = journal.once(
        "control", lambda: _control(task, row, fresh_start(seed, journal, "none"))
    )
    return row | control


def _practise(task: str, keys: Row) -> Row:
    began = time.monotonic()
    done = practise(task, keys)
    minutes, versions = (time.monotonic() - began) / 60, Workspace(keys["workspace"]).versions
    _, *middle, (_, last) = stages(done)
    before, after = (success(task, version, keys) for version in ("v1", last))
    points = [(count, success(task, version, keys, CURVE_ROLLOUTS)) for count, version in middle]
    fooled = done.fooled if done else None
    return {
        "minutes": minutes,
        "workers": keys["workers"],
        "before": before,
        "after": after,
        "points": [(0, before), *points, (EPISODES, after)],
        "earlier_before": success(EARLIER, "v1", keys),
        "earlier_after": success(EARLIER, last, keys),
        "verdict": done.gate.verdict if done else "stopped",
        "rounds": len(done.versions) if done else 0,
        "round_steps": versions.get(last).config["train"]["steps"],
        "called_done": fooled.episodes if fooled else 0,
        "fooled": fooled.successes if fooled else 0,
        **_held_out(task, versions.versions(CRITIC)[-1].name, ("v1", last), keys),
    }


def _held_out(task: str, name: str, versions: Sequence[str], keys: Row) -> Row:
    """The critic ends these episodes as in practice, so a verdict that comes early is wrong."""
    opened = Workspace(keys["workspace"])
    scratch = Workspace(opened.path.with_name("held_out"))
    critic, found = opened.versions.get(name, CRITIC), opened.task(task)
    robot, detector = (
        config.compose(robot="sim")["robot"],
        detector_maker(opened, critic, False, "cpu"),
    )
    work = []
    for version in versions:
        policy = policy_maker(opened.versions, opened.versions.get(version))
        rollout = with_recording(
            scratch, replace(rollout_config(robot), policy=policy), robot, Origin("rollout", task)
        )
        seeds = (start_seed("held out", keys["seed"], version, n) for n in range(JUDGED))
        work.append((rollout, [Attempt(found, seed, detector=detector) for seed in seeds]))
    outcomes = [each for some in roll_out(work, "Held out", keys["workers"]) for each in some]
    loaded = load_critic(opened, critic, "cpu")
    rule, verdicts, orders = critic.config["done"], [], []
    for each in outcomes:
        [reading] = read(loaded, scratch.store.get(each.episode_id), [found.instruction])
        verdicts.append((reading.done_at(**rule) is not None, each.success))
        if each.success:
            orders.append(reading.value_order(**rule))
    return {
        "true_done": verdicts.count((True, True)),
        "false_done": verdicts.count((True, False)),
        "missed_done": verdicts.count((False, True)),
        "true_failed": verdicts.count((False, False)),
        "value_order": float(np.mean(orders)),
    }


def _control(task: str, practised: Row, keys: Row) -> Row:
    longer = workflows.learn(task, gate=False, **keys).version
    recipe = config.compose(practice=None)["practice"].settings["recipes"]["small"]
    version = "v1"
    for number in range(1, practised["rounds"] + 1):
        version = workflows.learn(
            task,
            parent=version,
            method="self_imitation",
            steps=practised["round_steps"],
            gate=False,
            overrides=recipe,
            **keys | {"seed": keys["seed"] + number},
        ).version
    return {"longer": success(task, longer, keys), "no_new": success(task, version, keys)}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    def of(key: str) -> np.ndarray:
        return column(rows, key)

    _plot(rows, WORK / "practice.png")
    found, earlier = 2 * of("true_done"), of("earlier_after") - of("earlier_before")
    wrong = of("false_done") + of("missed_done")
    return {
        **with_interval("success_before", of("before")),
        **with_interval("success_trained_longer", of("longer")),
        **with_interval("success_after_200", of("after")),
        **with_interval("success_no_new_episodes", of("no_new")),
        **with_interval("gain_over_no_new_episodes", of("after") - of("no_new")),
        **{
            f"{task}_{key}": column(own, key).mean()
            for task in DEMONSTRATIONS
            if (own := [row for row in rows if row["case"] == task])
            for key in ("before", "no_new", "after")
        },
        **with_interval("done_f1", found, found + wrong),
        **{
            f"{task}_{key}": value
            for task in DEMONSTRATIONS
            if (own := np.array([row["case"] == task for row in rows])).any()
            for key, value in (
                ("done_f1", found[own].sum() / (found + wrong)[own].sum()),
                ("value_order", of("value_order")[own].mean()),
            )
        },
        **with_interval("value_order_correlation", of("value_order")),
        **with_interval("critic_fooled_in_practice", of("fooled"), of("called_done")),
        **with_interval("earlier_task_change", earlier),
        "earlier_task_worst_change": earlier.min(),
        "promoted": np.mean([row["verdict"] == "pass" for row in rows]),
        "runs_stopped": sum(row["verdict"] == "stopped" for row in rows),
        "run_minutes_worst": of("minutes").max(),
    }


def _plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    tasks = [*dict.fromkeys(row["case"] for row in rows)]
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        own = [row for row in rows if row["case"] == task]
        for label, color, some in (
            ("Alone", "C0", own),
            ("With a teacher", "C1", recorded("teacher", own)),
        ):
            for number, row in enumerate(some):
                episodes, rates = np.array(row["points"]).T
                axes.plot(
                    episodes, 100 * rates, color=color, marker=".", label="_" * number + label
                )
        none = 100 * column(own, "no_new")
        axes.plot([EPISODES + 8] * len(own), none, "x", color="grey", label="No new episodes")
        axes.axhline(100 * GOAL, color="grey", linewidth=0.8, linestyle="--")
        axes.set(title=task, ylim=(0, 100), xlabel="Episodes of practice")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Success, %")
    figure.axes[0].legend(loc="lower right", frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
