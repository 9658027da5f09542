"""CI runs no benchmark, so a renamed function could break one unseen."""

import subprocess
import sys

import pytest

from support import TESTS


def test_every_benchmark_imports():
    pytest.importorskip("rclpy")
    folder = TESTS.parent / "benchmarks"
    names = sorted(path.stem for path in folder.glob("*.py"))
    assert "store" in names
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
