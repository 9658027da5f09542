"""Finds the damage in a workspace, and repairs what it can."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.progress import progress_bar
from robot_cl.store import cache_folder
from robot_cl.store.draft import Draft
from robot_cl.store.episode import read_attributes, read_layout
from robot_cl.store.files import DamagedError, NewerFormatError, folders_in, names_in, sync_tree
from robot_cl.store.labels import PRECAUTION
from robot_cl.store.leftovers import sweep
from robot_cl.workspace.task_history import TASK_HISTORY
from robot_cl.workspace.versions import GATE, HISTORY, VersionStore
from robot_cl.workspace.workspace import Workspace

_PULL = " If it was pushed, `robot-cl pull` restores it."


@dataclass(frozen=True)
class Problem:
    name: str
    """An episode's id, a version's name or a path in the workspace."""
    problem: str
    repair: str | None
    """What was done to repair it, or None if the problem remains."""


@dataclass(frozen=True)
class CheckResult:
    problems: list[Problem]
    recovered: list[str]
    """The episodes that were saved from recorders that had crashed."""
    episodes: int
    versions: int

    @property
    def status(self) -> int:
        """The command's exit status."""
        return 2 if any(problem.repair is None for problem in self.problems) else 0

    def __str__(self) -> str:
        lines = [f"{p.name}: {p.problem} {p.repair or 'Not repaired.'}" for p in self.problems]
        found = {0: "all are sound", 1: "1 problem"}.get(len(lines), f"{len(lines)} problems")
        checked = f"Checked {self.episodes} episodes and {self.versions} versions"
        return "\n".join([*lines, f"{checked}: {found}."])


_Fix = Callable[[], str]
"""Repairs a problem, and returns a sentence that says how."""
_Finding = tuple[str, str, _Fix | None]
"""The name of what has a problem, the problem, and its fix if there is one."""


def check_workspace(workspace: Workspace, repair: bool) -> CheckResult:
    """Verifies every stored byte. Without `repair`, it only saves what crashed recorders left."""
    if not workspace.path.exists():
        raise InputError(f"There is no workspace at {workspace.path}. Check workspace=.")
    remains = workspace.store.damaged / workspace.store.drafts.name
    known, recovered = names_in(remains), workspace.store.recover()
    counts = len(workspace.store.ids()), len(workspace.versions.names())
    problems = [
        Problem(name, "This unfinished recording is damaged.", f"It is kept in {remains / name}.")
        for name in names_in(remains)
        if name not in known
    ]
    problems += [
        _repaired(name, problem, fix if repair else None)
        for part in (_drafts, _missing, _episodes, _labels, _index, _tasks, _versions, _cache)
        for name, problem, fix in part(workspace)
    ]
    if repair:
        _sweep(workspace)
    return CheckResult(problems, recovered, *counts)


def _repaired(name: str, problem: str, fix: _Fix | None) -> Problem:
    try:
        return Problem(name, problem, fix() if fix else None)
    except (InputError, OSError) as error:
        return Problem(name, f"{problem} Its repair failed: {error}", None)


def _read(name: str, read: Callable[[], object], fix: _Fix) -> Iterator[_Finding]:
    """Yields the error that `read` raises. A file that may still be intact gets no fix."""
    try:
        read()
    except DamagedError as error:
        yield name, str(error), fix
    except (NewerFormatError, OSError) as error:
        yield name, str(error), None


def _drafts(workspace: Workspace) -> Iterator[_Finding]:
    for name in folders_in(workspace.store.drafts):
        draft = Draft(workspace.store.drafts / name)
        if not draft.journal.exists() and draft.folder.exists():
            yield name, "This draft has lost its journal.", _setting_aside(workspace, draft.folder)


def _missing(workspace: Workspace) -> Iterator[_Finding]:
    """Reports, only once, each episode or version that was deleted other than by `purge`."""
    store, versions = workspace.store, workspace.versions
    seen, aside = store.index.ids(), names_in(store.damaged / store.path.name)
    gone = sorted(seen - {*store.ids(), *store.purged_ids(), *aside})

    @functools.cache  # One rebuild serves them all.
    def forget() -> str:
        store.index.rebuild(store.ids())
        return f"It is no longer listed.{_PULL}"

    for episode_id in gone:
        yield episode_id, f"Its folder is missing.{_used_by(workspace, episode_id)}", forget
    with contextlib.suppress(InputError, OSError):  # That is reported with the versions.
        for name in sorted(set(versions.history()) - set(versions.names())):

            def fix(name: str = name) -> str:
                versions.forget(name)
                return f"The current version is now: {versions.current()}.{_PULL}"

            yield name, "This version was promoted, but its folder is missing.", fix


def _used_by(workspace: Workspace, episode_id: str) -> str:
    with contextlib.suppress(NewerFormatError, OSError):  # That is reported with the versions.
        if used := ", ".join(workspace.versions.trained_on([episode_id])):
            return f" Trained on it: {used}."
    return ""


def _episodes(workspace: Workspace) -> Iterator[_Finding]:
    store = workspace.store
    if ids := store.ids():
        rewrite = _rewriting(store.write_root)
        yield from _read(store.path.name, lambda: read_attributes(store.path), rewrite)
    with progress_bar("Checking", len(ids), "episodes") as bar:
        for episode_id in ids:
            yield from _episode(workspace, episode_id)
            bar.update()


def _episode(workspace: Workspace, episode_id: str) -> Iterator[_Finding]:
    path = workspace.store.path / episode_id
    try:
        workspace.store.index.read(episode_id)
        (layout := read_layout(path)).verify(path)
    except DamagedError as error:
        if path.exists():  # Or else it has just been purged.
            problem = f"{error}{_used_by(workspace, episode_id)}"
            yield episode_id, problem, _setting_aside(workspace, path, pullable=True)
        return
    except (NewerFormatError, OSError) as error:
        yield episode_id, str(error), None
        return

    def rewrite() -> None:
        layout.write_metadata(path)
        sync_tree(path)

    if wrong := layout.wrong_metadata(path):
        yield episode_id, f"Its {', '.join(wrong)} is wrong or missing.", _rewriting(rewrite)


def _labels(workspace: Workspace) -> Iterator[_Finding]:
    labels = workspace.store.labels
    for episode_id in sorted(labels.ids()):

        def fix(episode_id: str = episode_id) -> str:
            place = workspace.store.set_aside(labels.file(episode_id))
            labels.merge(episode_id, {"retired": PRECAUTION})
            return (
                f"Moved it to {place}. It may have said that the episode is bad, so the episode is "
                f"retired until you pull its labels, or run: "
                f"robot-cl episodes episode={episode_id} set_retired=false"
            )

        yield from _read(episode_id, functools.partial(labels.changes, episode_id), fix)


def _index(workspace: Workspace) -> Iterator[_Finding]:
    index = workspace.store.index
    if index.is_damaged():
        rebuild = _rewriting(lambda: index.rebuild(workspace.store.ids()))
        yield index.path.name, "Some of its lines fail their checksums.", rebuild


def _tasks(workspace: Workspace) -> Iterator[_Finding]:
    repair = _setting_aside(workspace, workspace.path / TASK_HISTORY, pullable=True)
    yield from _read(TASK_HISTORY, workspace.task_files.history, repair)


def _versions(workspace: Workspace) -> Iterator[_Finding]:
    versions = workspace.versions
    records: dict[str, Callable[[], object]] = {HISTORY: versions.history}
    for name in versions.names():
        records[f"{name}/{GATE}"] = functools.partial(versions.gate_record, name)
    for file, read in records.items():
        path = versions.path / file
        yield from _read(
            f"{path.relative_to(workspace.path)}", read, _setting_aside(workspace, path)
        )
    for name in versions.names():

        def fix(name: str = name) -> str:
            was_current = versions.current() == name
            moved = _setting_aside(workspace, versions.path / name, pullable=True)()
            versions.forget(name)
            now = f" The current version is now: {versions.current()}." if was_current else ""
            return moved + now

        yield from _read(name, functools.partial(_verify, versions, name), fix)
    lost = (workspace.store.damaged / versions.path.name / HISTORY).exists()
    if lost and not (versions.path / HISTORY).exists():
        hint = "`robot-cl pull` it again, or run `robot-cl promote version=NAME`."
        yield HISTORY, f"No version is current, as this record was damaged. {hint}", None


def _verify(versions: VersionStore, name: str) -> None:
    if not versions.is_intact(name):
        raise DamagedError("This version's record or weights are missing or fail their checksum.")


def _cache(workspace: Workspace) -> Iterator[_Finding]:
    if not (files := [path for _, path in cache_folder.cached_files(workspace.path)]):
        return
    with progress_bar("Checking the cache", len(files), "files") as bar:
        for path in files:
            with contextlib.suppress(FileNotFoundError):  # A trainer may have needed the room.
                if not cache_folder.is_intact(path):
                    name = f"{cache_folder.FOLDER}/{path.name}"
                    yield name, "It fails its checksum.", functools.partial(_delete, path)
            bar.update()


def _sweep(workspace: Workspace) -> None:
    """Deletes what dead processes left behind. None of it is the only copy."""
    with contextlib.suppress(InputError, OSError):  # What matters of that has been reported.
        sweep(workspace.path, named_too=True)
        workspace.store.purges.finish()
        workspace.store.episodes()  # Brings the index up to date.


def _setting_aside(workspace: Workspace, path: Path, pullable: bool = False) -> _Fix:
    hint = _PULL if pullable else ""
    return lambda: f"Moved it to {workspace.store.set_aside(path)}.{hint}"


def _rewriting(rewrite: Callable[[], object]) -> _Fix:
    def fix() -> str:
        rewrite()
        return "Rebuilt it; nothing was lost."

    return fix


def _delete(path: Path) -> str:
    path.unlink(missing_ok=True)
    return "Deleted it; it is rebuilt when needed."
