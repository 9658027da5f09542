"""The `studio` verb."""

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
    robot: str = "sim",
    teacher: str = "browser",
    token_file: str | Path | None = None,
    hostnames: str | Sequence[str] = (),
    cert: str | Path | None = None,
    key: str | Path | None = None,
    workspace: str | Path = "workspace",
    overrides: Sequence[str] = (),
) -> Closed:
    """Serves a web page on which to review episodes, teach and manage versions, until Ctrl-C.

    Args:
        host: Any address but loopback needs a token.
        port: 0 takes a free one.
        robot: A robot config's name or YAML file. The page cannot choose another.
        teacher: browser, or a leader arm's config, with which the page gives only the buttons.
        token_file: Holds the token that the page asks for. By default, $ROBOT_CL_TOKEN is it.
        hostnames: Names by which browsers reach this machine, besides its own, as [a,b,...].
        cert: A PEM certificate, for TLS.
        key: Its private key, if that is a file of its own.
        overrides: Hydra overrides, such as teacher.speed=0.05, robot.rate_hz=20 or gate.drop=0.1.
    """
    from robot_cl.inference.server import check_exposure, tls_context
    from robot_cl.inference.settings import read_token
    from robot_cl.studio.guards import Access
    from robot_cl.studio.server import serve_page
    from robot_cl.studio.site import Site

    check_count("port", port, 0, 65535)
    check_exposure(host, token := read_token(token_file))
    if key is not None and cert is None:
        raise InputError("key= needs its certificate, as cert=.")
    if cert is not None:
        tls_context(cert, key)  # Refuses an unusable pair.
    site = Site.checked(Path(workspace).expanduser().absolute(), robot, teacher, overrides)
    access = Access(host, [hostnames] if isinstance(hostnames, str) else hostnames, token)
    return Closed(serve_page(site, access, port, cert, key))
