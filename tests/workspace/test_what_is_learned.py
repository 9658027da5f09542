"""Which episodes and steps a training takes, under the default settings."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import high_jump
import lamp
from robot_cl import workflows
from robot_cl.core import Dimension, InputError
from robot_cl.learn.data.glitches import for_statistics, without_glitches
from robot_cl.learn.data.samples import Chunker
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace
from support import make_spec, make_steps, store_episode

TASK = "red_to_yellow"


def learn(workspace, task="right", **keys):
    keys = {"steps": 2, "gate": False, "workers": 1, "policy": "small", "parent": "none"} | keys
    learned = workflows.learn(task, workspace=workspace, overrides=["train.batch_size=8"], **keys)
    return VersionStore(workspace).get(learned.version)


def test_pauses_are_left_out_of_a_persons_episodes_only_and_reported(tmp_path, caplog):
    caplog.set_level(logging.INFO, "robot_cl")
    waiting = np.concatenate([np.zeros(40), lamp.slide(0, 0.8)])
    scripted, led = lamp.store(tmp_path, waiting), lamp.store(tmp_path, waiting, led=True)
    chunker = Chunker(lamp.SPEC, 8, 1, skip_idle=None)
    firsts = [next(chunker.cut(Selection(each)))["actions"][0, :, 0] for each in (scripted, led)]
    assert firsts[0].max() == 0 and firsts[1].max() > 0.3
    assert 0.3 < learn(tmp_path).config["paused_share"] < 40 / 112
    assert "of the steps are pauses" in caplog.text


@pytest.mark.parametrize("glitch", [65535.0, -32768.0, 3e38])
def test_an_impossible_value_is_named_and_not_learned_from(tmp_path, caplog, glitch):
    for folder in ("clean", "glitched"):
        for start in (-0.2, 0.0):
            positions = lamp.slide(start, 0.8, 100)
            if folder == "glitched" and not start:
                positions[50] = glitch
            episode = lamp.store(tmp_path / folder, positions)
    clean, glitched = (learn(tmp_path / folder) for folder in ("clean", "glitched"))
    assert f"Episode {episode.id} has impossible values (a = {glitch:g})" in caplog.text
    assert glitched.config["frames"]["right"] == clean.config["frames"]["right"] - 2
    for key in ("joints", "actions"):
        spreads = (np.array(each.normalization[key]["std"]) for each in (clean, glitched))
        np.testing.assert_allclose(*spreads, rtol=0.2)  # Chunks stop short at the gap.
    [_, screened] = without_glitches(EpisodeStore(tmp_path / "glitched").episodes())
    [records] = Chunker(lamp.SPEC, 8, 3).cut(Selection(screened))
    assert max(np.abs(records[key]).max() for key in ("joints", "actions", "past_actions")) < 1


def test_a_glitch_in_a_held_out_episode_does_not_fail_the_gate(tmp_path):
    for held_out in (False, True, True):
        positions = lamp.slide(0, 0.8)
        positions[0] = 3e38 if held_out else 0
        lamp.store(tmp_path, positions, held_out=held_out)
    learned = workflows.learn("right", steps=1, policy="small", workspace=tmp_path)
    assert learned.promoted and learned.gate.tasks[0].candidate < 10


def test_a_stray_reading_that_is_possible_hardly_moves_the_statistics():
    joints = np.random.default_rng(0).normal(0, 0.3, (600, 2))
    strayed = joints.copy()
    strayed[7, 0] = 30
    clipped, _ = for_statistics(make_spec(), strayed, joints[:, None])
    assert strayed[:, 0].std() > 1.2 and clipped[:, 0].std() < 0.35


@given(st.sampled_from(["rad", "deg", "native", "N"]), st.floats(0.01, 1000), st.integers(0, 99))
def test_ordinary_values_and_a_column_that_seldom_moves_are_left_alone(unit, size, seed):
    values = size * np.random.default_rng(seed).normal(size=(500, 2))
    values[1:, 1] = 0
    spec = make_spec(unit=unit)
    joints, chunks = for_statistics(spec, values, values[:, None])
    assert np.array_equal(joints, values) and np.array_equal(chunks[:, 0], values)


def test_a_critic_cannot_take_an_unlabelled_demonstration_out_of_training(tmp_path):
    episode = lamp.store(tmp_path, lamp.slide(0, 0.8), success=None, led=True)
    EpisodeStore(tmp_path).relabel(episode, judgement={"critic": "c1", "success": False})
    assert learn(tmp_path).episodes == [episode.id]


@pytest.mark.parametrize(
    "origin", [{"simulated": True, "goal": "a"}, {"led": True, "unattended": True}]
)
def test_an_attempt_that_nobody_saw_succeed_waits_for_a_persons_word(tmp_path, origin):
    episode = lamp.store(tmp_path, lamp.slide(0, 0.1), success=None, **origin)
    assert "not seen to succeed" in str(workflows.episodes(workspace=tmp_path))
    with pytest.raises(InputError, match="unfinished"):
        learn(tmp_path)
    workflows.episodes(episode=episode.id, set_success=True, workspace=tmp_path)
    assert learn(tmp_path).episodes == [episode.id]


GOAL = "instruction: put it away\nscene: red_to_yellow\ngoal: [inside: [red_cube, {}_zone]]\n"


@pytest.mark.parametrize("folder", ["workspace/tasks", "elsewhere"])
def test_a_changed_goal_leaves_the_old_goals_demonstrations_out(tmp_path, folder):
    workspace, file = tmp_path / "workspace", tmp_path / folder / "away.yaml"
    file.parent.mkdir(parents=True)
    shown = []
    for text in (GOAL.format("yellow"), GOAL.format("purple") + "time_limit_s: 9\n"):
        file.write_text(text)
        shown += [
            e.id for e in workflows.record(str(file), episodes=1, workspace=workspace).episodes
        ]
    assert learn(workspace, "away").episodes == shown[1:]
    assert str(workflows.episodes(workspace=workspace)).count("for an earlier goal") == 1
    workflows.episodes(episode=shown[0], set_success=True, workspace=workspace)
    assert learn(workspace, "away").episodes == shown
    (workspace / "tasks/away.yaml").write_text(GOAL.format("yellow"))
    assert str(workflows.episodes(workspace=workspace)).count("for an earlier goal") == 2


def test_rewording_a_task_keeps_its_demonstrations(tmp_path):
    high_jump.demonstrate(tmp_path, 0.9)
    file = tmp_path / "tasks/jump.yaml"
    file.write_text(file.read_text().replace("jump now", "leap").replace("0.1", "0.2"))
    assert [episode.left_out for episode in Workspace(tmp_path).episodes] == [None, None]


def test_episodes_that_two_workspaces_simulated_alike_count_once(tmp_path):
    for name, seed in (("here", 0), ("same_seed", 0), ("other", 1)):
        workflows.record(TASK, episodes=2, seed=seed, workspace=tmp_path / name)
        if name != "here":
            workflows.push(str(tmp_path / "remote"), workspace=tmp_path / name)
    workflows.pull(str(tmp_path / "remote"), workspace=tmp_path / "here")
    assert str(workflows.episodes(workspace=tmp_path / "here")).count("a duplicate of") == 2
    here = tmp_path / "here"
    assert len(learn(here, TASK).episodes) == 4
    first, second = (e for e in workflows.episodes(workspace=here).episodes if e.left_out)
    workflows.episodes(episode=first.id, set_success=False, workspace=here)
    workflows.episodes(episode=second.left_out.split()[-1], set_retired=True, workspace=here)
    assert len(learn(here, TASK).episodes) == 2


def test_a_camera_or_joint_that_the_policy_does_not_see_is_named(tmp_path, caplog):
    first, wider = make_spec(), make_spec(("a", "b"), ("eye", "top"))
    wider = replace(wider, joints=(*wider.joints, Dimension("c", "rad")))
    store_episode(tmp_path, first, make_steps(first, 5), "one")
    steps = [replace(s, executed=s.executed[:2], target=s.target[:2]) for s in make_steps(wider, 5)]
    store_episode(tmp_path, wider, steps, "two")
    learn(tmp_path, "one")
    assert "does not see" not in caplog.text
    learn(tmp_path, "two", parent="v1")
    assert "The policy does not see c, top." in caplog.text


def test_a_glitch_reaches_neither_an_export_nor_a_dataset(tmp_path):
    lamp.store(tmp_path, lamp.slide(0, 0.8))
    lamp.store(tmp_path, np.insert(lamp.slide(0, 0.8), 8, 65535))
    samples = ReplayDataset(tmp_path, horizon=2, image_size=16)
    assert max(float(abs(samples[n]["actions"]).max()) for n in range(len(samples))) < 1
    workflows.export("lerobot", to=tmp_path / "set", workspace=tmp_path)
    table = pq.read_table(tmp_path / "set/data")
    assert np.abs([table[key].to_pylist() for key in ("action", "observation.state")]).max() < 1
