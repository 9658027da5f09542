"""Gathers the evidence on which the gate judges a candidate."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from robot_cl.config import Part
from robot_cl.core import InputError, SimClock, Spec, Task
from robot_cl.core.matching import match_robot
from robot_cl.core.text import listed
from robot_cl.evaluate.gate import Finding, Gate, Pairs, Verdict, overall
from robot_cl.evaluate.offline import action_errors
from robot_cl.evaluate.rollouts import roll_out_quietly, start_seed
from robot_cl.evaluate.run import Attempt, Rig, closing
from robot_cl.learn.versions import Version
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.workflows._cases import CaseFinding, replay_cases
from robot_cl.workflows._rigs import (
    check_fits,
    is_simulator,
    policy_maker,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._text import table
from robot_cl.workflows._twin import Agreement, agreement, recorded_starts
from robot_cl.workflows._workspace import Workspace

_MAX_HELD_OUT = 50
_REFUSED = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateReport:
    verdict: Verdict
    compared_with: str | None
    tasks: list[Finding]
    robot: str
    robot_settings: dict[str, Any]
    agreement: Agreement | None = None
    """Of the twin with the robot, if the gate ran in a twin."""
    cases: list[CaseFinding] = field(default_factory=list)
    """How the two did from where teachers have had to take over."""

    @property
    def status(self) -> int:
        """A command's exit status."""
        return _REFUSED if self.verdict == "refuse" else 0

    def __str__(self) -> str:
        def shown(finding: Finding | CaseFinding, value: float | None) -> str | None:
            if value is None:
                return None
            return f"{value:.0%}" if finding.evidence == "rollouts" else f"error {value:.3f}"

        rows: list[tuple[object, ...]] = [
            (f.task, f.evidence, f.episodes, shown(f, f.candidate), shown(f, f.current), f.verdict)
            for f in self.tasks
        ]
        rows += [
            (f.task, "takeovers", f.cases, shown(f, f.candidate), shown(f, f.current), f.verdict)
            for f in self.cases
        ]
        header = (
            "task",
            "evidence",
            "episodes",
            "candidate",
            self.compared_with or "current",
            "gate",
        )
        parts = [table(header, rows), *([str(self.agreement)] if self.agreement else [])]
        if lost := [f"{c['episode']} step {c['step']}" for f in self.cases for c in f.lost]:
            parts.append(f"It does worse from these takeovers: {listed(lost, 3)}.")
        return "\n\n".join(parts)


def tasks_to_judge(
    workspace: Workspace, tasks: Sequence[Task], robot: Part, spec: Spec, twin: bool = False
) -> list[Task]:
    """Returns the tasks, with those that this robot cannot vouch for turned into real-world ones.

    Call it before training, as it also finds what would make the gate fail or mislead.
    """
    judged = []
    for task in tasks:
        shown = [e for e in workspace.episodes if e.labels.task == task.name and e.imitable]
        only_on_hardware = shown and not any(episode.origin.simulated for episode in shown)
        if only_on_hardware and not twin and _came_from(robot, task, shown, spec):
            only_on_hardware = False
        if twin and task.simulated:
            recorded_starts(workspace, task, robot)
        elif only_on_hardware or not is_simulator(robot):
            task = Task(task.name, task.instruction, task.time_limit_s)
        if shown and not twin:
            _warn_of_differences(task, shown, robot)
        judged.append(task)
    if any(task.simulated for task in judged):
        check_fits(robot, spec)
    return judged


def _came_from(robot: Part, task: Task, shown: Sequence[Episode], spec: Spec) -> bool:
    """Imports do not say where they were made, but for an environment's task it is no arm."""
    if not getattr(task, "environment", None) or not all(e.origin.imported for e in shown):
        return False
    if not is_simulator(robot):
        return False
    try:
        with contextlib.ExitStack() as stack:
            simulator = closing(stack, robot(clock=SimClock()))
            simulator.reset(task, 0)
            match_robot(spec, simulator.spec)
    except InputError as error:
        _log.warning("The gate cannot roll %s out, and will judge it offline. %s", task.name, error)
        return False
    return True


def _warn_of_differences(task: Task, shown: Sequence[Episode], robot: Part) -> None:
    if all(episode.labels.instruction != task.instruction for episode in shown):
        _log.warning(
            "%s is tested with %r, but was demonstrated with %r. Mend the task's file, or the "
            "episodes with `robot-cl episodes task=NAME set_instruction=...`.",
            task.name,
            task.instruction,
            shown[-1].labels.instruction,
        )
    now = robot.settings
    changes = [
        {key: value for key, value in e.origin.robot_settings.items() if now.get(key) != value}
        for e in shown
        if not e.origin.imported
    ]
    if task.simulated and changes and all(changes):
        _log.warning(
            "%s was recorded with other robot settings than the gate's: %s", task.name, changes[-1]
        )


def judge(
    workspace: Workspace,
    gate: Gate,
    candidate: Version,
    tasks: Sequence[Task],
    robot: Part,
    current: Version | None,
    workers: int | None,
    device: str = "auto",
    twin: bool = False,
) -> GateReport:
    """Compares `candidate` with `current`. A first version passes.

    In a `twin`, rollouts start from where the robot's episodes did.
    """
    versions = [candidate] if current is None else [candidate, current]
    makers = [policy_maker(workspace.versions, version, device) for version in versions]
    simulated = {task.name: with_time_for(task, *versions) for task in tasks if task.simulated}
    workers = rollout_workers(workspace.versions, versions, workers)

    findings = []
    for task in tasks:
        if task.name not in simulated:
            held_out = [
                episode
                for episode in workspace.episodes
                if episode.labels.task == task.name
                and episode.imitable
                and episode.origin.held_out
                and set(candidate.spec.camera_names).issubset(episode.spec.camera_names)
            ][-_MAX_HELD_OUT:]
            new, *old = (action_errors(make(), held_out) for make in makers)
            findings.append(gate.offline(task.name, new, old[0] if old else []))
    if simulated:
        rigs = [replace(rig_for(robot), policy=make) for make in makers]
        starts = {n: recorded_starts(workspace, t, robot) for n, t in simulated.items() if twin}
        findings += _by_rollouts(gate, rigs, simulated, starts, candidate, workers)

    if current is None and overall(findings) != "refuse":
        findings = [replace(finding, verdict="pass") for finding in findings]
    agreed = agreement(workspace, [*simulated.values()], robot, workers, device) if twin else None
    compared_with = current.name if current else None
    verdict, cases = overall(findings), []
    if current is not None and verdict != "refuse":
        names = [task.name for task in tasks]
        cases = replay_cases(workspace, gate, versions, makers, names, workers)
        verdict = "refuse" if any(finding.verdict == "refuse" for finding in cases) else verdict
    return GateReport(verdict, compared_with, findings, robot.name, robot.settings, agreed, cases)


def settle(workspace: Workspace, candidate: Version, report: GateReport) -> bool:
    """Notes the verdict, and returns whether it made the candidate current."""
    versions, passed = workspace.versions, report.verdict == "pass"
    promoted = passed and versions.promote_over(candidate.name, report.compared_with)
    versions.set_gate_record(candidate.name, asdict(report))
    return promoted


def _by_rollouts(
    gate: Gate,
    rigs: Sequence[Rig],
    tasks: dict[str, Task],
    starts: Mapping[str, Sequence[Attempt]],
    candidate: Version,
    workers: int | None,
) -> list[Finding]:
    # Each candidate meets new start states, so that no lineage is selected for a fixed few.
    purpose = ("gate", candidate.config["seed"], candidate.name)

    def attempts(name: str, numbers: range) -> Sequence[Attempt]:
        if starts:  # Each is used once, as a repeat would be no new evidence.
            return starts[name][numbers.start : numbers.stop]
        return [Attempt(tasks[name], start_seed(*purpose, name, n)) for n in numbers]

    def sample(names: Sequence[str], numbers: range) -> dict[str, Pairs]:
        work = [(rig, attempts(name, numbers)) for name in names for rig in rigs]
        outcomes = roll_out_quietly(work, workers, bar.update)
        successes = iter([[bool(outcome.success) for outcome in cell] for cell in outcomes])
        return {name: [*zip(*(next(successes) for _ in rigs), strict=True)] for name in names}

    with progress_bar(f"Gate for {candidate.name}", None, "episodes") as bar:
        if len(rigs) == 2:
            return gate.by_rollouts(list(tasks), sample)
        return [
            Finding(name, "rollouts", "undecided", len(seen), float(np.mean(seen)), None)
            for name, seen in sample(list(tasks), range(gate.round_pairs)).items()
        ]
