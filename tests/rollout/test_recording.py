"""Which robot the verbs use by default, and when `record` may start."""

import io
import sys

import pytest

from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl_sim import SimRobot
from support import EmulatedTeacher, stored

TASK = "red_to_yellow"


class Leader(EmulatedTeacher):
    is_led = True


def test_record_goes_on_with_the_simulator_that_recorded_the_task(tmp_path):
    keys = {"episodes": 1, "workspace": tmp_path}
    workflows.record(TASK, robot="sim_randomized", overrides=["robot.height=32"], **keys)
    workflows.record(TASK, **keys)
    workflows.record(TASK, overrides=["robot.width=48", "teacher.noise_rad=0"], **keys)
    workflows.record("lift_green", **keys)
    first, plain, changed, other_task = (episode.origin for episode in stored(tmp_path))
    assert (plain.robot, plain.robot_settings) == ("sim_randomized", first.robot_settings)
    assert changed.robot_settings == first.robot_settings | {"width": 48}
    assert other_task.robot == "sim"


def test_record_never_defaults_to_a_robot_that_is_not_a_simulator(tmp_path):
    (robot := tmp_path / "arm.yaml").write_text("_target_: support.EmulatedRobot")
    (hand := tmp_path / "hand.yaml").write_text("_target_: support.EmulatedTeacher")
    (task := tmp_path / "left.yaml").write_text("instruction: left\ntime_limit_s: 0.1\n")
    keys = {"teacher": str(hand), "episodes": 1, "workspace": tmp_path / "workspace"}
    workflows.record(str(task), robot=str(robot), **keys)
    workflows.record("left", **keys)
    assert [episode.origin.robot for episode in stored(keys["workspace"])] == ["arm", "sim"]


def test_eval_runs_on_the_recorded_simulator_with_its_recorded_settings(workspace, monkeypatch):
    settings = {"robot": "sim_randomized", "overrides": ["robot.rate_hz=20"]}
    workflows.record(TASK, episodes=1, workspace=workspace, **settings)
    built, build = [], SimRobot.__init__

    def spy(robot, clock, **keys):
        built.append(keys)
        build(robot, clock, **keys)

    monkeypatch.setattr(SimRobot, "__init__", spy)
    workflows.eval(TASK, episodes=1, workspace=workspace, workers=1)
    recorded = stored(workspace)[-1].origin.robot_settings
    assert recorded["rate_hz"] == 20 and recorded["randomize"]["lights"] > 0
    assert built and all(keys == recorded for keys in built)


def test_a_leader_does_not_start_without_a_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    (leader := tmp_path / "leader.yaml").write_text(f"_target_: {__name__}.Leader")
    with pytest.raises(InputError, match="no terminal at which to start and judge each episode"):
        workflows.record(TASK, teacher=str(leader), episodes=1, workspace=tmp_path)
    assert not stored(tmp_path)
