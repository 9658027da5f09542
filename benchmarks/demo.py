"""The demo as a user runs it, beside sequential fine-tuning, and then a fourth task."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from statistics import mean, median

import psutil

import harness
from robot_cl import workflows

COMMAND = [sys.executable, "-m", "robot_cl"]
FOURTH = "red_to_purple"
ROLLOUTS = 100


def run(seed: int) -> harness.Row:
    with tempfile.TemporaryDirectory() as workspace:
        row = timed_demo(workspace, seed)
        common = {"workspace": workspace, "seed": seed}
        said = {task.name: task.instruction for task in workflows.tasks().tasks}
        row["wrong_instruction"] = [
            workflows.eval(task, instruction=said[other], episodes=ROLLOUTS // 2, **common)
            .tasks[task]
            .successes
            for task in row["tasks"]
            for other in row["tasks"]
            if other != task
        ]
        workflows.record(FOURTH, **common)
        before = workflows.versions(workspace=workspace).current
        sequential = workflows.learn(FOURTH, method="sequential", **common)
        row["fourth_sequential_refused"] = sequential.status == 3 and sequential.current == before
        replay = workflows.learn(FOURTH, **common)
        row["fourth_replay_promoted"] = replay.promoted
        scores = workflows.eval(version=replay.version, episodes=ROLLOUTS, **common).tasks
        row["fourth_successes"] = [score.successes for score in scores.values()]
    row["help_s"] = round(median(timed_help() for _ in range(9)), 3)
    return row


def timed_demo(workspace: str, seed: int) -> harness.Row:
    """Memory is the sum over all processes, so shared libraries count once for each."""
    start, peak = time.monotonic(), 0
    command = [*COMMAND, "demo", f"workspace={workspace}", f"seed={seed}", "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE) as demo:
        while demo.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [demo, *demo.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in tree))
            time.sleep(0.2)
        result = json.load(demo.stdout)
    if "error" in result:
        sys.exit(result["error"])
    return {
        "seconds": round(time.monotonic() - start, 1),
        "peak_gb": round(peak / 1e9, 2),
        "tasks": result["tasks"],
        "rollouts": result["rollouts"],
        "replay": result["replay"]["matrix"],
        "sequential": result["sequential"]["matrix"],
        "all_promoted": result["current"] == result["replay"]["versions"][-1],
    }


def timed_help() -> float:
    start = time.monotonic()
    subprocess.run([*COMMAND, "--help"], capture_output=True, check=True)
    return time.monotonic() - start


def figures(rows: Sequence[harness.Row]) -> dict[str, float]:
    wrong = [count / (ROLLOUTS // 2) for row in rows for count in row["wrong_instruction"]]
    return {
        "replay_final_mean": mean(mean(row["replay"][-1]) for row in rows),
        "replay_worst_task": min(min(row["replay"][-1]) for row in rows),
        "sequential_final_mean": mean(mean(row["sequential"][-1]) for row in rows),
        "wrong_instruction_mean": mean(wrong),
        "wrong_instruction_worst": max(wrong),
        "all_promoted": mean(row["all_promoted"] for row in rows),
        "fourth_sequential_refused": mean(row["fourth_sequential_refused"] for row in rows),
        "fourth_replay_promoted": mean(row["fourth_replay_promoted"] for row in rows),
        "fourth_final_mean": mean(mean(row["fourth_successes"]) / ROLLOUTS for row in rows),
        "demo_seconds": max(row["seconds"] for row in rows),
        "demo_peak_gb": max(row["peak_gb"] for row in rows),
        "help_seconds": max(row["help_s"] for row in rows),
    }


if __name__ == "__main__":
    harness.main("demo", __doc__, run, figures, full_seeds=range(5))
