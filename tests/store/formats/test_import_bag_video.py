"""Importing H.264 and H.265 camera topics."""

import contextlib
import functools
import sqlite3
from fractions import Fraction

import av
import numpy as np
import pytest
from rosbags.typesys import get_types_from_msg

from robot_cl import workflows
from robot_cl.core import JOINTS, InputError
from robot_cl.store import video
from robot_cl.store.formats.mp4 import read_mp4
from robot_cl.store.formats.recording import Video
from robot_cl.store.formats.ros.footage import Footage
from sources import Bag, imported, warned
from support import numbered_image, numbers_in

START = b"\0\0\1"
TYPES = {
    "ffmpeg_image_transport_msgs/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "foxglove_msgs/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
    "h264_msgs/Packet": "std_msgs/Header header\nuint64 seq\nuint8[] data",
}
FFMPEG, FOXGLOVE, VENDOR = TYPES
COMPRESSED = "sensor_msgs/CompressedImage"
B_FRAMES = "bframes=3:b-adapt=0:rc-lookahead=5"


@functools.cache
def encoded(codec, settings="bframes=0", every=10, count=40, width=96):
    """Returns each packet's frame and bytes, in the order of sending."""
    context = av.CodecContext.create(f"lib{codec}", "w")
    context.height, context.width, context.pix_fmt = 64, width, "yuv420p"
    context.time_base, context.thread_count = Fraction(1, 10), 1
    quiet = ":log-level=none:pools=none:frame-threads=1" * (codec == "x265")
    keyframes = f"keyint={every}:min-keyint={every}:scenecut=0:open-gop=0"
    context.options = {f"{codec}-params": f"{keyframes}:{settings}{quiet}"}
    packets = []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(numbered_image(number, 64, width))
        frame.pts = number
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + context.encode(None)]


def filmed(packets, type=COMPRESSED, kind="mcap", topic="/eye/compressed", bag=None):
    """Frame i is stamped at i / 10 s, when the joints are at i / 64. It arrives 0.2 s later."""
    if bag is None:
        bag = Bag(kind)
        for number in range(40):
            bag.joints(number / 10, [number / 64] * 3)
    if type in TYPES:
        bag.types.register(get_types_from_msg(TYPES[type], type.replace("/", "/msg/")))
    for sent, (frame, data) in zip(sorted(frame for frame, _ in packets), packets, strict=True):
        header, data = bag.header(frame / 10), np.frombuffer(data, np.uint8)
        fields = {
            FFMPEG: (header, 96, 64, "libx264", frame, 0, False, data),
            FOXGLOVE: (header.stamp, "", data, "h264"),
            VENDOR: (header, frame, data),
            COMPRESSED: (header, "h264", data),
        }
        bag.add(topic, sent / 10 + 0.2, type, *fields[type])
    return bag


def frames_of(episode):
    """Returns the frame of each step, having checked that it belongs to the step's joints."""
    [camera] = episode.spec.camera_names
    frames = numbers_in(episode.seen(camera))
    assert episode.seen(JOINTS)[:, 0] * 64 == pytest.approx(frames)
    return frames


@pytest.mark.parametrize("codec", ["x264", "x265"])
@pytest.mark.parametrize(
    ("type", "kind"),
    [(FFMPEG, "sqlite"), (FOXGLOVE, "sqlite"), (VENDOR, "ros1"), (COMPRESSED, "mcap")],
)
def test_a_video_topic_is_a_camera_whose_packets_are_copied(tmp_path, codec, type, kind):
    path = filmed(encoded(codec), type, kind).write(tmp_path / f"a{'.bag' * (kind == 'ros1')}")
    for file in tmp_path.glob("a/*.db3"):  # As Humble writes it.
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.execute("DROP TABLE message_definitions")
    result, [episode] = imported(path, tmp_path)
    assert frames_of(episode) == [*range(40)] and result.warnings == []
    assert episode.spec.sensor_shapes["eye"] == (64, 96, 3)
    assert all(map(bytes.endswith, (p.data for p in episode.packets("eye")), data_of(codec)))
    assert imported(path, tmp_path)[0].already_imported == 1


def data_of(codec):
    return [data for _, data in encoded(codec)]


@pytest.mark.parametrize("codec", ["x264", "x265"])
@pytest.mark.parametrize("settings", ["bframes=0", "bframes=0:open-gop=1"])
def test_a_late_start_and_a_lost_packet_cost_the_frames_up_to_a_keyframe(tmp_path, codec, settings):
    packets = [each for each in encoded(codec, settings)[3:] if each[0] != 24]
    result, [episode] = imported(filmed(packets).write(tmp_path / "a"), tmp_path)
    assert frames_of(episode) == [*range(10, 24), *range(30, 40)]
    assert warned(result, "12 of 36 messages of /eye/compressed", "keyframe")


@pytest.mark.parametrize("codec", ["x264", "x265"])
@pytest.mark.parametrize("settings", ["bframes=0", B_FRAMES, f"{B_FRAMES}:open-gop=1"])
def test_episodes_are_cut_between_keyframes_and_exported(tmp_path, codec, settings):
    bag = filmed(encoded(codec, settings))
    _, episodes = imported(bag.write(tmp_path / "a"), tmp_path, "cut: {every_s: 1.9}")
    parts = [[*range(19)], [*range(19, 38)], [38, 39]]
    assert [*map(frames_of, episodes)] == parts
    workflows.export(
        format="lerobot", to=tmp_path / "out", everything=True, workspace=tmp_path / "workspace"
    )
    for file in sorted(tmp_path.glob("out/videos/*/*/*.mp4")):
        mp4 = read_mp4(file)
        frames = numbers_in(
            [f.to_ndarray(format="rgb24") for f in mp4.decode(range(len(mp4.times)))]
        )
        assert any(frames[-len(part) :] == part for part in parts)


def images_of(packets, times):
    """Returns by frame the images that survive."""
    footage, taken = Footage(), []
    for (frame, data), time in zip(packets, times, strict=True):
        with contextlib.suppress(InputError):
            taken += [(frame, data, time)] * footage.add(data)
    found = footage.stream(lambda at: taken[at][1], np.array([each[2] for each in taken]))
    if found is None:
        return {}
    stream, shown = found
    images = read = [*stream.read(0, stream.count)]
    if isinstance(stream, Video):
        frames, keys = np.array([p.frame for p in read]), np.array([p.key for p in read])
        decoded = video.decode(stream.codec, frames, keys, lambda at: read[at].data, frames)
        images = [video.to_rgb(frame, stream.codec, 64, 96) for frame in decoded]
    return {taken[at][0]: image for at, image in zip(shown, images, strict=True)}


@pytest.mark.parametrize("codec", ["x264", "x265"])
@pytest.mark.parametrize(
    ("settings", "every"),
    [
        ("bframes=0", 17),
        ("bframes=0:open-gop=1", 10),
        (B_FRAMES, 9),
        (f"{B_FRAMES}:open-gop=1", 12),
    ],
)
def test_whatever_is_lost_no_image_differs_from_the_one_that_was_sent(codec, settings, every):
    packets, random = encoded(codec, settings, every, 72), np.random.default_rng(0)
    whole = images_of(packets, range(72))
    assert [*whole] == numbers_in([*whole.values()]) == [*range(72)]
    losses = [(at, 1) for at in range(every + 2)] + [(3, every), (every + 1, 16), (0, 5)]
    for first, count in losses + random.integers(1, [40, 12], (6, 2)).tolist():
        sent = [at for at in range(72) if not first <= at < first + count]
        images = images_of([packets[at] for at in sent], sent)
        assert [*images] == sorted(images) and len(images) >= 72 - count - 2 * every - 3
        assert all(np.array_equal(whole[n], image) for n, image in images.items()), (first, count)


@pytest.mark.parametrize("codec", ["x264", "x265"])
def test_a_camera_that_skips_frames_before_encoding_loses_nothing(codec):
    assert len(images_of(encoded(codec), np.cumsum([1, 1, 1, 2, 1, 1, 1, 3] * 5))) == 40


@pytest.mark.parametrize("settings", ["slices=3", "cqm=jvt", "cabac=0:8x8dct=0:weightp=0"])
def test_other_headers_of_h264(settings):
    packets = encoded("x264", f"bframes=0:{settings}")
    assert [*images_of(packets[:4] + packets[5:], range(39))] == [*range(4), *range(10, 40)]


def test_a_damaged_packet_costs_the_frames_up_to_a_keyframe():
    packets = [(n, data[: len(data) // 2] if n == 15 else data) for n, data in encoded("x264")]
    assert [*images_of(packets, range(40))] == [*range(15), *range(20, 40)]


def test_a_camera_may_change_its_size():
    packets = [*encoded("x264"), *((40 + n, data) for n, data in encoded("x264", width=128))]
    assert numbers_in([*images_of(packets, range(80)).values()]) == [*range(40)] * 2


def test_parameter_sets_that_come_once_and_alone_serve_every_episode(tmp_path):
    def only(data, sets):
        units = [unit for unit in data.split(START)[1:] if (unit[0] & 31 in (7, 8)) == sets]
        return START.join([b"", *units])

    packets = [(frame, only(data, False)) for frame, data in encoded("x264")]
    bag = filmed([(-1, only(data_of("x264")[0], True)), *packets])
    _, episodes = imported(bag.write(tmp_path / "a"), tmp_path, "cut: {every_s: 2.5}")
    assert [*map(frames_of, episodes)] == [[*range(25)], [*range(25, 40)]]
    assert next(episodes[1].packets("eye")).data[4] & 31 == 7


def split_frames():
    packets = encoded("x264", "bframes=0:slices=2")
    return [(n, START + unit) for n, data in packets for unit in data.split(START)[1:]]


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        (lambda: encoded("x264")[1:9], "lacks a keyframe"),
        (lambda: [(0, b"\x12\0\x0a\x0b")], "not JPEG, PNG, or H.264 or H.265"),
        (split_frames, "span several messages"),
    ],
)
def test_an_unreadable_camera_stops_the_import_unless_a_mapping_leaves_it_out(
    tmp_path, packets, cause
):
    path = filmed(packets(), FFMPEG, topic="/eye/ffmpeg").write(tmp_path / "a")
    with pytest.raises(InputError, match=f"camera /eye/ffmpeg: .*{cause}.*`cameras` in a mapping"):
        imported(path, tmp_path)
    result, [episode] = imported(path, tmp_path, "cameras: none")
    assert episode.steps == 40 and warned(result, "/eye/ffmpeg", cause)


def test_video_of_a_bayer_mosaic_is_not_taken_for_a_grey_camera(tmp_path):
    bag = filmed(encoded("x264"), FFMPEG)
    for _, _, message in bag.messages[40:]:
        message.encoding = "h264;nv12;bayer_rggb8;bayer_rggb8"
    with pytest.raises(InputError, match="Bayer mosaic"):
        imported(bag.write(tmp_path / "a"), tmp_path)


def test_a_camera_with_several_transports_is_imported_once(tmp_path):
    bag = Bag().teleoperation(4)
    filmed(encoded("x264"), FFMPEG, topic="/wrist/image_raw/ffmpeg", bag=bag)
    filmed(encoded("x264"), FOXGLOVE, topic="/camera/color/image_raw/foxglove", bag=bag)
    bag.compressed(0, b"junk", "zstd", "/wrist/image_raw/zstd")
    result, [episode] = imported(bag.write(tmp_path / "a"), tmp_path)
    assert episode.spec.camera_names == ("camera_color", "wrist")
    assert warned(result, "Left out /wrist/image_raw/zstd")
