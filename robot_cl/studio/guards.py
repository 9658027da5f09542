"""Decides which requests reach the app, and tells browsers what the page may do."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from robot_cl.inference.settings import is_loopback

MAX_BYTES = 16 * 1024
"""The maximum size of a request's body, and of a WebSocket message."""

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Access:
    host: str
    token: str
    hostnames: Sequence[str] = ()

    def answers_to(self, host_header: str) -> bool:
        """Returns whether the Host header is one of ours, which prevents DNS rebinding."""
        if (found := _HOST.fullmatch(host_header.lower())) is None:
            return False
        name = found[1] or found[2]
        if is_loopback(name) or name in map(str.lower, [self.host, *self.hostnames]):
            return True
        own = socket.gethostname().lower()
        return not is_loopback(self.host) and (name in (own, f"{own}.local") or _is_address(name))

    def admits(self, headers: Headers, subprotocols: Sequence[str]) -> bool:
        """Checks the token. A page cannot set a WebSocket's headers, so it sends a subprotocol."""
        offers = [(headers.get("authorization", ""), f"Bearer {self.token}")]
        offers += [(each, f"token.{self.token.encode().hex()}") for each in subprotocols]
        return any(hmac.compare_digest(given.encode(), right.encode()) for given, right in offers)


class Guards:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or (refusal := self._refusal(scope)) is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before the handshake, this is a 403.
        else:
            status, cause = refusal
            await JSONResponse({"error": cause}, status)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if not self._access.answers_to(host := headers.get("host", "")):
            return 403, "The studio does not answer to this name. Start it with hostnames=NAME."
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return 403, "Only the studio's own page may call it."
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BYTES:
            return 413, f"A request needs a Content-Length of at most {MAX_BYTES:,}."
        if not scope["path"].startswith("/api/"):
            return None
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return 403, "Only the studio's own page may call it."
        if not self._access.admits(headers, scope.get("subprotocols", ())):
            return 401, "Give the token: open the address that the studio printed."
        return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
