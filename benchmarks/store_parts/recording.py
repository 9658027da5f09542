"""What recording costs in CPU, on the control thread and on disk."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np

from robot_cl.core import Image, Spec, Step
from robot_cl.store import EpisodeStore
from robot_cl.store.files import size_of
from store_parts import content, peer

EPISODE_STEPS = 300
_OTHER_QUALITIES = (26, 36)
"""LeRobot's default CRF is 30. These trace its size against its PSNR."""


def measure(folder: Path, spec: Spec, steps: Sequence[Step]) -> dict[str, Any]:
    """Leaves a recording of `steps` in `folder`, under "ours" and each of the peer's settings."""
    episodes = _episodes(steps)
    rows = {"ours": _ours(folder / "ours", spec, episodes)}
    for name, settings in peer.SETTINGS.items():
        rows[name] = _theirs(folder / name, spec, episodes, settings, paced=True)
    return rows


def other_qualities(folder: Path, spec: Spec, steps: Sequence[Step]) -> dict[str, Any]:
    rows = {}
    for crf in _OTHER_QUALITIES:
        row = _theirs(folder / f"crf{crf}", spec, _episodes(steps), {"crf": crf}, paced=False)
        rows[f"av1_crf{crf}"] = {key: row[key] for key in ("bytes_a_step", "psnr_db")}
    return rows


def _episodes(steps: Sequence[Step]) -> list[list[Step]]:
    return [
        [content.at(step, number) for number, step in enumerate(some)]
        for some in itertools.batched(steps, EPISODE_STEPS)
    ]


def _ours(workspace: Path, spec: Spec, episodes: Sequence[Sequence[Step]]) -> dict[str, float]:
    ticks = _Ticks()
    for steps in episodes:
        writer = content.begin(workspace, spec)
        ticks.play(steps, writer.append)
        writer.finish(True)
        writer.wait()
    row, stored = ticks.figures(), EpisodeStore(workspace).episodes()

    def frames(camera: str) -> Iterable[Image]:
        return (frame for e in stored for piece in e.readings(camera) for frame in piece)

    return row | _kept(workspace, spec, episodes, frames)


def _theirs(
    root: Path,
    spec: Spec,
    episodes: Sequence[Sequence[Step]],
    settings: dict[str, Any],
    paced: bool,
) -> dict[str, float]:
    dataset, ticks = peer.create(root, spec, **settings), _Ticks(paced)
    for steps in episodes:
        ticks.play([*map(peer.frame, steps)], dataset.add_frame)
        dataset.save_episode()
    row = ticks.figures()
    dataset.finalize()
    peer.drop_real_time_priority()

    def frames(camera: str) -> Iterable[Image]:
        for path in sorted(root.glob(f"videos/observation.images.{camera}/*/*.mp4")):
            with av.open(str(path)) as video:
                yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))

    return row | _kept(root, spec, episodes, frames)


class _Ticks:
    """Hands over steps at the robot's rate. CPU time is that of all threads, saving aside."""

    def __init__(self, paced: bool = True) -> None:
        self._paced, self._cpu_s = paced, 0.0
        self._calls: list[float] = []
        self._lateness: list[float] = []

    def play(self, steps: Sequence[Any], add: Callable[[Any], object]) -> None:
        start, cpu = time.perf_counter(), time.process_time()
        for number, step in enumerate([*steps, None]):
            due = start + number / content.RATE_HZ
            time.sleep(max(due - time.perf_counter(), 0) * self._paced)
            if step is not None:
                woke = time.perf_counter()
                add(step)
                self._calls.append(time.perf_counter() - woke)
                self._lateness.append(woke - due)
        self._cpu_s += time.process_time() - cpu

    def figures(self) -> dict[str, float]:
        return {
            "cpu_ms_a_step": 1e3 * self._cpu_s / len(self._calls),
            "call_p99_ms": 1e3 * float(np.percentile(self._calls, 99)),
            "late_p99_ms": 1e3 * float(np.percentile(self._lateness, 99)),
        }


def _kept(
    folder: Path,
    spec: Spec,
    episodes: Sequence[Sequence[Step]],
    frames: Callable[[str], Iterable[Image]],
) -> dict[str, float]:
    """Compares every stored frame with what the camera gave."""
    steps = list(itertools.chain(*episodes))
    errors = [
        np.square(frame[::2].astype(np.float32) - step.observation.images[camera][::2]).mean()
        for camera in spec.camera_names
        for step, frame in zip(steps, frames(camera), strict=False)
    ]
    return {
        "frames_dropped": len(steps) * len(spec.cameras) - len(errors),
        "bytes_a_step": size_of(folder) / len(steps),
        "psnr_db": 10 * math.log10(255**2 / float(np.mean(errors))),
    }


def peer_bytes_at(rows: dict[str, dict[str, float]], psnr_db: float) -> float:
    """Returns the size of LeRobot's AV1 at this PSNR, interpolated between its qualities."""
    curve = sorted((r["psnr_db"], r["bytes_a_step"]) for name, r in rows.items() if "av1" in name)
    qualities, sizes = np.transpose(curve)
    if not qualities[0] <= psnr_db <= qualities[-1]:
        raise SystemExit(f"LeRobot's qualities, {qualities} dB, do not span our {psnr_db:.2f} dB.")
    return float(np.exp(np.interp(psnr_db, qualities, np.log(sizes))))
