"""Hashes the code that a config names, so that a result is reused only for the same code."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import json
import re
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.learn.edition import shipped_code

_loaded: dict[Path, tuple[object, str]] = {}
"""By file: its module's spec, which a reload renews, and its digest at that time."""


def code_of(*parts: config.Config) -> list[str]:
    """Returns digests of robot-cl, and of the user's files that these configs name or import."""
    return [*shipped_code(), *(digest for part in parts for digest in _own_code(part))]


def _own_code(part: config.Config) -> list[str]:
    named = map(Path, re.findall(r'"([^"]+\.(?:xml|urdf|json|ya?ml))"', json.dumps(part.node)))
    files = (path for path in map(Path.expanduser, named) if path.is_file())
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
    for target in config.own_targets(part):
        if _file_of(module := inspect.getmodule(target)) and module:
            digests += map(_digest, _with_imports(module, []))
        else:
            digests.append(_digest_without_file(target))
    return digests


@functools.cache
def _digest_without_file(target: object) -> str:
    """Returns a random digest for a class that has no file, such as one in a notebook."""
    return uuid.uuid4().hex


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _with_imports(module: ModuleType, found: list[ModuleType]) -> list[ModuleType]:
    found.append(module)
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    for name in _imported_by(module):
        file = _file_of(other := sys.modules.get(name))
        is_own = file and not config.is_shipped(name)
        if other and is_own and other not in found and not str(file).startswith((*installed,)):
            _with_imports(other, found)
    return found


def _imported_by(module: ModuleType) -> Iterator[str]:
    """Yields the names that a module imports, except in functions, which may not have run."""
    if (file := _file_of(module)) is None or file.suffix != ".py":
        return
    try:
        nodes: list[ast.AST] = [ast.parse(file.read_bytes())]
    except SyntaxError:  # It is being edited, which its digest will show.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            relative = "." * node.level + (node.module or "")
            yield (name := importlib.util.resolve_name(relative, module.__package__))
            yield from (f"{name}.{each.name}" for each in node.names)
        elif not isinstance(node, ast.FunctionDef):
            nodes += ast.iter_child_nodes(node)


def _digest(module: ModuleType) -> str:
    file = Path(str(module.__file__))
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    spec, before = _loaded.get(file, (None, digest))
    # A script's own file may well be edited while it runs, and is not loaded again.
    if spec is module.__spec__ and module.__name__ == "__main__":
        digest = before
    elif spec is module.__spec__ and digest != before:
        raise InputError(
            f"{file} has changed since it was loaded, so its old code would run. Restart Python."
        )
    _loaded[file] = module.__spec__, digest
    return digest
