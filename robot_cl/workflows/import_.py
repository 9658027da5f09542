"""The `import` verb."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl.core import InputError, check_name, unknown_name
from robot_cl.core.matching import LEROBOT_UNITS, has_so_arm
from robot_cl.core.text import printable, table
from robot_cl.progress import progress_bar
from robot_cl.store import formats
from robot_cl.store.builder import is_large
from robot_cl.store.files import write_atomically
from robot_cl.store.formats.columns import find, gather
from robot_cl.store.formats.draft_mapping import draft_text, found
from robot_cl.store.formats.import_warnings import Notes
from robot_cl.store.formats.importer import Importer
from robot_cl.store.formats.mapping import (
    MAPPING_UNITS,
    NEXT_JOINTS,
    SourceMapping,
    read_mapping,
    unit_named,
)
from robot_cl.store.formats.recording import (
    Arrays,
    Numbers,
    Proposed,
    Recording,
    Source,
    UnreadableError,
    is_camera,
)
from robot_cl.workflows.episodes import EpisodeList
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import DEFAULT, Workspace, check_instruction

_log = logging.getLogger(__name__)
_MAX_LISTED = 30
_MIN_PEEKED, _MAX_PEEKED = 4, 20


class MappingNeededError(InputError):
    """A source has several sensible readings. `mapping` is a draft that works as it stands."""

    def __init__(self, message: str, mapping: Path) -> None:
        super().__init__(message, mapping)
        self.mapping = mapping

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def fields(self) -> dict[str, object]:
        return {"mapping": self.mapping}


@dataclass(frozen=True)
class Imported(EpisodeList):
    """`episodes` are those that were added, or are in use again."""

    format: str
    assumptions: list[str]
    warnings: list[str]
    already_imported: int
    mapping: Path | None = None
    """The draft, if only that was asked for."""

    def __str__(self) -> str:
        if self.mapping is not None:
            return f"Wrote the draft {self.mapping}. Edit it, and import with mapping= naming it."
        known = f" {self.already_imported} were imported before." * bool(self.already_imported)
        if not self.episodes:
            return f"Nothing to add.{known}"
        tasks: dict[str, list[EpisodeRow]] = {}
        for episode in self.episodes:
            tasks.setdefault(episode.task, []).append(episode)
        rows = [
            (task, len(some), sum(e.steps for e in some), some[0].instruction)
            for task, some in list(tasks.items())[:_MAX_LISTED]
        ]
        return "\n".join(
            [
                *(printable(f"Assumed: {assumption}") for assumption in self.assumptions),
                table(("task", "episodes", "steps", "instruction"), rows),
                *[f"And {len(tasks) - len(rows)} more tasks."] * (len(tasks) > len(rows)),
                f"Imported {len(self.episodes)} episodes from {self.format}.{known}",
            ]
        )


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
            LeRobot's SO-101 data, give deg or normalized.
        draft: With true, a draft mapping is written for you to edit, and nothing is imported.
        force: With true, the imported episodes replace the stored episodes of the same recordings,
            even if those were trimmed or came from another copy of the data. Episodes that you
            purged are imported again too.
    """
    opened = Workspace(workspace)
    if mapping is not None and not Path(mapping).expanduser().is_file():
        raise InputError(f"mapping={mapping}: there is no such file. draft=true writes one.")
    path = formats.locate(source)
    found_source, notes = formats.open_source(path), Notes(path)
    recordings = _loaded(found_source, notes)
    peeked = _peek(recordings)
    if not peeked:
        raise _nothing_in(path, found_source, notes)
    proposed = found_source.propose(example := max(peeked, key=lambda r: len(r.streams)))

    if draft or (proposed.questions and mapping is None):
        file = _write_draft(opened, path, draft_text(str(source), example, proposed))
        if draft:
            return Imported([], found_source.format, proposed.assumptions, [], 0, file)
        raise MappingNeededError(_asking(source, example, proposed, file), file)
    chosen = proposed.mapping
    if mapping is not None:
        chosen = read_mapping(Path(mapping).expanduser(), chosen)
        if _unknown_streams(chosen, peeked):
            peeked += itertools.islice(recordings, _MAX_PEEKED)
        for name in _unknown_streams(chosen, peeked):
            known = {name for each in peeked for name in each.streams}
            raise InputError(f"{mapping}: {unknown_name('stream', name, known)}")
    is_lerobots = found_source.format.startswith("lerobot")
    so_units = _so_arm_units(opened, chosen, example, units) if is_lerobots else []
    chosen = _with_keys(chosen, example, task, instruction, so_units or units)

    about = {"format": found_source.format, "source": _name_of(source, path)}
    if mapping is not None or units is not None:
        about["asked"] = "units" if mapping is None else "mapping"
    with opened.store.staging(f"import-{fingerprint(about | {'mapping': repr(chosen)})}") as folder:
        importer = Importer(opened.store, folder, about, chosen, force, notes)
        with progress_bar("Importing", len(found_source.recordings), "recordings") as bar:

            def within_one(count: int) -> None:
                """One bag may hold a day's episodes."""
                if count % 50 == 0:
                    bar.set_postfix_str(f"{count} episodes of this one")

            for recording in itertools.chain(peeked, recordings):
                try:
                    importer.add(recording, within_one)
                except UnreadableError as error:
                    notes.add(recording.name, f"Not imported. {error}")
                if mapping is None and not chosen.action.streams:
                    for name in found_source.propose(recording).mapping.action.streams:
                        notes.add(
                            recording.name, f"It has {name}, which a mapping can make the action."
                        )
                bar.set_postfix_str("", refresh=False)
                bar.update()
        if not (importer.new or importer.known or importer.copies):
            raise _nothing_in(path, found_source, notes)
        importer.commit()

    warnings = [*found_source.warnings, *notes.lines()]
    if len(importer.rates) > 1:
        rates = ", ".join(f"{rate:g}" for rate in sorted(importer.rates))
        warnings.append(
            f"The episodes differ in rate ({rates} Hz), so they cannot be exported together, nor "
            "learned together if their actions are relative. `rate_hz` in a mapping gives them one."
        )
    if importer.superseded:
        warnings.append(
            f"Retired {len(importer.superseded)} episodes of an earlier import of the same "
            "recordings. `robot-cl episodes purge=true` frees their space."
        )
    for warning in warnings:
        _log.warning("%s", printable(warning))
    added = [opened.store.get(episode_id) for episode_id in (*importer.new, *importer.returned)]
    assumptions = _assumptions(chosen, example, proposed if mapping is None else None)
    assumptions += ["The gripper is in percent, as LeRobot records an SO arm's."] * bool(so_units)
    before = len(importer.known) - len(importer.returned) + importer.copies
    return Imported(episode_rows(added), found_source.format, assumptions, warnings, before)


def _loaded(source: Source, notes: Notes) -> Iterator[Recording]:
    for name, load in source.recordings.items():
        try:
            yield load()
        except UnreadableError as error:
            notes.add(name, f"Not imported. {error}")


def _peek(recordings: Iterator[Recording]) -> list[Recording]:
    """Reads a few that show what the source holds, as the first may lack files or topics."""
    peeked, telling = [], 0
    for recording in itertools.islice(recordings, _MAX_PEEKED):
        peeked.append(recording)
        telling += any(isinstance(stream, Numbers) for stream in recording.streams.values())
        if telling == _MIN_PEEKED:
            break
    return peeked


def _nothing_in(path: Path, source: Source, notes: Notes) -> InputError:
    causes = [line.replace("Not imported. ", "") for line in (*notes.lines(), *source.warnings)]
    return InputError(
        "\n".join([f"Nothing in {path} can be imported.", *map(printable, causes[:5])])
    )


def _name_of(source: str | Path, path: Path) -> str:
    """A data set from the Hub keeps its id, as its folder changes with each revision."""
    return str(path) if Path(source).expanduser().exists() else str(source)


def _write_draft(workspace: Workspace, source: Path, text: str) -> Path:
    """Leaves alone a draft that the user has edited."""
    stem = re.sub(r"\W+", "_", source.name)[:80]
    names = (f"{stem}{'' if number == 1 else f'-{number}'}.yaml" for number in itertools.count(1))
    paths = (workspace.path / "mappings" / name for name in names)
    path = next(p for p in paths if not p.exists() or p.read_bytes() == text.encode())
    write_atomically(path, text.encode())
    return path


def _asking(source: str | Path, example: Recording, proposed: Proposed, draft: Path) -> str:
    streams = found(example)
    more = [f"and {len(streams) - _MAX_LISTED} more"] * (len(streams) > _MAX_LISTED)
    lines = [
        f"{source} can be read in several ways. It holds:",
        *(f"  {line}" for line in (*streams[:_MAX_LISTED], *more)),
        *proposed.questions,
        f"Check or edit the draft, then repeat the command with mapping={draft}",
    ]
    return "\n".join(map(printable, lines))


def _unknown_streams(mapping: SourceMapping, peeked: list[Recording]) -> list[str]:
    sensors = (*(mapping.cameras or {}).values(), *(mapping.signals or {}).values())
    action = () if mapping.action.streams == (NEXT_JOINTS,) else mapping.action.streams
    return [
        name
        for name in (*mapping.joints.streams, *action, *sensors)
        if not any(name in each.absent_cameras or find(each, name) for each in peeked)
    ]


def _so_arm_units(
    workspace: Workspace,
    mapping: SourceMapping,
    example: Recording,
    units: str | Sequence[str] | None,
) -> list[str]:
    """Spells out one unit for an SO arm's data, unless the workspace has its gripper in that."""
    if not isinstance(units, str) or not mapping.joints.streams:
        return []
    if (unit := unit_named(units)) not in LEROBOT_UNITS:
        return []
    names = [each.name for each in gather(example, mapping.joints, "columns").dimensions]
    if not has_so_arm(names):
        return []
    grippers = {name for name in names if "gripper" in name}
    in_use = (episode for episode in workspace.store.episodes() if not episode.labels.retired)
    stored = (joint for episode in in_use for joint in episode.spec.joints)
    spelled = ["percent" if name in grippers else unit for name in names]
    if any(joint.name in grippers and joint.unit == unit for joint in stored):
        _log.warning(
            "The gripper is in %s, as in the earlier imports here, but an SO arm's is in percent. "
            "To run on one, import all again with units=[%s].",
            unit,
            ",".join(spelled),
        )
        return []
    return spelled


def _with_keys(
    mapping: SourceMapping,
    example: Recording,
    task: str | None,
    instruction: str | None,
    units: str | Sequence[str] | None,
) -> SourceMapping:
    if task is not None:
        mapping = replace(mapping, task=check_name("task", task))
    if (instruction := instruction or mapping.instruction) is not None:
        mapping = replace(mapping, instruction=check_instruction(instruction))
    if units is None or not mapping.joints.streams:
        return mapping
    named = tuple(map(unit_named, [units] if isinstance(units, str) else units))
    for unit in set(named) - set(MAPPING_UNITS):
        raise unknown_name("unit", unit, MAPPING_UNITS)
    action = mapping.action
    if action.streams not in ((), (NEXT_JOINTS,)) and action.space != "cartesian":
        widths = {len(gather(example, c, "columns").dimensions) for c in (mapping.joints, action)}
        action = replace(action, units=named) if len(widths) == 1 else action
    return replace(mapping, joints=replace(mapping.joints, units=named), action=action)


def _assumptions(
    mapping: SourceMapping, example: Recording, proposed: Proposed | None
) -> list[str]:
    """Says what was decided without the user. A mapping file confirms the `proposed`."""
    assumptions = []
    if proposed is not None:
        action = mapping.action
        if mapping.joints.streams:
            assumptions.append(f"The joints are {', '.join(mapping.joints.streams)}.")
        if action.streams:
            assumptions.append(
                f"The action is {', '.join(action.streams)} ({action.mode}; space: {action.space})."
            )
        assumptions += proposed.assumptions
    if example.steps is None and example.step_times is None and mapping.rate_hz is None:
        cameras = any(map(is_camera, example.streams.values())) and mapping.cameras != {}
        assumptions.append(f"Steps follow the {'slowest camera' if cameras else 'joint readings'}.")
    raw = [s for s in example.streams.values() if isinstance(s, Arrays) and is_camera(s)]
    if not mapping.lossless and any(is_large(*stream.shape[:2]) for stream in raw):
        assumptions.append(
            "Large raw images become video. `lossless: true` in a mapping keeps them exact."
        )
    return assumptions
