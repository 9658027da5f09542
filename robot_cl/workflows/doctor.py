"""The `doctor` verb."""

import importlib.util
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError, SimClock, Task
from robot_cl.core.text import table
from robot_cl.parallel import core_count
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]

    @property
    def status(self) -> int:
        """The command's exit status."""
        return 0 if all(check.ok for check in self.checks) else 2

    def __str__(self) -> str:
        return table(("check", "ok", "detail"), [(c.name, c.ok, c.detail) for c in self.checks])


def doctor(*, workspace: str | Path = DEFAULT) -> Diagnosis:
    """Checks rendering, training, video and the workspace, and looks for ROS 2 and devices."""
    probes: dict[str, Callable[[], str]] = {
        "python": lambda: f"{platform.python_version()}, {core_count()} cores",
        "gl": _render,
        "gpu": _accelerator,
        "video": _video,
        "ros": _ros,
        "devices": _devices,
        "workspace": lambda: _workspace(Workspace(workspace)),
    }
    return Diagnosis([_check(name, probe) for name, probe in probes.items()])


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except Exception as error:  # Any failure is a result to report.
        return Check(name, False, str(error) if isinstance(error, InputError) else repr(error))


def _render() -> str:
    robot = config.compose(robot="sim")["robot"](clock=SimClock())
    robot.reset(Task("doctor", "stand still"), 0)
    if not all(image.any() for image in robot.observe().images.values()):
        raise InputError(f"{robot.graphics} draws only black. Try MUJOCO_GL=osmesa.")
    return str(robot.graphics)


def _accelerator() -> str:
    import torch

    from robot_cl.learn.hardware import choose_device

    device = choose_device("auto")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"torch {torch.__version__} will train on: {name}"


def _video() -> str:
    import av

    return f"PyAV {av.__version__} with {av.Codec('libx264', 'w').name}"


def _ros() -> str:
    if importlib.util.find_spec("rclpy") is None:
        return "rclpy not found; simulation does not need it"
    return f"rclpy found, ROS_DISTRO={os.environ.get('ROS_DISTRO', 'unset')}"


def _devices() -> str:
    patterns = ("ttyACM*", "ttyUSB*", "tty.usbmodem*", "video*")
    found = [
        str(path) if os.access(path, os.R_OK | os.W_OK) else f"{path} (no permission)"
        for pattern in patterns
        for path in sorted(Path("/dev").glob(pattern))
    ]
    return ", ".join(found) or "no serial ports or cameras found; simulation needs none"


def _workspace(workspace: Workspace) -> str:
    folder = next(path for path in (workspace.path, *workspace.path.parents) if path.exists())
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is not writable. Choose another workspace=.")
    versions = workspace.versions.names()
    for name in {*versions, *workspace.versions.history()[-1:]}:
        workspace.versions.verify(name)
    if unreadable := len(workspace.store.ids()) - len(workspace.episodes):
        raise InputError(f"{unreadable} episodes are unreadable. Run `robot-cl check`.")
    return (
        f"{workspace.path}: {len(workspace.episodes)} episodes, {len(versions)} versions, "
        f"{shutil.disk_usage(folder).free / 1e9:.0f} GB free"
    )
