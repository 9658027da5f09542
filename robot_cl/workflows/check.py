"""The `check` verb."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.learn.versions import GATE, HISTORY
from robot_cl.progress import progress_bar
from robot_cl.store import cache_folder
from robot_cl.store.draft import Draft
from robot_cl.store.episode import read_attributes, read_layout
from robot_cl.store.files import DamagedError, folders_in, names_in, read_record, sync_tree
from robot_cl.store.labels import PRECAUTION
from robot_cl.store.locks import if_abandoned
from robot_cl.workflows._workspace import DEFAULT, Workspace

_PULL = " If it was pushed, `robot-cl pull` restores it."


@dataclass(frozen=True)
class Problem:
    name: str
    """An episode's id, a version's name or a path in the workspace."""
    problem: str
    repair: str | None
    """What was done about it."""


@dataclass(frozen=True)
class CheckResult:
    problems: list[Problem]
    recovered: list[str]
    """Episodes whose recorder had died."""
    episodes: int
    versions: int

    def __str__(self) -> str:
        lines = [f"{p.name}: {p.problem} {p.repair or 'Not repaired.'}" for p in self.problems]
        found = f"{len(self.problems)} problem{'s' * (len(self.problems) != 1)}"
        checked = f"Checked {self.episodes} episodes and {self.versions} versions"
        return "\n".join([*lines, f"{checked}: {found if self.problems else 'all are sound'}."])


_Finding = tuple[str, str, Callable[[], str] | None]
"""What has a problem, the problem, and any function that repairs it and says how."""


def check(*, repair: bool = True, workspace: str | Path = DEFAULT) -> CheckResult:
    """Verifies every stored byte, rebuilds what can be rebuilt, and sets aside what is damaged.

    Nothing is deleted but cached frames: what is set aside goes to the folder `damaged`.

    Args:
        repair: false only reports, once it has saved any dead recorder's episode.
    """
    opened = Workspace(workspace)
    if not opened.path.exists():
        raise InputError(f"There is no workspace at {opened.path}. Check workspace=.")
    remains = opened.store.damaged / opened.store.drafts.name
    known, recovered = names_in(remains), opened.store.recover()
    counts = len(opened.store.ids()), len(opened.versions.names())
    problems = [
        Problem(name, "This unfinished recording is damaged.", f"It is kept in {remains / name}.")
        for name in names_in(remains)
        if name not in known
    ]
    problems += [
        Problem(name, problem, mend() if repair and mend else None)
        for part in (_drafts, _missing, _episodes, _labels, _index, _versions, _cache)
        for name, problem, mend in part(opened)
    ]
    if repair:
        _sweep(opened)
    return CheckResult(problems, recovered, *counts)


def _drafts(workspace: Workspace) -> Iterator[_Finding]:
    for name in folders_in(workspace.store.drafts):
        draft = Draft(workspace.store.drafts / name)
        if not draft.journal.exists() and draft.folder.exists():
            yield name, "This draft has lost its journal.", _setting_aside(workspace, draft.folder)


def _missing(workspace: Workspace) -> Iterator[_Finding]:
    """What was deleted by other means than `purge` is reported once."""
    store, versions = workspace.store, workspace.versions
    seen, aside = store.index.ids(), names_in(store.damaged / store.path.name)
    gone = sorted(seen - {*store.ids(), *store.purged_ids(), *aside})

    @functools.cache  # One rebuild serves them all.
    def forget() -> str:
        store.index.rebuild(store.ids())
        return f"It is no longer listed.{_PULL}"

    for episode_id in gone:
        yield episode_id, f"Its folder is missing.{_used_by(workspace, episode_id)}", forget
    with contextlib.suppress(DamagedError):  # That is reported with the versions.
        for name in sorted(set(versions.history()) - set(versions.names())):

            def mend(name: str = name) -> str:
                versions.forget(name)
                return f"The current version is now: {versions.current()}.{_PULL}"

            yield name, "This version was promoted, but its folder is missing.", mend


def _used_by(workspace: Workspace, episode_id: str) -> str:
    used = ", ".join(workspace.versions.trained_on([episode_id]))
    return f" Trained on it: {used}." if used else ""


def _episodes(workspace: Workspace) -> Iterator[_Finding]:
    store = workspace.store
    if ids := store.ids():
        try:
            read_attributes(store.path)
        except DamagedError as error:
            yield store.path.name, str(error), _rewriting(store.write_root)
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
    except InputError as error:  # It is of a newer format, or says so, and is left alone.
        yield episode_id, f"{error} If no newer one wrote it, move it out of the store.", None
        return

    def rewrite() -> None:
        layout.write_metadata(path)
        sync_tree(path)

    if wrong := layout.wrong_metadata(path):
        yield episode_id, f"Its {', '.join(wrong)} is wrong or missing.", _rewriting(rewrite)


def _labels(workspace: Workspace) -> Iterator[_Finding]:
    labels = workspace.store.labels
    for episode_id in sorted(labels.ids()):

        def mend(episode_id: str = episode_id) -> str:
            place = workspace.store.set_aside(labels.file(episode_id))
            labels.merge(episode_id, {"retired": PRECAUTION})
            return (
                f"Moved it to {place}. It may have said that the episode is bad, so the episode is "
                f"retired until you pull its labels, or run: "
                f"robot-cl episodes episode={episode_id} set_retired=false"
            )

        try:
            labels.changes(episode_id)
        except DamagedError as error:
            yield episode_id, str(error), mend


def _index(workspace: Workspace) -> Iterator[_Finding]:
    index = workspace.store.index
    if index.is_damaged():
        rebuild = _rewriting(lambda: index.rebuild(workspace.store.ids()))
        yield index.path.name, "Some of its lines fail their checksums.", rebuild


def _versions(workspace: Workspace) -> Iterator[_Finding]:
    versions = workspace.versions
    records = [versions.path / HISTORY, *(versions.path / name / GATE for name in versions.names())]
    for path in filter(Path.exists, records):
        try:
            read_record(path)
        except DamagedError as error:
            yield str(path.relative_to(workspace.path)), str(error), _setting_aside(workspace, path)
    for name in versions.names():

        def mend(name: str = name) -> str:
            moved = _setting_aside(workspace, versions.path / name, pullable=True)()
            was_current = versions.current() == name
            versions.forget(name)
            return (
                f"{moved} The current version is now: {versions.current()}."
                if was_current
                else moved
            )

        if not versions.is_sound(name):
            yield name, "This version's record or weights are missing or fail their checksum.", mend


def _cache(workspace: Workspace) -> Iterator[_Finding]:
    if files := [path for _, path in cache_folder.cached_files(workspace.path)]:
        with progress_bar("Checking the cache", len(files), "files") as bar:
            for path in files:
                with contextlib.suppress(FileNotFoundError):  # A trainer may have needed the room.
                    if not cache_folder.is_sound(path):
                        yield (
                            f"{cache_folder.FOLDER}/{path.name}",
                            "It fails its checksum.",
                            _dropping(path),
                        )
                bar.update()


def _sweep(workspace: Workspace) -> None:
    """Deletes what dead imports, pulls and purges left behind. None of it is the only copy."""
    for lock in (workspace.path / "staging").glob("*.lock"):
        with if_abandoned(lock) as abandoned:
            if abandoned:
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                lock.unlink()
    for folder in workspace.store.path.glob(".*.purged"):
        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(InputError):
        workspace.store.episodes()  # Brings the index up to date.


def _setting_aside(workspace: Workspace, path: Path, pullable: bool = False) -> Callable[[], str]:
    hint = _PULL if pullable else ""
    return lambda: f"Moved it to {workspace.store.set_aside(path)}.{hint}"


def _rewriting(rewrite: Callable[[], object]) -> Callable[[], str]:
    def mend() -> str:
        rewrite()
        return "Rebuilt it; nothing was lost."

    return mend


def _dropping(path: Path) -> Callable[[], str]:
    def mend() -> str:
        path.unlink(missing_ok=True)
        return "Deleted it; it is rebuilt when needed."

    return mend
