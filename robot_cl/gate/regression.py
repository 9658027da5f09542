"""Uses each past intervention as a regression case, in simulation or else offline."""

import contextlib
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from robot_cl.config import Config
from robot_cl.core import Floats, InputError, SimClock, Task
from robot_cl.core.abilities import opened
from robot_cl.core.matching import fits
from robot_cl.gate.offline import Makers, error_at
from robot_cl.gate.sprt import Gate, Verdict
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.rollout.branching import branch, is_restorable
from robot_cl.rollout.episode import Attempt, stage
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.robots import recorded_simulator, rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store.episode import Episode, Rows
from robot_cl.workspace import Version, Workspace

_COMPARED_S = 1.0
_OFFLINE_RATIO, _OFFLINE_MIN_ERROR = 2.0, 0.05
"""Offline, a case is lost if its error doubles. Errors below the minimum count as equal."""
_log = logging.getLogger(__name__)


class Case(NamedTuple):
    """The steps of one intervention."""

    episode: Episode
    steps: range


@dataclass(frozen=True)
class CaseFinding:
    task: str
    evidence: Literal["rollouts", "offline"]
    verdict: Verdict
    cases: int
    candidate: float
    """With rollouts, the share of cases that succeeded. Offline, the action error."""
    current: float
    lost: list[dict[str, str | int]]
    """The `episode` and `step` of each case in which the candidate does worse."""


def _cases_of(episodes: Sequence[Episode], task: str) -> list[Case]:
    chosen = (e for e in episodes if e.labels.task == task and e.in_use)
    return [Case(episode, steps) for episode in chosen for steps in episode.interventions()]


def replay_cases(
    workspace: Workspace,
    gate: Gate,
    versions: Sequence[Version],
    makers: Makers,
    tasks: Sequence[str],
    workers: int | None,
) -> list[CaseFinding]:
    """Compares the candidate and the current version from each intervention in these tasks."""
    findings, rng = [], np.random.default_rng(start_seed("cases", versions[0].name))
    by_task = {name: cases for name in tasks if (cases := _cases_of(workspace.episodes, name))}
    for name, cases in by_task.items():
        if len(cases) > gate.max_cases:
            cases = [cases[i] for i in sorted(rng.permutation(len(cases))[: gate.max_cases])]
        task = with_time_for(workspace.task(name), *versions)
        restored, offline = _split(cases, task, versions)
        if restored:
            ran, successes = _roll_out(restored, task, makers, workers)
            findings.append(_finding(gate, "rollouts", ran, successes, len(by_task)))
        if offline:
            policies = (make() for make in makers)
            by_policy = [[error_at(p, c.episode, _compared(c)) for c in offline] for p in policies]
            errors = np.array(by_policy).T
            findings.append(_finding(gate, "offline", offline, errors, len(by_task)))
    return findings


def _split(
    cases: Sequence[Case], task: Task, versions: Sequence[Version]
) -> tuple[list[tuple[Config, list[Case]]], list[Case]]:
    """Returns the cases of each simulator that can restore some, and those to compare offline."""
    fitting = [c for c in cases if all(fits(version.spec, c.episode.spec) for version in versions)]
    if unfit := len(cases) - len(fitting):
        _log.warning("Left out %d interventions in %s on another robot.", unfit, task.name)
    simulators: dict[str, tuple[Config, list[Case]]] = {}
    offline = []
    for case in fitting:
        if task.simulated and is_restorable(case.episode):
            origin, clock = case.episode.origin, SimClock()
            key = json.dumps([origin.robot, origin.robot_class, origin.robot_settings])
            with contextlib.suppress(InputError):  # Its scene or its arm may have changed since.
                robot, restored = simulators.get(key) or (recorded_simulator(case.episode), [])
                with opened(robot(clock=clock)) as simulator:
                    stage(simulator, clock, _attempt(case, task))
                simulators[key] = robot, [*restored, case]
                continue
        if len(_compared(case)):
            offline.append(case)
    return list(simulators.values()), offline


def _attempt(case: Case, task: Task) -> Attempt:
    return branch(case.episode, case.steps.start, task)


def _roll_out(
    groups: Sequence[tuple[Config, list[Case]]], task: Task, makers: Makers, workers: int | None
) -> tuple[list[Case], Floats]:
    work = [
        (replace(rollout_config(robot), policy=make), [_attempt(case, task) for case in cases])
        for make in makers
        for robot, cases in groups
    ]
    cells = roll_out(work, f"Interventions in {task.name}", workers)
    successes = np.array([bool(outcome.success) for cell in cells for outcome in cell], float)
    return [case for _, cases in groups for case in cases], successes.reshape(len(makers), -1).T


def _compared(case: Case) -> Rows:
    """Returns the first steps of an intervention that have a teacher's action."""
    steps = np.intersect1d(case.steps, np.flatnonzero(taught_steps(case.episode)))
    return steps[: max(round(_COMPARED_S * case.episode.spec.rate_hz), 1)]


def _finding(
    gate: Gate,
    evidence: Literal["rollouts", "offline"],
    cases: Sequence[Case],
    scores: Floats,
    tasks: int,
) -> CaseFinding:
    """Judges one task of `tasks`. `scores` is (cases, 2), for the candidate and the current."""
    if evidence == "rollouts":
        changes = scores[:, 0] - scores[:, 1]
    else:
        ratios = np.log((scores[:, 1] + _OFFLINE_MIN_ERROR) / (scores[:, 0] + _OFFLINE_MIN_ERROR))
        changes = np.sign(ratios) * (np.abs(ratios) > np.log(_OFFLINE_RATIO))
    by_episode = defaultdict[str, list[float]](list)
    lost: list[dict[str, str | int]] = []
    for case, change in zip(cases, changes.tolist(), strict=True):
        by_episode[case.episode.id].append(change)
        if change < 0:
            lost.append({"episode": case.episode.id, "step": int(case.steps.start)})
    verdict = gate.by_cases(list(by_episode.values()), tasks)
    candidate, current = scores.mean(axis=0).tolist()
    task = cases[0].episode.labels.task
    return CaseFinding(task, evidence, verdict, len(cases), candidate, current, lost)
