"""ONNX exports against the torch policies that they come from."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from lerobot_support import learn, policy_of
from robot_cl import config, workflows
from robot_cl.core import Camera, Chunk, InputError, Observation, Request
from robot_cl.core.conformance import check_policy
from robot_cl.workspace.versions import VersionStore
from robot_cl_policies import SmallPolicy, antialias, images, onnx_export, onnx_folder
from robot_cl_policies.onnx_folder import MANIFEST, MODEL
from robot_cl_policies.onnx_policy import OnnxPolicy
from support import flip_bit, make_spec

pytestmark = pytest.mark.slow

INSTRUCTIONS = ("put the red cube on the yellow pad", "stop", "绿色")


def requests_for(spec, count, zoom=1.0):
    rng, requests = np.random.default_rng(count), []
    for number in range(count):
        seen = {
            c.name: rng.integers(0, 256, (int(zoom * c.height), int(zoom * c.width), 3), np.uint8)
            for c in spec.cameras
        }
        observation = Observation(number + 0.5, rng.uniform(-1, 1, len(spec.joints)), seen, {})
        request = Request(observation, INSTRUCTIONS[number], f"robot{number}", "episode", 9)
        if number:
            before = replace(observation, time=number + 0.4, joints=observation.joints - 0.05)
            request = replace(request, past=[before])
        requests.append(request)
    return requests


def assert_alike(policy, exported, version):
    check_policy(exported)
    assert (exported.spec, exported.version) == (policy.spec, version)
    for count, zoom in ((1, 1), (3, 1), (1, 2.5), (3, 2.5)):
        requests = requests_for(policy.spec, count, zoom)
        for found, wanted in zip(exported.infer(requests), policy.infer(requests), strict=True):
            np.testing.assert_allclose(found.actions, wanted.actions, atol=1e-5, rtol=0)
            assert replace(found, actions=0) == replace(wanted, actions=0, version=version)


@pytest.fixture(scope="module")
def _exported(_recorded, tmp_path_factory):
    return workflows.export("onnx", tmp_path_factory.mktemp("onnx"), workspace=_recorded)


@pytest.fixture
def folder(_exported, tmp_path):
    """The current version, of the default policy, exported."""
    return shutil.copytree(_exported.to, tmp_path / "exported")


def test_the_current_version_is_exported_and_acts_alike(_exported, folder, workspace):
    assert _exported.version == "v1" and _exported.difference < 1e-5
    assert sorted(path.name for path in folder.iterdir()) == [MODEL, MANIFEST]
    assert not any(b"robot_cl" in path.read_bytes() for path in folder.iterdir())
    exported = config.compose((), onnx=None)["onnx"](folder, "cpu")
    assert_alike(policy_of(VersionStore(workspace).get(), workspace), exported, "v1")
    assert exported.infer([]) == []


def test_crops_and_cameras_of_other_shapes_are_kept(tmp_path):
    torch.manual_seed(0)
    spec = replace(make_spec(), cameras=(Camera("/top/raw", 48, 64), Camera("side", 90, 160)))
    policy = SmallPolicy(spec, crop=0.7, image_size=40, dropout=0.5, joint_noise=1).eval()
    policy.export_onnx(tmp_path, "cropped")
    assert_alike(policy, OnnxPolicy(tmp_path), "cropped")


def test_a_late_chunk_is_guided_as_in_torch(folder, workspace):
    policy, exported = policy_of(VersionStore(workspace).get(), workspace), OnnxPolicy(folder)
    [request] = requests_for(policy.spec, 1)
    plan = Chunk(np.full((5, 6), 0.25), request.observation.time, 0.1)
    late = [replace(request, pending=plan, delay_s=0.2)]
    [found], [wanted] = exported.infer(late), policy.infer(late)
    np.testing.assert_allclose(found.actions, wanted.actions, atol=1e-5, rtol=0)
    np.testing.assert_allclose(found.actions[:2], 0.25, atol=1e-5)


def test_a_folder_of_format_1_still_runs(tmp_path):
    policy = SmallPolicy(make_spec()).eval()
    policy.export_onnx(tmp_path, "old")
    fields = json.loads((tmp_path / MANIFEST).read_text()) | {"format_version": 1}
    del fields["history"], fields["samples"], fields["checksum"]
    fields["checksum"] = onnx_folder._checksum(fields)
    (tmp_path / MANIFEST).write_text(json.dumps(fields))
    assert_alike(policy, OnnxPolicy(tmp_path), "old")


def test_act_keeps_its_order_units_offsets_and_normalization(checkpoint, workspace, tmp_path):
    source = shutil.copytree(checkpoint("act", cameras=("a", "b"), scale=57.0), tmp_path / "act")
    for name, kind in (("pre", "relative"), ("post", "absolute")):
        path = source / f"policy_{name}processor.json"
        pipeline = json.loads(path.read_text())
        step = {"registry_name": f"{kind}_actions_processor", "config": {"enabled": True}}
        pipeline["steps"].insert(1, step)
        path.write_text(json.dumps(pipeline))
    names = VersionStore(workspace).get().spec.joint_names
    wiring = [
        "policy.cameras={a:wrist,b:front}",
        f"policy.joints=[{','.join(np.roll(names, 1))}]",
        "policy.units=[percent,deg,deg,deg,deg,deg]",
    ]
    version = learn(workspace, "red_to_yellow", *wiring, checkpoint=source, steps=0)
    done = workflows.export("onnx", tmp_path / "out", version=version.name, workspace=workspace)
    policy = policy_of(version, workspace)
    assert policy._processors.is_relative
    assert_alike(policy, OnnxPolicy(done.to), version.name)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((480, 640), (64, 64)),
        ((720, 1280), (126, 224)),
        ((45, 33), (64, 64)),
        ((64, 100), (64, 64)),
        ((97, 64), (96, 64)),
    ],
)
def test_resizing_gives_torchs_pixels(before, after):
    image = np.random.default_rng(0).integers(0, 256, (*before, 3), np.uint8)
    image[: len(image) // 3] = 255
    assert np.array_equal(antialias.resized(image, after), images.resized(image[None], after)[0])


def test_it_runs_without_torch_and_rests_between_requests(folder):
    code = """if True:
        import sys, time
        sys.modules.update(dict.fromkeys(["torch", "lerobot", "zarr", "onnx", "scipy"]))
        from robot_cl import config
        from robot_cl.core.conformance import _request, check_policy
        policy = config.compose((), onnx=None)["onnx"](sys.argv[1], "auto")
        check_policy(policy)
        spent = 0
        for _ in range(5):
            policy.infer([_request(policy.spec, "robot", 0.0)] * 8)
            start = time.process_time()
            time.sleep(0.02)
            spent += time.process_time() - start
        print(spent)
    """
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", code, folder], env=threads, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert float(done.stdout) < 0.005


def edit(folder, **changes):
    path = folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite(folder, model=None, **changes):
    """Writes a folder whose checksums are right."""
    manifest, own = onnx_folder.read(folder)
    onnx_folder.write(folder, replace(manifest, **changes), model or own)


def move_weights_out(folder):
    import onnx

    path = folder / "split.onnx"
    onnx.save(onnx.load(folder / MODEL), path, save_as_external_data=True)
    rewrite(folder, path.read_bytes())


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "is not a folder with policy.json"),
        (lambda folder: (folder / MODEL).unlink(), "model.onnx is missing"),
        (lambda folder: (folder / MANIFEST).unlink(), "policy.json is missing"),
        (lambda folder: (folder / MANIFEST).write_text("{"), "policy.json is unreadable"),
        (lambda folder: (folder / MANIFEST).write_text("[]"), "policy.json is unreadable"),
        (lambda folder: flip_bit(folder / MODEL, 100_000), "model.onnx fails its checksum"),
        (lambda folder: edit(folder, crop=0.5), "policy.json fails its checksum"),
        (lambda folder: edit(folder, format_version=3), "A newer robot-cl wrote"),
        (lambda folder: rewrite(folder, sizes=[]), "does not describe a policy"),
        (lambda folder: rewrite(folder, horizon=1), "gives other actions"),
        (lambda folder: rewrite(folder, b"no model"), "cannot run .*model.onnx"),
        (move_weights_out, "keeps external data"),
    ],
)
def test_a_bad_folder_is_explained(harm, message, folder):
    harm(folder)
    with pytest.raises(InputError, match=message):
        OnnxPolicy(folder)


def test_a_device_that_is_not_there_is_explained(folder, monkeypatch):
    with pytest.raises(InputError, match="device must be auto, cpu, cuda"):
        OnnxPolicy(folder, "mps")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="Install onnxruntime-gpu"):
        OnnxPolicy(folder, "cuda:1")


def test_missing_packages_are_named(folder, workspace, tmp_path, monkeypatch):
    for name in ("onnxscript", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r"needs onnxscript, onnxruntime: pip install"):
        workflows.export("onnx", tmp_path / "out", workspace=workspace)
    with pytest.raises(InputError, match=r"needs onnxruntime.*robot-cl\[onnx\]"):
        OnnxPolicy(folder)


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_an_export_that_acts_otherwise_is_not_published(error, folder, workspace, monkeypatch):
    act = SmallPolicy._act
    monkeypatch.setattr(onnx_export, "_traced", lambda *_: (folder / MODEL).read_bytes())
    monkeypatch.setattr(SmallPolicy, "_act", lambda *inputs: act(*inputs) + error)
    with pytest.raises(InputError, match="the actions of v1 differ from its own"):
        workflows.export("onnx", folder.parent / "new/out", workspace=workspace)
    assert not list((folder.parent / "new").iterdir())


def test_other_policies_and_other_keys_are_refused(checkpoint, workspace, tmp_path, monkeypatch):
    out = tmp_path / "out"
    version = learn(workspace, checkpoint=checkpoint("smolvla"), steps=0)
    with pytest.raises(InputError, match=r"is a smolvla policy.*policy=flow or act"):
        workflows.export("onnx", out, version=version.name, workspace=workspace)
    with pytest.raises(InputError, match="no other key"):
        workflows.export("onnx", out, task="red_to_yellow", workspace=workspace)
    monkeypatch.delattr(SmallPolicy, "export_onnx")  # As a user's own policy.
    with pytest.raises(InputError, match="only our own and ACT"):
        workflows.export("onnx", out, workspace=workspace)
    assert not out.exists()
