"""Puts a robot on ros2_control's topics: an arm of LeRobot's, MuJoCo, or a twin of the two."""

import concurrent.futures
import contextlib
import functools
import os
import queue
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from robot_cl_hardware.nodes import running
from robot_cl_hardware.nodes.running import interrupted, log, setting

# isort: split
import rclpy
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock as ClockMessage
from std_msgs.msg import String

from robot_cl import config
from robot_cl.control import ControlLoop
from robot_cl.control.twin import TwinRobot
from robot_cl.core import (
    Clock,
    Hold,
    InputError,
    Judge,
    Physical,
    Precautions,
    Restorable,
    Task,
    WallClock,
)
from robot_cl.core.abilities import (
    MayBeSimulated,
    MayLoseCommand,
    Releasable,
    calibration_of,
    warnings_of,
)
from robot_cl.core.settings import Seed, between, checked
from robot_cl.rollout.episode import closing
from robot_cl_hardware.nodes.arm_topics import Commands, Sensors
from robot_cl_hardware.presentation import presentation_of
from robot_cl_hardware.robot import HardwareRobot
from robot_cl_hardware.ros import driver_link as link
from robot_cl_hardware.ros.connection import LATCHED, connection, spinning
from robot_cl_hardware.ros.robot import RosRobot

_OBJECTS_S = 0.05


@dataclass(frozen=True)
class Parameters:
    robot: str = setting("sim", "A robot config's name or YAML file.")
    physical: str = setting("", "The config of a robot that follows this one.")
    task: str = setting("", "A simulator's first scene.")
    workspace: str = setting("workspace", "Where a simulator finds task files.")
    compressed: bool = setting(False, "Whether to publish JPEG.")
    dry_run: bool = setting(False, "Whether to leave the arm untouched.")
    rate_hz: float = setting(50.0, "A simulator's joint states a second.")
    camera_hz: float = setting(30.0, "A simulator's images a second.")
    speed: float = setting(1.0, "With use_sim_time, simulated seconds a second.")
    max_error: float = setting(0.25, "How far a joint may stray from its twin.")


@checked()
class PacedClock:
    """Simulated time at `speed` times real time. If it falls behind, it does not skip ahead."""

    def __init__(self, speed: Annotated[float, between(0.01, 100)]) -> None:
        self._speed, self._now, self._due = speed, 1.0, time.monotonic()

    def now(self) -> float:
        return self._now

    def sleep_until(self, moment: float) -> None:
        self._due = max(self._due + (moment - self._now) / self._speed, time.monotonic())
        time.sleep(max(self._due - time.monotonic(), 0))
        self._now = max(moment, self._now)


class Latched:
    """Gives a simulator, or a user's own robot, a stop and precautions."""

    def __init__(self, robot: Any, precautions: Precautions) -> None:
        self._robot, self.precautions = robot, precautions
        self.stop_reason: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._robot, name)

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def reset_stop(self) -> None:
        self.stop_reason = None


class Driver:
    """Serves a robot on ROS topics and services.

    Only the main thread touches the robot, as OpenGL requires. A stop is the exception.

    Args:
        slow_node: Another node, for the services that take long, so that none holds up a stop.
        find_task: Loads a task by its name, for a robot with a scene.
    """

    def __init__(
        self,
        node: Any,
        slow_node: Any,
        robot: Any,
        clock: Clock,
        find_task: Callable[[str], Task] | None,
        given: Parameters,
    ) -> None:
        self._node, self._clock, self._find_task = node, clock, find_task
        self._judge = robot if isinstance(robot, Judge) else None
        self._simulator = isinstance(robot, Restorable)
        shown = presentation_of(robot.spec.joints, {})
        if isinstance(robot, HardwareRobot):
            shown = robot.presentation
            robot.present(presentation_of(robot.native_spec.joints, {}))
        _check_servable(robot.spec)
        if not isinstance(robot, Physical):
            robot = Latched(robot, Precautions(dry_run=given.dry_run))
        if given.dry_run and not robot.precautions.dry_run:
            raise InputError(
                "This robot has precautions of its own, which dry_run:=true cannot change. Set "
                "dry_run in them."
            )
        self._robot: Any = robot
        self._paced = isinstance(clock, PacedClock)
        self._sensors = Sensors(node, robot.spec, given.compressed, self._ros_time)
        self._commands = Commands(node, robot.spec, clock, self._robot.precautions.timeout_s)
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], Any]]()
        self._scene, self._judged, self._closed = "", False, False
        self._status = link.Status(hold="")
        self._statuses = node.create_publisher(String, link.STATUS, LATCHED)
        self._clock_publisher = (
            node.create_publisher(ClockMessage, "/clock", 1) if self._simulator else None
        )
        self._description = link.Description(
            robot.spec,
            self._robot.precautions,
            shown,
            calibration_of(robot),
            self._sensors.camera_topics,
            has_scene=find_task is not None,
            simulated=self._simulator or (isinstance(robot, MayBeSimulated) and robot.simulated),
            use_sim_time=self._paced,
        )
        self._restart()
        running.offer(node, link.STOP, self._stop)
        running.offer(slow_node, link.RESET, lambda: self._on_main_thread(self._reset_stop))
        if isinstance(robot, Releasable):
            running.offer(slow_node, link.RELEASE, self._release)
        if find_task is not None:
            slow_node.create_service(SetParametersAtomically, link.SCENE, self._on_scene)
        running.report(node, self._state)

    def serve(self) -> None:
        described = self._node.create_publisher(String, link.DESCRIPTION, LATCHED)
        described.publish(self._description.to_message())
        log.info("Driving %s.", ", ".join(self._robot.spec.joint_names))
        objects_due = 0.0
        while not interrupted.is_set():
            self._do_jobs()
            now = self._clock.now()
            if self._clock_publisher is not None:
                self._clock_publisher.publish(ClockMessage(clock=self._sensors.stamp(now)))
            seen = self._loop.sense()
            hold = self._loop.act(seen).hold
            if hold == Hold.STOPPED:  # A twin's stop can be lifted without this driver.
                self._commands.forget()
            self._sensors.publish(seen)
            if self._find_task is not None and now >= objects_due:
                objects_due = now + _OBJECTS_S
                self._sensors.publish_objects(self._robot.object_poses(), now)
            self._publish_status(hold)
            self._loop.wait()

    def close(self) -> None:
        self._closed = True

    def _ros_time(self, moment: float) -> float:
        return moment if self._paced else time.time() - (self._clock.now() - moment)

    def _publish_status(self, hold: Hold) -> None:
        success = self._judge.succeeded() if self._judge and self._judged else None
        status = link.Status(hold.name.lower(), self._robot.stop_reason, self._scene, success)
        if status != self._status:
            if status.stop_reason and not self._status.stop_reason:
                log.error("Stopped: %s", status.stop_reason)
            self._status = status
            self._statuses.publish(status.to_message())

    def _restart(self) -> None:
        self._commands.forget()
        self._loop = ControlLoop(self._robot, self._clock, "", teacher=self._commands)
        self._started_at = self._clock.now()

    def _stop(self) -> str:
        self._robot.stop("The stop service was called.")
        return "Stopped, and holding until the reset service is called."

    def _reset_stop(self) -> str:
        if self._robot.stop_reason is None:
            return "It was not stopped."
        self._robot.reset_stop()
        self._commands.forget()
        # Going on from the last command keeps any grip. But start from the measured pose if a
        # servo was off or silent, and so may have lost that command, or if the robot cannot tell.
        if not isinstance(self._robot, MayLoseCommand) or self._robot.unsure_at > self._started_at:
            self._restart()
        return "The stop is lifted."

    def _release(self) -> str:
        self._robot.stop("The arm was released.")
        self._robot.release()
        return "The torque is off, until the reset service is called."

    @checked()
    def _reset_scene(self, name: str, seed: Seed, token: str) -> None:
        assert self._find_task is not None
        task = self._find_task(name)
        self._robot.reset(task, seed)
        self._scene, self._judged = token, task.simulated
        self._restart()

    def _on_scene(self, request: Any, response: Any) -> Any:
        given = {p.name: Parameter.from_parameter_msg(p).value for p in request.parameters}
        task, token = str(given.get("task")), str(given.get("token", ""))
        try:
            self._on_main_thread(lambda: self._reset_scene(task, given.get("seed", 0), token))
            response.result.successful = True
        except InputError as error:
            response.result.reason = str(error)
        return response

    def _on_main_thread(self, job: Callable[[], Any]) -> Any:
        future = concurrent.futures.Future[Any]()
        self._jobs.put((job, future))
        while not self._closed:
            with contextlib.suppress(concurrent.futures.TimeoutError):
                return future.result(timeout=0.1)
        raise InputError("The driver is shutting down.")

    def _do_jobs(self) -> None:
        while not self._jobs.empty():
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except InputError as error:
                future.set_exception(error)

    def _state(self) -> tuple[str | None, list[str], dict[str, Any]]:
        return self._robot.stop_reason, warnings_of(self._robot), {"hold": self._status.hold}


def _check_servable(spec: Any) -> None:
    in_si = all(joint.unit in ("rad", "m") for joint in spec.joints)
    if not in_si or spec.action_names != spec.joint_names or spec.action.mode != "absolute":
        raise InputError("On ROS, a robot's actions must be its joints' positions, in rad or m.")


def _find_task(catalog: Any, name: str) -> Task:
    task: Task = catalog.load(name) if catalog.knows(name) else Task(name, name)
    return task


def _open_device(robot: config.Config, clock: Clock, dry_run: bool) -> Any:
    if dry_run and running.builds(robot, HardwareRobot):
        precautions = {**(robot.node.get("precautions") or {}), "dry_run": True}
        return robot(clock=clock, precautions=precautions)
    return robot(clock=clock)


def main() -> None:
    node = rclpy.create_node("driver")
    given, overrides = running.read_parameters(node, Parameters)
    # In a twin, the overrides are the physical robot's.
    configs = config.compose(() if given.physical else overrides, robot=given.robot, catalog=None)
    robot_config = configs["robot"]
    is_simulator = running.builds(robot_config, Restorable)
    if given.physical and not is_simulator:
        raise InputError(f"A twin must be a simulator, which {given.robot} is not.")
    if running.builds(robot_config, RosRobot):
        log.info("%s is on ROS already, so there is nothing to drive.", robot_config.name)
        while not interrupted.is_set():
            time.sleep(1)
        return

    with contextlib.ExitStack() as stack:
        paced = is_simulator and not given.physical and node.get_parameter("use_sim_time").value
        clock: Clock = PacedClock(given.speed) if paced else WallClock()
        find_task = None
        if is_simulator:
            catalog = configs["catalog"](Path(given.workspace).expanduser() / "tasks")
            find_task = functools.partial(_find_task, catalog)
            rates = {"rate_hz": given.rate_hz, "camera_hz": given.camera_hz}
            robot = closing(stack, robot_config(clock=clock, **rates))
            robot.reset(find_task(given.task), 0)
        else:
            robot = closing(stack, _open_device(robot_config, clock, given.dry_run))
        if given.physical:
            real_config = config.compose(overrides, robot=given.physical)["robot"]
            real = closing(stack, running.connect(real_config, given.dry_run, cameras={}))
            real.present(presentation_of(real.native_spec.joints, {}))
            robot = TwinRobot(robot, real, clock, given.max_error)
            robot.attach(_find_task(catalog, given.task))
        stack.enter_context(spinning(node))
        namespace = node.get_namespace()
        if given.physical:
            namespace = f"{namespace.rstrip('/')}/{link.TWIN}"
            node = stack.enter_context(connection(namespace=namespace))
        slow_node = stack.enter_context(connection(namespace=namespace))
        closing(stack, Driver(node, slow_node, robot, clock, find_task, given)).serve()


if __name__ == "__main__":
    # Over shared memory, a killed subscriber pins our buffers, and images then stop for all the
    # others, for up to the 20 s that it takes to be missed. Subscribers keep their shared memory:
    # without it, they would lose more of another driver's best-effort frames.
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    sys.exit(running.run("driver", main))
