"""The adapter against LeRobot's own loading, loss and actions."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from lerobot_support import (
    BACKBONE,
    CPU,
    NEW,
    OLD,
    RESNET,
    SMALL,
    downloaded,
    in_lerobot,
    learn,
    lerobot_actions,
    lerobot_inputs,
    policy_of,
    save_checkpoint,
    shrink_pi0,
    some_batch,
    view_for,
)
from robot_cl import config, workflows
from robot_cl.core import ActionSpec, Dimension, InputError, Observation, Request
from robot_cl.learn.trainable import check_trainable
from robot_cl.workspace.versions import VersionStore
from robot_cl_policies import LeRobotPolicy
from support import contents, make_spec, make_steps, store_episode, stored

pytestmark = pytest.mark.slow

KINDS = ["smolvla", "act", "diffusion"]


def adapted(workspace, folder, **settings):
    part = config.registered("policy", "lerobot")
    spec = stored(workspace)[0].spec
    return part.call(spec, **part.settings | {"checkpoint": str(folder)} | settings).train(False)


def gradients(loss, model):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def assert_same_step(ours, loss, stock, inputs, seed):
    torch.manual_seed(seed)
    wanted, _ = stock.forward(inputs)
    assert loss.mean().item() == pytest.approx(wanted.item(), rel=1e-5)
    found, wanted = gradients(loss.mean(), ours.model), gradients(wanted, stock)
    found, wanted = ({k: v for k, v in each.items() if v.any()} for each in (found, wanted))
    assert found.keys() == wanted.keys() and len(found) > 10
    found, wanted = (torch.cat([each[key].flatten() for key in found]) for each in (found, wanted))
    assert (found - wanted).norm() <= 1e-5 * wanted.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_it_conforms(kind, checkpoint, workspace):
    check_trainable(adapted(workspace, checkpoint(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradients_are_lerobots(kind, checkpoint, workspace):
    ours = adapted(workspace, checkpoint(kind)).train()
    stock, before, _ = in_lerobot(checkpoint(kind), in_float32=True)
    batch = some_batch(ours, workspace)
    loss = ours.loss(batch, 3)
    assert len(set(loss.tolist())) == 4 and not batch.valid.all()
    assert_same_step(ours, loss, stock.train(), before(lerobot_inputs(batch)), 3)
    assert ours.outputs(batch, 3).requires_grad


@pytest.mark.parametrize(
    ("kind", "settings", "stages"),
    [
        ("smolvla", {}, ["keys", "vision"]),
        (
            "smolvla",
            {
                "train_state_proj": False,
                "num_vlm_layers": 4,
                "num_expert_layers": 2,
                "self_attn_every_n_layers": 4,
            },
            ["prefix", "keys", "vision"],
        ),
        (
            "smolvla",
            {
                "add_image_special_tokens": True,
                "pad_language_to": "max_length",
                "attention_mode": "self_attn",
            },
            ["keys", "vision"],
        ),
        (
            "smolvla",
            {"self_attn_every_n_layers": 0, "prefix_length": 40, "empty_cameras": 1},
            ["keys", "vision"],
        ),
        ("act", {}, ["maps"]),
    ],
)
def test_every_cached_stage_gives_lerobots_step(kind, settings, stages, checkpoint, workspace):
    folder = checkpoint(kind, **settings)
    ours, (stock, before, _) = adapted(workspace, folder), in_lerobot(folder, in_float32=True)
    if kind == "act":
        stock.model.backbone.requires_grad_(False)
    batch = some_batch(ours, workspace)
    with ours.tuning("expert", lora_rank=1, draws=1, checkpointing=False):
        assert list(ours.frozen_stages()) == stages
        for stage in stages:
            cached = replace(batch, images={}, encoding=ours.encode(stage, batch))
            assert_same_step(ours, ours.loss(cached, 3), stock, before(lerobot_inputs(batch)), 3)


def test_draws_that_share_a_prefix_equal_repeated_samples(checkpoint, workspace):
    ours = adapted(workspace, checkpoint("smolvla"))
    stock, before, _ = in_lerobot(checkpoint("smolvla"), in_float32=True)
    batch = some_batch(ours, workspace)
    inputs = before(lerobot_inputs(batch))
    thrice = {k: v.repeat_interleave(3, 0) for k, v in inputs.items() if torch.is_tensor(v)}
    with ours.tuning(None, lora_rank=1, draws=3, checkpointing=False):
        assert_same_step(ours, ours.loss(batch, 3), stock, thrice, 3)


@pytest.mark.parametrize("kind", KINDS)
def test_checkpointing_saves_activations_and_changes_no_gradient(kind, checkpoint, workspace):
    ours, kept, found = adapted(workspace, checkpoint(kind)), [], []
    for checkpointing in (False, True):
        saved = []
        with ours.tuning("full", lora_rank=1, draws=1, checkpointing=checkpointing):
            with torch.autograd.graph.saved_tensors_hooks(
                lambda t, s=saved: s.append(t) or t, lambda t: t
            ):
                loss = ours.loss(some_batch(ours, workspace), 3).mean()
            found.append(gradients(loss, ours.model))
        kept.append(len(saved))
    assert kept[1] < 0.9 * kept[0]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", KINDS)
def test_zero_steps_on_other_data_change_no_action(kind, checkpoint, workspace, tmp_path):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    version = learn(workspace, checkpoint=source, steps=0)
    shutil.rmtree(source)  # The version is whole without it.
    ours = policy_of(version, workspace)
    batch = some_batch(ours, workspace)
    wanted = lerobot_actions(in_lerobot(checkpoint(kind), in_float32=True), batch)
    torch.testing.assert_close(ours.predict(batch, 7), wanted, atol=1e-5, rtol=0)
    one = view_for(ours, workspace).batch(np.array([3]), CPU)
    wanted = lerobot_actions(in_lerobot(checkpoint(kind), in_float32=True), one)
    torch.testing.assert_close(ours.predict(one, 7), wanted, atol=1e-5, rtol=0)
    assert max(abs(joint["shift"]) for joint in version.drift) > 0.5

    workflows.export("lerobot", tmp_path / "out", version=version.name, workspace=workspace)
    exported, original = (
        lerobot_actions(in_lerobot(f), batch) for f in (tmp_path / "out", checkpoint(kind))
    )
    assert exported.equal(original)


@pytest.mark.parametrize("kind", ["act", "diffusion"])
def test_a_new_policy_trains_runs_and_exports(kind, workspace, tmp_path):
    resnet = safetensors.torch.load_file(downloaded(RESNET) / "model.safetensors")
    shape = [f"+policy.config.{k}={json.dumps(v).replace(' ', '')}" for k, v in SMALL[kind].items()]
    version = learn(workspace, NEW, *shape, policy=kind, method="multitask", tune="expert")
    ours = policy_of(version, workspace)
    assert any(weight.equal(resnet["conv1.weight"]) for weight in ours.parameters())
    assert (
        workflows.eval(NEW, version=version.name, episodes=1, workspace=workspace)
        .tasks[NEW]
        .episodes
        == 1
    )
    workflows.export("lerobot", tmp_path / "out", version=version.name, workspace=workspace)
    batch = some_batch(ours, workspace)
    torch.testing.assert_close(
        ours.predict(batch, 7), lerobot_actions(in_lerobot(tmp_path / "out"), batch)
    )


def test_the_cpu_preset_exports_with_equal_actions(workspace, tmp_path):
    downloaded(BACKBONE)
    shutil.rmtree(workspace / "versions")
    version = learn(workspace, policy="smolvla", device="cpu")
    assert version.policy == "smolvla_cpu"
    done = workflows.export("lerobot", tmp_path / "out", version=version.name, workspace=workspace)
    assert ["vision layers" in done.warnings[0], "offsets" in done.warnings[1]] == [True, True]
    cached = sorted((workspace / "cache").glob("*.*-*"))
    learn(workspace, parent=version.name, steps=1)
    assert sorted((workspace / "cache").glob("*.*-*")) == cached != []
    ours = policy_of(version, workspace)
    batch = some_batch(ours, workspace)
    wanted = lerobot_actions(in_lerobot(tmp_path / "out"), batch)
    torch.testing.assert_close(ours.predict(batch, 7), wanted, atol=1e-5, rtol=0)
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    assert adapted(workspace, moved).predict(batch, 7).equal(ours.predict(batch, 7))


def test_a_checkpoint_on_the_pretrained_backbone_loads(workspace, tmp_path):
    downloaded(BACKBONE)
    folder = save_checkpoint(tmp_path / "saved", "smolvla", vlm_model_name=BACKBONE)
    ours = adapted(workspace, folder)
    batch = some_batch(ours, workspace)
    wanted = lerobot_actions(in_lerobot(folder, in_float32=True), batch)
    torch.testing.assert_close(ours.predict(batch, 7), wanted, atol=1e-4, rtol=0)


def test_a_base_model_takes_the_robots_names_and_statistics(checkpoint, workspace):
    base = checkpoint("smolvla", cameras=("camera1", "camera2", "camera3"), joints=4, scale=None)
    version = learn(workspace, policy="smolvla", checkpoint=base)
    assert list(version.normalization["wiring"]["cameras"].values()) == ["front", "wrist"]
    assert max(abs(joint["shift"]) for joint in version.drift) < 1e-3
    cached = sorted((workspace / "cache").glob("*.*-*"))
    assert learn(workspace, parent=version.name).normalization == version.normalization
    assert sorted((workspace / "cache").glob("*.*-*")) == cached != []


def test_one_mapping_serves_training_inference_and_export(checkpoint, workspace, tmp_path):
    folder = checkpoint("act", cameras=("camera1", "camera2"), scale=57.0)
    names = list(reversed(stored(workspace)[0].spec.joint_names))
    mapping = ["policy.cameras={camera1:wrist,camera2:front}", f"policy.joints=[{','.join(names)}]"]
    version = learn(workspace, NEW, *mapping, "policy.units=deg", checkpoint=folder, steps=0)
    ours = policy_of(version, workspace)
    batch = some_batch(ours, workspace)
    theirs = replace(batch, joints=batch.joints.flip(1).rad2deg())
    wanted = lerobot_actions(in_lerobot(folder), theirs, {"wrist": "camera1", "front": "camera2"})
    torch.testing.assert_close(ours.predict(batch), wanted.flip(2).deg2rad())

    done = workflows.export("lerobot", tmp_path / "out", version=version.name, workspace=workspace)
    assert "gripper (deg), wrist_roll (deg)" in done.warnings[0]
    assert lerobot_actions(in_lerobot(tmp_path / "out"), theirs).equal(wanted)
    assert adapted(workspace, tmp_path / "out").predict(batch).equal(ours.predict(batch))
    assert learn(workspace, OLD, parent=version.name).normalization == version.normalization


def test_a_checkpoints_own_renaming_is_followed(checkpoint, workspace, tmp_path):
    three = checkpoint("smolvla", cameras=("camera1", "camera2", "camera3"))
    path = shutil.copytree(three, tmp_path / "tuned") / "policy_preprocessor.json"
    steps = json.loads(path.read_text())
    steps["steps"][0]["config"]["rename_map"] = {
        "observation.images.wrist": "observation.images.camera1",
        "observation.images.front": "observation.images.camera2",
    }
    path.write_text(json.dumps(steps))
    ours = adapted(workspace, path.parent)
    batch = some_batch(ours, workspace)
    torch.testing.assert_close(
        ours.predict(batch, 7), lerobot_actions(in_lerobot(path.parent, True), batch)
    )
    for given, wanted in (("front", ["wrist", "front"]), (None, ["wrist"])):
        wiring = adapted(workspace, path.parent, cameras={"camera2": given}).normalization()[
            "wiring"
        ]
        assert list(wiring["cameras"].values()) == wanted


@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_the_pi0_family_trains_and_exports_at_a_toy_size(kind, workspace, tmp_path, monkeypatch):
    shrink_pi0(kind, monkeypatch)
    base = save_checkpoint(tmp_path / "base", kind, scale=None)
    first = learn(workspace, OLD, policy=kind, checkpoint=base)
    version = learn(workspace, parent=first.name, tune="full")
    ours = policy_of(version, workspace)
    stored = safetensors.torch.load(VersionStore(workspace).weights(version.name))
    [key] = (key for key in stored if "embed_tokens" in key)
    assert ours.model.state_dict()[key].equal(stored[key])
    workflows.export("lerobot", tmp_path / "out", version=first.name, workspace=workspace)
    batch = some_batch(ours, workspace)
    wanted = lerobot_actions(in_lerobot(tmp_path / "out"), batch)
    torch.testing.assert_close(policy_of(first, workspace).predict(batch, 7), wanted)


def test_policies_that_trust_a_models_code_are_refused(checkpoint, workspace, tmp_path):
    import lerobot.policies

    sources = Path(lerobot.policies.__file__).parent.glob("*/*.py")
    kinds = {path.parent.name for path in sources if "trust_remote_code" in path.read_text()}
    assert "pi0_fast" in kinds
    folder = shutil.copytree(checkpoint("act"), tmp_path / "given")
    for kind in kinds:
        (folder / "config.json").write_text(json.dumps({"type": kind}))
        with pytest.raises(InputError, match="runs code that it finds"):
            learn(workspace, checkpoint=folder)


def test_an_adapter_that_lerobot_saved_is_merged(checkpoint, workspace, tmp_path):
    stock, before, after = in_lerobot(checkpoint("act"))
    stock.config.pretrained_path = checkpoint("act")
    wrapped = stock.wrap_with_peft(
        peft_cli_overrides={"target_modules": ["action_head"], "init_type": False}
    )
    for part in (wrapped, stock.config, before, after):
        part.save_pretrained(tmp_path / "adapter")
    ours = adapted(workspace, tmp_path / "adapter", rate_hz=stored(workspace)[0].spec.rate_hz)
    batch = some_batch(ours, workspace)
    torch.testing.assert_close(ours.predict(batch), lerobot_actions((stock, before, after), batch))
    assert not ours.predict(batch).allclose(adapted(workspace, checkpoint("act")).predict(batch))


def test_diffusion_sees_the_step_before(checkpoint, workspace):
    ours = adapted(workspace, checkpoint("diffusion"))
    images = {name: np.zeros((64, 64, 3), np.uint8) for name in ours.spec.camera_names}

    def actions(*joints):
        *past, now = (Observation(n / 20, np.full(6, x), images, {}) for n, x in enumerate(joints))
        return ours.infer([Request(now, "", "robot", "episode", 0, past=past)])[0].actions

    assert np.array_equal(actions(0.1, 0.2, 0.3), actions(0.1, 0.9, 0.3))
    assert not np.allclose(actions(0.1, 0.2, 0.3), actions(0.9, 0.2, 0.3))


@pytest.mark.parametrize(
    ("settings", "overrides", "message"),
    [
        (
            {"cameras": ("top", "wrist")},
            [],
            r"needs the camera top, but the episodes have: front, wrist.*policy\.cameras",
        ),
        ({"cameras": ("top", "wrist")}, ["policy.cameras={top:frnt}"], "needs the camera frnt"),
        ({}, ["policy.cameras={side:front}"], "Unknown checkpoint camera 'side'"),
        ({}, ["policy.cameras={front:wrist,wrist:wrist}"], "one camera twice"),
        ({"joints": 7}, [], "reads 7 joints, but is given 6"),
        ({"scale": 57.0}, [], r"units are unknown, and are not rad.*policy\.units=deg"),
        ({}, ["policy.units=ticks"], "Unknown unit 'ticks'"),
        ({}, ["policy.relative_actions=true"], "would change what this trained checkpoint does"),
        ({}, ["policy.units=mm"], "cannot be converted"),
        ({}, ["+policy.config.dim_model=64"], "weights do not fit"),
        ({}, ["+policy.config.dim_modle=64"], "Did you mean: dim_model"),
    ],
)
def test_a_misfit_is_explained_before_training(settings, overrides, message, checkpoint, workspace):
    before = contents(workspace / "versions")
    with pytest.raises(InputError, match=message):
        learn(workspace, NEW, *overrides, checkpoint=checkpoint("act", **settings))
    assert contents(workspace / "versions") == before
    assert not list(workspace.glob("training/*.safetensors"))


def test_episodes_in_unknown_units_are_refused(tmp_path):
    spec = make_spec(unit="unknown")
    store_episode(tmp_path, spec, make_steps(spec, 5))
    with pytest.raises(InputError, match=r"units of a, b are unknown.*units=deg"):
        learn(tmp_path, "task", policy="act")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_checkpoint_never_runs_code(checkpoint, workspace, tmp_path):
    folder, trap = shutil.copytree(checkpoint("act"), tmp_path / "given"), tmp_path / "sprung"
    steps = {"steps": [{"class": "os.mkdir", "config": {"path": str(trap)}}]}
    (folder / "policy_preprocessor.json").write_text(json.dumps(steps))
    with pytest.raises(InputError, match=r"names code to run \(os.mkdir\)"):
        learn(workspace, checkpoint=folder)
    torch.save(Trap(trap), folder / "model.safetensors")
    with pytest.raises(InputError, match="not a whole safetensors file"):
        learn(workspace, checkpoint=folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    for source in (folder, folder / "pytorch_model.bin"):
        with pytest.raises(InputError, match=r"is a pickle.*save_pretrained"):
            learn(workspace, checkpoint=source)
    assert not trap.exists()


@pytest.fixture
def emulated_hub(checkpoint, tmp_path, monkeypatch):
    """Serves me/act, gates me/gated and the pi0 family, and has nothing else."""
    import http.server
    import threading

    from huggingface_hub import constants

    folder, commit = checkpoint("act"), "a" * 40

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 200, {"X-Repo-Commit": commit}, b""
            if "me/act" not in self.path:
                gated = "me/gated" in self.path or "lerobot/pi0" in self.path
                status, headers = (
                    (403, {"X-Error-Code": "GatedRepo"})
                    if gated
                    else (401, {"X-Error-Code": "RepoNotFound"})
                )
            elif "/tree/" in self.path:
                listed = [
                    {"type": "file", "path": p.name, "size": p.stat().st_size, "oid": p.name}
                    for p in folder.iterdir()
                ]
                body = json.dumps(listed).encode()
            elif self.path.startswith("/api/"):
                siblings = [{"rfilename": path.name} for path in folder.iterdir()]
                body = json.dumps({"id": "me/act", "sha": commit, "siblings": siblings}).encode()
            else:
                headers["ETag"] = name = self.path.rpartition("/")[2]
                body = (folder / name).read_bytes()
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield
        server.shutdown()


def test_hub_ids(emulated_hub, workspace):
    assert learn(workspace, checkpoint="me/act", steps=0).settings["checkpoint"] == "me/act"
    with pytest.raises(InputError, match=r"me/gated is gated.*hf auth login"):
        learn(workspace, checkpoint="me/gated")
    with pytest.raises(InputError, match="me/missing is no folder here, and no model on the"):
        learn(workspace, checkpoint="me/missing")
    for name in ("pi0", "pi05"):
        with pytest.raises(InputError, match=f"lerobot/{name}_base is gated"):
            learn(workspace, policy=name, method="multitask")
    assert VersionStore(workspace).names() == ["v1", "v2"]


def test_the_small_policy_has_no_lerobot_form(workspace, tmp_path):
    with pytest.raises(InputError, match="which LeRobot does not have"):
        workflows.export("lerobot", tmp_path / "out", version="current", workspace=workspace)
    with pytest.raises(InputError, match="are for LeRobot's policies"):
        learn(workspace, tune="lora")


def test_a_checkpoints_rate_must_be_known_and_be_the_episodes(workspace, checkpoint):
    with pytest.raises(InputError, match="acts at 30 Hz, but the episodes are at 10"):
        learn(workspace, checkpoint=checkpoint("act", fps=30), steps=0)
    unknown = checkpoint("act", fps=None)
    with pytest.raises(InputError, match=r"policy\.rate_hz=30"):
        learn(workspace, checkpoint=unknown, steps=0)
    assert learn(workspace, NEW, "policy.rate_hz=10", checkpoint=unknown, steps=0).name == "v2"


def test_degrees_are_not_taken_for_lerobots_normalised_range(workspace, checkpoint):
    own = VersionStore(workspace).get().spec
    joints = tuple(Dimension(name, "normalized", -100, 100) for name in own.joint_names)
    spec, folder = replace(own, joints=joints, action=ActionSpec(joints)), str(checkpoint("act"))
    with pytest.raises(InputError, match=r"confirm that with policy\.units=\[normalized,"):
        LeRobotPolicy(spec, checkpoint=folder)
    with pytest.raises(InputError, match="in deg, and the episodes in normalized"):
        LeRobotPolicy(spec, checkpoint=folder, units="deg")
    assert LeRobotPolicy(spec, checkpoint=folder, units="normalized").spec == spec
