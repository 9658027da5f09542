"""Stages a source's recordings one by one, and then stores them all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

from robot_cl.core import InputError, Spec
from robot_cl.store import Episode, EpisodeStore, Labels, Origin
from robot_cl.store.episode import is_held_out
from robot_cl.store.files import DamagedError, checksum
from robot_cl.store.formats import quality, staging
from robot_cl.store.formats.alignment import Aligned, align
from robot_cl.store.formats.columns import find
from robot_cl.store.formats.copies import Motions, looks_alike
from robot_cl.store.formats.import_history import About, ImportHistory, about_of, overlap, span_of
from robot_cl.store.formats.import_warnings import ImportWarnings
from robot_cl.store.formats.mapping import SourceMapping
from robot_cl.store.formats.pictures import Pictures
from robot_cl.store.formats.recording import UNKNOWN, Numbers, Recording, UnreadableError
from robot_cl.store.records import ImportedFrom

_MAX_TASK_CHARACTERS = 64
_PURGED = "Not imported, as you purged it from this workspace. force=true imports it again."
_STATED = ("task", "instruction")
_RETIRED = ("retired", "true")


class Importer:
    """Assembles episodes in `folder`. The store is untouched until `commit`.

    Args:
        about: The source's `format`, its path (`source`), and whether the user has `asked` for
            this mapping, with a "mapping" file or with "units".
        force: Whether the episodes replace any earlier import of them, and any copy.

    Attributes:
        new: The ids of the staged episodes.
        known: The ids of the episodes that are in the store already, or were purged from it.
        copies: How many episodes were left out as copies of stored ones.
    """

    def __init__(
        self,
        store: EpisodeStore,
        folder: Path,
        about: About,
        mapping: SourceMapping,
        force: bool,
        warnings: ImportWarnings,
    ) -> None:
        self.new: list[str] = []
        self.known: list[str] = []
        self._restored: list[str] = []
        """Known episodes that take the place of a later import again."""
        self.copies = 0
        self._superseded: list[Episode] = []
        self._rates: set[float] = set()
        self._store, self._folder, self._about = store, folder, about
        self._mapping, self._force, self._warnings = mapping, force, warnings
        self._stated = {key: value for key in _STATED if (value := getattr(mapping, key))}
        self._predecessors: dict[str, list[Episode]] = {}
        """By id: the earlier imports of the same episode, whose labels it takes over."""
        self._failed: set[str] = set()
        """The ids of the episodes that the source says have failed."""
        self._removed: dict[str, list[Episode]] = {}
        """By id, the earlier imports of each episode that was deleted from the source's list."""
        self._abouts: dict[str, About] = {}
        self._repeats = Counter[str]()
        self._orders: dict[str, list[str]] = {}
        self._history = ImportHistory(store)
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
            earlier, moved = self._history.imports_of(about)
            if any("instruction" in each for each in (self._stated, *map(about_of, earlier))):
                recording.tasks = {}  # The pieces would all get the user's instruction.
            episodes = {
                staging.episode_id(episode, about["content"], self._mapping): episode
                for episode in align(recording, self._mapping)
            }
            # One that this source still has in its old place is another episode.
            own = [e for e in earlier if not (moved and e.id in self.known)]
            kept = [] if self._force else self._kept_import(about, episodes, own, recording.steps)
            ids = [episode.id for episode in kept] or [*episodes]
            if recording.labels.get("success") is False:
                self._failed.update(ids)
            if recording.labels.get("retired"):
                self._removed |= dict.fromkeys(ids, own)
            if kept:
                self.known += [episode.id for episode in kept]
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
        others = earlier + [e for _, predecessors in read.values() for e in predecessors]
        replaced = [e for e in others if e.id not in episodes and not e.labels.retired]
        self._superseded += replaced
        for episode_id, (staged, predecessors) in read.items():
            stored = self._history.stored.get(episode_id)
            if stored and stored.labels.retired and any(not e.labels.retired for e in predecessors):
                self._restored.append(episode_id)
            was_purged = episode_id in self._history.purged  # Its labels still say retired.
            if (staged and (predecessors or was_purged)) or (stored and replaced):
                self._predecessors[episode_id] = predecessors

    def commit(self) -> None:
        """Stores the staged episodes. It retires last, so a new import can resume after a crash."""
        # Another recording may only have the same numbers, as a copy with other images does.
        known, stored = set(self.known), self._history.stored
        self._superseded = [*{e.id: e for e in self._superseded if e.id not in known}.values()]
        self._store.write_root()
        for episode_id in self.new:
            self._store.add(self._folder / episode_id)
        for episode_id, predecessors in self._predecessors.items():
            others = {about_of(e).get("content") for e in predecessors if e.id in known}
            own = [e for e in predecessors if about_of(e).get("content") not in others]
            if own or not predecessors:
                self._inherit(self._store.get(episode_id), own)
        given = [each for at in sorted(stored.keys() & known) for each in self._relabel(stored[at])]
        for episode_id in sorted(self._failed & stored.keys()):
            self._mark_failed(self._store.get(episode_id))
        for episode_id in (each for each in self._removed if each in stored or each in self.new):
            given += self._retire_removed(self._store.get(episode_id))
        self._history.note({each: self._abouts[each] for each in self.new}, given)
        for episode in self._superseded:
            self._store.relabel(episode, retired=True)

    def added(self) -> list[Episode]:
        """Returns, after `commit`, the episodes that are new or in use again."""
        return [self._store.get(episode_id) for episode_id in (*self.new, *self._restored)]

    @property
    def already_imported(self) -> int:
        return len(self.known) - len(self._restored) + self.copies

    def warnings(self) -> list[str]:
        lines = self._warnings.lines()
        if len(self._rates) > 1:
            rates = ", ".join(f"{rate:g}" for rate in sorted(self._rates))
            lines.append(
                f"The episodes differ in rate ({rates} Hz), so they cannot be exported together, "
                "nor learned together if their actions are relative. `rate_hz` in a mapping gives "
                "them one."
            )
        if self._superseded:
            lines.append(
                f"Retired {len(self._superseded)} episodes of an earlier import of the same "
                "recordings. `robot-cl episodes purge=true` frees their space."
            )
        return lines

    def _check_order(self, recording: Recording) -> None:
        """Refuses columns whose order changes, as a bag's depends on which node published first."""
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

    def _kept_import(
        self,
        about: About,
        episodes: Mapping[str, Aligned],
        earlier: list[Episode],
        steps: int | None,
    ) -> list[Episode]:
        """Returns the earlier import of a recording, if this one would lose or undo some of it."""
        in_use = [e for e in earlier if not e.labels.retired]
        if any(int(about_of(e)["readings"]) > int(about["readings"]) for e in in_use):
            self._warnings.add(about["name"], "Not imported, as an earlier import has more of it.")
            return in_use
        if not (others := [e for e in in_use or earlier if e.id not in episodes]):
            return []
        if in_use and max(in_use, key=lambda e: e.created).id in episodes:
            return []  # This import's own commit was cut short.
        lengths = {steps, *(len(episode.times) for episode in episodes.values())}
        is_whole = all(e.steps in lengths for e in others)
        is_same = all(about_of(e)["content"] == about["content"] for e in others)
        # Only a mapping cuts, and earlier releases did not note that there was one.
        rank = 2 if is_same and not is_whole else max(_specificity(about_of(e)) for e in others)
        # A replaced import comes back only if it differs in nothing but its units.
        history, only_units = self._history, is_same and max(rank, _specificity(about)) < 2
        is_repeat = all(each in history.stored or each in history.purged for each in episodes)
        if not (rank > _specificity(about) or (is_repeat and not only_units)):
            return []
        if in_use:
            self._warnings.add(
                about["name"],
                "Its import stays as it is, as this would undo what was chosen for it. Give "
                "another mapping, or force=true, to change it.",
            )
        elif history.purged.intersection(episodes):
            self._warnings.add(about["name"], _PURGED)
        return in_use or earlier

    def _relabel(self, episode: Episode) -> list[tuple[str, str, str]]:
        """Gives a stored episode the task or instruction that this import newly states."""
        if not self._stated:
            return []
        recorded = self._store.index.read(episode.id).labels
        anew = {
            key: value
            for key, value in self._stated.items()
            if self._force
            or not (value == getattr(recorded, key) or self._history.was_given(episode, key, value))
        }
        changes = {key: new for key, new in anew.items() if new != getattr(episode.labels, key)}
        if changes:
            self._store.relabel(episode, **changes)
            self._warnings.add(
                about_of(episode)["recording"], f"Changed its {' and '.join(changes)}."
            )
        return [(episode.id, key, value) for key, value in anew.items()]

    def _mark_failed(self, episode: Episode) -> None:
        """Labels an episode that an earlier import left unjudged, unless the user has judged it."""
        is_judged = "success" in self._store.labels.changes(episode.id)
        if episode.labels.success is None and not is_judged:
            self._store.relabel(episode, success=False)
            self._warnings.add(
                about_of(episode)["recording"], "Labelled as failed, as the source says."
            )

    def _retire_removed(self, episode: Episode) -> list[tuple[str, str, str]]:
        """Retires it only once, so that the user can put it back to use."""
        imports = [e for e in (episode, *self._removed[episode.id]) if e.id in self._history.stored]
        if not any(self._history.was_given(each, *_RETIRED) for each in imports):
            self._store.relabel(episode, retired=True)
            self._warnings.add(
                about_of(episode)["recording"],
                "Retired, as it was deleted from the source's list of episodes. "
                "`robot-cl episodes episode=ID set_retired=false` puts it to use.",
                episode.id,
            )
        return [(episode.id, *_RETIRED)]

    def _inherit(self, episode: Episode, predecessors: list[Episode]) -> None:
        """Copies the user's labels from the earlier imports of the same episode."""
        for old in predecessors:
            anew = (k for k, v in self._stated.items() if not self._history.was_given(old, k, v))
            own = {"retired", *anew}
            changes = self._store.labels.changes(old.id)
            self._store.labels.merge(episode.id, {k: c for k, c in changes.items() if k not in own})
        retired = bool(predecessors) and all(e.labels.retired for e in predecessors)
        if retired != episode.labels.retired:
            self._store.relabel(episode, retired=retired)
            if retired:
                self._warnings.add(
                    about_of(episode)["recording"], "Retired, as its earlier import is."
                )

    def _stage(
        self, episode_id: str, episode: Aligned, about: About, earlier: list[Episode]
    ) -> tuple[bool, list[Episode]] | None:
        """Returns whether it is new, and its predecessors. A copy that is left out gives None."""
        history, same_motion = self._history, []
        predecessors = [
            e for e in earlier if e.id != episode_id and overlap(span_of(e), episode.span_s)
        ]
        if not earlier or (self._force and all(e.labels.retired for e in earlier)):
            same_motion = [e for e in self._motions.shared_with(episode) if e.id != episode_id]
        if originals := [e for e in same_motion if looks_alike(episode, e)]:
            if not self._force:
                problem = (
                    "Not imported, as it is a copy of a stored episode. force=true replaces that."
                )
                self._warnings.add(episode.name, problem, originals[-1].id)
                return None
            predecessors += originals
        self._rates.add(episode.spec.rate_hz)
        if episode_id in history.stored:
            return False, predecessors
        # If it was purged only as a replaced import of an episode, it may come back.
        is_unwanted = episode_id in history.purged and all(e.labels.retired for e in predecessors)
        if not self._force and (is_unwanted or history.was_purged(about, episode.span_s, earlier)):
            self._warnings.add(episode.name, _PURGED)
            return False, predecessors
        self._warn(episode, about["name"])
        labels, origin = self._describe(episode, about, predecessors, same_motion)
        pictures = Pictures(episode)
        if not staging.is_staged(folder := self._folder / episode_id):
            staging.stage(folder, pictures.episode, labels, origin, self._mapping.lossless)
        for problem, particulars in pictures.problems():
            self._warnings.add(episode.name, problem, particulars)
        self._abouts[episode_id] = cast(About, origin.imported)
        return True, predecessors

    def _describe(
        self,
        episode: Aligned,
        about: About,
        predecessors: list[Episode],
        same_motion: list[Episode],
    ) -> tuple[Labels, Origin]:
        abouts = [about_of(e) for e in predecessors]
        stated = {key: old[key] for key in _STATED for old in abouts if old.get(key)} | self._stated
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
        if same := [e for e in predecessors if about_of(e).get("recording") == episode.name]:
            number = same[-1].origin.number
        else:
            number = self._next[kind, told]
            self._next[kind, told] += 1
        # The gate must not be shown a motion that was trained on, whatever the images.
        held_out = is_held_out(number) and not same_motion
        held_out |= any(e.origin.held_out for e in (*predecessors, *same_motion))
        own = {"recording": episode.name, "span_s": "{:.4f} {:.4f}".format(*episode.span_s)}
        if robot := episode.labels.get("robot_type"):
            own["robot_type"] = str(robot)
        imported, led = cast(ImportedFrom, about | own | stated), bool(episode.labels.get("led"))
        return labels, Origin(kind, told, number, held_out=held_out, imported=imported, led=led)

    def _warn(self, episode: Aligned, recording: str) -> None:
        for warning in episode.warnings:
            self._warnings.add(recording, warning)
        for problem, particulars in quality.problems(episode):
            self._warnings.add(episode.name, problem, particulars)
        joints, actions = episode.spec.joint_names, episode.spec.action_names
        if actions and set(actions) < set(joints):
            idle = ", ".join(name for name in joints if name not in actions)
            self._warnings.add(
                episode.name,
                f"No action drives {idle}. If the robot has a command for it, add that to a "
                "mapping's `action`. If not, leave the joint out with `joints.only`.",
            )
        if unknown := _without_units(episode.spec):
            self._warnings.add(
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


def _specificity(about: About) -> int:
    """Ranks an import by what the user stated: 0 nothing, 1 the units, 2 a mapping file."""
    return 2 if about.get("asked") == "mapping" else int("asked" in about)


def _task_name(text: str) -> str:
    name = re.sub(r"[^\w.-]+|\.+(?!\w)", "_", unicodedata.normalize("NFC", text)).strip("_.-")
    name = name if name == text else re.sub("_+", "_", name).lower()
    if not 0 < len(name) <= _MAX_TASK_CHARACTERS and name != text[:100]:
        name = f"{name[:_MAX_TASK_CHARACTERS] or 'task'}_{checksum(text.encode()):08x}"
    return name or "task"
