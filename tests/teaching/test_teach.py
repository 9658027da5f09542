"""`teach`, and `record` with a person at the controls."""

import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from fingers import Fingers
from hardware_support import written
from robot_cl import config, workflows
from robot_cl.core import Actor, Button, Chunk, Hold, InputError, Motion, Press, SimClock, Task
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.rollout.branching import branch, with_goal_reached
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.operator import Prompter
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import recorded_simulator, rollout_config
from robot_cl.rollout.runner import run_simulated
from robot_cl.store import EpisodeStore, Origin
from robot_cl.teaching import console
from robot_cl.teaching.planner import EpisodePlanner
from robot_cl.teaching.script import Script, ScriptConfig
from robot_cl.teaching.teachers import attach_teacher
from robot_cl.workspace.workspace import Workspace
from robot_cl_sim import ScriptedTeacher, SimRobot
from support import cli_json, stored, until

pytestmark = pytest.mark.slow

TASK = "red_to_yellow"
QUICK = ["train.steps=3", "gate.round_pairs=2", "gate.max_pairs=2", "gate.max_cases=4"]


@pytest.fixture
def desk(tmp_path):
    """An emulated arm, which is no simulator, and a person's device."""
    robot = written(tmp_path / "arm.yaml", {"_target_": "support.EmulatedRobot", "rate_hz": 50})
    stick = written(tmp_path / "stick.yaml", {"_target_": "fingers.Stick", "controls": None})
    return {"robot": robot, "teacher": stick, "workspace": tmp_path / "desk"}


def recorded(desk, person, episodes, task="wave"):
    said = {"instruction": "wave"} if task == "wave" else {}
    return workflows.record(task, episodes=episodes, controls=Fingers(person), **said, **desk)


def test_keep_redo_fail_and_stop_each_store_what_was_recorded(desk):
    def person(fingers):
        for button in (Button.KEEP, Button.REDO, Button.FAIL, Button.STOP):
            yield from fingers.start()
            yield from fingers.press(button)

    result = recorded(desk, person, 5)
    assert [(e.success, e.retired, e.interrupted) for e in result.episodes] == [
        (True, False, False),
        (None, True, True),
        (False, False, False),
        (None, False, True),
    ]
    episodes = stored(desk["workspace"])
    assert [e.is_usable_demo for e in episodes] == [True, False, False, False]
    assert episodes[1].origin.seed == episodes[2].origin.seed != episodes[0].origin.seed
    assert "Stored 3 of wave" in str(result) and "1 more were redone" in str(result)


def test_a_double_press_neither_keeps_a_still_episode_nor_starts_the_next(desk):
    def person(fingers):
        yield from fingers.press(Button.START)
        while fingers.status.phase != "running":
            yield
        fingers.pressed.append(Press(Button.KEEP))
        yield
        assert fingers.status.phase == "running"
        yield from fingers.press(Button.FAIL)
        while fingers.status.phase != "ready":
            yield
        fingers.pressed.append(Press(Button.START))
        yield
        assert fingers.status.phase == "ready"
        yield from fingers.press(Button.STOP)

    assert [row.success for row in recorded(desk, person, 2).episodes] == [False]


def test_the_clock_stands_while_the_robot_waits_and_the_end_is_shown(desk):
    def person(fingers):
        yield from fingers.start()
        left.append(fingers.status.left_s)
        yield from fingers.steps(5)
        left.append(fingers.status.left_s)
        fingers.held = None
        yield from fingers.steps(5)
        left.append(fingers.status.left_s)
        yield from fingers.press(Button.FAIL)

    left, fingers = [], Fingers(person)
    [row] = workflows.record(
        "wave", instruction="wave", episodes=1, controls=fingers, **desk
    ).episodes
    assert np.diff(left) == pytest.approx([-0.1, 0])
    assert (fingers.status.phase, fingers.status.buttons) == ("ended", ())
    assert fingers.status.saved == (row.id,)


def test_when_time_is_up_the_person_judges_and_stopping_first_stores_nothing(desk, tmp_path):
    def person(fingers):
        yield from fingers.press(Button.START)
        while fingers.status.phase != "judging":
            yield
        assert len(fingers.status.saved) == 1
        yield from fingers.press(Button.FAIL)
        assert fingers.status.prompt.startswith("The last episode ran out of time.")
        yield from fingers.press(Button.STOP)

    (task := tmp_path / "brief.yaml").write_text("instruction: be brief\ntime_limit_s: 0.1\n")
    written(tmp_path / "stick.yaml", {"_target_": "fingers.Stick", "controls": None})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fingers.Stick.slowness", 1)
        [row] = recorded(desk, person, 3, str(task)).episodes
    assert (row.success, row.steps) == (False, 5)
    assert str(recorded(desk, lambda f: f.press(Button.STOP), 1)) == "No episode was recorded."


@pytest.mark.parametrize(("answer", "learned"), [(Button.KEEP, True), (Button.STOP, False)])
def test_a_demonstration_that_ran_out_of_time_is_learned_from_only_if_kept(
    desk, tmp_path, monkeypatch, answer, learned
):
    def person(fingers):
        yield from fingers.press(Button.START)
        while fingers.status.phase != "judging":
            yield
        yield from fingers.press(answer)

    (task := tmp_path / "brief.yaml").write_text("instruction: be brief\ntime_limit_s: 0.1\n")
    monkeypatch.setattr("fingers.Stick.slowness", 1)
    recorded(desk, person, 1, str(task))
    assert [e.is_usable_demo for e in stored(desk["workspace"])] == [learned]


def test_a_correction_that_is_kept_short_of_the_goal_is_learned_from(desk, workspace):
    def person(fingers):
        fingers.held = Motion(x=1)
        yield from fingers.start()
        yield from fingers.press(Button.KEEP)

    common = {"teacher": desk["teacher"], "controls": Fingers(person), "workspace": workspace}
    [row] = workflows.teach(episodes=1, **common).episodes
    assert row.success is None and taught_steps(EpisodeStore(workspace).get(row.id)).sum() >= 2
    assert workflows.replay(row.id, video=False, workspace=workspace).max_joint_error == 0


def test_a_second_enter_ends_the_way_to_a_start(monkeypatch):
    keys, terminal = os.openpty()
    with os.fdopen(terminal) as stdin, os.fdopen(keys, "w", buffering=1) as typed:
        monkeypatch.setattr(sys, "stdin", stdin)
        operator = Prompter(SimClock())
        operator.expect(Task("task", "do it"))
        monkeypatch.setattr("robot_cl.rollout.operator.ask", lambda question: "")
        assert operator.prepare("") and not operator.cancelled()
        typed.write("\n")
        assert until(operator.cancelled) and operator.cancelled()


def test_a_person_who_never_comes_back_loses_nothing(desk, monkeypatch):
    def person(fingers):
        fingers.held = Motion(x=0.1)
        yield from fingers.start()
        fingers.held = None

    monkeypatch.setattr(console, "_MAX_ABSENT_S", 0.2)
    [row] = recorded(desk, person, 2).episodes
    [episode] = stored(desk["workspace"])
    assert row.interrupted and episode.usable["target"] == 2
    assert set(episode.read("steps/hold")[2:]) == {Hold.WAITING_FOR_TEACHER}


def test_teaching_goes_on_while_it_learns_and_then_runs_the_result(desk):
    def demonstrator(fingers):
        fingers.held = Motion(x=0.2)
        yield from fingers.start()
        yield from fingers.press(Button.KEEP)

    def person(fingers):
        versions = Workspace(desk["workspace"]).versions
        for _ in range(3):
            yield from fingers.press(Button.START)
            yield from fingers.press(Button.ACCEPT)
            yield from fingers.press(Button.REJECT)
            fingers.held = Motion(x=-0.5)
            yield from fingers.steps(4)
            fingers.held = Motion()
            while len(fingers.status.saved) == 1 and not versions.gate_record("v2"):
                yield
            yield from fingers.steps(100 * (len(fingers.status.saved) == 1))  # It exits.
            yield from fingers.press(Button.HAND_BACK)
            yield from fingers.steps(2)
            yield from fingers.press(Button.STOP if len(fingers.status.saved) == 2 else Button.KEEP)

    recorded(desk, demonstrator, 1)
    workflows.learn(steps=1, workspace=desk["workspace"], workers=1)
    result = workflows.teach(
        episodes=3, learn_every=1, controls=Fingers(person), overrides=QUICK, **desk
    )
    assert (result.takeovers, result.questions, result.rejected) == (3, 6, 3)
    assert [row.version for row in result.episodes[:2]] == ["v1", "v1"]
    versions = Workspace(desk["workspace"]).versions
    assert result.versions[0] == "v2" and result.episodes[0].id in versions.get("v2").episodes
    assert versions.current() == "v1"  # Offline evidence promotes nothing.
    assert versions.gate_record("v2")["cases"][0]["evidence"] == "offline"
    actors = stored(desk["workspace"])[1].read("steps/actor")
    acting = actors[actors != Actor.HOLD]
    assert acting[np.diff(acting, prepend=0) != 0].tolist() == [
        Actor.POLICY,
        Actor.TEACHER,
        Actor.POLICY,
    ]


def test_a_rollback_while_the_arm_waits_counts_for_the_next_episode(desk):
    def person(fingers):
        while Button.START not in fingers.status.buttons:
            yield
        if versions.current():
            versions.rollback()
        yield from fingers.start()
        yield from fingers.press(Button.KEEP)

    versions = Workspace(desk["workspace"]).versions
    recorded(desk, person, 1)
    workflows.learn(steps=1, workspace=desk["workspace"], workers=1)
    shutil.copytree(versions.path / "v1", versions.path / "v2")
    versions.promote("v2")
    [row] = workflows.teach(episodes=1, ask="never", controls=Fingers(person), **desk).episodes
    assert row.version == "v1"


def test_a_learned_version_that_was_rolled_back_before_it_was_taken_does_not_run(workspace):
    opened = Workspace(workspace)
    versions, task = opened.versions, opened.task(TASK)
    planner = EpisodePlanner(
        opened, None, task, version=None, level="replay", history=None, device="cpu"
    )
    shutil.copytree(versions.path / "v1", versions.path / "v2")
    versions.promote("v2")
    versions.set_gate_record("v2", {"verdict": "pass"})
    versions.rollback()
    planner.use_learned("v2")
    assert planner.updated(Attempt(task, 0)).origin["version"] == "v1"


def test_a_script_teaches_learn_finds_the_task_and_the_gate_replays_the_takeovers(workspace):
    for episode in stored(workspace):
        if episode.labels.task != TASK:
            shutil.rmtree(episode.path)
    taught = cli_json("teach", "episodes=2", f"workspace={workspace}")
    assert [(e["kind"], e["version"], e["held_out"]) for e in taught["episodes"]] == [
        ("correction", "v1", False)
    ] * 2
    assert taught["takeovers"] == taught["rejected"] > 1 and taught["teacher_steps"] > 10
    learned = workflows.learn(workspace=workspace, workers=2, overrides=QUICK[:3])
    [cases] = learned.gate.cases
    assert (cases.evidence, cases.cases) == ("rollouts", taught["takeovers"])
    assert "interventions" in str(learned)
    trained = Workspace(workspace).versions.get(learned.version).episodes
    assert {e["id"] for e in taught["episodes"]} < set(trained)


def test_teaching_is_in_the_simulator_that_recorded_the_task(workspace):
    workflows.record(TASK, episodes=1, robot="sim_randomized", workspace=workspace)
    workflows.episodes(episode=stored(workspace)[-1].id, set_success=True, workspace=workspace)
    workflows.teach(episodes=1, ask="never", workspace=workspace)
    assert stored(workspace)[-1].origin.robot == "sim_randomized"


def test_in_simulated_time_each_round_runs_the_version_before(workspace):
    result = workflows.teach(
        episodes=2, ask="never", learn_every=1, workspace=workspace, overrides=QUICK
    )
    assert [row.version for row in result.episodes] == ["v1", "v2"] and result.questions == 0
    assert [v.parent for v in workflows.versions(workspace=workspace).versions] == [
        None,
        "v1",
        "v2",
    ]
    assert result.takeovers >= 2


@pytest.mark.parametrize(("level", "first"), [("return", Actor.POLICY), ("guide", Actor.TEACHER)])
def test_the_higher_levels_go_back_to_where_it_fails(workspace, level, first):
    with pytest.raises(InputError, match="needs an intervention or a failed rollout"):
        workflows.teach(level=level, workspace=workspace)
    [failed] = workflows.run(workspace=workspace).episodes
    [row] = workflows.teach(level=level, episodes=1, workspace=workspace).episodes
    assert row.parent == {"episode": failed.id, "step": 0}
    assert EpisodeStore(workspace).get(row.id).read("steps/actor")[0] == first


@pytest.mark.parametrize(
    ("task", "first"), [(TASK, Actor.POLICY), ("green_to_purple", Actor.TEACHER)]
)
def test_the_teacher_starts_a_task_whose_instruction_the_policy_has_not_learned(
    workspace, task, first
):
    [row] = workflows.teach(task, episodes=1, ask="never", workspace=workspace).episodes
    assert EpisodeStore(workspace).get(row.id).read("steps/actor")[0] == first


def test_a_script_relabels_a_plan_that_heads_for_another_tasks_cube(tmp_path):
    task, *others = map(Workspace(tmp_path).task, (TASK, "push_puck", "green_to_purple"))
    robot, green = SimRobot(SimClock(), cameras=[]), ScriptedTeacher()
    robot.reset(task, 0)
    robot.arrange(
        {"red_cube": (0.2, 0.1, 0.0125, 1, 0, 0, 0), "green_cube": (0.2, -0.1, 0.0125, 1, 0, 0, 0)},
        {},
    )
    script = Script(ScriptedTeacher, ScriptConfig(0.05, {}, 0.5, 0.2, 0.2, 0.2), False, others)
    script.reset(robot, task, 0)
    green.reset(robot, others[1], 0)
    script.attend(seen := robot.observe(), None, False)
    plans = script.guide(seen, None).target, green.guide(seen, None).target, seen.joints + 1
    assert [script.answer(seen, Chunk(plan[None], seen.time, 0.1)) for plan in plans] == [
        (Button.ACCEPT, None),
        (Button.RELABEL, "green_to_purple"),
        (Button.REJECT, None),
    ]


def test_an_episode_that_reached_another_goal_is_learned_as_that_task(workspace, tmp_path):
    class Astray(ScriptedTeacher):
        def reset(self, robot, task, seed):
            super().reset(robot, opened.task("green_to_purple"), seed)

    opened = Workspace(workspace)
    robot = recorded_simulator(opened.episodes[0])
    rollout = with_recording(opened, rollout_config(robot), robot, Origin("rollout", TASK))
    [outcome] = run_simulated(replace(rollout, teacher=Astray), [Attempt(opened.task(TASK), 1)])
    episode = opened.store.get(outcome.episode_id)
    others = [opened.task(name) for name in ("push_puck", "blue_to_yellow", "green_to_purple")]
    assert (
        not episode.for_training
        and with_goal_reached(opened, episode, robot, others[:2]) == episode
    )
    late = branch(episode, episode.steps - 1, opened.task(TASK))  # It begins at that goal.
    [outcome] = run_simulated(replace(rollout, teacher=Astray), [late])
    idle = opened.store.get(outcome.episode_id)
    assert with_goal_reached(opened, idle, robot, others).labels.task == TASK
    assert with_goal_reached(opened, episode, robot, others).labels.task == "green_to_purple"
    learned = workflows.learn(
        "green_to_purple", steps=1, gate=False, workspace=workspace, workers=1
    )
    assert episode.id in opened.versions.get(learned.version).episodes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ask": "sensitive"}, "Did you mean: sensitivity"),
        ({"target": 90}, "target must be"),
        ({"level": "3"}, "Choose from: guide, replay, return"),
        ({"teacher": "browser"}, "robot-cl studio"),
        ({"overrides": ["train.steps=3"]}, "Unknown key"),
        ({"learn_every": 1, "overrides": ["gate.drop=5"]}, "gate.drop"),
        ({"learn_every": 1, "overrides": ["train.batch_size=0"]}, "train.batch_size"),
        ({"overrides": ["script.tolerance=-1"]}, "script.tolerance"),
    ],
)
def test_bad_settings_are_named_before_anything_is_recorded(workspace, settings, cause):
    before = stored(workspace)
    with pytest.raises(InputError, match=cause):
        workflows.teach(workspace=workspace, **settings)
    assert stored(workspace) == before


@pytest.mark.parametrize("in_workers", [False, True])
def test_a_scripted_teacher_is_closed_once(monkeypatch, in_workers):
    closed = []
    monkeypatch.setattr(ScriptedTeacher, "close", lambda self: closed.append(self), raising=False)
    configs = config.compose(robot="sim", teacher="scripted", script=None)
    rollout = rollout_config(configs["robot"])
    with attach_teacher(rollout, configs, None, in_workers=in_workers) as (rollout, _):
        for _ in range(2):
            rollout.teacher().close()  # As the runner does after each job.
        assert len(closed) == (2 if in_workers else 0)
    assert len(closed) == (2 if in_workers else 1)
