"""The nodes as processes of their own, over real DDS."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy")
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rosbags import rosbag2, typesys
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String
from test_ros_robot import BLUE, LIMITS, RED
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from emulators.control import EmulatedCameraDriver, EmulatedControl
from emulators.nodes import NodeProcess, Terminal, node_command, node_environment
from hardware_support import PATIENT, RECKLESS, calibration_file, ideal_arm, written
from robot_cl import config, workflows
from robot_cl.core import Hold, InputError, WallClock
from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.ros.arm import FORWARD, TRAJECTORY
from robot_cl_hardware.ros.connection import LATCHED, call
from robot_cl_hardware.ros.driver_link import STATUS
from serving import command
from sources import Bag, imported
from support import TESTS, UV, make_spec, make_steps, store_episode, stored, until

pytestmark = pytest.mark.slow


@pytest.fixture
def start(ros, tmp_path):
    with contextlib.ExitStack() as stack:

        def started(name, python=sys.executable, **parameters):
            process = NodeProcess(tmp_path, name, parameters, python)
            return stack.enter_context(contextlib.closing(process))

        yield started


def rollouts(workspace):
    return [episode for episode in stored(workspace) if episode.origin.kind == "rollout"]


def said(topic, terminal):
    return terminal.echo(topic, String, LATCHED, lambda message: json.loads(message.data))


def change(terminal, transition):
    request = ChangeState.Request(transition=Transition(id=transition))
    assert call(terminal.client("policy/change_state", ChangeState), request, 120).success


def test_a_managed_policy_node_through_a_days_work(ros, start, workspace):
    terminal = Terminal(ros)
    commands = terminal.echo(FORWARD, Float64MultiArray)
    reports = terminal.echo("/diagnostics", DiagnosticArray, read=lambda array: array.status[0])
    instructions = ros.create_publisher(String, "policy/instruction", 1)
    start("driver", use_sim_time=True)
    keys = {"autostart": False, "follow": True, "new_words": True, "time_limit_s": 600}
    policy = start("policy", workspace=workspace, **keys)

    def moving():
        count = len(commands)
        until(lambda: len(commands) > count + 10)

    assert "not configured" in terminal.call("policy/start_episode").message
    assert terminal.call("policy/stop").success
    change(terminal, Transition.TRANSITION_CONFIGURE)
    assert "is stopped" in terminal.call("policy/start_episode").message
    assert terminal.call("policy/reset").success
    assert "not active" in terminal.call("policy/start_episode").message and not commands
    change(terminal, Transition.TRANSITION_ACTIVATE)
    assert terminal.call("policy/start_episode").success
    moving()
    assert "under way" in terminal.call("policy/start_episode").message

    workflows.learn("red_to_yellow", steps=0, gate=False, workspace=workspace, workers=1)
    workflows.promote("v2", workspace=workspace)
    instructions.publish(String(data="put the green cube in the purple zone"))
    policy.until("Episode started", 2)
    moving()
    assert terminal.call("policy/label_episode", True).success

    assert terminal.call("policy/start_episode").success
    moving()
    assert terminal.call("policy/stop").success
    policy.until("held (stopped)")
    assert "is stopped" in terminal.call("policy/start_episode").message
    until(
        lambda: (
            {r.name for _, r in reports if r.level == r.ERROR}
            == {"robot_cl /policy", "robot_cl /driver"}
        )
    )
    assert terminal.call("policy/reset").success and terminal.call("policy/start_episode").success
    moving()
    change(terminal, Transition.TRANSITION_DEACTIVATE)
    change(terminal, Transition.TRANSITION_CLEANUP)
    change(terminal, Transition.TRANSITION_UNCONFIGURED_SHUTDOWN)
    assert policy.process.wait(30) == 0

    ran = rollouts(workspace)
    assert [(e.labels.task, e.origin.version, e.labels.success, e.interrupted) for e in ran] == [
        ("red_to_yellow", "v1", None, True),
        ("green_to_purple", "v2", True, False),
        ("green_to_purple", "v2", None, True),
        ("green_to_purple", "v2", None, True),
    ]
    assert ran[2].read("steps/hold")[-1] == Hold.STOPPED
    assert ran[0].origin.simulated and "red_cube" in ran[0].origin.start["objects"]


def test_only_the_driver_does_without_shared_memory(ros, start, monkeypatch):
    if os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST":
        pytest.skip("Without a network namespace, discovery must keep to this machine.")
    monkeypatch.delenv("FASTDDS_BUILTIN_TRANSPORTS", raising=False)
    driver = start("driver")
    driver.until("Driving")
    assert "/dev/shm/fast" in Path("/proc/self/maps").read_text()
    assert "/dev/shm/fast" not in Path(f"/proc/{driver.process.pid}/maps").read_text()


def test_the_driver_guards_the_arm_against_any_commander(ros, start, tmp_path):
    terminal = Terminal(ros)
    statuses = said("driver/status", terminal)
    publisher = ros.create_publisher(Float64MultiArray, FORWARD, 1)
    with ideal_arm(tmp_path) as bus:
        settings = {"defaults": ["so101"], **bus.settings, "precautions": {"timeout_s": 0.5}}
        driver = start("driver", robot=written(tmp_path / "arm.yaml", settings))
        driver.until("Driving")
        until(publisher.get_subscription_count)

        def send(*positions):
            publisher.publish(Float64MultiArray(data=positions))

        send(1.0)
        driver.until("needs a position for each")
        send(*[float("nan")] * 6)
        until(lambda: statuses and statuses[-1][1]["hold"] == "non_finite_action")
        send(*[9.0] * 6)  # Its sender then dies, with the target seconds away.
        until(lambda: bus.goal("shoulder_pan") > 2030)
        until(lambda: statuses[-1][1]["hold"] == "no_fresh_action")
        time.sleep(0.2)
        count, goal = len(bus.goals), bus.goal("shoulder_pan")
        assert goal < 2020 + 0.6 * 0.15 * 4.4 * 652

        point = JointTrajectoryPoint(positions=[1.0] * 6)
        point.time_from_start.sec = 60
        slowly = ros.create_publisher(JointTrajectory, TRAJECTORY, 1)
        until(slowly.get_subscription_count)
        slowly.publish(JointTrajectory(joint_names=list(MOTORS), points=[point]))
        until(lambda: len(bus.goals) > count + 6 * 25)
        assert abs(bus.goal("shoulder_pan") - goal) < 60

        terminal.call("driver/stop")
        time.sleep(0.2)
        count = len(bus.goals)
        send(*[9.0] * 6)
        time.sleep(0.2)
        assert terminal.call("driver/reset").success
        time.sleep(0.2)
        assert len(bus.goals) == count

        bus.blocked.add("shoulder_pan")  # So that the last command is far ahead, as in a grip.
        until(lambda: send(*[9.0] * 6) or bus.goal("shoulder_pan") > goal + 400)
        assert terminal.call("driver/stop").success and terminal.call("driver/reset").success
        count = len(bus.ticks_written("shoulder_pan"))
        until(lambda: send(*[9.0] * 6) or bus.ticks_written("shoulder_pan")[count:])
        assert bus.ticks_written("shoulder_pan")[count] > goal + 350

        bus.silent = True  # What is sent meanwhile is lost, so a reset must not go on from it.
        until(lambda: send(*[9.0] * 6) or "no longer answers" in driver.log)
        bus.silent, count = False, len(bus.ticks_written("shoulder_pan"))
        assert terminal.call("driver/reset").success
        until(lambda: send(*[9.0] * 6) or bus.ticks_written("shoulder_pan")[count:])
        assert bus.ticks_written("shoulder_pan")[count] < goal + 350

        assert terminal.call("driver/release").success and bus.goal("gripper") is None
        bus.move("shoulder_pan", 1500)
        assert terminal.call("driver/reset").success and bus.goal("shoulder_pan") == 1500
        count = len(bus.ticks_written("shoulder_pan"))
        until(lambda: send(*[0.0] * 6) or bus.ticks_written("shoulder_pan")[count:])
        assert bus.ticks_written("shoulder_pan")[count] < 1520
        driver.close()
        assert driver.process.returncode == 0
        assert all(bus.goal(name) is not None for name in MOTORS)


def test_a_client_of_the_driver_slows_it_and_gets_lerobots_degrees(ros, start, tmp_path):
    with ideal_arm(tmp_path) as bus:
        bus.move("shoulder_pan", 2520)
        turned = {"joints": {"shoulder_pan": {"sign": -1, "offset": 0.1}}}
        settings = {"defaults": ["so101"], **bus.settings, **turned}
        start("driver", robot=written(tmp_path / "arm.yaml", settings)).until("Driving")
        own = ["robot.units=deg", f"robot.calibration={bus.settings['calibration']}"]
        for more, speed in (([], 4.4), (["robot.max_speed=0.3"], 0.3)):
            robot_config = config.compose([*own, *more, "robot.connect_s=60"], robot="ros")["robot"]
            with contextlib.closing(robot_config(clock=WallClock())) as robot:
                assert robot.observe().joints[0] == pytest.approx(500 * 360 / 4095, abs=0.01)
                assert robot.spec.joints[0].max_speed == pytest.approx(np.degrees(speed), 1e-3)
        other = MOTORS | {"elbow_flex": replace(MOTORS["elbow_flex"], range_min=1)}
        with pytest.raises(InputError, match="range_min of elbow_flex is 1 in it"):
            robot_config(
                clock=WallClock(), calibration=calibration_file(tmp_path / "other.json", other)
            )


OWN_ROBOT = """
import dataclasses, pathlib
import numpy as np
from robot_cl.core import *

class Plain:
    def __init__(self, clock):
        joints = (Dimension("pan", "rad", low=-1.5, high=1.5, max_speed=2.0),)
        self.spec, self.clock = Spec(joints, (), ActionSpec(joints), rate_hz=30), clock
    def reset(self, task, seed): ...
    def hold(self): ...
    def observe(self):
        now = self.clock.now()
        return Observation(now, np.zeros(1), {}, {JOINTS: now})
    def act(self, action):
        pathlib.Path("moved").touch()

class Careful(Plain):
    precautions, stop_reason = Precautions(), None
    def stop(self, reason): ...
    def reset_stop(self): ...

class SlowTeacher:
    slowness = 3
    def reset(self, robot, task, seed): ...
    def guide(self, observation, proposal):
        return Guidance(np.zeros(1), np.zeros(1))

class Leader(SlowTeacher):
    is_led = True

class BlindOnceMoved(Plain):
    is_blind = False
    def __init__(self, clock):
        super().__init__(clock)
        self.spec = dataclasses.replace(self.spec, cameras=(Camera("eye", 12, 16),))
    def act(self, action):
        self.is_blind |= bool(action.any())
    def observe(self):
        seen = super().observe()
        if not self.is_blind:
            self.shot_at = seen.time
        times = {JOINTS: seen.time, "eye": self.shot_at}
        return Observation(seen.time, seen.joints, {"eye": np.ones((12, 16, 3), "u1")}, times)
"""


def own_config(folder, name):
    """Returns the config of one of the classes above, for a node that starts in that folder."""
    if not (module := folder / "own.py").exists():  # A node may be importing it.
        module.write_text(OWN_ROBOT)
    return written(folder / f"{name}.yaml", {"_target_": f"own.{name}"})


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_dry_driver_never_moves_a_users_own_robot(ros, start, tmp_path, dry_run):
    robot = own_config(tmp_path, "Plain")
    statuses = said(STATUS, Terminal(ros))
    commands = ros.create_publisher(Float64MultiArray, FORWARD, 1)
    start("driver", robot=robot, dry_run=dry_run).until("Driving")

    def answered():
        commands.publish(Float64MultiArray(data=[1.0]))
        return (tmp_path / "moved").exists() or any(s["hold"] == "dry_run" for _, s in statuses)

    until(answered)
    assert (tmp_path / "moved").exists() != dry_run


def test_a_dry_driver_refuses_a_robot_whose_own_precautions_would_move_it(start, tmp_path):
    robot = own_config(tmp_path, "Careful")
    driver = start("driver", robot=robot, dry_run=True)
    driver.until("precautions of its own")
    assert driver.process.wait(30) != 0


def test_a_replay_does_not_run_on_while_the_driver_holds_for_its_camera(start, tmp_path):
    robot = own_config(tmp_path, "BlindOnceMoved")
    start("driver", robot=robot).until("Driving")
    spec = make_spec(joints=["pan"], cameras=[])
    episode = store_episode(tmp_path / "w", spec, make_steps(spec, 100))
    start("replay", workspace=tmp_path / "w", episode=episode.id).until("replay is cut short")


def test_a_slow_teacher_gets_more_than_the_tasks_time(start, tmp_path):
    start("driver", robot=own_config(tmp_path, "Plain"))
    teacher = own_config(tmp_path, "SlowTeacher")
    task = written(tmp_path / "wave.yaml", {"instruction": "wave", "time_limit_s": 0.2})
    start("policy", teacher=teacher, task=task, episodes=1).until(f"unjudged, {3 * 6} steps")


def test_a_demonstration_that_ran_out_of_time_is_imitated_only_once_labelled(ros, start, tmp_path):
    start("driver", robot=own_config(tmp_path, "Plain"))
    keys = {"teacher": own_config(tmp_path, "Leader"), "task": "wave", "time_limit_s": 0.2}
    keys |= {"instruction": "wave"}
    assert start("policy", episodes=2, **keys).process.wait(120) == 0
    policy, terminal = start("policy", **keys), Terminal(ros)
    policy.until("Ready")
    terminal.call("policy/start_episode")
    policy.until("6 steps")
    episodes = stored(tmp_path / "workspace")
    assert not any(episode.is_usable_demo for episode in episodes)
    assert sorted(episode.origin.unattended for episode in episodes) == [False, True, True]
    assert terminal.call("policy/label_episode", True).success
    [imitated] = (episode for episode in stored(tmp_path / "workspace") if episode.is_usable_demo)
    assert not imitated.origin.unattended


@pytest.mark.parametrize("name", ["driver", "policy", "replay", "recorder"])
def test_a_node_refuses_a_misspelt_parameter(start, name):
    node = start(name, robot="typo", dryrun=True)
    node.until("Unknown parameter 'dryrun'")
    assert node.process.wait(30) == 2


def test_a_node_refuses_a_parameter_that_lacks_its_flag(ros):
    command = [f"{sys.prefix}/lib/robot_cl/driver", "dry_run:=true"]
    command += ["--ros-args", "-p", "robot:=typo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "--ros-args -p NAME:=VALUE" in done.stderr


@pytest.mark.parametrize("while_loading", [False, True])
def test_a_node_holds_and_ends_when_its_launcher_is_killed(ros, tmp_path, while_loading):
    arm = EmulatedControl(ros, "ab")
    settings = {"joints": dict.fromkeys("ab", LIMITS), "cameras": {}, "connect_s": 60}
    robot = written(tmp_path / "r.yaml", {"defaults": ["ros"], "precautions": PATIENT, **settings})
    own = {"robot": robot, "policy": written(tmp_path / "p.yaml", RECKLESS), "instruction": "go"}
    words = node_command("policy", own | {"episodes": 9, "time_limit_s": 600})[3:]
    command = ["sh", "-c", '"$@" & wait', "sh", f"{sys.prefix}/lib/robot_cl/policy", *words]
    launcher = psutil.Popen(command, cwd=tmp_path, env=node_environment())
    [node] = until(launcher.children)
    try:
        until(lambda: "python" in node.name() if while_loading else len(arm.commands) > 10)
        launcher.kill()
        launcher.wait()
        until(lambda: not node.is_running() or node.status() == psutil.STATUS_ZOMBIE)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            node.kill()
    saved = [episode.interrupted for episode in stored(tmp_path / "workspace")]
    assert (saved, bool(arm.commands)) == (([], False) if while_loading else ([True], True))


@pytest.mark.parametrize("name", ["policy", "replay"])
def test_a_recalibrated_arm_stays_still_until_that_is_confirmed(ros, start, tmp_path, name):
    arm, workspace = EmulatedControl(ros, ["elbow_flex"]), tmp_path / "workspace"
    spec = make_spec(joints=["elbow_flex"], cameras=[])
    shown = store_episode(workspace, spec, make_steps(spec, 3))
    settings = {"joints": {"elbow_flex": LIMITS}, "cameras": {}, "connect_s": 60}
    settings |= {"calibration": calibration_file(tmp_path / "arm.json"), "precautions": PATIENT}
    own = {"robot": written(tmp_path / "r.yaml", {"defaults": ["ros"], **settings})}
    if name == "policy":
        own |= {"policy": written(tmp_path / "p.yaml", RECKLESS), "task": "sweep"}
        own |= {"record": False, "episodes": 1, "time_limit_s": 600}
    else:
        own |= {"episode": shown.id}

    def moves():
        count = len(arm.commands)
        with contextlib.closing(node := start(name, **own)):
            until(lambda: len(arm.commands) > count or node.process.poll() is not None, 180)
        return len(arm.commands) > count, node.log

    assert moves()[0]
    shifted = MOTORS | {"elbow_flex": replace(MOTORS["elbow_flex"], homing_offset=7)}
    calibration_file(tmp_path / "arm.json", shifted)
    moved, log = moves()
    assert not moved and "calibration of elbow_flex has changed" in log
    workflows.setup(confirm=True, workspace=workspace)
    assert moves()[0]


def test_a_driver_that_comes_back_changed_stops_its_client(start, tmp_path):
    from robot_cl_hardware import RosRobot

    first = start("driver", robot=own_config(tmp_path, "Plain"))
    with contextlib.closing(RosRobot(WallClock(), connect_s=60, driver_s=60)) as robot:
        first.close()
        start("driver", robot=own_config(tmp_path, "BlindOnceMoved")).until("Driving")
        until(lambda: robot.act(np.zeros(1)) or robot.stop_reason)
        assert "have changed" in robot.stop_reason


def test_a_bag_of_a_teachers_and_a_policys_episodes_tells_them_apart(ros, start, tmp_path):
    terminal, bag, began = Terminal(ros), Bag(), time.monotonic()
    heard = terminal.echo("policy/episode", String, read=lambda message: message.data)
    start("driver", robot=own_config(tmp_path, "Plain"))
    drivers = {"teacher": own_config(tmp_path, "SlowTeacher")}
    drivers["policy"] = written(tmp_path / "p.yaml", RECKLESS)
    for key, file in drivers.items():
        node = start("policy", task="wave", record=False, time_limit_s=600, **{key: file})
        node.until("Ready")
        until(lambda: ros.count_publishers("policy/episode") == 1)
        terminal, count = Terminal(ros), len(heard)
        terminal.call("policy/start_episode")
        until(lambda count=count: heard[count:] and time.monotonic() > heard[count][0] + 0.3)
        terminal.call("policy/label_episode", True)
        until(lambda: heard[-1][1] == "success")
        node.close()
    for moment, text in heard:
        bag.add("/policy/episode", moment - began, "std_msgs/String", text)
    for moment in np.arange(heard[0][0], heard[-1][0], 0.1) - began:
        for topic in ("/joint_states", "/joint_commands"):
            bag.joints(moment, [np.sin(moment)] * 3, topic=topic)
    _, episodes = imported(bag.write(tmp_path / "bag"), tmp_path)
    assert [(e.origin.kind, e.labels.success, e.is_usable_demo) for e in episodes] == [
        ("demonstration", True, True),
        ("rollout", True, False),
    ]


def tell(*words):
    command = [f"{sys.prefix}/lib/robot_cl/tell", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_a_series_moves_again_only_when_told_and_labels_only_what_began(ros, start, tmp_path):
    terminal = Terminal(ros)
    with ideal_arm(tmp_path) as bus:
        precautions = PATIENT | {"ramp": 0.02, "home": dict.fromkeys(MOTORS, 0.0)}
        settings = {"defaults": ["so101"], **bus.settings, "precautions": precautions}
        robot = written(tmp_path / "arm.yaml", settings)
        own = {
            "robot": robot,
            "policy": written(tmp_path / "p.yaml", RECKLESS),
            "instruction": "go",
        }
        bus.move("gripper", 1514)
        start("driver", robot=robot).until("Driving")
        time.sleep(0.2)
        count = len(bus.goals)
        dry = start(
            "policy",
            episodes=1,
            time_limit_s=0.5,
            overrides="robot.precautions.dry_run=true",
            **own,
        )
        dry.until("held (dry run)")
        assert dry.process.wait(30) == 0 and len(bus.goals) == count

        def stays():
            time.sleep(PATIENT["timeout_s"] + 0.3)
            count = len(bus.goals)
            time.sleep(0.7)
            return len(bus.goals) == count

        policy = start("policy", episodes=50, time_limit_s=600, **own)
        policy.until("Episode started")
        assert tell("end")[0] == 0 and stays()
        assert tell("success")[0] == tell("release")[0] == 0
        bus.move("shoulder_pan", 900)
        assert terminal.call("driver/reset").success and stays()
        assert tell("say", "go", "on") == (0, "Said.\n")
        policy.until("The task is now go_on")
        assert terminal.call("policy/start_episode").success
        until(lambda: bus.goal("shoulder_pan") > 905)  # It is on its way home.
        status, answer = tell("failure")
        assert status == 2 and "had not begun" in answer
    assert [episode.labels.success for episode in stored(tmp_path / "workspace")] == [None, True]


def test_another_arm_on_the_simulators_topics_is_noticed(ros, start):
    from robot_cl.core import InputError, WallClock
    from robot_cl_hardware import RosRobot

    def refusal():
        try:
            RosRobot(WallClock(), connect_s=2, driver_s=60).close()  # It has not met the other yet.
        except InputError as error:
            return str(error)

    start("driver").until("Driving")
    with contextlib.closing(RosRobot(WallClock(), connect_s=60, driver_s=60)) as robot:
        joints, other = robot.observe().joints, EmulatedControl(ros, "abcdef")
        until(robot._shared)
        robot.act(joints)
        assert "Two arms publish /joint_states" in robot.stop_reason
    until(lambda: "Two arms publish /joint_states" in (refusal() or ""))
    assert not other.commands


def test_eval_alternates_two_versions_on_a_simulator_behind_ros(start, workspace, monkeypatch):
    workflows.learn("red_to_yellow", steps=1, gate=False, workers=1, workspace=workspace)
    (workspace / "tasks").mkdir()
    (workspace / "tasks/up.yaml").write_text(
        "instruction: up\ntime_limit_s: 0.2\ngoal: [lifted: red_cube]\nobjects:\n"
        "  red_cube: {shape: cube, size: 0.025, color: red, x: [0.17, 0.26], y: [-0.1, 0.1]}\n"
    )
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    start("driver", workspace=workspace).until("Driving")
    keys = {"version": "v2", "robot": "ros", "episodes": 2, "new_words": True}
    done = workflows.eval("up", workspace=workspace, **keys)
    ran = rollouts(workspace)
    assert [e.origin.version for e in ran] == ["v2", "v1", "v1", "v2"]
    cubes = [e.origin.start["objects"]["red_cube"][:2] for e in ran]
    assert cubes[0] == pytest.approx(cubes[1], abs=1e-4) and cubes[0] != pytest.approx(
        cubes[2], abs=1e-3
    )
    assert done.tasks["up"].episodes == 2 and done.gate.verdict == "undecided"


@pytest.fixture(scope="module")
def light_python(tmp_path_factory):
    """Python 3.10 with what `pip install robot-cl[onnx,ros]` gives it."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [shutil.which("python3.10"), *pyenv.glob("versions/3.10*/bin/python")][-1]
    if found is None or UV is None:
        pytest.skip("Python 3.10 or uv is missing")
    folder = tmp_path_factory.mktemp("light") / "environment"
    subprocess.run([UV, "venv", "--quiet", "--python", found, folder], check=True)
    install = [UV, "pip", "install", "--quiet", "--no-config", "--reinstall-package", "robot-cl"]
    subprocess.run([*install, "--python", folder, f"{TESTS.parent}[onnx,ros]"], check=True)
    # The ROS wheels' paths are those of this environment, until they are unset.
    script = folder.parent / "python"
    script.write_text(
        f"#!/bin/sh\nunset LD_LIBRARY_PATH _ROS_WHEELS_BOOTSTRAP_COMPLETE\n"
        f'exec {folder}/bin/python "$@"'
    )
    script.chmod(0o755)
    return str(script)


def test_a_recorder_that_starts_late_keeps_the_rest_of_the_episode(ros, start, tmp_path):
    arm, terminal = EmulatedControl(ros, "ab"), Terminal(ros)
    settings = {"joints": dict.fromkeys("ab", LIMITS), "cameras": {}, "connect_s": 60}
    robot = written(tmp_path / "r.yaml", {"defaults": ["ros"], "precautions": PATIENT, **settings})
    own = {"robot": robot, "policy": written(tmp_path / "p.yaml", RECKLESS), "time_limit_s": 300}
    start("policy", task="sweep", record=False, episodes=1, **own).until("Episode started")
    recorder = start("recorder", robot=robot, workspace=tmp_path / "w")
    recorder.until("under way")
    commanded = len(arm.commands)
    until(lambda: len(arm.commands) > commanded + 10)
    terminal.call("policy/label_episode", True)
    recorder.until("Saved")
    until(lambda: stored(tmp_path / "w")[0].labels.success)
    [episode] = stored(tmp_path / "w")
    assert episode.interrupted and episode.steps >= 10 and episode.labels.task == "sweep"


def test_on_python_310_a_recorder_elsewhere_or_a_bag_keeps_the_episodes(
    light_python, ros, start, tmp_path
):
    heavy = "[m for m in ('torch', 'mujoco', 'zarr', 'lerobot') if importlib.util.find_spec(m)]"
    probe = f"import importlib.util, robot_cl_hardware.nodes.driver; print({heavy})"
    assert subprocess.check_output([light_python, "-c", probe], text=True).strip() == "[]"
    verb = subprocess.run([light_python, "-m", "robot_cl", "tasks"], capture_output=True, text=True)
    assert verb.returncode == 2 and "need Python 3.12" in verb.stderr

    arm, terminal, taped = EmulatedControl(ros, "ab"), Terminal(ros), []
    EmulatedCameraDriver(ros, "eye/image_raw", [RED, BLUE])
    topics = {"/joint_states": JointState, "/joint_commands": JointState}
    topics |= {"/eye/image_raw": Image, "/policy/episode": String}
    for topic, kind in topics.items():
        ros.create_subscription(
            kind, topic, lambda m, t=topic: taped.append((t, time.time_ns(), m)), 100, raw=True
        )
    settings = {"joints": dict.fromkeys("ab", LIMITS), "cameras": {"eye": None}, "connect_s": 60}
    robot = written(tmp_path / "r.yaml", {"defaults": ["ros"], "precautions": PATIENT, **settings})
    own = {"robot": robot, "policy": written(tmp_path / "p.yaml", RECKLESS), "time_limit_s": 1}
    refused = start("policy", light_python, task="sweep", **own)
    recorder = start("recorder", robot=robot, workspace=tmp_path / "w")
    policy = start(
        "policy", light_python, task="sweep", instruction="sweep it", record=False, **own
    )
    refused.until("record:=false")
    recorder.until("Ready")
    policy.until("Ready")
    refused.process.wait(30)
    time.sleep(1)
    terminal.call("policy/start_episode")
    recorder.until("Saved")
    terminal.call("policy/label_episode", False)
    until(lambda: stored(tmp_path / "w")[0].labels.success is False)
    [episode] = stored(tmp_path / "w")
    executed = episode.read("steps/executed")
    assert (episode.steps, episode.labels.instruction) == (50, "sweep it")
    assert executed[-1].tolist() == arm.commands[-1][1]
    assert {tuple(image[0, 0]) for image in episode.seen("eye")} == {(250, 0, 0), (0, 0, 250)}

    until(lambda: any(b"failure" in data for _, _, data in taped))
    types = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    with rosbag2.Writer(tmp_path / "bag", version=9) as bag:
        links = {
            topic: bag.add_connection(
                topic, f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}", typestore=types
            )
            for topic, kind in topics.items()
        }
        for topic, stamp, data in list(taped):
            bag.write(links[topic], stamp, data)
    (mapping := tmp_path / "mapping.yaml").write_text(
        "joints: {from: /joint_states, only: [a, b]}\naction: /joint_commands\ncut: "
        "{topic: /policy/episode}"
    )
    [row] = workflows.import_(tmp_path / "bag", mapping=mapping, workspace=tmp_path / "b").episodes
    assert (row.instruction, row.success, row.kind) == ("sweep it", False, "rollout")
    sent = stored(tmp_path / "b")[0].read("steps/executed")
    assert np.nanmax(np.abs(sent)) == pytest.approx(np.nanmax(np.abs(executed)), abs=0.1)


@pytest.mark.parametrize("record", [True, False])
def test_a_version_behind_back_ends_refuses_words_that_it_has_not_learned(
    start, workspace, tmp_path, record
):
    backends = written(tmp_path / "backends.yaml", {"backends": {"here": {"version": "v1"}}})
    keys = {"workspace": workspace, "backends": backends, "record": record}
    keys |= {"instruction": "do not touch the red cube", "overrides": "robot.connect_s=0.1"}
    start("policy", **keys).until("v1 does not understand language")
    start("policy", new_words=True, **keys).until("driver/description has no publisher")


def test_a_followed_rollback_leaves_the_arm_still_for_a_task_that_is_lost(ros, start, workspace):
    keys = {"steps": 1, "gate": False, "workers": 1, "workspace": workspace}
    workflows.promote(workflows.learn("green_to_purple", **keys).version, workspace=workspace)
    terminal = Terminal(ros)
    start("driver")
    policy = start("policy", workspace=workspace, follow=True, time_limit_s=1)
    policy.until("Ready")
    workflows.rollback(workspace=workspace)
    policy.until("Swapped to v1")
    terminal.call("policy/start_episode")
    policy.until("v1 does not understand language")
    assert "Episode over" not in policy.log


def test_on_python_310_versions_run_in_a_full_install(
    light_python, ros, start, workspace, tmp_path
):
    terminal = Terminal(ros)
    steps = terminal.echo("policy/steps", String, read=lambda message: json.loads(message.data))
    shutil.copytree(workspace / "versions/v1", workspace / "versions/v2")
    start("driver")
    settings = {"workspace": workspace, "record": False, "follow": True, "version": "v2"}
    bridged = {"python": sys.executable, "time_limit_s": 1, **settings}
    policy = NodeProcess(tmp_path, "policy", bridged, light_python)
    with contextlib.closing(policy):
        policy.until("Ready")
        terminal.call("policy/start_episode")
        policy.until("Episode over")
        assert "Swapped" not in policy.log
        shutil.copytree(workspace / "versions/v1", workspace / "versions/v3")
        workflows.promote("v3", workspace=workspace)
        policy.until("Swapped to v3")
    assert policy.process.returncode == 0
    [begun] = (step for _, step in steps if step["event"] == "begin")
    assert (begun["task"], begun["origin"]["version"]) == ("red_to_yellow", "v2")
    assert any(step.get("executed") for _, step in steps)


def test_on_python_310_an_onnx_export_is_served_and_drives_the_arm(
    light_python, ros, start, workspace, tmp_path
):
    terminal = Terminal(ros)
    steps = terminal.echo("policy/steps", String, read=lambda text: json.loads(text.data))
    workflows.export("onnx", tmp_path / "model", workspace=workspace)
    start("driver")
    program = [light_python, "-m", "robot_cl"]
    with command(tmp_path, f"onnx={tmp_path / 'model'}", program=program) as serving:
        settings = {"backends": serving.url, "record": False, "task": "wave", "time_limit_s": 2}
        # Left to start itself, it could finish before DDS has found our listener.
        settings |= {"episodes": 1, "autostart": False}
        policy = NodeProcess(tmp_path, "policy", settings, light_python)
        with contextlib.closing(policy):
            change(terminal, Transition.TRANSITION_CONFIGURE)
            change(terminal, Transition.TRANSITION_ACTIVATE)
            assert policy.process.wait(120) == 0, policy.log
    assert serving.returncode == 0, serving.log()
    assert any(step.get("executed") for _, step in steps)
    assert any(row[2:4] == ["answer", "server"] for _, s in steps for row in s.get("decisions", ()))
