"""Immutable versions of policies and critics, and which policy is current."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from robot_cl.core import InputError, Spec, check_name, unknown_name
from robot_cl.store.files import (
    DamagedError,
    folders_in,
    publish,
    read_record,
    size_of,
    sync,
    write_record,
    write_synced,
)

WEIGHTS = "weights.safetensors"
RECORD = "version.json"
GATE = "gate.json"
HISTORY = "current.json"
CHECKPOINT = "checkpoint"
"""The `method` of a version that is a user's checkpoint, unchanged."""
POLICY, CRITIC = "policy", "critic"
"""The roles. Each is also the group of configs in which a version's `policy` is found."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    """A trained policy's or critic's record. It names its parts, but never code to import."""

    name: str
    parent: str | None
    created: str
    task: str
    """The task that this version added or revisited."""
    tasks: dict[str, str]
    """The instruction of every task in its lineage, in the order learned."""
    episodes: list[str]
    """Those that it was trained on, beyond what its parent was."""
    spec: Spec
    policy: str
    settings: dict[str, Any]
    """The policy's own, with its image crop and size."""
    normalization: dict[str, Any]
    method: str
    config: dict[str, Any]
    drift: list[dict[str, Any]]
    fingerprint: str
    """Of everything that decided its weights."""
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
        return int(self.config.get("experts", 0))

    @property
    def continues_from(self) -> str | None:
        """Its parent, unless it started again from new weights."""
        return None if self.config["method"].get("from_scratch") else self.parent


class VersionStore:
    def __init__(self, workspace: str | Path) -> None:
        self.path = Path(workspace).absolute() / "versions"
        self._history_path = self.path / HISTORY
        self._lock = FileLock(self.path / ".lock")

    def names(self) -> list[str]:
        return folders_in(self.path)

    def versions(self, role: str | None = POLICY) -> list[Version]:
        """Returns the readable versions of a role or of all, oldest first, and warns of others."""
        versions = []
        for name in self.names():
            try:
                versions.append(self._read(name)[0])
            except DamagedError as error:
                _log.warning("%s", error)
        return sorted((v for v in versions if role in (None, v.role)), key=lambda v: v.created)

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
            self.weights(name)  # It says what is wrong.
        self.frozen_files(name)

    def size(self, name: str) -> int:
        """Returns the bytes of all its weights."""
        return size_of(self.path / name)

    def is_sound(self, name: str) -> bool:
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
        draft = self.path / f".{uuid.uuid4().hex}"
        draft.mkdir(parents=True)
        try:
            write_synced(draft / WEIGHTS, weights)
            digests = [self._add_frozen(draft, file) for file in frozen]
            return self._publish(draft, dataclasses.replace(version, frozen=digests), weights)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def share_frozen(self) -> None:
        """Makes equal frozen files one on disk again, as after they were copied here."""
        for version in self.versions(None):
            for digest in version.frozen:
                path = self.path / version.name / frozen_file(digest)
                with contextlib.suppress(OSError):
                    if path.stat().st_nlink == 1 and (twin := self._twin(digest, path)):
                        link = path.with_name(f".{uuid.uuid4().hex}.tmp")
                        link.hardlink_to(twin)
                        publish(link, path)

    def _add_frozen(self, draft: Path, file: bytes | Path) -> str:
        """A hard link shares the disk space, yet leaves each version's folder whole in itself."""
        digest = _digest_of(file) if isinstance(file, Path) else hashlib.sha256(file).hexdigest()
        path = draft / frozen_file(digest)
        with contextlib.suppress(OSError):  # Not every file system has links.
            if twin := self._twin(digest, path):
                path.hardlink_to(twin)
        if not path.exists():
            write_synced(path, file.read_bytes() if isinstance(file, Path) else file)
        return digest

    def _twin(self, digest: str, besides: Path) -> Path | None:
        paths = (self.path / name / frozen_file(digest) for name in self.names())
        return next((p for p in paths if p != besides and _digest_of(p) == digest), None)

    def _publish(self, draft: Path, version: Version, weights: bytes) -> Version:
        with self._lock:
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
            del fields["name"]
            write_record(draft / RECORD, fields)
            sync(draft)
            publish(draft, self.path / name)
        return self._read(name)[0]

    def trained_on(self, episode_ids: Iterable[str]) -> list[str]:
        """Returns the versions that learned from any of these episodes, or inherit from one."""
        ids, found = set(episode_ids), list[str]()
        for version in self.versions(None):
            if version.continues_from in found or ids.intersection(version.episodes):
                found.append(version.name)
        return found

    def checkpoint_behind(self, version: Version | None) -> Version | None:
        """Returns the user's checkpoint that a version descends from, if it is stored."""
        readable = {each.name: each for each in self.versions()}
        while version is not None and version.method != CHECKPOINT:
            version = readable.pop(version.continues_from or "", None)
        return version

    def gate_record(self, name: str) -> dict[str, Any] | None:
        path = self.path / name / GATE
        return read_record(path) if path.exists() else None

    def set_gate_record(self, name: str, record: Mapping[str, Any]) -> None:
        write_record(self.path / name / GATE, record)

    def history(self) -> list[str]:
        """Returns the promoted versions that were not rolled back, ending with the current one."""
        if not self._history_path.exists():
            return []
        try:
            return list(read_record(self._history_path)["history"])
        except (DamagedError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{self._history_path} is damaged. Delete it, then choose the current version "
                "with `robot-cl promote version=NAME`."
            ) from error

    def current(self) -> str | None:
        return next(reversed(self.history()), None)

    def promote(self, name: str, expected: str | None = None) -> None:
        name = self.get(name).name
        with self._lock:
            self._check_current(expected)
            history = self.history()
            self._set_history(history if history[-1:] == [name] else [*history, name])

    def promote_over(self, name: str, compared_with: str | None) -> bool:
        """Promotes, unless the current version has changed since the comparison."""
        with self._lock:
            if unchanged := self.current() == compared_with:
                self.promote(name)
            return unchanged

    def rollback(self, name: str | None = None, expected: str | None = None) -> None:
        """Returns to the version that was current before, or further back to `name`."""
        if (current := self.current()) is None:
            raise self._no_current_version()
        with self._lock:
            self._check_current(expected)
            history = self.history()[:-1]
            if name is not None and (name := self.get(name).name) not in history:
                raise InputError(
                    f"{name} was not current before {current}. To switch to it anyway: "
                    f"robot-cl promote version={name}"
                )
            if not history:
                raise InputError(f"Nothing was current before {current}, so it stays.")
            while name not in (None, history[-1]):
                history.pop()
            self._set_history(history)

    def forget(self, name: str) -> None:
        """Takes a version that is gone out of the history."""
        with self._lock:
            if name in (history := self.history()):
                write_record(self._history_path, {"history": [n for n in history if n != name]})

    def _check_current(self, expected: str | None) -> None:
        if expected not in (None, current := self.current()):
            raise InputError(
                f"{current} is current now, not {expected}, so nothing was changed. Look at the "
                "versions again."
            )

    def _no_current_version(self) -> InputError:
        mend = "promote version=NAME" if self.versions() else "learn task=NAME"
        return InputError(
            f"{self.path.parent} has no current version. Run `robot-cl {mend}`, or set workspace=."
        )

    def _set_history(self, history: list[str]) -> None:
        self.verify(history[-1])  # A damaged version never becomes current.
        write_record(self._history_path, {"history": history})

    def _read(self, name: str) -> tuple[Version, str]:
        """Returns the record and the checksum of the weights."""
        try:
            fields = read_record(self.path / name / RECORD)
            checksum = fields.pop("sha256")
            fields.update(name=name, spec=Spec.from_json(fields["spec"]))
            return Version(**fields), checksum
        except (DamagedError, KeyError, TypeError) as error:
            raise _damaged(name, f"{self.path / name / RECORD} is missing or unreadable") from error


def frozen_file(digest: str) -> str:
    return check_name("file", f"frozen-{str(digest)[:16]}.safetensors")


def _digest_of(path: Path) -> str:
    if not path.is_file():
        return ""
    found = path.stat()
    return _digest_once(path, found.st_ino, found.st_size, found.st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _digest_once(path: Path, *unchanged: int) -> str:
    """One command asks several times, and the file may be gigabytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(inputs: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def _damaged(name: str, cause: str) -> DamagedError:
    return DamagedError(
        f"Version {name} is damaged: {cause}. Restore it from a backup, or use another version "
        "(`robot-cl versions`, `robot-cl rollback`). Episodes and other versions are unaffected."
    )
