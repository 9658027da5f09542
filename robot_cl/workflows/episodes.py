"""The `episodes` verb."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robot_cl.core import InputError
from robot_cl.core.text import table
from robot_cl.evaluate.inference_report import report_on
from robot_cl.rollout.inference_log import Usage
from robot_cl.workspace.editing import edit_labels, purge_episodes, purgeable
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class EpisodeList:
    episodes: list[EpisodeRow]
    inference: Usage | None = field(default=None, kw_only=True)
    """With report=true, how the episodes that had a scheduler used the back ends."""
    report: Path | None = field(default=None, kw_only=True)

    @property
    def _reported(self) -> str:
        return f"\n\n{self.inference}\nReport: {self.report}" if self.report else ""

    def __str__(self) -> str:
        if not self.episodes:
            return "No episodes. Check workspace=, or add some with `robot-cl record` or `import`."
        rows = [(e.id, e.task, e.kind, e.steps, e.success, _notes(e)) for e in self.episodes]
        return (
            table(("episode", "task", "kind", "steps", "success", "notes"), rows) + self._reported
        )


@dataclass(frozen=True)
class RetiredEpisodes(EpisodeList):
    versions: list[str]
    """The versions that were trained on these episodes, or inherit from one that was."""
    freed_bytes: int | None = None
    """The disk space that was freed, if the episodes were purged."""

    def __str__(self) -> str:
        if not self.episodes:
            return "None of these episodes is retired."
        used = "No version was trained on them."
        if self.versions:
            used = (
                f"Trained on them: {', '.join(self.versions)}. To remove their effect, roll "
                "back, or learn again with method=multitask."
            )
        done = "Retired. set_retired=false brings them back, and purge=true frees their space."
        if self.freed_bytes is not None:
            done = f"Purged, which freed {self.freed_bytes / 1e6:.1f} MB."
        return f"{super().__str__()}\n\n{done}\n{used}"


@dataclass(frozen=True)
class PurgedLabelled(EpisodeList):
    def __str__(self) -> str:
        return "This episode stays purged here. Its new labels will reach the other copies."


@dataclass(frozen=True)
class NewEpisodes(EpisodeList):
    def __str__(self) -> str:
        if not self.episodes:
            return "No episode was recorded."
        kept = [episode for episode in self.episodes if not episode.retired]
        judged = [episode.success for episode in kept if episode.success is not None]
        verdict = f"{sum(judged)} succeeded" if judged else "label them with `robot-cl episodes`"
        if short := sum(episode.left_out is not None for episode in kept):
            verdict += f". {short} are not learned from unless you give them set_success=true"
        if redone := len(self.episodes) - len(kept):
            verdict += f". {redone} more were redone, and are retired"
        first = self.episodes[0]
        stored = f"Stored {len(kept)} of {first.task} in {first.path.parent}; {verdict}."
        return stored + self._reported


def episodes(
    task: str | None = None,
    *,
    episode: str | Sequence[str] | None = None,
    set_success: bool | None = None,
    clear_success: bool = False,
    set_retired: bool | None = None,
    set_task: str | None = None,
    set_instruction: str | None = None,
    purge: bool = False,
    report: bool = False,
    workspace: str | Path = DEFAULT,
) -> EpisodeList:
    """Lists episodes, and can also label, retire or purge them.

    A key that begins with set_ changes the labels of the selected episodes before they are listed.
    The recordings themselves never change.

    Args:
        task: Selects only the episodes of this task.
        episode: Selects only the episode with this id, or those in a list [a,b,...].
        set_success: Labels the episodes as successes (true) or failures (false). `learn` does not
            train on failed demonstrations.
        clear_success: With true, the success label is removed, as if nobody had judged the
            episodes.
        set_retired: With true, the episodes are excluded from all later training. With false, they
            are used again.
        set_task: Moves the episodes to this task. A new task name also needs set_instruction=. If
            you move all episodes of a task, the task is renamed, also in the versions that have
            learned it.
        set_instruction: Changes the instruction of the episodes.
        purge: With true, the selected episodes that are retired are deleted permanently. Retire
            them first, in a separate command.
        report: With true, an HTML report of the inference scheduler's decisions in these episodes
            is written.
    """
    if clear_success and set_success is not None:
        raise InputError("set_success= and clear_success= contradict each other. Give one.")
    labels: dict[str, Any] = {"success": set_success, "retired": set_retired}
    labels |= {"task": set_task, "instruction": set_instruction}
    changes = {key: value for key, value in labels.items() if value is not None}
    if clear_success:
        changes["success"] = None
    if purge and changes:
        raise InputError(
            "Purging cannot be undone, so it is a step of its own. Drop the set_ keys."
        )
    opened = Workspace(workspace)
    found = edit_labels(opened, task, episode, changes) if changes else opened.select(task, episode)
    if found is None:
        return PurgedLabelled([])
    if not (purge or set_retired):
        return EpisodeList(episode_rows(found), **report_on(opened, found) if report else {})
    if purge and episode is None:
        found = purgeable(opened, found)
    versions = opened.versions.trained_on(each.id for each in found)
    freed = purge_episodes(opened, found) if purge else None
    return RetiredEpisodes(episode_rows(found), versions, freed)


def _notes(row: EpisodeRow) -> str:
    notes = {"held out": row.held_out, "retired": row.retired, "interrupted": row.interrupted}
    if label := row.model_label:
        verdict = "success" if label["success"] else "failure"
        notes[f"model-labelled {verdict} ({label['critic']})"] = True
    if row.left_out:
        notes[row.left_out] = True
    if row.recording:
        notes[f"was {row.recording}"] = True
    if row.parent:
        notes[f"from step {row.parent['step']} of {row.parent['episode']}"] = True
    return ", ".join(note for note, applies in notes.items() if applies)
