"""Generates four suites of ten tasks in LIBERO's manner, and as many again for tuning.

Stored episodes and versions name these tasks, so what is generated must never change.
"""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from robot_cl_sim.task import (
    COLORS,
    MOVABLE_SHAPES,
    PATTERNS,
    REGION_SHAPES,
    Predicate,
    Range,
    Room,
    SceneObject,
    SimTask,
    usual_height,
)

_TASKS = 10
_ONE_STEP_S, _TWO_STEPS_S = 8.0, 16.0
_BRIGHT = ("red", "green", "blue", "yellow", "purple", "orange", "cyan", "pink")
_Area = tuple[Range, Range]
_MIDDLE: _Area = ((0.16, 0.245), (-0.11, 0.11))
_SIDES: tuple[_Area, ...] = (
    ((0.13, 0.16), (0.16, 0.19)),
    ((0.13, 0.16), (-0.19, -0.16)),
    ((0.3, 0.31), (-0.03, 0.03)),
)
_SLOTS: dict[str, _Area] = {
    f"{row} {column}": ((x - 0.012, x + 0.012), (y - 0.015, y + 0.015))
    for row, x in (("near", 0.17), ("far", 0.25))
    for column, y in (("left", 0.08), ("middle", 0.0), ("right", -0.08))
}


@functools.cache
def generated_tasks() -> dict[str, SimTask]:
    """Returns the tasks by name: `goal_0` to `goal_9`, `goal_tuning_0` and so on."""
    suites = {"spatial": _spatial, "object": _object, "goal": _goal, "long": _long}
    return {
        f"{prefix}_{number}": replace(task, name=f"{prefix}_{number}")
        for suite, generate in suites.items()
        for prefix in (suite, f"{suite}_tuning")
        for number, task in zip(range(_TASKS), generate(_Sampler(prefix)), strict=False)
    }


class _Sampler:
    """Draws scenes. It uses only `random()`, the one stream that Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def between(self, low: float, high: float) -> float:
        return round(low + (high - low) * self._random(), 3)

    def shuffled[T](self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def room(self) -> Room:
        grey, brightness = self.between(0.4, 0.65), self.between(0.35, 0.65)
        red, green, blue = (grey + self.between(-0.1, 0.1) for _ in range(3))
        warmth = self.between(-0.08, 0.08)
        return Room(
            color=(red, green, blue),
            pattern=int(self._random() * PATTERNS),
            light=(brightness + warmth, brightness, brightness - warmth),
            light_from=(self.between(-0.6, 0.6), self.between(-0.6, 0.6)),
        )

    def thing(self, color: str, shape: str, area: _Area = _MIDDLE) -> SceneObject:
        movable = shape in MOVABLE_SHAPES
        size = self.between(0.023, 0.028) if movable else self.between(0.07, 0.085)
        height = usual_height(shape, size)
        if movable and shape != "ball":
            height = self.between(0.022, 0.03)
        yaw = (-math.pi, math.pi) if movable else (0.0, 0.0)
        return SceneObject(
            f"{color}_{shape}", shape, size, height, COLORS[color], 0.015, *area, yaw
        )

    def scene(self, receptacles: int) -> tuple[list[SceneObject], list[SceneObject]]:
        """Returns one thing of each shape, and receptacles. No two share a colour."""
        colors = iter(self.shuffled(_BRIGHT))
        things = [self.thing(next(colors), shape) for shape in self.shuffled(MOVABLE_SHAPES)]
        places = zip(
            self.shuffled(REGION_SHAPES), self.shuffled(_SIDES[:receptacles]), strict=False
        )
        return things, [self.thing(next(colors), shape, side) for shape, side in places]


def _spatial(sampler: _Sampler) -> Iterator[SimTask]:
    """Two things are alike, and only the place that the instruction names tells them apart."""
    room, ((thing, other, _), receptacles) = sampler.room(), sampler.scene(2)
    for slot, receptacle in sampler.shuffled([*itertools.product(_SLOTS, receptacles)]):
        slots = [slot, *sampler.shuffled([each for each in _SLOTS if each != slot])]
        things = [
            replace(each, x=_SLOTS[at][0], y=_SLOTS[at][1])
            for each, at in zip((thing, replace(thing, name="twin"), other), slots, strict=False)
        ]
        goal, text = _put(thing, receptacle, f" at the {slot}")
        objects = (*things, *receptacles)
        yield SimTask("", text, _ONE_STEP_S, objects, 0.06, (goal,), room=room)


def _object(sampler: _Sampler) -> Iterator[SimTask]:
    """Each task takes another thing, from among two others, to the same receptacle."""
    color, *colors = sampler.shuffled(_BRIGHT)
    receptacle = sampler.thing(
        color, sampler.shuffled(("tray", "bowl"))[0], sampler.shuffled(_SIDES[:2])[0]
    )
    kinds = sampler.shuffled([*itertools.product(colors, MOVABLE_SHAPES)])[:_TASKS]
    things = [sampler.thing(*kind) for kind in kinds]
    for thing in things:
        others = {t.color: t for t in sampler.shuffled(things) if t.color != thing.color}
        objects = (thing, *[*others.values()][:2], receptacle)
        goal, text = _put(thing, receptacle)
        yield SimTask("", text, _ONE_STEP_S, objects, goal=(goal,), room=sampler.room())


def _goal(sampler: _Sampler) -> Iterator[SimTask]:
    """All tasks share one scene, so only the instruction tells them apart."""
    room, (things, receptacles) = sampler.room(), sampler.scene(3)
    puts = sampler.shuffled([*itertools.starmap(_put, itertools.product(things, receptacles))])
    top, support = sampler.shuffled([thing for thing in things if thing.shape != "ball"])
    lift = Predicate("lifted", (things[0].name,)), f"lift {_the(things[0])}"
    for goal, text in sampler.shuffled([*puts[: _TASKS - 2], _put(top, support), lift]):
        yield SimTask("", text, _ONE_STEP_S, (*things, *receptacles), goal=(goal,), room=room)


def _long(sampler: _Sampler) -> Iterator[SimTask]:
    """Each task has two steps, and a scene of its own."""
    while True:
        things, receptacles = sampler.scene(2)
        goals, text = zip(*map(_put, things, receptacles), strict=True)
        objects, instruction = (*things, *receptacles), " and then ".join(text)
        yield SimTask("", instruction, _TWO_STEPS_S, objects, goal=goals, room=sampler.room())


def _put(thing: SceneObject, support: SceneObject, where: str = "") -> tuple[Predicate, str]:
    goal = Predicate("on_top_of" if support.movable else "inside", (thing.name, support.name))
    preposition = "on" if support.movable or support.shape == "plate" else "in"
    return goal, f"put {_the(thing)}{where} {preposition} {_the(support)}"


def _the(thing: SceneObject) -> str:
    return "the " + thing.name.replace("_", " ")
