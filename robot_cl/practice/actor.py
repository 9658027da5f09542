"""Plans and runs the episodes of a practice run, and has the reward model judge each."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from robot_cl.core import Clock, Floats, Physical, Policy, Robot, Task
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.loading import policy_maker
from robot_cl.practice.context import PracticeContext
from robot_cl.practice.curriculum import RECENT, fallback_fraction, next_tasks
from robot_cl.practice.explorer import Exploration, Explorer
from robot_cl.practice.starts import StartSampler
from robot_cl.practice.state import PracticeRun
from robot_cl.reward.judging import detector_maker, judge_all
from robot_cl.rollout.episode import Attempt, Outcome, closing
from robot_cl.rollout.live import Live
from robot_cl.rollout.operator import Operator, prompter
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out_quietly
from robot_cl.store import Episode, Origin
from robot_cl.teaching.teachers import attach_teacher, is_person, with_time_to_teach
from robot_cl.workspace.versions import Version

_JOB_SIZE = 10
"""Episodes per job. It is small, so that even one round is shared among the cores."""


class PracticeActor:
    """Runs the episodes. Its state is rebuilt from the store, so a killed actor resumes.

    With a teacher, the policy does not explore. `close` releases the robot and the teacher.

    Attributes:
        episodes: The run's complete episodes, oldest first.
    """

    def __init__(self, context: PracticeContext, run: PracticeRun) -> None:
        self._context, self._run, self._tasks = context, run, context.tasks
        if (teacher := context.configs.get("teacher")) is not None:
            self._tasks = {name: with_time_to_teach(t, teacher) for name, t in self._tasks.items()}
        self._live: Live | None = None
        self._policy = functools.lru_cache(maxsize=2)(self._policy_maker)
        self._explorer = functools.lru_cache(maxsize=2 * len(self._tasks))(self._explorer_maker)
        workspace, robot = context.workspace, context.configs["robot"]
        stored = workspace.store.episodes()
        demonstrations = _demonstrations(workspace.as_seen(stored), context.start.spec.camera_names)
        self._starts = {
            name: StartSampler(context, task, demonstrations) for name, task in self._tasks.items()
        }
        self.episodes = sorted(run.own(stored), key=lambda e: (e.origin.number, e.origin.task))
        self._archived = 0
        rollout = replace(rollout_config(robot, context.live), operator=_reset_prompter)
        own = {episode.id for episode in self.episodes}
        self._labelled = Counter(
            episode.labels.task
            for episode in stored
            if _is_labelled_attempt(episode)
            # Failures in a simulator do not show the reward model what a real one looks like.
            and (rollout.simulator or not episode.origin.simulated or episode.id in own)
        )
        origin = Origin("rollout", "", practice=run.record.id)
        with contextlib.ExitStack() as stack:
            if teacher is not None:
                configs, controls = context.configs, context.controls
                attached = attach_teacher(rollout, configs, controls, in_workers=True)
                rollout, _ = stack.enter_context(attached)
                human = is_person(teacher)
                origin = replace(origin, kind="correction", teacher=teacher.name, led=human)
            self._rollout = with_recording(workspace, rollout, robot, origin)
            self._kind, self._stack = origin.kind, stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    @property
    def live(self) -> bool:
        return self._rollout.live

    def recent_success(self) -> str:
        recent = [bool(episode.labels.outcome) for episode in self.episodes[-RECENT:]]
        return f"{sum(recent)} of the last {len(recent)} done"

    @property
    def stopped(self) -> bool:
        return self._live is not None and self._live.stopped

    def tasks_to_label(self) -> list[str]:
        """Returns a task for each labelled attempt that the reward model still needs."""
        wanted = self._context.settings.labelled
        return [t for n in range(wanted) for t in self._tasks if n >= self._labelled[t]]

    def judge(self, reward_model: Version) -> None:
        context = self._context
        self.episodes = judge_all(context.workspace, reward_model, self.episodes, context.device)
        for episode in self.episodes[self._archived :]:
            self._starts[episode.origin.task].add(episode)
        self._archived = len(self.episodes)

    def act(
        self, count: int, reward_model: Version | None, on_episodes: Callable[[int], object]
    ) -> None:
        """Runs episodes. Without a reward model, a simulator or a person labels them."""
        store = self._context.workspace.store
        rng = np.random.default_rng([self._context.seed, len(self.episodes)])
        if reward_model is None:
            tasks = self.tasks_to_label()[:count]
            self._labelled.update(tasks)
        else:
            self.judge(reward_model)
            tasks = next_tasks({task: self._outcomes(task) for task in self._tasks}, count, rng)
        with contextlib.ExitStack() as stack:
            attempts = []
            for task, wanted in Counter(tasks).items():
                numbers = stack.enter_context(store.numbers(self._kind, task, wanted))
                attempts += self._plan(self._tasks[task], numbers, reward_model, rng)
            outcomes = self._perform(attempts, on_episodes)
        for outcome in outcomes:
            if outcome.episode_id and outcome.done is not None and outcome.success is not None:
                self._run.record.scores[outcome.episode_id] = outcome.success
        self._run.save()
        ids = [outcome.episode_id for outcome in outcomes if outcome.episode_id and outcome.steps]
        new = self._run.own([store.get(each) for each in ids])
        self.episodes += sorted(new, key=lambda e: (e.origin.number, e.origin.task))
        if reward_model is not None:
            self.judge(reward_model)

    def _outcomes(self, task: str, versions: Sequence[str] | None = None) -> list[bool]:
        return [
            bool(episode.labels.outcome)
            for episode in self.episodes
            if episode.origin.task == task
            and not episode.origin.parent
            and (versions is None or episode.origin.version in versions)
        ]

    def _plan(
        self, task: Task, numbers: range, reward_model: Version | None, rng: np.random.Generator
    ) -> list[Attempt]:
        context, run, settings = self._context, self._run, self._context.settings
        newest, versions = run.newest, context.workspace.versions
        attempts = self._starts[task.name].choose(numbers, self._rollout, self._policy(newest)())
        detector = None
        if reward_model is not None and settings.reward == "critic":
            detector = detector_maker(context.workspace, reward_model, self.live, context.device)
        current = versions.current() or run.record.start
        if task.name not in context.workspace.version(current).tasks:
            current = run.record.start
        share = fallback_fraction(self._outcomes(task.name, run.candidates()), settings.floor)
        planned = []
        for attempt in attempts:
            falls_back = rng.random() < share
            version = current if falls_back else newest
            policy = self._policy(version)
            if not falls_back and self._rollout.teacher is None:
                policy = self._explorer(task.name, newest, attempt.lead_in is None)
            origin = {**attempt.origin, "version": version, "held_out": False}
            attempt = replace(attempt, policy=policy, detector=detector, origin=origin)
            planned.append(replace(attempt, linger_s=0.0 if detector else settings.linger_s))
        return planned

    def _perform(
        self, attempts: Sequence[Attempt], on_episodes: Callable[[int], object]
    ) -> list[Outcome]:
        if self.live:
            [attempt] = attempts
            self._live = self._live or closing(self._stack, Live(self._rollout, [attempt.policy]))
            outcomes = self._live.run(attempt)
            on_episodes(1 if outcomes else 0)  # An episode that was redone counts once.
            return outcomes
        work = [
            (replace(self._rollout, policy=policy), batch)
            for policy in dict.fromkeys(attempt.policy for attempt in attempts)
            for batch in itertools.batched((a for a in attempts if a.policy is policy), _JOB_SIZE)
        ]
        return [*itertools.chain(*roll_out_quietly(work, self._context.workers, on_episodes))]

    def _explorer_maker(self, task: str, version: str, stretches: bool) -> Callable[[], Policy]:
        """Returns an exploring policy. Only an episode that begins at step 0 can be stretched."""
        context, make = self._context, self._policy(version)
        exploration = context.settings.explore
        if not stretches:
            exploration = replace(exploration, stretch=0)
        if residual := context.workspace.versions.get(version).residual:
            exploration = replace(exploration, noise=residual["exploration"])
        aims = self._starts[task].mastered_aims(make())
        usual_s = context.start.config.get("demonstration_s", {}).get(task)
        usual_s = usual_s or self._tasks[task].time_limit_s / 2
        return functools.partial(_exploring, make, exploration, aims, usual_s, context.seed)

    def _policy_maker(self, version: str) -> Callable[[], Policy]:
        versions = self._context.workspace.versions
        return policy_maker(versions, versions.get(version), self._context.device)


def _demonstrations(stored: Sequence[Episode], cameras: Sequence[str]) -> list[Episode]:
    usable = without_glitches([e for e in stored if e.is_usable_demo and e.for_training])
    usable = [each for each in usable if set(cameras) <= set(each.spec.camera_names)]
    return sorted(usable, key=lambda episode: (episode.origin.number, episode.id))


def _is_labelled_attempt(episode: Episode) -> bool:
    origin, labels = episode.origin, episode.labels
    if origin.kind == "demonstration" or origin.held_out or labels.retired or episode.interrupted:
        return False
    return bool(episode.usable.get("executed") and (labels.success is not None or origin.linger_s))


def _reset_prompter(robot: Robot, clock: Clock) -> Operator | None:
    """Asks a person to reset the scene of a physical robot before each episode."""
    return prompter(robot, clock) if isinstance(robot, Physical) else None


def _exploring(
    make: Callable[[], Policy], exploration: Exploration, aims: Floats, usual_s: float, seed: int
) -> Policy:
    return Explorer(make(), exploration, aims, usual_s, seed)
