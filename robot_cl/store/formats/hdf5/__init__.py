"""Reads HDF5 in the layouts of several projects, and with a mapping in any other."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py

from robot_cl.core import InputError
from robot_cl.store.formats.hdf5 import aloha, droid, isaac, maniskill, robomimic, unknown
from robot_cl.store.formats.hdf5.groups import opened
from robot_cl.store.formats.recording import Recording, Source, UnreadableError

_LAYOUTS = (isaac, robomimic, aloha, droid, maniskill, unknown)
"""The first that finds episodes in a file reads it."""


def open_hdf5(root: Path, files: Sequence[Path]) -> Source:
    found, warnings = {}, []
    for path in files:
        try:
            with opened(path) as file:
                for layout in _LAYOUTS:
                    if groups := layout.episodes(file):
                        found[path] = layout, groups
                        break
                else:
                    warnings.append(f"{path} is empty.")
        except UnreadableError as error:
            warnings.append(str(error))
    if not found:
        raise InputError(" ".join(warnings[:3]))
    layouts = {layout for layout, _ in found.values()}
    layout, *others = sorted(layouts - {unknown} or layouts, key=lambda each: each.NAME)
    if others:
        kinds = " and ".join(each.NAME for each in (layout, *others))
        raise InputError(f"{root} mixes the layouts {kinds}. Import each by itself.")

    recordings: dict[str, Callable[[], Recording]] = {}
    for path, (own, groups) in found.items():
        if own is not layout:
            warnings.append(f"Left out {path}, which lacks the layout of the other files.")
            continue
        name = path.name if root == path else path.relative_to(root).as_posix()
        for group in groups:
            full = name if group == "/" else f"{name}/{group.rpartition('/')[2]}"
            recordings[full] = functools.partial(_load, layout.load, path, group, full)
    modes = {maniskill.control_mode(path) for path, (own, _) in found.items() if own is maniskill}
    if len(modes) > 1:
        shown = " and ".join(sorted(mode or "one that is not named" for mode in modes))
        raise InputError(f"{root} mixes the controllers {shown}. Import each file by itself.")
    return Source(f"hdf5 ({layout.NAME})", recordings, layout.propose, warnings)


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
