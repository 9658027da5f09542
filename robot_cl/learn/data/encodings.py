"""Caches on disk the outputs of a policy's frozen stages for each sample."""

import contextlib
import itertools
import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import Encoding
from robot_cl.learn.data.augmentation import DRAWS, Augmentation
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.edition import shipped_code
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.trainable import Pretrained
from robot_cl.progress import progress_bar
from robot_cl.store.cache import read_rows
from robot_cl.store.cache_folder import CHECKSUM_BYTES, CacheFolder, is_intact
from robot_cl.store.episode import Rows
from robot_cl.workspace.versions import fingerprint

_LAYOUT_VERSION = 1
_INTEGER = np.dtype("<i4")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    """Holds a count of steps, those steps, and then each one's encoding in every view."""

    path: str
    steps: int
    offset: int
    places: Rows
    """Where each of a selection's steps is among the file's."""


@dataclass(frozen=True)
class Encoder:
    """Everything that is needed to encode a view's samples."""

    view: ReplayView
    policy: Pretrained
    augmentation: Augmentation
    hardware: Hardware
    batch_size: int


def filled_cache(folder: CacheFolder, encoder: Encoder) -> "EncodingCache":
    """Caches the latest stage that fits on the disk completely, or else the smallest stage.

    If there is room, the stage before the instruction is kept as well, for other instructions.
    """
    folder.episodes.update(selection.episode.id for selection in encoder.view.selections)
    stages = list(encoder.policy.stage_digests().items())
    caches = [EncodingCache(folder, encoder, *each, each == stages[-1]) for each in stages]
    first = caches[-1]
    room = 0
    with contextlib.suppress(OSError):
        room = folder.room()
    chosen = next((c for c in caches if c.bytes <= room), min(caches, key=lambda c: c.bytes))
    if chosen is not first and chosen.bytes + first.bytes <= room:
        chosen.earlier = first
    used = [chosen, first] if chosen.earlier else [chosen]
    # Files of whole earlier tasks give way if they leave no room for the new one.
    reuse = sum(cache.bytes_with_reuse() for cache in used) <= room
    for cache in used:
        cache.claim(reuse)
    with contextlib.suppress(OSError):
        folder.reserve(0)  # The budget may have been lowered.
    chosen.fill()
    return chosen


class EncodingCache:
    """One stage's encodings, in a file for each episode. What does not fit is encoded as drawn.

    A file's name covers the frozen weights, the preprocessing, the precision, the views, the
    instruction and the steps, and episodes never change, so it cannot be stale.

    Attributes:
        earlier: The cache of a stage that this one starts from.
    """

    def __init__(
        self, folder: CacheFolder, encoder: Encoder, stage: str, digest: str, before_words: bool
    ) -> None:
        self.stage, self._folder, self._encoder, self._view = stage, folder, encoder, encoder.view
        self.earlier: EncodingCache | None = None
        self._views = encoder.augmentation.views if encoder.augmentation else 1
        self._instructions = [
            "" if before_words else s.episode.labels.instruction for s in self._view.selections
        ]
        self._files: dict[int, _File] = {}
        self._lengths, self._keys = dict[str, int](), dict[str, str]()
        views = asdict(encoder.augmentation) if self._views > 1 else None
        decided_by = [_LAYOUT_VERSION, stage, digest, encoder.hardware.precision, views]
        decided_by += shipped_code("robot_cl_policies")
        for index, instruction in enumerate(self._instructions):
            if instruction not in self._keys:
                example = self._encoded(self._view.starts[index : index + 1], np.zeros(1, np.intp))
                self._lengths[instruction], self._width = example.shape
                self._dtype = example.dtype
                self._keys[instruction] = fingerprint({instruction: decided_by})
        sizes: dict[Path, int] = {}
        for index, selection in enumerate(self._view.selections):
            sizes.setdefault(self._path(index), self._bytes(index, len(selection)))
        self.bytes = sum(sizes.values())

    def bytes_with_reuse(self) -> int:
        """Returns the bytes that it needs if it keeps files with more steps than are wanted."""
        self._parts, sizes = self._folder.parts(), dict[Path, int]()
        for index, selection in enumerate(self._view.selections):
            steps = self._files[index].steps if self._find(index) else len(selection)
            sizes.setdefault(self._path(index), self._bytes(index, steps))
        return sum(sizes.values())

    def claim(self, reuse: bool) -> None:
        """Protects the files that it has found or will build. Any others may be deleted."""
        found = [Path(file.path) for file in self._files.values()] if reuse else []
        self._claimed = {*found, *map(self._own_path, range(len(self._view.selections)))}
        self._folder.keys.update(path.suffix[1:] for path in self._claimed)
        self._files.clear()

    def fill(self) -> None:
        """Encodes what is missing. A file is kept once whole, so Ctrl-C loses one at most."""
        selections, group = self._view.selections, self._encoder.hardware.group
        # Processes that share a disk each do a part, and then find the rest done.
        for mine in (True, False):
            self._make(
                [n for n in range(len(selections)) if (n % group.size == group.rank) == mine]
            )
            group.barrier()
        if missing := len(selections) - len(self._files):
            _log.warning(
                "%d of %d episodes do not fit in the cache, and are encoded as they are drawn, "
                "which is slower. All need %.2g GB. Raise train.cache_gb, lower train.max_frames "
                "or train.augment.views, or free some disk space.",
                missing,
                len(selections),
                self.bytes / 1e9,
            )

    def read(self, rows: Rows, rng: np.random.Generator | None = None) -> Encoding[Tensor]:
        """Returns each sample's encoding in one of its views, or without `rng`, unaltered."""
        return self._read(rows, rng.integers(self._views, size=len(rows)) if rng else 0 * rows)

    def _read(self, rows: Rows, views: Rows) -> Encoding[Tensor]:
        owners, device = self._view.owners(rows), self._encoder.hardware.device
        lengths = torch.tensor([self._lengths[self._instructions[owner]] for owner in owners])
        tokens = torch.empty(len(rows), int(lengths.max()), self._width, dtype=self._dtype)
        mask = torch.arange(tokens.shape[1]) < lengths[:, None]
        tokens[~mask] = 0
        raw, missing = tokens.view(torch.uint8).numpy(), []
        for place, (owner, length) in enumerate(zip(owners, lengths.tolist(), strict=True)):
            if file := self._files.get(owner):
                step = file.places[rows[place] - self._view.starts[owner]]
                row, out = int(step * self._views + views[place]), raw[place : place + 1, :length]
                if read_rows(file.path, [row], out, file.offset):
                    continue
            missing.append(place)
        if missing:
            absent = torch.zeros_like(mask)
            absent[missing] = mask[missing]
            tokens[absent] = self._encoded(rows[missing], views[missing])
        return Encoding(self.stage, tokens.to(device), mask.to(device))

    def _make(self, indices: Sequence[int]) -> None:
        self._parts = {
            whole: [path for path in paths if path in self._claimed]
            for whole, paths in self._folder.parts().items()
        }
        if not (missing := [index for index in indices if not self._find(index)]):
            return
        if self.earlier is not None:
            self.earlier._make(missing)
        # Selections of one episode share a file, if the first has all their steps.
        firsts = {self._path(index): index for index in reversed(missing)}.values()
        frames = {index: len(self._view.selections[index]) for index in firsts}
        with progress_bar(f"Caching {self.stage}", sum(frames.values()), "frames") as bar:
            for index in missing:
                if not self._find(index):
                    with contextlib.suppress(OSError):
                        self._build(index)
                bar.update(frames.get(index, 0))

    def _bytes(self, index: int, steps: int) -> int:
        encoding = self._lengths[self._instructions[index]] * self._width * self._dtype.itemsize
        return _INTEGER.itemsize * (1 + steps) + steps * self._views * encoding + CHECKSUM_BYTES

    def _path(self, index: int) -> Path:
        episode = self._view.selections[index].episode
        return self._folder.path(episode.id, self._keys[self._instructions[index]])

    def _find(self, index: int) -> bool:
        """Looks for a file with the selection's steps, such as one from when its task was new."""
        for path in self._parts.get(self._path(index), ()):
            with contextlib.suppress(OSError), path.open("rb") as file:
                count = int.from_bytes(file.read(_INTEGER.itemsize), "little")
                if path.stat().st_size == self._bytes(index, count):
                    held = np.frombuffer(file.read(count * _INTEGER.itemsize), _INTEGER)
                    wanted = self._view.selections[index].steps()
                    if np.isin(wanted, held).all() and is_intact(path):
                        places = held.searchsorted(wanted)
                        self._files[index] = _File(str(path), count, file.tell(), places)
                        return True
        return False

    def _own_path(self, index: int) -> Path:
        steps, whole = self._view.selections[index].steps(), self._path(index)
        return whole.with_name(f"{whole.name}-{fingerprint({'steps': steps.tolist()})}")

    def _build(self, index: int) -> None:
        if self._folder.reserve(self._bytes(index, len(self._view.selections[index]))):
            self._folder.write(path := self._own_path(index), self._pieces(index))
            self._parts.setdefault(self._path(index), []).append(path)
            self._find(index)

    def _pieces(self, index: int) -> Iterator[bytes]:
        steps = self._view.selections[index].steps()
        yield np.append(len(steps), steps).astype(_INTEGER).tobytes()
        pairs = itertools.product(self._view.rows_of(index), range(self._views))
        for some in itertools.batched(pairs, self._encoder.batch_size):
            yield self._encoded(*np.array(some).T).view(torch.uint8).numpy().tobytes()

    def _encoded(self, rows: Rows, views: Rows) -> Tensor:
        """Returns the samples' tokens end to end, without padding."""
        hardware = self._encoder.hardware
        batch = self._view.batch(rows, hardware.device, images=self.earlier is None)
        if self.earlier is not None:
            batch = replace(batch, encoding=self.earlier._read(rows, views))
        elif self._views > 1:
            draws = np.zeros((len(rows), len(batch.images), DRAWS))
            steps = self._view.steps(rows)
            for out, (episode, step), view in zip(draws, steps, views, strict=True):
                if view:
                    seed = episode.origin.seed or zlib.crc32(episode.id.encode())
                    out[:] = np.random.default_rng([seed, step, view]).uniform(-1, 1, out.shape)
            batch = self._encoder.augmentation.apply(batch, draws)
        with torch.no_grad(), hardware.autocast():
            encoding = self._encoder.policy.encode(self.stage, batch)
        return encoding.tokens[encoding.mask].cpu()
