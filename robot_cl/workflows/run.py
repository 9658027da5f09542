"""The `run` verb."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import check_count
from robot_cl.store import Origin
from robot_cl.workflows._rigs import (
    check_fits,
    policy_maker,
    record_episodes,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace
from robot_cl.workflows.episodes import NewEpisodes, episode_rows


def run(
    task: str | None = None,
    *,
    version: str | None = None,
    episodes: int = 1,
    instruction: str | None = None,
    robot: str = "sim",
    live: bool = False,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> NewEpisodes:
    """Drives a robot with a version, and stores the episodes beside the demonstrations.

    Args:
        task: A task's name or YAML file. By default, the last that the version learned.
        version: By default, the current one.
        episodes: How many to run.
        instruction: Say this instead of the task's own instruction.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file.
        live: Run a simulator in real time. Other robots always are.
        device: Where a LeRobot policy runs. auto takes cuda, else mps, else cpu.
        overrides: Hydra overrides, such as robot.latency_s=0.05.
    """
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    opened = Workspace(workspace)
    found = None if task is None else opened.task(task, instruction)
    chosen = opened.versions.get(version)
    found = with_time_for(found or opened.task(chosen.task, instruction), chosen)
    workers = rollout_workers(opened.versions, [chosen], workers)
    part = config.compose(overrides, robot=robot)["robot"]
    check_fits(part, chosen.spec)
    rig = replace(rig_for(part, live), policy=policy_maker(opened.versions, chosen, device))
    opened.adopt(task or found.name)
    origin = Origin("rollout", found.name, version=chosen.name)
    stored = record_episodes(opened, rig, part, found, origin, episodes, seed, workers)
    return NewEpisodes(episode_rows(stored))
