"""A picture for the person who drives the arm. It is never recorded."""

import functools
import itertools

import mujoco
import numpy as np

from robot_cl.core import Floats, Image
from robot_cl_sim.arm import Arm
from robot_cl_sim.renderer import Canvas
from robot_cl_sim.scene import ARM
from robot_cl_sim.world import World

HEIGHT, WIDTH = 360, 480

_GEOM = mujoco.mjtGeom
_PATH_POINTS = 16
_GHOST_ALPHA = 0.06
_PLUMB = (0.05, 0.05, 0.05, 1.0)
_PLAN = (0.0, 0.9, 1.0, 1.0)


class View(Canvas):
    """Looks ahead from above the base, so that x is up the picture and y is to the left.

    The arm is see-through up to its hand, from which a plumb line drops to the table.
    """

    def __init__(self, model: mujoco.MjModel, arm: Arm) -> None:
        super().__init__(model, WIDTH, HEIGHT, shadows=False, sites=False)
        self._driven = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
        joints = model.actuator_trnid[self._driven, 0]
        self._qpos = model.jnt_qposadr[joints]
        self._body, self._offset = _hand(model, int(model.jnt_bodyid[joints].max(initial=0)))
        # Bodies are numbered from the base outwards.
        self._ghosts = (model.geom_bodyid > 0) & (model.geom_bodyid < self._body)
        self._scratch = mujoco.MjData(model)
        self._scratch.qpos[: len(arm.home_qpos)] = arm.home_qpos
        self._camera = _camera(reach=float(np.linalg.norm(self._hand_at(arm.home))))

    def render(self, world: World, plan: Floats | None) -> Image:
        self._bind()
        self._look(world.model, world.data, self._camera)
        for geom in self._scene.geoms[: self._scene.ngeom]:
            if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM and self._ghosts[geom.objid]:
                geom.rgba[3], geom.transparent = min(geom.rgba[3], _GHOST_ALPHA), 1
        self._draw_plumb(hand := self._hand_in(world.data), _PLUMB)
        if plan is not None:
            self._draw_path(hand, plan[np.isfinite(plan).all(axis=1)])
        mujoco.mjr_render(self._whole, self._scene, self._context)
        mujoco.mjr_readPixels(self._pixels, None, self._whole, self._context)
        return self._pixels[::-1].copy()

    def _draw_path(self, hand: Floats, plan: Floats) -> None:
        rows = np.linspace(0, len(plan) - 1, min(len(plan), _PATH_POINTS)).round().astype(int)
        points = [hand, *map(self._hand_at, plan[rows])]
        for start, end in itertools.pairwise(points):
            self._draw_line(start, end, 0.002, _PLAN)
        self._draw_plumb(points[-1], _PLAN)

    def _draw_plumb(self, point: Floats, rgba: tuple[float, ...]) -> None:
        foot = np.array([point[0], point[1], 0.003])  # Above a tray's floor.
        self._draw_line(point, foot, 0.0007, rgba)
        for bar in np.array([[0.022, 0, 0], [0, 0.022, 0]]):
            self._draw_line(foot - bar, foot + bar, 0.0009, rgba)

    def _draw_line(
        self, start: Floats, end: Floats, radius: float, rgba: tuple[float, ...]
    ) -> None:
        geom = self._scene.geoms[self._scene.ngeom]
        color = np.array(rgba, np.float32)
        mujoco.mjv_initGeom(geom, _GEOM.mjGEOM_CYLINDER, np.zeros(3), start, np.zeros(9), color)
        mujoco.mjv_connector(geom, _GEOM.mjGEOM_CYLINDER, radius, start, end)
        geom.emission = 0.6
        self._scene.ngeom += 1

    def _hand_at(self, action: Floats) -> Floats:
        self._scratch.qpos[self._qpos] = action[self._driven]
        mujoco.mj_kinematics(self._model, self._scratch)
        return self._hand_in(self._scratch)

    def _hand_in(self, data: mujoco.MjData) -> Floats:
        hand: Floats = data.xpos[self._body] + data.xmat[self._body].reshape(3, 3) @ self._offset
        return hand


shared_view = functools.lru_cache(maxsize=4)(View)


def _hand(model: mujoco.MjModel, last_body: int) -> tuple[int, Floats]:
    """Returns the body and the place on it of the site `grasp`, or else of the last site."""
    site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, ARM + "grasp")
    if model.nsite == 0:
        return last_body, np.zeros(3)
    return int(model.site_bodyid[site]), model.site_pos[site]


def _camera(reach: float) -> mujoco.MjvCamera:
    """Frames the table for an arm whose hand, at home, is this far from its base."""
    scale = max(reach / 0.25, 1.0)
    camera = mujoco.MjvCamera()
    camera.lookat[:] = 0.21 * scale, 0, 0.035 * scale
    camera.distance, camera.azimuth, camera.elevation = 0.48 * scale, 0, -45
    return camera
