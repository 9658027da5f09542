"""The critic: what it learns from, how it labels episodes, and sequences that it leads."""

import contextlib
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lamp
from hardware_support import written
from robot_cl import cli, workflows
from robot_cl.core import InputError, Observation, Task
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.hardware import Hardware
from robot_cl.reward.judging import load_critic
from robot_cl.reward.pairs import Pairs, progress_labels, whole
from robot_cl.reward.reading import Reading, read
from robot_cl.reward.settings import Pairing
from robot_cl.reward.success_detector import RewardModelDetector
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.live import Live
from robot_cl.rollout.operator import Prompter, prompter
from robot_cl.workspace.versions import CRITIC
from robot_cl.workspace.workspace import Workspace
from robot_cl_policies import ProgressCritic
from support import make_spec, stored

LEAST = ["judging.steps=2", "judging.least_margin=-1", "judging.least_value_order=-1"]


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("lamp")
    lamp.demonstrate(path)
    workflows.critic(workspace=path, overrides=lamp.QUICK)
    return path


@pytest.fixture
def trained(_trained, tmp_path):
    return shutil.copytree(_trained, tmp_path / "workspace")


@given(st.integers(2, 200), st.integers(1, 20))
def test_exact_labels_add_up_to_the_share_of_the_way(last, stride):
    steps = np.append(np.arange(0, last, stride), last)
    left = np.cumprod(1 - progress_labels(steps[:-1], steps[1:], np.array(last)))
    assert 1 - left == pytest.approx(steps[1:] / last)
    backwards = progress_labels(steps[1:], steps[:-1], np.array(last))
    assert (backwards < 0).all() and (backwards >= -1).all()


class Spy(ProgressCritic):
    """Its progress is 0, so that the loss's gradient tells which pairs have another label."""

    def embed(self, batch):
        self.batch, self.answers = batch, []
        return super().embed(batch)

    def progress(self, first, second):
        self.answers.append(torch.zeros(len(first), requires_grad=True))
        return self.answers[-1]


def test_pairs_are_reversed_and_still_ones_and_wrong_instructions_show_no_progress(tmp_path):
    moving = lamp.store(tmp_path, np.linspace(-0.8, 0.8, 12))
    still = lamp.store(tmp_path, [0.5] * 12, "left")
    spy = Spy(replace(lamp.SPEC, action=None), image_size=16)
    view = ReplayView(tmp_path, spy.spec, spy.resize, 1)
    view.add([whole(moving), whole(still)])
    pairing = Pairing(spacing_s=0.2, still=0.01, wrong_instruction=0.3, failures=0, focus=0.5)
    pairs = Pairs(spy, BatchLoader(view, Augmentation()), [0, 1], ["right"], pairing)
    rows = pairs.draw(200, rng := np.random.default_rng(0))
    pairs.loss(rows, Hardware("cpu", "fp32"), rng).backward()
    forwards, backwards = (-answer.grad.sign().numpy() for answer in spy.answers[:2])
    told_right = np.array(spy.batch.instructions[:200]) == "slide right"
    real = (rows == 0) & told_right
    assert 20 < np.sum((rows == 0) & ~told_right) < real.sum()
    assert (forwards[real] == 1).all() and (backwards[real] == -1).all()
    assert not forwards[~real].any() and not backwards[~real].any()


def test_it_sees_signed_progress_under_the_right_instruction_only(trained):
    opened = Workspace(trained)
    critic = load_critic(opened, opened.versions.get("c1", CRITIC), "cpu")
    there_and_back = lamp.store(trained, [*lamp.slide(0.03, 0.8), *lamp.slide(0.8, 0.03)])
    right, left = read(critic, there_and_back, ["slide right", "slide left"])
    assert right.progress[7] > 0.7 > 0.3 > right.progress[-1] and right.done[7] > 0.5
    assert right.until(0.5).value_order(0.5, 0.2) > 0.9 and left.done.max() < 0.5


def test_it_labels_only_what_nobody_has_and_a_persons_label_wins(trained):
    rollout = {"kind": "rollout", "success": None}
    good = lamp.store(trained, lamp.slide(0.1, 0.8), **rollout)
    short = lamp.store(trained, lamp.slide(0.1, 0.3), **rollout)
    other = lamp.store(trained, [*lamp.slide(0.1, -0.8), *[-0.8] * 6], **rollout)
    denied = lamp.store(trained, lamp.slide(0, 0.8), kind="rollout", success=False)
    result = workflows.critic(version="c1", workspace=trained)
    said = {row.id: row.model_label["success"] for row in result.labelled}
    assert said == {good.id: True, short.id: False, other.id: False}
    labels = {episode.id: episode.labels for episode in stored(trained)}
    assert all(labels[each].success is None for each in said)
    assert labels[denied.id].judged["success"] and labels[denied.id].outcome is False
    assert labels[other.id].judged["instead"]["task"] == "left"
    assert "instead" not in labels[short.id].judged
    assert "model-labelled failure (c1)" in str(workflows.episodes(workspace=trained))

    workflows.episodes(episode=short.id, set_success=True, workspace=trained)
    workflows.episodes(episode=good.id, set_task="left", workspace=trained)
    labels = {episode.id: episode.labels for episode in stored(trained)}
    assert labels[short.id].outcome is True and labels[good.id].outcome is None


def test_a_dry_runs_demonstrations_are_no_examples(tmp_path):
    for start in np.linspace(-0.2, 0.2, 8):
        lamp.store(tmp_path, lamp.slide(start, 0.8), dry=True)
    with pytest.raises(InputError, match="Too few demonstrations"):
        workflows.critic(workspace=tmp_path, overrides=[*lamp.QUICK, *LEAST])


def test_bad_demonstrations_rank_first_and_stay_until_a_person_decides(trained):
    unfinished = lamp.store(trained, lamp.slide(0, 0.35), success=None)
    wavering = lamp.store(trained, [*np.linspace(0, 0.6, 8), *lamp.slide(0, 0.8)])
    result = workflows.critic(version="c1", workspace=trained)
    assert {doubt.episode for doubt in result.doubtful[:2]} == {unfinished.id, wavering.id}
    assert "falls back" in str(result) and "never seen done" in str(result)
    assert [e.is_usable_demo for e in stored(trained)[-2:]] == [True, True]


def test_it_is_a_version_that_travels_and_never_drives(trained, tmp_path):
    assert workflows.critic(workspace=trained, overrides=lamp.QUICK).version == "c1"
    listed = workflows.versions(workspace=trained)
    assert ([row.name for row in listed.critics], listed.versions) == (["c1"], [])
    with pytest.raises(InputError, match="c1 is a critic, and this needs a policy"):
        workflows.promote("c1", workspace=trained)
    workflows.push(str(tmp_path / "remote"), workspace=trained)
    workflows.pull(str(tmp_path / "remote"), workspace=tmp_path / "other")
    assert workflows.critic(version="c1", workspace=tmp_path / "other").tasks.keys() == {
        *lamp.GOALS
    }
    assert not workflows.check(workspace=tmp_path / "other").problems


def test_a_frozen_encoder_is_stored_once_and_needs_no_source_again(trained, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    encoder = transformers.Dinov2Model(transformers.Dinov2Config(image_size=16, **sizes))
    encoder.save_pretrained(tmp_path / "encoder")
    overrides = [*LEAST, f"critic.encoder={tmp_path / 'encoder'}", "critic.image_size=16"]
    for seed in (0, 1):
        workflows.critic(
            model="dinov2", label=False, workspace=trained, seed=seed, overrides=overrides
        )
    shutil.rmtree(tmp_path / "encoder")
    opened = Workspace(trained)
    first, second = opened.versions.versions(CRITIC)[1:]
    assert first.frozen == second.frozen != []
    kept = load_critic(opened, second, "cpu").backbone.model.state_dict()
    assert all(kept[name].equal(weights) for name, weights in encoder.state_dict().items())
    with pytest.raises(InputError, match=r"Cannot load critic\.encoder"):
        workflows.critic(model="dinov2", workspace=trained, seed=2, overrides=overrides)


@pytest.mark.parametrize(
    ("done", "place"), [([0, 1, 0.7, 1, 1, 0], None), ([0, 1, 1, 1, 0], 1), ([0, 1, 0, 1], 3)]
)
def test_done_must_last_unless_the_episode_ends(done, place):
    assert Reading(0.1, np.zeros(len(done)), np.array(done)).done_at(0.8, 0.2) == place
    detector = RewardModelDetector(lambda seen: done[round(seen.time * 10)], 0.8, 0.2, live=False)
    for tick in range(len(done)):
        detector.see(Observation(tick / 10, np.zeros(1), {}, {}))
    assert detector.done == (place == 1)


def test_in_real_time_no_tick_waits_for_the_critic_and_its_error_surfaces():
    free, looked = threading.Event(), []

    def stuck(seen):
        looked.append(seen.time)
        free.wait()
        raise InputError("broken")

    detector = RewardModelDetector(stuck, 0.5, 0, live=True)
    for tick in range(5):
        detector.see(Observation(tick, np.zeros(1), {}, {}))
    free.set()
    detector.close()
    assert looked == [0]
    with pytest.raises(InputError, match="broken"):
        detector.see(Observation(9, np.zeros(1), {}, {}))


def test_a_sequence_moves_on_when_done_and_gives_up_after_its_retries(trained, tmp_path, capsys):
    small = ["policy.image_size=16", "train.batch_size=32"]
    workflows.learn(method="multitask", steps=80, gate=False, workspace=trained, overrides=small)
    robot = written(tmp_path / "lamp.yaml", {"_target_": "lamp.Lamp"})
    keys = {"robot": robot, "workspace": trained, "version": "v1"}
    [steps] = workflows.run(instruction=["Slide right.", "left"], **keys).sequences
    assert [(s.task, s.done, s.tries) for s in steps] == [("right", True, 1), ("left", True, 1)]
    first, second = stored(trained)[-2:]
    assert first.steps < 32 and first.labels.success is None and first.labels.outcome
    assert second.origin.sequence == {"id": first.origin.sequence["id"], "step": 1, "retry": 0}

    (trained / "tasks" / "left.yaml").write_text("instruction: slide left\ntime_limit_s: 0.1\n")
    words = [f"{key}={value}" for key, value in keys.items()]
    assert cli.main(["run", 'instruction=["slide left", "slide right"]', "retries=1", *words]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:3]]
    assert [row[3:-1] for row in rows] == [["failed", "2"], ["not", "reached", "0"]]
    with pytest.raises(InputError, match="No learned task has the instruction"):
        workflows.run(instruction=["slide left", "make tea, please"], **keys)


def test_enter_stops_the_way_between_steps_and_after_it_the_robot_asks(tmp_path, monkeypatch):
    presses, asked, stopped_on_the_way = [], [], []
    monkeypatch.setattr(Prompter, "_entered", lambda _: bool(presses and presses.pop()))
    monkeypatch.setattr("robot_cl.rollout.operator.ask", lambda words: asked.append(words) or "n")

    def enter(seen):
        presses.append(True)
        return 0

    def way_back(robot, clock, cancelled):
        presses.append(True)
        stopped_on_the_way.append(cancelled())

    def attempt(probability, **more):
        detector = RewardModelDetector(probability, 0.5, 0, live=False)
        return Attempt(Task("right", "slide right"), 0, detector=lambda *_: detector, **more)

    rollout = RolloutConfig(lamp.PhysicalLamp, live=True, operator=prompter)
    with contextlib.closing(Live(rollout)) as live:
        live.run(attempt(enter))
        assert len(asked) == 2  # To set the scene up, and for a verdict.
        live.run(attempt(lambda seen: 1, follows=True))
        assert len(asked) == 3 and "will return to its start" in asked[-1]
        live.run(attempt(lambda seen: 1, follows=True, lead_in=way_back))
        assert len(asked) == 3 and stopped_on_the_way == [True] and live.stopped


def test_another_tasks_cameras_are_not_asked_of_this_one(trained, monkeypatch):
    monkeypatch.setattr(lamp, "SPEC", make_spec(cameras=("eye", "other"), rate_hz=20.0))
    for _ in range(5):
        lamp.store(trained, lamp.slide(0, 0.4), "half")
    name = workflows.critic("right", label=False, workspace=trained, overrides=LEAST).version
    assert Workspace(trained).versions.get(name, CRITIC).spec.camera_names == ("eye",)
    with pytest.raises(InputError, match="keeps the settings"):
        workflows.critic(version=name, workspace=trained, overrides=["judging.sure=0.9"])


def test_a_simulated_sequence_keeps_its_scene_and_stores_no_simulators_verdict(workspace):
    workflows.critic(label=False, workspace=workspace, overrides=LEAST)
    before = len(stored(workspace))
    [steps] = workflows.run(
        ["red_to_yellow", "green_to_purple"], retries=1, new_words=True, workspace=workspace
    ).sequences
    first, second = stored(workspace)[before : before + 2]
    assert second.origin.seed == first.origin.seed and steps[0].success is False
    assert first.labels.success is second.labels.success is None
    assert second.read("steps/snapshot")[0, 4] > first.read("steps/snapshot")[-1, 4]  # Its clock.
    assert second.seen("joints")[0] == pytest.approx(first.seen("joints")[0], abs=0.05)
    with pytest.raises(InputError, match="No critic can judge"):
        workflows.run(["red_to_yellow", "push_puck"], workspace=workspace)
