"""All of a workspace's episodes."""

import contextlib
import dataclasses
import errno
import functools
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, Spec, check_name, unknown_name
from robot_cl.store.arrays import METADATA, group_metadata
from robot_cl.store.cache_folder import cached_files
from robot_cl.store.draft import JOURNAL, Draft
from robot_cl.store.episode import Episode, Labels, Origin, read_attributes
from robot_cl.store.files import (
    DamagedError,
    checksum,
    folders_in,
    names_in,
    publish,
    size_of,
    stamped,
    sync_tree,
    write_atomically,
)
from robot_cl.store.index import Index
from robot_cl.store.labels import LabelStore
from robot_cl.store.leftovers import STAGING, scratch
from robot_cl.store.locks import if_abandoned, locked
from robot_cl.store.purges import Purges
from robot_cl.store.writer import EpisodeWriter

ROOT_METADATA = json.dumps(group_metadata(stamped({}))).encode()

_log = logging.getLogger(__name__)
_FEW = 50
"""Up to this many episodes are quicker to read one by one than to find in the index."""


class EpisodeStore:
    """Reads and writes the episodes of a workspace. Any number of processes may do so at once."""

    def __init__(self, workspace: str | Path) -> None:
        self.workspace = Path(workspace).expanduser().absolute()
        self.path = self.workspace / "episodes"
        self.drafts = self.workspace / "drafts"
        self.damaged = self.workspace / "damaged"
        self.purges = Purges(self.workspace / "purged", self.path)
        self.labels = LabelStore(self.workspace / "labels")
        self.index = Index(self.workspace / "index.log", self.path)

    def writer(
        self, spec: Spec, labels: Labels, origin: Origin, patient: bool = False
    ) -> EpisodeWriter:
        """Begins an episode. A `patient` writer may make its caller wait for the disk."""
        self.write_root()
        return EpisodeWriter(self.drafts, self.add, spec, labels, origin, patient)

    def ids(self) -> list[str]:
        return folders_in(self.path)

    def episodes(self, but: Collection[str] = (), recover: bool = True) -> list[Episode]:
        """Returns the readable episodes, oldest first, and warns of any that is not.

        Args:
            but: The ids of episodes to leave out, which makes it cheap to ask for what is new.
            recover: Whether to first store what dead recorders left behind.
        """
        if recover:
            self.recover()
        ids = self.ids()
        wanted = [episode_id for episode_id in ids if episode_id not in but]
        indexed = {} if but and len(wanted) <= _FEW else self.index.read_all(ids)
        episodes, relabelled = [], self.labels.ids()
        for episode_id in wanted:
            try:
                episode = indexed.get(episode_id) or self.index.read(episode_id)
                episodes.append(self._labelled(episode) if episode_id in relabelled else episode)
            except DamagedError as error:
                if (self.path / episode_id).exists():  # Or else it has just been purged.
                    _log.warning("Skipping episode %s: %s Run `robot-cl check`.", episode_id, error)
        return sorted(episodes, key=lambda episode: episode.created)

    def get(self, episode_id: str) -> Episode:
        """Returns an episode with its present labels, or raises `InputError` if it is unknown."""
        if not (self.path / check_name("episode", episode_id)).is_dir():
            self.recover()
            if not (self.path / episode_id).is_dir():
                raise unknown_name("episode", episode_id, self.ids())
        try:
            return self._labelled(self.index.read(episode_id))
        except DamagedError as error:
            raise DamagedError(f"{error} Run `robot-cl check`.") from error

    def relabel(self, episode: Episode, **changes: Any) -> Episode:
        """Changes some of an episode's `Labels`, leaving its recording untouched."""
        dataclasses.replace(episode.labels, **changes)  # Refuses an unknown label.
        changes |= episode.former_tasks_after(changes)
        self.labels.set(episode.id, changes)
        return self._labelled(episode)

    def purge(
        self, episodes: Collection[Episode], on_done: Callable[[], object] = lambda: None
    ) -> int:
        """Deletes retired episodes for good, and returns the bytes freed."""
        for episode in episodes:
            if not self.get(episode.id).labels.retired:
                raise InputError(
                    f"Episode {episode.id} is not retired, so nothing was purged. First run: "
                    f"robot-cl episodes episode={episode.id} set_retired=true"
                )
        ids, freed = {episode.id for episode in episodes}, 0
        for episode_id, path in cached_files(self.workspace):
            if episode_id in ids:
                with contextlib.suppress(FileNotFoundError):  # A training has just evicted it.
                    freed += path.stat().st_size
                    path.unlink()
        self.purges.finish()
        for episode in episodes:
            freed += size_of(episode.path)
            self.purges.delete(episode.id)
            on_done()
        self.index.compact(without=ids)
        return freed

    def purged_ids(self) -> set[str]:
        """Returns the episodes that `pull` and `import` must not bring back."""
        return self.purges.ids()

    def add(self, sealed: Path) -> bool:
        """Moves in a whole, synced episode under its folder's name, unless that is here already."""
        try:
            publish(sealed, self.path / sealed.name)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        self.purges.forget(sealed.name)
        self.index.add(sealed.name)
        return True

    def write_root(self) -> None:
        """Makes `episodes` a zarr group."""
        try:
            read_attributes(self.path)
        except DamagedError:  # Or missing. It holds nothing that could be lost.
            write_atomically(self.path / METADATA, ROOT_METADATA)

    def recover(self) -> list[str]:
        """Stores what dead recorders left behind, and returns those episodes' ids."""
        recovered = []
        for draft in self.unfinished():
            try:
                recovered += self._recover(draft)
            except OSError as error:
                _log.warning("The recording in %s waits to be saved: %s", draft.folder, error)
        return recovered

    def unfinished(self) -> list[Draft]:
        """Returns the drafts of living and dead recorders."""
        journals = (name for name in names_in(self.drafts) if name.endswith(JOURNAL))
        return [Draft(self.drafts / name.removesuffix(JOURNAL)) for name in journals]

    def set_aside(self, path: Path) -> Path:
        """Moves something damaged out of the way, without deleting it."""
        first = self.damaged / path.relative_to(self.workspace)
        others = (first.with_name(f"{first.name}.{n}") for n in itertools.count(2))
        place = next(p for p in itertools.chain([first], others) if not p.exists())
        publish(path, place)
        return place

    def staging(self, name: str | None = None) -> contextlib.AbstractContextManager[Path]:
        """Gives a folder in which to assemble episodes. One that is named survives Ctrl-C."""
        return scratch(self.workspace / STAGING, name)

    @contextlib.contextmanager
    def numbers(self, kind: str, task: str, count: int) -> Iterator[range]:
        """Reserves the next episode numbers, so that recorders side by side repeat no start."""
        prefix = f"{checksum(f'{kind} {task}'.encode()):08x}-"
        with contextlib.ExitStack() as stack:
            with locked(self.drafts / ".numbers"):
                ends = [0]
                for claim in self.drafts.glob(f"{prefix}*.claim"):
                    with if_abandoned(claim) as abandoned:
                        if abandoned:
                            claim.unlink()
                        else:
                            ends.append(int(claim.stem.removeprefix(prefix)))
                origins = (episode.origin for episode in self.episodes())
                ends += [o.number + 1 for o in origins if (o.kind, o.task) == (kind, task)]
                reserved = range(max(ends), max(ends) + count)
                claim = self.drafts / f"{prefix}{reserved.stop}.claim"
                stack.enter_context(locked(claim))
                stack.callback(claim.unlink, missing_ok=True)
            yield reserved

    def _recover(self, draft: Draft) -> list[str]:
        with if_abandoned(draft.journal) as abandoned:
            if not abandoned:
                return []
            try:
                keep = functools.partial(self._keep_if_damaged, draft)
                saved = draft.salvage(keep) and self.add(draft.folder)
            except DamagedError as error:
                saved = False
                _log.warning("%s Its remains are in %s.", error, self.set_aside(draft.folder))
            draft.discard()
        if saved:
            _log.warning("Recovered episode %s, whose recorder had stopped.", draft.folder.name)
        return [draft.folder.name] if saved else []

    def _keep_if_damaged(self, draft: Draft, seconds: float) -> None:
        """Copies a draft to `damaged` if recovery would cut off more than a crash explains."""
        if seconds > 1:
            place = self.damaged / self.drafts.name / draft.folder.name
            shutil.copytree(draft.folder, place, dirs_exist_ok=True)
            shutil.copy(draft.journal, place)
            sync_tree(place)
            _log.warning(
                "The last %.1f s of the unfinished recording %s are damaged. All of it is in %s.",
                seconds,
                draft.folder.name,
                place,
            )

    def _labelled(self, episode: Episode) -> Episode:
        values = {label: change.value for label, change in self.labels.changes(episode.id).items()}
        return dataclasses.replace(episode, labels=dataclasses.replace(episode.labels, **values))
