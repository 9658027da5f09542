"""The `run` verb."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl.config import Config
from robot_cl.core import InputError, Task, check_count
from robot_cl.core.text import table
from robot_cl.evaluate.inference_report import report_on
from robot_cl.learn.loading import policy_maker
from robot_cl.reward.judging import critic_for
from robot_cl.reward.sequence import (
    MAX_RETRIES,
    Sequencer,
    StepOutcome,
    check_one_scene,
    find_steps,
)
from robot_cl.rollout.backends import check_understood, task_for, versions_behind, with_backends
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.recording import at_the_terminal, record_episodes, with_recording
from robot_cl.rollout.robots import check_fits, robot_for, rollout_config
from robot_cl.store import Origin
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace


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
    """Drives a robot with a version, and stores the episodes in the workspace.

    Args:
        task: A task's name or YAML file. The default is the last task that the version learned. A
            list [a,b,...] is a sequence, in which each task starts when the reward model detects
            that the previous task is done.
        version: The version to run. The default is the current version.
        episodes: The number of episodes to run, or the number of times to run a whole sequence.
        instruction: The instruction for the policy. An instruction that the version has learned
            selects its task. A list ["a","b",...] of such instructions is a sequence.
        new_words: With true, the robot may move on an instruction that the version has not learned
            for the task, even if the policy has no language model to understand it.
        critic: The reward model that judges a sequence, such as c1. The default is the newest one
            that knows every task of the sequence.
        retries: The maximum number of times that a failed task of a sequence is tried again. If the
            last try also fails, the sequence stops.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file. The
            default is the simulator that recorded the task, or else sim.
        live: With true, a simulator runs in real time. Other robots always do.
        unattended: With true, a physical robot may start even if there is no terminal in which to
            ask you first.
        backends: A config file of back ends, or one server as ws://HOST:PORT. The robot then gets
            its action chunks from those back ends, and runs in real time.
        device: The device for a LeRobot policy. auto chooses the first available of cuda, mps and
            cpu.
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
        for step in steps:
            if not new_words:
                check_understood(opened, [driver], step.instruction)
        rollout = _rig_for_steps(
            opened, rollout_config(part, live, unattended), part, driver, steps, device
        )
        with contextlib.ExitStack() as stack:
            sequencer = Sequencer(stack, opened, rollout, judge, retries, device)
            sequences = sequencer.run(steps, episodes, seed)
        return Sequenced(episode_rows(sequencer.episodes), judge.name, sequences)
    if critic is not None:
        raise InputError("critic= is for a sequence. For one of a single step, write task=[NAME].")
    if backends is not None and version is not None:
        raise InputError("The back ends decide what runs, so leave out version=.")
    versions = [opened.version(version)] if backends is None else versions_behind(opened, backends)
    found = task_for(opened, versions, task, instruction, new_words)
    part = robot_for(opened.episodes, [found.name], robot, overrides)
    rollout, origin = rollout_config(part, live, unattended), Origin("rollout", found.name)
    if backends is not None:
        rollout = with_backends(rollout, opened, backends, device)
    else:
        [chosen] = versions
        workers = rollout_workers(opened.versions, [chosen], workers)
        check_fits(part, chosen.spec)
        rollout = replace(rollout, policy=policy_maker(opened.versions, chosen, device))
        origin = replace(origin, version=chosen.name)
    opened.adopt(task or found.name)
    stored = record_episodes(opened, rollout, part, found, origin, episodes, seed, workers)
    if backends is None or not stored:
        return NewEpisodes(episode_rows(stored))
    return NewEpisodes(episode_rows(stored), **report_on(opened, stored))


def _rig_for_steps(
    workspace: Workspace,
    rollout: RolloutConfig,
    robot: Config,
    version: Version,
    steps: Sequence[Task],
    device: str,
) -> RolloutConfig:
    check_fits(robot, version.spec)
    rollout = replace(rollout, operator=at_the_terminal)
    if rollout.simulator:
        check_one_scene(steps)
    rollout = replace(rollout, policy=policy_maker(workspace.versions, version, device))
    return with_recording(workspace, rollout, robot, Origin("rollout", "", version=version.name))


@dataclass(frozen=True)
class Sequenced(NewEpisodes):
    critic: str
    sequences: list[list[StepOutcome]]

    def __str__(self) -> str:
        words = {True: "done", False: "failed", None: "not reached"}
        rows = [
            (number, step.instruction, words[step.done], step.tries, step.success)
            for number, steps in enumerate(self.sequences, 1)
            for step in steps
        ]
        whole = sum(all(step.done for step in steps) for steps in self.sequences)
        return (
            table(("sequence", "instruction", f"by {self.critic}", "tries", "simulator"), rows)
            + f"\n\n{whole} of {len(self.sequences)} sequences were completed."
        )
