"""Training and inference on a CUDA GPU. Without one, all of these are skipped."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from lerobot_support import NEW, OLD, learn, policy_of, some_batch
from robot_cl import workflows
from robot_cl.core import Actor, Chunk
from robot_cl.learn import trainer
from robot_cl.workspace.versions import Version, VersionStore
from serving import ask, client, command, request_for, until
from support import stored

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]

Checkpoint = Callable[..., Path]


def trained_weights(version: Version, workspace: Path) -> dict[str, torch.Tensor]:
    return safetensors.torch.load(VersionStore(workspace).weights(version.name))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("kind", ["smolvla", "act"])
def test_two_tasks_are_learned_from_the_cache(
    kind: str, precision: str, checkpoint: Checkpoint, workspace: Path
) -> None:
    overrides = f"train.precision={precision}", "train.augment.shift=0.1", "train.augment.light=0.3"
    # fp16 skips its first steps, until the loss's scale has come down.
    common = {"device": "cuda", "tune": "expert", "steps": 20}
    first = learn(workspace, OLD, *overrides, checkpoint=checkpoint(kind), **common)
    second = learn(workspace, NEW, *overrides, parent=first.name, memory=5, **common)
    assert list((workspace / "cache").glob("*.*-*"))
    assert bool(second.config["distilled"]) == (kind == "smolvla")
    before, after = (trained_weights(version, workspace) for version in (first, second))
    assert all(weight.isfinite().all() for weight in after.values())
    assert sum(not before[key].equal(after[key]) for key in before) > 10


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("small", "fp32"), ("smolvla", "bf16"), ("smolvla", "fp16"), ("act", "bf16")],
)
def test_an_interrupted_training_resumes_to_the_same_weights(
    kind: str,
    precision: str,
    checkpoint: Checkpoint,
    workspace: Path,
    monkeypatch: pytest.MonkeyPatch,
    caplog: pytest.LogCaptureFixture,
) -> None:
    caplog.set_level("INFO", "robot_cl")
    start, step = {} if kind == "small" else {"checkpoint": checkpoint(kind)}, trainer.Trainer.step

    def trained(name: str) -> dict[str, torch.Tensor]:
        overrides = f"train.precision={precision}", "train.checkpoint_s=0"
        version = learn(workspace, NEW, *overrides, steps=12, name=name, device="cuda", **start)
        return trained_weights(version, workspace)

    def failing(self: trainer.Trainer, number: int) -> float:
        if number == 7:
            raise KeyboardInterrupt
        return step(self, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", failing)
        trained("resumed")
    torch.testing.assert_close(trained("resumed"), trained("unbroken"), atol=0, rtol=0)
    assert f"Resuming {NEW} from step 7." in caplog.text


@pytest.mark.parametrize(
    ("kind", "relative"), [("smolvla", False), ("smolvla", True), ("act", False)]
)
def test_actions_are_those_of_the_cpu(
    kind: str,
    relative: bool,
    checkpoint: Checkpoint,
    workspace: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    overrides = f"policy.relative_actions={relative}"
    base = checkpoint(kind, scale=None)
    version = learn(workspace, NEW, overrides, checkpoint=base, device="cuda")
    policy = policy_of(version, workspace)
    if kind == "smolvla":  # A seed gives each device other noise.
        monkeypatch.setattr(
            policy.model.model, "sample_noise", lambda shape, device: torch.randn(shape).to(device)
        )
    batch = some_batch(policy, workspace)
    wanted = policy.predict(batch, 7)
    found = policy.to(torch.device("cuda")).predict(batch, 7)
    # PyTorch's convolutions round to TF32 on a GPU.
    torch.testing.assert_close(found, wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", ["smolvla", "act"])
def test_a_policy_drives_in_real_time_from_its_own_thread(
    kind: str, checkpoint: Checkpoint, workspace: Path
) -> None:
    version = learn(workspace, checkpoint=checkpoint(kind), device="cuda")
    ran = workflows.run(NEW, version=version.name, live=True, device="cuda", workspace=workspace)
    [episode] = (each for each in stored(workspace) if each.id == ran.episodes[0].id)
    driven = episode.read("steps/actor") == Actor.POLICY
    assert np.mean(driven) > 0.5


def test_a_server_on_cuda_guides_each_chunk_by_the_last(
    checkpoint: Checkpoint, workspace: Path, tmp_path: Path
) -> None:
    version = learn(workspace, checkpoint=checkpoint("smolvla"), device="cuda")
    words = f"version={version.name}", "device=cuda", f"workspace={workspace}"
    with command(tmp_path, *words) as serving, client(serving.url, version.spec) as source:
        plain = ask(source)
        plan = replace(plain, actions=plain.actions + 0.5)

        def guided() -> Chunk | None:
            request = request_for(source)
            pending = replace(plan, start=request.observation.time)
            source.submit(replace(request, pending=pending, delay_s=2 * plan.period))
            return source.poll("robot")

        chunk = until(guided)
    assert np.abs(chunk.actions - plan.actions)[:2].mean() < 0.2


@pytest.mark.parametrize("kind", ["small", "smolvla"])
def test_a_version_is_taught_and_learns_from_that(
    kind: str, checkpoint: Checkpoint, workspace: Path
) -> None:
    start = {} if kind == "small" else {"checkpoint": checkpoint(kind)}
    first = learn(workspace, NEW, device="cuda", **start)
    common = {"version": first.name, "device": "cuda", "workspace": workspace}
    taught = workflows.teach(NEW, episodes=2, **common)
    second = learn(workspace, NEW, parent=first.name, steps=5, device="cuda")
    assert taught.rejected and {each.id for each in taught.episodes} & set(second.episodes)
    assert all(weight.isfinite().all() for weight in trained_weights(second, workspace).values())
