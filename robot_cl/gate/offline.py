"""Measures how far a policy's actions are from a teacher's, for tasks that cannot be simulated."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from robot_cl.control import MatchedPolicy
from robot_cl.core import JOINTS, Floats, Observation, Policy, Request, Spec
from robot_cl.core.abilities import history_of
from robot_cl.gate.sprt import Finding, Gate
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.store import Episode
from robot_cl.store.episode import Rows, steps_back
from robot_cl.workspace.workspace import Workspace

_STEPS_PER_EPISODE = 32
_MAX_HELD_OUT = 50

Makers = Sequence[Callable[[], Policy]]
"""Functions that load the candidate, and then the current version if there is one."""


def compare_offline(
    workspace: Workspace, gate: Gate, task: str, spec: Spec, makers: Makers
) -> Finding:
    """Judges a task by the action errors on its held-out demonstrations that suit `spec`."""
    demos = [e for e in workspace.episodes if e.labels.task == task and e.is_usable_demo]
    cameras = set(spec.camera_names)
    held_out = [e for e in demos if e.origin.held_out and cameras.issubset(e.spec.camera_names)]
    held_out = without_glitches(held_out[-_MAX_HELD_OUT:])
    candidate, *current = (action_errors(make(), held_out) for make in makers)
    return gate.offline(task, candidate, current[0] if current else [])


def action_errors(policy: Policy, episodes: Sequence[Episode]) -> list[float]:
    """Returns each episode's mean absolute error in the next action.

    Errors are in standard deviations of these episodes' own targets, so they compare between
    versions whatever their normalisation.
    """
    episodes = [episode for episode in episodes if episode.usable.get("target")]
    if not episodes:
        return []
    differences, targets = zip(*(_compare(policy, episode) for episode in episodes), strict=True)
    std = np.concatenate(targets).std(axis=0)
    # A joint that the teacher never moved has no scale of its own.
    scale = np.where(std > 1e-6, std, np.inf) if std.max() > 1e-6 else 1.0
    return [float(np.mean(np.abs(difference) / scale)) for difference in differences]


def error_at(policy: Policy, episode: Episode, steps: Rows) -> float:
    """Returns the error at these steps, in standard deviations of all the episode's commands."""
    errors = np.abs(_next_actions(policy, episode, steps) - episode.read("steps/target")[steps])
    scale = max(float(np.nanstd(episode.read("steps/executed"), axis=0).mean()), 1e-6)
    return float(np.nan_to_num(errors, nan=1e9).mean()) / scale


def _next_actions(policy: Policy, episode: Episode, steps: Rows) -> Floats:
    """Returns what a policy would have done at these steps, in the episode's order of actions."""
    cameras = [name for name in episode.spec.camera_names if name in policy.spec.camera_names]
    # A policy with a history also gets the steps before, at its own rate.
    history, past_images = history_of(policy)
    back = steps_back(history, episode.spec.rate_hz / policy.spec.rate_hz)
    moments = np.maximum(steps - back[:, None], 0)
    earlier = (JOINTS, *cameras) if past_images else (JOINTS,)
    sensors = [{name: episode.seen(name, row) for name in earlier} for row in moments[:-1]]
    sensors.append({name: episode.seen(name, moments[-1]) for name in (JOINTS, *cameras)})
    requests = []
    for row, times in enumerate((moments.T / episode.spec.rate_hz).tolist()):
        *past, now = (
            Observation(
                time=time,
                joints=seen[JOINTS][row],
                images={name: seen[name][row] for name in cameras if name in seen},
                capture_times=dict.fromkeys(seen, time),
            )
            for seen, time in zip(sensors, times, strict=True)
        )
        instruction = episode.labels.instruction
        requests.append(Request(now, instruction, str(row), episode.id, now.time, past=past))
    chunks = MatchedPolicy(policy, episode.spec).infer(requests)
    return np.array([chunk.actions[0] for chunk in chunks])


def _compare(policy: Policy, episode: Episode) -> tuple[Floats, Floats]:
    """Returns errors and targets at evenly spaced steps, with columns sorted by name."""
    targets = episode.read("steps/target")
    taught = episode.usable_steps()
    steps = taught[:: math.ceil(len(taught) / _STEPS_PER_EPISODE)]
    differences = _next_actions(policy, episode, steps) - targets[steps]
    columns = np.argsort(episode.spec.action_names)
    return differences[:, columns], targets[steps][:, columns]
