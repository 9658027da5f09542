"""Factors on the servos' gains, as an array of a stiffness row and a damping row."""

import copy
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from robot_cl.core import Floats, InputError, check_range, unknown_name

GAINS = ("stiffness", "damping")
MAX_FACTOR = 50


def servo_factors(settings: object, joints: Sequence[str]) -> Floats:
    """Returns the factors that `robot.servos` gives, with the shape (2, joints)."""
    if not isinstance(settings, Mapping) or not all(
        isinstance(gains, Mapping) for gains in settings.values()
    ):
        raise InputError("robot.servos takes entries like `elbow: {stiffness: 0.5, damping: 2}`.")
    factors = np.ones((len(GAINS), len(joints)))
    for joint, gains in settings.items():
        if joint not in joints:
            raise unknown_name("joint in robot.servos", str(joint), joints)
        for gain, factor in gains.items():
            if gain not in GAINS:
                raise unknown_name(f"key of robot.servos.{joint}", str(gain), GAINS)
            check_range(f"robot.servos.{joint}.{gain}", factor, 1 / MAX_FACTOR, MAX_FACTOR)
            factors[GAINS.index(gain), joints.index(joint)] = factor
    return factors


def scale_servos(model: mujoco.MjModel, factors: Floats) -> None:
    stiffness, damping = factors
    model.actuator_gainprm[:, 0] *= stiffness
    model.actuator_biasprm[:, 1] *= stiffness
    model.actuator_biasprm[:, 2] *= damping


def with_servos(model: mujoco.MjModel, factors: Floats) -> mujoco.MjModel:
    """Returns a model with scaled gains. `model` is shared, so it is not changed."""
    if (factors != 1).any():
        scale_servos(model := copy.copy(model), factors)
    return model
