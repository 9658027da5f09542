"""Has a practice's actor and learner work through the store until its episodes are done."""

import contextlib
import functools
import logging
from collections import Counter
from dataclasses import replace

from robot_cl.config import Config
from robot_cl.core import Clock, Controls, Physical, Robot, Teacher
from robot_cl.learn.data.sensors import with_sensors
from robot_cl.practice.actor import Actor
from robot_cl.practice.learner import PracticeLearner
from robot_cl.practice.state import PracticeRun
from robot_cl.progress import progress_bar
from robot_cl.reward.judging import judge_all
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.rollout.operator import Operator, prompter
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.store import Origin
from robot_cl.teaching.script import Manner, Script
from robot_cl.teaching.supervisor import Supervisor
from robot_cl.teaching.teachers import is_person, open_controls, with_person, with_time_to_teach
from robot_cl.workspace.versions import Version

_log = logging.getLogger(__name__)


def practise_online(
    stack: contextlib.ExitStack,
    coach: PracticeLearner,
    run: PracticeRun,
    critic: Version,
    total: int,
    live: bool,
    controls: Controls | None,
) -> Version:
    """Returns the critic that it ended with."""
    settings = coach.setup.settings
    with contextlib.ExitStack() as robot_stack:
        actor = _actor(robot_stack, coach, run, live, controls)
        background = actor.live if settings.background is None else settings.background
        learner = stack.enter_context(contextlib.closing(coach.learner(background)))
        bar = robot_stack.enter_context(
            progress_bar("Practice", total, "episodes", len(actor.episodes))
        )

        def learn_if(unseen: int) -> None:
            learned = run.learned_from or 0
            if not learner.poll() and len(actor.episodes) - (run.learned_from or 0) >= unseen:
                actor.judge(critic)
                [(task, _)] = Counter(e.origin.task for e in actor.episodes[learned:]).most_common(
                    1
                )
                steps = round(settings.steps * coach.steps)
                coach.begin_round(learner, run, task, len(actor.episodes), steps)

        while (left := total - len(actor.episodes)) > 0 and not actor.stopped:
            labelling = not (coach.has_own_critic or run.notes.critic) and actor.unlabelled_tasks()
            if not labelling and run.notes.critic is None:
                critic = coach.critic(run)
                run.notes.critic = critic.name
                run.save()
            if not labelling:
                learn_if(settings.round)
            count = 1 if actor.live else settings.round - len(actor.episodes) % settings.round
            actor.act(min(count, left), None if labelling else critic, bar.update)
            bar.set_postfix_str(actor.lately(), refresh=False)
    if learner.poll():
        _log.info("The robot is free. Waiting for the learning to end; Ctrl-C stops it.")
    learner.wait()
    while len(actor.episodes) > (run.learned_from or 0):
        learn_if(1)
        learner.wait()
    return critic


def practise_offline(coach: PracticeLearner, run: PracticeRun, critic: Version) -> None:
    workspace, tasks = coach.setup.workspace, [*coach.setup.tasks]
    stored = [e for e in workspace.episodes if e.labels.task in tasks and not e.labels.retired]
    judge_all(workspace, critic, with_sensors(stored, critic.spec.camera_names), coach.setup.device)
    learner = coach.learner(background=False)
    for task in tasks[len(run.candidates()) :]:
        coach.begin_round(learner, run, task, 0, coach.steps)


def _actor(
    stack: contextlib.ExitStack,
    coach: PracticeLearner,
    run: PracticeRun,
    live: bool,
    controls: Controls | None,
) -> Actor:
    setup, robot, teacher = coach.setup, coach.parts["robot"], coach.parts.get("teacher")
    rollout = replace(rollout_config(robot, live), operator=_resetter)
    origin = Origin("rollout", "", practice=run.notes.id)
    if teacher is not None:
        origin = replace(origin, kind="correction", teacher=teacher.name, led=is_person(teacher))
        rollout = _with_teacher(stack, rollout, teacher, coach.parts["script"], controls)
        tasks = {name: with_time_to_teach(task, teacher) for name, task in setup.tasks.items()}
        setup = replace(setup, tasks=tasks)
    return Actor(
        stack, setup, run, with_recording(setup.workspace, rollout, robot, origin), origin.kind
    )


def _with_teacher(
    stack: contextlib.ExitStack,
    rollout: RolloutConfig,
    teacher: Config,
    script: Config,
    controls: Controls | None,
) -> RolloutConfig:
    if not is_person(teacher):
        return replace(
            rollout, teacher=functools.partial(_watcher, teacher, Manner(**script.settings))
        )
    controls = controls or open_controls(stack, teacher, needed=True)
    assert controls is not None
    return with_person(stack, rollout, teacher, controls, alone=False)[0]


def _watcher(teacher: Config, manner: Manner) -> Teacher:
    return Supervisor(Script(teacher, manner, watches=True))


def _resetter(robot: Robot, clock: Clock) -> Operator | None:
    """A physical robot cannot reset its scene, so it never goes on without an answer."""
    return prompter(robot, clock) if isinstance(robot, Physical) else None
