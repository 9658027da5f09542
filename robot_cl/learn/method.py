"""A learning method: what to keep, what to draw, loss terms, an update rule and a structure.

A sampler, loss term or update rule may also have:

- `begin(training, carried)`, which is called first, while the policy is still its parent;
- `carry(training)`, which is called last. What it returns, tensors and JSON in dicts and lists, is
  stored with the version, and is the next training's `carried`. Otherwise that is None;
- `state_dict()` and `load_state_dict(state)`, for what must survive an interruption.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, cast

import numpy as np

from robot_cl.core import Floats, InputError
from robot_cl.core.settings import between, checked
from robot_cl.learn.abilities import Carries
from robot_cl.learn.context import Draw, Training
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import Keeper
from robot_cl.learn.methods.corrections import Corrections
from robot_cl.learn.methods.history import Past
from robot_cl.learn.methods.losses import LossTerm
from robot_cl.learn.methods.optimizers import Descent, UpdateRule
from robot_cl.learn.methods.samplers import Sampler
from robot_cl.learn.methods.self_imitation import Experience
from robot_cl.learn.methods.structures import Shared, Structure

__all__ = [
    "Descent",
    "Draw",
    "Keeper",
    "LossTerm",
    "Past",
    "Sampler",
    "Selection",
    "Training",
    "UpdateRule",
]


@checked("method")
@dataclass(frozen=True)
class Method:
    """The parts and settings of a continual-learning method, which the trainer calls."""

    keeper: Keeper
    sampler: Sampler
    losses: Mapping[str, LossTerm]
    update: UpdateRule
    structure: Structure = field(default_factory=Shared)
    from_scratch: bool = False
    """Whether to start from new weights, and so spend one task's steps on every task."""
    distil: Annotated[float, between(0, 100)] = 0.0
    """The number of distilled samples per new sample, which make up for dropped frames.

    They are the new task's own observations, with an earlier instruction and the parent's actions.
    """
    corrections: Corrections = field(default_factory=Corrections)
    experience: Experience = field(default_factory=Experience)
    practises: bool = False
    """Whether the new task's labelled rollouts are learned from, now and when it is replayed."""
    dual: bool = False
    """Whether a new policy learns the new task first, so that this one can clone it."""

    def __post_init__(self) -> None:
        needs = {"keeper": "keep", "sampler": "draw", "update": "apply", "structure": "applied"}
        parts = [(key, getattr(self, key), need) for key, need in needs.items()]
        parts += [(f"losses.{key}", term, "__call__") for key, term in self.losses.items()]
        for key, part, need in parts:
            if not hasattr(part, need):
                raise InputError(
                    f"method.{key} needs a `_target_` that names a class with {need}()."
                )

    def parts_with[T](self, ability: Callable[..., T]) -> dict[str, T]:
        """Returns the parts that have this ability, by their config key and class name."""
        parts = {"sampler": self.sampler, "update": self.update, **self.losses}
        kind = cast(type[T], ability)  # mypy does not let a protocol be passed as a `type`.
        return {f"{k}/{type(p).__name__}": p for k, p in parts.items() if isinstance(p, kind)}

    @property
    def follows_weights(self) -> bool:
        """Whether it may remember something about single weights from task to task."""
        return bool(self.parts_with(Carries)) or not isinstance(self.structure, Shared)

    def emphasis(
        self, selections: Sequence[Selection], updates: Mapping[str | None, int]
    ) -> tuple[Floats, Floats]:
        """Returns how often to draw each of one task's samples, and the weight of its loss."""
        own = np.repeat([s.weights is not None for s in selections], [len(s) for s in selections])
        draws, losses = np.zeros(len(own)), np.ones(len(own))
        if taught := [s for s in selections if s.weights is None]:
            draws[~own], losses[~own] = self.corrections.emphasis(taught, updates)
        if own.any():
            weights = [s.weights[s.steps()] for s in selections if s.weights is not None]
            draws[own] = self.experience.beside(np.concatenate(weights), draws.sum())
        return draws, losses
