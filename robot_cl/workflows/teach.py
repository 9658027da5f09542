"""The `teach` verb."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Actor, Controls, Task, check_count
from robot_cl.gate.sprt import Gate
from robot_cl.learn.background import BackgroundLearner
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.starting import check_continues
from robot_cl.progress import progress_bar
from robot_cl.rollout.branching import with_goal_reached
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig, closing
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.live import Live
from robot_cl.rollout.recording import at_the_terminal, stored_episodes, with_recording
from robot_cl.rollout.robots import check_fits, robot_for, rollout_config
from robot_cl.rollout.runner import run_simulated
from robot_cl.store import Episode, Origin
from robot_cl.teaching.history import History
from robot_cl.teaching.sag import Sag
from robot_cl.teaching.script import Manner, Script
from robot_cl.teaching.session import Course
from robot_cl.teaching.supervisor import Supervisor
from robot_cl.teaching.teachers import is_person, open_controls, with_person, with_time_to_teach
from robot_cl.workflows.episodes import NewEpisodes
from robot_cl.workflows.learn import learn as learn_verb
from robot_cl.workspace.episode_rows import episode_rows
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Taught(NewEpisodes):
    takeovers: int
    teacher_steps: int
    """Those in which the teacher moved the robot."""
    questions: int
    rejected: int
    versions: list[str]
    """Those learned meanwhile."""

    def __str__(self) -> str:
        if not self.episodes:
            return super().__str__()
        learn = f"Learn from it with `robot-cl learn task={self.episodes[0].task}`."
        return (
            f"{super().__str__()}\nThe teacher took over {self.takeovers} times, for "
            f"{self.teacher_steps} steps, and rejected {self.rejected} of {self.questions} plans "
            "asked about.\n" + (f"Learned: {', '.join(self.versions)}." if self.versions else learn)
        )


def teach(
    task: str | None = None,
    *,
    teacher: str = "scripted",
    version: str | None = None,
    episodes: int = 10,
    ask: str = "specificity",
    target: float = 0.9,
    level: str = "replay",
    learn_every: int | None = None,
    robot: str | None = None,
    live: bool = False,
    unattended: bool = False,
    controls: Controls | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    overrides: Sequence[str] = (),
) -> Taught:
    """Runs a version while a teacher corrects it, as in DAgger.

    The teacher can intervene at any time. When the policy is uncertain, it asks the teacher to
    accept or reject its action chunk.

    Args:
        task: The task to run. The default is the last task that the version learned.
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
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("learn_every", 1 if learn_every is None else learn_every, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    opened = Workspace(workspace)
    chosen = opened.version(version)
    found = with_time_for(as_learned(opened, chosen, opened.task(task or chosen.task)), chosen)
    learning = {"method": "replay", "train": None, "gate": None} if learn_every else {}
    of_robot = config.within(overrides, "robot")
    rest = [word for word in overrides if word not in of_robot]
    parts = config.compose(rest, teacher=teacher, asking=None, script=None, **learning)
    parts["robot"] = robot_for(opened.episodes, [found.name], robot, of_robot)
    if learn_every:  # Or its first round would refuse these, once the teaching is done.
        check_continues(chosen, parts["method"])
        TrainConfig.of(seed, parts["train"].settings)
        Gate(**parts["gate"].settings)
        parts["method"]()
    led, history = is_person(parts["teacher"]), None
    if ask != "never":
        history = History(Sag(ask, target, **parts["asking"].settings), found.name, led)
    check_fits(parts["robot"], chosen.spec)
    rollout = rollout_config(parts["robot"], live or led, unattended)
    course = Course(opened, rollout, found, version, level, history, device)
    opened.adopt(task or found.name)

    others = [opened.task(name) for name in chosen.tasks if name != found.name]
    origin = Origin("correction", found.name, teacher=parts["teacher"].name, led=led)
    lesson, outcomes = with_time_to_teach(found, parts["teacher"]), list[Outcome]()
    keys = {"task": found.name, "robot": robot, "device": device, "seed": seed}
    for_learn = config.within(overrides, "robot", *learning)
    learner = BackgroundLearner(
        learn_verb, keys | {"workspace": opened.path}, for_learn, rollout.live, course.take
    )

    def updated(attempt: Attempt) -> Attempt:
        learner.poll()
        attempt = course.updated(attempt)
        supervisor.begins_driving = course.teacher_begins
        return attempt

    with contextlib.closing(learner):
        with contextlib.ExitStack() as stack:
            rollout, supervisor = _with_teacher(
                stack, rollout, parts, controls, history is None, others
            )
            rollout = with_recording(opened, rollout, parts["robot"], origin)
            runner = Live(stack, rollout, [course.policy]) if rollout.live else _Simulated(rollout)
            numbers = stack.enter_context(opened.store.numbers(origin.kind, found.name, episodes))
            bar = None if led else stack.enter_context(progress_bar("Teaching", episodes, ""))
            unlearned = 0
            for number in numbers:
                learner.poll()
                attempt = replace(course.plan(supervisor, seed, number), task=lesson)
                ran = runner.run(attempt, updated)
                outcomes += ran
                new = (opened.store.get(each.episode_id) for each in ran if each.episode_id)
                course.note([with_goal_reached(opened, e, parts["robot"], others) for e in new])
                if runner.stopped:
                    break
                if bar is not None:
                    bar.update()
                unlearned += 1
                if learn_every and unlearned >= learn_every and not learner.poll():
                    learner.start(course.version)
                    unlearned = 0
        if learner.poll():
            _log.info("The robot is free. Waiting for the learning to end; Ctrl-C stops it.")
            learner.wait()
    return _result(stored_episodes(opened, outcomes), learner.versions)


@dataclass(frozen=True)
class _Simulated:
    """As `Live`, in simulated time."""

    rollout: RolloutConfig
    stopped: bool = False

    def run(self, attempt: Attempt, updated: Callable[[Attempt], Attempt]) -> list[Outcome]:
        attempt = updated(attempt)
        return run_simulated(replace(self.rollout, policy=attempt.policy), [attempt])


def _with_teacher(
    stack: contextlib.ExitStack,
    rollout: RolloutConfig,
    parts: dict[str, Config],
    controls: Controls | None,
    never_asked: bool,
    others: Sequence[Task],
) -> tuple[RolloutConfig, Supervisor]:
    teacher = parts["teacher"]
    if is_person(teacher):
        controls = controls or open_controls(stack, teacher, needed=True)
        assert controls is not None
        return with_person(stack, rollout, teacher, controls, False, [task.name for task in others])
    manner = Manner(**parts["script"].settings)
    supervisor = Supervisor(Script(lambda: closing(stack, teacher()), manner, never_asked, others))
    return replace(rollout, teacher=lambda: supervisor, operator=at_the_terminal), supervisor


def _result(stored: Sequence[Episode], versions: list[str]) -> Taught:
    kept = [episode for episode in stored if not episode.labels.retired]
    answers = [review.feedback for episode in kept for review in episode.reviews().values()]
    return Taught(
        episode_rows(stored),
        takeovers=sum(len(episode.takeovers()) for episode in kept),
        teacher_steps=sum(int(np.sum(e.read("steps/actor") == Actor.TEACHER)) for e in kept),
        questions=sum(map(abs, answers)),
        rejected=answers.count(-1),
        versions=versions,
    )
