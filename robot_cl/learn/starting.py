"""Decides which policy `learn` trains, and what it starts from."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError
from robot_cl.learn.abilities import training_settings_of
from robot_cl.learn.config import Schedule, TrainConfig
from robot_cl.learn.plan import traits_of
from robot_cl.store import Episode
from robot_cl.workspace.versions import Version

_CHECKPOINT = "policy.checkpoint="
_log = logging.getLogger(__name__)


def schedule_for(seed: int, train: Config, new: Iterable[Episode]) -> Schedule:
    """Fills in the settings that follow from the data. `new` are the episodes not yet learned."""
    new_s = sum(episode.usable.get("target", 0) / episode.spec.rate_hz for episode in new)
    return TrainConfig.of(seed, train.settings, new_s)


def checkpoint_among(overrides: Sequence[str]) -> tuple[str | None, list[str]]:
    """Returns the value of the key policy.checkpoint if it is set, and the other overrides."""
    config.check_overrides(overrides)
    named = [
        word for word in overrides if word.startswith(_CHECKPOINT) and word != f"{_CHECKPOINT}null"
    ]
    source = named[-1].removeprefix(_CHECKPOINT).strip("'\"") if named else None
    return source, [word for word in overrides if word not in named]


def choose_policy(
    asked: str | None, base: Version | None, from_checkpoint: bool, device: str
) -> str:
    """Returns the name of the policy's config, given the name that the user asked for."""
    if asked is None:
        first = "lerobot" if from_checkpoint else "flow"
        asked = base.policy if base else first
    elif asked == "smolvla" and base is not None and base.policy in ("smolvla", "smolvla_cpu"):
        asked = base.policy
    elif asked == "smolvla" and not from_checkpoint:
        from robot_cl.learn.hardware import choose_device

        if choose_device(device).type == "cpu":
            asked = "smolvla_cpu"
            _log.info(
                "With no GPU, this trains the preset smolvla_cpu. For the full model, add "
                "checkpoint=lerobot/smolvla_base."
            )
    return config.registered("policy", asked).name


def starting_from(policy: Config, checkpoint: str | Path) -> Config:
    if "checkpoint" not in policy.node:
        raise InputError(f"policy={policy.name} cannot start from a checkpoint. Leave policy= out.")
    path = Path(checkpoint).expanduser()
    source = str(path.resolve() if path.exists() else checkpoint)
    return replace(policy, node={**policy.node, "checkpoint": source})


def restarted(policy: Config, base: Version) -> Config:
    """Returns the config for starting again, from the lineage's checkpoint if it had one."""
    if policy.name != base.policy or not base.settings.get("checkpoint"):
        return policy
    keys = ("cameras", "joints", "units", "rate_hz")
    wiring = {key: policy.node.get(key) or base.settings.get(key) for key in keys}
    return replace(
        policy, node={**policy.node, **wiring, "checkpoint": base.settings["checkpoint"]}
    )


def as_first_trained(policy: Config, lineage: Sequence[Version]) -> Version:
    """Returns a lineage's last version, with the training settings of its first."""
    first, base = lineage[0], lineage[-1]
    keys = first.settings.keys() & training_settings_of(policy.target)
    return replace(base, settings=base.settings | {key: first.settings[key] for key in keys})


def inherited(policy: Config, base: Version, overrides: Sequence[str]) -> Config:
    """Returns the parent's policy config, refusing any request that contradicts it."""
    asked = {config.key_of(word).split(".")[1] for word in config.within(overrides, "policy")}
    free = asked.intersection(training_settings_of(policy.target))
    if policy.name != base.policy or any(
        policy.settings.get(k) != base.settings.get(k) for k in asked - free
    ):
        raise InputError(
            f"{base.name} is the policy {base.policy}, and continuing from it cannot change that "
            "or its settings. To train another policy on all tasks, add method=multitask."
        )
    changed = {key: value for key, value in policy.settings.items() if key in free}
    return replace(policy, node={"_target_": policy.node["_target_"], **base.settings, **changed})


def check_continues(parent: Version | None, method: Config) -> None:
    """Refuses a method that has one set of weights, if the parent has several experts."""
    traits = traits_of(method)
    if parent and parent.experts and not (traits.has_structure or traits.from_scratch):
        raise InputError(
            f"{parent.name} chooses between experts, and method={method.name} has none. Go on "
            f"with `learn method={parent.method}`, or start again with `learn method=multitask`."
        )
