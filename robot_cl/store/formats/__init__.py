"""Opens other tools' formats. Readers are imported lazily, as their libraries load slowly."""

import re
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.core.text import naturally
from robot_cl.store.formats.recording import Source

_HUB_ID = re.compile(r"(?:hf://datasets/|hf://|https://huggingface\.co/datasets/)?"
                     r"(\w[\w.-]*/\w[\w.-]*)/?(?:@([\w.-]+))?")  # fmt: skip
_MAGIC = {
    b"\x89MCAP": "bag",
    b"#ROSBAG": "bag",
    b"SQLite format 3": "bag",
    b"\x89HDF": "hdf5",
    b"PK": "zarr",
}
_SUFFIXES = {
    "bag": (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd"),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "zarr": (".zip",),
}
_KNOWN = "a LeRobot data set, a ROS bag (.mcap, .db3 or .bag), HDF5 or a zarr replay buffer"
_MAX_SEARCHED = 500_000
_RLDS_SHARD = re.compile(r"\.(tfrecords?|array_record)(-\d+-of-\d+)?$")


def locate(source: str | Path) -> Path:
    """Returns a source's path, downloading it first if it is a data set's id on the Hub."""
    path = Path(source).expanduser()
    if path.exists():
        return path.resolve()
    hub_id = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
    is_file = any(str(source).endswith((*names, ".zarr")) for names in _SUFFIXES.values())
    if hub_id is None or is_file or path.parent.is_dir():
        raise InputError(
            f"There is no file or folder {path.absolute()}. source= takes a path, or a data set's "
            "id on the Hugging Face Hub, as in hf://lerobot/pusht."
        )
    from robot_cl.store.formats.lerobot.hub import download

    return download(*hub_id.groups())


def open_source(path: Path) -> Source:
    """Detects a source's format."""
    if path.is_file():
        if path.name in ("info.json", "metadata.yaml"):
            return open_source(path.parents[1] if path.name == "info.json" else path.parent)
        with path.open("rb") as file:
            start = file.read(16)
        kinds = [kind for magic, kind in _MAGIC.items() if start.startswith(magic)]
        if (kind := next(iter(kinds), None) or _by_suffix(path)) is None:
            _refuse_rlds(path.parent, [path.name])
            raise InputError(f"{path} is not {_KNOWN}. For a data set in parts, give its folder.")
        return _open(kind, path, [path])

    found = _search(path)
    if not found:
        if any(path.glob("data/*/*.parquet")):
            raise InputError(f"{path} looks like a LeRobot data set, but lacks meta/info.json.")
        for folder, _, files in path.walk():
            _refuse_rlds(folder, files)
        raise InputError(f"{path} is not, and does not hold, {_KNOWN}.")
    [(kind, paths), *others] = found.items()
    if others or (kind in ("lerobot", "zarr") and len(paths) > 1):
        shown = [str(each.relative_to(path)) for paths in found.values() for each in paths[:4]]
        raise InputError(
            f"{path} holds several sources: {', '.join(shown)}. Import each by itself."
        )
    return _open(kind, path, sorted(paths, key=naturally))


def _open(kind: str, root: Path, paths: list[Path]) -> Source:
    if kind == "lerobot":
        from robot_cl.store.formats.lerobot.reader import open_lerobot

        return open_lerobot(paths[0])
    if kind == "bag":
        from robot_cl.store.formats.ros.reader import open_bags

        return open_bags(root, paths)
    if kind == "hdf5":
        from robot_cl.store.formats.hdf5 import open_hdf5

        return open_hdf5(root, paths)
    assert kind == "zarr"
    from robot_cl.store.formats.zarr_buffer import open_zarr

    return open_zarr(paths[0])


def _search(root: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    seen = 0
    for folder, folders, files in root.walk():
        if (seen := seen + len(files) + 1) > _MAX_SEARCHED:
            raise InputError(f"{root} holds over {_MAX_SEARCHED:,} files. Give a folder inside it.")
        if (folder / "episodes" / "zarr.json").exists():
            if folder == root:
                raise InputError(
                    f"{root} is a robot-cl workspace. Use: robot-cl pull remote={root}"
                )
            folders.clear()
        elif (folder / "meta" / "info.json").exists():
            found.setdefault("lerobot", []).append(folder)
            folders.clear()
        elif {".zgroup", "zarr.json"} & set(files) or (folder / "meta" / "episode_ends").is_dir():
            found.setdefault("zarr", []).append(folder)
            folders.clear()
        else:
            folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
            for name in files:
                if not name.startswith(".") and (kind := _by_suffix(folder / name)):
                    found.setdefault(kind, []).append(folder / name)
    if len(found) > 1 and all(path.suffix == ".zip" for path in found.get("zarr", ())):
        found.pop("zarr", None)  # An archive beside what was unpacked from it.
    return found


def _refuse_rlds(folder: Path, files: list[str]) -> None:
    """Names the way to convert, if any of these files belongs to an RLDS data set."""
    described = {"dataset_info.json", "features.json"}
    is_described = described & set(files) and all((folder / name).exists() for name in described)
    if is_described or any(map(_RLDS_SHARD.search, files)):
        raise InputError(
            f"{folder} looks like an RLDS data set, as in Open X-Embodiment, which needs "
            "TensorFlow to read. Convert it to a LeRobot data set with openx2lerobot from "
            "https://github.com/Tavish9/any4lerobot (python openx_rlds.py --raw-dir "
            f"{folder} --local-dir NEW_FOLDER --use-videos), and import that."
        )


def _by_suffix(path: Path) -> str | None:
    return next((k for k, names in _SUFFIXES.items() if path.name.lower().endswith(names)), None)
