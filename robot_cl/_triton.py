"""Keeps the LLVM in Triton, which PyTorch imports, apart from the one in Mesa.

When a GL context opens, Mesa puts the system's LLVM among the process's global symbols. Triton 3.9
exports its own LLVM under the same names. Loaded later, it is linked to a mixture of the two, and
crashes. Any robot may open a context, so the fix is made where Triton loads.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, PathFinder
from pathlib import Path

_EXTENSION = "triton._C.libtriton"


@functools.cache
def isolate_triton() -> None:
    """Lets Triton be imported after a GL context has opened."""
    if not hasattr(os, "RTLD_DEEPBIND"):  # Only glibc has it.
        return
    if _uses_libc_malloc():
        sys.meta_path.insert(0, _OwnSymbolsFirst())
    elif not _llvm_is_global() and (triton := importlib.util.find_spec("triton")):
        # Deep binding would also bypass a preloaded allocator, such as jemalloc, and abort in
        # `free`. What is left is to load Triton ahead of Mesa, whether it is needed or not.
        folders = triton.submodule_search_locations or []
        _load([str(Path(folder, "_C")) for folder in folders], os.RTLD_LOCAL)


class _OwnSymbolsFirst:
    """Finds nothing. It only loads the library first, and the ordinary import gets that copy."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name == _EXTENSION and path and _llvm_is_global():
            _load(path, os.RTLD_DEEPBIND)


def _load(folders: Sequence[str], mode: int) -> None:
    spec = PathFinder.find_spec(_EXTENSION.rpartition(".")[2], folders)
    if spec and isinstance(spec.loader, ExtensionFileLoader):
        # A library that is broken is left to its import, whose error PyTorch expects.
        with contextlib.suppress(OSError):
            ctypes.CDLL(spec.origin, mode)


def _llvm_is_global() -> bool:
    return hasattr(ctypes.CDLL(None), "LLVMContextCreate")


def _uses_libc_malloc() -> bool:
    used, libc = (ctypes.CDLL(name).malloc for name in (None, "libc.so.6"))
    return ctypes.cast(used, ctypes.c_void_p).value == ctypes.cast(libc, ctypes.c_void_p).value
