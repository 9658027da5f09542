"""Trains and stores a version that is a frozen policy with a residual. This loads torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robot_cl.core import InputError
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.features import FrozenFeatures, decision_steps, glimpse, view_for
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import load_policy
from robot_cl.learn.loop import Loop
from robot_cl.learn.method import Method
from robot_cl.learn.methods.residual import plasticity
from robot_cl.learn.methods.residual.policy import Residual
from robot_cl.learn.methods.residual.rlpd import Rlpd, Tracking, Transitions
from robot_cl.learn.plan import Plan
from robot_cl.learn.run import checkpoint_of, finished, only_one, torch_settings
from robot_cl.learn.train import record_of
from robot_cl.workspace.versions import Version, fingerprint
from robot_cl.workspace.workspace import Workspace


def train_residual(workspace: Workspace, plan: Plan, hardware: Hardware, cores: int) -> Version:
    """Continues the parent's residual, if it has one. Its steps follow from the replay ratio."""
    method: Method = plan.method()
    settings, parent, versions = method.residual, plan.parent, workspace.versions
    assert settings is not None
    if parent is None or plan.task not in parent.tasks or hardware.team.size > 1:
        raise InputError(
            f"method=residual corrects a version that knows {plan.task}, in one process. First "
            f"run `robot-cl learn task={plan.task}`."
        )
    earlier = parent.residual or {"instructions": [], "active_shares": [], "transitions": 0}
    instructions = sorted({*earlier["instructions"], plan.tasks[plan.task]})
    taught = [e for e in plan.episodes if e.imitable and e.usable.get("executed")]
    episodes = [e for e in (*taught, *plan.experience) if e.labels.instruction in instructions]
    episodes.sort(key=lambda e: (e.labels.task, e.origin.number, e.origin.kind, e.id))
    if not episodes:
        raise InputError(f"The episodes of {plan.task} have no executed actions to learn from.")
    config = {"seed": plan.schedule.seed, "train": plan.schedule.recipe}
    config |= {"method": plan.method.settings}
    labels = [(e.id, e.labels.outcome, e.labels.judged) for e in episodes]
    code = code_of(plan.method, plan.policy)
    run = fingerprint({"names": [plan.name, parent.fingerprint], "of": [config, labels, code]})
    checkpoint = checkpoint_of(workspace, run)
    with only_one(checkpoint), torch_settings(plan.schedule.seed, cores):
        if version := finished(workspace, run):
            return version
        if plan.name is not None:
            versions.check_free(plan.name)
        policy = load_policy(versions, parent).to(hardware.device)
        selections = [
            Selection(e, "executed", e.usable_steps("executed")[:: decision_steps(e.spec)])
            for e in episodes
        ]
        augmentation = Augmentation(**plan.schedule.augment)
        steps = view_for(policy, workspace.path, selections, plan.schedule.cache_gb)
        feed = BatchLoader(steps, augmentation)
        rng = np.random.default_rng(plan.schedule.seed)
        views = [
            glimpse(policy, feed, hardware.device, rng if view else None)
            for view in range(augmentation.views if augmentation else 1)
        ]
        residual = _fresh(settings, plan, views[0])
        if parent.residual:
            fresh, residual = residual, Residual.restore(versions.weights(parent.name))
            plasticity.wake(residual, fresh, earlier["dormant_ratio"])
        transitions = Transitions(residual.to(hardware.device), settings, selections, views)
        facts = _train(residual, transitions, method, plan, earlier, hardware, checkpoint)

        config = parent.config | config | {"practised": [*plan.practised]}
        config["residual"] = facts | {"instructions": instructions}
        version = replace(record_of(plan, policy, run, config), episodes=[e.id for e in episodes])
        frozen: list[bytes | Path] = [*versions.frozen_files(parent.name)]
        if not parent.residual:
            frozen.append(versions.weights(parent.name))
        version = versions.add(version, safetensors.torch.save(residual.cpu().state_dict()), frozen)
        checkpoint.unlink(missing_ok=True)
        return version


def _fresh(settings: Rlpd, plan: Plan, seen: FrozenFeatures) -> Residual:
    states = torch.tensor(np.hstack(seen[:3]))
    residual = Residual(states.shape[1], seen.planned.shape[1], settings.width, settings.critics)
    residual.mean.copy_(states.mean(dim=0))
    residual.spread.copy_(states.std(dim=0, correction=0) + 1e-3)
    assert plan.spec.action is not None
    residual.reach.copy_(
        settings.reach * torch.tensor([d.span for d in plan.spec.action.dimensions])
    )
    return residual


def _train(
    residual: Residual,
    transitions: Transitions,
    method: Method,
    plan: Plan,
    earlier: dict[str, Any],
    hardware: Hardware,
    checkpoint: Path,
) -> dict[str, Any]:
    """Returns what the next round, and the actors, need to know of this one."""
    assert method.residual is not None
    states, actions = transitions.states[0], transitions.actions[0]
    ratio = method.residual.replay_ratio(earlier["active_shares"])
    steps = round(ratio * max(len(states) - earlier["transitions"], 0))
    update = Tracking(residual, getattr(method.update, "learning_rate", None) or 3e-4)
    schedule = replace(plan.schedule, steps=steps, minutes=None)
    loop = Loop(residual, transitions, update, schedule, hardware)
    loop.run(checkpoint, plan.task, "residual")
    dormant = plasticity.dormant_ratio(residual.actor, states)
    active = plasticity.active_share(residual, states[-4096:], actions[-4096:])
    return {
        "transitions": len(states),
        "steps": steps,
        "replay_ratio": ratio,
        "active_shares": [*earlier["active_shares"], active],
        "dormant_ratio": dormant,
        "exploration": method.residual.reach * max(plasticity.restlessness(dormant), 0.5),
    }
