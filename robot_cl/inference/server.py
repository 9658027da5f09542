"""Runs the service on a WebSocket server."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from robot_cl.core import InputError
from robot_cl.inference.metrics import CONTENT_TYPE
from robot_cl.inference.service import ServerConfig, Service, open_service
from robot_cl.inference.settings import TOKEN_VARIABLE, is_loopback

MIN_TOKEN = 16
_HANDSHAKE_S = 5.0
_quiet = logging.Logger("websockets", logging.CRITICAL + 1)


def check_exposure(host: str, token: str | None) -> None:
    """Refuses to serve other machines without a long enough token."""
    if not is_loopback(host) and len(token or "") < MIN_TOKEN:
        raise InputError(
            f"Serving on {host} needs a token of at least {MIN_TOKEN} characters, as others can "
            f"reach it. Run `export {TOKEN_VARIABLE}=$(openssl rand -hex 16)`, or give token_file=."
        )


def cannot_listen(host: str, port: int, error: OSError) -> InputError:
    return InputError(
        f"Cannot listen on {host}:{port}: {error.strerror}. Choose another host= or port=."
    )


def tls_context(cert: str | Path, key: str | Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(
            f"Cannot use {cert} for TLS ({error}). Give cert= and key= as PEM files of one pair, "
            "with no passphrase."
        ) from error
    return context


@contextlib.asynccontextmanager
async def listening(
    hosting: ServerConfig, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[tuple[Service, int]]:
    """Starts a server, and yields its service and port once the models have warmed up."""
    check_exposure(host, hosting.token)
    async with open_service(hosting) as service:

        def respond(connection: ServerConnection, request: Request) -> Response | None:
            if (page := service.respond(request.path, _headers(request))) is None:
                return None
            response = connection.respond(*page)
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = CONTENT_TYPE
            return response

        async def talk(connection: ServerConnection) -> None:
            assert connection.request is not None
            await service.talk(_Channel(connection), _headers(connection.request))
            close = connection.protocol.close_sent
            if close is not None and close.code == CloseCode.MESSAGE_TOO_BIG:
                service.metrics.refusals.labels("size").inc()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(connection.close(CloseCode.POLICY_VIOLATION), 1)
            connection.transport.abort()

        try:
            server = await serve(
                talk,
                host,
                port,
                ssl=tls,
                process_request=respond,
                compression=None,
                max_size=hosting.limits.max_bytes,
                max_queue=4,
                open_timeout=_HANDSHAKE_S,
                close_timeout=1,
                server_header=None,
                logger=_quiet,
            )
        except OSError as error:
            raise cannot_listen(host, port, error) from error
        async with server:
            yield service, next(iter(server.sockets)).getsockname()[1]


def _headers(request: Request) -> dict[str, str]:
    return {key.lower(): value for key, value in request.headers.raw_items()}


class _Channel:
    def __init__(self, connection: ServerConnection) -> None:
        self._connection = connection

    async def receive(self) -> bytes | str | None:
        try:
            return await self._connection.recv()
        except ConnectionClosed:
            return None

    async def send(self, data: bytes | str) -> None:
        with contextlib.suppress(ConnectionClosed):
            await self._connection.send(data)
