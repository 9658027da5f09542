"""Decides what to learn from when episodes differ in their sensors, as partial imports do."""

import logging
from collections import Counter
from collections.abc import Sequence

from robot_cl.core import Spec
from robot_cl.store import Episode

_log = logging.getLogger(__name__)


def fullest_spec(episodes: Sequence[Episode]) -> Spec:
    """Returns the first spec that has the most cameras, and among those the most common rate."""
    rates = Counter(round(episode.spec.rate_hz) for episode in episodes)
    specs = (episode.spec for episode in episodes)
    return max(specs, key=lambda spec: (len(spec.cameras), rates[round(spec.rate_hz)]))


def with_sensors(episodes: Sequence[Episode], sensors: Sequence[str]) -> list[Episode]:
    """Leaves out, with a warning, the episodes that lack any of these sensors."""
    needed, kept, lacking = set(sensors), list[Episode](), list[Episode]()
    for episode in episodes:
        (kept if needed.issubset(episode.spec.sensor_names) else lacking).append(episode)
    if lacking:
        _log.warning(
            "Leaving out %d of %d episodes for lack of a sensor. For example, %s has no %s.",
            len(lacking),
            len(episodes),
            lacking[0].id,
            ", ".join(sorted(needed.difference(lacking[0].spec.sensor_names))),
        )
    return kept


def name_unused(episodes: Sequence[Episode], spec: Spec) -> None:
    """Logs the sensors of the episodes that a policy with this spec does not see."""
    specs = {id(episode.spec): episode.spec for episode in episodes}.values()
    held = {name for each in specs for name in (*each.camera_names, *each.joint_names)}
    if unused := sorted(held.difference(spec.camera_names, spec.joint_names)):
        _log.warning(
            "The policy does not see %s. Its sensors are those of its first version or its "
            "checkpoint. To use more, learn with parent=none.",
            ", ".join(unused),
        )
    if signals := sorted({signal.name for each in specs for signal in each.signals}):
        _log.info("A policy sees only cameras and joints, and so not %s.", ", ".join(signals))
