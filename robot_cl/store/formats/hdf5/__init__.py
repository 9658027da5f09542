"""Reads HDF5 in the robomimic, LIBERO, robosuite, ALOHA and DROID layouts."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py

from robot_cl.core import InputError
from robot_cl.store.formats.hdf5 import aloha, droid, robomimic
from robot_cl.store.formats.hdf5.groups import opened
from robot_cl.store.formats.recording import Recording, Source, UnreadableError

_LAYOUTS = (robomimic, aloha, droid)


def open_hdf5(root: Path, files: Sequence[Path]) -> Source:
    recordings: dict[str, Callable[[], Recording]] = {}
    layouts, warnings = [], []
    for path in files:
        name = path.name if root == path else path.relative_to(root).as_posix()
        try:
            with opened(path) as file:
                layout = next((each for each in _LAYOUTS if each.episodes(file)), None)
                if layout is None:
                    raise UnreadableError(
                        f"{path} has none of the layouts data/demo_N (robomimic, LIBERO, "
                        "robosuite), observations/qpos (ALOHA) and observation/robot_state "
                        f"(DROID). It holds: {', '.join(list(file)[:20]) or 'nothing'}."
                    )
                for group in layout.episodes(file):
                    full = name if group == "/" else f"{name}/{group.rpartition('/')[2]}"
                    recordings[full] = functools.partial(_load, layout.load, path, group, full)
        except UnreadableError as error:
            warnings.append(str(error))
            continue
        layouts.append(layout)
    if not layouts:
        raise InputError(" ".join(warnings[:3]))
    if len(kinds := sorted({layout.NAME for layout in layouts})) > 1:
        raise InputError(f"{root} mixes the layouts {' and '.join(kinds)}. Import each by itself.")
    return Source(f"hdf5 ({kinds[0]})", recordings, layouts[0].propose, warnings)


def _load(
    load: Callable[[h5py.Group, Recording], None], path: Path, group: str, name: str
) -> Recording:
    """Loads one episode. Its file stays open for as long as its streams refer to it."""
    recording = Recording(name)
    try:
        load(opened(path)[group], recording)
    except (OSError, KeyError, RuntimeError) as error:
        raise UnreadableError(f"It cannot be read ({error}).") from error
    return recording
