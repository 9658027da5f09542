"""Chooses what a policy trains on: new frames, replayed frames, and frames to distil."""

import functools
import logging
from dataclasses import dataclass

import torch

from robot_cl.core import InputError
from robot_cl.core.abilities import history_of
from robot_cl.learn.abilities import MayReadInstructions
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import task_of
from robot_cl.learn.loading import load_network
from robot_cl.learn.method import Method
from robot_cl.learn.methods.buffers import TaskBalanced, select
from robot_cl.learn.methods.distillation import for_dropped_frames, stand_ins, thinned_tasks
from robot_cl.learn.methods.experts import ExpertSwitch, load_experts
from robot_cl.learn.methods.history import Past
from robot_cl.learn.plan import Plan
from robot_cl.learn.trainable import Pretrained, TrainablePolicy
from robot_cl.workspace import Version, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSet:
    selections: list[Selection]
    teachers: dict[str, str]
    """For each pool of samples that is distilled, the version whose actions it gets."""
    past: Past
    has_dropped: bool
    """Whether the replay buffer has left out frames of the earlier tasks."""


def choose_samples(
    workspace: Workspace, plan: Plan, method: Method, policy: TrainablePolicy, device: torch.device
) -> TrainingSet:
    """Returns the new task's samples, and those that the method keeps of the earlier tasks."""
    parent, past = plan.continues_from, _past(workspace, plan, policy, device)
    reads = isinstance(policy, MayReadInstructions) and policy.reads_instructions
    if isinstance(policy, Pretrained) and not reads and len(set(plan.tasks.values())) > 1:
        _log.warning(
            "This policy reads no instruction, so it can tell its tasks apart only by what it sees."
        )
    episodes, teachers = list(plan.episodes), {}
    # A checkpoint stays the teacher of its own tasks, so that errors do not add up over versions.
    if origin := workspace.versions.checkpoint_behind(parent):
        shown = {episode.labels.task for episode in episodes}
        for task in sorted(workspace.renamed(origin).tasks.keys() - shown):
            episodes += stand_ins(task, plan.tasks[task], workspace.episodes, plan.episodes, reads)
            teachers[task] = origin.name
    if plan.teacher is not None:
        teachers[plan.task] = plan.teacher
    corrections = functools.partial(method.corrections.selections, instructions=plan.tasks)
    own = method.experience.selections(plan.experience, plan.tasks, plan.usual_s)
    max_frames = plan.schedule.max_frames
    selections = select(episodes, plan.task, method.keeper, past, max_frames, corrections, own)
    dropped: list[str] = []
    if parent is not None:
        whole = select(plan.episodes, plan.task, TaskBalanced(), past, max_frames, corrections, own)
        dropped = thinned_tasks(selections, whole)
        if reads and method.distil:
            added = for_dropped_frames(selections, dropped, plan.tasks, plan.task, method.distil)
            teachers |= {task_of(selection.episode): parent.name for selection in added}
            selections += added
    pools = {task_of(selection.episode) for selection in selections}
    if plan.task not in pools:
        raise InputError(f"The episodes of {plan.task} have no actions to imitate.")
    teachers = {pool: name for pool, name in teachers.items() if pool in pools}
    return TrainingSet(selections, teachers, past, bool(dropped))


def _past(workspace: Workspace, plan: Plan, policy: TrainablePolicy, device: torch.device) -> Past:
    steps, sees_past_images = history_of(policy)
    frames, parent = steps if sees_past_images else 1, plan.continues_from
    learner = functools.partial(_learner, workspace, parent) if parent else None
    tasks = [task for task in plan.tasks if task != plan.task]
    cache_gb = plan.schedule.cache_gb
    return Past(tasks, frames, learner, workspace.path, str(device), plan.memory_seed, cache_gb)


def _learner(workspace: Workspace, version: Version, task: str) -> TrainablePolicy:
    """Loads the version that last learned the task, or else the oldest of its lineage."""
    names = workspace.versions.names()
    while version.task != task and version.continues_from in names:
        version = workspace.version(version.continues_from)
    policy = load_network(workspace.versions, version)
    if version.experts:
        experts = load_experts(workspace.versions, version)
        ExpertSwitch(policy, experts).choose(experts.newest)
    return policy
