"""The `eval` verb."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError, Task, check_count, check_range
from robot_cl.evaluate.gate import Gate
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.rollouts import Attempt, roll_out, start_seed
from robot_cl.workflows._gating import GateReport
from robot_cl.workflows._rigs import (
    check_fits,
    is_simulator,
    policy_maker,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._text import table, with_interval
from robot_cl.workflows._trials import Trials
from robot_cl.workflows._twin import Agreement, agreement, recorded_starts
from robot_cl.workflows._workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_EPISODES, _ROBOT_EPISODES = 100, 20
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
    gate: GateReport | None = None
    """If two versions were compared on a robot."""
    promoted: bool = False
    agreement: Agreement | None = None
    """Of a twin with the robot."""

    @property
    def status(self) -> int:
        """The command's exit status."""
        return self.gate.status if self.gate else 0

    def __str__(self) -> str:
        rows = [
            (name, f"{s.successes}/{s.episodes}", with_interval(Score(s.successes, s.episodes)))
            for name, s in self.tasks.items()
        ]
        parts = [table((f"{self.version} on", "successes", "rate (95% interval)"), rows)]
        parts += [str(part) for part in (self.gate, self.agreement) if part is not None]
        if self.promoted:
            parts.append(f"{self.version} is promoted, and is now current.")
        elif self.gate is not None and self.gate.verdict == "undecided":
            parts.append("The gate is undecided. Repeat the command: its trials add up.")
        elif self.gate is not None and self.gate.verdict == "pass":
            parts.append(f"To use it: robot-cl promote version={self.version}")
        return "\n\n".join(parts)


def eval(
    task: str | Sequence[str] | None = None,
    *,
    version: str | None = None,
    episodes: int | None = None,
    instruction: str | None = None,
    inference_s: float = 0.0,
    robot: str = "sim",
    against: str | None = None,
    promote: bool = False,
    twin: bool = False,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Measures closed-loop success: in simulation from start states that training never uses, or
    on a robot, where you reset the scene and judge each episode.

    Args:
        task: A task's name or YAML file, or [a,b,...]. By default, all that the version learned.
        version: By default, the current one.
        episodes: Rollouts for each task and version. By default 100, or 20 on a robot.
        instruction: Say this instead of the task's own instruction. The goal stays the same.
        inference_s: Simulated seconds that each answer takes, while the world moves on.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file.
        against: On a robot, the version to alternate with for the gate. By default, the current.
        promote: On a robot, make the version current if the gate passes it.
        twin: Start from where the physical robot's episodes did, and compare with their ends.
        device: Where a LeRobot policy runs. auto takes cuda, else mps, else cpu.
        overrides: Hydra overrides, such as robot.randomize.lights=0.3.
    """
    if episodes is not None:
        check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    check_range("inference_s", inference_s, 0, 3600)
    opened = Workspace(workspace)
    asked = [
        opened.task(name, instruction) for name in ([task] if isinstance(task, str) else task or ())
    ]
    chosen = opened.versions.get(version)
    tasks = asked or [opened.task(name, instruction) for name in chosen.tasks]
    tasks = [with_time_for(each, chosen) for each in tasks]
    parts = config.compose(overrides, robot=robot, gate=None)
    part = parts["robot"]
    if not is_simulator(part) and not twin:
        trials = Trials(opened, chosen, against, part, Gate(**parts["gate"].settings))
        if inference_s:
            raise InputError("inference_s= is for a simulator. On a robot it takes what it takes.")
        if trials.against is None:
            alone = f"{chosen.name} has nothing to be compared with. For the gate, give against=."
            if promote:
                raise InputError(alone)
            _log.info("%s", alone)
        trials.run(tasks, episodes or _ROBOT_EPISODES, seed, device)
        report = trials.judge()
        passed = promote and report is not None and report.verdict == "pass"
        promoted = passed and opened.versions.promote_over(chosen.name, trials.against)
        scores = {each.name: _scored(trials.successes(each.name)) for each in tasks}
        return Evaluation(chosen.name, {n: s for n, s in scores.items() if s}, report, promoted)
    if against is not None or promote:
        raise InputError("against= and promote= are for a robot. In simulation, `learn` gates.")

    tasks = _judged(tasks)
    workers = rollout_workers(opened.versions, [chosen], workers)
    check_fits(part, chosen.spec)
    policy = policy_maker(opened.versions, chosen, device)
    rig = replace(rig_for(part), policy=policy, inference_s=inference_s)

    def attempts(each: Task) -> list[Attempt]:
        if twin:
            return recorded_starts(opened, each, part)[:episodes]
        return [eval_attempt(each, seed, n) for n in range(episodes or _EPISODES)]

    work = [(rig, attempts(each)) for each in tasks]
    results = zip(tasks, roll_out(work, f"Evaluating {chosen.name}", workers), strict=True)
    scores = {each.name: _scored([bool(o.success) for o in ran]) for each, ran in results}
    agreed = agreement(opened, tasks, part, workers, device) if twin else None
    return Evaluation(chosen.name, {n: s for n, s in scores.items() if s}, agreement=agreed)


def eval_attempt(task: Task, seed: int, number: int) -> Attempt:
    """Tasks that share a scene get the same start states, so only the instruction differs."""
    return Attempt(task, start_seed("eval", seed, number), number)


def _scored(successes: Sequence[bool]) -> TaskScore | None:
    if not successes:
        return None
    score = Score(sum(successes), len(successes))
    return TaskScore(score.successes, score.episodes, score.interval)


def _judged(tasks: Sequence[Task]) -> list[Task]:
    if real := [task.name for task in tasks if not task.simulated]:
        message = (
            f"No simulator can judge {', '.join(real)}. Give robot= a physical robot's config."
        )
        if len(real) == len(tasks):
            raise InputError(message)
        _log.warning("%s", message)
    return [task for task in tasks if task.simulated]
