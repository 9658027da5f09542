"""The `export` verb."""

import contextlib
import logging
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robot_cl.core import InputError, unknown_name
from robot_cl.learn.data.clips import clips_of, is_fit
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.loading import load_policy
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.store.files import publish, sync_tree
from robot_cl.store.formats.exporting import Clip, common_spec
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import DEFAULT, Workspace

_FORMATS = ("lerobot", "mcap", "onnx")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    format: str
    to: Path
    episodes: list[str]
    """Their ids, in the order written."""
    steps: int
    warnings: list[str]
    version: str | None = None
    difference: float | None = None
    """For ONNX: how far a test action was from the version's, at most, as a share of its range."""
    left_out: int = 0
    """How many episodes had nothing to imitate."""

    def __str__(self) -> str:
        if self.difference is not None:
            return (
                f"Wrote {self.version} to {self.to}, as ONNX. On test inputs, its actions differ "
                f"from the version's by at most {self.difference:.1g} of their range."
            )
        if self.version is not None:
            return f"Wrote {self.version} to {self.to}, as a LeRobot checkpoint."
        left_out = f" Left out {self.left_out} with nothing to imitate; everything=true adds them."
        return (
            f"Wrote {len(self.episodes)} episodes ({self.steps} steps) to {self.to}."
            + left_out * bool(self.left_out)
        )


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
        if format == "mcap" or task or episode or demonstrations_only or everything or cameras:
            raise InputError(
                "A version is exported with format=lerobot or onnx, and to=, and no other key."
            )
        return (_export_onnx if format == "onnx" else _export_checkpoint)(opened, version, target)
    chosen = [
        each
        for each in opened.chosen(task, episode)
        if (episode is not None or not each.labels.retired)
        and (each.imitable or not demonstrations_only)
    ]
    if not chosen:
        raise InputError(f"{opened.path} has no such episodes. `robot-cl episodes` lists them.")
    if format == "lerobot" and not everything:
        chosen = without_glitches(chosen)
    clips = []
    for each in _in_order(chosen) if episode is None else chosen:
        is_whole = everything or (episode is not None and not is_fit(each))
        if (is_whole or is_fit(each)) and format == "lerobot":
            clips += clips_of(each, only_fit=not is_whole)
        elif is_whole or is_fit(each):
            clips.append(Clip(each, np.arange(each.steps)))
    if not (written := [*{clip.episode.id: clip.episode for clip in clips}.values()]):
        raise InputError(
            f"None of the {len(chosen)} episodes is fit to imitate. everything=true exports them."
        )
    warnings: list[str] = []

    def warn(message: str) -> None:
        if message not in warnings:
            warnings.append(message)
            _log.warning("%s", message)

    spec = common_spec(written, cameras, warn)
    if format == "lerobot":
        from robot_cl.store.formats.lerobot.writer import write_lerobot as write

        if more := len(clips) - len(written):
            warn(f"Splitting at gaps and at steps not to imitate made {more} more episodes.")
    else:
        from robot_cl.store.formats.ros.writer import write_bag as write

    one_file = format == "mcap" and target.suffix == ".mcap" and not target.exists()
    with _draft_beside(target) as draft:
        with progress_bar("Exporting", len(written), "episodes") as bar:
            write(draft / target.name, clips, spec, warn, bar.update)
        sync_tree(draft)
        publish(next(draft.glob("*/*.mcap")) if one_file else draft / target.name, target)
    ids, steps = [each.id for each in written], sum(len(clip.steps) for clip in clips)
    return Exported(format, target, ids, steps, warnings, left_out=len(chosen) - len(written))


def _exportable(workspace: Workspace, name: str | None) -> Version:
    if (version := workspace.versions.get(name)).residual:
        raise InputError(
            f"{version.name} has a residual, which no export can hold. Teach its experience to the "
            f"policy itself: robot-cl learn parent={version.name} task={version.task} "
            "method=self_imitation"
        )
    if version.experts:
        raise InputError(
            f"{version.name} chooses between experts, which no export can hold. Teach its tasks "
            f"to one policy: robot-cl learn parent={version.name} method=multitask"
        )
    return version


def _export_checkpoint(workspace: Workspace, name: str | None, target: Path) -> Exported:
    version = _exportable(workspace, name)
    policy = load_policy(workspace.versions, version)
    if not (write := getattr(policy, "export", None)):
        raise InputError(
            f"{version.name} is the policy {version.policy}, which LeRobot does not have. Learn "
            "with policy=smolvla, act or diffusion for a version that it can load."
        )
    with _draft_beside(target) as draft:
        departures = write(draft / target.name, target)
        sync_tree(draft)
        publish(draft / target.name, target)
    for departure in departures:
        _log.warning("%s", departure)
    return Exported("lerobot", target, [], 0, departures, version.name)


def _export_onnx(workspace: Workspace, name: str | None, target: Path) -> Exported:
    version = _exportable(workspace, name)
    if not (write := getattr(load_policy(workspace.versions, version), "export_onnx", None)):
        raise InputError(
            f"{version.name} is the policy {version.policy}, and only our own and ACT "
            "export to ONNX. Run `robot-cl serve` on a machine with torch, or learn with "
            "policy=flow or act."
        )
    with _draft_beside(target) as draft:
        difference = write(draft / target.name, version.name)
        sync_tree(draft)
        publish(draft / target.name, target)
    return Exported("onnx", target, [], 0, [], version.name, difference)


@contextlib.contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _in_order(episodes: Sequence[Episode]) -> list[Episode]:
    """Orders each task's recordings by number, as workers store them in any order."""
    firsts: dict[tuple[str, str], int] = {}
    places = {}
    for place, episode in enumerate(episodes):
        first = firsts.setdefault((episode.origin.task, episode.origin.kind), place)
        places[episode.id] = (place if episode.origin.imported else first, episode.origin.number)
    return sorted(episodes, key=lambda episode: places[episode.id])
