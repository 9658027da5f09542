"""Detects the hand's target in a wrist camera."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from robot_cl.core import Spec
from robot_cl_policies.close_up import FOLDS, CloseUp
from robot_cl_policies.keypoints import PATCH, SHARPNESS, KeypointEncoder
from robot_cl_policies.warp import Warp, cell_centres, mixed, relit, sampled

_KINDS = 2
"""One heat map is for what to grasp, and one for where to bring it."""
_FINE_CHANNELS, _CHANNELS, _DEPTH, _JUDGE_WIDTH = 16, 48, 3, 32
_WINDOW = 1.4
"""In patches. A heat map is averaged only this near its peak, never between two likely things."""
_CROP_NOISE, _POINT_NOISE = 0.08, 0.02
"""The standard deviations that training adds to a label, where an image is 2 wide."""
_LOSS_WEIGHT, _POINT_WEIGHT = 0.1, 12


class Detection(NamedTuple):
    embedding: Tensor
    """(B, width), and zero where nothing is in view."""
    in_view: Tensor
    """(B, 1)."""
    loss: Tensor | None = None
    """(B,), if there were labels."""


class _Found(NamedTuple):
    heat: Tensor
    """(B, kinds, patches)."""
    logits: Tensor
    """(B, kinds), for being both in view and what the hand is going to."""
    kinds: Tensor
    """(B, kinds): 1 for the likeliest kind."""
    points: Tensor
    """(B, 2): roughly where that is."""
    condition: Tensor
    """What the close-up is to look for."""


class _Labels(NamedTuple):
    known: Tensor
    """(B,)."""
    kinds: Tensor
    """(B, kinds): 1 for the kind of the target, if that is in view."""
    points: Tensor
    """(B, 2)."""
    bearings: Tensor
    """(B, 2, folds), as `CloseUp` gives them."""

    @classmethod
    def of(cls, aims: Tensor) -> Self:
        known, visible = ~aims.isnan().any(dim=1), (aims[:, :2].abs() < 1).all(dim=1, keepdim=True)
        points, carrying, angle = torch.where(visible, aims, 0).split([2, 1, 1], dim=1)
        kinds = torch.cat([1 - carrying, carrying], dim=1) * visible
        turns = torch.cat([fold * angle for fold in FOLDS], dim=1)
        return cls(known, kinds, points, torch.stack([turns.cos(), turns.sin()], dim=1))

    def search_loss(self, centres: Tensor, heat: Tensor, logits: Tensor) -> Tensor:
        # A Gaussian with a std of half a patch, whose mean is the point wherever that falls.
        squares = (centres - self.points[:, None]).square().sum(dim=2) * centres.shape[1]
        where = -((-squares / 2).softmax(dim=1)[:, None] * heat.log_softmax(dim=2)).sum(dim=2)
        whether = nn.functional.binary_cross_entropy_with_logits(
            logits.float(), self.kinds, reduction="none"
        )
        return (where * self.kinds + whether * self.known[:, None]).sum(dim=1)

    def close_up_loss(self, points: Tensor, bearings: Tensor) -> Tensor:
        distances: Tensor = (points - self.points).norm(dim=1)
        return _POINT_WEIGHT * distances + (bearings - self.bearings).square().sum(dim=(1, 2))


class Aim(nn.Module):
    """A detector, which learns from points that were tracked back from each grasp.

    Actions alone do not teach a network which of many things matters: fifty demonstrations are
    more easily told apart by their clutter. So the policy is told only the target's position
    and angle. Heat maps of the whole image find the target, and a close-up then measures it.

    Attributes:
        camera: The wrist camera. Until `learn` finds one, it is None and this module is unused.
    """

    centres: Tensor
    pixels: Tensor

    def __init__(self, spec: Spec, image_size: int, words: int, width: int) -> None:
        super().__init__()
        self.camera: str | None = None
        self._cameras, self._side = spec.camera_names, image_size // PATCH
        self.fine = nn.Conv2d(3, _FINE_CHANNELS, 4, stride=2, padding=1)
        self.encoder = KeypointEncoder(image_size, _CHANNELS, _KINDS, words, depth=_DEPTH)
        self.encoder.patches = nn.Conv2d(_FINE_CHANNELS, _CHANNELS, 3, padding=1)
        self.close_up = CloseUp(words + _KINDS)
        self.judge = nn.Linear(_KINDS * (1 + _CHANNELS) + len(spec.joints) + words, _JUDGE_WIDTH)
        self.verdict = nn.Linear(_JUDGE_WIDTH, _KINDS)
        # Untrained, it detects nothing, so an expert trained without it keeps its actions.
        nn.init.zeros_(self.verdict.weight)
        nn.init.constant_(self.verdict.bias, -0.1)
        self.embed = nn.Linear(_KINDS * (3 + 2 * len(FOLDS)), width, bias=False)
        self.register_buffer("centres", cell_centres(self._side), persistent=False)
        self.register_buffer("pixels", cell_centres(image_size), persistent=False)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([name == self.camera for name in self._cameras])

    def set_extra_state(self, state: Tensor) -> None:
        self.camera = self._cameras[int(state.byte().argmax())] if state.any() else None

    def forward(
        self, images: Tensor, words: Tensor, pose: Tensor, shift: Tensor | None, aims: Tensor | None
    ) -> Detection:
        """Takes uint8 (B, S, S, 3) images. `shift` and `aims` are as in a `Batch`.

        All positions are those in the image before `shift`, as a grasp needs them to a pixel.
        """
        logs = images.float().add_(8).log_().permute(0, 3, 1, 2)
        logs = logs - logs.mean(dim=(2, 3), keepdim=True)  # So the room's light cancels.
        shift = logs.new_zeros(1, 2) if shift is None else shift
        if aims is not None:
            return self._supervised(logs, words, pose, shift, _Labels.of(aims))
        found = self._search(logs, self.centres + shift[:, None], words, pose)
        offsets, bearings = self.close_up(logs, found.points - shift, found.condition, False)
        return self._detection(found, found.points + offsets, bearings)

    def _supervised(
        self, logs: Tensor, words: Tensor, pose: Tensor, shift: Tensor, labels: _Labels
    ) -> Detection:
        """Adds the loss. Training also varies the images, and guides the close-up by the labels."""
        seen, centres = logs, self.centres
        if self.training:
            seen, centres = self._augmented(logs, labels, shift)
        centres = centres + shift[:, None]
        found = self._search(seen, centres, words, pose)
        # A label is of use below only if it is of the kind that was chosen.
        agrees, rough = (found.kinds * labels.kinds).any(dim=1, keepdim=True), found.points
        if self.training:
            rough = torch.where(agrees, _noisy(labels.points, _CROP_NOISE), rough)
        around = rough.detach() - shift
        offsets, bearings = self.close_up(logs, around, found.condition, self.training)
        points = rough + offsets
        loss = labels.search_loss(centres, found.heat, found.logits)
        loss = loss + agrees[:, 0] * labels.close_up_loss(points, bearings)
        if self.training:
            # A policy that learned to grasp from the noisy estimates in warped images would steer
            # too weakly. But it must learn to doubt a destination, as the held object is easily
            # taken for one.
            grasps = agrees & (found.kinds[:, :1] > 0)
            points = torch.where(grasps, _noisy(labels.points, _POINT_NOISE), points)
        return self._detection(found, points, bearings)._replace(loss=_LOSS_WEIGHT * loss)

    def _augmented(self, logs: Tensor, labels: _Labels, shift: Tensor) -> tuple[Tensor, Tensor]:
        """Returns varied images, and (B, patches, 2) points of `logs` that their patches show."""
        warp = Warp.random(len(logs), logs.device)
        warped = relit(sampled(logs, warp.points(self.pixels), logs.shape[2]))
        targets = torch.where(labels.kinds.any(dim=1)[:, None], labels.points - shift, torch.inf)
        return mixed(warped, warp, targets, labels.known), warp.points(self.centres)

    def _search(self, logs: Tensor, centres: Tensor, words: Tensor, pose: Tensor) -> _Found:
        """Looks for each kind of target in images whose patches lie at (B, patches, 2) centres."""
        features = self._features(logs, words)
        heat = SHARPNESS * self.encoder.heat(features).flatten(2).contiguous().float()
        peaks, best = heat.max(dim=2)
        apart = (self.centres - self.centres[best][:, :, None]) * self._side / 2
        weights = (heat - apart.square().sum(dim=3) / (2 * _WINDOW**2)).softmax(dim=2)
        looks = weights @ features.flatten(2).mT
        evidence = torch.cat([peaks / (2 * SHARPNESS), looks.flatten(1), pose, words], dim=1)
        logits = self.verdict(self.judge(evidence).relu())
        kinds = (logits.argmax(dim=1)[:, None] == torch.arange(_KINDS, device=logs.device)).float()
        points = ((kinds[..., None] * weights).sum(dim=1)[..., None] * centres).sum(dim=1)
        return _Found(heat, logits, kinds, points, torch.cat([words, kinds], dim=1))

    def _detection(self, found: _Found, points: Tensor, bearings: Tensor) -> Detection:
        in_view = found.logits.amax(dim=1, keepdim=True) > 0
        parts = [2 * points, torch.ones_like(points[:, :1]), bearings.flatten(1).detach()]
        by_kind = (found.kinds * in_view)[..., None] * torch.cat(parts, dim=1)[:, None]
        return Detection(self.embed(by_kind.flatten(1)), in_view)

    def _features(self, logs: Tensor, words: Tensor) -> Tensor:
        """Pooling small filters by their maximum lets it tell things apart by their texture."""
        fine = nn.functional.conv2d(logs, 3 * self.fine.weight, self.fine.bias, stride=2, padding=1)
        patches = self.encoder.patches(nn.functional.max_pool2d(fine, 2).relu_())
        return self.encoder.mixed(nn.functional.max_pool2d(patches, 2), words)


def _noisy(points: Tensor, std: float) -> Tensor:
    return points + std * torch.randn_like(points)
