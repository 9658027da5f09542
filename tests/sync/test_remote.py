"""`push` and `pull`, with a folder and with a real S3 server (SeaweedFS) on loopback."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
import uuid

import boto3
import pytest
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from copies import add_version, clock_off_by, killed_at, promote_new
from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.store import EpisodeStore
from robot_cl.store.remotes import open_remote, s3
from robot_cl.store.remotes.folder import Folder
from robot_cl.workspace import Workspace
from robot_cl.workspace.versions import VersionStore
from support import (
    TESTS,
    cli_json,
    contents,
    flip_bit,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)
from three_workspaces import Fleet

pytestmark = pytest.mark.slow

SPEC = video_spec()
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "only-on-loopback"}
SERVICES = [
    f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def client():
    return boto3.Session().client(
        "s3", config=Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=5)
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tools = TESTS.parent / ".tools" / "seaweedfs" / "bin"
    if not (weed := shutil.which("weed", path=f"{tools}{os.pathsep}{os.environ['PATH']}")):
        pytest.skip(
            "SeaweedFS is absent; `make test` installs it where there is micromamba or conda"
        )
    folder, ports = tmp_path_factory.mktemp("s3"), dict(zip(SERVICES, free_ports(8), strict=True))
    credentials = [dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))]
    user = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "s3.config": folder / "s3.json",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "volume.minFreeSpace": "10MiB",
    }
    command = [weed, "server", "-s3", *(f"-{key}={value}" for key, value in flags.items())]
    if b"port.iceberg" in subprocess.run([weed, "server", "-h"], capture_output=True).stderr:
        command.append("-s3.port.iceberg=0")
    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        for key in [key for key in os.environ if key.startswith("AWS_")]:
            patch.delenv(key)
        isolated = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        for key, value in (KEYS | isolated).items():
            patch.setenv(key, value)
        try:
            deadline, ready = time.monotonic() + 120, False
            while not ready:
                assert process.poll() is None and time.monotonic() < deadline, (
                    folder / "log"
                ).read_text()
                time.sleep(0.5)
                with contextlib.suppress(BotoCoreError, ClientError):
                    client().create_bucket(Bucket="robots")
                with contextlib.suppress(BotoCoreError, ClientError):
                    ready = client().put_object(Bucket="robots", Key="ready", Body=b"yes")
            yield
        finally:
            process.kill()


@pytest.fixture(params=["folder", "s3"])
def remote(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "remote")
    request.getfixturevalue("server")
    return f"s3://robots/{uuid.uuid4().hex}/my arm"


def add(workspace, first=0):
    return store_episode(workspace, SPEC, video_steps(SPEC, 4, first))


def files(workspace, *folders):
    found = (contents(workspace / folder).items() for folder in folders)
    return {
        p.relative_to(workspace): data for some in found for p, data in some if p.name[0] != "."
    }


def test_a_workspace_comes_back_whole_and_only_what_is_new_moves(workspace, remote, tmp_path):
    (workspace / "tasks").mkdir(exist_ok=True)
    (workspace / "tasks/wipe.yaml").write_text("instruction: wipe it\n")
    workflows.episodes(episode=stored(workspace)[0].id, set_success=False, workspace=workspace)
    pushed = cli_json("push", f"remote={remote}", f"workspace={workspace}")
    assert (len(pushed["episodes"]), pushed["versions"], pushed["labels"]) == (16, ["v1"], 1)
    copy = tmp_path / "copy"
    cli_json("pull", f"remote={remote}", f"workspace={copy}")
    parts = ("episodes", "labels", "tasks", "versions/v1")
    assert files(copy, *parts) == files(workspace, *parts)
    assert workflows.versions(workspace=copy).current == "v1"
    assert workflows.check(workspace=copy).problems == []

    for verb, folder in ((workflows.push, workspace), (workflows.pull, copy)):
        assert "up to date" in str(verb(remote, workspace=folder))
    new = add(workspace)
    for verb, folder in ((workflows.push, workspace), (workflows.pull, copy)):
        moved = verb(remote, workspace=folder)
        assert (moved.episodes, moved.versions, moved.labels) == ([new.id], [], 0)
    assert numbers_in(stored(copy)[-1].seen("eye")) == [0, 1, 2, 3]


def test_labels_changed_on_both_sides_merge_and_a_purge_holds(remote, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    episode = add(one)
    workflows.push(remote, workspace=one)
    workflows.pull(remote, workspace=two)
    workflows.episodes(episode=episode.id, set_success=False, set_instruction="old", workspace=one)
    workflows.episodes(episode=episode.id, set_retired=True, workspace=two)
    workflows.push(remote, workspace=one)
    workflows.pull(remote, workspace=two)
    with clock_off_by(-10):
        workflows.episodes(episode=episode.id, set_instruction="new", workspace=two)
    for verb in (workflows.push, workflows.pull):
        for side in (two, one):
            verb(remote, workspace=side)
    for side in (one, two):
        labels = stored(side)[0].labels
        assert (labels.success, labels.retired, labels.instruction) == (False, True, "new")
    workflows.episodes(purge=True, workspace=two)
    assert workflows.pull(remote, workspace=two).episodes == []


def test_two_versions_of_one_name_both_survive_and_the_current_one_stays(
    workspace, remote, tmp_path
):
    other = shutil.copytree(workspace, tmp_path / "other")
    learn = {"task": "green_to_purple", "steps": 3, "gate": False, "workers": 1}
    for side, seed in ((workspace, 1), (other, 2), (other, 3)):
        workflows.promote(
            workflows.learn(**learn, seed=seed, workspace=side).version, workspace=side
        )
    workflows.push(remote, workspace=other)
    pulled = workflows.pull(remote, workspace=workspace)
    renamed, child = pulled.versions
    versions = VersionStore(workspace)
    assert renamed.startswith("v2-") and (child, versions.get(child).parent) == ("v3", renamed)
    assert versions.weights(renamed) == VersionStore(other).weights("v2") != versions.weights("v2")
    assert versions.current() == "v2" and f"is v3 in {open_remote(remote)} and v2" in str(pulled)
    assert workflows.pull(remote, workspace=workspace).versions == []
    assert len(workflows.push(remote, workspace=workspace).versions) == 1


def test_an_interrupted_push_shows_no_half_episode_and_resumes(remote, tmp_path, monkeypatch):
    ids = sorted(add(tmp_path / "one", 10 * number).id for number in range(3))
    place = s3.Bucket if remote.startswith("s3") else Folder
    real_put = place.put

    def put(self, unit, folder, names):
        real_put(self, unit, folder, [*names[:5], None] if unit.endswith(ids[2]) else names)

    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(place, "put", put)
        workflows.push(remote, workspace=tmp_path / "one")
    assert workflows.pull(remote, workspace=tmp_path / "two").episodes == ids[:2]
    assert workflows.push(remote, workspace=tmp_path / "one").episodes == ids[2:]


def test_damage_does_not_spread_and_a_pull_heals_it(remote, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    good, bad = add(one), add(one, 10)
    workflows.push(remote, workspace=one)
    unsent = add(one, 20)
    for episode in (bad, unsent):
        flip_bit(episode.path / "sensors/eye/packets/c.0", 50)
    assert cli_json("push", f"remote={remote}", f"workspace={one}", status=2)["damaged"] == [
        unsent.id
    ]
    workflows.check(workspace=one)
    assert workflows.pull(remote, workspace=one).episodes == [bad.id]
    assert numbers_in(stored(one)[1].seen("eye")) == [10, 11, 12, 13]

    place = s3.Bucket(remote[5:], None) if remote.startswith("s3") else Folder(remote)
    place.write(f"episodes/{good.id}/steps/time/c.0", bytes(36))
    pulled = workflows.pull(remote, workspace=two)
    assert (pulled.episodes, pulled.damaged) == ([bad.id], [good.id])


def test_a_large_file_goes_up_in_parts(server, tmp_path):
    data = os.urandom(20 << 20)
    (tmp_path / "file").write_bytes(data)
    (bucket := s3.Bucket("robots/large", None)).put("episodes/x", tmp_path, ["file"])
    assert (bucket.fetch("episodes/x", ["file"], tmp_path / "back") / "file").read_bytes() == data


def test_what_goes_wrong_with_a_server_is_named(server, tmp_path, monkeypatch):
    add(tmp_path)
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    for keys, cause in [
        ({"remote": "s3://absent/x"}, "bucket absent does not exist"),
        ({"remote": "s3://robots/x", "endpoint": closed}, "Could not connect"),
        ({"remote": "s3://robots/x", "endpoint": "nonsense"}, "endpoint="),
        ({"remote": "ftp://127.0.0.1/x"}, "a folder or s3://"),
    ]:
        with pytest.raises(InputError, match=cause):
            workflows.push(**keys, workspace=tmp_path)
    with pytest.raises(InputError, match="no episodes or versions"):
        workflows.pull("s3://robots/typo", workspace=tmp_path)
    with clock_off_by(-60), pytest.raises(InputError, match="this machine's clock"):
        workflows.push("s3://robots/x", workspace=tmp_path)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="AWS_SECRET_ACCESS_KEY"):
        workflows.push("s3://robots/x", workspace=tmp_path)


def test_verify_sends_again_what_has_rotted_in_the_remote(workspace, remote, tmp_path):
    episode = add(workspace)
    workflows.push(remote, workspace=workspace)
    for key in (
        f"episodes/{episode.id}/sensors/eye/packets/c.0",
        "versions/v1/weights.safetensors",
    ):
        open_remote(remote).write(key, b"rotten")
    pushed = workflows.push(remote, verify=True, workspace=workspace)
    assert (pushed.episodes, pushed.versions) == ([episode.id], ["v1"])
    assert workflows.pull(remote, workspace=tmp_path / "copy").damaged == []


def test_pulled_labels_lift_the_precaution_that_check_took(tmp_path):
    episode, backup = add(workspace := tmp_path / "workspace"), tmp_path / "backup"
    workflows.episodes(episode=episode.id, set_success=False, workspace=workspace)
    workflows.push(backup, workspace=workspace)
    flip_bit(workspace / f"labels/{episode.id}.json")
    workflows.check(workspace=workspace)
    assert stored(workspace)[0].labels.retired
    workflows.push(backup, workspace=workspace)
    workflows.pull(backup, workspace=workspace)
    for [each] in (stored(workspace), stored(backup)):
        assert (each.labels.success, each.labels.retired) == (False, False)


def test_damaged_labels_and_records_in_the_remote_do_no_harm_and_are_sent_again(
    workspace, remote, tmp_path
):
    episode, copy = add(workspace), tmp_path / "copy"
    workflows.episodes(episode=episode.id, set_success=False, workspace=workspace)
    workflows.push(remote, workspace=workspace)
    open_remote(remote).write(f"labels/{episode.id}.json", b"rotten")
    assert workflows.push(remote, workspace=workspace).status == 2
    assert open_remote(remote).read(f"labels/{episode.id}.json") == b"rotten"
    open_remote(remote).write("versions/v1/version.json", b"rotten")
    assert workflows.pull(remote, workspace=copy).status == 2
    assert stored(copy)[-1].labels.retired
    pushed = workflows.push(remote, verify=True, workspace=workspace)
    assert open_remote(remote).read(f"damaged/labels/{episode.id}.json") == b"rotten"
    assert (pushed.status, pushed.versions) == (0, ["v1"])
    assert workflows.pull(remote, workspace=copy).status == 0
    assert (stored(copy)[-1].labels.success, stored(copy)[-1].labels.retired) == (False, False)


def test_a_rollback_reaches_a_robot_and_its_push_does_not_undo_it(remote, tmp_path):
    trainer, robot = tmp_path / "trainer", tmp_path / "robot"
    for name in ("v1", "v2", "v3"):
        assert promote_new(trainer) == name
        workflows.push(remote, workspace=trainer)
        workflows.pull(remote, workspace=robot)
        assert VersionStore(robot).current() == name
    workflows.rollback(workspace=trainer)
    assert "v2 is now current" in str(workflows.push(remote, workspace=trainer))
    stale = workflows.push(remote, workspace=robot)
    assert (stale.current, stale.status) == (None, 0) and "up to date" not in str(stale)
    assert "v2 stays current" in stale.warnings[0]
    pulled = workflows.pull(remote, workspace=robot)
    assert str(pulled) == f"v2 is now current in {robot}, in place of v3."
    assert VersionStore(robot).history() == ["v1", "v2"]


def test_two_robots_promotions_conflict_until_a_person_chooses(remote, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    promote_new(one)
    workflows.push(remote, workspace=one)
    workflows.pull(remote, workspace=two)
    assert promote_new(one) == promote_new(two) == "v2"
    workflows.push(remote, workspace=one)
    before = open_remote(remote).read("versions/current.json")
    for verb in (workflows.push, workflows.pull, workflows.push):
        result = verb(remote, workspace=two)
        assert open_remote(remote).read("versions/current.json") == before
        assert (result.status, result.current) == (2, None) and "robot-cl promote" in str(result)
        last = promote_new(two)  # The gate knows nothing of the other robot's task.
    workflows.promote(last, workspace=two)
    assert workflows.push(remote, workspace=two).status == 0
    workflows.pull(remote, workspace=one)
    assert VersionStore(one).get().created == VersionStore(two).get().created


def test_a_later_label_from_a_clock_that_is_behind_is_not_lost(remote, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    episode = add(one)
    workflows.push(remote, workspace=one)
    workflows.pull(remote, workspace=two)
    workflows.episodes(episode=episode.id, set_success=True, workspace=one)
    workflows.push(remote, workspace=one)
    with clock_off_by(-10):
        workflows.episodes(episode=episode.id, set_success=False, workspace=two)
    pulled = workflows.pull(remote, workspace=two)
    assert stored(two)[0].labels.success is False
    assert pulled.status == 2 and f"episodes episode={episode.id} set_success=" in str(pulled)
    workflows.episodes(episode=episode.id, set_success=False, workspace=two)
    assert workflows.push(remote, workspace=two).status == 0
    assert workflows.pull(remote, workspace=one).labels == 1
    assert stored(one)[0].labels.success is False


def test_the_gates_record_travels_though_it_is_written_after_its_version(remote, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    add_version(one)
    add_version(one, "v1")
    add_version(two)
    for verdict in ("undecided", "pass"):
        workflows.push(remote, workspace=one)
        workflows.pull(remote, workspace=two)
        VersionStore(one).set_gate_record("v2", {"verdict": verdict, "compared_with": "v1"})
    workflows.push(remote, workspace=one)
    assert workflows.push(remote, workspace=two).status == 0
    workflows.pull(remote, workspace=two)
    renamed = VersionStore(two).get(VersionStore(two).get("v2").parent)
    assert VersionStore(two).gate_record("v2") == {"verdict": "pass", "compared_with": renamed.name}
    first = VersionStore(one).get("v1")
    assert renamed.name != "v1" and renamed == dataclasses.replace(first, name=renamed.name)


def outrun(monkeypatch, remote, key, rival):
    """Lets `rival` run between a push's reading of the remote and its first write under `key`."""
    waiting = [rival]

    def before(path):
        if key in str(path) and waiting:
            waiting.pop()()

    if remote.startswith("s3"):
        real = BaseClient._make_api_call

        def call(self, operation, keys):
            before(keys["Key"] if operation == "PutObject" else "")
            return real(self, operation, keys)

        monkeypatch.setattr(BaseClient, "_make_api_call", call)
    else:
        staging = EpisodeStore.staging
        monkeypatch.setattr(EpisodeStore, "staging", lambda s: before(key) or staging(s))


def test_two_pushes_at_once_keep_both_versions_of_one_name(remote, tmp_path, monkeypatch):
    one, two, copy = (tmp_path / name for name in ("one", "two", "copy"))
    for side in (one, two):
        add_version(
            side, add_version(side, weights=side.name.encode()), b"of " + side.name.encode()
        )
    outrun(monkeypatch, remote, "versions/v1/", lambda: workflows.push(remote, workspace=two))
    workflows.push(remote, workspace=one)
    assert workflows.pull(remote, workspace=copy).status == 0
    store = VersionStore(copy)
    children = [version for version in store.versions() if version.parent]
    parents = {store.weights(each.name): store.weights(each.parent) for each in children}
    assert parents == {b"of one": b"one", b"of two": b"two"}


@pytest.mark.parametrize("key", ["labels/", "current.json"])
@pytest.mark.parametrize("exists", [False, True])
def test_of_two_pushes_to_s3_at_once_neither_overwrites_the_others_decision(
    server, tmp_path, monkeypatch, key, exists
):
    remote, one = f"s3://robots/{uuid.uuid4().hex}", tmp_path / "one"
    labels = {"episode": add(one).id}
    if exists:
        promote_new(one)
        workflows.episodes(**labels, set_instruction="first", workspace=one)
    workflows.push(remote, workspace=one)
    two = shutil.copytree(one, tmp_path / "two")
    workflows.episodes(**labels, set_success=False, workspace=one)
    workflows.episodes(**labels, set_retired=True, workspace=two)
    for side in (one, two):
        promote_new(side)
    outrun(monkeypatch, remote, key, lambda: workflows.push(remote, workspace=two))
    pushed = workflows.push(remote, workspace=one)
    workflows.pull(remote, workspace=(copy := tmp_path / "copy"))
    assert (stored(copy)[0].labels.success, stored(copy)[0].labels.retired) == (False, True)
    assert VersionStore(copy).get().created == VersionStore(two).get().created
    assert pushed.status == 2


def test_a_server_that_ignores_conditions_is_refused_unless_nobody_else_writes(
    server, tmp_path, monkeypatch
):
    remote, real = f"s3://robots/{uuid.uuid4().hex}", BaseClient._make_api_call

    def ignoring(self, operation, keys):
        return real(self, operation, {k: v for k, v in keys.items() if not k.startswith("If")})

    monkeypatch.setattr(BaseClient, "_make_api_call", ignoring)
    promote_new(tmp_path)
    with pytest.raises(InputError, match=r"no conditional writes.*sole_writer=true"):
        workflows.push(remote, workspace=tmp_path)
    assert workflows.push(remote, sole_writer=True, workspace=tmp_path).current == "v1"


def write_task(workspace, words):
    (workspace / "tasks").mkdir(exist_ok=True)
    (workspace / "tasks/wipe.yaml").write_text(f"instruction: {words}\n")


def task_in(workspace):
    return Workspace(workspace).task("wipe").instruction


def test_the_newer_edit_of_a_task_file_travels_and_the_older_does_not(remote, tmp_path):
    add(robot := tmp_path / "robot")
    write_task(robot, "one")
    workflows.push(remote, workspace=robot)
    workflows.pull(remote, workspace=(trainer := tmp_path / "trainer"))
    for words in ("two", "three", "one", "four"):
        before = task_in(trainer)
        write_task(robot, words)
        os.utime(robot / "tasks/wipe.yaml", (0, 0))
        assert workflows.pull(remote, workspace=robot).status == 0 and task_in(robot) == words
        assert workflows.push(remote, workspace=robot).files == ["tasks/wipe.yaml"]
        assert "up to date" in str(workflows.push(remote, workspace=trainer))
        assert task_in(trainer) == before
        assert workflows.pull(remote, workspace=trainer).status == 0 and task_in(trainer) == words


def test_a_remote_keeps_each_task_file_that_a_push_replaces(remote, tmp_path):
    add(tmp_path)
    for words in ("one", "two", "three"):
        write_task(tmp_path, words)
        workflows.push(remote, workspace=tmp_path)
    kept = [open_remote(remote).read(f"tasks/wipe.yaml.{number}.old") for number in (1, 2)]
    assert kept == [b"instruction: one\n", b"instruction: two\n"]


def test_a_damaged_task_history_does_not_keep_the_task_files_from_being_restored(tmp_path):
    add(robot := tmp_path / "robot")
    write_task(robot, "one")
    workflows.push(remote := tmp_path / "remote", workspace=robot)
    flip_bit(remote / "tasks.json", 40)
    result = workflows.pull(remote, workspace=tmp_path / "new")
    assert result.damaged == ["tasks.json"] and task_in(tmp_path / "new") == "one"


@pytest.mark.parametrize("choice", ["robot", "both"])
def test_two_edits_of_a_task_file_conflict_until_a_person_chooses(remote, tmp_path, choice):
    add(robot := tmp_path / "robot")
    write_task(robot, "one")
    workflows.push(remote, workspace=robot)
    workflows.pull(remote, workspace=(trainer := tmp_path / "trainer"))
    for home in (robot, trainer):
        write_task(home, home.name)
    workflows.push(remote, workspace=robot)
    for verb in (workflows.push, workflows.pull) * 2:
        result = verb(remote, workspace=trainer)
        assert result.status == 2 and "tasks/wipe.yaml" in result.conflicts[0]
    workflows.pull(remote, workspace=robot)
    assert (task_in(robot), task_in(trainer)) == ("robot", "trainer")
    if choice == "robot":
        (trainer / "tasks/wipe.yaml").unlink()
    else:
        write_task(trainer, choice)
    for home in (trainer, robot):
        for verb in (workflows.pull, workflows.push):
            assert verb(remote, workspace=home).status == 0
        assert task_in(home) == choice


def test_a_killed_pull_never_makes_the_old_task_file_look_newer(tmp_path):
    add(robot := tmp_path / "robot")
    write_task(robot, "one")
    workflows.push(trainer := tmp_path / "trainer", workspace=robot)
    write_task(robot, "two")
    for step in itertools.count():
        copy = shutil.copytree(trainer, tmp_path / str(step))
        killed = killed_at(step, lambda copy=copy: workflows.pull(robot, workspace=copy))
        assert workflows.pull(robot, workspace=copy).status == 0 and task_in(copy) == "two"
        if not killed:
            break


def test_push_only_reads_its_workspace_and_sends_a_dead_recorders_episode(remote, tmp_path):
    episode = add(home := tmp_path / "home")
    promote_new(home)
    workflows.episodes(episode=episode.id, set_success=False, workspace=home)
    assert any(killed_at(n, lambda: add(home, 10)) and dead_draft(home) for n in range(40))

    def times():
        return {path: path.stat().st_ctime_ns for path in (home, *home.rglob("*"))}

    before = times()
    for verify in (False, True):
        assert workflows.push(remote, verify=verify, workspace=home).status == 0
    assert times() == before
    workflows.pull(remote, workspace=tmp_path / "copy")
    assert numbers_in(stored(tmp_path / "copy")[1].seen("eye")) == [10, 11, 12, 13]
    assert [each.id for each in stored(tmp_path / "copy")] == [each.id for each in stored(home)]


def test_a_dead_recorders_episode_is_also_sent_when_a_task_file_was_edited(tmp_path):
    add(home := tmp_path / "home")
    assert any(killed_at(n, lambda: add(home, 10)) and dead_draft(home) for n in range(40))
    write_task(home, "one")
    assert len(workflows.push(tmp_path / "remote", workspace=home).episodes) == 2
    assert dead_draft(home)


def dead_draft(workspace):
    """Whether a finished recording is still in its draft. Any lesser draft is deleted."""
    if any(b"ending" in path.read_bytes() for path in workspace.glob("drafts/*.journal")):
        return True
    shutil.rmtree(workspace / "drafts", ignore_errors=True)
    return False


@pytest.mark.parametrize(
    ("remote", "seed"), [*(("folder", seed) for seed in range(4)), ("s3", 4)], indirect=["remote"]
)
def test_three_workspaces_end_in_agreement_whatever_they_do(remote, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # A kill loses no write, and this is quicker.
    monkeypatch.setattr(boto3, "Session", functools.cache(boto3.Session))  # Each is slow to load.
    fleet = Fleet(tmp_path, remote, seed)
    fleet.sync(workflows.push, fleet.homes[0])
    for _ in range(2):
        fleet.live(20 if remote.startswith("s3") else 60)
        fleet.settle()
    fleet.assert_agreed()
    assert all(fleet.counts[each] for each in ("carried", "conflicts", "killed"))
