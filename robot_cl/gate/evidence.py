"""Gathers the evidence on which the gate judges a candidate."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from robot_cl.config import Config
from robot_cl.core import InputError, SimClock, Spec, Task
from robot_cl.core.abilities import environment_of, opened
from robot_cl.core.matching import match_robot
from robot_cl.core.text import listed, table
from robot_cl.gate.baselines import Baselines
from robot_cl.gate.offline import compare_offline
from robot_cl.gate.regression import CaseFinding, replay_cases
from robot_cl.gate.sprt import Finding, Gate, Role, Verdict, overall
from robot_cl.gate.twin import Agreement, agreement, recorded_starts
from robot_cl.learn.loading import policy_maker
from robot_cl.progress import progress_bar
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.robots import check_fits, is_simulator, policy_rollout
from robot_cl.rollout.runner import roll_out_quietly, start_seed
from robot_cl.store import Episode
from robot_cl.store.files import DamagedError
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.records import GateRecord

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
    """How well the digital twin predicts the robot, if the gate ran in a twin."""
    cases: list[CaseFinding] = field(default_factory=list)
    """How both versions did from the states in which a teacher had to intervene."""
    setups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each task that was rolled out: `robot_settings`, and when each version was `created`."""

    def record(self) -> GateRecord:
        return cast(GateRecord, asdict(self))

    @property
    def status(self) -> int:
        """A command's exit status."""
        return _REFUSED if self.verdict == "refuse" else 0

    def __str__(self) -> str:
        rows = [(f.task, f.evidence, f.episodes, *_figures(f), f.verdict) for f in self.tasks]
        cases = [(f.task, "interventions", f.cases, *_figures(f), f.verdict) for f in self.cases]
        baseline = self.compared_with or "current"
        parts = [
            table(("task", "evidence", "episodes", "candidate", baseline, "gate"), rows + cases)
        ]
        if self.agreement:
            parts.append(str(self.agreement))
        parts += [
            f"{f.task} is also held to {f.best_version}, which succeeded in {f.best:.0%}."
            for f in self.tasks
            if f.best is not None
        ]
        if lost := [f"{c['episode']} step {c['step']}" for f in self.cases for c in f.lost]:
            parts.append(f"The candidate does worse from these interventions: {listed(lost, 3)}.")
        return "\n\n".join(parts)


def _figures(finding: Finding | CaseFinding) -> list[str | None]:
    form = "{:.0%}" if finding.evidence == "rollouts" else "error {:.3f}"
    return [None if x is None else form.format(x) for x in (finding.candidate, finding.current)]


def tasks_to_judge(
    workspace: Workspace,
    tasks: Sequence[Task],
    robots: Mapping[str, Config],
    spec: Spec,
    twin: bool = False,
) -> list[Task]:
    """Returns the tasks, with those that no simulator can judge turned into real-world tasks.

    Call it before training, as it also finds what would make the gate fail or mislead.
    """
    judged = []
    for task in tasks:
        robot = robots[task.name]
        demos = [e for e in workspace.episodes if e.labels.task == task.name and e.is_usable_demo]
        if twin and task.simulated:
            recorded_starts(workspace, task, robot)
        elif not _can_simulate(robot, task, demos, spec):
            task = Task(task.name, task.instruction, task.time_limit_s)
        if not twin:
            _warn_of_differences(task, demos, robot)
        judged.append(task)
    for robot in {repr(robots[t.name]): robots[t.name] for t in judged if t.simulated}.values():
        check_fits(robot, spec)
    return judged


def _can_simulate(robot: Config, task: Task, demos: Sequence[Episode], spec: Spec) -> bool:
    """Returns false for a physical robot, and for a task that was demonstrated only on one.

    For such a task it does not load the robot's class, as its driver may not be installed here.
    """
    if not demos or any(episode.origin.simulated for episode in demos):
        return is_simulator(robot)
    # Imports do not say where they were made, but those of a Gymnasium task come from a simulator.
    if not environment_of(task) or not all(e.origin.imported for e in demos):
        return False
    if not is_simulator(robot):
        return False
    try:
        with opened(robot(clock=SimClock())) as simulator:
            simulator.reset(task, 0)
            match_robot(spec, simulator.spec)
    except InputError as error:
        _log.warning("The gate cannot roll %s out, and will judge it offline. %s", task.name, error)
        return False
    return True


def _warn_of_differences(task: Task, demos: Sequence[Episode], robot: Config) -> None:
    now = robot.settings
    changes = [
        {key: value for key, value in e.origin.robot_settings.items() if now.get(key) != value}
        for e in demos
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
    robots: Mapping[str, Config],
    current: Version | None,
    workers: int | None,
    device: str = "auto",
    twin: bool = False,
) -> GateReport:
    """Compares a candidate with the current version and each task's best, and tests new tasks.

    Args:
        tasks: As `tasks_to_judge` returns them. Those that are not simulated are judged offline.
        robots: The robot for each task.
        twin: Whether rollouts begin from the start states of the physical robot's episodes.
    """
    versions = [candidate] if current is None else [candidate, current]
    makers = [policy_maker(workspace.versions, version, device) for version in versions]
    simulated = [with_time_for(task, *versions) for task in tasks if task.simulated]
    findings = [
        compare_offline(workspace, gate, task.name, candidate.spec, makers)
        for task in tasks
        if not task.simulated
    ]
    settings = {task.name: robots[task.name].settings for task in simulated}
    baselines = Baselines(workspace, candidate, current, settings)
    by_task = [list(by_role.values()) for by_role in baselines.versions.values()]
    workers = rollout_workers(workspace.versions, max([versions, *by_task], key=len), workers)
    if simulated:
        # A first version replaces nothing, so one round is enough.
        test = gate if current else replace(gate, max_pairs=min(gate.round_pairs, gate.max_pairs))
        by_name = {task.name: task for task in simulated}
        starts = {n: recorded_starts(workspace, t, robots[n]) for n, t in by_name.items() if twin}

        def work(name: str, role: Role, numbers: range) -> tuple[RolloutConfig, list[Attempt]]:
            version = baselines.versions[name][role]
            rollout = policy_rollout(workspace, version, robots[name], device)
            task = as_learned(workspace, version, by_name[name])
            if twin:  # Each recorded start is used once, as a repeat would add no evidence.
                recorded = starts[name][numbers.start : numbers.stop]
                return rollout, [replace(attempt, task=task) for attempt in recorded]
            # Each candidate gets new start states, so that versions cannot overfit a fixed set.
            purpose = "gate", candidate.config["seed"], candidate.name, name
            return rollout, [Attempt(task, start_seed(*purpose, number)) for number in numbers]

        def sample(cells: Sequence[tuple[str, Role, range]]) -> list[list[bool]]:
            outcomes = roll_out_quietly([work(*cell) for cell in cells], workers, bar.update)
            return [[bool(outcome.success) for outcome in some] for some in outcomes]

        with progress_bar(f"Gate for {candidate.name}", None, "episodes") as bar:
            findings += map(baselines.named, test.by_rollouts(baselines.roles, sample))

    if current is None:
        findings = [replace(finding, verdict=_first_verdict(finding)) for finding in findings]
    verdict, cases = overall(findings), []
    if current is not None and verdict != "refuse":
        cases = replay_cases(workspace, gate, versions, makers, [t.name for t in tasks], workers)
        if any(finding.verdict == "refuse" for finding in cases):
            verdict = "refuse"
    robot, compared_with = robots[candidate.task], current.name if current else None
    report = GateReport(verdict, compared_with, findings, robot.name, robot.settings)
    agreed = agreement(workspace, simulated, robot, workers, device) if twin else None
    return replace(report, agreement=agreed, cases=cases, setups=baselines.setups)


def settle(workspace: Workspace, candidate: Version, report: GateReport) -> bool:
    """Stores the verdict, and returns whether it made the candidate current."""
    versions, current = workspace.versions, report.compared_with
    # A first version becomes current unless it is refused.
    accepted = report.verdict == "pass" or (current is None and report.verdict != "refuse")
    promoted = accepted and versions.promote_over(candidate.name, current)
    record = report.record()
    with contextlib.suppress(DamagedError):
        if lowered := (versions.gate_record(candidate.name) or {}).get("lowered"):
            record["lowered"] = lowered
    versions.set_gate_record(candidate.name, record)
    return promoted


def _first_verdict(finding: Finding) -> Verdict:
    """Returns a first version's verdict. Failed rollouts make it undecided, and not refused."""
    if finding.evidence == "offline":
        return "refuse" if finding.verdict == "refuse" else "untested"
    return "pass" if finding.verdict == "pass" else "undecided"
