"""SmolVLA's loss and sampling, through stages that can be cached."""

from typing import Any

import torch
from torch import Tensor, nn

from robot_cl.core import Encoding
from robot_cl_policies.lerobot.guidance import Guide
from robot_cl_policies.lerobot.passes import Inputs, Pass, Stock
from robot_cl_policies.lerobot.smolvla_stages import Prefix, Stages


class StagedSmolVLA(Stock):
    """Gives LeRobot's own loss and actions for the same noise. Its stages are:

    - `prefix`: every layer's keys and values for images, words and state;
    - `keys`: those for images and words, when the state's projection is being trained;
    - `vision`: the images' tokens, which serve every instruction.
    """

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._model, self._stages = policy.model, Stages(policy)

    def stages(self) -> dict[str, list[nn.Module]]:
        vlm = self._model.vlm_with_expert.get_vlm_model()
        vision = [vlm.vision_model, vlm.connector, vlm.text_model.get_input_embeddings()]
        keys = [*vision, vlm.text_model.layers]
        return {"prefix": [*keys, self._model.state_proj], "keys": keys, "vision": vision}

    def encode(
        self, stage: str, inputs: Inputs, earlier: Encoding[Tensor] | None
    ) -> Encoding[Tensor]:
        vision = self._stages.vision(inputs) if earlier is None else earlier.tokens
        if stage == "vision":
            return Encoding(stage, vision, vision.new_ones(vision.shape[:2], dtype=torch.bool))
        prefix = self._stages.with_words(vision, inputs)
        if stage == "prefix":
            prefix = self._stages.with_state(prefix, inputs)
        return Encoding(stage, prefix.memory.flatten(2), prefix.mask)

    def run(self, inputs: Inputs, encoding: Encoding[Tensor] | None, draws: int) -> Pass:
        actions = self._policy.prepare_action(inputs)[:, None]
        count, _, horizon, width = actions.shape
        noise = self._model.sample_noise((count, draws, horizon, width), actions.device)
        time = self._model.sample_time(count * draws, actions.device).view(count, draws)
        noisy = time[..., None, None] * noise + (1 - time[..., None, None]) * actions

        prefix = self._prefix(inputs, encoding)
        trunk = self._stages.expert(self._stages.context(prefix), prefix.mask, noisy, time)
        real = inputs["action"].shape[-1]
        velocity = self._model.action_out_proj(trunk).float()[..., :real]
        errors = (velocity - (noise - actions)[..., :real]).square().mean(dim=(1, 3))
        valid = ~inputs["action_is_pad"]
        # LeRobot weighs every real action alike, however short its chunk.
        loss = (errors * valid).sum(dim=1) / (valid.sum().clamp(min=1) / count)
        return Pass(loss, velocity.flatten(1, 2), trunk.flatten(1, 2))

    def predict(
        self, inputs: Inputs, encoding: Encoding[Tensor] | None, guide: Guide | None
    ) -> Tensor:
        config, prefix = self._policy.config, self._prefix(inputs, encoding)
        count, device = len(prefix.mask), prefix.mask.device
        noisy = self._model.sample_noise(
            (count, 1, config.chunk_size, config.max_action_dim), device
        )
        context = self._stages.context(prefix)  # LeRobot projects this again in every step.
        for step in range(config.num_steps):
            time = 1 - step / config.num_steps
            times = torch.full((count, 1), time, device=device)
            trunk = self._stages.expert(context, prefix.mask, noisy, times)
            velocity = self._model.action_out_proj(trunk)
            if guide is not None:
                velocity = guide.steer(noisy[:, 0], velocity[:, 0], time)[:, None]
            noisy = noisy - velocity / config.num_steps
        actions: Tensor = noisy[:, 0, :, : config.action_feature.shape[0]]
        return actions

    def _prefix(self, inputs: Inputs, encoding: Encoding[Tensor] | None) -> Prefix:
        if encoding is None or encoding.stage == "vision":
            encoding = self.encode("keys", inputs, encoding)
        prefix = Prefix(encoding.tokens.unflatten(2, self._stages.memory_shape), encoding.mask)
        return prefix if encoding.stage == "prefix" else self._stages.with_state(prefix, inputs)
