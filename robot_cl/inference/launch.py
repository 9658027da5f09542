"""Starts the server that the `serve` verb describes, in this process or on Ray."""

import asyncio
import logging
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.inference.cluster import serve_on_ray
from robot_cl.inference.server import check_exposure, listening, tls_context
from robot_cl.inference.service import ServerConfig
from robot_cl.inference.settings import BackendsConfig, BackendSettings, is_loopback, read_settings

_log = logging.getLogger(__name__)


def settings_to_serve(
    version: str | None, onnx: str | Path | None, backends: str | Path | None, batch: int | None
) -> BackendsConfig:
    """Returns the back-end config of a server for one model, or of a gateway."""
    if sum(each is not None for each in (version, onnx, backends)) > 1:
        raise InputError("Give one of version=, onnx= and backends=.")
    if onnx is not None:
        folder = Path(onnx).expanduser().absolute()
        return BackendsConfig([BackendSettings("local", onnx=folder, batch=batch)])
    if backends is None:
        return BackendsConfig([BackendSettings("local", version=version or "current", batch=batch)])
    if batch is not None:
        raise InputError("With backends=, give each back end its `batch:` in that file.")
    settings = read_settings(backends)
    if settings.fallback is not None:
        raise InputError("A fallback runs on the robot. Put `fallback:` in the robot's config.")
    return settings


@dataclass
class Launcher:
    """Runs a server at an address. Afterwards, `url`, `runs` and `cost` say what it served."""

    host: str
    port: int
    cert: str | Path | None
    key: str | Path | None
    insecure: bool
    url: str = field(default="", init=False)
    runs: dict[str, int] = field(default_factory=dict, init=False)
    cost: float = field(default=0.0, init=False)

    def run(self, hosting: ServerConfig, replicas: int | None, device: str) -> None:
        """Serves until Ctrl-C. With `replicas`, that many copies run on Ray Serve."""
        check_exposure(self.host, hosting.token)
        tls = self._tls()
        try:
            if replicas is None:
                asyncio.run(self._listen(hosting, tls))
            else:
                address, files = (self.host, self.port), (self.cert, self.key)
                gpus = float(device.startswith("cuda"))
                serve_on_ray(hosting, replicas, gpus, address, files, self._announce)
        except KeyboardInterrupt:
            if not self.url:
                raise

    def _tls(self) -> ssl.SSLContext | None:
        if self.cert is not None:
            return tls_context(self.cert, self.key)
        if self.key is not None:
            raise InputError("key= needs its certificate, as cert=.")
        if not (is_loopback(self.host) or self.insecure):
            raise InputError(
                f"On {self.host} the clients' token could be overheard. Give cert=. Where the link "
                "is encrypted already, give insecure=true."
            )
        return None

    async def _listen(self, hosting: ServerConfig, tls: ssl.SSLContext | None) -> None:
        async with listening(hosting, self.host, self.port, tls) as (service, port):
            self._announce(service.pool.greeting.version, port)
            try:
                await asyncio.Event().wait()
            finally:
                dispatcher = service.pool.dispatcher
                self.runs, self.cost = dict(dispatcher.runs), sum(dispatcher.spent.values())

    def _announce(self, what: str, port: int) -> None:
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.url = f"{'ws' if self.cert is None else 'wss'}://{host}:{port}"
        _log.info("Serving %s at %s", what, self.url)
