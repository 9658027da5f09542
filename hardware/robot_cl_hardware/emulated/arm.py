"""An SO-101 and its cameras as a computer sees them, with a simulator behind them."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import json
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from robot_cl.core import Clock, Task, WallClock
from robot_cl_hardware.calibration import Motor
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


class EmulatedArm:
    """Runs in real time. A servo whose torque is off stays where it is, rather than falling.

    Args:
        simulator: Builds the robot, on the thread that will draw its cameras.
    """

    def __init__(self, folder: Path, simulator: Callable[[Clock], Any], task: Task) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.calibration = folder, folder / "calibration.json"
        self.calibration.write_text(
            json.dumps({n: dataclasses.asdict(m) for n, m in MOTORS.items()})
        )
        self.bus = EmulatedBus(folder / "port", MOTORS)
        self.cameras: dict[str, EmulatedCamera] = {}
        self.to_rad = {name: motor.to_rad(name == "gripper") for name, motor in MOTORS.items()}
        self.to_rad["gripper"] = self.to_rad["gripper"].then(Line(1, CLOSED_RAD))
        self._jobs = queue.SimpleQueue[tuple[Callable[[Any], Any], Any] | None]()
        self._thread = threading.Thread(target=self._work, args=(simulator,), daemon=True)
        self._thread.start()
        self.reset(task, 0)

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
        future = concurrent.futures.Future[Any]()
        self._jobs.put((job, future))
        return future.result(timeout=60)

    def reset(self, task: Task, seed: int) -> None:
        def job(robot: Any) -> None:
            robot.reset(task, seed)
            self._target = robot.observe().joints
            self._report(robot, goal_too=True)

        self.call(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        self.bus.unplug()
        for camera in self.cameras.values():
            camera.close()

    def _work(self, simulator: Callable[[Clock], Any]) -> None:
        robot = simulator(WallClock())
        self._shown: dict[str, float] = {}
        self.cameras |= {n: EmulatedCamera(self.folder / n) for n in robot.spec.camera_names}
        while (item := self._jobs.get()) is not None:
            job, future = item
            future.set_result(job(robot))
            while self._jobs.empty():
                for column, name in enumerate(robot.spec.joint_names):
                    if (goal := self.bus.goal(name)) is not None:
                        self._target[column] = self.to_rad[name](goal)
                robot.act(np.array(self._target))
                self._report(robot)
                time.sleep(_PERIOD_S)

    def _report(self, robot: Any, goal_too: bool = False) -> None:
        seen = robot.observe()
        for name, position in zip(robot.spec.joint_names, seen.joints, strict=True):
            self.bus.move(name, self.to_rad[name].inverse()(position), goal_too)
        for name, image in seen.images.items():
            if self._shown.get(name) != seen.capture_times[name]:
                self._shown[name] = seen.capture_times[name]
                self.cameras[name].show(image)
