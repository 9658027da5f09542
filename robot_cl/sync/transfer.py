"""What the steps of a push or pull share: the two sides, and the record of what was done."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field

from robot_cl.core import InputError, check_name
from robot_cl.progress import progress_bar
from robot_cl.store.files import DamagedError, NewerFormatError
from robot_cl.store.locks import Change
from robot_cl.store.remotes import Remote

THREADS = 8

_log = logging.getLogger(__name__)


@dataclass
class Transferred:
    to: str
    episodes: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    labels: int = 0
    bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """What was not copied, as it is unreadable on one side."""
    files: list[str] = field(default_factory=list)
    """The task files and the gate's records that were copied."""
    current: str | None = None
    """The version that became current, if one did."""
    was_current: str | None = None
    """The version that was current before."""
    conflicts: list[str] = field(default_factory=list)
    """What both sides decided differently, and how to settle it. Each side keeps its own."""

    @property
    def status(self) -> int:
        """The command's exit status."""
        return 2 if self.damaged or self.conflicts else 0

    def __str__(self) -> str:
        lines = []
        if self.episodes or self.versions or self.labels or self.files:
            lines.append(
                f"Copied to {self.to}: {len(self.episodes)} episodes, {len(self.versions)} "
                f"versions, the labels of {self.labels} and {len(self.files)} other files "
                f"({self.bytes / 1e6:.1f} MB)."
            )
        if self.current:
            instead = f", in place of {self.was_current}" if self.was_current else ""
            lines.append(f"{self.current} is now current in {self.to}{instead}.")
        if self.damaged:
            lines.append(f"Left out as damaged: {', '.join(self.damaged)}.")
        lines += [f"Conflict: {conflict}" for conflict in self.conflicts]
        idle = f"Nothing was copied to {self.to}." if self.warnings else f"{self.to} is up to date."
        return "\n".join(lines) or idle


class Transfer:
    """One push or pull. Only a push writes to its source, and only to note edits of task files.

    Args:
        pulling: Whether the target is the user's workspace, which then remembers conflicts so that
            the user's next decision settles them.
        replaces_damage: Whether what is damaged in the target gives way to the source's copy.
    """

    def __init__(
        self, source: Remote, target: Remote, pulling: bool, replaces_damage: bool = False
    ) -> None:
        self.source, self.target = source, target
        self.pulling, self.replaces_damage = pulling, replaces_damage
        self.done = Transferred(str(target))

    def each(
        self, doing: str, kind: str, names: Collection[str], copy: Callable[[str], int]
    ) -> None:
        """Calls `copy`, which returns the bytes it sent, for several names at a time."""
        if not names:
            return

        def unless_damaged(name: str) -> int:
            with self.leaving_out_damage(name):
                return copy(name)
            return 0

        pool = ThreadPoolExecutor(THREADS)
        try:
            with progress_bar(f"{doing} {kind}", len(names), kind) as bar:
                for job in as_completed([pool.submit(unless_damaged, n) for n in sorted(names)]):
                    self.done.bytes += job.result()
                    bar.update()
        finally:
            pool.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def leaving_out_damage(self, name: str) -> Iterator[None]:
        """Turns an error about unreadable data into a warning, and notes `name` as damaged."""
        try:
            yield
        except (DamagedError, NewerFormatError) as error:
            self.done.damaged.append(name)
            self.warn(f"{name} was not copied from {self.source}: {error}")

    def update(self, key: str, change: Change) -> bool:
        """Changes a record in the target. `change` raises `DamagedError` if it cannot read that."""

        def repairing(data: bytes | None) -> bytes | None:
            try:
                return change(data)
            except DamagedError as error:
                if not self.replaces_damage:
                    hint = "Run `robot-cl check`." if self.pulling else "verify=true replaces it."
                    raise DamagedError(f"{error} {hint}") from error
            self.warn(f"{key} is damaged in {self.target}, and is sent again.")
            self.target.write(f"damaged/{key}", data or b"")
            return change(None)

        return self.target.update(key, repairing)

    def withdraw(self, unit: str, cause: str) -> None:
        self.warn(f"{unit} is damaged in {self.target}, and is sent again: {cause}")
        self.target.withdraw(unit)

    def conflict(self, disagreement: str, remedy: str) -> None:
        """Reports what the two sides disagree on, and how the user chooses between them."""
        first = "" if self.pulling else "`pull`, "
        self.done.conflicts.append(
            f"{disagreement} Neither side knew of the other's change, so each keeps its own. To "
            f"resolve this: {first}{remedy}, then `push`."
        )

    def conflicting_values(self, subject: str, source: str, target: str, command: str) -> None:
        sides = f"{source} in {self.source} and {target} in {self.target}"
        self.conflict(f"{subject} is {sides}.", f"`robot-cl {command}`")

    def warn(self, message: str) -> None:
        self.done.warnings.append(message)
        _log.warning("%s", message)


def safe_name(kind: str, name: str) -> str:
    """Returns a remote's name after checking it, as it becomes a path here."""
    try:
        return check_name(kind, name)
    except InputError as error:
        raise DamagedError(str(error)) from error
