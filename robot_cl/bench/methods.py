"""Turns the methods and overrides of `bench` into the configs that are compared."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_cl import config
from robot_cl.config import Config, key_of
from robot_cl.core import InputError, check_count, unknown_name
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.plan import traits_of

_MAX_CANDIDATES = 1000
_EQUAL_FOR_ALL = ("train.steps", "train.length", "train.batch_size")


@dataclass(frozen=True)
class MethodConfig:
    """A method with all its settings."""

    method: Config
    policy: Config
    train: Config
    chosen: Sequence[str] = ()
    """The overrides that tuning picked for it."""

    @property
    def from_scratch(self) -> bool:
        """Whether it is trained only once, on all tasks."""
        return traits_of(self.method).from_scratch

    @functools.cached_property
    def key(self) -> list[Any]:
        """The settings and the code that decide its results."""
        train = TrainConfig.of(0, self.train.settings).recipe, self.train.settings["length"]
        return [self.method.node, self.policy.node, *train, code_of(self.method, self.policy)]


def method_candidates(
    choice: str | Sequence[str], policy: str, memory: float, overrides: Sequence[str]
) -> dict[str, list[MethodConfig]]:
    """Returns each method's configs, one for each combination of the values to tune.

    An override of `method` applies to the methods that have its key. Every candidate is built
    here, so that a bad setting is refused before any training.
    """
    methods = [*dict.fromkeys(map(str, [choice] if isinstance(choice, str | Path) else choice))]
    if not methods:
        raise InputError("Name at least one method=.")
    config.registered("policy", policy)
    selective = [word for word in config.within(overrides, "method") if not word.startswith("+")]
    candidates, known = dict[str, list[MethodConfig]](), set[str]()
    for method in methods:
        plain = config.compose(method=method, policy=policy)["method"]
        if plain.name in candidates:
            raise InputError(f"Two methods are named {plain.name}. Rename one's file.")
        if traits_of(plain).practises:
            raise InputError(
                f"{plain.name} learns from practice, and a suite has only demonstrations."
            )
        keys = config.keys_of("method", plain)
        known |= keys
        own = [word for word in overrides if word not in selective or key_of(word) in keys]
        if len(methods) > 1:
            own = [word for word in own if not key_of(word).startswith(_baseline_keys(plain))]
        if "method.keeper.share" in keys and not traits_of(plain).from_scratch:
            own.insert(0, f"method.keeper.share={memory:.12f}")
        candidates[plain.name] = _sweep(method, policy, own)
    for key in map(key_of, selective):
        if key not in known:
            raise unknown_name("key", key, known)
    return candidates


def _sweep(method: str, policy: str, overrides: Sequence[str]) -> list[MethodConfig]:
    swept = {word: values for word in overrides if len(values := _values(word)) > 1}
    for key in map(key_of, swept):
        if key.startswith(_EQUAL_FOR_ALL):
            raise InputError(f"All methods get the same {key}, so it cannot be tuned. Give one.")
    if math.prod(map(len, swept.values())) > _MAX_CANDIDATES:
        raise InputError(f"That is over {_MAX_CANDIDATES} candidates. Tune fewer values.")
    fixed, candidates = [word for word in overrides if word not in swept], []
    for chosen in itertools.product(*swept.values()):
        configs = config.compose([*fixed, *chosen], method=method, policy=policy, train=None)
        train = TrainConfig.of(0, configs["train"].settings)
        check_count("steps", train.steps, 1, 10**9)
        if train.minutes is not None:
            raise InputError("Methods are compared at equal steps. Give steps=, not minutes.")
        configs["method"]()
        candidates.append(MethodConfig(**configs, chosen=chosen))
    return candidates


def _baseline_keys(method: Config) -> tuple[str, ...]:
    """Returns the keys that define a baseline, which overrides for several methods skip."""
    if traits_of(method).from_scratch:
        return ("method.keeper.", "method.sampler.")
    return ("method.keeper.",) if method.node.get("keeper", {}).get("budget") == 0 else ()


def _values(override: str) -> list[str]:
    """Returns one override for each value between commas, as in a Hydra sweep."""
    key, _, value = override.partition("=")
    if value[:1] in ("[", "{", "'", '"'):
        return [override]
    return [*dict.fromkeys(f"{key}={each.strip()}" for each in value.split(","))]
