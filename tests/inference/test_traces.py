import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl.inference.traces import Trace, parse_trace, read_trace
from sources import real

LINUX = """PING gpu (10.0.0.2) 56(84) bytes of data.
64 bytes from 10.0.0.2: icmp_seq=1 ttl=57 time=20.5 ms
64 bytes from 10.0.0.2: icmp_seq=2 ttl=57 time=30 ms
64 bytes from 10.0.0.2: icmp_seq=2 ttl=57 time=99 ms (DUP!)
{lost}64 bytes from 10.0.0.2: icmp_seq=4 ttl=57 time=40.0 ms

--- gpu ping statistics ---
4 packets transmitted, 3 received, 25% packet loss, time 3004ms
rtt min/avg/max/mdev = 20.5/30.1/40.0/7.9 ms
"""
WINDOWS = """Pinging 10.0.0.2 with 32 bytes of data:
Reply from 10.0.0.2: bytes=32 time=20,5ms TTL=57
Reply from 10.0.0.2: bytes=32 time=30ms TTL=57
Request timed out.
Reply from 10.0.0.2: bytes=32 time=40ms TTL=57
    Minimum = 20ms, Maximum = 40ms, Average = 30ms
"""


@pytest.mark.parametrize(
    "text",
    [
        LINUX.format(lost=""),
        LINUX.format(lost="Request timeout for icmp_seq 3\n"),
        LINUX.format(lost="From 10.0.0.1 icmp_seq=3 Destination Host Unreachable\n"),
        WINDOWS,
        WINDOWS.replace("time=", "Zeit=").replace("Request timed out", "Zeitüberschreitung"),
    ],
)
def test_a_lost_ping_is_an_outage_until_the_next_reply(text):
    trace = parse_trace(text)
    assert trace.round_trips_s == pytest.approx([0.0205, 0.03, 1.04, 0.04])
    assert trace.duration_s == 4


def test_the_summary_between_two_runs_of_windows_ping_is_not_an_outage():
    summary = """Ping statistics for 10.0.0.2:
    Packets: Sent = 4, Received = 3, Lost = 1 (25% loss),
Approximate round trip times in milli-seconds:
"""
    trace = parse_trace(WINDOWS + summary + WINDOWS)
    assert trace.round_trips_s == pytest.approx([0.0205, 0.03, 1.04, 0.04] * 2)


def linux_ping(lost=(), footer="{} packets transmitted, {} received, 5% packet loss, time 9990ms"):
    replies = [k for k in range(1, 101) if k not in lost]
    lines = [f"64 bytes from a: icmp_seq={k} ttl=64 time={30 + k % 5}.0 ms" for k in replies]
    return "\n".join([*lines, "--- 10.0.0.2 ping statistics ---", footer.format(100, len(replies))])


@pytest.mark.parametrize("joint", ["", " ", "6", "\\n"])
def test_replies_that_share_a_line_all_count(joint):
    text = linux_ping(lost=[7]) + "\nrtt min/avg/max/mdev = 30.0/32.0/34.0/1.4 ms"
    assert parse_trace(text.replace("ms\n", f"ms{joint}")) == parse_trace(text)
    assert np.median(parse_trace(text).round_trips_s) == 0.032
    stamped = [f"[{50 + k / 5}] 64 bytes from a: icmp_seq={k} time=10 ms" for k in range(5)]
    assert parse_trace(joint.join(stamped)).duration_s == pytest.approx(1)
    with pytest.raises(InputError, match="line 2 holds several pings"):
        parse_trace(WINDOWS.replace("57\nRe", f"57{joint}Re"))


def test_the_footer_gives_the_interval():
    trace = parse_trace(linux_ping(lost=range(40, 45)))
    assert (trace.duration_s, max(trace.round_trips_s)) == pytest.approx((10, 0.53))
    german = "{} Pakete übertragen, {} empfangen, +2 Fehler, 0,5% Paketverlust, Zeit 24750ms"
    assert parse_trace(linux_ping(footer=german)).duration_s == pytest.approx(25)


def test_the_footer_tells_of_pings_lost_at_either_end_unless_replies_were_cut_out():
    trips = parse_trace(linux_ping(lost=[1, 2, *range(91, 101)])).round_trips_s
    assert (len(trips), trips[0], trips[90]) == pytest.approx((99, 0.233, 1.133))
    trimmed = parse_trace("\n".join(linux_ping().splitlines()[50:]))
    assert (trimmed.duration_s, max(trimmed.round_trips_s)) == pytest.approx((5, 0.034))


def test_runs_of_ping_follow_each_other_each_at_its_own_interval():
    trace = parse_trace(LINUX.format(lost="") + linux_ping())
    assert (len(trace.starts), trace.duration_s) == pytest.approx((104, 14))


def test_stamped_pings_keep_their_interval():
    lines = [f"[{50.01 + k / 5}] 64 bytes from a: icmp_seq={k + 1} time=10 ms" for k in range(5)]
    assert parse_trace("\n".join(lines)).duration_s == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("20.5\n30\n1040\n", "utf-8"),
        ("# at the lab\r\n\r\n20,5\r\n30 ms\r\n1.04e3", "utf-8-sig"),
        ("#Lab, Monday\n20.5\n#door open\n30\n#25\n1040", "utf-8"),
        ("rtt (µs)\n20500\n30000\n1040000", "utf-8"),
        ("RTT (ms)\n20.5\n30\n1040", "utf-16"),
        ("time_s,latency_s,note\n0,0.0205,a\n0.1,0.03,b\n,,\n0.2,1.04,c", "utf-8"),
        ('"Time (ms)";"Delay"\n1200;1040\n1000;20,5\n1100;30', "cp1252"),
        ('place,rtt\n"lab, door",20.5\n#N/A,"30,0"\n"a ""b"", c",1040', "utf-8"),
        ('"Delay, s"\n"0,0205"\n0.03\n1.04', "utf-8"),
    ],
)
def test_columns_as_people_save_them(text, encoding, tmp_path):
    (tmp_path / "trace").write_text(text, encoding)
    trace = read_trace(tmp_path / "trace")
    times = [0.05, 0.15, 0.25, 0.35]
    assert [*map(trace.round_trip_s, times)] == pytest.approx([0.0205, 0.03, 1.04, 0.0205])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("20\n-3", "line 2: expected a number"),
        ("20\n#DIV/0!\n30", "line 2: expected a number.*#DIV/0!"),
        ("#N/A\n30", "line 1: expected a number"),
        ("rtt;note\n20;a\n#WERT!;b", "line 3: expected a number"),
        ("20\n1,040", "thousands or decimals"),
        ("20,5\n1.040", "line 2: 1.040 could be thousands"),
        ("rtt (s)\n0.02\n30 ms", "line 3: expected a number"),
        ('rtt,note\n20,"open\n30,b', "not a row of a table"),
        ("0 20\n1 30", "more columns"),
        ("time (ms)\n1\n2", "name one column"),
        ("rtt (kbit/s)\n1", "give the unit"),
        ("time,rtt\n1,2", "give the unit of 'time'"),
        ("Request timed out.", "no ping came back"),
        ('[{"duration_ms": 5}]', "each with duration_ms"),
        ('[{"duration_ms": 5, "bandwidth_kbps": 0, "latency_ms": 1}]', "nothing would get through"),
    ],
)
def test_an_unclear_trace_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        parse_trace(text)


def test_an_upload_waits_out_a_gap_in_the_bandwidth():
    steps = [{"duration_ms": 1000, "bandwidth_kbps": k, "latency_ms": 100} for k in (80, 0)]
    trace = parse_trace(json.dumps(steps))
    assert [trace.sent_by(0.5, size) for size in (0, 1000, 6000)] == pytest.approx([0.5, 0.6, 2.1])
    assert read_trace("50") == read_trace("50ms") == Trace.steady(0.05)
    with pytest.raises(InputError, match="No such file"):
        read_trace("missing.txt")


def test_measured_traces_give_the_values_that_other_readers_found():
    for name, rows, expected in (
        ("urban_n8_v30_run01.txt", 4432, [18, 261]),
        ("south_n8_v10_01.txt", 2042, [28, 10241]),
    ):
        trips = read_trace(real(f"network/cicv5g_rtt/{name}")).round_trips_s
        assert len(trips) == rows and 1000 * np.percentile(trips, [50, 100]) == pytest.approx(
            expected
        )
    rates = read_trace(real("network/sabre_bandwidth/report.2010-09-13_1003CEST.json")).bits_per_s
    assert (len(rates), min(rates), max(rates)) == (192, 250e3, 2335e3)


PIECES = [
    "\n",
    " ",
    ",",
    ";",
    "0",
    "12.5",
    "1e400",
    "nan",
    "rtt",
    "time(s)",
    "time=3 ms",
    "seq=7",
    "[1.5]",
    "[{",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=20).map("".join))
def test_any_text_is_a_usable_trace_or_is_refused(text):
    with contextlib.suppress(InputError):
        trace = parse_trace(text)
        assert all(0 <= trace.round_trip_s(moment) < 1e7 for moment in (0, 0.07, 1e3))
