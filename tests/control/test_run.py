"""How an episode ends, and whether it is then imitated."""

import io
import sys

import pytest

from fingers import Fingers, Stick
from robot_cl.core import Task
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.operator import Prompter
from robot_cl.rollout.recording import label, start_writer
from robot_cl.rollout.runner import roll_out
from robot_cl.store import EpisodeStore, Origin
from support import EmulatedRobot


class Script(Stick):
    is_led = False


@pytest.mark.parametrize(
    ("teacher", "answer", "imitated"),
    [(Stick, "s", False), (Stick, "y", True), (Script, "s", True)],
)
def test_a_person_must_vouch_for_their_demonstration_that_ran_out_of_time(
    tmp_path, monkeypatch, teacher, answer, imitated
):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"\n{answer}\n"))
    store, origin = EpisodeStore(tmp_path), Origin("demonstration", "wave")
    rollout = RolloutConfig(
        EmulatedRobot,
        teacher=lambda: teacher(Fingers()),
        recording=lambda robot, attempt: start_writer(store, robot.spec, attempt, origin),
        live=True,
        operator=lambda robot, clock: Prompter(clock),
        label=lambda episode_id, **labels: label(store, episode_id, **labels),
    )
    [[outcome]] = roll_out([(rollout, [Attempt(Task("wave", "wave", 0.2), 0)])], "Recording")
    assert store.get(outcome.episode_id).is_usable_demo == imitated
