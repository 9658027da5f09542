"""SmolVLA's forward pass, cut into stages so that the frozen ones can be computed once.

    pixels -> vision tokens -> (with words) keys and values -> (with the state) actions' velocity

Image and language tokens attend to neither the state nor the actions, so the cuts are exact. The
layers are LeRobot's own modules; only the order in which they are called is ours.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_ROPE_WAVELENGTH = 10_000
"""LeRobot uses this whatever the backbone's config says."""


@dataclass(frozen=True)
class Prefix:
    """What the action expert attends to."""

    memory: Tensor
    """(B, tokens, layers, 2, heads, head size): each layer's keys, rotated, and its values."""
    mask: Tensor
    """(B, tokens): false for padding."""


class Stages:
    """Runs parts of a LeRobot `SmolVLAPolicy`."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._model = policy, policy.model
        both = self._model.vlm_with_expert
        self._layers, self._expert_layers = both.get_model_layers(
            [both.get_vlm_model().text_model, both.lm_expert]
        )
        self._head_size = both.config.text_config.head_dim
        self.memory_shape = (len(self._layers), 2, both.num_key_value_heads, self._head_size)
        every = both.self_attn_every_n_layers
        self._crosses = [
            "cross" in both.attention_mode and not (every > 0 and index % every == 0)
            for index in range(len(self._layers))
        ]

    def vision(self, inputs: dict[str, Any]) -> Tensor:
        """Returns the (B, tokens, width) embeddings of the cameras that are present."""
        both, count = self._model.vlm_with_expert, len(inputs["observation.state"])
        present = sum(key in inputs for key in self._policy.config.image_features)
        cameras = self._policy.prepare_images(inputs)[0][:present]  # The rest are masked out.
        if count == 1 and len({images.shape for images in cameras}) == 1:
            # For one robot, reading the weights is much of the work, so all cameras share a pass.
            embedded = list(both.embed_image(torch.cat(cameras)).split(1))
        else:
            embedded = [both.embed_image(images) for images in cameras]
        parts = []
        for tokens in embedded:
            parts.append(tokens * tokens.shape[-1] ** 0.5)
            if self._model.add_image_special_tokens:
                marks = self._model.global_image_start_token, self._model.image_end_token
                before, after = (both.embed_language_tokens(m.to(tokens.device)) for m in marks)
                parts[-1:] = before.expand(count, -1, -1), parts[-1], after.expand(count, -1, -1)
        return torch.cat(parts, dim=1)

    def with_words(self, vision: Tensor, inputs: dict[str, Any]) -> Prefix:
        said = inputs["observation.language.attention_mask"]
        kept = said.any(dim=0)
        numbers = inputs["observation.language.tokens"][:, kept]
        words = self._model.vlm_with_expert.embed_language_tokens(numbers)
        tokens = torch.cat([vision, words * words.shape[-1] ** 0.5], dim=1)
        return self._prefix(tokens, torch.cat([said.new_ones(vision.shape[:2]), said[:, kept]], 1))

    def with_state(self, prefix: Prefix, inputs: dict[str, Any]) -> Prefix:
        token = self._model.state_proj(self._policy.prepare_state(inputs))[:, None]
        return self._prefix(token, prefix.mask.new_ones(len(token), 1), prefix)

    def context(self, prefix: Prefix) -> list[tuple[Tensor, Tensor]]:
        """Returns each layer's keys and values as the expert sees them, whatever the noise."""
        context = []
        for index, memory in enumerate(prefix.memory.unbind(2)):
            keys, values = memory.unbind(2)
            if self._crosses[index] and (layer := self._expert_layers[index]) is not None:
                keys = self._heads(layer.self_attn.k_proj(keys.flatten(2)))
                values = self._heads(layer.self_attn.v_proj(values.flatten(2)))
            context.append((keys, values))
        return context

    def expert(
        self, context: list[tuple[Tensor, Tensor]], mask: Tensor, noisy: Tensor, time: Tensor
    ) -> Tensor:
        """Maps (B, draws, H, A) noisy chunks at (B, draws) flow times to (B, draws, H, width).

        A sample's draws are laid end to end as one sequence, so they share its prefix uncopied.
        """
        count, draws, horizon = noisy.shape[:3]
        hidden = self._model.embed_suffix(noisy.flatten(0, 1), time.flatten())[0]
        hidden = hidden.reshape(count, draws * horizon, -1)
        places = torch.arange(draws * horizon, device=noisy.device)
        steps, chunks = places % horizon, places // horizon
        own = (chunks[:, None] == chunks) & (steps[:, None] >= steps)
        both = torch.cat([mask[:, None].expand(-1, len(own), -1), own.expand(count, -1, -1)], dim=2)
        from_zero = self._turn(steps[None])
        after_prefix = self._turn(mask.sum(dim=1, keepdim=True) + steps)

        for layer, crosses, (keys, values) in zip(
            self._expert_layers, self._crosses, context, strict=True
        ):
            if layer is None:
                continue
            normed, attention = layer.input_layernorm(hidden), layer.self_attn
            queries = self._heads(attention.q_proj(normed))
            if crosses:
                mixed = _attend(_rotate(queries, from_zero), keys, values, mask[:, None])
            else:
                own_keys = _rotate(self._heads(attention.k_proj(normed)), after_prefix)
                keys = torch.cat([keys, own_keys], dim=1)
                values = torch.cat([values, self._heads(attention.v_proj(normed))], dim=1)
                mixed = _attend(_rotate(queries, after_prefix), keys, values, both)
            hidden = _finish(layer, hidden, mixed)
        output: Tensor = self._model.vlm_with_expert.lm_expert.norm(hidden)
        return output.view(count, draws, horizon, -1)

    def _prefix(self, tokens: Tensor, mask: Tensor, earlier: Prefix | None = None) -> Prefix:
        """Takes tokens through the language model. They attend to each other and to `earlier`."""
        count = tokens.shape[1]
        if earlier is not None:
            mask = torch.cat([earlier.mask, mask], dim=1)
        turn = self._turn(mask.cumsum(dim=1)[:, -count:] - 1)
        hidden, memories = tokens, []
        for index, layer in enumerate(self._layers):
            normed, attention = layer.input_layernorm(hidden), layer.self_attn
            keys = _rotate(self._heads(attention.k_proj(normed)), turn)
            values = self._heads(attention.v_proj(normed))
            memory = torch.stack([keys, values], dim=2)
            if earlier is not None:
                memory = torch.cat([earlier.memory[:, :, index], memory], dim=1)
            memories.append(memory)
            if index < len(self._layers) - 1:  # Nothing reads the last layer's output.
                queries = _rotate(self._heads(attention.q_proj(normed)), turn)
                hidden = _finish(
                    layer, hidden, _attend(queries, memory[:, :, 0], memory[:, :, 1], mask[:, None])
                )
        return Prefix(torch.stack(memories, dim=2), mask)

    def _heads(self, values: Tensor) -> Tensor:
        return values.view(*values.shape[:2], -1, self._head_size)

    def _turn(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the cosines and signed sines of the rotary embedding at (B, tokens) positions."""
        pairs = torch.arange(self._head_size // 2, dtype=torch.float32, device=positions.device)
        angles = positions[..., None, None] / _ROPE_WAVELENGTH ** (2 / self._head_size * pairs)
        cosines, sines = angles.cos(), angles.sin()
        return torch.cat([cosines, cosines], dim=-1), torch.cat([-sines, sines], dim=-1)


def _rotate(heads: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
    swapped = heads.roll(heads.shape[-1] // 2, dims=-1)
    return torch.addcmul(heads * turn[0], swapped, turn[1]).to(heads.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Takes (B, tokens, heads, size) and a (B, queries or 1, keys) mask.

    Query heads that share a key head are stacked as more queries, so keys are never repeated.
    """
    count, length, heads, size = queries.shape
    shared = keys.shape[2]
    queries = queries.view(count, length, shared, -1, size).transpose(1, 2).flatten(2, 3)
    if mask.shape[1] > 1:
        mask = mask.repeat_interleave(heads // shared, dim=1)
    mixed = nn.functional.scaled_dot_product_attention(
        queries, keys.transpose(1, 2), values.transpose(1, 2), mask[:, None]
    )
    mixed = mixed.reshape(count, shared, length, -1).transpose(1, 2)
    return mixed.reshape(count, length, heads * size)


def _finish(layer: Any, hidden: Tensor, mixed: Tensor) -> Tensor:
    hidden = hidden + layer.self_attn.o_proj(mixed)
    output: Tensor = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    return output
