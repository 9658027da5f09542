"""Chooses which of a model's weights train, and how it saves memory meanwhile."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from robot_cl.core import InputError, unknown_name

_BACKBONE = re.compile(r"(^|\.)(backbone|vlm|paligemma)(\.|$)")
"""The pretrained vision or vision-language part. The rest is the action expert."""
_BLOCKS = (
    "EncoderLayer",
    "ACTDecoderLayer",
    "LlamaMLP",
    "BasicBlock",
    "Bottleneck",
    "ResidualBlock1d",
)


@contextlib.contextmanager
def tuned(policy: Any, tune: str | None, lora_rank: int) -> Iterator[set[str]]:
    """Yields the names, in the plain model, of the weights that will not change."""
    if tune not in (None, *(choices := ("expert", "lora", "full"))):
        raise unknown_name("tune", str(tune), choices)
    weights = dict(policy.named_parameters(remove_duplicate=False))
    before = {name: weight.requires_grad for name, weight in weights.items()}
    for name, weight in weights.items():
        if tune == "full":
            weight.requires_grad_(not name.endswith("lm_head.weight") or weight.requires_grad)
        elif tune is not None:
            weight.requires_grad_(tune == "expert" and before[name] and not _BACKBONE.search(name))
    frozen = {name for name, weight in weights.items() if not weight.requires_grad}
    adapted = None
    if tune == "lora":
        import peft

        targets = _lora_targets(policy)
        frozen -= {f"{target}.weight" for target in targets}
        config = peft.LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=targets)
        adapted = peft.LoraModel(policy, config, "default")
    try:
        yield frozen
    finally:
        if adapted is not None:
            adapted.merge_and_unload()
        for name, weight in policy.named_parameters():
            weight.requires_grad_(before[name])


@contextlib.contextmanager
def recomputing(policy: Any) -> Iterator[None]:
    """Has each block drop its activations, and compute them again for the backward pass."""
    if enable := getattr(getattr(policy, "model", None), "gradient_checkpointing_enable", None):
        enable()
    blocks = [
        module
        for module in policy.modules()
        if type(module).__name__.endswith(_BLOCKS)
        # A second pass would count each batch twice in its running statistics.
        and not any(isinstance(part, nn.BatchNorm2d) for part in module.modules())
    ]
    if not blocks and not enable:
        raise InputError(f"train.checkpointing is not available for {policy.config.type}.")
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _lora_targets(policy: Any) -> list[str]:
    """Returns LeRobot's own LoRA targets, or else every layer of the action expert."""
    pattern = (policy._get_default_peft_targets() or {}).get("target_modules")
    return [
        name
        for name, module in policy.named_modules()
        # Not subclasses: attention reads its output layer's weights without calling it.
        if type(module) in (nn.Linear, nn.Conv1d)
        and (re.fullmatch(pattern, name) if pattern else not _BACKBONE.search(name))
    ]
