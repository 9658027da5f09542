"""Chooses the start states of one task's simulated episodes."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robot_cl.core import JOINTS, Floats, InputError, Observation, Policy, Request, SimClock, Task
from robot_cl.core.matching import match, match_robot
from robot_cl.learn.methods.self_imitation import progress_of
from robot_cl.practice.archive import Archive
from robot_cl.practice.context import PracticeContext
from robot_cl.practice.curriculum import success_estimates
from robot_cl.practice.explorer import aim_of
from robot_cl.rollout.branching import branch
from robot_cl.rollout.episode import Attempt, RolloutConfig, closing
from robot_cl.rollout.runner import start_seed
from robot_cl.store import Episode

_MAX_HISTORY = 100
"""Older outcomes say little about the present policy."""
_BATCH_SIZE = 16


class StartSampler:
    """Prefers scenes in which the policy succeeds half the time, and states from past failures.

    It compares scenes by the policy's first plan in each, and never by the simulator's state.
    `demonstrations` may be of any task.
    """

    def __init__(
        self, context: PracticeContext, task: Task, demonstrations: Sequence[Episode]
    ) -> None:
        self._task, self._spec = task, context.start.spec
        self._settings, self._seed = context.settings, context.seed
        self._archive = Archive()
        own = [episode for episode in demonstrations if episode.labels.task == task.name]
        self._demonstrated = [self._first_seen(episode) for episode in own[-_MAX_HISTORY:]]
        self._tried: list[tuple[Observation, bool]] = []

    def add(self, episode: Episode) -> None:
        self._archive.add(episode, progress_of(episode))
        if not episode.origin.parent:
            unaided = bool(episode.labels.outcome) and not episode.interventions()
            self._tried = [*self._tried, (self._first_seen(episode), unaided)][-_MAX_HISTORY:]

    def mastered_aims(self, policy: Policy) -> Floats:
        succeeded = [seen for seen, outcome in self._tried if outcome]
        return self._aims(policy, [*self._demonstrated, *succeeded][-_MAX_HISTORY:])

    def choose(
        self, numbers: Sequence[int], rollout: RolloutConfig, policy: Policy
    ) -> list[Attempt]:
        """Returns an attempt for each number. Only a simulator leaves any choice."""
        settings, chooses = self._settings, rollout.simulator and bool(self._tried)
        rng = np.random.default_rng(start_seed("starts", self._task.name, self._seed, *numbers))
        stored = []
        for draw in rng.random(len(numbers) if chooses else 0):
            state = None
            if draw < settings.promising:
                state = self._archive.promising(rng)
            elif draw < settings.promising + settings.before_failure:
                state = self._archive.before_failure()
            if state is not None:
                with contextlib.suppress(InputError):  # The robot never moved in that episode.
                    stored.append(branch(state.episode, state.step, self._task))
        seeds = [
            start_seed("practice", self._task.name, self._seed, number, candidate)
            for candidate in range(settings.candidates if chooses else 1)
            for number in numbers[len(stored) :]
        ]
        if len(stored) + len(seeds) > len(numbers):
            distances = np.abs(self._success_estimates(seeds, rollout, policy) - 0.5)
            seeds = [seeds[index] for index in distances.argsort(kind="stable")]
        attempts = [*stored, *(Attempt(self._task, seed) for seed in seeds)]
        return [replace(a, number=n) for a, n in zip(attempts, numbers, strict=False)]

    def _success_estimates(
        self, seeds: Sequence[int], rollout: RolloutConfig, policy: Policy
    ) -> Floats:
        with contextlib.ExitStack() as stack:
            robot, firsts = closing(stack, rollout.robot(SimClock())), []
            columns = match_robot(self._spec, robot.spec).joints
            for seed in seeds:
                robot.reset(self._task, seed)
                seen = robot.observe()
                firsts.append(replace(seen, joints=seen.joints[columns]))
        tried, outcomes = zip(*self._tried, strict=True)
        return success_estimates(self._aims(policy, tried), outcomes, self._aims(policy, firsts))

    def _aims(self, policy: Policy, firsts: Sequence[Observation]) -> Floats:
        instruction = self._task.instruction
        requests = (Request(seen, instruction, f"aim {n}", "", 0) for n, seen in enumerate(firsts))
        batches = map(policy.infer, itertools.batched(requests, _BATCH_SIZE))
        return np.array([aim_of(chunk, self._spec) for chunks in batches for chunk in chunks])

    def _first_seen(self, episode: Episode) -> Observation:
        matched = match(self._spec, episode.spec, f"episode {episode.id}", episode.how_to_skip)
        first = np.isfinite(episode.seen(JOINTS)).all(axis=1).argmax(keepdims=True)
        images = {name: episode.seen(name, first)[0] for name in self._spec.camera_names}
        times = dict.fromkeys((JOINTS, *images), 0.0)
        return Observation(0, episode.seen(JOINTS, first)[0, matched.joints], images, times)
