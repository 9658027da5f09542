"""Builds LeRobot's objects from the settings that its own commands take."""

import contextlib
import importlib
import pkgutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, unknown_name
from robot_cl_hardware.calibration import Motor, write_calibration

_KINDS = {
    "robots": ("RobotConfig", "make_robot_from_config"),
    "teleoperators": ("TeleoperatorConfig", "make_teleoperator_from_config"),
    "cameras": ("CameraConfig", "make_cameras_from_configs"),
}
_USUAL = ("so_follower", "so_leader", "opencv")


def build_device(
    kind: str, key: str, settings: Mapping[str, Any], motors: Mapping[str, Mapping[str, Motor]]
) -> Any:
    """Builds a robot or teleoperator. `motors` is by side; if empty, LeRobot goes by the id."""
    with tempfile.TemporaryDirectory() as folder:
        if motors:
            settings = {**settings, "id": "arm", "calibration_dir": folder}
        for side, calibration in motors.items():
            write_calibration(Path(folder, f"arm_{side}.json" if side else "arm.json"), calibration)
        config = _decoded(kind, key, settings)
        with explained(f"LeRobot cannot make {key}"):
            return getattr(_module(kind), _KINDS[kind][1])(config)


def build_camera(key: str, settings: Mapping[str, Any]) -> Any:
    config = _decoded("cameras", key, settings)
    with explained(f"LeRobot cannot make {key}"):
        return _module("cameras").make_cameras_from_configs({key: config})[key]


@contextlib.contextmanager
def explained(doing: str, hint: str = "") -> Iterator[None]:
    """Turns any error, as drivers raise every kind, into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).partition("Full expected")[0].split())[:400]
        raise InputError(f"{doing}: {cause} {hint}".strip()) from error


def _module(kind: str) -> Any:
    try:
        return importlib.import_module(f"lerobot.{kind}")
    except ImportError as error:
        raise InputError(
            f"This device needs LeRobot, on Python 3.12: pip install 'robot-cl[lerobot]' ({error})."
        ) from error


def _decoded(kind: str, key: str, settings: Mapping[str, Any]) -> Any:
    package = _module(kind)
    base, wanted = getattr(package, _KINDS[kind][0]), str(settings.get("type"))
    import draccus
    from lerobot.utils.import_utils import register_third_party_plugins

    # A type is registered when its package is imported, and some need an SDK that is missing.
    names = [found.name for found in pkgutil.iter_modules(package.__path__) if found.ispkg]
    for name in sorted(names, key=lambda name: name not in _USUAL):
        if wanted not in base.get_known_choices():
            with contextlib.suppress(ImportError):
                importlib.import_module(f"{package.__name__}.{name}")
    if wanted not in base.get_known_choices():
        register_third_party_plugins()
    if wanted not in (known := base.get_known_choices()):
        raise unknown_name(f"{key}.type", wanted, known)
    with explained(f"LeRobot does not accept {key}"):
        return draccus.decode(base, {k: v for k, v in settings.items() if v is not None})
