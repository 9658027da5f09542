"""Who drove each step, as exports write it into a recording's labels and `import` reads it back.

The label `turns` has a row wherever that changes: when, the `Actor`, and whether to imitate it.
"When" counts steps where a recording has them, and otherwise seconds from the episode's marker.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Actor, Floats
from robot_cl.store.formats.recording import Marker, UnreadableError

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Driving:
    kind: str
    actors: NDArray[np.uint8]
    imitated: NDArray[np.bool_]


def turns(when: NDArray[Any], actors: NDArray[Any], imitated: NDArray[Any]) -> list[list[float]]:
    rows = np.column_stack([when, actors, imitated]).astype(float)
    changes = np.diff(rows[:, 1:], axis=0, prepend=-1).any(axis=1)
    listed: list[list[float]] = rows[changes].tolist()
    return listed


def driving(labels: Mapping[str, Any], when: NDArray[Any]) -> Driving:
    """Reads who drove from an episode's labels. If they do not say, it is a demonstration."""
    return _at(_turns_in(labels), when, labels.get("kind"))


def driving_across(markers: Sequence[Marker], times: Floats) -> Driving:
    """Reads who drove from markers, for steps that were not cut at those markers.

    Such a cut loses the outcomes of the marked episodes, so the failed ones are not imitated.
    """
    rows = [np.array([[-np.inf, Actor.POLICY, False]])]
    for marker in markers:
        labels = {"kind": "rollout"} if marker.ends else marker.labels
        success = labels.get("success")
        sound = not labels.get("interrupted") if success is None else bool(success)
        rows.append(_turns_in(labels) * [1, 1, sound] + [marker.time, 0, 0])
    return _at(np.vstack(rows), times, None)


def _turns_in(labels: Mapping[str, Any]) -> Floats:
    taught = labels.get("kind", "demonstration") == "demonstration"
    throughout = [[0, Actor.TEACHER if taught else Actor.POLICY, taught]]
    try:
        rows = np.array(labels.get("turns") or throughout, float).reshape(-1, 3)
    except (ValueError, TypeError) as error:
        raise UnreadableError(f"What it says of who drove is damaged ({error}).") from error
    return rows


def _at(rows: Floats, when: NDArray[Any], kind: object) -> Driving:
    current = rows[np.maximum(rows[:, 0].searchsorted(when + _TOLERANCE, "right") - 1, 0)]
    actors, imitated = current[:, 1].astype(np.uint8), current[:, 2] > 0
    if kind is None:
        kind = "demonstration" if imitated.any() else "rollout"
    # An earlier export's correction does not say at which steps the teacher drove.
    helped = imitated.any() or (actors == Actor.TEACHER).any()
    if kind == "demonstration" or (kind == "correction" and helped):
        return Driving(str(kind), actors, imitated)
    return Driving("rollout", actors, np.zeros_like(imitated))
