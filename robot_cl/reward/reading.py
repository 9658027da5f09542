"""How a reward model reads episodes. Importing this loads torch."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import JOINTS, Batch, Floats, Image, Observation, Spec
from robot_cl.core.matching import match
from robot_cl.learn.critic import Critic
from robot_cl.store import Episode
from robot_cl.store.episode import Rows

RATE_HZ = 10
"""Episodes are read at about this rate, or their own if that is lower."""
_AT_ONCE = 64


@dataclass(frozen=True)
class Reading:
    """What a critic saw in an episode, at moments that are `period_s` apart."""

    period_s: float
    progress: Floats
    """The fraction of the task that has been done since the scene was reset."""
    done: Floats
    """The probability that the task is done."""

    def until(self, share: float) -> "Reading":
        count = max(int(share * len(self.done)), 1)
        return Reading(self.period_s, self.progress[:count], self.done[:count])

    def done_at(self, sure: float, hold_s: float) -> int | None:
        """Returns where `done` began to stay above `sure`, for `hold_s` or until the end."""
        count = math.ceil(hold_s / self.period_s - 1e-6) + 1
        done = np.append(self.done > sure, np.ones(count - 1, bool))
        held = np.lib.stride_tricks.sliding_window_view(done, count).all(axis=1)
        return int(held.argmax()) if held.any() else None

    def value_order(self, sure: float, hold_s: float) -> float:
        """VLAC's VOC: the rank correlation of progress with time, until the task is done."""
        from scipy import stats

        values = self.progress[: (self.done_at(sure, hold_s) or len(self.progress)) + 1]
        if len(values) < 2 or np.ptp(values) == 0:
            return 0.0
        return float(stats.spearmanr(values, np.arange(len(values))).statistic)


@torch.inference_mode()
def read(
    critic: Critic, episode: Episode, instructions: Sequence[str], root: Episode | None = None
) -> list[Reading]:
    """Reads an episode under each instruction. A branch's progress counts from its `root`."""
    every = max(round(episode.spec.rate_hz / RATE_HZ), 1)
    steps = np.arange(episode.steps - 1, -1, -every)[::-1]
    pieces: list[tuple[Episode, Rows]] = [(root or episode, np.zeros(1, np.intp))]
    pieces += [(episode, np.array(some)) for some in itertools.batched(steps, _AT_ONCE)]
    embedded: list[list[Tensor]] = [[] for _ in instructions]
    for source, some in pieces:
        images, joints = _seen(critic, source, some)
        for rows, instruction in zip(embedded, instructions, strict=True):
            rows.append(critic.embed(_batch(critic, images, joints, instruction)))
    readings = []
    for first, *rest in embedded:
        later = torch.cat(rest)
        progress = critic.progress(first.expand_as(later), later).clamp(-1, 1).nan_to_num()
        done = critic.done(later).sigmoid().nan_to_num()
        period_s = every / episode.spec.rate_hz
        readings.append(Reading(period_s, progress.cpu().numpy(), done.cpu().numpy()))
    return readings


@torch.inference_mode()
def done_probability(
    critic: Critic, joints: Sequence[int], instruction: str, observation: Observation
) -> float:
    """Returns the probability that the task is done. `joints` are as `joints_of` returns them."""
    images = {n: critic.resize(n, observation.images[n][None]) for n in critic.spec.camera_names}
    batch = _batch(critic, images, observation.joints[None, joints], instruction)
    return float(critic.done(critic.embed(batch)).sigmoid())


def joints_of(critic: Spec, other: Spec, name: str) -> list[int]:
    """Returns the columns of a critic's joints on a robot or in an episode, which must fit."""
    hint = "Train a critic on this robot's episodes with `robot-cl critic`."
    return match(critic, other, name, hint).joints


def _seen(critic: Critic, episode: Episode, steps: Rows) -> tuple[dict[str, Image], Floats]:
    columns = joints_of(critic.spec, episode.spec, f"episode {episode.id}")
    images = {n: critic.resize(n, episode.seen(n, steps)) for n in critic.spec.camera_names}
    return images, episode.seen(JOINTS, steps)[:, columns]


def _batch(
    critic: Critic, images: dict[str, Image], joints: Floats, instruction: str
) -> Batch[Tensor]:
    device, nothing = next(critic.parameters()).device, torch.empty(0)
    return Batch(
        {name: torch.tensor(frames, device=device) for name, frames in images.items()},
        torch.tensor(joints, dtype=torch.float32, device=device),
        [instruction] * len(joints),
        nothing,
        nothing,
    )
