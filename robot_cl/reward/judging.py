"""Puts stored critics to work: as referees, and to label episodes."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Spec, Task
from robot_cl.learn.loading import load_policy
from robot_cl.progress import progress_bar
from robot_cl.reward.success_detector import RewardModelDetector
from robot_cl.rollout.episode import SuccessDetector
from robot_cl.rollout.playback import root_of
from robot_cl.store import Episode
from robot_cl.workspace.versions import CRITIC, Version, VersionStore
from robot_cl.workspace.workspace import Workspace

if TYPE_CHECKING:
    from robot_cl.learn.critic import Critic, Reading

_CURVE_POINTS = 80


@dataclass(frozen=True)
class Validation:
    """How a critic did on episodes of one task that it had not yet learned from."""

    successes: int
    failures: int
    done_f1: float
    value_order: float
    fault: str | None
    """Why it must not judge the task, if so."""


def validations(critic: Version) -> dict[str, Validation]:
    return {task: Validation(**found) for task, found in critic.config["validation"].items()}


def trusted(critic: Version) -> dict[str, str]:
    """Returns the instruction of each task for which it passed its validation."""
    return {t: critic.tasks[t] for t, found in validations(critic).items() if found.fault is None}


def check_trusted(critic: Version, tasks: Iterable[str]) -> None:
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
    raise InputError(f"No critic can judge all these yet. Run: robot-cl critic task=[{listed}]")


def detector_maker(
    workspace: Workspace, critic: Version, live: bool, device: str
) -> Callable[[Spec, Task], SuccessDetector]:
    workspace.versions.verify(critic.name)
    part = config.registered(CRITIC, critic.policy)
    return functools.partial(_detector, workspace.path, critic, part, live, device)


def load_critic(workspace: Workspace, critic: Version, device: str) -> "Critic":
    return _loaded(workspace.path, critic, config.registered(CRITIC, critic.policy), device)


def judge_all(
    workspace: Workspace, critic: Version, episodes: Sequence[Episode], device: str
) -> list[Episode]:
    """Gives each episode the critic's judgement, unless it has it. Other labels stay."""
    judged = {e.id: e for e in episodes if (e.labels.judged or {}).get("created") == critic.created}
    if new := [episode for episode in episodes if episode.id not in judged]:
        loaded = load_critic(workspace, critic, device)
        with progress_bar(f"Judging with {critic.name}", len(new), "episodes") as bar:
            for episode in new:
                judgement = _judgement(loaded, critic, episode)
                judged[episode.id] = workspace.store.relabel(episode, judgement=judgement)
                bar.update()
    return [judged[episode.id] for episode in episodes]


def _judgement(loaded: "Critic", critic: Version, episode: Episode) -> dict[str, Any]:
    from robot_cl.learn.critic import read

    labels, root, rule = episode.labels, episode, critic.config["done"]
    if episode.origin.sequence is None:
        with contextlib.suppress(InputError):  # It has been purged.
            root = root_of(episode)
    [own] = read(loaded, episode, [labels.instruction], root)
    success = own.done_at(**rule) is not None
    judgement = {"critic": critic.name, "instruction": labels.instruction, "success": success}
    judgement["created"] = critic.created
    others = {t: told for t, told in trusted(critic).items() if told != labels.instruction}
    if others and not success and episode.origin.kind != "demonstration":
        for task, seen in zip(others, read(loaded, episode, [*others.values()], root), strict=True):
            # It must have come about in this episode, and have lasted.
            if seen.done_at(**rule) and (seen.done[-3:] > max(rule["sure"], 0.9)).all():
                judgement["instead"] = {"task": task} | _course(seen, episode, rule)
    return judgement | _course(own, episode, rule)


def _course(reading: "Reading", episode: Episode, rule: dict[str, float]) -> dict[str, Any]:
    known = np.arange(len(reading.progress))
    places = np.linspace(0, known[-1], min(len(known), _CURVE_POINTS))
    course = {"progress": np.interp(places, known, reading.progress).round(2).tolist()}
    if (done := reading.done_at(**rule)) is not None:
        course["done_at"] = round(done / max(known[-1], 1) * (episode.steps - 1))
    return course


def _detector(
    workspace: Path, critic: Version, part: Config, live: bool, device: str, spec: Spec, task: Task
) -> SuccessDetector:
    from robot_cl.learn.critic import chance_done, joints_of

    joints = joints_of(critic.spec, spec, "the robot")
    loaded = _loaded(workspace, critic, part, device)
    chance = functools.partial(chance_done, loaded, joints, task.instruction)
    return RewardModelDetector(chance, **critic.config["done"], live=live)


_recent: dict[tuple[Path, str, str], "Critic"] = {}


def _loaded(workspace: Path, critic: Version, part: Config, device: str) -> "Critic":
    if (key := (workspace, critic.created, device)) not in _recent:
        from robot_cl.learn.hardware import choose_device

        loaded = cast("Critic", load_policy(VersionStore(workspace), critic, part))
        is_small = not critic.frozen and config.is_shipped(part.node["_target_"])
        _recent.clear()
        _recent[key] = loaded.to(choose_device("cpu" if is_small else device))
    return _recent[key]
