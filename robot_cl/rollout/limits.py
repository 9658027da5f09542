"""How long a version's episodes may last, and how many processes may run them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from robot_cl.core import (
    Task,
)
from robot_cl.parallel import core_count
from robot_cl.workspace.versions import Version, VersionStore

if TYPE_CHECKING:
    pass


_WORKERS_BYTES = 2 * 10**9
"""Of stored weights, which may double as they are loaded."""


def with_time_for(task: Task, *versions: Version) -> Task:
    """Lengthens a time limit that any version's own demonstrations could hardly have met."""
    usual_s = max(each.config.get("demonstration_s", {}).get(task.name, 0) for each in versions)
    if not task.simulated or 2 * usual_s <= task.time_limit_s:
        return task
    return replace(task, time_limit_s=2 * usual_s)


def rollout_workers(store: VersionStore, versions: Sequence[Version], workers: int | None) -> int:
    """Each worker loads its own copy of every version, so large ones get few by default."""
    size = sum(store.size(version.name) for version in versions)
    return core_count(workers or min(core_count(workers), max(_WORKERS_BYTES // size, 1)))
