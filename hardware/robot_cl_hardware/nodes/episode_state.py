"""The policy node's state machine, which decides whether the arm may move."""

import contextlib
import threading
from collections.abc import Iterator

from robot_cl.core import InputError


class EpisodeState:
    """Service callbacks change it from their threads, and the main thread acts on it.

    Args:
        series: Whether one episode follows another unasked.
    """

    def __init__(self, series: bool) -> None:
        self._lock = threading.Lock()
        self._series = series
        self.active = self.running = False
        self.halted = False
        """True from a stop until the next `start`, so that resetting the stop moves nothing."""
        self._asked = self._ending = self._paused = self._labelling = False
        self._instruction: str | None = None

    def activate(self, active: bool) -> None:
        with self._lock:
            self.active, self._asked = active, False

    def start(self) -> None:
        with self._lock:
            if not self.active:
                raise InputError("The node is not active.")
            if self._asked or (self.running and not self._ending):
                raise InputError("An episode is under way.")
            self._asked, self._paused, self.halted = True, False, False

    def end(self, pause: bool) -> bool:
        """Ends the episode or calls it off, and returns whether there was one."""
        with self._lock:
            under_way = self.running or self._asked
            self._ending, self._asked = self.running, False
            self._paused |= pause
            return under_way

    @contextlib.contextmanager
    def labelling(self) -> Iterator[None]:
        """Keeps the next episode from beginning, as it would get the label."""
        with self._lock:
            self._labelling = True
        try:
            yield
        finally:
            self._labelling = False

    def halt(self) -> None:
        with self._lock:
            self.halted, self._asked = True, False

    def set_instruction(self, instruction: str) -> None:
        """Cuts a running episode short, and has the next follow it."""
        with self._lock:
            self._instruction = instruction
            self._asked |= self.running and self.active and not (self._ending or self.halted)

    def take_instruction(self) -> str | None:
        with self._lock:
            instruction, self._instruction = self._instruction, None
            return instruction

    @property
    def name(self) -> str:
        if self.running:
            return "running"
        return "idle" if self.active else "inactive"

    @property
    def due(self) -> bool:
        """Whether an episode is waiting to begin."""
        unasked = self._series and not (self._paused or self.halted)
        return self.active and (self._asked or unasked)

    @property
    def idle(self) -> bool:
        """Whether a leader may move the arm between episodes."""
        return self.active and not (self.due or self.halted) and self._instruction is None

    def begin(self) -> bool:
        """Returns whether an episode is to run now. If so, `finish` must follow."""
        with self._lock:
            self.running = self.due and self._instruction is None and not self._labelling
            self._asked &= not self.running
            return self.running

    def ending(self) -> bool | None:
        """Returns None while the episode may go on, and then whether it counts as interrupted."""
        if self._ending:
            return False
        return True if not self.active or self._instruction is not None else None

    def finish(self) -> None:
        with self._lock:
            self.running = self._ending = False
