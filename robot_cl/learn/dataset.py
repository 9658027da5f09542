"""The store as an ordinary torch dataset, for training loops of your own."""

import os
import tempfile
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from robot_cl.core import Image, InputError, Spec, check_count, unknown_name
from robot_cl.core.opencv import opencv
from robot_cl.core.settings import between, checked
from robot_cl.learn.config import CACHE_GB
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.mixture import MixtureSampler
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.cache_folder import FOLDER
from robot_cl.store.files import append
from robot_cl.store.video import halved
from robot_cl.workspace.exclusions import OUTDATED, duplicates
from robot_cl.workspace.workspace import Workspace


@checked()
class ReplayDataset(Dataset[dict[str, Any]]):
    """The steps that have an action, as samples that are read from disk when they are drawn.

    docs/dataset.md lists the keys and shapes of a sample.

    Args:
        where: Chooses episodes. By default, it chooses those that `learn` would use.
        image_size: One side or (height, width), in pixels. None keeps each camera's own size.
        horizon: The number of actions in a chunk.
        history: The number of steps that a sample shows, including the present one.
        actions: "target" is what a teacher wanted, and "executed" is what the robot was sent.
        cameras: By default, these are the cameras of the first episode that has the most.
        signals: Other sensors to include. They are not cached.
        cache_gb: The disk budget for decoded frames. What does not fit is decoded when drawn.

    Attributes:
        spec: The names and units of the joints and actions, in the samples' order.
    """

    def __init__(
        self,
        workspace: str | Path = "workspace",
        *,
        where: Callable[[Episode], bool] = lambda episode: episode.for_training,
        image_size: int | tuple[int, int] | None = 224,
        horizon: Annotated[int, between(1, 10_000)] = 16,
        history: Annotated[int, between(1, 1000)] | None = None,
        actions: Literal["target", "executed"] = "target",
        cameras: Sequence[str] | None = None,
        signals: Sequence[str] = (),
        cache_gb: float = CACHE_GB,
    ) -> None:
        self._store = EpisodeStore(workspace)
        self._scanner: _Scanner | None = _Scanner(Workspace(workspace), where)
        self._actions, self._signals, self._keeps_history = actions, signals, history is not None
        self._arrivals = _Arrivals()
        episodes = self._usable(self._scanner.new_episodes())
        if not episodes:
            raise InputError(
                f"{self._store.workspace} has no chosen episode with {actions} actions. Record or "
                "import some, or change `where` or `actions`."
            )
        self.spec = _spec(episodes, cameras, signals)
        size = (image_size, image_size) if isinstance(image_size, int) else image_size
        for side in size or ():
            check_count("image_size", side, 1, 16_384)
        folder, resized = self._store.workspace, _Resize(self.spec, size)
        self._view = ReplayView(folder, self.spec, resized, horizon, history or 1, True, cache_gb)
        self._add(episodes)

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index + len(self) if index < 0 else index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[dict[str, Any]]:
        """Reads a whole batch at once. A `DataLoader` calls this."""
        rows = np.array(indices, np.intp)
        if rows.max(initial=0) >= len(self):  # This is a copy, and the original has refreshed.
            for ids in self._arrivals.unread():
                self._add(self._usable([self._store.get(episode_id) for episode_id in ids]))
        samples = self._view.read(rows)
        records, episodes = samples.records, samples.episodes
        window = slice(None) if self._keeps_history else -1
        columns = {
            "joints": records["joints"][:, window].copy(),
            "actions": records["actions"].copy(),
            "valid": samples.valid,
            "step": records["step"].astype(np.int64),
            "index": rows,
        }
        if self._keeps_history:
            columns["history_valid"] = samples.history_valid
        batch: dict[str, Any] = {
            "images": {name: torch.from_numpy(x[:, window]) for name, x in samples.images.items()},
            **{key: torch.from_numpy(column) for key, column in columns.items()},
            "instruction": [episode.labels.instruction for episode in episodes],
            "task": [episode.labels.task for episode in episodes],
            "episode": [episode.id for episode in episodes],
        }
        for name in self._signals:
            seen = [episodes[n].seen(name, steps) for n, steps in enumerate(records["steps"])]
            batch.setdefault("signals", {})[name] = torch.from_numpy(np.stack(seen)[:, window])
        return _Collated(batch)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out `where`, which may be a lambda, and which a loader process never calls."""
        return vars(self) | {"_scanner": None}

    @staticmethod
    def collate(samples: Sequence[dict[str, Any]]) -> Any:
        """Returns the same batch as torch's `default_collate`, but does not copy the images."""
        if isinstance(samples, _Collated) and not samples.samples:
            return samples.columns
        return default_collate(list(samples))

    def prepare(self) -> None:
        """Builds the cache now, showing progress. Otherwise it is built as samples are drawn."""
        self._view.prepare()

    def refresh(self) -> int:
        """Appends the episodes that are new or now qualify. Returns the number of new samples."""
        if self._scanner is None:
            raise InputError("A copy of a dataset cannot be refreshed. Refresh the original.")
        before, episodes = len(self), self._scanner.new_episodes()
        self._add(self._usable(episodes))
        self._arrivals.write(episodes)
        return len(self) - before

    def sampler(
        self,
        weights: Mapping[str, float] | None = None,
        *,
        source_of: Callable[[Episode], str | None] = task_of,
        count: int | None = None,
        seed: int = 0,
    ) -> MixtureSampler:
        """Returns a sampler that draws each source by its weight, however large the source is.

        Args:
            weights: The weight of each source to draw from. By default, all sources are equal.
            source_of: Returns the name of an episode's source. By default, that is its task.
            count: The number of draws in an epoch. By default, it is the number of samples.
        """
        folder = self._store.workspace / FOLDER
        return MixtureSampler(self._view, folder, source_of, weights, count, seed)

    def _usable(self, episodes: Sequence[Episode]) -> list[Episode]:
        return [each for each in without_glitches(episodes) if each.usable.get(self._actions)]

    def _add(self, episodes: Sequence[Episode]) -> None:
        complete = with_sensors(episodes, self.spec.sensor_names)
        self._view.add([Selection(episode, self._actions) for episode in complete])


class _Collated(Sequence[Any]):
    """The columns of a batch. To any `collate_fn` but `collate`, it is a list of samples."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.samples: list[dict[str, Any]] = []
        """It is filled on first use. From then on, the caller may have changed the samples."""

    def __len__(self) -> int:
        return len(self.columns["index"])

    def __getitem__(self, index: Any) -> Any:
        if not self.samples:
            self.samples = [_row(self.columns, row) for row in range(len(self))]
        return self.samples[index]


def _row(columns: dict[str, Any], row: int) -> dict[str, Any]:
    return {k: _row(x, row) if isinstance(x, dict) else x[row] for k, x in columns.items()}


class _Scanner:
    """Finds the episodes that `where` accepts, with `left_out` set as it is for `learn`."""

    def __init__(self, workspace: Workspace, where: Callable[[Episode], bool]) -> None:
        self._workspace, self._where = workspace, where
        self._stored: dict[str, Episode] = {}
        self._ids_by_seed: dict[int | None, set[str]] = {}
        self._taken: set[str] = set()
        self._outdated: set[str] = set()

    def new_episodes(self) -> list[Episode]:
        """Returns those that it has not returned before. It reads only what may have changed."""
        store = self._workspace.store
        settled = self._taken | (self._stored.keys() - store.labels.ids())
        changed = set()
        for episode in store.episodes(but=settled):
            if episode.id not in self._stored or episode.labels != self._stored[episode.id].labels:
                self._stored[episode.id] = episode
                self._ids_by_seed.setdefault(episode.origin.seed, set()).add(episode.id)
                changed.add(episode.id)
        related = set(self._outdated)  # A task's file may get its earlier goal back.
        for seed in {self._stored[each].origin.seed for each in changed | related} - {None}:
            related |= self._ids_by_seed[seed]  # Duplicates have the same seed.
        ids = changed | {each for each in related - changed if self._stored[each].path.exists()}
        stored = sorted((self._stored[each] for each in ids), key=lambda e: (e.created, e.id))
        seen = [e for e in self._workspace.as_seen(stored) if e.id not in self._taken]
        accepted = [episode for episode in map(self._against_taken, seen) if self._where(episode)]
        self._taken.update(episode.id for episode in accepted)
        self._outdated = {e.id for e in seen if e.left_out == OUTDATED} - self._taken
        return accepted

    def _against_taken(self, episode: Episode) -> Episode:
        """Marks a duplicate of an episode that was taken, even if `learn` would prefer this one."""
        if episode.left_out is None and episode.origin.seed is not None:
            for other in self._ids_by_seed[episode.origin.seed] & self._taken:
                if duplicates([self._stored[other], episode]):
                    return replace(episode, left_out=f"a duplicate of {other}")
        return episode


class _Arrivals:
    """Tells a dataset's copies in other processes which episodes it has added, in order."""

    def __init__(self) -> None:
        self._path, self._known = Path(tempfile.gettempdir()) / f"robot-cl-{uuid.uuid4().hex}", 0

    def write(self, episodes: Sequence[Episode]) -> None:
        if episodes:
            if not self._known:
                weakref.finalize(self, _remove, self._path, os.getpid())
            append(self._path, f"{' '.join(episode.id for episode in episodes)}\n".encode())
            self._known += 1

    def unread(self) -> list[list[str]]:
        """Returns the ids of each refresh. Glitches are found by comparing the episodes of one."""
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        new, self._known = lines[self._known :], len(lines)
        return [line.split() for line in new]


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked copy.
        path.unlink(missing_ok=True)


def _spec(
    episodes: Sequence[Episode], cameras: Sequence[str] | None, signals: Sequence[str]
) -> Spec:
    wanted = {*(cameras or ()), *signals}
    spec = fullest_spec([e for e in episodes if wanted <= {*e.spec.sensor_names}] or episodes)
    for kind, names, known in (
        ("camera", cameras or (), spec.camera_names),
        ("signal", signals, [signal.name for signal in spec.signals]),
    ):
        if unknown := set(names) - set(known):
            raise unknown_name(kind, min(unknown), known)
    return replace(
        spec,
        cameras=tuple(c for c in spec.cameras if cameras is None or c.name in cameras),
        signals=tuple(signal for signal in spec.signals if signal.name in signals),
    )


@dataclass(frozen=True)
class _Resize:
    spec: Spec
    size: tuple[int, int] | None

    def __call__(self, camera: str, images: Image) -> Image:
        height, width = self.size or self.spec.sensor_shapes[camera][:2]
        if images.shape[1:3] == (height, width):
            return images
        resized = np.empty((len(images), height, width, 3), np.uint8)
        for image, out in zip(images, resized, strict=True):
            resize(image, out)
        return resized


def resize(image: Image, out: Image) -> None:
    """Resizes (height, width, 3) into `out`. It halves by averaging first, to avoid aliasing."""
    cv2, (height, width) = opencv(), out.shape[:2]
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = halved(image)
    cv2.resize(image, (width, height), out, interpolation=cv2.INTER_LINEAR)
