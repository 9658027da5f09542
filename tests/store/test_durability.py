"""Crashes, power cuts and full disks."""

import errno
import fcntl
import functools
import itertools
import os
import random
import resource
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from copies import add_version, hidden, killed_at, promote_new
from robot_cl import workflows
from robot_cl.core import JOINTS
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.store import EpisodeStore, Labels, Origin, arrays, draft, episode_store, writer
from robot_cl.workspace.versions import VersionStore
from support import (
    COMMAND,
    TESTS,
    cli_json,
    flip_bit,
    make_spec,
    make_steps,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)

pytestmark = pytest.mark.slow

SPEC = video_spec()
RECORDER = """
import itertools, sys, time
from support import *
spec = video_spec()
steps = video_steps(spec, int(sys.argv[2]))
store = EpisodeStore(sys.argv[1])
while True:
    writer = store.writer(spec, Labels("task", "do"), Origin("demonstration", "task"), patient=True)
    for number, step in enumerate(steps, 1):
        writer.append(step)
        print(writer.id, number, "running", flush=True)
        time.sleep(float(sys.argv[3]))
    writer.finish(True)
    writer.wait()
    print(writer.id, number, "finished", flush=True)
"""


def start_recorder(workspace, steps, pause_s=0.0):
    command = [sys.executable, "-c", RECORDER, workspace, str(steps), str(pause_s)]
    return subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True)


def kill(recorder, lines):
    """Returns how far it had got with each episode."""
    recorder.kill()
    rows = [
        line.split()
        for line in (*lines, *recorder.stdout)
        if line.endswith("ed\n") or line.endswith("ng\n")
    ]
    recorder.communicate()
    return {episode_id: (int(steps), state == "finished") for episode_id, steps, state in rows}


def assert_true_to_its_steps(episode):
    episode.verify()
    assert episode.seen(JOINTS)[:, 0].tolist() == [*range(episode.steps)]
    assert numbers_in(episode.seen("eye")) == [*range(episode.steps)]


def test_five_saved_episodes_and_the_running_one_survive_kill_9(tmp_path):
    recorder = start_recorder(tmp_path, 100)
    told = kill(recorder, [recorder.stdout.readline() for _ in range(5 * 101 + 60)])
    listed = cli_json("episodes", f"workspace={tmp_path}")["episodes"]
    assert [(row["steps"], row["interrupted"]) for row in listed[:5]] == [(100, False)] * 5
    assert listed[5]["steps"] >= told[listed[5]["id"]][0] - 30
    assert listed[-1]["interrupted"] or listed[-1]["steps"] == 100
    for episode in stored(tmp_path):
        assert_true_to_its_steps(episode)
    assert not [*(tmp_path / "drafts").iterdir()]


def test_two_writers_killed_at_random_beside_a_sampler_lose_nothing(tmp_path):
    rng, told = random.Random(0), {}
    store_episode(tmp_path, SPEC, video_steps(SPEC, 3))
    dataset = ReplayDataset(tmp_path, image_size=64)
    for _ in range(4):
        recorders = [start_recorder(tmp_path, 40, 0.002) for _ in range(2)]
        for recorder in recorders:
            lines = [recorder.stdout.readline() for _ in range(rng.randint(42, 120))]
            assert dataset.refresh() >= 0
            sample = dataset[-1]
            assert numbers_in(sample["images"]["eye"]) == sample["step"] == sample["joints"][0]
            told |= kill(recorder, lines)
    episodes = {episode.id: episode for episode in stored(tmp_path)}
    for episode_id, (steps, finished) in told.items():
        kept = episodes[episode_id].steps if episode_id in episodes else 0
        assert (
            (kept, episodes[episode_id].interrupted) == (40, False)
            if finished
            else kept >= steps - 30
        )
    for episode in episodes.values():
        assert_true_to_its_steps(episode)
    dataset.refresh()
    assert len(dataset) >= 3 + 8 * 40
    assert workflows.check(workspace=tmp_path).problems == []


def test_a_live_recording_is_not_taken_for_a_dead_one(tmp_path):
    store = EpisodeStore(tmp_path)
    running = store.writer(SPEC, Labels("task", "do"), Origin("demonstration", "task"), True)
    for step in video_steps(SPEC, 40):
        running.append(step)
    assert cli_json("check", f"workspace={tmp_path}") == {
        "problems": [], "recovered": [], "episodes": 0, "versions": 0
    }  # fmt: skip
    running.finish(True)
    running.wait()
    assert store.get(running.id).steps == 40


class EmulatedDisk:
    """Remembers only what was synced, and so can say what a power cut would leave at any time."""

    def __init__(self, root, monkeypatch):
        self.root, self.synced, self.moments, self.held = root.stat().st_ino, {}, [], []
        self.note = None
        real = os.fsync

        def fsync(descriptor):
            path, found = Path(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)
            self.held.append(os.dup(descriptor))  # So that its inode is not used again.
            if stat.S_ISDIR(found.st_mode):
                kept = {entry.name: (entry.inode(), entry.is_dir()) for entry in os.scandir(path)}
            else:
                kept = path.read_bytes()
            self.synced[found.st_ino] = kept
            self.moments.append((dict(self.synced), self.note))
            real(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)

    def restore(self, synced, folder, inode=None):
        folder.mkdir()
        for name, (child, is_folder) in synced.get(inode or self.root, {}).items():
            if is_folder:
                self.restore(synced, folder / name, child)
            else:
                (folder / name).write_bytes(synced.get(child, b""))


@pytest.mark.skipif(sys.platform != "linux", reason="the emulated disk reads /proc")
def test_a_power_cut_at_any_sync_keeps_what_was_promised(tmp_path, monkeypatch):
    (live := tmp_path / "live").mkdir()
    with monkeypatch.context() as patch:
        disk, real_sync = EmulatedDisk(live, patch), draft.Draft.sync

        def sync(self):
            marked = self._marked
            real_sync(self)
            if marked is not None:
                disk.moments.append((dict(disk.synced), marked.arrays["steps/time"].rows))
                disk.note = disk.moments[-1][1]

        patch.setattr(draft.Draft, "sync", sync)
        patch.setattr(writer, "_SYNC_S", 0.02)
        running = EpisodeStore(live / "ws").writer(
            SPEC, Labels("t", "do"), Origin("demonstration", "t")
        )
        for number, step in enumerate(video_steps(SPEC, 24), 1):
            running.append(step)
            while number % 12 == 0 and (disk.note or 0) < number:
                time.sleep(0.01)
        running.finish(True)
        running.wait()
    disk.moments.append((disk.synced, "finished"))
    for descriptor in disk.held:
        os.close(descriptor)

    assert {12, 24} <= {promised for _, promised in disk.moments}
    for number, (synced, promised) in enumerate(disk.moments):
        disk.restore(synced, copy := tmp_path / str(number))
        episodes = stored(copy / "ws")
        if promised == "finished":
            assert [(e.steps, e.interrupted, e.labels.success) for e in episodes] == [
                (24, False, True)
            ]
        elif promised:
            assert episodes[0].steps >= promised
        for episode in episodes:
            assert_true_to_its_steps(episode)
        shutil.rmtree(copy)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A workspace whose only recording was killed on the way."""
    workspace = tmp_path_factory.mktemp("killed")
    recorder = start_recorder(workspace, 250, 0.005)
    kill(recorder, [recorder.stdout.readline() for _ in range(70)])
    return workspace


@settings(max_examples=30)
@given(data=st.data())
def test_whatever_tails_a_power_cut_tears_the_recovery_is_a_true_beginning(
    killed, tmp_path_factory, data
):
    workspace = shutil.copytree(killed, tmp_path_factory.mktemp("torn") / "workspace")
    files = sorted([*workspace.glob("drafts/**/c.0*"), *workspace.glob("drafts/*.journal")])
    for path in data.draw(st.lists(st.sampled_from(files), max_size=4)):
        whole = path.read_bytes()
        kept = int(len(whole) * data.draw(st.floats(0.7, 1)))
        path.write_bytes(whole[:kept] + bytes(len(whole) - kept) * data.draw(st.booleans()))
    [episode] = stored(workspace)
    assert episode.interrupted and episode.steps >= 6
    assert_true_to_its_steps(episode)


def test_a_recovery_that_is_itself_cut_short_is_repeated(killed, tmp_path, monkeypatch):
    expected = stored(shutil.copytree(killed, tmp_path / "once"))[0].steps
    workspace, calls, real = (
        shutil.copytree(killed, tmp_path / "twice"),
        itertools.count(),
        arrays.append,
    )

    def failing(path, data):
        if next(calls) == 5:
            raise OSError(errno.EIO, "cut short")
        real(path, data)

    monkeypatch.setattr(arrays, "append", failing)
    assert stored(workspace) == []
    [episode] = stored(workspace)
    assert episode.steps == expected
    assert_true_to_its_steps(episode)


def test_a_full_disk_stops_the_recorder_and_keeps_everything(tmp_path):
    """On a real file system of 4 MB, mounted in a namespace of the test's own."""
    (disk := tmp_path / "disk").mkdir()
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=4m none {disk}"
    if not shutil.which("unshare") or subprocess.run([*namespace, "sh", "-c", mount]).returncode:
        pytest.skip("this machine allows no mount namespace")
    record = f"{' '.join(COMMAND)} record task=red_to_yellow episodes=50 workers=1 workspace={disk}"
    script = f"{mount} && {record} robot.rate_hz=50; echo $?; cp -r {disk} {tmp_path / 'after'}"
    done = subprocess.run([*namespace, "sh", "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "2" and "Free some disk space" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    finished = len(EpisodeStore(tmp_path / "after").ids())
    result = workflows.check(workspace=tmp_path / "after")
    assert result.problems == [] and 2 <= finished <= result.episodes < 50
    assert all(e.interrupted or e.labels.success for e in stored(tmp_path / "after"))


def test_a_disk_that_fills_within_a_line_of_the_index_leaves_it_whole(tmp_path):
    episode = store_episode(tmp_path, SPEC, video_steps(SPEC, 3))
    index = EpisodeStore(tmp_path).index
    before, limits = index.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        index.add(episode.id)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert before and index.path.read_bytes() == before


@pytest.mark.parametrize("free_writes", [70, 95, 131])
def test_the_running_episode_is_kept_up_to_the_write_that_failed(
    tmp_path, monkeypatch, free_writes
):
    calls, real = itertools.count(), arrays.append

    def filling(path, data):
        if next(calls) == free_writes:
            real(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path, data)

    monkeypatch.setattr(arrays, "append", filling)
    running = EpisodeStore(tmp_path).writer(
        SPEC, Labels("t", "do"), Origin("demonstration", "t"), True
    )
    given = 0
    with pytest.raises(OSError, match="No space"):
        for step in video_steps(SPEC, 250):
            running.append(step)
            given += 1
    with pytest.raises(OSError, match="No space"):
        running.wait()
    [episode] = stored(tmp_path)
    assert episode.interrupted and episode.steps > max(given - 30, 0)
    assert_true_to_its_steps(episode)


@pytest.mark.parametrize("in_journal", [False, True])
def test_damage_early_in_an_unfinished_recording_is_reported_and_nothing_is_deleted(
    killed, tmp_path, in_journal
):
    workspace = shutil.copytree(killed, tmp_path / "workspace")
    [packets, *_] = workspace.glob("drafts/**/packets/c.0")
    [journal] = workspace.glob("drafts/*.journal")
    if in_journal:
        flip_bit(journal, journal.read_bytes().rindex(b'"layout"'))
    else:
        flip_bit(packets, 100)
    before = packets.read_bytes()
    [problem] = workflows.check(workspace=workspace).problems
    assert "unfinished recording is damaged" in problem.problem
    assert (workspace / "damaged" / packets.relative_to(workspace)).read_bytes() == before


def kills(workspace, work):
    """Yields a copy of the workspace for each point at which `work` on it can be killed."""
    for step in itertools.count():
        copy = shutil.copytree(workspace, workspace.with_name(f"killed-{step}"))
        if not killed_at(step, functools.partial(work, copy)):
            assert step > 2
            return
        yield copy


def test_a_purge_that_is_killed_anywhere_is_either_not_begun_or_remembered(tmp_path):
    spec, home, remote = make_spec(cameras=()), tmp_path / "home", tmp_path / "remote"
    episode = store_episode(home, spec, make_steps(spec, 2))
    workflows.episodes(episode=episode.id, set_retired=True, workspace=home)
    workflows.push(remote, workspace=home)
    for copy in kills(home, lambda copy: workflows.episodes(purge=True, workspace=copy)):
        assert workflows.pull(remote, workspace=copy).episodes == []
        assert workflows.check(workspace=copy).problems == [] and hidden(copy) == []
        assert workflows.push(copy, workspace=remote).episodes == []


def test_what_a_killed_save_of_a_version_leaves_goes_with_the_next_one(tmp_path):
    promote_new(home := tmp_path / "home")
    for copy in kills(home, promote_new):
        add_version(copy)
        assert hidden(copy) == [] and workflows.check(workspace=copy).problems == []
        assert VersionStore(copy).history() in (["v1"], ["v1", "v2"])


def test_check_removes_an_abandoned_save_but_not_one_in_progress(tmp_path, monkeypatch):
    (abandoned := tmp_path / "versions" / f".{'0' * 32}").mkdir(parents=True)
    real, checks = os.fsync, []

    def fsync(descriptor):
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", real)
            checks.append(workflows.check(workspace=tmp_path).problems)

    workflows.check(workspace=tmp_path)
    assert not abandoned.exists()
    monkeypatch.setattr(os, "fsync", fsync)
    promote_new(tmp_path)
    assert VersionStore(tmp_path).current() == "v1" and checks and not any(checks)


def test_a_dead_recorder_is_recovered_where_locks_work_as_on_nfs(tmp_path, monkeypatch):
    def flock(file, operation, real=fcntl.flock):
        is_read_only = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if is_read_only and operation & fcntl.LOCK_EX:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(file, operation)

    recorder = start_recorder(tmp_path, 1000, 0.02)
    [episode_id] = kill(recorder, [recorder.stdout.readline() for _ in range(40)])
    monkeypatch.setattr(fcntl, "flock", flock)
    assert EpisodeStore(tmp_path).recover() == [episode_id]


def test_a_purge_goes_on_if_a_cached_file_has_just_been_evicted(tmp_path, monkeypatch):
    store = EpisodeStore(tmp_path)
    episode = store.relabel(store_episode(tmp_path, SPEC, video_steps(SPEC, 3)), retired=True)
    listed = [(episode.id, tmp_path / "evicted")]
    monkeypatch.setattr(episode_store, "cached_files", lambda workspace: listed)
    assert store.purge([episode]) > 0 and not store.ids()
