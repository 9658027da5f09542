"""The reward model's loss, on VLAC's pairs of frames (Zhai et al., 2025) and on failures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from robot_cl.core import JOINTS, Floats
from robot_cl.learn.critic import Critic
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.hardware import Hardware
from robot_cl.reward.settings import Pairing
from robot_cl.store import Episode
from robot_cl.store.episode import Rows

_NOT_DONE, _DONE = 0.8, 0.95
"""A successful episode is labelled not done before the first fraction, and done after the last."""
_PAIRS = ((0, 1), (1, 0), (0, 2), (2, 0))
"""Indices into a sample's five frames: random, just after it, random again, not done and done."""
_CHANGED = 24
"""A colour (0 to 255) must differ by more than this to count. Less is noise or compression."""


def whole(episode: Episode) -> Selection:
    """Selects every step that has joints, whether or not it has an action."""
    steps = np.flatnonzero(np.isfinite(episode.seen(JOINTS)).all(axis=1))
    nothing = np.zeros((episode.steps, len(episode.spec.action_names)))
    return Selection(episode, only=steps, imitated=nothing)


def progress_labels(first: Rows, second: Rows, last: Rows) -> Floats:
    """Returns the fraction of the way from step `first` to step `last` that is done at `second`."""
    first, second = np.minimum(first, last), np.minimum(second, last)
    labels: Floats = ((second - first) / np.maximum(last - first, 1)).clip(-1, 1)
    return labels


class Pairs:
    """An `Objective` whose samples are episodes, with five frames drawn from each.

    Args:
        members: Which of the loader's episodes to learn from. Those not labelled false succeeded.
        focus: The tasks that get the `focus` share of the draws.
    """

    def __init__(
        self,
        critic: Critic,
        loader: BatchLoader,
        members: Sequence[int],
        focus: Sequence[str],
        pairing: Pairing,
    ) -> None:
        self._critic, self._loader, self._pairing = critic, loader, pairing
        episodes = [selection.episode for selection in loader.view.selections]
        rates_hz = np.array([episode.spec.rate_hz for episode in episodes])
        self._spacings = np.rint(pairing.spacing_s * rates_hz).astype(np.intp).clip(1)
        self._succeeded = np.array([e.labels.success is not False for e in episodes])
        self._counts = np.diff(loader.view.starts)
        lingered = np.array([round(e.origin.linger_s * e.spec.rate_hz) for e in episodes])
        self._lasts = np.maximum(self._counts - 1 - lingered * self._succeeded, 0)
        self._instructions = sorted({episode.labels.instruction for episode in episodes})
        tasks = np.array([episode.labels.task for episode in episodes])
        used = np.isin(np.arange(len(episodes)), members)
        shown = np.array([episode.origin.kind == "demonstration" for episode in episodes])
        self._lengths = self._lasts.copy()
        self._probabilities = np.zeros(len(episodes))
        others = set(tasks[used]) - set(focus)
        focused = pairing.focus if others else 1.0
        for task in set(tasks[used]):
            share = (1 - focused) / len(others) if task in others else focused / len(focus)
            good, bad = (used & (tasks == task) & (self._succeeded == s) for s in (True, False))
            if (good & shown).any():  # A policy that took longer had a setback before this.
                usual_s = np.median((self._lasts / rates_hz)[good & shown])
                usual = (usual_s * rates_hz + 1e-6).astype(np.intp)
                self._lengths[good & ~shown] = np.minimum(self._lasts, usual)[good & ~shown]
            failures = pairing.failures * bad.any()
            self._probabilities[good] = share * (1 - failures) / max(good.sum(), 1)
            self._probabilities[bad] = share * failures / max(bad.sum(), 1)
        self._probabilities /= self._probabilities.sum()

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        return rng.choice(len(self._probabilities), count, p=self._probabilities)

    def loss(self, rows: Rows, hardware: Hardware, rng: np.random.Generator) -> Tensor:
        frames = self._frames(rows, rng)
        view = self._loader.view
        plain = view.batch((view.starts[rows] + frames).ravel(), hardware.device)
        instructions = [*plain.instructions[: len(rows)]]
        wrong = rng.random(len(rows)) < self._pairing.wrong_instruction
        wrong &= self._succeeded[rows] & (len(self._instructions) > 1)
        for place in np.flatnonzero(wrong):
            others = [each for each in self._instructions if each != instructions[place]]
            instructions[place] = others[rng.integers(len(others))]
        batch = self._loader.augmented(replace(plain, instructions=instructions * len(frames)), rng)
        with hardware.autocast():
            embedded = self._critic.embed(batch).float().unflatten(0, frames.shape)

        def tensor(values: Floats | Rows) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=hardware.device)

        real = tensor(self._succeeded[rows] & ~wrong)
        images = [each.unflatten(0, frames.shape) for each in plain.images.values()]
        still = {other: self._is_still(images, other) for other in (1, 2)}
        errors = []
        for first, second in _PAIRS:
            labels = tensor(progress_labels(frames[first], frames[second], self._lasts[rows]))
            labels = labels * real * ~still[first + second]
            # A failure may have got some way between two frames, so only its end is known.
            counts = tensor(self._succeeded[rows] | (first + second == 2))
            progress = self._critic.progress(embedded[first], embedded[second])
            errors.append(counts * (progress - labels).abs())
        done = torch.stack([self._critic.done(each) for each in embedded[3:]])
        wanted = torch.stack([torch.zeros_like(real), real])
        done_loss = nn.functional.binary_cross_entropy_with_logits(done, wanted)
        return torch.stack(errors).mean() + done_loss

    def _frames(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """Returns the steps of each sample's five frames, with shape (5, episodes)."""
        counts, lasts, lengths = self._counts[rows], self._lasts[rows], self._lengths[rows]
        firsts = lasts - lengths
        one = firsts + rng.integers(np.maximum(lengths, 1))
        following = np.minimum(one + self._spacings[rows], counts - 1)
        other = rng.integers(firsts, counts)
        early = rng.integers(np.maximum(firsts + np.ceil(_NOT_DONE * lengths).astype(int), 1))
        done = rng.integers(np.minimum(firsts + (_DONE * lengths).astype(int) + 1, lasts), counts)
        success = np.stack([one, following, other, early, done])
        failure = rng.integers(counts, size=success.shape)
        failure[:2], failure[2] = 0, rng.integers(counts // 2, counts)
        return np.where(self._succeeded[rows], success, failure)

    def _is_still(self, images: Sequence[Tensor], other: int) -> Tensor:
        """Whether, in every camera, hardly a pixel differs between the first frame and `other`."""
        changed = [
            ((each[0].short() - each[other]).abs().amax(-1) > _CHANGED).float().mean((1, 2))
            for each in images
        ]
        if not changed:
            return torch.tensor(False)
        return torch.stack(changed).amax(0) < self._pairing.still
