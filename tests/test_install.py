"""The package as installed outside the checkout, with the newest releases that it allows.

Every other test runs on the pinned ones.
"""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from support import ROOT, UV

pytestmark = pytest.mark.slow

TINY_DEMO = [
    "demo",
    "episodes=4",
    "steps=3",
    "rollouts=1",
    "gate.round_pairs=1",
    "gate.max_pairs=1",
]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Is shared, as compiling its PyTorch takes longer than a demo."""
    if UV is None:
        pytest.skip("uv is missing; `make test` installs it")
    folder = tmp_path_factory.mktemp("installed") / "venv"
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    return folder


def install(source, folder):
    """Returns `robot-cl` from `source`, in an environment of only the declared dependencies."""
    subprocess.run([UV, "pip", "uninstall", "--quiet", "--python", folder, "robot-cl"], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", folder, source], check=True)
    return folder / "bin/robot-cl"


@pytest.fixture
def checkout(tmp_path):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    unwanted = shutil.ignore_patterns(".git", ".venv", ".tools", ".*_cache", "workspace*")

    def ignored(folder, names):
        return unwanted(folder, names) if Path(folder) == ROOT else ()

    path = shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)
    git = ["git", "-C", path, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.run([*git, *words], check=True)
    return path


def test_a_wheel_runs_the_demo_and_resumes_it_after_ctrl_c(environment, checkout, tmp_path):
    subprocess.run([UV, "build", "--quiet", "--out-dir", tmp_path, checkout], check=True)
    shutil.rmtree(checkout)
    [wheel] = tmp_path.glob("*.whl")
    command = [install(wheel, environment), *TINY_DEMO, "workers=2", "--json"]

    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as first:
        while not (tmp_path / "workspace/versions/v1/gate.json").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.02)
        os.killpg(first.pid, signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 130

    second = subprocess.run(command, stdout=subprocess.PIPE, **options)
    assert second.returncode == 0, second.stderr
    assert "Learning red_to_yellow" not in second.stderr
    assert "<video" in Path(json.loads(second.stdout)["report"]).read_text()


def test_a_git_url_installs_all_that_the_wheel_has_and_learns(environment, checkout, tmp_path):
    command = install(f"git+{checkout.as_uri()}", environment)
    subprocess.run([UV, "build", "--quiet", "--wheel", "-o", tmp_path, checkout], check=True)
    shutil.rmtree(checkout)
    [wheel], [packages] = tmp_path.glob("*.whl"), environment.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".data/" not in name]
        data = [name.split(".data/data/")[1] for name in archive.namelist() if ".data/" in name]
    assert len(names) > 300 and [name for name in names if not (packages / name).exists()] == []
    assert data and [name for name in data if not (environment / name).exists()] == []

    def run(*words):
        words = [command, *words, "task=lift_green", "workers=1", "--json"]
        return json.loads(subprocess.check_output(words, cwd=tmp_path))

    assert [episode["success"] for episode in run("record", "episodes=2")["episodes"]] == [True] * 2
    assert run("learn", "steps=2", "gate=false")["version"] == "v1"
    assert run("eval", "version=v1", "episodes=1")["tasks"]["lift_green"]["episodes"] == 1


@pytest.fixture(scope="module")
def python(environment):
    """Has robot-cl, from an earlier test if there was one."""
    if not (environment / "bin/robot-cl").exists():
        install(ROOT, environment)
    return environment / "bin/python"


@pytest.mark.skipif(sys.platform != "linux", reason="Triton and Mesa are Linux's")
@pytest.mark.parametrize(
    ("module", "jemalloc"),
    [("robot_cl.workflows", False), ("robot_cl_sim", False), ("robot_cl.workflows", True)],
)
def test_triton_loads_after_a_users_own_gl_context(python, tmp_path, module, jemalloc):
    env = os.environ | {"MUJOCO_GL": "egl"}
    if jemalloc:
        ray = Path(importlib.util.find_spec("ray").origin).parent
        env["LD_PRELOAD"] = str(ray / "core/libjemalloc.so")
    script = f"""
import {module}, mujoco
renderer = mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8)
print("libtriton" in open("/proc/self/maps").read())
import triton
renderer.render()
renderer.close()
"""
    loaded_unasked = subprocess.check_output([python, "-c", script], cwd=tmp_path, env=env)
    assert loaded_unasked.decode().strip() == str(jemalloc)


def test_a_machine_without_python_312_is_told_what_to_do(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/install.sh", tmp_path / "scripts")
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    (tmp_path / "uv").symlink_to(shutil.which("false"))
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    done = subprocess.run([shutil.which("sh"), script], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "pyenv install 3.12" in done.stderr
