"""A view of stored demonstrations as training samples, at one policy's resolution."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Batch, InputError
from robot_cl.core.matching import Match, match
from robot_cl.learn.keepers import Keeper
from robot_cl.learn.samplers import Rows
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.progress import progress_bar
from robot_cl.store import Episode


@dataclass(frozen=True)
class Selection:
    """The steps of one episode that become samples."""

    episode: Episode
    steps: Rows


def select(episodes: Sequence[Episode], new_task: str, keeper: Keeper) -> list[Selection]:
    """Picks every taught step of the new task, and those of earlier tasks that `keeper` keeps."""
    if keeper.keeps_nothing:
        episodes = [episode for episode in episodes if episode.labels.task == new_task]
    by_task: dict[str, list[Selection]] = {}
    # Not by id or time, which differ between two recordings made with the same seed.
    for episode in sorted(episodes, key=lambda e: (e.labels.task, e.origin.number, e.id)):
        taught = episode.taught_steps()
        by_task.setdefault(episode.labels.task, []).append(Selection(episode, taught))

    selections = by_task.pop(new_task, [])
    keys = {task: np.concatenate([*map(_keys, whole)]) for task, whole in by_task.items()}
    for task, kept in keeper.keep(keys).items():
        ends = np.cumsum([len(whole.steps) for whole in by_task[task]])
        for whole, mask in zip(by_task[task], np.split(kept, ends[:-1]), strict=True):
            selections.append(Selection(whole.episode, whole.steps[mask]))
    return [selection for selection in selections if len(selection.steps)]


def _keys(selection: Selection) -> NDArray[np.float64]:
    """Gives each step a random number in [0, 1) that is the same in every run."""
    episode = selection.episode
    seed = episode.origin.seed
    rng = np.random.default_rng(zlib.crc32(episode.id.encode()) if seed is None else seed)
    return rng.random(episode.steps)[selection.steps]


class ReplayView:
    """The selected samples in memory, with joints and actions in the policy's order.

    Attributes:
        rows: Each task's sample numbers.
    """

    def __init__(self, selections: Sequence[Selection], policy: TrainablePolicy) -> None:
        matches = [_match(policy, selection.episode) for selection in selections]
        total, spec = sum(len(selection.steps) for selection in selections), policy.spec
        self.joints = np.empty((total, len(spec.joints)), np.float32)
        self.targets = np.empty((total, policy.horizon, len(spec.action_names)), np.float32)
        self._valid = np.empty((total, policy.horizon), bool)
        self._images = {}
        for camera in spec.cameras:
            sample = policy.resize(
                camera.name, np.zeros((1, camera.height, camera.width, 3), np.uint8)
            )
            self._images[camera.name] = np.empty((total, *sample.shape[1:]), np.uint8)
        self._instructions: list[str] = []
        tasks: list[str] = []
        with progress_bar("Loading", len(selections), "episodes") as bar:
            for selection, columns in zip(selections, matches, strict=True):
                self._load(selection, columns, policy)
                tasks += [selection.episode.labels.task] * len(selection.steps)
                bar.update()
        names = np.array(tasks)
        self.rows: Mapping[str, Rows] = {
            task: np.flatnonzero(names == task) for task in dict.fromkeys(tasks)
        }

    def batch(self, rows: Rows, device: torch.device) -> Batch[torch.Tensor]:
        def take(array: NDArray[Any]) -> torch.Tensor:
            return torch.from_numpy(array.take(rows, axis=0)).to(device)

        return Batch(
            images={name: take(images) for name, images in self._images.items()},
            joints=take(self.joints),
            instructions=[self._instructions[row] for row in rows],
            targets=take(self.targets),
            valid=take(self._valid),
        )

    def _load(self, selection: Selection, columns: Match, policy: TrainablePolicy) -> None:
        episode, steps = selection.episode, selection.steps
        rows = slice(len(self._instructions), len(self._instructions) + len(steps))
        self._instructions += [episode.labels.instruction] * len(steps)
        self.joints[rows] = np.concatenate([*episode.readings(JOINTS, steps)])[:, columns.joints]
        if not np.isfinite(self.joints[rows]).all():
            raise InputError(f"Episode {episode.id} has non-finite joints. {episode.how_to_skip}")
        for name, images in self._images.items():
            images[rows] = np.concatenate(
                [policy.resize(name, piece) for piece in episode.readings(name, steps)]
            )

        # A chunk stops at the episode's end or the first untaught step, and repeats its last row.
        targets = episode.read("steps/target")[:, columns.actions]
        taught = np.append(np.isfinite(targets).all(axis=1), np.zeros(policy.horizon, bool))
        ahead = steps[:, None] + np.arange(policy.horizon)
        valid = self._valid[rows] = np.logical_and.accumulate(taught[ahead], axis=1)
        self.targets[rows] = targets[np.minimum(ahead, (steps + valid.sum(axis=1) - 1)[:, None])]


def _match(policy: TrainablePolicy, episode: Episode) -> Match:
    mend = f"Keep each robot in a workspace of its own. {episode.how_to_skip}"
    if not math.isclose(episode.spec.rate_hz, policy.spec.rate_hz, rel_tol=0.01):
        raise InputError(
            f"Episode {episode.id} was recorded at {episode.spec.rate_hz:g} Hz, but the policy "
            f"learns at {policy.spec.rate_hz:g} Hz. {mend}"
        )
    return match(policy.spec, episode.spec, f"episode {episode.id} of {episode.labels.task}", mend)
