"""Every takeover as a regression case: restored in simulation, or else compared offline."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from robot_cl.config import Config
from robot_cl.core import Floats, InputError, Policy, SimClock, Task
from robot_cl.core.matching import match
from robot_cl.gate.offline import error_at
from robot_cl.gate.sprt import Gate, Verdict
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.rollout.branching import branch, is_restorable
from robot_cl.rollout.episode import Attempt, stage
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.robots import recorded_simulator, rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store.episode import Episode, Rows
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_COMPARED_S = 1.0
_OFFLINE_RATIO, _OFFLINE_FLOOR = 2.0, 0.05
"""Offline, a case is lost if its error doubles. Errors under the floor are all alike."""
_log = logging.getLogger(__name__)

Makers = Sequence[Callable[[], Policy]]
"""The candidate's, then the current version's."""


class Case(NamedTuple):
    episode: Episode
    steps: range


@dataclass(frozen=True)
class CaseFinding:
    task: str
    evidence: Literal["rollouts", "offline"]
    verdict: Verdict
    cases: int
    candidate: float
    """With rollouts, the share of cases finished. Offline, the action error."""
    current: float
    lost: list[dict[str, str | int]]
    """The `episode` and `step` of each case in which the candidate does worse."""


def cases_of(episodes: Sequence[Episode], task: str) -> list[Case]:
    chosen = (e for e in episodes if e.labels.task == task and e.counts)
    return [Case(episode, steps) for episode in chosen for steps in episode.takeovers()]


def replay_cases(
    workspace: Workspace,
    gate: Gate,
    versions: Sequence[Version],
    makers: Makers,
    tasks: Sequence[str],
    workers: int | None,
) -> list[CaseFinding]:
    findings, rng = [], np.random.default_rng(start_seed("cases", versions[0].name))
    by_task = {name: cases for name in tasks if (cases := cases_of(workspace.episodes, name))}
    for name, cases in by_task.items():
        if len(cases) > gate.max_cases:
            cases = [cases[i] for i in sorted(rng.permutation(len(cases))[: gate.max_cases])]
        task = with_time_for(workspace.task(name), *versions)
        restored, offline = _sorted(cases, task, versions)
        if restored:
            ran, scores = _roll_out(restored, task, makers, workers)
            changes = scores[:, 0] - scores[:, 1]
            findings.append(_finding(gate, name, "rollouts", ran, scores, changes, len(by_task)))
        if offline:
            errors = np.array([_errors(make(), offline) for make in makers]).T
            ratios = np.log((errors[:, 1] + _OFFLINE_FLOOR) / (errors[:, 0] + _OFFLINE_FLOOR))
            changes = np.sign(ratios) * (np.abs(ratios) > np.log(_OFFLINE_RATIO))
            findings.append(_finding(gate, name, "offline", offline, errors, changes, len(by_task)))
    return findings


def _sorted(
    cases: Sequence[Case], task: Task, versions: Sequence[Version]
) -> tuple[list[tuple[Config, list[Case]]], list[Case]]:
    """Groups cases by the simulator that restores them. The rest are compared offline."""
    simulators: dict[str, tuple[Config, list[Case]]] = {}
    offline, unfit = [], 0
    for case in cases:
        episode, origin = case.episode, case.episode.origin
        try:
            for version in versions:
                match(version.spec, episode.spec, episode.id, "")
        except InputError:
            unfit += 1
            continue
        try:
            if task.simulated and is_restorable(episode):
                key = json.dumps([origin.robot, origin.robot_class, origin.robot_settings])
                robot, alike = simulators.get(key) or (recorded_simulator(episode), [])
                stage(robot(clock=(clock := SimClock())), clock, _attempt(case, task))
                simulators[key] = robot, alike
                alike.append(case)
                continue
        except InputError:  # Its scene or its arm has been changed since.
            pass
        if len(_compared(case)):
            offline.append(case)
    if unfit:
        _log.warning("%d takeovers of %s are another robot's, and are left out.", unfit, task.name)
    return [*simulators.values()], offline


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
    cells = roll_out(work, f"Takeovers of {task.name}", workers)
    successes = np.array([bool(outcome.success) for cell in cells for outcome in cell], float)
    return [case for _, cases in groups for case in cases], successes.reshape(len(makers), -1).T


def _compared(case: Case) -> Rows:
    steps = np.intersect1d(case.steps, np.flatnonzero(taught_steps(case.episode)))
    return steps[: max(round(_COMPARED_S * case.episode.spec.rate_hz), 1)]


def _errors(policy: Policy, cases: Sequence[Case]) -> list[float]:
    return [error_at(policy, case.episode, _compared(case)) for case in cases]


def _finding(
    gate: Gate,
    task: str,
    evidence: Literal["rollouts", "offline"],
    cases: Sequence[Case],
    scores: Floats,
    changes: Floats,
    tasks: int,
) -> CaseFinding:
    by_episode = defaultdict[str, list[float]](list)
    lost: list[dict[str, str | int]] = []
    for case, change in zip(cases, changes.tolist(), strict=True):
        by_episode[case.episode.id].append(change)
        if change < 0:
            lost.append({"episode": case.episode.id, "step": int(case.steps.start)})
    verdict = gate.by_cases([*by_episode.values()], tasks)
    candidate, current = scores.mean(axis=0).tolist()
    return CaseFinding(task, evidence, verdict, len(cases), candidate, current, lost)
