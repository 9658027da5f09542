"""Turns the arguments of `learn` into a `Plan`."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Spec, Task
from robot_cl.core.text import listed
from robot_cl.learn import starting
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.plan import Plan, traits_of
from robot_cl.store import Episode
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.instructions import as_demonstrated

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LearnRequest:
    """What the user asks to be trained. The `learn` verb describes each field."""

    task: str | None
    method: str
    policy: str | None
    checkpoint: str | Path | None
    known: Sequence[str]
    parent: str | None
    name: str | None
    device: str
    seed: int
    overrides: Sequence[str]


class Planned(NamedTuple):
    plan: Plan
    tasks: dict[str, Task]
    """Each task that the candidate will know."""
    gate: Config
    """The settings under `gate`, which a policy's config may override."""


def plan_training(workspace: Workspace, request: LearnRequest) -> Planned:
    """Chooses the parent, the tasks, the episodes and the settings, and refuses bad requests."""
    parent = _parent(workspace, request)
    configs = _configs(request, parent)
    traits = traits_of(configs["method"])
    continued = None if traits.from_scratch else parent
    policy = _policy(workspace, request, configs["policy"], parent, traits.from_scratch)

    names = _new_tasks(workspace, request.task, parent, traits.from_scratch)
    added = [workspace.task(name) for name in names]
    known = {task.name: task for task in map(workspace.task, request.known)}
    new = added[-1].name
    lineage = [*(parent.tasks if parent else known), *(task.name for task in added)]
    if traits.from_scratch:  # New weights cannot learn a task that has no episodes left.
        trainable = {episode.labels.task for episode in workspace.episodes if episode.for_training}
        lineage = [name for name in lineage if name in trainable or name == new]
    given = known | {new: added[-1]}
    tasks = {name: given.get(name) or workspace.task(name) for name in lineage}

    origin = workspace.versions.checkpoint_behind(continued)
    distillable = workspace.renamed(origin).tasks if origin else known
    episodes = _demonstrations(workspace, new, lineage, distillable)
    learned = set(continued.episodes if continued else ())
    unseen = [e for e in episodes if e.labels.task == new and e.id not in learned]
    spec = parent.spec if parent else replace(fullest_spec(episodes), signals=())
    practised = list(parent.config.get("practised", ())) if parent else []
    if traits.practises:
        tried = {episode.labels.task for episode in workspace.episodes if episode.origin.practice}
        practised = sorted({*practised, new, *tried.intersection(lineage)})
    order = workspace.versions.order()
    plan = Plan(
        task=new,
        tasks={name: as_demonstrated(task, episodes, parent) for name, task in tasks.items()},
        episodes=without_glitches(_that_fit(episodes, spec)),
        parent=parent,
        spec=spec,
        policy=policy,
        method=configs["method"],
        schedule=starting.schedule_for(request.seed, configs["train"], unseen),
        name=request.name,
        updates={name: n for name, n in order.items() if parent and n <= order[parent.name]},
        experience=_experience(workspace, practised, spec),
        practised=practised,
    )
    return Planned(plan, tasks, configs["gate"])


def _parent(workspace: Workspace, request: LearnRequest) -> Version | None:
    name = request.parent
    if request.checkpoint is not None:
        if name is not None:
            raise InputError("checkpoint= and parent= both say where to start. Give one of them.")
        return None
    if name == "none" and name not in workspace.versions.names():
        return None
    parent = workspace.version(name) if name else workspace.current()
    if request.known and parent is not None:
        raise InputError(f"known= describes a checkpoint=, but this continues from {parent.name}.")
    return parent


def _configs(request: LearnRequest, parent: Version | None) -> dict[str, Config]:
    overrides = config.without(request.overrides, "robot")
    if {"train.steps", "train.minutes"} <= {config.key_of(word) for word in overrides}:
        raise InputError("steps= and minutes= both say how long to train. Give one of them.")
    has_checkpoint = request.checkpoint is not None
    policy = starting.choose_policy(request.policy, parent, has_checkpoint, request.device)
    configs = config.compose(overrides, policy=policy, method=request.method, train=None, gate=None)
    starting.check_continues(parent, configs["method"])
    if request.known and traits_of(configs["method"]).from_scratch:
        raise InputError(
            f"method={request.method} starts again, so it cannot keep known= tasks. Use replay."
        )
    return configs


def _policy(
    workspace: Workspace,
    request: LearnRequest,
    policy: Config,
    parent: Version | None,
    from_scratch: bool,
) -> Config:
    """Returns the policy's config, with what it takes from the checkpoint or the parent."""
    if request.checkpoint is not None:
        return starting.starting_from(policy, request.checkpoint)
    if parent is None:
        return policy
    if from_scratch:
        return starting.restarted(policy, parent)
    usual = starting.as_first_trained(policy, workspace.ancestry(parent))
    policy = starting.inherited(policy, usual, request.overrides)
    if withdrawn := workspace.withdrawn().get(parent.name):
        _log.warning(
            "%s learned from episodes that have since been withdrawn: %s. To remove their "
            "effect, add method=multitask.",
            parent.name,
            listed(withdrawn, 3),
        )
    return policy


def _new_tasks(
    workspace: Workspace, task: str | None, parent: Version | None, several: bool
) -> list[str]:
    """Returns the named task, or else the one that has new data. `several` allows more."""
    if task is not None:
        return [task]
    recorded = dict.fromkeys(
        e.labels.task for e in workspace.episodes if e.is_usable_demo or e.corrective
    )
    if not recorded:
        raise InputError(
            f"The store in {workspace.path} has no demonstrations with actions. Record some with "
            "`robot-cl record task=NAME`, import some, or check workspace=."
        )
    unlearned = [name for name in recorded if parent is None or name not in parent.tasks]
    if several:
        return unlearned or list(recorded)
    if not unlearned and parent is not None:
        trained = set(parent.episodes)
        since = (e for e in workspace.episodes if e.corrective and e.id not in trained)
        unlearned = list(dict.fromkeys(episode.labels.task for episode in since))
    if len(unlearned) != 1:
        raise InputError(
            f"Say which task to learn, with task=: {', '.join(unlearned or recorded)}."
        )
    return unlearned


def _demonstrations(
    workspace: Workspace, new_task: str, tasks: Sequence[str], distillable: Collection[str]
) -> list[Episode]:
    usable = [
        episode
        for episode in workspace.episodes
        if episode.labels.task in tasks and episode.for_training
    ]
    missing = set(tasks) - {episode.labels.task for episode in usable}
    if new_task in missing:
        stored = sum(episode.labels.task == new_task for episode in workspace.episodes)
        cause = f"no episodes of {new_task}"
        if stored:
            cause = (
                f"{stored} of {new_task}, but all are failed, unfinished, retired, held out, "
                "rollouts, for an earlier goal or without actions"
            )
        raise InputError(
            f"The store in {workspace.path} has {cause}. Record demonstrations with `robot-cl "
            f"record task={new_task}`, or check workspace=."
        )
    own = [e for e in workspace.episodes if e.labels.task == new_task and not e.labels.retired]
    shown = [episode for episode in own if episode.origin.kind == "demonstration"]
    if unfit := sum(bool(episode.left_out or episode.unfinished) for episode in shown):
        _log.warning("%d of %s are left out. `robot-cl episodes` says why.", unfit, new_task)
    for name in sorted(missing.difference(distillable)):
        _log.warning("No demonstrations of %s are left, so it cannot be replayed.", name)
    return usable


def _experience(workspace: Workspace, tasks: Collection[str], spec: Spec) -> list[Episode]:
    own = [e for e in workspace.episodes if e.is_experience and not e.origin.held_out]
    own = [episode for episode in own if episode.labels.task in tasks]
    return without_glitches(with_sensors(own, spec.camera_names))


def _that_fit(episodes: Sequence[Episode], spec: Spec) -> list[Episode]:
    """Leaves out episodes that lack a camera, unless that would lose a whole task.

    Such a task is from another robot. It is kept, so that the view's error says how it differs.
    """
    cameras = set(spec.camera_names)
    served = {e.labels.task for e in episodes if cameras.issubset(e.spec.camera_names)}
    fitting = with_sensors([e for e in episodes if e.labels.task in served], spec.camera_names)
    return fitting + [episode for episode in episodes if episode.labels.task not in served]
