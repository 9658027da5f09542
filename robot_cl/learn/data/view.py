"""A view of stored episodes as numbered samples. It reads them from disk as they are drawn."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robot_cl.core import Batch, Floats, Image, Spec
from robot_cl.learn.config import CACHE_GB
from robot_cl.learn.data.pool import Pool
from robot_cl.learn.data.samples import Chunker, Table
from robot_cl.learn.data.selection import Selection
from robot_cl.progress import progress_bar
from robot_cl.store.cache import FrameCache, Resize
from robot_cl.store.cache_folder import FOLDER
from robot_cl.store.episode import Episode, Rows

_MAX_STATISTICS_SAMPLES = 100_000
_log = logging.getLogger(__name__)


def task_of(episode: Episode) -> str:
    return episode.labels.task


@dataclass(frozen=True)
class Samples:
    """B samples. Images and joints have a history axis after B, with the present step last."""

    episodes: list[Episode]
    images: dict[str, Image]
    records: NDArray[np.void]
    """(B,) records, as a `Chunker` makes them."""

    @property
    def valid(self) -> NDArray[np.bool_]:
        """(B, horizon): true for the real rows of each action chunk, and false for padding."""
        steps_ahead = np.arange(self.records["actions"].shape[1])
        return np.asarray(steps_ahead < self.records["ahead"][:, None])

    @property
    def history_valid(self) -> NDArray[np.bool_]:
        """(B, history): true for the real steps of each history, and false for padding."""
        steps_back = np.arange(self.records["steps"].shape[1])[::-1]
        return np.asarray(steps_back < self.records["behind"][:, None])


class ReplayView:
    """Reads selected steps by index. Its use of RAM grows with episodes, but not with steps.

    Args:
        past_images: With False, only the last step of a history has images.

    Attributes:
        starts: The index of each selection's first sample, and then the number of samples.
    """

    def __init__(
        self,
        workspace: Path,
        spec: Spec,
        resize: Resize,
        horizon: int,
        history: int = 1,
        past_images: bool = True,
        cache_gb: float = CACHE_GB,
        skip_idle: bool | None = False,
    ) -> None:
        self.selections: list[Selection] = []
        self.starts: Rows = np.zeros(1, np.intp)
        self._settings = workspace, spec, resize, horizon, history, past_images, cache_gb, skip_idle
        self._frames = history if past_images else 1
        self._horizon, self._history, self._cache_gb = horizon, history, cache_gb
        self.chunker = Chunker(spec, horizon, history, skip_idle)
        self._table = Table(workspace / FOLDER, self.chunker.dtype)
        self._cache = FrameCache(workspace, resize, cache_gb)
        self.cache_folder = self._cache.folder
        self._shapes = {camera.name: self._cache.shape(camera) for camera in spec.cameras}
        self._in_table: set[int] = set()

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def paused_share(self) -> float:
        """The fraction of the samples read so far whose step was left out as a pause."""
        return self.chunker.paused / max(self.chunker.samples, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned loader process cannot share the table's file, so it makes its own."""
        return ReplayView, self._settings, self.selections

    def __setstate__(self, selections: list[Selection]) -> None:
        self.add(selections)

    def add(self, selections: Sequence[Selection]) -> None:
        """Appends samples, but reads nothing yet. Earlier samples keep their indices."""
        # Episodes share their spec objects, which are slow to hash.
        for selection in {id(s.episode.spec): s for s in reversed(selections)}.values():
            self.chunker.columns(selection.episode)
        counts = np.fromiter(map(len, selections), np.intp)
        self.starts = np.concatenate([self.starts, len(self) + counts.cumsum()])
        self.selections += selections
        self._cache.want(selection.episode for selection in selections)

    def prepare(self) -> None:
        """Reads and caches all samples now, so that damage is found before training starts."""
        streamed = 0
        with progress_bar("Loading", len(self.selections), "episodes") as bar:
            for index, selection in enumerate(self.selections):
                self._tabulate(index)
                cached = [self._cache.prepare(selection.episode, name) for name in self._shapes]
                if not all(cached):
                    streamed += 1
                    selection.episode.verify()
                    for name in self._shapes:
                        selection.episode.codec(name)  # Now, while its metadata is at hand.
                bar.update()
        if streamed and self._cache_gb:
            _log.warning(
                "%d of %d episodes do not fit in the cache, and are decoded as they are drawn, "
                "which is slower. Raise cache_gb, or free some disk space.",
                streamed,
                len(self.selections),
            )

    def pools(self, source_of: Callable[[Episode], str | None]) -> dict[str, Pool]:
        """Groups the samples by their episodes' sources, leaving out those that have none."""
        members: dict[str, list[int]] = {}
        for index, selection in enumerate(self.selections):
            if (source := source_of(selection.episode)) is not None:
                members.setdefault(source, []).append(index)
        return {source: Pool(self.starts, np.array(some)) for source, some in members.items()}

    def owners(self, rows: Rows) -> list[int]:
        """Returns the index of each sample's selection."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"There are {len(self)} samples.")
        owners: list[int] = (self.starts.searchsorted(rows, "right") - 1).tolist()
        return owners

    def rows_of(self, index: int) -> Rows:
        """Returns the indices of one selection's samples."""
        return np.arange(self.starts[index], self.starts[index + 1])

    def steps(self, rows: Rows) -> list[tuple[Episode, int]]:
        samples = self.read(rows, images=False)
        return list(zip(samples.episodes, samples.records["step"].tolist(), strict=True))

    def read(self, rows: Rows, images: bool = True) -> Samples:
        owners, records = self._records(rows)
        episodes = [self.selections[owner].episode for owner in owners]
        pixels = {}
        for column, (name, shape) in enumerate(self._shapes.items() if images else ()):
            pixels[name] = np.empty((len(rows), self._frames, *shape), np.uint8)
            frames = records["frames"][:, column, -self._frames :].tolist()
            for episode, some, out in zip(episodes, frames, pixels[name], strict=True):
                self._cache.read(episode, name, some, out)
        return Samples(episodes, pixels, records)

    def frames(self, episode: Episode, camera: str) -> Iterator[Image]:
        """Yields a camera's images at all steps of an episode, in (N, height, width, 3) pieces."""
        for rows in itertools.batched(episode.rows_seen(camera).clip(min=0).tolist(), 256):
            piece = np.empty((len(rows), *self._shapes[camera]), np.uint8)
            self._cache.read(episode, camera, [*rows], piece)
            yield piece

    def batch(self, rows: Rows, device: torch.device, images: bool = True) -> Batch[torch.Tensor]:
        """Returns the samples as policies take them."""
        samples = self.read(rows, images)
        records = samples.records
        instructions = [episode.labels.instruction for episode in samples.episodes]

        def tensor(array: NDArray[Any]) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        def at(moment: int, targets: Floats, valid: NDArray[np.bool_]) -> Batch[torch.Tensor]:
            seen = samples.images if moment == -1 or self._frames > 1 else {}
            return Batch(
                images={name: tensor(frames[:, moment]) for name, frames in seen.items()},
                joints=tensor(records["joints"][:, moment].copy()),
                instructions=instructions,
                targets=tensor(targets.copy()),
                valid=tensor(valid),
            )

        real = samples.history_valid
        past = [
            at(moment, records["past_actions"][:, [moment]], real[:, [moment]])
            for moment in range(self._history - 1)
        ]
        return replace(at(-1, records["actions"], samples.valid), past=past)

    def set_targets(self, rows: Rows, chunks: Floats) -> None:
        """Replaces the target actions of these samples with (B, steps, A) chunks."""
        records = self._records(rows)[1]
        records["ahead"] = length = min(chunks.shape[1], self._horizon)
        records["actions"] = chunks[:, np.minimum(np.arange(self._horizon), length - 1)]
        records["past_actions"] = chunks[:, :1]
        for place, row in enumerate(rows.tolist()):
            self._table.write(row, records[place : place + 1])

    def numbers(self, pool: Pool | None = None) -> tuple[Floats, Floats]:
        """Returns the (N, J) joints and (N, H, A) chunks of evenly spaced samples, or of all."""
        total = len(self if pool is None else pool)
        places = np.arange(0, total, -(-total // _MAX_STATISTICS_SAMPLES))
        rows = places if pool is None else pool[places]
        parts = [self._records(np.array(some))[1] for some in itertools.batched(rows, 4096)]
        return (
            np.concatenate([records["joints"][:, -1] for records in parts]),
            np.concatenate([records["actions"] for records in parts]),
        )

    def _records(self, rows: Rows) -> tuple[list[int], NDArray[np.void]]:
        owners = self.owners(rows)
        for owner in set(owners) - self._in_table:
            self._tabulate(owner)
        return owners, self._table.take(rows)

    def _tabulate(self, index: int) -> None:
        if index not in self._in_table:
            start, selection = int(self.starts[index]), self.selections[index]
            for records in self.chunker.cut(selection):
                self._table.write(start, records)
                start += len(records)
            self._in_table.add(index)
