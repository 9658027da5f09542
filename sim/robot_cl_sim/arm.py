"""Reads what the simulator must know about an arm from its MJCF."""

import functools
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from robot_cl.core import Dimension, Floats, InputError, unknown_name

SHIPPED = {"so101": Path(__file__).parent / "arms/so101.xml"}
_DEFAULT_MAX_SPEED = {"rad": 3.0, "m": 0.2}


@dataclass(frozen=True, eq=False)
class Arm:
    """An arm with one dimension per position actuator."""

    path: Path
    dimensions: tuple[Dimension, ...]
    home: Floats
    """The actuators' positions at the start, with the gripper open."""
    home_qpos: Floats
    ctrl_scale: Floats
    """MuJoCo's control value per unit of position."""
    gear: Floats
    cameras: tuple[str, ...]


@functools.lru_cache(maxsize=8)
def _read_arm(path: Path, modified_ns: int, max_speed: float | None) -> Arm:
    try:
        model = mujoco.MjSpec.from_file(str(path)).compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load the arm {path}: {str(error).strip()}") from error
    if model.nu == 0:
        raise InputError(
            f"The arm {path} has no actuators. Give each joint a <position> actuator. A URDF "
            "cannot hold one: save it as MJCF from MuJoCo's viewer first."
        )
    if (
        max_speed is None
        and mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, "max_speed") >= 0
    ):
        max_speed = float(model.numeric("max_speed").data[0])
    dimensions = tuple(_dimension(model, i, path, max_speed) for i in range(model.nu))

    data = mujoco.MjData(model)
    if (home := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home")) >= 0:
        mujoco.mj_resetDataKeyframe(model, data, home)
    mujoco.mj_forward(model, data)
    gear = model.actuator_gear[:, 0].copy()
    return Arm(
        path=path,
        dimensions=dimensions,
        home=data.actuator_length / gear,
        home_qpos=data.qpos.copy(),
        ctrl_scale=np.array([_ctrl_scale(model, i) for i in range(model.nu)]),
        gear=gear,
        cameras=tuple(model.camera(i).name for i in range(model.ncam)),
    )


def load_arm(arm: str, max_speed: float | None = None) -> Arm:
    """Loads a shipped arm by name, or an MJCF file. `max_speed` is in rad/s."""
    path = SHIPPED.get(arm, Path(arm).expanduser())
    if not path.is_file():
        raise InputError(f"{unknown_name('arm', arm, SHIPPED)} Or give the path of an MJCF file.")
    return _read_arm(path.absolute(), path.stat().st_mtime_ns, max_speed)


def _ctrl_scale(model: mujoco.MjModel, index: int) -> float:
    """A servo's force is gain * ctrl + bias * gear * position, and is zero at its target."""
    stiffness = -model.actuator_biasprm[index, 1] * model.actuator_gear[index, 0]
    return float(stiffness / model.actuator_gainprm[index, 0])


def _dimension(model: mujoco.MjModel, index: int, path: Path, max_speed: float | None) -> Dimension:
    actuator = model.actuator(index)
    is_servo = actuator.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE and actuator.biasprm[1] < 0
    if not is_servo or actuator.gainprm[0] <= 0:
        raise InputError(
            f"Actuator {actuator.name or index} of {path} is not a position servo. "
            "Make it a <position> actuator."
        )
    limits = []
    if actuator.ctrllimited[0]:
        limits.append(np.sort(actuator.ctrlrange / _ctrl_scale(model, index)))
    if actuator.trntype[0] == mujoco.mjtTrn.mjTRN_JOINT:
        joint = model.joint(actuator.trnid[0])
        name = joint.name or actuator.name
        if joint.limited[0]:
            limits.append(joint.range)
    elif actuator.trntype[0] == mujoco.mjtTrn.mjTRN_TENDON:
        # A fixed tendon, as between two fingers, is measured in its joints' unit.
        joint = model.joint(model.wrap_objid[model.tendon_adr[actuator.trnid[0]]])
        name = actuator.name
    else:
        raise InputError(
            f"Actuator {actuator.name or index} of {path} must drive a joint or tendon."
        )
    unit = "m" if joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE else "rad"
    return Dimension(
        name=name or f"actuator_{index}",
        unit=unit,
        low=max((float(low) for low, _ in limits), default=None),
        high=min((float(high) for _, high in limits), default=None),
        max_speed=max_speed if max_speed and unit == "rad" else _DEFAULT_MAX_SPEED[unit],
    )
