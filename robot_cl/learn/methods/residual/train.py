"""Trains and stores a version that is a frozen policy with a residual. This loads torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robot_cl.core import InputError
from robot_cl.core.settings import checked
from robot_cl.learn.abilities import learning_rate_of
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.features import FrozenFeatures, decision_steps, frozen_features, view_for
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import load_network
from robot_cl.learn.loop import Loop
from robot_cl.learn.method import Method
from robot_cl.learn.methods.residual import plasticity
from robot_cl.learn.methods.residual.policy import Residual
from robot_cl.learn.methods.residual.rlpd import Rlpd, Tracking, Transitions
from robot_cl.learn.plan import Plan
from robot_cl.learn.run import training_run
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.store import Episode
from robot_cl.workspace import Version, Workspace

_FIRST_ROUND: dict[str, Any] = {"instructions": [], "active_shares": [], "transitions": 0}


@checked("method")
@dataclass(frozen=True)
class ResidualMethod(Method):
    """Leaves the policy frozen, and trains a correction to its chunks. It is an `OwnTrainer`."""

    residual: Rlpd = field(default_factory=Rlpd)

    def train(self, workspace: Workspace, plan: Plan, hardware: Hardware, cores: int) -> Version:
        """Continues the parent's residual, if it has one. The replay ratio decides the steps."""
        parent, versions = plan.parent, workspace.versions
        if parent is None or plan.task not in parent.tasks or hardware.group.size > 1:
            raise InputError(
                f"method=residual corrects a version that knows {plan.task}, in one process. First "
                f"run `robot-cl learn task={plan.task}`."
            )
        earlier = parent.residual or _FIRST_ROUND
        instructions = sorted({*earlier["instructions"], plan.tasks[plan.task]})
        episodes = _episodes(plan, instructions)
        inputs = {
            "names": [plan.name, parent.fingerprint],
            "settings": plan.settings,
            "labels": [(e.id, e.labels.outcome, e.labels.judged) for e in episodes],
            "code": code_of(plan.method, plan.policy),
        }
        seed, hint = plan.schedule.seed, "Lower train.batch_size or method.residual.width."
        with training_run(workspace, hardware, seed=seed, threads=cores, memory_hint=hint) as run:
            if not run.claim(inputs, plan.name):
                return run.version
            policy = load_network(versions, parent).to(hardware.device)
            selections = [
                Selection(e, "executed", e.usable_steps("executed")[:: decision_steps(e.spec)])
                for e in episodes
            ]
            views = _features(workspace, plan, policy, selections, hardware)
            residual = _new_residual(self.residual, plan, views[0])
            frozen: list[bytes | Path] = list(versions.frozen_files(parent.name))
            if parent.residual:
                new, residual = residual, Residual.restore(versions.weights(parent.name))
                plasticity.shrink_and_perturb(residual, new, earlier["dormant_ratio"])
            else:
                frozen.append(versions.weights(parent.name))
            data = Transitions(residual.to(hardware.device), self.residual, selections, views)
            state = self._fit(residual, data, plan, earlier, hardware, run.checkpoint())

            config = parent.config | plan.settings | {"practised": list(plan.practised)}
            config["residual"] = state | {"instructions": instructions}
            record = plan.record(policy, run.fingerprint, config)
            weights = safetensors.torch.save(residual.cpu().state_dict())
            return run.store(replace(record, episodes=[e.id for e in episodes]), weights, frozen)

    def _fit(
        self,
        residual: Residual,
        data: Transitions,
        plan: Plan,
        earlier: dict[str, Any],
        hardware: Hardware,
        checkpoint: Path,
    ) -> dict[str, Any]:
        """Trains the residual, and returns what the next round and the actors need to know."""
        states, actions = data.states[0], data.actions[0]
        ratio = self.residual.replay_ratio(earlier["active_shares"])
        steps = round(ratio * max(len(states) - earlier["transitions"], 0))
        update = Tracking(residual, learning_rate_of(self.update) or 3e-4)
        schedule = replace(plan.schedule, steps=steps, minutes=None)
        Loop(residual, data, update, schedule, hardware).run(checkpoint, plan.task, "residual")
        dormant = plasticity.dormant_ratio(residual.actor, states)
        active = plasticity.active_share(residual, states[-4096:], actions[-4096:])
        return {
            "transitions": len(states),
            "steps": steps,
            "replay_ratio": ratio,
            "active_shares": [*earlier["active_shares"], active],
            "dormant_ratio": dormant,
            "exploration": self.residual.reach * max(plasticity.exploration_scale(dormant), 0.5),
        }


def _episodes(plan: Plan, instructions: list[str]) -> list[Episode]:
    shown = [e for e in plan.episodes if e.is_usable_demo and e.usable.get("executed")]
    episodes = [e for e in (*shown, *plan.experience) if e.labels.instruction in instructions]
    if not episodes:
        raise InputError(f"The episodes of {plan.task} have no executed actions to learn from.")
    return sorted(episodes, key=lambda e: (e.labels.task, e.origin.number, e.origin.kind, e.id))


def _features(
    workspace: Workspace,
    plan: Plan,
    policy: TrainablePolicy,
    selections: list[Selection],
    hardware: Hardware,
) -> list[FrozenFeatures]:
    """Runs the frozen policy on every sample, once for each view. The first is not augmented."""
    augmentation = Augmentation(**vars(plan.schedule.augment))
    samples = view_for(policy, workspace.path, selections, plan.schedule.cache_gb)
    loader, rng = BatchLoader(samples, augmentation), np.random.default_rng(plan.schedule.seed)
    return [
        frozen_features(policy, loader, hardware.device, rng if view else None)
        for view in range(augmentation.views if augmentation else 1)
    ]


def _new_residual(settings: Rlpd, plan: Plan, seen: FrozenFeatures) -> Residual:
    states = torch.tensor(np.hstack(seen[:3]))
    residual = Residual(states.shape[1], seen.planned.shape[1], settings.width, settings.critics)
    residual.mean.copy_(states.mean(dim=0))
    residual.spread.copy_(states.std(dim=0, correction=0) + 1e-3)
    assert plan.spec.action is not None
    spans = torch.tensor([dimension.span for dimension in plan.spec.action.dimensions])
    residual.reach.copy_(settings.reach * spans)
    return residual
