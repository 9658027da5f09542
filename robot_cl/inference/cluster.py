"""Runs the service on Ray Serve, where each replica is a complete server."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, MutableMapping
from pathlib import Path
from typing import Any

from robot_cl.core import InputError
from robot_cl.inference.metrics import CONTENT_TYPE
from robot_cl.inference.server import cannot_listen
from robot_cl.inference.service import ServerConfig, Service, open_service

_NAME = "robot-cl"
_Event = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]


def serve_on_ray(
    hosting: ServerConfig,
    replicas: int,
    gpus: float,
    address: tuple[str, int],
    tls: tuple[str | Path | None, str | Path | None],
    announce: Callable[[str, int], None],
) -> None:
    """Serves until it is interrupted.

    Args:
        gpus: The number of GPUs for each replica.
        tls: The files of the certificate and its key.
        announce: Called with a description and the port, once the replicas are ready.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        from ray import serve
    except ImportError:
        raise InputError("replicas= needs Ray: pip install 'robot-cl[cluster]'") from None

    host, port = address[0], _free_port(*address)
    cert, key = (file and str(Path(file).absolute()) for file in (tls[0], tls[1] or tls[0]))
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    own: dict[str, Any] = {}
    if not os.environ.get("RAY_ADDRESS"):
        # Ray runs any code sent to its own ports, so a cluster that we start stays on loopback.
        own = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    with contextlib.ExitStack() as stack:
        try:
            ray.init(logging_level=logging.ERROR, **own)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot join the Ray cluster at RAY_ADDRESS: {error}") from error
        stack.callback(ray.shutdown)
        if gpus * replicas > ray.cluster_resources().get("GPU", 0) and own:
            raise InputError(f"{replicas} replicas with device=cuda need a GPU each.")
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        options = {"host": host, "port": port, "ssl_certfile": cert, "ssl_keyfile": key}
        serve.start(http_options=options, logging_config=quiet)
        stack.callback(serve.shutdown if own else lambda: serve.delete(_NAME))

        @serve.deployment(
            num_replicas=replicas,
            max_ongoing_requests=hosting.limits.max_clients,
            ray_actor_options={"num_cpus": 0 if own else 1, "num_gpus": gpus},
            health_check_period_s=1,
            graceful_shutdown_timeout_s=1,
            max_constructor_retry_count=1,
            logging_config=quiet,
        )
        @serve.ingress(_Replica(hosting, owns_cluster=bool(own)))
        class Server:
            pass

        try:
            serve.run(Server.bind(), name=_NAME)  # type: ignore[attr-defined]
        except RuntimeError as error:
            raise InputError("The replicas did not start. Their log above says why.") from error
        announce(f"{replicas} replicas", port)
        while True:
            time.sleep(3600)


def _free_port(host: str, port: int) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as trial:
            return int(trial.getsockname()[1])
    except OSError as error:
        raise cannot_listen(host, port, error) from error


def _keep_to_loopback() -> None:
    """Binds the replica's gRPC port to loopback. Ray has no setting for that."""
    from ray.serve._private import replica

    if (bind := getattr(replica, "add_port_to_grpc_server", None)) is not None:
        replica.add_port_to_grpc_server = lambda server, address: bind(server, "127.0.0.1:0")


class _Replica:
    """An ASGI application."""

    _service: Service

    def __init__(self, hosting: ServerConfig, owns_cluster: bool) -> None:
        self._hosting, self._owns_cluster = hosting, owns_cluster

    async def __call__(self, scope: _Event, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            if self._owns_cluster:
                _keep_to_loopback()
            async with open_service(self._hosting) as self._service:
                await send({"type": "lifespan.startup.complete"})
                await receive()
            return await send({"type": "lifespan.shutdown.complete"})
        headers = {
            key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]
        }
        page = self._service.respond(scope["path"], headers)
        if scope["type"] == "http":
            status, text = page or (426, "Connect with a WebSocket.\n")
            kind = [(b"content-type", CONTENT_TYPE.encode())]
            await send({"type": "http.response.start", "status": int(status), "headers": kind})
            return await send({"type": "http.response.body", "body": text.encode()})
        await receive()
        if page is None:
            await send({"type": "websocket.accept"})
            await self._service.talk(_Channel(receive, send), headers)
        await send({"type": "websocket.close", "code": 1008})


class _Channel:
    def __init__(self, receive: _Receive, send: _Send) -> None:
        self._receive, self._send = receive, send

    async def receive(self) -> bytes | str | None:
        event = await self._receive()
        if event["type"] != "websocket.receive":
            return None
        data: bytes | str = event.get("bytes") or event.get("text") or b""
        return data

    async def send(self, data: bytes | str) -> None:
        await self._send(
            {"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data}
        )
