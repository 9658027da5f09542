"""The objects in a running simulation: where they start, where they are, and what holds."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np

from robot_cl.core import Floats
from robot_cl_sim.clutter import draw_clutter, props
from robot_cl_sim.layout import draw_layout
from robot_cl_sim.scene import TRAY_FLOOR_M, body_name
from robot_cl_sim.task import Predicate, SimTask

LIFTED_M = 0.03
"""An object is lifted when its underside is this far above the table."""

_RESTING_M = 0.003
_RESTING_M_PER_S = 0.02


class World:
    """A task's view of one model and its data. Positions are object centres in the world frame."""

    def __init__(self, task: SimTask, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.task = task
        self.model = model
        self.data = data
        # Views of MuJoCo's arrays, which are slow to fetch anew.
        self._xpos, self._xmat = data.xpos, data.xmat.reshape(-1, 3, 3)
        self.objects = {thing.name: thing for thing in task.objects}
        self._bodies = {thing.name: model.body(body_name(thing)).id for thing in task.objects}
        # Objects and then props are added last, so the arm is every body before them.
        first_prop = model.nbody - len(props(task.clutter))
        first_object = min(self._bodies.values(), default=first_prop)
        self.is_arm_geom = (model.geom_bodyid > 0) & (model.geom_bodyid < first_object)

    def place_objects(self, seed: int) -> None:
        layout = draw_layout(self.task, seed)
        for thing, (x, y, yaw) in zip(self.task.objects, layout, strict=True):
            z = thing.height / 2 if thing.movable else 0
            self.move(thing.name, (x, y, z, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)))
        if (clutter := self.task.clutter) is not None:
            for prop, (x, y, yaw) in draw_clutter(clutter, self.task.objects, layout, seed).items():
                mocap = self.model.body(prop.name).mocapid[0]
                self.data.mocap_pos[mocap] = x, y, 0
                self.data.mocap_quat[mocap] = math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)

    def move(self, name: str, pose: Sequence[float]) -> None:
        """Puts an object at rest at x, y, z with the quaternion w, x, y, z."""
        body = self._bodies[name]
        if self.objects[name].movable:
            start = self.model.jnt_qposadr[self.model.body_jntadr[body]]
            self.data.qpos[start : start + 7] = pose
            self.data.qvel[self.model.body_dofadr[body] :][:6] = 0
        else:
            mocap = self.model.body_mocapid[body]
            self.data.mocap_pos[mocap], self.data.mocap_quat[mocap] = pose[:3], pose[3:]

    def pose(self, name: str) -> Floats:
        return np.concatenate([self.position(name), self.data.xquat[self._bodies[name]]])

    def position(self, name: str) -> Floats:
        position: Floats = self._xpos[self._bodies[name]]
        return position

    def rotation(self, name: str) -> Floats:
        rotation: Floats = self._xmat[self._bodies[name]]
        return rotation

    def top(self, name: str) -> float:
        """Returns the height of the surface that this object offers to another."""
        thing = self.objects[name]
        if thing.movable:
            return float(self.position(name)[2]) + self._half_height(name)
        return TRAY_FLOOR_M if thing.walled else 0.0

    def bottom(self, name: str) -> float:
        return float(self.position(name)[2]) - self._half_height(name)

    def holds(self, predicate: Predicate) -> bool:
        name = predicate.objects[0]
        if predicate.name == "grasped":
            return self.grasped(name)
        if predicate.name == "lifted":
            return self.bottom(name) > LIFTED_M and self.grasped(name)
        return (
            self.placed(name, predicate.objects[1]) and self.still(name) and not self.touched(name)
        )

    def placed(self, name: str, support: str, gap_m: float = _RESTING_M) -> bool:
        """Whether the object's centre is over `support`, and its underside within `gap_m` of it."""
        x, y, _ = (self.position(name) - self.position(support)).tolist()
        below = self.objects[support]
        half = below.size / 2
        if math.hypot(x, y) > half * (1 if below.movable or below.round else math.sqrt(2)):
            return False
        if not below.movable and np.abs((x, y) @ self.rotation(support)[:2, :2]).max() > half:
            return False
        return abs(self.bottom(name) - self.top(support)) < gap_m

    def touched(self, name: str) -> bool:
        return len(self._arm_normals(name)) > 0

    def obstructed(self, name: str) -> bool:
        """Whether the arm touches anything other than this object."""
        pairs = self.data.contact.geom
        own = self.model.body_geomadr[self._bodies[name]]
        return bool((self.is_arm_geom[pairs].any(axis=1) & (pairs != own).all(axis=1)).any())

    def grasped(self, name: str) -> bool:
        """Whether the arm presses on the object from opposite sides."""
        normals = self._arm_normals(name)
        return len(normals) > 1 and bool((normals @ normals.T).min() < -0.7)

    def _arm_normals(self, name: str) -> Floats:
        """Returns the normals of the arm's contacts with an object, pointing into it."""
        pairs = self.data.contact.geom
        is_object = pairs == self.model.body_geomadr[self._bodies[name]]
        by_arm = is_object[:, ::-1] & self.is_arm_geom[pairs]
        contacts, arm_side = by_arm.nonzero()
        normals: Floats = self.data.contact.frame[contacts, :3] * (1 - 2 * arm_side)[:, None]
        return normals

    def still(self, name: str) -> bool:
        start = self.model.body_dofadr[self._bodies[name]]
        return math.hypot(*self.data.qvel[start : start + 3]) < _RESTING_M_PER_S

    def _half_height(self, name: str) -> float:
        """Half the object's vertical extent, however it is turned."""
        thing = self.objects[name]
        if thing.shape == "ball":
            return thing.size / 2
        x, y, z = np.abs(self.rotation(name)[2]).tolist()
        across = x + y if thing.shape == "cube" else math.hypot(x, y)
        return float(across * thing.size + z * thing.height) / 2
