"""Gathers what a training rehearses: stored frames, and answers of earlier versions."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import replace

import torch

from robot_cl.core import InputError
from robot_cl.learn.data.features import predicting
from robot_cl.learn.data.loader import BatchLoader, at_once
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import task_of
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import load_experts, load_policy
from robot_cl.learn.method import Method
from robot_cl.learn.methods.buffers import TaskBalanced, select
from robot_cl.learn.methods.distillation import for_dropped_frames, stand_ins, teach, thinned_tasks
from robot_cl.learn.methods.experts import ExpertSwitch
from robot_cl.learn.methods.history import Past
from robot_cl.learn.plan import Plan
from robot_cl.learn.pretrained import Pretrained
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


def choose_samples(
    workspace: Workspace,
    plan: Plan,
    method: Method,
    policy: TrainablePolicy,
    parent: Version | None,
    past: Past,
) -> tuple[list[Selection], dict[str, str], bool]:
    """Returns the samples, each distilled source's version, and whether frames were dropped.

    A checkpoint stays the teacher of its own tasks, so that errors do not add up over versions.
    """
    reads = getattr(policy, "reads_instructions", False)
    if isinstance(policy, Pretrained) and not reads and len(set(plan.tasks.values())) > 1:
        _log.warning(
            "This policy reads no instruction, so it can tell its tasks apart only by what it sees."
        )
    episodes, teachers = list(plan.episodes), {}
    if origin := workspace.versions.checkpoint_behind(parent):
        shown = {episode.labels.task for episode in episodes}
        for task in sorted(workspace.renamed(origin).tasks.keys() - shown):
            episodes += stand_ins(task, plan.tasks[task], workspace.episodes, plan.episodes, reads)
            teachers[task] = origin.name
    lessons = functools.partial(method.corrections.lessons, instructions=plan.tasks)
    own = method.experience.lessons(plan.experience, plan.tasks, plan.usual_s)
    most = plan.schedule.max_frames
    selections = select(episodes, plan.task, method.keeper, past, most, lessons, own)
    if plan.expert is not None:
        teachers[plan.task] = plan.expert
    dropped: list[str] = []
    if parent is not None:
        whole = select(plan.episodes, plan.task, TaskBalanced(), past, most, lessons, own)
        dropped = thinned_tasks(selections, whole)
    if parent is not None and reads and method.distil:
        added = for_dropped_frames(selections, dropped, plan.tasks, plan.task, method.distil)
        teachers |= {task_of(selection.episode): parent.name for selection in added}
        selections += added
    sources = {task_of(selection.episode) for selection in selections}
    if plan.task not in sources:
        raise InputError(f"The episodes of {plan.task} have no actions to imitate.")
    teachers = {source: name for source, name in teachers.items() if source in sources}
    return selections, teachers, bool(dropped)


def distil(
    workspace: Workspace,
    plan: Plan,
    policy: TrainablePolicy,
    feed: BatchLoader,
    teachers: Mapping[str, str],
    hardware: Hardware,
) -> None:
    """Gives the distilled samples their teachers' actions."""
    for name in dict.fromkeys(teachers.values()):
        teacher, shown = policy, feed  # It has not trained yet, so it is still its parent.
        if plan.parent is None or name != plan.parent.name:
            teacher = load_policy(workspace.versions, workspace.versions.get(name))
            shown = replace(feed, encodings=None)
        teacher.to(hardware.device).train(False)
        sources = [source for source in teachers if teachers[source] == name]
        with hardware.autocast():
            together = at_once(plan.schedule, hardware)
            teach(predicting(teacher), shown, sources, hardware.device, together)


def past_of(
    workspace: Workspace, plan: Plan, parent: Version | None, history: int, device: torch.device
) -> Past:
    learner = functools.partial(_learner, workspace, parent) if parent else None
    tasks = [task for task in plan.tasks if task != plan.task]
    cache_gb = plan.schedule.cache_gb
    return Past(tasks, history, learner, workspace.path, str(device), plan.memory_seed, cache_gb)


def _learner(workspace: Workspace, version: Version, task: str) -> TrainablePolicy:
    """Loads the version that last learned the task, or else the oldest of its lineage."""
    names = workspace.versions.names()
    while version.task != task and version.continues_from in names:
        version = workspace.version(version.continues_from)
    policy = load_policy(workspace.versions, version)
    if version.experts:
        experts = load_experts(workspace.versions, version)
        ExpertSwitch(policy, experts).choose(experts.newest)
    return policy
