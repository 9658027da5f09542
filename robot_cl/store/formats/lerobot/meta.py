"""A LeRobot data set's `meta` folder, in v2.0, v2.1 and v3.0 alike."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robot_cl.core import InputError, check_range
from robot_cl.store.files import DamagedError, read_record
from robot_cl.store.formats.mp4 import lfs_hint
from robot_cl.store.formats.recording import UnreadableError

SIDECAR = "meta/robot_cl.json"
"""What LeRobot has no place for: units, limits and labels."""

_PLACEHOLDER = re.compile(r"\{(\w+)(?::0(\d{1,2})d)?\}")
_MAX_JSON_BYTES = 64 << 20


class Meta:
    """Says what a data set holds and where. `episodes` has each one's row, by its index."""

    def __init__(self, root: Path) -> None:
        self.root, self.warnings = root, list[str]()
        self.info = _info(root / "meta" / "info.json")
        self.version = str(self.info.get("codebase_version"))
        if not self.version.startswith(("v2.", "v3.")):
            raise InputError(
                f"{root} is a LeRobot data set of version {self.version}, and v2.0, v2.1 and v3.0 "
                "can be read. Convert it with LeRobot's scripts."
            )
        check_range(f"fps in {root / 'meta/info.json'}", self.info.get("fps", "missing"), 0.01, 1e4)
        self.features: dict[str, dict[str, Any]] = self.info["features"]
        self.v3 = self.version.startswith("v3.")
        self.tasks = self._tasks()
        self.episodes = self._episodes()
        self.sidecar: dict[str, Any] = {}
        if (root / SIDECAR).exists():
            self.sidecar = _sidecar(root / SIDECAR, len(self.episodes))

    def data_file(self, episode: int) -> Path:
        return self._file("data_path", episode, "data")

    def video_file(self, episode: int, key: str) -> Path:
        return self._file("video_path", episode, f"videos/{key}", video_key=key)

    def _file(self, template: str, episode: int, prefix: str, **more: str) -> Path:
        row = self.episodes[episode]
        values = {
            "episode_index": episode,
            "episode_chunk": episode // (self.info.get("chunks_size") or 1000),
            "chunk_index": row.get(f"{prefix}/chunk_index") or 0,
            "file_index": row.get(f"{prefix}/file_index") or 0,
            **more,
        }
        # Not str.format, with which a template could reach into Python objects.
        name = _PLACEHOLDER.sub(
            lambda m: str(values.get(m[1])).zfill(int(m[2] or 0)), str(self.info.get(template))
        )
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(
                f"{template} in {self.root / 'meta/info.json'} leads out of the folder."
            )
        return self.root / name

    def _tasks(self) -> dict[int, str]:
        rows = [*self._lines("tasks.jsonl"), *self._rows("tasks.parquet")]
        return {
            row["task_index"]: str(row.get("task", row.get("__index_level_0__")) or "")
            for row in rows
            if "task_index" in row
        }

    def _episodes(self) -> dict[int, dict[str, Any]]:
        rows = self._rows("episodes/*/*.parquet") if self.v3 else self._lines("episodes.jsonl")
        episodes = {r["episode_index"]: r for r in rows if isinstance(r.get("episode_index"), int)}
        # A crash leaves episodes that the list lacks, or in v3.0 no readable list at all.
        unlisted: dict[int, dict[str, Any]] = {}
        listed_files = {
            (r.get("data/chunk_index"), r.get("data/file_index")) for r in episodes.values()
        }
        for path in sorted(self.root.glob("data/*/*.parquet")):
            numbers = [int(n) for n in re.findall(r"\d+", f"{path.parent.name} {path.stem}")]
            if not self.v3 and numbers:
                unlisted[numbers[-1]] = {}
            elif len(numbers) == 2 and tuple(numbers) not in listed_files:
                place = dict(zip(("data/chunk_index", "data/file_index"), numbers, strict=True))
                for row in self._rows(f"../{path.relative_to(self.root)}", ["episode_index"]):
                    unlisted[row["episode_index"]] = place
        if extra := len(unlisted.keys() - episodes.keys()):
            self.warnings.append(f"{extra} episodes have data, but are not listed in meta.")
        return dict(sorted((unlisted | episodes).items()))

    def _lines(self, name: str) -> Iterator[dict[str, Any]]:
        if (path := self.root / "meta" / name).exists():
            data = path.read_bytes()
            text = data.decode(json.detect_encoding(data), "replace")
            for number, line in enumerate(text.split("\n"), 1):
                try:
                    if line.strip() and isinstance(row := json.loads(line), dict):
                        yield row
                except (ValueError, RecursionError):
                    self.warnings.append(f"Line {number} of {path} is not JSON, and is left out.")

    def _rows(self, pattern: str, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
        for path in sorted((self.root / "meta").glob(pattern)):
            try:
                file = open_parquet(path.resolve())
                wanted = columns or [
                    n for n in file.schema_arrow.names if not n.startswith("stats/")
                ]
                yield from file.read(wanted).to_pylist()
            except (UnreadableError, pa.ArrowException, OSError) as error:
                self.warnings.append(str(error))


def open_parquet(path: Path) -> pq.ParquetFile:
    if not path.is_file():
        raise UnreadableError(f"{path} is missing.")
    try:
        return pq.ParquetFile(path)
    except (pa.ArrowException, OSError) as error:
        hint = lfs_hint(path) or " Its recording or download was probably cut short."
        raise UnreadableError(f"{path} is not a whole parquet file.{hint}") from error


def _sidecar(path: Path, episodes: int) -> dict[str, Any]:
    """Reads our labels. Unusable ones are refused, or failures would be imitated."""
    hint = "Export again, or delete that file and label the failures after importing."
    try:
        sidecar = read_record(path)
    except DamagedError as error:
        raise InputError(f"{error} {hint}") from error
    labels = sidecar["episodes"]
    if len(labels) != episodes and any(
        each["success"] is False or each["interrupted"] or each["kind"] != "demonstration"
        for each in labels
    ):
        raise InputError(f"{path} labels {len(labels)} episodes, but there are {episodes}. {hint}")
    return sidecar


def _info(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError("over the limit of 64 MiB")
        info = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be read as JSON ({error}). Correct or restore it."
        ) from error
    features = info.get("features") if isinstance(info, dict) else None
    if isinstance(info, dict) and str(info.get("codebase_version")).startswith("v1"):
        return info
    if not isinstance(features, dict) or not all(isinstance(f, dict) for f in features.values()):
        raise InputError(f"{path} lacks `features`, so it is not a LeRobot data set's.")
    return dict(info)
