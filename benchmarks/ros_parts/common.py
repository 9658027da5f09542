"""What the parts share."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from robot_cl_hardware.emulated.arm import EmulatedArm
from robot_cl_hardware.emulated.nodes import NodeProcess
from robot_cl_sim import SimRobot, TaskCatalog

TASK = TaskCatalog().load("red_to_yellow")
PERIOD_S, TIMEOUT_S = 0.02, 0.25
RECKLESS = {"_target_": "robot_cl_hardware.emulated.policy.RecklessPolicy"}


def written(folder: Path, name: str, config: Mapping[str, Any]) -> Path:
    (path := folder / f"{name}.yaml").write_text(json.dumps(config))
    return path


def node(folder: Path, name: str, **parameters: Any) -> contextlib.closing[NodeProcess]:
    return contextlib.closing(NodeProcess(folder, name, parameters))


@contextlib.contextmanager
def emulated_arm(folder: Path) -> Iterator[EmulatedArm]:
    simulator = functools.partial(SimRobot, camera_hz=30)
    with contextlib.closing(EmulatedArm(folder, simulator, TASK)) as arm:
        yield arm
