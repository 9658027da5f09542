"""The `train` settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from robot_cl.core import InputError, check_count, check_range

_WITHOUT_EFFECT = ("seed", "checkpoint_s", "cache_gb", "checkpointing", "accumulate", "wandb")
"""These may change between an interruption and its resumption, as after running out of memory."""


@dataclass
class TrainConfig:
    """config.yaml explains each."""

    seed: int
    steps: int
    """With `minutes`, this is an estimate, which the training loop keeps up to date."""
    minutes: float | None
    batch_size: int
    accumulate: int
    max_frames: int | None
    skip_idle: bool | None
    augment: dict[str, Any]
    tune: str | None
    lora_rank: int
    draws: int
    precision: str
    checkpointing: bool
    checkpoint_s: float
    cache_gb: float
    wandb: str | None

    @classmethod
    def of(cls, seed: int, settings: Mapping[str, Any], new_s: float = 0.0) -> Self:
        """Unless `settings` give the steps, they follow from the seconds of new demonstrations."""
        rest = dict(settings)
        length = rest.pop("length")
        if not isinstance(length, dict) or length.keys() != {"steps_per_s", "least", "most"}:
            raise InputError("train.length is a group of keys: set its steps_per_s, least or most.")
        check_range("train.length.steps_per_s", length["steps_per_s"], 0, 10**6)
        check_count("train.length.least", length["least"], 1, 10**9)
        check_count("train.length.most", length["most"], 1, 10**9)
        if rest["steps"] is None or rest["minutes"] is not None:
            wanted = round(length["steps_per_s"] * new_s)
            rest["steps"] = min(max(wanted, length["least"]), length["most"])
        return cls(seed, **rest)

    def __post_init__(self) -> None:
        if self.minutes is not None:
            check_range("minutes", self.minutes, 0.001, 10**6)
        check_count("steps", self.steps, 0, 10**9)
        check_count("train.batch_size", self.batch_size, 1, 65_536)
        check_count("train.accumulate", self.accumulate, 1, 65_536)
        if self.max_frames is not None:
            check_count("train.max_frames", self.max_frames, 1, 10**12)
        check_count("train.lora_rank", self.lora_rank, 1, 4096)
        check_count("train.draws", self.draws, 1, 64)
        check_range("train.checkpoint_s", self.checkpoint_s, 0, 10**6)
        check_range("train.cache_gb", self.cache_gb, 0, 10**6)
        for key in ("skip_idle", "checkpointing"):
            if not isinstance(getattr(self, key), bool | None):
                raise InputError(f"train.{key} must be true or false.")
        if not isinstance(self.augment, dict) or self.augment.keys() - {"shift", "light", "views"}:
            raise InputError("train.augment is a group of keys: set its shift, light or views.")

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that decide what is learned."""
        recipe = {key: value for key, value in vars(self).items() if key not in _WITHOUT_EFFECT}
        # With no cache, every draw is a fresh view.
        return recipe if self.cache_gb else recipe | {"augment": self.augment | {"views": None}}
