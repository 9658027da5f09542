"""The settings that a first version fits to its demonstrations, before any training."""

import torch
from torch import Tensor

from robot_cl.core import Spec

_MIN_CORRELATION = 0.9
_MIN_CORRELATION_IN_OTHER_UNITS = 0.98
_SAME_SCALE = 0.8, 1.25
_REPLAN_S = 0.2, 0.4
_BLIND_TRAVEL = 0.4
"""How far a command may usually go on one observation, as a fraction of its std."""
_STILL = 0.1
"""A command mostly holds still if its median change is under this fraction of its RMS change."""
_SMOOTH_NOISE = 0.5


def anchor(spec: Spec, joints: Tensor, actions: Tensor) -> Tensor:
    """Returns the (J, A) matrix that gives each action's origin, from (N, J) and (N, A) samples.

    A joint's target is predicted as an offset from where the joint is, which is small and alike
    across the workspace. A gripper's is absolute: "closed" does not depend on what it holds.
    """
    matrix = torch.zeros(len(spec.joints), len(spec.action_names))
    if spec.action is None or spec.action.mode != "absolute" or not spec.joints:
        return matrix
    named = [(joint.name, joint.unit) for joint in spec.joints]
    for column, value in enumerate(spec.action.dimensions):
        if (value.name, value.unit) in named:
            row, gain = named.index((value.name, value.unit)), 1.0
        else:
            row, gain = _follower(joints.double(), actions[:, column].double())
        if not (value.is_gripper or spec.joints[row].is_gripper):
            matrix[row, column] = gain
    return matrix


def _follower(joints: Tensor, command: Tensor) -> tuple[int, float]:
    """Returns the joint that moves most like a command, and the gain between them, or else 0."""
    joints, command = joints - joints.mean(dim=0), command - command.mean()
    gains = command.norm() / joints.norm(dim=0)
    correlations = (command @ joints / (command.norm() * joints.norm(dim=0))).nan_to_num(0, 0, 0)
    row = int(correlations.abs().argmax())
    correlation, gain = float(correlations[row]), float(gains[row])
    if correlation >= _MIN_CORRELATION and _SAME_SCALE[0] <= gain <= _SAME_SCALE[1]:
        return row, 1.0
    return row, correlation * gain if abs(correlation) >= _MIN_CORRELATION_IN_OTHER_UNITS else 0.0


def replan_steps(spec: Spec, targets: Tensor) -> int:
    """Returns how many steps of a chunk to execute, from (N, H, A) samples.

    Quick motion needs fresh observations. Slow motion needs commitment, or its samples dither.
    """
    assert spec.action is not None
    arm = targets[..., [not value.is_gripper for value in spec.action.dimensions]]
    min_steps, max_steps = (max(round(seconds * spec.rate_hz), 1) for seconds in _REPLAN_S)
    travel = (arm - arm[:, :1]).square().mean(dim=0).sum(dim=1)
    variance = (arm[:, 0] - arm[:, 0].mean(dim=0)).square().mean(dim=0).sum()
    within = int((travel[1:] <= _BLIND_TRAVEL**2 * variance).cumprod(dim=0).sum())
    return min(max(within, min_steps), max_steps, targets.shape[1])


def noise_scales(targets: Tensor) -> Tensor:
    """Returns how much noise each action is sampled from, given (N, H, A) samples.

    Less noise gives more typical, and so more precise, motion. But what is typical of a gripper or
    a key is to hold still, and with less noise it would never move.
    """
    changes = targets[:, :2].diff(dim=1).abs().sum(dim=1)
    is_still = changes.median(dim=0).values <= _STILL * changes.square().mean(dim=0).sqrt()
    return torch.where(is_still, 1.0, _SMOOTH_NOISE)
