"""Gives each training sample its aim."""

import logging
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from robot_cl.core import Floats, Spec
from robot_cl.core.spec import is_gripper
from robot_cl.core.text import listed
from robot_cl.learn.data.aims.hand import Hand
from robot_cl.learn.data.aims.tracking import NOWHERE
from robot_cl.learn.data.aims.wrist import Wrist
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.progress import progress_bar
from robot_cl.store.episode import Episode

_log = logging.getLogger(__name__)


@runtime_checkable
class Aiming(Protocol):
    """A policy that can learn from `Batch.aims`."""

    spec: Spec

    @property
    def can_aim(self) -> bool: ...

    @property
    def aim_camera(self) -> str | None:
        """The wrist camera. It is chosen once, and all later versions keep it."""

    def aim_through(self, camera: str) -> None: ...


def aims_for(policy: Aiming, view: ReplayView, stored: Sequence[Episode]) -> Floats | None:
    """Returns (samples, 4) aims, or None if no camera shows a hand carrying things.

    Args:
        stored: The workspace's episodes. The hand is looked for in these rather than in the view's,
            so that a task is judged as it was when it was learned, however little of it is kept.
    """
    if not policy.can_aim:
        return None
    [gripper] = filter(is_gripper, policy.spec.action_names)
    pools = view.pools(task_of)
    # Distilled tasks are left out, as their frames show the hand going to another task's things.
    shown: dict[str, list[Episode]] = {}
    for episode in stored:
        if task_of(episode) in pools and _is_demonstration(episode):
            shown.setdefault(task_of(episode), []).append(episode)

    for camera in [policy.aim_camera] if policy.aim_camera else policy.spec.camera_names:
        wrist = Wrist(view, camera, gripper)
        hands = _hands(wrist, shown)
        if found := [task for task, hand in hands.items() if hand]:
            _log.info("The policy aims with the camera %s, in %s.", camera, listed(found, 3))
            policy.aim_through(camera)
            break
    if policy.aim_camera is None:
        return None

    aims = np.full((len(view), len(NOWHERE)), np.nan, np.float32)
    work = []
    for task, hand in hands.items():
        if hand is None:
            aims[pools[task].rows()] = NOWHERE
        else:
            members = pools[task].members.tolist()
            work += [(m, hand) for m in members if _is_demonstration(view.selections[m].episode)]
    with progress_bar("Tracking", len(work), "episodes") as bar:
        for member, hand in work:
            selection, rows = view.selections[member], view.rows_of(member)
            aims[rows] = wrist.aims(selection.episode, hand)[selection.steps()]
            bar.update()
    return aims


def _is_demonstration(episode: Episode) -> bool:
    """Whether the episode gets aims. In any other, the hand may have gone to a wrong target."""
    has_moved = bool(episode.usable.get("executed"))
    return episode.is_usable_demo and has_moved and not episode.origin.held_out


def _hands(wrist: Wrist, shown: Mapping[str, Sequence[Episode]]) -> dict[str, Hand | None]:
    hands = {}
    with progress_bar(f"Surveying {wrist.camera}", len(shown), "tasks") as bar:
        for task, episodes in shown.items():
            hands[task] = wrist.hand(episodes)
            bar.update()
    return hands
