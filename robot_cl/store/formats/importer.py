"""Stages a source's recordings one by one, and then stores them all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from robot_cl.core import InputError, Spec
from robot_cl.store import Episode, EpisodeStore, Labels, Origin
from robot_cl.store.episode import is_held_out
from robot_cl.store.files import DamagedError, checksum
from robot_cl.store.formats import quality, staging
from robot_cl.store.formats.alignment import Aligned, align
from robot_cl.store.formats.columns import find
from robot_cl.store.formats.copies import Motions, looks_alike
from robot_cl.store.formats.import_history import About, History, about_of, overlap, span_of
from robot_cl.store.formats.import_warnings import Notes
from robot_cl.store.formats.mapping import SourceMapping
from robot_cl.store.formats.recording import UNKNOWN, Numbers, Recording, UnreadableError

_MAX_TASK_CHARACTERS = 64
_PURGED = "Not imported, as you purged it from this workspace. force=true imports it again."
_STATED = ("task", "instruction")


class Importer:
    """Assembles episodes in `folder`. The store is untouched until `commit`.

    Args:
        about: The source's `format`, where it is (`source`), and whether the user has `asked` for
            this reading, with a "mapping" or with "units".
        force: Whether this reading replaces any other, and any copy.

    Attributes:
        new: The ids of the staged episodes.
        known: Those that are in the store already.
        returned: Those of them that take a later reading's place again.
        copies: How many episodes were left out as copies of stored ones.
        superseded: Earlier imports of the same recordings.
        rates: Those of the episodes, in Hz.
    """

    def __init__(
        self,
        store: EpisodeStore,
        folder: Path,
        about: About,
        mapping: SourceMapping,
        force: bool,
        notes: Notes,
    ) -> None:
        self.new: list[str] = []
        self.known: list[str] = []
        self.returned: list[str] = []
        self.copies = 0
        self.superseded: list[Episode] = []
        self.rates: set[float] = set()
        self._store, self._folder, self._about = store, folder, about
        self._mapping, self._force, self._notes = mapping, force, notes
        self._twins: dict[str, list[Episode]] = {}
        """By id: the other readings of the same episode, whose labels it takes over."""
        self._abouts: dict[str, About] = {}
        self._repeats = Counter[str]()
        self._orders: dict[str, list[str]] = {}
        self._history = History(store)
        self._motions = Motions(self._history.stored.values())
        self._next: dict[tuple[str, str], int] = defaultdict(int)
        for episode in self._history.stored.values():
            key = episode.origin.kind, episode.origin.task
            self._next[key] = max(self._next[key], episode.origin.number + 1)

    def add(self, recording: Recording, on_episode: Callable[[int], object]) -> None:
        """Stages a recording's episodes. If any of it is unreadable, none of it counts."""
        self._check_order(recording)
        try:
            about = self._identify(recording)
            earlier, moved = self._history.readings_of(about)
            episodes = {
                staging.episode_id(episode, about["content"], self._mapping): episode
                for episode in align(recording, self._mapping)
            }
            # One that this source still has in its old place is another episode.
            own = [e for e in earlier if not (moved and e.id in self.known)]
            if standing := [] if self._force else self._standing(about, episodes, own):
                self.known += [episode.id for episode in standing]
                return
            read = {}
            for episode_id, episode in episodes.items():
                if (outcome := self._stage(episode_id, episode, about, earlier)) is not None:
                    read[episode_id] = outcome
                on_episode(len(read))
        except DamagedError as error:
            raise UnreadableError(str(error)) from error
        self.copies += len(episodes) - len(read)
        self.new += [each for each, (staged, _) in read.items() if staged and each not in self.new]
        self.known += [each for each, (staged, _) in read.items() if not staged]
        others = [*earlier, *(twin for _, twins in read.values() for twin in twins)]
        replaced = [e for e in others if e.id not in episodes and not e.labels.retired]
        self.superseded += replaced
        for episode_id, (staged, twins) in read.items():
            stored = self._history.stored.get(episode_id)
            if stored and stored.labels.retired and any(not e.labels.retired for e in twins):
                self.returned.append(episode_id)
            was_purged = episode_id in self._history.purged  # Its labels still say retired.
            if (staged and (twins or was_purged)) or (stored and replaced):
                self._twins[episode_id] = twins

    def commit(self) -> None:
        """If this is cut short, importing again finishes it, as retiring comes last."""
        # Another recording may only have the same numbers, as a copy with other images does.
        known, stored = set(self.known), self._history.stored
        self.superseded = [*{e.id: e for e in self.superseded if e.id not in known}.values()]
        self._store.write_root()
        for episode_id in self.new:
            self._store.add(self._folder / episode_id)
        for episode_id, twins in self._twins.items():
            others = {about_of(e).get("content") for e in twins if e.id in known}
            if (own := [e for e in twins if about_of(e).get("content") not in others]) or not twins:
                self._inherit(self._store.get(episode_id), own)
        given = [each for at in sorted(stored.keys() & known) for each in self._relabel(stored[at])]
        self._history.note({each: self._abouts[each] for each in self.new}, given)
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

    def _identify(self, recording: Recording) -> About:
        about = self._about | {"name": recording.name} | staging.digests(recording)
        self._repeats[about["content"]] += 1
        # A data set may list equal episodes on purpose. Equal bags are one recording.
        if recording.steps and (repeat := self._repeats[about["content"]]) > 1:
            about["content"] += f"-{repeat}"
        return about

    def _standing(
        self, about: About, episodes: Mapping[str, Aligned], earlier: list[Episode]
    ) -> list[Episode]:
        """Returns the earlier import of a recording, if this one would lose or undo some of it."""
        live = [e for e in earlier if not e.labels.retired]
        if any(int(about_of(e)["readings"]) > int(about["readings"]) for e in live):
            self._notes.add(about["name"], "Not imported, as an earlier import has more of it.")
            return live
        if not (rivals := [e for e in live or earlier if e.id not in episodes]):
            return []
        if live and max(live, key=lambda e: e.created).id in episodes:
            return []  # This reading's own commit was cut short.
        lengths = {len(episode.times) for episode in episodes.values()}
        is_whole = all(e.steps in lengths for e in rivals)
        is_same = all(about_of(e)["content"] == about["content"] for e in rivals)
        # Only a mapping cuts, and earlier releases did not note that there was one.
        care = 2 if is_same and not is_whole else max(_care(about_of(e)) for e in rivals)
        # Of the readings that were replaced, only one that differs in its units alone returns.
        history, only_units = self._history, is_same and max(care, _care(about)) < 2
        is_repeat = all(each in history.stored or each in history.purged for each in episodes)
        if not (care > _care(about) or (is_repeat and not only_units)):
            return []
        if live:
            self._notes.add(
                about["name"],
                "Its import stays as it is, as this would undo what was chosen for it. Give "
                "another mapping, or force=true, to change it.",
            )
        elif history.purged.intersection(episodes):
            self._notes.add(about["name"], _PURGED)
        return live or earlier

    def _relabel(self, episode: Episode) -> list[tuple[str, str, str]]:
        """A task or instruction that this import states anew applies to what is already here."""
        stated = {key: value for key in _STATED if (value := getattr(self._mapping, key))}
        if not stated:
            return []
        recorded = self._store.index.read(episode.id).labels
        anew = {
            key: value
            for key, value in stated.items()
            if self._force
            or not (value == getattr(recorded, key) or self._history.was_given(episode, key, value))
        }
        if changes := {
            k: value for k, value in anew.items() if value != getattr(episode.labels, k)
        }:
            self._store.relabel(episode, **changes)
            self._notes.add(about_of(episode)["recording"], f"Changed its {' and '.join(changes)}.")
        return [(episode.id, key, value) for key, value in anew.items()]

    def _inherit(self, episode: Episode, twins: list[Episode]) -> None:
        """Carries over what the user has said of the same episode, read another way."""
        stated = {key: value for key in _STATED if (value := getattr(self._mapping, key))}
        for twin in twins:
            anew = (k for k, value in stated.items() if not self._history.was_given(twin, k, value))
            own = {"retired", *anew}
            changes = self._store.labels.changes(twin.id)
            self._store.labels.merge(episode.id, {k: c for k, c in changes.items() if k not in own})
        retired = bool(twins) and all(twin.labels.retired for twin in twins)
        if retired != episode.labels.retired:
            self._store.relabel(episode, retired=retired)
            if retired:
                self._notes.add(
                    about_of(episode)["recording"], "Retired, as its earlier import is."
                )

    def _stage(
        self, episode_id: str, episode: Aligned, about: About, earlier: list[Episode]
    ) -> tuple[bool, list[Episode]] | None:
        """Returns whether it is new, and its twins; or None if it is a copy that is left out."""
        history, kin = self._history, []
        twins = [e for e in earlier if e.id != episode_id and overlap(span_of(e), episode.span_s)]
        if not earlier or (self._force and all(e.labels.retired for e in earlier)):
            kin = [e for e in self._motions.shared_with(episode) if e.id != episode_id]
        if originals := [e for e in kin if looks_alike(episode, e)]:
            if not self._force:
                problem = (
                    "Not imported, as it is a copy of a stored episode. force=true replaces that."
                )
                self._notes.add(episode.name, problem, originals[-1].id)
                return None
            twins += originals
        self.rates.add(episode.spec.rate_hz)
        if episode_id in history.stored:
            return False, twins
        # If it was purged only as an outdated reading of an episode, it may come back.
        is_unwanted = episode_id in history.purged and all(e.labels.retired for e in twins)
        if not self._force and (is_unwanted or history.was_purged(about, episode.span_s, earlier)):
            self._notes.add(episode.name, _PURGED)
            return False, twins
        self._warn(episode, about["name"])
        labels, origin = self._describe(episode, about, twins, kin)
        if not staging.is_staged(folder := self._folder / episode_id):
            staging.stage(folder, episode, labels, origin, self._mapping.lossless)
        self._abouts[episode_id] = origin.imported or {}
        return True, twins

    def _describe(
        self, episode: Aligned, about: About, twins: list[Episode], kin: list[Episode]
    ) -> tuple[Labels, Origin]:
        stated = {
            key: value
            for key in _STATED
            for value in (*(about_of(twin).get(key) for twin in twins), getattr(self._mapping, key))
            if value
        }
        said = stated.get("instruction") or episode.labels.get("instruction")
        stem = Path(about["source"]).name.partition(".")[0]
        task = stated.get("task") or _task_name(str(episode.labels.get("task") or said or stem))
        success = episode.labels.get("success")
        labels = Labels(
            task, str(said or task.replace("_", " ")), None if success is None else bool(success)
        )
        # A rollout that did another task than it was told is learned as long as it shows that.
        kind, told = episode.driving.kind, episode.labels.get("told")
        told = _task_name(str(told)) if told else task
        if same := [e for e in twins if about_of(e).get("recording") == episode.name]:
            number = same[-1].origin.number
        else:
            number = self._next[kind, told]
            self._next[kind, told] += 1
        # The gate must not be shown a motion that was trained on, whatever the images.
        held_out = any(e.origin.held_out for e in (*twins, *kin)) or (
            is_held_out(number) and not kin
        )
        own = {"recording": episode.name, "span_s": "{:.4f} {:.4f}".format(*episode.span_s)}
        own |= {"robot_type": str(robot)} if (robot := episode.labels.get("robot_type")) else {}
        imported, led = about | own | stated, bool(episode.labels.get("led"))
        return labels, Origin(kind, told, number, held_out=held_out, imported=imported, led=led)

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


def _care(about: About) -> int:
    """Ranks how much the user has said of a reading."""
    return 2 if about.get("asked") == "mapping" else int("asked" in about)


def _task_name(text: str) -> str:
    name = re.sub(r"[^\w.-]+|\.+(?!\w)", "_", unicodedata.normalize("NFC", text)).strip("_.-")
    name = name if name == text else re.sub("_+", "_", name).lower()
    if not 0 < len(name) <= _MAX_TASK_CHARACTERS and name != text[:100]:
        name = f"{name[:_MAX_TASK_CHARACTERS] or 'task'}_{checksum(text.encode()):08x}"
    return name or "task"
