"""Exports a version, or the episodes that a policy would learn from, for other tools."""

import contextlib
import logging
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor, InputError
from robot_cl.learn.abilities import ExportsCheckpoint, ExportsOnnx
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.loading import load_network
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.store.files import publish, sync_tree
from robot_cl.store.formats.exporting import Clip, common_spec
from robot_cl.workspace.workspace import Workspace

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
    """For ONNX, the largest error of an action on test inputs, as a fraction of its range."""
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
        text = f"Wrote {len(self.episodes)} episodes ({self.steps} steps) to {self.to}."
        if self.left_out:
            text += f" Left out {self.left_out} with nothing to imitate; everything=true adds them."
        return text


def export_version(workspace: Workspace, name: str | None, format: str, target: Path) -> Exported:
    """Writes a version, or the current one, as "onnx" or as a "lerobot" checkpoint."""
    version = workspace.versions.get(name)
    if version.residual:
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
    policy = load_network(workspace.versions, version)
    if format == "onnx":
        if not isinstance(policy, ExportsOnnx):
            raise InputError(
                f"{version.name} is the policy {version.policy}, and only our own and ACT "
                "export to ONNX. Run `robot-cl serve` on a machine with torch, or learn with "
                "policy=flow or act."
            )
        with _published(target) as folder:
            difference = policy.export_onnx(folder, version.name)
        return Exported(format, target, [], 0, [], version.name, difference)
    if not isinstance(policy, ExportsCheckpoint):
        raise InputError(
            f"{version.name} is the policy {version.policy}, which LeRobot does not have. Learn "
            "with policy=smolvla, act or diffusion for a version that it can load."
        )
    with _published(target) as folder:
        warnings = policy.export(folder, target)
    for warning in warnings:
        _log.warning("%s", warning)
    return Exported(format, target, [], 0, warnings, version.name)


def export_episodes(
    episodes: Sequence[Episode],
    format: str,
    target: Path,
    *,
    cameras: Sequence[str] | None,
    everything: bool,
    named: bool,
) -> Exported:
    """Writes episodes as a "lerobot" data set or as an "mcap" bag.

    Args:
        everything: Whether to write also the episodes and steps that should not be imitated.
        named: Whether the user listed the episodes, which then keep their order and are all
            written.
    """
    if format == "lerobot" and not everything:
        episodes = without_glitches(episodes)
    clips = []
    for episode in episodes if named else _in_order(episodes):
        is_fit = episode.is_usable_demo or episode.corrective or episode.hindsight
        only_fit = is_fit and not everything
        if not (only_fit or everything or named):
            continue
        whole = [Clip(episode, np.arange(episode.steps))]
        clips += _clips_of(episode, only_fit) if format == "lerobot" else whole
    written = list({clip.episode.id: clip.episode for clip in clips}.values())
    if not written:
        raise InputError(
            f"None of the {len(episodes)} episodes is fit to imitate. everything=true exports them."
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
    with (
        _published(target, only="*.mcap" if one_file else None) as folder,
        progress_bar("Exporting", len(written), "episodes") as bar,
    ):
        write(folder, clips, spec, warn, bar.update)
    ids, steps = [each.id for each in written], sum(len(clip.steps) for clip in clips)
    return Exported(format, target, ids, steps, warnings, left_out=len(episodes) - len(written))


@contextlib.contextmanager
def _published(target: Path, only: str | None = None) -> Iterator[Path]:
    """Gives a path for a new folder, which is renamed to `target` if the block succeeds.

    Args:
        only: A pattern for one file in that folder, which then becomes `target` instead.
    """
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    draft.mkdir(parents=True)
    try:
        folder = draft / target.name
        yield folder
        sync_tree(draft)
        publish(next(folder.glob(only)) if only else folder, target)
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


def _clips_of(episode: Episode, only_fit: bool) -> list[Clip]:
    """Splits an episode at its gaps in time, and around the steps that are left out.

    LeRobot imitates every step, and assumes that they are evenly spaced.
    """
    wanted = _fit_steps(episode) if only_fit else np.ones(episode.steps, bool)
    # The robot stood still in a hold, so one between wanted steps need not split the clip.
    held = (episode.read("steps/actor") == Actor.HOLD) & np.isfinite(episode.seen(JOINTS)).all(1)
    steps = np.flatnonzero(wanted | held)
    breaks = np.flatnonzero((np.diff(steps) > 1) | ~episode.follows()[steps[1:]]) + 1
    kept = (run[wanted[run]] for run in np.split(steps, breaks))
    runs = [np.arange(run[0], run[-1] + 1) for run in kept if len(run)]
    if episode.labels.success:
        return [Clip(episode, run, has_outcome=run is runs[-1]) for run in runs]
    # The good parts of a failed correction must not be exported as failures.
    return [Clip(episode, run, has_outcome=not only_fit) for run in runs]


def _fit_steps(episode: Episode) -> NDArray[np.bool_]:
    fit = np.zeros(episode.steps, bool)
    fit[episode.usable_steps("executed" if episode.hindsight else "target")] = True
    if interventions := episode.interventions():
        taught = taught_steps(episode)
        for steps in interventions:
            fit[steps] &= taught[steps].any()
    return fit
