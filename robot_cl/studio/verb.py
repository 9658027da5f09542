"""The `studio` verb."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core import InputError, check_count


@dataclass(frozen=True)
class Closed:
    url: str

    def __str__(self) -> str:
        return f"Closed the studio at {self.url}."


def studio(
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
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
    """Serves a web page on which to review episodes, teach and manage versions, until Ctrl-C.

    Args:
        host: Any address but loopback needs cert=.
        port: 0 takes a free one.
        robot: A robot config's name or YAML file. The page cannot choose another. By default a
            simulator: to teach or learn a task, the one that recorded it.
        teacher: browser, or a leader arm's config, with which the page gives only the buttons.
        token_file: Holds a lasting token, which the page asks for. By default a new one is in the
            printed address.
        hostnames: Names by which browsers reach this machine, besides its own, as [a,b,...].
        cert: A PEM certificate, for TLS.
        key: Its private key, if that is a file of its own.
        insecure: true serves other machines without TLS, as behind a proxy that adds it.
        overrides: Hydra overrides, such as teacher.speed=0.05, robot.rate_hz=20 or gate.drop=0.1.
    """
    from robot_cl.inference.server import tls_context
    from robot_cl.inference.settings import is_loopback
    from robot_cl.studio.guards import Access
    from robot_cl.studio.server import serve_page
    from robot_cl.studio.site import Site

    check_count("port", port, 0, 65535)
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
    site = Site.checked(Path(workspace).expanduser().absolute(), robot, teacher, overrides)
    access = Access(host, token, [hostnames] if isinstance(hostnames, str) else hostnames)
    return Closed(serve_page(site, access, port, cert, key, prints_token=token_file is None))


def _token_in(file: str | Path) -> str:
    from robot_cl.inference.server import MIN_TOKEN
    from robot_cl.inference.settings import TOKEN_VARIABLE, read_token

    token = read_token(file) or ""
    mend = "Drop token_file=, or fill it with `openssl rand -hex 16`."
    if len(token) < MIN_TOKEN:
        raise InputError(f"The token in {file} needs at least {MIN_TOKEN} characters. {mend}")
    if token == os.environ.get(TOKEN_VARIABLE, "").strip():
        raise InputError(
            f"{file} holds the same token as ${TOKEN_VARIABLE}, which inference servers are sent. "
            + mend
        )
    return token
