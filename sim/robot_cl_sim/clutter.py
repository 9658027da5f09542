"""The things that lie about a desk, and where each episode puts them. Metres and radians."""

import colorsys
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats
from robot_cl_sim.task import Clutter, Color, SceneObject

_STOCK = 4
"""A scene holds this many props for each that an episode shows."""
_TRIES = 100
_BASE_RADIUS_M = 0.08
_LOW_M = 0.015
"""A carried object clears a prop of this height."""
_FINGERS_M = 0.03
"""The room that open jaws need around an object."""
_SWEEP_M = 0.065
"""How far the hand and its camera reach to either side of their path."""
_SHEET_M = 0.0004
"""The thickness of paper and cloth. A zone or a plate is higher, and so covers them."""

_COVERS = ("fabric", "stripes", "plaid", "dots", "marble", "speckle", "wood", "print")
# The shape, the ranges of the length, width and height, and the textures to choose from.
_KINDS = {
    "paper": ("box", (0.07, 0.15), (0.06, 0.1), (_SHEET_M, _SHEET_M), ("print",)),
    "cloth": ("box", (0.07, 0.13), (0.06, 0.1), (_SHEET_M, _SHEET_M), ("fabric", "plaid")),
    "pen": ("rod", (0.08, 0.13), (0.008, 0.011), None, ("wood", "stripes", "marble")),
    "eraser": ("box", (0.035, 0.05), (0.015, 0.022), (0.008, 0.012), _COVERS),
    "cap": ("disc", (0.022, 0.035), None, (0.003, 0.012), _COVERS),
    "coin": ("disc", (0.016, 0.026), None, (0.002, 0.003), ("speckle", "marble")),
    "book": ("box", (0.1, 0.14), (0.07, 0.1), (0.016, 0.03), _COVERS),
    "carton": ("box", (0.05, 0.08), (0.04, 0.06), (0.03, 0.06), _COVERS),
    "tin": ("disc", (0.045, 0.07), None, (0.04, 0.09), _COVERS),
}


@dataclass(frozen=True)
class Prop:
    """A `box`, an upright `disc`, or a `rod` that lies along its x axis."""

    name: str
    shape: str
    length: float
    width: float
    height: float
    color: Color
    texture: str

    @property
    def sheet(self) -> bool:
        """So thin that nothing collides with it, and other things may lie on it."""
        return self.height <= _SHEET_M


@functools.lru_cache(maxsize=16)
def props(clutter: Clutter | None) -> tuple[Prop, ...]:
    """Returns all the props that the episodes of a scene choose from."""
    if clutter is None:
        return ()
    rng, made = np.random.default_rng([clutter.collection, 4]), []
    for number, kind in zip(range(_STOCK * clutter.count), itertools.cycle(_KINDS)):
        shape, lengths, widths, heights, textures = _KINDS[kind]
        length = rng.uniform(*lengths)
        width = rng.uniform(*widths) if widths else length
        height = rng.uniform(*heights) if heights else width
        saturation, value = rng.uniform((0.05, 0.4), (0.35, 0.85)).tolist()
        if kind == "paper":
            saturation, value = saturation / 3, 0.9
        color = colorsys.hsv_to_rgb(rng.random(), saturation, value)
        texture = textures[rng.integers(len(textures))]
        made.append(Prop(f"clutter/{kind}_{number}", shape, length, width, height, color, texture))
    return tuple(made)


def draw_clutter(
    clutter: Clutter, objects: Sequence[SceneObject], layout: Sequence[Sequence[float]], seed: int
) -> dict[Prop, tuple[float, float, float]]:
    """Returns (x, y, yaw) for this episode's props: fewer than `count` if the rest find no room.

    Low ones lie among the objects. Tall ones keep clear of every straight way between the arm's
    base and the objects, so the places depend on the scene and `seed`, not on the goal.
    """
    rng, stock = np.random.default_rng([seed, 5]), props(clutter)
    starts = np.array([(0, 0), *(place[:2] for place in layout)], float)
    radii = [_BASE_RADIUS_M] + [
        thing.size / (2 if thing.round else math.sqrt(2)) + (_FINGERS_M if thing.movable else 0.01)
        for thing in objects
    ]
    ways = [np.linspace(*ends, 12) for ends in itertools.combinations(starts, 2)]
    # What is taken, as circles: rows of x, y and the radius.
    solids, sheets = np.column_stack([starts, radii]), np.empty((0, 3))
    swept = np.insert(np.reshape(ways, (-1, 2)), 2, _SWEEP_M, axis=1)
    low, high = zip(clutter.x, clutter.y, (-math.pi, math.pi), strict=True)

    placed: dict[Prop, tuple[float, float, float]] = {}
    for prop in (stock[index] for index in rng.permutation(len(stock))):
        taken = sheets if prop.sheet else solids
        if prop.height > _LOW_M:
            taken = np.concatenate([taken, swept])
        for x, y, yaw in rng.uniform(low, high, (_TRIES, 3)).tolist():
            outline = _outline(prop, x, y, yaw)
            if not _overlap(outline, taken):
                placed[prop] = x, y, yaw
                if prop.sheet:
                    sheets = np.concatenate([sheets, outline])
                else:
                    solids = np.concatenate([solids, outline])
                break
        if len(placed) == clutter.count:
            break
    return placed


def _outline(prop: Prop, x: float, y: float, yaw: float) -> Floats:
    """Returns a row of circles that covers the prop, so that a long one fits a narrow gap."""
    count = max(1, round(prop.length / prop.width))
    piece = prop.length / count
    along = (np.arange(count) - (count - 1) / 2) * piece
    radius = prop.width / 2 if prop.shape == "disc" else math.hypot(piece, prop.width) / 2
    xs, ys = x + along * math.cos(yaw), y + along * math.sin(yaw)
    return np.column_stack([xs, ys, np.full(count, radius)])


def _overlap(circles: Floats, others: Floats) -> bool:
    distances = np.linalg.norm(circles[:, None, :2] - others[:, :2], axis=2)
    return bool((distances < circles[:, 2:] + others[:, 2]).any())
