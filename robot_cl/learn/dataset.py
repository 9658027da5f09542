"""The store as an ordinary torch dataset, for training loops of your own."""

import os
import tempfile
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from robot_cl.core import Image, InputError, Spec, check_count, unknown_name
from robot_cl.core.opencv import opencv
from robot_cl.learn.data.collated import Collated
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.mixture import MixtureSampler
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.data.view import CACHE_GB, ReplayView, task_of
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.cache_folder import FOLDER
from robot_cl.store.files import append
from robot_cl.store.video import halved


def is_for_training(episode: Episode) -> bool:
    return episode.for_training


class ReplayDataset(Dataset[dict[str, Any]]):
    """One sample for each step that has an action. Samples are read from disk as they are drawn.

    A sample holds `images` (by camera: uint8, height × width × 3), `joints`, `actions` (horizon ×
    values), `valid` (horizon), `instruction`, `task`, `episode`, `step` and `index`, and `signals`
    if any are asked for. With `history`, images, joints and signals gain a first axis, oldest
    first, and `history_valid` says which of it is real.

    Args:
        where: Chooses episodes. By default, the demonstrations that `learn` would use.
        image_size: A side, or (height, width). None keeps each camera's own.
        horizon: The number of actions in a chunk.
        history: The number of steps seen, the present included.
        actions: "target" is what a teacher wanted, and "executed" what the robot was sent.
        cameras: By default, all those of the first episode that has the most.
        signals: Other sensors to include. They are not cached.
        cache_gb: The disk budget for decoded frames. What does not fit is decoded when drawn.

    Attributes:
        spec: Names the joints and actions, in the samples' order.
    """

    def __init__(
        self,
        workspace: str | Path = "workspace",
        *,
        where: Callable[[Episode], bool] = is_for_training,
        image_size: int | tuple[int, int] | None = 224,
        horizon: int = 16,
        history: int | None = None,
        actions: str = "target",
        cameras: Sequence[str] | None = None,
        signals: Sequence[str] = (),
        cache_gb: float = CACHE_GB,
    ) -> None:
        check_count("horizon", horizon, 1, 10_000)
        check_count("history", 1 if history is None else history, 1, 1000)
        if actions not in ("target", "executed"):
            raise unknown_name("kind of actions", str(actions), ("target", "executed"))
        self._store, self._where = EpisodeStore(workspace), where
        self._actions, self._signals, self._keeps_history = actions, signals, history is not None
        self._taken: set[str] = set()
        self._passed_over: set[str] = set()
        self._arrivals = _Arrivals()
        selections = self._new_selections()
        if not selections:
            raise InputError(
                f"{self._store.workspace} has no chosen episode with {actions} actions. Record or "
                "import some, or change `where` or `actions`."
            )
        self.spec = _spec([selection.episode for selection in selections], cameras, signals)
        size = (image_size, image_size) if isinstance(image_size, int) else image_size
        for side in size or ():
            check_count("image_size", side, 1, 16_384)
        self._view = ReplayView(
            self._store.workspace,
            self.spec,
            _Resize(self.spec, size),
            horizon,
            history or 1,
            cache_gb=cache_gb,
        )
        self._add(selections)

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index + len(self) if index < 0 else index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[dict[str, Any]]:
        """A `DataLoader` calls this for a whole batch."""
        rows = np.array(indices, np.intp)
        if rows.max(initial=0) >= len(self):  # A loader process, after the original's `refresh`.
            episodes = [*map(self._store.get, self._arrivals.unread())]
            self._view.add([Selection(episode, self._actions) for episode in episodes])
        samples = self._view.read(rows)
        records, episodes = samples.records, samples.episodes
        window = slice(None) if self._keeps_history else -1
        horizon, history = records["actions"].shape[1], records["steps"].shape[1]
        columns = {
            "joints": records["joints"][:, window].copy(),
            "actions": records["actions"].copy(),
            "valid": np.arange(horizon) < records["ahead"][:, None],
            "step": records["step"].astype(np.int64),
            "index": rows,
        }
        if self._keeps_history:
            columns["history_valid"] = np.arange(history)[::-1] < records["behind"][:, None]
        batch: dict[str, Any] = {
            "images": {name: torch.from_numpy(x[:, window]) for name, x in samples.images.items()},
            **{key: torch.from_numpy(column) for key, column in columns.items()},
            "instruction": [episode.labels.instruction for episode in episodes],
            "task": [episode.labels.task for episode in episodes],
            "episode": [episode.id for episode in episodes],
        }
        for name in self._signals:
            seen = [
                e.seen(name, steps) for e, steps in zip(episodes, records["steps"], strict=True)
            ]
            batch.setdefault("signals", {})[name] = torch.from_numpy(np.stack(seen)[:, window])
        return Collated(batch, len(rows))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out `where`, which may be a lambda, and which a loader process never calls."""
        return vars(self) | {"_where": _not_in_a_copy}

    def prepare(self) -> None:
        """Builds the cache now, showing progress. Otherwise it is built as samples are drawn."""
        self._view.prepare()

    def refresh(self) -> int:
        """Appends the episodes that have arrived or qualified since, and counts their samples."""
        before = len(self)
        self._arrivals.write(self._add(self._new_selections()))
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
            weights: By source. One that is left out is not drawn. By default, all are equal.
            source_of: Names an episode's source. By default, its task.
            count: The draws in an epoch. By default, as many as there are samples.
        """
        folder = self._store.workspace / FOLDER
        return MixtureSampler(self._view, folder, source_of, weights, count, seed)

    def _new_selections(self) -> list[Selection]:
        settled = self._taken | (self._passed_over - self._store.labels.ids())
        selections = []
        episodes = self._store.episodes(but=settled)
        self._passed_over.update(episode.id for episode in episodes)
        for episode in without_glitches([*filter(self._where, episodes)]):
            if len(selection := Selection(episode, self._actions)):
                self._taken.add(episode.id)
                selections.append(selection)
        return selections

    def _add(self, selections: Sequence[Selection]) -> list[Episode]:
        episodes = with_sensors([s.episode for s in selections], self.spec.sensor_names)
        self._view.add([Selection(episode, self._actions) for episode in episodes])
        return episodes


class _Arrivals:
    """Tells a dataset's copies in other processes which episodes it has added, in order."""

    def __init__(self) -> None:
        self._path, self._known = Path(tempfile.gettempdir()) / f"robot-cl-{uuid.uuid4().hex}", 0

    def write(self, episodes: Sequence[Episode]) -> None:
        if episodes:
            if not self._known:
                weakref.finalize(self, _remove, self._path, os.getpid())
            append(self._path, "".join(f"{episode.id}\n" for episode in episodes).encode())
            self._known += len(episodes)

    def unread(self) -> list[str]:
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        new, self._known = lines[self._known :], len(lines)
        return new


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked copy.
        path.unlink(missing_ok=True)


def _not_in_a_copy(episode: Episode) -> bool:
    raise InputError("A copy of a dataset cannot be refreshed. Refresh the original.")


def _spec(
    episodes: Sequence[Episode], cameras: Sequence[str] | None, signals: Sequence[str]
) -> Spec:
    wanted = {*(cameras or ()), *signals}
    spec = fullest_spec([e for e in episodes if wanted <= {*e.spec.sensor_names}] or episodes)
    for kind, names, known in (
        ("camera", cameras or (), spec.camera_names),
        ("signal", signals, [signal.name for signal in spec.signals]),
    ):
        for name in set(names) - set(known):
            raise unknown_name(kind, name, known)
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
    """Halves by averaging while it can, so that nothing aliases, and interpolates the rest."""
    cv2, (height, width) = opencv(), out.shape[:2]
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = halved(image)
    cv2.resize(image, (width, height), out, interpolation=cv2.INTER_LINEAR)
