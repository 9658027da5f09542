"""A reward model like VLAC that is small enough to train on one CPU core."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from robot_cl.core import Batch, Image, Spec
from robot_cl.core.settings import between, checked
from robot_cl_policies import language
from robot_cl_policies.backbone import Backbone
from robot_cl_policies.images import cropped, resized
from robot_cl_policies.keypoints import PATCH, KeypointEncoder
from robot_cl_policies.normalizer import Normalizer, spans

_LANGUAGE_SIZE = 32


@checked("critic")
class ProgressCritic(nn.Module):
    """Rates each observation by how much of the task is left, and compares two by the ratio.

    Progress from one to the other is then 0 for equal ones, changes sign when they are swapped,
    and adds up along an episode without drifting.

    Args:
        encoder: A pretrained vision model, as a Hub id or a folder, which stays frozen. None
            trains the small policy's kind of encoder.
        dropout: The dropout rate of the keypoints.
        joint_noise: Added to the joints in training, in standard deviations, if there are
            cameras. A failure often ends in the pose of a success, so it must learn to look.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        encoder: str | Backbone | None = None,
        image_size: Annotated[int, between(2 * PATCH, 1024)] = 64,
        crop: Annotated[float, between(0.1, 1)] = 1.0,
        channels: Annotated[int, between(1, 4096)] = 16,
        keypoints: Annotated[int, between(1, 4096)] = 8,
        width: Annotated[int, between(1, 4096)] = 64,
        dropout: Annotated[float, between(0, 0.9)] = 0.1,
        joint_noise: Annotated[float, between(0, 10)] = 1.0,
    ) -> None:
        super().__init__()
        self.spec = spec
        self._image_size, self._crop = image_size, crop
        self._dropout, self._joint_noise = dropout, joint_noise
        self.backbone = Backbone.published(encoder) if isinstance(encoder, str) else encoder
        self.language = nn.Linear(language.CODE_SIZE, _LANGUAGE_SIZE)
        shape = (channels, keypoints, _LANGUAGE_SIZE)
        self.encoders = nn.ModuleList(
            KeypointEncoder(image_size, *shape)
            if self.backbone is None
            else self.backbone.head(image_size, *shape)
            for _ in spec.cameras
        )
        inputs = 3 * keypoints * len(spec.cameras) + len(spec.joints) + _LANGUAGE_SIZE
        self.trunk = nn.Sequential(
            *(nn.Linear(inputs, width), nn.LayerNorm(width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU()),
            nn.Linear(width, 2),
        )
        self.joint_scale = Normalizer(len(spec.joints))

    @classmethod
    def restore(cls, spec: Spec, tensors: Mapping[str, Tensor], **settings: Any) -> Self:
        """Builds the model from its stored tensors, without downloading anything."""
        if settings.get("encoder"):
            settings["encoder"] = Backbone.described(tensors["backbone.description"])
        critic = cls(spec, **settings)
        critic.load_state_dict(tensors)
        return critic

    def resize(self, camera: str, images: Image) -> Image:
        return resized(cropped(images, self._crop), (self._image_size, self._image_size))

    def fit_normalization(self, joints: Tensor) -> None:
        self.joint_scale.fit(joints, 0.02 * spans(self.spec.joints))

    def embed(self, batch: Batch[Tensor]) -> Tensor:
        """Returns (B, 2) logits: of the fraction of the task that is done, and of success."""
        codes = torch.from_numpy(np.stack([language.encode(each) for each in batch.instructions]))
        words = self.language(codes.to(batch.joints.device))
        seen = []
        for name, encoder in zip(self.spec.camera_names, self.encoders, strict=True):
            images = batch.images[name]
            points = encoder(images if self.backbone is None else self.backbone(images), words)
            seen.append(nn.functional.dropout(points, self._dropout, self.training))
        joints = self.joint_scale(batch.joints)
        if self.training and seen:
            joints = joints + self._joint_noise * torch.randn_like(joints)
        logits: Tensor = self.trunk(torch.cat([*seen, joints, words], dim=1))
        return logits

    def progress(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the (B,) fraction of the remaining task that is done between two embeddings."""
        left = [nn.functional.logsigmoid(-embedded[:, 0]) for embedded in (first, second)]
        lost = left[1] - left[0]
        # Exact down to -1. Beyond that it is straight, or its gradient would explode.
        bent = lost.clamp(max=np.log(2))
        return 1 - bent.exp() * (1 + lost - bent)

    def done(self, embedded: Tensor) -> Tensor:
        return embedded[:, 1]
