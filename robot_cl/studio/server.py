"""Serves the app over HTTP."""

import contextlib
import logging
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from robot_cl.inference.server import cannot_listen
from robot_cl.studio.app import make_app
from robot_cl.studio.guards import MAX_BYTES, Access, Guards
from robot_cl.studio.settings import StudioConfig

_log = logging.getLogger(__name__)


def serve_page(
    settings: StudioConfig,
    access: Access,
    port: int,
    cert: str | Path | None,
    key: str | Path | None,
    prints_token: bool,
) -> str:
    """Returns the page's address, without the token, after Ctrl-C."""
    with _listening(access.host, port) as listener, _each_warning_once():
        shown = f"[{access.host}]" if ":" in access.host else access.host
        url = f"{'https' if cert else 'http'}://{shown}:{listener.getsockname()[1]}"
        printed = f"{url}/?token={access.token}" if prints_token else url
        app = make_app(settings, lambda: _log.info("The studio is at %s", printed))
        config = uvicorn.Config(
            Guards(app, access),
            lifespan="on",
            ws="websockets-sansio",
            ws_max_size=MAX_BYTES,
            ws_per_message_deflate=False,
            ssl_certfile=cert,
            ssl_keyfile=key,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once it has closed.
            uvicorn.Server(config).run([listener])
    return url


@contextlib.contextmanager
def _each_warning_once() -> Iterator[None]:
    """Logs each message once, as open pages keep reading the same damaged files."""

    def filter_repeats(record: logging.LogRecord) -> bool:
        first = firsts.setdefault(record.getMessage(), record)
        return first is record

    firsts: dict[str, logging.LogRecord] = {}
    with contextlib.ExitStack() as stack:
        for handler in logging.getLogger("robot_cl").handlers:
            handler.addFilter(filter_repeats)
            stack.callback(handler.removeFilter, filter_repeats)
        yield


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise cannot_listen(host, port, error) from error
    # Connections inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
