"""The twin, fitting it, the gate in it, and trials on a robot. The physical arm is simulated."""

import io
import sys
from dataclasses import replace

import numpy as np
import pytest

from hardware_support import written
from robot_cl import config, workflows
from robot_cl.control import ControlLoop
from robot_cl.control.twin import TwinRobot
from robot_cl.core import Hold, InputError, Precautions, SimClock
from robot_cl.gate.twin import recorded_starts
from robot_cl.rollout.runner import start_seed
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.store.files import read_record, write_record
from robot_cl.workspace.workspace import Workspace
from robot_cl_sim import ScriptedTeacher, SimRobot, TaskCatalog
from support import EmulatedRobot, cli_json, make_spec, make_steps, store_episode, stored

pytestmark = pytest.mark.slow

TASK = TaskCatalog().load("red_to_yellow")


class StandIn(SimRobot):
    """A physical arm with weaker, later servos, whose scene the twin's seed does not decide."""

    precautions, stop_reason, blocked = Precautions(), None, False

    def __init__(self, clock):
        weak = {"shoulder_lift": {"stiffness": 0.7}}
        super().__init__(clock, cameras=[], rate_hz=50, latency_s=0.04, servos=weak)
        self.reset(TASK, 0)

    def reset(self, task, seed):
        super().reset(task, seed + 1000)

    def act(self, action):
        if not self.blocked:
            super().act(action)

    def stop(self, reason):
        self.stop_reason = reason

    def reset_stop(self):
        self.stop_reason = None


def twinned(seed):
    clock = SimClock()
    scene, real = SimRobot(clock, cameras=[], rate_hz=50), StandIn(clock)
    twin, teacher = (
        TwinRobot(scene, real, clock, 0.25),
        ScriptedTeacher(noise_rad=0, fumble_share=0),
    )
    twin.reset(TASK, seed)
    teacher.reset(scene, TASK, seed)
    loop = ControlLoop(twin, clock, "", teacher=teacher)

    def run(seconds, done=lambda: False):
        for _ in range(round(50 * seconds)):
            step = loop.act(loop.sense())
            loop.wait()
            if done():
                break
        return step

    return twin, scene, real, run


@pytest.mark.parametrize("seed", range(3))
def test_a_teacher_that_sees_only_the_twin_gets_the_task_done_on_the_robot(seed):
    twin, _, real, run = twinned(seed)
    run(10, real.succeeded)
    assert twin.succeeded() and twin.stop_reason is None


def test_an_object_that_is_moved_on_the_robot_moves_in_the_twin():
    _, scene, real, run = twinned(0)
    moved = [0.3, 0.12, 0.0125, 1, 0, 0, 0]
    real.arrange({"blue_cube": moved}, {})
    run(0.1)
    assert scene.object_poses()["blue_cube"] == pytest.approx(moved, abs=0.002)


def test_a_blocked_arm_stops_both_and_a_reset_moves_only_the_twin():
    twin, scene, real, run = twinned(0)
    real.blocked = True
    assert run(3).hold == Hold.STOPPED and "from its twin" in twin.stop_reason
    real.blocked, at = False, real.observe().joints
    stopped = scene.observe().joints
    run(0.5)
    assert scene.observe().joints == pytest.approx(stopped, abs=0.01)
    twin.reset_stop()
    assert scene.observe().joints == pytest.approx(at, abs=0.01)
    assert real.observe().joints == pytest.approx(at, abs=0.01)


def test_a_reset_of_the_physical_arm_alone_does_not_move_it():
    twin, _, real, run = twinned(0)
    run(0.5)
    real.stop("released")
    run(0.5)
    real.arrange({}, {"shoulder_pan": real.observe().joints[0] + 0.2})
    at = real.observe().joints
    real.reset_stop()
    for _ in range(25):
        twin.observe()
        twin._loop.wait()
    assert real.observe().joints == pytest.approx(at, abs=0.02)


def test_a_twin_does_not_start_without_its_objects(monkeypatch):
    monkeypatch.setattr(StandIn, "object_poses", dict)
    with pytest.raises(InputError, match="needs the pose of blue_cube"):
        twinned(0)


def test_fit_finds_the_delay_and_the_weak_servo(tmp_path):
    truth = ["robot.latency_s=0.06", "+robot.servos.shoulder_pan.stiffness=0.3", "robot.rate_hz=30"]
    common = {"workspace": tmp_path, "episodes": 1, "overrides": [*truth, "robot.cameras=[]"]}
    [episode] = workflows.record("red_to_yellow", **common).episodes
    found = workflows.fit(episode.id, to=tmp_path / "twin.yaml", workspace=tmp_path)
    assert found.latency_s == pytest.approx(0.06, abs=0.011)
    # With no load on it, a joint shows only the ratio of its gains: how long it takes to settle.
    settling = {name: g["damping"] / g["stiffness"] for name, g in found.servos.items()}
    assert (settling["shoulder_pan"], settling["elbow_flex"]) == pytest.approx(
        (1 / 0.3, 1), rel=0.2
    )
    assert found.error_after < found.error_before / 4
    config.compose(robot=str(found.to))["robot"](clock=SimClock()).reset(TASK, 0)
    other = store_episode(tmp_path, make_spec(), make_steps(make_spec(), 20))
    with pytest.raises(InputError, match="lacks joint shoulder_pan"):
        workflows.fit(other.id, to=tmp_path / "other.yaml", workspace=tmp_path)


def test_held_out_randomisation_is_outside_all_that_training_draws():
    def draws(held_out):
        robot = SimRobot(
            SimClock(), cameras=[], randomize={"textures": True, "gains": 0.3, "held_out": held_out}
        )
        for seed in range(30):
            robot.reset(TASK, seed)
            model = robot.world.model
            pattern = model.material(model.geom("table").matid[0]).name
            yield pattern, np.abs(model.actuator_gainprm[:, 0] / 80 - 1).max()

    (seen, usual), (unseen, beyond) = (zip(*draws(each), strict=True) for each in (False, True))
    assert set(seen).isdisjoint(unseen) and max(usual) <= 0.3 <= min(beyond)


def test_the_gate_runs_from_recorded_starts_and_reports_the_agreement(workspace):
    (workspace / "tasks").mkdir()
    (workspace / "tasks/placed.yaml").write_text(
        "instruction: wait\nscene: red_to_yellow\ntime_limit_s: 0.3\ngoal: [inside: [red_cube, "
        "yellow_zone]]"
    )
    with pytest.raises(InputError, match="No rollout of placed has a start state"):
        workflows.eval("placed", twin=True, workspace=workspace)
    robot, spec = SimRobot(SimClock(), cameras=[]), make_spec()
    # It succeeds in the twin just where the recorded start has the cube in the zone already.
    outcomes = [(True, True), (True, True), (False, False), (False, True), (False, None)]
    for number, (inside, on_robot) in enumerate(outcomes):
        robot.reset(TASK, number)
        objects = robot.object_poses()
        if inside:
            objects["red_cube"][:2] = objects["yellow_zone"][:2]
        origin = Origin(
            "rollout", "placed", number, version="v1", start={"objects": objects, "joints": {}}
        )
        for task, instruction in (("placed", "wait"), (TASK.name, TASK.instruction)):
            writer = EpisodeStore(workspace).writer(
                spec, Labels(task, instruction), replace(origin, task=task)
            )
            writer.append(make_steps(spec, 1)[0])
            writer.finish(on_robot)
            writer.wait()
    emulated = replace(origin, task="placed", simulated=True)
    writer = EpisodeStore(workspace).writer(spec, Labels("placed", "wait"), emulated)
    writer.append(make_steps(spec, 1)[0])
    writer.finish(True)
    writer.wait()
    done = workflows.eval("placed", twin=True, workspace=workspace, workers=1)
    assert (done.tasks["placed"].successes, done.tasks["placed"].episodes) == (2, 5)
    assert vars(done.agreement) == pytest.approx(
        {
            "episodes": 4,
            "agreed": 3,
            "robot_successes": 3,
            "twin_successes": 2,
            "correlation": 3**-0.5,
        }
    )
    learned = workflows.learn("red_to_yellow", steps=1, twin=True, workspace=workspace, workers=1)
    assert (learned.gate.tasks[0].episodes, learned.gate.agreement.agreed) == (5, 3)
    assert "agreed in 3 of 4" in str(learned) and not learned.promoted


@pytest.fixture
def trials(tmp_path, monkeypatch):
    """Runs `eval` of v2 against v1 on an emulated robot, with a scripted operator's verdicts."""
    robot = written(tmp_path / "arm.yaml", {"_target_": "support.EmulatedRobot", "rate_hz": 100})
    hand = written(tmp_path / "hand.yaml", {"_target_": "support.EmulatedTeacher"})
    (task := tmp_path / "left.yaml").write_text("instruction: left\ntime_limit_s: 0.1\n")
    common = {"robot": robot, "workspace": tmp_path}
    workflows.record(str(task), teacher=hand, episodes=2, **common)
    workflows.learn(steps=1, workspace=tmp_path, workers=1)
    for seed in (1, 2):
        workflows.learn("left", steps=0, seed=seed, gate=False, workspace=tmp_path, workers=1)

    def run(verdicts, pairs=None, version="v2", **settings):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"\n{v}\n" for v in verdicts)))
        return workflows.eval(
            version=version, episodes=pairs or len(verdicts) // 2, **common, **settings
        )

    return run


def test_trials_add_up_over_sessions_until_the_gate_passes(trials, tmp_path, capsys):
    first = trials(["maybe\ny", "y", "s", "y"], promote=True)
    assert (first.gate.verdict, first.gate.tasks[0].episodes, first.promoted) == (
        "undecided",
        1,
        False,
    )
    assert "Put things back" in capsys.readouterr().err
    with pytest.raises(InputError, match="input has ended"):
        trials(["y"], pairs=5)
    last = trials(["y"] * 36, promote=True)
    assert (last.gate.verdict, last.promoted, last.tasks["left"].episodes) == ("pass", True, 21)
    ran = [episode.origin.version for episode in stored(tmp_path) if episode.origin.trial]
    assert ran[:4] == ["v2", "v1", "v1", "v2"]
    assert cli_json("versions", f"workspace={tmp_path}")["current"] == "v2"


def test_trials_of_another_version_of_that_name_do_not_count(trials, tmp_path):
    assert trials(["y"] * 4).gate.tasks[0].episodes == 2
    path = tmp_path / "versions/v2/version.json"
    write_record(path, read_record(path) | {"created": "2100-01-01T00:00:00+00:00"})
    assert trials(["y"] * 2).gate.tasks[0].episodes == 1


def test_trials_with_another_instruction_are_no_evidence(trials):
    with pytest.raises(InputError, match="new_words=true"):
        trials(["y"] * 4, instruction="right")
    other = trials(["y"] * 4, instruction="right", new_words=True)
    assert (other.tasks["left"].episodes, other.gate.tasks[0].episodes) == (2, 0)
    own = trials(["y"] * 2)
    assert (own.tasks["left"].episodes, own.gate.tasks[0].episodes) == (1, 1)


def test_trials_hold_a_version_to_the_best_on_the_robot_too(trials, tmp_path):
    assert trials(["n", "y", "y", "n"] * 2).gate.verdict == "undecided"
    workflows.promote("v2", workspace=tmp_path)
    # In turn: v3 v2 v1, v2 v1 v3, v1 v3 v2. Only v1 succeeds.
    done = trials([*"nny", *"nyn", *"ynn"] * 5, pairs=15, version="v3")
    [finding] = done.gate.tasks
    assert (finding.verdict, finding.best_version) == ("refuse", "v1")
    assert (finding.candidate, finding.current, finding.best) == (0, 0, 1)


def test_the_twin_never_starts_from_a_scene_that_is_trained_on(workspace):
    robot, spec = SimRobot(SimClock(), cameras=[]), make_spec()
    robot.reset(TASK, 0)
    start = {"objects": robot.object_poses(), "joints": {}}
    for practice in ("run", None):
        origin = Origin("rollout", TASK.name, start=start, practice=practice)
        writer = EpisodeStore(workspace).writer(spec, Labels(TASK.name, TASK.instruction), origin)
        writer.append(make_steps(spec, 1)[0])
        writer.finish(True)
        writer.wait()
    starts = recorded_starts(Workspace(workspace), TASK, config.compose(robot="sim")["robot"])
    assert [attempt.seed for attempt in starts] == [start_seed("twin", writer.id)]


def test_a_version_that_loses_on_the_robot_is_refused(trials, tmp_path):
    done = trials(["n", "y", "y", "n"] * 8, promote=True)
    assert (done.status, done.promoted, done.tasks["left"].successes) == (3, False, 0)
    [row] = (row for row in workflows.versions(workspace=tmp_path).versions if row.name == "v2")
    assert row.gate["verdict"] == row.gate["trials"]["verdict"] == "refuse"


def test_a_trial_that_ends_in_a_stop_counts_against_its_version(trials, monkeypatch):
    physical = {"precautions": Precautions(), "stop": print, "reset_stop": print}
    physical["stop_reason"] = property(lambda robot: "overloaded" if robot.commands else None)
    with monkeypatch.context() as patched:
        for name, value in physical.items():
            patched.setattr(EmulatedRobot, name, value, raising=False)
        with pytest.raises(InputError, match="stopped, and holds: overloaded"):
            trials(["y", "y"])
    score = trials(["y", "y"]).tasks["left"]
    assert (score.successes, score.episodes) == (1, 2)
