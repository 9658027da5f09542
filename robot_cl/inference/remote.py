"""A server as a back end."""

from __future__ import annotations

import asyncio
import functools
import itertools
from collections.abc import Callable, Sequence

from robot_cl.core import InputError, Request, Spec
from robot_cl.inference.connection import Connection
from robot_cl.inference.dialects import Dialect, OpenpiDialect, OwnDialect
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.scheduling.jobs import Job
from robot_cl.inference.settings import BackendSettings, is_loopback, server_of
from robot_cl.inference.wire import Greeting


class RemoteLink:
    """Several connections reach several replicas of a pool, and outlast the death of one."""

    def __init__(self, settings: BackendSettings, spec: Spec | None) -> None:
        self._settings, near = settings, is_loopback(server_of(settings.url or "")[1])
        dialect: Dialect = OwnDialect(not near if settings.jpeg is None else settings.jpeg)
        if settings.openpi is not None:
            dialect = OpenpiDialect(settings.openpi, spec)
        self._connections = [Connection(settings, dialect) for _ in range(settings.connections)]
        self._turns = itertools.count()

    @property
    def greeting(self) -> Greeting | None:
        return next((each.greeting for each in self._connections if each.greeting), None)

    @property
    def trip_s(self) -> float:
        return self._best().trip_s

    @property
    def problem(self) -> str | None:
        if (best := self._best()).problem is None:
            return None
        return f"{self._settings.name} ({self._settings.url}): {best.cause}"

    async def connect(self) -> None:
        """Raises if the server refuses us. If it is only away, dialling goes on."""
        await asyncio.gather(*(each.tried.wait() for each in self._connections))
        if isinstance(self._best().problem, InputError):
            raise InputError(self.problem)

    def fit(self, spec: Spec) -> None:
        for connection in self._connections:
            connection.fit(spec)

    def run(
        self, work: Sequence[tuple[Job, Request]], done: Callable[[Sequence[Answer]], None]
    ) -> None:
        answers: dict[int, Answer] = {}

        def collect(place: int, answer: Answer) -> None:
            answers[place] = answer
            if len(answers) == len(work):
                done([answers[place] for place in range(len(work))])

        connection = self._best(next(self._turns))
        for place, (job, request) in enumerate(work):
            connection.send(job, request, functools.partial(collect, place))

    def probe(self, heard: Callable[[], None]) -> None:
        self._best().probe(heard)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._connections))

    def _best(self, turn: int = 0) -> Connection:
        first = turn % len(self._connections)
        return min(self._connections[first:] + self._connections[:first], key=lambda c: c.load)
