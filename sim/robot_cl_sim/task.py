"""A simulated task: objects, where they may start, and a goal. Metres and radians throughout."""

from dataclasses import dataclass, field

from robot_cl.core import Task

Range = tuple[float, float]
Color = tuple[float, float, float]

MOVABLE_SHAPES = ("cube", "cylinder", "ball")
REGION_SHAPES = ("zone", "plate", "tray", "bowl")
PATTERNS = 48
"""Textures are numbered below this."""

COLORS: dict[str, Color] = {
    "red": (0.9, 0.1, 0.1),
    "green": (0.1, 0.75, 0.15),
    "blue": (0.1, 0.25, 0.95),
    "yellow": (0.95, 0.85, 0.1),
    "purple": (0.6, 0.2, 0.8),
    "orange": (1.0, 0.5, 0.05),
    "cyan": (0.1, 0.8, 0.85),
    "pink": (1.0, 0.55, 0.7),
    "brown": (0.45, 0.28, 0.12),
    "white": (1.0, 1.0, 1.0),
    "black": (0.05, 0.05, 0.05),
}

PREDICATES = {
    "inside": (MOVABLE_SHAPES, REGION_SHAPES),
    "on_top_of": (MOVABLE_SHAPES, MOVABLE_SHAPES),
    "lifted": (MOVABLE_SHAPES,),
    "grasped": (MOVABLE_SHAPES,),
}
"""For each predicate, the shapes that each of its arguments may have."""


@dataclass(frozen=True)
class SceneObject:
    """Something on the table. The arm's base is at the origin, facing +x, with z up."""

    name: str
    shape: str
    size: float
    """The width or diameter."""
    height: float
    color: Color
    mass: float
    x: Range
    y: Range
    yaw: Range
    texture: str | None = None

    @property
    def movable(self) -> bool:
        return self.shape in MOVABLE_SHAPES

    @property
    def round(self) -> bool:
        return self.shape in ("cylinder", "ball", "plate", "bowl")

    @property
    def walled(self) -> bool:
        return self.shape in ("tray", "bowl")


def usual_height(shape: str, size: float) -> float:
    return {"zone": 0.001, "plate": 0.001, "tray": 0.015, "bowl": 0.015}.get(shape, size)


@dataclass(frozen=True)
class Room:
    """How the table looks, and how it is lit."""

    color: Color = (0.52, 0.5, 0.47)
    pattern: int | None = None
    light: Color = (0.5, 0.5, 0.5)
    light_from: tuple[float, float] = (0.25, 0.3)
    """Where the lamp is in x and y, for each metre of its height."""
    texture: str | None = None
    """The table's, in place of a pattern."""


@dataclass(frozen=True)
class Clutter:
    """Things that are no part of any goal. Each episode chooses them and their places anew."""

    count: int
    x: Range = (-0.05, 0.37)
    y: Range = (-0.3, 0.3)
    """With `x`, about what the front camera sees."""
    collection: int = 0
    """Each number stands for other sizes, colours and textures."""


@dataclass(frozen=True)
class Predicate:
    name: str
    objects: tuple[str, ...]


@dataclass(frozen=True)
class SimTask(Task):
    """Succeeds when all of `goal` holds, provided that nothing in `avoid` ever did."""

    objects: tuple[SceneObject, ...] = ()
    spacing: float = 0.07
    """The least distance between the centres of movable objects at the start."""
    goal: tuple[Predicate, ...] = ()
    avoid: tuple[Predicate, ...] = ()
    room: Room = field(default_factory=Room)
    environment: str | None = None
    """In place of objects and a goal: the Gymnasium environment that `GymRobot` runs for it."""
    clutter: Clutter | None = None

    @property
    def simulated(self) -> bool:
        return bool(self.goal or self.environment)
