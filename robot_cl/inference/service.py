"""The server's logic, independent of the transport."""

import asyncio
import contextlib
import functools
import hmac
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Protocol

from robot_cl.core.text import printable
from robot_cl.inference.local import LocalLink
from robot_cl.inference.metrics import Metrics
from robot_cl.inference.pool import BackendPool, Load, open_pool
from robot_cl.inference.session import Limits, RefusalError, Session
from robot_cl.inference.settings import BackendsConfig, BackendSettings
from robot_cl.inference.wire import OUR_HEADER

_SEND_S = 5.0
_FOLLOW_S = 0.5
_log = logging.getLogger(__name__)


class Channel(Protocol):
    async def receive(self) -> bytes | str | None:
        """Returns None once the client has gone."""

    async def send(self, data: bytes | str) -> None: ...


@dataclass(frozen=True)
class ServerConfig:
    """The config of a server. It can be pickled, for a replica in another process."""

    settings: BackendsConfig
    load: Load
    current: Callable[[], str | None] = lambda: None
    """Names the promoted version, which back ends with `version: current` follow."""
    token: str | None = field(default=None, repr=False)
    limits: Limits = field(default_factory=Limits)


class Service:
    """Authenticates clients, and passes their requests to a pool of back ends."""

    def __init__(self, pool: BackendPool, hosting: ServerConfig) -> None:
        self.pool, self.metrics, self._hosting = pool, Metrics(pool), hosting
        self._sessions, self._numbers = set[Session](), itertools.count()
        self.metrics.clients.set_function(lambda: len(self._sessions))

    def respond(self, path: str, headers: Mapping[str, str]) -> tuple[HTTPStatus, str] | None:
        """Returns an HTTP response, or None to accept a WebSocket. Header names are lower case."""
        if path == "/healthz":
            return HTTPStatus.OK, "OK\n"
        if "origin" in headers:  # Otherwise any web page could reach a server on loopback.
            return self._refuse("origin", HTTPStatus.FORBIDDEN, "Web pages may not connect.")
        if (token := self._hosting.token) is not None:
            given = headers.get("authorization", "").partition(" ")[2]
            if not hmac.compare_digest(given.encode(errors="replace"), token.encode()):
                hint = "Send the header `Authorization: Api-Key TOKEN`."
                return self._refuse("token", HTTPStatus.UNAUTHORIZED, hint)
        if path == "/metrics":
            return HTTPStatus.OK, self.metrics.text()
        if len(self._sessions) >= self._hosting.limits.max_clients:
            return self._refuse("clients", HTTPStatus.SERVICE_UNAVAILABLE, "Too many clients.")
        return None

    async def talk(self, channel: Channel, headers: Mapping[str, str]) -> None:
        """Serves one client, and returns when its connection should be closed."""
        client = f"client{next(self._numbers)}"
        session = Session(self.pool, self.metrics, self._hosting.limits, client)
        session.accepts_greetings = OUR_HEADER in headers
        session.greet()
        self._sessions.add(session)
        tasks = [asyncio.ensure_future(work(channel, session)) for work in (_read, _write)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except RefusalError as error:
            self.metrics.refusals.labels(error.cause).inc()
            _log.warning("Refused a client: %s", printable(str(error)))
            session.close()
            # It is sent as text, because openpi's client raises a text message as an error.
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(channel.send(str(error)), 1)
        finally:
            self._sessions.remove(session)
            session.close()
            for task in tasks:
                task.cancel()

    async def announce_versions(self) -> None:
        """Greets the clients again whenever the served version changes.

        A robot stores its next episode under that version. This polls the pool, because a
        gateway's back ends switch versions by themselves.
        """
        while True:
            await asyncio.sleep(_FOLLOW_S / 4)
            for session in self._sessions:
                if session.accepts_greetings:
                    session.greet()

    def _refuse(self, cause: str, status: HTTPStatus, text: str) -> tuple[HTTPStatus, str]:
        self.metrics.refusals.labels(cause).inc()
        return status, text + "\n"


@contextlib.asynccontextmanager
async def open_service(hosting: ServerConfig) -> AsyncIterator[Service]:
    """Opens the back ends, and follows promotions until exit."""
    async with open_pool(hosting.settings, hosting.load) as pool:
        followers = [
            asyncio.ensure_future(_follow_promotions(link, entry, hosting))
            for entry in hosting.settings.backends
            if entry.version == "current" and isinstance(link := pool.links[entry.name], LocalLink)
        ]
        service = Service(pool, hosting)
        followers.append(asyncio.ensure_future(service.announce_versions()))
        try:
            yield service
        finally:
            for follower in followers:
                follower.cancel()


async def _follow_promotions(
    link: LocalLink, entry: BackendSettings, hosting: ServerConfig
) -> None:
    tried, last_error = link.greeting.version, ""
    while True:
        await asyncio.sleep(_FOLLOW_S)
        try:
            if (name := await asyncio.to_thread(hosting.current)) not in (None, tried):
                tried = name or ""
                load = functools.partial(hosting.load, replace(entry, version=name))
                if await link.swap(load, lambda: hosting.current() == name):
                    _log.info("%s swapped to %s.", entry.name, name)
                else:
                    tried = link.greeting.version
        except Exception as error:  # Whatever loading raises, the next promotion is followed.
            if str(error) != last_error:
                last_error = str(error)
                _log.error("%s stays with %s: %s", entry.name, link.greeting.version, error)


async def _read(channel: Channel, session: Session) -> None:
    while (data := await channel.receive()) is not None:
        await session.receive(data)
        await asyncio.sleep(0)  # A client that sends without pause must not block the others.


async def _write(channel: Channel, session: Session) -> None:
    while isinstance(reply := await session.outbox.get(), bytes):
        try:
            await asyncio.wait_for(channel.send(reply), _SEND_S)
        except asyncio.TimeoutError:
            raise RefusalError("slow", "The answers are not being read.") from None
    raise reply
