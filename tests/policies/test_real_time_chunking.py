"""Guided chunks against LeRobot's own real-time chunking, and against the plans that guide them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lerobot_support import in_lerobot, lerobot_inputs, save_checkpoint, shrink_pi0
from robot_cl.core import Batch, Camera, Chunk, Observation, Request
from support import make_spec

pytestmark = pytest.mark.slow

PERIOD, NOW = 0.05, 100.0
JOINTS = ("pan", "lift", "elbow", "flex", "roll", "gripper")
STEPS = {"smolvla": 3, "pi0": 2, "pi05": 2}


def adapted(folder, names=JOINTS, **settings):
    from robot_cl_policies import LeRobotPolicy

    cameras = Camera("front", 64, 64), Camera("wrist", 64, 64)
    spec = replace(make_spec(names, rate_hz=1 / PERIOD), cameras=cameras)
    return LeRobotPolicy(spec, checkpoint=str(folder), rate_hz=spec.rate_hz, **settings).train(
        False
    )


def asked(policy, number=0, rows=0, delay_s=0.0):
    """Returns a request with `rows` pending actions, which lead away from its joints."""
    rng = np.random.default_rng(number)
    images = {name: rng.integers(0, 256, (64, 64, 3), np.uint8) for name in ("front", "wrist")}
    joints, speed = rng.uniform(-0.8, 0.8, (2, len(policy.spec.joints)))
    pending = Chunk(joints + 0.1 * speed * np.arange(rows)[:, None], NOW, PERIOD) if rows else None
    seen = Observation(NOW, joints, images, {})
    return Request(seen, "go " * (number + 1), "robot", "episode", NOW, pending, delay_s=delay_s)


def actions(policy, *requests):
    return np.stack([chunk.actions for chunk in policy.infer(requests)])


def same_noise(shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def lerobot_guided(loaded, requests, index, delay):
    """LeRobot guides a whole batch by one plan, so this returns only that request's chunk."""
    policy, before, after = loaded
    seen = [request.observation for request in requests]
    plan = torch.tensor(requests[index].pending.actions).float().expand(len(seen), -1, -1)
    batch = Batch(
        {name: torch.tensor(np.stack([s.images[name] for s in seen])) for name in seen[0].images},
        torch.tensor(np.stack([s.joints for s in seen])).float(),
        [request.instruction for request in requests],
        plan,
        torch.ones(plan.shape[:2], dtype=torch.bool),
    )
    inputs = before(lerobot_inputs(batch))
    left_over = inputs.pop("action")
    chunks = policy.predict_action_chunk(
        inputs, inference_delay=delay, prev_chunk_left_over=left_over
    )
    return after(chunks.float())[index].numpy()


def assert_as_in_lerobot(ours, loaded):
    ours.model.model.sample_noise = loaded[0].model.sample_noise = same_noise
    requests = [asked(ours, 0, 5, 0.1), asked(ours, 1), asked(ours, 2, 3, 0.01)]
    found = actions(ours, *requests)
    plain = actions(ours, *(replace(request, pending=None) for request in requests))
    for index, delay in ((0, 2), (2, 1)):
        wanted = lerobot_guided(loaded, requests, index, delay)
        np.testing.assert_allclose(found[index], wanted, atol=2e-5, rtol=0)
        assert abs(found[index] - plain[index]).max() > 0.1
    assert np.array_equal(found[1], plain[1])


@pytest.fixture(scope="module")
def smolvla(checkpoint):
    return adapted(checkpoint("smolvla"))


@pytest.mark.parametrize("kind", STEPS)
def test_each_chunk_of_a_mixed_batch_is_lerobots(kind, checkpoint, tmp_path, monkeypatch):
    from lerobot.configs import RTCAttentionSchedule
    from lerobot.policies.rtc.configuration_rtc import RTCConfig

    if kind == "smolvla":
        folder = checkpoint(kind)
    else:
        shrink_pi0(kind, monkeypatch)
        scaling = dict.fromkeys(("STATE", "ACTION"), "MEAN_STD") | {"VISUAL": "IDENTITY"}
        folder = save_checkpoint(tmp_path, kind, normalization_mapping=scaling)
    ours, loaded = adapted(folder), in_lerobot(folder, in_float32=kind == "smolvla")
    loaded[0].config.rtc_config = RTCConfig(True, RTCAttentionSchedule.EXP, STEPS[kind], 6)
    loaded[0].init_rtc_processor()
    files = {key: value for key, value in ours.tensors()[0].items() if key.startswith("files/")}
    assert_as_in_lerobot(ours, loaded)
    assert files and all(ours.tensors()[0][key].equal(value) for key, value in files.items())


def test_a_checkpoints_own_settings_are_followed(checkpoint):
    from lerobot.policies.rtc.configuration_rtc import RTCConfig

    folder = checkpoint("smolvla", rtc_config=RTCConfig(execution_horizon=4))
    assert_as_in_lerobot(adapted(folder), in_lerobot(folder, in_float32=True))
    off = adapted(folder, config={"rtc_config": {"enabled": False}})
    assert np.array_equal(actions(off, asked(off, 0, 5, 0.1)), actions(off, asked(off)))


@pytest.mark.parametrize("form", ["plain", "other units", "relative", "aloha"])
def test_the_rows_that_will_run_anyway_follow_the_old_plan(form, checkpoint):
    ten = {"config": {"num_steps": 10}}
    if form == "other units":
        order, units = [JOINTS[-1], *JOINTS[:-1]], ["percent", *["deg"] * 5]
        ours = adapted(checkpoint("smolvla", scale=57.0), joints=order, units=units, **ten)
    elif form == "relative":
        ours = adapted(checkpoint("smolvla", scale=None), relative_actions=True, **ten)
        joints = torch.linspace(-1, 1, 48).view(8, 6)
        ours.fit_normalization(joints, joints[:, None] + torch.linspace(-1, 1, 6)[:, None])
    elif form == "aloha":
        folder = checkpoint("smolvla", joints=14, adapt_to_pi_aloha=True)
        ours = adapted(folder, tuple("abcdefghijklmn"), **ten)
    else:
        ours = adapted(checkpoint("smolvla"), **ten)
    request = asked(ours, 0, 5, 3 * PERIOD)
    guided, plain = (
        abs(actions(ours, each)[0, :3] - request.pending.actions[:3]).max()
        for each in (request, replace(request, delay_s=0.0))
    )
    assert guided < 0.02 * plain


def test_a_plan_with_other_times_is_read_at_the_new_chunks(smolvla):
    request = asked(smolvla, 0, 2, 0.1)
    first, second = request.pending.actions
    # It starts after the observation, and its last row is held until 0.22 s.
    slow = Chunk(np.stack([first, second]), NOW + 0.02, 0.1)
    shares = np.array([0, 0.3, 0.8, 1, 1])[:, None]
    aligned = Chunk(first + shares * (second - first), NOW, PERIOD)
    found, wanted = (actions(smolvla, replace(request, pending=each)) for each in (slow, aligned))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_plan_and_a_delay_may_outlast_the_chunk(smolvla):
    long, exact = asked(smolvla, 0, 40, np.inf), asked(smolvla, 0, 6, 6 * PERIOD)
    assert np.array_equal(actions(smolvla, long), actions(smolvla, exact))


def test_with_no_delay_or_no_usable_plan_nothing_changes(smolvla):
    request, wanted = asked(smolvla, 0, 5, 0.1), actions(smolvla, asked(smolvla))
    plan = request.pending
    assert not np.allclose(actions(smolvla, request), wanted)
    for changes in (
        {"delay_s": 0.0},
        {"pending": None},
        {"pending": replace(plan, start=NOW - 1)},
        {"pending": replace(plan, actions=plan.actions[:0], start=NOW + 1)},
        {"pending": replace(plan, actions=plan.actions * np.nan)},
    ):
        assert np.array_equal(actions(smolvla, replace(request, **changes)), wanted), changes


def test_a_policy_that_is_no_flow_is_not_guided(checkpoint):
    ours = adapted(checkpoint("act"))
    assert np.array_equal(actions(ours, asked(ours, 0, 5, 0.1)), actions(ours, asked(ours)))
