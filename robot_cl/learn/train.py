"""Trains and stores a candidate version. Importing this loads torch."""

import contextlib
import dataclasses
import datetime
import gc
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from robot_cl.core import InputError
from robot_cl.core.protocols import history_of
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.context import Training
from robot_cl.learn.curves import Curves
from robot_cl.learn.data.drift import Drift, measure_drift
from robot_cl.learn.data.loader import prepared
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.sensors import name_unused
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.learn.distributed import ProcessGroup
from robot_cl.learn.hardware import Hardware, explained_memory_errors
from robot_cl.learn.loading import is_small, load_policy
from robot_cl.learn.method import Method
from robot_cl.learn.plan import Plan
from robot_cl.learn.pretrained import Pretrained
from robot_cl.learn.rehearsal import choose_samples, distil, past_of
from robot_cl.learn.run import (
    SMALL_THREADS,
    checkpoint_of,
    finished,
    only_one,
    torch_settings,
)
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.learn.trainer import train
from robot_cl.learn.weights import EXPERTS, packed, unpacked
from robot_cl.workspace.versions import CHECKPOINT, Version, fingerprint
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


def adopt_checkpoint(
    workspace: Workspace, plan: Plan, known: Sequence[str], team: ProcessGroup
) -> Plan:
    """Stores the plan's checkpoint as a version that knows these tasks, and makes it the parent.

    The gate can then compare with it, and `rollback` return to it.
    """
    if team.size > 1:
        raise InputError(
            "Take the checkpoint in with one process, by adding steps=0 gate=false. Then launch "
            "the training with parent= naming the checkpoint's version."
        )
    policy = _first_policy(plan)
    if not isinstance(policy, Pretrained) or not policy.is_normalized:
        raise InputError(
            "known= needs a checkpoint= that has been trained on this robot, and this start has "
            "no normalisation for it. Leave known= out."
        )
    view = ReplayView(workspace.path, policy.spec, policy.resize, policy.horizon, cache_gb=0)
    view.add([Selection(episode) for episode in plan.episodes if episode.usable.get("target")])
    policy.check_joints(torch.from_numpy(view.numbers()[0]))

    weights, frozen = packed(policy, ())
    digests = [hashlib.sha256(file).hexdigest() for file in (weights, *frozen)]  # type: ignore[arg-type]
    tasks = {task: plan.tasks[task] for task in known}
    run = fingerprint({"weights": digests, "tasks": tasks, "policy": plan.policy.name})
    if (version := finished(workspace, run)) is None:
        record = replace(
            record_of(plan, policy, run, {"seed": plan.schedule.seed, "method": {}}),
            name="",
            task=known[-1],
            tasks=tasks,
            method=CHECKPOINT,
        )
        version = workspace.versions.add(record, weights, frozen)
    _log.info("The checkpoint is version %s.", version.name)
    return replace(plan, parent=version, spec=version.spec)


def train_candidate(
    workspace: Workspace,
    plan: Plan,
    hardware: Hardware,
    cores: int,
    watch: Callable[[Training, int], Mapping[str, float]] = lambda training, done: {},
) -> Version | None:
    """Returns the version that `plan` describes, training it unless that has been done.

    Of several processes, only the leader returns it.

    Args:
        watch: Is called after each step. Its figures go on the curves.
    """
    method: Method = plan.method()
    if method.follows_weights and plan.schedule.tune == "lora":
        raise InputError(
            f"method={plan.method.name} follows single weights from task to task, and tune=lora "
            "makes new ones for each. Use tune=expert or tune=full."
        )
    if method.dual and plan.parent is not None and len(plan.tasks) > 1:
        plan = _with_expert(workspace, plan, hardware, cores)
    shares, minutes = len(plan.tasks) if method.from_scratch else 1, plan.schedule.minutes
    schedule = replace(
        plan.schedule, steps=plan.schedule.steps * shares, minutes=minutes and minutes * shares
    )
    plan, team = replace(plan, schedule=schedule), hardware.team
    parent = None if method.from_scratch else plan.parent
    threads = min(cores, SMALL_THREADS) if is_small(plan.policy.target) else cores
    mend = (
        f"Set train.accumulate={2 * schedule.accumulate} to take each batch in smaller parts, or "
        "lower train.batch_size. A LeRobot policy also needs less with train.checkpointing=true, "
        "and with tune=lora or tune=expert."
    )
    with torch_settings(schedule.seed, threads), explained_memory_errors(mend):
        if parent is None:
            policy = _first_policy(plan)
        else:
            resumed = replace(parent, settings=plan.policy.settings)
            policy = load_policy(workspace.versions, resumed, plan.policy)
        name_unused(plan.episodes, policy.spec)
        history, past_images = history_of(policy)
        past = past_of(workspace, plan, parent, history if past_images else 1, hardware.device)
        selections, teachers, dropped = choose_samples(
            workspace, plan, method, policy, parent, past
        )
        settings = {"seed": schedule.seed, "train": schedule.recipe, "method": plan.method.settings}
        team.check_agreed(run := _fingerprint(plan, settings, selections, policy))
        checkpoint = checkpoint_of(workspace, run)
        with only_one(checkpoint) if team.leads else contextlib.nullcontext():
            version = finished(workspace, run) if team.leads else None
            if name := team.leaders(version.name.encode() if version else b"").decode():
                _log.info("Version %s was trained in just this way, so it is reused.", name)
                return version
            if plan.name is not None:
                workspace.versions.check_free(plan.name)

            with prepared(
                workspace.path, policy, selections, schedule, hardware, parent is None
            ) as feed:
                drift = _drift(plan.task, policy, feed.view)
                if paused := feed.view.paused_share:
                    _log.info("%.0f%% of the steps are pauses, and are left out.", 100 * paused)
                if schedule.steps:
                    distil(workspace, plan, policy, feed, teachers, hardware)
                _log.info("Learning %s (%s) on %s.", plan.task, plan.method.name, hardware.device)
                pools = feed.view.pools(task_of)
                training = Training(
                    policy, plan.task, pools, feed, schedule, hardware, past, dropped
                )
                carried = _train(workspace, plan, method, training, checkpoint, watch)
            if not team.leads:
                return None

            kept = pools.keys() - {plan.task, *teachers}
            facts = {
                "train": schedule.recipe,  # With the steps that `minutes` came to.
                "frames": {task: len(pool) for task, pool in pools.items()},
                "memory_frames": past.history * sum(len(pools[t]) for t in kept),
                "distilled": teachers,
                "paused_share": round(paused, 4),
                "demonstration_s": plan.usual_s,
                "practised": [*plan.practised],
                "curves": curves_of(workspace.path, plan, checkpoint).name,
                "experts": len(carried[EXPERTS]["changes"]) if EXPERTS in carried else 0,
            }
            version = replace(
                record_of(plan, policy, run, settings | facts),
                episodes=list(dict.fromkeys(selection.episode.id for selection in selections)),
                drift=[dataclasses.asdict(joint) for joint in drift],
            )
            frozen = workspace.versions.frozen_files(parent.name) if parent else []
            version = workspace.versions.add(version, *packed(policy, frozen, carried))
            checkpoint.unlink(missing_ok=True)
            if hardware.device.type == "cuda":  # The gate's workers need its memory next.
                del training, feed, policy
                gc.collect()
                torch.cuda.empty_cache()
            return version


def _train(
    workspace: Workspace,
    plan: Plan,
    method: Method,
    training: Training,
    checkpoint: Path,
    watch: Callable[[Training, int], Mapping[str, float]],
) -> dict[str, Any]:
    """Returns what the method carries on."""
    inherited: dict[str, Any] = {}
    if (parent := plan.parent) is not None and not method.from_scratch:
        _, inherited = unpacked(workspace.versions.weights(parent.name), parent.name)
    folder = curves_of(workspace.path, plan, checkpoint)
    with Curves(folder, training.schedule, training.hardware.team.leads) as curves:

        def after(done: int, loss: float) -> None:
            curves.add(done, loss, watch(training, done))

        return train(training, method, inherited, plan.updates, checkpoint, plan.method.name, after)


def curves_of(workspace: Path, plan: Plan, checkpoint: Path) -> Path:
    """A version has no name until it is stored, unless it was given one."""
    unnamed = f"{plan.task}-{plan.method.name}-{checkpoint.stem[:8]}"
    return workspace / "curves" / (plan.name or unnamed)


def _with_expert(workspace: Workspace, plan: Plan, hardware: Hardware, cores: int) -> Plan:
    """Dual cloning: a fresh policy learns the new task alone, with no old one in its way."""
    if hardware.team.size > 1:
        raise InputError("Dual cloning trains in one process. Set method.dual=false.")
    alone = replace(
        plan,
        tasks={plan.task: plan.tasks[plan.task]},
        episodes=[e for e in plan.episodes if e.labels.task == plan.task],
        parent=None,
        name=None,
    )
    expert = train_candidate(workspace, alone, hardware, cores)
    assert expert is not None
    return replace(plan, expert=expert.name)


def _first_policy(plan: Plan) -> TrainablePolicy:
    policy: TrainablePolicy = plan.policy.call(plan.spec, **plan.policy.settings)
    return policy


def _fingerprint(
    plan: Plan, settings: dict[str, Any], selections: Sequence[Selection], policy: TrainablePolicy
) -> str:
    return fingerprint(
        {
            "names": [
                plan.name,
                plan.task,
                plan.policy.name,
                plan.parent and plan.parent.fingerprint,
            ],
            "configs": [settings, plan.policy.settings, plan.method.node],
            "code": code_of(plan.method, plan.policy),
            # A checkpoint's folder may hold other weights by now.
            "source": getattr(policy, "source_digest", None),
            "episodes": [
                (s.episode.id, s.episode.labels.task, s.episode.labels.instruction, len(s))
                for s in selections
            ],
            # A critic may have judged them anew.
            "weights": [float(s.weights.sum()) for s in selections if s.weights is not None],
        }
    )


def _drift(task: str, policy: TrainablePolicy, view: ReplayView) -> list[Drift]:
    joints, _ = view.numbers(view.pools(task_of)[task])
    drift = measure_drift(policy.spec.joint_names, joints, policy.normalization()["joints"])
    for warning in filter(None, (joint.warning for joint in drift)):
        _log.warning("%s: %s", task, warning)
    return drift


def record_of(plan: Plan, policy: TrainablePolicy, run: str, settings: dict[str, Any]) -> Version:
    return Version(
        name=plan.name or "",
        parent=plan.parent.name if plan.parent else None,
        created=datetime.datetime.now(datetime.UTC).isoformat(),
        task=plan.task,
        tasks=plan.tasks,
        episodes=[],
        spec=policy.spec,
        policy=plan.policy.name,
        settings=plan.policy.settings,
        normalization=policy.normalization(),
        method=plan.method.name,
        config=settings
        | {
            "memory_seed": plan.memory_seed,
            "instructions": plan.instructions,
            "understands": getattr(policy, "understands_language", False),
        },
        drift=[],
        fingerprint=run,
    )
