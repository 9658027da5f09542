"""Checks the rate and the units of a trained checkpoint, neither of which LeRobot stores in it."""

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path

from lerobot.utils.constants import HF_LEROBOT_HOME

from robot_cl.core import InputError, Spec

LOOK_ALIKE = ("deg", "normalized", "legacy_deg")
"""An SO-101's readings are of the same size in all of these."""


def check_rate(source: str, rate_hz: float | None, spec: Spec) -> None:
    if rate_hz is None:
        raise InputError(
            f"{source} does not say at what rate it acts, and at another it would move too fast or "
            "too slowly. Give the fps of the data set that it was trained on, as in "
            "policy.rate_hz=30."
        )
    if not math.isclose(rate_hz, spec.rate_hz, rel_tol=0.01):
        raise InputError(
            f"{source} acts at {rate_hz:g} Hz, but the episodes are at {spec.rate_hz:g} Hz. Record "
            "at its rate, or import with `rate_hz` in a mapping."
        )


def rate_of_data_set(files: Mapping[str, bytes]) -> float | None:
    """Returns the fps of the data set that `lerobot-train` used, if it is on this machine."""
    with contextlib.suppress(KeyError, TypeError, ValueError, OSError):
        data_set = json.loads(files["train_config.json"])["dataset"]
        root = Path(data_set.get("root") or HF_LEROBOT_HOME / data_set["repo_id"])
        return float(json.loads((root / "meta" / "info.json").read_bytes())["fps"])
    return None


def check_units_are_evident(source: str, spec: Spec) -> None:
    """Refuses a checkpoint of unstated units if the episodes' units are easily confused."""
    if unit := next((joint.unit for joint in spec.joints if joint.unit in LOOK_ALIKE), None):
        own = ",".join(joint.unit for joint in spec.joints)
        raise InputError(
            f"{source} does not say its units, and its numbers cannot tell degrees from LeRobot's "
            f"-100 to 100 range. If it was trained in {unit}, as these episodes are, confirm that "
            f"with policy.units=[{own}]."
        )
