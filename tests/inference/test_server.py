"""The server and its clients, over real sockets."""

import asyncio
import contextlib
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
import urllib.error
from dataclasses import replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from emulators.cable import FAR, EmulatedCable
from robot_cl import workflows
from robot_cl.core import InputError, WallClock
from robot_cl.core.conformance import check_chunk_source
from robot_cl.inference import connection, service, wire
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.local import blank_request
from robot_cl.inference.packing import Jpeg, pack, unpack
from robot_cl.inference.remote import RemoteLink
from robot_cl.inference.scheduling.jobs import Outcome
from robot_cl.inference.server import tls_context
from robot_cl.inference.session import Limits
from robot_cl.inference.settings import (
    BackendsConfig,
    BackendSettings,
    OpenpiSettings,
    read_settings,
)
from robot_cl.inference.source import LiveSource
from serving import SPEC, Echo, ask, client, hosting, page, request_for, server, until
from support import UV, FunctionPolicy, make_spec, numbered_image, video_spec

pytestmark = pytest.mark.slow

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("ROBOT_CL_TOKEN", raising=False)


@contextlib.contextmanager
def raw(url, **options):
    with connect(url, proxy=None, compression=None, close_timeout=0.1, **options) as line:
        line.recv()
        yield line


def message(number=0, budget_s=2.0, age_s=0.0, sent=None, spec=SPEC):
    timing = wire.Timing(number, budget_s, age_s, time.monotonic() if sent is None else sent)
    return wire.write_request(blank_request(spec), wire.Greeting("", spec, 1, 0), timing, False)


def metric(url, name, **labels):
    families = text_string_to_metric_families(page(url, "/metrics"))
    samples = [each for family in families for each in family.samples]
    return sum(
        s.value
        for s in samples
        if s.name == f"robot_cl_{name}" and labels.items() <= s.labels.items()
    )


def test_a_server_is_a_chunk_source_and_joints_go_by_name():
    policy, turned = Echo(), make_spec(joints=("b", "a"))
    with server(hosting(policy)) as url, client(url, turned) as source:
        assert [batch[0].instruction for batch in policy.batches] == ["warm up"] * 2
        check_chunk_source(source, turned, WallClock())
        chunk = ask(source, joints=np.array([0.2, 0.1]))
        assert chunk.actions[0].tolist() == [0.2, 0.1] and chunk.version == "v1"
        assert policy.batches[-1][0].observation.joints.tolist() == [0.1, 0.2]
        told = [(each.action, each.backend) for each in source.decisions("robot")]
        assert told[:2] == [("start", "server"), ("start", "server/local")]
        assert metric(url, "requests_total", outcome="on_time") >= 1
        assert metric(url, "backend_info", version="v1") == metric(url, "clients") == 1
        with pytest.raises(InputError, match=r"(?s)server: .*its joint a, b is deg"):
            client(url, make_spec(unit="deg"))


def test_waiting_requests_are_batched_by_deadline_and_hopeless_ones_dropped():
    policy, busy = Echo(sleep_s=0.1), threading.Lock()

    def infer(requests, plan=policy.infer):
        with busy:
            return plan(requests)

    policy.infer = infer
    entry = BackendSettings("local", batch=2)
    with server(hosting(policy, settings=BackendsConfig([entry]))) as url, raw(url) as line:
        policy.batches.clear()
        with busy:
            line.send(pack(message(0)))
            until(lambda: metric(url, "decisions_total", action="start"))
            for number, budget_s in ((1, 1.0), (2, 0.95), (3, 0.7), (4, 0.6)):
                line.send(pack(message(number, budget_s)))
            line.send(pack(message(5, -3, age_s=3)))
            assert "declined" in unpack(line.recv(10))[wire.OURS]
        replies = [unpack(line.recv(10))[wire.OURS] for _ in range(5)]
    assert [each["id"] for each in replies if "declined" not in each] == [0, 4, 3, 2, 1]
    assert [len(batch) for batch in policy.batches] == [1, 2, 2]


def test_a_request_that_was_held_up_on_its_way_is_dropped_whatever_the_clocks_say():
    with server(hosting()) as url, raw(url) as line:
        for number, held_s in enumerate((0, 5, 0)):
            line.send(pack(message(number, sent=time.monotonic() - 1e6 - held_s)))
            assert ("actions" in unpack(line.recv(10))) == (not held_s)


def test_versions_swap_without_losing_a_request(monkeypatch, caplog):
    monkeypatch.setattr(service, "_FOLLOW_S", 0.01)
    promoted, specs, loaders = ["v1"], {"misfit": make_spec(joints=("x",))}, set()

    def load(entry):
        loaders.add(threading.get_ident())
        name = promoted[-1] if entry.version == "current" else entry.version
        return Echo(name, specs.get(name, SPEC), 0.01)

    with server(hosting(load=load, current=lambda: promoted[-1])) as url, raw(url) as line:

        def version():
            line.send(pack(message()))
            while "protocol" in (reply := unpack(line.recv(10))[wire.OURS]):
                pass
            return reply["version"]

        assert version() == "v1"
        promoted.append("v2")
        until(lambda: version() == "v2")
        promoted.append("misfit")
        until(lambda: version() == "v2" and "stays with v2" in caplog.text)
        assert not metric(url, "requests_total", outcome="dropped")
    assert len(loaders) == 1  # Each thread that runs torch keeps a team of more.


def test_a_version_that_is_rolled_back_while_it_loads_is_never_served(monkeypatch, caplog):
    monkeypatch.setattr(service, "_FOLLOW_S", 0.01)
    caplog.set_level("INFO", "robot_cl")
    promoted, loaded = ["v1"], []

    def load(entry):
        loaded.append(entry.version)
        if entry.version == "v2":
            promoted.pop()
        return Echo("v1" if entry.version == "current" else entry.version)

    with server(hosting(load=load, current=lambda: promoted[-1])):
        promoted.append("v2")
        until(lambda: "v2" in loaded and promoted == ["v1"])
        promoted.append("v3")
        until(lambda: "swapped to v3" in caplog.text)
    assert "swapped to v2" not in caplog.text and loaded == ["current", "v2", "v3"]


def plain_message():
    return {key: value for key, value in message().items() if key != wire.OURS}


def test_a_client_that_waits_gets_a_chunk_that_took_longer_than_it_lasts():
    slow = FunctionPolicy(lambda request: time.sleep(0.15) or [request.observation.joints], SPEC)
    with server(hosting(slow)) as url, raw(url) as line:
        line.send(pack(plain_message()))
        assert len(unpack(line.recv(10))["actions"]) == 1


def test_a_client_that_waits_rides_out_a_link_that_its_gateway_loses(monkeypatch):
    run, lost = RemoteLink.run, []

    def losing_the_first(link, work, done):
        if lost:
            return run(link, work, done)
        lost.append(asyncio.get_running_loop().call_soon(done, [Answer(Outcome.LOST, None, "cut")]))

    with server(hosting()) as far:
        gateway = hosting(settings=BackendsConfig([BackendSettings("cloud", far, is_cloud=True)]))
        monkeypatch.setattr(RemoteLink, "run", losing_the_first)
        with server(gateway) as url, raw(url) as line:
            line.send(pack(plain_message()))
            assert "actions" in unpack(line.recv(30)) and lost


def test_a_fallback_is_asked_as_early_as_its_latency_needs():
    with server(hosting()) as url:
        pass
    settings = BackendsConfig(
        [BackendSettings("server", url)], BackendSettings("fallback", latency_s=5)
    )
    with contextlib.closing(LiveSource(settings, lambda _: Echo(), SPEC, WallClock())) as source:
        source.submit(request_for(source))
        assert ("start", "fallback") in [(d.action, d.backend) for d in source.decisions("robot")]


def test_bad_clients_are_refused_and_another_loses_nothing(monkeypatch, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    monkeypatch.setattr(service, "_SEND_S", 0.3)
    plan = lambda request: np.zeros((10_000 if request.instruction == "long" else 30, 2))  # noqa: E731
    what = hosting(FunctionPolicy(plan), limits=Limits(max_bytes=100_000, max_rate=300))
    with server(what) as url, raw(url) as good:
        answers, done = [], threading.Event()

        def behave():
            while not done.wait(0.01):
                good.send(pack(message()))
                answers.append("actions" in unpack(good.recv(10)))

        (thread := threading.Thread(target=behave)).start()
        try:
            for data in (os.urandom(99), "text", pickle.dumps(Touch()), pack({"prompt": "go"})):
                with raw(url) as line:
                    line.send(data)
                    assert isinstance(line.recv(10), str)
            with raw(url) as line, pytest.raises(ConnectionClosed, match="1009"):
                line.send(bytes(100_001))
                line.recv(10)
            with raw(url, max_queue=None) as line, contextlib.suppress(ConnectionClosed):
                for number in range(100_000):
                    line.send(pack(message(number, -9, 9)))
            with raw(url, max_queue=1) as line, contextlib.suppress(ConnectionClosed):
                while not metric(url, "refusals_total", cause="slow"):
                    line.send(pack(message() | {"prompt": "long"}))
                    time.sleep(0.004)
            with pytest.raises(InvalidStatus, match="403"), raw(url, origin="https://example.org"):
                pass
            with socket.create_connection(("127.0.0.1", url.rpartition(":")[2])) as mute:
                mute.sendall(b"GET / HT")
                count = len(answers)
                until(lambda: len(answers) > count + 3)
        finally:
            done.set()
            thread.join()
        causes = {"malformed": 4, "size": 1, "rate": 1, "slow": 1, "origin": 1}
        assert {key: metric(url, "refusals_total", cause=key) for key in causes} == causes
        assert all(answers) and metric(url, "clients") == 1 and not (tmp_path / "ran").exists()


def test_one_damaged_image_does_not_fail_its_batch():
    spec, whole = video_spec(), Jpeg.of(numbered_image(3))
    damaged = replace(whole, data=whole.data[: whole.data.index(b"\xff\xc4")])
    with server(hosting(Echo(spec=spec, sleep_s=0.05))) as url, raw(url) as line:
        for number, image in enumerate((whole, whole, damaged, whole)):
            line.send(pack(message(number, spec=spec) | {"observation.images.eye": image}))
        replies = [unpack(line.recv(10))[wire.OURS] for _ in range(4)]
    [declined] = [each for each in replies if "declined" in each]
    assert declined["id"] == 2 and "JPEG image is damaged" in declined["declined"]


def test_one_robots_bad_request_does_not_cut_a_gateway_from_its_cloud():
    with server(hosting(limits=Limits(max_bytes=9000))) as far:
        gateway = hosting(settings=BackendsConfig([BackendSettings("cloud", far, is_cloud=True)]))
        with server(gateway) as url, raw(url) as line:
            named = message()
            named[wire.OURS]["robot"] = "x" * 2000
            large = message() | {"observation.images.eye": np.zeros((60, 80, 3), "u1")}
            for sent, words in (
                (named, ""),
                (large, "max_mb"),
                (message() | {"prompt": 1}, "text"),
            ):
                line.send(pack(sent))
                reply = unpack(line.recv(10))
                assert words in reply[wire.OURS]["declined"] if words else "actions" in reply
            assert metric(far, "clients") == 1 and not metric(far, "refusals_total")


def test_a_huge_image_is_shrunk_before_it_joins_a_batch():
    policy, image = Echo(), Jpeg.of(np.full((1500, 2000, 3), 200, np.uint8))
    with server(hosting(policy)) as url, raw(url) as line:
        line.send(pack(message() | {"observation.images.eye": image}))
        line.recv(10)
    seen = policy.batches[-1][0].observation.images["eye"]
    assert seen.shape == (480, 640, 3) and (seen == 200).all()


@pytest.mark.parametrize("is_older", [False, True])
def test_a_robot_hears_of_a_swap_even_after_one_that_failed(monkeypatch, caplog, is_older):
    """An older client sends no header, and is known by its first request."""
    if is_older:
        monkeypatch.setattr(connection, "OUR_HEADER", "unrelated")
    monkeypatch.setattr(service, "_FOLLOW_S", 0.01)
    promoted, policies = ["v1"], {"current": Echo(), "v3": Echo("v3")}
    policies["v3"].history = 2
    what = hosting(load=lambda entry: policies[entry.version], current=lambda: promoted[-1])
    with server(what) as url, client(url) as source:
        until(lambda: not is_older or ask(source))
        promoted.append("v2")
        until(lambda: "stays with v1" in caplog.text)
        promoted.append("v3")
        until(lambda: source.version == "v3")
        assert source.pool.greeting.history == 2


def test_tls_and_a_token(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    with server(hosting(token=TOKEN), tls=tls_context(cert, key)) as url:
        monkeypatch.setenv("ROBOT_CL_TOKEN_URLS", url)
        for token, fields, words in (
            (TOKEN, {}, "certificate is not trusted"),
            ("wrong", {"ca": cert}, "refuses the token"),
            ("", {"ca": cert}, "needs a token"),
        ):
            monkeypatch.setenv("ROBOT_CL_TOKEN", token)
            with pytest.raises(InputError, match=words):
                client(url, **fields)
        with pytest.raises(InputError, match="write wss://"):
            client(url.replace("wss", "ws"))
        monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
        with client(url, ca=cert) as source:
            assert ask(source).version == "v1"
    with server(hosting(token=TOKEN)) as url:
        assert page(url, "/healthz") == "OK\n"
        assert "robot_cl_clients" in page(url, "/metrics", Authorization=f"Bearer {TOKEN}")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            page(url, "/metrics")


@pytest.mark.parametrize("token", ["", "short"])
def test_any_other_address_than_loopback_needs_a_token(token, monkeypatch, tmp_path):
    monkeypatch.setenv("ROBOT_CL_TOKEN", token)
    with pytest.raises(InputError, match="needs a token of at least 16"):
        workflows.serve(host=FAR, workspace=tmp_path)


def test_serving_other_machines_needs_tls(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
    with pytest.raises(InputError, match=r"could be overheard\. Give cert="):
        workflows.serve(host=FAR, workspace=tmp_path)
    with pytest.raises(InputError, match="no current version"):
        workflows.serve(host=FAR, insecure=True, workspace=tmp_path)


def test_a_token_goes_only_to_the_servers_that_it_is_tied_to(monkeypatch, tmp_path):
    heard, respond = {}, service.Service.respond

    def noting(self, path, headers):
        heard[f"ws://{headers['host']}"] = headers.get("authorization")
        return respond(self, path, headers)

    monkeypatch.setattr(service.Service, "respond", noting)
    (file := tmp_path / "token").write_text("another")
    with contextlib.ExitStack() as stack:
        own, filed, other, tls = (stack.enter_context(server(hosting())) for _ in range(4))
        monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
        monkeypatch.setenv("ROBOT_CL_TOKEN_URLS", f"{own}/, {filed},wss{tls[2:]}")
        backends = [BackendSettings(f"b{n}", url) for n, url in enumerate((own, other, tls))]
        backends.append(BackendSettings("filed", filed, token_file=file))
        stack.enter_context(server(hosting(settings=BackendsConfig(backends), token=TOKEN)))
    assert heard == {own: f"Api-Key {TOKEN}", filed: "Api-Key another", other: None, tls: None}


@pytest.mark.parametrize("in_file", [False, True])
def test_a_token_is_not_sent_to_another_machine_in_clear(monkeypatch, tmp_path, in_file):
    url, dialled = f"ws://{FAR}:8000", []

    def dial(address, timeout_s):
        dialled.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "create_connection", dial)
    monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
    monkeypatch.setenv("ROBOT_CL_TOKEN_URLS", "" if in_file else url)
    (file := tmp_path / "token").write_text(TOKEN)
    with pytest.raises(InputError, match=r"could be overheard.*Use wss://"):
        client(url, token_file=file if in_file else None)
    assert not dialled


def test_a_gateway_sends_what_its_edge_has_no_room_for_to_the_cloud():
    with server(hosting(Echo("far"))) as far:
        backends = [
            BackendSettings("edge", batch=1),
            BackendSettings("cloud", far, is_cloud=True, cost=0.25),
        ]
        gateway = hosting(Echo("near", sleep_s=0.3), settings=BackendsConfig(backends))
        with server(gateway) as url, contextlib.ExitStack() as stack:
            robots = [stack.enter_context(client(url)) for _ in range(6)]
            for robot in robots:
                robot.submit(request_for(robot))
            versions = [until(lambda r=robot: r.poll("robot")).version for robot in robots]
            assert 1 <= versions.count("near") <= 3 and versions.count("far") >= 3
            cost = sum(each.cost for robot in robots for each in robot.decisions("robot"))
            assert cost == metric(url, "cost_total", backend="cloud") == versions.count("far") / 4


def test_a_robot_rides_out_loss_a_partition_and_a_restart(monkeypatch):
    monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
    monkeypatch.setenv("ROBOT_CL_TOKEN_URLS", f"ws://{FAR}:8000")
    with contextlib.ExitStack() as stack:
        try:
            cable = stack.enter_context(contextlib.closing(EmulatedCable()))
        except OSError as error:
            pytest.skip(f"This needs a network namespace and a tunnel: {error}")

        def start(version):
            with cable.far_side():
                return servers.enter_context(server(hosting(Echo(version), token=TOKEN), FAR, 8000))

        def until_served_by(version):
            until(lambda: ask(source).version == version)

        servers = stack.enter_context(contextlib.ExitStack())
        far = BackendSettings("cloud", start("first"), is_cloud=True, benefit=3, insecure=True)
        settings = BackendsConfig([far, BackendSettings("small")])
        source = LiveSource(settings, lambda entry: Echo("small"), SPEC, WallClock())
        stack.callback(source.close)
        cable.round_trip_s, cable.loss = 0.03, 0.03
        for _ in range(10):
            until_served_by("first")
        cable.loss = 1
        until_served_by("small")
        until(lambda: source.pool.links["cloud"].problem)
        cable.loss = 0
        until_served_by("first")
        servers.close()
        until_served_by("small")
        start("second")
        until_served_by("second")


def test_a_server_that_is_away_at_the_start_is_named_or_waited_for():
    with server(hosting()) as url:
        pass
    with pytest.raises(InputError, match=r"No back end answers. server \(ws.*refused"):
        client(url)
    settings = BackendsConfig([BackendSettings("server", url)], BackendSettings("fallback"))
    source = LiveSource(settings, lambda entry: Echo("small"), SPEC, WallClock())
    with contextlib.closing(source):
        source.submit(replace(request_for(source), deadline=time.monotonic()))
        assert until(lambda: source.poll("robot")).version == "small"
        with server(hosting(), port=int(url.rpartition(":")[2])):
            assert ask(source).version == "v1"


OPENPI_CLIENT = """
import json, sys
import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

policy = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key=sys.argv[2])
seen = {"observation/eye": np.zeros((12, 16, 3), np.uint8), "prompt": "go"}
replies = [policy.infer({**seen, "observation/state": np.float32([k, 2])}) for k in range(3)]
try:
    policy.infer(seen)
except RuntimeError as error:
    version = policy.get_server_metadata()["robot_cl"]["version"]
    print(json.dumps([version, [each["actions"][0].tolist() for each in replies], str(error)]))
"""


def test_openpis_own_client_works(tmp_path):
    if UV is None:
        pytest.skip("uv is missing; `make test` installs it")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "v"], check=True)
    packages = ["openpi-client", "typing-extensions"]
    subprocess.run([UV, "pip", "install", "-q", "--python", tmp_path / "v", *packages], check=True)
    with server(hosting(token=TOKEN)) as url:
        words = [tmp_path / "v/bin/python", "-c", OPENPI_CLIENT, url.rpartition(":")[2], TOKEN]
        printed = subprocess.check_output(words, env={}, timeout=60)
    version, actions, error = json.loads(printed)
    assert (version, actions) == ("v1", [[0, 2], [1, 2], [2, 2]])
    assert "observation/state must be" in error


@contextlib.contextmanager
def openpi_server():
    """Yields the address of an emulated openpi server, and the messages that it has received."""
    received = []

    def handle(line):
        line.send(pack({}))
        with contextlib.suppress(ConnectionClosed):
            for data in line:
                received.append(seen := unpack(data))
                line.send(pack({"actions": np.tile(seen["state"] + 1, (10, 1))}))

    with serve(handle, "127.0.0.1", 0) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield f"ws://127.0.0.1:{listener.socket.getsockname()[1]}", received


def test_a_gateway_may_have_only_an_openpi_server(tmp_path):
    def gateway(url, more=""):
        inputs = "joints: {b: rad, a: rad}, cameras: {eye: image}, rate_hz: 5, state: state"
        path = tmp_path / "site.yaml"
        path.write_text(f"backends:\n  pi0: {{url: '{url}', openpi: {{{inputs}{more}}}}}")
        return server(hosting(settings=read_settings(path)))

    with openpi_server() as (url, received):
        with pytest.raises(InputError, match="Add `camera_width:` and"), gateway(url):
            pass
        with gateway(url, ", camera_width: 640, camera_height: 480") as near, client(near) as robot:
            chunk = ask(robot, joints=np.array([0.25, 0.5]))
    assert chunk.actions[0].tolist() == [1.25, 1.5]
    assert received[-1]["state"].tolist() == [0.5, 0.25]


def test_an_emulated_openpi_server_is_a_back_end():
    openpi = OpenpiSettings({"b": "rad", "a": "rad"}, {"eye": "images.high"}, 5, "state", 32, True)
    with openpi_server() as (url, received):
        with pytest.raises(InputError, match="add an `openpi:` section"):
            client(url)
        with pytest.raises(InputError, match="is deg, and the policy"):
            client(url, make_spec(unit="deg"), openpi=openpi)
        with client(url, openpi=openpi) as source:
            request = request_for(source, joints=np.array([0.25, 0.5]))
            request.observation.images["eye"][:] = 9
            source.submit(request)
            chunk = until(lambda: source.poll("robot"))
    assert (chunk.actions[0].tolist(), chunk.period) == ([1.25, 1.5], 0.2)
    assert chunk.start == request.observation.time and received[-1]["state"].tolist() == [0.5, 0.25]
    assert received[-1]["images"]["high"][0, :, 0].tolist() == [0] * 4 + [9] * 24 + [0] * 4


def test_a_link_gives_the_greeting_of_a_connection_that_still_works():
    async def greeting():
        link = RemoteLink(BackendSettings("two", url="ws://127.0.0.1:1", connections=2), SPEC)
        await link.close()
        lost, working = link._connections
        lost.greeting, lost.problem = "old version", OSError("lost")
        working.greeting, working.problem = "new version", None
        return link.greeting

    assert asyncio.run(greeting()) == "new version"
