"""Builds the plots and the timeline of a stored episode: who acted, and each plan's review."""

import itertools
from typing import Any

import numpy as np

from robot_cl.core import JOINTS, Actor, Floats, Hold, InputError
from robot_cl.store import Episode

_MAX_POINTS = 2000


def curves(episode: Episode) -> dict[str, Any]:
    """Returns the timeline and the plots. Only the plots of a long episode are subsampled."""
    edges = np.linspace(0, episode.steps, _MAX_POINTS // 2 + 1).round().astype(int).tolist()
    stretches = [*itertools.pairwise(edges)] if episode.steps > _MAX_POINTS else []
    sampled = [step for start, end in stretches for step in (start, end - 1)]

    def points(values: Floats) -> Any:
        return (_extremes(values, stretches) if stretches else values).round(5).tolist()

    return {
        "rate_hz": episode.spec.rate_hz,
        "cameras": episode.spec.camera_names,
        "has_actions": episode.spec.action is not None,
        "sampled": sampled or [*range(episode.steps)],
        "duration_s": float(seconds(episode).max(initial=0)),
        "plots": [
            plot | {"lines": {kind: points(values) for kind, values in plot["lines"].items()}}
            for plot in plots(episode)
        ],
        "spans": _spans(episode),
        "reviews": [
            {
                "step": step,
                "uncertainty": review.uncertainty,
                "asked": bool(review.query),
                "feedback": review.feedback,
                "task": review.task,
            }
            for step, review in sorted(episode.reviews().items())
        ],
    }


def seconds(episode: Episode) -> Floats:
    """Returns each step's time since the first."""
    times: Floats = episode.read("steps/time")
    return times - times[:1]


def plots(episode: Episode) -> list[dict[str, Any]]:
    """Returns full-length plots. An action shares a joint's plot if it is its position."""
    spec, action = episode.spec, episode.spec.action
    found: dict[tuple[str, str, bool], dict[str, Any]] = {}
    sources = [("measured", spec.joints, episode.seen(JOINTS), True)]
    if action is not None:
        positions = (action.space, action.mode) == ("joint", "absolute")
        for kind in ("proposed", "executed"):
            sources.append((kind, action.dimensions, episode.read(f"steps/{kind}"), positions))
    for kind, dimensions, values, is_position in sources:
        for each, column in zip(dimensions, values.T, strict=True):
            if np.isfinite(column).any():
                empty = {"name": each.name, "unit": each.unit, "lines": {}}
                plot = found.setdefault((each.name, each.unit, is_position), empty)
                plot["lines"][kind] = column
    return [*found.values()]


def _extremes(values: Floats, stretches: list[tuple[int, int]]) -> Floats:
    """Keeps each stretch's lowest and highest value, in their order, so that no spike is lost."""
    finite = np.isfinite(values)
    lows, highs = np.where(finite, values, np.inf), np.where(finite, values, -np.inf)
    steps = [(a + lows[a:b].argmin(), a + highs[a:b].argmax()) for a, b in stretches]
    extremes: Floats = values[np.sort(steps).ravel()]
    return extremes


def _spans(episode: Episode) -> list[dict[str, Any]]:
    """Returns the first step of each stretch with one actor."""
    states = np.stack([episode.read("steps/actor"), episode.read("steps/hold")], axis=1)
    starts = np.flatnonzero(np.diff(states.astype(int), axis=0, prepend=-1).any(axis=1))
    try:
        return [
            {"step": step, "actor": Actor(actor).name.lower(), "hold": Hold(hold).name.lower()}
            for step, (actor, hold) in zip(starts.tolist(), states[starts].tolist(), strict=True)
        ]
    except ValueError as error:
        raise InputError(f"Episode {episode.id} is of a newer robot-cl. Upgrade it.") from error
