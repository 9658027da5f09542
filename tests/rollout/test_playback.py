"""The `replay` verb, on MuJoCo and on an emulated serial arm."""

from importlib import resources

import av
import numpy as np
import pytest

from fingers import Fingers
from hardware_support import PATIENT, ideal_arm, written
from robot_cl import workflows
from robot_cl.core import JOINTS, Actor, Button, InputError, Motion
from robot_cl.store import EpisodeStore
from support import (
    cli_json,
    make_spec,
    make_steps,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)

TASK = "red_to_yellow"


def frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_the_command_replays_exactly_and_films(workspace):
    episode = stored(workspace)[0]
    result = cli_json("replay", f"episode={episode.id}", f"workspace={workspace}")
    assert (result["max_joint_error"], result["max_object_error"], result["diverged"]) == (
        0,
        0,
        None,
    )
    assert len(frames(result["video"])) == episode.steps


def test_a_suites_task_replays_in_its_own_scene(tmp_path):
    [episode] = workflows.record("goal_0", episodes=1, workspace=tmp_path).episodes
    assert workflows.replay(episode.id, workspace=tmp_path).max_joint_error == 0


@pytest.mark.parametrize("live", [False, True])
def test_a_randomised_episode_with_latency_replays_exactly_from_its_own_settings(tmp_path, live):
    settings = {"robot": "sim_randomized", "overrides": ["robot.rate_hz=30"], "workspace": tmp_path}
    [row] = workflows.record("lift_green", episodes=1, live=live, **settings).episodes
    result = workflows.replay(row.id, video=False, workspace=tmp_path)
    assert result.max_joint_error == 0 and result.diverged is None


def test_altered_friction_is_found_where_it_first_tells(workspace, tmp_path, caplog):
    text = (resources.files("robot_cl_sim") / "arms/so101.xml").read_text()
    slippery = '<geom conaffinity="1" priority="9" friction="0.001 0 0"/>'
    (arm := tmp_path / "worn.xml").write_text(text.replace('<geom conaffinity="1"/>', slippery))
    episode = next(e for e in stored(workspace) if e.labels.success)
    result = workflows.replay(
        episode.id, video=False, workspace=workspace, overrides=[f"robot.arm={arm}"]
    )
    closes = np.argmax(episode.read("steps/executed")[:, -1] < 0)
    assert result.diverged.step > 2 and result.max_object_error > 0.05
    assert result.diverged.step <= closes + 6
    assert "other robot settings: {'arm': 'so101'}" in caplog.text


def test_a_branch_begins_at_its_parents_step_and_replays_exactly_too(workspace):
    parent = stored(workspace)[0]
    step = parent.steps - 6  # The cube is in the jaws.
    for who, kind in (({"teacher": "scripted"}, "correction"), ({}, "rollout")):
        [row] = workflows.replay(parent.id, step=step, workspace=workspace, **who).episodes
        branch = EpisodeStore(workspace).get(row.id)
        assert (row.kind, row.parent) == (kind, {"episode": parent.id, "step": step})
        assert np.array_equal(branch.read("steps/snapshot")[0], parent.read("steps/snapshot")[step])
        assert np.array_equal(branch.seen("wrist")[0], parent.seen("wrist")[step])
        assert row.success or kind == "rollout"
        assert workflows.replay(row.id, video=False, workspace=workspace).max_joint_error == 0
    assert stored(workspace)[0] == parent


def test_an_episode_from_elsewhere_is_only_filmed_at_the_chosen_speed(tmp_path):
    spec = video_spec(height=384, width=192)
    episode = store_episode(tmp_path, spec, video_steps(spec, 31))
    result = workflows.replay(episode.id, speed=4, to=tmp_path / "a.mp4", workspace=tmp_path)
    assert result.max_joint_error is None
    assert numbers_in(frames(result.video)) == list(range(0, 31, 2))
    with pytest.raises(InputError, match="must name a new"):
        workflows.replay(episode.id, to=result.video, workspace=tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"step": 1}, "which robot="),
        ({"teacher": "scripted"}, "Add step="),
        ({"robot": "sim"}, "lacks joint a, b"),
        ({"speed": 0}, "speed must be"),
    ],
)
def test_what_cannot_be_replayed_is_explained(tmp_path, settings, cause):
    episode = store_episode(tmp_path, make_spec(), make_steps(make_spec(), 3))
    with pytest.raises(InputError, match=cause):
        workflows.replay(episode.id, workspace=tmp_path, **settings)


def test_a_step_past_the_end_is_refused(workspace):
    episode = stored(workspace)[0]
    with pytest.raises(InputError, match=f"step must be .* to {episode.steps - 1}"):
        workflows.replay(episode.id, step=episode.steps, workspace=workspace)


def test_an_arm_goes_gently_to_the_start_replays_and_hands_over(workspace, tmp_path):
    def person(fingers):
        yield from fingers.start()
        fingers.held = Motion(x=1)
        yield from fingers.steps(3, lambda step: step.actor == Actor.TEACHER)
        yield from fingers.press(Button.KEEP)

    episode = stored(workspace)[0]
    with ideal_arm(tmp_path) as bus:
        settings = {"defaults": ["so101"], "precautions": PATIENT | {"ramp": 0.4}, **bus.settings}
        common = {"robot": written(tmp_path / "arm.yaml", settings), "workspace": workspace}
        stick = written(tmp_path / "stick.yaml", {"_target_": "fingers.Stick", "controls": None})
        [row] = workflows.replay(
            episode.id, step=6, teacher=stick, controls=Fingers(person), **common
        ).episodes
        pans_at_first = bus.ticks_written("shoulder_pan")[0]
        strides = np.abs(np.diff(bus.ticks_written("wrist_flex")))
        assert 0 < np.median(strides[:20]) <= 0.4 * 4.4 / 50 * 4095 / (2 * np.pi) + 1
        branch = EpisodeStore(workspace).get(row.id)
        assert branch.read("steps/executed")[0] == pytest.approx(
            episode.read("steps/executed")[5], abs=0.02
        )
        assert row.success and not branch.origin.simulated and row.parent["step"] == 6

        # A branch's own start is reached by way of its parent's.
        bus.goals.clear()
        common["unattended"] = True
        workflows.replay(row.id, video=False, **common)
        pans = bus.ticks_written("shoulder_pan")
        assert min(abs(goal - pans_at_first) for goal in pans) < 3 < abs(pans[0] - pans_at_first)
        with pytest.raises(InputError, match="cannot tell where things were"):
            workflows.replay(row.id, step=0, robot="sim", workspace=workspace)

        bus.blocked.add("shoulder_pan")
        result = workflows.replay(episode.id, speed=2, tolerance=0.5, video=False, **common)
        stuck = np.abs(episode.seen(JOINTS)[:, 0] - branch.seen(JOINTS)[-1, 0]).max()
        assert result.max_joint_error >= stuck - 0.06 > 0.3 and result.diverged is not None
