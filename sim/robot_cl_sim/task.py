"""A simulated task: objects, where they may start, and a goal. Metres and radians throughout."""

from dataclasses import dataclass

from robot_cl.core import Task

Range = tuple[float, float]

MOVABLE_SHAPES = ("cube", "cylinder")
REGION_SHAPES = ("zone", "tray")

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
    color: tuple[float, float, float]
    mass: float
    x: Range
    y: Range
    yaw: Range

    @property
    def movable(self) -> bool:
        return self.shape in MOVABLE_SHAPES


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

    @property
    def simulated(self) -> bool:
        return bool(self.goal)
