"""Metrics of a run in which each task is learned once.

`matrix[i, j]` is the success on task j after learning task i. `curves[i]` is that on task i at
evenly spaced moments of its training, from before the first step to after the last.
"""

import numpy as np

from robot_cl.core import Floats


def libero(matrix: Floats, curves: Floats) -> dict[str, Floats]:
    """Returns each task's FWT, NBT and AUC (Liu et al., 2023).

    LIBERO goes on from the best checkpoint, and holds the curve there. We go on from the last, so
    the curve is held from where it first reaches that one's success.
    """
    count, learned = len(matrix), matrix.diagonal()
    reached = np.maximum.accumulate(curves, axis=1) >= learned[:, None]
    forward = np.where(reached, learned[:, None], curves).mean(axis=1)
    later, sums = np.arange(count)[::-1], np.tril(matrix, -1).sum(axis=0)
    return {
        "fwt": forward,
        "nbt": (later * learned - sums) / np.maximum(later, 1),
        "auc": (forward + sums) / (later + 1),
    }


def l2metrics(matrix: Floats, curves: Floats, singles: Floats | None) -> dict[str, float | None]:
    """Returns the lifelong metrics of New et al. (2022). None is one that is not defined.

    Success is scaled from 0..1 to 1..101 so that ratios exist, and transfer is their contrast.

    Args:
        singles: The curves of policies that each learn only one task, from new weights.
    """
    count, scaled = len(matrix), _scaled(matrix)
    contrasts = np.diff(scaled, axis=0) / (scaled[1:] + scaled[:-1])  # Row i: learning task i + 1.
    trained, tested = np.indices(contrasts.shape)
    figures = {
        "maintenance": [matrix[j + 1 :, j].mean() - matrix[j, j] for j in range(count - 1)],
        "forward_transfer": [*contrasts[tested > trained + 1]],
        "backward_transfer": [*contrasts[tested < trained + 1]],
        "relative_performance": [],
        "sample_efficiency": [],
    }
    alone = () if singles is None else _scaled(singles)
    for own, single in zip(_scaled(curves), alone, strict=False):
        figures["relative_performance"].append(own.sum() / single.sum())
        if own.argmax() and single.argmax():  # A curve that starts at its best has no rise to time.
            slope = np.polyfit(np.arange(len(own)), own, 1)[0]
            learns = slope >= 0 and own.max() >= 0.2 * single.max()
            ratio = own.max() / single.max() * single.argmax() / own.argmax()
            figures["sample_efficiency"].append(learns * ratio)
    return {name: float(np.mean(each)) if each else None for name, each in figures.items()}


def _scaled(success: Floats) -> Floats:
    return 1 + 100 * success
