"""Makes small look-alikes of other tools' recordings. Frame numbers are drawn into the images."""

import json
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from robot_cl import workflows
from robot_cl.store.formats.exporting import still
from support import TESTS, numbered_image, stored

MOTORS = ["pan.pos", "lift.pos", "gripper.pos"]
CAMERA = "observation.images.top"
EPOCH_S = 1_700_000_000


def real(name):
    """Returns one of the third-party files that are kept beside the repository."""
    if not (path := TESTS.parent.parent / "shared" / "data" / name).exists():
        pytest.skip(f"{path} is absent")
    return path


def imported(source, folder, mapping=None, **keys):
    """Imports into a workspace in `folder`, and returns the result and all its episodes."""
    if mapping is not None:
        (folder / "mapping.yaml").write_text(mapping)
        keys["mapping"] = folder / "mapping.yaml"
    result = workflows.import_(source, workspace=folder / "workspace", **keys)
    return result, stored(folder / "workspace")


def confirmed(source, folder):
    """Imports a source that needs a mapping, with the draft as it stands."""
    with pytest.raises(workflows.MappingNeededError) as asked:
        imported(source, folder)
    assert stored(folder / "workspace") == []
    return imported(source, folder, asked.value.mapping.read_text())


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def motion(count, width=3, first=0):
    """Values that tell their row and column, and that float32 holds exactly."""
    return ((first + np.arange(count))[:, None] / 64 + np.arange(width) / 4).astype(np.float32)


def film(count, height=32, width=48, first=0):
    return np.array([numbered_image(first + number, height, width) for number in range(count)])


def write_hdf5(path, arrays, attributes=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
        for group, values in (attributes or {}).items():
            file[group].attrs.update(values)
    return path


def write_video(path, numbers, fps=10, codec="libx264", options=None):
    """By default with B-frames, open GOPs and few keyframes, as the hardest case for cutting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if codec == "libx264" and options is None:
        options = {
            "x264-params": "keyint=16:min-keyint=16:scenecut=0:open-gop=1:bframes=3:b-adapt=0"
        }
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options)
        stream.height, stream.width, stream.pix_fmt = 64, 96, "yuv420p"
        for number in numbers:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered_image(number, 64, 96))))
        container.mux(stream.encode())


def lerobot(root, version="v2.1", lengths=(12, 20, 9), first=0, states=None, **video):
    """Writes a data set whose frames are numbered on from `first`, across its episodes."""
    vector = {"dtype": "float32", "shape": [3], "names": MOTORS}
    v3, starts = version == "v3.0", np.cumsum([0, *lengths]).tolist()
    file = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    info = {
        "codebase_version": version,
        "fps": 10,
        "chunks_size": 1000,
        "data_path": f"data/{file}.parquet"
        if v3
        else "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": f"videos/{{video_key}}/{file}.mp4"
        if v3
        else "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        "features": {"observation.state": vector, "action": vector, CAMERA: {"dtype": "video"}},
    }
    tables, rows = [], []
    for number, (start, length) in enumerate(zip(starts, lengths, strict=False)):
        state = motion(length, first=first + start) if states is None else states[number]
        columns = {
            "observation.state": list(state),
            "action": list(state + 1),
            "timestamp": np.arange(length, dtype=np.float32) / 10,
            "episode_index": np.full(length, number),
            "task_index": np.zeros(length, int),
        }
        tables.append(pa.table(columns))
        rows.append({"episode_index": number, "tasks": ["Pick it up."], "length": length})
        if v3:
            rows[-1][f"videos/{CAMERA}/from_timestamp"] = start / 10
            rows[-1][f"videos/{CAMERA}/to_timestamp"] = (start + length) / 10
        else:
            name = f"episode_{number:06d}"
            write_table(root / f"data/chunk-000/{name}.parquet", tables[-1])
            numbers = range(first + start, first + start + length)
            write_video(root / f"videos/chunk-000/{CAMERA}/{name}.mp4", numbers, **video)
    tasks = [{"task_index": 0, "task": "Pick it up."}]
    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    if v3:
        write_table(root / "data/chunk-000/file-000.parquet", pa.concat_tables(tables))
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
        write_video(
            root / f"videos/{CAMERA}/chunk-000/file-000.mp4",
            range(first, first + starts[-1]),
            **video,
        )
    else:
        for name, lines in (("episodes", rows), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    return root


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


class Bag:
    """Collects messages, and writes them with rosbags. Times are seconds after `EPOCH_S`."""

    def __init__(self, kind="mcap"):
        self.kind, self.messages = kind, []
        self.types = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_JAZZY)

    def make(self, name, *fields):
        return self.types.types[name.replace("/", "/msg/")](*fields)

    def header(self, time):
        stamp = self.make("builtin_interfaces/Time", *divmod(round((EPOCH_S + time) * 1e9), 10**9))
        return self.make("std_msgs/Header", *[0] * (self.kind == "ros1"), stamp, "")

    def add(self, topic, time, name, *fields):
        self.messages.append((round((EPOCH_S + time) * 1e9), topic, self.make(name, *fields)))

    def joints(self, time, values, names=("a", "b", "c"), topic="/joint_states", stamp=None):
        header, none = self.header(time if stamp is None else stamp), np.zeros(0)
        self.add(
            topic,
            time,
            "sensor_msgs/JointState",
            header,
            list(names),
            np.array(values, float),
            none,
            none,
        )

    def image(
        self, time, pixels, encoding="rgb8", topic="/camera/color/image_raw", stamp=None, pad=0
    ):
        rows = np.pad(
            np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, pad)]
        )
        size = (*pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", rows.shape[1])
        self.add(
            topic,
            time,
            "sensor_msgs/Image",
            self.header(time if stamp is None else stamp),
            *size,
            rows.reshape(-1),
        )

    def compressed(self, time, data, format="jpeg", topic="/wrist/image_raw/compressed"):
        self.add(
            topic,
            time,
            "sensor_msgs/CompressedImage",
            self.header(time),
            format,
            np.frombuffer(data, np.uint8),
        )

    def teleoperation(self, seconds=2, start=0):
        """Joints at 100 Hz, and two cameras and commands at 10 Hz."""
        for number in range(100 * start, 100 * (start + seconds)):
            time, frame = number / 100, number // 10
            self.joints(time, motion(1, first=number)[0] / 10)
            if number % 10 == 0:
                self.image(time + 0.002, numbered_image(frame, 32, 48))
                self.compressed(time + 0.001, still(numbered_image(frame, 32, 48), ".jpg"))
                self.joints(time + 0.02, [frame / 100] * 3, topic="/leader/joint_states")
        return self

    def write(self, path, compression=None):
        if self.kind == "ros1":
            writer, serialize = rosbag1.Writer(path), self.types.serialize_ros1
            writer.chunk_threshold = 20_000
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.kind == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            serialize = self.types.serialize_cdr
            if compression:
                writer.set_compression(
                    rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
                )
        with writer:
            connections = {}
            for time, topic, message in sorted(self.messages, key=lambda each: each[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=self.types
                    )
                writer.write(connections[topic], time, serialize(message, message.__msgtype__))
        return Path(path)
