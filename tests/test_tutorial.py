"""The tutorial's own commands and files, at full size, from a wheel outside the checkout."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("rclpy")
from browser import chromium, tab
from robot_cl.core import Hold
from robot_cl.workspace.versions import VersionStore
from support import PLAY, ROOT, UV, stored, until

pytestmark = pytest.mark.tutorial
READY = re.compile("Ready|Serving|The studio is at")
TRIES = 4


class Reader:
    """Goes through the page in order: it writes each file, and types each command."""

    def __init__(self, folder, prefix, stack):
        self.folder, self._prefix, self._stack = folder, prefix, stack
        self.workspace, self.left, self._typed = folder / "workspace", [], []
        page = (ROOT / "docs/tutorial.md").read_text()
        for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            self.left += text.splitlines() if kind == "sh" else [text]

    def through(self, last):
        """Goes on up to the command that has these words, and returns its process."""
        while True:
            if (line := self.left.pop(0)).startswith("# "):
                (self.folder / line.split()[1]).write_text(line)
                continue
            self._typed.append(line)
            process = self._type(line)
            if last in line:
                return process

    def again(self, line):
        assert line in [*self._typed, *self.left]
        return self._type(line)

    def _node_logs(self):
        return {path.resolve() for path in self.folder.glob("play_log/*/node/*/err")}

    def _type(self, line):
        words = shlex.split(line.removesuffix("&"))
        if words[:2] == ["ros2", "run"]:
            words = [self._prefix / "lib/robot_cl" / words[3], *words[4:]]
        elif words[:2] == ["ros2", "launch"]:
            words = [*PLAY, *words[2:]]
        else:
            words[0] = self._prefix / "bin" / words[0]
        log = self.folder.parent / f"{len([*self.folder.parent.iterdir()])}.log"
        env = os.environ | {"AMENT_PREFIX_PATH": str(self._prefix)}
        for only_in_tests in ("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OMP_WAIT_POLICY"):
            env.pop(only_in_tests)
        before = self._node_logs()
        with log.open("w") as file:
            process = subprocess.Popen(words, cwd=self.folder, env=env, stdout=file, stderr=file)
        self._stack.callback(interrupt, process)

        def read():
            of_nodes = self._node_logs() - before if "launch" in line else ()
            return "".join(path.read_text() for path in (log, *of_nodes))

        process.log = read
        if line.endswith("&"):
            until(lambda: process.poll() is not None or READY.search(process.log()), 180)
            assert process.poll() is None, process.log()
        else:
            assert process.wait() == 0, process.log()
        print(f"$ {line}\n{process.log()[-1000:]}")
        return process


def interrupt(process):
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert "Traceback" not in process.log(), process.log()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Of a wider scope than the private network, so that it is fetched before that begins."""
    top = tmp_path_factory.mktemp("tutorial")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, top / "env"], check=True)
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", top, ROOT], check=True)
    [wheel] = top.glob("*.whl")
    pins = ["--constraints", ROOT / "constraints.txt"]
    install = [UV, "pip", "install", "--quiet", "--python", top / "env", *pins]
    subprocess.run([*install, f"{wheel}[lerobot,ros]"], check=True)
    return top / "env"


@pytest.fixture
def reader(prefix, ros, tmp_path):
    (tmp_path / "home").mkdir()
    with contextlib.ExitStack() as stack:
        yield Reader(tmp_path / "home", prefix, stack)


def a_success(reader, meanwhile=contextlib.nullcontext):
    """Runs episodes until one is done, as no policy always succeeds, and returns it."""
    for _ in range(TRIES):
        reader.again("robot-cl emulate do=reset")
        reader.again("ros2 run robot_cl tell start")
        with meanwhile():
            done = "is done" in reader.again("robot-cl emulate do=watch").log()
            reader.again(f"ros2 run robot_cl tell {'success' if done else 'failure'}")
        if done:
            return stored(reader.workspace)[-1]
    pytest.fail(f"It failed {TRIES} times in a row.")


def test_one_robots_life(reader):
    versions = VersionStore(reader.workspace)
    teleop = reader.through("teleop.launch.py")
    assert "is done" in reader.through("do=demonstrate").log()
    reader.through("tell success")
    interrupt(teleop)
    [shown] = stored(reader.workspace)
    assert shown.is_usable_demo and shown.origin.led

    edge, cloud = reader.through("port=8000"), reader.through("port=8001")
    assert shown.id in versions.get().episodes and len(versions.get().episodes) > 300
    deployed = reader.through("deploy.launch.py")
    reader.through("tell success")

    @contextlib.contextmanager
    def without_the_cloud():
        until(lambda: (log := deployed.log()).count("Episode started") > log.count(" steps"))
        time.sleep(1)  # The arm is on its way, by the cloud's chunks.
        cloud.send_signal(signal.SIGSTOP)
        yield
        cloud.send_signal(signal.SIGCONT)

    cut = a_success(reader, without_the_cloud)
    answers = [each.backend for each in cut.decisions() if each.action == "answer"]
    answered = [backend for backend in answers if backend in ("edge", "cloud")]
    assert "cloud" in answered and answered[-3:] == ["edge"] * 3
    assert (cut.read("steps/hold") != Hold.NONE).mean() < 0.2
    assert "on cloud" in reader.through("report=true").log()

    assert "is not done" in reader.through("do=watch").log()
    studio = reader.through("studio")
    failure = stored(reader.workspace)[-1]
    with (
        chromium() as browser,
        tab(browser, re.search(r"The studio is at (\S+)", studio.log())[1]) as page,
    ):
        page.goto(f"/#/episodes/{failure.id}")
        page.get_by_label("Step", exact=True).fill("25")
        page.get_by_role("button", name="Take over from here").click()
        page.get_by_role("button", name="Start Enter").click()
        page.get_by_text("The teacher drives").wait_for()
        assert "is done" in reader.through("do=demonstrate").log()
        page.get_by_role("button", name="Keep").click()
        page.get_by_text("Saved 1 episode").wait_for()
    interrupt(studio)
    correction = stored(reader.workspace)[-1]
    assert correction.origin.parent == {"episode": failure.id, "step": 25}

    def served(name, times=1):
        assert versions.current() == name
        until(lambda: all(s.log().count(f"swapped to {name}.") == times for s in (edge, cloud)))

    reader.through("learn task=place")
    served("v2")
    assert correction.id in versions.get().episodes
    assert a_success(reader).origin.version == "v2"

    reader.through("practice")
    served("p1-2")
    reader.through("tell say")
    second = a_success(reader)
    assert (second.labels.task, second.origin.version) == ("green_to_purple", "p1-2")

    assert "all are sound" in reader.through("check").log()
    served("v3", times=2)
    assert reader.left == [] and deployed.poll() is None
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    green = [
        e
        for e in stored(reader.workspace)
        if e.labels.task == "green_to_purple" and e.is_usable_demo
    ]
    assert (
        LeRobotDataset("local/green", root=reader.folder / "green").num_episodes == len(green) > 380
    )
