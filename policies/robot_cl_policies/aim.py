"""Finds, in a wrist camera, the thing that the hand is going to."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from robot_cl.core import Spec
from robot_cl_policies.keypoints import PATCH, SHARPNESS, KeypointEncoder

_KINDS = 2
"""One heat map is for what to grasp, and one for where to bring it."""
_FINE_CHANNELS, _CHANNELS, _DEPTH = 16, 48, 3
_LOOKS = 16
"""So many channels describe the thing found, as how it is turned."""
_WINDOW = 1.4
"""In patches. A heat map is averaged only this near its peak, never between two likely things."""
_LOSS_WEIGHT = 0.1


class Sighting(NamedTuple):
    embedding: Tensor
    """(B, width), and zero where nothing is in view."""
    view_logits: Tensor
    """(B, kinds): for being both in view and what the hand is going to."""
    log_heat: Tensor
    """(B, kinds, patches), normalised."""
    centres: Tensor
    """(B, patches, 2): x and y in the unmoved image."""

    @property
    def in_view(self) -> Tensor:
        """(B, 1)."""
        return (self.view_logits > 0).any(dim=1, keepdim=True)

    def loss(self, aims: Tensor) -> Tensor:
        """Takes `Batch.aims`, and returns one loss for each sample."""
        points, carrying = aims[:, :2], aims[:, 2] > 0
        known, visible = ~points.isnan().any(dim=1), (points.abs() < 1).all(dim=1)
        offsets = self.centres - torch.where(visible[:, None], points, 0)[:, None]
        # A bell with a deviation of half a patch, whose mean is the point wherever that falls.
        distances = offsets.square().sum(dim=2) * offsets.shape[1] / 2
        wanted = (-distances).softmax(dim=1)
        log_heat = torch.where(carrying[:, None], self.log_heat[:, 1], self.log_heat[:, 0])
        where = -(wanted * log_heat).sum(dim=1)
        kinds = torch.stack([~carrying, carrying], dim=1) & visible[:, None]
        whether = nn.functional.binary_cross_entropy_with_logits(
            self.view_logits.float(), kinds.float(), reduction="none"
        ).sum(dim=1)
        return _LOSS_WEIGHT * (where * visible + whether * known)


class Aim(nn.Module):
    """A detector, which learns from points that were tracked back from each grasp.

    Actions alone do not teach a network which of many things matters: fifty demonstrations are
    more easily told apart by their clutter. A point in each frame does.

    Attributes:
        camera: The one on the wrist. It is None, and this module unused, until `learn` finds one.
    """

    centres: Tensor

    def __init__(self, spec: Spec, image_size: int, words: int, width: int) -> None:
        super().__init__()
        self.camera: str | None = None
        self._cameras, self._side = spec.camera_names, image_size // PATCH
        self.fine = nn.Conv2d(3, _FINE_CHANNELS, PATCH // 2, stride=PATCH // 2)
        self.encoder = KeypointEncoder(image_size, _CHANNELS, _KINDS, words, depth=_DEPTH)
        self.encoder.patches = nn.Conv2d(_FINE_CHANNELS, _CHANNELS, 3, stride=2, padding=1)
        self.embed = nn.Linear(_KINDS * (3 + _LOOKS), width, bias=False)
        self.judge = nn.Linear(_KINDS * (1 + _LOOKS) + len(spec.joints) + words, 32)
        self.verdict = nn.Linear(32, _KINDS)
        # Untrained, it sees nothing. So an expert from before there was a camera acts as it did.
        nn.init.zeros_(self.verdict.weight)
        nn.init.constant_(self.verdict.bias, -0.1)
        axis = (torch.arange(self._side) + 0.5) * 2 * PATCH / image_size - 1
        self.register_buffer("centres", torch.cartesian_prod(axis, axis).flip(1), persistent=False)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([name == self.camera for name in self._cameras])

    def set_extra_state(self, state: Tensor) -> None:
        self.camera = self._cameras[int(state.byte().argmax())] if state.any() else None

    def forward(
        self, images: Tensor, words: Tensor, pose: Tensor, shift: Tensor | None
    ) -> Sighting:
        """Takes uint8 (B, S, S, 3) images. `shift` is as in `Batch.shifts`."""
        images = images[:, : self._side * PATCH, : self._side * PATCH]
        centres = self.centres[None]
        mirrored = torch.zeros_like(words[:, :1], dtype=torch.bool)
        if self.training:  # A mirror image is one more scene to tell the thing in.
            half = len(images) // 2
            images, mirrored[:half] = torch.cat([images[:half].flip(2), images[half:]]), True
            flipped = self.centres.view(self._side, -1, 2).flip(1).view_as(centres)
            centres = torch.where(mirrored[..., None], flipped, centres)
        if shift is not None:
            centres = centres + shift[:, None]

        features = self.encoder.mixed(self.encoder.patches(self._fine(images)), words)
        heat = SHARPNESS * self.encoder.heat(features).flatten(2).contiguous().float()
        peaks, best = heat.max(dim=2)
        apart = (self.centres - self.centres[best][:, :, None]) * self._side / 2
        weights = (heat - apart.square().sum(dim=3) / (2 * _WINDOW**2)).softmax(dim=2)
        points = (weights[..., None] * centres[:, None]).sum(dim=2)
        looks = weights @ features[:, :_LOOKS].flatten(2).mT

        evidence = torch.cat([peaks / (2 * SHARPNESS), looks.flatten(1), pose, words], dim=1)
        logits = self.verdict(self.judge(evidence).relu())
        # In a mirror, a thing is turned the other way.
        found = [2 * points, torch.ones_like(points[..., :1]), looks * ~mirrored[..., None]]
        embedding = self.embed((torch.cat(found, dim=2) * (logits > 0)[..., None]).flatten(1))
        return Sighting(embedding, logits, heat.log_softmax(dim=2), centres)

    def _fine(self, images: Tensor) -> Tensor:
        """In logarithms, less each colour's mean, the room's light cancels."""
        logs = images.float().add_(8).log_().permute(0, 3, 1, 2)
        logs = logs - logs.mean(dim=(2, 3), keepdim=True)
        fine = nn.functional.conv2d(logs, 3 * self.fine.weight, self.fine.bias, self.fine.stride)
        return fine.relu_()
