"""Continual fine-tuning of a large policy: what trains, what is shared, and what is cached."""

import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from lerobot_support import NEW, OLD, learn, policy_of, some_batch
from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.learn import hardware, trainer
from robot_cl.sync.steps import Transferred
from robot_cl.workspace.versions import VersionStore
from support import flip_bit

pytestmark = pytest.mark.slow

VIEWS = ["train.augment.shift=0.1", "train.augment.light=0.3", "train.augment.views=3"]


@pytest.fixture
def fresh(workspace):
    shutil.rmtree(workspace / "versions")
    shutil.rmtree(workspace / "cache")
    return workspace


@pytest.fixture
def first(fresh, checkpoint):
    version = learn(fresh, OLD, checkpoint=checkpoint("smolvla"))
    workflows.promote(version.name, workspace=fresh)
    return version


@pytest.fixture
def encoded(monkeypatch):
    """Lists the stage of every sample that goes through a frozen one."""
    from robot_cl_policies import LeRobotPolicy

    seen, encode = [], LeRobotPolicy.encode

    def counting(self, stage, batch):
        seen.extend([stage] * len(batch.joints))
        return encode(self, stage, batch)

    monkeypatch.setattr(LeRobotPolicy, "encode", counting)
    return seen


def weights(version, workspace):
    return policy_of(version, workspace).model.state_dict()


def assert_alike(workspace, *versions, atol=1e-6):
    files = (safetensors.torch.load(VersionStore(workspace).weights(v.name)) for v in versions)
    torch.testing.assert_close(*files, atol=atol, rtol=0)


def inodes(workspace, version):
    return {path.stat().st_ino for path in VersionStore(workspace).frozen_files(version.name)}


@pytest.mark.parametrize(
    ("tune", "changing", "staying"),
    [
        ("expert", ["lm_expert.layers.0.mlp", "state_proj"], [".vlm."]),
        ("lora", ["lm_expert.layers.0.self_attn.q_proj"], [".vlm.", ".mlp.", ".bias"]),
        ("full", ["vision_model", "text_model.layers.0", "lm_expert"], []),
    ],
)
def test_each_tuning_changes_only_its_weights(tune, changing, staying, first, fresh):
    second = learn(fresh, tune=tune)
    before, after = weights(first, fresh), weights(second, fresh)
    assert before.keys() == after.keys() and list(second.config["frames"]) == [NEW, OLD]
    changed = [key for key in before if not before[key].equal(after[key])]
    assert all(any(part in key for key in changed) for part in changing)
    assert not [key for key in changed for part in staying if part in key]
    assert (inodes(fresh, first) <= inodes(fresh, second)) == (tune != "full")


@pytest.mark.parametrize("kind", ["act", "diffusion"])
def test_lora_adapts_policies_for_which_lerobot_names_no_targets(kind, checkpoint, fresh):
    untouched = learn(fresh, checkpoint=checkpoint(kind), steps=0)
    before, after = (
        weights(untouched, fresh),
        weights(learn(fresh, OLD, parent="v1", tune="lora"), fresh),
    )
    changed = [key for key in before if not before[key].equal(after[key])]
    assert changed and not [key for key in changed if ".backbone." in key]


def test_frozen_weights_stay_shared_and_checked_when_copied(first, fresh, tmp_path):
    second, remote = learn(fresh), tmp_path / "remote"
    store = VersionStore(fresh)
    assert len(store.weights(second.name)) < store.size(second.name) / 10
    assert isinstance(workflows.push(str(remote), workspace=fresh), Transferred)
    assert inodes(remote, first) == inodes(remote, second) != inodes(fresh, first)
    shutil.rmtree(fresh / "versions/v1")
    assert weights(second, fresh).keys() == weights(second, remote).keys()
    flip_bit(store.frozen_files("v2")[0], -1)
    with pytest.raises(InputError, match="v2 is damaged"):
        workflows.eval(version="v2", workspace=fresh)


def test_the_gate_judges_a_fine_tune(first, fresh):
    version = learn(fresh, NEW, "gate.round_pairs=1", "gate.max_pairs=1", gate=True)
    record = VersionStore(fresh).gate_record(version.name)
    assert record["compared_with"] == "v1" and [t["evidence"] for t in record["tasks"]] == 2 * [
        "rollouts"
    ]


def test_a_vla_practises_and_learns_from_what_it_did(first, fresh):
    credulous = ["steps=2", "least_margin=-1", "least_value_order=-1", "sure=0.001"]
    overrides = [f"judging.{word}" for word in credulous]
    overrides += [
        "practice.labelled=0",
        "practice.rollouts=1",
        "train.steps=6",
        "train.batch_size=4",
    ]
    done = workflows.practice(episodes=2, gate=False, workspace=fresh, overrides=overrides)
    store = VersionStore(fresh)
    last = store.get(done.version)
    assert len(done.episodes) == 2 and {row.id for row in done.episodes} <= set(last.episodes)
    assert store.weights(last.name) != store.weights("v1") and last.frozen == first.frozen


@pytest.mark.parametrize("views", [[], VIEWS])
def test_the_cache_changes_nothing_whatever_fits(views, first, fresh, encoded, caplog):
    def trained(name, budget_gb):
        shutil.rmtree(fresh / "cache")
        encoded.clear()
        return learn(fresh, NEW, *views, f"train.cache_gb={budget_gb}", name=name)

    whole = trained("whole", 1)
    size = sum(path.stat().st_size for path in (fresh / "cache").glob("[!.]*"))
    assert encoded[-1] == "keys"
    assert_alike(fresh, whole, trained("vision", size / 3e9))
    assert encoded[-1] == "vision" and "do not fit" not in caplog.text
    assert_alike(fresh, whole, trained("part", size / 16e9))
    assert "do not fit in the cache" in caplog.text
    assert 0 < sum(path.stat().st_size for path in (fresh / "cache").glob("[!.]*")) <= size / 16
    if not views:
        assert_alike(fresh, whole, trained("none", 0))
    assert not workflows.check(workspace=fresh).problems


def test_old_tasks_are_not_encoded_again_and_nothing_stale_is_used(first, fresh, encoded):
    def frames_encoded(*overrides, **settings):
        encoded.clear()
        version = learn(fresh, NEW, *overrides, **settings)
        return encoded.count("vision") - 1, version  # One sample shows the size of all.

    count, bounded = frames_encoded(memory=5)
    assert count == 12 and bounded.config["frames"] == {NEW: 12, OLD: 5, f"{OLD} (distilled)": 12}
    assert frames_encoded(tune="lora")[0] == 0
    assert frames_encoded(*VIEWS)[0] == 3 * 24
    assert frames_encoded("train.precision=bf16")[0] == 24
    workflows.episodes(NEW, set_instruction="other words", workspace=fresh)
    assert frames_encoded()[0] == 0 and encoded.count("keys") == 12 + 2
    _, changed = frames_encoded(tune="full")
    assert frames_encoded(parent=changed.name)[0] == 24


def test_an_old_tasks_files_give_way_to_the_new_task(checkpoint, fresh, caplog):
    many = "train.max_frames=100"
    first = learn(fresh, OLD, many, checkpoint=checkpoint("smolvla"))
    size = sum(path.stat().st_size for path in (fresh / "cache").glob("[!.]*"))
    bounded = "method.keeper.share=0.1", "method.distil=0", f"train.cache_gb={1.3 * size / 1e9}"
    learn(fresh, NEW, many, *bounded, parent=first.name)
    assert "do not fit" not in caplog.text


def test_starting_again_goes_back_to_the_checkpoint(first, fresh):
    assert learn(fresh, method="multitask").settings == first.settings


def test_cached_views_differ_from_the_plain_frames(first, fresh):
    with pytest.raises(AssertionError):
        assert_alike(fresh, learn(fresh), learn(fresh, NEW, *VIEWS[:2]))


@pytest.mark.parametrize("settings", [["train.tune=lora"], ["train.precision=fp16"]])
def test_an_interrupted_fine_tune_resumes_to_the_same_weights(
    settings, first, fresh, monkeypatch, caplog
):
    caplog.set_level("INFO", "robot_cl")
    step = trainer.Trainer.step

    def failing(self, number):
        if number == 7:
            raise KeyboardInterrupt
        return step(self, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", failing)
        learn(fresh, NEW, *settings, "train.checkpoint_s=0", steps=12)
    [saved] = fresh.glob("training/*.safetensors")
    assert saved.stat().st_size < VersionStore(fresh).size("v1") / 2
    resumed, unbroken = (learn(fresh, NEW, *settings, steps=12, name=name) for name in (None, "b"))
    assert_alike(fresh, resumed, unbroken, atol=0)
    assert f"Resuming {NEW} from step 7." in caplog.text
    assert VersionStore(fresh).weights(resumed.name) != VersionStore(fresh).weights("v1")


def test_two_processes_equal_one_that_accumulates(first, fresh):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
    ]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}", "-m", "robot_cl"]
    words = ["learn", f"task={NEW}", "steps=4", "gate=false", "workers=1", "device=cpu", "name=two"]
    words += ["train.batch_size=4", "train.max_frames=12", "train.precision=fp32"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    done = subprocess.run(
        [*launch, *words, f"workspace={fresh}"],
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and done.stdout.count("two is kept") == 1, done.stderr
    two = VersionStore(fresh).get("two")
    assert_alike(fresh, two, learn(fresh, NEW, "train.accumulate=2", steps=4), atol=1e-7)
    with pytest.raises(AssertionError):
        assert_alike(fresh, two, first, atol=1e-7)


def test_accumulation_equals_one_large_batch(workspace):
    adam = "method.update.optimizer=adamw", "train.batch_size=16"
    # Each part draws its own noise, so the policy must have none.
    start = learn(workspace, "red_to_yellow", policy="small", parent="none", steps=5)
    workflows.promote(start.name, workspace=workspace)
    whole = learn(workspace, NEW, *adam, steps=3)
    assert_alike(
        workspace,
        whole,
        learn(workspace, NEW, *adam, "train.accumulate=3", steps=3, name="b"),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("device", "native", "expected"),
    [
        ("cuda", True, "bf16"),
        ("cuda", False, "fp16"),
        ("cpu", True, "bf16"),
        ("cpu", False, "fp32"),
        ("mps", True, "fp32"),
    ],
)
def test_precision_follows_the_device(device, native, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: native)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert hardware.best_precision(torch.device(device)) == expected


def test_running_out_of_memory_names_the_setting(workspace, monkeypatch):
    monkeypatch.setattr("robot_cl_policies.SmallPolicy.loss", lambda *_: torch.empty(1 << 60))
    with pytest.raises(InputError, match=r"ran out of memory. Set train.accumulate=4"):
        learn(workspace, NEW, "train.accumulate=2")


def test_distilling_keeps_what_a_checkpoint_does_for_its_own_task(checkpoint, fresh, caplog):
    workflows.episodes(OLD, set_retired=True, workspace=fresh)
    common = {"checkpoint": checkpoint("smolvla"), "known": [OLD], "steps": 150}
    quick = "method.update.learning_rate=0.01", "train.batch_size=16", "train.max_frames=60"
    kept = learn(fresh, NEW, *quick, **common)
    lost = learn(fresh, NEW, *quick, method="sequential", **common)
    original = VersionStore(fresh).get(kept.parent)
    assert (original.method, list(original.tasks), lost.parent) == ("checkpoint", [OLD], "v1")
    assert (
        kept.config["distilled"] == {OLD: "v1"} and "robot-cl run task=red_to_yellow" in caplog.text
    )

    def told_the_old_task(version):
        policy = policy_of(version, fresh)
        batch = some_batch(policy, fresh)
        batch.instructions[:] = 4 * [original.tasks[OLD]]
        return np.mean([policy.predict(batch, seed) for seed in range(20)], axis=0)

    wanted = told_the_old_task(original)
    errors = [np.abs(told_the_old_task(version) - wanted).mean() for version in (kept, lost)]
    assert errors[0] < errors[1] / 2


def test_a_checkpoints_own_rollouts_are_what_it_is_distilled_on(checkpoint, fresh, caplog):
    workflows.episodes(OLD, set_retired=True, workspace=fresh)
    blind = learn(fresh, checkpoint=checkpoint("act"), known=OLD)
    assert not blind.config["distilled"] and "is not replayed" in caplog.text
    [rollout] = workflows.run(OLD, version="v1", workspace=fresh).episodes
    later = learn(fresh, parent=blind.name)
    assert later.config["distilled"] == {OLD: "v1"} and rollout.id in later.episodes
