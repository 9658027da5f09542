"""Copies to one place what another has and it lacks. It never deletes or replaces a recording."""

import contextlib
import functools
import hashlib
import json
import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, check_name
from robot_cl.learn.versions import GATE, HISTORY, RECORD, WEIGHTS, VersionStore, frozen_file
from robot_cl.progress import progress_bar
from robot_cl.store import EpisodeStore, labels
from robot_cl.store.arrays import METADATA
from robot_cl.store.episode import read_layout
from robot_cl.store.episode_store import ROOT_METADATA
from robot_cl.store.files import DamagedError, record_bytes, unstamped
from robot_cl.store.layout import Layout
from robot_cl.store.places import Place
from robot_cl.store.places.folder import Folder

_log = logging.getLogger(__name__)
_THREADS = 8


@dataclass
class Transferred:
    to: str
    episodes: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    labels: int = 0
    bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """What was not copied, as it fails its checksum at the source."""

    @property
    def status(self) -> int:
        """The command's exit status."""
        return 2 if self.damaged else 0

    def __str__(self) -> str:
        if not (self.episodes or self.versions or self.labels or self.damaged):
            return f"{self.to} is up to date."
        left = f" Left out as damaged: {', '.join(self.damaged)}." if self.damaged else ""
        return (
            f"Copied to {self.to}: {len(self.episodes)} episodes, {len(self.versions)} versions "
            f"and the labels of {self.labels} ({self.bytes / 1e6:.1f} MB).{left}"
        )


class Transfer:
    """One push or pull. `local` lends scratch space.

    Args:
        pushing: Whether the target's current version may follow the source's.
    """

    def __init__(self, source: Place, target: Place, local: EpisodeStore, pushing: bool) -> None:
        self._source, self._target, self._local, self._pushing = source, target, local, pushing
        self._done = Transferred(str(target))
        self._replaces_damage = False

    def run(self, skipped: Collection[str] = ()) -> Transferred:
        missing = self._source.units("episodes") - self._target.units("episodes") - set(skipped)
        self._record(self._target, f"episodes/{METADATA}", "attributes")  # Refuses a newer format.
        self._copy_labels(missing)  # First, so that no episode arrives without its being retired.
        if missing:
            self._target.write(f"episodes/{METADATA}", ROOT_METADATA)
            self._each("episodes", sorted(missing), self._copy_episode)
        self._copy_versions()
        self._copy_tasks()
        self._done.episodes.sort()
        return self._done

    def verify_target(self) -> None:
        """Reads back the target's copies, and withdraws each damaged one that can be replaced."""
        self._replaces_damage = True
        self._verify_versions()

        def verify(episode_id: str) -> int:
            unit = f"episodes/{_name('episode', episode_id)}"
            try:
                with self._local.staging() as scratch:
                    _fetched(self._target, unit, scratch)
            except DamagedError as error:
                with self._local.staging() as scratch:
                    _fetched(self._source, unit, scratch)
                self._withdraw(unit, str(error))
            return 0

        shared = self._source.units("episodes") & self._target.units("episodes")
        self._each("episodes", sorted(shared), verify, "Verifying")

    def _verify_versions(self) -> None:
        ours, theirs = self._versions(self._source), self._versions(self._target)
        digests = {record["sha256"] for record in ours.values()}
        for name, record in theirs.items():
            if record["sha256"] in digests:
                try:
                    _weights(self._target, f"versions/{name}", record)
                except DamagedError as error:
                    self._withdraw(f"versions/{name}", str(error))
        for name in self._target.units("versions") & ours.keys() - theirs.keys():
            with contextlib.suppress(DamagedError):  # With other weights, it may be another's.
                _weights(self._target, f"versions/{name}", ours[name])
                self._withdraw(f"versions/{name}", f"{RECORD} is unreadable.")

    def _withdraw(self, unit: str, cause: str) -> None:
        self._warn(f"{unit} is damaged in {self._target}, and is sent again: {cause}")
        self._target.withdraw(unit)

    def _each(
        self, kind: str, names: Sequence[str], copy: Callable[[str], int], doing: str = "Copying"
    ) -> None:
        pool = ThreadPoolExecutor(_THREADS)
        try:
            with progress_bar(f"{doing} {kind}", len(names), kind) as bar:
                jobs = {pool.submit(self._unless_damaged, copy, name) for name in names}
                for job in as_completed(jobs):
                    self._done.bytes += job.result()
                    bar.update()
        finally:
            pool.shutdown(cancel_futures=True)

    def _unless_damaged(self, copy: Callable[[str], int], name: str) -> int:
        try:
            return copy(name)
        except DamagedError as error:
            self._done.damaged.append(name)
            self._warn(f"{name} is damaged in {self._source}, and was not copied: {error}")
            return 0

    def _copy_episode(self, episode_id: str) -> int:
        unit = f"episodes/{_name('episode', episode_id)}"
        with self._local.staging() as scratch:
            folder, layout = _fetched(self._source, unit, scratch)
            if folder == scratch:
                layout.write_metadata(folder)  # Which saves half the requests.
            elif wrong := layout.wrong_metadata(folder):
                raise DamagedError(f"{wrong[0]} is wrong. `robot-cl check` there mends that.")
            files = [*layout.data_files(), *(path for path, _ in layout.metadata()), METADATA]
            self._target.put(unit, folder, files)
            self._done.episodes.append(episode_id)
            return sum((folder / file).stat().st_size for file in files)

    def _copy_labels(self, arriving: Collection[str]) -> None:
        changed = []

        def copy(name: str) -> int:
            episode_id = _name("label file", name).removesuffix(".json")
            try:
                theirs = self._labels(self._source, name)
            except DamagedError:
                if episode_id in arriving:  # They may have said that it is bad.
                    self._merge_labels(name, {"retired": labels.PRECAUTION})
                raise
            changed.append(self._merge_labels(name, theirs))
            return 0

        differing = self._source.digests("labels").items() - self._target.digests("labels").items()
        if differing:
            self._each("labels", [name for name, _ in differing], copy)
        self._done.labels = sum(changed)

    def _merge_labels(self, name: str, theirs: labels.Changes) -> bool:
        if not self._pushing:
            return self._local.labels.merge(name.removesuffix(".json"), theirs)
        try:
            before = self._labels(self._target, name)
        except DamagedError:
            damaged = f"labels/{name} is damaged in {self._target}"
            if not self._replaces_damage:
                self._done.damaged.append(name)
                self._warn(f"{damaged}. verify=true sends ours in its place.")
                return False
            self._warn(f"{damaged}, and is sent again.")
            self._target.write(f"damaged/labels/{name}", self._target.read(f"labels/{name}") or b"")
            before = {}
        if differs := (both := labels.merged(before, theirs)) != before:
            self._target.write(f"labels/{name}", record_bytes(both))
        return differs

    def _labels(self, place: Place, name: str) -> labels.Changes:
        return labels.checked(self._record(place, key := f"labels/{name}") or {}, key)

    def _copy_versions(self) -> None:
        """A version is known by its weights and birth, as two workspaces may each have a v2."""

        def identity(record: dict[str, Any]) -> tuple[str, str]:
            return record["created"], record["sha256"]

        taken = self._target.units("versions")
        there = {identity(record): name for name, record in self._versions(self._target).items()}
        records = self._versions(self._source)
        self._done.damaged += sorted(self._source.units("versions") - records.keys())
        names = {}
        for name, record in sorted(records.items(), key=lambda item: identity(item[1])):
            free = name if name not in taken else f"{name[:90]}-{record['sha256'][:6]}"
            names[name] = there.get(identity(record), free)
        for name, new_name in names.items():
            if new_name not in taken:
                record = records[name] | {"parent": names.get(records[name]["parent"])}
                copy = functools.partial(self._copy_version, new_name, record)
                self._done.bytes += self._unless_damaged(copy, name)
        if isinstance(self._target, Folder) and self._done.versions:
            VersionStore(self._target.path).share_frozen()
        self._copy_history({n: new for n, new in names.items() if n not in self._done.damaged})

    def _copy_version(self, new_name: str, record: dict[str, Any], name: str) -> int:
        unit = f"versions/{_name('version', name)}"
        files = {RECORD: record_bytes(record), **_weights(self._source, unit, record)}
        if (gate := self._source.read(f"{unit}/{GATE}")) is not None:
            files[GATE] = gate
        with self._local.staging() as scratch:
            for file, data in files.items():
                (scratch / file).write_bytes(data)
            self._target.put(f"versions/{new_name}", scratch, list(files))
        self._done.versions.append(new_name)
        if new_name != name:
            self._warn(f"{self._target} has another {name}, so this one is {new_name} there.")
        return sum(map(len, files.values()))

    def _copy_history(self, names: dict[str, str]) -> None:
        """A version that was promoted in the target itself stays current there."""
        key = f"versions/{HISTORY}"
        promoted = (self._record(self._source, key) or {}).get("history", [])
        history = [names[name] for name in promoted if name in names]
        there = self._record(self._target, key) or {"history": []}
        if not history or there["history"] == history:
            return
        if not there["history"] or (self._pushing and there.get("pushed")):
            self._target.write(key, record_bytes({"history": history, "pushed": self._pushing}))
        elif history[-1] in self._done.versions:
            self._warn(
                f"{there['history'][-1]} stays current in {self._target}. To change that, run "
                f"`robot-cl promote` there, with version={history[-1]}."
            )

    def _copy_tasks(self) -> None:
        there = self._target.digests("tasks")
        for name, digest in self._source.digests("tasks").items():
            if there.get(name) == digest or not name.endswith((".yaml", ".yml")):
                continue
            key = f"tasks/{check_name('task file', name)}"
            data = self._source.read(key) or b""
            if name not in there:
                self._target.write(key, data)
            elif data != self._target.read(key):
                self._warn(f"{key} differs in {self._target}, and was left as it is there.")

    def _versions(self, place: Place) -> dict[str, dict[str, Any]]:
        records = {}
        for name in place.units("versions"):
            try:
                record = self._record(place, f"versions/{_name('version', name)}/{RECORD}")
                if record is None or not {"created", "sha256", "parent"} <= record.keys():
                    raise DamagedError(f"{RECORD} is missing.")
                records[name] = record
            except DamagedError as error:
                self._warn(f"Version {name} is damaged in {place}: {error}")
        return records

    def _record(self, place: Place, key: str, inside: str | None = None) -> dict[str, Any] | None:
        if (data := place.read(key)) is None:
            return None
        try:
            parsed = json.loads(data)
            return unstamped(parsed[inside] if inside else parsed, f"{key} in {place}")
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DamagedError(f"{key} in {place} is unreadable. Check or delete it.") from error

    def _warn(self, message: str) -> None:
        self._done.warnings.append(message)
        _log.warning("%s", message)


def _weights(place: Place, unit: str, record: dict[str, Any]) -> dict[str, bytes]:
    """Returns a version's files of weights, verified."""
    digests = {WEIGHTS: record["sha256"], **{frozen_file(d): d for d in record.get("frozen", ())}}
    files = {file: place.read(f"{unit}/{file}") or b"" for file in digests}
    for file, data in files.items():
        if hashlib.sha256(data).hexdigest() != digests[file]:
            raise DamagedError(f"{file} fails its checksum.")
    return files


def _fetched(place: Place, unit: str, scratch: Path) -> tuple[Path, Layout]:
    """Returns a local folder with an episode's data, verified."""
    layout = read_layout(place.fetch(unit, [METADATA], scratch))
    layout.verify(folder := place.fetch(unit, layout.data_files(), scratch))
    return folder, layout


def _name(kind: str, name: str) -> str:
    """A remote's names become paths here, so they are checked first."""
    try:
        return check_name(kind, name)
    except InputError as error:
        raise DamagedError(str(error)) from error
