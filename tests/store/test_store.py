import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from robot_cl.core import JOINTS, InputError, Signal
from robot_cl.store import EpisodeStore, Labels, Origin, arrays, index, video
from robot_cl.store.formats.exporting import still
from robot_cl.store.layout import Layout
from robot_cl.store.locks import if_abandoned, locked
from support import (
    contents,
    flip_bit,
    make_spec,
    make_step,
    make_steps,
    numbered_image,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)

SPEC = make_spec()


def steps(count, spec=SPEC):
    return make_steps(spec, count)


def begin(workspace, spec=SPEC):
    return EpisodeStore(workspace).writer(
        spec, Labels("task", "do"), Origin("demonstration", "task")
    )


@settings(max_examples=40)
@given(
    pieces=st.lists(st.integers(0, 40), max_size=5),
    row_shape=st.lists(st.sampled_from([0, 1, 3, 40]), max_size=3).map(tuple),
    dtype=st.sampled_from(["bool", "uint8", "uint16", "int32", "float32", "float64"]),
)
def test_zarr_and_our_reader_both_get_back_what_was_written(
    tmp_path_factory, pieces, row_shape, dtype
):
    group = tmp_path_factory.mktemp("array")
    values = np.random.default_rng(0).uniform(0, 250, (sum(pieces), *row_shape)).astype(dtype)
    writer = arrays.ArrayWriter(group / "values", row_shape, dtype)
    for piece in np.split(values, np.cumsum(pieces, dtype=int)):
        writer.extend(piece)
        writer.flush()
    arrays.finish(group / "values", array := writer.flushed)
    Layout({}, {"values": array}).write_metadata(group)
    arrays.verify(group / "values", array)
    for read in (
        zarr.open_array(group / "values", mode="r")[:],
        arrays.read(group / "values", array),
    ):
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
    for number, step in enumerate(fast):
        frame = fast[number // 3 * 3].observation
        times = {JOINTS: step.observation.time, "eye": frame.time - 0.01}
        seen = replace(step.observation, images=frame.images, capture_times=times)
        recorded.append(replace(step, observation=seen))
    episode = store_episode(tmp_path, SPEC, recorded)
    assert episode.read("sensors/eye/time") == pytest.approx([-0.01, 0.29, 0.59])
    assert episode.seen("eye")[:, 0, 0, 0].tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6]


def test_joints_at_100_hz_and_a_camera_at_30_hz_with_a_gap_keep_their_times(tmp_path):
    spec = video_spec()
    writer, joint_times = begin(tmp_path, spec), np.arange(100) / 100
    frames = [number for number in range(30) if not 10 <= number < 20]
    given = 0
    for number, step in enumerate(video_steps(spec, 30)):
        while given < 100 and joint_times[given] <= step.observation.time:
            writer.add_reading(JOINTS, [given, 0], joint_times[given])
            given += 1
        frame = max(each for each in frames if each <= number)
        times = {JOINTS: joint_times[given - 1], "eye": frame / 30}
        seen = replace(step.observation, images={"eye": numbered_image(frame)}, capture_times=times)
        writer.append(replace(step, observation=seen))
    writer.finish(True)
    writer.wait()
    [episode] = stored(tmp_path)
    assert episode.times(JOINTS).tolist() == joint_times[:97].tolist()
    assert episode.times("eye").tolist() == [number / 30 for number in frames]
    assert episode.seen(JOINTS)[:4, 0].tolist() == [0, 3, 6, 10]
    assert numbers_in(episode.seen("eye"))[8:22] == [8, *[9] * 11, 20, 21]


def test_depth_and_other_signals_are_stored_exactly(tmp_path):
    signals = Signal("depth", (48, 64), "uint16", "mm"), Signal("force", (3,), unit="N")
    spec = replace(SPEC, signals=signals)
    depth = np.random.default_rng(0).integers(0, 65536, (4, 48, 64), np.uint16)
    recorded = []
    for number, step in enumerate(steps(4)):
        given = {"depth": depth[number]} | ({"force": np.array([1.5, 2, 3])} if number == 2 else {})
        recorded.append(replace(step, observation=replace(step.observation, signals=given)))
    episode = store_episode(tmp_path, spec, recorded)
    assert episode.spec == spec
    np.testing.assert_array_equal(episode.seen("depth"), depth, strict=True)
    np.testing.assert_array_equal(zarr.open_array(episode.path / "sensors/depth/values")[:], depth)
    assert episode.rows_seen("force").tolist() == [-1, -1, 0, 0]
    assert episode.seen("force")[:, 0].tolist() == [0, 0, 1.5, 1.5]


@pytest.mark.parametrize("size", [(480, 640), (201, 133)])
def test_large_cameras_are_compact_video_with_any_frame_in_reach(tmp_path, size):
    spec = video_spec(height=size[0], width=size[1])
    episode = store_episode(tmp_path, spec, video_steps(spec, 30))
    assert episode.codec("eye").name == "h264"
    packets = zarr.open_group(episode.path, mode="r")["sensors/eye/packets"]
    assert packets[:].tobytes() == b"".join(packet.data for packet in episode.packets("eye"))
    assert packets.shape[0] < 30 * size[0] * size[1] * 3 / 30
    pieces = [*episode.readings("eye", np.arange(1, 30, 2))]
    assert max(piece.nbytes for piece in pieces) <= 4 << 20
    assert numbers_in(np.concatenate(pieces)) == list(range(1, 30, 2))
    shown = episode.seen("eye", np.array([29, 0, 7, 7]))
    assert numbers_in(shown) == [29, 0, 7, 7]
    assert np.abs(shown[2].astype(int) - numbered_image(7, *size)).mean() < 4


def test_a_reused_decoder_carries_nothing_from_one_image_to_the_next(tmp_path):
    spec = video_spec()
    episode = store_episode(tmp_path, spec, video_steps(spec, 2))
    before = episode.seen("eye")
    for number, suffix in enumerate([".png", ".png", ".jpg", ".png", ".jpg"]):
        data = still(numbered_image(number), suffix)
        image = video.to_rgb(video.decode_still(data), video.still_codec(data), 144, 192)
        assert np.abs(image.astype(int) - numbered_image(number)).mean() <= 2 * (suffix == ".jpg")
    np.testing.assert_array_equal(episode.seen("eye"), before)


@pytest.mark.parametrize(
    "name", ["/camera/image_raw", "..", "zarr.json", "__x", "caméra 1", "カメラ" * 40]
)
def test_any_camera_name_stays_inside_its_episode(tmp_path, name):
    spec = make_spec(cameras=(name,))
    episode = store_episode(tmp_path, spec, steps(2, spec))
    sensors = zarr.open_group(episode.path / "sensors", mode="r")
    assert {group.attrs["name"] for _, group in sensors.groups()} == {JOINTS, name}
    assert next(episode.readings(name, np.array([1]))).max() == 1


def test_a_recording_may_have_no_actions(tmp_path):
    episode = store_episode(tmp_path, replace(SPEC, action=None), steps(3))
    assert (episode.steps, episode.spec.action, episode.is_usable_demo) == (3, None, False)


def test_labels_change_but_recordings_do_not(tmp_path):
    episode, store = store_episode(tmp_path, SPEC, steps(3)), EpisodeStore(tmp_path)
    before = contents(store.path)
    store.relabel(episode, success=False)
    store.relabel(episode, instruction="other")
    assert store.get(episode.id).labels == Labels("task", "other", success=False)
    assert contents(store.path) == before


def test_an_unfinished_episode_is_not_in_the_store(tmp_path):
    store = EpisodeStore(tmp_path)
    writer = begin(tmp_path)
    writer.append(make_step(SPEC, 0))
    assert store.episodes() == []
    writer.finish(None, interrupted=True)
    writer.wait()
    [episode] = store.episodes()
    assert episode.interrupted and not episode.is_usable_demo


def test_a_write_that_fails_is_reported(tmp_path):
    (tmp_path / "drafts").write_text("in the way")
    with pytest.raises(OSError, match="drafts"):
        store_episode(tmp_path, SPEC, steps(3))
    assert EpisodeStore(tmp_path).ids() == []


def test_a_bad_reading_stops_the_recording_and_keeps_what_came_before(tmp_path):
    wrong = make_step(make_spec("abc"), 10)
    with pytest.raises(InputError, match=r"joints the shape \(2,\), but a reading has \(3,\)"):
        store_episode(tmp_path, SPEC, [*steps(10), wrong])
    [episode] = stored(tmp_path)
    assert (episode.steps, episode.interrupted) == (10, True)


def test_losing_one_episode_shifts_no_other(tmp_path):
    spec = video_spec()
    episodes = [store_episode(tmp_path, spec, video_steps(spec, 5, 10 * n)) for n in range(4)]
    shutil.rmtree(episodes[1].path)
    store_episode(tmp_path, spec, video_steps(spec, 5, 40))
    assert [numbers_in(e.seen("eye"))[0] for e in stored(tmp_path)] == [0, 20, 30, 40]
    assert numbers_in(EpisodeStore(tmp_path).get(episodes[2].id).seen("eye")) == [*range(20, 25)]


def test_appending_and_opening_read_no_other_episode(tmp_path, monkeypatch):
    """Which is why their cost stays flat. The benchmark has the times."""
    for _ in range(20):
        store_episode(tmp_path, SPEC, steps(1))
    read, real = [], index.read_attributes
    monkeypatch.setattr(index, "read_attributes", lambda path: read.append(path.name) or real(path))
    with monkeypatch.context() as patch:
        patch.setattr(EpisodeStore, "ids", None)
        new = store_episode(tmp_path, SPEC, steps(1))
    assert len(stored(tmp_path)) == 21
    assert set(read) == {new.id}


@settings(max_examples=25)
@given(cut=st.integers(0, 5000), junk=st.binary(max_size=30))
def test_no_state_of_the_index_changes_what_is_listed(tmp_path_factory, cut, junk):
    workspace = tmp_path_factory.mktemp("index")
    episodes = [store_episode(workspace, SPEC, steps(count)) for count in (1, 2, 3)]
    text = (workspace / "index.log").read_bytes()
    (workspace / "index.log").write_bytes(text[:cut] + junk + text[cut + 7 :])
    assert stored(workspace) == episodes == stored(workspace)


def test_recorders_side_by_side_get_different_numbers(tmp_path):
    store = EpisodeStore(tmp_path)
    store_episode(tmp_path, SPEC, steps(1), number=4)
    with store.numbers("demonstration", "task", 3) as first:
        with store.numbers("demonstration", "task", 2) as second:
            assert (first, second) == (range(5, 8), range(8, 10))
        with store.numbers("rollout", "task", 2) as other:
            assert other == range(2)


def test_a_flipped_bit_is_found_and_the_way_out_is_given(tmp_path):
    episode = store_episode(tmp_path, SPEC, steps(3))
    flip_bit(episode.path / "steps/target/c.0.0", -6)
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
    path.write_text(json.dumps(metadata, indent=1))
    with pytest.raises(InputError, match="Upgrade robot-cl"):
        EpisodeStore(tmp_path).episodes()


def test_a_held_lock_can_refuse_in_place_of_waiting(tmp_path):
    path = tmp_path / "new/a.lock"
    with locked(path), pytest.raises(InputError, match="Wait"), locked(path, "Wait for it."):
        pass
    with locked(path, "Wait for it."), if_abandoned(path) as taken:
        assert not taken
