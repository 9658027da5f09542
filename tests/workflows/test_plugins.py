"""Users' own tasks, arms, robots and configs, none of which touches our code."""

import signal
import subprocess
import time

import pytest

from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.store import EpisodeStore
from support import COMMAND, TESTS, cli, cli_json, contents

pytestmark = pytest.mark.slow

QUICK_GATE = ["gate.round_pairs=2", "gate.max_pairs=2"]


@pytest.fixture
def emulated(tmp_path):
    """The settings that stand an emulated robot and teacher in for hardware."""
    (tmp_path / "arm.yaml").write_text("_target_: support.EmulatedRobot\nrate_hz: 100\n")
    (tmp_path / "hand.yaml").write_text("_target_: support.EmulatedTeacher\n")
    return {"robot": str(tmp_path / "arm.yaml"), "teacher": str(tmp_path / "hand.yaml")}


def test_a_task_file_is_recorded_learned_and_found_again_by_name(workspace, tmp_path):
    path = tmp_path / "tower.yaml"
    path.write_text(
        "instruction: balance emerald upon crimson\nscene: red_to_yellow\n"
        "goal: [on_top_of: [green_cube, red_cube]]\n"
    )
    recorded = workflows.record(str(path), episodes=3, workspace=workspace).episodes
    assert [(episode.task, episode.success) for episode in recorded] == [("tower", True)] * 3
    path.unlink()
    learned = workflows.learn(
        "tower", steps=2, workspace=workspace, workers=1, overrides=QUICK_GATE
    )
    assert [(f.task, f.evidence) for f in learned.gate.tasks] == [
        ("red_to_yellow", "rollouts"),
        ("tower", "rollouts"),
    ]
    assert (learned.gate.verdict, learned.status, learned.current) == ("undecided", 0, "v1")


def test_a_changed_task_file_replaces_its_copy_without_losing_it(tmp_path):
    path = tmp_path / "mine.yaml"
    for cube in ("red", "blue"):
        path.write_text(f"instruction: up\nscene: red_to_yellow\ngoal: [lifted: {cube}_cube]\n")
        workflows.record(str(path), episodes=1, workspace=tmp_path / "w")
    assert "blue" in (tmp_path / "w/tasks/mine.yaml").read_text()
    assert "red_cube" in (tmp_path / "w/tasks/mine.yaml.1.old").read_text()
    with pytest.raises(InputError, match="name of a shipped task"):
        workflows.record(str(path.rename(tmp_path / "lift_green.yaml")), workspace=tmp_path / "w")


def test_a_seven_joint_arm_learns_a_task(tmp_path):
    robot = tmp_path / "seven.yaml"
    robot.write_text(f"defaults: [sim]\narm: {TESTS / 'data/seven_joint.xml'}\n")
    common = {"task": "lift_green", "workspace": tmp_path}
    seven = common | {"robot": str(robot)}
    workflows.record(episodes=150, overrides=["teacher.grasp_site=tcp"], **seven)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="lacks joint j1"):
        workflows.learn(robot="sim", **common)
    assert contents(tmp_path) == before
    assert workflows.learn(steps=700, **seven).promoted
    assert workflows.eval(episodes=50, **seven).tasks["lift_green"].successes >= 35
    for verb in (workflows.eval, workflows.run):
        with pytest.raises(InputError, match="does not match the policy"):
            verb(robot="sim", **common)


def test_real_world_tasks_are_gated_on_held_out_episodes(tmp_path, emulated):
    common = {"workspace": tmp_path / "w", "workers": 1}
    for side in ("left", "right"):
        (tmp_path / f"{side}.yaml").write_text(f"instruction: go {side}\ntime_limit_s: 0.4\n")
        recorded = workflows.record(
            str(tmp_path / f"{side}.yaml"), episodes=17, **emulated, **common
        )
        assert {episode.success for episode in recorded.episodes} == {None}
    common["overrides"] = ["policy.image_size=16", "policy.horizon_s=0.05", "policy.replan_s=0.02"]

    first = workflows.learn("left", steps=200, **common)
    assert first.promoted and first.gate.tasks[0].evidence == "offline"
    forgetful = workflows.learn("right", steps=200, method="sequential", **common)
    assert (forgetful.status, forgetful.gate.tasks[0].verdict) == (3, "refuse")
    careful = workflows.learn("right", steps=400, **common)
    assert (careful.status, careful.gate.verdict, careful.current) == (0, "undecided", "v1")
    assert "Offline evidence" in str(careful) and careful.gate.tasks[0].episodes == 3

    del common["overrides"]
    workflows.promote(careful.version, workspace=common["workspace"])
    for task, sign in (("left", -1), ("right", 1)):
        [ran] = workflows.run(task, robot=emulated["robot"], **common).episodes
        joints = EpisodeStore(common["workspace"]).get(ran.id).read("sensors/joints/values")
        assert (sign * (joints[-1] - joints[0]) > 0).all()
    with pytest.raises(InputError, match="No simulator can judge left, right"):
        workflows.eval(**common)


def test_a_simulated_task_shown_on_hardware_is_gated_offline_past_an_idle_episode(
    tmp_path, emulated, caplog
):
    task = tmp_path / "up.yaml"
    task.write_text(
        "instruction: up\nscene: lift_green\ntime_limit_s: 0.1\ngoal: [lifted: red_cube]"
    )
    workflows.record(str(task), episodes=2, workspace=tmp_path, **emulated)
    (tmp_path / "hand.yaml").write_text("_target_: support.IdleTeacher\n")
    workflows.record("up", episodes=1, workspace=tmp_path, **emulated)
    assert "held in 10 of 10 steps: no fresh action" in caplog.text
    [finding] = workflows.learn(steps=1, workspace=tmp_path).gate.tasks
    assert (finding.evidence, finding.episodes) == ("offline", 0)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_stopping_keeps_a_live_episode_of_a_task_made_from_a_name_and_an_instruction(
    tmp_path, emulated, monkeypatch, how
):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    words = [f"{key}={value}" for key, value in emulated.items()]
    command = [*COMMAND, "record", "task=wipe", "instruction=wipe it, gently (now)", *words]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob("workspace/drafts/*/steps/time/c.0")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(how)
    [episode] = cli_json("episodes", cwd=tmp_path)["episodes"]
    assert (process.returncode, episode["interrupted"], episode["success"]) == (130, True, None)
    [task] = cli_json("tasks", "task=wipe", cwd=tmp_path)["tasks"]
    assert (task["instruction"], task["simulated"]) == ("wipe it, gently (now)", False)


def test_configs_on_the_search_path_are_options_like_ours(workspace, tmp_path):
    (tmp_path / "my configs/policy").mkdir(parents=True)
    (tmp_path / "my configs/policy/narrow.yaml").write_text("defaults: [small]\nwidth: 16\n")
    env, place = {"ROBOT_CL_CONFIG_PATH": str(tmp_path / "my configs")}, f"workspace={workspace}"
    cli_json("learn", place, "policy=narrow", "method=multitask", "steps=1", "gate=no", env=env)
    assert (
        cli_json("eval", place, "version=v2", "episodes=1", "workers=1", env=env)["version"] == "v2"
    )
    assert "ROBOT_CL_CONFIG_PATH" in cli("eval", place, "version=v2").stderr


def test_the_verbs_work_inside_a_program_that_uses_hydra_itself(tmp_path):
    import hydra

    (tmp_path / "app.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        workflows.record("lift_green", episodes=1, workspace=tmp_path, overrides=["robot.width=24"])
        assert hydra.compose("app").answer == 42
