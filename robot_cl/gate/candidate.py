"""The gate's part of `learn`: checks before the training, and a decision after it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Task
from robot_cl.core.matching import fits
from robot_cl.gate.evidence import GateReport, judge, settle, tasks_to_judge
from robot_cl.gate.sprt import Gate
from robot_cl.learn.planning import LearnRequest, Planned
from robot_cl.rollout.robots import robots_for
from robot_cl.workspace.versions import HISTORY, Version
from robot_cl.workspace.workspace import Workspace

_WEAK = 0.5
_log = logging.getLogger(__name__)


@dataclass
class CandidateGate:
    """Compares a candidate with the version that was current before its training."""

    workspace: Workspace
    test: Gate
    current: Version | None
    tasks: Sequence[Task]
    robots: dict[str, Config]
    twin: bool

    def start_from(self, checkpoint: Version | None) -> None:
        """Makes a user's stored checkpoint current, if no version is."""
        if self.current is None and checkpoint is not None:
            self.workspace.versions.promote_over(checkpoint.name, None)
            self.current = checkpoint

    def decide(
        self, candidate: Version, workers: int | None, device: str
    ) -> tuple[GateReport, bool]:
        """Tests the candidate. Returns the report, and whether the candidate became current."""
        workspace, tasks, robots, twin = self.workspace, self.tasks, self.robots, self.twin
        report = judge(
            workspace, self.test, candidate, tasks, robots, self.current, workers, device, twin
        )
        promoted = settle(workspace, candidate, report)
        # A new task passes if it has been learned at all, so a pass can hide a poor success rate.
        [finding] = (each for each in report.tasks if each.task == candidate.task)
        if finding.evidence == "rollouts" and (rate := finding.candidate or 0) < _WEAK:
            _log.warning(
                "%s succeeds in only %.0f%% of rollouts. Try more demonstrations, or minutes=.",
                candidate.task,
                100 * rate,
            )
        return report, promoted


def prepare_gate(
    workspace: Workspace,
    request: LearnRequest,
    planned: Planned,
    *,
    enabled: bool,
    robot: str | None,
    twin: bool,
) -> CandidateGate | None:
    """Finds what would make the gate fail, before any training. Returns None if it will not run.

    Its settings are checked even then.
    """
    test, plan, current = planned.gate(), planned.plan, workspace.current()
    starts_anew = plan.parent is None and request.checkpoint is None
    if enabled and starts_anew and current is not None and not fits(current.spec, plan.spec):
        _log.warning("%s has other joints or cameras, so the gate cannot compare.", current.name)
        enabled = False
    names = dict.fromkeys([*planned.tasks, *(current.tasks if current else ())])
    tasks = [planned.tasks.get(name) or workspace.task(name) for name in names]
    episodes = workspace.episodes if enabled else ()
    robots = robots_for(episodes, list(names), robot, config.within(request.overrides, "robot"))
    if not enabled:
        return None
    tasks = tasks_to_judge(workspace, tasks, robots, plan.spec, twin)
    if current is not None:
        workspace.versions.verify(current.name)
    return CandidateGate(workspace, test, current, tasks, robots, twin)


def check_current_is_not_lost(workspace: Workspace) -> None:
    """Refuses to go on without a version that was current, as a new one would pass untested."""
    store = workspace.versions
    if store.current() is not None:
        return
    verdicts = {(store.gate_record(each.name) or {}).get("verdict") for each in store.versions()}
    folders = store.path, workspace.store.damaged / store.path.name
    if any((folder / HISTORY).exists() for folder in folders) or verdicts & {"pass", "untested"}:
        raise InputError(
            "No version is current, though one has been. Bring it back with `pull`, choose one "
            "with `robot-cl promote version=NAME`, or give parent=none to start from new weights."
        )
