"""The `import` verb."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.core.text import printable, table
from robot_cl.store.formats.source_reader import SourceReader
from robot_cl.workflows.episodes import EpisodeList
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.importing import import_source
from robot_cl.workspace.workspace import DEFAULT, Workspace

_log = logging.getLogger(__name__)
_MAX_LISTED = 30


@dataclass(frozen=True)
class Imported(EpisodeList):
    """The result of `import`. Its `episodes` are those that were added, or are in use again."""

    format: str
    assumptions: list[str]
    warnings: list[str]
    already_imported: int
    mapping: Path | None = None
    """The draft mapping, with draft=true."""

    def __str__(self) -> str:
        if self.mapping is not None:
            return f"Wrote the draft {self.mapping}. Edit it, and import with mapping= naming it."
        known = f" {self.already_imported} were imported before." if self.already_imported else ""
        if not self.episodes:
            return f"Nothing to add.{known}"
        tasks: dict[str, list[EpisodeRow]] = {}
        for episode in self.episodes:
            tasks.setdefault(episode.task, []).append(episode)
        rows = [
            (task, len(some), sum(e.steps for e in some), some[0].instruction)
            for task, some in list(tasks.items())[:_MAX_LISTED]
        ]
        lines = [printable(f"Assumed: {assumption}") for assumption in self.assumptions]
        lines.append(table(("task", "episodes", "steps", "instruction"), rows))
        if len(tasks) > len(rows):
            lines.append(f"And {len(tasks) - len(rows)} more tasks.")
        lines.append(f"Imported {len(self.episodes)} episodes from {self.format}.{known}")
        return "\n".join(lines)


def import_(
    source: str | Path,
    *,
    mapping: str | Path | None = None,
    task: str | None = None,
    instruction: str | None = None,
    units: str | Sequence[str] | None = None,
    draft: bool = False,
    force: bool = False,
    workspace: str | Path = DEFAULT,
) -> Imported:
    """Imports episodes from a LeRobot data set, ROS bags, HDF5 files or a zarr replay buffer.

    The format is detected automatically. If you repeat the command, it adds only what is new, so it
    also resumes an import that you stopped with Ctrl-C.

    Args:
        source: A file, a folder, or the id of a data set on the Hugging Face Hub.
        mapping: A YAML file that says which streams of the source are the joints, the action and
            the cameras. If the source needs a mapping and you give none, a draft is written.
        task: The name of the task. By default, the name is made from each episode's instruction.
        instruction: The instruction of the episodes. The default is the text in the source.
        units: The units of the joints, as one unit for all or as a list [a,b,...]. They also apply
            to the action, if it has as many values as there are joints and is not Cartesian. For
            LeRobot's SO-101 data, give deg or normalized. Its grippers, and the speeds of a mobile
            base, then get their own units.
        draft: With true, a draft mapping is written for you to edit, and nothing is imported.
        force: With true, the imported episodes replace the stored episodes of the same recordings,
            even if those were trimmed or came from another copy of the data. Episodes that you
            purged are imported again too.
    """
    opened = Workspace(workspace)
    if mapping is not None and not Path(mapping).expanduser().is_file():
        raise InputError(f"mapping={mapping}: there is no such file. draft=true writes one.")
    reader = SourceReader(source, opened.store)
    format = reader.source.format
    if draft:
        return Imported([], format, reader.proposed.assumptions, [], 0, reader.write_draft())
    reader.apply_mapping(mapping)
    if units is not None:
        reader.apply_units(units)
    done = import_source(opened, reader, task=task, instruction=instruction, force=force)
    warnings = [*reader.source.warnings, *done.warnings()]
    for warning in warnings:
        _log.warning("%s", printable(warning))
    rows = episode_rows(done.added())
    return Imported(rows, format, reader.assumptions(), warnings, done.already_imported)
