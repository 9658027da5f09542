"""The joints between an arm's base and its hand, and their inverse kinematics."""

from typing import NamedTuple

import mink
import mujoco
import numpy as np
import qpsolvers
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, unknown_name

_GRASP_SITE = "grasp"
# Metres of position error that are worth one radian. So low that the hand's tilt gives way
# where it must, and its position does not.
_ORIENTATION_COST = 0.005
_DAMPING = 2e-6
_ITERATIONS = 4
_LEVER_M = 0.1
"""Makes radians comparable with metres in the Jacobian's singular values."""
_MIN_MOBILITY_M = 0.012
"""Keeps the SO-101's elbow about 15 degrees short of straight, beyond which it would flip."""


class Pose(NamedTuple):
    position: Floats
    rotation: mink.SO3


class Chain:
    """Arrays of joints are in the order of `names`, from the base outwards.

    Args:
        hand: A site or a body. None: the site `grasp`, or else the model's only site.
    """

    def __init__(self, model: mujoco.MjModel, hand: str | None) -> None:
        self._frame, body = _find_hand(model, hand)
        self._ids = _joints_up_to(model, body)
        self._qpos, self._dofs = model.jnt_qposadr[self._ids], model.jnt_dofadr[self._ids]
        self.names = [str(model.joint(i).name) for i in self._ids]
        slides = model.jnt_type[self._ids] == mujoco.mjtJoint.mjJNT_SLIDE
        self.units = ["m" if slide else "rad" for slide in slides]
        limited = model.jnt_limited[self._ids].astype(bool)[:, None]
        self.low, self.high = np.where(limited, model.jnt_range[self._ids], [-np.inf, np.inf]).T
        self._configuration = mink.Configuration(model)
        self._task = mink.FrameTask(*self._frame, 1.0, _ORIENTATION_COST)

    def pose(self, joints: Floats) -> Pose:
        self._move_to(joints)
        transform = self._configuration.get_transform_frame_to_world(*self._frame)
        return Pose(transform.translation().copy(), transform.rotation())

    def axes(self, joints: Floats) -> tuple[Floats, Floats]:
        """Returns a point on each joint's axis, and its direction."""
        self._move_to(joints)
        data = self._configuration.data
        return data.xanchor[self._ids], data.xaxis[self._ids]

    def solve(self, joints: Floats, goal: Pose, low: Floats, high: Floats) -> Floats:
        """Returns the joints within these bounds that bring the hand nearest to a close goal."""
        self._task.set_target(mink.SE3.from_rotation_and_translation(goal.rotation, goal.position))
        mobility = self._mobility(joints)
        nudged = [self._mobility(joints + 1e-5 * unit) for unit in np.eye(len(joints))]
        slope = (np.array(nudged) - mobility) / 1e-5
        rows = np.vstack([np.eye(len(joints)), -np.eye(len(joints)), -slope])
        ends = np.hstack([high, -low, max(mobility - _MIN_MOBILITY_M, 0) / 2 - slope @ joints])
        limit = _Polytope(self._qpos, self._dofs, rows, ends)
        for _ in range(_ITERATIONS):
            self._move_to(joints)
            # Not `solve_ik`, which warns whenever a real arm rests outside the model's range.
            problem = mink.build_ik(self._configuration, [self._task], 1.0, _DAMPING, [limit])
            if (step := qpsolvers.solve_problem(problem, "daqp")).found and step.x is not None:
                joints = (joints + step.x[self._dofs]).clip(low, high)
        return joints

    def _mobility(self, joints: Floats) -> float:
        """How far the hand moves for a radian in the worst direction. Zero at a singularity."""
        self._move_to(joints)
        jacobian = self._configuration.get_frame_jacobian(*self._frame)[:, self._dofs]
        jacobian[3:] *= _LEVER_M
        return float(np.linalg.svd(jacobian, compute_uv=False)[-1])

    def _move_to(self, joints: Floats) -> None:
        self._configuration.data.qpos[self._qpos] = joints
        self._configuration.update()


class _Polytope(mink.Limit):
    """Keeps `rows @ joints <= ends`."""

    def __init__(
        self, qpos: NDArray[np.int32], dofs: NDArray[np.int32], rows: Floats, ends: Floats
    ) -> None:
        self._qpos, self._dofs, self._rows, self._ends = qpos, dofs, rows, ends

    def compute_qp_inequalities(
        self, configuration: mink.Configuration, dt: float
    ) -> mink.Constraint:
        rows = np.zeros((len(self._rows), configuration.nv))
        rows[:, self._dofs] = self._rows
        return mink.Constraint(rows, self._ends - self._rows @ configuration.q[self._qpos])


def _find_hand(model: mujoco.MjModel, name: str | None) -> tuple[tuple[str, str], int]:
    """Returns mink's name and type of the frame, and the body that it is on."""
    sites = [site for i in range(model.nsite) if (site := model.site(i).name)]
    bodies = [body for i in range(1, model.nbody) if (body := model.body(i).name)]
    if name is None:
        name = sites[0] if len(sites) == 1 else _GRASP_SITE
    if name in sites:
        return (name, "site"), int(model.site(name).bodyid[0])
    if name in bodies:
        return (name, "body"), int(model.body(name).id)
    raise InputError(
        f"{unknown_name('hand', str(name), sites + bodies)} "
        "Name the site or link between the jaws with teacher.hand=NAME."
    )


def _joints_up_to(model: mujoco.MjModel, body: int) -> list[int]:
    joints: list[int] = []
    while body:
        joints[:0] = np.flatnonzero(model.jnt_bodyid == body).tolist()
        body = model.body_parentid[body]
    simple = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
    if len(joints) < 3 or any(model.jnt_type[joint] not in simple for joint in joints):
        raise InputError(
            "Moving a hand in space takes a fixed base and then three or more joints that turn or "
            "slide. Check teacher.arm, and name the right site or link with teacher.hand=NAME."
        )
    return joints
