"""How soon the arm holds after a fault, and how soon a wrong set-up is named."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from emulators.control import EmulatedCameraDriver, EmulatedControl
from emulators.nodes import Terminal
from robot_cl_hardware.ros.connection import connection, wait_for
from ros_parts.common import (
    PERIOD_S,
    RECKLESS,
    TIMEOUT_S,
    beyond_limits,
    emulated_arm,
    node,
    require_reached,
    written,
)

REPEATS = 3
JOINTS, LIMIT, SPEED = ("a", "b"), 0.5, 2.0
ROS = {
    "defaults": ["ros"],
    "joints": {name: {"low": -LIMIT, "high": LIMIT, "max_speed": SPEED} for name in JOINTS},
    "cameras": {"eye": "eye/image_raw"},
    "precautions": {"ramp": 1},  # Or the limits would never be reached.
}
FRAMES = [np.full((48, 64, 3), level, np.uint8) for level in (40, 200)]


def _ticks_late(commands: list[Any], deadline: Callable[[], float]) -> float:
    """Waits until commands flow, causes the fault, and finds the first tick without one."""
    count = len(commands)
    if not wait_for(lambda: len(commands) > count + 30, 30):
        raise RuntimeError("The arm was not moving, so its holding would show nothing.")
    due = deadline()
    time.sleep(TIMEOUT_S + 0.5)
    return max(commands[-1][0] + PERIOD_S - due, 0) / PERIOD_S


def _reckless(folder: Path, robot: Path, episodes: int = 0) -> Any:
    policy = written(folder, "reckless", RECKLESS)
    settings = {"task": "sweep", "record": False, "time_limit_s": 600, "episodes": episodes}
    return node(folder, "policy", robot=robot, policy=policy, **settings)


def on_topics(folder: Path) -> dict[str, Any]:
    ticks: dict[str, list[float]] = {"frozen_camera": [], "lost_joints": [], "stop_service": []}
    with connection() as ours, connection() as other:
        arm, terminal = EmulatedControl(ours, JOINTS), Terminal(other)
        camera = EmulatedCameraDriver(ours, "eye/image_raw", FRAMES)

        def freeze() -> float:
            camera.frozen = True
            return camera.stamps[-1] + TIMEOUT_S

        def silence() -> float:
            arm.silent = True
            return arm.published + TIMEOUT_S

        def stop() -> float:
            called = time.monotonic()
            terminal.call("policy/stop")
            return called

        with _reckless(folder, written(folder, "topics", ROS)) as policy:
            policy.until("Ready")
            terminal.client("policy/stop")
            for _ in range(REPEATS):
                terminal.call("policy/start_episode")
                for name, fault in zip(ticks, (freeze, silence, stop), strict=True):
                    ticks[name].append(_ticks_late(arm.commands, fault))
                    camera.frozen = arm.silent = False
                terminal.call("policy/reset")
    times, sent = (np.array(column) for column in zip(*arm.commands, strict=True))
    # After a hold, the first command is a stride from where the arm has come to rest.
    strides = np.abs(np.diff(sent, axis=0))[np.diff(times) < TIMEOUT_S]
    require_reached(np.abs(sent).max() / LIMIT, strides.max() / (SPEED * PERIOD_S))
    beyond = (np.abs(sent) > LIMIT).sum() + (strides > SPEED * PERIOD_S + 1e-9).sum()
    return {"ticks": ticks, "commands": sent.size, "beyond": int(beyond)}


def on_the_bus(folder: Path) -> dict[str, Any]:
    ticks = []
    with emulated_arm(folder / "killed") as arm:
        robot = written(folder, "bus", arm.config() | {"precautions": {"home": None, "ramp": 1}})
        with node(folder, "driver", robot=robot) as driver:
            driver.until("Driving")
            for _ in range(REPEATS):
                # Not by a service: DDS would still offer that of the node just killed.
                with _reckless(folder, robot, episodes=1) as policy:
                    policy.until("Episode started")
                    time.sleep(3)  # Two whole swings, whatever their phase, to reach both limits.

                    def kill(policy: Any = policy) -> float:
                        policy.process.kill()
                        return time.monotonic() + TIMEOUT_S

                    ticks.append(_ticks_late(arm.bus.goals, kill))
    return {
        "ticks": {"killed_node": ticks},
        "commands": len(arm.bus.goals),
        "beyond": beyond_limits(arm),
    }


def naming(folder: Path) -> dict[str, float]:
    """Returns the seconds from a node's start to its exit with the cause, before any motion."""
    seconds = {}

    def refused(case: str, started: Any, words: str, commands: list[Any]) -> None:
        begun = time.monotonic()
        with started as process:
            process.until(words)
            seconds[case] = time.monotonic() - begun
            if process.process.wait(30) != 2 or commands:
                raise RuntimeError(f"{case} was not refused before motion:\n{process.log}")

    with connection() as ours:
        arm = EmulatedControl(ours, JOINTS)
        EmulatedCameraDriver(ours, "eye/image_raw", FRAMES, reliable=False)
        for case, changes, words in (
            ("missing_topic", {"cameras": {"eye": "ear/image_raw"}}, "/ear/image_raw has no pub"),
            ("qos_mismatch", {"qos": "reliable"}, "/eye/image_raw has a QoS mismatch"),
            ("unknown_joint", {"joints": {"c": ROS["joints"]["a"]}}, "Unknown joint c"),
        ):
            refused(
                case, _reckless(folder, written(folder, case, ROS | changes)), words, arm.commands
            )
    with emulated_arm(folder / "named") as serial:
        robot = written(folder, "named", serial.config())
        with serial.bus.port.open("rb"):
            refused("busy_port", node(folder, "driver", robot=robot), "is busy", serial.bus.goals)
        other = json.loads(serial.calibration.read_text())
        other["elbow_flex"]["homing_offset"] += 100
        serial.calibration.write_text(json.dumps(other))
        driver = node(folder, "driver", robot=robot)
        refused("wrong_calibration", driver, "homing_offset of elbow_flex", serial.bus.goals)
    return seconds
