"""Fits servo gains and a delay by replaying a robot's commands on an empty table."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from robot_cl.core import ActionSpec, Floats, InputError, Spec
from robot_cl.core.matching import match
from robot_cl_sim.arm import Arm
from robot_cl_sim.randomize import Randomization
from robot_cl_sim.scene import TIMESTEP_S, build_model
from robot_cl_sim.servos import GAINS, MAX_FACTOR, with_servos
from robot_cl_sim.simulation import Simulation
from robot_cl_sim.task import Room, SimTask

Series = tuple[Floats, Floats]
"""Times, and a row for each."""

_MAX_S = 20.0
_FITTED_SHARE = 0.75
_MAX_DELAY_S = 0.3
_DELAY_UNIT_S = 0.1
"""Puts the delay on the scale of the gains' logarithms."""
_MIN_TRAVEL = 0.05
_OUTLIER = 0.01
"""Larger errors count for less, as where the real arm touched something."""
_BLOCKED_GAP, _BLOCKED_TRAVEL, _RECOVERY_S = 0.1, 0.02, 0.5
_PRIOR = 0.002
"""Keeps a gain that the episode says little about near the model's."""


class ServoFit(NamedTuple):
    latency_s: float
    servos: dict[str, dict[str, float]]
    error_before: float
    error_after: float


def fit_servos(
    arm: Arm, spec: Spec, commands: Series, readings: Series, on_progress: Callable[[], object]
) -> ServoFit:
    """Fits each moving joint's stiffness and damping, and one delay, by least squares.

    Args:
        spec: The spec of the recorded robot.
        commands: Times in seconds (steps,), and the executed actions (steps, actions).
        readings: Times in seconds (samples,), and the joint positions (samples, joints).
        on_progress: Called once for each simulation.
    """
    own = Spec(arm.dimensions, (), ActionSpec(arm.dimensions), spec.rate_hz)
    hint = "Give robot.arm= an MJCF with this robot's joints, and record with robot.units=rad."
    found = match(own, replace(spec, cameras=()), "the episode", hint, "the simulated arm")
    sent = np.isfinite(commands[1]).all(axis=1)
    start = commands[0][sent][0] if sent.any() else np.inf
    seen = np.isfinite(readings[1]).all(axis=1) & (
        np.abs(readings[0] - start - _MAX_S / 2) <= _MAX_S / 2
    )
    times, positions = readings[0][seen] - start, readings[1][seen][:, found.joints]
    split = int(_FITTED_SHARE * len(times))
    if split < 10 or not (moved := np.ptp(positions[:split], axis=0) > _MIN_TRAVEL).any():
        raise InputError("The arm hardly moves in this episode. Choose one with more motion.")
    # One command for each step of the physics.
    steps = TIMESTEP_S * np.arange(times[-1] / TIMESTEP_S + 2)
    due = np.searchsorted(commands[0][sent] - start, steps + TIMESTEP_S / 2) - 1
    targets = commands[1][sent][due][:, found.actions]
    controls = targets * arm.ctrl_scale
    free = _is_free(times, positions, targets[np.searchsorted(steps, times)])[:, moved]

    @functools.lru_cache(maxsize=1)
    def path(logs: tuple[float, ...]) -> Floats:
        on_progress()
        factors = np.ones((len(GAINS), len(moved)))
        factors[:, moved] = np.exp(logs).reshape(len(GAINS), -1)
        return _replay(arm, factors, positions[0], controls).compress(moved, axis=1)

    def errors(logs: Floats, delay_s: float) -> Floats:
        """A delay only shifts the path in time, so it needs no simulation of its own."""
        shifted = [np.interp(times - delay_s, steps, joint) for joint in path(tuple(logs)).T]
        return np.where(free, np.transpose(shifted) - positions[:, moved], 0.0)

    def residuals(x: Floats) -> Floats:
        return np.concatenate(
            [errors(x[1:], _DELAY_UNIT_S * float(x[0]))[:split].ravel(), _PRIOR * x[1:]]
        )

    unfitted = np.zeros(len(GAINS) * moved.sum())
    delays: list[float] = np.arange(TIMESTEP_S, _MAX_DELAY_S, TIMESTEP_S).tolist()
    delay_s = min(delays, key=lambda each: np.abs(errors(unfitted, each)[:split]).sum())
    widest = unfitted + np.log(MAX_FACTOR)
    # A delay and a sluggish servo look alike, so the search starts from each explanation.
    fits = [
        optimize.least_squares(
            residuals,
            np.r_[first_s / _DELAY_UNIT_S, unfitted],
            # Friction makes the error rough, so the steps that estimate its slope must be wide.
            jac=lambda x: optimize.approx_fprime(x, residuals, 0.02),
            bounds=(np.r_[0, -widest], np.r_[_MAX_DELAY_S / _DELAY_UNIT_S, widest]),
            loss="soft_l1",
            f_scale=_OUTLIER,
            max_nfev=30,
            ftol=1e-3,
        )
        for first_s in (delay_s, delay_s / 2)
    ]
    best = min(fits, key=lambda fit: fit.cost).x
    delay_s = round(TIMESTEP_S * round(_DELAY_UNIT_S * best[0] / TIMESTEP_S), 3)
    names = np.array(own.joint_names)[moved].tolist()
    factors = np.exp(best[1:]).reshape(len(GAINS), -1).T.round(3).tolist()
    before, after = errors(unfitted, 0)[split:], errors(best[1:], delay_s)[split:]
    return ServoFit(
        delay_s,
        {
            name: dict(zip(GAINS, row, strict=True))
            for name, row in zip(names, factors, strict=True)
        },
        float(np.sqrt(np.mean(before**2))),
        float(np.sqrt(np.mean(after**2))),
    )


def _is_free(times: Floats, positions: Floats, targets: Floats) -> NDArray[np.bool_]:
    """False around where a joint rests far from its target, as a gripper does on an object."""
    period = np.median(np.diff(times))
    window, margin = (2 * round(s / period / 2) + 1 for s in (_MAX_DELAY_S, 2 * _RECOVERY_S))
    highest = ndimage.maximum_filter1d(positions, window, axis=0)
    travel = highest - ndimage.minimum_filter1d(positions, window, axis=0)
    gap = ndimage.minimum_filter1d(np.abs(targets - positions), window, axis=0)
    blocked = (gap > _BLOCKED_GAP) & (travel < _BLOCKED_TRAVEL)
    free: NDArray[np.bool_] = ~ndimage.maximum_filter1d(blocked, margin, axis=0)
    return free


def _replay(arm: Arm, factors: Floats, start: Floats, controls: Floats) -> Floats:
    """Returns the joints at the start of each step."""
    model = with_servos(build_model(arm, (), Room(), range(0)), factors)
    simulation = Simulation(model, arm, SimTask("fit", ""), 0, Randomization(), 0)
    names = [joint.name for joint in arm.dimensions]
    simulation.arrange({}, dict(zip(names, start.tolist(), strict=True)))
    data, lengths = simulation.world.data, np.empty_like(controls)
    for step, control in enumerate(controls):
        data.ctrl[:] = control
        mujoco.mj_step(model, data)
        lengths[step] = data.actuator_length
    joints: Floats = lengths / arm.gear
    return joints
