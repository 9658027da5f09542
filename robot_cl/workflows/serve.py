"""The `serve` verb. It runs on the light install too."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from robot_cl.core import InputError, check_count, check_range

if TYPE_CHECKING:
    from robot_cl.inference.service import Hosting

_log = logging.getLogger(__name__)


@dataclass
class Served:
    url: str = ""
    runs: dict[str, int] = field(default_factory=dict)
    """By back end. Replicas on Ray count their own, in their metrics."""
    cost: float = 0.0

    def __str__(self) -> str:
        runs = "".join(f" {count:,} runs on {name}." for name, count in self.runs.items())
        return f"Stopped serving {self.url}.{runs}"


def serve(
    version: str | None = None,
    *,
    onnx: str | Path | None = None,
    backends: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token_file: str | Path | None = None,
    cert: str | Path | None = None,
    key: str | Path | None = None,
    insecure: bool = False,
    batch: int | None = None,
    max_mb: float = 16,
    max_rate: float = 500,
    replicas: int | None = None,
    device: str = "auto",
    workspace: str | Path = "workspace",
) -> Served:
    """Runs an inference server for robots and for openpi's clients, until you press Ctrl-C.

    Args:
        version: The version to serve. By default, the server uses the current version, and follows
            promotions and rollbacks.
        onnx: A folder that `export format=onnx` wrote. The server runs this model in place of a
            version, and does not need torch.
        backends: A config file of back ends. The server then acts as a gateway, through which
            robots share those back ends.
        host: The address to listen on. Any address other than loopback needs a token, and also
            cert= or insecure=true.
        port: The port to listen on. With 0, a free port is chosen.
        token_file: A file with the token that clients must send. By default, the token is read from
            $ROBOT_CL_TOKEN.
        cert: A PEM certificate file, which turns on TLS.
        key: The certificate's private key, if it is in a separate file.
        insecure: With true, other machines may connect without TLS. Use this only if the link is
            already encrypted, for example by a VPN or a proxy.
        batch: The maximum number of requests in one batch. The default is 8.
        max_mb: The maximum size of a message, in MiB.
        max_rate: The maximum number of messages per second from one client.
        replicas: Runs this many copies of the server on Ray Serve. They run on the cluster at
            $RAY_ADDRESS, or on this machine if that variable is not set.
        device: The device for a LeRobot policy or an ONNX model. auto chooses cuda if it is
            available.
    """
    from robot_cl.inference.server import check_exposure, tls_context
    from robot_cl.inference.service import Hosting
    from robot_cl.inference.session import Limits
    from robot_cl.inference.settings import (
        BackendSettings,
        Settings,
        is_loopback,
        read_settings,
        read_token,
    )
    from robot_cl.rollout.local_backend import Loader

    check_count("port", port, 0, 65535)
    check_range("max_mb", max_mb, 0.01, 1024)
    check_range("max_rate", max_rate, 1, 1_000_000)
    for name, count in (("batch", batch), ("replicas", replicas)):
        if count is not None:
            check_count(name, count, 1, 1024)
    if sum(each is not None for each in (version, onnx, backends)) > 1:
        raise InputError("Give one of version=, onnx= and backends=.")
    if backends is not None and batch is not None:
        raise InputError("With backends=, give each its `batch:` in that file.")
    if key is not None and cert is None:
        raise InputError("key= needs its certificate, as cert=.")

    folder = None if onnx is None else Path(onnx).expanduser().absolute()
    version = None if folder else version or "current"
    settings = Settings([BackendSettings("local", version=version, onnx=folder, batch=batch)])
    if backends is not None and (settings := read_settings(backends)).fallback is not None:
        raise InputError("A fallback runs on the robot. Put `fallback:` in the robot's config.")
    loader = Loader(Path(workspace).expanduser().absolute(), device)
    limits = Limits(int(max_mb * 2**20), max_rate)
    hosting = Hosting(settings, loader, loader.current, read_token(token_file), limits)
    check_exposure(host, hosting.token)
    if cert is None and not (is_loopback(host) or insecure):
        raise InputError(
            f"On {host} the clients' token could be overheard. Give cert=. Where the link is "
            "encrypted already, give insecure=true."
        )
    tls = None if cert is None else tls_context(cert, key)

    served = Served()

    def announce(what: str, bound: int) -> None:
        shown = f"[{host}]" if ":" in host else host
        served.url = f"{'wss' if tls else 'ws'}://{shown}:{bound}"
        _log.info("Serving %s at %s", what, served.url)

    try:
        if replicas is None:
            asyncio.run(_listen(hosting, host, port, tls, served, announce))
        else:
            from robot_cl.inference.cluster import serve_on_ray

            gpus = float(device.startswith("cuda"))
            serve_on_ray(hosting, replicas, gpus, (host, port), (cert, key), announce)
    except KeyboardInterrupt:
        if not served.url:
            raise
    return served


async def _listen(
    hosting: "Hosting",
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
    served: Served,
    announce: Callable[[str, int], None],
) -> None:
    from robot_cl.inference.server import listening

    async with listening(hosting, host, port, tls) as (service, bound):
        announce(service.pool.greeting.version, bound)
        try:
            await asyncio.Event().wait()
        finally:
            dispatcher = service.pool.dispatcher
            served.runs, served.cost = dict(dispatcher.runs), sum(dispatcher.spent.values())
