"""Decides where each request runs. Nothing here sleeps, starts a thread or touches a socket."""

from collections.abc import Sequence

from robot_cl.core import Clock, InputError, unknown_name
from robot_cl.inference.scheduling.baselines import CloudOnly, EdgeAndCloud, EdgeOnly
from robot_cl.inference.scheduling.dems import AdaptiveDems, Dems, Gems
from robot_cl.inference.scheduling.jobs import Backend, Scheduler
from robot_cl.inference.scheduling.planner import Planner

DEFAULT = "default"
_BASELINES: dict[str, type[Scheduler]] = {
    "edge_only": EdgeOnly,
    "cloud_only": CloudOnly,
    "edge_and_cloud": EdgeAndCloud,
    "dems": Dems,
    "dems_a": AdaptiveDems,
    "gems": Gems,
}
NAMES = (DEFAULT, *_BASELINES)


def make_scheduler(
    name: str, backends: Sequence[Backend], clock: Clock, budget_per_hour: float | None = None
) -> Scheduler:
    """Returns the scheduler with this name, which is one of `NAMES`."""
    if name == DEFAULT:
        return Planner(backends, clock, budget_per_hour)
    if name not in _BASELINES:
        raise unknown_name("scheduler", name, NAMES)
    if budget_per_hour is not None:
        raise InputError(f"The scheduler {name} does not support budget_per_hour. Use the default.")
    return _BASELINES[name](backends, clock)
