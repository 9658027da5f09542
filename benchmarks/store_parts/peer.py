"""LeRobot 0.6.1, set up in each of the ways in which it is best at something."""

import atexit
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch

from robot_cl.core import Spec, Step
from robot_cl.learn.dataset import resize
from store_parts.content import HORIZON, IMAGE_SIZE, INSTRUCTION, RATE_HZ

SETTINGS = {
    "av1": {},  # Its default, and its smallest.
    "h264": {"vcodec": "h264", "preset": "ultrafast", "fast_decode": 1},
    "h264_keyframes": {"vcodec": "h264", "preset": "ultrafast", "fast_decode": 1, "g": 1},
}
_LINKED = "ROBOT_CL_FFMPEG_LINKS"


def use_fast_decoder() -> None:
    """Restarts this program so that torchcodec, LeRobot's faster decoder, finds PyAV's FFmpeg.

    Both sides then decode with the same libraries, even where no FFmpeg is installed.
    """
    bundled = sorted((Path(av.__file__).parent.parent / "av.libs").glob("lib[as][vw]*"))
    if _LINKED in os.environ:
        atexit.register(shutil.rmtree, os.environ.pop(_LINKED), ignore_errors=True)
        return
    if not bundled:
        return
    folder = Path(tempfile.mkdtemp(prefix="ffmpeg-"))
    for library in bundled:
        (folder / re.sub(r"-\w+(\.so\.\d+).*", r"\1", library.name)).symlink_to(library)
    paths = [str(folder), str(bundled[0].parent), os.environ.get("LD_LIBRARY_PATH", "")]
    settings = {"LD_LIBRARY_PATH": ":".join(filter(None, paths)), _LINKED: str(folder)}
    quiet = {"HF_HUB_OFFLINE": "1", "SVT_LOG": "0"}
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings | quiet)


def create(root: Path, spec: Spec, **settings: Any) -> Any:
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    vector = {"dtype": "float32", "shape": (len(spec.joints),), "names": list(spec.joint_names)}
    features = {"observation.state": vector, "action": vector} | {
        f"observation.images.{camera.name}": {
            "dtype": "video",
            "shape": (camera.height, camera.width, 3),
            "names": ["height", "width", "channels"],
        }
        for camera in spec.cameras
    }
    return LeRobotDataset.create(
        "local/benchmark",
        RATE_HZ,
        features,
        root=root,
        rgb_encoder=RGBEncoderConfig(**settings),
        streaming_encoding=True,
        encoder_queue_maxsize=10_000,  # So that it drops no frame either.
        encoder_threads=1,
    )


def drop_real_time_priority() -> None:
    """Run as root, SVT-AV1 gives it to the calling thread, and so to all that is timed later."""
    if hasattr(os, "sched_setscheduler") and os.sched_getscheduler(0) != os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def frame(step: Step) -> dict[str, Any]:
    return {
        "observation.state": step.observation.joints.astype(np.float32),
        "action": step.target.astype(np.float32),
        "task": INSTRUCTION,
        **{f"observation.images.{name}": x for name, x in step.observation.images.items()},
    }


def dataset(root: Path) -> Any:
    """It stays in uint8, and gets our resize plane by plane, which is the quickest way found."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    def resized(image: torch.Tensor) -> torch.Tensor:
        pixels = np.empty((3, IMAGE_SIZE, IMAGE_SIZE), np.uint8)
        for plane, out in zip(image.numpy(), pixels, strict=True):
            resize(plane, out)
        return torch.from_numpy(pixels)

    return LeRobotDataset(
        "local/benchmark",
        root=root,
        delta_timestamps={"action": [step / RATE_HZ for step in range(HORIZON)]},
        image_transforms=resized,
        video_backend="torchcodec",
        return_uint8=True,
    )
