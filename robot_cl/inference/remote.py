"""A server as a back end."""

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
    """A link to a server. Several connections reach several replicas, and survive losing one."""

    def __init__(self, settings: BackendSettings, spec: Spec | None) -> None:
        self._settings, is_local = settings, is_loopback(server_of(settings.url or "")[1])
        dialect: Dialect = OwnDialect(not is_local if settings.jpeg is None else settings.jpeg)
        if settings.openpi is not None:
            dialect = OpenpiDialect(settings.openpi, spec)
        self._connections = [Connection(settings, dialect) for _ in range(settings.connections)]
        self._turns = itertools.count()

    @property
    def greeting(self) -> Greeting | None:
        """The greeting of a working connection if there is one, as a lost one's may be old."""
        connections = sorted(self._connections, key=lambda each: each.problem is not None)
        return next((each.greeting for each in connections if each.greeting), None)

    @property
    def trip_s(self) -> float:
        return self._best().trip_s

    @property
    def problem(self) -> str | None:
        if (best := self._best()).problem is None:
            return None
        return f"{self._settings.name} ({self._settings.url}): {best.cause}"

    async def connect(self) -> None:
        """Raises `InputError` if the server refuses. If it is unreachable, retries continue."""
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

        def collect(index: int, answer: Answer) -> None:
            answers[index] = answer
            if len(answers) == len(work):
                done([answers[index] for index in range(len(work))])

        connection = self._best(next(self._turns))
        for index, (job, request) in enumerate(work):
            connection.send(job, request, functools.partial(collect, index))

    def probe(self, heard: Callable[[], None]) -> None:
        self._best().probe(heard)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._connections))

    def _best(self, turn: int = 0) -> Connection:
        first = turn % len(self._connections)
        return min(self._connections[first:] + self._connections[:first], key=lambda c: c.load)
