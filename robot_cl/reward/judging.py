"""Uses stored reward models to detect success, label episodes and rank demonstrations."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Spec, Task
from robot_cl.learn.data.sensors import with_sensors
from robot_cl.learn.loading import cached_model, load_network
from robot_cl.progress import progress_bar
from robot_cl.reward.success_detector import RewardModelDetector
from robot_cl.rollout.episode import SuccessDetector
from robot_cl.rollout.playback import root_of
from robot_cl.store import Episode
from robot_cl.store.records import Judgement, OtherTask, Progress
from robot_cl.workspace.versions import CRITIC, Version, VersionStore
from robot_cl.workspace.workspace import Workspace

if TYPE_CHECKING:
    from robot_cl.learn.critic import Critic
    from robot_cl.reward.reading import Reading

_CURVE_POINTS = 80


@dataclass(frozen=True)
class Validation:
    """How a reward model did on episodes of one task that it had not yet learned from."""

    successes: int
    failures: int
    done_f1: float
    value_order: float
    fault: str | None
    """Why the model must not judge the task, or None if it may."""


@dataclass(frozen=True)
class Doubt:
    """How likely a demonstration is to be a bad one."""

    episode: str
    task: str
    doubt: float
    """From 0, for steady progress to the goal, to 1."""
    reason: str


def validations(critic: Version) -> dict[str, Validation]:
    return {task: Validation(**found) for task, found in critic.config["validation"].items()}


def trusted(critic: Version) -> dict[str, str]:
    """Returns the instruction of each task for which it passed its validation."""
    return {t: critic.tasks[t] for t, found in validations(critic).items() if found.fault is None}


def check_trusted(critic: Version, tasks: Iterable[str]) -> None:
    """Raises `InputError` unless the reward model passed its validation on all these tasks."""
    found = validations(critic)
    for task in tasks:
        if task not in found:
            raise InputError(
                f"The critic {critic.name} does not know {task}. Train one that does with "
                "`robot-cl critic`."
            )
        if found[task].fault is not None:
            raise InputError(
                f"The critic {critic.name} fails its validation on {task}: {found[task].fault}. "
                "Check the labels (`robot-cl episodes`), record more demonstrations, label some "
                "attempts from `robot-cl run`, or raise judging.steps."
            )


def critic_for(workspace: Workspace, name: str | None, tasks: Sequence[str]) -> Version:
    """Returns the named critic, or else the newest that may judge all these tasks."""
    if name is not None:
        check_trusted(critic := workspace.versions.get(name, CRITIC), tasks)
        return critic
    for critic in reversed(workspace.versions.versions(CRITIC)):
        if trusted(critic).keys() >= set(tasks):
            return critic
    listed = ",".join(dict.fromkeys(tasks))
    raise InputError(f"No critic can judge these tasks yet. Run: robot-cl critic task=[{listed}]")


def detector_maker(
    workspace: Workspace, critic: Version, live: bool, device: str
) -> Callable[[Spec, Task], SuccessDetector]:
    """Returns a function that builds a success detector, and that can be sent to a worker."""
    workspace.versions.verify(critic.name)
    model = config.registered(CRITIC, critic.policy)
    return functools.partial(_detector, workspace.path, critic, model, live, device)


def load_critic(workspace: Workspace, critic: Version, device: str) -> "Critic":
    model = config.registered(CRITIC, critic.policy)
    return cached_model(_load, workspace.path, critic, model, device)


def judge_all(
    workspace: Workspace, critic: Version, episodes: Sequence[Episode], device: str
) -> list[Episode]:
    """Adds the reward model's label to each episode that lacks it. Other labels stay."""
    labelled = [(e, e.labels.judged) for e in episodes]
    judged = {e.id: e for e, found in labelled if found and found.get("created") == critic.created}
    if new := [episode for episode in episodes if episode.id not in judged]:
        loaded = load_critic(workspace, critic, device)
        with progress_bar(f"Judging with {critic.name}", len(new), "episodes") as bar:
            for episode in new:
                judgement = _judgement(loaded, critic, episode)
                judged[episode.id] = workspace.store.relabel(episode, judgement=judgement)
                bar.update()
    return [judged[episode.id] for episode in episodes]


def judge_tasks(
    workspace: Workspace, critic: Version, tasks: Sequence[str], device: str
) -> list[Episode]:
    """Labels and returns the tasks' episodes, except those that are retired or lack a camera."""
    episodes = [e for e in workspace.episodes if e.labels.task in tasks and not e.labels.retired]
    return judge_all(workspace, critic, with_sensors(episodes, critic.spec.camera_names), device)


def rank_demonstrations(judged: Iterable[Episode]) -> list[Doubt]:
    """Returns the demonstrations that are not labelled as failures, the most doubtful first."""
    shown = (
        e for e in judged if e.origin.kind == "demonstration" and e.labels.success is not False
    )
    return sorted(map(_doubt, shown), key=lambda each: -each.doubt)


def _doubt(episode: Episode) -> Doubt:
    assert episode.labels.judged is not None
    progress = np.array(episode.labels.judged["progress"])
    setback = float((np.maximum.accumulate(progress) - progress).max())
    short = 1 - float(progress[-1])
    doubt, reason = max((setback, f"it falls back by {setback:.0%}"), (short, "it ends short"))
    if not episode.labels.judged["success"]:
        doubt, reason = (1 + max(doubt, 0)) / 2, "it is never seen done"
    return Doubt(episode.id, episode.labels.task, round(min(doubt, 1), 3), reason)


def _judgement(loaded: "Critic", critic: Version, episode: Episode) -> Judgement:
    from robot_cl.reward.reading import read

    labels, root, rule = episode.labels, episode, critic.config["done"]
    if episode.origin.sequence is None:
        with contextlib.suppress(InputError):  # The episode that it branched from is purged.
            root = root_of(episode)
    [own] = read(loaded, episode, [labels.instruction], root)
    success = own.done_at(**rule) is not None
    judgement = {"critic": critic.name, "instruction": labels.instruction, "success": success}
    judgement["created"] = critic.created
    others = {t: text for t, text in trusted(critic).items() if text != labels.instruction}
    if others and not success and episode.origin.kind != "demonstration":
        for task, seen in zip(others, read(loaded, episode, [*others.values()], root), strict=True):
            # The other task must have become done during this episode, and have stayed done.
            if seen.done_at(**rule) and (seen.done[-3:] > max(rule["sure"], 0.9)).all():
                judgement["instead"] = OtherTask(task=task, **_curve(seen, episode, rule))
    return cast(Judgement, {**judgement, **_curve(own, episode, rule)})


def _curve(reading: "Reading", episode: Episode, rule: dict[str, float]) -> Progress:
    known = np.arange(len(reading.progress))
    places = np.linspace(0, known[-1], min(len(known), _CURVE_POINTS))
    curve = Progress(progress=np.interp(places, known, reading.progress).round(2).tolist())
    if (done := reading.done_at(**rule)) is not None:
        curve["done_at"] = round(done / max(known[-1], 1) * (episode.steps - 1))
    return curve


def _detector(
    workspace: Path, critic: Version, model: Config, live: bool, device: str, spec: Spec, task: Task
) -> SuccessDetector:
    from robot_cl.reward.reading import done_probability, joints_of

    joints, rule = joints_of(critic.spec, spec, "the robot"), critic.config["done"]
    loaded = cached_model(_load, workspace, critic, model, device)
    probability = functools.partial(done_probability, loaded, joints, task.instruction)
    return RewardModelDetector(probability, rule["sure"], rule["hold_s"], live)


def _load(workspace: Path, critic: Version, model: Config, device: str) -> "Critic":
    from robot_cl.learn.hardware import choose_device

    loaded = cast("Critic", load_network(VersionStore(workspace), critic, model))
    is_small = not critic.frozen and config.is_shipped(model.node["_target_"])
    return loaded.to(choose_device("cpu" if is_small else device))
