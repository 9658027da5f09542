"""The `demo` verb, made of `record`, `learn` and `eval`."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.core.settings import Seed, between, checked
from robot_cl.core.text import table
from robot_cl.evaluate.demo_report import write_demo_report
from robot_cl.evaluate.metrics import Matrix, Score, forgetting, pooled, with_interval
from robot_cl.learn.code_digest import code_of
from robot_cl.parallel import run_jobs
from robot_cl.progress import use_line
from robot_cl.rollout.options import EpisodeCount
from robot_cl.rollout.robots import simulator_spec
from robot_cl.store.files import read_record, write_record
from robot_cl.workflows.eval import eval
from robot_cl.workflows.learn import learn
from robot_cl.workflows.record import EPISODES, record
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import DEFAULT, Workspace

TASKS = ("red_to_yellow", "green_to_purple", "blue_to_yellow")

_STEPS = 700, 400, 400
"""The first task teaches grasping and placing. The later ones only add other colours."""
# The first task has no earlier task to replay, so both methods share its version.
_VERSIONS = {"replay": ("v1", "v2", "v3"), "sequential": ("v1", "sequential2", "sequential3")}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MethodResult:
    matrix: list[list[float]]
    """Row i holds the success on every task after learning task i."""
    versions: list[str]
    final_mean: float
    final_interval: tuple[float, float]
    forgetting: float


@dataclass(frozen=True)
class DemoResult:
    tasks: list[str]
    rollouts: int
    replay: MethodResult
    sequential: MethodResult
    current: str | None
    report: Path

    def __str__(self) -> str:
        parts = []
        for name, result in (("replay", self.replay), ("sequential", self.sequential)):
            rows = [
                (f"after {task}", *(f"{rate:.0%}" for rate in row))
                for task, row in zip(self.tasks, result.matrix, strict=True)
            ]
            rollouts = self.rollouts * len(self.tasks)
            final = with_interval(Score(round(result.final_mean * rollouts), rollouts))
            parts.append(f"{table((name, *self.tasks), rows)}\nfinal mean {final}")
        parts.append(f"{self.rollouts} rollouts per cell. Current version: {self.current}.")
        return "\n\n".join(parts) + f"\nReport: {self.report}"


@dataclass(frozen=True)
class _Stages:
    """The demo's calls to the other verbs. Each skips what an earlier run has finished."""

    workspace: Path
    seed: int
    episodes: int
    steps: int | None
    overrides: Sequence[str]

    def record(self, tasks: Sequence[str], workers: int | None) -> None:
        for task in tasks:
            stored = Workspace(self.workspace).episodes
            done = sum(
                (e.origin.kind, e.origin.task, e.interrupted) == ("demonstration", task, False)
                for e in stored
            )
            if done < self.episodes:
                record(
                    task,
                    episodes=self.episodes - done,
                    robot="sim",
                    workspace=self.workspace,
                    seed=self.seed,
                    workers=workers,
                    overrides=config.within(self.overrides, "robot", "teacher"),
                )

    def learn(self, method: str, numbers: Sequence[int]) -> None:
        store, names = Workspace(self.workspace).versions, _VERSIONS[method]
        gated = method == "replay"
        keys = {config.key_of(override) for override in self.overrides}
        has_length = self.steps is not None or keys & {"train.steps", "train.minutes"}
        for stage in numbers:
            name = names[stage]
            if name in store.names() and (not gated or store.gate_record(name)):
                continue
            learned = learn(
                TASKS[stage],
                method=method,
                steps=self.steps if has_length else _STEPS[stage],
                parent=names[stage - 1] if stage else None,
                name=name,
                gate=gated,
                workspace=self.workspace,
                seed=self.seed,
                workers=1,
                overrides=config.within(self.overrides, "robot", "policy", "train", "gate"),
            )
            if learned.gate is not None:
                _log.info(
                    "Gate for %s, which adds %s: %s.", name, TASKS[stage], learned.gate.verdict
                )

    def score(self, version: str, rollouts: int, workers: int | None) -> list[Score]:
        scores = eval(
            TASKS,
            version=version,
            episodes=rollouts,
            workspace=self.workspace,
            seed=self.seed,
            workers=workers,
            overrides=config.within(self.overrides, "robot"),
        ).tasks
        return [Score(scores[task].successes, rollouts) for task in TASKS]


@checked()
def demo(
    *,
    episodes: EpisodeCount = EPISODES,
    steps: Annotated[int, between(0, 10**9)] | None = None,
    rollouts: EpisodeCount = 100,
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> DemoResult:
    """Teaches a simulated SO-101 three tasks in a row, and writes a report.

    The tasks are learned both with and without experience replay. Afterwards, you can use the
    demo's workspace with the other verbs. If the command is interrupted, repeat it to resume.

    Args:
        episodes: The number of scripted demonstrations per task.
        steps: The number of training steps per task, for both methods. The default is 700 for the
            first task and 400 for each of the others.
        rollouts: The number of rollouts that score each version on each task.
        overrides: Hydra overrides, such as robot.randomize.lights=0.3 or policy.width=256.
    """
    opened = Workspace(workspace)
    configs = config.compose(
        overrides, robot="sim", teacher="scripted", policy="flow", train=None, gate=None
    )
    sim = configs["robot"]
    simulator_spec(sim)  # Refuses bad settings before the workspace is claimed.
    settings = {"seed": seed, "episodes": episodes, "steps": steps, "overrides": list(overrides)}
    _claim(opened, settings | {"code": fingerprint({"code": code_of(*configs.values())})})
    stages = _Stages(opened.path, seed, episodes, steps, overrides)

    # Training this small a network gains little from a second core, so two jobs run side by side.
    _log.info("[1/4] Recording scripted demonstrations, and learning the first task")
    stages.record(TASKS[:1], workers)
    _side_by_side(lambda: stages.learn("replay", [0]), lambda: stages.record(TASKS[1:], 1), workers)
    _log.info("[2/4] Learning two more tasks, with replay and without")
    _side_by_side(
        lambda: stages.learn("replay", [1, 2]), lambda: stages.learn("sequential", [1, 2]), workers
    )

    _log.info("[3/4] Evaluating every version on every task, from new start states")
    score = functools.cache(lambda version: stages.score(version, rollouts, workers))
    matrices = {method: [score(name) for name in names] for method, names in _VERSIONS.items()}

    _log.info("[4/4] Writing the report")
    report = write_demo_report(
        opened, TASKS, matrices, _VERSIONS, robot=sim, episodes=episodes, seed=seed, workers=workers
    )
    results = {method: _result(matrices[method], names) for method, names in _VERSIONS.items()}
    return DemoResult(
        list(TASKS), rollouts, current=opened.versions.current(), report=report, **results
    )


def _claim(workspace: Workspace, settings: dict[str, object]) -> None:
    """Ensures that the workspace is empty or this same demo's, so that no results get mixed."""
    marker = workspace.path / "demo.json"
    earlier = read_record(marker) if marker.exists() else None
    if earlier == settings:
        return
    if workspace.versions.names() or workspace.store.ids():
        holds = f"a demo made with {earlier}" if earlier else "episodes or versions of your own"
        if earlier and earlier | {"code": settings["code"]} == settings:
            holds = "a demo that other code made"
        raise InputError(
            f"{workspace.path} already holds {holds}. Give this demo a new folder, with "
            "workspace=DIR (or: make demo ARGS=workspace=DIR)."
        )
    write_record(marker, settings)


def _side_by_side(
    first: Callable[[], None], second: Callable[[], None], workers: int | None
) -> None:
    def on_line(line: int, job: Callable[[], None]) -> None:
        use_line(line)
        try:
            job()
        finally:
            use_line(0)

    run_jobs([functools.partial(on_line, 0, first), functools.partial(on_line, 1, second)], workers)


def _result(matrix: Matrix, versions: Sequence[str]) -> MethodResult:
    final = pooled(matrix[-1])
    rates = [[score.rate for score in row] for row in matrix]
    return MethodResult(rates, list(versions), final.rate, final.interval, forgetting(matrix))
