"""Stages a source's recordings one by one, and then stores them all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from robot_cl.core import InputError, Spec
from robot_cl.store import Episode, EpisodeStore, Labels, Origin
from robot_cl.store.episode import is_held_out
from robot_cl.store.files import DamagedError, checksum
from robot_cl.store.formats import quality, staging
from robot_cl.store.formats.alignment import Aligned, align
from robot_cl.store.formats.columns import find
from robot_cl.store.formats.mapping import SourceMapping
from robot_cl.store.formats.recording import UNKNOWN, Numbers, Recording, UnreadableError
from robot_cl.workflows._notes import Notes

_MAX_TASK_CHARACTERS = 64


class Importer:
    """Assembles episodes in `folder`. The store is untouched until `commit`.

    Args:
        about: The source's `format`, and where it is: `source`.
        asked: Whether the user chose the mapping.

    Attributes:
        new: The ids of the staged episodes.
        known: Those that are in the store already.
        superseded: Earlier imports of the same recordings.
        rates: Those of the episodes, in Hz.
    """

    def __init__(
        self,
        store: EpisodeStore,
        folder: Path,
        about: dict[str, str],
        mapping: SourceMapping,
        asked: bool,
        notes: Notes,
    ) -> None:
        self.new: list[str] = []
        self.known: list[str] = []
        self.superseded: list[Episode] = []
        self.rates: set[float] = set()
        self._store, self._folder, self._about = store, folder, about
        self._mapping, self._asked, self._notes = mapping, asked, notes
        self._twins: dict[str, list[Episode]] = {}
        """By id: the other readings of the same episode, whose labels it takes over."""
        self._copies = Counter[str]()
        self._orders: dict[str, list[str]] = {}
        self._purged = store.purged_ids()
        self._stored = {episode.id: episode for episode in store.episodes()}
        self._next: dict[tuple[str, str], int] = defaultdict(int)
        self._earlier: dict[object, list[Episode]] = defaultdict(list)
        for episode in self._stored.values():
            key = episode.origin.kind, episode.origin.task
            self._next[key] = max(self._next[key], episode.origin.number + 1)
            if episode.origin.imported:
                for identity in _identities(episode.origin.imported, stored=True):
                    self._earlier[identity].append(episode)
                self._earlier[_renumbered(episode.origin.imported)].append(episode)

    def add(self, recording: Recording, on_episode: Callable[[int], object]) -> None:
        """Stages a recording's episodes. If any of it is unreadable, none of it counts."""
        self._check_order(recording)
        try:
            about = self._identify(recording)
            keys = _identities(about, stored=False)
            found = {e.id: e for key in keys for e in self._earlier.get(key, ())}
            if moved := not found and "lerobot" in about["format"] and "numbers" in about:
                found = {e.id: e for e in self._earlier.get(_renumbered(about), ())}
            if better := self._better(about, list(found.values()), moved):
                self.known += better
                return
            about |= {"asked": "yes"} if self._asked else {}
            read = []
            for each in self._stage(recording, about, list(found.values())):
                read.append(each)
                on_episode(len(read))
        except DamagedError as error:
            raise UnreadableError(str(error)) from error
        ids = {episode_id: staged for episode_id, staged, _ in read}
        self.new += [each for each, staged in ids.items() if staged and each not in self.new]
        self.known += [each for each, staged in ids.items() if not staged]
        replaced = [e for e in found.values() if e.id not in ids and not e.labels.retired]
        self.superseded += replaced
        for episode_id, staged, twins in read:
            # One that is stored already returns if an earlier way of reading is wanted again.
            if (staged and twins) or (replaced and episode_id in found):
                self._twins[episode_id] = twins

    def commit(self) -> None:
        """If this is cut short, importing again finishes it, as retiring comes last."""
        # Another recording may only have the same numbers, as a copy with other images does.
        known = set(self.known)
        self.superseded = [*{e.id: e for e in self.superseded if e.id not in known}.values()]
        self._store.write_root()
        for episode_id in self.new:
            self._store.add(self._folder / episode_id)
        for episode_id, twins in self._twins.items():
            others = {_about(e)["content"] for e in twins if e.id in known}
            if (own := [e for e in twins if _about(e)["content"] not in others]) or not twins:
                self._inherit(self._store.get(episode_id), own)
        for episode_id in sorted(self._stored.keys() & self.known):
            self._relabel(self._stored[episode_id])
        for episode in self.superseded:
            self._store.relabel(episode, retired=True)

    def _check_order(self, recording: Recording) -> None:
        """A bag's columns come in the order in which their publishers first spoke."""
        for key, columns in (("joints", self._mapping.joints), ("action", self._mapping.action)):
            by_place = columns.only is None and (columns.names or len({*(columns.units or ())}) > 1)
            for name in columns.streams if by_place else ():
                stream = recording.streams.get(find(recording, name) or name)
                if not isinstance(stream, Numbers):
                    continue
                order = [each.name for each in stream.dimensions]
                first = self._orders.setdefault(name, order)
                if order != first and sorted(order) == sorted(first):
                    raise InputError(
                        f"{recording.name} has the columns of {name} in another order, so the "
                        "names and units would go to the wrong ones. List them in a mapping, as "
                        f"in `{key}: {{only: [{', '.join(first)}]}}`, with any other stream's."
                    )

    def _identify(self, recording: Recording) -> dict[str, str]:
        about = self._about | {"name": recording.name} | staging.digests(recording)
        self._copies[about["content"]] += 1
        # A data set may list equal episodes on purpose. Equal bags are one recording.
        if recording.steps and (copy := self._copies[about["content"]]) > 1:
            about["content"] += f"-{copy}"
        return about

    def _better(self, about: dict[str, str], earlier: list[Episode], moved: bool) -> list[str]:
        """Returns earlier imports that had more of the recording, or whose reading was stated."""
        live = [e for e in earlier if not e.labels.retired]
        if fuller := [e.id for e in live if int(_about(e)["readings"]) > int(about["readings"])]:
            self._notes.add(about["name"], "Not imported, as an earlier import has more of it.")
            return fuller
        same = [e for e in earlier if _about(e)["content"] == about["content"]]
        if moved:  # One that this source still has in its old place is another episode.
            same = [e for e in earlier if e.id not in self.known]
        return [e.id for e in same if "asked" in _about(e) and not self._asked]

    def _relabel(self, episode: Episode) -> None:
        """A task or instruction that this import states anew applies to what is already here."""
        asked = {"task": self._mapping.task, "instruction": self._mapping.instruction}
        if not any(asked.values()):
            return
        recorded = self._store.index.read(episode.id).labels
        changes = {
            key: value
            for key, value in asked.items()
            if value and value not in (getattr(episode.labels, key), getattr(recorded, key))
        }
        if changes:
            self._store.relabel(episode, **changes)
            self._notes.add(_about(episode)["recording"], f"Changed its {' and '.join(changes)}.")

    def _inherit(self, episode: Episode, twins: list[Episode]) -> None:
        """Carries over what the user has said of the same episode, read another way."""
        asked = {key: getattr(self._mapping, key) for key in ("task", "instruction")}
        for twin in twins:
            stated = _about(twin)
            own = {"retired", *(key for key in asked if asked[key] not in (None, stated.get(key)))}
            changes = self._store.labels.changes(twin.id)
            self._store.labels.merge(episode.id, {k: c for k, c in changes.items() if k not in own})
        retired = bool(twins) and all(twin.labels.retired for twin in twins)
        if retired != episode.labels.retired:
            self._store.relabel(episode, retired=retired)

    def _stage(
        self, recording: Recording, about: dict[str, str], earlier: list[Episode]
    ) -> Iterator[tuple[str, bool, list[Episode]]]:
        """Yields each episode's id, whether it is new, and its twins among the `earlier`."""
        for episode in align(recording, self._mapping):
            episode_id = staging.episode_id(episode, about["content"], self._mapping.lossless)
            twins = [e for e in earlier if e.id != episode_id and _overlap(e, episode)]
            # If it was purged only as an outdated reading of an episode, it may come back.
            unwanted = episode_id in self._purged and all(e.labels.retired for e in twins)
            new = episode_id not in self._stored and not unwanted
            self.rates.add(episode.spec.rate_hz)
            if new:
                self._warn(episode, recording.name)
                labels, origin = self._describe(episode, about, twins)
                if not staging.is_staged(folder := self._folder / episode_id):
                    staging.stage(folder, episode, labels, origin, self._mapping.lossless)
            yield episode_id, new, twins

    def _describe(
        self, episode: Aligned, about: dict[str, str], twins: list[Episode]
    ) -> tuple[Labels, Origin]:
        stated = {
            key: value
            for key in ("task", "instruction")
            for value in (*(_about(twin).get(key) for twin in twins), getattr(self._mapping, key))
            if value
        }
        said = stated.get("instruction") or episode.labels.get("instruction")
        stem = Path(about["source"]).name.partition(".")[0]
        task = stated.get("task") or _task_name(str(episode.labels.get("task") or said or stem))
        success = episode.labels.get("success")
        labels = Labels(
            task, str(said or task.replace("_", " ")), None if success is None else bool(success)
        )
        kind = (
            "rollout"
            if episode.labels.get("kind") in ("rollout", "correction")
            else "demonstration"
        )
        if same := [e for e in twins if _about(e)["recording"] == episode.name]:
            number = same[-1].origin.number
        else:
            number = self._next[kind, task]
            self._next[kind, task] += 1
        held_out = is_held_out(number) or any(twin.origin.held_out for twin in twins)
        own = {"recording": episode.name, "span_s": "{:.4f} {:.4f}".format(*episode.span_s)}
        own |= {"robot_type": str(robot)} if (robot := episode.labels.get("robot_type")) else {}
        imported = about | own | stated
        return labels, Origin(kind, task, number, held_out=held_out, imported=imported)

    def _warn(self, episode: Aligned, recording: str) -> None:
        for warning in episode.warnings:
            self._notes.add(recording, warning)
        for problem, particulars in quality.problems(episode):
            self._notes.add(episode.name, problem, particulars)
        joints, actions = episode.spec.joint_names, episode.spec.action_names
        if actions and set(actions) < set(joints):
            idle = ", ".join(name for name in joints if name not in actions)
            self._notes.add(
                episode.name,
                f"No action drives {idle}. If the robot has a command for it, add that to a "
                "mapping's `action`. If not, leave the joint out with `joints.only`.",
            )
        if unknown := _without_units(episode.spec):
            self._notes.add(
                episode.name,
                f"The units of {' and '.join(unknown)} are unknown, and are recorded as such. A "
                "policy can learn from them, but will not move a robot. To state them, import "
                "again with units= or a mapping.",
            )


def _without_units(spec: Spec) -> list[str]:
    actions, named = spec.action.dimensions if spec.action else (), []
    for group, values in (("the joints", spec.joints), ("the action", actions)):
        if names := [value.name for value in values if value.unit == UNKNOWN]:
            named.append(group if len(names) == len(values) else ", ".join(names))
    return list(dict.fromkeys(named))


def _identities(about: dict[str, str], stored: bool) -> list[object]:
    """A recording is known anywhere by its content, and in its own place by a part of that."""
    parts = ["numbers", "start"]
    if not stored or "numbers" not in about:  # Images alone say little if the numbers differ.
        parts.append("images")
    place = about["source"], about["name"]
    return [about["content"], *((*place, about[part]) for part in parts if part in about)]


def _renumbered(about: dict[str, str]) -> object:
    """When LeRobot deletes an episode, it renumbers the later ones and encodes them again."""
    return about["source"], about.get("numbers")


def _about(episode: Episode) -> dict[str, str]:
    return episode.origin.imported or {}


def _overlap(other: Episode, episode: Aligned) -> bool:
    first, last = map(float, _about(other)["span_s"].split())
    return first <= episode.span_s[1] + 1e-3 and episode.span_s[0] <= last + 1e-3


def _task_name(text: str) -> str:
    name = re.sub(r"[^\w.-]+|\.+(?!\w)", "_", unicodedata.normalize("NFC", text)).strip("_.-")
    name = name if name == text else re.sub("_+", "_", name).lower()
    if not 0 < len(name) <= _MAX_TASK_CHARACTERS and name != text[:100]:
        name = f"{name[:_MAX_TASK_CHARACTERS] or 'task'}_{checksum(text.encode()):08x}"
    return name or "task"
