"""One training step and one inference, beside LeRobot's own on a copy of the same model."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from harness import Journal, Row
from robot_cl import workflows
from vla_parts.common import CAMERAS, TASKS, device_name, seconds_a_step, training

SHIPPED = [
    "policy.type=smolvla",
    "+policy.config.load_vlm_weights=true",
    "+policy.config.max_state_dim=32",
    "+policy.config.max_action_dim=32",
    "train.batch_size=4",
    "train.max_frames=4",
    "train.precision=fp32",
]
"""LeRobot's default SmolVLA, which has smolvla_base's shape. Its expert's weights are new."""
ONLY_VISION = "train.cache_gb=0.01"
"""Leaves no room for keys and values, as the default budget does with 50 real demonstrations."""


def run(seed: int, journal: Journal) -> Row:
    workspace = journal.folder / "workspace"
    common: dict[str, Any] = {"workspace": workspace, "seed": seed, "overrides": CAMERAS}
    journal.once("record", lambda: len(workflows.record(TASKS[0], episodes=15, **common).episodes))
    torch.manual_seed(seed)
    warnings.filterwarnings("ignore", "The value of the smallest subnormal")
    torch.set_flush_denormal(True)  # As `learn` does. Both sides get it.
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # A GPU's steps are too short to time so few.
    warm_up, ours, theirs = (3, 20, 20) if device.type == "cuda" else (1, 4, 2)
    return {
        "device": device_name(device),
        "threads": torch.get_num_threads(),
        # SOAP refreshes its bases every 20 steps, and more often in its first 10.
        "preset": _compare(workspace, "smolvla_cpu", [], device, 128, 10, 60, max(theirs, 3)),
        "shipped": _compare(
            workspace, "lerobot", [*SHIPPED, ONLY_VISION], device, 4, warm_up, ours, theirs
        ),
    }


def _compare(
    workspace: Path,
    name: str,
    overrides: Sequence[str],
    device: torch.device,
    batch_size: int,
    warm_up: int,
    ours: int,
    theirs: int,
) -> Row:
    """Our step includes reading its batch from disk. LeRobot's batch is ready in memory."""
    with training(workspace, name, overrides, device=device.type) as (policy, feed, trainer):
        assert feed.encodings is not None
        rng = np.random.default_rng(0)
        rows = rng.integers(len(feed.view), size=batch_size)
        stock, pixels = copy.deepcopy(policy.model), feed.view.batch(rows, device)
        inputs = policy._inputs(pixels)

        loss = policy.loss(feed.batch(rows, device, rng), 0).mean()
        torch.manual_seed(0)
        wanted, _ = stock.forward(inputs)
        found, expected = _gradient(loss, policy.model), _gradient(wanted, stock)
        row = {
            "batch_size": batch_size,
            "stage": feed.encodings.stage,
            "loss_error": abs(loss.item() / wanted.item() - 1),
            "gradient_error": float((found - expected).norm() / expected.norm()),
            "ours_s": seconds_a_step(trainer.step, warm_up, ours),
            # The pass above has warmed it up, but for its optimiser's first allocation.
            "lerobot_s": seconds_a_step(_lerobot_step(stock, inputs, device), 1, theirs),
        }
        one = feed.view.batch(rows[:1], device)
        policy.train(False)
        row["infer_ours_s"] = seconds_a_step(lambda _: policy.predict(one), 1, ours // 2)
        row["infer_lerobot_s"] = seconds_a_step(
            lambda _: stock.predict_action_chunk(policy._inputs(one, False)), 1, ours // 2
        )
    if ONLY_VISION in overrides:
        with training(workspace, name, SHIPPED, policy, device.type) as (_, feed, trainer):
            assert feed.encodings is not None
            assert (row["stage"], feed.encodings.stage) == ("vision", "keys")
            row["keys_ours_s"] = seconds_a_step(trainer.step, warm_up, ours)
            row["keys_lerobot_s"] = row["lerobot_s"]
    return row


def _gradient(loss: torch.Tensor, model: torch.nn.Module) -> torch.Tensor:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    parts = torch.autograd.grad(loss, trained, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts]).double()


def _lerobot_step(policy: Any, inputs: dict[str, Any], device: torch.device) -> Any:
    from accelerate import Accelerator
    from lerobot.scripts.lerobot_train import update_policy
    from lerobot.utils.logging_utils import AverageMeter, MetricsTracker

    preset = policy.config.get_optimizer_preset()
    accelerator = Accelerator(cpu=device.type == "cpu")
    optimizer = preset.build(policy.get_optim_params())
    names = "loss", "grad_norm", "lr", "update_s", "gpu_mem_gb"
    meters = {name: AverageMeter(name) for name in names}
    tracker = MetricsTracker(1, 1, 1, meters)
    return lambda _: update_policy(
        tracker, policy, inputs, optimizer, preset.grad_clip_norm, accelerator
    )


def figures(rows: Sequence[Row]) -> dict[str, float]:
    def ratio(model: str, kind: str = "") -> float:
        ratios = (row[model][f"{kind}lerobot_s"] / row[model][f"{kind}ours_s"] for row in rows)
        return float(median(ratios))

    both = [row[model] for row in rows for model in ("preset", "shipped")]
    return {
        "step_vs_lerobot": ratio("preset"),
        "step_vs_lerobot_stock": ratio("shipped"),
        "step_vs_lerobot_stock_keys": ratio("shipped", "keys_"),
        "loss_error": max(each["loss_error"] for each in both),
        "gradient_error": max(each["gradient_error"] for each in both),
        "infer_vs_lerobot": ratio("preset", "infer_"),
        "infer_vs_lerobot_stock": ratio("shipped", "infer_"),
    }
