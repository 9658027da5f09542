"""The studio's guards and routes, called in this process."""

import json
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from robot_cl import workflows
from robot_cl.core import Actor, Button, Hold, InputError, Motion, Press, Status, Task
from robot_cl.store import EpisodeStore
from robot_cl.studio import curves, hub, page_controls, studio
from robot_cl.studio.app import make_app
from robot_cl.studio.guards import MAX_BYTES, Access, Guards
from robot_cl.studio.messages import ButtonPress, Learn, Move, Notice, Record, Replay, Teach
from robot_cl.studio.settings import StudioConfig
from robot_cl.studio.wire import LENGTHS
from robot_cl.workspace.versions import VersionStore
from support import (
    flip_bit,
    make_spec,
    make_steps,
    numbers_in,
    store_episode,
    video_spec,
    video_steps,
)

LIVE = "ws://127.0.0.1:8080/api/live"
TOKEN = "a token of the test's own"


def client_of(workspace, token=TOKEN):
    app = make_app(StudioConfig(workspace, "sim", "browser"), lambda: None)
    headers = {"authorization": f"Bearer {token}"} if token else {}
    guarded = Guards(app, Access("127.0.0.1", TOKEN))
    return TestClient(guarded, "http://127.0.0.1:8080", headers=headers)


def add(workspace, task="task", steps=3):
    return store_episode(workspace, make_spec(), make_steps(make_spec(), steps), task)


def opens(client, **request):
    try:
        with client.websocket_connect(LIVE, **request) as live:
            return "state" in live.receive_json()
    except WebSocketDisconnect:
        return False


def test_importing_the_verb_loads_no_server():
    code = "import sys, robot_cl.studio; sys.exit(bool({'fastapi', 'zarr'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bad_settings_are_refused_before_listening(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOT_CL_TOKEN", TOKEN)
    (shared := tmp_path / "shared").write_text(TOKEN)
    (short := tmp_path / "short").write_text("short")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for keys, cause in [
            ({"host": "0.0.0.0"}, "could be overheard"),
            ({"token_file": shared}, "inference servers are sent"),
            ({"token_file": short}, "at least 16"),
            ({"robot": "sin"}, "sim"),
            ({"overrides": ["robot.rate=5"]}, "rate_hz"),
            ({"teacher": "scripted"}, "no person"),
            ({"key": "key.pem"}, "cert="),
            ({}, "Cannot listen"),
        ]:
            with pytest.raises(InputError, match=cause):
                studio(port=taken.getsockname()[1], workspace=tmp_path, **keys)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example:8080"},
        {"host": "127.0.0.1.other.example"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:9999"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_sites_are_refused(tmp_path, headers):
    client = client_of(tmp_path)
    assert opens(client, headers={"origin": "http://127.0.0.1:8080"})
    assert not opens(client, headers=dict(headers))
    assert client.get("/api/episodes", headers=headers).status_code == 403
    assert client.post("/api/rollback", json={}, headers=headers).status_code == 403


def test_the_names_that_it_answers_to():
    local, exposed = Access("127.0.0.1", TOKEN), Access("0.0.0.0", TOKEN, ["Arm.lab"])
    assert all(map(local.answers_to, ["localhost:9000", "[::1]:8080", "127.0.0.1"]))
    assert not any(map(local.answers_to, ["192.0.2.1", "", "localhost:80@other.example"]))
    assert all(map(exposed.answers_to, ["192.0.2.1:8080", "arm.lab:8080", socket.gethostname()]))
    assert not exposed.answers_to("other.example")


def test_a_token_guards_all_but_the_page_itself(tmp_path):
    client = client_of(tmp_path, token=None)
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    for given, status in [("", 401), ("Bearer wrong", 401), (f"Bearer {TOKEN}", 200)]:
        assert client.get("/api/versions", headers={"authorization": given}).status_code == status
    assert not opens(client)
    assert not opens(client, subprotocols=["robot-cl", "token.00"])
    assert opens(client, subprotocols=["robot-cl", f"token.{TOKEN.encode().hex()}"])


def test_the_page_cannot_name_files_or_configs_or_send_too_much(tmp_path):
    client, episode = client_of(tmp_path), add(tmp_path)
    path = f"/api/episodes/{episode.id}"
    for message in [{"task": "my.yaml"}, {"task": "../task"}, {"task": "task", "robot": "sim"}]:
        assert client.post("/api/learn", json=message).status_code == 400
        assert client.patch(path, json=message).status_code == 400
    assert client.patch(path, json={"instruction": "a" * MAX_BYTES}).status_code == 413
    assert client.patch(path, content=iter([b"{}"])).status_code == 413
    for bad in [f"{path}/3", f"{path}/-1", "/api/episodes/none", "/api/episodes?limit=501"]:
        assert client.get(bad).json()["error"]
    with client.websocket_connect(LIVE) as live:
        live.receive_json()
        for message in [
            '{"type": "record", "task": "task", "overrides": ["robot.arm=a"]}',
            '{"type": "replay", "episode": "none", "step": 0}',
            '{"type": "move", "motion": [2, 0, 0, 0, 0, 0]}',
            '{"type": "move", "motion": [NaN, 0, 0, 0, 0, 0]}',
            "{",
        ]:
            live.send_text(message)
            assert live.receive_json()["error"]
    assert EpisodeStore(tmp_path).get(episode.id).labels == episode.labels


def test_the_list_follows_other_processes(tmp_path):
    first, client = add(tmp_path), client_of(tmp_path)

    def listed(**search):
        return [row["id"] for row in client.get("/api/episodes", params=search).json()["episodes"]]

    second = add(tmp_path, "other")
    assert listed() == [second.id, first.id]
    assert listed(task="other") == listed(text="DO OTH") == listed(limit=1) == [second.id]
    assert listed(offset=1) == [first.id]
    for success, outcome in [(False, "failure"), (True, "success")]:
        workflows.episodes(episode=first.id, set_success=success, workspace=tmp_path)
        assert listed(outcome=outcome, task="task") == [first.id]
    client.patch(f"/api/episodes/{first.id}", json={"retired": True})
    assert (listed(), listed(retired=True)) == ([second.id], [first.id])
    workflows.episodes(purge=True, workspace=tmp_path)
    assert listed(retired=True) == []


@pytest.mark.parametrize("success", [True, False])
def test_a_critics_verdict_stands_until_a_person_gives_one(tmp_path, success):
    store, client = EpisodeStore(tmp_path), client_of(tmp_path)
    episode = store.relabel(add(tmp_path), success=None)
    path = f"/api/episodes/{episode.id}"

    def check(labelled, outcome, judgement, progress):
        listed, shown = client.get("/api/episodes").json(), client.get(path).json()
        [row] = listed["episodes"]
        assert (row["success"], row["outcome"], row["judgement"]) == (labelled, outcome, judgement)
        assert "progress" not in row and shown["progress"] == progress
        assert row.items() <= shown.items()
        for word, meant in [("success", True), ("failure", False), ("unlabelled", None)]:
            found = client.get("/api/episodes", params={"outcome": word}).json()
            assert found["total"] == (outcome is meant)

    check(None, None, None, None)
    verdict, progress = {"critic": "c1", "success": success}, [0.0, -0.5, 1.0]
    store.relabel(episode, judgement=verdict | {"progress": progress, "further": 1})
    check(None, success, verdict, progress)
    assert client.patch(path, json={"success": not success}).json()["outcome"] is not success
    check(not success, not success, verdict, progress)


@pytest.mark.parametrize("route", ["promote", "rollback"])
def test_a_switch_from_a_stale_view_is_a_conflict(workspace, route):
    versions, client = VersionStore(workspace), client_of(workspace)
    shutil.copytree(versions.path / "v1", versions.path / "v2")
    versions.promote("v2")

    def status(version, expected):
        body = {"version": version, "expected": expected}
        return client.post(f"/api/{route}", json=body).status_code

    assert (status("v1", "v1"), status("v9", "v2"), versions.current()) == (409, 400, "v2")
    assert (status("v1", "v2"), versions.current()) == (200, "v1")


def test_video_cameras_are_scrubbed_together(tmp_path):
    spec = video_spec(cameras=("left", "/a/topic"))
    episode = store_episode(tmp_path, spec, video_steps(spec, 20))
    client = client_of(tmp_path)
    for step in (19, 0, 8, 7):
        packet = client.get(f"/api/episodes/{episode.id}/{step}").content
        end = LENGTHS.size + LENGTHS.unpack_from(packet)[0]
        pictures = json.loads(packet[LENGTHS.size : end])["pictures"]
        assert tuple(each["name"] for each in pictures) == spec.camera_names
        for each in pictures:
            data = np.frombuffer(packet[end : (end := end + each["bytes"])], np.uint8)
            assert numbers_in(cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1]) == step


def test_the_images_of_a_purged_episode_are_no_longer_served(tmp_path):
    episode, client, store = add(tmp_path), client_of(tmp_path), EpisodeStore(tmp_path)
    assert client.get(f"/api/episodes/{episode.id}/0").status_code == 200
    store.purge([store.relabel(episode, retired=True)])
    assert client.get(f"/api/episodes/{episode.id}/0").status_code == 400


def test_a_long_episode_is_sampled_but_keeps_a_single_held_step(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_MAX_POINTS", 50)
    steps = make_steps(spec := make_spec(cameras=()), 300)
    steps[1] = replace(steps[1], actor=Actor.HOLD, hold=Hold.STOPPED, executed=None)
    episode = store_episode(tmp_path, spec, steps)
    shown = client_of(tmp_path).get(f"/api/episodes/{episode.id}").json()
    assert len(shown["sampled"]) == 50 and shown["sampled"][-1] == 299
    assert shown["plots"][0]["lines"]["measured"] == shown["sampled"]
    assert [(span["step"], span["actor"]) for span in shown["spans"]] == [
        (0, "teacher"),
        (1, "hold"),
        (2, "teacher"),
    ]


def test_a_long_episodes_plot_keeps_a_spike_of_one_step(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_MAX_POINTS", 50)
    steps = make_steps(spec := make_spec(cameras=()), 300)
    for step, value in [(100, 9000.0), (104, -9000.0), (107, np.nan)]:
        steps[step] = replace(steps[step], executed=np.full(2, value))
    episode = store_episode(tmp_path, spec, steps)
    shown = client_of(tmp_path).get(f"/api/episodes/{episode.id}").json()
    assert shown["plots"][0]["lines"]["executed"][16:18] == [9000, -9000]


def test_damage_is_explained(tmp_path):
    episode = add(tmp_path)
    flip_bit(next((episode.path / "steps/actor").glob("c*")))
    assert "damaged" in client_of(tmp_path).get(f"/api/episodes/{episode.id}").json()["error"]


def test_overrides_reach_only_the_verbs_that_have_their_section(tmp_path):
    settings = StudioConfig(tmp_path, "so101", "browser", ["robot.a=1", "teacher.b=1", "+gate.c=1"])
    replay = Replay(type="replay", episode="one", step=0)
    assert settings.keys_for(Learn(task="task"))["overrides"] == ["robot.a=1", "+gate.c=1"]
    assert settings.keys_for(replay)["overrides"] == ["robot.a=1", "teacher.b=1"]
    assert settings.keys_for(replay, restored=True)["overrides"] == ["teacher.b=1"]
    assert "robot" not in settings.keys_for(replay, restored=True)


def test_without_a_robot_teaching_and_learning_keep_their_default(tmp_path):
    settings = StudioConfig(tmp_path, None, "browser", ["robot.a=1"])
    for message in (Learn(task="task"), Teach(type="teach", task="task")):
        keys = settings.keys_for(message)
        assert "robot" not in keys and keys["overrides"] == ["robot.a=1"]
    assert settings.keys_for(Replay(type="replay", episode="one", step=0))["robot"] == "sim"


class Time:
    now = 0.0

    def monotonic(self):
        return self.now


def test_silence_holds_the_robot(monkeypatch):
    monkeypatch.setattr(page_controls, "time", time := Time())
    controls = page_controls.PageControls(lambda packet: None)
    assert controls.motion() is None
    controls.receive({"type": "move", "motion": [1, 0, 0, 0, 0, 0]})
    assert controls.motion() == Motion(x=1)
    time.now += 0.4
    assert controls.motion() is None
    for button in ("start", "stop"):  # Nothing has been shown yet.
        controls.receive({"type": "press", "button": button})
    assert controls.presses() == [Press(Button.STOP)]


def test_a_tap_between_ticks_lasts_for_one_step(monkeypatch):
    monkeypatch.setattr(page_controls, "time", Time())
    controls, spec = page_controls.PageControls(lambda packet: None), make_spec()
    first, second = (
        Status("running", Task("task", "go"), spec, "", (), step=step)
        for step in make_steps(spec, 2)
    )
    controls.show(first)
    for x in (1, 0):
        controls.receive({"type": "move", "motion": [x, 0, 0, 0, 0, 0]})
    controls.show(first)
    assert controls.motion() == Motion(x=1)
    controls.show(second)
    assert controls.motion() == Motion()


class EmulatedJob:
    running = True

    def __init__(self, verb, keys, changed):
        self.state, self.motions = {}, []

    def tell(self, message):
        self.motions.append(message["motion"])

    def stop(self):
        self.running = False


def test_only_the_page_in_control_that_sees_the_robot_moves_it(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "Job", EmulatedJob)
    monkeypatch.setattr(hub, "time", time := Time())
    shared = hub.Hub(StudioConfig(tmp_path, "sim", "browser"))
    owner, other = hub.Client(), hub.Client()

    def moves(client):
        shared.session.motions.clear()
        shared.handle(client, Move(type="move", motion=(1, 0, 0, 0, 0, 0)))
        return any(shared.session.motions)

    shared.handle(owner, record := Record(type="record", task="task"))
    assert moves(owner) and not moves(other)
    for message in (record, Notice(type="claim")):
        with pytest.raises(InputError):
            shared.handle(other, message)
    owner.unpainted.append(time.now)
    time.now += 5
    assert not moves(owner)
    shared.handle(other, Notice(type="claim"))
    shared.handle(owner, Notice(type="painted"))
    assert moves(other) and not moves(owner)
    shared.handle(owner, ButtonPress(type="press", button=Button.STOP))
    assert not shared.session.running
