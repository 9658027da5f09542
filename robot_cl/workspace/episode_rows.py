"""One row of the tables in which the verbs list episodes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_cl.store import Episode
from robot_cl.store.records import BranchPoint


@dataclass(frozen=True)
class EpisodeRow:
    id: str
    task: str
    steps: int
    success: bool | None
    path: Path
    instruction: str
    kind: str
    version: str | None
    held_out: bool
    retired: bool
    interrupted: bool
    parent: BranchPoint | None = None
    """For a branch, the `episode` and the `step` that it began from."""
    model_label: dict[str, Any] | None = None
    """If it has no success label: the reward model (`critic`) and its verdict (`success`)."""
    recording: str | None = None
    """For an imported one, its name in the source."""
    left_out: str | None = None
    """Why it is not learned from, if that is not because of a label."""


def episode_rows(stored: Iterable[Episode]) -> list[EpisodeRow]:
    return [
        EpisodeRow(
            id=episode.id,
            task=episode.labels.task,
            steps=episode.steps,
            success=episode.labels.success,
            path=episode.path,
            instruction=episode.labels.instruction,
            kind=episode.origin.kind,
            version=episode.origin.version,
            held_out=episode.origin.held_out,
            retired=episode.labels.retired,
            interrupted=episode.interrupted,
            parent=episode.origin.parent,
            model_label=_model_label(episode),
            recording=episode.origin.imported.get("recording") if episode.origin.imported else None,
            left_out=_left_out(episode),
        )
        for episode in stored
    ]


def _left_out(episode: Episode) -> str | None:
    shown = episode.origin.kind == "demonstration" and not episode.interrupted
    return episode.left_out or ("not seen to succeed" if shown and episode.unfinished else None)


def _model_label(episode: Episode) -> dict[str, Any] | None:
    if episode.labels.success is not None or (judged := episode.labels.judged) is None:
        return None
    return {"critic": judged["critic"], "success": judged["success"]}
