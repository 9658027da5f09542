import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
import torch

from robot_cl import config, workflows
from robot_cl.core import InputError, Request, SimClock
from robot_cl.core.conformance import check_policy
from robot_cl.learn import checkpoint
from robot_cl.learn.hardware import choose_device
from robot_cl.learn.loading import load_policy
from robot_cl.learn.trainer import ByMethod
from robot_cl.store.files import DamagedError, read_record, write_record
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace
from robot_cl_sim import SimRobot
from support import COMMAND, cli_json, contents

pytestmark = pytest.mark.slow

OLD, NEW = "red_to_yellow", "green_to_purple"


def learn(workspace, task=NEW, **settings):
    settings = {"steps": 3, "gate": False, "workers": 1} | settings
    return VersionStore(workspace).get(
        workflows.learn(task, workspace=workspace, **settings).version
    )


def test_replay_trains_on_earlier_tasks_but_not_held_out_failed_or_retired_episodes(workspace):
    failed, retired, *rest = (
        e for e in workflows.episodes(workspace=workspace).episodes if not e.held_out
    )
    workflows.episodes(episode=failed.id, set_success=False, workspace=workspace)
    workflows.episodes(episode=retired.id, set_retired=True, workspace=workspace)
    workflows.run(workspace=workspace)
    version = learn(workspace, None)
    assert (version.name, version.parent, list(version.tasks)) == ("v2", "v1", [OLD, NEW])
    assert sorted(version.episodes) == sorted(e.id for e in rest) and len(rest) == 10
    assert "_target_" not in (workspace / "versions/v2/version.json").read_text()


def test_methods_differ_in_what_they_keep_and_spend(workspace):
    sequential, small = learn(workspace, method="sequential"), learn(workspace, memory=20)
    multitask = learn(workspace, method="multitask")
    assert list(sequential.config["frames"]) == [NEW]
    assert small.config["frames"][OLD] == 20 < multitask.config["frames"][OLD]
    assert [v.config["train"]["steps"] for v in (sequential, small, multitask)] == [3, 3, 6]
    assert multitask.normalization != small.normalization


def test_normalization_holds_steady_and_drift_is_reported(workspace):
    store = VersionStore(workspace)
    trained, untrained = learn(workspace), learn(workspace, steps=0)
    assert trained.normalization == store.get("v1").normalization
    assert store.weights(untrained.name) == store.weights("v1") != store.weights(trained.name)
    # The purple zone is on the other side of the table from the yellow one.
    assert trained.drift[0]["joint"] == "shoulder_pan" and abs(trained.drift[0]["shift"]) > 0.5


def test_a_task_is_told_as_demonstrated_and_other_robot_settings_are_pointed_out(workspace, caplog):
    workflows.episodes(NEW, set_instruction="other words", workspace=workspace)
    overrides = ["robot.latency_s=1", "gate.round_pairs=1", "gate.max_pairs=1"]
    version = learn(workspace, gate=True, overrides=overrides)
    assert version.tasks[NEW] == "other words"
    assert (
        workflows.run(version=version.name, workspace=workspace).episodes[0].instruction
        == "other words"
    )
    assert "other robot settings than the gate's: {'latency_s': 0}" in caplog.text
    assert VersionStore(workspace).gate_record(version.name)["robot_settings"]["latency_s"] == 1


def test_a_parents_architecture_is_kept(workspace):
    with pytest.raises(InputError, match="method=multitask"):
        learn(workspace, overrides=["policy.width=32"])
    narrow = learn(workspace, method="multitask", overrides=["policy.width=32"])
    assert learn(workspace, OLD, parent=narrow.name).settings["width"] == 32


def stopped_part_way(workspace, how):
    """Starts a training, stops it after its first checkpoint, and returns its words."""
    words = [
        "learn",
        f"task={NEW}",
        f"workspace={workspace}",
        "steps=60",
        "gate=false",
        "workers=1",
    ]
    command = [*COMMAND, *words, "train.checkpoint_s=0.1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not list(workspace.glob("training/*.safetensors")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        os.kill(process.pid, how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert VersionStore(workspace).names() == ["v1"]
    return words


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_training_resumes_to_the_same_weights(workspace, how):
    words = stopped_part_way(workspace, how)
    resumed = subprocess.run([*COMMAND, *words], capture_output=True, text=True, check=True)
    assert f"Resuming {NEW} from step" in resumed.stderr
    learn(workspace, steps=60, name="unbroken")
    store = VersionStore(workspace)
    assert store.weights("v2") == store.weights("unbroken")
    assert not list(workspace.glob("training/*.safetensors"))


def test_a_damaged_training_checkpoint_is_named_and_nothing_is_lost(workspace):
    words = stopped_part_way(workspace, signal.SIGINT)
    [path] = workspace.glob("training/*.safetensors")
    path.write_bytes(path.read_bytes()[:-9000] + bytes(9000))
    before = contents(workspace)
    assert f"{path} is damaged" in cli_json(*words, status=2)["error"]
    assert contents(workspace) == before


def test_a_checkpoint_with_any_changed_or_missing_part_is_refused(tmp_path):
    checkpoint.save(path := tmp_path / "run.safetensors", {"steps": 3, "weights": torch.ones(4)})
    data = path.read_bytes()
    assert checkpoint.parse(data, path)["weights"].equal(torch.ones(4))
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            with pytest.raises(DamagedError):
                checkpoint.parse(damaged, path)


def test_a_version_loads_as_a_policy_from_a_path_or_a_workspace(workspace):
    opened, robot, second = Workspace(workspace), SimRobot(SimClock()), learn(workspace)
    robot.reset(task := opened.task(OLD), 0)
    requests = [Request(robot.observe(), task.instruction, "robot", "episode", 0.0)]
    policies = [load_policy(str(workspace)), load_policy(opened, second.name, "cpu")]
    [current], [named] = (policy.infer(requests) for policy in policies)
    assert (current.version, named.version) == ("v1", "v2")
    assert not np.array_equal(current.actions, named.actions)
    check_policy(policies[0])
    with pytest.raises(InputError, match="v9"):
        load_policy(workspace, "v9")


def test_a_loss_that_is_not_finite_is_called_nan(workspace, monkeypatch):
    monkeypatch.setattr(ByMethod, "loss", lambda *_: torch.tensor(torch.nan, requires_grad=True))
    with pytest.raises(InputError, match="NaN"):
        learn(workspace)


def test_learning_continues_from_a_version_that_stored_no_memory_seed(workspace):
    record = read_record(path := workspace / "versions/v1/version.json")
    del record["config"]["memory_seed"]
    write_record(path, record)
    assert learn(workspace, seed=5).config["memory_seed"] == 0


def test_an_override_may_set_or_refer_to_a_default_that_is_in_no_file():
    words = ["method.corrections={share:0.3}", "train.lora_rank=${train.draws}", "train.draws=2"]
    for count, rank in ((2, 1), (3, 2)):
        configs = config.compose(words[:count], policy="flow", method="replay", train=None)
        corrections = configs["method"]().corrections
        assert (corrections.share, corrections.max_weight) == (0.3, 10)
        assert configs["train"]().lora_rank == rank
    for word in ("method.corrections={shar:0.3}", "method.corrections.mix=${train.shar}"):
        with pytest.raises(InputError, match="shar"):
            config.compose([word], policy="flow", method="replay")["method"]()


def test_a_finished_training_is_not_repeated(workspace):
    assert learn(workspace) == learn(workspace) != learn(workspace, seed=1)
    (workspace / "versions/v2/weights.safetensors").unlink()
    assert learn(workspace).name == "v4"


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_an_accelerator_is_picked_when_torch_reports_one(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    asked, zeros = [], torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda size, device: asked.append(device) or zeros(size))
    choose_device("auto")
    assert asked == [expected]


def test_promote_and_rollback_walk_the_history(workspace):
    for seed in (1, 2, 3):
        workflows.promote(learn(workspace, seed=seed).name, workspace=workspace)
    assert workflows.rollback(workspace=workspace).current == "v3"
    with pytest.raises(InputError, match="promote version=v4"):
        workflows.rollback("v4", workspace=workspace)
    listed = workflows.rollback("v1", workspace=workspace)
    assert (listed.current, [v.name for v in listed.versions]) == ("v1", ["v1", "v2", "v3", "v4"])
    with pytest.raises(InputError, match="Nothing was current before v1"):
        workflows.rollback(workspace=workspace)


def test_the_gate_does_not_promote_over_a_version_that_it_never_saw(workspace):
    store, second, third = VersionStore(workspace), learn(workspace), learn(workspace, seed=1)
    store.promote(second.name)
    assert not store.promote_over(third.name, "v1")
    assert store.current() == second.name


@pytest.mark.parametrize("damaged", ["weights.safetensors", "version.json"])
def test_a_damaged_version_is_refused_everywhere_and_can_be_rolled_back_from(workspace, damaged):
    workflows.promote(learn(workspace).name, workspace=workspace)
    path = workspace / "versions/v2" / damaged
    path.write_bytes(path.read_bytes()[:-20])
    before = contents(workspace)
    for verb in (workflows.eval, workflows.run, workflows.learn):
        with pytest.raises(InputError, match="v2 is damaged"):
            verb(OLD, workspace=workspace)
    assert contents(workspace) == before
    assert workflows.rollback(workspace=workspace).current == "v1"
    with pytest.raises(InputError, match="v2 is damaged"):
        workflows.promote("v2", workspace=workspace)


def test_a_version_cannot_name_code_to_run(workspace, tmp_path):
    path, made = workspace / "versions/v1/version.json", tmp_path / "made"
    record, call = read_record(path), {"_target_": "os.mkdir", "path": str(made)}
    (tmp_path / "other.yaml").write_text(json.dumps(call))
    for change in (
        {"policy": str(tmp_path / "other.yaml")},
        {"settings": {"width": call}},
        {"settings": call},
    ):
        write_record(path, record | change)
        for verb in (workflows.eval, workflows.learn):
            with pytest.raises(InputError):
                verb(OLD, workspace=workspace, workers=1)
    assert not made.exists()
