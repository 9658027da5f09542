"""What a training sample costs, through the same `DataLoader` on both sides."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler

from robot_cl.learn.dataset import ReplayDataset
from robot_cl.store.files import size_of
from store_parts import peer
from store_parts.content import BATCH, HORIZON, IMAGE_SIZE

_ROUNDS, _TURN_S = 8, 0.8


def measure(folder: Path) -> dict[str, Any]:
    settings = {"image_size": IMAGE_SIZE, "horizon": HORIZON}
    cold = ReplayDataset(folder / "ours", cache_gb=0, **settings)
    warm = ReplayDataset(folder / "ours", **settings)
    start = time.perf_counter()
    warm.prepare()
    cache = {
        "build_ms_a_step": 1e3 * (time.perf_counter() - start) / len(warm),
        "bytes_a_step": size_of(folder / "ours" / "cache") / len(warm),
    }
    datasets = {name: peer.dataset(folder / name) for name in peer.SETTINGS}
    return {"cache": cache, "samples_a_cpu_s": rates(datasets | {"cold": cold, "warm": warm})}


def rates(datasets: Mapping[str, Any]) -> dict[str, float]:
    """Returns random samples a CPU-second. They take turns, so a busy machine slows all alike."""
    torch.set_num_threads(1)
    loaders = {name: _batches(dataset) for name, dataset in datasets.items()}
    samples, seconds = Counter(), Counter()
    for loader in loaders.values():
        next(loader)
    for name, loader in [*loaders.items()] * _ROUNDS:
        start = time.process_time()
        while time.process_time() - start < _TURN_S:
            next(loader)
            samples[name] += BATCH
        seconds[name] += time.process_time() - start
    return {name: samples[name] / seconds[name] for name in loaders}


def _batches(dataset: Any) -> Iterator[Any]:
    sampler = RandomSampler(dataset, True, 10**9, torch.Generator().manual_seed(0))
    collate = dataset.collate if isinstance(dataset, ReplayDataset) else None
    return iter(DataLoader(dataset, BATCH, sampler=sampler, collate_fn=collate))
