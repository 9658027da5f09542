"""Rebuilds the simulator that recorded an episode, which is also the default robot."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import (
    Clock,
    InputError,
    Judge,
    Restorable,
    Robot,
    SimClock,
    Spec,
)
from robot_cl.core.matching import match_robot
from robot_cl.rollout.branching import is_restorable
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.store import Episode

if TYPE_CHECKING:
    pass

_DEFAULT = "sim"
_log = logging.getLogger(__name__)


def recorded_simulator(episode: Episode, overrides: Sequence[str] = ()) -> Config:
    """Its class must be an installed config's, as a recording never names code to run."""
    origin, options = episode.origin, sorted(config.options("robot"))
    for name in (name for name in (origin.robot, _DEFAULT, *options) if name in options):
        known = config.registered("robot", name)
        if origin.robot_class is not None:
            fits = known.node.get("_target_") == origin.robot_class
        else:  # Earlier releases stored only a name and settings.
            shared = known.settings.keys() & origin.robot_settings.keys()
            fits = name == origin.robot or 2 * len(shared) > len(known.settings)
        if fits:
            part = config.compose(overrides, robot=name)["robot"]
            rebuilt = config.with_settings(part, origin.robot_settings, overrides)
            return Config(origin.robot or name, rebuilt.node)
    raise InputError(
        f"Episode {episode.id} was recorded with {origin.robot}, a simulator of your own. Give its "
        "file as robot=."
    )


def robots_for(
    episodes: Iterable[Episode], tasks: Sequence[str], robot: str | None, overrides: Sequence[str]
) -> dict[str, Config]:
    """Returns each task's robot: the one given, or else the simulator of its newest demonstration.

    A physical robot is never a default. A task without such a demonstration gets the others'.
    """
    newest = {
        episode.labels.task: episode
        for episode in (episodes if robot is None else ())
        if episode.origin.simulated and episode.imitable and episode.labels.task in tasks
    }
    found = {
        task: recorded_simulator(e, overrides) for task, e in newest.items() if is_restorable(e)
    }
    if not found:
        return dict.fromkeys(tasks, config.compose(overrides, robot=robot or _DEFAULT)["robot"])
    for name in sorted({part.name for part in found.values()} - {_DEFAULT}):
        _log.info("The robot is %s, as in the demonstrations.", name)
    return {task: found.get(task) or [*found.values()][-1] for task in tasks}


def robot_for(
    episodes: Iterable[Episode], tasks: Sequence[str], robot: str | None, overrides: Sequence[str]
) -> Config:
    """Returns the one robot on which all these tasks are to run."""
    first, *others = robots_for(episodes, tasks, robot, overrides).values()
    if any(other.node != first.node for other in others):
        raise InputError("These tasks were recorded with different simulators. Give robot=.")
    return first


def is_simulator(robot: Config) -> bool:
    """Decided from the class, so that no physical robot is opened just to ask."""
    target = robot.target
    return isinstance(target, type) and issubclass(target, Restorable) and issubclass(target, Judge)


def rollout_config(robot: Config, live: bool = False, unattended: bool = False) -> RolloutConfig:
    simulator = is_simulator(robot)
    build = functools.partial(_build_robot, robot)
    return RolloutConfig(
        build, live=live or not simulator, simulator=simulator, unattended=unattended
    )


def check_fits(robot: Config, spec: Spec) -> None:
    """Refuses a simulator that a policy cannot drive, before any long work starts."""
    if is_simulator(robot):
        match_robot(spec, robot(clock=SimClock()).spec)


def _build_robot(robot: Config, clock: Clock) -> Robot:
    built: Robot = robot(clock=clock)
    return built
