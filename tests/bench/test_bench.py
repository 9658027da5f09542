"""`bench`, its metrics, its curves, and the same work on Ray."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import slide
from emulators.network import private_network
from robot_cl import workflows
from robot_cl.bench import lifelong
from robot_cl.bench.stage import Scoring
from robot_cl.core import InputError
from robot_cl.evaluate import aggregates
from robot_cl.learn import edition, loop
from robot_cl.learn.methods.losses import Imitation
from robot_cl.workspace.versions import VersionStore
from support import TESTS, stored

pytestmark = pytest.mark.slow

TINY = ["policy.width=32", "train.batch_size=32", "method.update.learning_rate=0.02"]
QUICK = {"episodes": 10, "steps": 60, "rollouts": 4, "checkpoints": 3, "workers": 1, "memory": 0.25}


@pytest.fixture
def suite(tmp_path):
    """Three tasks of a slide, which a policy learns in a fraction of a second."""
    for name in ("left", "right", "up", "down", "out"):
        text = f"instruction: <b>{name}\nenvironment: slide/{name}-v0\ntime_limit_s: 1.2"
        (tmp_path / f"{name}.yaml").write_text(text)
    files = {
        "robot": "defaults: [gym]\nenvironment: slide/up-v0\nimports: [slide]",
        "teacher": "_target_: slide.Teacher",
        "slide": "tasks: [left.yaml, right.yaml, up.yaml]\ntuning: [down.yaml, out.yaml]\n"
        "robot: robot.yaml\nteacher: teacher.yaml",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    return str(tmp_path / "slide.yaml")


def bench(suite, workspace, *overrides, **keys):
    return workflows.bench(
        suite, workspace=workspace, overrides=[*TINY, *overrides], **QUICK | keys
    )


def scalars(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return {each.step: each.value for each in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_liberos_metrics_follow_its_equations():
    matrix = np.array([[0.8, 0, 0], [0.4, 0.6, 0], [0.2, 0.7, 1.0]])
    curves = np.array([[0, 0.4, 0.8], [0, 0.9, 0.6], [0.1, 0.4, 1.0]])
    found = lifelong.libero(matrix, curves)
    assert found["fwt"] == pytest.approx([0.4, 0.4, 0.5])
    assert found["nbt"] == pytest.approx([0.5, -0.1, 0])
    assert found["auc"] == pytest.approx([1 / 3, 0.55, 0.5])


def test_the_metrics_agree_with_what_l2metrics_and_rliable_answered():
    """benchmarks/lifelong.py asks them anew."""
    life, answer = json.loads((TESTS / "data/lifelong_peers.json").read_text())
    matrix, curves, singles, scores = map(np.array, life.values())
    for name, value in lifelong.l2metrics(matrix, curves, singles).items():
        assert value == pytest.approx(answer[name], abs=1e-8)
    iqm = aggregates.estimate(scores, aggregates.iqm)
    assert [iqm.value, *iqm.interval] == pytest.approx(answer["iqm"], abs=0.015)
    assert [each.value for each in aggregates.profile(scores)] == pytest.approx(answer["profile"])


@settings(max_examples=25)
@given(arrays(float, st.tuples(st.integers(2, 5), st.integers(1, 6)), elements=st.floats(0, 1)))
def test_the_bootstrap_varies_runs_but_never_tasks(scores):
    assert aggregates.iqm(scores.ravel()) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    low, high = aggregates.estimate(scores).interval
    assert scores.min(axis=0).mean() - 1e-9 <= low <= high <= scores.max(axis=0).mean() + 1e-9


def test_bench_ranks_methods_resumes_and_reports(suite, tmp_path, monkeypatch):
    keys = {"method": ["sequential", "balanced", "multitask"], "seeds": 2}
    step, taken, dies_at = loop.Loop.step, [], 2 * 60 - 25

    def counted(self, number):
        taken.append(number)
        if len(taken) == dies_at:
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(loop.Loop, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        bench(suite, tmp_path / "w", "train.checkpoint_s=0", **keys)
    result = bench(suite, tmp_path / "w", **keys)
    assert 0 < taken[dies_at] <= taken[dies_at - 1]

    plain, replay, joint = map(result.methods.get, keys["method"])
    assert [*result.methods][-1] == "sequential" and replay.final.value > plain.final.value + 0.3
    assert plain.nbt.value > 0.25 > replay.nbt.value and joint.nbt is None
    assert plain.lifelong["maintenance"] < -0.3 and plain.lifelong["relative_performance"] > 0
    first, second = replay.runs
    assert first.tasks == ["left", "right", "up"] != second.tasks
    assert np.shape(first.curves) == np.shape(first.singles) == (3, 4)
    assert 0.2 < first.memory_share <= 0.25 and plain.runs[0].memory_frames == 0
    assert plain.runs[0].forgotten in ("left", "right")
    assert any(run.recovery_steps in (20, 40, 60) for run in (*plain.runs, *replay.runs))

    page = result.report.read_text()
    assert "&lt;b&gt;left" in page and "<b>" not in page
    assert json.loads(result.report.with_suffix(".json").read_text())["suite"] == "slide"
    curves = result.workspace / "curves" / first.versions[1]
    assert [*scalars(curves, "success").values()] == first.curves[1][1:3]
    assert [*scalars(curves, "loss")] == [*range(1, 61)]
    assert not VersionStore(tmp_path / "w").names() and not stored(tmp_path / "w")

    count = len(taken)
    assert bench(suite, tmp_path / "w", **keys) == result and len(taken) == count


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_more_rollouts_keep_a_trainings_time_and_meet_no_demonstrations_start(
    suite, tmp_path, monkeypatch
):
    seeds, reset = [], slide.Slide.reset
    keys = {"method": "multitask", "seeds": 1, "tasks": 1}
    first = bench(suite, tmp_path, rollouts=20, **keys)
    monkeypatch.setattr(
        slide.Slide, "reset", lambda env, **k: seeds.append(k["seed"]) or reset(env, **k)
    )
    second = bench(suite, tmp_path, rollouts=21, **keys)
    assert first.methods["multitask"].cpu_s == second.methods["multitask"].cpu_s > 0
    assert len({*seeds} - {episode.origin.seed for episode in stored(first.workspace)}) == 21


def test_no_result_is_reused_after_an_edit_to_the_code(suite, tmp_path, monkeypatch):
    def trainings():
        keys = {"method": "multitask", "seeds": 1, "tasks": 1, "steps": 1, "episodes": 2}
        bench(suite, tmp_path, **keys)
        return sum(len(VersionStore(path).names()) for path in tmp_path.glob("bench/*"))

    assert trainings() == trainings() == 1
    monkeypatch.setitem(edition._LOADED, "robot_cl", "the digest of other code")
    assert trainings() == 2


def test_an_override_for_several_methods_leaves_the_baselines_alone(suite, tmp_path):
    keys = {"method": ["sequential", "balanced"], "seeds": 1, "tasks": 2, "steps": 1}
    words = "method.keeper.budget=20", "method.keeper.share=1"
    result = bench(suite, tmp_path, *words, singles=False, recovery=False, **keys)
    assert [result.methods[name].runs[0].memory_frames for name in keys["method"]] == [0, 20]
    assert "balanced kept" in str(result) and "balanced kept" in result.report.read_text()


def test_tuning_chooses_on_other_tasks(suite, tmp_path):
    keys = {"method": "balanced", "seeds": 1, "tasks": 2, "recovery": False, "singles": False}
    result = bench(suite, tmp_path, "method.update.learning_rate=0,0.02", **keys)
    assert result.methods["balanced"].chosen == ["method.update.learning_rate=0.02"]
    frozen, tuned = result.tuning["balanced"].values()
    assert frozen < tuned
    trained = [version.task for version in VersionStore(result.workspace).versions()]
    assert trained == ["down", "down", "out", "out", "left", "right"]


def test_a_setting_that_diverges_loses_the_tuning_and_ends_a_reported_run(
    suite, tmp_path, monkeypatch
):
    imitation = Imitation.__call__

    def fragile(self, *given):
        return imitation(self, *given) * (np.nan if self.weight > 1 else 1)

    monkeypatch.setattr(Imitation, "__call__", fragile)
    keys = {"method": "balanced", "seeds": 1, "tasks": 2, "recovery": False, "singles": False}
    weight = "++method.losses.imitation.weight"
    result = bench(suite, tmp_path, f"{weight}=9,1", **keys)
    assert result.methods["balanced"].chosen == [f"{weight}=1"]
    assert [score > 0 for score in result.tuning["balanced"].values()] == [False, True]
    with monkeypatch.context() as patch:
        patch.setattr(Scoring, "successes", lambda *_: 0)
        tied = bench(suite, tmp_path / "tied", f"{weight}=9,1", **keys | {"steps": 3})
    assert tied.methods["balanced"].chosen == [f"{weight}=1"]
    with pytest.raises(InputError, match="diverged with every candidate"):
        bench(suite, tmp_path, f"{weight}=9,8", **keys)
    with pytest.raises(InputError, match="balanced failed on left"):
        bench(suite, tmp_path, f"{weight}=9", **keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"suite": "gaol"}, "Did you mean: goal"),
        ({"tasks": 11}, "from 1 to 10"),
        ({"memory": 10}, "from 0 to 1"),
        ({"method": "oer"}, "learns from practice"),
        ({"overrides": ["method.losses.ewc.weight=1"]}, "Unknown key"),
        ({"overrides": ["train.steps=1,2"]}, "cannot be tuned"),
        ({"cluster": "127.0.0.1:1"}, "Cannot join"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, keys, cause):
    with private_network(), pytest.raises(InputError, match=cause):
        workflows.bench(workspace=tmp_path, **keys)
    assert not [*tmp_path.rglob("episodes")]


def test_curves_also_go_to_weights_and_biases(workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for key in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{key}_DIR", str(workspace / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    with private_network():
        keys = {"steps": 3, "gate": False, "name": "told", "overrides": ["train.wandb=arm"]}
        workflows.learn("green_to_purple", workspace=workspace, **keys)
        wandb.teardown()
    [log] = (workspace / "curves/told").rglob("*.wandb")
    assert (
        log.read_bytes().count(b"loss") >= 3
        and len(scalars(workspace / "curves/told", "loss")) == 3
    )


NODES = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster.add_node(include_dashboard=False, **node)
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@contextlib.contextmanager
def two_nodes(hidden, scratch):
    """Where it may, it starts them with an empty folder in the place of `hidden`."""
    command = [sys.executable, "-c", NODES]
    cover = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    if subprocess.run([*cover, "true"], capture_output=True).returncode == 0:
        command = [*cover, *command]
    env = os.environ | {"PYTHONPATH": str(TESTS), "TMPDIR": str(scratch), "RAY_TMPDIR": "/tmp"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env | {"RAY_USAGE_STATS_ENABLED": "0"}, **pipes) as nodes:
        yield nodes.stdout.readline().strip(), psutil.Process(nodes.pid)


def test_two_ray_nodes_without_the_workspace_give_the_same_results_past_a_killed_worker(
    suite, tmp_path
):
    ray = pytest.importorskip("ray")
    (far := tmp_path / "far").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    keys = {"method": ["derpp", "sequential"], "seeds": 1, "tasks": 2, "singles": False}
    killed = []

    def kill_a_worker_in_its_training():
        while not (busy := [*scratch.glob("robot-cl-*/*/training")]) and not killed:
            time.sleep(0.01)
        for worker in nodes.children(recursive=True) if busy else ():
            if worker.pid == int(busy[0].parent.name):
                worker.kill()
                killed.append(worker.pid)

    def work(workspace, **where):
        result = bench(suite, workspace, **keys | where)
        runs = [run for method in result.methods.values() for run in method.runs]
        store, place = VersionStore(result.workspace), {"workspace": result.workspace, **where}
        robot = str(Path(suite).with_name("robot.yaml"))
        teacher = str(Path(suite).with_name("teacher.yaml"))
        workflows.record("up", episodes=3, robot=robot, teacher=teacher, **place)
        return (
            [(run.matrix, run.curves, run.recovery_steps) for run in runs],
            {name: store.weights(name) for name in store.names()},
            workflows.eval(version=runs[0].versions[0], episodes=30, robot=robot, **place).tasks,
            sorted(
                (e.origin.seed, e.read("steps/executed").tobytes())
                for e in stored(result.workspace)
            ),
            sorted(path.name for path in (result.workspace / "curves").iterdir()),
            workflows.check(workspace=result.workspace).problems,
        )

    with private_network(), two_nodes(far, scratch) as (address, nodes):
        ray.init(address, log_to_driver=False)
        try:
            assert len(ray.nodes()) == 2
            threading.Thread(target=kill_a_worker_in_its_training, daemon=True).start()
            there = work(far, cluster=address, workers=None)
        finally:
            ray.shutdown()
            killed.append(None)
    assert killed[0] and not [*scratch.glob("robot-cl-*")]
    assert there == work(tmp_path / "near", workers=1)
