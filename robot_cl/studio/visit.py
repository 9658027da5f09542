"""One page's WebSocket: its orders come in, and the room's state and frames go out."""

import asyncio
import contextlib
import time

from pydantic import TypeAdapter, ValidationError
from starlette.status import WS_1008_POLICY_VIOLATION, WS_1013_TRY_AGAIN_LATER
from starlette.websockets import WebSocket, WebSocketDisconnect

from robot_cl.core import InputError
from robot_cl.studio.orders import Order, explained
from robot_cl.studio.room import Room, Visitor
from robot_cl.studio.wire import to_json

_PROTOCOL = "robot-cl"
_MAX_VISITORS = 32
_MAX_MESSAGES_A_SECOND = 500
_MAX_UNPAINTED = 2
"""A slow link then skips frames, rather than fall behind."""
_ORDERS: TypeAdapter[Order] = TypeAdapter(Order)


async def visit(socket: WebSocket, room: Room) -> None:
    if len(room.visitors) >= _MAX_VISITORS:
        await socket.close(WS_1013_TRY_AGAIN_LATER)
        return
    await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
    room.visitors.add(visitor := Visitor())
    informing = asyncio.create_task(_inform(socket, room, visitor))
    try:
        with contextlib.suppress(WebSocketDisconnect):
            await _listen(socket, room, visitor)
    finally:
        informing.cancel()
        room.visitors.remove(visitor)
        room.release(visitor)


async def _listen(socket: WebSocket, room: Room, visitor: Visitor) -> None:
    second, count = 0, 0
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        second, count = (now := int(time.monotonic())), count + 1 if now == second else 1
        if count > _MAX_MESSAGES_A_SECOND:
            await socket.close(WS_1008_POLICY_VIOLATION, "Too many messages.")
            return
        try:
            room.obey(visitor, _ORDERS.validate_json(message.get("text") or ""))
        except ValidationError as error:
            await socket.send_text(to_json({"error": explained(error.errors())}))
        except (InputError, OSError) as error:
            await socket.send_text(to_json({"error": str(error)}))


async def _inform(socket: WebSocket, room: Room, visitor: Visitor) -> None:
    told, shown = "", None
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # Both mean that it has closed.
        while True:
            visitor.news.clear()
            if (state := to_json({"state": room.state(visitor)})) != told:
                await socket.send_text(told := state)
            frame = room.sitting and room.sitting.frame
            if frame and frame is not shown and len(visitor.unpainted) < _MAX_UNPAINTED:
                visitor.unpainted.append(time.monotonic())
                await socket.send_bytes(shown := frame)
            with contextlib.suppress(TimeoutError):  # Control also falls free by time alone.
                await asyncio.wait_for(visitor.news.wait(), 0.5)
