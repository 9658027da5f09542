"""CI runs no benchmark, so a renamed function could break one unseen."""

import os
import subprocess
import sys

import pytest

from support import TESTS

pytestmark = pytest.mark.slow


def test_every_benchmark_imports(tmp_path):
    pytest.importorskip("rclpy")
    folder = TESTS.parent / "benchmarks"
    paths = sorted([*folder.glob("*.py"), *folder.glob("*_parts/[!_]*.py")])
    names = [".".join(path.relative_to(folder).with_suffix("").parts) for path in paths]
    names.remove("lifelong_parts.peers")  # It runs in an environment of its own.
    assert {"store", "vla_parts.latency"} <= set(names)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
