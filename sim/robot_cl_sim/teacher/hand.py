"""An arm's gripper as a point that faces down, with inverse kinematics for any number of joints."""

import math

import mujoco
import numpy as np

from robot_cl.core import Floats, InputError, unknown_name
from robot_cl_sim.arm import Arm
from robot_cl_sim.scene import ARM
from robot_cl_sim.world import World

# Metres of position error that are worth one radian. Low, so that a short arm tilts its gripper
# in order to reach.
_ORIENTATION_WEIGHT = 0.03
_DAMPING = 1e-5
_ITERATIONS = 3
_MAX_JOINT_STEP = 0.3


class Hand:
    """The site between the jaws: its z axis points out of the gripper, x across the jaws."""

    def __init__(self, arm: Arm, world: World, site: str, gripper: str) -> None:
        model = self._model = world.model
        self._data = world.data
        self._scratch = mujoco.MjData(model)
        sites = [model.site(i).name.removeprefix(ARM) for i in range(model.nsite)]
        names = [joint.name for joint in arm.dimensions]
        for key, kind, name, choices in (
            ("grasp_site", "site", site, sites),
            ("gripper", "gripper joint", gripper, names),
        ):
            if name not in choices:
                raise InputError(
                    f"{arm.path}: {unknown_name(kind, name, choices)} "
                    f"Name the right one with teacher.{key}=NAME."
                )
        self._site = sites.index(site)
        self.gripper = names.index(gripper)
        self.joints = [i for i in range(model.nu) if i != self.gripper]
        if any(model.actuator_trntype[i] != mujoco.mjtTrn.mjTRN_JOINT for i in self.joints):
            raise InputError(f"{arm.path}: the scripted teacher needs one joint to each actuator.")
        joint_ids = model.actuator_trnid[self.joints, 0]
        self._qpos, self._dofs = model.jnt_qposadr[joint_ids], model.jnt_dofadr[joint_ids]
        limits = [arm.dimensions[i] for i in self.joints]
        self._low = np.array([-np.inf if joint.low is None else joint.low for joint in limits])
        self._high = np.array([np.inf if joint.high is None else joint.high for joint in limits])
        solid = np.flatnonzero(
            world.is_arm_geom & (model.geom_contype | model.geom_conaffinity > 0)
        )
        distances = np.linalg.norm(self._data.geom_xpos[solid] - self.position, axis=1)
        self._pads = solid[distances.argsort()[:2]]
        self._home = arm.home[self.joints]
        self._stiffness = -(model.actuator_biasprm[:, 1] * arm.gear**2)[self.joints]

    @property
    def position(self) -> Floats:
        position: Floats = self._data.site_xpos[self._site]
        return position

    @property
    def rotation(self) -> Floats:
        rotation: Floats = self._data.site_xmat[self._site].reshape(3, 3)
        return rotation

    @property
    def fingertips(self) -> Floats:
        """The middle of the fingers at the site's depth. With one fixed jaw it is off the site."""
        rotation = self.rotation
        offsets = (self._data.geom_xpos[self._pads] - self.position) @ rotation[:, 0]
        fingertips: Floats = self.position + offsets.mean() * rotation[:, 0]
        return fingertips

    @property
    def yaw(self) -> float:
        """The heading of the axis across the jaws."""
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    @property
    def twist(self) -> float:
        """How far the last joint has turned the hand from home, about the world's z axis."""
        joint = self._model.dof_jntid[self._dofs[-1]]
        turned = self._data.qpos[self._qpos[-1]] - self._home[-1]
        return float(turned * self._data.xaxis[joint, 2])

    def solve(self, position: Floats, yaw: float) -> Floats:
        """Returns servo targets that bring the hand to a pose, by damped least squares."""
        model, scratch = self._model, self._scratch
        scratch.qpos[:] = self._data.qpos
        wanted = np.array([0, math.cos(yaw / 2), math.sin(yaw / 2), 0])
        jacobian, error, quat = np.empty((6, model.nv)), np.empty(6), np.empty(4)
        identity = np.eye(len(self.joints))
        joints = scratch.qpos[self._qpos]
        for _ in range(_ITERATIONS):
            mujoco.mj_kinematics(model, scratch)
            mujoco.mj_comPos(model, scratch)
            mujoco.mj_jacSite(model, scratch, jacobian[:3], jacobian[3:], self._site)
            rotation = scratch.site_xmat[self._site]
            mujoco.mju_mat2Quat(quat, rotation)
            mujoco.mju_subQuat(error[3:], wanted, quat)
            error[3:] = _ORIENTATION_WEIGHT * rotation.reshape(3, 3) @ error[3:]
            error[:3] = position - scratch.site_xpos[self._site]
            jacobian[3:] *= _ORIENTATION_WEIGHT
            columns = jacobian[:, self._dofs]
            # The pull towards home settles a redundant arm's spare joints.
            gradient = columns.T @ error + 0.1 * _DAMPING * (self._home - joints)
            blocked = np.where(gradient > 0, joints >= self._high, joints <= self._low)
            columns[:, blocked], gradient[blocked] = 0, 0
            step = np.linalg.solve(columns.T @ columns + _DAMPING * identity, gradient)
            step *= _MAX_JOINT_STEP / max(_MAX_JOINT_STEP, np.abs(step).max())
            joints = scratch.qpos[self._qpos] = np.clip(joints + step, self._low, self._high)
        targets: Floats = joints + self._sag()
        return targets

    def _sag(self) -> Floats:
        """How far gravity pulls each servo from its target, at the pose last solved for."""
        model, scratch = self._model, self._scratch
        torque = np.empty(model.nv)
        mujoco.mj_comVel(model, scratch)
        mujoco.mj_passive(model, scratch)
        mujoco.mj_rne(model, scratch, 0, torque)
        sag: Floats = (torque - scratch.qfrc_gravcomp)[self._dofs] / self._stiffness
        return sag
