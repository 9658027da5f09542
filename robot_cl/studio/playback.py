"""One step of a stored episode as the page shows it: its pictures and its numbers."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from robot_cl.core import Floats, check_count
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.episode import Rows
from robot_cl.studio.curves import plots, seconds
from robot_cl.studio.wire import pack, picture

_BLOCK = 8
"""This many frames are decoded together, because a video must be decoded from a keyframe."""


def frame(store: EpisodeStore, episode_id: str, step: int) -> bytes:
    """Returns one packet with what every camera showed at a step, and each plot's values."""
    episode, seen = _opened(store.workspace, episode_id)
    if not episode.path.exists():  # It was purged, but the caches below still hold its images.
        episode = store.get(episode_id)
    check_count("step", step, 0, episode.steps - 1)
    pictures = {}
    for camera, rows in seen.items():
        if rows[step] >= 0:
            block, place = divmod(int(rows[step]), _BLOCK)
            pictures[camera] = _block(store.workspace, episode_id, camera, block)[place]
    sizes = [{"name": name, "bytes": len(data)} for name, data in pictures.items()]
    times, plotted = _numbers(store.workspace, episode_id)
    values = [{kind: float(line[step]) for kind, line in p["lines"].items()} for p in plotted]
    shown = {"step": step, "time_s": float(times[step]), "values": values, "pictures": sizes}
    return pack(shown, b"".join(pictures.values()))


@functools.lru_cache(maxsize=2)
def _numbers(workspace: Path, episode_id: str) -> tuple[Floats, list[dict[str, Any]]]:
    episode, _ = _opened(workspace, episode_id)
    return seconds(episode), plots(episode)


@functools.lru_cache(maxsize=8)
def _opened(workspace: Path, episode_id: str) -> tuple[Episode, dict[str, Rows]]:
    episode = EpisodeStore(workspace).get(episode_id)
    return episode, {camera: episode.rows_seen(camera) for camera in episode.spec.camera_names}


@functools.lru_cache(maxsize=128)
def _block(workspace: Path, episode_id: str, camera: str, block: int) -> list[bytes]:
    episode, _ = _opened(workspace, episode_id)
    rows = np.arange(block * _BLOCK, min((block + 1) * _BLOCK, episode.count(camera)))
    return [picture(image) for images in episode.readings(camera, rows) for image in images]
