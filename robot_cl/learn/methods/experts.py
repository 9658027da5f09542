"""Several policies in one version: shared weights, each expert's changes, and a selector."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn

from robot_cl.core import Chunk, Request
from robot_cl.learn.data.features import all_features_of, batch_of
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.learn.weights import unpacked
from robot_cl.workspace.versions import Version, VersionStore

EXPERTS = "experts"
"""The key of a structure's `Experts` in what a method carries."""
_MAX_ROBOTS = 10_000
_log = logging.getLogger(__name__)


@dataclass
class Experts:
    """The experts of a version, as plain data that is stored with it."""

    kind: str
    """The name of the structure that trained them."""
    changes: list[dict[str, Any]] = field(default_factory=list)
    """For each expert, by name: a tensor that replaces the shared one, or two factors to add."""
    owners: dict[str, Tensor] = field(default_factory=dict)
    """The first expert that uses each value of a shared tensor. Earlier ones see zero."""
    assigned: dict[str, int] = field(default_factory=dict)
    """The expert of each instruction, task or episode, depending on the structure."""
    newest: int = 0
    """The expert that learned most of the version's own task."""
    selector: Tensor | None = None
    """Scores the experts from the shared policy's features. Without it, the instruction decides."""
    losses: list[list[float]] = field(default_factory=list)
    """Each expert's recent losses on its own episodes."""


def load_experts(versions: VersionStore, version: Version) -> Experts:
    return Experts(**unpacked(versions.weights(version.name), version.name)[1][EXPERTS])


class ExpertSwitch:
    """Puts one expert's weights into a policy at a time."""

    def __init__(self, policy: TrainablePolicy, experts: Experts, also: Sequence[str] = ()) -> None:
        """`also` names further tensors that `choose` resets."""
        self._experts, self._live = experts, tensors_of(policy)
        names = {*itertools.chain(also, experts.owners, *experts.changes)}
        self._shared = {name: self._live[name].detach().clone() for name in names}

    @torch.no_grad()
    def choose(self, expert: int | None) -> None:
        """Loads an expert's weights. None loads the shared weights."""
        shared, weights = self._shared, dict(self._shared)
        if expert is not None:
            for name, owners in self._experts.owners.items():
                weights[name] = shared[name] * (owners.to(shared[name].device) <= expert)
            for name, change in self._experts.changes[expert].items():
                if isinstance(change, list):
                    base = shared[name]
                    change = base + (change[0] @ change[1]).view_as(base).to(base)
                weights[name] = change
        for name, value in weights.items():
            self._live[name].copy_(value)


class Routed:
    """A `Policy` that picks an expert at an episode's first request, and stays with it."""

    def __init__(self, policy: TrainablePolicy, experts: Experts) -> None:
        self.spec = policy.spec
        self._policy, self._experts = policy, experts
        self._switch = ExpertSwitch(policy, experts)
        self._active: int | None = None
        self._picked: dict[str, tuple[tuple[str, str], int]] = {}

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        picks, chunks = [self._pick(request) for request in requests], dict[int, Chunk]()
        for expert in set(picks):
            places = [place for place, pick in enumerate(picks) if pick == expert]
            self._activate(expert)
            answers = self._policy.infer([requests[place] for place in places])
            chunks.update(zip(places, answers, strict=True))
        return [chunks[place] for place in range(len(requests))]

    def _pick(self, request: Request) -> int:
        episode = request.episode_id, request.instruction
        known = self._picked.pop(request.robot_id, None)
        expert = known[1] if known and known[0] == episode else self._select(request)
        self._picked[request.robot_id] = episode, expert
        if len(self._picked) > _MAX_ROBOTS:
            del self._picked[next(iter(self._picked))]
        return expert

    def _select(self, request: Request) -> int:
        experts = self._experts
        if experts.selector is None:
            if request.instruction not in experts.assigned:
                _log.info("No expert learned %r, so the newest acts.", request.instruction)
            return experts.assigned.get(request.instruction, len(experts.changes) - 1)
        self._activate(None)
        features = all_features_of(self._policy, batch_of(self._policy, [request]))
        return int((_with_bias(features) @ experts.selector).argmax())

    def _activate(self, expert: int | None) -> None:
        if expert != self._active:
            self._switch.choose(expert)
            self._active = expert


def fit_selector(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """Fits (F + 1, count) class-balanced ridge weights to (N, F) features and (N,) labels."""
    inputs = _with_bias(features).double()
    shares = (1 / labels.bincount()[labels])[:, None]
    penalty = 1e-3 * inputs.var(dim=0, correction=0) + 1e-6
    gram = inputs.T @ (shares * inputs) + penalty.diag()
    wanted = nn.functional.one_hot(labels, count).double()
    selector: Tensor = torch.linalg.solve(gram, inputs.T @ (shares * wanted)).float()
    return selector


def tensors_of(policy: TrainablePolicy) -> dict[str, Tensor]:
    module = cast("nn.Module", policy)
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers())


def _with_bias(features: Tensor) -> Tensor:
    return torch.cat([features, torch.ones(len(features), 1)], dim=1)
