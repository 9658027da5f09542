"""Whom a candidate is held to: the current version, and each task's best promoted one."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from robot_cl.core.matching import fits
from robot_cl.gate.sprt import Finding, Role, best_of
from robot_cl.store.files import DamagedError
from robot_cl.workspace.versions import Version, VersionStore
from robot_cl.workspace.workspace import Workspace

Record = Mapping[str, Any]

_log = logging.getLogger(__name__)


class Rivals:
    """The versions that are rolled out on each task. On a new one, the candidate is alone.

    Args:
        robots: Each task's robot's settings. Rollouts with others count only while it has none.
        on_robot: Whether to go by trials on a robot, and not by a simulator's rollouts.
    """

    def __init__(
        self,
        workspace: Workspace,
        candidate: Version,
        current: Version | None,
        robots: Mapping[str, Mapping[str, Any]],
        on_robot: bool = False,
    ) -> None:
        self._robots = robots
        self.versions: dict[str, dict[Role, Version]] = {
            t: {"candidate": candidate} for t in robots
        }
        if current is not None:
            known = {task: settings for task, settings in robots.items() if task in current.tasks}
            for task in known:
                self.versions[task]["current"] = current
            if current.name == workspace.versions.current():
                for task, best in _best(workspace, candidate, current, known, on_robot).items():
                    self.versions[task]["best"] = best

    @property
    def roles(self) -> dict[str, list[Role]]:
        """As the gate takes them."""
        return {task: [*some][1:] for task, some in self.versions.items()}

    @property
    def setups(self) -> dict[str, dict[str, Any]]:
        """What a later gate needs to know of these rollouts."""
        return {
            task: {
                "robot_settings": self._robots[task],
                "created": {role: version.created for role, version in some.items()},
            }
            for task, some in self.versions.items()
        }

    def named(self, findings: Sequence[Finding]) -> list[Finding]:
        bests = (self.versions[finding.task].get("best") for finding in findings)
        return [
            replace(finding, best_version=best.name) if best else finding
            for finding, best in zip(findings, bests, strict=True)
        ]


def _best(
    workspace: Workspace,
    candidate: Version,
    current: Version,
    robots: Mapping[str, Mapping[str, Any]],
    on_robot: bool,
) -> dict[str, Version]:
    """Leaves out the tasks at which the current version is the best."""
    store = workspace.versions
    versions = {each.name: workspace.renamed(each) for each in store.versions()}
    records: dict[str, Record] = {}
    for name in versions.keys() - {candidate.name}:
        with contextlib.suppress(DamagedError):  # `check` reports it.
            records[name] = store.gate_record(name) or {}
    promoted = [versions[name] for name in store.history() if name in versions]
    reports = {
        versions[name].created: record.get("trials", {}) if on_robot else record
        for name, record in records.items()
    }
    found = {}
    for task, settings in robots.items():
        rivals = [
            version
            for version in _since_lowered(workspace, promoted, records, task)
            if task in version.tasks and fits(version.spec, candidate.spec)
        ]
        rollouts = [*_rollouts(workspace, reports, task)]
        alike = [each for each in rollouts if each[0] == settings] or rollouts
        while best := best_of(
            (rival.name, successes, episodes)
            for rival in rivals
            for _, created, successes, episodes in alike
            if created == rival.created
        ):
            if best in (current.name, candidate.name):
                break
            if store.is_sound(best):
                found[task] = versions[best]
                break
            rivals = [rival for rival in rivals if rival.name != best]
    return found


def lower_marks(store: VersionStore, name: str) -> None:
    """Accepts the losses for which the gate refused a version that a person has promoted.

    They are noted apart from the findings, which a later gate may replace.
    """
    with contextlib.suppress(DamagedError):  # `check` reports it.
        record = store.gate_record(name) or {}
        findings = (*record.get("tasks", ()), *record.get("trials", {}).get("tasks", ()))
        if refused := {
            f["task"] for f in findings if (f["verdict"], f["evidence"]) == ("refuse", "rollouts")
        }:
            lowered = sorted(refused.union(record.get("lowered", ())))
            store.set_gate_record(name, record | {"lowered": lowered})
            _log.warning("The mark for %s is lowered to %s.", ", ".join(sorted(refused)), name)


def _since_lowered(
    workspace: Workspace, promoted: Sequence[Version], records: Mapping[str, Record], task: str
) -> Sequence[Version]:
    lowered = [
        place
        for place, version in enumerate(promoted)
        if task in map(workspace.name_now, records.get(version.name, {}).get("lowered", ()))
    ]
    return promoted[max(lowered, default=0) :]


def _rollouts(
    workspace: Workspace, reports: Mapping[str, Record], task: str
) -> Iterator[tuple[Mapping[str, Any], str, int, int]]:
    """Yields the robot's settings, the version's `created`, its successes and its episodes."""
    for own, report in reports.items():
        for finding in report.get("tasks", ()):
            if workspace.name_now(finding["task"]) != task or finding["evidence"] != "rollouts":
                continue
            setup = report.get("setups", {}).get(finding["task"])
            if setup is not None:
                for role, (successes, episodes) in finding["counts"].items():
                    yield setup["robot_settings"], setup["created"][role], successes, episodes
            elif episodes := finding["episodes"]:  # Earlier releases identify only the candidate.
                yield (
                    report["robot_settings"],
                    own,
                    round(finding["candidate"] * episodes),
                    episodes,
                )
