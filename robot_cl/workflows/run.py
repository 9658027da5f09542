"""The `run` verb."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl.config import Part
from robot_cl.core import InputError, Task, check_count
from robot_cl.evaluate.run import Rig
from robot_cl.learn.versions import Version
from robot_cl.store import Origin
from robot_cl.workflows._backends import version_beside, with_backends
from robot_cl.workflows._critics import critic_for
from robot_cl.workflows._rigs import (
    at_the_terminal,
    check_fits,
    policy_maker,
    record_episodes,
    recorded,
    rig_for,
    rollout_workers,
    with_time_for,
)
from robot_cl.workflows._sequence import (
    MAX_RETRIES,
    Sequenced,
    Sequencer,
    check_one_scene,
    find_steps,
)
from robot_cl.workflows._simulators import robot_for
from robot_cl.workflows._words import as_learned, task_meant
from robot_cl.workflows._workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace
from robot_cl.workflows.episodes import NewEpisodes, episode_rows, report_on


def run(
    task: str | list[str] | None = None,
    *,
    version: str | None = None,
    episodes: int = 1,
    instruction: str | list[str] | None = None,
    new_words: bool = False,
    critic: str | None = None,
    retries: int = 2,
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    backends: str | Path | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> NewEpisodes:
    """Drives a robot with a version, and stores the episodes beside the demonstrations.

    Args:
        task: A task's name or YAML file. By default, the last that the version learned. With
            [a,b,...], each is run once the critic has seen the one before done.
        version: By default, the current one.
        episodes: How many to run, or how many times a whole sequence.
        instruction: What the robot is told. Words that the version has learned choose their task,
            and ["a","b",...] is a sequence of those.
        new_words: Move on an instruction that the version has not learned for the task, even
            though it has no language model to understand it with.
        critic: In a sequence, the critic's version. By default, the newest that knows every step.
        retries: How often a sequence tries a failed step again, before it gives up.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file. By
            default, the simulator that recorded the task, or else sim.
        live: Run a simulator in real time. Other robots always are.
        unattended: Let a physical robot start without a terminal to ask at.
        backends: A back-end config, or ws://HOST:PORT, to get the chunks from, in real time.
        device: Where a LeRobot policy runs. auto takes cuda, else mps, else cpu.
        overrides: Hydra overrides, such as robot.latency_s=0.05.
    """
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    opened = Workspace(workspace)
    if not isinstance(task, str | None) or not isinstance(instruction, str | None):
        if (task is not None and instruction is not None) or backends is not None:
            raise InputError("Give a sequence as either task= or instruction=, without backends=.")
        check_count("retries", retries, 0, MAX_RETRIES)
        driver = opened.version(version)
        steps = find_steps(opened, driver.tasks, task or instruction or [])
        steps = [with_time_for(as_learned(opened, driver, step), driver) for step in steps]
        part = robot_for(opened.episodes, [step.name for step in steps], robot, overrides)
        judge = critic_for(opened, critic, [step.name for step in steps])
        rig = _rig_for_steps(opened, rig_for(part, live, unattended), part, driver, steps, device)
        with contextlib.ExitStack() as stack:
            sequencer = Sequencer(stack, opened, rig, judge, retries, device)
            sequences = sequencer.run(steps, episodes, seed)
        return Sequenced(episode_rows(sequencer.episodes), judge.name, sequences)
    if critic is not None:
        raise InputError("critic= is for a sequence. For one of a single step, write task=[NAME].")
    found = None if task is None else opened.task(task, instruction)
    if backends is None:
        chosen: Version | None = opened.versions.get(version)
    else:
        chosen = version_beside(opened, version, has_task=found is not None)
    if chosen is not None:
        chosen = opened.renamed(chosen)
        new_words = new_words or backends is not None  # What answers may be another model.
        found = with_time_for(task_meant(opened, chosen, task, instruction, new_words), chosen)
    assert found is not None
    part = robot_for(opened.episodes, [found.name], robot, overrides)
    rig, origin = rig_for(part, live, unattended), Origin("rollout", found.name)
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


def _rig_for_steps(
    workspace: Workspace,
    rig: Rig,
    robot: Part,
    version: Version,
    steps: Sequence[Task],
    device: str,
) -> Rig:
    check_fits(robot, version.spec)
    rig = replace(rig, operator=at_the_terminal)
    if rig.simulator:
        check_one_scene(steps)
    rig = replace(rig, policy=policy_maker(workspace.versions, version, device))
    return recorded(workspace, rig, robot, Origin("rollout", "", version=version.name))
