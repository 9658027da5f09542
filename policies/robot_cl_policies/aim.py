"""Detects the hand's target in a wrist camera."""

import functools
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
    loss: Tensor | None
    """(B,), if there were labels."""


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
        # Untrained, it sees nothing. So an expert from before there was a camera acts as it did.
        nn.init.zeros_(self.verdict.weight)
        nn.init.constant_(self.verdict.bias, -0.1)
        self.embed = nn.Linear(_KINDS * (3 + 2 * len(FOLDS)), width, bias=False)
        self.register_buffer("centres", cell_centres(self._side), persistent=False)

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
        labels = None if aims is None else _Labels.of(aims)
        augments = self.training and labels is not None

        seen, centres = logs, self.centres[None]
        if labels is not None and augments:
            seen, centres = self._augmented(logs, labels, shift)
        centres = centres + shift[:, None]
        heat, weights, logits = self._search(seen, words, pose)
        best, chosen = logits.max(dim=1, keepdim=True)
        kinds = (chosen == torch.arange(_KINDS, device=chosen.device)).float()
        rough = ((kinds[..., None] * weights).sum(dim=1)[..., None] * centres).sum(dim=1)

        # A label is of use below only if it is of the kind that was chosen.
        agrees = (kinds * (0 if labels is None else labels.kinds)).any(dim=1, keepdim=True)
        if labels is not None and augments:
            rough = torch.where(agrees, _noisy(labels.points, _CROP_NOISE), rough)
        condition = torch.cat([words, kinds], dim=1)
        offsets, bearings = self.close_up(logs, rough.detach() - shift, condition, augments)
        points, loss = rough + offsets, None
        if labels is not None:
            loss = labels.search_loss(centres, heat, logits)
            loss = _LOSS_WEIGHT * (loss + agrees[:, 0] * labels.close_up_loss(points, bearings))
            if augments:
                # A policy that learned to grasp from the noisy estimates in warped images would
                # steer too weakly. But it must learn to doubt a destination, as the held object
                # is easily taken for one.
                grasps = agrees & (chosen == 0)
                points = torch.where(grasps, _noisy(labels.points, _POINT_NOISE), points)
        return Detection(self._embedded(points, bearings, kinds * (best > 0)), best > 0, loss)

    def _augmented(self, logs: Tensor, labels: _Labels, shift: Tensor) -> tuple[Tensor, Tensor]:
        """Returns varied images, and (B, patches, 2) points of `logs` that their patches show."""
        warp, side = Warp.random(len(logs), logs.device), logs.shape[2]
        warped = relit(sampled(logs, warp.points(cell_centres(side).to(logs)), side))
        targets = torch.where(labels.kinds.any(dim=1)[:, None], labels.points - shift, torch.inf)
        # An image with an unknown target stays whole, as the policy acts on what is found in it.
        seen = torch.where(labels.known[:, None, None, None], mixed(warped, warp, targets), warped)
        return seen, warp.points(self.centres)

    def _search(self, logs: Tensor, words: Tensor, pose: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Looks for each kind of target in the whole image.

        Returns:
            (B, kinds, patches) heat maps, the weights of the patches around their peaks, and
            (B, kinds) logits for being both in view and what the hand is going to.
        """
        features = self._features(logs, words)
        heat = SHARPNESS * self.encoder.heat(features).flatten(2).contiguous().float()
        peaks, best = heat.max(dim=2)
        apart = (self.centres - self.centres[best][:, :, None]) * self._side / 2
        weights = (heat - apart.square().sum(dim=3) / (2 * _WINDOW**2)).softmax(dim=2)
        looks = weights @ features.flatten(2).mT
        evidence = torch.cat([peaks / (2 * SHARPNESS), looks.flatten(1), pose, words], dim=1)
        return heat, weights, self.verdict(self.judge(evidence).relu())

    def _embedded(self, points: Tensor, bearings: Tensor, kinds: Tensor) -> Tensor:
        parts = [2 * points, torch.ones_like(points[:, :1]), bearings.flatten(1).detach()]
        embedding: Tensor = self.embed((kinds[..., None] * torch.cat(parts, 1)[:, None]).flatten(1))
        return embedding

    def _features(self, logs: Tensor, words: Tensor) -> Tensor:
        """Pooling small filters by their maximum lets it tell things apart by their texture."""
        pooled = functools.partial(nn.functional.max_pool2d, kernel_size=2)
        fine = nn.functional.conv2d(logs, 3 * self.fine.weight, self.fine.bias, stride=2, padding=1)
        return self.encoder.mixed(pooled(self.encoder.patches(pooled(fine).relu_())), words)


def _noisy(points: Tensor, std: float) -> Tensor:
    return points + std * torch.randn_like(points)
