"""Writes a model as a checkpoint that LeRobot loads with no help from robot-cl."""

import json
from pathlib import Path

import safetensors.torch
import torch

from robot_cl.core import Spec
from robot_cl_policies.lerobot import files as model_files
from robot_cl_policies.lerobot.files import WEIGHTS, as_json
from robot_cl_policies.lerobot.model import BACKBONE, CONFIG
from robot_cl_policies.lerobot.starting import NOTES, Start
from robot_cl_policies.lerobot.wiring import IMAGES, own_wiring


def write_checkpoint(
    start: Start, spec: Spec, notes: bytes, folder: Path, final: Path
) -> list[str]:
    """Returns what someone who runs it in LeRobot needs to know."""
    model, wiring, departures = start.model, start.wiring, []
    renames = {IMAGES + name: key for key, name in wiring.cameras.items() if IMAGES + name != key}
    # LeRobot puts the model on the best device that it finds, but its inputs where the files say.
    best = torch.accelerator.current_accelerator(check_available=True)
    files = model.files(renames, best.type if best else "cpu") | {NOTES: notes}
    config = json.loads(files[CONFIG]) | {"device": None}
    if "load_vlm_weights" in config and start.vision_layers is not None:
        backbone = json.loads(files[f"{BACKBONE}/{CONFIG}"])
        backbone["vision_config"]["num_hidden_layers"] = start.vision_layers
        for part in (backbone, backbone["vision_config"], backbone["text_config"]):
            part.pop("torch_dtype", None)
            part["dtype"] = "float32"
        files[f"{BACKBONE}/{CONFIG}"] = as_json(backbone)
        config |= {"vlm_model_name": str(final / BACKBONE), "load_vlm_weights": False}
        departures.append(
            f"Not stock: it has only {start.vision_layers} of its backbone's vision layers, and "
            f"runs in float32, as {final / BACKBONE} describes. If you move the checkpoint, change "
            "vlm_model_name in its config.json to match."
        )
    elif "load_vlm_weights" in config:
        departures.append(
            "LeRobot rounds most of SmolVLA to bfloat16 as it loads it, which changes actions "
            "slightly. For equal ones, call policy.float() and then safetensors.torch.load_model("
            f"policy, '{final / WEIGHTS}')."
        )
    if config.get("dtype", "float32") != "float32":
        departures.append(f"Its dtype is float32, for equal actions. It was {config['dtype']}.")
        config["dtype"] = "float32"
    if start.replan_s is not None:
        steps = round(start.replan_s * spec.rate_hz)
        config["n_action_steps"] = min(max(steps, 1), config["n_action_steps"])
    if model.processors.is_relative:
        config["n_action_steps"] = 1
        departures.append(
            "Not stock: it predicts offsets from the joints, which its processors add back. "
            "n_action_steps is 1, as LeRobot would add a queued action to later joints than it was "
            "planned from."
        )
        if config["type"] == "smolvla":
            departures[-1] += " LeRobot can run such a SmolVLA, but `lerobot-train` fails on it."
    for camera in spec.cameras:
        if (size := start.sizes[camera.name]) != (camera.height, camera.width):
            departures.append(
                f"Resize {camera.name} to {size[1]}x{size[0]} (bilinear, antialiased) before "
                "giving it to LeRobot."
            )
    own = own_wiring(spec)
    for kind, model_side, robot_side in (
        ("joints", wiring.joints, own.joints),
        ("actions", wiring.actions, own.actions),
    ):
        if list(model_side.items()) != list(robot_side.items()):
            listed = ", ".join(f"{name} ({unit})" for name, unit in model_side.items())
            departures.append(f"Its {kind} differ from the episodes' in order or units: {listed}.")

    model_files.write(files | {CONFIG: as_json(config)}, folder)
    safetensors.torch.save_model(model.policy, str(folder / WEIGHTS))
    return departures
