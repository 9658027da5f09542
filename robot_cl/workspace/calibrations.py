"""Refuses to move an arm whose calibration has changed. It works on the light install too."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from robot_cl.core import Clock, InputError, Robot
from robot_cl.core.abilities import calibration_of, close

_ACCEPTED, _PENDING = "calibration.json", "calibration.pending.json"


def check_calibration(workspace: str | Path, calibration: Mapping[str, Any] | None) -> None:
    """Raises if a calibration is not the workspace's, and saves it for `confirm_calibration`."""
    if not calibration:
        return
    folder, now = Path(workspace).expanduser().absolute(), json.loads(json.dumps(calibration))
    accepted = _read(folder / _ACCEPTED)
    then = _of_newest_demonstration(folder) if accepted is None else accepted
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    with contextlib.suppress(OSError):  # A read-only workspace may still be run from.
        if accepted == (both := then | now):  # A joint that is not connected today is remembered.
            (folder / _PENDING).unlink()
        else:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PENDING).write_text(json.dumps(both, indent=1))
            if not changed:
                confirm_calibration(folder)
    if changed:
        raise InputError(
            f"Refusing to move: the calibration of {', '.join(changed)} has changed, so what was "
            "recorded and learned here may mean other angles. Give the earlier calibration, or "
            "check the arm with `robot-cl setup` and then run `robot-cl setup confirm=true`, "
            f"which renames {folder / _PENDING} to {_ACCEPTED}."
        )


def confirm_calibration(workspace: Path) -> Path:
    """Accepts the calibration that was last refused, and returns the file that holds it."""
    try:
        return (workspace / _PENDING).replace(workspace / _ACCEPTED)
    except FileNotFoundError:
        raise InputError(f"No calibration has been refused in {workspace}.") from None


def build_calibrated(workspace: Path, build: Callable[[Clock], Robot], clock: Clock) -> Robot:
    """Builds a robot, and closes it again if `check_calibration` refuses it."""
    robot = build(clock)
    with contextlib.ExitStack() as stack:
        stack.callback(close, robot)
        check_calibration(workspace, calibration_of(robot))
        stack.pop_all()
    return robot


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise InputError(
            f"{path} is damaged. Delete it, and the newest demonstration's calibration counts."
        ) from None


def _of_newest_demonstration(workspace: Path) -> dict[str, Any]:
    if sys.version_info < (3, 12):  # The light install has no store.
        return {}
    from robot_cl.store import EpisodeStore

    newest_first = reversed(EpisodeStore(workspace).episodes())
    shown = (episode.origin.calibration for episode in newest_first if episode.is_usable_demo)
    return next(filter(None, shown), {})
