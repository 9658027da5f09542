"""The settings under `judging`. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Annotated

from robot_cl.core import InputError
from robot_cl.core.settings import between, checked
from robot_cl.learn.config import Light, Shift

_Share = Annotated[float, between(0, 0.99)]


@checked("judging.augment")
@dataclass(frozen=True)
class Augment:
    shift: Shift = 0.1
    """The maximum random shift of an image, as a fraction of its height and width."""
    light: Light = 0.1
    """The maximum random change in brightness, as a fraction of the brightness."""


@checked("judging.pairs")
@dataclass(frozen=True)
class Pairing:
    """Sets how pairs of frames are sampled and labelled."""

    spacing_s: Annotated[float, between(0.001, 60)] = 0.2
    """The time between the two frames of a close pair, in seconds."""
    still: _Share = 0.01
    """A pair's progress is zero if less than this fraction of every camera's pixels differs."""
    wrong_instruction: _Share = 0.05
    """The fraction of the sampled successes that are given another task's instruction. They are
    labelled with zero progress, and as not done."""
    failures: _Share = 0.35
    """The fraction of a task's samples that come from failed episodes, if it has any."""
    focus: _Share = 0.8
    """The fraction of the samples that come from the requested tasks, if there are others too."""


@checked("judging")
@dataclass(frozen=True)
class Judging:
    """Sets how a reward model (`critic`) is trained and used."""

    steps: Annotated[int, between(0, 10**9)] = 800
    """The number of training steps for each task that the command asks for."""
    batch_size: Annotated[int, between(1, 4096)] = 16
    """The number of episodes per batch. Five frames are sampled from each episode."""
    learning_rate: Annotated[float, between(0, 1)] = 0.003
    weight_decay: Annotated[float, between(0, 100)] = 0.1
    augment: Augment = field(default_factory=Augment)
    pairs: Pairing = field(default_factory=Pairing)
    sure: Annotated[float, between(0.001, 0.999)] = 0.8
    """A task counts as done when the probability of success stays above this threshold."""
    hold_s: Annotated[float, between(0, 60)] = 0.5
    """The probability must stay above `sure` for this many seconds."""
    least_successes: Annotated[int, between(2, 10**6)] = 5
    """The model learns a task only if the task has at least this many successes."""
    most_episodes: Annotated[int, between(2, 10**6)] = 200
    """Training uses at most this many of a task's newest successes, and as many of its failures."""
    least_margin: Annotated[float, between(-1, 1)] = 0.4
    """The minimum for the true positive rate minus the false positive rate, in validation. A model
    that scores less on a task does not judge that task."""
    least_value_order: Annotated[float, between(-1, 1)] = 0.6
    """The minimum rank correlation between the estimated progress and time, in validation. A model
    that scores less on a task does not judge that task."""

    def __post_init__(self) -> None:
        if self.most_episodes < self.least_successes:
            raise InputError("judging.most_episodes must be at least judging.least_successes.")

    @property
    def rule(self) -> dict[str, float]:
        """The settings that decide when a task counts as done."""
        return {"sure": self.sure, "hold_s": self.hold_s}
