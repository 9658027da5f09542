"""Trains and stores a candidate version. Importing this loads torch."""

import contextlib
import dataclasses
import datetime
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from robot_cl.config import Part
from robot_cl.core import InputError, Spec
from robot_cl.learn.drift import measure_drift
from robot_cl.learn.keepers import Selection, select
from robot_cl.learn.method import Method
from robot_cl.learn.replay import ReplayView, task_of
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.learn.trainer import Schedule, choose_device, train
from robot_cl.learn.versions import Version, fingerprint
from robot_cl.store import Episode
from robot_cl.workflows._rigs import load_policy
from robot_cl.workflows._workspace import Workspace

_log = logging.getLogger(__name__)
_MAX_THREADS = 4
"""More only slow a network this small down."""


@dataclass(frozen=True)
class Plan:
    """Everything that decides a candidate's weights."""

    task: str
    tasks: dict[str, str]
    episodes: Sequence[Episode]
    parent: Version | None
    spec: Spec
    policy: Part
    method: Part
    schedule: Schedule
    name: str | None


def train_candidate(
    workspace: Workspace, plan: Plan, device: str, cores: int, cache_gb: float
) -> Version:
    """Returns the version that `plan` describes, training it unless that has been done."""
    method: Method = plan.method()
    chosen_device = choose_device(device)
    selections = select(plan.episodes, plan.task, method.keeper)
    if not any(selection.episode.labels.task == plan.task for selection in selections):
        raise InputError(f"The episodes of {plan.task} have no actions to imitate.")
    schedule = plan.schedule
    if method.from_scratch:
        schedule = dataclasses.replace(schedule, steps=schedule.steps * len(plan.tasks))
    config = {
        "seed": schedule.seed,
        "train": {"steps": schedule.steps, "batch_size": schedule.batch_size},
        "method": plan.method.settings,
    }
    inputs = {
        "names": [plan.name, plan.task, plan.policy.name, plan.parent and plan.parent.fingerprint],
        "configs": [config, plan.policy.settings, plan.method.node],
        "episodes": [
            (s.episode.id, s.episode.labels.task, s.episode.labels.instruction) for s in selections
        ],
    }
    run = fingerprint(inputs)
    checkpoint = workspace.path / "training" / f"{run}.safetensors"
    with _only_one(checkpoint):
        for version in workspace.versions.versions():
            if version.fingerprint == run and workspace.versions.is_sound(version.name):
                _log.info("Version %s was trained in just this way, so it is reused.", version.name)
                return version
        if plan.name is not None:
            workspace.versions.check_free(plan.name)

        with _torch_settings(schedule.seed, cores):
            policy, view = _prepare(workspace, plan, method, selections, cache_gb)
            normalization = policy.normalization()
            pools = view.pools(task_of)
            joints, _ = view.numbers(pools[plan.task])
            drift = measure_drift(plan.spec.joint_names, joints, normalization["joints"])
            for warning in filter(None, (joint.warning for joint in drift)):
                _log.warning("%s: %s", plan.task, warning)
            _log.info("Learning %s (%s) on %s.", plan.task, plan.method.name, chosen_device)
            description = f"{plan.task} ({plan.method.name})"
            train(policy, view, method, plan.task, schedule, chosen_device, checkpoint, description)

        version = Version(
            name=plan.name or "",
            parent=plan.parent.name if plan.parent else None,
            created=datetime.datetime.now(datetime.UTC).isoformat(),
            task=plan.task,
            tasks=plan.tasks,
            episodes=[selection.episode.id for selection in selections],
            spec=plan.spec,
            policy=plan.policy.name,
            settings=plan.policy.settings,
            normalization=normalization,
            method=plan.method.name,
            config=config | {"frames": {task: len(pool) for task, pool in pools.items()}},
            drift=[dataclasses.asdict(joint) for joint in drift],
            fingerprint=run,
        )
        weights = {key: value.cpu().contiguous() for key, value in policy.state_dict().items()}
        version = workspace.versions.add(version, safetensors.torch.save(weights))
        checkpoint.unlink(missing_ok=True)
        return version


def _prepare(
    workspace: Workspace,
    plan: Plan,
    method: Method,
    selections: Sequence[Selection],
    cache_gb: float,
) -> tuple[TrainablePolicy, ReplayView]:
    parent = None if method.from_scratch else plan.parent
    if parent is None:
        policy = plan.policy.call(plan.spec, **plan.policy.settings)
    else:
        policy = load_policy(workspace.versions, parent, plan.policy)
    view = ReplayView(workspace.path, policy.spec, policy.resize, policy.horizon, cache_gb=cache_gb)
    view.add(selections)
    view.prepare()
    if parent is None:
        policy.fit_normalization(*map(torch.from_numpy, view.numbers()))
    return policy, view


@contextlib.contextmanager
def _only_one(checkpoint: Path) -> Iterator[None]:
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(checkpoint.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError("Another process is running this same training. Wait for it.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _torch_settings(seed: int, cores: int) -> Iterator[None]:
    """Sets torch's global state for training, and leaves it as the caller had it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(cores, _MAX_THREADS))
    torch.set_flush_denormal(True)  # A peaked softmax is full of them, and they are slow.
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    except torch.OutOfMemoryError as error:
        raise InputError("The GPU ran out of memory. Lower train.batch_size.") from error
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
