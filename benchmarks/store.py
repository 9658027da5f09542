"""The store beside LeRobot 0.6.1: recording, disk, sampling, scale and `kill -9`.

Both get the same frames from two 640x480 cameras at 30 Hz. Each ratio is against whichever of
LeRobot's settings is best at that figure.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import harness
from store_parts import content, kills, peer, recording, sampling, scale

STEPS = 2 * recording.EPISODE_STEPS


def run(seed: int) -> harness.Row:
    spec, steps = content.film(STEPS, seed)
    # Beside the results and not in /tmp, which may be memory, where syncing costs nothing.
    with tempfile.TemporaryDirectory(prefix=".store-", dir=Path(__file__).parent) as name:
        folder, many = Path(name), Path(name) / "scale"
        with _meanwhile(scale.fill, many, spec, steps):
            qualities = recording.other_qualities(folder, spec, steps)
        row = {"scale": scale.measure(many, spec, steps)}
        with _meanwhile(shutil.rmtree, many):
            row["kills"] = kills.measure(folder, spec, steps, seed)
        row["recording"] = recording.measure(folder, spec, steps) | qualities
        return row | {"sampling": sampling.measure(folder)}


@contextlib.contextmanager
def _meanwhile(work: Callable[..., object], *arguments: object) -> Iterator[None]:
    """Making and deleting 11,000 episodes is slow, so it goes on beside what is not timed."""
    with ThreadPoolExecutor() as pool:
        job = pool.submit(work, *arguments)
        yield
        job.result()
    os.sync()  # Or what is timed next would wait for the disk.


def figures(rows: Sequence[harness.Row]) -> dict[str, float]:
    """Counts add up over rows, bounds take the worst, and the rest take the mean."""
    each = [_figures(row) for row in rows]

    def combine(name: str) -> Callable[[list[float]], float]:
        if name.startswith(("kills", "episodes_", "frames_")):
            return sum
        return max if "p99" in name or name.startswith(("open_", "longest_")) else mean

    return {name: combine(name)([row[name] for row in each]) for name in each[0]}


def _figures(row: harness.Row) -> dict[str, float]:
    recorded, rates = row["recording"], row["sampling"]["samples_a_cpu_s"]
    ours, killed, scaled = recorded["ours"], row["kills"], row["scale"]
    peer_rate = max(rates[name] for name in peer.SETTINGS)
    peer_cpu = min(recorded[name]["cpu_ms_a_step"] for name in peer.SETTINGS)
    few, many = map(str, scale.SIZES)
    scaled_rates = scaled["samples_a_cpu_s"]
    return {
        "sample_warm_vs_lerobot": rates["warm"] / peer_rate,
        "sample_cold_vs_lerobot": rates["cold"] / peer_rate,
        "sample_warm_a_cpu_s": rates["warm"],
        "sample_cold_a_cpu_s": rates["cold"],
        "lerobot_sample_best_a_cpu_s": peer_rate,
        "lerobot_sample_default_a_cpu_s": rates["av1"],
        "cache_build_ms_a_step": row["sampling"]["cache"]["build_ms_a_step"],
        "cache_kb_a_step": row["sampling"]["cache"]["bytes_a_step"] / 1e3,
        "record_cpu_vs_lerobot": ours["cpu_ms_a_step"] / peer_cpu,
        "record_cpu_ms_a_step": ours["cpu_ms_a_step"],
        "lerobot_record_best_ms_a_step": peer_cpu,
        "lerobot_record_default_ms_a_step": recorded["av1"]["cpu_ms_a_step"],
        "frames_dropped": ours["frames_dropped"],
        "control_thread_p99_ms": ours["call_p99_ms"],
        "tick_late_p99_ms": ours["late_p99_ms"],
        "lerobot_control_thread_p99_ms": min(recorded[n]["call_p99_ms"] for n in peer.SETTINGS),
        "disk_vs_lerobot": ours["bytes_a_step"]
        / recording.peer_bytes_at(recorded, ours["psnr_db"]),
        "disk_kb_a_step": ours["bytes_a_step"] / 1e3,
        "psnr_db": ours["psnr_db"],
        "lerobot_default_disk_kb_a_step": recorded["av1"]["bytes_a_step"] / 1e3,
        "lerobot_default_psnr_db": recorded["av1"]["psnr_db"],
        "open_10k_s": scaled["open_s"][many],
        "append_10k_vs_1k": scaled["append_ms"][many] / scaled["append_ms"][few],
        "sample_warm_10k_vs_1k": scaled_rates[f"warm_{few}"] / scaled_rates[f"warm_{many}"],
        "sample_cold_10k_vs_1k": scaled_rates[f"cold_{few}"] / scaled_rates[f"cold_{many}"],
        "sample_cold_10k_a_cpu_s": scaled_rates[f"cold_{many}"],
        "kills": killed["kills"],
        "episodes_finished": killed["finished"],
        "episodes_interrupted": killed["interrupted"],
        "episodes_lost": killed["lost"],
        "longest_tail_lost_s": killed["longest_tail_lost_s"],
        "kills_other_faults": killed["crashes"] + killed["problems"],
    }


if __name__ == "__main__":
    peer.use_fast_decoder()
    harness.main("store", __doc__, run, figures, full_seeds=range(3))
