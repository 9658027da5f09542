"""One episode's physics: stepping, delayed commands, success and snapshots."""

import collections
import math
import zlib
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from robot_cl.core import Floats, InputError
from robot_cl_sim.arm import Arm
from robot_cl_sim.daylight import Daylight, Lighting
from robot_cl_sim.randomize import Randomization
from robot_cl_sim.scene import TIMESTEP_S
from robot_cl_sim.task import SimTask
from robot_cl_sim.world import World

# Includes the solver's warm start, without which a restored run drifts in the last bits.
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_SNAPSHOT_VERSION = 1
_HEADER = 6
"""A snapshot is: version, scene checksum, seed (high and low 32 bits), elapsed seconds, whether
an `avoid` has held; MuJoCo's state; then (due step, controls) for each delayed command."""


def seed_of(snapshot: Floats) -> int:
    return int(snapshot[2]) << 32 | int(snapshot[3])


class Simulation:
    """One episode's physics. It starts from the layout and randomisation that `seed` decides."""

    def __init__(
        self,
        model: mujoco.MjModel,
        arm: Arm,
        task: SimTask,
        seed: int,
        randomization: Randomization,
        latency_s: float,
    ) -> None:
        self.seed = seed
        self.elapsed_s = 0.0
        self._arm = arm
        self._model, added_latency_s = randomization.apply(model, seed)
        self._daylight = Daylight(seed) if randomization.daylight else None
        self._delay = round((latency_s + added_latency_s) / TIMESTEP_S)
        self._max_delayed = math.ceil((latency_s + randomization.latency_s) / TIMESTEP_S)
        self._delayed: collections.deque[tuple[int, Floats]] = collections.deque()
        self._steps = 0
        self._violated = False
        names = [thing.name for thing in task.objects] + [joint.name for joint in arm.dimensions]
        self._checksum = zlib.crc32("\0".join(names).encode())

        self._data = mujoco.MjData(self._model)
        self._data.qpos[: len(arm.home_qpos)] = arm.home_qpos
        self._data.ctrl[:] = arm.home * arm.ctrl_scale
        self.world = World(task, self._model, self._data)
        self.world.place_objects(seed)
        self._refresh()

    def joints(self) -> Floats:
        joints: Floats = self._data.actuator_length / self._arm.gear
        return joints

    def lighting(self) -> Lighting | None:
        """Returns the present daylight, or None if the model's own lights apply."""
        return None if self._daylight is None else self._daylight.at(self._data.time)

    def command(self, action: Floats) -> None:
        due = self._steps + self._delay
        if self._delayed and self._delayed[-1][0] == due:
            self._delayed.pop()
        self._delayed.append((due, action * self._arm.ctrl_scale))
        self._deliver()

    def arrange(self, objects: Mapping[str, Sequence[float]], joints: Mapping[str, float]) -> None:
        for name in objects.keys() & self.world.objects.keys():
            self.world.move(name, objects[name])
        model = self._model
        for index, dimension in enumerate(self._arm.dimensions):
            if dimension.name in joints:
                self._data.ctrl[index] = joints[dimension.name] * self._arm.ctrl_scale[index]
                # A tendon has no single joint position to set, so its servo moves it there.
                if model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_JOINT:
                    joint = model.actuator_trnid[index, 0]
                    self._data.qpos[model.jnt_qposadr[joint]] = joints[dimension.name]
                    self._data.qvel[model.jnt_dofadr[joint]] = 0
        self._refresh()

    def advance_to(self, elapsed_s: float) -> None:
        self.elapsed_s = elapsed_s
        goal = _whole_steps(elapsed_s)
        if goal <= self._steps:
            return
        while self._steps < goal:
            until = min(goal, self._delayed[0][0]) if self._delayed else goal
            mujoco.mj_step(self._model, self._data, until - self._steps)
            self._steps = until
            self._deliver()
        self._refresh()
        self._violated |= any(map(self.world.holds, self.world.task.avoid))

    def succeeded(self) -> bool:
        goal = self.world.task.goal
        return bool(goal) and not self._violated and all(map(self.world.holds, goal))

    def snapshot(self) -> Floats:
        state = np.empty(mujoco.mj_stateSize(self._model, _STATE))
        mujoco.mj_getState(self._model, self._data, state, _STATE)
        delayed = np.full((self._max_delayed, 1 + self._model.nu), -1.0)
        for row, (due, ctrl) in enumerate(self._delayed):
            delayed[row] = (due, *ctrl)
        seed = divmod(self.seed, 1 << 32)
        header = (_SNAPSHOT_VERSION, self._checksum, *seed, self.elapsed_s, self._violated)
        return np.concatenate([header, state, delayed.ravel()])

    def check_snapshot(self, snapshot: Floats) -> None:
        own = self.snapshot()
        if np.shape(snapshot) != own.shape or tuple(snapshot[:2]) != tuple(own[:2]):
            raise InputError(
                "This snapshot is of another arm, scene or latency. Reset the robot to the "
                "snapshot's task, with the settings that it was taken with."
            )

    def restore(self, snapshot: Floats) -> None:
        end = _HEADER + mujoco.mj_stateSize(self._model, _STATE)
        self.elapsed_s, self._violated = float(snapshot[4]), bool(snapshot[5])
        self._steps = _whole_steps(self.elapsed_s)
        mujoco.mj_setState(self._model, self._data, np.array(snapshot[_HEADER:end]), _STATE)
        rows = snapshot[end:].reshape(-1, 1 + self._model.nu)
        self._delayed = collections.deque(
            (int(row[0]), row[1:].copy()) for row in rows if row[0] >= 0
        )
        self._refresh()

    def _deliver(self) -> None:
        while self._delayed and self._delayed[0][0] <= self._steps:
            self._data.ctrl[:] = self._delayed.popleft()[1]

    def _refresh(self) -> None:
        """Brings poses and contacts up to date: `mj_step` leaves them one step behind."""
        mujoco.mj_fwdPosition(self._model, self._data)


def _whole_steps(elapsed_s: float) -> int:
    return math.floor(elapsed_s / TIMESTEP_S + 1e-4)
