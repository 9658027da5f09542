"""The `serve` verb. It runs on the light install too."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from robot_cl.core.settings import between, checked


@dataclass
class Served:
    url: str = ""
    runs: dict[str, int] = field(default_factory=dict)
    """The number of inferences on each back end. Replicas on Ray count theirs in their metrics."""
    cost: float = 0.0

    def __str__(self) -> str:
        runs = "".join(f" {count:,} runs on {name}." for name, count in self.runs.items())
        return f"Stopped serving {self.url}.{runs}"


@checked()
def serve(
    version: str | None = None,
    *,
    onnx: str | Path | None = None,
    backends: str | Path | None = None,
    host: str = "127.0.0.1",
    port: Annotated[int, between(0, 65535)] = 8000,
    token_file: str | Path | None = None,
    cert: str | Path | None = None,
    key: str | Path | None = None,
    insecure: bool = False,
    batch: Annotated[int, between(1, 1024)] | None = None,
    max_mb: Annotated[float, between(0.01, 1024)] = 16,
    max_rate: Annotated[float, between(1, 1_000_000)] = 500,
    replicas: Annotated[int, between(1, 1024)] | None = None,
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
    from robot_cl.inference.launch import Launcher, settings_to_serve
    from robot_cl.inference.service import ServerConfig
    from robot_cl.inference.session import Limits
    from robot_cl.inference.settings import read_token
    from robot_cl.rollout.local_backend import Loader

    settings = settings_to_serve(version, onnx, backends, batch)
    loader = Loader(Path(workspace).expanduser().absolute(), device)
    limits = Limits(int(max_mb * 2**20), max_rate)
    hosting = ServerConfig(settings, loader, loader.current, read_token(token_file), limits)
    launcher = Launcher(host, port, cert, key, insecure)
    launcher.run(hosting, replicas, device)
    return Served(launcher.url, launcher.runs, launcher.cost)
