"""Hashes robot-cl's own code, so that a result is reused only for the same code."""

import hashlib
import importlib.util
from pathlib import Path

_PACKAGES = ("robot_cl", "robot_cl_policies", "robot_cl_sim", "robot_cl_configs")
_SOURCES = (".py", ".yaml", ".xml")


def _digest(package: str) -> str:
    spec = importlib.util.find_spec(package)
    digest = hashlib.sha256()
    for folder in map(Path, spec.submodule_search_locations or () if spec else ()):
        for path in sorted(path for path in folder.rglob("[!.]*") if path.suffix in _SOURCES):
            digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


_LOADED = {package: _digest(package) for package in _PACKAGES}


def shipped_code(*packages: str) -> list[str]:
    """Returns digests of these packages, or of all, as they were at the start and as they are.

    A process that has outlived an edit may run either, so it shares results with neither.
    """
    return [each for name in packages or _PACKAGES for each in (_LOADED[name], _digest(name))]
