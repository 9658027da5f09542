"""The default policy: what it samples, what it sees, and how long it trains."""

import math
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robot_cl import config, workflows
from robot_cl.core import (
    ActionSpec,
    Batch,
    Camera,
    Chunk,
    Dimension,
    InputError,
    Observation,
    Request,
)
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.methods.soap import Soap
from robot_cl.learn.trainable import check_trainable
from robot_cl.practice.explorer import Exploration, Explorer
from robot_cl.workspace.versions import VersionStore
from robot_cl_policies import SmallPolicy
from robot_cl_policies.fitting import anchor, noise_scales
from robot_cl_policies.keypoints import KeypointEncoder
from sources import real
from support import make_spec, stored

pytestmark = pytest.mark.slow

OLD, NEW = "red_to_yellow", "green_to_purple"


def default_policy(spec, **changes):
    torch.manual_seed(0)
    return SmallPolicy(spec, **config.compose(policy="flow")["policy"].settings | changes)


def fitted(network, loss, steps):
    optimizer = Soap(network.parameters(), 0.003, 0)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.003 * min(2 - 2 * step / steps, 1)
        optimizer.zero_grad()
        loss().mean().backward()
        optimizer.step()
    return network.eval()


def request_at(time, joint=0.0, **fields):
    return Request(Observation(time, np.array([joint]), {}, {}), "go", "r", "e", time, **fields)


@pytest.fixture(scope="module")
def fork():
    """Its teacher goes left or right from rest, and keeps to a way once it moves."""
    policy = default_policy(make_spec("a", ()), width=64, horizon_s=0.8)
    ways = torch.tensor([-1.0, 1.0] * 32)[:, None]
    targets = (ways * torch.linspace(0.1, 0.8, 8))[..., None]
    now = Batch({}, torch.zeros(64, 1), ["go"] * 64, targets, torch.ones(64, 8, dtype=torch.bool))
    earlier = -0.005 * ways * (torch.arange(64) >= 32)[:, None]
    batch = replace(now, past=[replace(now, joints=earlier)])
    policy.fit_normalization(batch.joints, batch.targets)
    return fitted(policy, lambda: policy.loss(batch), 400)


def ends(policy, requests):
    return np.array([chunk.actions[-1, 0] for chunk in policy.infer(requests)])


@pytest.mark.parametrize(
    "spec",
    [
        make_spec("a", ()),
        make_spec("abcdefg", ("left", "right"), rate_hz=500),
        make_spec(mode="relative", rate_hz=1),
        replace(make_spec(), joints=(), cameras=(Camera("eye", 480, 640),)),
    ],
)
def test_it_conforms_with_any_joints_cameras_and_rate(spec):
    check_trainable(default_policy(spec))


def test_it_samples_both_ways_and_not_their_mean(fork):
    found = ends(fork, [request_at(time / 10) for time in range(200)])
    assert min(np.mean(found > 0.6), np.mean(found < -0.6)) > 0.1
    assert np.mean(np.abs(found) < 0.4) < 0.15


@pytest.mark.parametrize("way", [-1, 1])
def test_it_keeps_to_the_way_that_it_is_moving(fork, way):
    before = [request_at(time - 0.1, -0.005 * way).observation for time in range(50)]
    found = ends(fork, [request_at(time, past=[seen]) for time, seen in enumerate(before)])
    assert np.mean(way * found > 0.6) > 0.95


@pytest.mark.parametrize("way", [-1, 1])
def test_a_late_chunk_begins_as_the_old_plan_and_goes_on_its_way(fork, way):
    plan = way * np.linspace(0.1, 0.4, 4)[:, None]
    late = [request_at(t, pending=Chunk(plan, t, 0.1), delay_s=0.3) for t in range(100)]
    for chunk in fork.infer(late):
        assert chunk.actions[:3] == pytest.approx(plan[:3], abs=1e-5)
    assert np.mean(way * ends(fork, late) > 0.4) > 0.9


def test_a_request_gets_the_same_chunk_in_any_batch(fork):
    requests = [request_at(time / 10) for time in range(8)]
    assert ends(fork, requests) == pytest.approx([ends(fork, [r])[0] for r in requests], abs=1e-4)


@pytest.mark.parametrize(("depth", "tells"), [(0, False), (3, True)])
def test_only_a_deep_encoder_tells_shapes_made_of_the_same_patches(depth, tells):
    torch.manual_seed(0)
    images = torch.zeros(2, 64, 64, 3, dtype=torch.uint8)
    images[0, 24:32, 16:40] = images[1, 16:40, 24:32] = 255  # Lying and standing, about one centre.
    lying, standing = KeypointEncoder(64, 16, 8, 1, depth=depth)(images, torch.zeros(2, 1))
    assert ((lying - standing).abs().max() > 1e-3) == tells


def renamed(actions, joints=("x", "y", "z")):
    values = tuple(Dimension(name, "native") for name in actions)
    return replace(make_spec(joints, unit="native"), action=ActionSpec(values, space="other"))


@given(st.permutations(range(3)), st.sampled_from([1, 180 / math.pi, -2]), st.integers(0, 99))
def test_an_action_is_anchored_to_the_joint_that_follows_it(order, gain, seed):
    generator = torch.Generator().manual_seed(seed)
    joints, lead, force = torch.randn(3, 500, 3, generator=generator)
    actions = torch.cat([gain * (joints + 0.1 * lead)[:, order] + 5, force[:, :1]], dim=1)
    wanted = torch.cat([gain * torch.eye(3)[:, order], torch.zeros(3, 1)], dim=1)
    assert torch.allclose(anchor(renamed("abcd"), joints, actions), wanted, rtol=0.03)


def test_grippers_relative_actions_and_constants_have_no_anchor():
    joints = torch.randn(50, 3)
    assert anchor(renamed(["a", "b", "grip"]), joints, joints).diagonal().tolist() == [1, 1, 0]
    assert anchor(renamed("abc", ["x", "jaw", "z"]), joints, joints).diagonal().tolist() == [
        1,
        0,
        1,
    ]
    assert not anchor(make_spec("xyz", mode="relative"), joints, joints).any()
    assert not anchor(renamed("abc"), joints, 0 * joints).any()
    assert not anchor(renamed("abc"), 0 * joints, joints).any()


@pytest.mark.parametrize(("period_s", "replan_s"), [(2, 0.2), (5.5, 0.3), (30, 0.4)])
def test_quick_demonstrations_are_replanned_sooner(period_s, replan_s):
    policy, spec = default_policy(make_spec("a", ())), make_spec("a", ())
    times = (torch.arange(600)[:, None] + torch.arange(policy.horizon)) / 10
    targets = torch.sin(2 * math.pi * times / period_s)[..., None]
    policy.fit_normalization(targets[:, 0], targets)
    stored_again = default_policy(spec)
    stored_again.load_state_dict(policy.state_dict())
    assert stored_again.infer([request_at(0.0)])[0].replan_s == pytest.approx(replan_s)


def test_exploration_stays_within_its_limit_whatever_the_joints_are_called():
    spec = replace(make_spec("xy", ()), action=make_spec("ab").action)
    policy, poses = default_policy(spec, flow_steps=0), torch.randn(50, 2)
    policy.fit_normalization(poses, poses[:, None].expand(-1, policy.horizon, -1))
    policy.action_scale.std.zero_()  # It stays where it is.
    settings = Exploration(**config.compose(practice=None)["practice"].settings["explore"])
    explorer, joints = Explorer(policy.eval(), settings, np.zeros((0, 2)), 5.0, 0), np.zeros(2)
    for tick in range(300):
        request = Request(Observation(tick / 10, joints, {}, {}), "go", "r", "e", 0.0)
        joints = explorer.infer([request])[0].actions[0]
        assert np.abs(joints).max() <= 2 * settings.limit + 1e-4
    assert joints.any()


def test_commands_that_mostly_hold_still_are_sampled_from_full_noise():
    steps = torch.arange(500)[:, None] + torch.arange(4)
    smooth, gripper, unused = torch.sin(steps / 9), steps // 40 % 2, 0 * steps
    assert noise_scales(torch.stack([smooth, gripper, unused], dim=2)).tolist() == [0.5, 1, 1]


def learn(workspace, task=NEW, **settings):
    learned = workflows.learn(task, workspace=workspace, gate=False, workers=1, **settings)
    return VersionStore(workspace).get(learned.version)


@pytest.mark.parametrize(("seconds", "steps"), [(0, 2000), (1000, 2500), (10**6, 8000)])
def test_the_length_follows_the_data_within_bounds(seconds, steps):
    assert TrainConfig.of(0, config.compose(train=None)["train"].settings, seconds).steps == steps


def test_only_demonstrations_that_are_new_lengthen_a_training(workspace):
    overrides = ["train.length.least=2", "train.length.steps_per_s=0.5"]
    frames = sum(e.steps for e in stored(workspace) if e.labels.task == NEW and e.for_training)
    assert learn(workspace, overrides=overrides).config["train"]["steps"] == round(frames / 20) > 4
    assert learn(workspace, OLD, overrides=overrides).config["train"]["steps"] == 2


@pytest.mark.parametrize("method", ["replay", "packnet"])
def test_minutes_decide_the_steps_and_survive_an_interruption(workspace, monkeypatch, method):
    from robot_cl.learn import loop, trainer

    taken, step, clock = [], trainer.Trainer.step, type("Clock", (), {})
    clock.monotonic = lambda: 3.0 * len(taken)

    def three_seconds(self, number):
        taken.append(number)
        if len(taken) == 8:
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(trainer.Trainer, "step", three_seconds)
    keys = {"minutes": 0.6, "parent": "none", "method": method}
    with pytest.raises(KeyboardInterrupt):
        learn(workspace, **keys)
    version = learn(workspace, **keys)
    assert taken == [*range(8), *range(5, 12)] and version.config["train"]["steps"] == 12
    assert learn(workspace, **keys).name == version.name


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"minutes": 1, "steps": 1}, "Give one of them"),
        ({"steps": 0, "overrides": ["train.minutes=1"]}, "Give one of them"),
        ({"minutes": 0}, "minutes"),
        ({"overrides": ["train.length=3"]}, "group of keys"),
        ({"overrides": ["train.length.most=0"]}, "train.length.most"),
    ],
)
def test_bad_lengths_are_refused(workspace, keys, message):
    with pytest.raises(InputError, match=message):
        learn(workspace, **keys)


def test_a_released_version_acts_as_it_did_and_learns_on(tmp_path):
    released = real("released/b904c91")
    with tarfile.open(released / "workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    [workspace] = tmp_path.iterdir()
    scores = workflows.eval(OLD, version="v1", episodes=25, seed=5, workspace=workspace).tasks
    assert scores[OLD].successes == 21
    child = learn(workspace, OLD, parent="v1", steps=2)
    assert (child.policy, child.settings) == ("small", VersionStore(workspace).get("v1").settings)
