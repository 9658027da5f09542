"""Reads measured network traces, and says how long a request would take at any moment."""

from __future__ import annotations

import bisect
import csv
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.core.yaml_reader import read_text
from robot_cl.inference.ping import MAX_ROUND_TRIP_MS, read_pings

MAX_BYTES = 32 << 20
_COLUMN_STEP_S = 0.1

_COMMENT = re.compile(r"\s*#(?![¡¿]?[A-ZÀ-Ü][A-ZÀ-Ü/0._]*[!?]?\s*(?:$|[,;\t]))")
"""A line that begins with #, unless that is a failed cell such as #DIV/0!, in any language."""
_DELAY = re.compile(r"delay|rtt|latency|ping|^ms$", re.IGNORECASE)
_TIME = re.compile(r"time|^t\b|^t_", re.IGNORECASE)
_UNIT = re.compile(r"[(\[](.*)[)\]]$|(?:^|[\s_,])(s|secs?|seconds|[mnuµμ]s(?:ec)?)$", re.IGNORECASE)
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 1e-6),
    "ns": 1e-9,
}


@dataclass(frozen=True)
class Trace:
    """A network link over time, which repeats without end.

    Step k lasts from `starts[k]` to the next start, in seconds. It has the round-trip time
    `round_trips_s[k]` and, in a bandwidth trace, the upload rate `bits_per_s[k]`.
    """

    starts: Sequence[float]
    duration_s: float
    round_trips_s: Sequence[float]
    bits_per_s: Sequence[float] | None = None

    @classmethod
    def steady(cls, round_trip_s: float) -> Trace:
        return cls([0.0], 1.0, [round_trip_s])

    def round_trip_s(self, moment: float) -> float:
        return self.round_trips_s[self._step(moment)]

    def sent_by(self, moment: float, size_bytes: int) -> float:
        """Returns when an upload that starts at `moment` has left."""
        if self.bits_per_s is None:
            return moment
        bits, step = 8.0 * size_bytes, self._step(moment)
        into_s = moment % self.duration_s - self.starts[step]
        while True:
            end = self.starts[step + 1] if step + 1 < len(self.starts) else self.duration_s
            left_s, rate = end - self.starts[step] - into_s, self.bits_per_s[step]
            if rate * left_s >= bits:
                return moment + bits / rate if bits else moment
            bits, moment = bits - rate * left_s, moment + left_s
            step, into_s = (step + 1) % len(self.starts), 0.0

    def _step(self, moment: float) -> int:
        return bisect.bisect_right(self.starts, moment % self.duration_s) - 1


def read_trace(source: str | Path) -> Trace:
    """Reads a trace from a file, or makes one from a constant round-trip time in milliseconds."""
    path = Path(source).expanduser()
    if not path.exists():
        if re.fullmatch(r"\d{1,6}(\.\d+)?\s*(ms)?", str(source)):
            return Trace.steady(float(str(source).removesuffix("ms")) / 1000)
        raise InputError(f"{path}: No such file. Give a trace, or a round trip in milliseconds.")
    text = read_text(path, MAX_BYTES)
    try:
        return parse_trace(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_trace(text: str) -> Trace:
    """Parses a JSON bandwidth trace, the output of ping, or a table of round-trip times."""
    if re.match(r"\s*(\{|\[\s*[{\]])", text):
        return _bandwidth(text)
    lines = ["" if _COMMENT.match(line) else line.strip(" ") for line in text.splitlines()]
    if not (pings := read_pings(lines)):
        return _table(lines)
    ends = list(itertools.accumulate(interval_s for interval_s, _ in pings))
    return Trace([0.0, *ends[:-1]], ends[-1], [trip_s for _, trip_s in pings])


def _bandwidth(text: str) -> Trace:
    keys = ("duration_ms", "bandwidth_kbps", "latency_ms")
    try:
        steps = [[float(step[key]) for key in keys] for step in json.loads(text)]
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise InputError(f"JSON must be a list of steps, each with {', '.join(keys)}.") from None
    if not all(
        ms >= 1 and 0 <= kbps < 1e9 and 0 <= trip <= MAX_ROUND_TRIP_MS for ms, kbps, trip in steps
    ):
        raise InputError("a step is under 1 ms long, or has a negative or impossible value.")
    ends = list(itertools.accumulate(step[0] / 1000 for step in steps))
    if not steps or not sum(ms * kbps for ms, kbps, _ in steps) / ends[-1] >= 1000:
        raise InputError("its mean bandwidth is under 1 kbit/s, so nothing would get through.")
    trips, rates = [step[2] / 1000 for step in steps], [step[1] * 1000 for step in steps]
    return Trace([0.0, *ends[:-1]], ends[-1], trips, rates)


def _table(lines: Sequence[str]) -> Trace:
    rows = _rows(lines)
    if not rows:
        raise InputError("it is empty. Give a column of milliseconds, or the output of ping.")
    top, names = min(rows), ["ms"]
    if not re.match(r"[-+.#\d]", rows[top][0]):
        names = rows.pop(top)
    delays = [index for index, name in enumerate(names) if _DELAY.search(name)]
    if len(delays) != 1:
        raise InputError(f"line {top}: name one column delay, rtt or latency, not {len(delays)}.")
    if not rows:
        raise InputError("it has a header, but no round-trip times.")
    trips_s = _column(rows, names, delays[0], default_unit="ms")
    if max(trips_s) > MAX_ROUND_TRIP_MS / 1000:
        raise InputError("a round trip is over an hour. Check the column and its unit.")
    clocks = [i for i, name in enumerate(names) if i != delays[0] and _TIME.search(name)]
    if clocks:
        times = _column(rows, names, clocks[0], default_unit="")
    else:
        times = [_COLUMN_STEP_S * index for index in range(len(rows))]
    steps = sorted(zip(times, trips_s, strict=True))
    starts = [moment - steps[0][0] for moment, _ in steps]
    last_s = starts[-1] / (len(starts) - 1) if starts[-1] else _COLUMN_STEP_S
    return Trace(starts, starts[-1] + last_s, [trip_s for _, trip_s in steps])


def _rows(lines: Sequence[str]) -> dict[int, list[str]]:
    """Returns the cells by line number. The header decides the separator."""
    header = next((line for line in lines if line.strip(",;\t")), "")
    unquoted = re.sub(r'"[^"]*"', "name", header)
    separator = next((mark for mark in ";\t," if re.search(rf"{mark} *[^\d ]", unquoted)), " ")
    # A unit belongs to the cell before it, as in `RTT (ms)` and `30 ms`.
    joined = (re.sub(r"(?<! ) +(?=[(\[]|ms\b)", "", line.rstrip(",;\t")) for line in lines)
    reader = csv.reader(joined, delimiter=separator, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in filter(None, reader):
            rows[reader.line_num] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not a row of a table: {error}.") from None
    return rows


def _column(
    rows: Mapping[int, Sequence[str]], names: Sequence[str], index: int, default_unit: str
) -> list[float]:
    """Returns one column in seconds."""
    found = _UNIT.search(names[index])
    unit = (found[1] or found[2] or "").lower() if found else default_unit
    if unit not in _SECONDS:
        raise InputError(f"give the unit of {names[index][:40]!r}, as (s) or (ms).")
    cells = {}
    for line, row in rows.items():
        if len(row) > len(names):
            raise InputError(f"line {line} has more columns than a header names.")
        cells[line] = row[index].removesuffix(unit).strip() if index < len(row) else ""
    has_commas = any("," in cell for cell in cells.values())
    return [_SECONDS[unit] * _number(cell, line, has_commas) for line, cell in cells.items()]


def _number(cell: str, line: int, column_has_commas: bool) -> float:
    if column_has_commas and re.fullmatch(r"[1-9]\d{0,2}[,.]\d{3}", cell):
        raise InputError(
            f"line {line}: {cell} could be thousands or decimals. Write decimals with a point "
            "throughout, and thousands with no mark."
        )
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"line {line}: expected a number that is not negative, not {cell[:40]!r}.")
    return value
