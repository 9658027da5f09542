"""A flow-matching head, which samples one of the ways in which the demonstrations continue."""

import math

import torch
from torch import Tensor, nn

_WIDTH, _BLOCKS = 128, 2
_DRAWS = 4
"""The number of noise draws per sample. They share its encoding, which costs far more."""
_OCTAVES = 4


class Flow(nn.Module):
    """Flow matching, along a straight path from noise at time 0 to a chunk at time 1.

    It predicts the clean chunk rather than the velocity, as a change to a first guess that has not
    seen the noise. On unimodal data, it therefore learns as fast as a regression.

    Args:
        condition: The width of the features that describe the situation.
        size: The number of values in a chunk.
        steps: The number of Euler steps in sampling.
    """

    frequencies: Tensor

    def __init__(self, condition: int, size: int, steps: int) -> None:
        super().__init__()
        self._steps = steps
        self.inward = nn.Linear(size + 2 * _OCTAVES, _WIDTH)
        self.films = nn.ModuleList(nn.Linear(condition, 2 * _WIDTH) for _ in range(_BLOCKS))
        self.blocks = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(_BLOCKS))
        self.outward = nn.Linear(_WIDTH, size)
        self.outward.weight.data *= 0.1
        frequencies = math.pi / 2 * 2.0 ** torch.arange(_OCTAVES)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def denoised(
        self, condition: Tensor, guess: Tensor, clean: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """Adds noise to (B, size) chunks, and returns (B, draws, size) predictions of them."""
        # Drawn on the CPU, so that a seed means the same on every device.
        noise = torch.randn(len(clean), _DRAWS, clean.shape[1], generator=generator).to(clean)
        times = torch.rand(len(clean), _DRAWS, 1, generator=generator)
        times = ((times + torch.arange(_DRAWS)[:, None]) / _DRAWS).to(clean)
        films = [film(condition)[:, None] for film in self.films]
        return guess[:, None] + self._change(noise.lerp(clean[:, None], times), times, films)

    def sample(
        self, condition: Tensor, guess: Tensor, noise: Tensor, guide: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Turns (B, H, A) noise into chunks.

        Args:
            guide: Chunks to stay near, and (B, H) weights. A row of weight 1 is copied, and the
                later steps make the other rows fit it.
        """
        films, chunks = [film(condition) for film in self.films], noise
        if guide is not None:  # The first steps choose the way, so they must see the guide clearly.
            chunks = _pulled(chunks, *guide)
        for step in range(self._steps):
            time = torch.full_like(condition[:, :1], step / self._steps)
            clean = guess + self._change(chunks.flatten(1), time, films).view_as(guess)
            if guide is not None:
                clean = _pulled(clean, *guide)
            chunks = chunks + (clean - chunks) / (self._steps - step)
        return chunks

    def _change(self, noisy: Tensor, time: Tensor, films: list[Tensor]) -> Tensor:
        phases = time * self.frequencies
        # The input is scaled by the time, so that pure noise has no effect.
        hidden = self.inward(torch.cat([noisy * time, phases.sin(), phases.cos()], dim=-1))
        for film, block in zip(films, self.blocks, strict=True):
            scale, shift = film.chunk(2, dim=-1)
            normed = nn.functional.layer_norm(hidden, (_WIDTH,))
            hidden = hidden + block(nn.functional.silu(torch.addcmul(shift, normed, 1 + scale)))
        change: Tensor = self.outward(hidden)
        return change


def _pulled(chunks: Tensor, towards: Tensor, weights: Tensor) -> Tensor:
    return chunks + weights[:, :, None] * (towards - chunks)
