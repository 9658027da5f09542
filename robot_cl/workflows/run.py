"""The `run` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from robot_cl.core import InputError
from robot_cl.core.settings import Seed, between, checked
from robot_cl.core.text import table
from robot_cl.evaluate.inference_report import report_on
from robot_cl.reward.sequence import StepOutcome, run_sequences
from robot_cl.rollout.options import EpisodeCount, RolloutOptions, run_task
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.workspace import DEFAULT, Workspace


@checked()
def run(
    task: str | list[str] | None = None,
    *,
    version: str | None = None,
    episodes: EpisodeCount = 1,
    instruction: str | list[str] | None = None,
    new_words: bool = False,
    critic: str | None = None,
    retries: Annotated[int, between(0, 100)] = 2,
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    backends: str | Path | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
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
    options = RolloutOptions(
        workspace=Workspace(workspace),
        version=version,
        backends=backends,
        new_words=new_words,
        robot=robot,
        overrides=overrides,
        live=live,
        unattended=unattended,
        seed=seed,
        device=device,
        workers=workers,
    )
    if isinstance(task, str | None) and isinstance(instruction, str | None):
        if critic is not None:
            raise InputError("critic= is for a sequence. For a sequence of one, write task=[NAME].")
        stored = run_task(options, task, instruction, episodes)
        report = report_on(options.workspace, stored) if backends and stored else {}
        return NewEpisodes(episode_rows(stored), **report)
    if (task is not None and instruction is not None) or backends is not None:
        raise InputError("Give a sequence as either task= or instruction=, without backends=.")
    steps = task or instruction or []
    ran = run_sequences(options, steps, episodes, critic=critic, retries=retries)
    return Sequenced(episode_rows(ran.episodes), ran.critic, ran.sequences)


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
