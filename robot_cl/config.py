"""Composes configs and builds the objects that they name. Only this module imports Hydra."""

import contextlib
import functools
import inspect
import json
import math
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

import robot_cl_configs
from robot_cl.core import InputError, unknown_name
from robot_cl.core.settings import defaults_of
from robot_cl.core.yaml_reader import read_yaml, yaml_text

SEARCH_PATH = "ROBOT_CL_CONFIG_PATH"
"""The environment variable that lists the user's own config folders."""

_TARGET = "_target_"
_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, RecursionError)


@dataclass(frozen=True)
class Config:
    """A named config. Calling it builds its object; it can be sent to another process first."""

    name: str
    node: Mapping[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The config as plain data that names no code, and so is safe to store."""
        settings: dict[str, Any] = _without_targets(self.node)
        return settings

    @property
    def target(self) -> Any:
        """The class or function that builds the object."""
        if _TARGET not in self.node:
            raise InputError(
                f"The config {self.name} needs a `{_TARGET}` that names its class, or `defaults` "
                "that name a config to build on."
            )
        with _explained(f"Cannot load {self.node[_TARGET]} for {self.name}"):
            return _locate(self.node[_TARGET])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _explained(f"Cannot build {self.name}"):
            arguments = {key: _build(value) for key, value in self.node.items() if key != _TARGET}
        return self.call(*args, **arguments | kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Builds the object from these arguments alone, which are passed on as plain data."""
        target = self.target
        try:
            _signature(target).bind(*args, **kwargs)
        except TypeError as error:
            known = _signature(target).parameters
            if unknown := kwargs.keys() - known:
                raise unknown_name(f"key of {self.name}", str(unknown.pop()), known) from error
            raise InputError(f"The settings of {self.name} are incomplete: {error}.") from error
        return target(*args, **kwargs)


def compose(overrides: Sequence[str] = (), **sections: str | None) -> dict[str, Config]:
    """Returns the named top-level sections, with Hydra `overrides` applied.

    A group's value is an option's name or a YAML file; any other section's is None.
    """
    check_overrides(overrides)
    chosen = {
        group: _as_text(group, choice) for group, choice in sections.items() if choice is not None
    }
    choices = [f"{group}={json.dumps(_option(group, choice))}" for group, choice in chosen.items()]
    tree = _filled(_compose(choices), sections)
    if overrides:
        keys = [key for section in sections for key in _dotted_keys(section, tree[section])]
        for override in overrides:
            _check_key(override, keys, list(chosen))
        words = [_quoted(_forced(word, tree[section_of(word)])) for word in overrides]
        tree = _filled(_compose([*choices, *words]), sections)
    for section in sections:
        _refuse_nan(section, tree[section])
    return {key: Config(Path(chosen.get(key, key)).stem, tree[key]) for key in sections}


def check_overrides(overrides: Sequence[str]) -> None:
    if isinstance(overrides, str):
        raise InputError(f"overrides is a list: write [{overrides!r}].")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def section_of(override: str) -> str:
    return key_of(override).partition(".")[0]


def within(overrides: Sequence[str], *sections: str) -> list[str]:
    """Returns the overrides of these sections."""
    check_overrides(overrides)
    return [override for override in overrides if section_of(override) in sections]


def without(overrides: Sequence[str], *sections: str) -> list[str]:
    """Returns the overrides of all other sections."""
    check_overrides(overrides)
    return [override for override in overrides if section_of(override) not in sections]


def with_settings(part: Config, settings: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """Returns `part` with stored settings in place of its own, but for the overridden keys."""
    node = OmegaConf.create(_without_targets(settings))
    for override in overrides:
        key = key_of(override).partition(".")[2]
        OmegaConf.update(node, key, OmegaConf.select(OmegaConf.create(dict(part.node)), key))
    stored: Any = OmegaConf.to_container(node)
    return Config(part.name, {**stored, _TARGET: part.node[_TARGET]})


def registered(group: str, name: str) -> Config:
    """Looks a name up among the installed options only, as is safe for one read from data."""
    if name not in options(group):
        raise InputError(
            f"{unknown_name(group, name, options(group))} To register your own, save it as "
            f"{group}/NAME.yaml in a folder listed in {SEARCH_PATH}."
        )
    return compose((), **{group: name})[group]


def keys_of(section: str, part: Config) -> set[str]:
    """Returns what an override may name."""
    return set(_dotted_keys(section, part.node))


def is_shipped(name: str) -> bool:
    """Whether a dotted name lies in one of robot-cl's own packages."""
    return bool(re.match(r"robot_cl(_sim|_hardware|_policies|_configs)?(\.|$)", name))


def own_targets(part: Config) -> list[Any]:
    """Returns the classes of the user's own that a config names."""
    targets = re.findall(f'"{_TARGET}": "([^"]+)"', json.dumps(part.node))
    if own := [target for target in targets if not is_shipped(target)]:
        _locate.cache_clear()  # Their module may have been reloaded.
    with _explained(f"Cannot load {part.name}"):
        return [_locate(target) for target in own]


def _folders() -> list[Path]:
    listed = os.environ.get(SEARCH_PATH, "").split(os.pathsep)
    return [Path(folder).expanduser().absolute() for folder in listed if folder]


def options(group: str) -> set[str]:
    folders = [Path(robot_cl_configs.__file__).parent, *_folders()]
    return {path.stem for folder in folders for path in (folder / group).glob("*.yaml")}


def _as_text(group: str, choice: object) -> str:
    if not isinstance(choice, str | Path):
        raise InputError(f"{group}= takes a name or a YAML file, not a {type(choice).__name__}.")
    return str(choice)


def _option(group: str, choice: str) -> str:
    """Returns the name by which Hydra knows `choice`, registering it first if it is a file."""
    if not choice.lower().endswith((".yaml", ".yml")):
        if choice not in options(group):
            raise unknown_name(group, choice, options(group))
        return choice
    path = Path(choice).expanduser()
    if not path.is_file():
        raise InputError(f"{group}={choice}: there is no such file.")
    if not (root := read_yaml(path)).is_mapping or not root.raw.value:
        raise InputError(f"{path} must hold `key: value` lines.")
    with _explained(f"Cannot read {path}"):
        node = OmegaConf.to_container(OmegaConf.create(yaml_text(path)))
        ConfigStore.instance().store(name="_file", node=node, group=group)
    _compose_cached.cache_clear()
    return "_file"


def _compose(overrides: Sequence[str]) -> dict[str, Any]:
    folders = json.dumps([f"file://{folder}" for folder in _folders()], ensure_ascii=False)
    texts = tuple(path.read_bytes() for folder in _folders() for path in folder.glob("*/*.yaml"))
    composed = _compose_cached(texts, *overrides, f"hydra.searchpath={folders}")
    tree: dict[str, Any] = json.loads(composed)
    return tree


@functools.lru_cache(maxsize=32)
def _compose_cached(registered_texts: tuple[bytes, ...], *overrides: str) -> str:
    """The texts are only for the cache, so that an edited config is read again."""
    # Hydra is a singleton, and the calling program may be using it too.
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with (
            _explained("Bad settings"),
            hydra.initialize_config_module("robot_cl_configs", version_base="1.3"),
        ):
            tree = hydra.compose("config", list(overrides))
            try:
                resolved = OmegaConf.to_container(tree, resolve=True)
            except InterpolationKeyError:  # It may refer to a default, which is in no file.
                tree = OmegaConf.create(_with_defaults(OmegaConf.to_container(tree)))
                resolved = OmegaConf.to_container(tree, resolve=True)
            return json.dumps(resolved, default=str)
    finally:
        GlobalHydra.instance().hydra = callers


def _filled(tree: Mapping[str, Any], sections: Iterable[str]) -> dict[str, Any]:
    return {section: _with_defaults(tree[section]) for section in sections}


def _forced(override: str, section: Any) -> str:
    """Adds ++ if the section has defaults, as Hydra otherwise refuses a key that is in no file."""
    has_defaults = f'"{_TARGET}": "robot_cl.' in json.dumps(section)
    return f"++{override}" if has_defaults and not override.startswith(("+", "~")) else override


def _with_defaults(node: Any) -> Any:
    """Adds the defaults that robot_cl's own settings classes declare, for keys that are not set."""
    if not isinstance(node, dict):
        return node
    node = {key: _with_defaults(value) for key, value in node.items()}
    if not str(node.get(_TARGET)).startswith("robot_cl."):
        return node
    with _explained(f"Cannot load {node[_TARGET]}"):
        return _merged(defaults_of(_locate(node[_TARGET])), node)


def _merged(defaults: Any, node: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(node, dict)):
        return node
    return defaults | {key: _merged(defaults.get(key), value) for key, value in node.items()}


def _dotted_keys(prefix: str, node: Any) -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}.{key}"
        yield from _dotted_keys(f"{prefix}.{key}", value)


def _check_key(override: str, keys: Sequence[str], groups: Sequence[str]) -> None:
    """Only a group may be given a new key, as its class may take more than its config lists."""
    key = key_of(override)
    section, dot, _ = key.partition(".")
    may_be_new = bool(dot) and section in groups
    if key not in keys and not (may_be_new and override.startswith("+")):
        hint = " If its class takes that key, write + before it." if may_be_new else ""
        raise InputError(f"{unknown_name('key', key, keys)}{hint}")


def _refuse_nan(key: str, node: Any) -> None:
    if isinstance(node, float) and math.isnan(node):
        raise InputError(f"{key} must be a number, not nan.")
    if isinstance(node, dict | list):
        for name, value in node.items() if isinstance(node, dict) else enumerate(node):
            _refuse_nan(f"{key}.{name}", value)


def _quoted(override: str) -> str:
    """Quotes a plain value that Hydra's grammar would trip on, such as a path with an accent."""
    key, equals, value = override.partition("=")
    if value[:1] in ("[", "{", "'", '"', "$") or all(
        character.isascii() and (character.isalnum() or character in "_-+./") for character in value
    ):
        return override
    return key + equals + "'" + value.replace("'", "\\'") + "'"


@functools.cache
def _locate(target: str) -> Any:
    # Not hydra.utils.get_object, which also logs the failure that we are about to explain.
    return hydra.utils.instantiate({_TARGET: target}, _partial_=True).func


_signature = functools.cache(inspect.signature)


def _build(node: Any) -> Any:
    return (
        node if node == _without_targets(node) else hydra.utils.instantiate(node, _convert_="all")
    )


def _without_targets(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {key: _without_targets(value) for key, value in node.items() if key != _TARGET}
    return [_without_targets(item) for item in node] if isinstance(node, list) else node


@contextlib.contextmanager
def _explained(doing: str) -> Iterator[None]:
    """Turns Hydra's errors into ours, digging out any of ours that it has wrapped."""
    try:
        yield
    except _ERRORS as error:
        cause: BaseException = error
        while cause.__cause__ is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"{doing}: {_described(cause)}") from error


def _described(cause: BaseException) -> str:
    text = " ".join(line.strip() for line in str(cause).strip().splitlines()[:4])[:500]
    if isinstance(cause, ModuleNotFoundError):
        module, _, name = (cause.name or "").rpartition(".")
        if module in sys.modules:
            known = [key for key, value in vars(sys.modules[module]).items() if callable(value)]
            return str(unknown_name(f"class of {module}", name, known))
        return f"{text}. Install it, or put its folder on the path, as with PYTHONPATH=."
    if isinstance(cause, MissingConfigException):
        return f"{text} To build on a config of your own, put it in a folder of {SEARCH_PATH}."
    if isinstance(cause, _ERRORS) or not (frames := traceback.extract_tb(cause.__traceback__)):
        return text
    if "hydra" in Path(frames[-1].filename).parts:
        return text
    return f"{type(cause).__name__}: {text} ({frames[-1].filename}, line {frames[-1].lineno})"
