import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from robot_cl.core import JOINTS, Camera, InputError
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.store.arrays import ArrayWriter, read_chunks
from support import TESTS, contents, make_spec, make_step, store_episode

SPEC = make_spec()


def steps(count, spec=SPEC):
    return [make_step(spec, index) for index in range(count)]


@settings(max_examples=40)
@given(
    rows=st.sampled_from([0, 1, 255, 256, 257, 512]) | st.integers(0, 700),
    row_shape=st.lists(st.integers(0, 4), max_size=3).map(tuple),
    dtype=st.sampled_from(["uint8", "uint16", "int32", "float32", "float64"]),
)
def test_zarr_and_our_reader_both_get_back_what_was_written(
    tmp_path_factory, rows, row_shape, dtype
):
    folder = tmp_path_factory.mktemp("array") / "values"
    values = np.random.default_rng(rows).uniform(0, 250, (rows, *row_shape)).astype(dtype)
    writer = ArrayWriter(folder, row_shape, dtype)
    for row in values:
        writer.append(row)
    writer.close()
    for read in (zarr.open_array(folder, mode="r")[:], np.concatenate([*read_chunks(folder)])):
        np.testing.assert_array_equal(read, values, strict=True)


@pytest.mark.filterwarnings("error")
def test_plain_zarr_reads_a_whole_store(tmp_path):
    episode = store_episode(tmp_path, SPEC, steps(5))
    root = zarr.open_group(tmp_path / "episodes", mode="r")
    group = root[episode.id]
    assert root.attrs["format_version"] == group.attrs["format_version"] == 1
    assert group.attrs["labels"]["instruction"] == "do task"
    assert len(dict(root.members(max_depth=None))) == 16
    assert group["sensors/eye/values"][3].tolist() == [[[3] * 3] * 16] * 12
    assert group["steps/executed"][:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert group["steps/target"][:, 0].tolist() == [1, 2, 3, 4, 5]
    assert np.isnan(group["steps/proposed"][:]).all()


def test_a_slow_camera_keeps_its_own_rate_and_times(tmp_path):
    fast, recorded = steps(9), []
    for index, step in enumerate(fast):
        frame = fast[index // 3 * 3].observation
        times = {JOINTS: step.observation.time, "eye": frame.time - 0.01}
        seen = replace(step.observation, images=frame.images, capture_times=times)
        recorded.append(replace(step, observation=seen))
    episode = store_episode(tmp_path, SPEC, recorded)
    assert episode.read("sensors/eye/time") == pytest.approx([-0.01, 0.29, 0.59])
    shown = np.concatenate([*episode.readings("eye", np.arange(9))])
    assert shown[:, 0, 0, 0].tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6]


def test_real_camera_sizes_stream_in_bounded_pieces(tmp_path):
    spec = replace(SPEC, cameras=(Camera("eye", 480, 640),))
    pieces = [*store_episode(tmp_path, spec, steps(30, spec)).readings("eye", np.arange(1, 30, 2))]
    assert max(piece.nbytes for piece in pieces) <= 4 << 20
    assert np.concatenate(pieces)[:, 0, 0, 0].tolist() == list(range(1, 30, 2))


@pytest.mark.parametrize("name", ["/camera/image_raw", "..", "zarr.json", "__x", "caméra 1"])
def test_any_camera_name_stays_inside_its_episode(tmp_path, name):
    spec = make_spec(cameras=(name,))
    episode = store_episode(tmp_path, spec, steps(2, spec))
    sensors = zarr.open_group(episode.path / "sensors", mode="r")
    assert {group.attrs["name"] for _, group in sensors.groups()} == {JOINTS, name}
    assert next(episode.readings(name, np.array([1]))).max() == 1


def test_a_recording_may_have_no_actions(tmp_path):
    episode = store_episode(tmp_path, replace(SPEC, action=None), steps(3))
    assert (episode.steps, episode.spec.action, episode.imitable) == (3, None, False)


def test_labels_change_but_recordings_do_not(tmp_path):
    episode, store = store_episode(tmp_path, SPEC, steps(3)), EpisodeStore(tmp_path)
    before = contents(store.path)
    store.relabel(episode, success=False)
    store.relabel(episode, instruction="other")
    assert store.get(episode.id).labels == Labels("task", "other", success=False)
    assert contents(store.path) == before


def test_an_unfinished_episode_is_not_in_the_store(tmp_path):
    store = EpisodeStore(tmp_path)
    writer = store.writer(SPEC, Labels("task", "do"), Origin("demonstration", "task"))
    writer.append(make_step(SPEC, 0))
    assert store.ids() == []
    writer.finish(None, interrupted=True)
    writer.wait()
    [episode] = store.episodes()
    assert episode.interrupted and not episode.imitable


def test_a_write_that_fails_is_reported(tmp_path):
    (tmp_path / "drafts").write_text("in the way")
    with pytest.raises(OSError, match="drafts"):
        store_episode(tmp_path, SPEC, steps(3))
    assert EpisodeStore(tmp_path).ids() == []


def test_writers_killed_side_by_side_leave_every_finished_episode_whole(tmp_path):
    program = (
        "import sys; from support import *; spec = make_spec()\n"
        "steps = [make_step(spec, index) for index in range(20)]\n"
        "while True: print(store_episode(sys.argv[1], spec, steps).id)"
    )
    command = [sys.executable, "-u", "-c", program, tmp_path]
    writers = [
        subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True) for _ in "ab"
    ]
    finished = {writer.stdout.readline().strip() for _ in range(5) for writer in writers}
    for writer in writers:
        writer.kill()
        writer.communicate()
    store = EpisodeStore(tmp_path)
    assert len(finished) == 10 and finished <= set(store.ids())
    for episode_id in store.ids():
        assert store.get(episode_id).read("sensors/eye/values")[:, 0, 0, 0].tolist() == [*range(20)]


def test_a_flipped_bit_is_found_and_the_way_out_is_given(tmp_path):
    episode = store_episode(tmp_path, SPEC, steps(3))
    chunk = episode.path / "steps/target/c.0.0"
    data = bytearray(chunk.read_bytes())
    data[-6] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(InputError, match=f"checksum.*episode={episode.id} set_retired=true"):
        episode.read("steps/target")


def test_one_unreadable_episode_does_not_hide_the_rest(tmp_path, caplog):
    good, bad = (store_episode(tmp_path, SPEC, steps(3)) for _ in range(2))
    (bad.path / "zarr.json").write_text("{")
    assert EpisodeStore(tmp_path).episodes() == [good]
    assert bad.id in caplog.text


def test_a_damaged_root_hides_nothing_and_is_rewritten(tmp_path):
    store_episode(tmp_path, SPEC, steps(3))
    (tmp_path / "episodes/zarr.json").write_text("")
    assert len(EpisodeStore(tmp_path).episodes()) == 1
    store_episode(tmp_path, SPEC, steps(3))
    assert len(zarr.open_group(tmp_path / "episodes", mode="r")) == 2


def test_a_newer_format_is_refused_not_skipped(tmp_path):
    path = store_episode(tmp_path, SPEC, steps(3)).path / "zarr.json"
    metadata = json.loads(path.read_text())
    metadata["attributes"]["format_version"] = 2
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="Upgrade robot-cl"):
        EpisodeStore(tmp_path).episodes()
