"""Turns a task's YAML file into a `SimTask`. Every error names its line."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from robot_cl.core import InputError, check_name
from robot_cl.core.yaml_reader import Node, read_yaml
from robot_cl_sim.layout import draw_layout
from robot_cl_sim.task import (
    COLORS,
    MOVABLE_SHAPES,
    PATTERNS,
    PREDICATES,
    REGION_SHAPES,
    Clutter,
    Color,
    Predicate,
    Range,
    Room,
    SceneObject,
    SimTask,
    usual_height,
)
from robot_cl_sim.textures import TEXTURES

MAX_OBJECTS = 50
MAX_CLUTTER = 50
MAX_INSTRUCTION_CHARACTERS = 1000

_SCENE_KEYS = ("scene", "objects", "spacing", "room", "clutter", "goal", "avoid")
_TASK_KEYS = ("name", "instruction", "time_limit_s", "environment", *_SCENE_KEYS)
_OBJECT_KEYS = ("shape", "size", "height", "color", "texture", "mass", "x", "y", "yaw")


def read_task(path: Path, find_scene: Callable[[str], SimTask]) -> SimTask:
    """Reads one task. `find_scene` looks up the task whose objects it borrows."""
    root = read_yaml(path)
    entries = root.mapping("key", _TASK_KEYS)
    if "instruction" not in entries:
        raise root.error("a task needs an instruction, such as `instruction: lift the red cube`.")
    task = SimTask(_name(entries.get("name"), root), _instruction(entries["instruction"]))

    if "scene" in entries:
        name = entries["scene"].text()
        try:
            scene = find_scene(name)
        except InputError as error:
            raise entries["scene"].error(error) from error
        task = replace(scene, name=task.name, instruction=task.instruction, environment=None)
    if "environment" in entries:
        task = replace(task, environment=_environment(entries))
    if "room" in entries:
        task = replace(task, room=_room(entries["room"], task.room))
    if "clutter" in entries:
        task = replace(task, clutter=_clutter(entries["clutter"]))
    if "time_limit_s" in entries:
        task = replace(task, time_limit_s=entries["time_limit_s"].number(0.1, 3600, "seconds"))
    if "spacing" in entries:
        task = replace(task, spacing=entries["spacing"].number(0, 2, "metres"))

    objects = {thing.name: thing for thing in task.objects}
    if "objects" in entries:
        listed = entries["objects"].mapping("object")
        if len(objects | listed) > MAX_OBJECTS:
            raise entries["objects"].error(f"a task may have at most {MAX_OBJECTS} objects.")
        objects |= {name: _object(name, node) for name, node in listed.items()}
    goal = _predicates(entries.get("goal"), objects)
    if objects and not goal:
        raise entries.get("goal", root).error(
            "a task with objects needs a goal, such as `goal: [lifted: red_cube]`."
        )
    avoid = _predicates(entries.get("avoid"), objects)
    if set(goal) & set(avoid):
        raise entries["avoid"].error("this is also a goal, so the task could never succeed.")
    task = replace(task, objects=tuple(objects.values()), goal=goal, avoid=avoid)
    try:
        draw_layout(task, seed=0)
    except InputError as error:
        raise entries.get("objects", entries.get("spacing", root)).error(error) from error
    return task


def _name(node: Node | None, root: Node) -> str:
    name = root.path.stem if node is None else node.text()
    try:
        return check_name("task", name)
    except InputError as error:
        raise (node or root).error(f"{error} Set `name:`, or rename the file.") from error


def _instruction(node: Node) -> str:
    if len(text := node.text()) > MAX_INSTRUCTION_CHARACTERS:
        raise node.error(
            f"an instruction may have {MAX_INSTRUCTION_CHARACTERS} characters at most."
        )
    return text


def _environment(entries: Mapping[str, Node]) -> str:
    node = entries["environment"]
    if mixed := [key for key in _SCENE_KEYS if key in entries]:
        raise node.error(f"an environment brings its own scene. Remove: {', '.join(mixed)}.")
    if ":" in (name := node.text()):  # Gymnasium would import what stands before it.
        raise node.error("a task cannot name a module. Put it in the robot's `imports`.")
    return name


def _room(node: Node, room: Room) -> Room:
    entries = node.mapping("key", ("color", "pattern", "texture", "light", "light_from"))
    if "color" in entries:
        room = replace(room, color=_color(entries["color"]))
    if "light" in entries:
        room = replace(room, light=_color(entries["light"]))
    if "pattern" in entries:
        pattern = _whole(entries["pattern"], "pattern", PATTERNS - 1, "textures")
        room = replace(room, pattern=pattern, texture=None)
    if "texture" in entries:
        if "pattern" in entries:
            raise entries["texture"].error("a table has a pattern or a texture. Remove one.")
        room = replace(room, pattern=None, texture=entries["texture"].choice("texture", TEXTURES))
    if "light_from" in entries:
        if len(items := entries["light_from"].items()) != 2:
            raise entries["light_from"].error("expected [x, y].")
        x, y = (item.number(-10, 10, "metres") for item in items)
        room = replace(room, light_from=(x, y))
    return room


def _clutter(node: Node) -> Clutter | None:
    keys = ("count", "x", "y", "collection")
    entries = node.mapping("key", keys) if node.is_mapping else {"count": node}
    if "count" not in entries:
        raise node.error("clutter needs a count, such as `count: 12`.")
    clutter = Clutter(_whole(entries["count"], "count", MAX_CLUTTER, "things"))
    if "x" in entries:
        clutter = replace(clutter, x=_range(entries["x"], 2, "metres"))
    if "y" in entries:
        clutter = replace(clutter, y=_range(entries["y"], 2, "metres"))
    if "collection" in entries:
        number = _whole(entries["collection"], "collection", 9999, "collections")
        clutter = replace(clutter, collection=number)
    return clutter if clutter.count else None


def _whole(node: Node, kind: str, high: int, unit: str) -> int:
    if (number := node.number(0, high, unit)) % 1:
        raise node.error(f"a {kind} is a whole number.")
    return int(number)


def _object(name: str, node: Node) -> SceneObject:
    entries = node.mapping("key", _OBJECT_KEYS)
    if missing := [key for key in ("shape", "size", "color", "x", "y") if key not in entries]:
        raise node.error(f"{name} also needs: {', '.join(missing)}.")
    shape = entries["shape"].choice("shape", MOVABLE_SHAPES + REGION_SHAPES)
    size = entries["size"].number(0.005, 1, "metres")
    if shape == "ball" and "height" in entries:
        raise entries["height"].error("a ball is as high as its size. Remove this.")
    height = usual_height(shape, size)
    yaw = (-math.pi, math.pi) if shape in MOVABLE_SHAPES else (0.0, 0.0)
    return SceneObject(
        name=name,
        shape=shape,
        size=size,
        height=entries["height"].number(0.001, 1, "metres") if "height" in entries else height,
        color=_color(entries["color"]),
        mass=entries["mass"].number(0.001, 10, "kilograms") if "mass" in entries else 0.015,
        x=_range(entries["x"], 2, "metres"),
        y=_range(entries["y"], 2, "metres"),
        yaw=_range(entries["yaw"], 6.3, "radians") if "yaw" in entries else yaw,
        texture=entries["texture"].choice("texture", TEXTURES) if "texture" in entries else None,
    )


def _color(node: Node) -> Color:
    if not node.is_list:
        return COLORS[node.choice("color", COLORS)]
    if len(node.items()) != 3:
        raise node.error("a color is a name or [red, green, blue].")
    red, green, blue = (item.number(0, 1, "shares of full brightness") for item in node.items())
    return red, green, blue


def _range(node: Node, limit: float, unit: str) -> Range:
    items = node.items()
    if len(items) not in (1, 2):
        raise node.error("expected a number or [low, high], with a point for decimals.")
    low, high = (item.number(-limit, limit, unit) for item in (items[0], items[-1]))
    if low > high:
        raise node.error(f"the range runs backwards. Write [{high:g}, {low:g}].")
    return low, high


def _predicates(node: Node | None, objects: Mapping[str, SceneObject]) -> tuple[Predicate, ...]:
    return tuple(
        _predicate(name, arguments, objects)
        for item in (node.items() if node else [])
        for name, arguments in item.mapping("predicate", PREDICATES).items()
    )


def _predicate(name: str, node: Node, objects: Mapping[str, SceneObject]) -> Predicate:
    shapes = PREDICATES[name]
    names = tuple(item.choice("object", objects) for item in node.items())
    fits = len(names) == len(set(names)) == len(shapes) and all(
        objects[given].shape in allowed for given, allowed in zip(names, shapes, strict=True)
    )
    if not fits:
        usage = ", ".join(" or ".join(allowed) for allowed in shapes)
        raise node.error(f"{name} takes [{usage}], each a different object.")
    return Predicate(name, names)
