"""Chooses the baselines of a candidate: the current version, and each task's best promoted one."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from robot_cl.core.matching import fits
from robot_cl.gate.sprt import Finding, Role, best_of
from robot_cl.store.files import DamagedError
from robot_cl.workspace.records import GateRecord
from robot_cl.workspace.versions import Version, VersionStore
from robot_cl.workspace.workspace import Workspace

Record = Mapping[str, Any]

_log = logging.getLogger(__name__)


class Baselines:
    """The versions that are rolled out on each task. On a new task, the candidate runs alone.

    Args:
        robots: The settings of each task's robot.
        on_robot: Whether a task's best version is found from trials on a robot, and not from
            rollouts in a simulator.
    """

    def __init__(
        self,
        workspace: Workspace,
        candidate: Version,
        current: Version | None,
        robots: Mapping[str, Record],
        on_robot: bool = False,
    ) -> None:
        self._robots = robots
        self.versions: dict[str, dict[Role, Version]] = {
            task: {"candidate": candidate} for task in robots
        }
        if current is None:
            return
        learned = [task for task in robots if task in current.tasks]
        for task in learned:
            self.versions[task]["current"] = current
        if current.name == workspace.versions.current():
            history = _GateHistory(workspace, candidate, current, on_robot)
            for task in learned:
                if best := history.best(task, robots[task]):
                    self.versions[task]["best"] = best

    @property
    def roles(self) -> dict[str, list[Role]]:
        """The roles of each task's baselines, as `Gate.by_rollouts` takes them."""
        return {task: list(by_role)[1:] for task, by_role in self.versions.items()}

    @property
    def setups(self) -> dict[str, dict[str, Any]]:
        """What is stored with a verdict, so that later gates can pool these rollouts."""
        return {
            task: {
                "robot_settings": self._robots[task],
                "created": {role: version.created for role, version in by_role.items()},
            }
            for task, by_role in self.versions.items()
        }

    def named(self, finding: Finding) -> Finding:
        """Adds the name of the task's best version to a finding."""
        best = self.versions[finding.task].get("best")
        return replace(finding, best_version=best.name) if best else finding


class _Rollouts(NamedTuple):
    """One version's result on one task in an earlier gate."""

    robot_settings: Record
    created: str
    successes: int
    episodes: int


class _GateHistory:
    """The rollouts of all earlier gates."""

    def __init__(
        self, workspace: Workspace, candidate: Version, current: Version, on_robot: bool
    ) -> None:
        self._workspace, self._candidate, self._current = workspace, candidate, current
        self._on_robot, store = on_robot, workspace.versions
        self._versions = {each.name: workspace.renamed(each) for each in store.versions()}
        self._promoted = [name for name in store.history() if name in self._versions]
        self._records: dict[str, GateRecord] = {}
        for name in self._versions.keys() - {candidate.name}:
            with contextlib.suppress(DamagedError):  # `check` reports it.
                self._records[name] = store.gate_record(name) or {}

    def best(self, task: str, robot_settings: Record) -> Version | None:
        """Returns a task's best version, unless that is the current version or the candidate.

        Rollouts with other robot settings count only if there are none with these.
        """
        rollouts = list(self._rollouts(task))
        rollouts = [each for each in rollouts if each.robot_settings == robot_settings] or rollouts
        results = [
            (version.name, each.successes, each.episodes)
            for version in self._since_accepted_loss(task)
            if task in version.tasks and fits(version.spec, self._candidate.spec)
            for each in rollouts
            if each.created == version.created
        ]
        while (best := best_of(results)) and best not in (self._current.name, self._candidate.name):
            if self._workspace.versions.is_intact(best):
                return self._versions[best]
            results = [result for result in results if result[0] != best]
        return None

    def _since_accepted_loss(self, task: str) -> list[Version]:
        """Returns the promoted versions, from the last whose loss on the task a person accepted."""
        first = 0
        for index, name in enumerate(self._promoted):
            if task in map(
                self._workspace.name_now, self._records.get(name, {}).get("lowered", ())
            ):
                first = index
        return [self._versions[name] for name in self._promoted[first:]]

    def _rollouts(self, task: str) -> Iterator[_Rollouts]:
        for name, record in self._records.items():
            report = record.get("trials", {}) if self._on_robot else record
            for finding in report.get("tasks", ()):
                is_of_task = self._workspace.name_now(finding["task"]) == task
                if not is_of_task or finding["evidence"] != "rollouts":
                    continue
                if setup := report.get("setups", {}).get(finding["task"]):
                    for role, counts in finding["counts"].items():
                        yield _Rollouts(setup["robot_settings"], setup["created"][role], *counts)
                elif episodes := finding["episodes"]:  # Old records identify only the candidate.
                    counts = round(finding["candidate"] * episodes), episodes
                    yield _Rollouts(report["robot_settings"], self._versions[name].created, *counts)


def accept_losses(store: VersionStore, name: str) -> None:
    """Accepts the losses for which the gate refused a version that a person has now promoted.

    They are stored apart from the findings, which a later gate may replace.
    """
    with contextlib.suppress(DamagedError):  # `check` reports it.
        record = store.gate_record(name) or {}
        findings = (*record.get("tasks", ()), *record.get("trials", {}).get("tasks", ()))
        rolled_out = (finding for finding in findings if finding["evidence"] == "rollouts")
        refused = {finding["task"] for finding in rolled_out if finding["verdict"] == "refuse"}
        if refused:
            lowered = sorted(refused.union(record.get("lowered", ())))
            store.set_gate_record(name, record | {"lowered": lowered})
            tasks = ", ".join(sorted(refused))
            _log.warning("On %s, the gate no longer compares with versions before %s.", tasks, name)
