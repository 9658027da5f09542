"""Walks a bag's files from the start, and yields every message that can still be read.

`rosbags` begins with the index at a file's end, which a crash leaves unwritten. `mcap`'s stream
reader stops at the first damaged chunk, and drops all of a truncated one.
"""

import bz2
import contextlib
import io
import shutil
import sqlite3
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame
import zstandard

from robot_cl.store.formats.mp4 import lfs_hint
from robot_cl.store.formats.recording import UnreadableError

_ZSTD = b"\x28\xb5\x2f\xfd"
_MAX_CHUNK_BYTES = 2 << 30
_MCAP_FOOTER, _MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = range(2, 7)
_ROS1_MESSAGE, _ROS1_HEADER, _ROS1_CHUNK, _ROS1_CONNECTION = b"\2", b"\3", b"\5", b"\7"

Lost = Callable[[str], None]
"""Is called with a description of each part that cannot be read."""


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    type: str
    encoding: str
    """"cdr" for ROS 2, and "ros1"."""
    definition: str = ""


class Message(NamedTuple):
    topic: Topic
    logged_ns: int
    data: bytes


def messages(path: Path, lost: Lost) -> Iterator[Message]:
    with path.open("rb") as file:
        start = file.read(16)
        file.seek(0)
        if start.startswith(_ZSTD):
            walk = _unpacked(file, path, lost)
        elif start.startswith(b"\x89MCAP"):
            walk = _mcap(file, lost)
        elif start.startswith(b"#ROSBAG V2.0\n"):
            walk = _ros1(file, lost)
        elif start.startswith(b"SQLite format 3"):
            walk = _sqlite(path, lost)
        else:
            what = "not a ROS bag of a known version" if start else "empty"
            raise UnreadableError(f"{path} is {what}.{lfs_hint(path)}")
        for message in walk:
            if message.topic.encoding == "cdr" and message.data.startswith(_ZSTD):
                message = message._replace(data=_decompressed(message.data, "zstd"))
            yield message


def _unpacked(file: IO[bytes], path: Path, lost: Lost) -> Iterator[Message]:
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder) / path.stem).open("wb") as out:
            try:
                zstandard.ZstdDecompressor().copy_stream(file, out)
            except zstandard.ZstdError:
                lost("its compression is damaged")
        with copy.open("rb") as unpacked:
            if unpacked.read(4) == _ZSTD:
                raise UnreadableError(f"{path} is compressed twice. Unpack it with zstd -d.")
        yield from messages(copy, lost)


def _decompressed(data: bytes, compression: str) -> bytes:
    """Returns as much as comes out before any cut or damage."""
    if compression in ("", "none"):
        return data
    readers: dict[str, Callable[[IO[bytes]], Any]] = {
        "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file),
        "lz4": lz4.frame.LZ4FrameFile,
        "bz2": bz2.BZ2File,
    }
    if compression not in readers:
        raise UnreadableError(f"It is compressed with {compression[:40]!r}, not zstd, lz4 or bz2.")
    out = bytearray()
    with contextlib.suppress(zstandard.ZstdError, EOFError, OSError, RuntimeError):
        reader = readers[compression](io.BytesIO(data))
        while piece := reader.read1(1 << 16):
            out += piece
            if len(out) > _MAX_CHUNK_BYTES:
                raise UnreadableError("A chunk unpacks to more than the limit of 2 GiB.")
    return bytes(out)


def _read(file: IO[bytes], size: int) -> bytes:
    """Reads up to `size` bytes. A damaged size never allocates more than the file has."""
    if size > 1 << 24:
        here = file.tell()
        size = min(size, file.seek(0, io.SEEK_END) - here, _MAX_CHUNK_BYTES)
        file.seek(here)
    return file.read(size)


def _mcap(file: IO[bytes], lost: Lost) -> Iterator[Message]:
    schemas: dict[int, tuple[str, str]] = {}
    topics: dict[int, Topic] = {}

    def text(record: IO[bytes]) -> str:
        return _read(record, int.from_bytes(record.read(4), "little")).decode(errors="replace")

    def walk(stream: IO[bytes], in_chunk: bool) -> Iterator[Message]:
        while len(head := stream.read(9)) == 9 and head[0] and head[0] != _MCAP_FOOTER:
            kind, size = struct.unpack("<BQ", head)
            record = io.BytesIO(body := _read(stream, size))
            if kind == _MCAP_CHUNK and not in_chunk and len(body) > 40:
                unpacked_size, crc = struct.unpack("<16xQI", record.read(28))
                compression = text(record)
                inner = _decompressed(body[40 + len(compression) :], compression)
                is_intact = len(inner) == unpacked_size and crc in (0, zlib.crc32(inner))
                if len(body) == size and not is_intact:
                    lost("a damaged chunk was skipped")
                else:
                    yield from walk(io.BytesIO(inner), True)
            elif len(body) < size:
                break
            elif kind == _MCAP_MESSAGE and size >= 22:
                channel, logged = struct.unpack_from("<H4xQ", body)
                if channel in topics:
                    yield Message(topics[channel], logged, body[22:])
            elif kind == _MCAP_SCHEMA:
                number = int.from_bytes(record.read(2), "little")
                name, _encoding, definition = text(record), text(record), text(record)
                schemas[number] = name, definition
            elif kind == _MCAP_CHANNEL and size >= 4:
                channel, schema = struct.unpack("<HH", record.read(4))
                name, definition = schemas.get(schema, ("", ""))
                topics.setdefault(channel, Topic(text(record), name, text(record), definition))
        if not in_chunk and head[:1] != bytes([_MCAP_FOOTER]):
            lost("it is truncated")

    file.seek(8)
    yield from walk(file, False)


def _ros1(file: IO[bytes], lost: Lost) -> Iterator[Message]:
    topics: dict[bytes | None, Topic] = {}
    index_at = 0

    def fields(data: bytes) -> dict[bytes, bytes]:
        stream, found = io.BytesIO(data), {}
        while size := int.from_bytes(stream.read(4), "little"):
            key, _, value = _read(stream, size).partition(b"=")
            found[key] = value
        return found

    def walk(stream: IO[bytes], in_chunk: bool) -> Iterator[Message]:
        nonlocal index_at
        while size := int.from_bytes(stream.read(4), "little"):
            header, size = fields(_read(stream, size)), int.from_bytes(stream.read(4), "little")
            kind, compression = header.get(b"op"), header.get(b"compression", b"none")
            if kind == _ROS1_CHUNK and size == 0 and compression != b"none":
                size = _MAX_CHUNK_BYTES  # It was still being written.
            body = _read(stream, size)
            if kind == _ROS1_CHUNK and not in_chunk:
                inner = _decompressed(body, compression.decode(errors="replace"))
                unpacked_size = int.from_bytes(header.get(b"size", b""), "little")
                if len(body) == size and len(inner) != unpacked_size:
                    lost("part of a damaged chunk was skipped")
                yield from walk(io.BytesIO(inner), True)
            elif len(body) < size:
                break
            elif kind == _ROS1_HEADER:
                index_at = int.from_bytes(header.get(b"index_pos", b""), "little")
            elif kind == _ROS1_CONNECTION:
                about = {key: value.decode(errors="replace") for key, value in fields(body).items()}
                name = header.get(b"topic", b"").decode(errors="replace")
                topic = Topic(
                    name, about.get(b"type", ""), "ros1", about.get(b"message_definition", "")
                )
                topics.setdefault(header.get(b"conn"), topic)
            elif kind == _ROS1_MESSAGE and len(header.get(b"time", b"")) == 8:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                if header.get(b"conn") in topics:
                    yield Message(topics[header[b"conn"]], seconds * 10**9 + nanoseconds, body)

    file.seek(13)
    yield from walk(file, False)
    if not 0 < index_at <= file.tell():
        lost("it is truncated")


def _sqlite(path: Path, lost: Lost) -> Iterator[Message]:
    with contextlib.ExitStack() as stack:
        address = f"{path.absolute().as_uri()}?immutable=1"
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            # Its last messages are still in the log. Replaying that writes, so a copy does it.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copyfile(log, folder / log.name)
            address = Path(shutil.copyfile(path, folder / path.name)).as_uri()
        database = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        try:
            database.execute("PRAGMA writable_schema = ON")  # Or a truncated file is refused whole.
            definitions = {}
            with contextlib.suppress(sqlite3.DatabaseError):  # Bags have these from Iron on.
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(database.execute(query))
            query = "SELECT id, name, type, serialization_format FROM topics"
            topics = {
                number: Topic(name, kind, encoding, definitions.get(kind, ""))
                for number, name, kind, encoding in database.execute(query)
            }
            query = "SELECT topic_id, timestamp, data FROM messages ORDER BY id"
            for number, logged, data in database.execute(query):
                if number in topics and isinstance(logged, int) and isinstance(data, bytes):
                    yield Message(topics[number], logged, data)
        except sqlite3.DatabaseError as error:
            lost(f"it is truncated or damaged ({error})")
