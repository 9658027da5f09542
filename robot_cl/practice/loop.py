"""Alternates a practice run's episodes and trainings, and then has the gate test the result."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Task
from robot_cl.gate.evidence import judge, settle, tasks_to_judge
from robot_cl.gate.sprt import Gate
from robot_cl.learn.loading import policy_maker
from robot_cl.practice.actor import PracticeActor
from robot_cl.practice.context import PracticeContext
from robot_cl.practice.learner import PracticeLearner
from robot_cl.practice.result import Practised, result_of
from robot_cl.practice.state import PracticeRun, opened_run
from robot_cl.progress import progress_bar
from robot_cl.reward.judging import judge_tasks
from robot_cl.rollout.limits import rollout_workers
from robot_cl.rollout.robots import robots_for, rollout_config
from robot_cl.rollout.runner import eval_attempt, roll_out
from robot_cl.workspace import Version, Workspace


def run_practice(learner: PracticeLearner, gate: bool) -> Practised:
    """Runs or resumes a practice run. With `gate`, its last version is tested and promoted."""
    context, start = learner.context, learner.context.start
    test: Gate = context.configs["gate"]()
    gated, _ = _gate_tasks(context, context.workspace)
    scored = [context.tasks[t.name] for t in gated if t.simulated and t.name in context.tasks]
    with opened_run(context.workspace, context.resume_key(), start.name) as run:
        reward_model = learner.reward_model(run)  # This may fail, so do it before the robot opens.
        if run.record.before is None:
            run.record.before = _successes(context, start, scored)
            run.record.rollouts = context.settings.rollouts
            run.save()
        if context.episodes:
            reward_model = practise_online(learner, run, reward_model)
        else:
            practise_offline(learner, run, reward_model)

        workspace = Workspace(context.workspace.path)
        last, report, promoted = workspace.version(run.newest), None, False
        after = _successes(context, last, scored)
        current = workspace.current()
        if gate and last.name not in (start.name, current and current.name):
            tasks, robots = _gate_tasks(context, workspace)
            report = judge(
                workspace, test, last, tasks, robots, current, context.workers, context.device
            )
            promoted = settle(workspace, last, report)
        run.record.finished = True
        run.save()
        round_episodes, critic = context.settings.round, reward_model.name
        return result_of(workspace, run, round_episodes, critic, after, report, promoted)


def practise_online(learner: PracticeLearner, run: PracticeRun, reward_model: Version) -> Version:
    """Runs the episodes and trains on them. Returns the reward model that it ended with."""
    context, settings, total = learner.context, learner.context.settings, learner.context.episodes

    def train_after(new_episodes: int) -> None:
        if not trainer.poll() and len(actor.episodes) - run.learned_from >= new_episodes:
            actor.judge(reward_model)
            tasks = Counter(each.origin.task for each in actor.episodes[run.learned_from :])
            learner.begin_round(trainer, run, tasks.most_common(1)[0][0], len(actor.episodes))

    with contextlib.ExitStack() as stack:
        with contextlib.closing(PracticeActor(context, run)) as actor:
            background = actor.live if settings.background is None else settings.background
            trainer = stack.enter_context(contextlib.closing(learner.trainer(background)))
            with progress_bar("Practice", total, "episodes", len(actor.episodes)) as bar:
                while (left := total - len(actor.episodes)) > 0 and not actor.stopped:
                    has_model = context.critic or run.record.critic
                    labelling = not has_model and actor.tasks_to_label()
                    if not labelling:
                        if run.record.critic is None:
                            reward_model = learner.reward_model(run)
                            run.record.critic = reward_model.name
                            run.save()
                        train_after(settings.round)
                    to_round = settings.round - len(actor.episodes) % settings.round
                    count = 1 if actor.live else min(to_round, left)
                    actor.act(count, None if labelling else reward_model, bar.update)
                    bar.set_postfix_str(actor.recent_success(), refresh=False)
        trainer.finish()
        while len(actor.episodes) > run.learned_from:
            train_after(1)
            trainer.wait()
    return reward_model


def practise_offline(learner: PracticeLearner, run: PracticeRun, reward_model: Version) -> None:
    """Judges the stored episodes, and trains on them, one task after another."""
    workspace, tasks = learner.context.workspace, [*learner.context.tasks]
    judge_tasks(workspace, reward_model, tasks, learner.context.device)
    trainer = learner.trainer(background=False)
    for task in tasks[len(run.candidates()) :]:
        learner.begin_round(trainer, run, task, 0)


def _gate_tasks(
    context: PracticeContext, workspace: Workspace
) -> tuple[list[Task], dict[str, Config]]:
    """Returns the gate's tasks and robots, with those of a version that was promoted meanwhile."""
    current, start = workspace.current(), context.start
    names = [*dict.fromkeys([*start.tasks, *context.tasks, *(current.tasks if current else ())])]
    of_robot = config.within(context.overrides, "robot")
    robots = robots_for(workspace.episodes, names, context.robot, of_robot)
    tasks = [workspace.task(name) for name in names]
    return tasks_to_judge(workspace, tasks, robots, start.spec), robots


def _successes(context: PracticeContext, version: Version, tasks: Sequence[Task]) -> dict[str, int]:
    """Scores a version as `eval` does. Nothing learns from these episodes."""
    if not tasks:
        return {}
    versions, numbers = context.workspace.versions, range(context.settings.rollouts)
    policy = policy_maker(versions, version, context.device)
    rollout = replace(rollout_config(context.configs["robot"]), policy=policy)
    work = [(rollout, [eval_attempt(task, context.seed, n) for n in numbers]) for task in tasks]
    workers = rollout_workers(versions, [version], context.workers)
    outcomes = roll_out(work, f"Scoring {version.name}", workers)
    return {
        task.name: sum(bool(outcome.success) for outcome in some)
        for task, some in zip(tasks, outcomes, strict=True)
    }
