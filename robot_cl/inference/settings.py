"""Reads the back-end config that `run`, `eval`, `serve` and the policy node share."""

import ipaddress
import os
import typing
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from robot_cl.core import InputError, check_name
from robot_cl.core.settings import between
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
    """The inputs of an openpi server, which does not describe them itself."""

    joints: Mapping[str, str]
    """The unit of each joint, in the order of the model's state and actions."""
    cameras: Mapping[str, str]
    """The message key for each of the robot's cameras. A dot means a nested key."""
    rate_hz: Annotated[float, between(0.01, 10_000)]
    state: str = "observation/state"
    image_size: Annotated[int, between(1, 4096)] = 224
    """Images are resized and padded to a square of this many pixels."""
    channels_first: bool = False
    camera_width: Annotated[int, between(1, 4096)] | None = None
    """The size of the robots' images in pixels, for a gateway, which has no robot to ask."""
    camera_height: Annotated[int, between(1, 4096)] | None = None


@dataclass(frozen=True)
class BackendSettings:
    """One back end: a server at `url`, or a `version` or an `onnx` folder in this process.

    Together with a `url`, `version` and `onnx` name what a network simulation runs in its place.
    """

    name: str
    url: str | None = None
    version: str | None = None
    onnx: Path | None = None
    is_cloud: bool = False
    """Whether it runs `workers` requests in parallel. An edge runs one `batch` at a time."""
    benefit: Annotated[float, between(0, 10**9)] = 1.0
    """The value of an answer that arrives on time, in the same unit as `cost`."""
    cost: Annotated[float, between(0, 10**9)] = 0.0
    """The price of one inference."""
    latency_s: Annotated[float, between(0, 3600)] | None = None
    """The model's usual inference time, without the network. By default it is measured."""
    workers: Annotated[int, between(1, 10_000)] | None = None
    batch: Annotated[int, between(1, 1024)] | None = None
    token_file: Path | None = None
    ca: Path | None = None
    """A certificate to trust, in place of the system's."""
    jpeg: bool | None = None
    """Whether large images are sent as JPEG. By default they are, except on loopback."""
    connections: Annotated[int, between(1, 256)] = 1
    openpi: OpenpiSettings | None = None
    insecure: bool = False
    """Whether its token may cross the network without TLS."""

    def backend(self, time_s: float) -> Backend:
        """Describes it to a scheduler, with `time_s` as the first estimate of its latency."""
        offers = {POLICY: Offer(self.benefit, self.cost, max(time_s, 1e-4))}
        workers = (self.workers or _CLOUD_WORKERS) if self.is_cloud else 1
        batch = self.batch or (1 if self.url else _LOCAL_BATCH)
        return Backend(self.name, offers, self.is_cloud, workers, batch, self.url is not None)


@dataclass(frozen=True)
class BackendsConfig:
    """A whole back-end config."""

    backends: Sequence[BackendSettings] = ()
    fallback: BackendSettings | None = None
    """A model in the robot's process, which runs just before the action queue runs empty."""
    scheduler: str = DEFAULT
    budget_per_hour: Annotated[float, between(0, 10**12)] | None = None
    """The maximum cost of the cloud back ends."""

    @property
    def best_first(self) -> list[BackendSettings]:
        """The back ends by falling benefit, and then the fallback."""
        ranked = sorted(self.backends, key=lambda entry: -entry.benefit)
        return [*ranked, self.fallback] if self.fallback else ranked


def read_settings(source: str | Path) -> BackendsConfig:
    """Reads a YAML file, or makes the config for one server's address."""
    if "://" in str(source):
        return BackendsConfig([BackendSettings("server", _checked_url(str(source)))])
    root = read_yaml(Path(source).expanduser())
    keys = root.mapping("key", BackendsConfig.__dataclass_fields__)
    if "backends" not in keys:
        raise root.error("list the back ends under `backends:`, each by a name.")
    named = keys["backends"].mapping("name")
    if not 0 < len(named) <= _MAX_BACKENDS or FALLBACK in named:
        raise keys["backends"].error(
            f"give 1 to {_MAX_BACKENDS} back ends. `{FALLBACK}:` goes beside `backends:`."
        )
    backends = [_backend(name, node, _KEYS) for name, node in named.items()]
    if "budget_per_hour" in keys and not any(each.is_cloud and each.cost for each in backends):
        raise keys["budget_per_hour"].error(
            "this limits only back ends with `place: cloud` and a `cost`, and there are none."
        )
    if "scheduler" in keys:
        keys["scheduler"].choice("scheduler", NAMES)
    fallback = _backend(FALLBACK, keys[FALLBACK], _MODEL_KEYS) if FALLBACK in keys else None
    return BackendsConfig(**_fields(BackendsConfig, keys, backends=backends, fallback=fallback))


def read_token(file: str | Path | None) -> str | None:
    """Reads a token from a file, or else from the environment. Other users can read arguments."""
    if file is not None:
        token = read_text(Path(file).expanduser()).strip()
    elif not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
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
        is_valid = parts.scheme in ("ws", "wss") and bool(host) and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url:
        raise InputError(f"An address may hold no password. Use {TOKEN_VARIABLE} or token_file.")
    if not is_valid or parts.fragment or " " in url:
        raise InputError(
            f"{url[:200]!r} is not an address. Write ws://HOST:PORT, or wss:// for TLS."
        )
    return url


def _backend(name: str, node: Node, allowed: Sequence[str]) -> BackendSettings:
    keys = node.mapping("key", allowed)
    try:
        check_name("back end", name)
        if "url" in keys:
            _checked_url(keys["url"].text())
    except InputError as error:
        raise keys.get("url", node).error(error) from None
    models = keys.keys() & {"version", "onnx"}
    if len(models) > 1 or not (models or "url" in keys):
        choices = "url, version and onnx" if "url" in allowed else "version and onnx"
        raise node.error(f"give {name} one of {choices}.")
    is_cloud = "place" in keys and keys["place"].choice("place", ("edge", "cloud")) == "cloud"
    _refuse_misplaced(keys, is_cloud)
    keys.pop("place", None)
    openpi = _openpi(keys["openpi"]) if "openpi" in keys else None
    entry = BackendSettings(
        name, is_cloud=is_cloud, **_fields(BackendSettings, keys, openpi=openpi)
    )
    if entry.cost >= entry.benefit:
        raise node.error(f"{name} would never be used: its benefit must be more than its cost.")
    return entry


def _refuse_misplaced(keys: Mapping[str, Node], is_cloud: bool) -> None:
    only_for = {"batch": "`place: edge`"} if is_cloud else {"workers": "`place: cloud`"}
    if "url" not in keys:
        server_keys = (*_SERVER_KEYS, "place") if is_cloud else _SERVER_KEYS
        only_for |= dict.fromkeys(server_keys, "a server, with a url")
    for key, node in keys.items():
        if key in only_for:
            raise node.error(f"this {key} is only for {only_for[key]}.")


def _openpi(node: Node) -> OpenpiSettings:
    keys = node.mapping("key", OpenpiSettings.__dataclass_fields__)
    for key in ("joints", "cameras", "rate_hz"):
        if key not in keys:
            raise node.error(f"an openpi server does not say its {key}, so give `{key}:` here.")
    if ("camera_width" in keys) != ("camera_height" in keys):
        raise node.error("give both `camera_width:` and `camera_height:`, or neither.")
    joints, cameras = keys["joints"].mapping("joint"), keys["cameras"].mapping("camera")
    units = {name: unit.choice("unit", UNITS) for name, unit in joints.items()}
    image_keys = {name: key.text() for name, key in cameras.items()}
    return OpenpiSettings(**_fields(OpenpiSettings, keys, joints=units, cameras=image_keys))


def _fields(kind: type, keys: Mapping[str, Node], **parsed: object) -> dict[str, Any]:
    """Converts each value to the type that `kind` declares, unless it is `parsed` already."""
    import pydantic

    annotations = typing.get_type_hints(kind, include_extras=True)
    fields = dict(parsed)
    for key, node in keys.items():
        if key in parsed:
            continue
        adapter = pydantic.TypeAdapter(annotations[key])
        text, schema = node.text(), adapter.json_schema()
        schema = schema.get("anyOf", [schema])[0]
        try:  # pydantic reads 1e3 as a whole number only if it is a float already.
            value = adapter.validate_python(float(text) if schema["type"] == "integer" else text)
        except ValueError:
            raise node.error(f"{key} must be {_expected(schema)}, not {text[:40]!r}.") from None
        if isinstance(value, Path):  # Path.expanduser would raise for an unknown user.
            value = node.path.parent.absolute() / os.path.expanduser(value)  # noqa: PTH111
        fields[key] = value
    return fields


def _expected(schema: Mapping[str, Any]) -> str:
    """Says in words what the JSON schema of a number or a flag allows."""
    if schema["type"] == "boolean":
        return "true or false"
    limits = f"from {schema['minimum']:g} to {schema['maximum']:g}"
    if schema["type"] == "integer":
        return f"a whole number {limits}"
    return f"a plain number {limits}, with no unit and with a point for decimals"
