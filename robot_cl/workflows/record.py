"""The `record` verb."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Controls, InputError
from robot_cl.core.settings import Seed, checked
from robot_cl.rollout.cluster import open_workers
from robot_cl.rollout.options import EpisodeCount
from robot_cl.rollout.recording import record_episodes
from robot_cl.rollout.robots import robot_for, rollout_config
from robot_cl.store import Origin
from robot_cl.teaching.teachers import is_person, with_person, with_time_to_teach
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.workspace import DEFAULT, Workspace

EPISODES = 250
_LIVE_EPISODES = 10
_log = logging.getLogger(__name__)


@checked()
def record(
    task: str,
    *,
    episodes: EpisodeCount | None = None,
    instruction: str | None = None,
    teacher: str = "scripted",
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    controls: Controls | None = None,
    cluster: str | None = None,
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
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
    opened = Workspace(workspace)
    found = opened.task(task, instruction, may_be_new=True)
    robot_config, teacher_config = _configs(opened, found.name, robot, teacher, overrides)
    led = is_person(teacher_config)
    rollout = replace(rollout_config(robot_config, live or led, unattended), teacher=teacher_config)
    if cluster is not None and rollout.live:
        raise InputError("cluster= is for a simulator and a scripted teacher, not for real time.")
    opened.adopt(task)
    origin = Origin("demonstration", found.name, teacher=teacher_config.name, led=led)
    with contextlib.ExitStack() as stack:
        # A leader arm has no controls of its own, so its buttons need a terminal.
        if led and (controls or "controls" in teacher_config.node or sys.stdin.isatty()):
            rollout, _ = with_person(stack, rollout, teacher_config, controls, alone=True)
        elif led and unattended:
            origin = replace(origin, unattended=True)
        elif led:
            raise InputError(
                "There is no terminal at which to start and judge each episode. Use a terminal or "
                "the studio, or add unattended=true and label the episodes afterwards."
            )
        found = with_time_to_teach(found, teacher_config)
        count = episodes or (_LIVE_EPISODES if rollout.live else EPISODES)
        pool = stack.enter_context(open_workers(cluster, opened.path, workers))
        stored = record_episodes(
            opened, rollout, robot_config, found, origin, count=count, seed=seed, workers=pool
        )
    if not led and 2 * sum(episode.labels.success is False for episode in stored) > len(stored):
        _log.warning(
            "The teacher failed in most episodes. Check that the task's objects are within reach "
            "and fit the gripper, and that its time_limit_s is long enough."
        )
    return NewEpisodes(episode_rows(stored))


def _configs(
    workspace: Workspace, task: str, robot: str | None, teacher: str, overrides: Sequence[str]
) -> tuple[Config, Config]:
    of_robot = config.within(overrides, "robot")
    others = config.without(overrides, "robot")
    # A robot is composed here only so that a misspelt `robot.` key gets the right suggestion.
    teacher_config = config.compose(others, robot=robot or "sim", teacher=teacher)["teacher"]
    return robot_for(workspace.episodes, [task], robot, of_robot), teacher_config
