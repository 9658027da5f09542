"""One page's WebSocket: messages come in, and the hub's state and frames go out."""

import asyncio
import contextlib
import time

from pydantic import TypeAdapter, ValidationError
from starlette.status import WS_1008_POLICY_VIOLATION, WS_1013_TRY_AGAIN_LATER
from starlette.websockets import WebSocket, WebSocketDisconnect

from robot_cl.core import InputError
from robot_cl.studio.hub import Client, Hub
from robot_cl.studio.messages import Message, describe_error
from robot_cl.studio.wire import to_json

_PROTOCOL = "robot-cl"
_MAX_CLIENTS = 32
_MAX_MESSAGES_A_SECOND = 500
_MAX_UNPAINTED = 2
"""With this many frames not yet shown, a page gets no more. A slow link thus skips frames."""
_MESSAGES: TypeAdapter[Message] = TypeAdapter(Message)


async def serve_connection(socket: WebSocket, hub: Hub) -> None:
    if len(hub.clients) >= _MAX_CLIENTS:
        await socket.close(WS_1013_TRY_AGAIN_LATER)
        return
    await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
    hub.clients.add(client := Client())
    sending = asyncio.create_task(_send_updates(socket, hub, client))
    try:
        with contextlib.suppress(WebSocketDisconnect):
            await _listen(socket, hub, client)
    finally:
        sending.cancel()
        hub.clients.remove(client)
        hub.release(client)


async def _listen(socket: WebSocket, hub: Hub, client: Client) -> None:
    second, count = 0, 0
    while (received := await socket.receive())["type"] != "websocket.disconnect":
        now = int(time.monotonic())
        second, count = now, count + 1 if now == second else 1
        if count > _MAX_MESSAGES_A_SECOND:
            await socket.close(WS_1008_POLICY_VIOLATION, "Too many messages.")
            return
        try:
            hub.handle(client, _MESSAGES.validate_json(received.get("text") or ""))
        except ValidationError as error:
            await socket.send_text(to_json({"error": describe_error(error.errors())}))
        except (InputError, OSError) as error:
            await socket.send_text(to_json({"error": str(error)}))


async def _send_updates(socket: WebSocket, hub: Hub, client: Client) -> None:
    sent, shown = "", None
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # Both mean that it has closed.
        while True:
            client.changed.clear()
            if (state := to_json({"state": hub.state(client)})) != sent:
                await socket.send_text(sent := state)
            frame = hub.session and hub.session.frame
            if frame and frame is not shown and len(client.unpainted) < _MAX_UNPAINTED:
                client.unpainted.append(time.monotonic())
                await socket.send_bytes(shown := frame)
            with contextlib.suppress(TimeoutError):  # Control can also be freed by a timeout.
                await asyncio.wait_for(client.changed.wait(), 0.5)
