"""Computes a frozen policy's features and actions on stored steps."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import Batch, Floats, InputError, Request, Spec
from robot_cl.core.abilities import history_of
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.trainable import Predicting, Pretrained, TrainablePolicy
from robot_cl.progress import progress_bar

DECISION_S = 0.2
"""The first this many seconds of a chunk are averaged into one action."""


class FrozenFeatures(NamedTuple):
    """Each step's (N, F) features, (N, J) joints, and (N, A) planned and stored actions."""

    features: Floats
    joints: Floats
    planned: Floats
    stored: Floats


def predicting(policy: TrainablePolicy) -> Predicting:
    if not isinstance(policy, Predicting):
        raise InputError("This method needs a policy with predict(). Use method=self_imitation.")
    return policy


def view_for(
    policy: TrainablePolicy, workspace: Path, chosen: Sequence[Selection], cache_gb: float
) -> ReplayView:
    history = history_of(policy)
    view = ReplayView(workspace, policy.spec, policy.resize, policy.horizon, *history, cache_gb)
    view.add(chosen)
    return view


def batch_of(policy: TrainablePolicy, requests: Sequence[Request]) -> Batch[Tensor]:
    """Turns inference requests into a training batch, whose targets are zero."""
    spec, device = policy.spec, next(policy.parameters()).device
    history, past_images = history_of(policy)

    def at(back: int, horizon: int) -> Batch[Tensor]:
        seen = [request.seen(back / spec.rate_hz) for request in requests]
        images = {
            name: policy.resize(name, np.stack([each.images[name] for each in seen]))
            for name in spec.camera_names
            if past_images or not back
        }
        shape = (len(seen), horizon, len(spec.action_names))
        return Batch(
            {name: torch.tensor(frames, device=device) for name, frames in images.items()},
            torch.tensor(np.array([each.joints for each in seen], np.float32), device=device),
            [request.instruction for request in requests],
            torch.zeros(shape, device=device),
            torch.ones(shape[:2], dtype=torch.bool, device=device),
        )

    past = [at(back, 1) for back in range(history - 1, 0, -1)]
    return replace(at(0, policy.horizon), past=past)


def decision_steps(spec: Spec) -> int:
    return max(round(DECISION_S * spec.rate_hz), 1)


def features_of(policy: TrainablePolicy, batch: Batch[Tensor]) -> Floats:
    """Returns the (B, F) features of the policy's last layer."""
    return _features(policy, batch)[-1].numpy()


def all_features_of(policy: TrainablePolicy, batch: Batch[Tensor]) -> Tensor:
    return torch.cat(_features(policy, batch), dim=1)


@torch.no_grad()
def _features(policy: TrainablePolicy, batch: Batch[Tensor]) -> list[Tensor]:
    """Returns each layer's (B, F) features, averaged over any tokens, with the targets hidden."""

    def blind(seen: Batch[Tensor]) -> Batch[Tensor]:
        targets, valid = torch.zeros_like(seen.targets), torch.ones_like(seen.valid)
        return replace(seen, targets=targets, valid=valid, past=[blind(x) for x in seen.past])

    found = policy.features(blind(batch)).values()
    return [x.float().reshape(len(x), -1, x.shape[-1]).mean(dim=1).cpu() for x in found]


def frozen_features(
    policy: TrainablePolicy,
    loader: BatchLoader,
    device: torch.device,
    rng: np.random.Generator | None = None,
) -> FrozenFeatures:
    """Runs the policy on every sample of the loader. With `rng`, the images are augmented."""
    steps, parts, total = decision_steps(policy.spec), [], len(loader.view)
    batch_size = 16 if isinstance(policy, Pretrained) else 128
    with progress_bar("Reading", total, "frames") as bar:
        for rows in itertools.batched(range(total), batch_size):
            batch = loader.batch(np.array(rows), device, rng)
            planned, stored = predicting(policy).predict(batch, 0), batch.targets.cpu()
            actions = (each[:, :steps].mean(dim=1).numpy() for each in (planned, stored))
            parts.append((features_of(policy, batch), batch.joints.cpu().numpy(), *actions))
            bar.update(len(rows))
    return FrozenFeatures(*map(np.concatenate, zip(*parts, strict=True)))
