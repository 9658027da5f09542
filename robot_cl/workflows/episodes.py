"""The `episodes` verb."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store import Episode
from robot_cl.workflows._text import table
from robot_cl.workflows._workspace import DEFAULT, Workspace, check_instruction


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


@dataclass(frozen=True)
class EpisodeList:
    episodes: list[EpisodeRow]

    def __str__(self) -> str:
        if not self.episodes:
            return "No episodes. Record some with `robot-cl record task=NAME`."
        rows = [(e.id, e.task, e.kind, e.steps, e.success, _notes(e)) for e in self.episodes]
        return table(("episode", "task", "kind", "steps", "success", "notes"), rows)


@dataclass(frozen=True)
class NewEpisodes(EpisodeList):
    def __str__(self) -> str:
        judged = [episode.success for episode in self.episodes if episode.success is not None]
        verdict = f"{sum(judged)} succeeded" if judged else "label them with `robot-cl episodes`"
        first = self.episodes[0]
        return f"Stored {len(self.episodes)} of {first.task} in {first.path.parent}; {verdict}."


def episodes(
    task: str | None = None,
    *,
    episode: str | Sequence[str] | None = None,
    set_success: bool | None = None,
    set_retired: bool | None = None,
    set_task: str | None = None,
    set_instruction: str | None = None,
    workspace: str | Path = DEFAULT,
) -> EpisodeList:
    """Lists episodes. With a set_ key, it first changes their labels; recordings never change.

    Args:
        task: Only this task's episodes.
        episode: Only this episode, or [a,b,...].
        set_success: Label them true or false. Failed demonstrations are not learned from.
        set_retired: true keeps them out of all later training; false brings them back.
        set_task: Move them to this task. A new name also needs set_instruction.
        set_instruction: Change what the robot was told.
    """
    opened = Workspace(workspace)
    ids = [episode] if isinstance(episode, str) else episode
    chosen = opened.episodes if ids is None else [opened.store.get(each) for each in ids]
    if task is not None:
        name = opened.task(task).name
        chosen = [each for each in chosen if each.labels.task == name]
    if set_task is not None:
        moved_to = opened.task(set_task, set_instruction, may_be_new=True)
        opened.adopt(set_task)
        set_task, set_instruction = moved_to.name, moved_to.instruction
    labels = {
        "success": set_success,
        "retired": set_retired,
        "task": set_task,
        "instruction": None if set_instruction is None else check_instruction(set_instruction),
    }
    if changes := {key: value for key, value in labels.items() if value is not None}:
        if task is None and episode is None:
            raise InputError("Say which episodes to change, with episode=ID or task=NAME.")
        chosen = [opened.store.relabel(each, **changes) for each in chosen]
    return EpisodeList(episode_rows(chosen))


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
        )
        for episode in stored
    ]


def _notes(row: EpisodeRow) -> str:
    notes = {"held out": row.held_out, "retired": row.retired, "interrupted": row.interrupted}
    return ", ".join(note for note, applies in notes.items() if applies)
