"""What comes first, across copies of a workspace, with wrong clocks, losses and older records."""

import shutil

import pytest

from copies import add_version, clock_off_by, promote_new, write_older_history
from robot_cl import workflows
from robot_cl.store import EpisodeStore
from robot_cl.store.files import read_record, write_record
from robot_cl.workspace.versions import HISTORY, VersionStore
from support import flip_bit, make_spec, make_steps, store_episode, stored


def add(workspace):
    return store_episode(workspace, make_spec(), make_steps(make_spec(), 2)).id


@pytest.fixture
def pair(tmp_path):
    """A trainer and its robot, which have both promoted v1, v2 and v3."""
    for _ in range(3):
        promote_new(tmp_path / "trainer")
    return tmp_path / "trainer", shutil.copytree(tmp_path / "trainer", tmp_path / "robot")


def test_versions_keep_their_order_when_the_clock_is_set_back(tmp_path):
    for minutes in (0, -60, -120):
        with clock_off_by(minutes):
            add_version(tmp_path)
    assert VersionStore(tmp_path).order() == {"v1": 1, "v2": 2, "v3": 3}


def test_a_child_follows_its_parent_though_its_record_says_otherwise(pair):
    for name, change in (("v1", {"episodes": ["e"]}), ("v3", {"created": "1970-01-01T00:00:00Z"})):
        path = pair[0] / "versions" / name / "version.json"
        write_record(path, read_record(path) | change)
    assert VersionStore(pair[0]).trained_on(["e"]) == ["v1", "v2", "v3"]


def test_a_lost_version_is_no_rollback_and_a_pull_makes_it_current_again(pair):
    trainer, robot = pair
    flip_bit(robot / "versions/v3/weights.safetensors")
    workflows.check(workspace=robot)
    workflows.push(trainer, workspace=robot)
    assert (VersionStore(trainer).current(), VersionStore(robot).current()) == ("v3", "v2")
    workflows.pull(trainer, workspace=robot)
    assert VersionStore(robot).history() == ["v1", "v2", "v3"]


def test_a_pull_never_makes_a_damaged_version_current(pair):
    trainer, robot = pair
    workflows.rollback(workspace=trainer)
    flip_bit(robot / "versions/v2/weights.safetensors")
    assert workflows.pull(trainer, workspace=robot).status == 2
    assert VersionStore(robot).current() == "v3"
    workflows.check(workspace=robot)
    assert workflows.pull(trainer, workspace=robot).current == "v2"


def test_two_ways_to_the_same_version_are_no_conflict(pair):
    trainer, robot = pair
    workflows.rollback(workspace=trainer)
    workflows.promote("v2", workspace=robot)
    assert [verb(trainer, workspace=robot).status for verb in (workflows.push, workflows.pull)] == [
        0,
        0,
    ]
    assert VersionStore(trainer).history() == VersionStore(robot).history()


def test_a_damaged_history_stops_nothing_else_and_verify_replaces_it(pair):
    trainer, robot = pair
    flip_bit(robot / "versions/current.json", 40)
    episode_id = add(trainer)
    pushed = workflows.push(robot, workspace=trainer)
    assert (pushed.episodes, pushed.damaged) == ([episode_id], ["current.json"])
    assert workflows.push(robot, verify=True, workspace=trainer).current == "v3"


@pytest.mark.parametrize(
    ("source", "target", "more", "current", "status"),
    [
        (["v1", "v2"], ["v1", "v2", "v3"], {"pushed": False}, "v2", 0),  # It only ever pulled.
        (["v1", "v2", "v3"], ["v1"], {"pushed": False}, "v3", 0),
        (["v1", "v2", "v3"], ["v1", "v3"], {}, "v3", 0),
        (["v1", "v2", "v3"], ["v1", "v2"], {"pushed": True}, "v2", 2),  # That may be a rollback.
    ],
)
def test_older_histories_follow_only_where_they_must_be_behind(
    pair, source, target, more, current, status
):
    write_older_history(pair[0], *source)
    write_older_history(pair[1], *target, **more)
    assert workflows.pull(pair[0], workspace=pair[1]).status == status
    assert VersionStore(pair[1]).current() == current


def test_an_older_backup_takes_the_promotions_that_it_has_not_had(pair):
    trainer, backup = pair
    shutil.rmtree(backup / "versions/v3")
    write_older_history(trainer, "v1", "v2", "v3")
    write_older_history(backup, "v1", "v2", pushed=True)
    assert workflows.pull(backup, workspace=trainer).status == 0
    assert workflows.push(backup, workspace=trainer).current == "v3"
    workflows.rollback(workspace=trainer)
    assert workflows.push(backup, workspace=trainer).current == "v2"


def test_older_labels_give_way_to_a_change_that_was_made_after_them(tmp_path):
    episode_id = add(one := tmp_path / "one")
    change = {"value": False, "time": "2100-01-01T00:00:00.000000+00:00"}
    write_record(one / f"labels/{episode_id}.json", {"success": change})
    two = shutil.copytree(one, tmp_path / "two")
    assert stored(two)[0].labels.success is False
    workflows.episodes(episode=episode_id, set_success=True, workspace=two)
    assert workflows.push(two, workspace=one).labels == 0
    assert workflows.pull(two, workspace=one).labels == 1 and stored(one)[0].labels.success


def test_labels_that_no_person_sets_merge_without_a_conflict(tmp_path):
    episode_id = add(one := tmp_path / "one")
    two = shutil.copytree(one, tmp_path / "two")
    for side in (one, two):
        changes = {"judgement": {"critic": side.name}, "former_tasks": [side.name]}
        EpisodeStore(side).labels.set(episode_id, changes)
    assert workflows.push(two, workspace=one).status == 0
    assert workflows.pull(two, workspace=one).status == 0
    assert stored(one)[0].labels == stored(two)[0].labels
    assert stored(one)[0].labels.former_tasks == ["one", "two"]


def test_two_verdicts_on_one_version_each_stay_until_it_is_judged_again(pair):
    for side in pair:
        VersionStore(side).set_gate_record("v3", {"robot": side.name})
    trainer, robot = pair
    assert "judged v3 on both sides" in workflows.pull(trainer, workspace=robot).warnings[0]
    assert VersionStore(robot).gate_record("v3") == {"robot": "robot"}
    VersionStore(robot).set_gate_record("v3", {"robot": "again"})
    workflows.push(trainer, workspace=robot)
    assert VersionStore(trainer).gate_record("v3") == {"robot": "again"}


def test_check_fails_until_a_damaged_history_has_a_successor(pair):
    trainer, _ = pair
    flip_bit(trainer / "versions" / HISTORY, 30)
    assert [workflows.check(workspace=trainer).status for _ in range(2)] == [2, 2]
    workflows.promote("v3", workspace=trainer)
    assert workflows.check(workspace=trainer).status == 0


def test_other_programs_hidden_files_are_not_swept_away(pair):
    theirs = [pair[0] / name for name in (".notes.txt.part", ".backup.lock")]
    for path in theirs:
        path.touch()
    workflows.check(workspace=pair[0])
    assert all(path.exists() for path in theirs)
