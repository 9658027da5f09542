"""Attaches a scripted or a human teacher to a rollout."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Clock, Controls, InputError, Robot, Task
from robot_cl.core.abilities import Slow, is_led
from robot_cl.rollout.episode import RolloutConfig, closing
from robot_cl.teaching.console import OperatorConsole
from robot_cl.teaching.human import HumanTeacher
from robot_cl.teaching.script import Script, ScriptConfig
from robot_cl.teaching.supervisor import Supervisor

_MAX_TASKS_OFFERED = 9
_LEADER_SLOWNESS = 5
_PERSON_EVERY_S = 0.8
"""Asked about every plan, a person would have to answer several times for each second of motion."""


def is_person(teacher: Config) -> bool:
    return is_led(teacher.target)


def with_time_to_teach(task: Task, teacher: Config) -> Task:
    """Returns the task with its time limit scaled to the teacher's speed."""
    # A simulated task's limit is set for a script, and a real one's for a person at a leader arm.
    usual = _LEADER_SLOWNESS if is_person(teacher) and task.simulated else 1
    slowness = teacher.target.slowness if isinstance(teacher.target, Slow) else usual
    return replace(task, time_limit_s=slowness * task.time_limit_s)


@contextlib.contextmanager
def attach_teacher(
    rollout: RolloutConfig,
    configs: Mapping[str, Config],
    controls: Controls | None,
    *,
    watches: bool = True,
    other_tasks: Sequence[Task] = (),
    in_workers: bool = False,
) -> Iterator[tuple[RolloutConfig, Callable[[], Supervisor]]]:
    """Yields the rollout with a teacher beside its policy, and a getter for its supervisor.

    Args:
        configs: The sections `teacher` and `script`.
        watches: Whether a scripted teacher intervenes unasked.
        other_tasks: The tasks to which the teacher may relabel a plan.
        in_workers: Whether other processes may run the episodes. Each job then builds its own
            scripted teacher. Otherwise all episodes share one supervisor.
    """
    teacher = configs["teacher"]
    with contextlib.ExitStack() as stack:
        if is_person(teacher):
            names = [task.name for task in other_tasks]
            rollout, supervisor = with_person(stack, rollout, teacher, controls, False, names)
            yield rollout, lambda: supervisor
        else:
            settings: ScriptConfig = configs["script"]()
            owner = None if in_workers else stack
            scripted = functools.partial(_scripted, teacher, owner, settings, watches, other_tasks)
            make = scripted if in_workers else functools.cache(scripted)
            yield replace(rollout, teacher=make), make


def _scripted(
    teacher: Config,
    owner: contextlib.ExitStack | None,
    settings: ScriptConfig,
    watches: bool,
    tasks: Sequence[Task],
) -> Supervisor:
    """Without an `owner` that closes its teachers, they are closed with the supervisor."""
    own = contextlib.ExitStack()
    script = Script(lambda: closing(owner or own, teacher()), settings, watches, tasks)
    return Supervisor(script, on_close=own.close)


def _open_controls(teacher: Config) -> Controls:
    """Opens the controls that a teacher's config names. A leader arm gets the keyboard."""
    if "controls" not in teacher.node:
        part = config.compose(buttons=None)["buttons"]
    elif teacher.node["controls"] is None:
        raise InputError(
            f"teacher={teacher.name} is operated from a web page: run `robot-cl studio`. Here, use "
            "teacher=keyboard or teacher=gamepad."
        )
    else:
        part = Config(f"{teacher.name}.controls", teacher.node["controls"])
    controls: Controls = part()
    return controls


def with_person(
    stack: contextlib.ExitStack,
    rollout: RolloutConfig,
    teacher: Config,
    controls: Controls | None,
    alone: bool,
    tasks: Sequence[str] = (),
) -> tuple[RolloutConfig, Supervisor]:
    """Opens a person's device and console. Unless the person is `alone`, the policy begins."""
    controls = controls or closing(stack, _open_controls(teacher))
    if "controls" in teacher.node:
        device = replace(teacher, node={**teacher.node, "controls": None})(controls=controls)
    else:
        device = teacher()
    person = HumanTeacher(closing(stack, device), controls, alone, tasks[:_MAX_TASKS_OFFERED])
    supervisor = Supervisor(person, every_s=_PERSON_EVERY_S)
    supervisor.begins_driving, supervisor.is_led = alone, True
    leaving = stack.enter_context(contextlib.ExitStack())

    def operator(robot: Robot, clock: Clock) -> OperatorConsole:
        console = OperatorConsole(controls, person, robot, clock)
        leaving.callback(console.leave)
        return console

    return replace(rollout, live=True, teacher=lambda: supervisor, operator=operator), supervisor
