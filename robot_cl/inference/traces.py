"""Reads measured network traces, and says how long a request would take at any moment."""

from __future__ import annotations

import bisect
import codecs
import csv
import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError

MAX_BYTES = 32 << 20
_MAX_MS = 3_600_000
_COLUMN_STEP_S, _PING_STEP_S = 0.1, 1.0
_MAX_PINGS = 1_000_000

_REPLY = re.compile(r"(?:time|Zeit|temps|tiempo)\s*[=<]\s*(\d+(?:[.,]\d+)?)\s*ms", re.IGNORECASE)
_NO_REPLY = re.compile(r"timed out|request timeout|unreachable|no answer yet", re.IGNORECASE)
_SEQUENCE = re.compile(r"seq[= ](\d{1,9})\b")
_STAMP = re.compile(r"\[(\d+\.\d+)\]")
_FAILED_CELL = re.compile(r"#[¡¿]?[A-ZÀ-Ü][A-ZÀ-Ü/0._]*[!?]?\s*(?:$|[,;\t])")
"""A spreadsheet's #DIV/0! or #N/A, in any language. It is a row, though it looks like a comment."""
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
    """A link over time, repeated without end. Step k lasts from `starts[k]` to the next."""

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
    """Takes a file, or a steady round trip in milliseconds."""
    path = Path(source).expanduser()
    if not path.exists() and re.fullmatch(r"\d{1,6}(\.\d+)?\s*(ms)?", str(source)):
        return Trace.steady(float(str(source).removesuffix("ms")) / 1000)
    try:
        return parse_trace(_text(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_trace(text: str) -> Trace:
    if text.lstrip()[:1] == "{" or re.match(r"\s*\[\s*[{\]]", text):
        return _bandwidth(text)
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if _is_row(line.strip(",;"))]
    if any(_REPLY.search(line) or _NO_REPLY.search(line) for _, line in lines):
        return _ping([line for _, line in lines])
    return _table(lines)


def _is_row(line: str) -> bool:
    return bool(_FAILED_CELL.match(line) if line.startswith("#") else line)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{error.strerror}. Give a trace's file, or a round trip in milliseconds."
        ) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"over the limit of {MAX_BYTES >> 20} MiB. Use a part of it.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\xa0", " ")


def _bandwidth(text: str) -> Trace:
    keys = ("duration_ms", "bandwidth_kbps", "latency_ms")
    try:
        steps = [[float(step[key]) for key in keys] for step in json.loads(text)]
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise InputError(f"JSON must be a list of steps, each with {', '.join(keys)}.") from None
    if not all(ms >= 1 and 0 <= kbps < 1e9 and 0 <= trip <= _MAX_MS for ms, kbps, trip in steps):
        raise InputError("a step is under 1 ms long, or has a negative or impossible value.")
    ends = list(itertools.accumulate(step[0] / 1000 for step in steps))
    if not steps or not sum(ms * kbps for ms, kbps, _ in steps) / ends[-1] >= 1000:
        raise InputError("its mean bandwidth is under 1 kbit/s, so nothing would get through.")
    trips, rates = [step[2] / 1000 for step in steps], [step[1] * 1000 for step in steps]
    return Trace([0.0, *ends[:-1]], ends[-1], trips, rates)


def _ping(lines: Sequence[str]) -> Trace:
    """A lost packet counts as an outage until the next that came back, as it is for TCP."""
    trips: dict[int, float] = {}
    stamps: dict[int, float] = {}
    place, first = -1, None
    for line in lines:
        if not ((reply := _REPLY.search(line)) or _NO_REPLY.search(line)):
            continue
        if sequence := _SEQUENCE.search(line):
            first = int(sequence[1]) if first is None else first
            # Numbers start again after 65,535.
            place += (int(sequence[1]) - first - place + 32768) % 65536 - 32768
        else:
            place += 1
        if reply and place not in trips:
            trips[place] = min(float(reply[1].replace(",", ".")), _MAX_MS) / 1000
            if stamp := _STAMP.match(line):
                stamps[place] = float(stamp[1]) - trips[place]
    if not trips:
        raise InputError("no ping came back. Measure a link that works some of the time.")
    start, step_s = min(0, *trips), _PING_STEP_S
    if (count := max(place, *trips) + 1 - start) > _MAX_PINGS:
        raise InputError(f"it spans over {_MAX_PINGS:,} pings. Use a part of it.")
    if len(stamps) > 1:
        step_s = max(
            (stamps[max(stamps)] - stamps[min(stamps)]) / (max(stamps) - min(stamps)), 1e-4
        )
    filled = [0.0] * count
    after_s = trips[min(trips)] + (min(trips) - start) * step_s
    for index in reversed(range(count)):
        after_s = filled[index] = trips.get(start + index, after_s + step_s)
    return Trace([index * step_s for index in range(count)], count * step_s, filled)


def _table(lines: Sequence[tuple[int, str]]) -> Trace:
    if not lines:
        raise InputError("it is empty.")
    top = lines[0][1]
    words = re.search(r"[^\W\d_]", re.sub(r"(?<=\d)\s*ms$|(?<=\d)e[-+]?\d", "", top))
    has_header = bool(words) and not _FAILED_CELL.match(top)
    unquoted = re.sub(r'"[^"]*"', "", top)
    separator = next((mark for mark in ";\t," if has_header and mark in unquoted), None)

    def cells(number: int, line: str) -> list[str]:
        line = re.sub(r" +(?=[(\[]|ms\b)", "", line if separator else " ".join(line.split()))
        try:
            [row] = csv.reader([line], delimiter=separator or " ", skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"line {number} is no row of a table: {error}.") from None
        return [cell.strip() for cell in row]

    names, rows = (cells(*lines[0]), lines[1:]) if has_header else (["ms"], lines)
    delays = [index for index, name in enumerate(names) if _DELAY.search(name)]
    if len(delays) != 1:
        raise InputError(
            f"line {lines[0][0]}: name one column delay, rtt or latency; {len(delays)} are."
        )
    if not rows:
        raise InputError("it has no round trips. Give a column of milliseconds, or ping's output.")
    [delay] = delays

    def column(index: int, unit: str | None) -> list[float]:
        found = _UNIT.search(names[index])
        if (unit := (found[1] or found[2] or "").lower() if found else unit) not in _SECONDS:
            raise InputError(f"give the unit of {names[index][:40]!r}, as (s) or (ms).")
        texts = {}
        for number, line in rows:
            row = cells(number, line)
            if len(names) == 1 < len(row) or (separator and len(row) > len(names)):
                raise InputError(f"line {number} has more columns than a first line names.")
            texts[number] = row[index] if index < len(row) else ""
        marks = ",." if any("," in text for text in texts.values()) else ","
        return [_SECONDS[unit] * _number(text, line, marks) for line, text in texts.items()]

    trips = column(delay, "ms")
    if max(trips) > _MAX_MS / 1000:
        raise InputError("a round trip is over an hour. Check the column and its unit.")
    clock = next((i for i, name in enumerate(names) if i != delay and _TIME.search(name)), None)
    times = [_COLUMN_STEP_S * k for k in range(len(rows))] if clock is None else column(clock, None)
    times, trips = map(list, zip(*sorted(zip(times, trips, strict=True)), strict=True))
    starts = [moment - times[0] for moment in times]
    last_s = starts[-1] / (len(starts) - 1) if starts[-1] else _COLUMN_STEP_S
    return Trace(starts, starts[-1] + last_s, trips)


def _number(cell: str, line: int, marks: str) -> float:
    """`marks` are those that may set off thousands. A point may, among decimal commas."""
    cell = cell.removesuffix("ms")
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{marks}]\d{{3}}", cell):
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
