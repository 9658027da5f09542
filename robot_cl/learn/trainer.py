"""Trains a policy by a method."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robot_cl.core import InputError
from robot_cl.learn.abilities import Begins, Carries, Resumes
from robot_cl.learn.context import Draw, Training
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loop import Loop, StepCallback
from robot_cl.learn.method import Method
from robot_cl.learn.methods.experts import EXPERTS, Experts
from robot_cl.store.episode import Rows

_log = logging.getLogger(__name__)


def train(
    training: Training,
    method: Method,
    *,
    inherited: Mapping[str, Any],
    updates: Mapping[str | None, int],
    checkpoint: Path,
    method_name: str,
    on_step: StepCallback,
) -> dict[str, Any]:
    """Trains the policy in place, and returns what the method carries to the next task.

    Args:
        inherited: What the method carried from the previous task.
        updates: The number of each version, which tells how old each correction is.
    """
    training.policy.to(training.hardware.device)
    objective = ByMethod(training, method, updates)
    for key in method.parts_with(Carries).keys() - inherited.keys():
        if training.past.learner is not None:
            _log.warning(
                "The parent version carries nothing for %s, so its state starts empty.", key
            )
    objective.begin(inherited)
    earlier = Experts(**inherited[EXPERTS]) if EXPERTS in inherited else None
    with method.structure.applied(training, earlier) as experts:
        Trainer(objective).run(checkpoint, training.task, method_name, on_step)
    carried = {key: part.carry(training) for key, part in method.parts_with(Carries).items()}
    return carried | ({EXPERTS: vars(experts)} if experts else {})


class ByMethod:
    """The `Objective` that a method's parts make up."""

    def __init__(
        self, training: Training, method: Method, updates: Mapping[str | None, int]
    ) -> None:
        self.training, self.method, self.focused = training, method, training
        self.terms: dict[str, torch.Tensor] = {}
        """The loss terms of the latest step."""
        self._without_effect: set[str] = set()
        view = training.feed.view
        self._loss_weights = np.ones(len(view), np.float32)
        self._earlier = np.ones(len(view), bool)
        self._earlier[training.new.rows()] = False
        for pool in training.pools.values():
            selections = [view.selections[member] for member in pool.members]
            if any(selection.kind != "demonstration" for selection in selections):
                draws, losses = method.emphasis(selections, updates)
                pool.weigh(draws)
                self._loss_weights[pool.rows()] = losses

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        rows = np.asarray(self.method.sampler.draw(self.focused, count, rng))
        fits = rows.shape == (count,) and rows.dtype.kind in "iu"
        if not fits or not 0 <= rows.min() <= rows.max() < len(self._earlier):
            raise InputError(f"method.sampler must return {count} sample numbers from the pools.")
        return rows

    def begin(self, inherited: Mapping[str, Any]) -> None:
        """Hands each of the method's parts what it carried from the parent, before any step."""
        for key, part in self.method.parts_with(Begins).items():
            part.begin(self.training, inherited.get(key))

    def loss(self, rows: Rows, hardware: Hardware, rng: np.random.Generator) -> torch.Tensor:
        earlier, weights = (
            torch.from_numpy(each[rows]).to(hardware.device)
            for each in (self._earlier, self._loss_weights)
        )
        draw = Draw(rows, self.training.batch(rows, rng), earlier, rng)
        with hardware.autocast():
            terms = [term(self.training, draw) for term in self.method.losses.values()]
        for name, term in zip(self.method.losses, terms, strict=True):
            if not isinstance(term, torch.Tensor) or term.shape not in ((), (1,), rows.shape):
                raise InputError(
                    f"method.losses.{name} must return a tensor: one loss, or one for each sample."
                )
            self.terms[name] = term.detach()
            if not term.requires_grad and name not in self._without_effect and term.any():
                self._without_effect.add(name)
                _log.warning("method.losses.%s has no gradient, so it trains nothing.", name)
        return torch.stack([(term * weights).mean() for term in terms]).sum()


class Trainer(Loop):
    """The training loop for a policy and a method."""

    def __init__(self, objective: ByMethod) -> None:
        training, self._by_method = objective.training, objective
        update = objective.method.update
        # Module's own `state_dict` would save whole networks, which `begin` builds again anyway.
        parts = {
            key: part
            for key, part in objective.method.parts_with(Resumes).items()
            if type(part).load_state_dict is not torch.nn.Module.load_state_dict
        }
        super().__init__(
            training.policy, objective, update, training.schedule, training.hardware, parts
        )

    def step(self, step: int) -> float:
        objective = self._by_method
        objective.focused = objective.method.structure.focus(objective.training, step)
        return super().step(step)

    def _broken_loss(self) -> str:
        broken = [name for name, term in self._by_method.terms.items() if not term.isfinite().all()]
        return f"The loss ({', '.join(broken)})" if broken else "The loss"
