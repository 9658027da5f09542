"""Teaches a policy to grasp again after a miss, which demonstrations hardly ever show.

Jaws that close further than they do on the object hold nothing. So some samples from before a
grasp get such a reading, and keep their actions: open the jaws, and go for the object.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import Batch, Floats, Spec
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.store.episode import Rows

_SHARE = 0.1
_MIN_GAP = 0.15
"""An object must block this fraction of the jaws' travel, or a miss cannot be sensed."""
_OPEN = 0.75
"""The jaws count as open beyond this fraction of their travel."""


@dataclass(frozen=True)
class Misses:
    joint: int
    readings: Floats
    """(samples, 2): the range of the gripper's readings after a miss, or NaN."""

    def apply(self, batch: Batch[Tensor], rows: Rows, rng: np.random.Generator) -> Batch[Tensor]:
        ends, (coin, place) = self.readings[rows], rng.random((2, len(rows)))
        readings = np.where(coin < _SHARE, ends[:, 0] + place * (ends[:, 1] - ends[:, 0]), np.nan)
        missed = torch.from_numpy(readings).to(batch.joints)

        def altered(step: Batch[Tensor]) -> Batch[Tensor]:
            joints = step.joints.clone()
            joints[:, self.joint] = torch.where(missed.isnan(), joints[:, self.joint], missed)
            return replace(step, joints=joints)

        return replace(altered(batch), past=[altered(step) for step in batch.past])


def misses_for(spec: Spec, view: ReplayView, aims: Floats) -> Misses | None:
    """Returns None unless the gripper is read in the units in which it is commanded."""
    assert spec.action is not None
    [(column, gripper)] = (each for each in enumerate(spec.action.dimensions) if each[1].is_gripper)
    named = [(joint.name, joint.unit) for joint in spec.joints]
    if spec.action.mode != "absolute" or (gripper.name, gripper.unit) not in named:
        return None
    joint = named.index((gripper.name, gripper.unit))
    readings = np.full((len(view), 2), np.nan, np.float32)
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
            is_open = ~carrying & ((commanded - closed) / travel >= _OPEN)
            readings[rows[is_open]] = closed, closed + travel * gap / 2
    return Misses(joint, readings)
