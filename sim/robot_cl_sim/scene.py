"""Builds the MuJoCo model: the arm, a table, lights, a front camera and a task's things."""

import functools

import mujoco
import numpy as np

from robot_cl.core import Floats, InputError
from robot_cl_sim.arm import Arm
from robot_cl_sim.clutter import Prop, props
from robot_cl_sim.materials import add_pattern, pattern_name, table_material, thing_material
from robot_cl_sim.task import Clutter, Room, SceneObject

TIMESTEP_S = 0.005
FRONT = "front"
OVERVIEW = "overview"
"""A camera for people to watch through. It is rendered only when asked for."""
ARM = "arm/"
"""The prefix of every name that comes from the arm's MJCF."""
TABLE = "table"
LAMP = "lamp"
TRAY_FLOOR_M = 0.002

_BOX = mujoco.mjtGeom.mjGEOM_BOX
_CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
_BOWL_SIDES = 8
_OUT_OF_SIGHT = (0, 0, -20)
# Position, the point looked at, and the vertical field of view in degrees.
_ROOM_CAMERAS = {
    FRONT: ((0.47, 0, 0.36), (0.19, 0, 0.02), 50),
    OVERVIEW: ((0.68, -0.3, 0.46), (0.14, 0, 0.075), 36),
}


def body_name(thing: SceneObject) -> str:
    return f"object/{thing.name}"


@functools.lru_cache(maxsize=16)
def build_model(
    arm: Arm,
    objects: tuple[SceneObject, ...],
    room: Room,
    patterns: range,
    clutter: Clutter | None = None,
) -> mujoco.MjModel:
    """Returns a shared model: copy it before changing it."""
    spec, arm_spec = mujoco.MjSpec(), mujoco.MjSpec.from_file(str(arm.path))
    for key in list(arm_spec.keys):
        arm_spec.delete(key)
    _set_options(spec)
    arm_spec.option = spec.option
    # Contacts and solver scratch. Every episode allocates it anew, and the default is 14 MB.
    spec.memory = (2 << 20) + (len(objects) ** 2 << 16)
    # Attached to a new model, so that the arm's defaults do not apply to the objects.
    spec.attach(arm_spec, prefix=ARM, frame=spec.worldbody.add_frame())
    _add_room(spec, room)
    for name, (position, focus, fovy) in _ROOM_CAMERAS.items():
        if name not in arm.cameras:
            _add_camera(spec, name, np.array(position), np.array(focus), fovy)
    for thing in objects:
        _add_object(spec, thing)
    for prop in props(clutter):
        _add_prop(spec, prop)
    for index in sorted({*patterns, *([] if room.pattern is None else [room.pattern])}):
        add_pattern(spec, index)
    try:
        return spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot build a scene around {arm.path}: {error}") from error


def _set_options(spec: mujoco.MjSpec) -> None:
    spec.option.timestep = TIMESTEP_S
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # With the default pyramidal cone, a held object creeps out of the jaws.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10
    # Software rendering pays per triangle and per sample.
    quality = spec.visual.quality
    quality.numquads, quality.numslices, quality.numstacks = 1, 12, 4
    spec.stat.extent = 1.0
    spec.visual.map.znear, spec.visual.map.zfar = 0.005, 10.0


def _add_room(spec: mujoco.MjSpec, room: Room) -> None:
    spec.visual.headlight.ambient = [0.4, 0.4, 0.4]
    spec.visual.headlight.diffuse = [0.2, 0.2, 0.2]
    spec.visual.headlight.specular = [0, 0, 0]
    spec.worldbody.add_light(
        name=LAMP,
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=[0.5, 0.4, 1.5],
        dir=[-room.light_from[0], -room.light_from[1], -1],
        diffuse=room.light,
        specular=[0, 0, 0],
    )
    material = "" if room.pattern is None else pattern_name(room.pattern)
    spec.worldbody.add_geom(
        name=TABLE,
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=[2, 2, 2],
        rgba=[*room.color, 1],
        material=table_material(spec, room.texture) if room.texture else material,
        conaffinity=0,
        priority=2,
        friction=[0.5, 0.005, 0.0001],
        solref=[0.01, 1],
    )


def _add_camera(
    spec: mujoco.MjSpec, name: str, position: Floats, focus: Floats, fovy: float
) -> None:
    right = np.cross(focus - position, [0, 0, 1])
    up = np.cross(position - focus, right)
    spec.worldbody.add_camera(name=ARM + name, pos=position, xyaxes=[*right, *up], fovy=fovy)


def _add_object(spec: mujoco.MjSpec, thing: SceneObject) -> None:
    body = spec.worldbody.add_body(name=body_name(thing), mocap=not thing.movable)
    rgba, half, half_height = [*thing.color, 1], thing.size / 2, thing.height / 2
    if thing.movable:
        body.add_freejoint()
        cube = thing.shape == "cube"
        kind, size = {
            "cube": (_BOX, [half, half, half_height]),
            "cylinder": (_CYLINDER, [half, half_height, 0]),
            "ball": (mujoco.mjtGeom.mjGEOM_SPHERE, [half, 0, 0]),
        }[thing.shape]
        # The priority makes these stiff, grippy contacts apply to any arm's fingers. A round
        # thing's priority is also above the table's, as it never stops without rolling friction.
        body.add_geom(
            type=kind,
            size=size,
            rgba=rgba,
            mass=thing.mass,
            priority=1 if cube else 3,
            condim=4 if cube else 6,
            friction=[1, 0.005, 0] if cube else [0.7, 0.005, 0.001],
            solref=[0.01, 1],
            solimp=[0.99, 0.999, 0.001, 0.5, 2],
        )
    elif thing.shape == "zone":
        body.add_geom(type=_BOX, size=[half, half, 0.0005], rgba=rgba, contype=0, conaffinity=0)
    elif thing.shape == "plate":
        body.add_geom(type=_CYLINDER, size=[half, 0.0005, 0], rgba=rgba, contype=0, conaffinity=0)
    elif thing.shape == "bowl":
        wall, reach = TRAY_FLOOR_M, half + TRAY_FLOOR_M
        body.add_geom(type=_CYLINDER, size=[reach, wall, 0], rgba=rgba, contype=1, conaffinity=0)
        for angle in np.arange(_BOWL_SIDES) * 2 * np.pi / _BOWL_SIDES:
            body.add_geom(
                type=_BOX,
                pos=[reach * np.cos(angle), reach * np.sin(angle), half_height],
                quat=[np.cos(angle / 2), 0, 0, np.sin(angle / 2)],
                size=[wall, (reach + wall) * np.tan(np.pi / _BOWL_SIDES), half_height],
                rgba=rgba,
                conaffinity=0,
            )
    else:
        wall = TRAY_FLOOR_M
        body.add_geom(type=_BOX, size=[half, half, wall], rgba=rgba, contype=1, conaffinity=0)
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            body.add_geom(
                type=_BOX,
                pos=[x * (half + wall), y * (half + wall), half_height],
                size=[wall if x else half + 2 * wall, wall if y else half + 2 * wall, half_height],
                rgba=rgba,
                conaffinity=0,
            )
    for geom in body.geoms:
        geom.material = thing_material(spec, thing.texture)


def _add_prop(spec: mujoco.MjSpec, prop: Prop) -> None:
    """Props are solid but fixed, and so add nothing for the physics to integrate."""
    x, y, z = prop.length / 2, prop.width / 2, prop.height / 2
    kind, size, quat = {
        "box": (_BOX, [x, y, z], [1, 0, 0, 0]),
        "disc": (_CYLINDER, [x, z, 0], [1, 0, 0, 0]),
        "rod": (_CYLINDER, [y, x, 0], [1, 0, 1, 0]),
    }[prop.shape]
    spec.worldbody.add_body(name=prop.name, mocap=True, pos=_OUT_OF_SIGHT).add_geom(
        type=kind,
        size=size,
        pos=[0, 0, z],
        quat=quat,
        rgba=[*prop.color, 1],
        material=thing_material(spec, prop.texture, flat=prop.sheet),
        contype=int(not prop.sheet),
        conaffinity=0,
    )
