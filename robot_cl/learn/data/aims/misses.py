"""Teaches a policy to try again after a missed grasp, which demonstrations hardly ever show.

Jaws that close further than they do on the object hold nothing. So some samples from before a
grasp get such a reading. Near the grasp, their actions become a retreat. The jaws stay closed in
it, which is how the policy remembers to keep backing off. Further away, the samples keep their
actions: open the jaws, and go for the object.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robot_cl.core import Batch, Floats, Spec
from robot_cl.learn.data.aims.retreats import Approach, Retreats
from robot_cl.learn.data.idle import are_positions
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.store.episode import Rows

_SHARE = 0.2
"""The fraction of the samples from before a grasp that become misses."""
_MIN_GAP = 0.15
"""An object must block this fraction of the jaws' travel, or a miss cannot be sensed."""
_OPEN = 0.75
"""The jaws count as open beyond this fraction of their travel."""


@dataclass(frozen=True)
class Misses:
    joint: int
    readings: Floats
    """(samples, 2): the range of the gripper's readings after a miss, or NaN."""
    retreats: Retreats

    def apply(self, batch: Batch[Tensor], rows: Rows, rng: np.random.Generator) -> Batch[Tensor]:
        ends, (coin, place) = self.readings[rows], rng.random((2, len(rows)))
        readings = np.where(coin < _SHARE, ends[:, 0] + place * (ends[:, 1] - ends[:, 0]), np.nan)
        missed = torch.from_numpy(readings).to(batch.joints)

        def altered(step: Batch[Tensor]) -> Batch[Tensor]:
            joints = step.joints.clone()
            joints[:, self.joint] = torch.where(missed.isnan(), joints[:, self.joint], missed)
            return replace(step, joints=joints)

        chunks = self.retreats.chunks(rows, batch.targets.shape[1])
        chunks[np.isnan(readings)] = np.nan
        backwards = torch.from_numpy(chunks).to(batch.targets)
        return replace(
            altered(batch),
            past=[altered(step) for step in batch.past],
            targets=torch.where(backwards.isnan(), batch.targets, backwards),
            valid=batch.valid | ~backwards[..., 0].isnan(),
        )


@dataclass(frozen=True)
class _Jaws:
    """The gripper's commands in one task."""

    column: int
    closed: float
    travel: float
    """From closed to open, with its sign."""

    def are_open(self, commands: Floats) -> NDArray[np.bool_]:
        return (commands - self.closed) / self.travel >= _OPEN


def misses_for(spec: Spec, view: ReplayView, aims: Floats) -> Misses | None:
    """Returns None unless the gripper is read in the units in which it is commanded."""
    assert spec.action is not None
    [(column, gripper)] = (each for each in enumerate(spec.action.dimensions) if each[1].is_gripper)
    named = [(joint.name, joint.unit) for joint in spec.joints]
    if spec.action.mode != "absolute" or (gripper.name, gripper.unit) not in named:
        return None
    joint = named.index((gripper.name, gripper.unit))
    readings = np.full((len(view), 2), np.nan, np.float32)
    retreats = Retreats(len(view), len(spec.action_names), column)
    for pool in view.pools(task_of).values():
        rows = pool.rows()
        rows = rows[np.isfinite(aims[rows, 0])]
        carrying = aims[rows, 2] > 0
        if carrying.all() or not carrying.any():
            continue
        parts = (view.read(np.array(some), False).records for some in itertools.batched(rows, 4096))
        read, commanded = np.hstack(
            [(p["joints"][:, -1, joint], p["actions"][:, 0, column]) for p in parts]
        )
        closed = np.median(commanded[carrying])
        if not (travel := np.median(commanded[~carrying]) - closed):
            continue
        gap = np.quantile((read[carrying] - closed) / travel, 0.05)
        if gap >= _MIN_GAP:
            jaws = _Jaws(column, closed, travel)
            before_grasp = rows[~carrying & jaws.are_open(commanded)]
            readings[before_grasp] = closed, closed + travel * gap / 2
            # Speeds and forces, played in reverse, would not lead back.
            if are_positions(spec.action) and (
                approaches := list(_approaches(view, before_grasp, jaws))
            ):
                retreats.add(approaches, closed)
    return Misses(joint, readings, retreats)


def _approaches(view: ReplayView, rows: Rows, jaws: _Jaws) -> Iterator[Approach]:
    """Yields the runs with open jaws in which these samples lie, if they end in a grasp.

    It reads whole episodes, as a limited replay buffer may keep only a few of their steps.
    """
    owners = np.array(view.owners(rows))
    for owner in np.unique(owners).tolist():
        selection, own = view.selections[owner], rows[owners == owner]
        episode, steps = selection.episode, selection.steps()[own - view.starts[owner]]
        commands, joints = view.chunker.trajectory(selection)
        busy, stride = view.chunker.busy(episode, commands, joints), view.chunker.stride(episode)
        is_known = np.isfinite(commands).all(axis=1)
        is_open = is_known & jaws.are_open(commands[:, jaws.column])
        after_open = episode.follows() & np.append(False, is_open[:-1])
        runs = np.cumsum(~(after_open & is_open))
        for grasp in np.flatnonzero(after_open & is_known & ~is_open):
            moving = np.flatnonzero((runs == runs[grasp - 1]) & busy)
            inside = runs[steps] == runs[grasp - 1]
            if len(moving):
                places = moving.searchsorted(steps[inside]).clip(max=len(moving) - 1)
                yield Approach(commands[moving], stride, own[inside], places)
