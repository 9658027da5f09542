"""An SO-101 and its cameras as a computer sees them, with a simulator behind them."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky

from robot_cl.core import Clock, Observation, Task, WallClock
from robot_cl_hardware.calibration import Motor, write_calibration
from robot_cl_hardware.emulated.bus import EmulatedBus
from robot_cl_hardware.emulated.camera import EmulatedCamera
from robot_cl_hardware.settings import Line
from robot_cl_hardware.setup.signs import CLOSED_RAD

MOTORS = {
    "shoulder_pan": Motor(1, 0, -310, 770, 3270),
    "shoulder_lift": Motor(2, 0, 402, 930, 3200),
    "elbow_flex": Motor(3, 0, 515, 905, 3105),
    "wrist_flex": Motor(4, 0, -66, 990, 3150),
    "wrist_roll": Motor(5, 0, 1201, 0, 4095),
    "gripper": Motor(6, 0, 377, 1400, 2650),
}
_PERIOD_S = 0.005
_robot: Any = None
"""The simulated robot. It is set only in the simulator's process."""


class EmulatedArm:
    """Runs in real time. A servo whose torque is off stays where it is, rather than falling.

    Args:
        simulator: Builds the robot, in a process of its own: OpenGL is tied to one thread.
    """

    def __init__(self, folder: Path, simulator: Callable[[Clock], Any], task: Task) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.calibration = folder / "calibration.json"
        write_calibration(self.calibration, MOTORS)
        self.bus = EmulatedBus(folder / "port", MOTORS)
        self.to_rad = {name: motor.to_rad(name == "gripper") for name, motor in MOTORS.items()}
        self.to_rad["gripper"] = self.to_rad["gripper"].then(Line(1, CLOSED_RAD))
        self._process = loky.ProcessPoolExecutor(1, initializer=_build, initargs=(simulator,))
        spec = self.call(lambda robot: robot.spec)
        self._names = spec.joint_names
        self.cameras = {name: EmulatedCamera(folder / name) for name in spec.camera_names}
        self._shown: dict[str, float] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.reset(task, 0)
        self._thread = threading.Thread(target=self._work, name="emulated arm", daemon=True)
        self._thread.start()

    def config(self) -> dict[str, Any]:
        """Returns the robot config that drives it."""
        return {
            "defaults": ["so101"],
            "device": {"port": str(self.bus.port)},
            "calibration": str(self.calibration),
            "cameras": {name: {"index_or_path": str(c.path)} for name, c in self.cameras.items()},
        }

    def call(self, job: Callable[[Any], Any]) -> Any:
        """Returns `job(robot)`."""
        return self._process.submit(_with_robot, job).result()

    def reset(self, task: Task, seed: int) -> None:
        with self._lock:
            seen = self.call(lambda robot: robot.reset(task, seed) or robot.observe())
            self._target = seen.joints
            self._report(seen, goal_too=True)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._process.shutdown()
        self.bus.unplug()
        for camera in self.cameras.values():
            camera.close()

    def _work(self) -> None:
        while not self._closed.wait(_PERIOD_S):
            with self._lock:
                for column, name in enumerate(self._names):
                    if (goal := self.bus.goal(name)) is not None:
                        self._target[column] = self.to_rad[name](goal)
                self._report(self._process.submit(_step, self._target).result())

    def _report(self, seen: Observation, goal_too: bool = False) -> None:
        for name, position in zip(self._names, seen.joints, strict=True):
            self.bus.move(name, self.to_rad[name].inverse()(position), goal_too)
        for name, image in seen.images.items():
            if self._shown.get(name) != seen.capture_times[name]:
                self._shown[name] = seen.capture_times[name]
                self.cameras[name].show(image)


def _build(simulator: Callable[[Clock], Any]) -> None:
    global _robot
    _robot = simulator(WallClock())


def _with_robot(job: Callable[[Any], Any]) -> Any:
    return job(_robot)


def _step(target: Any) -> Any:
    _robot.act(target)
    return _robot.observe()
