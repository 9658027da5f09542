"""The `export` verb."""

from collections.abc import Sequence
from pathlib import Path

from robot_cl.core import InputError, unknown_name
from robot_cl.learn.export import Exported, export_episodes, export_version
from robot_cl.workspace.workspace import DEFAULT, Workspace

_FORMATS = ("lerobot", "mcap", "onnx")


def export(
    format: str,
    to: str | Path,
    *,
    version: str | None = None,
    task: str | None = None,
    episode: str | Sequence[str] | None = None,
    demonstrations_only: bool = False,
    everything: bool = False,
    cameras: Sequence[str] | None = None,
    workspace: str | Path = DEFAULT,
) -> Exported:
    """Writes episodes or a version in another format.

    By default, it writes the episodes that are suitable for behaviour cloning: the demonstrations
    that `learn` would use, corrections, and rollouts that were relabelled as another task.

    Args:
        format: lerobot writes a LeRobot v3.0 data set, or a checkpoint if you give version=. mcap
            writes a ROS 2 bag. onnx writes a version as a model that runs without torch.
        to: The folder to write, which must be new or empty. For mcap, you can also give a new file
            NAME.mcap.
        version: Writes this version, and no episodes. Give its name or `current`. With format=onnx,
            the default is the current version.
        task: Writes only the episodes of this task.
        episode: Writes only the episode with this id, or those in a list [a,b,...], even if they
            are not suitable for behaviour cloning.
        demonstrations_only: With true, corrections and relabelled rollouts are left out too.
        everything: With true, all rollouts, failed episodes and steps are written too. Note that
            LeRobot imitates every frame of a data set.
        cameras: Writes only these cameras, given as [a,b,...].
    """
    if format not in _FORMATS:
        raise unknown_name("format", format, _FORMATS)
    target = Path(to).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(
            f"{target} already exists, and nothing is overwritten. Choose another to=."
        )
    opened = Workspace(workspace)
    if version is not None or format == "onnx":
        if format == "mcap" or any([task, episode, demonstrations_only, everything, cameras]):
            raise InputError(
                "A version is exported with format=lerobot or onnx, and to=, and no other key."
            )
        return export_version(opened, version, format, target)
    selected = opened.select(task, episode)
    if episode is None:
        selected = [each for each in selected if not each.labels.retired]
    if demonstrations_only:
        selected = [each for each in selected if each.is_usable_demo]
    if not selected:
        raise InputError(f"{opened.path} has no such episodes. `robot-cl episodes` lists them.")
    return export_episodes(
        selected, format, target, cameras=cameras, everything=everything, named=episode is not None
    )
