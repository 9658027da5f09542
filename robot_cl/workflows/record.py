"""The `record` verb."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import Controls, InputError, check_count
from robot_cl.rollout.cluster import spread
from robot_cl.rollout.recording import record_episodes
from robot_cl.rollout.robots import robot_for, rollout_config
from robot_cl.store import Origin
from robot_cl.teaching.teachers import is_person, open_controls, with_person, with_time_to_teach
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

EPISODES = 250
_LIVE_EPISODES = 10
_log = logging.getLogger(__name__)


def record(
    task: str,
    *,
    episodes: int | None = None,
    instruction: str | None = None,
    teacher: str = "scripted",
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    controls: Controls | None = None,
    cluster: str | None = None,
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> NewEpisodes:
    """Records demonstrations from a scripted teacher or by teleoperation.

    If you repeat the command, it adds more demonstrations, from new start states.

    Args:
        task: A task's name (see `robot-cl tasks`), a task's YAML file, or the name of a new task.
        episodes: The number of episodes to record. The default is 250, or 10 in real time. `learn`
            does not train on the failed ones.
        instruction: The instruction of the episodes. Together with a new task name, this creates a
            real-world task.
        teacher: A teacher config's name (scripted, humanlike, keyboard, gamepad, so101_leader,
            ros_leader) or YAML file.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file. The
            default is the simulator that recorded the task, or else sim.
        live: With true, a simulator runs in real time. Other robots always do.
        unattended: With true, a physical robot or a leader arm may start even if there is no
            terminal in which to ask you first.
        controls: The controls that a person uses, in place of those in the teacher's config.
        cluster: Runs the simulator on a Ray cluster. Give HOST:PORT, auto to find a running
            cluster, or local to start one on this machine.
        overrides: Hydra overrides, such as robot.arm=my_arm.xml or teacher.noise_rad=0.
    """
    check_count("seed", seed, 0, MAX_SEED)
    opened = Workspace(workspace)
    found = opened.task(task, instruction, may_be_new=True)
    of_robot = config.within(overrides, "robot")
    others = [override for override in overrides if override not in of_robot]
    parts = config.compose(others, robot=robot or "sim", teacher=teacher)
    parts["robot"] = robot_for(opened.episodes, [found.name], robot, of_robot)
    led = is_person(parts["teacher"])
    rollout = replace(
        rollout_config(parts["robot"], live or led, unattended), teacher=parts["teacher"]
    )
    if episodes is None:
        episodes = _LIVE_EPISODES if rollout.live else EPISODES
    check_count("episodes", episodes, 1, MAX_EPISODES)
    if cluster is not None and rollout.live:
        raise InputError("cluster= is for a simulator and a scripted teacher, not for real time.")
    opened.adopt(task)
    origin = Origin("demonstration", found.name, teacher=parts["teacher"].name, led=led)
    with contextlib.ExitStack() as stack:
        if led and (opened_controls := controls or open_controls(stack, parts["teacher"])):
            rollout, _ = with_person(stack, rollout, parts["teacher"], opened_controls, alone=True)
        elif led and unattended:
            origin = replace(origin, unattended=True)
        elif led:
            raise InputError(
                "There is no terminal at which to start and judge each episode. Use a terminal or "
                "the studio, or add unattended=true and label the episodes afterwards."
            )
        found = with_time_to_teach(found, parts["teacher"])
        spread_over = stack.enter_context(spread(cluster, opened.path, workers))
        stored = record_episodes(
            opened, rollout, parts["robot"], found, origin, episodes, seed, spread_over
        )
    if not led and 2 * sum(episode.labels.success is False for episode in stored) > len(stored):
        _log.warning(
            "The teacher failed in most episodes. Check that the task's objects are within reach "
            "and fit the gripper, and that its time_limit_s is long enough."
        )
    return NewEpisodes(episode_rows(stored))
