"""A LeRobot data set's `meta` folder, in v2.0, v2.1 and v3.0 alike."""

import bisect
import glob
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robot_cl.core import InputError, check_range
from robot_cl.core.text import listed, naturally
from robot_cl.store.files import DamagedError, read_record
from robot_cl.store.formats.mp4 import lfs_hint
from robot_cl.store.formats.recording import UnreadableError

SIDECAR = "meta/robot_cl.json"
"""What LeRobot has no place for: units, limits and labels."""

_PLACEHOLDER = re.compile(r"\{(\w+)(?::0(\d{1,2})d)?\}")
_MAX_JSON_BYTES = 64 << 20


class Meta:
    """Says what a data set holds and where.

    Attributes:
        episodes: Each episode's row, by its index, without the values that are null.
        removed: The episodes that have data, but that someone has deleted from the list.
    """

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
        self._found: dict[int, dict[Path, int]] = {}
        """By episode: how many rows each data file has of it, or 0 if they were not counted."""
        self.episodes, self.removed = self._episodes()
        self.sidecar: dict[str, Any] = {}
        if (root / SIDECAR).exists():
            self.sidecar = _sidecar(root / SIDECAR, len(self.episodes))

    def data_file(self, episode: int) -> Path:
        """Returns the listed file, unless only another has rows of the episode."""
        stated, found = self._stated_file("data_path", episode, "data"), self._found.get(episode)
        return stated if not (self.v3 and found) or stated in found else [*found][-1]

    def is_misplaced(self, episode: int) -> bool:
        return self.data_file(episode) != self._stated_file("data_path", episode, "data")

    def length(self, episode: int) -> int:
        """Returns how many rows an episode has, or else how many are listed, or else 0."""
        counted = self._found.get(episode, {}).get(self.data_file(episode))
        return int(counted or self.episodes[episode].get("length", 0))

    def video_file(self, episode: int, key: str) -> Path:
        return self._stated_file("video_path", episode, f"videos/{key}", video_key=key)

    def video_files(self, key: str) -> Iterator[Path]:
        """Yields all of a camera's files in a v3.0 data set."""
        pattern = self._named("video_path", {"video_key": glob.escape(key)}, others="*")
        return self.root.glob(re.sub(r"\*+", "*", pattern))

    def _stated_file(self, template: str, episode: int, prefix: str, **more: str) -> Path:
        row = self.episodes[episode]
        values = {
            "episode_index": episode,
            "episode_chunk": episode // int(self.info.get("chunks_size") or 1000),
            "chunk_index": row.get(f"{prefix}/chunk_index", 0),
            "file_index": row.get(f"{prefix}/file_index", 0),
            **more,
        }
        return self.root / self._named(template, values)

    def _named(self, template: str, values: Mapping[str, object], others: str = "None") -> str:
        # Not str.format, with which a template could reach into Python objects.
        name = _PLACEHOLDER.sub(
            lambda m: str(values[m[1]]).zfill(int(m[2] or 0)) if m[1] in values else others,
            str(self.info.get(template)),
        )
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(
                f"{template} in {self.root / 'meta/info.json'} leads out of the folder."
            )
        return name

    def _tasks(self) -> dict[int, str]:
        rows = [*self._lines("tasks.jsonl"), *self._rows("tasks.parquet")]
        return {
            row["task_index"]: str(row.get("task", row.get("__index_level_0__")) or "")
            for row in rows
            if "task_index" in row
        }

    def _episodes(self) -> tuple[dict[int, dict[str, Any]], set[int]]:
        rows = self._rows("episodes/*/*.parquet") if self.v3 else self._lines("episodes.jsonl")
        episodes, before_damage, last = {}, set[int](), -1
        for row in map(_cleaned, rows):
            if isinstance(row.get("episode_index"), int):
                episodes[last := row["episode_index"]] = row
            else:
                before_damage.add(last)
        for path in sorted(self.root.glob("data/*/*.parquet"), key=naturally):
            for episode, count in self._counts(path).items():
                self._found.setdefault(episode, {})[path] = count
        unlisted = sorted(self._found.keys() - episodes.keys())
        removed = self._removed(unlisted, sorted(episodes), before_damage)
        if lost := [str(episode) for episode in unlisted if episode not in removed]:
            self.warnings.append(
                f"{len(lost)} episodes have data, but are not listed in meta, as after a crash. "
                f"They are read from their files: {listed(lost, 10)}."
            )
        return {n: episodes.get(n, {}) for n in sorted({*episodes, *unlisted})}, removed

    def _removed(self, unlisted: list[int], kept: list[int], before_damage: set[int]) -> set[int]:
        """Tells edits from a crash, which damages the list or leaves last episodes uncounted."""
        previous = [-1, *kept]
        gaps = {n for n in unlisted if previous[bisect.bisect(kept, n)] not in before_damage}
        # In v3.0, LeRobot counts each episode at once, but lists them only in batches.
        total = None if self.v3 else self.info.get("total_episodes")
        saved = max(previous[-1], total if isinstance(total, int) else 0)
        return gaps if kept and gaps and min(gaps) < saved else set()

    def _counts(self, path: Path) -> dict[int, int]:
        """Returns the episodes in a data file. Before v3.0, its name tells the only one."""
        if not self.v3:
            return {int(number): 0 for number in re.findall(r"\d+", path.stem)[-1:]}
        try:
            counts = pc.value_counts(open_parquet(path).read(["episode_index"])["episode_index"])
            return {
                int(c["values"]): c["counts"] for c in counts.to_pylist() if c["values"] is not None
            }
        except (UnreadableError, pa.ArrowException, OSError, KeyError, ValueError) as error:
            self.warnings.append(str(error))
            return {}

    def _lines(self, name: str) -> Iterator[dict[str, Any]]:
        """Yields the rows of a file of JSON lines, and an empty one where it is damaged."""
        if (path := self.root / "meta" / name).exists():
            data = path.read_bytes()
            text = data.decode(json.detect_encoding(data), "replace")
            for number, line in enumerate(text.split("\n"), 1):
                try:
                    if line.strip() and isinstance(row := json.loads(line), dict):
                        yield row
                except (ValueError, RecursionError):
                    self.warnings.append(f"Line {number} of {path} is not JSON, and is left out.")
                    yield {}

    def _rows(self, pattern: str) -> Iterator[dict[str, Any]]:
        """Yields the rows of parquet files, and an empty one for each file that is damaged."""
        for path in sorted((self.root / "meta").glob(pattern)):
            try:
                file = open_parquet(path.resolve())
                wanted = [n for n in file.schema_arrow.names if not n.startswith("stats/")]
                yield from file.read(wanted).to_pylist()
            except (UnreadableError, pa.ArrowException, OSError) as error:
                self.warnings.append(str(error))
                yield {}


def _cleaned(row: dict[str, Any]) -> dict[str, Any]:
    """Drops nulls, and undoes what one does in pandas: it turns its whole column into floats."""
    cleaned = {}
    for key, value in row.items():
        if not isinstance(value, float):
            cleaned[key] = value
        elif math.isfinite(value):
            cleaned[key] = int(value) if key.endswith(("_index", "length")) else value
    return {key: value for key, value in cleaned.items() if value is not None}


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
