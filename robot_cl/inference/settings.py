"""Reads the back-end config that `run`, `eval`, `serve` and the policy node share."""

from __future__ import annotations

import ipaddress
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robot_cl.core import InputError, check_name
from robot_cl.core.spec import UNITS
from robot_cl.core.yaml_reader import Node, read_text, read_yaml
from robot_cl.inference.scheduling import DEFAULT, NAMES
from robot_cl.inference.scheduling.jobs import POLICY, Backend, Offer

TOKEN_VARIABLE = "ROBOT_CL_TOKEN"
TOKEN_URLS_VARIABLE = "ROBOT_CL_TOKEN_URLS"
"""Lists the servers to which a client sends the token in `TOKEN_VARIABLE`."""
FALLBACK = "fallback"

_MAX_BACKENDS = 64
_LOCAL_BATCH, _CLOUD_WORKERS = 8, 32
_MODEL_KEYS = ("version", "onnx", "latency_s")
_SERVER_KEYS = ("token_file", "insecure", "ca", "jpeg", "connections", "openpi")
_KEYS = (*_MODEL_KEYS, *_SERVER_KEYS, "url", "place", "benefit", "cost", "workers", "batch")


@dataclass(frozen=True)
class OpenpiSettings:
    """What an openpi server expects, which it does not say itself."""

    joints: Mapping[str, str]
    """Each one's unit, in the order of the model's state and actions."""
    cameras: Mapping[str, str]
    """The key for each of the robot's cameras. A dot nests."""
    rate_hz: float
    state: str = "observation/state"
    image_size: int = 224
    channels_first: bool = False


@dataclass(frozen=True)
class BackendSettings:
    """With a `url`, `version` and `onnx` say only what a rehearsal runs in its place."""

    name: str
    url: str | None = None
    version: str | None = None
    onnx: Path | None = None
    is_cloud: bool = False
    benefit: float = 1.0
    cost: float = 0.0
    latency_s: float | None = None
    workers: int | None = None
    batch: int | None = None
    token_file: Path | None = None
    ca: Path | None = None
    jpeg: bool | None = None
    connections: int = 1
    openpi: OpenpiSettings | None = None
    insecure: bool = False
    """Whether its token may cross the network without TLS."""

    def backend(self, time_s: float) -> Backend:
        offers = {POLICY: Offer(self.benefit, self.cost, max(time_s, 1e-4))}
        workers = (self.workers or _CLOUD_WORKERS) if self.is_cloud else 1
        batch = self.batch or (1 if self.url else _LOCAL_BATCH)
        return Backend(self.name, offers, self.is_cloud, workers, batch, self.url is not None)


@dataclass(frozen=True)
class Settings:
    backends: Sequence[BackendSettings] = field(default_factory=tuple)
    fallback: BackendSettings | None = None
    scheduler: str = DEFAULT
    budget_per_hour: float | None = None

    @property
    def best_first(self) -> list[BackendSettings]:
        """With the fallback last."""
        ranked = sorted(self.backends, key=lambda entry: -entry.benefit)
        return [*ranked, self.fallback] if self.fallback else ranked


def read_settings(source: str | Path) -> Settings:
    """Takes a YAML file, or one server's address."""
    if "://" in str(source):
        return Settings([BackendSettings("server", _checked_url(str(source)))])
    root = read_yaml(Path(source).expanduser())
    top = root.mapping("key", ("backends", FALLBACK, "scheduler", "budget_per_hour"))
    if "backends" not in top:
        raise root.error("list the back ends under `backends:`, each by a name.")
    named = top["backends"].mapping("name")
    if not 0 < len(named) <= _MAX_BACKENDS or FALLBACK in named:
        raise top["backends"].error(
            f"give 1 to {_MAX_BACKENDS} back ends. `{FALLBACK}:` goes beside `backends:`."
        )
    backends = [_backend(name, node, _KEYS) for name, node in named.items()]
    if (budget := top.get("budget_per_hour")) and not any(b.is_cloud and b.cost for b in backends):
        raise budget.error("this limits only back ends with `place: cloud` and a `cost`. None is.")
    return Settings(
        backends,
        _backend(FALLBACK, top[FALLBACK], _MODEL_KEYS) if FALLBACK in top else None,
        top["scheduler"].choice("scheduler", NAMES) if "scheduler" in top else DEFAULT,
        budget.number(0, 1e12, "units of cost") if budget else None,
    )


def read_token(file: str | Path | None) -> str | None:
    """Never from a command line, which other users can read."""
    text = (
        os.environ.get(TOKEN_VARIABLE, "") if file is None else read_text(Path(file).expanduser())
    )
    if not (token := text.strip()) and file is None:
        return None
    if not (token and token.isascii() and token.isprintable() and len(token) <= 1000):
        raise InputError(f"{file or TOKEN_VARIABLE} must hold one token, on one line of ASCII.")
    return token


def token_for(backend: BackendSettings) -> str | None:
    """Returns the token that the user has tied to this server, if there is one."""
    scheme, host, _ = server = server_of(backend.url or "")
    if backend.token_file is None and server not in _listed_servers():
        return None
    token = read_token(backend.token_file)
    if token and scheme == "ws" and not (is_loopback(host) or backend.insecure):
        raise InputError(
            f"The token for {backend.name} could be overheard on its way to {backend.url}. Use "
            "wss://. Where the link is encrypted already, give the back end `insecure: true`."
        )
    return token


def server_of(url: str) -> tuple[str, str, int]:
    """Returns an address's scheme, host and port."""
    parts = urllib.parse.urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "wss" else 80)


def _listed_servers() -> list[tuple[str, str, int]]:
    urls = os.environ.get(TOKEN_URLS_VARIABLE, "").replace(",", " ").split()
    try:
        return [server_of(_checked_url(url)) for url in urls]
    except InputError as error:
        raise InputError(f"{TOKEN_URLS_VARIABLE}: {error}") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked_url(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        fine = parts.scheme in ("ws", "wss") and bool(host) and parts.port != 0
        fine = fine and not parts.fragment and " " not in url
    except ValueError:
        fine = False
    if "@" in url:
        raise InputError(f"An address may hold no password. Use {TOKEN_VARIABLE} or token_file.")
    if not fine:
        raise InputError(f"{url[:200]!r} is no address. Write ws://HOST:PORT, or wss:// for TLS.")
    return url


def _backend(name: str, node: Node, allowed: Sequence[str]) -> BackendSettings:
    keys = node.mapping("key", allowed)
    try:
        check_name("back end", name)
        url = _checked_url(keys["url"].text()) if "url" in keys else None
    except InputError as error:
        raise keys.get("url", node).error(error) from None
    if ("version" in keys) + ("onnx" in keys) not in ((0, 1) if url else (1,)):
        raise node.error(f"give {name} one of {'url, ' * ('url' in allowed)}version and onnx.")
    is_cloud = "place" in keys and keys["place"].choice("place", ("edge", "cloud")) == "cloud"
    misplaced = {key: "a server, with a url" for key in _SERVER_KEYS if not url}
    misplaced |= {"batch": "`place: edge`"} if is_cloud else {"workers": "`place: cloud`"}
    misplaced |= {"place": "a server, with a url"} if is_cloud and not url else {}
    for key in misplaced.keys() & keys.keys():
        raise keys[key].error(f"this {key} is only for {misplaced[key]}.")

    def number(key: str, high: float, unit: str) -> float | None:
        return keys[key].number(0, high, unit) if key in keys else None

    def path(key: str) -> Path | None:
        return (
            node.path.parent.absolute() / Path(keys[key].text()).expanduser()
            if key in keys
            else None
        )

    benefit, cost = number("benefit", 1e9, "units of cost"), number("cost", 1e9, "any unit") or 0.0
    if cost >= (benefit := 1.0 if benefit is None else benefit):
        raise node.error(f"{name} would never be used: its benefit must be more than its cost.")
    return BackendSettings(
        name,
        url,
        keys["version"].text() if "version" in keys else None,
        path("onnx"),
        is_cloud,
        benefit,
        cost,
        number("latency_s", 3600, "seconds"),
        _count(keys.get("workers"), 10_000),
        _count(keys.get("batch"), 1024),
        path("token_file"),
        path("ca"),
        keys["jpeg"].flag() if "jpeg" in keys else None,
        _count(keys.get("connections"), 256) or 1,
        _openpi(keys["openpi"]) if "openpi" in keys else None,
        "insecure" in keys and keys["insecure"].flag(),
    )


def _count(node: Node | None, most: int) -> int | None:
    if node is None:
        return None
    if (value := node.number(1, most, "whole numbers")) % 1:
        raise node.error(f"expected a whole number, not {value:g}.")
    return int(value)


def _openpi(node: Node) -> OpenpiSettings:
    keys = node.mapping("key", OpenpiSettings.__dataclass_fields__)
    for key in {"joints", "cameras", "rate_hz"} - keys.keys():
        raise node.error(f"an openpi server does not say its {key}, so give `{key}:` here.")
    return OpenpiSettings(
        {
            name: unit.choice("unit", UNITS)
            for name, unit in keys["joints"].mapping("joint").items()
        },
        {name: key.text() for name, key in keys["cameras"].mapping("camera").items()},
        keys["rate_hz"].number(0.01, 10_000, "Hz"),
        keys["state"].text() if "state" in keys else OpenpiSettings.state,
        _count(keys.get("image_size"), 4096) or OpenpiSettings.image_size,
        "channels_first" in keys and keys["channels_first"].flag(),
    )
