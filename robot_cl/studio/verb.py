"""The `studio` verb."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from robot_cl.core import InputError
from robot_cl.core.settings import between, checked


@dataclass(frozen=True)
class Closed:
    url: str

    def __str__(self) -> str:
        return f"Closed the studio at {self.url}."


@checked()
def studio(
    *,
    host: str = "127.0.0.1",
    port: Annotated[int, between(0, 65535)] = 8080,
    robot: str | None = None,
    teacher: str = "browser",
    token_file: str | Path | None = None,
    hostnames: str | Sequence[str] = (),
    cert: str | Path | None = None,
    key: str | Path | None = None,
    insecure: bool = False,
    workspace: str | Path = "workspace",
    overrides: Sequence[str] = (),
) -> Closed:
    """Serves a web page for reviewing episodes, teaching the robot and managing versions.

    The server runs until you press Ctrl-C.

    Args:
        host: The address to listen on. Any address other than loopback needs cert= or
            insecure=true.
        port: The port to listen on. With 0, a free port is chosen.
        robot: A robot config's name or YAML file. The page cannot choose another robot. The default
            is a simulator. For teaching or learning a task, it is the simulator that recorded the
            task.
        teacher: Either browser or a leader arm's config. With a leader arm, the page supplies only
            the buttons.
        token_file: A file with a permanent token, which the page then asks for. By default, a new
            token is made at each start, and is part of the printed address.
        hostnames: Further names by which browsers reach this machine, as [a,b,...]. The machine's
            own names are always accepted.
        cert: A PEM certificate file, which turns on TLS.
        key: The certificate's private key, if it is in a separate file.
        insecure: With true, other machines may connect without TLS. Use this only if the link is
            already encrypted, for example by a proxy that adds TLS.
        overrides: Hydra overrides, such as teacher.speed=0.05, robot.rate_hz=20 or gate.drop=0.1.
    """
    from robot_cl.inference.server import tls_context
    from robot_cl.inference.settings import is_loopback
    from robot_cl.studio.guards import Access
    from robot_cl.studio.server import serve_page
    from robot_cl.studio.settings import StudioConfig

    token = secrets.token_hex(24) if token_file is None else _token_in(token_file)
    if key is not None and cert is None:
        raise InputError("key= needs its certificate, as cert=.")
    if cert is not None:
        tls_context(cert, key)  # Refuses an unusable pair.
    elif not (is_loopback(host) or insecure):
        raise InputError(
            f"On {host} the token could be overheard, and it moves the robot. Give cert=, or leave "
            "host= out and come through `ssh -L`. Where the link is encrypted already, give "
            "insecure=true."
        )
    settings = StudioConfig.validated(
        Path(workspace).expanduser().absolute(), robot, teacher, overrides
    )
    access = Access(host, token, [hostnames] if isinstance(hostnames, str) else hostnames)
    return Closed(serve_page(settings, access, port, cert, key, prints_token=token_file is None))


def _token_in(file: str | Path) -> str:
    from robot_cl.inference.server import MIN_TOKEN
    from robot_cl.inference.settings import TOKEN_VARIABLE, read_token

    token = read_token(file) or ""
    fix = "Drop token_file=, or fill it with `openssl rand -hex 16`."
    if len(token) < MIN_TOKEN:
        raise InputError(f"The token in {file} needs at least {MIN_TOKEN} characters. {fix}")
    if token == os.environ.get(TOKEN_VARIABLE, "").strip():
        raise InputError(
            f"{file} holds the same token as ${TOKEN_VARIABLE}, which inference servers are sent. "
            + fix
        )
    return token
