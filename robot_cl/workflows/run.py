"""The `run` verb."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import check_count
from robot_cl.learn.versions import Version
from robot_cl.store import Origin
from robot_cl.workflows._backends import version_beside, with_backends
from robot_cl.workflows._rigs import (
    check_fits,
    policy_maker,
    record_episodes,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace
from robot_cl.workflows.episodes import NewEpisodes, episode_rows, report_on


def run(
    task: str | None = None,
    *,
    version: str | None = None,
    episodes: int = 1,
    instruction: str | None = None,
    robot: str = "sim",
    live: bool = False,
    backends: str | Path | None = None,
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
        backends: A back-end config, or ws://HOST:PORT, to get the chunks from, in real time.
        device: Where a LeRobot policy runs. auto takes cuda, else mps, else cpu.
        overrides: Hydra overrides, such as robot.latency_s=0.05.
    """
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    opened = Workspace(workspace)
    found = None if task is None else opened.task(task, instruction)
    if backends is None:
        chosen: Version | None = opened.versions.get(version)
    else:
        chosen = version_beside(opened, version, has_task=found is not None)
    if chosen is not None:
        found = with_time_for(found or opened.task(chosen.task, instruction), chosen)
    assert found is not None
    part = config.compose(overrides, robot=robot)["robot"]
    rig, origin = rig_for(part, live), Origin("rollout", found.name)
    if backends is not None:
        rig = with_backends(rig, opened, backends, device)
    elif chosen is not None:
        workers = rollout_workers(opened.versions, [chosen], workers)
        check_fits(part, chosen.spec)
        rig = replace(rig, policy=policy_maker(opened.versions, chosen, device))
        origin = replace(origin, version=chosen.name)
    opened.adopt(task or found.name)
    stored = record_episodes(opened, rig, part, found, origin, episodes, seed, workers)
    if backends is None or not stored:
        return NewEpisodes(episode_rows(stored))
    return NewEpisodes(episode_rows(stored), **report_on(opened, stored))
