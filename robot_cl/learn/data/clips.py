"""Chooses the steps to export for LeRobot, which imitates all and assumes even time steps."""

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.store import Episode
from robot_cl.store.formats.exporting import Clip


def is_fit(episode: Episode) -> bool:
    """Returns whether any of the episode's steps should be imitated."""
    return episode.is_usable_demo or episode.corrective or episode.hindsight


def clips_of(episode: Episode, only_fit: bool) -> list[Clip]:
    """Splits an episode at its gaps in time, and around the steps that are left out."""
    wanted = _fit_steps(episode) if only_fit else np.ones(episode.steps, bool)
    # The robot stood still in a hold, so one between wanted steps need not split the clip.
    held = (episode.read("steps/actor") == Actor.HOLD) & np.isfinite(episode.seen(JOINTS)).all(1)
    steps = np.flatnonzero(wanted | held)
    breaks = np.flatnonzero((np.diff(steps) > 1) | ~episode.follows()[steps[1:]]) + 1
    kept = (run[wanted[run]] for run in np.split(steps, breaks))
    runs = [np.arange(run[0], run[-1] + 1) for run in kept if len(run)]
    if episode.labels.success:
        return [Clip(episode, run, has_outcome=run is runs[-1]) for run in runs]
    # The good parts of a failed correction must not be exported as failures.
    return [Clip(episode, run, has_outcome=not only_fit) for run in runs]


def _fit_steps(episode: Episode) -> NDArray[np.bool_]:
    fit = np.zeros(episode.steps, bool)
    fit[episode.usable_steps("executed" if episode.hindsight else "target")] = True
    if interventions := episode.interventions():
        taught = taught_steps(episode)
        for steps in interventions:
            fit[steps] &= taught[steps].any()
    return fit
