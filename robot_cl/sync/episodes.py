"""Copies episodes. One that the target has is never replaced, unless it is damaged."""

import contextlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from robot_cl.store import EpisodeStore
from robot_cl.store.arrays import METADATA
from robot_cl.store.draft import Draft
from robot_cl.store.episode import read_layout
from robot_cl.store.episode_store import ROOT_METADATA
from robot_cl.store.files import DamagedError, parse_json, unstamped
from robot_cl.store.layout import Layout
from robot_cl.store.locks import if_abandoned
from robot_cl.store.remotes import Remote
from robot_cl.store.remotes.folder import Folder
from robot_cl.sync.transfer import Transfer, safe_name

_ROOT = f"episodes/{METADATA}"


def refuse_newer_format(remote: Remote) -> None:
    with contextlib.suppress(DamagedError, LookupError, TypeError):  # It is written anew.
        unstamped(parse_json(remote.read(_ROOT), _ROOT)["attributes"], f"{_ROOT} in {remote}")


def unwanted(target: Remote) -> set[str]:
    """Returns the episodes that a remote has, or has purged."""
    present = target.units("episodes")
    return present | target.store.purged_ids() if isinstance(target, Folder) else present


def copy(transfer: Transfer, ids: Collection[str]) -> None:
    if ids:
        transfer.target.write(_ROOT, ROOT_METADATA)
    transfer.each("Copying", "episodes", ids, lambda id_: _copy(transfer, transfer.source, id_))
    transfer.done.episodes.sort()


def copy_unfinished(transfer: Transfer, but: Collection[str]) -> None:
    """Sends what dead recorders left. It is recovered in a copy, as the source is only read."""
    drafts = transfer.source.store.unfinished() if isinstance(transfer.source, Folder) else []
    for draft in (draft for draft in drafts if draft.folder.name not in but):
        with transfer.leaving_out_damage(draft.folder.name), _recovered(transfer, draft) as saved:
            if saved is not None:
                transfer.target.write(_ROOT, ROOT_METADATA)
                transfer.done.bytes += _copy(transfer, saved, draft.folder.name)


def verify_target(transfer: Transfer) -> None:
    """Reads back the target's copies, and withdraws each damaged one that can be replaced."""

    def verify(episode_id: str) -> int:
        unit = _unit(episode_id)
        try:
            with _fetched(transfer, transfer.target, unit):
                pass
        except DamagedError as error:
            with _fetched(transfer, transfer.source, unit):
                transfer.withdraw(unit, str(error))
        return 0

    shared = transfer.source.units("episodes") & transfer.target.units("episodes")
    transfer.each("Verifying", "episodes", shared, verify)


def _copy(transfer: Transfer, source: Remote, episode_id: str) -> int:
    with _fetched(transfer, source, unit := _unit(episode_id)) as (folder, layout):
        if not isinstance(source, Folder):
            layout.write_metadata(folder)  # Rebuilding these saves half the requests.
        elif wrong := layout.wrong_metadata(folder):
            raise DamagedError(f"{wrong[0]} is wrong. Run `robot-cl check` there to repair it.")
        files = [*layout.data_files(), *(path for path, _ in layout.metadata()), METADATA]
        transfer.target.put(unit, folder, files)
        transfer.done.episodes.append(episode_id)
        return sum((folder / file).stat().st_size for file in files)


@contextlib.contextmanager
def _fetched(transfer: Transfer, remote: Remote, unit: str) -> Iterator[tuple[Path, Layout]]:
    """Gives a local folder with an episode's data, verified."""
    is_folder = isinstance(remote, Folder)
    with contextlib.nullcontext(Path()) if is_folder else _scratch(transfer) as scratch:
        layout = read_layout(remote.fetch(unit, [METADATA], scratch))
        layout.verify(folder := remote.fetch(unit, layout.data_files(), scratch))
        yield folder, layout


@contextlib.contextmanager
def _recovered(transfer: Transfer, draft: Draft) -> Iterator[Folder | None]:
    """Gives a workspace that holds a dead recorder's episode, if that has any steps."""
    with contextlib.ExitStack() as stack:
        saved = None
        try:
            with if_abandoned(draft.journal) as abandoned:
                if abandoned and draft.folder.exists():
                    store = EpisodeStore(stack.enter_context(_scratch(transfer)))
                    copied = Draft(store.drafts / draft.folder.name)
                    shutil.copytree(draft.folder, copied.folder, copy_function=shutil.copyfile)
                    shutil.copyfile(draft.journal, copied.journal)
                    if copied.salvage() and store.add(copied.folder):
                        saved = Folder(store.workspace)
        except OSError as error:
            raise DamagedError(f"It is unfinished, and could not be recovered: {error}") from error
        yield saved


@contextlib.contextmanager
def _scratch(transfer: Transfer) -> Iterator[Path]:
    """Takes space from the target if it can, and never from the source."""
    if isinstance(transfer.target, Folder):
        with transfer.target.store.staging() as folder:
            yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="robot-cl-") as name:
            yield Path(name)


def _unit(episode_id: str) -> str:
    return f"episodes/{safe_name('episode', episode_id)}"
