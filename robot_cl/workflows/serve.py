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
    """Hosts a version for robots and for openpi's clients, until Ctrl-C.

    Args:
        version: By default the current one, and then each that is promoted.
        onnx: Host this folder of `export format=onnx` instead, which needs no torch.
        backends: A back-end config. Be a gateway, through which robots share those back ends.
        host: Any address but loopback needs a token and cert=.
        port: 0 takes a free one.
        token_file: Holds the token that clients must send. By default, $ROBOT_CL_TOKEN is it.
        cert: A PEM certificate, for TLS.
        key: Its private key, if that is a file of its own.
        insecure: true serves other machines without TLS, as in a VPN or behind a proxy.
        batch: The most requests in one inference. By default, 8.
        max_mb: The largest message, in MiB.
        max_rate: The most messages a second from one client.
        replicas: Run so many copies on Ray Serve: on the cluster at $RAY_ADDRESS, or else here.
        device: Where a LeRobot policy or an ONNX model runs. auto takes cuda if it is there.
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
    from robot_cl.workflows._loading import Loader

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
