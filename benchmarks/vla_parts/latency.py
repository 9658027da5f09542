"""One robot's wait for a chunk from a SmolVLA of the shipped size, beside LeRobot's own.

Each side loads the same checkpoint, with a new expert, in its own way, and takes the same arrays
from two 640×480 cameras to actions on the CPU. It needs a GPU to finish in minutes:

    PYTHONPATH=benchmarks python -m vla_parts.latency
"""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from harness import Row
from robot_cl.core import ActionSpec, Camera, Dimension, Observation, Request, Spec
from robot_cl.learn.hardware import choose_device
from vla_parts.common import device_name

CALLS = 200
CAMERAS, HEIGHT, WIDTH, JOINTS = ("front", "wrist"), 480, 640, 6
INSTRUCTION = "put the red cube on the yellow zone"

Answer = Callable[[Observation], object]


def run(folder: Path) -> Row:
    _save_checkpoint(folder)
    row: Row = {"device": device_name(choose_device("auto")), "calls": CALLS}
    for name, load in (("ours", _ours), ("lerobot", _lerobot)):
        # A new process, so that neither side's first call finds the GPU warmed by the other.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row[name] = process.submit(_timed, load, folder).result()
    return row


def _save_checkpoint(folder: Path) -> None:
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import factory

    image = PolicyFeature(FeatureType.VISUAL, (3, HEIGHT, WIDTH))
    config = factory.make_policy_config(
        "smolvla",
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (JOINTS,))}
        | {f"observation.images.{name}": image for name in CAMERAS},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (JOINTS,))},
        load_vlm_weights=True,  # As in smolvla_base. It makes LeRobot run most layers in bfloat16.
        device="cpu",
    )
    plain = {"mean": torch.zeros(JOINTS), "std": torch.ones(JOINTS)}
    factory.get_policy_class("smolvla")(config).save_pretrained(folder)
    statistics = dict.fromkeys(("observation.state", "action"), plain)
    for pipeline in factory.make_pre_post_processors(config, dataset_stats=statistics):
        pipeline.save_pretrained(folder)


def _ours(folder: Path, device: torch.device) -> Answer:
    from robot_cl_policies import LeRobotPolicy

    joints = tuple(Dimension(f"joint{number}", "rad") for number in range(JOINTS))
    cameras = tuple(Camera(name, HEIGHT, WIDTH) for name in CAMERAS)
    spec = Spec(joints=joints, action=ActionSpec(joints), cameras=cameras, rate_hz=30)
    policy = (
        LeRobotPolicy(spec, checkpoint=str(folder), rate_hz=spec.rate_hz).train(False).to(device)
    )
    return lambda seen: policy.infer([Request(seen, INSTRUCTION, "robot", "episode", 0)])


def _lerobot(folder: Path, device: torch.device) -> Answer:
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import factory
    from lerobot.policies.utils import prepare_observation_for_inference

    config = PreTrainedConfig.from_pretrained(folder)
    config.device = device.type
    policy = factory.get_policy_class("smolvla").from_pretrained(folder, config=config)
    before, after = factory.make_pre_post_processors(
        config, str(folder), preprocessor_overrides={"device_processor": {"device": device.type}}
    )

    @torch.inference_mode()
    def answer(seen: Observation) -> object:
        arrays = {f"observation.images.{name}": image for name, image in seen.images.items()}
        arrays["observation.state"] = seen.joints.astype(np.float32)
        inputs = before(prepare_observation_for_inference(arrays, device, INSTRUCTION))
        return after(policy.predict_action_chunk(inputs)).cpu()

    return answer


def _timed(load: Callable[[Path, torch.device], Answer], folder: Path) -> dict[str, float]:
    answer, rng, seconds = load(folder, choose_device("auto")), np.random.default_rng(0), []
    for number in range(1 + CALLS):
        images = {name: rng.integers(256, size=(HEIGHT, WIDTH, 3), dtype="u1") for name in CAMERAS}
        seen = Observation(number / 30, rng.normal(size=JOINTS), images, {})
        start = time.perf_counter()
        answer(seen)
        seconds.append(time.perf_counter() - start)
    middle, tail = np.percentile(seconds[1:], (50, 99)).tolist()
    return {"first_s": seconds[0], "median_s": middle, "p99_s": tail}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch)), indent=2))
