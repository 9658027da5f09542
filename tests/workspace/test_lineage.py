"""What versions know and are told, as episodes are relabelled and code and settings change."""

import shutil

import numpy as np
import pytest
import torch

import high_jump
import lamp
from robot_cl import config, workflows
from robot_cl.core import InputError
from robot_cl.deployment import Deployment
from robot_cl.learn import edition, hardware, loading
from robot_cl.learn.background import BackgroundLearner
from robot_cl.learn.code_digest import code_of
from robot_cl.store import EpisodeStore
from robot_cl.store.files import read_record, write_record
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace
from robot_cl_policies import SmallPolicy

OLD, NEW = "red_to_yellow", "green_to_purple"


def learn(workspace, task, *overrides, **keys):
    keys = {"steps": 1, "gate": False, "workers": 1} | keys
    overrides = ["train.batch_size=4", *overrides]
    name = workflows.learn(task, workspace=workspace, overrides=overrides, **keys).version
    workflows.promote(name, workspace=workspace)
    return VersionStore(workspace).get(name)


@pytest.fixture
def lamps(tmp_path):
    """Two real-world tasks, of which v1 has learned `left`."""
    for task, goal in lamp.GOALS.items():
        for start in (-0.1, 0.1):
            lamp.store(tmp_path, lamp.slide(start, goal), task)
    learn(tmp_path, "left", policy="small")
    return tmp_path


def rename(workspace, old, new, instruction="slide left"):
    workflows.episodes(old, set_task=new, set_instruction=instruction, workspace=workspace)


def test_the_lineage_follows_a_task_that_is_renamed_and_renamed_again(lamps):
    rename(lamps, "left", "west")
    second = learn(lamps, None)
    assert [*second.tasks] == ["west", "right"] and second.config["frames"]["west"] == 32
    rename(lamps, "west", "port")
    assert [*learn(lamps, "right", seed=1).config["frames"]] == ["right", "port"]
    assert [v.tasks[0] for v in workflows.versions(workspace=lamps).versions] == ["port"] * 3
    assert {"left", "west"}.isdisjoint(Workspace(lamps).task_names())


def test_a_version_that_starts_again_lists_only_what_it_learned(lamps):
    workflows.episodes("left", set_retired=True, workspace=lamps)
    assert [*learn(lamps, "right", method="multitask").tasks] == ["right"]


@pytest.mark.parametrize("label", [{"set_retired": True}, {"set_success": False}])
def test_versions_that_learned_from_a_withdrawn_episode_are_marked(lamps, caplog, label):
    [episode, _] = workflows.episodes("left", workspace=lamps).episodes
    workflows.episodes(episode=episode.id, workspace=lamps, **label)
    learn(lamps, "right")
    assert f"have since been withdrawn: {episode.id}" in caplog.text
    learn(lamps, "right", method="multitask")
    listed = workflows.versions(workspace=lamps)
    assert [v.withdrawn for v in listed.versions] == [[episode.id], [episode.id], []]
    assert str(listed).count("since withdrawn") == 2


@pytest.mark.parametrize("which", [0, 1])
def test_editing_one_episodes_instruction_leaves_the_tasks(lamps, which):
    edited = workflows.episodes("right", workspace=lamps).episodes[which]
    workflows.episodes(episode=edited.id, set_instruction="oops", workspace=lamps)
    assert learn(lamps, "right").tasks["right"] == "slide right"
    workflows.episodes("right", set_instruction="go east", workspace=lamps)
    assert Workspace(lamps).task("right").instruction == "go east"


def test_a_training_setting_ends_with_its_run(lamps):
    assert learn(lamps, "right", "policy.joint_noise=0.7").settings["joint_noise"] == 0.7
    usual = VersionStore(lamps).get("v1").settings["joint_noise"]
    assert learn(lamps, "left").settings["joint_noise"] == usual != 0.7


def test_nothing_is_reused_after_our_own_code_has_changed(lamps, monkeypatch, tmp_path):
    assert learn(lamps, "right", parent="v1") == learn(lamps, "right", parent="v1")
    (package := tmp_path / "packages/edited_package").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(edition, "_PACKAGES", ["edited_package"])
    monkeypatch.setitem(edition._LOADED, "edited_package", "")
    names = set()
    for text in ("RATE = 1", "RATE = 2", "RATE = 1"):
        (package / "__init__.py").write_text(text)
        names.add(learn(lamps, "right", parent="v1").name)
    assert len(names) == 2


def test_a_model_file_that_a_config_names_counts_as_its_code(tmp_path):
    part = config.Config("arm", {"arm": str(file := tmp_path / "arm.xml")})
    codes = [(file.write_text(text), code_of(part))[1] for text in ("<a/>", "<b/>")]
    assert codes[0] != codes[1]


def test_an_edited_config_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setenv(config.SEARCH_PATH, str(tmp_path))
    (tmp_path / "robot").mkdir()
    for height in (32, 48):
        (tmp_path / "robot/mine.yaml").write_text(f"defaults: [sim]\nheight: {height}\n")
        assert config.registered("robot", "mine").settings["height"] == height


def test_an_episode_is_credited_to_its_version_under_any_name(workspace):
    [run] = workflows.run(workspace=workspace).episodes
    shutil.move(workspace / "versions/v1", workspace / "versions/theirs")
    workflows.promote("theirs", workspace=workspace)
    learn(workspace, NEW, name="v1")
    assert workflows.episodes(episode=run.id, workspace=workspace).episodes[0].version == "theirs"


def test_the_recorded_simulator_is_the_default_robot(workspace, tmp_path):
    (file := tmp_path / "late.yaml").write_text("defaults: [sim]\nlatency_s: 0.07\n")
    workflows.record(NEW, episodes=1, robot=str(file), workspace=workspace)
    gate = ["gate.round_pairs=1", "gate.max_pairs=1", "train.batch_size=4"]
    report = workflows.learn(NEW, steps=1, workspace=workspace, workers=1, overrides=gate).gate
    latencies = {task: s["robot_settings"]["latency_s"] for task, s in report.setups.items()}
    assert (report.robot, latencies) == ("late", {OLD: 0, NEW: 0.07})
    [run] = workflows.run(NEW, version="v2", workspace=workspace).episodes
    origin = EpisodeStore(workspace).get(run.id).origin
    assert (origin.robot, origin.robot_settings["latency_s"]) == ("late", 0.07)


def test_a_simulator_of_ones_own_is_never_taken_for_ours(tmp_path):
    high_jump.learned(tmp_path, 0.9)
    [episode, _] = workflows.episodes(workspace=tmp_path).episodes
    for verb, subject in ((workflows.replay, episode.id), (workflows.eval, "jump")):
        with pytest.raises(InputError, match="own, a simulator of your own"):
            verb(subject, workspace=tmp_path)


def test_known_words_choose_their_task_and_new_ones_move_nothing(workspace):
    learn(workspace, NEW)
    red = Workspace(workspace).task(OLD).instruction
    [run] = workflows.run(instruction=f"{red.upper()}!", workspace=workspace).episodes
    assert run.task == OLD
    for keys, message in (
        ({"instruction": "do not touch the red cube"}, "does not understand language"),
        ({"instruction": "do not touch the red cube", "task": OLD}, "new_words=true"),
        ({"instruction": red, "task": NEW}, f"learned these words for {OLD}"),
        ({"instruction": "dance", "new_words": True}, "say with task="),
    ):
        with pytest.raises(InputError, match=message):
            workflows.run(workspace=workspace, **keys)
    asked = workflows.run(NEW, instruction="dance", new_words=True, workspace=workspace)
    assert [(e.task, e.instruction) for e in asked.episodes] == [(NEW, "dance")]
    assert sum(e.origin.kind == "rollout" for e in EpisodeStore(workspace).episodes()) == 2


def test_a_reworded_task_is_told_in_the_words_that_the_version_learned(tmp_path):
    keys = high_jump.demonstrate(tmp_path, 0.9)
    high_jump.learned(tmp_path, 0.9)
    file = tmp_path / "tasks/jump.yaml"
    file.write_text(file.read_text().replace("jump now", "never jump"))
    assert workflows.run(**keys).episodes[0].instruction == "jump now"


class OwnPolicy(torch.nn.Module):
    def to(self, device):
        self.device = device
        return self


@pytest.mark.parametrize(("is_own", "device"), [(True, "meta"), (False, "cpu")])
def test_any_policy_but_our_small_one_runs_on_the_device(lamps, monkeypatch, is_own, device):
    version = VersionStore(lamps).get()
    policy = OwnPolicy() if is_own else SmallPolicy(version.spec)
    monkeypatch.setattr(loading, "load_network", lambda *_: policy)
    monkeypatch.setattr(hardware, "choose_device", torch.device)
    loading.VersionedPolicy(lamps, version, None, "meta")
    assert (policy.device if is_own else policy.anchor.device).type == device


def test_background_learning_shows_its_warnings_and_tracebacks(lamps, caplog, monkeypatch):
    lamp.store(lamps, np.append(lamp.slide(0, 0.8), 65535), "right")
    keys = {"task": "right", "workspace": lamps, "steps": 1, "robot": None}
    learner = BackgroundLearner(workflows.learn, keys, [], True, lambda version: None)
    learner.start("v1")
    learner.wait()
    assert "In the background: Episode" in caplog.text and "impossible values" in caplog.text
    monkeypatch.setenv("PYTHONPATH", str(lamps))
    (lamps / "sitecustomize.py").write_text(
        "import robot_cl.cli\nrobot_cl.cli.main = lambda: 1 / 0\n"
    )
    learner.start("v1")
    learner.wait()
    assert "Traceback" in caplog.text and "ZeroDivisionError" in caplog.text


def test_a_node_refuses_words_that_its_version_has_not_learned(lamps):
    node = Deployment(lamps)
    assert node.task("", "Slide left!", "v1", False).name == "left"
    with pytest.raises(InputError, match="does not understand language"):
        node.task("", "do not slide", "v1", False)
    assert node.task("", "do not slide", "v1", True).name == "do_not_slide"


def test_renaming_a_task_makes_no_demonstration_of_the_policys_own_success(lamps):
    own = lamp.store(lamps, lamp.slide(0, -0.8), "left", kind="rollout")
    rename(lamps, "left", "west")
    assert own.id not in learn(lamps, "west").episodes


def test_a_physical_robot_starts_without_a_terminal_only_if_asked(lamps):
    (robot := lamps / "arm.yaml").write_text("_target_: lamp.PhysicalLamp")
    (lamps / "tasks").mkdir()
    (lamps / "tasks/left.yaml").write_text("instruction: slide left\ntime_limit_s: 0.1\n")
    keys, before = {"robot": str(robot), "workspace": lamps}, EpisodeStore(lamps).ids()
    (hand := lamps / "hand.yaml").write_text("_target_: support.EmulatedTeacher")
    for verb in (
        lambda: workflows.run(episodes=2, **keys),
        lambda: workflows.record("left", teacher=str(hand), **keys),
        lambda: workflows.replay(before[0], video=False, **keys),
        lambda: workflows.replay(before[0], step=1, new_words=True, **keys),
    ):
        with pytest.raises(InputError, match="unattended=true"):
            verb()
    assert EpisodeStore(lamps).ids() == before
    assert len(workflows.run(episodes=2, unattended=True, **keys).episodes) == 2


def test_correcting_labels_renames_no_task(lamps):
    [moved, other] = workflows.episodes("left", workspace=lamps).episodes
    workflows.episodes(episode=other.id, set_retired=True, workspace=lamps)
    workflows.episodes(episode=moved.id, set_task="right", workspace=lamps)
    assert [*Workspace(lamps).version().tasks] == ["left"]
    learn(lamps, "right")
    workflows.episodes("left", set_task="right", workspace=lamps)
    assert [*Workspace(lamps).version().tasks] == ["left", "right"]


def test_a_task_that_was_not_learned_moves_nothing(workspace):
    with pytest.raises(InputError, match="does not understand language"):
        workflows.run(NEW, workspace=workspace)
    assert workflows.run(NEW, new_words=True, workspace=workspace).episodes[0].task == NEW


def test_a_version_of_format_1_does_not_know_words_that_were_typed_after_it(lamps):
    record = read_record(path := lamps / "versions/v1/version.json")
    del record["config"]["instructions"]
    write_record(path, record)
    workflows.episodes("left", set_instruction="stay still", workspace=lamps)
    with pytest.raises(InputError, match="does not understand language"):
        Deployment(lamps).task("", "stay still", "v1", False)


def test_teaching_tells_a_reworded_task_in_the_learned_words(tmp_path):
    keys = high_jump.demonstrate(tmp_path, 0.9)
    high_jump.learned(tmp_path, 0.9)
    file = tmp_path / "tasks/jump.yaml"
    file.write_text(file.read_text().replace("jump now", "never jump"))
    (hand := tmp_path / "hand.yaml").write_text("_target_: support.EmulatedTeacher")
    keys = {"robot": keys["robot"], "workspace": tmp_path, "teacher": str(hand), "ask": "never"}
    assert workflows.teach(episodes=1, **keys).episodes[0].instruction == "jump now"


def test_a_rollback_works_while_the_episodes_cannot_be_listed(lamps, monkeypatch, caplog):
    learn(lamps, "right")
    monkeypatch.setattr(EpisodeStore, "episodes", lambda self: (lamps / "gone").read_text())
    assert workflows.rollback(workspace=lamps).current == "v1"
    assert "episodes could not be read" in caplog.text
