"""Fits servo gains and a delay by replaying a robot's commands on an empty table."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from robot_cl.core import ActionSpec, Floats, InputError, Spec
from robot_cl.core.matching import match
from robot_cl_sim.arm import Arm
from robot_cl_sim.randomize import Randomization
from robot_cl_sim.scene import TIMESTEP_S, build_model
from robot_cl_sim.servos import GAINS, MAX_FACTOR, with_servos
from robot_cl_sim.simulation import Simulation
from robot_cl_sim.task import SimTask

Series = tuple[Floats, Floats]
"""Times, and a row for each."""

_MAX_S = 20.0
_FITTED_SHARE = 0.75
_MAX_DELAY_S = 0.3
_MIN_TRAVEL = 0.05
_OUTLIER = 0.01
"""Larger errors count for less, as where the real gripper closed on something."""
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
    own = Spec(arm.dimensions, (), ActionSpec(arm.dimensions), spec.rate_hz)
    found = match(own, replace(spec, cameras=()), "the episode", "Record one with robot.units=rad.")
    sent = np.isfinite(commands[1]).all(axis=1)
    start = commands[0][sent][0] if sent.any() else np.inf
    seen = np.isfinite(readings[1]).all(axis=1) & (
        np.abs(readings[0] - start - _MAX_S / 2) <= _MAX_S / 2
    )
    times, positions = readings[0][seen] - start, readings[1][seen][:, found.joints]
    split = int(_FITTED_SHARE * len(times))
    if split < 10 or not (moved := np.ptp(positions[:split], axis=0) > _MIN_TRAVEL).any():
        raise InputError("The arm hardly moves in this episode. Choose a longer, livelier one.")
    replay = _Replay(arm, (commands[0][sent] - start, commands[1][sent][:, found.actions]))

    def errors(logs: Floats, delay: int, count: int = split) -> Floats:
        on_progress()
        factors = np.ones((len(GAINS), len(moved)))
        factors[:, moved] = np.exp(logs).reshape(len(GAINS), -1)
        simulated = replay.run(factors, delay * TIMESTEP_S, positions[0], times[:count])
        return (simulated - positions[:count])[:, moved]

    def solve(logs: Floats, delay: int) -> optimize.OptimizeResult:
        return optimize.least_squares(
            lambda x: np.concatenate([errors(x, delay).ravel(), _PRIOR * x]),
            logs,
            # Friction makes the error rough, so the steps that estimate its slope must be wide.
            jac=lambda x: _slopes(
                lambda y: np.concatenate([errors(y, delay).ravel(), _PRIOR * y]), x
            ),
            bounds=(-np.log(MAX_FACTOR), np.log(MAX_FACTOR)),
            loss="soft_l1",
            f_scale=_OUTLIER,
            max_nfev=8,
            ftol=0.01,
        )

    # A delay and a sluggish servo look alike, so the gains are fitted anew for each delay tried.
    unfitted = np.zeros(len(GAINS) * moved.sum())
    delays = range(0, round(_MAX_DELAY_S / TIMESTEP_S) + 1)
    delay = min(delays[::2], key=lambda steps: np.abs(errors(unfitted, steps)).sum())
    fits = {delay: solve(unfitted, delay)}
    for stride in (4, 2, 1):
        while untried := [
            d for d in (delay - stride, delay + stride) if d in delays and d not in fits
        ]:
            fits[untried[0]] = solve(fits[delay].x, untried[0])
            delay = min(fits, key=lambda steps: fits[steps].cost)

    def unseen_error(logs: Floats, delay: int) -> float:
        return float(np.sqrt(np.mean(errors(logs, delay, len(times))[split:] ** 2)))

    names = np.array(own.joint_names)[moved].tolist()
    factors = np.exp(fits[delay].x).reshape(len(GAINS), -1).T.round(3).tolist()
    return ServoFit(
        round(delay * TIMESTEP_S, 3),
        {
            name: dict(zip(GAINS, each, strict=True))
            for name, each in zip(names, factors, strict=True)
        },
        unseen_error(unfitted, 0),
        unseen_error(fits[delay].x, delay),
    )


def _slopes(function: Callable[[Floats], Floats], at: Floats) -> Floats:
    slopes: Floats = optimize.approx_fprime(at, function, 0.03)
    return slopes


class _Replay:
    def __init__(self, arm: Arm, commands: Series) -> None:
        self._arm, self._commands = arm, commands
        self._model = build_model(arm, (), range(0))

    def run(self, factors: Floats, latency_s: float, start: Floats, times: Floats) -> Floats:
        """Returns the joints at `times`."""
        model, task = with_servos(self._model, factors), SimTask("fit", "")
        simulation = Simulation(model, self._arm, task, 0, Randomization(), latency_s)
        names = [joint.name for joint in self._arm.dimensions]
        simulation.arrange({}, dict(zip(names, start.tolist(), strict=True)))
        sent, actions = self._commands
        joints, due = [], 0
        for time in times.tolist():
            while due < len(sent) and sent[due] < time:
                simulation.advance_to(float(sent[due]))
                simulation.command(actions[due])
                due += 1
            simulation.advance_to(time)
            joints.append(simulation.joints())
        return np.array(joints)
