"""One WebSocket to a server, which reconnects whenever it is lost."""

import asyncio
import itertools
import logging
import socket
import ssl
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from robot_cl.core import InputError, Request, Spec
from robot_cl.core.matching import match_robot
from robot_cl.core.text import printable
from robot_cl.inference.dialects import Dialect
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.scheduling.jobs import Job, Outcome
from robot_cl.inference.settings import (
    TOKEN_URLS_VARIABLE,
    TOKEN_VARIABLE,
    BackendSettings,
    server_of,
    token_for,
)
from robot_cl.inference.wire import OUR_HEADER, PROTOCOL, Greeting, Timing

_CONNECT_TIMEOUTS_S = (2.0, 0.3, 0.3, 0.3, 0.3)
"""Most are short, because the kernel retries too rarely to notice soon that a link is back."""
_RETRY_S, _REFUSED_RETRY_S = 0.1, 3.0
_HANDSHAKE_S, _ANSWER_S, _WARM_UP_S = 5.0, 10.0, 300.0
_MAX_REPLY_BYTES = 16 << 20
_FAILURES = (OSError, EOFError, WebSocketException, asyncio.TimeoutError, InputError)

_log = logging.getLogger(__name__)
_quiet = logging.Logger("websockets", logging.CRITICAL + 1)


class Connection:
    """A client connection. It starts to connect as soon as it is created.

    Attributes:
        problem: Why it is not connected. An `InputError` needs a fix by the user.
        tried: Set once the first attempt has succeeded or failed.
        trip_s: The recent round-trip time.
    """

    def __init__(self, settings: BackendSettings, dialect: Dialect) -> None:
        self.greeting: Greeting | None = None
        self.problem: Exception | None = None
        self.tried = asyncio.Event()
        self.trip_s = 0.0
        self._settings, self._dialect = settings, dialect
        self._token, self._tls = token_for(settings), _tls(settings)
        self._socket: ClientConnection | None = None
        self._spec: Spec | None = None
        self._open: dict[int, Callable[[Answer], None]] = {}
        self._ids = itertools.count()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._spawn(self._stay_connected())

    @property
    def load(self) -> float:
        return len(self._open) if self._socket else float("inf")

    def fit(self, spec: Spec) -> None:
        """Sets the spec that requests and chunks follow."""
        self._spec = spec
        if self.greeting is not None:
            self._match = match_robot(self.greeting.spec, spec)

    def send(self, job: Job, request: Request, done: Callable[[Answer], None]) -> None:
        """Sends a request. `done` is called exactly once, also if the connection is lost."""
        loop, now = asyncio.get_running_loop(), time.monotonic()
        if (websocket := self._socket) is None or self.greeting is None:
            loop.call_soon(done, Answer(Outcome.LOST, reason=self.cause))
            return
        budget_s, age_s = job.deadline - now - self.trip_s, now - job.arrival + self.trip_s
        timing, fit = Timing(next(self._ids), budget_s, max(age_s, 0), now), self._match
        try:
            data = self._dialect.write(fit.to_policy(request), self.greeting, timing)
        except InputError as error:
            loop.call_soon(done, Answer(Outcome.DECLINED, reason=str(error)))
            return
        watchdog = loop.call_later(_ANSWER_S + 5 * self.greeting.time_s, websocket.transport.abort)

        def answered(answer: Answer) -> None:
            watchdog.cancel()
            if answer.chunk is not None:
                chunk = replace(fit.from_policy(answer.chunk), start=request.observation.time)
                answer = answer._replace(chunk=chunk)
            done(answer)

        self._open[timing.id] = answered
        self._spawn(websocket.send(data))

    def probe(self, heard: Callable[[], None]) -> None:
        async def ping(websocket: ClientConnection) -> None:
            trip_s = await (await websocket.ping())
            self.trip_s = min(trip_s, 2 * self.trip_s + 0.005)  # Damps a single slow ping.
            heard()

        if self._socket is not None:
            self._spawn(ping(self._socket))

    @property
    def cause(self) -> str:
        return printable(str(self.problem or "")) or "no answer"

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # Ignored, because the listener reports a broken connection.

        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(forget)

    async def _stay_connected(self) -> None:
        for timeout_s in itertools.cycle(_CONNECT_TIMEOUTS_S):
            try:
                websocket = await self._connect(timeout_s)
                try:
                    await self._greet(websocket)
                    await self._listen(websocket)
                finally:
                    websocket.transport.abort()  # Whatever is still queued for it is stale.
            except _FAILURES as error:
                was_connected = self._socket is not None
                self._lose(_explained(error, sent_token=bool(self._token)))
                self.tried.set()
                refused = isinstance(self.problem, InputError) and not was_connected
                await asyncio.sleep(_REFUSED_RETRY_S if refused else _RETRY_S)

    async def _connect(self, timeout_s: float) -> ClientConnection:
        url = self._settings.url or ""
        address = server_of(url)[1:]
        headers = {OUR_HEADER: str(PROTOCOL)} if self._settings.openpi is None else {}
        headers |= {"Authorization": f"Api-Key {self._token}"} if self._token else {}
        # With a socket of our own, the token follows no proxy and no redirection.
        tcp = await asyncio.to_thread(socket.create_connection, address, timeout_s)
        try:
            return await connect(
                url,
                sock=tcp,
                ssl=self._tls,
                additional_headers=headers,
                compression=None,
                open_timeout=_HANDSHAKE_S,
                ping_interval=None,
                max_size=_MAX_REPLY_BYTES,
                write_limit=1 << 30,  # The scheduler already limits the open requests.
                logger=_quiet,
            )
        except ValueError as error:
            raise error if isinstance(error, OSError) else InputError(str(error)) from None

    async def _greet(self, websocket: ClientConnection) -> None:
        async def exchange(data: bytes) -> bytes | str:
            await websocket.send(data)
            return await asyncio.wait_for(websocket.recv(), _WARM_UP_S)

        first = await asyncio.wait_for(websocket.recv(), _HANDSHAKE_S)
        greeting = await self._dialect.greet(first, exchange)
        self.trip_s = await asyncio.wait_for(await websocket.ping(), self._dialect.silence_s)
        if self._spec is not None:  # Checked last, because `fit` may run during any wait above.
            self._match = match_robot(greeting.spec, self._spec)
        if self.problem is not None:
            _log.info("%s is connected.", self._settings.name)
        self.greeting, self._socket, self.problem = greeting, websocket, None
        self.tried.set()
        self._spawn(self._drop_when_silent(websocket))

    async def _listen(self, websocket: ClientConnection) -> None:
        assert self.greeting is not None
        while True:
            read = self._dialect.read(await websocket.recv(), self.greeting)
            if isinstance(read, Greeting):
                self.greeting = replace(read, spec=self.greeting.spec)
                continue
            number, answer = read
            if number is None:  # openpi answers in order.
                number = next(iter(self._open), -1)
            if done := self._open.pop(number, None):
                done(answer)

    async def _drop_when_silent(self, websocket: ClientConnection) -> None:
        try:
            while True:
                await asyncio.wait_for(await websocket.ping(), self._dialect.silence_s)
                await asyncio.sleep(0.25)
        finally:
            websocket.transport.abort()

    def _lose(self, problem: Exception) -> None:
        is_new = self._socket is not None or (
            isinstance(problem, InputError) and str(problem) != str(self.problem)
        )
        self._socket, self.problem = None, problem
        if is_new and self.tried.is_set():
            _log.warning("%s is lost: %s", self._settings.name, self.cause)
        open_, self._open = self._open, {}
        for done in open_.values():
            done(Answer(Outcome.LOST, reason=self.cause))


def _tls(settings: BackendSettings) -> ssl.SSLContext | None:
    if not (settings.url or "").lower().startswith("wss"):
        return None
    try:
        return ssl.create_default_context(cafile=settings.ca)
    except OSError as error:
        raise InputError(f"Cannot read the certificates in {settings.ca}: {error}") from error


def _explained(error: Exception, sent_token: bool) -> Exception:
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        return InputError(
            f"It {'refuses the' if sent_token else 'needs a'} token. Give its own as "
            f"`token_file:`, or as {TOKEN_VARIABLE} with this address in {TOKEN_URLS_VARIABLE}."
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return InputError(f"Its certificate is not trusted ({error.verify_message}). Give `ca:`.")
    if isinstance(error, WebSocketException) and "no close frame" in str(error):
        return ConnectionError("the connection broke, or went silent")
    if isinstance(error, WebSocketException) and "valid HTTP" in str(error):
        return ConnectionError("no WebSocket answers there; if it has TLS, write wss://")
    return error
