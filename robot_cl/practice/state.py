"""What a practice run needs in order to resume, besides its episodes and versions in the store."""

import contextlib
import itertools
import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from robot_cl.store import Episode
from robot_cl.store.files import DamagedError, names_in, read_record, write_record
from robot_cl.store.locks import locked
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


@dataclass
class PracticeRecord:
    asked: dict[str, Any]
    """The keys with which a command resumes this run."""
    start: str
    """The version that it began from."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    """Marks the run's episodes. Unlike the run's name, it is unique across workspaces."""
    critic: str | None = None
    """Set once the reward model has learned from the labelled attempts."""
    rounds: list[int] = field(default_factory=list)
    """How many episodes there were as each training began."""
    before: dict[str, int] | None = None
    """By task, how many of `rollouts` simulated episodes succeeded before the practice."""
    rollouts: int = 0
    scores: dict[str, bool] = field(default_factory=dict)
    """A simulator's verdict on each episode. It is reported, and nothing learns from it."""
    finished: bool = False


class PracticeRun:
    """One run of `practice`, such as p1. Its versions are named p1-1, p1-2, ..."""

    def __init__(self, workspace: Workspace, path: Path, record: PracticeRecord) -> None:
        self.name, self.record = path.stem, record
        self._workspace, self._path = workspace, path

    def save(self) -> None:
        write_record(self._path, asdict(self.record))

    def own(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Returns its complete episodes. One that was cut short stays stored, but is run again."""
        return [
            episode
            for episode in episodes
            if episode.origin.practice == self.record.id
            and not (episode.interrupted or episode.labels.retired)
        ]

    def candidates(self) -> list[str]:
        stored = self._workspace.versions.names()
        names = map(self.round_name, itertools.count(1))
        return list(itertools.takewhile(lambda name: name in stored, names))

    def round_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    @property
    def newest(self) -> str:
        return [self.record.start, *self.candidates()][-1]

    @property
    def learned_from(self) -> int:
        """The number of the run's episodes that the newest candidate was trained on."""
        return next(reversed(self.record.rounds[: len(self.candidates())]), 0)

    def begin_round(self, episodes: int) -> int:
        """Records a training and returns its number. An unfinished one is replaced."""
        self.record.rounds[len(self.candidates()) :] = [episodes]
        self.save()
        return len(self.record.rounds)


@contextlib.contextmanager
def opened_run(workspace: Workspace, asked: dict[str, Any], start: str) -> Iterator[PracticeRun]:
    """Yields the unfinished run that was asked for in the same way, or else a new one."""
    folder = workspace.path / "practice"
    with locked(folder / ".lock"):
        run = _unfinished(workspace, folder, asked)
        if run is None:
            taken = {name.partition("-")[0] for name in workspace.versions.names()}
            paths = (folder / f"p{number}.json" for number in itertools.count(1))
            path = next(p for p in paths if not p.exists() and p.stem not in taken)
            run = PracticeRun(workspace, path, PracticeRecord(asked, start))
            run.save()
        elif run.record.before is not None or run.record.rounds:
            _log.info("Resuming practice %s.", run.name)
    refusal = f"Another process is running {run.name}. Wait for it."
    with locked(folder / f".{run.name}.lock", refusal):
        yield run


def _unfinished(workspace: Workspace, folder: Path, asked: dict[str, Any]) -> PracticeRun | None:
    for path in (folder / name for name in sorted(names_in(folder)) if name.endswith(".json")):
        try:
            record = PracticeRecord(**read_record(path))
        except (DamagedError, TypeError):
            _log.warning("%s is damaged, so it cannot resume. Its episodes still count.", path)
            continue
        if record.asked == asked and not record.finished:
            return PracticeRun(workspace, path, record)
    return None
