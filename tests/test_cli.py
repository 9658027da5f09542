import subprocess
import sys

import numpy as np
import pytest
import zarr

from robot_cl import workflows
from robot_cl.cli import VERBS, _arguments, main
from robot_cl.core import InputError
from robot_cl.store import EpisodeStore
from support import cli, cli_json, contents

pytestmark = pytest.mark.slow


def test_help_imports_nothing_heavy():
    program = "import sys, robot_cl.cli as cli; cli.main(['--help']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(VERBS) <= set(printed)
    assert not {"numpy", "hydra", "torch", "mujoco"} & set(printed)


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_is_a_function_and_explains_its_keys(verb, capsys):
    assert set(VERBS) - {"studio"} == {
        name.rstrip("_") for name in workflows.__all__ if name.islower()
    }
    assert main([verb, "--help"]) == 0
    assert "workspace=workspace" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lern", "Did you mean: learn"),
        ("train --policy.type=act", "`robot-cl learn --help`"),
        ("rollout", "Use `run`"),
        ("record task=red_to_yelow", "Did you mean: red_to_yellow"),
        ("learn task=gren_to_purple", "Did you mean: green_to_purple"),
        ("eval task=[red_to_yellow,push_puk]", "Did you mean: push_puck"),
        ("episodes task=red_to_yelow", "Did you mean: red_to_yellow"),
        ("record task=lift_green episods=3", "Did you mean: episodes"),
        ("learn train.step=3", "Did you mean: train.steps"),
        ("eval robot.randomise.lights=1", "Did you mean: robot.randomize.lights"),
        ("learn method=sequental", "Did you mean: sequential"),
        ("eval robot=sim_randomised", "Did you mean: sim_randomized"),
        ("eval robot.cameras=[frnt]", "Did you mean: front"),
        ("eval version=v11", "Did you mean: v1"),
        ("promote version=V1x", "Did you mean: v1"),
        ("promote", "needs version="),
        ("eval --episodes 3", "Expected key=value"),
        ("eval episodes=1,5", "whole number"),
        ("eval episodes=0", "from 1 to"),
        ("eval inference_s=nan", "inference_s must be a number, not 'nan'"),
        ("eval robot.max_speed=nan", "robot.max_speed must be a number"),
        ("learn method.update.learning_rate=nan", "method.update.learning_rate must be a number"),
        ("eval seed=-1", "from 0 to"),
        ("eval robot.height=tall", "robot.height must be a whole number"),
        ("eval robot.cameras=[front", "Bad settings"),
        ("eval robot.cameras=[front]", "lacks camera wrist"),
        ("eval +robot.shadow=true", "Did you mean: shadows"),
        ("eval +robot.randomize.light=0.3", "Did you mean: lights"),
        ("eval robot.randomize=true", "robot=sim_randomized"),
        ("learn +train.stps=1", "Did you mean: train.steps"),
        ("eval robot=missing.yaml", "no such file"),
        ("record task=missing.yaml", "Cannot read missing.yaml"),
        ("record task=wipe instruction=wipe", "scripted teacher needs"),
        ("learn task=push_puck", "no episodes of push_puck"),
        ("learn device=abacus", "Try device=cpu"),
        ("learn name=../up", "cannot name a version"),
        ("learn name=v1", "taken"),
        ("learn memory=-5", "memory must be"),
        ("learn gate.drop=20", "gate.drop must be"),
        ("learn --steps=5", "Write steps=5"),
        ("learn --overrides", "Use no dashes"),
        ("learn push_puck", "Did you mean task=push_puck?"),
        ("versions v2", "quote a value"),
        ("episodes purge", "Write purge=.... "),
        ("export format=lerobot to=out task=lift_green", "`robot-cl episodes workspace=/"),
        ("learn task=push_puck", "`robot-cl record workspace=/"),
        ("episodes set_retired=true", "Say which episodes"),
        ("demo", "episodes or versions of your own"),
    ],
)
def test_bad_input_gets_the_cause_and_changes_nothing(workspace, capsys, words, message):
    def data():
        return {path: kept for path, kept in contents(workspace).items() if path.suffix != ".lock"}

    before = data()
    assert main([*words.split(), f"workspace={workspace}"]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.out == ""
    assert data() == before


@pytest.mark.parametrize(
    ("verb", "message"),
    [
        ("learn", "no demonstrations"),
        ("eval", "no current version"),
        ("rollback", "no current version"),
    ],
)
def test_an_empty_workspace_is_explained_and_not_created(tmp_path, verb, message):
    assert message in cli_json(verb, status=2, cwd=tmp_path)["error"]
    assert not list(tmp_path.iterdir())


def test_record_adds_new_start_states_and_is_the_same_on_any_number_of_cores(tmp_path):
    def commands(name):
        stored = sorted(EpisodeStore(tmp_path / name).episodes(), key=lambda e: e.origin.number)
        return [episode.read("steps/executed").tobytes() for episode in stored]

    workflows.record("lift_green", episodes=30, workspace=tmp_path / "once", workers=2)
    for count in (10, 20):
        workflows.record("lift_green", episodes=count, workspace=tmp_path / "twice", workers=1)
    assert commands("once") == commands("twice")
    assert len(set(commands("once"))) == 30


def test_run_stores_the_policys_episode_beside_the_demonstrations(workspace):
    [ran] = cli_json("run", f"workspace={workspace}")["episodes"]
    group = zarr.open_group(ran["path"], mode="r")
    assert (ran["task"], ran["version"], ran["success"]) == ("red_to_yellow", "v1", False)
    assert group["steps/actor"][:].tolist() == [1] * ran["steps"] == [1] * 80
    assert (
        np.isfinite(group["steps/proposed"][:]).all() and np.isnan(group["steps/target"][:]).all()
    )
    listed = cli_json("episodes", "task=red_to_yellow", f"workspace={workspace}")["episodes"]
    assert len(listed) == 9 and listed[-1] == ran


def test_users_text_cannot_steer_the_terminal(workspace):
    workflows.episodes(
        "red_to_yellow", set_task="mine", set_instruction="a\x1b[2Jb", workspace=workspace
    )
    assert "a [2Jb" in cli("tasks", f"workspace={workspace}").stdout


NO_LIBRARIES = """
import ctypes
class Missing(ctypes.CDLL):
    def __init__(self, name, *args, **kwargs):
        if "EGL" in str(name) or "OSMesa" in str(name):
            raise OSError(f"{name}: cannot open shared object file")
        super().__init__(name, *args, **kwargs)
ctypes.CDLL = ctypes.cdll._dlltype = Missing
"""


@pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are for Linux")
@pytest.mark.parametrize(
    ("hide_libraries", "env"),
    [
        (True, {}),
        (True, {"MUJOCO_GL": "osmesa"}),
        (True, {"MUJOCO_GL": "egl"}),
        (False, {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}),
    ],
)
def test_missing_gl_is_explained(tmp_path, hide_libraries, env):
    (tmp_path / "sitecustomize.py").write_text(NO_LIBRARIES if hide_libraries else "")
    env = {"PYTHONPATH": str(tmp_path), "DISPLAY": "", "WAYLAND_DISPLAY": "", "MUJOCO_GL": ""} | env
    record = ["record", "task=lift_green", f"workspace={tmp_path / 'w'}"]
    for words in (record, ["demo", record[-1]]):
        assert "apt install libegl1" in cli_json(*words, status=2, env=env)["error"]
    assert not (tmp_path / "w").exists()
    if not env["MUJOCO_GL"]:
        checks = cli_json("doctor", record[-1], status=2, env=env)["checks"]
        assert [check["name"] for check in checks if not check["ok"]] == ["gl"]
        blind = cli_json(*record, "episodes=1", "robot.cameras=[]", env=env)
        assert blind["episodes"][0]["success"]


def test_doctor_passes_a_sound_workspace_and_finds_damage(workspace):
    assert workflows.doctor(workspace=workspace).status == 0
    (workspace / "versions/v1/weights.safetensors").write_bytes(b"junk")
    assert "v1 is damaged" in str(workflows.doctor(workspace=workspace))


def test_a_list_may_be_one_word_and_its_default_can_be_typed_back(capsys):
    words = ["format=lerobot", "to=out", "cameras=front"]
    assert _arguments(workflows.export, words)["cameras"] == ["front"]
    main(["bench", "--help"])
    assert "method=[sequential,replay]" in capsys.readouterr().out


def test_a_task_named_twice_is_scored_once(workspace):
    result = workflows.eval(task=["red_to_yellow"] * 2, episodes=1, workspace=workspace)
    assert result.tasks["red_to_yellow"].episodes == 1


def test_one_override_as_text_is_explained(workspace):
    with pytest.raises(InputError, match="overrides is a list"):
        workflows.learn(overrides="train.steps=1", workspace=workspace)


@pytest.mark.parametrize(
    ("words", "reader", "advice"),
    [
        ("import source=.", "robot_cl.store.formats.open_source", "fewer files"),
        ("versions", "robot_cl.workspace.workspace.Workspace.__init__", "other programs."),
        ("learn", "robot_cl.workspace.workspace.Workspace.__init__", "train.batch_size"),
    ],
)
def test_out_of_memory_advises_only_keys_that_the_verb_has(
    monkeypatch, capsys, tmp_path, words, reader, advice
):
    monkeypatch.setattr(reader, lambda *_: np.empty(1 << 60, np.uint8))
    assert main([*words.split(), f"workspace={tmp_path}"]) == 2
    said = capsys.readouterr().err
    assert advice in said and ("train.batch_size" in said) == (words == "learn")
