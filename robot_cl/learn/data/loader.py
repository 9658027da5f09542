"""Turns sample indices into the batches that a policy trains on."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from robot_cl.core import Batch, Floats, InputError
from robot_cl.core.abilities import history_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.data.aims.labels import Aiming, aims_for
from robot_cl.learn.data.aims.misses import Misses, misses_for
from robot_cl.learn.data.augmentation import DRAWS, Augmentation
from robot_cl.learn.data.encodings import Encoder, EncodingCache, filled_cache
from robot_cl.learn.data.glitches import for_statistics
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.trainable import Pretrained, TrainablePolicy
from robot_cl.store import EpisodeStore
from robot_cl.store.cache_folder import CacheFolder
from robot_cl.store.episode import Rows

_AT_ONCE = 32


@dataclass(frozen=True)
class BatchLoader:
    """Loads batches with cached encodings if there are any, and otherwise with augmented images."""

    view: ReplayView
    augmentation: Augmentation = field(default_factory=Augmentation)
    encodings: EncodingCache | None = None
    aims: Floats | None = None
    """(samples, 4), as in `Batch.aims`."""
    misses: Misses | None = None

    def batch(
        self, rows: Rows, device: torch.device, rng: np.random.Generator | None
    ) -> Batch[torch.Tensor]:
        """Returns the batch of these samples. Without `rng`, nothing is augmented."""
        if self.encodings is not None:
            batch = self.view.batch(rows, device, images=False)
            return replace(batch, encoding=self.encodings.read(rows, rng))
        batch = self.view.batch(rows, device)
        if self.aims is not None:
            batch = replace(batch, aims=torch.from_numpy(self.aims[rows]).to(device))
        if self.misses is not None and rng is not None:
            batch = self.misses.apply(batch, rows, rng)
        return batch if rng is None else self.augmented(batch, rng)

    def augmented(
        self, batch: Batch[torch.Tensor], rng: np.random.Generator
    ) -> Batch[torch.Tensor]:
        if not self.augmentation:
            return batch
        draws = rng.uniform(-1, 1, (len(batch.joints), len(batch.images), DRAWS))
        return self.augmentation.apply(batch, draws)


def eval_batch_size(schedule: TrainConfig, hardware: Hardware) -> int:
    """Returns the batch size for passes outside training, which is at most that of training."""
    return min(-(-schedule.batch_size // (schedule.accumulate * hardware.group.size)), _AT_ONCE)


@contextlib.contextmanager
def prepared(
    workspace: Path,
    policy: TrainablePolicy,
    selections: Sequence[Selection],
    schedule: TrainConfig,
    hardware: Hardware,
    is_first: bool,
) -> Iterator[BatchLoader]:
    """Prepares the policy for training, caches its frozen stages, and yields the loader."""
    augmentation = Augmentation(**vars(schedule.augment))
    with contextlib.ExitStack() as stack:
        pretrained = policy if isinstance(policy, Pretrained) else None
        if pretrained is not None:
            tuning = pretrained.tuning(
                schedule.tune,
                lora_rank=schedule.lora_rank,
                draws=schedule.draws,
                checkpointing=schedule.checkpointing,
            )
            stack.enter_context(tuning)
        elif schedule.tune not in (None, "full") or schedule.checkpointing or schedule.draws > 1:
            raise InputError(
                "tune=, train.checkpointing and train.draws are for LeRobot's policies. This one "
                "always trains all of its weights, so leave them out."
            )
        cached = pretrained and schedule.steps and schedule.cache_gb and pretrained.frozen_stages()
        # Frames that are encoded once are not worth keeping as well.
        frames_gb = schedule.cache_gb if schedule.steps and not cached else 0
        shape = policy.spec, policy.resize, policy.horizon, *history_of(policy)
        view = ReplayView(workspace, *shape, frames_gb, schedule.skip_idle)
        view.add(selections)
        view.prepare()
        if is_first and pretrained is not None and pretrained.is_normalized:
            pretrained.check_joints(torch.from_numpy(view.numbers()[0]))
        elif is_first:
            numbers = for_statistics(policy.spec, *view.numbers())
            policy.fit_normalization(*map(torch.from_numpy, numbers))

        encodings = None
        if cached and pretrained is not None:
            policy.to(hardware.device).train(False)
            batch_size = eval_batch_size(schedule, hardware)
            encoder = Encoder(view, pretrained, augmentation, hardware, batch_size)
            encodings = filled_cache(CacheFolder(workspace, schedule.cache_gb), encoder)
        aims = None
        if schedule.steps and isinstance(policy, Aiming):
            aims = aims_for(policy, view, EpisodeStore(workspace).episodes())
        misses = None if aims is None else misses_for(policy.spec, view, aims)
        yield BatchLoader(view, augmentation, encodings, aims, misses)
