"""Gathers the evidence on which the gate judges a candidate."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from robot_cl.config import Config
from robot_cl.core import InputError, SimClock, Spec, Task
from robot_cl.core.matching import match_robot
from robot_cl.core.text import listed, table
from robot_cl.gate.baselines import Rivals
from robot_cl.gate.offline import action_errors
from robot_cl.gate.regression import CaseFinding, Makers, replay_cases
from robot_cl.gate.sprt import Finding, Gate, Role, Verdict, overall
from robot_cl.gate.twin import Agreement, agreement, recorded_starts
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.loading import policy_maker
from robot_cl.progress import progress_bar
from robot_cl.rollout.episode import Attempt, RolloutConfig, closing
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.robots import check_fits, is_simulator, rollout_config
from robot_cl.rollout.runner import roll_out_quietly, start_seed
from robot_cl.store import Episode
from robot_cl.store.files import DamagedError
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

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
    setups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By task that was rolled out: its `robot_settings`, and when each version was `created`."""

    @property
    def promotes(self) -> bool:
        """A first version takes nothing's place, so it need only be sound."""
        return self.verdict == "pass" or (self.compared_with is None and self.verdict != "refuse")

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
        parts += [
            f"{f.task} is also held to {f.best_version}, which succeeded in {f.best:.0%}."
            for f in self.tasks
            if f.best is not None
        ]
        if lost := [f"{c['episode']} step {c['step']}" for f in self.cases for c in f.lost]:
            parts.append(f"It does worse from these takeovers: {listed(lost, 3)}.")
        return "\n\n".join(parts)


def tasks_to_judge(
    workspace: Workspace,
    tasks: Sequence[Task],
    robots: Mapping[str, Config],
    spec: Spec,
    twin: bool = False,
) -> list[Task]:
    """Returns the tasks, with those that their robots cannot vouch for turned into real-world ones.

    Call it before training, as it also finds what would make the gate fail or mislead.
    """
    judged = []
    for task in tasks:
        robot = robots[task.name]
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
    for robot in {repr(robots[t.name]): robots[t.name] for t in judged if t.simulated}.values():
        check_fits(robot, spec)
    return judged


def _came_from(robot: Config, task: Task, shown: Sequence[Episode], spec: Spec) -> bool:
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


def _warn_of_differences(task: Task, shown: Sequence[Episode], robot: Config) -> None:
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
    robots: Mapping[str, Config],
    current: Version | None,
    workers: int | None,
    device: str = "auto",
    twin: bool = False,
) -> GateReport:
    """Holds `candidate` to `current` and to each task's best version, and tests what is new.

    In a `twin`, rollouts start from where the robot's episodes did.
    """
    versions = [candidate] if current is None else [candidate, current]
    makers = [policy_maker(workspace.versions, version, device) for version in versions]
    simulated = {task.name: with_time_for(task, *versions) for task in tasks if task.simulated}
    findings = [
        _offline(workspace, gate, task.name, candidate, makers)
        for task in tasks
        if task.name not in simulated
    ]
    settings = {name: robots[name].settings for name in simulated}
    rivals = Rivals(workspace, candidate, current, settings)
    loaded = max(([*some.values()] for some in rivals.versions.values()), key=len, default=[])
    workers = rollout_workers(workspace.versions, max(versions, loaded, key=len), workers)

    # Each candidate meets new start states, so that no lineage is selected for a fixed few.
    purpose = ("gate", candidate.config["seed"], candidate.name)
    starts = {n: recorded_starts(workspace, t, robots[n]) for n, t in simulated.items() if twin}

    def work(name: str, role: Role, numbers: range) -> tuple[RolloutConfig, list[Attempt]]:
        version = rivals.versions[name][role]
        rollout = replace(
            rollout_config(robots[name]), policy=policy_maker(workspace.versions, version, device)
        )
        task = as_learned(workspace, version, simulated[name])
        if twin:  # Each is used once, as a repeat would be no new evidence.
            return rollout, [
                replace(a, task=task) for a in starts[name][numbers.start : numbers.stop]
            ]
        return rollout, [Attempt(task, start_seed(*purpose, name, n)) for n in numbers]

    def sample(cells: Sequence[tuple[str, Role, range]]) -> list[list[bool]]:
        outcomes = roll_out_quietly([work(*cell) for cell in cells], workers, bar.update)
        return [[bool(outcome.success) for outcome in some] for some in outcomes]

    if simulated:
        rounds = gate if current else replace(gate, max_pairs=min(gate.round_pairs, gate.max_pairs))
        with progress_bar(f"Gate for {candidate.name}", None, "episodes") as bar:
            findings += rivals.named(rounds.by_rollouts(rivals.roles, sample))

    if current is None:
        findings = [replace(finding, verdict=_of_first(finding)) for finding in findings]
    verdict, cases = overall(findings), []
    if current is not None and verdict != "refuse":
        names = [task.name for task in tasks]
        cases = replay_cases(workspace, gate, versions, makers, names, workers)
        verdict = "refuse" if any(finding.verdict == "refuse" for finding in cases) else verdict
    robot = robots[candidate.task]
    agreed = agreement(workspace, [*simulated.values()], robot, workers, device) if twin else None
    compared_with = current.name if current else None
    return GateReport(
        verdict, compared_with, findings, robot.name, robot.settings, agreed, cases, rivals.setups
    )


def settle(workspace: Workspace, candidate: Version, report: GateReport) -> bool:
    """Notes the verdict, and returns whether it made the candidate current."""
    versions = workspace.versions
    promoted = report.promotes and versions.promote_over(candidate.name, report.compared_with)
    record = asdict(report)
    with contextlib.suppress(DamagedError):
        if lowered := (versions.gate_record(candidate.name) or {}).get("lowered"):
            record["lowered"] = lowered
    versions.set_gate_record(candidate.name, record)
    return promoted


def _offline(
    workspace: Workspace,
    gate: Gate,
    task: str,
    candidate: Version,
    makers: Makers,
) -> Finding:
    shown = [
        episode
        for episode in workspace.episodes
        if episode.labels.task == task
        and episode.imitable
        and episode.origin.held_out
        and set(candidate.spec.camera_names).issubset(episode.spec.camera_names)
    ]
    held_out = without_glitches(shown[-_MAX_HELD_OUT:])
    new, *old = (action_errors(make(), held_out) for make in makers)
    return gate.offline(task, new, old[0] if old else [])


def _of_first(finding: Finding) -> Verdict:
    """Failing at a task is no reason to have no version at all."""
    if finding.evidence == "offline":
        return "refuse" if finding.verdict == "refuse" else "untested"
    return "pass" if finding.verdict == "pass" else "undecided"
