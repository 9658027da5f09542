"""Plans and runs the episodes of a practice, and has each judged."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core import Floats, Policy, Task
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.loading import policy_maker
from robot_cl.practice.curriculum import RECENT, next_tasks, taken_over
from robot_cl.practice.explorer import Exploration, Explorer
from robot_cl.practice.settings import Settings
from robot_cl.practice.starts import Starts
from robot_cl.practice.state import PracticeRun
from robot_cl.reward.judging import detector_maker, judge_all
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig
from robot_cl.rollout.live import Live
from robot_cl.rollout.runner import roll_out_quietly
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_TOGETHER = 10
"""Simulated episodes in a job, so that even one round is shared among the cores."""


@dataclass(frozen=True)
class Setup:
    """What stays the same throughout a practice."""

    workspace: Workspace
    tasks: dict[str, Task]
    settings: Settings
    exploration: Exploration
    seed: int
    device: str
    workers: int | None


class Actor:
    """All that it remembers is rebuilt from the store, so a killed one resumes where it was.

    Args:
        rig: One that records. Beside a teacher, the policy does not explore.

    Attributes:
        episodes: The run's whole ones, oldest first.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        setup: Setup,
        run: PracticeRun,
        rollout: RolloutConfig,
        kind: str,
    ) -> None:
        self._setup, self._run, self._rollout, self._kind = setup, run, rollout, kind
        self._stack = stack
        self._live: Live | None = None
        self._policy = functools.lru_cache(maxsize=2)(self._policy_maker)
        self._explorer = functools.lru_cache(maxsize=2 * len(setup.tasks))(self._explorer_maker)
        workspace, settings, seed = setup.workspace, setup.settings, setup.seed
        stored = workspace.store.episodes()
        self._start = workspace.version(run.notes.start)
        spec = self._start.spec
        shown = without_glitches(
            [e for e in workspace.as_seen(stored) if e.imitable and e.for_training]
        )
        shown = [e for e in shown if set(spec.camera_names) <= set(e.spec.camera_names)]
        shown.sort(key=lambda episode: (episode.origin.number, episode.id))
        self._starts = {
            name: Starts(task, spec, [e for e in shown if e.labels.task == name], settings, seed)
            for name, task in setup.tasks.items()
        }
        self.episodes = sorted(run.own(stored), key=lambda e: (e.origin.number, e.origin.task))
        self._noted = 0
        own = {episode.id for episode in self.episodes}
        self._labelled = Counter(
            episode.labels.task
            for episode in stored
            if episode.origin.kind != "demonstration"
            and episode.usable.get("executed")
            # Failures in a simulator do not show a critic what a real one looks like.
            and (rollout.simulator or not episode.origin.simulated or episode.id in own)
            and not (episode.labels.retired or episode.origin.held_out)
            and not episode.interrupted
            and (episode.labels.success is not None or episode.origin.linger_s)
        )

    @property
    def live(self) -> bool:
        return self._rollout.live

    def lately(self) -> str:
        recent = [bool(episode.labels.outcome) for episode in self.episodes[-RECENT:]]
        return f"{sum(recent)} of the last {len(recent)} done"

    @property
    def stopped(self) -> bool:
        return self._live is not None and self._live.stopped

    def unlabelled_tasks(self) -> list[str]:
        """Returns a task for each attempt that the critic still wants a label of."""
        wanted = self._setup.settings.labelled
        return [t for n in range(wanted) for t in self._setup.tasks if n >= self._labelled[t]]

    def judge(self, critic: Version) -> None:
        setup = self._setup
        self.episodes = judge_all(setup.workspace, critic, self.episodes, setup.device)
        for episode in self.episodes[self._noted :]:
            self._starts[episode.origin.task].add(episode)
        self._noted = len(self.episodes)

    def act(self, count: int, critic: Version | None, on_episodes: Callable[[int], object]) -> None:
        """Runs episodes. Without a critic, they are attempts for a simulator or person to label."""
        setup = self._setup
        rng = np.random.default_rng([setup.seed, len(self.episodes)])
        if critic is None:
            tasks = self.unlabelled_tasks()[:count]
            self._labelled.update(tasks)
        else:
            self.judge(critic)
            tasks = next_tasks({task: self._outcomes(task) for task in setup.tasks}, count, rng)
        with contextlib.ExitStack() as stack:
            attempts = []
            for task, wanted in Counter(tasks).items():
                numbers = stack.enter_context(
                    setup.workspace.store.numbers(self._kind, task, wanted)
                )
                attempts += self._plan(setup.tasks[task], numbers, critic, rng)
            outcomes = self._perform(attempts, on_episodes)
        for outcome in outcomes:
            if outcome.episode_id and outcome.done is not None and outcome.success is not None:
                self._run.notes.scores[outcome.episode_id] = outcome.success
        self._run.save()
        ids = [outcome.episode_id for outcome in outcomes if outcome.episode_id and outcome.steps]
        new = self._run.own([*map(setup.workspace.store.get, ids)])
        self.episodes += sorted(new, key=lambda e: (e.origin.number, e.origin.task))
        if critic is not None:
            self.judge(critic)

    def _outcomes(self, task: str, versions: Sequence[str] | None = None) -> list[bool]:
        return [
            bool(episode.labels.outcome)
            for episode in self.episodes
            if episode.origin.task == task
            and not episode.origin.parent
            and (versions is None or episode.origin.version in versions)
        ]

    def _plan(
        self, task: Task, numbers: range, critic: Version | None, rng: np.random.Generator
    ) -> list[Attempt]:
        setup, run, settings = self._setup, self._run, self._setup.settings
        newest, versions = run.newest, setup.workspace.versions
        attempts = self._starts[task.name].choose(numbers, self._rollout, self._policy(newest)())
        detector = None
        if critic is not None and settings.reward == "critic":
            detector = detector_maker(setup.workspace, critic, self._rollout.live, setup.device)
        current = versions.current() or run.notes.start
        current = (
            current if task.name in setup.workspace.version(current).tasks else run.notes.start
        )
        share = taken_over(self._outcomes(task.name, run.candidates()), settings.floor)
        planned = []
        for attempt in attempts:
            safe = rng.random() < share
            version = current if safe else newest
            policy = self._policy(version)
            if not safe and self._rollout.teacher is None:
                policy = self._explorer(task.name, newest, attempt.lead_in is None)
            origin = {**attempt.origin, "version": version, "held_out": False}
            planned.append(
                replace(
                    attempt,
                    policy=policy,
                    detector=detector,
                    linger_s=0.0 if detector else settings.linger_s,
                    origin=origin,
                )
            )
        return planned

    def _perform(
        self, attempts: Sequence[Attempt], on_episodes: Callable[[int], object]
    ) -> list[Outcome]:
        if self._rollout.live:
            [attempt] = attempts
            self._live = self._live or Live(self._stack, self._rollout, [attempt.policy])
            outcomes = self._live.run(attempt)
            on_episodes(len(outcomes[-1:]))
            return outcomes
        work = [
            (replace(self._rollout, policy=policy), batch)
            for policy in dict.fromkeys(attempt.policy for attempt in attempts)
            for batch in itertools.batched((a for a in attempts if a.policy is policy), _TOGETHER)
        ]
        return [*itertools.chain(*roll_out_quietly(work, self._setup.workers, on_episodes))]

    def _explorer_maker(self, task: str, version: str, stretches: bool) -> Callable[[], Policy]:
        """Only plans from the start of an episode can be compared, and so stretched."""
        setup, make = self._setup, self._policy(version)
        exploration = setup.exploration if stretches else replace(setup.exploration, stretch=0)
        if residual := setup.workspace.versions.get(version).residual:
            exploration = replace(exploration, noise=residual["exploration"])
        aims = self._starts[task].mastered_aims(make())
        usual_s = self._start.config.get("demonstration_s", {}).get(task, 0)
        keys = exploration, aims, usual_s or setup.tasks[task].time_limit_s / 2, setup.seed
        return functools.partial(_exploring, make, *keys)

    def _policy_maker(self, version: str) -> Callable[[], Policy]:
        versions = self._setup.workspace.versions
        return policy_maker(versions, versions.get(version), self._setup.device)


def _exploring(
    make: Callable[[], Policy], exploration: Exploration, aims: Floats, usual_s: float, seed: int
) -> Policy:
    return Explorer(make(), exploration, aims, usual_s, seed)
