"""How long a version's episodes may last, and how many processes may run them."""

from collections.abc import Sequence
from dataclasses import replace

from robot_cl.core import Task
from robot_cl.parallel import core_count
from robot_cl.workspace.versions import Version, VersionStore

_WORKERS_BYTES = 2 * 10**9
"""The stored weights that all workers may load together. They may double in memory."""


def with_time_for(task: Task, *versions: Version) -> Task:
    """Raises a simulated task's time limit to twice the usual length of its demonstrations."""
    usual_s = max(each.config.get("demonstration_s", {}).get(task.name, 0) for each in versions)
    if not task.simulated or 2 * usual_s <= task.time_limit_s:
        return task
    return replace(task, time_limit_s=2 * usual_s)


def rollout_workers(store: VersionStore, versions: Sequence[Version], workers: int | None) -> int:
    """Returns the number of workers. Each loads every version, so large versions get fewer."""
    size = sum(store.size(version.name) for version in versions)
    return core_count(workers or min(core_count(workers), max(_WORKERS_BYTES // size, 1)))
