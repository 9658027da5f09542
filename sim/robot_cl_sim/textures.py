"""Procedural textures. Each is a square that tiles, and darkens its object's colour."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Rng = np.random.Generator
_Grid = NDArray[np.float64]


def draw_texture(name: str, pixels: int) -> _Grid:
    """Returns factors from 0 to 1 on red, green and blue, always the same for a name and size."""
    shade, darkest = TEXTURES[name]
    v, u = np.indices((pixels, pixels)) / pixels
    depth = shade(np.random.default_rng(zlib.crc32(name.encode())), u, v).clip(0, 1)
    factors: _Grid = 1 - depth[..., None] * (1 - np.array(darkest))
    return factors


def _noise(rng: _Rng, like: _Grid, across: float, down: float | None = None) -> _Grid:
    """Smooth noise of unit variance, with about this many waves across and down the square."""
    waves = np.fft.fftfreq(len(like), 1 / len(like))
    kept = np.exp(-((waves / across) ** 2) - (waves[:, None] / (down or across)) ** 2)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=like.shape)) * kept).real
    scaled: _Grid = (noise - noise.mean()) / noise.std()
    return scaled


def _wave(turns: _Grid) -> _Grid:
    """Runs from 0 to 1 and back in each turn."""
    cosine: _Grid = np.cos(2 * np.pi * turns)
    return 0.5 - 0.5 * cosine


def _wood(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    rings = (6 * v + 0.35 * _noise(rng, u, 1.5, 3)) % 1
    return 0.15 + 0.6 * rings**2 + 0.12 * _noise(rng, u, 3, 60)


def _planks(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    board = (4 * v).astype(int)
    rings = (28 * v + 0.9 * _noise(rng, u, 2, 7) + rng.random(4)[board]) % 1
    grain = 0.3 * rings**2 + 0.08 * _noise(rng, u, 6, 150) + 0.06 * _noise(rng, u, 2, 10)
    shade: _Grid = 0.1 + grain + rng.uniform(0, 0.3, 4)[board] + 0.6 * (4 * v % 1 < 0.015)
    return shade


def _speckle(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    return 0.25 + 0.6 * (_noise(rng, u, 14) > 0.8) + 0.14 * _noise(rng, u, 20)


def _cork(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    return 0.3 + 0.2 * _noise(rng, u, 12) + 0.5 * (_noise(rng, u, 18, 10) > 1.4)


def _marble(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    veins = _wave(2 * u + v + 0.3 * _noise(rng, u, 2.5) + 0.05 * _noise(rng, u, 12)) ** 8
    return 0.15 + 0.65 * veins + 0.08 * _noise(rng, u, 6)


def _fabric(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    threads = _noise(rng, u, 4, 100) + _noise(rng, u, 100, 4)
    return 0.25 + 0.3 * _wave(16 * u) * _wave(16 * v) + 0.13 * threads


def _stripes(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    return 0.1 + 0.75 * (_wave(4 * v) > 0.5) + 0.05 * _noise(rng, u, 20)


def _plaid(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    bands = 0.35 * (_wave(4 * u) > 0.6) + 0.35 * (_wave(4 * v) > 0.6)
    return 0.1 + bands + 0.05 * (_noise(rng, u, 4, 100) + _noise(rng, u, 100, 4))


def _dots(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    return 0.1 + 0.8 * (_wave(3 * u) * _wave(3 * v) > 0.45) + 0.05 * _noise(rng, u, 20)


def _print(rng: _Rng, u: _Grid, v: _Grid) -> _Grid:
    lines = (_wave(14 * v) > 0.65) & (abs(u - 0.5) < 0.4) & (abs(v - 0.5) < 0.43)
    return 0.05 + 0.7 * (lines & (_noise(rng, u, 25, 14) > -0.5)) + 0.02 * _noise(rng, u, 3)


TEXTURES: dict[str, tuple[Callable[[_Rng, _Grid, _Grid], _Grid], tuple[float, float, float]]] = {
    "wood": (_wood, (0.55, 0.43, 0.33)),
    "planks": (_planks, (0.48, 0.42, 0.37)),
    "speckle": (_speckle, (0.3, 0.3, 0.32)),
    "cork": (_cork, (0.45, 0.37, 0.3)),
    "marble": (_marble, (0.45, 0.47, 0.5)),
    "fabric": (_fabric, (0.5, 0.5, 0.52)),
    "stripes": (_stripes, (0.42, 0.46, 0.52)),
    "plaid": (_plaid, (0.5, 0.48, 0.48)),
    "dots": (_dots, (0.42, 0.38, 0.38)),
    "print": (_print, (0.3, 0.3, 0.35)),
}
"""By name: how dark each point is, from 0 to 1, and the factors at the darkest."""
