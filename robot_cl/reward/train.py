"""Trains, validates and stores a reward model. Importing this loads torch."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import torch

from robot_cl.config import Config
from robot_cl.core import InputError, Spec
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.critic import Critic
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loop import Loop
from robot_cl.learn.methods.optimizers import Descent
from robot_cl.learn.run import SMALL_THREADS, training_run
from robot_cl.learn.weights import as_file
from robot_cl.reward.judging import Validation
from robot_cl.reward.pairs import Pairs, whole
from robot_cl.reward.reading import Reading, read
from robot_cl.reward.settings import Judging
from robot_cl.store import Episode
from robot_cl.workspace.records import VersionConfig
from robot_cl.workspace.versions import CRITIC, Version
from robot_cl.workspace.workspace import Workspace

_VALIDATED_EVERY = 4
_MAX_VALIDATED = 25
_CUT_SHORT = 0.5
"""In validation, a success that is cut off at this fraction counts as a failure."""


def train_critic(
    workspace: Workspace,
    tasks: Sequence[str],
    others: Sequence[str],
    parts: Mapping[str, Config],
    seed: int,
    device: str,
    cores: int,
) -> Version:
    """Returns a reward model of `tasks`, and of those `others` that have enough successes.

    It learns from three quarters of the episodes, is validated on the rest, and then learns from
    all. Most samples come from `tasks`. If that is empty, all tasks get equal shares.

    Args:
        parts: The configs `critic`, `judging` and `train`.
    """
    judging: Judging = parts["judging"]()
    model = parts[CRITIC]
    spec, examples = _training_set(workspace.episodes, tasks, others, judging)
    known = {episode.labels.task: episode.labels.instruction for episode in examples}
    focus = [task for task in tasks or known if task in known]
    settings = VersionConfig(seed=seed, method={}, judging=asdict(judging), done=judging.rule)
    labels = [(e.id, e.labels.task, e.labels.instruction, e.labels.success) for e in examples]
    configs = [model.name, model.settings, settings, code_of(model)]
    hardware, threads = Hardware(device, "fp32"), min(cores, SMALL_THREADS)
    if hardware.group.size > 1:
        raise InputError("A critic is trained in a single process. Run this without a launcher.")
    hint = "Lower judging.batch_size or critic.image_size."
    with training_run(workspace, hardware, seed=seed, threads=threads, memory_hint=hint) as run:
        if not run.claim({"configs": configs, "focus": focus, "labels": labels}):
            return run.version
        critic: Critic = model.call(spec, **model.settings)
        view = ReplayView(workspace.path, spec, critic.resize, 1)
        view.add([whole(episode) for episode in examples])
        view.prepare()
        critic.fit_normalization(torch.from_numpy(view.numbers()[0]))
        loader = BatchLoader(view, Augmentation(**asdict(judging.augment)))
        update = Descent("soap", judging.learning_rate, judging.weight_decay)
        train = parts["train"].settings | {"minutes": None, "accumulate": 1}
        train |= {"steps": judging.steps * len(focus) // 2, "batch_size": judging.batch_size}

        def fit(members: Sequence[int], phase: int, description: str) -> None:
            pairs = Pairs(critic, loader, members, focus, judging.pairs)
            loop = Loop(critic, pairs, update, TrainConfig.of(seed + phase, train), hardware)
            loop.run(run.checkpoint(f"-{phase}"), description)

        aside = _set_aside(examples)
        fit([n for n, episode in enumerate(examples) if episode.id not in aside], 0, "Critic")
        tested = {task: [e for e in aside.values() if e.labels.task == task] for task in known}
        found = {task: asdict(_validation(critic, some, judging)) for task, some in tested.items()}
        fit(range(len(examples)), 1, "Critic, with all episodes")
        record = Version(
            name="",
            parent=None,
            created=datetime.datetime.now(datetime.UTC).isoformat(),
            task=focus[-1],
            tasks=known,
            episodes=[episode.id for episode in examples],
            spec=spec,
            policy=model.name,
            settings=model.settings,
            normalization={},
            method="pairs",
            config=settings | {"validation": found},
            drift=[],
            fingerprint=run.fingerprint,
            role=CRITIC,
        )
        return run.store(record, *_packed(critic))


def _training_set(
    stored: Sequence[Episode], tasks: Sequence[str], others: Sequence[str], judging: Judging
) -> tuple[Spec, list[Episode]]:
    """Returns the sensors that the requested tasks have, and the examples that have them too."""
    examples = without_glitches(_examples(stored, tasks, others, judging))
    requested = [episode for episode in examples if episode.labels.task in tasks] or examples
    spec = replace(fullest_spec(requested), action=None, signals=())
    fitting = [e for e in with_sensors(examples, spec.camera_names) if len(whole(e)) > 1]
    return spec, _examples(fitting, tasks, others, judging)


def _examples(
    stored: Sequence[Episode], tasks: Sequence[str], others: Sequence[str], judging: Judging
) -> list[Episode]:
    """Returns episodes that a person or a simulator labelled. A model's labels are never used."""
    usable = [e for e in stored if e.in_use and not e.origin.held_out and e.steps > 1]
    # In a dry run nothing moves, whatever its label says.
    usable = [e for e in usable if e.usable.get("executed") or e.spec.action is None]
    # Sorted by number, as ids and times differ between two recordings made with the same seed.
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
    picked = (some[1::_VALIDATED_EVERY][-_MAX_VALIDATED:] for some in groups.values())
    return {episode.id: episode for some in picked for episode in some}


def _validation(critic: Critic, episodes: Sequence[Episode], judging: Judging) -> Validation:
    successes, failures, demonstrations = list[Reading](), list[Reading](), list[Reading]()
    for episode in episodes:
        [reading] = read(critic, episode, [episode.labels.instruction])
        (failures if episode.labels.success is False else successes).append(reading)
        if episode.is_usable_demo:  # A policy's progress need not rise with time.
            demonstrations.append(reading)
    undone = failures + [reading.until(_CUT_SHORT) for reading in successes]
    found = sum(reading.done_at(**judging.rule) is not None for reading in successes)
    fooled = sum(reading.done_at(**judging.rule) is not None for reading in undone)
    f1 = 2 * found / (found + fooled + len(successes))
    orders = [reading.value_order(**judging.rule) for reading in demonstrations or successes]
    order = float(np.mean(orders))
    # F1 does not decide, because on few episodes a model that always says done scores well.
    fault, margin = None, found / len(successes) - fooled / len(undone)
    if margin < judging.least_margin:
        fault = (
            f"it saw {found} of {len(successes)} successes, and took {fooled} of {len(undone)} "
            f"failed or cut episodes for one (margin {margin:.2f}, under "
            f"{judging.least_margin:g})"
        )
    elif order < judging.least_value_order:
        fault = (
            f"its progress does not rise with time (correlation {order:.2f}, under "
            f"{judging.least_value_order:g})"
        )
    return Validation(len(successes), len(failures), f1, order, fault)


def _packed(critic: Critic) -> tuple[bytes, list[bytes]]:
    """Returns the trained weights' file, and that of any frozen encoder, which versions share."""
    tensors = critic.state_dict()
    names = [name for name, weights in critic.named_parameters() if not weights.requires_grad]
    frozen = {name: tensors.pop(name) for name in names}
    return as_file(tensors), [as_file(frozen)] if frozen else []
