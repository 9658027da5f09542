"""Dual behaviour cloning (Gai et al., 2023), which `method.dual=true` turns on.

A new policy first learns the new task alone, with no earlier task in its way. The continual policy
then clones that policy's actions.
"""

from collections.abc import Callable
from dataclasses import replace

from robot_cl.core import InputError
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.plan import Plan
from robot_cl.workspace.versions import Version


def with_teacher(plan: Plan, hardware: Hardware, train: Callable[[Plan], Version | None]) -> Plan:
    """Trains the single-task policy if there are earlier tasks, and makes it the plan's teacher."""
    if plan.parent is None or len(plan.tasks) == 1:
        return plan
    if hardware.group.size > 1:
        raise InputError("Dual cloning works only in a single process. Set method.dual=false.")
    episodes = [episode for episode in plan.episodes if episode.labels.task == plan.task]
    tasks = {plan.task: plan.tasks[plan.task]}
    teacher = train(replace(plan, tasks=tasks, episodes=episodes, parent=None, name=None))
    assert teacher is not None
    return replace(plan, teacher=teacher.name)
