"""The settings under `train`. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from robot_cl.core.settings import between, checked

CACHE_GB = 20
_WITHOUT_EFFECT = ("checkpoint_s", "cache_gb", "checkpointing", "accumulate", "wandb")
"""These may change between an interruption and its resumption, as after running out of memory."""


@checked("train.length")
@dataclass(frozen=True)
class Length:
    """Computes the number of training steps from the amount of new data."""

    steps_per_s: Annotated[float, between(0, 10**6)] = 2.5
    """The steps per second of the task's demonstrations that the parent has not learned from."""
    least: Annotated[int, between(1, 10**9)] = 2000
    """The minimum number of steps."""
    most: Annotated[int, between(1, 10**9)] = 8000
    """The maximum number of steps."""


Shift = Annotated[float, between(0, 0.5)]
Light = Annotated[float, between(0, 0.8)]


@checked("train.augment")
@dataclass(frozen=True)
class AugmentConfig:
    """Sets how training images are varied at random. A limit of zero turns either change off."""

    shift: Shift = 0
    """The maximum random shift of an image, as a fraction of its height and width."""
    light: Light = 0
    """The maximum random change in brightness, as a fraction of the brightness."""
    views: Annotated[int, between(2, 1000)] = 4
    """If `shift` or `light` is set and a frozen encoder's outputs are cached, this many views of
    each frame are cached, one of them unaltered."""


@checked("train")
@dataclass(kw_only=True)
class TrainConfig:
    """Sets how a policy is trained. A policy's config may override these defaults."""

    steps: Annotated[int, between(0, 10**9)] | None = 1000
    """The training steps per task. Earlier tasks add none. With null, `length` decides."""
    length: Length = field(default_factory=Length)
    minutes: Annotated[float, between(0.001, 10**6)] | None = None
    """If this is set, training lasts this many minutes per task, and `steps` is ignored."""
    batch_size: Annotated[int, between(1, 65_536)] = 128
    """The total number of samples per step, over all processes and all parts of `accumulate`."""
    accumulate: Annotated[int, between(1, 65_536)] = 1
    """For gradient accumulation, each process splits its share of a batch into this many parts."""
    max_frames: Annotated[int, between(1, 10**12)] | None = None
    """If this is set, each task is learned from at most this many of its frames."""
    skip_idle: bool | None = None
    """With true, pauses are removed from the action chunks. With null, they are removed only in
    episodes that were teleoperated, imported or recorded with the humanlike teacher."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    tune: str | None = None
    """Which weights of a LeRobot policy are trained: expert, lora or full. With null, the policy's
    own LeRobot config decides."""
    lora_rank: Annotated[int, between(1, 4096)] = 16
    draws: Annotated[int, between(1, 64)] = 1
    """The noise samples that SmolVLA trains on per sample. They all share that sample's prefix."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"
    """auto chooses the fastest that the device supports."""
    checkpointing: bool = False
    """With true, activations are recomputed in the backward pass to save memory."""
    checkpoint_s: Annotated[float, between(0, 10**6)] = 15
    """The seconds between two checkpoints, from which an interrupted training resumes."""
    cache_gb: Annotated[float, between(0, 10**6)] = CACHE_GB
    """The maximum disk space for decoded frames and encoder outputs, in GB. Whatever does not fit
    is computed again each time that it is sampled."""
    wandb: str | None = None
    """The name of a Weights & Biases project that gets the curves, as well as workspace/curves."""

    @classmethod
    def of(cls, seed: int, settings: Mapping[str, Any], new_s: float = 0.0) -> "Schedule":
        """Returns the schedule of one training, given the seconds of new demonstrations."""
        train = cls(**settings)
        if train.steps is None or train.minutes is not None:
            length = train.length
            train.steps = min(max(round(length.steps_per_s * new_s), length.least), length.most)
        return Schedule(seed=seed, **vars(train))


@dataclass(kw_only=True)
class Schedule(TrainConfig):
    """The settings of one training, whose seed and number of steps are decided."""

    seed: int
    steps: int
    """With `minutes`, this is an estimate, which the training loop keeps up to date."""

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that decide what is learned."""
        left_out = ("seed", "length", *_WITHOUT_EFFECT)
        recipe = {key: value for key, value in vars(self).items() if key not in left_out}
        recipe["augment"] = asdict(self.augment)
        if not self.cache_gb:  # Every sample then gets a new augmentation.
            recipe["augment"]["views"] = None
        return recipe
