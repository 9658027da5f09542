"""Trains, validates and stores a critic. Importing this loads torch."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from robot_cl.config import Config
from robot_cl.core import InputError, check_count, check_range
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.critic import Critic, Reading, read
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.hardware import Hardware, explained_memory_errors
from robot_cl.learn.loop import Loop
from robot_cl.learn.methods.optimizers import Descent
from robot_cl.learn.run import (
    SMALL_THREADS,
    checkpoint_of,
    finished,
    only_one,
    torch_settings,
)
from robot_cl.learn.weights import as_file
from robot_cl.reward.judging import Validation
from robot_cl.reward.pairs import Pairing, Pairs, whole
from robot_cl.store import Episode
from robot_cl.workspace.versions import CRITIC, Version, fingerprint
from robot_cl.workspace.workspace import Workspace

_VALIDATED_EVERY = 4
_MOST_VALIDATED = 25
_CUT_SHORT = 0.5
"""A success that is cut off at this share serves as a failure."""


@dataclass(frozen=True)
class Judging:
    """The `judging` settings, which config.yaml explains."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    augment: dict[str, Any]
    pairs: dict[str, float]
    sure: float
    hold_s: float
    least_successes: int
    most_episodes: int
    least_margin: float
    least_value_order: float

    def __post_init__(self) -> None:
        check_count("judging.steps", self.steps, 0, 10**9)
        check_count("judging.batch_size", self.batch_size, 1, 4096)
        check_range("judging.learning_rate", self.learning_rate, 0, 1)
        check_range("judging.weight_decay", self.weight_decay, 0, 100)
        check_range("judging.sure", self.sure, 0.001, 0.999)
        check_range("judging.hold_s", self.hold_s, 0, 60)
        check_count("judging.least_successes", self.least_successes, 2, 10**6)
        check_count("judging.most_episodes", self.most_episodes, self.least_successes, 10**6)
        check_range("judging.least_margin", self.least_margin, -1, 1)
        check_range("judging.least_value_order", self.least_value_order, -1, 1)
        if not isinstance(self.augment, dict) or not isinstance(self.pairs, dict):
            raise InputError("judging.augment and judging.pairs are groups: set their keys.")

    @property
    def rule(self) -> dict[str, float]:
        """When a task counts as done."""
        return {"sure": self.sure, "hold_s": self.hold_s}


def train_critic(
    workspace: Workspace,
    tasks: Sequence[str],
    others: Sequence[str],
    parts: Mapping[str, Config],
    seed: int,
    device: str,
    cores: int,
) -> Version:
    """Returns a critic of `tasks`, and of those `others` that have enough successes.

    It learns from three quarters of the episodes, is validated on the rest, and goes on with all.
    Without `tasks`, the others are all alike to it.
    """
    judging, part = Judging(**parts["judging"].settings), parts[CRITIC]
    pairing, augmentation = Pairing(**judging.pairs), Augmentation(**judging.augment)
    examples = without_glitches(_examples(workspace.episodes, tasks, others, judging))
    asked = [episode for episode in examples if episode.labels.task in tasks] or examples
    spec = replace(fullest_spec(asked), action=None, signals=())
    sensed = [e for e in with_sensors(examples, spec.camera_names) if len(whole(e)) > 1]
    examples = _examples(sensed, tasks, others, judging)
    known = {episode.labels.task: episode.labels.instruction for episode in examples}
    focus = [task for task in tasks or known if task in known]
    settings = {"seed": seed, "method": {}, "judging": asdict(judging), "done": judging.rule}
    labels = [(e.id, e.labels.task, e.labels.instruction, e.labels.success) for e in examples]
    configs = [part.name, part.settings, settings, code_of(part)]
    run = fingerprint({"configs": configs, "of": [focus, labels]})
    hardware = Hardware(device, "fp32")
    with (
        only_one(checkpoint_of(workspace, run)),
        torch_settings(seed, min(cores, SMALL_THREADS)),
        explained_memory_errors("Lower judging.batch_size or critic.image_size."),
    ):
        if version := finished(workspace, run):
            return version
        critic: Critic = part.call(spec, **part.settings)
        view = ReplayView(workspace.path, spec, critic.resize, 1)
        view.add([*map(whole, examples)])
        view.prepare()
        critic.fit_normalization(torch.from_numpy(view.numbers()[0]))
        schedule = TrainConfig.of(seed, parts["train"].settings)
        update = Descent("soap", judging.learning_rate, judging.weight_decay)
        checkpoints = [checkpoint_of(workspace, f"{run}-{phase}") for phase in range(2)]

        def fit(members: Sequence[int], phase: int, description: str) -> None:
            pairs = Pairs(critic, BatchLoader(view, augmentation), members, focus, pairing)
            steps, size = judging.steps * len(focus) // 2, judging.batch_size
            own = replace(
                schedule,
                seed=seed + phase,
                steps=steps,
                minutes=None,
                batch_size=size,
                accumulate=1,
            )
            Loop(critic, pairs, update, own, hardware).run(checkpoints[phase], description)

        aside = _set_aside(examples)
        fit([n for n, episode in enumerate(examples) if episode.id not in aside], 0, "Critic")
        tested = {task: [e for e in aside.values() if e.labels.task == task] for task in known}
        found = {task: asdict(_validation(critic, some, judging)) for task, some in tested.items()}
        fit(range(len(examples)), 1, "Critic, with all episodes")
        version = Version(
            name="",
            parent=None,
            created=datetime.datetime.now(datetime.UTC).isoformat(),
            task=focus[-1],
            tasks=known,
            episodes=[episode.id for episode in examples],
            spec=spec,
            policy=part.name,
            settings=part.settings,
            normalization={},
            method="pairs",
            config=settings | {"validation": found},
            drift=[],
            fingerprint=run,
            role=CRITIC,
        )
        version = workspace.versions.add(version, *_packed(critic))
        for checkpoint in checkpoints:
            checkpoint.unlink(missing_ok=True)
        return version


def _examples(
    stored: Sequence[Episode], tasks: Sequence[str], others: Sequence[str], judging: Judging
) -> list[Episode]:
    """Takes only a person's or a simulator's labels, so that a critic never learns its own."""
    usable = [e for e in stored if e.counts and not e.origin.held_out and e.steps > 1]
    # In a dry run nothing moves, whatever its label says.
    usable = [e for e in usable if e.usable.get("executed") or e.spec.action is None]
    # Not by id or time, which differ between two recordings made with the same seed.
    usable.sort(key=lambda e: (e.origin.kind, e.origin.number, e.id))
    examples, least = [], judging.least_successes
    for task in dict.fromkeys([*tasks, *others]):
        own = [episode for episode in usable if episode.labels.task == task]
        # A branch shows only part of the way.
        successes = [e for e in own if e.labels.success and not e.origin.parent]
        if len(successes) < least:
            shown = (e for e in own if e.origin.kind == "demonstration" and not e.unfinished)
            successes += [episode for episode in shown if episode.labels.success is None]
        failures = [episode for episode in own if episode.labels.success is False]
        if len(successes) >= least:
            examples += successes[-judging.most_episodes :] + failures[-judging.most_episodes :]
        elif task in tasks:
            raise InputError(
                f"Too few demonstrations of {task}: a critic needs {least} successes that are not "
                f"held out, and there are {len(successes)}. Run `robot-cl record task={task}`."
            )
    if not examples:
        raise InputError(
            f"Too few demonstrations: a critic needs {least} of a task. Run `robot-cl record "
            "task=NAME`, or check workspace=."
        )
    return examples


def _set_aside(examples: Sequence[Episode]) -> dict[str, Episode]:
    groups: dict[tuple[str, bool], list[Episode]] = {}
    for episode in examples:
        key = episode.labels.task, episode.labels.success is False
        groups.setdefault(key, []).append(episode)
    picked = (some[1::_VALIDATED_EVERY][-_MOST_VALIDATED:] for some in groups.values())
    return {episode.id: episode for some in picked for episode in some}


def _validation(critic: Critic, episodes: Sequence[Episode], judging: Judging) -> Validation:
    seen, steady = {True: list[Reading](), False: list[Reading]()}, []
    for episode in episodes:
        [reading] = read(critic, episode, [episode.labels.instruction])
        seen[episode.labels.success is not False].append(reading)
        if episode.imitable:  # A policy's progress need not rise with time.
            steady.append(reading)
    undone = seen[False] + [reading.until(_CUT_SHORT) for reading in seen[True]]
    found, fooled = (
        sum(reading.done_at(**judging.rule) is not None for reading in some)
        for some in (seen[True], undone)
    )
    f1 = 2 * found / (found + fooled + len(seen[True]))
    order = float(
        np.mean([reading.value_order(**judging.rule) for reading in steady or seen[True]])
    )
    # Not by F1: among a handful, a critic that always says done scores as well as a fair one.
    fault, margin = None, found / len(seen[True]) - fooled / len(undone)
    if margin < judging.least_margin:
        fault = (
            f"it saw {found} of {len(seen[True])} successes, and took {fooled} of {len(undone)} "
            f"failed or cut episodes for one (margin {margin:.2f}, under "
            f"{judging.least_margin:g})"
        )
    elif order < judging.least_value_order:
        fault = (
            f"its progress does not rise with time (correlation {order:.2f}, under "
            f"{judging.least_value_order:g})"
        )
    return Validation(len(seen[True]), len(seen[False]), f1, order, fault)


def _packed(critic: Critic) -> tuple[bytes, list[bytes]]:
    """A frozen encoder gets a file of its own, which all critics share."""
    tensors = critic.state_dict()
    names = [name for name, weights in critic.named_parameters() if not weights.requires_grad]
    frozen = {name: tensors.pop(name) for name in names}
    return as_file(tensors), [as_file(frozen)] if frozen else []
