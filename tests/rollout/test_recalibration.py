"""An arm whose calibration has changed does not move until somebody confirms it."""

import contextlib
from pathlib import Path

import pytest

from hardware_support import written
from robot_cl import workflows
from robot_cl.core import InputError, SimClock
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.workspace.calibrations import build_calibrated, check_calibration
from support import EmulatedRobot, make_spec, make_steps

OLD, NEW, NEWER = ({"a": {"homing_offset": n}, "b": {"homing_offset": 0}} for n in range(3))


def opens(workspace, calibration):
    robot, closed = EmulatedRobot(SimClock()), []
    robot.calibration, robot.close = calibration, lambda: closed.append(robot)
    with contextlib.suppress(InputError):
        build_calibrated(workspace, lambda clock: robot, SimClock())
    return not closed


def test_only_the_calibration_that_was_refused_last_is_confirmed(tmp_path):
    assert [opens(tmp_path, each) for each in (OLD, NEW, NEW, OLD)] == [True, False, False, True]
    with pytest.raises(InputError, match="No calibration has been refused"):
        workflows.setup(confirm=True, workspace=tmp_path)
    assert not opens(tmp_path, NEW)
    workflows.setup(confirm=True, workspace=tmp_path)
    assert [opens(tmp_path, each) for each in (NEWER, OLD, NEW)] == [False, False, True]


def test_a_workspace_of_an_earlier_release_is_held_to_its_newest_demonstration(tmp_path):
    for kind, calibration in (("demonstration", OLD), ("rollout", NEW)):
        origin = Origin(kind, "go", calibration=calibration)
        writer = EpisodeStore(tmp_path).writer(make_spec(), Labels("go", "go"), origin, True)
        writer.append(make_steps(make_spec(), 1)[0])
        writer.finish(True)
        writer.wait()
    assert [opens(tmp_path, each) for each in (NEW, OLD)] == [False, True]


class Recalibrated(EmulatedRobot):
    calibration = NEW

    def reset(self, task, seed):
        Path("moved").touch()


def test_a_verb_refuses_before_the_arm_goes_to_its_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_calibration(tmp_path / "workspace", OLD)
    robot = written(tmp_path / "r.yaml", {"_target_": f"{__name__}.Recalibrated"})
    teacher = written(tmp_path / "t.yaml", {"_target_": "support.EmulatedTeacher"})
    with pytest.raises(InputError, match="calibration of a has changed"):
        workflows.record("go", instruction="go", robot=robot, teacher=teacher, episodes=1)
    assert not Path("moved").exists()


def test_a_joint_is_remembered_while_it_is_not_connected(tmp_path):
    assert [opens(tmp_path, each) for each in (OLD, {"b": OLD["b"]}, NEW)] == [True, True, False]
