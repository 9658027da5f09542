"""The verbs with back ends and networks, as a user runs them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import psutil
import pytest

from emulators.network import private_network
from robot_cl import workflows
from robot_cl.core import Decision, InputError, Task
from robot_cl.evaluate.sweep import DELAYS_S, TICKS, Sweep, run_sweep
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.workspace.versions import VersionStore
from robot_cl_sim import TaskCatalog
from serving import Echo, ask, client, command, hosting, page, server, until
from support import (
    EmulatedRobot,
    FunctionPolicy,
    cli_json,
    make_spec,
    make_steps,
    store_episode,
    stored,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def brief(tmp_path):
    """A task that ends soon, as the barely trained version never does it."""
    text = TaskCatalog().file("red_to_yellow").read_text()
    (path := tmp_path / "brief.yaml").write_text(text.replace("time_limit_s: 8", "time_limit_s: 2"))
    return str(path)


def written(path, **settings):
    path.write_text(json.dumps(settings))
    return path


def test_run_uses_a_server_that_follows_promotions(workspace, tmp_path, brief):
    shutil.copytree(workspace / "versions/v1", workspace / "versions/v2")
    with command(tmp_path, f"workspace={workspace}") as serving:
        assert serving.url.startswith("ws://127.0.0.1:")
        workflows.promote("v2", workspace=workspace)
        until(lambda: "swapped to v2" in serving.log())
        robot = tmp_path / "robot"
        ran = workflows.run(brief, backends=serving.url, workspace=robot)
        scored = workflows.eval(brief, backends=serving.url, episodes=1, workspace=robot)
    assert serving.returncode == 0 and "runs on local" in serving.log()
    [episode] = stored(robot)
    decisions, times = episode.decisions(), episode.read("steps/time")
    assert episode.origin.version == "v2" and not workflows.check(workspace=robot).problems
    assert all(times[0] <= each.time <= times[-1] + 1 and each.reason for each in decisions)
    assert ran.inference.runs["server/local"] >= 3 and "by v2 after" in ran.report.read_text()
    assert workflows.episodes(report=True, workspace=robot).inference == ran.inference
    assert scored.tasks["brief"].episodes == 1 and scored.inference.starved_share < 0.7


def test_a_simulated_network_charges_for_requests_and_repeats_exactly(workspace, tmp_path, brief):
    (trace := tmp_path / "<b>link.txt").write_text("20\n" * 5 + "3000\n" * 15)
    cloud = {"url": "wss://unused.invalid", "place": "cloud", "cost": 0.5, "latency_s": 0.03}
    edge = {"version": "v1", "latency_s": 0.08}

    def simulate(network=trace, **backends):
        config = written(tmp_path / "b.yaml", backends=backends) if backends else None
        keys = {"network": network, "backends": config, "robots": 4 if backends else 1}
        return workflows.eval(brief, episodes=8, workspace=workspace, workers=1, **keys)

    near = simulate("20").inference
    assert (near.ticks, near.starved_ticks, near.cost) == (160, 8, near.runs["server"])
    alone, both = simulate(cloud=cloud).inference, simulate(cloud=cloud, edge=edge)
    assert both.inference.starved_ticks < alone.starved_ticks / 2 and alone.starved_share > 0.4
    assert both.inference.cost == both.inference.runs["cloud"] / 2 > 0
    html = both.report.read_text()
    assert "&lt;b&gt;link.txt" in html and "<b>link" not in html and "first of … planned" in html
    assert simulate(cloud=cloud, edge=edge) == both


def test_the_default_emulated_server_has_room_for_every_robot(workspace, brief):
    keys = {"network": "20", "robots": 80, "episodes": 80, "inference_s": 0.3}
    found = workflows.eval(brief, workspace=workspace, workers=1, **keys).inference
    # A first chunk takes three ticks, and up to two more for the trip and the model's spread.
    assert found.starved_ticks <= 80 * 5


def test_a_narrow_link_starves_by_the_size_of_the_images(workspace, tmp_path, brief):
    def starved(kbps):
        steps = [{"duration_ms": 1000, "bandwidth_kbps": kbps, "latency_ms": 10}]
        (path := tmp_path / "link.json").write_text(json.dumps(steps))
        return workflows.eval(brief, network=path, episodes=1, workspace=workspace).inference

    # Two exact images of 64×64 are 197 kbit.
    assert (starved(10_000).starved_ticks, starved(800).starved_ticks) == (1, 3)


def test_the_frequency_averaged_score(workspace, brief):
    assert Sweep.of([10] * 25, 10, 10).fas == pytest.approx(29 / 30)
    falling = Sweep.of([9, 10, 9, 5, 10, *[0] * 11, 10, 10, 9, *[1] * 6], 10, 20)
    assert (falling.interval.tolerated_s, falling.delay.tolerated_s) == (0.2, 0.1)
    assert falling.fas == pytest.approx(67.5 / 300)
    words = [f"task={brief}", f"workspace={workspace}", "episodes=1", "workers=1"]
    printed = cli_json("eval", "sweep=true", *words)
    assert printed["sweep"]["interval"]["seconds"][-1] == 3 and printed["sweep"]["fas"] == 0
    assert printed["report"].endswith("eval.html")


def test_a_sweep_starves_by_delay_but_never_by_interval():
    policy, robots = FunctionPolicy(lambda request: [[0, 0]] * 3), []
    rollout = RolloutConfig(
        lambda clock: robots.append(EmulatedRobot(clock)) or robots[-1], lambda: policy
    )
    run_sweep(rollout, [Attempt(Task("t", "go", 6), 0)], 10, 1)
    firsts = [k for k, [request] in enumerate(policy.batches) if not request.observation.time]
    assert np.diff(firsts)[: len(TICKS)].tolist() == [-(-60 // ticks) for ticks in TICKS]
    commands = [len(robot.commands) for robot in robots[1::2]]
    assert commands[: len(TICKS) + 1] == [60] * (len(TICKS) + 1)
    assert commands[len(TICKS) + DELAYS_S.index(0.3) :] == [0] * 5  # Such chunks have expired.


@pytest.mark.parametrize(
    ("verb", "keys", "words"),
    [
        ("eval", {"robots": 2}, "Give network= too"),
        ("eval", {"backends": "ws://127.0.0.1:1", "sweep": True}, "Add network="),
        ("eval", {"network": "5", "robot": "ros"}, "for a simulator"),
        ("eval", {"promote": True}, "promote= is for trials on a physical robot"),
        ("eval", {"against": "v1", "twin": True}, "against= is for trials"),
        ("eval", {"twin": True, "backends": "ws://127.0.0.1:1"}, "twin= does not go"),
        ("eval", {"twin": True, "network": "5"}, "without twin="),
        ("eval", {"inference_s": 0.1, "robot": "ros"}, "inference_s= is for a simulator"),
        ("eval", {"cluster": "local", "network": "5"}, "cluster= is for a simulator"),
        ("eval", {"cluster": "local", "sweep": True}, "Leave out cluster="),
        ("eval", {"backends": "ws://127.0.0.1:1", "version": "v1"}, "leave out version="),
        ("run", {"backends": "ws://127.0.0.1:1", "version": "v1"}, "leave out version="),
        ("episodes", {"report": True}, "None of these episodes has decisions"),
        ("serve", {"version": "v1", "onnx": "x"}, "Give one of"),
        ("serve", {"version": "v9"}, "Unknown version"),
        ("serve", {"cert": "missing.pem"}, "Cannot use missing.pem for TLS"),
    ],
)
def test_keys_that_do_not_go_together(verb, keys, words, workspace):
    with pytest.raises(InputError, match=words):
        getattr(workflows, verb)(workspace=workspace, **keys)


def test_a_taken_port_is_named(workspace):
    with server(hosting(Echo())) as url, pytest.raises(InputError, match="Choose another"):
        workflows.serve(port=int(url.rpartition(":")[2]), workspace=workspace)


def test_decisions_are_stored_as_text_that_zarr_reads(tmp_path):
    import zarr

    made = [
        Decision(0.1, 0, "drop", "", 'a "silent"\nlink ✓'),
        Decision(0.2, 1, "start", "a", "", 2),
    ]
    steps = make_steps(make_spec(), 3)
    steps[1:] = [replace(step, decisions=[one]) for step, one in zip(steps[1:], made, strict=True)]
    episode = store_episode(tmp_path, make_spec(), steps)
    lines = zarr.open_group(episode.path, mode="r")["decisions"][:].tobytes().splitlines()
    assert episode.decisions() == made == [Decision(*json.loads(line)) for line in lines]


def test_a_pool_on_ray_outlives_a_replica(workspace, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("ROBOT_CL_TOKEN", "0123456789abcdef")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    spec = VersionStore(workspace).get().spec
    with private_network(), command(tmp_path, "replicas=2", f"workspace={workspace}") as serving:
        monkeypatch.setenv("ROBOT_CL_TOKEN_URLS", serving.url)
        children = psutil.Process(serving.pid).children(recursive=True)
        listening = [c for each in children for c in each.net_connections() if c.status == "LISTEN"]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}

        def replicas():
            now = psutil.Process(serving.pid).children(recursive=True)
            return [
                p
                for p in now
                if "ServeReplica" in " ".join(p.as_dict(["cmdline"])["cmdline"] or "")
            ]

        with client(serving.url, spec, is_cloud=True, connections=4) as source:
            first = replicas()
            assert ask(source).version == "v1" and len(first) == 2
            first[0].kill()
            assert all(ask(source).version == "v1" for _ in range(20))
            until(lambda: len(set(replicas()) - set(first)) == 1, 60)
        assert "robot_cl_clients" in page(
            serving.url, "/metrics", Authorization="Bearer 0123456789abcdef"
        )
        monkeypatch.setenv("ROBOT_CL_TOKEN", "wrong")
        with pytest.raises(InputError, match="refuses the token"):
            client(serving.url, spec)
    assert serving.returncode == 0 and not psutil.wait_procs(children, 30)[1]
