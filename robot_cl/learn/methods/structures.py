"""Structures, which decide the weights that a task may change and those that it has to itself."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from robot_cl.core import InputError
from robot_cl.learn.context import Training
from robot_cl.learn.data.features import all_features_of
from robot_cl.learn.methods.experts import Experts, fit_selector, tensors_of

_SELECTOR_SAMPLES = 512
"""The selector is fitted to at most this many samples of each task and expert."""


class Structure(Protocol):
    def applied(
        self, training: Training, inherited: Experts | None
    ) -> contextlib.AbstractContextManager[Experts | None]:
        """Rewires the policy for a training, and leaves it with the shared weights afterwards.

        It yields the experts, if there are any. They are complete only after the block has ended.
        """

    def focus(self, training: Training, step: int) -> Training:
        """Prepares a step, and returns the training with only the samples that it may draw."""


class Shared:
    """One set of weights serves every task."""

    def applied(
        self, training: Training, inherited: Experts | None
    ) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def focus(self, training: Training, step: int) -> Training:
        return training


class Separate:
    """Trains the shared weights on the first task, and later only experts' changes to them.

    A selector learns from the kept frames to tell the experts apart.
    """

    kind: str

    def assign(self, training: Training, experts: Experts) -> Callable[[int], int]:
        """Adds any new experts, and returns which expert each of the view's episodes is for."""
        raise NotImplementedError

    def change(self, shared: Tensor, earlier: Tensor | list[Tensor] | None) -> "Change":
        """Returns the trainable form of one of an expert's tensors."""
        return FullCopy(shared if earlier is None else cast("Tensor", earlier).to(shared.device))

    @contextlib.contextmanager
    def applied(self, training: Training, inherited: Experts | None) -> Iterator[Experts]:
        is_first = training.past.learner is None
        experts = inherited or Experts(self.kind, [] if is_first else [{}])
        if experts.kind != self.kind:
            raise InputError(f"The parent has experts of method={experts.kind}. Use that method.")
        if lost := [task for task in training.past.tasks if task not in training.pools]:
            raise InputError(
                f"The selector needs some frames of every task, and none of {lost[0]} is kept. "
                "Raise memory=."
            )
        expert_of = self.assign(training, experts)
        self._by_expert = {
            expert: _narrowed(training, expert_of, expert)
            for expert in sorted({*map(expert_of, training.new.members.tolist())})
        }
        self._active = [min(self._by_expert)]
        weights, buffers = training.weights(), cpu_copies(buffers_of(training))
        make = Separate.change if is_first else type(self).change
        choices = {
            name: _Choice(
                {e: make(self, weight, experts.changes[e].get(name)) for e in self._by_expert},
                self._active,
            )
            for name, weight in weights.items()
        }
        with rewired(training, choices, keep=is_first):
            yield experts
            self._active[0] = min(self._by_expert)
        now = buffers_of(training)
        moved = {name: x for name, x in cpu_copies(now).items() if not x.equal(buffers[name])}
        for expert in self._by_expert:
            own = {name: choice.changes[str(expert)].stored() for name, choice in choices.items()}  # type: ignore[operator]
            experts.changes[expert] = {} if is_first and expert == self._active[0] else own | moved
        if not is_first:
            for name in moved:
                now[name].copy_(buffers[name])
        experts.newest = max(self._by_expert, key=lambda expert: len(self._by_expert[expert].new))
        experts.selector = _selector(training, expert_of, len(experts.changes))

    def focus(self, training: Training, step: int) -> Training:
        """Activates a random expert, in proportion to its number of new samples."""
        sizes = np.array([len(each.new) for each in self._by_expert.values()])
        rng = np.random.default_rng([training.schedule.seed, step, 1])
        self._active[0] = int(rng.choice([*self._by_expert], p=sizes / sizes.sum()))
        return self._by_expert[self._active[0]]


class Change(nn.Module):
    """Maps a shared tensor to an expert's."""

    def stored(self) -> Tensor | list[Tensor]:
        tensors = [each.detach().cpu().clone() for each in self.parameters()]
        return tensors if len(tensors) > 1 else tensors[0]


class FullCopy(Change):
    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.own = nn.Parameter(start.detach().clone())

    def forward(self, shared: Tensor) -> Tensor:
        return self.own.view_as(shared)


class _Choice(nn.Module):
    def __init__(self, changes: Mapping[int, Change], active: list[int]) -> None:
        super().__init__()
        self.changes = nn.ModuleDict({str(expert): each for expert, each in changes.items()})
        self._active = active

    def forward(self, shared: Tensor) -> Tensor:
        changed: Tensor = self.changes[str(self._active[0])](shared)
        return changed


@contextlib.contextmanager
def rewired(training: Training, through: Mapping[str, nn.Module], keep: bool) -> Iterator[None]:
    """Freezes these weights, and has the network read each through a module that trains instead.

    Args:
        keep: Whether the weights afterwards hold the values that the network last read.
    """
    root, tensors = cast("nn.Module", training.policy), tensors_of(training.policy)
    by_identity = {id(tensors[name]): module for name, module in through.items()}
    places = {}  # A tied weight is in several places.
    for name, tensor in tensors.items():
        if id(tensor) in by_identity:
            path, _, key = name.rpartition(".")
            places[root.get_submodule(path), key] = by_identity[id(tensor)]
    for name in through:
        tensors[name].requires_grad_(False)
    for (owner, key), module in places.items():
        parametrize.register_parametrization(owner, key, module, unsafe=True)
    try:
        yield
    finally:
        for owner, key in places:
            parametrize.remove_parametrizations(owner, key, leave_parametrized=False)
        for name, module in through.items():
            if keep:
                tensors[name].copy_(module(tensors[name]).detach())
            tensors[name].requires_grad_(True)


def _narrowed(training: Training, expert_of: Callable[[int], int], expert: int) -> Training:
    pools = {t: pool.only(lambda m: expert_of(m) == expert) for t, pool in training.pools.items()}
    return replace(training, pools={task: pool for task, pool in pools.items() if len(pool)})


def _selector(training: Training, expert_of: Callable[[int], int], count: int) -> Tensor:
    rng, features, labels = np.random.default_rng(0), [], []
    with training.testing():
        for expert in range(count):
            for pool in _narrowed(training, expert_of, expert).pools.values():
                for rows in training.in_parts(rng.permutation(pool.rows())[:_SELECTOR_SAMPLES]):
                    features.append(all_features_of(training.policy, training.batch(rows)))
                    labels += [expert] * len(rows)
    return fit_selector(torch.cat(features), torch.tensor(labels), count)


def buffers_of(training: Training) -> dict[str, Tensor]:
    """Returns the buffers that training may change, such as a batch norm's statistics."""
    saved = training.policy.state_dict()
    return {n: b for n, b in cast("nn.Module", training.policy).named_buffers() if n in saved}


def cpu_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
