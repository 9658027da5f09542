"""Tracks the open pages, which of them controls the robot, and the running jobs."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robot_cl.core import Button, InputError
from robot_cl.rollout.branching import is_restorable
from robot_cl.store import EpisodeStore
from robot_cl.studio.job import Job
from robot_cl.studio.messages import ButtonPress, Learn, Message, Move, Notice, Replay, StartSession
from robot_cl.studio.settings import StudioConfig

_ABSENCE_S = 3.0
"""After the controlling page has been inactive for this long, any page may take control."""
_MAX_LAG_S = 1.0
"""A page whose picture is this far behind cannot move the robot."""


@dataclass(eq=False)
class Client:
    """One open page."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    unpainted: list[float] = field(default_factory=list)
    """When each frame was sent that the page has yet to show."""

    @property
    def lagging(self) -> bool:
        return bool(self.unpainted) and time.monotonic() - self.unpainted[0] > _MAX_LAG_S


class Hub:
    """Runs at most one robot session and one `learn`. All calls come from the event loop."""

    def __init__(self, settings: StudioConfig) -> None:
        self.clients: set[Client] = set()
        self.session: Job | None = None
        self._learning: Job | None = None
        self._settings = settings
        self._controller: Client | None = None
        self._attended = 0.0

    def state(self, client: Client) -> dict[str, Any]:
        return {
            "robot": Path(self._settings.robot or "simulator").stem,
            "steered": self._settings.steered,
            "control": "yours" if client is self._controller else "free" if self._free else "taken",
            "session": self.session and self.session.state,
            "learning": self._learning and self._learning.state,
        }

    def handle(self, client: Client, message: Message) -> None:
        match message:
            case Notice(type="painted"):
                del client.unpainted[:1]
                client.changed.set()
            case Notice(type="claim"):
                self._claim(client)
            case Notice():
                self.release(client)
            case ButtonPress(button=Button.STOP):
                if self.session is not None and self.session.running:
                    self.session.stop()
            case Move() | ButtonPress():
                self._drive(client, message)
            case _:
                self._start_session(client, message)

    def release(self, client: Client) -> None:
        if client is self._controller:
            self._hand_to(None)

    def learn(self, message: Learn) -> None:
        if self._learning is not None and self._learning.running:
            raise InputError("A version is being learned. Wait for it, or cancel it.")
        self._learning = self._start("learn", self._settings.keys_for(message))
        self._share_cores()

    def cancel_learning(self) -> None:
        if self._learning is not None and self._learning.running:
            self._learning.stop()

    async def close(self) -> None:
        await asyncio.gather(*(job.close() for job in self._running))

    @property
    def _running(self) -> list[Job]:
        return [job for job in (self.session, self._learning) if job is not None and job.running]

    @property
    def _free(self) -> bool:
        return self._controller is None or time.monotonic() - self._attended > _ABSENCE_S

    def _start_session(self, client: Client, message: StartSession) -> None:
        if self.session is not None and self.session.running:
            raise InputError("The last session has not ended. Wait for it, or press Stop.")
        store = EpisodeStore(self._settings.workspace)
        restored = isinstance(message, Replay) and is_restorable(store.get(message.episode))
        self.session = self._start(message.type, self._settings.keys_for(message, restored))
        self._hand_to(client)
        self._share_cores()

    def _claim(self, client: Client) -> None:
        if client is not self._controller and not self._free:
            raise InputError("Someone else has control. Ask them to release it, or press Stop.")
        self._hand_to(client)

    def _hand_to(self, client: Client | None) -> None:
        self._controller, self._attended = client, time.monotonic()
        if self.session is not None:
            self.session.tell({"type": "move", "motion": None})
        self._notify()

    def _drive(self, client: Client, message: Move | ButtonPress) -> None:
        if client is not self._controller or self.session is None:
            return
        if client.lagging:
            message = Move(type="move", motion=None)
        if isinstance(message, Move) and message.motion is not None:
            self._attended = time.monotonic()
        self.session.tell(message.model_dump(mode="json"))

    def _start(self, verb: str, keys: dict[str, Any]) -> Job:
        self._notify()
        return Job(verb, keys, self._notify)

    def _share_cores(self) -> None:
        if self._learning is not None and len(self._running) == 2:
            self._learning.process.lower_priority()

    def _notify(self) -> None:
        for client in self.clients:
            client.changed.set()
