"""Who is connected, which of them has the robot, and what is running."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robot_cl.core import Button, InputError
from robot_cl.rollout.branching import is_restorable
from robot_cl.store import EpisodeStore
from robot_cl.studio.job import Job
from robot_cl.studio.orders import Learn, Move, Note, Order, Push, Replay, Sitting
from robot_cl.studio.site import Site

_ABSENCE_S = 3.0
"""After so long without the driver's attention, anyone may take the robot."""
_BLIND_S = 1.0
"""A driver whose picture is this far behind counts as gone."""


@dataclass(eq=False)
class Visitor:
    """One open page."""

    news: asyncio.Event = field(default_factory=asyncio.Event)
    unpainted: list[float] = field(default_factory=list)
    """When each frame was sent that the page has yet to show."""

    @property
    def blind(self) -> bool:
        return bool(self.unpainted) and time.monotonic() - self.unpainted[0] > _BLIND_S


class Room:
    """At most one sitting at the robot, and one `learn`. All calls come from the event loop."""

    def __init__(self, site: Site) -> None:
        self.visitors: set[Visitor] = set()
        self.sitting: Job | None = None
        self._learning: Job | None = None
        self._site = site
        self._driver: Visitor | None = None
        self._attended = 0.0

    def state(self, visitor: Visitor) -> dict[str, Any]:
        return {
            "robot": Path(self._site.robot or "simulator").stem,
            "steered": self._site.steered,
            "control": "yours" if visitor is self._driver else "free" if self._free else "taken",
            "sitting": self.sitting and self.sitting.state,
            "learning": self._learning and self._learning.state,
        }

    def obey(self, visitor: Visitor, order: Order) -> None:
        match order:
            case Note(type="painted"):
                del visitor.unpainted[:1]
                visitor.news.set()
            case Note(type="claim"):
                self._claim(visitor)
            case Note():
                self.release(visitor)
            case Push(button=Button.STOP):
                if self.sitting is not None and self.sitting.running:
                    self.sitting.stop()
            case Move() | Push():
                self._drive(visitor, order)
            case _:
                self._sit(visitor, order)

    def release(self, visitor: Visitor) -> None:
        if visitor is self._driver:
            self._hand_to(None)

    def learn(self, order: Learn) -> None:
        if self._learning is not None and self._learning.running:
            raise InputError("A version is being learned. Wait for it, or cancel it.")
        self._learning = self._start("learn", self._site.keys_for(order))
        self._share_cores()

    def cancel_learning(self) -> None:
        if self._learning is not None and self._learning.running:
            self._learning.stop()

    async def close(self) -> None:
        await asyncio.gather(*(job.close() for job in self._running))

    @property
    def _running(self) -> list[Job]:
        return [job for job in (self.sitting, self._learning) if job is not None and job.running]

    @property
    def _free(self) -> bool:
        return self._driver is None or time.monotonic() - self._attended > _ABSENCE_S

    def _sit(self, visitor: Visitor, order: Sitting) -> None:
        if self.sitting is not None and self.sitting.running:
            raise InputError("The last sitting has not ended. Wait for it, or press Stop.")
        store = EpisodeStore(self._site.workspace)
        restored = isinstance(order, Replay) and is_restorable(store.get(order.episode))
        self.sitting = self._start(order.type, self._site.keys_for(order, restored))
        self._hand_to(visitor)
        self._share_cores()

    def _claim(self, visitor: Visitor) -> None:
        if visitor is not self._driver and not self._free:
            raise InputError("Someone else has control. Ask them to release it, or press Stop.")
        self._hand_to(visitor)

    def _hand_to(self, visitor: Visitor | None) -> None:
        self._driver, self._attended = visitor, time.monotonic()
        if self.sitting is not None:
            self.sitting.tell({"type": "move", "motion": None})
        self._announce()

    def _drive(self, visitor: Visitor, order: Move | Push) -> None:
        if visitor is not self._driver or self.sitting is None:
            return
        if visitor.blind:
            order = Move(type="move", motion=None)
        if isinstance(order, Move) and order.motion is not None:
            self._attended = time.monotonic()
        self.sitting.tell(order.model_dump(mode="json"))

    def _start(self, verb: str, keys: dict[str, Any]) -> Job:
        self._announce()
        return Job(verb, keys, self._announce)

    def _share_cores(self) -> None:
        if self._learning is not None and len(self._running) == 2:
            self._learning.give_way()

    def _announce(self) -> None:
        for visitor in self.visitors:
            visitor.news.set()
