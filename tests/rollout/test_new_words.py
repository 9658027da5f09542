"""A policy without a language model never moves on words that it has not learned, unless asked."""

import io
import shutil

import pytest

import lamp
from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.rollout.backends import versions_behind
from robot_cl.workspace.workspace import Workspace
from serving import Echo, hosting, server
from support import stored

REFUSAL = "v1 does not understand language.*new_words=true"


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("lamps")
    lamp.demonstrate(path, count=2)
    for task in ("left", "right"):
        (path / f"tasks/{task}.yaml").write_text(f"instruction: slide {task}\ntime_limit_s: 0.2\n")
        keys = {"steps": 1, "gate": False, "workers": 1, "overrides": ["train.batch_size=4"]}
        policy = "small" if task == "left" else None
        version = workflows.learn(task, policy=policy, workspace=path, **keys).version
        workflows.promote(version, workspace=path)
    return path


@pytest.fixture
def lamps(_trained, tmp_path):
    """v1 has learned `left`. v2 has learned `right` too, and is current."""
    return shutil.copytree(_trained, tmp_path / "lamps")


@pytest.fixture
def keys(lamps):
    (robot := lamps / "arm.yaml").write_text("_target_: lamp.Lamp")
    return {"robot": str(robot), "workspace": lamps}


def backends(folder, text):
    (path := folder / "backends.yaml").write_text(text)
    return path


def rollouts(workspace):
    return [episode for episode in stored(workspace) if episode.origin.kind == "rollout"]


@pytest.mark.parametrize("verb", [workflows.run, workflows.eval])
@pytest.mark.parametrize(
    "text",
    [
        "backends: {old: {version: v1}}",
        "backends: {new: {version: v2, benefit: 2}, old: {version: v1}}",
        "{backends: {new: {version: v2}}, fallback: {version: v1}}",
    ],
)
def test_every_local_back_end_must_know_the_words(verb, text, keys, lamps):
    keys |= {"backends": backends(lamps, text), "episodes": 1}
    with pytest.raises(InputError, match=REFUSAL):
        verb("right", **keys)
    with pytest.raises(InputError, match="does not understand language"):
        verb("left", instruction="do not touch the lamp", **keys)
    assert not rollouts(lamps)
    verb("left", **keys)
    verb("right", new_words=True, **keys)
    assert [episode.labels.task for episode in rollouts(lamps)] == ["left", "right"]


def test_an_onnx_folder_is_checked_as_the_version_that_it_was_exported_from(keys, lamps):
    workflows.export("onnx", lamps / "model", version="v1", workspace=lamps)
    with pytest.raises(InputError, match=REFUSAL):
        workflows.run("right", backends=backends(lamps, "backends: {a: {onnx: model}}"), **keys)


def test_a_server_is_checked_as_the_version_that_it_reports_or_else_the_current(keys, lamps):
    with server(hosting(Echo("v1", lamp.SPEC))) as url, pytest.raises(InputError, match=REFUSAL):
        workflows.run("right", backends=url, **keys)
    with server(hosting(Echo("elsewhere", lamp.SPEC))) as url:
        with pytest.raises(InputError, match="v2 does not understand"):
            workflows.run(instruction="do not touch the lamp", backends=url, **keys)
        assert not rollouts(lamps)
        assert workflows.run("right", backends=url, **keys).episodes
    # This server has now stopped, and might come back during an episode.
    assert [version.name for version in versions_behind(Workspace(lamps), url)] == ["v2"]


def test_an_openpi_server_is_not_held_to_the_workspaces_versions(lamps):
    openpi = "{joints: {a: rad, b: rad}, cameras: {eye: image}, rate_hz: 20}"
    path = backends(lamps, f"backends: {{pi: {{url: 'wss://unused.invalid', openpi: {openpi}}}}}")
    assert versions_behind(Workspace(lamps), path) == []


def test_a_branch_is_not_driven_by_a_version_that_has_not_learned_its_task(keys, lamps):
    parent = next(episode for episode in stored(lamps) if episode.labels.task == "right")
    with pytest.raises(InputError, match=REFUSAL):
        workflows.replay(parent.id, step=1, version="v1", **keys)
    assert not rollouts(lamps)
    assert workflows.replay(parent.id, step=1, version="v1", new_words=True, **keys).episodes


def test_every_task_of_a_sequence_must_be_learned(keys, lamps):
    lamp.demonstrate(lamps)
    lenient = ["judging.steps=1", "judging.least_margin=-1", "judging.least_value_order=-1"]
    workflows.critic(label=False, workspace=lamps, overrides=lamp.QUICK + lenient)
    with pytest.raises(InputError, match=REFUSAL):
        workflows.run(["left", "right"], version="v1", **keys)


def test_the_other_version_in_a_trial_must_know_the_words_too(keys, lamps):
    [episode, _] = workflows.episodes("left", workspace=lamps).episodes
    workflows.episodes(episode=episode.id, set_instruction="go west", workspace=lamps)
    workflows.learn("left", steps=1, gate=False, workers=1, workspace=lamps)
    with pytest.raises(InputError, match=REFUSAL):
        workflows.eval("left", instruction="go west", version="v3", against="v1", **keys)


def test_each_version_in_a_trial_may_know_the_task_in_its_own_words(keys, lamps, monkeypatch):
    (lamps / "tasks/left.yaml").write_text("instruction: go west\ntime_limit_s: 0.2\n")
    [episode, _] = workflows.episodes("left", workspace=lamps).episodes
    workflows.episodes(episode=episode.id, set_instruction="go west", workspace=lamps)
    workflows.learn("left", steps=1, gate=False, workers=1, workspace=lamps)
    monkeypatch.setattr("sys.stdin", io.StringIO("\ny\n" * 2))
    workflows.eval("left", version="v3", against="v1", episodes=1, **keys)
    told = {episode.origin.version: episode.labels.instruction for episode in rollouts(lamps)}
    assert told == {"v3": "go west", "v1": "slide left"}
