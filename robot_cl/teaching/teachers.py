"""Sets a teacher, scripted or a person, beside a rig."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import replace

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Clock, Controls, InputError, Robot, Task
from robot_cl.rollout.episode import RolloutConfig, closing
from robot_cl.teaching.console import OperatorConsole
from robot_cl.teaching.person import Person
from robot_cl.teaching.supervisor import Supervisor

_MAX_TASKS_OFFERED = 9
_LEADER_SLOWNESS = 5
_PERSON_EVERY_S = 0.8
"""Asked about every plan, a person would have to answer several times for each second of motion."""


def is_person(teacher: Config) -> bool:
    return bool(getattr(teacher.target, "is_led", False))


def with_time_to_teach(task: Task, teacher: Config) -> Task:
    """A simulated task's limit is set for a script, and a real one's for a person at a leader."""
    usual = _LEADER_SLOWNESS if is_person(teacher) and task.simulated else 1
    slowness = getattr(teacher.target, "slowness", usual)
    return replace(task, time_limit_s=slowness * task.time_limit_s)


def open_controls(
    stack: contextlib.ExitStack, teacher: Config, needed: bool = False
) -> Controls | None:
    """Opens those that a teacher's config names. A leader arm gets the keyboard."""
    if "controls" not in teacher.node:
        if not needed and not sys.stdin.isatty():
            return None
        part = config.compose(buttons=None)["buttons"]
    elif teacher.node["controls"] is None:
        raise InputError(
            f"teacher={teacher.name} is worked from a web page: run `robot-cl studio`. Here, use "
            "teacher=keyboard or teacher=gamepad."
        )
    else:
        part = Config(f"{teacher.name}.controls", teacher.node["controls"])
    controls: Controls = closing(stack, part())
    return controls


def with_person(
    stack: contextlib.ExitStack,
    rollout: RolloutConfig,
    teacher: Config,
    controls: Controls,
    alone: bool,
    tasks: Sequence[str] = (),
) -> tuple[RolloutConfig, Supervisor]:
    """Opens their device. Unless they are `alone`, the policy begins."""
    if "controls" in teacher.node:
        device = replace(teacher, node={**teacher.node, "controls": None})(controls=controls)
    else:
        device = teacher()
    person = Person(closing(stack, device), controls, alone, tasks[:_MAX_TASKS_OFFERED])
    supervisor = Supervisor(person, begins_driving=alone, every_s=_PERSON_EVERY_S)
    leaving = stack.enter_context(contextlib.ExitStack())

    def seat(robot: Robot, clock: Clock) -> OperatorConsole:
        taken = OperatorConsole(controls, person, robot, clock)
        leaving.callback(taken.leave)
        return taken

    return replace(rollout, live=True, teacher=lambda: supervisor, operator=seat), supervisor
