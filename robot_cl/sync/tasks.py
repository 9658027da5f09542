"""Copies the task files that the target lacks, or of which it has an older revision."""

from pathlib import Path

from robot_cl.store.files import DamagedError
from robot_cl.store.remotes.folder import Folder
from robot_cl.store.revisions import Revision
from robot_cl.sync.transfer import Transfer, safe_name
from robot_cl.workspace.task_files import TaskFiles, backup_name, is_task_file
from robot_cl.workspace.task_history import TASK_HISTORY, TaskHistory


def copy(transfer: Transfer) -> None:
    """Runs before episodes are copied, so that none arrives before the goal that it shows."""
    source, target = transfer.source, transfer.target
    for side in (target,) if transfer.pulling else (source, target):
        if isinstance(side, Folder):
            # On a push too, or the next edit would conflict with the one that is pushed now.
            TaskFiles(side.store).note_edits()
    here, there = source.digests("tasks"), target.digests("tasks")
    names = [name for name in here if is_task_file(name)]
    differing = [name for name in names if here[name] != there.get(name)]
    if differing and isinstance(target, Folder):  # Before the old goals are replaced.
        TaskFiles(target.store).note_first_goals()
    try:
        theirs = TaskHistory.parse(source.read(TASK_HISTORY), TASK_HISTORY)
        shared = {Path(name).stem for name in names if name not in differing}
        ours = _merge_first_goals(transfer, theirs, shared)
    except DamagedError:
        for name in differing:  # Without both histories, no file is known to be newer.
            _copy_if_absent(transfer, f"tasks/{safe_name('task file', name)}")
        raise
    for name in names:
        if name in differing or ours.files.get(name) != theirs.files.get(name):
            with transfer.leaving_out_damage(name):
                _copy_file(transfer, safe_name("task file", name), ours, theirs)


def _merge_first_goals(transfer: Transfer, theirs: TaskHistory, shared: set[str]) -> TaskHistory:
    """Adds the first goals that the target lacks to its history, and returns that history.

    Args:
        shared: The tasks whose file is the same on both sides. If the target's first goal of one
            is just its present goal, as after `check` moved the history away, the source's wins.
    """
    ours, present = TaskHistory(), {}
    if isinstance(transfer.target, Folder):
        files = TaskFiles(transfer.target.store)
        present = {task: files.goal(task) for task in shared & theirs.first_goals.keys()}

    def change(data: bytes | None) -> bytes | None:
        nonlocal ours
        ours = TaskHistory.parse(data, f"{TASK_HISTORY} in {transfer.target}")
        kept = {task: goal for task, goal in ours.first_goals.items() if goal != present.get(task)}
        ours.first_goals = theirs.first_goals | kept
        is_unchanged = ours.to_bytes() == data or ours == theirs == TaskHistory()
        return None if is_unchanged else ours.to_bytes()

    transfer.update(TASK_HISTORY, change)
    return ours


def _copy_if_absent(transfer: Transfer, key: str) -> None:
    contents = transfer.source.read(key)
    if transfer.target.update(key, lambda data: contents if data is None else None):
        transfer.done.files.append(key)


def _copy_file(transfer: Transfer, name: str, ours: TaskHistory, theirs: TaskHistory) -> None:
    """Writes the file before the history, so that no kill makes an old file look like an edit."""
    key, target = f"tasks/{name}", transfer.target
    if (contents := transfer.source.read(key)) is None:
        return
    incoming = theirs.revision_of(name, contents)
    present = Revision(incoming.value)

    def change_file(data: bytes | None) -> bytes | None:
        nonlocal present
        if data is None:
            return contents
        present = ours.revision_of(name, data)
        if data == contents or not incoming.seen > present.seen:
            return None
        target.write(f"tasks/{backup_name(name, target.digests('tasks'))}", data)
        return contents

    def change_history(data: bytes | None) -> bytes | None:
        history = TaskHistory.parse(data, f"{TASK_HISTORY} in {target}")
        noted = history.files.get(name)
        if noted != ours.files.get(name) and noted and not noted.seen < merged.seen:
            return None  # Another push has got further.
        history.files[name] = merged
        return None if noted == merged else history.to_bytes()

    if target.update(key, change_file):
        transfer.done.files.append(key)
    newer = present.merged(incoming)
    if newer is None:
        transfer.conflict(
            f"The task file {key} was edited differently in {transfer.source} and {target}.",
            "edit your file (a new comment is enough), or delete it and `pull` the other one",
        )
    merged = newer or (present.rivalled_by(incoming) if transfer.pulling else present)
    transfer.update(TASK_HISTORY, change_history)
