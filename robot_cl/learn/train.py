"""Trains and stores a candidate version. Importing this loads torch."""

import gc
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Protocol, runtime_checkable

import torch

from robot_cl.core import InputError
from robot_cl.learn.abilities import HasSource, is_small
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.context import Training
from robot_cl.learn.curves import Curves
from robot_cl.learn.data.drift import measure_drift
from robot_cl.learn.data.loader import prepared
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.sensors import name_unused
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import load_network
from robot_cl.learn.method import Method
from robot_cl.learn.methods import dual_cloning
from robot_cl.learn.methods.distillation import distil
from robot_cl.learn.methods.experts import EXPERTS
from robot_cl.learn.plan import Plan
from robot_cl.learn.run import SMALL_THREADS, TrainingRun, stored_version, training_run
from robot_cl.learn.trainable import Pretrained, TrainablePolicy
from robot_cl.learn.trainer import train
from robot_cl.learn.training_set import choose_samples
from robot_cl.learn.weights import packed, unpacked
from robot_cl.workspace.versions import CHECKPOINT, Version, fingerprint
from robot_cl.workspace.workspace import Workspace

Monitor = Callable[[Training, int], Mapping[str, float]]
"""Is called after each step with the number of steps done. It returns metrics for the curves."""

_log = logging.getLogger(__name__)


@runtime_checkable
class OwnTrainer(Protocol):
    """A method that trains something other than the policy, and stores the version itself."""

    def train(
        self, workspace: Workspace, plan: Plan, hardware: Hardware, cores: int
    ) -> Version: ...


def train_candidate(
    workspace: Workspace,
    plan: Plan,
    hardware: Hardware,
    cores: int,
    watch: Monitor = lambda training, done: {},
) -> Version | None:
    """Returns the version that `plan` describes, and trains it unless it is already stored.

    Of several processes, only the main one returns it. The others return None.
    """
    method: Method = plan.method()
    if isinstance(method, OwnTrainer):
        return method.train(workspace, plan, hardware, cores)
    if method.follows_weights and plan.schedule.tune == "lora":
        raise InputError(
            f"method={plan.method.name} follows single weights from task to task, and tune=lora "
            "makes new ones for each. Use tune=expert or tune=full."
        )
    if method.dual:
        plan = dual_cloning.with_teacher(
            plan, hardware, lambda alone: train_candidate(workspace, alone, hardware, cores)
        )
    if method.from_scratch:
        count, steps, minutes = len(plan.tasks), plan.schedule.steps, plan.schedule.minutes
        longer = replace(plan.schedule, steps=steps * count, minutes=minutes and minutes * count)
        plan = replace(plan, schedule=longer)
    threads = min(cores, SMALL_THREADS) if is_small(plan.policy.target) else cores
    hint = (
        f"Set train.accumulate={2 * plan.schedule.accumulate} to take each batch in smaller parts, "
        "or lower train.batch_size. A LeRobot policy also needs less with "
        "train.checkpointing=true, and with tune=lora or tune=expert."
    )
    seed = plan.schedule.seed
    with training_run(workspace, hardware, seed=seed, threads=threads, memory_hint=hint) as run:
        _train_and_store(workspace, plan, method, hardware, run, watch)
    if hardware.device.type == "cuda":  # The gate's workers need its memory next.
        del method
        gc.collect()
        torch.cuda.empty_cache()
    return run.version if hardware.group.is_main_process else None


def _train_and_store(
    workspace: Workspace,
    plan: Plan,
    method: Method,
    hardware: Hardware,
    run: TrainingRun,
    watch: Monitor,
) -> None:
    """Chooses the samples, trains on them and stores the version, unless it is stored."""
    parent, schedule, versions = plan.continues_from, plan.schedule, workspace.versions
    if parent is None:
        policy = _new_policy(plan)
    else:
        policy = load_network(versions, replace(parent, settings=plan.policy.settings), plan.policy)
    name_unused(plan.episodes, policy.spec)
    data = choose_samples(workspace, plan, method, policy, hardware.device)
    if not run.claim(_inputs(plan, policy, data.selections), plan.name):
        return
    # A version has no name until it is stored, unless the user gave it one.
    name = plan.name or f"{plan.task}-{plan.method.name}-{run.fingerprint[:8]}"
    is_main, is_new = hardware.group.is_main_process, parent is None
    with prepared(workspace.path, policy, data.selections, schedule, hardware, is_new) as feed:
        drift = _drift(plan.task, policy, feed.view)
        if paused := feed.view.paused_share:
            _log.info("%.0f%% of the steps are pauses, and are left out.", 100 * paused)
        if schedule.steps:
            distil(workspace, plan, policy, feed, data.teachers, hardware)
        _log.info("Learning %s (%s) on %s.", plan.task, plan.method.name, hardware.device)
        pools = feed.view.pools(task_of)
        training = Training(
            policy, plan.task, pools, feed, schedule, hardware, data.past, data.has_dropped
        )
        inherited = unpacked(versions.weights(parent.name), parent.name)[1] if parent else {}
        with Curves(workspace.path / "curves" / name, schedule, is_main) as curves:
            carried = train(
                training,
                method,
                inherited=inherited,
                updates=plan.updates,
                checkpoint=run.checkpoint(),
                method_name=plan.method.name,
                on_step=lambda done, loss: curves.add(done, loss, watch(training, done)),
            )
    if not is_main:
        return
    replayed = pools.keys() - {plan.task, *data.teachers}
    config = plan.settings | {  # The settings now have the steps that `minutes` came to.
        "frames": {task: len(pool) for task, pool in pools.items()},
        "memory_frames": data.past.history * sum(len(pools[task]) for task in replayed),
        "distilled": data.teachers,
        "paused_share": round(paused, 4),
        "demonstration_s": plan.usual_s,
        "practised": list(plan.practised),
        "curves": name,
        "experts": len(carried[EXPERTS]["changes"]) if EXPERTS in carried else 0,
    }
    episodes = list(dict.fromkeys(selection.episode.id for selection in data.selections))
    record = replace(plan.record(policy, run.fingerprint, config), episodes=episodes, drift=drift)
    frozen = versions.frozen_files(parent.name) if parent else []
    run.store(record, *packed(policy, frozen, carried))


def _inputs(plan: Plan, policy: TrainablePolicy, selections: Sequence[Selection]) -> dict[str, Any]:
    """Returns everything that decides the weights."""
    parent = plan.parent.fingerprint if plan.parent else None
    return {
        "names": [plan.name, plan.task, plan.policy.name, parent],
        "configs": [plan.settings, plan.policy.settings, plan.method.node],
        "code": code_of(plan.method, plan.policy),
        # A checkpoint's folder may hold other weights by now.
        "source": policy.source_digest if isinstance(policy, HasSource) else None,
        "episodes": [
            (s.episode.id, s.episode.labels.task, s.episode.labels.instruction, len(s))
            for s in selections
        ],
        # A reward model may have labelled the episodes again.
        "weights": [float(s.weights.sum()) for s in selections if s.weights is not None],
    }


def adopt_checkpoint(
    workspace: Workspace, plan: Plan, known: Sequence[str], hardware: Hardware
) -> Plan:
    """Stores the plan's checkpoint as a version that knows these tasks, and makes it the parent.

    The gate can then compare with it, and `rollback` can return to it. `known` holds the tasks'
    names or files.
    """
    for task in known:
        workspace.adopt(task)
    if hardware.group.size > 1:
        raise InputError(
            "known= works only in a single process. First run this command in one process with "
            "steps=0 gate=false. Then launch the training with parent= naming the checkpoint's "
            "version."
        )
    policy = _new_policy(plan)
    if not isinstance(policy, Pretrained) or not policy.is_normalized:
        raise InputError(
            "known= needs a checkpoint= that has been trained on this robot, but this policy has "
            "no normalisation statistics for it. Leave known= out."
        )
    view = ReplayView(workspace.path, policy.spec, policy.resize, policy.horizon, cache_gb=0)
    view.add([Selection(episode) for episode in plan.episodes if episode.usable.get("target")])
    policy.check_joints(torch.from_numpy(view.numbers()[0]))

    weights, frozen = packed(policy, ())
    digests = [hashlib.sha256(file).hexdigest() for file in (weights, *frozen)]  # type: ignore[arg-type]
    names = [workspace.task(task).name for task in known]
    tasks = {name: plan.tasks[name] for name in names}
    run = fingerprint({"weights": digests, "tasks": tasks, "policy": plan.policy.name})
    if (version := stored_version(workspace, run)) is None:
        record = plan.record(policy, run, {"seed": plan.schedule.seed, "method": {}})
        record = replace(record, name="", task=list(tasks)[-1], tasks=tasks, method=CHECKPOINT)
        version = workspace.versions.add(record, weights, frozen)
    _log.info("The checkpoint is version %s.", version.name)
    return replace(plan, parent=version, spec=version.spec)


def _new_policy(plan: Plan) -> TrainablePolicy:
    policy: TrainablePolicy = plan.policy.call(plan.spec, **plan.policy.settings)
    return policy


def _drift(task: str, policy: TrainablePolicy, view: ReplayView) -> list[dict[str, Any]]:
    """Measures how far the new task's joints are from the normalisation, and warns if too far."""
    joints, _ = view.numbers(view.pools(task_of)[task])
    drift = measure_drift(policy.spec.joint_names, joints, policy.normalization()["joints"])
    for joint in drift:
        if joint.warning:
            _log.warning("%s: %s", task, joint.warning)
    return [asdict(joint) for joint in drift]
