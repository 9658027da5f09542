"""The `eval` verb."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError, Task, check_count, check_range
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.rollouts import Attempt, roll_out, start_seed
from robot_cl.workflows._rigs import (
    check_fits,
    is_simulator,
    policy_maker,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._text import table, with_interval
from robot_cl.workflows._workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskScore:
    successes: int
    episodes: int
    interval: tuple[float, float]
    """Wilson's, at 95%."""


@dataclass(frozen=True)
class Evaluation:
    version: str
    tasks: dict[str, TaskScore]

    def __str__(self) -> str:
        rows = [
            (name, f"{s.successes}/{s.episodes}", with_interval(Score(s.successes, s.episodes)))
            for name, s in self.tasks.items()
        ]
        return table((f"{self.version} on", "successes", "rate (95% interval)"), rows)


def eval(
    task: str | Sequence[str] | None = None,
    *,
    version: str | None = None,
    episodes: int = 100,
    instruction: str | None = None,
    inference_s: float = 0.0,
    robot: str = "sim",
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Measures closed-loop success in simulation, from start states that training never uses.

    Args:
        task: A task's name or YAML file, or [a,b,...]. By default, all that the version learned.
        version: By default, the current one.
        episodes: Rollouts for each task.
        instruction: Say this instead of the task's own instruction. The goal stays the same.
        inference_s: Simulated seconds that each answer takes, while the world moves on.
        robot: A simulator config's name (sim, sim_desk, sim_randomized) or YAML file.
        device: Where a LeRobot policy runs. auto takes cuda, else mps, else cpu.
        overrides: Hydra overrides, such as robot.randomize.lights=0.3.
    """
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    check_range("inference_s", inference_s, 0, 3600)
    opened = Workspace(workspace)
    asked = [
        opened.task(name, instruction) for name in ([task] if isinstance(task, str) else task or ())
    ]
    chosen = opened.versions.get(version)
    tasks = _judged(asked or [opened.task(name, instruction) for name in chosen.tasks])
    tasks = [with_time_for(each, chosen) for each in tasks]
    workers = rollout_workers(opened.versions, [chosen], workers)
    part = config.compose(overrides, robot=robot)["robot"]
    if not is_simulator(part):
        raise InputError(
            f"eval needs a simulator to judge success. Use `robot-cl run robot={robot}`."
        )
    check_fits(part, chosen.spec)

    policy = policy_maker(opened.versions, chosen, device)
    rig = replace(rig_for(part), policy=policy, inference_s=inference_s)
    work = [(rig, [eval_attempt(each, seed, n) for n in range(episodes)]) for each in tasks]
    scores = {}
    for each, outcomes in zip(
        tasks, roll_out(work, f"Evaluating {chosen.name}", workers), strict=True
    ):
        score = Score(sum(bool(outcome.success) for outcome in outcomes), episodes)
        scores[each.name] = TaskScore(score.successes, score.episodes, score.interval)
    return Evaluation(chosen.name, scores)


def eval_attempt(task: Task, seed: int, number: int) -> Attempt:
    """Tasks that share a scene get the same start states, so only the instruction differs."""
    return Attempt(task, start_seed("eval", seed, number), number)


def _judged(tasks: Sequence[Task]) -> list[Task]:
    if real := [task.name for task in tasks if not task.simulated]:
        message = (
            f"No simulator can judge {', '.join(real)}. Try it with `robot-cl run`, and label the "
            "episodes with `robot-cl episodes`."
        )
        if len(real) == len(tasks):
            raise InputError(message)
        _log.warning("%s", message)
    return [task for task in tasks if task.simulated]
