"""What a released commit wrote opens whole."""

import json
import tarfile

import pytest

from robot_cl import workflows
from robot_cl.workspace.versions import VersionStore
from sources import real


@pytest.fixture
def released(tmp_path):
    with tarfile.open(real("released/b904c91/workspace.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "workspace"


def assert_whole(workspace):
    expected = json.loads(real("released/b904c91/contents.json").read_text())
    rows, listed = workflows.episodes(workspace=workspace), workflows.versions(workspace=workspace)

    def fields(rows, kind):
        return [{key: getattr(row, key) for key in expected[kind][0]} for row in rows]

    assert expected == {
        "episodes": fields(rows.episodes, "episodes"),
        "current": listed.current,
        "versions": fields(listed.versions, "versions"),
        "critics": [critic.name for critic in listed.critics],
    }
    assert listed.versions[0].gate["tasks"][0]["candidate"] == 0.88
    assert workflows.check(repair=False, workspace=workspace).problems == []


def test_it_lists_the_same_and_serves_as_a_remote(released, tmp_path):
    assert_whole(released)
    assert workflows.pull(released, workspace=tmp_path / "copy").status == 0
    assert_whole(tmp_path / "copy")
    assert "up to date" in str(workflows.push(released, workspace=tmp_path / "copy"))
    workflows.promote("ewc", workspace=tmp_path / "copy")
    assert workflows.push(released, workspace=tmp_path / "copy").current == "ewc"


def test_every_version_runs_and_the_first_is_as_good_as_it_was(released):
    keys = {"task": "red_to_yellow", "seed": 5, "workers": 1, "workspace": released}
    # It was 21. Another processor rounds differently, which can turn an episode or two.
    assert workflows.eval(version="v1", episodes=25, **keys).tasks["red_to_yellow"].successes >= 19
    for name in ("experts", "ewc", "residual"):
        assert workflows.eval(version=name, episodes=1, **keys).tasks["red_to_yellow"].episodes == 1


def test_learning_goes_on_from_the_current_version(released):
    learned = workflows.learn("green_to_purple", steps=2, gate=False, workers=1, workspace=released)
    version = VersionStore(released).versions()[-1]
    assert (version.name, version.parent) == (learned.version, "v1")
    assert [*version.tasks] == ["red_to_yellow", "green_to_purple"]
