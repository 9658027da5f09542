"""The loss term of dark experience replay, DER++ (Buzzega et al., 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robot_cl.core.settings import checked
from robot_cl.learn.context import Draw, Training
from robot_cl.learn.methods.losses import LossWeight


@checked("method.losses.dark")
@dataclass
class DarkReplay:
    """Holds the outputs on half a batch of kept frames to those at the end of their task."""

    weight: LossWeight

    def begin(self, training: Training, carried: None) -> None:
        self._past_outputs = training.remembered(lambda policy, *args: policy.outputs(*args))

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        errors = [torch.zeros(0, device=training.hardware.device)]
        for number in draw.rng.permutation(len(training.groups)).tolist():
            now = training.policy.outputs(training.batch(training.groups[number][1]), number)
            errors.append((now - self._past_outputs[number]).square().flatten(1).mean(dim=1))
            if 2 * sum(map(len, errors)) >= len(draw.rows):
                break
        return self.weight * torch.cat(errors).sum() / max(sum(map(len, errors)), 1)
