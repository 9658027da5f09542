"""The `teach` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from robot_cl import config
from robot_cl.core import Actor, Controls
from robot_cl.core.settings import Fraction, Seed, checked
from robot_cl.learn.background import BackgroundLearner
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.options import EpisodeCount
from robot_cl.rollout.robots import check_fits, robot_for, rollout_config
from robot_cl.store import Episode
from robot_cl.teaching.history import ReviewHistory
from robot_cl.teaching.planner import EpisodePlanner
from robot_cl.teaching.sag import Sag
from robot_cl.teaching.session import run_session, teaching_configs
from robot_cl.teaching.teachers import is_person
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workflows.learn import learn
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class Taught(NewEpisodes):
    takeovers: int
    teacher_steps: int
    """The number of steps in which the teacher moved the robot."""
    questions: int
    rejected: int
    versions: list[str]
    """The versions that were learned during the session."""

    def __str__(self) -> str:
        if not self.episodes:
            return super().__str__()
        hint = f"Learn from it with `robot-cl learn task={self.episodes[0].task}`."
        return (
            f"{super().__str__()}\nThe teacher took over {self.takeovers} times, for "
            f"{self.teacher_steps} steps, and rejected {self.rejected} of {self.questions} plans "
            "asked about.\n" + (f"Learned: {', '.join(self.versions)}." if self.versions else hint)
        )


@checked()
def teach(
    task: str | None = None,
    *,
    teacher: str = "scripted",
    version: str | None = None,
    episodes: EpisodeCount = 10,
    ask: Literal["sensitivity", "specificity", "success", "never"] = "specificity",
    target: Fraction = 0.9,
    level: Literal["replay", "return", "guide"] = "replay",
    learn_every: EpisodeCount | None = None,
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    controls: Controls | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
    overrides: Sequence[str] = (),
) -> Taught:
    """Runs a version while a teacher corrects it, as in DAgger.

    The teacher can intervene at any time. When the policy is uncertain, it asks the teacher to
    accept or reject its action chunk.

    Args:
        task: The task to run. The default is the last task that the version learned. If the policy
            does not know the task's instruction, the teacher has control first.
        teacher: A teacher config's name (keyboard, gamepad, so101_leader, scripted) or YAML file.
        version: The version to run. By default, the current version runs, and `teach` follows any
            promotion or rollback during the session.
        episodes: The number of episodes to run.
        ask: The rate that the policy's questions keep at target=. sensitivity is the fraction of
            wrong action chunks that the teacher is asked about. specificity is the fraction of
            correct chunks that run without a question. success is the fraction of all chunks that
            are correct or asked about. With never, the policy asks no questions.
        target: The wanted value, from 0 to 1, of the rate that ask= names.
        level: Where each episode begins. With replay, it begins in a new scene. With return, it
            begins just before an earlier intervention, or at the start of a failed episode. With
            guide, it begins at the same points, and the teacher has control first.
        learn_every: Runs `learn` each time this many episodes have been added, and continues with
            the new version unless the gate refuses it. In real time, the training runs in the
            background.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file. The
            default is the simulator that recorded the task, or else sim.
        live: With true, a simulator runs in real time. It always does if the teacher is a person.
        unattended: With true, a physical robot may start even if there is no terminal in which to
            ask you first. This applies only with a scripted teacher.
        controls: The controls that a person uses, in place of those in the teacher's config.
        device: The device for a LeRobot policy. auto chooses the first available of cuda, mps and
            cpu.
        overrides: Hydra overrides, such as asking.random_share=0.2 or train.steps=400.
    """
    opened = Workspace(workspace)
    chosen = opened.version(version)
    found = with_time_for(as_learned(opened, chosen, opened.task(task or chosen.task)), chosen)
    configs = teaching_configs(chosen, teacher, overrides, learns=learn_every is not None)
    if learn_every:
        configs["gate"]()  # Refuses bad settings before the teacher has worked.
    of_robot = config.within(overrides, "robot")
    configs["robot"] = robot_for(opened.episodes, [found.name], robot, of_robot)
    check_fits(configs["robot"], chosen.spec)
    human, history = is_person(configs["teacher"]), None
    if ask != "never":
        history = ReviewHistory(Sag(ask, target, **configs["asking"].settings), found.name, human)
    rollout = rollout_config(configs["robot"], live or human, unattended)
    planner = EpisodePlanner(
        opened, rollout, found, version=version, level=level, history=history, device=device
    )
    opened.adopt(task or found.name)
    keys = {"task": found.name, "robot": robot, "device": device, "seed": seed}
    for_learn = config.within(overrides, "robot", "method", "train", "gate")
    learner = BackgroundLearner(
        learn, keys | {"workspace": opened.path}, for_learn, rollout.live, planner.use_learned
    )
    stored = run_session(
        planner, learner, configs, controls, episodes=episodes, learn_every=learn_every, seed=seed
    )
    return _result(stored, learner.versions)


def _result(stored: Sequence[Episode], versions: list[str]) -> Taught:
    kept = [episode for episode in stored if not episode.labels.retired]
    answers = [review.feedback for episode in kept for review in episode.reviews().values()]
    return Taught(
        episode_rows(stored),
        takeovers=sum(len(episode.interventions()) for episode in kept),
        teacher_steps=sum(int(np.sum(e.read("steps/actor") == Actor.TEACHER)) for e in kept),
        questions=sum(map(abs, answers)),
        rejected=answers.count(-1),
        versions=versions,
    )
