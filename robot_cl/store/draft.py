"""An episode that is being recorded, kept so that a crash leaves all but its last moment.

Beside the growing arrays lies a journal. Each of its marks gives every array's length and checksum
at the end of a step. Recovery cuts the arrays back to the last mark that they match, so it does
not matter in which order a power cut let the writes reach the disk.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot_cl.store.builder import seal
from robot_cl.store.files import (
    DamagedError,
    append,
    file_checksum,
    log_line,
    read_log,
    stamped,
    sync,
    unstamped,
)
from robot_cl.store.layout import DECISIONS, REVIEWS, Layout

JOURNAL = ".journal"
MARK_S = 0.2
"""The seconds of recording between two marks in the journal."""
_RESERVE = "ballast"
_RESERVE_BYTES = 512 << 10
"""Set aside while recording and freed for sealing, so that a full disk can still hold metadata."""


class Draft:
    """An unfinished episode's folder and journal. Its user must hold the lock on `journal`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder.with_name(folder.name + JOURNAL)
        self._marked: Layout | None = None
        self._synced: dict[Path, int] = {}

    def begin(self, attributes: Mapping[str, Any]) -> None:
        append(self.journal, log_line(stamped(attributes)))
        self.folder.mkdir()
        with (self.folder / _RESERVE).open("wb") as reserve:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)
            else:
                reserve.write(bytes(_RESERVE_BYTES))

    def mark(self, layout: Layout, ending: Mapping[str, Any] | None = None) -> None:
        """Notes that the arrays are whole this far. `ending` finishes the episode's attributes."""
        entry: dict[str, Any] = {"ending": ending} if ending else {}
        if self._marked is None or layout.arrays.keys() != self._marked.arrays.keys():
            entry["layout"] = layout.to_json()
        else:
            entry["ends"] = [(a.rows, a.size, a.crc) for a in layout.arrays.values()]
        append(self.journal, log_line(entry))
        self._marked = layout

    def sync(self) -> None:
        """Makes the last mark survive a power cut. Another thread may go on writing meanwhile."""
        if (layout := self._marked) is None:
            return
        folders = set()
        for name, array in layout.arrays.items():
            path = self.folder / name / array.file_name
            if array.size != self._synced.get(path, 0):
                sync(path)
                if path not in self._synced:
                    folders |= {p for p in path.parents if p.is_relative_to(self.folder.parent)}
                self._synced[path] = array.size
        for folder in sorted(folders, reverse=True):
            sync(folder)
        sync(self.journal)

    def seal(self, layout: Layout, attributes: Mapping[str, Any]) -> None:
        (self.folder / _RESERVE).unlink(missing_ok=True)
        seal(self.folder, layout, attributes)

    def salvage(self, before_cutting: Callable[[float], None] = lambda _: None) -> bool:
        """Seals what a recorder left behind, and returns whether that has any steps.

        Args:
            before_cutting: Is called with the seconds that the journal has but the arrays lack.
        """
        if not self.folder.exists():
            return False
        attributes, layout, whole, damaged_s = None, Layout({}, {}), True, 0.0
        for marked_attributes, marked in self._marks():
            if marked is None:
                damaged_s += MARK_S
                continue
            whole = whole and self._matches_files(marked, layout)
            if whole:
                attributes, layout = marked_attributes, marked
            damaged_s = (_steps(marked) - _steps(layout)) / marked_attributes["spec"]["rate_hz"]
        before_cutting(damaged_s)
        if attributes is None or "steps/time" not in layout.arrays:
            return False
        # An array may have begun after the mark.
        logs = self.folder / DECISIONS, self.folder / REVIEWS
        for folder in (*(self.folder / "steps").iterdir(), *logs):
            if folder.is_dir() and folder.relative_to(self.folder).as_posix() not in layout.arrays:
                shutil.rmtree(folder)
        self.seal(layout, attributes)
        return True

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.journal.unlink(missing_ok=True)

    def _marks(self) -> Iterator[tuple[dict[str, Any], Layout | None]]:
        """Yields each mark's attributes and layout. The layout is None if it was damaged."""
        entries = read_log(self.journal)
        if (first := next(entries, None)) is None:
            raise DamagedError(f"{self.journal} does not say what was being recorded.")
        attributes, layout = unstamped(first, self.journal), Layout({}, {})
        for entry in entries:
            if entry is None:
                continue
            if "layout" in entry:
                layout = Layout.from_json(entry["layout"])
            elif len(entry["ends"]) == len(layout.arrays):
                ends = zip(layout.arrays.items(), entry["ends"], strict=True)
                grown = {p: replace(a, rows=r, size=s, crc=c) for (p, a), (r, s, c) in ends}
                layout = Layout(layout.groups, grown)
            else:
                yield attributes, None
                continue
            yield attributes | entry.get("ending", {"interrupted": True}), layout

    def _matches_files(self, layout: Layout, before: Layout) -> bool:
        with contextlib.suppress(FileNotFoundError):
            for name, array in layout.arrays.items():
                was = before.arrays.get(name) or replace(array, size=0, crc=0)
                path = self.folder / name / array.file_name
                if array.size and file_checksum(path, was.size, array.size, was.crc) != array.crc:
                    return False
            return True
        return False


def _steps(layout: Layout) -> int:
    return layout.arrays["steps/time"].rows if "steps/time" in layout.arrays else 0
