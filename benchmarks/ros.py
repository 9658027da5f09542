"""Deployment over real DDS and an emulated serial bus: success, timing and faults."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import harness
from emulators.network import private_network
from harness import Row
from robot_cl.evaluate.metrics import Score
from ros_parts import faults, success, timing


def stage(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
    began = time.monotonic()
    result = work(*arguments)
    print(f"Done in {time.monotonic() - began:.0f} s: {name}", file=sys.stderr)
    return result


def run(seed: int) -> Row:
    with tempfile.TemporaryDirectory() as top, private_network():
        folder, workspace = Path(top), Path(top) / "workspace"
        stage("training", success.train, workspace, seed)
        on_ros = stage("episodes over DDS", success.over_dds, folder, workspace, seed)
        starts = list(on_ros)
        return {
            "ros": list(on_ros.values()),
            "direct": success.direct(workspace, starts),
            "serial": stage("episodes on the bus", success.over_serial, folder, workspace, starts),
            "shifted": success.shifted(workspace, seed),
            "timing": stage("timing", timing.run, folder, seed),
            "faults": [
                stage("faults", run, folder) for run in (faults.on_topics, faults.on_the_bus)
            ],
            "named_s": stage("wrong set-ups", faults.naming, folder),
        }


def figures(rows: Sequence[Row]) -> dict[str, float]:
    """Counts are pooled over the rows. Times are the worst of any row."""
    scores = {
        route: Score(sum(sum(row[route]) for row in rows), sum(len(row[route]) for row in rows))
        for route in ("direct", "ros", "serial")
    }
    scores["shifted"] = Score(*(sum(row["shifted"][i] for row in rows) for i in (0, 1)))
    shown = {}
    for route, score in scores.items():
        low, high = score.interval
        shown |= {
            f"success_{route}{end}": x
            for end, x in (("", score.rate), ("_low", low), ("_high", high))
        }
        shown[f"episodes_{route}"] = score.episodes
    for route in ("ros", "serial"):
        shown[f"success_{route}_minus_direct"] = scores[route].rate - scores["direct"].rate

    timings = [row["timing"] for row in rows]
    shown["frames_delivered"] = min(t["frames_stored"] / t["frames_published"] for t in timings)
    for key in ("tick_jitter_p99_ms", "bare_timer_jitter_p99_ms", "ticks_held"):
        shown[key] = max(each[key] for each in timings)

    trials = [each for row in rows for each in row["faults"]]
    ticks: dict[str, float] = {}
    for each in trials:
        ticks |= {name: max(ticks.get(name, 0), *late) for name, late in each["ticks"].items()}
    shown["fault_to_hold_ticks"] = max(ticks.values())
    shown |= {f"{name}_ticks": late for name, late in ticks.items()}
    shown["commands_checked"] = sum(each["commands"] for each in trials)
    shown["commands_beyond_limits"] = sum(each["beyond"] for each in trials)
    return shown | {
        f"{k}_named_s": max(row["named_s"][k] for row in rows) for k in rows[0]["named_s"]
    }


if __name__ == "__main__":
    harness.main("ros", __doc__, run, figures, full_seeds=range(3))
