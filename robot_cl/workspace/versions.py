"""Immutable versions of policies and reward models, and which policy is current."""

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, Spec, check_name, unknown_name
from robot_cl.store.files import (
    DamagedError,
    NewerFormatError,
    folders_in,
    publish,
    read_if_there,
    read_record,
    size_of,
    sync,
    write_record,
    write_synced,
)
from robot_cl.store.leftovers import scratch, sweep
from robot_cl.store.locks import locked, update_file
from robot_cl.workspace import gate_records
from robot_cl.workspace.promotions import Promotions, identity
from robot_cl.workspace.records import GateRecord, VersionConfig

WEIGHTS = "weights.safetensors"
RECORD = "version.json"
GATE = "gate.json"
HISTORY = "current.json"
CHECKPOINT = "checkpoint"
"""The `method` of a version that is a user's checkpoint, unchanged."""
POLICY, CRITIC = "policy", "critic"
"""The roles. Each is also the group of configs in which a version's `policy` is found."""

_Choice = Callable[[Promotions], list[str] | None]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    """The record of a trained policy or reward model. It names configs, never code to import."""

    name: str
    parent: str | None
    created: str
    """An ISO time. It is later than that of every earlier version, whatever the clock said."""
    task: str
    """The task that this version added or revisited."""
    tasks: dict[str, str]
    """The instruction of every task in its lineage, in the order learned."""
    episodes: list[str]
    """The ids of the episodes that it was trained on, without those of its ancestors."""
    spec: Spec
    policy: str
    settings: dict[str, Any]
    """The policy's settings, with its image crop and size."""
    normalization: dict[str, Any]
    method: str
    config: VersionConfig
    drift: list[dict[str, Any]]
    """How far each joint's data lay outside the range that the policy is normalised for."""
    fingerprint: str
    """A digest of everything that decided its weights."""
    frozen: list[str] = dataclasses.field(default_factory=list)
    """The SHA-256 of each of its files of frozen weights, which it may share with others."""
    role: str = POLICY

    @property
    def residual(self) -> dict[str, Any] | None:
        """Set if its weights are a residual's, and the policy itself is in its frozen files."""
        return self.config.get("residual")

    @property
    def experts(self) -> int:
        """How many sets of weights it chooses between, if it does."""
        return self.config.get("experts", 0)

    @property
    def continues_from(self) -> str | None:
        """Its parent, unless it started again from new weights."""
        return None if self.config["method"].get("from_scratch") else self.parent


class VersionStore:
    """The folder `versions` of a workspace, and its history of promotions."""

    def __init__(self, workspace: str | Path) -> None:
        self.path = Path(workspace).absolute() / "versions"
        self._history_path = self.path / HISTORY

    def names(self) -> list[str]:
        return folders_in(self.path)

    def versions(self, role: str | None = POLICY) -> list[Version]:
        """Returns the readable versions of a role or of all, oldest first, and warns of others."""
        found = {}
        for name in self.names():
            try:
                found[name] = self._read(name)[0]
            except DamagedError as error:
                _log.warning("%s", error)
        names = oldest_first({name: (v.created, v.parent) for name, v in found.items()})
        return [found[name] for name in names if role in (None, found[name].role)]

    def order(self) -> dict[str | None, int]:
        """Numbers the versions from 1, oldest first."""
        return {version.name: place for place, version in enumerate(self.versions(), 1)}

    def get(self, name: str | None = None, role: str = POLICY) -> Version:
        """Returns a version by name, or the current one."""
        if name is None or name == "current":
            if (name := self.current()) is None:
                raise self._no_current_version()
        elif name not in (names := self.names()):
            raise unknown_name("version", name, names)
        if (version := self._read(name)[0]).role != role:
            raise InputError(
                f"{name} is a {version.role}, and this needs a {role}. See `robot-cl versions`."
            )
        return version

    def weights(self, name: str) -> bytes:
        """Returns a version's safetensors file, verified."""
        path = self.path / name / WEIGHTS
        data = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(data).hexdigest() != self._read(name)[1]:
            raise _damaged(
                name, f"{path} {'fails its checksum' if data else 'is missing or empty'}"
            )
        return data

    def frozen_files(self, name: str) -> list[Path]:
        """Returns the paths of a version's frozen weights, verified."""
        digests = self._read(name)[0].frozen
        paths = [self.path / name / frozen_file(digest) for digest in digests]
        for path, digest in zip(paths, digests, strict=True):
            if _digest_of(path) != digest:
                raise _damaged(name, f"{path} is missing or fails its checksum")
        return paths

    def verify(self, name: str) -> None:
        if _digest_of(self.path / name / WEIGHTS) != self._read(name)[1]:
            self.weights(name)  # Raises with the cause.
        self.frozen_files(name)

    def size(self, name: str) -> int:
        """Returns the bytes of all its weights."""
        return size_of(self.path / name)

    def is_intact(self, name: str) -> bool:
        try:
            self.verify(name)
        except DamagedError:
            return False
        return True

    def check_free(self, name: str) -> None:
        if check_name("version", name) in ("current", self._history_path.name, *self.names()):
            raise InputError(f"The version name {name} is taken. Choose another name=.")

    def add(self, version: Version, weights: bytes, frozen: Iterable[bytes | Path] = ()) -> Version:
        """Stores a version. One without a name becomes the next of v1, v2, ... or c1, c2, ...

        Args:
            frozen: Safetensors files, as their contents or as paths in other versions.
        """
        sweep(self.path.parent)
        with scratch(self.path) as draft:
            write_synced(draft / WEIGHTS, weights)
            digests = [self._add_frozen(draft, file) for file in frozen]
            return self._publish(draft, dataclasses.replace(version, frozen=digests), weights)

    def share_frozen(self) -> None:
        """Replaces equal frozen files by hard links, as is needed after they were copied."""
        for version in self.versions(None):
            for digest in version.frozen:
                path = self.path / version.name / frozen_file(digest)
                with contextlib.suppress(OSError):
                    if path.stat().st_nlink == 1 and (equal := self._equal_file(digest, path)):
                        with scratch(self.path) as folder:
                            (link := folder / path.name).hardlink_to(equal)
                            publish(link, path)

    def _add_frozen(self, draft: Path, file: bytes | Path) -> str:
        """Adds a file of frozen weights, as a hard link if another version has an equal one."""
        digest = _digest_of(file) if isinstance(file, Path) else hashlib.sha256(file).hexdigest()
        path = draft / frozen_file(digest)
        with contextlib.suppress(OSError):  # Not every file system has links.
            if equal := self._equal_file(digest, path):
                path.hardlink_to(equal)
        if not path.exists():
            write_synced(path, file.read_bytes() if isinstance(file, Path) else file)
        return digest

    def _equal_file(self, digest: str, besides: Path) -> Path | None:
        paths = (self.path / name / frozen_file(digest) for name in self.names())
        return next((p for p in paths if p != besides and _digest_of(p) == digest), None)

    def _publish(self, draft: Path, version: Version, weights: bytes) -> Version:
        with locked(self.path / ".lock"):
            set_aside = folders_in(self.path.parent / "damaged" / self.path.name)
            letter = "c" if version.role == CRITIC else "v"
            taken = [
                int(name[1:])
                for name in (*self.names(), *set_aside)
                if re.fullmatch(f"{letter}[0-9]+", name)
            ]
            name = version.name or f"{letter}{max(taken, default=0) + 1}"
            self.check_free(name)
            fields = dataclasses.asdict(version) | {"sha256": hashlib.sha256(weights).hexdigest()}
            fields["created"] = self._after_all(version.created)
            del fields["name"]
            write_record(draft / RECORD, fields)
            sync(draft)
            publish(draft, self.path / name)
        return self._read(name)[0]

    def _after_all(self, created: str) -> str:
        """Returns `created`, or a later time if the clock that gave it is behind a version's."""
        for name in self.names():
            with contextlib.suppress(DamagedError, NewerFormatError):
                if (other := self._read(name)[0].created) >= created:
                    # At random, as it tells versions apart, and another workspace may do the same.
                    step = datetime.timedelta(microseconds=1 + secrets.randbelow(10**6))
                    created = (datetime.datetime.fromisoformat(other) + step).isoformat()
        return created

    def trained_on(self, episode_ids: Iterable[str]) -> list[str]:
        """Returns the versions that learned from any of these episodes, or inherit from one."""
        ids, found = set(episode_ids), list[str]()
        for version in self.versions(None):
            if version.continues_from in found or ids.intersection(version.episodes):
                found.append(version.name)
        return found

    def ancestors(self, version: Version) -> list[Version]:
        """Returns the readable versions whose weights it continues, oldest first."""
        by_name, found = {each.name: each for each in self.versions()}, [version]
        while parent := by_name.pop(found[0].continues_from or "", None):
            found.insert(0, parent)
        return found[:-1]

    def checkpoint_behind(self, version: Version | None) -> Version | None:
        """Returns the user's checkpoint that a version descends from, if it is stored."""
        newest_first = [version, *reversed(self.ancestors(version))] if version else []
        return next((each for each in newest_first if each.method == CHECKPOINT), None)

    def gate_record(self, name: str) -> GateRecord | None:
        """Returns what the gate found, or None if the gate has not judged the version."""
        path = self.path / name / GATE
        record: GateRecord | None = gate_records.parse(read_if_there(path), path).value
        return record

    def set_gate_record(self, name: str, record: GateRecord) -> None:
        path = self.path / name / GATE

        def change(data: bytes | None) -> bytes:
            try:
                before = gate_records.parse(data, path)
            except DamagedError:
                before = gate_records.parse(None, path)
            return gate_records.to_bytes(before.changed(record))

        update_file(path, change)

    def history(self) -> list[str]:
        """Returns the promoted versions that were not rolled back, ending with the current one."""
        return self._promotions(read_if_there(self._history_path), identified=False).history

    def current(self) -> str | None:
        return next(reversed(self.history()), None)

    def promote(self, name: str, expected: str | None = None) -> None:
        """Makes a version current for a person, which resolves any conflict that `pull` named."""
        name = self.get(name).name
        self._decide(lambda before: _ending_with(before, name), expected, settles=True)

    def promote_over(self, name: str, compared_with: str | None) -> bool:
        """Promotes, unless the current version has changed since the comparison."""
        name = self.get(name).name
        return self._decide(
            lambda before: _ending_with(before, name) if before.current == compared_with else None
        )

    def rollback(self, name: str | None = None, expected: str | None = None) -> None:
        """Returns to the version that was current before, or further back to `name`."""
        if self.current() is None:
            raise self._no_current_version()
        wanted = None if name is None else self.get(name).name

        def choose(before: Promotions) -> list[str]:
            history = before.history[:-1]
            if wanted is not None and wanted not in history:
                raise InputError(
                    f"{wanted} was not current before {before.current}. To switch to it anyway: "
                    f"robot-cl promote version={wanted}"
                )
            if not history:
                raise InputError(f"Nothing was current before {before.current}, so it stays.")
            while wanted not in (None, history[-1]):
                history.pop()
            return history

        self._decide(choose, expected)

    def forget(self, name: str) -> None:
        """Takes a version that is gone out of the history here. `pull` can put it back."""

        def change(data: bytes | None) -> bytes | None:
            if name not in (before := self._promotions(data)).history:
                return None
            history = [each for each in before.history if each != name]
            return dataclasses.replace(before, history=history).to_bytes()

        update_file(self._history_path, change)

    def _decide(self, choose: _Choice, expected: str | None = None, settles: bool = False) -> bool:
        """Stores the history that `choose` gives, and returns whether it gave one."""

        def change(data: bytes | None) -> bytes | None:
            before = self._promotions(data)
            if expected not in (None, before.current):
                raise InputError(
                    f"{before.current} is current now, not {expected}, so nothing was changed. "
                    "Look at the versions again."
                )
            if (history := choose(before)) is None:
                return None
            self.verify(history[-1])  # A damaged version never becomes current.
            return before.changed(history, self._identity, settles).to_bytes()

        return update_file(self._history_path, change)

    def _promotions(self, data: bytes | None, identified: bool = True) -> Promotions:
        try:
            identify = self._identity if identified else lambda name: None
            return Promotions.parse(data, self._history_path, identify)
        except DamagedError as error:
            raise DamagedError(
                f"{self._history_path} is damaged. Run `robot-cl check`, then `pull` it again or "
                "choose the current version with `robot-cl promote version=NAME`."
            ) from error

    def _identity(self, name: str) -> str | None:
        try:
            version, sha256 = self._read(name)
        except (DamagedError, NewerFormatError):
            return None
        return identity(version.created, sha256)

    def _no_current_version(self) -> InputError:
        verb = "promote version=NAME" if self.versions() else "learn task=NAME"
        return InputError(
            f"{self.path.parent} has no current version. Run `robot-cl {verb}`, or set workspace=."
        )

    def _read(self, name: str) -> tuple[Version, str]:
        """Returns the record and the checksum of the weights."""
        try:
            fields = read_record(self.path / name / RECORD)
            checksum = fields.pop("sha256")
            fields.update(name=name, spec=Spec.from_json(fields["spec"]))
            return Version(**fields), checksum
        except (DamagedError, KeyError, TypeError) as error:
            raise _damaged(name, f"{self.path / name / RECORD} is missing or unreadable") from error


def oldest_first(births: Mapping[str, tuple[str, str | None]]) -> list[str]:
    """Sorts names, given each version's `created` and `parent`. A parent always comes first."""
    ordered, left = list[str](), dict(births)
    for name in sorted(births, key=lambda name: births[name][0]):
        line, each = list[str](), name
        while each in left:
            line.append(each)
            each = left.pop(each)[1] or ""
        ordered += reversed(line)
    return ordered


def _ending_with(before: Promotions, name: str) -> list[str]:
    return before.history if before.current == name else [*before.history, name]


def frozen_file(digest: str) -> str:
    return check_name("file", f"frozen-{str(digest)[:16]}.safetensors")


def _digest_of(path: Path) -> str:
    if not path.is_file():
        return ""
    found = path.stat()
    return _digest_once(path, found.st_ino, found.st_size, found.st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _digest_once(path: Path, *unchanged: int) -> str:
    """Caches a file's SHA-256, as one command asks several times for gigabytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(inputs: Mapping[str, Any]) -> str:
    """Returns a short digest of JSON data."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def _damaged(name: str, cause: str) -> DamagedError:
    return DamagedError(
        f"Version {name} is damaged: {cause}. Restore it from a backup, or use another version "
        "(`robot-cl versions`, `robot-cl rollback`). Episodes and other versions are unaffected."
    )
