"""One run of `practice`. Its episodes and versions are in the store; this holds the little else."""

import contextlib
import itertools
import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from robot_cl.store import Episode
from robot_cl.store.files import DamagedError, names_in, read_record, write_record
from robot_cl.store.locks import locked
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


@dataclass
class Notes:
    asked: dict[str, Any]
    """The keys with which a command resumes this run."""
    start: str
    """The version that it began from."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    """Marks its episodes, as a name would not once they are pushed elsewhere."""
    critic: str | None = None
    """Set once the critic has learned from the labelled attempts."""
    rounds: list[int] = field(default_factory=list)
    """How many episodes there were as each training began."""
    before: dict[str, int] | None = None
    """A simulator's successes by task, of `rollouts`."""
    rollouts: int = 0
    scores: dict[str, bool] = field(default_factory=dict)
    """A simulator's verdict on each episode. It is reported, and nothing learns from it."""
    finished: bool = False


class PracticeRun:
    """Its versions are named after it: p1-1, p1-2, ..."""

    def __init__(self, workspace: Workspace, path: Path, notes: Notes) -> None:
        self.name, self.notes = path.stem, notes
        self._workspace, self._path = workspace, path

    def save(self) -> None:
        write_record(self._path, asdict(self.notes))

    def own(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Returns its whole episodes. One that was cut short stays stored, but is run again."""
        return [
            episode
            for episode in episodes
            if episode.origin.practice == self.notes.id
            and not (episode.interrupted or episode.labels.retired)
        ]

    def candidates(self) -> list[str]:
        stored = self._workspace.versions.names()
        return [*itertools.takewhile(stored.__contains__, map(self.round_name, itertools.count(1)))]

    def round_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    @property
    def newest(self) -> str:
        return [self.notes.start, *self.candidates()][-1]

    @property
    def learned_from(self) -> int | None:
        """How many of its episodes the newest candidate has seen, if there is one."""
        return next(reversed(self.notes.rounds[: len(self.candidates())]), None)

    def begin_round(self, episodes: int) -> int:
        """Returns its number. A training that did not end is begun again."""
        self.notes.rounds[len(self.candidates()) :] = [episodes]
        self.save()
        return len(self.notes.rounds)


@contextlib.contextmanager
def opened_run(workspace: Workspace, asked: dict[str, Any], start: str) -> Iterator[PracticeRun]:
    """Yields the unfinished run that was asked for in the same way, or else a new one."""
    folder = workspace.path / "practice"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        run = _unfinished(workspace, folder, asked)
        if run is None:
            taken = {name.partition("-")[0] for name in workspace.versions.names()}
            paths = (folder / f"p{number}.json" for number in itertools.count(1))
            path = next(p for p in paths if not p.exists() and p.stem not in taken)
            run = PracticeRun(workspace, path, Notes(asked, start))
            run.save()
        elif run.notes.before is not None or run.notes.rounds:
            _log.info("Resuming practice %s.", run.name)
    refusal = f"Another process is running {run.name}. Wait for it."
    with locked(folder / f".{run.name}.lock", refusal):
        yield run


def _unfinished(workspace: Workspace, folder: Path, asked: dict[str, Any]) -> PracticeRun | None:
    for path in (folder / name for name in sorted(names_in(folder)) if name.endswith(".json")):
        try:
            notes = Notes(**read_record(path))
        except (DamagedError, TypeError):
            _log.warning("%s is damaged, so it cannot resume. Its episodes still count.", path)
            continue
        if notes.asked == asked and not notes.finished:
            return PracticeRun(workspace, path, notes)
    return None
