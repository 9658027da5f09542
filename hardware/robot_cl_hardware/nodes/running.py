"""What every node does: read its parameters, publish diagnostics, and end cleanly."""

import dataclasses
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from robot_cl_hardware.ros.connection import init

# isort: split
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from std_srvs.srv import Trigger

from robot_cl import config
from robot_cl.core import InputError, WallClock, unknown_name
from robot_cl_hardware.ros.driver_link import TWIN
from robot_cl_hardware.ros.robot import RosRobot
from robot_cl_hardware.settings import entries

_Parameters = TypeVar("_Parameters")

_BAD_INPUT = 2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DRIVER_START_S = 120
"""A driver that fails says why and ends the launch. One that succeeds may be importing torch."""
_SWITCH_S = 0.0005
_WATCH_S = 0.05

log = logging.getLogger("robot_cl.node")
interrupted = threading.Event()
"""Loops check this too, as a library may swallow a `KeyboardInterrupt` or make it an error."""


def run(name: str, body: Callable[[], None]) -> int:
    """Runs a node's main thread. Bad input ends it with its message and status 2."""

    def interrupt(*_: object) -> None:
        for number in _SIGNALS:  # A launcher repeats itself, and cleaning up must finish.
            signal.signal(number, signal.SIG_IGN)
        interrupted.set()
        raise KeyboardInterrupt

    for number in _SIGNALS:
        signal.signal(number, interrupt)
    # By default a thread that wakes for its tick can wait 5 ms for Python's lock.
    sys.setswitchinterval(_SWITCH_S)
    try:
        init()
        package = logging.getLogger("robot_cl")
        package.handlers, package.propagate = [_ToRos(name)], False
        package.setLevel(logging.INFO)
        if sys.argv[1:2] not in ([], ["--ros-args"]):  # ROS takes a bare NAME:=VALUE for a remap.
            raise InputError(f"Unknown argument {sys.argv[1]!r}. Write: --ros-args -p NAME:=VALUE")
        threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
        body()
    except KeyboardInterrupt:
        pass
    except (InputError, OSError) as error:
        log.error("%s", error)
        return _BAD_INPUT
    except Exception as error:
        if not interrupted.is_set():
            raise
        log.warning("While shutting down: %r", error)
    finally:
        rclpy.try_shutdown()
    return 0


def _end_with_parent(parent: int) -> None:
    """Interrupts the node once its launcher is gone. A killed launcher cannot do that itself."""
    launcher = int(os.environ.get("ROBOT_CL_LAUNCHER", parent))
    while os.getppid() == parent and _exists(launcher):
        if interrupted.wait(_WATCH_S):
            return
    log.warning("Ending, as the process that started this node has ended.")
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def setting(default: Any, about: str) -> Any:
    """Declares a field of a node's parameters, with the description that ROS shows."""
    return dataclasses.field(default=default, metadata={"about": about})


def read_parameters(
    node: Any, kind: type[_Parameters], sections: Sequence[str] = ("robot",)
) -> tuple[_Parameters, list[str]]:
    """Declares a dataclass's fields as the node's parameters, and refuses any other.

    Returns:
        Their values, and the Hydra overrides for the given config `sections`.
    """
    values = {
        field.name: _parameter(node, field.name, field.default, field.metadata["about"])
        for field in dataclasses.fields(kind)  # type: ignore[arg-type]
    }
    overrides = _overrides(node, sections)
    # ROS would ignore a misspelt `dry_run`, and rclpy has no public way to list what was given.
    for name in node._parameter_overrides:
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            raise unknown_name("parameter", name, node.get_parameters_by_prefix(""))
    return kind(**values), overrides


def _parameter(node: Any, name: str, default: Any, about: str) -> Any:
    """Returns a value of the default's type, since `rate_hz:=20` arrives as a whole number."""
    descriptor = ParameterDescriptor(description=about, dynamic_typing=True, read_only=True)
    value = node.declare_parameter(name, default, descriptor).value
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[str(value).lower()]
        return default if value is None else type(default)(str(value))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(type(default), "a number")
        raise InputError(f"{name} must be {wanted}, not {value!r}.") from None


def _overrides(node: Any, sections: Sequence[str]) -> list[str]:
    """Returns the `overrides` parameter's words, without those for other nodes' sections."""
    text = _parameter(node, "overrides", "", "Hydra overrides, such as robot.units=deg.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"overrides: {error}. Write them as in a shell.") from None
    others = {"robot", "teacher"} - set(sections)
    return [word for word in words if config.section_of(word) not in others]


def builds(robot: config.Config, kind: type) -> bool:
    """Whether a config builds that class. A `RosRobot` is on ROS without our driver node."""
    return isinstance(robot.target, type) and issubclass(robot.target, kind)


def connect(
    robot: config.Config, dry_run: bool = False, twin: bool = False, **settings: Any
) -> RosRobot:
    """Connects to the robot that a config describes: directly, through our driver, or its twin."""
    precautions = entries("robot.precautions", robot.node.get("precautions"))
    dry_run = dry_run or precautions.get("dry_run") or False
    if builds(robot, RosRobot) and not twin:
        built: RosRobot = robot(
            clock=WallClock(), precautions=precautions | {"dry_run": dry_run}, **settings
        )
        return built
    log.info("Waiting for the driver node.")
    return RosRobot(
        WallClock(),
        namespace=TWIN if twin else None,
        driver_s=_DRIVER_START_S,
        precautions={"dry_run": dry_run},
        **settings,
    )


def offer(node: Any, name: str, action: Callable[..., str], kind: Any = Trigger) -> None:
    """Serves an action that returns a message, or raises `InputError`."""

    def serve(request: Any, response: Any) -> Any:
        try:
            response.message = action() if kind is Trigger else action(request.data)
            response.success = True
        except (InputError, OSError) as error:
            response.message = str(error)
        return response

    node.create_service(kind, name, serve)


def report(
    node: Any, state: Callable[[], tuple[str | None, Sequence[str], Mapping[str, Any]]]
) -> None:
    """Publishes diagnostics each second. `state` gives an error, warnings and values."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
    name = f"robot_cl {node.get_namespace().rstrip('/')}/{node.get_name()}"

    def publish() -> None:
        error, warnings, values = state()
        level = DiagnosticStatus.WARN if warnings else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if error else level,
            name=name,
            message=error or "; ".join(warnings) or "ok",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(message)

    # Steady, or it would fall silent with a simulator's clock.
    node.create_timer(1.0, publish, clock=Clock(clock_type=ClockType.STEADY_TIME))


class _ToRos(logging.Handler):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._logger = rclpy.logging.get_logger(name)

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties each line of code to one severity.
        if record.levelno >= logging.ERROR:
            self._logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())
