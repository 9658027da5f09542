"""Runs a teaching session: episodes with a teacher, and any training between them."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Controls
from robot_cl.learn.background import BackgroundLearner
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.starting import check_continues
from robot_cl.progress import progress_bar
from robot_cl.rollout.branching import with_goal_reached
from robot_cl.rollout.episode import Attempt, Outcome, closing
from robot_cl.rollout.live import Live
from robot_cl.rollout.recording import stored_episodes, terminal_operator, with_recording
from robot_cl.rollout.runner import run_simulated
from robot_cl.store import Episode, Origin
from robot_cl.teaching.planner import EpisodePlanner
from robot_cl.teaching.teachers import attach_teacher, is_person, with_time_to_teach
from robot_cl.workspace.versions import Version


def teaching_configs(
    version: Version, teacher: str, overrides: Sequence[str], learns: bool
) -> dict[str, Config]:
    """Composes all configs but the robot's. If it `learns`, it checks those of `learn` too."""
    learning = {"method": "replay", "train": None, "gate": None} if learns else {}
    words = config.without(overrides, "robot")
    configs = config.compose(words, teacher=teacher, asking=None, script=None, **learning)
    if learns:  # Bad settings are refused now, and not after the teacher has worked.
        check_continues(version, configs["method"])
        TrainConfig.of(0, configs["train"].settings)
        configs["method"]()
    return configs


def run_session(
    planner: EpisodePlanner,
    learner: BackgroundLearner,
    configs: dict[str, Config],
    controls: Controls | None,
    *,
    episodes: int,
    learn_every: int | None,
    seed: int,
) -> list[Episode]:
    """Runs the episodes until the teacher stops, waits for any training, and returns them."""
    workspace, robot, teacher = planner.workspace, configs["robot"], configs["teacher"]
    task = with_time_to_teach(planner.task, teacher)
    names = workspace.version(planner.version).tasks
    others = [workspace.task(name) for name in names if name != task.name]
    origin = Origin("correction", task.name, teacher=teacher.name, led=is_person(teacher))
    rollout = replace(planner.rollout, operator=terminal_operator)
    watches = planner.history is None
    attached = attach_teacher(rollout, configs, controls, watches=watches, other_tasks=others)
    outcomes: list[Outcome] = []

    def updated(attempt: Attempt) -> Attempt:
        learner.poll()
        attempt = planner.updated(attempt)
        supervisor().begins_driving = planner.teacher_begins
        return attempt

    with contextlib.closing(learner):
        with contextlib.ExitStack() as stack:
            rollout, supervisor = stack.enter_context(attached)
            rollout = with_recording(workspace, rollout, robot, origin)
            live = closing(stack, Live(rollout, [planner.policy])) if rollout.live else None
            numbers = stack.enter_context(workspace.store.numbers(origin.kind, task.name, episodes))
            bar = (
                None if origin.led else stack.enter_context(progress_bar("Teaching", episodes, ""))
            )
            unlearned = 0
            for number in numbers:
                learner.poll()
                attempt = replace(planner.plan(supervisor(), seed, number), task=task)
                if live is None:
                    attempt = updated(attempt)
                    ran = run_simulated(replace(rollout, policy=attempt.policy), [attempt])
                else:
                    ran = live.run(attempt, updated)
                outcomes += ran
                new = (workspace.store.get(each.episode_id) for each in ran if each.episode_id)
                planner.add([with_goal_reached(workspace, each, robot, others) for each in new])
                if live is not None and live.stopped:
                    break
                if bar is not None:
                    bar.update()
                unlearned += 1
                if learn_every and unlearned >= learn_every and not learner.poll():
                    learner.start(planner.version)
                    unlearned = 0
        learner.finish()
    return stored_episodes(workspace, outcomes)
