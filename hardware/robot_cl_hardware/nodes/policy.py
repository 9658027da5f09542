"""The policy node. Configuring connects, and activating permits motion."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from robot_cl_hardware.nodes import running
from robot_cl_hardware.nodes.running import interrupted, log, setting

# isort: split
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_msgs.msg import String
from std_srvs.srv import SetBool

from robot_cl import config
from robot_cl.control.physical import check_not_stopped
from robot_cl.core import Hold, InputError, Task
from robot_cl.core.abilities import is_led
from robot_cl.core.settings import between, checked
from robot_cl.inference.settings import read_settings
from robot_cl.rollout.episode import closing
from robot_cl.rollout.local_backend import Loader
from robot_cl.workspace.calibrations import check_calibration
from robot_cl_hardware.nodes.bridge import Bridge
from robot_cl_hardware.nodes.episode_state import EpisodeState
from robot_cl_hardware.nodes.runner import Runner, open_deployment
from robot_cl_hardware.nodes.steps import Announcer
from robot_cl_hardware.ros.connection import connection, spinning
from robot_cl_hardware.ros.robot import RosRobot

if TYPE_CHECKING:
    from robot_cl.deployment import Deployment

_IDLE_S = 0.02
_FOLLOW_S = 1.0


@checked()
@dataclass(frozen=True)
class Parameters:
    robot: str = setting("ros", "A robot config's name or YAML file.")
    teacher: str = setting("", "A leader's config, to record demonstrations with no policy.")
    policy: str = setting("", "The config of a Policy of your own, in place of a version.")
    backends: str = setting("", "A back-end config, or ws://HOST:PORT, in place of a version.")
    workspace: str = setting("workspace", "The folder of the robot's episodes and versions.")
    python: str = setting("", "A full install's Python, for versions on the light install.")
    version: str = setting("current", "The version to run.")
    follow: bool = setting(False, "Whether to swap to newly promoted versions between episodes.")
    task: str = setting("", "A task's name or file. By default, the last that the version learned.")
    instruction: str = setting("", "What to say instead of the task's own instruction.")
    new_words: bool = setting(False, "Whether a version may move on words that it has not learned.")
    time_limit_s: Annotated[float, between(0, 86_400)] = setting(
        0.0, "The length of an episode. 0 takes the task's."
    )
    episodes: Annotated[int, between(0, 1_000_000)] = setting(
        0, "Run this many, and exit. With 0, each waits for start_episode."
    )
    seed: int = setting(0, "Decides a simulator's start states.")
    device: str = setting("auto", "Where a LeRobot policy runs.")
    record: bool = setting(True, "Whether to store episodes in the workspace.")
    dry_run: bool = setting(False, "Whether to decide and record, but publish no commands.")
    twin: bool = setting(False, "Whether to drive the robot's twin, which the robot follows.")
    autostart: bool = setting(True, "Whether to configure and activate by itself.")


class PolicyNode(LifecycleNode):  # type: ignore[misc]
    """Runs episodes on request.

    Callbacks only change the `EpisodeState`. All motion comes from the main thread, in `work`.
    """

    _versions: Deployment | Bridge | None

    def __init__(self) -> None:
        super().__init__("policy")
        self._given, self._overrides = running.read_parameters(
            self, Parameters, ["robot", "teacher"]
        )
        self._announcer = Announcer(self)
        self._runner: Runner | None = None
        self._stack = contextlib.ExitStack()
        self._busy = threading.Lock()
        self._episode = EpisodeState(series=self._given.episodes > 0)
        self._error: Exception | None = None
        self._promoted: str | None = None
        self._stopped = self._finalized = False
        self.create_subscription(String, "~/instruction", self._on_instruction, 10)
        running.offer(self, "~/start_episode", self._start_episode)
        running.offer(self, "~/stop_episode", self._stop_episode)
        running.offer(self, "~/stop", self._stop)
        running.report(self, self._state)

    def offer_slow_services(self, other: Any) -> None:
        """Offers the services that take long on another node, so that none holds up a stop."""
        running.offer(
            other, self.resolve_service_name("~/label_episode"), self._label_episode, SetBool
        )
        running.offer(other, self.resolve_service_name("~/reset"), self._reset)

    def on_configure(self, state: Any) -> Any:
        try:
            with contextlib.ExitStack() as stack:
                self._runner = self._connect(stack)
                self._stack, self._error = stack.pop_all(), None
            if self._stopped:
                self._stop()
        except Exception as error:  # rclpy would swallow it.
            self._error = error
            if not self._given.autostart:
                log.error("%s", error)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> Any:
        self._episode.activate(True)
        dry_run = self._configured().robot.precautions.dry_run
        motion = "Dry run: nothing will move." if dry_run else "The arm will move."
        how = "" if self._given.episodes else " An episode begins with start_episode."
        log.info("Ready. %s%s", motion, how)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        self._episode.activate(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self._episode.activate(False)
        with self._busy:
            self._runner = None
            self._stack.close()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> Any:
        self._finalized = True
        return self.on_cleanup(state)

    def start_up(self) -> None:
        if self._given.autostart:
            self.trigger_configure()
            if self._error is not None:
                raise self._error
            self.trigger_activate()

    def work(self) -> None:
        """Returns once the episodes asked for are done, or the node is shut down."""
        count, looked = self._given.episodes, 0.0
        while not (self._finalized or interrupted.is_set()):
            with self._busy:
                if (runner := self._runner) is not None and self._episode.active:
                    if 0 < count <= runner.finished:
                        return
                    if self._episode.due or time.monotonic() - looked > _FOLLOW_S:
                        looked = time.monotonic()
                        self._follow_promotions(runner)
                    try:
                        self._serve_request(runner)
                    except InputError as error:
                        if count and runner.robot.stop_reason is None:
                            raise
                        self._error = error
                        self._episode.halt()
                        log.error("%s", error)
            time.sleep(_IDLE_S)

    def _connect(self, stack: contextlib.ExitStack) -> Runner:
        """Loads what drives the robot, and only then connects, so that bad input fails early."""
        given = self._given
        names = {"robot": given.robot, "teacher": given.teacher, "policy": given.policy}
        configs = config.compose(self._overrides, **{k: name for k, name in names.items() if name})
        backends = read_settings(given.backends) if given.backends else None
        if backends and (given.policy or given.follow or given.version != "current"):
            raise InputError(
                "The back ends decide what runs. Leave out policy, version and follow."
            )
        self._versions = self._store = open_deployment(given.workspace) if given.record else None
        version, policy = None, None
        if not (given.teacher or given.policy or backends):
            self._versions = self._open_versions(stack)
            self._promoted = self._versions.current()
            version, policy = self._versions.load(given.version, given.device)
        elif backends and (given.python or sys.version_info >= (3, 12)):
            # Even without recording, only the workspace knows which words a version has learned.
            versions = self._open_versions(stack)
            self._versions = versions if versions.has_versions() else self._store
        self._teacher = configs.get("teacher")
        self._task = self._find_task(given.task, given.instruction, version)

        robot = self._open_robot(stack, configs["robot"])
        name = f"{configs['robot'].name}_twin" if given.twin else configs["robot"].name
        origin: dict[str, Any] = {"robot": name, "robot_settings": configs["robot"].settings}
        teacher = None
        if self._teacher is not None:
            teacher = closing(stack, self._teacher())
            teacher.reset(robot, self._task, 0)
            led = is_led(teacher)
            origin |= {"teacher": self._teacher.name, "led": led}
            origin["unattended"] = led and given.episodes > 0
        runner = Runner(robot, teacher, self._store, self._announcer, origin)
        if given.policy:
            policy = configs["policy"](robot.spec)
        if policy is not None:
            runner.use(version, policy)
        if backends is not None:
            loader = Loader(Path(given.workspace).expanduser().absolute(), given.device)
            closing(stack, runner.use_backends(backends, loader))
        return runner

    def _open_versions(self, stack: contextlib.ExitStack) -> Deployment | Bridge:
        if self._given.python:
            return closing(stack, Bridge(self._given.python, self._given.workspace))
        return self._store or open_deployment(self._given.workspace)

    def _open_robot(self, stack: contextlib.ExitStack, robot_config: config.Config) -> RosRobot:
        given = self._given
        settings = {"use_sim_time": True} if self.get_parameter("use_sim_time").value else {}
        robot = closing(stack, running.connect(robot_config, given.dry_run, given.twin, **settings))
        if isinstance(self._versions, Bridge):
            self._versions.check_calibration(robot.calibration)
        else:
            check_calibration(given.workspace, robot.calibration)
        return robot

    def _find_task(self, name: str, instruction: str, version: str | None) -> Task:
        given = self._given
        if self._versions is not None:
            task = self._versions.task(name, instruction, version, given.new_words, given.backends)
        elif name or instruction:
            task = Task(name or "task", instruction or name)
        else:
            raise InputError('Say what the episodes show, with task:=NAME or instruction:="...".')
        self._task_request = name if instruction else task.name, instruction
        self._task_version = version
        if self._store is not None and self._teacher is not None:
            task = self._store.for_teacher(task, self._teacher)
        return replace(task, time_limit_s=given.time_limit_s or task.time_limit_s)

    def _follow_promotions(self, runner: Runner) -> None:
        if not (self._given.follow and runner.version and self._versions):
            return
        try:
            if (current := self._versions.current()) != self._promoted:
                self._promoted = current
                runner.use(*self._versions.load(current, self._given.device))
                log.info("Swapped to %s.", current)
        except InputError as error:
            log.error("Staying with %s: %s", runner.version, error)

    def _serve_request(self, runner: Runner) -> None:
        def may_idle() -> bool:
            self._note_stop(runner)
            return self._episode.idle and not interrupted.is_set()

        def ending() -> bool | None:
            return interrupted.is_set() or self._episode.ending()

        if (instruction := self._episode.take_instruction()) is not None:
            self._task = self._find_task("", instruction, runner.version)
            log.info("The task is now %s: %s", self._task.name, self._task.instruction)
        if may_idle() and self._given.teacher:
            runner.follow_teacher(self._task, may_idle)
        elif self._episode.begin():
            self._error = None
            try:
                # After a rollback, the version may know the task in other words, or not at all.
                if self._given.follow and runner.version != self._task_version:
                    self._task = self._find_task(*self._task_request, runner.version)
                runner.run_episode(self._task, self._given.seed, ending)
            finally:
                self._episode.finish()
                self._note_stop(runner)
        runner.hold = Hold.NONE

    def _note_stop(self, runner: Runner) -> None:
        """Notices a stop that came from the robot or its driver, not from our service."""
        if runner.robot.stop_reason is not None:
            self._episode.halt()

    def _on_instruction(self, message: Any) -> None:
        text = message.data.strip()
        if self._runner is not None and text not in ("", self._task.instruction, self._task.name):
            self._episode.set_instruction(text)

    def _configured(self) -> Runner:
        if (runner := self._runner) is None:
            raise InputError("The node is not configured.")
        return runner

    def _start_episode(self) -> str:
        check_not_stopped(self._configured().robot)
        self._episode.start()
        return "Starting."

    def _stop_episode(self) -> str:
        if not (self._episode.end(pause=True) or self._given.episodes):
            raise InputError("No episode is under way.")
        return "Ending the episode. The arm holds."

    def _label_episode(self, success: bool) -> str:
        """Ends any episode that is under way, and labels the last one."""
        runner = self._configured()
        with self._episode.labelling():
            finished = runner.finished
            if self._episode.end(pause=False):
                while self._episode.running and runner.finished == finished:
                    time.sleep(_IDLE_S)
                if runner.finished == finished:
                    self._episode.end(pause=True)
                    raise InputError(
                        "The episode had not begun. It is called off, and none is labelled."
                    )
            return runner.label(success)

    def _stop(self) -> str:
        """Sets the latched stop, which also applies to a robot that is connected later."""
        self._stopped = True
        if (runner := self._runner) is not None:
            runner.robot.stop("The stop service was called.")
        self._episode.halt()
        return "Stopped, and holding until the reset service is called."

    def _reset(self) -> str:
        runner = self._runner
        if not (self._stopped or (runner and runner.robot.stop_reason)):
            return "It was not stopped."
        self._episode.halt()
        if runner is not None:
            runner.robot.reset_stop()
        self._stopped, self._error = False, None
        return "The stop is lifted. Nothing moves until the next episode is started."

    def _state(self) -> tuple[str | None, list[str], dict[str, Any]]:
        error = None if self._error is None else str(self._error)
        if (runner := self._runner) is None:
            return error, [], {"state": "unconfigured"}
        values = {"state": self._episode.name, "version": runner.version, "task": self._task.name}
        values |= {"episodes": str(runner.finished), "hold": runner.hold.name.lower()}
        return runner.robot.stop_reason or error, [*runner.robot.warnings, *runner.warnings], values


def main() -> None:
    node = PolicyNode()
    with spinning(node), connection() as other:
        node.offer_slow_services(other)
        try:
            node.start_up()
            node.work()
        finally:
            node.on_cleanup(None)


if __name__ == "__main__":
    sys.exit(running.run("policy", main))
