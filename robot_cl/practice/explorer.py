"""Exploration that is smooth and bounded.

A policy that has seen few scenes errs towards their mean: it falls short of far objects and
overshoots near ones. Imitating its successes keeps that error, so the explorer stretches. It takes
one of the main ways in which the policy's first plans differ between scenes, and goes further that
way than the policy would. Slow noise comes on top: it frees a policy that has stalled, and shows
the learner how to come back from beside its usual path.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from robot_cl.core import Chunk, Floats, Policy, Request, Spec
from robot_cl.core.abilities import history_of
from robot_cl.core.settings import between, checked
from robot_cl.learn.abilities import commanded_joints_of

_DIRECTIONS = 3
_HELD, _FADED = 0.5, 0.75
"""The fractions of a demonstration's time at which a stretch begins to fade, and is gone."""


@checked("practice.explore")
@dataclass(frozen=True)
class Exploration:
    """The two offsets that are added to the policy's actions: a stretch and slow noise."""

    stretch: Annotated[float, between(0, 5)] = 0.6
    """The stretch moves an action chunk further from the average over the scenes. It adds at most
    this fraction of the chunk's own distance from that average."""
    noise: Annotated[float, between(0, 0.25)] = 0.02
    """The standard deviation of the noise, as a fraction of each action's range. With
    method=residual, the learner sets this value itself."""
    limit: Annotated[float, between(0, 0.25)] = 0.06
    """The maximum of both offsets together, as a fraction of each action's range."""
    glide_s: Annotated[float, between(0.05, 60)] = 0.5
    """The offsets take this many seconds to move from one value to the next."""


def aim_of(chunk: Chunk, spec: Spec) -> Floats:
    """Returns where a plan leaves the arm, in fractions of each action's range. Grippers get 0."""
    assert spec.action is not None
    end = chunk.actions[-1] if spec.action.mode == "absolute" else chunk.actions.sum(axis=0)
    aim: Floats = end * [(not value.is_gripper) / value.span for value in spec.action.dimensions]
    return aim


class Explorer:
    """A policy whose chunks are shifted by an offset. Grippers are left alone.

    The policy is shown its joints without the offset, or it would undo it or add it up.

    Args:
        aims: Shape (scenes, actions). `aim_of` the first plan in each scene that succeeded.
        demonstration_s: How long a demonstration takes.
    """

    def __init__(
        self,
        policy: Policy,
        exploration: Exploration,
        aims: Floats,
        demonstration_s: float,
        seed: int,
    ) -> None:
        self.spec = spec = policy.spec
        assert spec.action is not None
        self.history, self.sees_past_images = history_of(policy)
        self._policy, self._settings, self._aims = policy, exploration, aims
        self._demonstration_s, self._seed = demonstration_s, seed
        values, self._absolute = spec.action.dimensions, spec.action.mode == "absolute"
        self._spans = np.array([value.span * (not value.is_gripper) for value in values])
        self._joints = np.array([[v.name == j.name for j in spec.joints] for v in values], float)
        if (found := commanded_joints_of(policy)) is not None:
            self._joints = np.where(self._joints.any(axis=1, keepdims=True), self._joints, found)
        self._episodes: dict[str, tuple[str, float, Floats, int]] = {}

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        chunks = self._policy.infer([self._without_offset(each) for each in requests])
        for request, chunk in zip(requests, chunks, strict=True):
            if not self._has_begun(request):
                self._begin(request, chunk)
        return [self._shifted(c, r, 1) for r, c in zip(requests, chunks, strict=True)]

    def _has_begun(self, request: Request) -> bool:
        return self._episodes.get(request.robot_id, (None,))[0] == request.episode_id

    def _begin(self, request: Request, chunk: Chunk) -> None:
        """Draws an episode's offsets from the seed and the plan, so batching changes nothing."""
        aim = aim_of(chunk, self.spec)
        rng = np.random.default_rng([self._seed, zlib.crc32(aim.round(3).tobytes())])
        stretch = self._settings.stretch * rng.random() * self._unusual_part(aim, rng)
        noise_seed = int(rng.integers(1 << 62))
        self._episodes[request.robot_id] = request.episode_id, chunk.start, stretch, noise_seed

    def _unusual_part(self, aim: Floats, rng: np.random.Generator) -> Floats:
        """Returns `aim` minus the mean, along one principal axis. Unusual axes are drawn more."""
        if len(self._aims) <= _DIRECTIONS:
            return 0 * aim
        mean = self._aims.mean(axis=0)
        _, singular_values, directions = np.linalg.svd(self._aims - mean, full_matrices=False)
        distances = directions[:_DIRECTIONS] @ (aim - mean)
        weights = np.square(distances / (singular_values[:_DIRECTIONS] + 1e-6)) + 1e-12
        chosen = rng.choice(len(weights), p=weights / weights.sum())
        part: Floats = directions[chosen] * distances[chosen]
        return part

    def _offsets(self, request: Request, times: Floats) -> Floats:
        """Returns a row for each moment, in the actions' units."""
        _, start, stretch, seed = self._episodes[request.robot_id]
        settings, since = self._settings, np.maximum(times - start, 0)
        glides = since / settings.glide_s
        knots = np.array([[self._knot(seed, int(at) + n) for n in (0, 1)] for at in glides])
        noise = knots[:, 0] + (knots[:, 1] - knots[:, 0]) * _eased(glides % 1)
        fade_s = max((_FADED - _HELD) * self._demonstration_s, settings.glide_s)
        held = _eased(glides) * (1 - _eased((since - _HELD * self._demonstration_s) / fade_s))
        # Scaled as a whole, so that it keeps its direction.
        stretch = stretch * min(settings.limit / (np.abs(stretch).max() + 1e-12), 1)
        shares = (held * stretch + noise).clip(-settings.limit, settings.limit)
        offsets: Floats = shares * self._spans
        return offsets

    def _knot(self, seed: int, number: int) -> Floats:
        draws = np.random.default_rng([seed, number]).normal(size=len(self._spans))
        limit = self._settings.limit
        knot: Floats = (self._settings.noise * draws).clip(-limit, limit) * bool(number)
        return knot

    def _shifted(self, chunk: Chunk, request: Request, sign: int) -> Chunk:
        times = chunk.start + chunk.period * np.arange(len(chunk.actions) + 1)
        offsets = self._offsets(request, times)
        added = offsets[1:] if self._absolute else np.diff(offsets, axis=0)
        return replace(chunk, actions=chunk.actions + sign * added)

    def _without_offset(self, request: Request) -> Request:
        if not self._has_begun(request):
            return request
        seen = [*request.past, request.observation]
        offsets = self._offsets(request, np.array([each.time for each in seen])) @ self._joints
        *past, observation = (
            replace(each, joints=each.joints - offset)
            for each, offset in zip(seen, offsets, strict=True)
        )
        pending = request.pending and self._shifted(request.pending, request, -1)
        return replace(request, observation=observation, past=past, pending=pending)


def _eased(shares: Floats) -> Floats:
    """Returns a column that goes from 0 to 1 with no jump in speed."""
    eased: Floats = (1 - np.cos(np.pi * shares.clip(0, 1)))[:, None] / 2
    return eased
