"""Importing ROS 1 and ROS 2 bags."""

import contextlib
import itertools
import json
import sqlite3
import struct

import cv2
import mcap.reader
import mcap.writer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from rosbags.typesys import get_types_from_msg

from robot_cl import workflows
from robot_cl.core import JOINTS, InputError
from robot_cl.store.formats.exporting import still
from robot_cl.store.formats.ros import rvl, storage
from sources import EPOCH_S, Bag, imported, warned
from support import cli_json, contents, flip_bit, numbered_image, numbers_in

KINDS = [
    *(("mcap", how) for how in (None, "STORAGE", "MESSAGE")),
    *(("sqlite", how) for how in (None, "FILE")),
    *(("ros1", how) for how in (None, "BZ2", "LZ4")),
]


def write(bag, folder, compression=None):
    return bag.write(folder / ("demo.bag" if bag.kind == "ros1" else "demo"), compression)


def data_file(path):
    return path if path.is_file() else next(p for p in path.iterdir() if p.name != "metadata.yaml")


@pytest.mark.parametrize(("kind", "compression"), KINDS)
def test_a_bag_is_aligned_by_time(tmp_path, kind, compression):
    result, [episode] = imported(write(Bag(kind).teleoperation(), tmp_path, compression), tmp_path)
    assert result.warnings == []
    assert (episode.steps, episode.spec.rate_hz, episode.count(JOINTS)) == (20, 10, 200)
    assert episode.spec.camera_names == ("camera_color", "wrist")
    assert episode.seen(JOINTS)[:, 0] * 640 == pytest.approx(range(0, 200, 10))
    assert episode.times(JOINTS) - EPOCH_S == pytest.approx(np.arange(200) / 100, abs=1e-6)
    assert episode.read("steps/target")[:, 0] == pytest.approx(np.arange(20) / 100)
    np.testing.assert_array_equal(episode.seen("camera_color")[7], numbered_image(7, 32, 48))
    assert numbers_in(episode.seen("wrist")) == [*range(20)]
    assert next(episode.packets("wrist")).data == still(numbered_image(0, 32, 48), ".jpg")


@pytest.mark.parametrize("kind", ["mcap", "sqlite", "ros1"])
@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_truncated_bag_is_salvaged_and_the_loss_is_told(tmp_path, kind, keeps_metadata):
    path = write(Bag(kind).teleoperation(6), tmp_path)
    whole = (file := data_file(path)).read_bytes()
    file.write_bytes(whole[: int(0.6 * len(whole))])
    if not keeps_metadata and path.is_dir():
        (path / "metadata.yaml").unlink()
    result, [episode] = imported(path, tmp_path)
    assert warned(result, "truncated", "messages were salvaged")
    assert warned(result, "lists 780") == (keeps_metadata and path.is_dir())
    assert 25 < episode.steps < 45 and numbers_in(episode.seen("camera_color")) == [
        *range(episode.steps)
    ]


def rewritten(path, target, messages=slice(None), **settings):
    """Copies an MCAP file with the format's own library."""
    with path.open("rb") as source, target.open("wb") as out:
        writer, channels = mcap.writer.Writer(out, **settings), {}
        writer.start("ros2")
        for schema, channel, message in [*mcap.reader.make_reader(source).iter_messages()][
            messages
        ]:
            if channel.id not in channels:
                number = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", number)
            writer.add_message(
                channels[channel.id], message.log_time, message.data, message.log_time
            )
        writer.finish()
    return target


@pytest.mark.parametrize("compression", ["ZSTD", "LZ4", "NONE"])
def test_a_damaged_chunk_costs_only_itself(tmp_path, compression):
    how = mcap.writer.CompressionType[compression]
    source = data_file(write(Bag().teleoperation(6), tmp_path))
    path = rewritten(source, tmp_path / "chunked.mcap", chunk_size=30_000, compression=how)
    with path.open("rb") as file:
        chunk = mcap.reader.make_reader(file).get_summary().chunk_indexes[5]
    flip_bit(path, chunk.chunk_start_offset + chunk.chunk_length // 2)
    result, [episode] = imported(path, tmp_path)
    shown = numbers_in(episode.seen("camera_color"))
    assert warned(result, "damaged chunk") and warned(result, "Gaps")
    assert 50 < len(shown) < 60 and (shown[0], shown[-1]) == (0, 59)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    bags = (Bag(kind).teleoperation(1) for kind in ("mcap", "sqlite", "ros1"))
    return [data_file(write(bag, tmp_path_factory.mktemp("bag"))) for bag in bags]


@settings(max_examples=90)
@given(data=st.data())
def test_a_bag_damaged_anywhere_imports_or_is_refused(files, tmp_path_factory, data):
    original, folder = data.draw(st.sampled_from(files)), tmp_path_factory.mktemp("damaged")
    whole = original.read_bytes()
    place = data.draw(st.integers(0, len(whole)) | st.integers(0, 9000))
    junk = data.draw(st.binary(min_size=1, max_size=8))
    tail = whole[place + len(junk) :] if data.draw(st.booleans()) else b""
    (folder / original.name).write_bytes(whole[:place] + junk + tail)
    with contextlib.suppress(InputError):
        imported(folder / original.name, folder)
        assert workflows.check(workspace=folder / "workspace").problems == []
    assert not [*folder.glob("workspace/staging/*")]


def test_a_split_bag_is_one_recording_and_separate_bags_are_not(tmp_path):
    source = data_file(write(Bag().teleoperation(), tmp_path))
    for folder, stem, steps in (("run", "run", [20]), ("all", "episode", [10, 10])):
        (tmp_path / folder).mkdir()
        for number, part in ((9, slice(130)), (10, slice(130, None))):
            rewritten(source, tmp_path / folder / f"{stem}_{number}.mcap", part)
        (tmp_path / f"{folder}_out").mkdir()
        _, episodes = imported(tmp_path / folder, tmp_path / f"{folder}_out")
        assert [episode.steps for episode in episodes] == steps
        assert [n for e in episodes for n in numbers_in(e.seen("wrist"))] == [*range(20)]


def test_a_humble_bag_without_definitions_and_with_a_write_ahead_log_is_read(tmp_path):
    file = data_file(write(Bag("sqlite").teleoperation(), tmp_path))
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as live:
        live.execute("DROP TABLE message_definitions")
        late = live.execute("SELECT * FROM messages WHERE id > 130").fetchall()
        live.execute("DELETE FROM messages WHERE id > 130")
        live.execute("PRAGMA journal_mode = WAL")
        live.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        before = contents(file.parent)
        assert imported(file.parent, tmp_path)[1][0].steps == 20
        assert contents(file.parent) == before


RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
DEPTH = np.arange(48, dtype=np.uint16).reshape(6, 8) * 1000


@pytest.mark.parametrize(
    ("encoding", "sent", "expected", "unit"),
    [
        ("bgr8", RGB[..., ::-1], RGB, None),
        ("bgra8", np.dstack([RGB[..., ::-1], RGB[..., 0]]), RGB, None),
        ("mono8", RGB[..., 0], RGB[..., [0, 0, 0]], None),
        ("yuv422", np.full((6, 8, 2), [128, 235], np.uint8), np.full_like(RGB, 255), None),
        (
            "bayer_rggb8",
            np.tile(np.uint8([[200, 90], [90, 10]]), (3, 4)),
            np.full_like(RGB, [200, 90, 10]),
            None,
        ),
        ("16UC1", DEPTH, DEPTH, "mm"),
        ("mono16", DEPTH.astype(">u2"), DEPTH, "unknown"),
        ("32FC1", np.float32(DEPTH / 7), np.float32(DEPTH / 7), "m"),
    ],
)
def test_raw_encodings_with_padded_rows(tmp_path, encoding, sent, expected, unit):
    bag = Bag()
    bag.joints(0, [0, 0, 0])
    bag.image(0, sent, encoding, "/eye", pad=4)
    _, [episode] = imported(write(bag, tmp_path), tmp_path)
    np.testing.assert_array_equal(episode.seen("/eye" if unit else "eye")[0], expected, strict=True)
    assert [signal.unit for signal in episode.spec.signals] == [unit] * bool(unit)


def test_compressed_depth_png_and_an_unknown_codec(tmp_path):
    bag, png = Bag(), bytes(cv2.imencode(".png", DEPTH)[1])
    bag.compressed(0, still(RGB, ".png"), "rgb8; png compressed bgr8", "/eye/compressed")
    bag.compressed(0, bytes(12) + png, "16UC1; compressedDepth png", "/mm/compressedDepth")
    bag.compressed(
        0, struct.pack("<iff", 0, 5000, -10) + png, "32FC1; compressedDepth", "/m/compressedDepth"
    )
    bag.compressed(0, b"\x82\x49\x83\x42", "vp9", "/other/compressed")
    with pytest.raises(InputError, match=r"camera /other/compressed: .*`cameras` in a mapping"):
        imported(source := write(bag, tmp_path), tmp_path)
    result, [episode] = imported(source, tmp_path, "cameras: {eye: /eye/compressed}")
    np.testing.assert_array_equal(episode.seen("eye")[0], RGB)
    np.testing.assert_array_equal(episode.seen("/mm/compressedDepth")[0], DEPTH)
    assert episode.seen("/m/compressedDepth")[0, 0, :2] == pytest.approx(
        [np.nan, 5000 / 1010], nan_ok=True
    )
    assert warned(result, "/other/compressed", "vp9")


def as_rvl(image):
    numbers, previous, pixels = [], 0, image.reshape(-1).tolist()
    for has_depth, run in itertools.groupby(pixels, bool):
        run = [*run]
        numbers += [0] * (has_depth and not numbers) + [len(run)]
        for value in run * has_depth:
            change, previous = value - previous, value
            numbers.append(2 * change if change >= 0 else -2 * change - 1)
    nibbles = ""
    for number in numbers + [0] * (not pixels[-1]):
        *lower, highest = (int(digit) for digit in f"{number:o}"[::-1])
        nibbles += "".join(f"{digit + 8:x}" for digit in lower) + str(highest)
    words = np.frombuffer(bytes.fromhex(nibbles + "0" * (-len(nibbles) % 8)), ">u4")
    return struct.pack("<II", *image.shape[::-1]) + words.astype("<u4").tobytes()


@given(arrays(np.uint16, (5, 7), elements=st.just(0) | st.integers(0, 65535)), st.data())
def test_rvl_is_exact_and_damage_is_refused_or_keeps_the_size(image, data):
    np.testing.assert_array_equal(rvl.decode(whole := as_rvl(image)), image, strict=True)
    with pytest.raises(InputError, match="damaged"):
        rvl.decode(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with contextlib.suppress(InputError):
        assert rvl.decode(whole[:8] + data.draw(st.binary(max_size=40))).shape == (5, 7)


def test_rvl_depth_is_a_signal_and_its_jpeg_is_no_camera(tmp_path):
    bag, header = Bag().teleoperation(1), struct.pack("<iff", 0, 5000, -10)
    for number in range(10):
        data = header + as_rvl(np.full((24, 32), 700 + number))[: 20 if number == 9 else None]
        bag.compressed(number / 10, data, "16UC1; compressedDepth rvl", "/mm/compressedDepth")
        bag.compressed(number / 10, data, "32FC1; compressedDepth rvl", "/m/compressedDepth")
        grey = bytes(cv2.imencode(".jpg", RGB[..., 0])[1])
        bag.compressed(number / 10, grey, "16UC1; jpeg compressed ", "/mm/compressed")
        bag.compressed(number / 10, grey, "mono8; jpeg compressed ", "/infrared/compressed")
        bag.compressed(number / 10, b"", "", "/infrared/compressedDepth")
        bag.compressed(number / 10, b"", "32FC1; jpeg compressed ", "/other_depth/compressed")
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert episode.spec.camera_names == ("camera_color", "infrared", "wrist")
    expected = np.broadcast_to(700 + np.arange(9)[:, None, None], (9, 24, 32))
    np.testing.assert_array_equal(episode.seen("/mm/compressedDepth")[:9], expected)
    assert episode.seen("/m/compressedDepth")[:9] == pytest.approx(5000 / (expected + 10))
    assert warned(result, "/mm/compressed:", "8 bits") and warned(result, "1 of 10", "damaged")


def test_joints_are_read_by_name_in_any_order_and_from_several_publishers(tmp_path):
    bag = Bag()
    bag.joints(0.0, [1, 2], ["a", "b"])
    bag.joints(0.1, [0.01], ["finger"])
    bag.joints(0.2, [4, 3], ["b", "a"])
    bag.joints(0.3, [9], ["a", "b"])
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert [(j.name, j.unit) for j in episode.spec.joints] == [
        ("a", "rad"),
        ("b", "rad"),
        ("finger", "unknown"),
    ]
    assert episode.seen(JOINTS).tolist() == [[1, 2, 0.01], [1, 2, 0.01], [3, 4, 0.01]]
    assert warned(result, "1 of 4 messages") and episode.spec.action is None


def test_units_come_from_the_urdf_and_degrees_are_not_taken_for_radians(tmp_path):
    urdf = (
        '<robot><joint name="b" type="prismatic"/><joint name="gripper" type="revolute"/></robot>'
    )
    for name, scale, units in (("si", 1, ["rad", "m", "rad"]), ("bridge", 90, ["unknown"] * 3)):
        bag = Bag()
        bag.add("/robot_description", 0, "std_msgs/String", urdf)
        bag.joints(0, [scale] * 3, ["a", "b", "gripper"])
        _, episodes = imported(bag.write(tmp_path / name), tmp_path)
        assert [joint.unit for joint in episodes[-1].spec.joints] == units


@pytest.mark.parametrize("camera_clock", [-500, 0, -EPOCH_S])
def test_clocks_that_disagree_are_told_and_bridged(tmp_path, camera_clock):
    """The joints are stamped 500 s before they are logged. The camera's stamps vary."""
    bag = Bag()
    for number in range(10):
        bag.joints(number / 10, [number / 10] * 3, stamp=number / 10 - 500)
        stamp = camera_clock + (number / 10 + 0.01) * (camera_clock != -EPOCH_S)
        bag.image(number / 10 + 0.03, numbered_image(number, 8, 16), stamp=stamp)
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert warned(result, "Clock mismatch", "/joint_states", "500 s")
    assert warned(result, "Clock mismatch", "/camera/color/image_raw") == (camera_clock == 0)
    assert numbers_in(episode.seen("camera_color")) == [*range(10)]
    assert episode.seen(JOINTS)[:, 0] * 10 == pytest.approx(range(10))
    _, [_, logged] = imported(tmp_path / "demo", tmp_path, "clock: log")
    assert logged.times(JOINTS)[0] == EPOCH_S == episode.times(JOINTS)[0] + 500


def test_a_camera_that_drops_out_is_told_and_not_learned_from(tmp_path):
    bag = Bag().teleoperation(4)
    lost = range(round((EPOCH_S + 1) * 1e9), round((EPOCH_S + 2.5) * 1e9))
    bag.messages = [m for m in bag.messages if m[0] not in lost or "wrist" not in m[1]]
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert warned(result, "Gaps", "1.6 s")
    assert numbers_in(episode.seen("wrist", episode.usable_steps())) == [*range(10), *range(25, 40)]


@pytest.mark.parametrize(
    ("mapping", "frames"),
    [
        ("cut: none", [[*range(20), *range(50, 70)]]),
        ("cut: {gap_s: 2}", [range(20), range(50, 70)]),
        ("cut: {every_s: 1}", [range(10), range(10, 20), range(50, 60), range(60, 70)]),
        ("cut: {at_s: [[5, 5.5], [0.3, 1]]}", [range(3, 10), range(50, 55)]),
        ("cut: {topic: /flag}", [range(5, 15), range(50, 70)]),
        ("cut: {topic: /say}", [range(2, 20), range(50, 60)]),
        ("rate_hz: 5\ncut: {at_s: [0, 1]}", [range(0, 10, 2)]),
    ],
)
def test_a_bag_can_be_cut_into_episodes(tmp_path, mapping, frames):
    bag = Bag().teleoperation().teleoperation(start=5)
    for time, on in ((0.45, True), (0.9, True), (1.45, False), (4.9, True)):
        bag.add("/flag", time, "std_msgs/Bool", on)
    for time, said in ((0.15, "open it"), (4, "close it"), (5.95, "stop")):
        bag.add("/say", time, "std_msgs/String", said)
    _, episodes = imported(write(bag, tmp_path), tmp_path, mapping)
    assert [numbers_in(e.seen("wrist")) for e in episodes] == [[*some] for some in frames]
    for episode, some in zip(episodes, frames, strict=True):
        assert numbers_in(episode.seen("camera_color")) == [*some]
        assert episode.seen(JOINTS)[:, 0] * 64 == pytest.approx([*some])
    if "/say" in mapping:
        assert [episode.labels.task for episode in episodes] == ["open_it", "close_it"]


def test_trajectories_and_a_gripper_topic_make_one_action(tmp_path):
    bag = Bag()
    for number in range(10):
        bag.joints(number / 10, [number / 10] * 3)
        bag.joints(number / 10 + 0.01, [number], ["c"], "/gripper/command")

    def point(value, tenths):
        due, none = bag.make("builtin_interfaces/Duration", 0, tenths * 10**8), np.zeros(0)
        return bag.make(
            "trajectory_msgs/JointTrajectoryPoint", np.array([value, -value]), none, none, none, due
        )

    for time, points in ((0.11, [(1.0, 2), (2.0, 6), (3.0, 9)]), (0.61, [(4.0, 1)])):
        plan = [point(*each) for each in points]
        bag.add(
            "/arm/joint_trajectory",
            time,
            "trajectory_msgs/JointTrajectory",
            bag.header(-EPOCH_S),
            ["a", "b"],
            plan,
        )
    _, [episode] = imported(write(bag, tmp_path), tmp_path)
    actions = dict(zip(episode.spec.action_names, episode.read("steps/target").T, strict=True))
    assert actions["a"] == pytest.approx([np.nan, 1, 1, 2, 2, 2, 4, 4, 4, 4], nan_ok=True)
    assert actions["c"].tolist() == [*range(10)]


def test_unnamed_and_vendor_commands_call_for_a_mapping(tmp_path):
    bag = Bag()
    bag.types.register(get_types_from_msg("string name\nfloat32 cmd", "vendor/msg/Command"))
    for number in range(5):
        bag.joints(number / 10, [number] * 3)
        layout = bag.make("std_msgs/MultiArrayLayout", [], 0)
        bag.add(
            "/forward/commands",
            number / 10,
            "std_msgs/Float64MultiArray",
            layout,
            np.arange(3.0) + number,
        )
        bag.add("/vendor/command", number / 10, "vendor/Command", "a", 0.5)
    source = write(bag, tmp_path)
    asked = cli_json("import", f"source={source}", status=2, cwd=tmp_path)
    assert "/forward/commands" in asked["error"] and "vendor/msg/Command" in asked["error"]
    assert (
        len(
            cli_json("import", f"source={source}", f"mapping={asked['mapping']}", cwd=tmp_path)[
                "episodes"
            ]
        )
        == 1
    )
    _, [_, named] = imported(source, tmp_path, "action: {names: [c, b, a], units: rad}")
    assert named.spec.action_names == ("c", "b", "a") and named.read("steps/target")[
        1
    ].tolist() == [1, 2, 3]
    assert named.seen("/vendor/command")[0] == [0.5]
    _, [*_, shifted] = imported(source, tmp_path, "joints: {only: [b]}\naction: next_joints")
    assert shifted.read("steps/target").tolist() == [[1], [2], [3], [4], [4]]


def stopping(bag, topic, after_s):
    end_ns = (EPOCH_S + after_s) * 1e9
    bag.messages = [m for m in bag.messages if not (m[1].startswith(topic) and m[0] > end_ns)]
    return bag


def test_a_command_topic_that_dies_is_not_held_as_the_action(tmp_path):
    bag = stopping(Bag().teleoperation(10), "/leader", 2)
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert warned(result, "fall silent") and episode.usable_steps().tolist() == [*range(25)]


def test_a_pause_in_the_commands_holds_the_last_if_the_robot_waits_too(tmp_path):
    bag = Bag()
    for number in range(60):
        bag.joints(number / 10, [min(number, 20) / 10] * 3)
        if number <= 20:
            bag.joints(number / 10, [number / 10] * 3, topic="/leader/joint_states")
    _, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert (episode.read("steps/target")[20:] == 2).all()


def test_a_camera_that_dies_does_not_silently_end_the_episode(tmp_path):
    bag = stopping(Bag().teleoperation(10), "/wrist", 3)
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert (episode.steps, episode.usable["target"]) == (100, 34) and warned(result, "66 of 100")
    result, _ = imported(stopping(bag, "/camera", 3).write(tmp_path / "both"), tmp_path / "other")
    assert warned(result, "cover only 2.9 s")


def test_a_first_bag_that_lacks_the_commands_does_not_decide_for_the_rest(tmp_path):
    (folder := tmp_path / "bags").mkdir()
    stopping(Bag().teleoperation(), "/leader", -1).write(folder / "a")
    Bag().teleoperation(start=3).write(folder / "b")
    result, episodes = imported(folder, tmp_path)
    assert [e.is_usable_demo for e in episodes] == [False, True] and warned(
        result, "a: It has no action"
    )


def test_an_image_that_does_not_decode_is_left_out(tmp_path):
    bag = Bag().teleoperation()
    bag.compressed(0.55, b"\xff\xd8\xff\xe0" + bytes(50))
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert warned(result, "1 of 21") and numbers_in(episode.seen("wrist")) == [*range(20)]


def test_degrees_on_one_topic_put_the_same_joints_in_doubt_on_all(tmp_path):
    bag = Bag()
    for number in range(20):
        bag.joints(number / 10, [5 * number] * 3)
        bag.joints(number / 10, [number / 5] * 3, topic="/leader/joint_states")
    result, [episode] = imported(write(bag, tmp_path), tmp_path)
    assert {v.unit for v in (*episode.spec.joints, *episode.spec.action.dimensions)} == {"unknown"}
    assert "radians" not in " ".join(result.assumptions)


def test_bags_at_different_rates_are_warned_of_and_a_mapping_unites_them(tmp_path):
    (folder := tmp_path / "bags").mkdir()
    for rate_hz in (30, 27):
        bag = Bag()
        for number in range(rate_hz):
            bag.joints(rate_hz + number / rate_hz, [number / 50] * 3)
        bag.write(folder / str(rate_hz))
    assert warned(imported(folder, tmp_path)[0], "(27, 30 Hz)")
    _, episodes = imported(folder, tmp_path, "rate_hz: 30")
    assert [e.spec.rate_hz for e in episodes if not e.labels.retired] == [30, 30]


def test_more_parts_of_a_split_bag_supersede_the_fewer_but_not_the_reverse(tmp_path):
    (folder := tmp_path / "run").mkdir()
    for part in range(2):
        written = Bag().teleoperation(start=2 * part).write(tmp_path / str(part))
        last = data_file(written).rename(folder / f"run_{part}.mcap")
        imported(folder, tmp_path)
    last.unlink()
    result, episodes = imported(folder, tmp_path)
    assert [(e.steps, e.labels.retired) for e in episodes] == [(20, True), (40, False)]
    assert warned(result, "has more of it")


def test_names_are_not_given_by_place_to_bags_whose_publishers_spoke_in_another_order(tmp_path):
    (folder := tmp_path / "bags").mkdir()
    for number, order in enumerate((["a", "finger"], ["finger", "a"])):
        bag = Bag()
        for step, name in enumerate(order * 3):
            bag.joints(10 * number + step / 10, [{"a": 1, "finger": 0.01}[name]], [name])
        bag.write(folder / f"bag{number}", None)
    with pytest.raises(InputError, match=r"only: \[a, finger\]"):
        imported(folder, tmp_path, "joints: {names: [pan, grip]}")
    _, episodes = imported(folder, tmp_path, "joints: {only: [a, finger], names: [pan, grip]}")
    assert [e.seen(JOINTS)[-1].tolist() for e in episodes] == [[1, 0.01]] * 2
    (alike := tmp_path / "alike").mkdir()
    assert len(imported(folder, alike, "joints: {units: [rad, rad]}")[1]) == 2


def test_a_bag_of_the_policy_node_says_who_drove_and_what_was_cut_short(tmp_path):
    bag, shown = Bag().teleoperation(5), json.dumps({"kind": "demonstration", "instruction": "a"})
    said = {0.15: shown, 0.55: "stop", 1.15: shown, 1.55: "interrupted", 2.15: "an earlier node's"}
    said |= {2.55: "stop", 3.15: shown.replace("demonstration", "rollout"), 3.55: "success"}
    for time, text in (said | {4.15: shown}).items():
        bag.add("/cell/policy/episode", time, "std_msgs/String", text)
    result, episodes = imported(source := write(bag, tmp_path), tmp_path)
    assert [(e.origin.kind[0], e.interrupted, e.is_usable_demo) for e in episodes] == [
        ("d", False, True),
        ("d", True, False),
        ("r", False, False),
        ("r", False, False),
        ("d", True, False),
    ]
    assert warned(result, "does not say who drove")
    *_, whole = imported(source, tmp_path, "cut: none")[1]
    assert numbers_in(whole.seen("wrist", whole.usable_steps())) == [2, 3, 4, 5]


@pytest.mark.parametrize("text", ["open it", "[1]", "{"])
def test_another_tools_text_on_our_episode_topic_costs_no_data(tmp_path, text):
    bag = Bag().teleoperation()
    bag.add("/robot_cl/episode", 0.15, "std_msgs/String", text)
    _, [episode] = imported(write(bag, tmp_path), tmp_path, "cut: {topic: /robot_cl/episode}")
    assert episode.labels.instruction == text and episode.steps > 10


def test_a_bag_is_read_once_for_each_camera_however_it_is_cut(tmp_path, monkeypatch):
    bag, passes, messages = Bag(), [], storage.messages
    for number in range(40):
        bag.joints(number / 10, [number / 64] * 3)
        bag.compressed(
            number / 10, still(numbered_image(number, 32, 48) * (number < 30), ".jpg"), "jpeg"
        )
    monkeypatch.setattr(storage, "messages", lambda *given: passes.append(1) or messages(*given))
    result, episodes = imported(write(bag, tmp_path), tmp_path, "cut: {every_s: 1}")
    assert len(episodes) == 4 and len(passes) == 2 and warned(result, "part 4", "is black")


def test_an_unreadable_image_of_measurements_is_no_lost_camera(tmp_path):
    bag = Bag().teleoperation(1)
    flow = bag.header(0), 2, 2, "32FC2", 0, 16, np.zeros(32, np.uint8)
    bag.add("/debug/flow", 0, "sensor_msgs/Image", *flow)
    result, [_] = imported(write(bag, tmp_path), tmp_path)
    assert warned(result, "Left out /debug/flow", "32FC2")


def test_other_transports_of_a_raw_topic_need_no_warning(tmp_path):
    bag, grey = Bag().teleoperation(1), bytes(cv2.imencode(".jpg", RGB[..., 0])[1])
    for time in np.arange(10) / 10:
        depth = bag.header(time), 2, 2, "16UC1", 0, 4, np.ones(8, np.uint8)
        bag.add("/depth", time, "sensor_msgs/Image", *depth)
        bag.compressed(time, grey, "16UC1; jpeg compressed ", "/depth/compressed")
    result, [_] = imported(write(bag, tmp_path), tmp_path)
    assert not warned(result, "/depth/compressed")
