"""The `setup` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from robot_cl import config
from robot_cl.core import Image, InputError, Spec
from robot_cl.core.matching import presentation_for
from robot_cl.core.opencv import opencv
from robot_cl.rollout.operator import ask
from robot_cl.store.files import write_atomically
from robot_cl.workspace.calibrations import confirm_calibration
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class SetUp:
    to: Path
    device: str
    pictures: list[Path]
    confirmed: bool = False
    """Whether the command only accepted a calibration. `to` is then the calibration's file."""

    def __str__(self) -> str:
        if self.confirmed:
            return f"The arm may now move with the calibration in {self.to}."
        lines = [f"Wrote {self.to}."]
        if self.device.endswith("leader"):
            return (
                f"{lines[0]} Give it to `record` as teacher=, or to teleop.launch.py as teacher:=."
            )
        if self.pictures:
            pictures = ", ".join(map(str, self.pictures))
            lines.append(f"Check that each camera is the one named: {pictures}")
        dry_run = f"robot-cl run robot={self.to} robot.precautions.dry_run=true"
        return "\n".join([*lines, f"Try a version without moving the arm: {dry_run}"])


def setup(
    device: str | None = None,
    *,
    to: str | Path = "robot.yaml",
    port: str | None = None,
    calibration: str | Path | None = None,
    controllers: str | Path | None = None,
    controller: str | Sequence[str] | None = None,
    cameras: str | Sequence[str] | None = None,
    square: bool | None = None,
    check: bool = True,
    confirm: bool = False,
    workspace: str | Path = DEFAULT,
) -> SetUp:
    """Asks you about an arm, tries each answer on the device, and writes the arm's config.

    It never drives the arm, and it skips any question that you answer with a key. An SO-101 or
    SO-100 follower gets the joint names and units of the workspace's current version, or else those
    of the workspace's episodes.

    Args:
        device: The kind of arm: so101_follower, so100_follower, so101_leader, so100_leader, or ros
            for an arm under ros2_control.
        to: The config file to write. It must not exist yet.
        port: The serial port of the arm.
        calibration: The file that lerobot-calibrate wrote for the arm.
        controllers: The path of ros2_control's YAML file.
        controller: The name of the active controller in that file, or a list as [a,b,...].
        cameras: The cameras, as in [front=/dev/video0,wrist=2], or none. On ROS, give each camera's
            topic.
        square: With true, images are cropped to a square, like the simulator's images. The default
            is true, unless the workspace's images are not square.
        check: With true, you are asked to move each joint of an SO-101 or SO-100 by hand, which
            reveals wrong signs and offsets.
        confirm: With true, the command only accepts the changed calibration for which the arm was
            last refused. It asks no questions and writes no config.
    """
    answers = {
        "device": device,
        "port": port,
        "calibration": _as_typed(calibration),
        "controllers": _as_typed(controllers),
        "controller": _as_typed(controller),
        "cameras": _as_typed(cameras),
    }
    if confirm:
        if any(answers.values()):
            raise InputError("confirm=true takes no other key but workspace=.")
        return SetUp(confirm_calibration(Workspace(workspace).path), "", [], confirmed=True)
    return _run_wizard(_new_config_path(to), answers, Workspace(workspace), check, square)


def _new_config_path(to: str | Path) -> Path:
    path = Path(to).expanduser().absolute()
    if path.exists():
        raise InputError(f"{path} exists. Delete it, or give a new .yaml file as to=.")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"to= must name a new .yaml file, which {path} is not.")
    return path


def _run_wizard(
    path: Path,
    answers: Mapping[str, str | None],
    workspace: Workspace,
    check: bool,
    square: bool | None,
) -> SetUp:
    spec = _spec_of(workspace)
    if square is None:
        square = spec is None or all(camera.height == camera.width for camera in spec.cameras)
    wizard = config.compose(wizard=None)["wizard"](ask, answers, check, square)
    found = wizard.run()
    if spec is not None and wizard.device.endswith("follower"):
        found |= presentation_for(spec)
    write_atomically(path, yaml.safe_dump(found, sort_keys=False, allow_unicode=True).encode())
    pictures = [_save_picture(workspace, name, image) for name, image in wizard.pictures.items()]
    return SetUp(path, wizard.device, pictures)


def _save_picture(workspace: Workspace, camera: str, image: Image) -> Path:
    path = workspace.path / "reports" / f"camera-{camera}.png"
    write_atomically(path, opencv().imencode(".png", image[..., ::-1])[1].tobytes())
    return path


def _as_typed(answer: str | Path | Sequence[str] | None) -> str | None:
    if answer is None:
        return None
    return str(answer) if isinstance(answer, str | Path) else ",".join(answer)


def _spec_of(workspace: Workspace) -> Spec | None:
    if workspace.versions.current():
        return workspace.versions.get().spec
    return next((each.spec for each in workspace.episodes if not each.labels.retired), None)
