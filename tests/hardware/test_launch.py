"""The installed launch files, really executed: by `ros2 launch`, or else by play-launch."""

import ast
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy")
from test_nodes import rollouts

from emulators.control import EmulatedCameraDriver, EmulatedControl
from emulators.nodes import Terminal
from hardware_support import PATIENT, as_leader, ideal_arm, written
from robot_cl.core import JOINTS, Hold
from support import PLAY, PLAY_LAUNCH, TESTS, UV, stored, until

pytestmark = pytest.mark.slow

ROOT = TESTS.parent


class Launch:
    def __init__(self, folder, name, arguments, prefix):
        self.folder = folder
        folder.mkdir()
        command = ["ros2", "launch"] if shutil.which("ros2") else [*PLAY]
        words = [f"{key}:={value}" for key, value in arguments.items()]
        env = os.environ | {"AMENT_PREFIX_PATH": str(prefix), "ROS_LOG_DIR": str(folder / "log")}
        with (folder / "err").open("w") as log:
            command += ["robot_cl", f"{name}.launch.py", *words]
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)

    @property
    def log(self):
        return "".join(path.read_text() for path in self.folder.rglob("err"))

    def until(self, text):
        until(lambda: self.process.poll() is not None or text in self.log, 180)
        assert text in self.log, self.log

    def nodes(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        commands = {child: child.as_dict(["cmdline"])["cmdline"] or () for child in children}
        return {w.rpartition(".")[2]: c for c in children for w in commands[c] if ".nodes." in w}

    def ends(self):
        """Both launchers exit with 0 whatever their nodes did, so the log must say."""
        self.process.wait(180)
        assert "Traceback" not in self.log, self.log
        return self.log

    def close(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)


@pytest.fixture
def launch(ros, tmp_path):
    if not (shutil.which("ros2") or PLAY_LAUNCH.exists()):
        assert not os.environ.get("CI"), "CI must execute the launch files"
        pytest.skip("there is no launcher; `make test` installs one")
    with contextlib.ExitStack() as stack:

        def launched(name, prefix=sys.prefix, **arguments):
            started = Launch(tmp_path / f"launch-{name}", name, arguments, prefix)
            return stack.enter_context(contextlib.closing(started))

        yield launched


def test_sim_runs_its_episodes_in_a_namespace_and_ends(launch, workspace):
    arguments = {"episodes": 2, "time_limit_s": 1, "speed": 2, "compressed": "true"}
    words = {"task": "red_to_yellow", "instruction": "12: yes", "namespace": "/cell"}
    words["new_words"] = "true"
    log = launch("sim", workspace=workspace, **arguments, **words).ends()
    ran = rollouts(workspace)
    assert [(e.steps, e.labels.instruction, e.labels.success) for e in ran] == [
        (50, "12: yes", False)
    ] * 2, log
    assert np.median(np.diff(ran[0].read("steps/time"))) == pytest.approx(0.02)
    assert np.isfinite(ran[0].read("steps/executed")).any()


@pytest.mark.parametrize("scheduled", [False, True])
def test_deploy_drives_ros2_control_and_all_ends_when_a_node_dies(
    launch, ros, workspace, tmp_path, scheduled
):
    spec = stored(workspace)[0].spec
    arm = EmulatedControl(ros, spec.joint_names)
    for name in spec.camera_names:
        EmulatedCameraDriver(ros, f"{name}/image_raw", [np.zeros((48, 64, 3), np.uint8)])
    settings = {
        "joints": {joint.name: {"low": joint.low, "high": joint.high} for joint in spec.joints},
        "cameras": {name: {"crop": [48, 48]} for name in spec.camera_names},
    }
    robot = written(
        tmp_path / "arm.yaml", {"defaults": ["ros"], "precautions": PATIENT, **settings}
    )
    backends = written(tmp_path / "backends.yaml", {"backends": {"here": {"version": "v1"}}})
    more = {"backends": backends} if scheduled else {}
    running = launch(
        "deploy", robot=robot, workspace=workspace, overrides="robot.connect_s=60", **more
    )
    running.until("Ready")
    assert not arm.commands
    Terminal(ros).call("policy/start_episode")
    until(lambda: len(arm.commands) > 20)
    nodes = running.nodes()
    nodes["driver"].kill()
    running.ends()
    assert not psutil.wait_procs([nodes["policy"]], 30)[1]
    [episode] = rollouts(workspace)
    assert episode.interrupted and episode.steps > 20 and episode.origin.version == "v1"
    assert any(each.backend == "here" for each in episode.decisions()) == scheduled


def test_deploy_names_a_missing_port_and_ends(launch, workspace, tmp_path):
    overrides = f"robot.device.port={tmp_path}/none"
    assert (
        "no serial port"
        in launch("deploy", robot="so101", workspace=workspace, overrides=overrides).ends()
    )


def test_teleop_records_and_replay_repeats_it_on_the_bus(launch, ros, tmp_path):
    terminal = Terminal(ros)
    with ideal_arm(tmp_path) as bus, ideal_arm(tmp_path, "leader") as hand:
        settings = {"defaults": ["so101"], "precautions": PATIENT, **bus.settings}
        common = {"robot": written(tmp_path / "r.yaml", settings), "workspace": tmp_path / "w"}
        teacher = written(tmp_path / "t.yaml", {"defaults": ["so101_leader"], **as_leader(hand)})
        teleop = launch("teleop", teacher=teacher, instruction="Wave, twice!", **common)
        teleop.until("Ready")

        def lead(ticks):
            hand.move("shoulder_pan", ticks)
            until(lambda: abs(bus.goal("shoulder_pan") - ticks) < 2)

        lead(2100)
        terminal.call("policy/start_episode")
        teleop.until("Episode started")
        for ticks in (2400, 2200):
            lead(ticks)
        terminal.call("policy/label_episode", True)
        lead(1900)
        teleop.close()
        [episode] = stored(tmp_path / "w")
        assert (episode.labels.task, episode.is_usable_demo, episode.origin.led) == (
            "wave_twice",
            True,
            True,
        )
        assert np.nanmax(episode.read("steps/target")[:, 0]) == pytest.approx(0.583, abs=0.005)

        bus.goals.clear()
        assert "Replayed" in launch("replay", episode=episode.id, speed=0.5, **common).ends()
        goals = bus.ticks_written("shoulder_pan")
        assert (goals[0], max(goals), goals[-1]) == pytest.approx((1900, 2400, 2200), abs=30)


def test_twin_takes_its_scene_from_the_robot_which_follows_it(launch, ros, workspace):
    from sensor_msgs.msg import JointState

    followed = Terminal(ros).echo("joint_states", JointState, read=lambda m: list(m.position))
    arguments = {"episodes": 1, "time_limit_s": 1.5, "max_error": 1}
    log = launch("twin", robot="sim", workspace=workspace, **arguments).ends()
    [episode] = rollouts(workspace)
    assert episode.origin.robot == "sim_twin" and not episode.interrupted, log
    assert (episode.read("steps/hold") == Hold.NONE).any()
    twin, real = episode.seen(JOINTS), np.array([joints for _, joints in followed])
    assert np.ptp(twin, axis=0).max() > 0.2
    assert np.abs(real - twin[len(twin) // 2]).max(axis=1).min() < 0.15


def test_colcon_builds_a_package_that_launches(launch, workspace, tmp_path, monkeypatch, colcon):
    shutil.copytree(ROOT / "launch", tmp_path / "checkout/launch")
    shutil.copytree(ROOT / "ros", tmp_path / "checkout/ros", symlinks=True)
    build = [colcon, "build", "--merge-install", "--base-paths", tmp_path / "checkout/ros"]
    subprocess.run(build, cwd=tmp_path, check=True)
    monkeypatch.setenv("ROBOT_CL_PYTHON", sys.executable)
    arguments = {"workspace": workspace, "episodes": 1, "time_limit_s": 0.2}
    log = launch("sim", prefix=tmp_path / "install", **arguments).ends()
    assert len(rollouts(workspace)) == 1, log


def test_a_node_on_the_wheels_ignores_the_launchers_ros(ros, tmp_path):
    (humble := tmp_path / "opt/ros/humble").mkdir(parents=True)
    (humble / "rclpy.py").write_text("raise SystemExit('built for another Python')")
    command = [f"{sys.prefix}/lib/robot_cl/driver", "--ros-args", "-p", "robot:=typo"]
    env = os.environ | {"PYTHONPATH": str(humble)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and "Unknown robot 'typo'" in done.stderr


@pytest.mark.parametrize("name", ["sim", "deploy", "teleop", "replay", "twin"])
def test_a_misspelt_argument_starts_nothing(launch, tmp_path, name):
    needed = {"teleop": {"teacher": "ros_leader"}, "replay": {"episode": "x"}}.get(name, {})
    refused = launch(name, robot="sim", workspace=tmp_path / "w", dryrun="true", **needed)
    refused.until("Unknown argument 'dryrun'")
    assert refused.process.wait(60) != 0 and "Driving" not in refused.log


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("launch/*.py")))
def test_launch_files_keep_to_what_upstream_launch_accepts(name):
    """play-launch takes keywords that upstream refuses."""
    source = (Path(sys.prefix) / f"share/robot_cl/launch/{name}").read_text()
    assert source == (ROOT / f"launch/{name}").read_text(), "run make install"
    accepted = {
        "Node": {"package", "executable", "name", "namespace", "parameters", "output", "on_exit"},
        "DeclareLaunchArgument": {"default_value", "description"},
        "OpaqueFunction": {"function"},
        "ParameterValue": {"value_type"},
    }
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            launchers_own = {"launch", "launch_ros", "robot_cl_launch", *sys.stdlib_module_names}
            assert node.module.split(".")[0] in launchers_own
        if isinstance(node, ast.Call) and (known := accepted.get(getattr(node.func, "id", ""))):
            assert {keyword.arg for keyword in node.keywords} == known


@pytest.fixture(scope="module")
def colcon(tmp_path_factory):
    """Of a wider scope than the private network, so that it is fetched before that begins."""
    if UV is None:
        pytest.skip("uv is missing; `make test` installs it")
    folder = tmp_path_factory.mktemp("colcon")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    packages = ["colcon-ros", "colcon-recursive-crawl", "setuptools<80"]
    subprocess.run([UV, "pip", "install", "--quiet", "--python", folder, *packages], check=True)
    return folder / "bin/colcon"
