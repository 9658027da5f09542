"""Detects the hand's target in a wrist camera."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from robot_cl.core import Spec
from robot_cl_policies.keypoints import PATCH, SHARPNESS, KeypointEncoder
from robot_cl_policies.warp import Warp, cell_centres

_KINDS = 2
"""One heat map is for what to grasp, and one for where to bring it."""
_FOLDS = 2, 4
"""A pen looks the same after half a turn, and a cube after a quarter."""
_FINE_CHANNELS, _CHANNELS, _DEPTH, _JUDGE_WIDTH = 16, 48, 3, 32
_WINDOW = 1.4
"""In patches. A heat map is averaged only this near its peak, never between two likely things."""
_LOSS_WEIGHT = 0.1


class Detection(NamedTuple):
    embedding: Tensor
    """(B, width), and zero where nothing is in view."""
    view_logits: Tensor
    """(B, kinds): for being both in view and what the hand is going to."""
    log_heat: Tensor
    """(B, kinds, patches), normalised."""
    centres: Tensor
    """(B or 1, patches, 2): x and y in the unmoved image."""
    bearings: Tensor
    """(B, kinds, 2, folds): the cosine and sine of each fold times the target's angle."""

    @property
    def in_view(self) -> Tensor:
        """(B, 1)."""
        return (self.view_logits > 0).any(dim=1, keepdim=True)

    def loss(self, aims: Tensor) -> Tensor:
        """Returns the (B,) loss for (B, 4) aims, as in `Batch.aims`."""
        known, visible = ~aims.isnan().any(dim=1), (aims[:, :2].abs() < 1).all(dim=1)
        points, carrying, angle = torch.where(visible[:, None], aims, 0).split([2, 1, 1], dim=1)
        kinds = torch.cat([1 - carrying, carrying], dim=1) * visible[:, None]

        # A Gaussian with a std of half a patch, whose mean is the point wherever that falls.
        squares = (self.centres - points[:, None]).square().sum(dim=2) * self.centres.shape[1]
        where = -((-squares / 2).softmax(dim=1)[:, None] * self.log_heat).sum(dim=2)
        turns = torch.cat([fold * angle for fold in _FOLDS], dim=1)
        wanted = torch.stack([turns.cos(), turns.sin()], dim=1)[:, None]
        how_turned = (self.bearings - wanted).square().sum(dim=(2, 3))
        whether = nn.functional.binary_cross_entropy_with_logits(
            self.view_logits.float(), kinds, reduction="none"
        )
        losses: Tensor = (where + how_turned) * kinds + whether * known[:, None]
        return _LOSS_WEIGHT * losses.sum(dim=1)


class Aim(nn.Module):
    """A detector, which learns from points that were tracked back from each grasp.

    Actions alone do not teach a network which of many things matters: fifty demonstrations are
    more easily told apart by their clutter. So the policy is told only the target's position
    and angle.

    Attributes:
        camera: The wrist camera. Until `learn` finds one, it is None and this module is unused.
    """

    centres: Tensor
    folds: Tensor

    def __init__(self, spec: Spec, image_size: int, words: int, width: int) -> None:
        super().__init__()
        self.camera: str | None = None
        self._cameras, self._side = spec.camera_names, image_size // PATCH
        self.fine = nn.Conv2d(3, _FINE_CHANNELS, PATCH // 2, stride=PATCH // 2)
        self.encoder = KeypointEncoder(image_size, _CHANNELS, _KINDS, words, depth=_DEPTH)
        self.encoder.patches = nn.Conv2d(_FINE_CHANNELS, _CHANNELS, 3, stride=2, padding=1)
        self.bearing = nn.Linear(_CHANNELS, 2 * len(_FOLDS))
        self.judge = nn.Linear(_KINDS * (1 + _CHANNELS) + len(spec.joints) + words, _JUDGE_WIDTH)
        self.verdict = nn.Linear(_JUDGE_WIDTH, _KINDS)
        # Untrained, it sees nothing. So an expert from before there was a camera acts as it did.
        nn.init.zeros_(self.verdict.weight)
        nn.init.constant_(self.verdict.bias, -0.1)
        self.embed = nn.Linear(_KINDS * (3 + 2 * len(_FOLDS)), width, bias=False)
        self.register_buffer("centres", cell_centres(self._side), persistent=False)
        self.register_buffer("folds", torch.tensor(_FOLDS).float(), persistent=False)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([name == self.camera for name in self._cameras])

    def set_extra_state(self, state: Tensor) -> None:
        self.camera = self._cameras[int(state.byte().argmax())] if state.any() else None

    def forward(
        self, images: Tensor, words: Tensor, pose: Tensor, shift: Tensor | None, warps: bool
    ) -> Detection:
        """Takes uint8 (B, S, S, 3) images. `shift` is as in `Batch.shifts`."""
        logs = images.float().add_(8).log_().permute(0, 3, 1, 2)
        logs = logs - logs.mean(dim=(2, 3), keepdim=True)  # So the room's light cancels.
        warp = Warp.random(len(logs), logs.device) if warps else None
        features = self._features(warp.images(logs) if warp else logs, words)
        # A grasp needs the place to a pixel, so all that augmentation has moved is moved back.
        centres = warp.points(self.centres) if warp else self.centres[None]
        if shift is not None:
            centres = centres + shift[:, None]

        heat = SHARPNESS * self.encoder.heat(features).flatten(2).contiguous().float()
        peaks, best = heat.max(dim=2)
        apart = (self.centres - self.centres[best][:, :, None]) * self._side / 2
        weights = (heat - apart.square().sum(dim=3) / (2 * _WINDOW**2)).softmax(dim=2)
        points = (weights[..., None] * centres[:, None]).sum(dim=2)
        looks = weights @ features.flatten(2).mT
        bearings = self.bearing(looks).unflatten(2, (2, -1))
        if warp:
            bearings = warp.bearings(bearings, self.folds)

        evidence = torch.cat([peaks / (2 * SHARPNESS), looks.flatten(1), pose, words], dim=1)
        logits = self.verdict(self.judge(evidence).relu())
        found = [2 * points, torch.ones_like(points[..., :1]), bearings.flatten(2).detach()]
        embedding = self.embed((torch.cat(found, dim=2) * (logits > 0)[..., None]).flatten(1))
        return Detection(embedding, logits, heat.log_softmax(dim=2), centres, bearings)

    def _features(self, logs: Tensor, words: Tensor) -> Tensor:
        """Patches of half the usual size come first, which keeps small things' texture."""
        fine = nn.functional.conv2d(logs, 3 * self.fine.weight, self.fine.bias, self.fine.stride)
        patches = self.encoder.patches(fine.relu_())
        return self.encoder.mixed(patches[:, :, : self._side, : self._side], words)
