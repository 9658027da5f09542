"""Structures: which weights a task may change, and which it gets to itself."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from robot_cl.core import InputError, check_count, check_range
from robot_cl.learn.context import Training
from robot_cl.learn.data.features import all_features_of
from robot_cl.learn.methods.experts import FREE, Experts, fit_selector, tensors_of

_SELECTOR_SAMPLES = 512
"""The most of one task and expert."""


class Structure(Protocol):
    def applied(
        self, training: Training, inherited: Experts | None
    ) -> contextlib.AbstractContextManager[Experts | None]:
        """Rewires the policy for a training. On leaving, it has the shared weights.

        Yields the experts, if any, which are complete once it has been left.
        """

    def focus(self, training: Training, step: int) -> Training:
        """Gets ready for a step, and returns the training with the samples that it may draw."""


class Shared:
    """One set of weights serves every task."""

    def applied(
        self, training: Training, inherited: Experts | None
    ) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def focus(self, training: Training, step: int) -> Training:
        return training


@dataclass
class PackNet:
    """Mallya and Lazebnik, 2018: a task claims some of each matrix's free weights, for good.

    Each task has its own copy of all else, such as biases.

    Args:
        prune: The share of the free weights, the smallest, that it gives up again.
        retrain: The share of the steps that come after that.
    """

    prune: float = 0.75
    retrain: float = 0.5

    def __post_init__(self) -> None:
        check_range("method.structure.prune", self.prune, 0, 1)
        check_range("method.structure.retrain", self.retrain, 0.01, 1)

    @contextlib.contextmanager
    def applied(self, training: Training, inherited: Experts | None) -> Iterator[Experts]:
        experts = inherited or Experts("packnet")
        if experts.kind != "packnet" or (inherited is None and training.past.learner):
            raise InputError(
                "PackNet needs weights that earlier tasks have left free. Use it from the first "
                "task on, or choose another method."
            )
        own, weights = len(experts.changes), training.weights()
        self._masks = {}
        for name, weight in weights.items():
            if weight.ndim > 1:
                owners = experts.owners.get(name, torch.full(weight.shape, FREE, dtype=torch.int16))
                experts.owners[name] = owners
                self._masks[name] = _Masked(weight, owners == FREE)
        if experts.owners.keys() - weights.keys():
            raise InputError("With PackNet, every task must train the same weights. Keep tune=.")
        with _rewired(training, self._masks, keep=True):
            yield experts
        for name, mask in self._masks.items():
            experts.owners[name][mask.trained.cpu()] = own
        rest = {name: weight for name, weight in weights.items() if name not in self._masks}
        experts.changes.append(_copied(rest | _buffers(training)))
        view, experts.newest = training.feed.view, own
        for member in training.new.members:
            experts.assigned[view.selections[member].episode.labels.instruction] = own

    def focus(self, training: Training, step: int) -> Training:
        if step >= int((1 - self.retrain) * training.schedule.steps):
            for mask in self._masks.values():
                mask.prune(self.prune)
        return training


class Separate:
    """Leaves the shared weights as the first task made them, and trains experts' changes to them.

    A selector learns from the kept frames to tell the experts apart.
    """

    kind: str

    def assign(self, training: Training, experts: Experts) -> Callable[[int], int]:
        """Adds any new experts, and returns which expert each of the view's episodes is for."""
        raise NotImplementedError

    def change(self, shared: Tensor, earlier: Tensor | list[Tensor] | None) -> "_Change":
        """Returns the trainable form of one of an expert's tensors."""
        return _Whole(shared if earlier is None else cast("Tensor", earlier).to(shared.device))

    @contextlib.contextmanager
    def applied(self, training: Training, inherited: Experts | None) -> Iterator[Experts]:
        is_first = training.past.learner is None
        experts = inherited or Experts(self.kind, [] if is_first else [{}])
        if experts.kind != self.kind:
            raise InputError(f"The parent's experts are {experts.kind}'s. Go on with that method.")
        if lost := [task for task in training.past.tasks if task not in training.pools]:
            raise InputError(
                f"The selector needs some frames of every task, and none of {lost[0]} is kept. "
                "Raise memory=."
            )
        expert_of = self.assign(training, experts)
        self._each = {
            expert: _narrowed(training, expert_of, expert)
            for expert in sorted({*map(expert_of, training.new.members.tolist())})
        }
        self._active = [min(self._each)]
        weights, buffers = training.weights(), _copied(_buffers(training))
        make = Separate.change if is_first else type(self).change
        choices = {
            name: _Choice(
                {e: make(self, weight, experts.changes[e].get(name)) for e in self._each},
                self._active,
            )
            for name, weight in weights.items()
        }
        with _rewired(training, choices, keep=is_first):
            yield experts
            self._active[0] = min(self._each)
        now = _buffers(training)
        moved = _copied(
            {name: now[name] for name in now if not now[name].cpu().equal(buffers[name])}
        )
        for expert in self._each:
            own = {name: choice.changes[str(expert)].stored() for name, choice in choices.items()}  # type: ignore[operator]
            experts.changes[expert] = {} if is_first and expert == self._active[0] else own | moved
        for name in () if is_first else moved:
            now[name].copy_(buffers[name])
        experts.newest = max(self._each, key=lambda expert: len(self._each[expert].new))
        experts.selector = _selector(training, expert_of, len(experts.changes))

    def focus(self, training: Training, step: int) -> Training:
        """Experts take turns at random, by how much each has to learn."""
        sizes = np.array([len(each.new) for each in self._each.values()])
        rng = np.random.default_rng([training.schedule.seed, step, 1])
        self._active[0] = int(rng.choice([*self._each], p=sizes / sizes.sum()))
        return self._each[self._active[0]]


@dataclass
class Adapters(Separate):
    """ConPET (Song et al., 2023): each task adds a product of low rank to every matrix."""

    rank: int = 16
    kind = "conpet"

    def __post_init__(self) -> None:
        check_count("method.structure.rank", self.rank, 1, 4096)

    def assign(self, training: Training, experts: Experts) -> Callable[[int], int]:
        if not experts.assigned.get(training.task):  # The first expert is the shared policy.
            experts.assigned[training.task] = len(experts.changes)
            experts.changes.append({})
        selections = training.feed.view.selections
        return lambda member: experts.assigned.get(selections[member].episode.labels.task, 0)

    def change(self, shared: Tensor, earlier: Tensor | list[Tensor] | None) -> "_Change":
        if shared.ndim < 2:
            return super().change(shared, earlier)
        outputs, inputs = shared.flatten(1).shape
        rank = min(self.rank, outputs, inputs)
        up, down = earlier or (torch.zeros(outputs, rank), torch.randn(rank, inputs) / inputs**0.5)
        return _LowRank(up.to(shared), down.to(shared))


class _Change(nn.Module):
    def stored(self) -> Tensor | list[Tensor]:
        tensors = [each.detach().cpu().clone() for each in self.parameters()]
        return tensors if len(tensors) > 1 else tensors[0]


class _Whole(_Change):
    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.own = nn.Parameter(start.detach().clone())

    def forward(self, shared: Tensor) -> Tensor:
        return self.own.view_as(shared)


class _LowRank(_Change):
    def __init__(self, up: Tensor, down: Tensor) -> None:
        super().__init__()
        self.up, self.down = nn.Parameter(up.clone()), nn.Parameter(down.clone())

    def forward(self, shared: Tensor) -> Tensor:
        return shared + (self.up @ self.down).view_as(shared).to(shared.dtype)


class _Choice(nn.Module):
    def __init__(self, changes: Mapping[int, _Change], active: list[int]) -> None:
        super().__init__()
        self.changes = nn.ModuleDict({str(expert): each for expert, each in changes.items()})
        self._active = active

    def forward(self, shared: Tensor) -> Tensor:
        changed: Tensor = self.changes[str(self._active[0])](shared)
        return changed


class _Masked(_Whole):
    """No optimiser can move a value that is not trained, as the network never reads its copy."""

    trained: Tensor
    pruned: Tensor

    def __init__(self, start: Tensor, trained: Tensor) -> None:
        super().__init__(start)
        self.register_buffer("trained", trained.to(start.device))
        self.register_buffer("pruned", torch.zeros_like(self.trained))

    def forward(self, shared: Tensor) -> Tensor:
        return torch.where(self.trained, self.own, shared * ~self.pruned)

    def prune(self, share: float) -> None:
        """Only the first call prunes."""
        if self.pruned.any():
            return
        sizes = self.own.detach().abs().masked_fill(~self.trained, torch.inf).flatten()
        self.pruned.view(-1)[sizes.argsort()[: int(share * self.trained.sum())]] = True
        self.trained &= ~self.pruned


@contextlib.contextmanager
def _rewired(training: Training, through: Mapping[str, nn.Module], keep: bool) -> Iterator[None]:
    """Freezes these weights, and has the network read each through a module that trains instead.

    Args:
        keep: Whether they end as the network last read them.
    """
    root, tensors = cast("nn.Module", training.policy), tensors_of(training.policy)
    by_identity = {id(tensors[name]): module for name, module in through.items()}
    places = [  # A tied weight has several.
        (root.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2], by_identity[id(t)])
        for name, t in tensors.items()
        if id(t) in by_identity
    ]
    places = [*{(id(owner), key): (owner, key, module) for owner, key, module in places}.values()]
    for name in through:
        tensors[name].requires_grad_(False)
    for owner, key, module in places:
        parametrize.register_parametrization(owner, key, module, unsafe=True)
    try:
        yield
    finally:
        for owner, key, _ in places:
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


def _buffers(training: Training) -> dict[str, Tensor]:
    """Those that training may change, such as a batch norm's statistics."""
    saved = training.policy.state_dict()
    return {n: b for n, b in cast("nn.Module", training.policy).named_buffers() if n in saved}


def _copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
