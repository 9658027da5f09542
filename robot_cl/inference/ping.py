"""Reads the output of ping, as Linux, macOS and Windows print it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from robot_cl.core import InputError

MAX_ROUND_TRIP_MS = 3_600_000
_DEFAULT_INTERVAL_S = 1.0
_MAX_PINGS = 1_000_000

_PING = re.compile(
    r"(?:\[(?P<stamp>\d{1,12}\.\d+)\])?"
    r"(?:.*seq[= ](?P<sequence>\d{1,9})\b)?"
    r"(?:.*\w[=<](?P<ms>\d+(?:[.,]\d+)?) ?ms|.*(?P<lost>timed out))?"
)
"""A line such as `[1700000000.25] 64 bytes from 10.0.0.2: icmp_seq=7 ttl=57 time=20.5 ms`."""
_OUTCOME = re.compile(r"\w[=<]\d+(?:[.,]\d+)? ?ms|timed out")
_BOUNDARY = re.compile(rf"{_OUTCOME.pattern}|(?=\[\d{{1,12}}\.\d+\])")
_SUMMARY = re.compile(r" = |:$")
"""A line that Windows prints before or after the pings. Any other unknown line is a lost ping."""
_FOOTER = re.compile(
    r"(?P<sent>\d{1,9}) [^\d,]{1,40}, (?P<received>\d{1,9}) [^%]{1,99}%\D{1,40}(?P<ms>\d{1,12}) ?ms"
)
"""Linux's `9 packets transmitted, 9 received, 0% packet loss, time 8010ms`, also if translated."""

_Ping = tuple[float, float | None]
"""The seconds until the next ping, and the round-trip time in seconds unless it was lost."""


def read_pings(lines: Sequence[str]) -> list[tuple[float, float]]:
    """Returns each ping's interval and round-trip time in seconds, or nothing for other text.

    A lost ping counts as an outage until the next reply, which is what TCP would see.
    """
    pings: list[_Ping] = []
    for run in _runs(lines):
        pings += _pings(run, _MAX_PINGS - len(pings))
    if not pings:
        return []
    # A trace repeats, so an outage at its end lasts until its first reply.
    after_s = 0.0
    for interval_s, trip_s in pings:
        after_s += interval_s if trip_s is None else trip_s
        if trip_s is not None:
            break
    else:
        raise InputError("no ping came back. Measure a link that works some of the time.")
    filled = []
    for interval_s, trip_s in reversed(pings):
        after_s = after_s + interval_s if trip_s is None else trip_s
        filled.append((interval_s, after_s))
    return filled[::-1]


def _runs(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yields the lines of each run of ping, with the replies that share a line set apart."""
    run: list[str] = []
    for number, line in enumerate(lines, 1):
        if re.search(r"seq[= ]\d", line):
            line = _BOUNDARY.sub("\\g<0>\n", line)
        elif len(_OUTCOME.findall(line)) > 1 and not _SUMMARY.search(line):
            # Without numbers, only the lines tell how many pings were lost.
            raise InputError(f"line {number} holds several pings. Give each a line of its own.")
        for part in filter(str.strip, line.split("\n")):
            if run and (part.startswith("PING ") or _FOOTER.search(run[-1])):
                yield run
                run = []
            run.append(part)
    if run:
        yield run


def _pings(run: Sequence[str], most: int) -> list[_Ping]:
    matches = (_PING.match(line) for line in run if not _SUMMARY.search(line))
    pings = {row: match for row, match in enumerate(matches) if match and match[0]}
    has_numbers = any(ping["sequence"] for ping in pings.values())
    sent: list[int] = []
    trips_s: dict[int, float] = {}
    sent_at: dict[int, float] = {}
    for number, ping in pings.items():  # Windows does not number its pings, so their rows do.
        if has_numbers:
            if not ping["sequence"]:
                continue
            number = int(ping["sequence"])
            if sent:  # Sequence numbers start again after 65,535.
                number = sent[-1] + (number - sent[-1] + 32768) % 65536 - 32768
        sent.append(number)
        if ping["ms"] and number not in trips_s:
            trips_s[number] = min(float(ping["ms"].replace(",", ".")), MAX_ROUND_TRIP_MS) / 1000
            if ping["stamp"]:
                sent_at[number] = float(ping["stamp"]) - trips_s[number]
    if not sent:
        return []
    footer = _FOOTER.search(run[-1])
    if footer and has_numbers and int(footer["received"]) == len(trips_s):
        # No reply was cut out, so the rest were lost. The last may have been on its way at Ctrl-C.
        sent += [1, max(int(footer["sent"]) - 1, 1)]
    if max(sent) - min(sent) >= most:
        raise InputError(f"it spans over {_MAX_PINGS:,} pings. Use a part of it.")
    interval_s = max(_interval_s(sent_at, footer), 1e-4)
    return [(interval_s, trips_s.get(number)) for number in range(min(sent), max(sent) + 1)]


def _interval_s(sent_at: Mapping[int, float], footer: re.Match[str] | None) -> float:
    if len(sent_at) > 1:
        first, last = min(sent_at), max(sent_at)
        return (sent_at[last] - sent_at[first]) / (last - first)
    if footer is None or int(footer["sent"]) < 2:
        return _DEFAULT_INTERVAL_S
    mean_s = int(footer["ms"]) / 1000 / (int(footer["sent"]) - 1)
    asked_s = float(f"{mean_s:.1g}")  # Its timer runs a little late.
    return asked_s if abs(mean_s - asked_s) < 0.02 * asked_s else mean_s
