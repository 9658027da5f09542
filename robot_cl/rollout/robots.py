"""Chooses the robot for a task, and makes rollout configs for it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Judge, Restorable, SimClock, Spec
from robot_cl.core.abilities import opened
from robot_cl.core.matching import match_robot
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.branching import is_restorable
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.store import Episode
from robot_cl.workspace import Version, Workspace

_DEFAULT = "sim"
_log = logging.getLogger(__name__)


def recorded_simulator(episode: Episode, overrides: Sequence[str] = ()) -> Config:
    """Returns the simulator that recorded an episode, with its recorded settings.

    Its class must be that of an installed config, because stored data never names code to run.
    """
    origin, options = episode.origin, sorted(config.options("robot"))
    for name in (name for name in (origin.robot, _DEFAULT, *options) if name in options):
        known = config.registered("robot", name)
        if origin.robot_class is not None:
            fits = known.node.get("_target_") == origin.robot_class
        else:  # Earlier releases stored only a name and settings.
            shared = known.settings.keys() & origin.robot_settings.keys()
            fits = name == origin.robot or 2 * len(shared) > len(known.settings)
        if fits:
            default = config.compose(overrides, robot=name)["robot"]
            rebuilt = config.with_settings(default, origin.robot_settings, overrides)
            return Config(origin.robot or name, rebuilt.node)
    raise InputError(
        f"Episode {episode.id} was recorded with {origin.robot}, a simulator of your own. Give its "
        "file as robot=."
    )


def robots_for(
    episodes: Iterable[Episode], tasks: Sequence[str], robot: str | None, overrides: Sequence[str]
) -> dict[str, Config]:
    """Returns each task's robot: the one given, or else the simulator of its newest demonstration.

    A physical robot is never a default. A task without such a demonstration gets another task's.
    """
    newest = {}
    if robot is None:
        demonstrations = (e for e in episodes if e.origin.simulated and e.is_usable_demo)
        newest = {e.labels.task: e for e in demonstrations if e.labels.task in tasks}
    found = {
        task: recorded_simulator(e, overrides) for task, e in newest.items() if is_restorable(e)
    }
    if not found:
        return dict.fromkeys(tasks, config.compose(overrides, robot=robot or _DEFAULT)["robot"])
    for name in sorted({part.name for part in found.values()} - {_DEFAULT}):
        _log.info("The robot is %s, as in the demonstrations.", name)
    return {task: found.get(task) or list(found.values())[-1] for task in tasks}


def robot_for(
    episodes: Iterable[Episode], tasks: Sequence[str], robot: str | None, overrides: Sequence[str]
) -> Config:
    """Returns the one robot on which all these tasks are to run."""
    first, *others = robots_for(episodes, tasks, robot, overrides).values()
    if any(other.node != first.node for other in others):
        raise InputError("These tasks were recorded with different simulators. Give robot=.")
    return first


def is_simulator(robot: Config) -> bool:
    """Returns whether a config's class is a simulator, without opening a physical robot."""
    target = robot.target
    return isinstance(target, type) and issubclass(target, Restorable) and issubclass(target, Judge)


def rollout_config(robot: Config, live: bool = False, unattended: bool = False) -> RolloutConfig:
    """Returns a config with only the robot. Anything but a simulator runs in real time."""
    simulator = is_simulator(robot)
    live = live or not simulator
    return RolloutConfig(
        lambda clock: robot(clock=clock), live=live, simulator=simulator, unattended=unattended
    )


def policy_rollout(
    workspace: Workspace, version: Version, robot: Config, device: str = "auto"
) -> RolloutConfig:
    """Returns a config in which a version drives the robot."""
    return replace(rollout_config(robot), policy=policy_maker(workspace.versions, version, device))


def check_fits(robot: Config, spec: Spec) -> None:
    """Refuses a simulator that a policy cannot drive, before any long work starts."""
    if is_simulator(robot):
        match_robot(spec, simulator_spec(robot))


def simulator_spec(robot: Config) -> Spec:
    """Builds a simulator and closes it again, which also finds bad settings or a missing OpenGL."""
    with opened(robot(clock=SimClock())) as simulator:
        spec: Spec = simulator.spec
        return spec
