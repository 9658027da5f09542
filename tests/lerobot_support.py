"""Checkpoints that LeRobot itself saves and loads, and small settings for its policies."""

import functools
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from robot_cl import workflows
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.loading import load_network
from robot_cl.workspace.versions import VersionStore
from support import stored

OLD, NEW = "red_to_yellow", "green_to_purple"
BACKBONE, RESNET = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "timm/resnet18.a1_in1k"
CPU = torch.device("cpu")
SMALL = {
    "smolvla": {
        "load_vlm_weights": True,
        "resize_imgs_with_padding": [64, 64],
        "num_vlm_layers": 3,
        "chunk_size": 6,
        "n_action_steps": 3,
        "num_steps": 3,
    },
    "act": {
        "dim_model": 32,
        "dim_feedforward": 32,
        "n_encoder_layers": 1,
        "n_vae_encoder_layers": 1,
        "chunk_size": 6,
        "n_action_steps": 3,
        "pretrained_backbone_weights": None,
    },
    "diffusion": {
        "down_dims": [16, 32],
        "horizon": 8,
        "n_action_steps": 4,
        "num_inference_steps": 3,
        "use_separate_rgb_encoder_per_camera": False,
        "pretrained_backbone_weights": None,
    },
}
SMALL["pi0"] = SMALL["pi05"] = {
    "chunk_size": 6,
    "n_action_steps": 6,
    "num_inference_steps": 2,
    "image_resolution": (28, 28),
}


@functools.cache
def downloaded(repo_id):
    """Tests are offline but for this, which leaves the model in the Hub's usual cache."""
    code = (
        "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], "
        "allow_patterns=['*.json', '*.txt', '*.safetensors'], ignore_patterns=['*/*']))"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "0"}
    done = subprocess.run([sys.executable, "-c", code, repo_id], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return Path(done.stdout.decode().strip())


def make_tiny_backbone(folder):
    """SmolVLM2's own classes and tokenizer, at a few units wide."""
    import transformers

    shutil.copytree(downloaded(BACKBONE), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    fields = json.loads((folder / "config.json").read_text())
    narrow = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}
    fields["vision_config"] |= narrow | {"num_hidden_layers": 2, "patch_size": 8}
    fields["text_config"] |= narrow | {"num_hidden_layers": 4, "num_key_value_heads": 2}
    fields["text_config"] |= {"head_dim": 8, "initializer_range": 0.2}
    (folder / "config.json").write_text(json.dumps(fields))
    torch.manual_seed(0)
    shape = transformers.AutoConfig.from_pretrained(folder)
    transformers.SmolVLMForConditionalGeneration(shape).save_pretrained(folder)
    return folder


def shrink_pi0(kind, monkeypatch):
    """LeRobot fixes these models' sizes in its code, and their tokenizer is gated."""
    from lerobot.processor import TokenizerProcessorStep

    module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
    build, open_tokenizer = (
        module.PaliGemmaForConditionalGenerationWithPiGemma,
        TokenizerProcessorStep.__post_init__,
    )

    def narrow(config):
        vision = config.vision_config
        vision.hidden_size = vision.intermediate_size = vision.projection_dim = 16
        vision.num_hidden_layers, vision.num_attention_heads, config.projection_dim = 1, 2, 16
        return build(config=config)

    def ungated(step):
        if str(step.tokenizer_name).startswith("google/"):
            step.tokenizer_name = str(downloaded(BACKBONE))
        open_tokenizer(step)

    monkeypatch.setattr(
        module, "get_gemma_config", lambda _: module.GemmaConfig(16, 2, 32, 8, 1, 8)
    )
    monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", narrow)
    monkeypatch.setattr(TokenizerProcessorStep, "__post_init__", ungated)


def save_checkpoint(
    folder, kind, cameras=("front", "wrist"), joints=6, scale=1.0, fps=10, **settings
):
    """Saves what `lerobot-train` would, with statistics unlike any episode's.

    With a `scale` of None it has no statistics, as a base model. With an `fps` of None, its data
    set is not on this machine.
    """
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import factory

    images = {
        f"observation.images.{n}": PolicyFeature(FeatureType.VISUAL, (3, 64, 64)) for n in cameras
    }
    shape = factory.make_policy_config(
        kind,
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (joints,)), **images},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (joints,))},
        device="cpu",
        **SMALL[kind] | settings,
    )
    statistics = None
    if scale is not None:
        mean = scale * torch.linspace(-0.5, 0.7, joints)
        values = {"mean": mean, "std": torch.full((joints,), 0.8 * scale)}
        values |= {"min": mean - 2 * scale, "max": mean + 2 * scale}
        colours = {"mean": torch.full((3, 1, 1), 0.4), "std": torch.full((3, 1, 1), 0.3)}
        statistics = {"observation.state": values, "action": values} | dict.fromkeys(
            images, colours
        )
    torch.manual_seed(1)
    factory.get_policy_class(kind)(shape).save_pretrained(folder)
    for pipeline in factory.make_pre_post_processors(shape, dataset_stats=statistics):
        pipeline.save_pretrained(folder)
    data_set = folder.with_name(f"{folder.name}-data")
    trained_on = {"repo_id": "me/data", "root": str(data_set)}
    (folder / "train_config.json").write_text(json.dumps({"dataset": trained_on}))
    if fps is not None:
        (data_set / "meta").mkdir(parents=True)
        (data_set / "meta/info.json").write_text(json.dumps({"fps": fps}))
    return folder


def in_lerobot(folder, in_float32=False):
    """Loads a checkpoint as LeRobot's own scripts do."""
    import safetensors.torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import factory

    shape = PreTrainedConfig.from_pretrained(folder)
    shape.device = "cpu"
    policy = factory.get_policy_class(shape.type).from_pretrained(folder, config=shape, strict=True)
    if in_float32:
        safetensors.torch.load_model(policy.float(), folder / "model.safetensors")
    on_cpu = {"preprocessor_overrides": {"device_processor": {"device": "cpu"}}}
    return policy, *factory.make_pre_post_processors(shape, str(folder), **on_cpu)


def lerobot_inputs(batch, names=None):
    """Lays a batch out as a LeRobotDataset would. `names` gives each camera's name there."""
    moments = [*batch.past, batch]

    def stacked(values):
        return torch.stack(values, dim=1) if batch.past else values[0]

    return {
        "task": list(batch.instructions),
        "observation.state": stacked([each.joints for each in moments]),
        "action": torch.cat([each.targets for each in moments], dim=1),
        "action_is_pad": ~torch.cat([each.valid for each in moments], dim=1),
        **{
            f"observation.images.{(names or {}).get(name, name)}": stacked(
                [each.images[name].permute(0, 3, 1, 2) / 255 for each in moments]
            )
            for name in batch.images
        },
    }


def lerobot_actions(loaded, batch, names=None):
    policy, before, after = loaded
    inputs = {k: v for k, v in lerobot_inputs(batch, names).items() if not k.startswith("action")}
    inputs = before(inputs)
    torch.manual_seed(7)
    return after(policy.predict_action_chunk(inputs).float())


def view_for(policy, workspace):
    view = ReplayView(
        workspace, policy.spec, policy.resize, policy.horizon, policy.history, cache_gb=0
    )
    view.add([Selection(episode) for episode in stored(workspace) if episode.for_training])
    return view


def some_batch(policy, workspace):
    """Has an episode's first and last steps, and instructions of two lengths."""
    view = view_for(policy, workspace)
    batch = view.batch(np.array([0, 9, view.starts[1] - 2, len(view) - 1]), CPU)
    batch.instructions[1] = "stop"
    return batch


def learn(workspace, task=NEW, *overrides, **settings):
    settings = {"steps": 2, "gate": False, "workers": 1, "device": "cpu"} | settings
    overrides = ["train.batch_size=4", "train.max_frames=12", "train.precision=fp32", *overrides]
    learned = workflows.learn(task, workspace=workspace, overrides=overrides, **settings)
    return VersionStore(workspace).get(learned.version)


def policy_of(version, workspace):
    return load_network(VersionStore(workspace), version)
