"""Opens a source for an import, and decides which mapping it is read with."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl.core import InputError, unknown_name
from robot_cl.core.matching import LEROBOT_UNITS, has_so_arm
from robot_cl.core.text import listed, printable
from robot_cl.store import EpisodeStore, formats
from robot_cl.store.builder import is_large
from robot_cl.store.files import write_atomically
from robot_cl.store.formats.columns import camera_streams, find, gather
from robot_cl.store.formats.draft_mapping import describe_streams, draft_text
from robot_cl.store.formats.import_warnings import ImportWarnings
from robot_cl.store.formats.lerobot.units import unit_by_name
from robot_cl.store.formats.mapping import (
    MAPPING_UNITS,
    NEXT_JOINTS,
    Columns,
    read_mapping,
    unit_named,
)
from robot_cl.store.formats.rates import TrueRates
from robot_cl.store.formats.recording import Arrays, Numbers, Recording, UnreadableError, is_camera

_log = logging.getLogger(__name__)
_MAX_LISTED = 30
_MIN_PEEKED, _MAX_PEEKED = 4, 20


class MappingNeededError(InputError):
    """A source can be read in several ways. `mapping` is a draft that works as it stands."""

    def __init__(self, message: str, mapping: Path) -> None:
        super().__init__(message, mapping)
        self.mapping = mapping

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def fields(self) -> dict[str, object]:
        return {"mapping": self.mapping}


class SourceReader:
    """Reads the recordings of a file, a folder or a data set on the Hub.

    Attributes:
        about: What every imported episode notes: the `format`, the `source`, and whether the user
            `asked` for this mapping.
        mapping: How the source is read. It begins as the format's proposal.
    """

    def __init__(self, address: str | Path, store: EpisodeStore) -> None:
        self._address, self._store = address, store
        self._path = formats.locate(address)
        self.source, self.warnings = formats.open_source(self._path), ImportWarnings(self._path)
        # A data set from the Hub keeps its id, as its folder changes with each revision.
        name = self._path if Path(address).expanduser().exists() else address
        self.about = {"format": self.source.format, "source": str(name)}
        self._unread = self._load_all()
        self._peeked = self._peek()
        if not self._peeked:
            raise self.nothing_to_import()
        self._example = max(self._peeked, key=lambda recording: len(recording.streams))
        self.proposed = self.source.propose(self._example)
        self.mapping = self.proposed.mapping
        self._has_mapping_file = self._has_so_gripper = False
        self._other_units: dict[str, str] = {}

    def write_draft(self) -> Path:
        """Writes the proposal as a mapping file. A draft that the user has edited is kept."""
        data = draft_text(str(self._address), self._example, self.proposed).encode()
        stem = re.sub(r"\W+", "_", self._path.name)[:80]
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        paths = (self._store.workspace / "mappings" / f"{name}.yaml" for name in names)
        path = next(each for each in paths if not each.exists() or each.read_bytes() == data)
        write_atomically(path, data)
        return path

    def apply_mapping(self, file: str | Path | None) -> None:
        """Applies the user's mapping file, or asks for one if the proposal has open questions."""
        if file is None:
            if self.proposed.questions:
                raise self._mapping_needed()
            return
        self.mapping = read_mapping(Path(file).expanduser(), self.mapping)
        self._has_mapping_file, self.about["asked"] = True, "mapping"
        if self._unknown_streams():
            self._peeked += itertools.islice(self._unread, _MAX_PEEKED)
        if unknown := self._unknown_streams():
            known = {name for recording in self._peeked for name in recording.streams}
            raise InputError(f"{file}: {unknown_name('stream', unknown[0], known)}")
        if isinstance(swapped := self.mapping.swap_red_blue, tuple):
            known = {name for each in self._peeked for name in camera_streams(each, self.mapping)}
            if unknown := [name for name in swapped if name not in known]:
                raise InputError(f"{file}: {unknown_name('camera', unknown[0], known)}")

    def apply_units(self, units: str | Sequence[str]) -> None:
        """Sets the units of the joints, and of an action that has as many values."""
        self.about.setdefault("asked", "units")
        joints, action = self.mapping.joints, self.mapping.action
        if not joints.streams:
            return
        named = tuple(map(unit_named, [units] if isinstance(units, str) else units))
        for unit in named:
            if unit not in MAPPING_UNITS:
                raise unknown_name("unit", unit, MAPPING_UNITS)
        is_angle = isinstance(units, str) and named[0] in (*LEROBOT_UNITS, "rad")
        by_name = {}
        if is_angle and self.source.format.startswith("lerobot"):
            by_name = self._lerobot_units(named[0])
            named = tuple(by_name[name] for name in self._names(joints))
        if action.streams not in ((), (NEXT_JOINTS,)):
            names, is_cartesian = self._names(action), action.space == "cartesian"
            is_as_wide = len(names) == len(self._names(joints))
            # Names such as motor_0 match by chance, so only known speeds explain another width.
            is_named = by_name.keys() >= set(names) and (is_as_wide or bool(self._other_units))
            if named == ("native",):
                action = replace(action, units=named)
            elif is_named and not is_cartesian:
                action = replace(action, units=tuple(by_name[name] for name in names))
            elif is_as_wide and not is_cartesian:
                action = replace(action, units=named)
        self.mapping = replace(self.mapping, joints=replace(joints, units=named), action=action)

    def recordings(self) -> Iterator[Recording]:
        """Yields the readable recordings. It can be called only once."""
        rates = TrueRates()
        for recording in itertools.chain(self._peeked, self._unread):
            if self.mapping.rate_hz is None:
                rates.correct(recording)
            yield recording
            if not self._has_mapping_file and not self.mapping.action.streams:
                for name in self.source.propose(recording).mapping.action.streams:
                    hint = f"It has {name}, which a mapping can make the action."
                    self.warnings.add(recording.name, hint)

    def assumptions(self) -> list[str]:
        """Lists what was decided without the user. A mapping file confirms the proposal."""
        mapping, example, found = self.mapping, self._example, []
        if not self._has_mapping_file:
            if mapping.joints.streams:
                found.append(f"The joints are {', '.join(mapping.joints.streams)}.")
            if (action := mapping.action).streams:
                streams = ", ".join(action.streams)
                found.append(f"The action is {streams} ({action.mode}; space: {action.space}).")
            found += self.proposed.assumptions
        cameras = [stream for stream in example.streams.values() if is_camera(stream)]
        if example.steps is None and example.step_times is None and mapping.rate_hz is None:
            clock = "slowest camera" if cameras and mapping.cameras != {} else "joint readings"
            found.append(f"Steps follow the {clock}.")
        raw = [camera for camera in cameras if isinstance(camera, Arrays)]
        if not mapping.lossless and any(is_large(*camera.shape[:2]) for camera in raw):
            found.append(
                "Large raw images become video. `lossless: true` in a mapping keeps them exact."
            )
        if self._has_so_gripper:
            found.append("The gripper is in percent, as LeRobot records an SO arm's.")
        if self._other_units:
            others = [f"{name} in {unit}" for name, unit in self._other_units.items()]
            found.append(f"Speeds and torques are as LeRobot records them: {listed(others, 6)}.")
        return found

    def nothing_to_import(self) -> InputError:
        warnings = [*self.warnings.lines(), *self.source.warnings][:5]
        causes = [printable(warning.replace("Not imported. ", "")) for warning in warnings]
        return InputError("\n".join([f"Nothing in {self._path} can be imported.", *causes]))

    def _load_all(self) -> Iterator[Recording]:
        for name, load in self.source.recordings.items():
            try:
                yield load()
            except UnreadableError as error:
                self.warnings.add(name, f"Not imported. {error}")

    def _peek(self) -> list[Recording]:
        """Reads a few recordings, as the first may lack files or topics."""
        peeked, with_numbers = [], 0
        for recording in itertools.islice(self._unread, _MAX_PEEKED):
            peeked.append(recording)
            with_numbers += any(isinstance(each, Numbers) for each in recording.streams.values())
            if with_numbers == _MIN_PEEKED:
                break
        return peeked

    def _mapping_needed(self) -> MappingNeededError:
        draft, streams = self.write_draft(), describe_streams(self._example)
        if len(streams) > _MAX_LISTED:
            streams[_MAX_LISTED:] = [f"and {len(streams) - _MAX_LISTED} more"]
        lines = [
            f"{self._address} can be read in several ways. It holds:",
            *(f"  {line}" for line in streams),
            *self.proposed.questions,
            f"Check or edit the draft, then repeat the command with mapping={draft}",
        ]
        return MappingNeededError("\n".join(map(printable, lines)), draft)

    def _unknown_streams(self) -> list[str]:
        mapping = self.mapping
        sensors = (*(mapping.cameras or {}).values(), *(mapping.signals or {}).values())
        action = () if mapping.action.streams == (NEXT_JOINTS,) else mapping.action.streams
        return [
            name
            for name in (*mapping.joints.streams, *action, *sensors)
            if not any(name in each.absent_cameras or find(each, name) for each in self._peeked)
        ]

    def _names(self, columns: Columns) -> list[str]:
        return [value.name for value in gather(self._example, columns, "columns").dimensions]

    def _lerobot_units(self, angles: str) -> dict[str, str]:
        """Returns the units of the joints and of any commanded speeds, by name."""
        joints, action = self.mapping.joints, self.mapping.action
        for columns in (joints,) if action.streams in ((), (NEXT_JOINTS,)) else (joints, action):
            originals = self._names(replace(columns, names=None))
            for name, original in zip(self._names(columns), originals, strict=True):
                if unit := unit_by_name(original, angles) or unit_by_name(name, angles):
                    self._other_units[name] = unit
        names = self._names(joints)
        units = dict.fromkeys(names, angles) | self._other_units
        if angles not in LEROBOT_UNITS or not has_so_arm(names):
            return units
        grippers = {name for name in names if "gripper" in name} - self._other_units.keys()
        true = units | dict.fromkeys(grippers, "percent")
        in_use = (episode for episode in self._store.episodes() if not episode.labels.retired)
        stored = (joint for episode in in_use for joint in episode.spec.joints)
        if any(joint.name in grippers and joint.unit == angles for joint in stored):
            _log.warning(
                "The gripper is in %s, as in the earlier imports here, but an SO arm's is in "
                "percent. To run on one, import all again with units=[%s].",
                angles,
                ",".join(true[name] for name in names),
            )
            return units
        self._has_so_gripper = True
        return true
