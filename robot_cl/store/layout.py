"""What an episode's folder holds. All its zarr metadata follows from this."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from robot_cl.store import arrays
from robot_cl.store.arrays import METADATA, Array, group_metadata
from robot_cl.store.files import DamagedError, checksum, read_json

OFFSET, SIZE, CRC, FRAME, KEY = range(5)
"""The columns of a video's `index` array, which has a row for each packet."""

DECISIONS = "decisions"
"""An array of bytes, in episodes that had a scheduler: a JSON list a line."""
REVIEWS = "reviews"
"""The same, in episodes in which a teacher could be asked. Each list begins with its step."""

_MAX_NAME_BYTES = 200
_PATH = re.compile(r"[\w%~-][\w%~.-]*(/[\w%~-][\w%~.-]*)*", re.ASCII)


def sensor_path(sensor: str) -> str:
    """Returns a sensor's group. Its name is percent-encoded, as it may be a ROS topic."""
    encoded = quote(sensor, safe="")
    if encoded.startswith((".", "_")) or encoded == METADATA:  # Names that zarr reserves.
        encoded = f"%{ord(encoded[0]):02X}{encoded[1:]}"
    if len(encoded) > _MAX_NAME_BYTES:
        encoded = f"{encoded[:_MAX_NAME_BYTES]}~{checksum(encoded.encode()):08x}"
    return f"sensors/{encoded}"


@dataclass(frozen=True)
class Layout:
    groups: dict[str, dict[str, Any]]
    """Each inner group's attributes, by path."""
    arrays: dict[str, Array]

    def to_json(self) -> dict[str, Any]:
        return {"groups": self.groups, "arrays": {p: vars(a) for p, a in self.arrays.items()}}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Layout":
        for path in (*data["groups"], *data["arrays"]):
            if not _PATH.fullmatch(path):
                raise DamagedError(f"An episode names {path!r}, which is not a path inside it.")
        described = {path: Array.from_json(array) for path, array in data["arrays"].items()}
        return cls(data["groups"], described)

    def metadata(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the path and contents of each inner zarr.json."""
        for path, attributes in self.groups.items():
            yield f"{path}/{METADATA}", group_metadata(attributes)
        for path, array in self.arrays.items():
            yield f"{path}/{METADATA}", array.metadata()

    def data_files(self) -> list[str]:
        return [f"{path}/{array.file_name}" for path, array in self.arrays.items() if array.size]

    def verify(self, folder: Path) -> None:
        """Reads every byte of the data."""
        for path, array in self.arrays.items():
            arrays.verify(folder / path, array)

    def wrong_metadata(self, folder: Path) -> list[str]:
        def right(path: str, expected: dict[str, Any]) -> bool:
            try:
                return bool(read_json(folder / path) == expected)
            except DamagedError:
                return False

        return [path for path, expected in self.metadata() if not right(path, expected)]

    def write_metadata(self, folder: Path) -> None:
        for path, metadata in self.metadata():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(json.dumps(metadata))
