"""Demonstrations like a person's, and what `learn` does about them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lamp
from robot_cl import workflows
from robot_cl.control import ControlLoop, MatchedPolicy, SimulatedSource
from robot_cl.core import JOINTS, Batch, SimClock
from robot_cl.learn.data.augmentation import DRAWS, Augmentation
from robot_cl.learn.data.idle import busy_steps
from robot_cl.learn.data.samples import Chunker
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import TaskBalanced, select
from robot_cl.learn.methods.history import Past
from robot_cl.rollout.limits import with_time_for
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace
from support import EmulatedRobot, FunctionPolicy, make_spec, make_step, store_episode, stored

TASK = "red_to_yellow"


def busy_of(actions, **spec):
    """The robot is wherever it was last told to be."""
    return busy_steps(make_spec("a", **spec), actions, np.vstack([actions[:1], actions[:-1]]))


def record(workspace, count, *overrides):
    settings = {"teacher": "humanlike", "robot": "sim_desk", "workers": 1, "workspace": workspace}
    workflows.record(TASK, episodes=count, overrides=overrides, **settings)
    return stored(workspace)


@pytest.mark.parametrize("regrasps", [0, 1])
def test_the_humanlike_teacher_is_slow_pauses_and_labels_only_what_it_did(regrasps, tmp_path):
    episodes = record(tmp_path, 5, "robot.cameras=[]", f"teacher.regrasp_share={regrasps}")
    assert all(episode.labels.success for episode in episodes)
    assert 9 < np.median([episode.steps / 30 for episode in episodes]) < 16
    closings = []
    for episode in episodes:
        actions = episode.read("steps/target")
        assert np.allclose(actions, episode.read("steps/executed"))
        assert np.ptp(actions[:30], axis=0).max() < 0.01
        assert 0.4 < busy_steps(episode.spec, actions, episode.seen(JOINTS)).mean() < 0.9
        closed = actions[:, -1] == actions[:, -1].min()
        closings.append((closed[1:] & ~closed[:-1]).sum())
    assert np.median(closings) == 1 + regrasps


def test_imported_episodes_get_the_default_policy_and_time_to_finish(tmp_path):
    record(tmp_path / "a", 1, "robot.height=64", "robot.width=64")
    workflows.export("lerobot", tmp_path / "data", workspace=tmp_path / "a")
    workflows.import_(tmp_path / "data", task=TASK, workspace=tmp_path / "b")
    workflows.learn(steps=2, workspace=tmp_path / "b", workers=1)
    version, [episode] = VersionStore(tmp_path / "b").get(), stored(tmp_path / "b")
    assert version.policy == "flow" and version.config["paused_share"] > 0.1
    newer = replace(version, config={})
    limit_s = with_time_for(Workspace(tmp_path).task(TASK), newer, version).time_limit_s
    assert limit_s == pytest.approx(2 * episode.steps / 30, abs=0.02)


@pytest.mark.parametrize("policy", [None, "small_teleop"])
def test_a_scripted_wait_is_kept_beside_a_persons_pause(tmp_path, policy):
    def paused_share():
        keys = {"steps": 0, "gate": False, "workers": 1, "parent": "none", "workspace": tmp_path}
        learned = workflows.learn("right", policy=policy, **keys)
        return VersionStore(tmp_path).get(learned.version).config["paused_share"]

    waiting = np.concatenate([np.zeros(40), lamp.slide(0, 0.8)])
    lamp.store(tmp_path, waiting)
    assert paused_share() == 0
    lamp.store(tmp_path, waiting, led=True)
    assert 0.3 < paused_share() < 40 / 112


def test_chunks_skip_pauses_but_not_the_final_standstill(tmp_path):
    spec, path = make_spec(), [0, 0, 0, 0.1, 0.2, 0.2, 0.2, 0.3, 0.3, 0.3]
    steps = [replace(make_step(spec, n), target=np.array([x, 0.0])) for n, x in enumerate(path)]
    steps = [replace(s, observation=replace(s.observation, joints=np.zeros(2))) for s in steps]
    selection = Selection(store_episode(tmp_path, spec, steps))
    [records] = Chunker(spec, 4, 1, skip_idle=True).cut(selection)
    assert len(records) == 10 and records["ahead"].tolist() == [4, 4, 4, 4, 4, 3, 3, 3, 2, 1]
    assert records["actions"][0, :, 0] == pytest.approx([0.1, 0.2, 0.3, 0.3])
    assert records["actions"][5, :3, 0] == pytest.approx([0.3, 0.3, 0.3])


@given(st.lists(st.floats(-0.1, 0.1), min_size=2, max_size=60))
def test_skipping_pauses_never_makes_a_jump_and_ignores_the_unit(changes):
    actions = np.cumsum(np.round(changes, 3) * np.pi / 3)[:, None]
    busy = busy_of(actions)
    largest = np.abs(np.diff(actions, axis=0)).max()
    assert np.abs(np.diff(actions[busy], axis=0)).max(initial=0) <= largest + 0.05
    for unit, half_turn in (("deg", 180), ("legacy_deg", 180), ("normalized", 200)):
        theirs = busy_of(actions * half_turn / np.pi, unit=unit)
        assert abs(busy.sum() - theirs.sum()) <= 1
    assert busy_of(actions, mode="relative").all()


@pytest.mark.parametrize("rate_hz", [10, 30, 50])
@pytest.mark.parametrize("speed", [0.04, 0.1, 0.2])
def test_a_slow_pour_keeps_its_speed_and_a_trembling_pause_goes(rate_hz, speed):
    times, count = np.arange(17 * rate_hz) / rate_hz, 2 * np.pi / 4096  # Of a servo's encoder.
    path = np.interp(times, [0, 1, 4, 14, 17], [0, 1, 1, 1 + 10 * speed, 0])
    path += 0.001 * np.sin(2 * np.pi * 7 * times)
    busy = busy_of((count * np.round(path / count))[:, None], rate_hz=rate_hz)
    assert busy[(times > 4.5) & (times < 13.5)].mean() > 0.98
    assert busy[(times > 1.2) & (times < 3.8)].mean() < 0.25


@pytest.mark.parametrize("unit", ["rad/s", "N", "native", "unknown"])
def test_a_constant_command_that_may_be_no_position_is_no_pause(unit):
    assert busy_of(np.repeat([0.0, 1.0, 0.0], 40)[:, None], unit=unit).all()


def test_noisy_readings_do_not_hide_a_pause():
    command = np.repeat([0.0, 1.0], 200)[:, None] * np.ones(6)
    joints = command + np.random.default_rng(0).normal(0, 0.003, command.shape)
    assert not busy_steps(make_spec("abcdef", rate_hz=50), command, joints)[:190].any()


def test_waiting_for_the_robot_to_follow_is_no_pause():
    command = np.repeat([0.0, 1.0, 0.0], 20)[:, None]
    jaw = np.interp(np.arange(60), [20, 30, 40, 50], [0, 1, 1, 0])[:, None]
    busy = busy_steps(make_spec("a"), command, jaw)
    assert busy[20:30].all() and not busy[:20].any() and not busy[30:40].any()


def test_augmentation_shifts_and_lights_a_sample_and_its_past_alike():
    image = torch.zeros(2, 10, 20, 3, dtype=torch.uint8)
    image[:, 5, 10] = 100
    batch = Batch({"eye": image}, None, [], None, None)
    draws = np.zeros((2, 1, DRAWS))
    draws[1, 0, :3] = 1, -1, 1
    done = Augmentation(shift=0.2, light=0.5).apply(replace(batch, past=[batch]), draws)
    plain, altered = done.images["eye"]
    assert plain.equal(image[0]) and altered[3, 14].tolist() == [150] * 3 and altered.sum() == 450
    assert done.past[0].images["eye"].equal(done.images["eye"])


def test_a_memory_is_a_share_of_the_frames_that_were_learned_from(workspace):
    episodes = [episode for episode in stored(workspace) if episode.for_training]

    def frames(new_task):
        chosen = select(episodes, new_task, TaskBalanced(share=0.1), Past(), max_frames=80)
        return {
            (s.episode.id, n) for s in chosen if s.episode.labels.task == TASK for n in s.steps()
        }

    learned, kept = frames(TASK), frames("green_to_purple")
    assert (len(learned), len(kept)) == (80, 8) and kept < learned


def test_a_request_carries_the_last_half_second_in_the_policys_order():
    clock, policy = SimClock(), FunctionPolicy(lambda _: [[0.1, 0.2]], make_spec("ba"))
    robot = EmulatedRobot(clock)
    source = SimulatedSource(MatchedPolicy(policy, robot.spec), clock)
    loop = ControlLoop(robot, clock, "go", source=source)
    for _ in range(8):
        loop.act(loop.sense())
        loop.wait()
    [first], *_, [last] = policy.batches
    assert not first.past and last.past[-1].joints.tolist() == [0.1, 0.2]
    assert [seen.time for seen in last.past] == pytest.approx([0.2, 0.3, 0.4, 0.5, 0.6])


def test_a_broken_reading_stays_out_of_later_requests():
    clock, policy = SimClock(), FunctionPolicy(lambda _: [[0.1, 0.2]])
    robot = EmulatedRobot(clock)
    loop = ControlLoop(robot, clock, "go", source=SimulatedSource(policy, clock))
    for tick in range(4):
        robot.joints = np.full(2, np.nan if tick == 2 else 0.0)
        loop.act(loop.sense())
        loop.wait()
    assert [seen.time for seen in policy.batches[-1][0].past] == pytest.approx([0, 0.1])


@pytest.mark.parametrize("shift", [0.001, 0.1, 0.5])
def test_a_shifted_image_repeats_its_edges(shift):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (20, 9, 14, 3), np.uint8)
    draws = rng.uniform(-1, 1, (20, 1, 6))
    blank = torch.zeros(20, 1)
    batch = Batch({"top": torch.from_numpy(images)}, blank, [""] * 20, blank, blank)
    moved = Augmentation(shift=shift).apply(batch, draws).images["top"].numpy()
    for image, result, draw in zip(images, moved, draws[:, 0], strict=True):
        top, left = 7 + np.rint(shift * draw[:2] * (9, 14)).astype(int)
        padded = np.pad(image, ((7, 7), (7, 7), (0, 0)), "edge")
        assert np.array_equal(result, padded[top : top + 9, left : left + 14])
