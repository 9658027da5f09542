"""Demonstrations of a task's earlier goal are not learned from, unless a person says so."""

import pytest

from robot_cl import workflows
from robot_cl.core import Task
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.workspace import Workspace
from robot_cl.workspace.exclusions import OUTDATED, goal_of
from support import flip_bit, make_spec, make_steps


def write_task(folder, name, zone) -> Task:
    folder.mkdir(parents=True, exist_ok=True)
    goal = f"goal: [inside: [red_cube, {zone}_zone]]"
    (folder / f"{name}.yaml").write_text(f"instruction: put it\nscene: red_to_yellow\n{goal}\n")
    return Workspace(folder.parent).task(str(folder / f"{name}.yaml"))


def demonstrate(workspace, task, with_digest=True):
    """Without a digest of the goal, the episode is like one that release b904c91 recorded."""
    spec, goal = make_spec(), goal_of(task) if with_digest else None
    origin = Origin("demonstration", task.name, simulated=True, goal=goal)
    writer = EpisodeStore(workspace).writer(spec, Labels(task.name, "put it"), origin, patient=True)
    for step in make_steps(spec, 2):
        writer.append(step)
    writer.finish(True)
    writer.wait()
    return writer.id


def left_out(workspace):
    return [episode.left_out for episode in Workspace(workspace).episodes]


@pytest.mark.parametrize("with_digest", [True, False])
def test_a_renamed_task_loses_its_demonstrations_when_its_goal_changes(tmp_path, with_digest):
    demonstrate(tmp_path, write_task(tmp_path / "tasks", "old", "yellow"), with_digest)
    write_task(tmp_path / "tasks", "new", "yellow")
    workflows.episodes("old", set_task="new", workspace=tmp_path)
    assert left_out(tmp_path) == [None]
    write_task(tmp_path / "tasks", "new", "purple")
    assert left_out(tmp_path) == [OUTDATED]
    workflows.episodes("new", set_success=True, workspace=tmp_path)
    assert left_out(tmp_path) == [None]


def test_renaming_a_task_does_not_revive_its_earlier_goal(tmp_path):
    demonstrate(tmp_path, write_task(tmp_path / "tasks", "old", "yellow"))
    for name in ("old", "new"):
        write_task(tmp_path / "tasks", name, "purple")
    workflows.episodes("old", set_task="new", workspace=tmp_path)
    assert left_out(tmp_path) == [OUTDATED]


def test_an_episode_that_is_moved_to_a_task_with_another_goal_shows_that_goal(tmp_path):
    demonstrate(tmp_path, write_task(tmp_path / "tasks", "one", "yellow"))
    write_task(tmp_path / "tasks", "other", "purple")
    workflows.episodes("one", set_task="other", workspace=tmp_path)
    assert left_out(tmp_path) == [None]
    write_task(tmp_path / "tasks", "other", "yellow")
    assert left_out(tmp_path) == [OUTDATED]


@pytest.mark.parametrize("folder", ["tasks", "elsewhere"])
def test_an_episode_without_a_digest_has_the_goal_that_was_first_seen(tmp_path, folder):
    episode = demonstrate(tmp_path, write_task(tmp_path / "tasks", "away", "yellow"), False)
    if folder == "tasks":
        assert left_out(tmp_path) == [None]
    write_task(tmp_path / folder, "away", "purple")
    Workspace(tmp_path).adopt(str(tmp_path / folder / "away.yaml"))
    assert left_out(tmp_path) == [OUTDATED]
    workflows.episodes(episode=episode, set_success=True, workspace=tmp_path)
    assert left_out(tmp_path) == [None]


def test_a_damaged_task_history_stops_nothing_and_check_moves_it(tmp_path, caplog):
    demonstrate(tmp_path, write_task(tmp_path / "tasks", "away", "yellow"), False)
    left_out(tmp_path)
    flip_bit(tmp_path / "tasks.json", 40)
    assert left_out(tmp_path) == [None] and "robot-cl check" in caplog.text
    assert [p.name for p in workflows.check(workspace=tmp_path).problems] == ["tasks.json"]
    assert workflows.check(workspace=tmp_path).problems == []


def test_the_trainer_learns_the_goal_that_a_robot_changed_to(tmp_path):
    robot, remote, trainer = (tmp_path / name for name in ("robot", "remote", "trainer"))
    for zone, with_digest in (("yellow", False), ("purple", True)):
        demonstrate(robot, write_task(robot / "tasks", "away", zone), with_digest)
        assert workflows.push(remote, workspace=robot).status == 0
        assert workflows.pull(remote, workspace=trainer).status == 0
    assert left_out(trainer) == left_out(robot) == [OUTDATED, None]
    assert "yellow_zone" in (trainer / "tasks/away.yaml.1.old").read_text()


def test_the_goal_that_was_first_seen_travels_with_the_episodes(tmp_path):
    robot, trainer = tmp_path / "robot", tmp_path / "trainer"
    demonstrate(robot, write_task(robot / "tasks", "away", "yellow"), False)
    left_out(robot)
    write_task(robot / "tasks", "away", "purple")
    workflows.pull(robot, workspace=trainer)
    assert left_out(trainer) == [OUTDATED]


def test_pull_restores_the_first_goals_that_check_moved_away(tmp_path):
    robot, remote = tmp_path / "robot", tmp_path / "remote"
    demonstrate(robot, write_task(robot / "tasks", "away", "yellow"), False)
    left_out(robot)
    write_task(robot / "tasks", "away", "purple")
    workflows.push(remote, workspace=robot)
    flip_bit(robot / "tasks.json", 40)
    workflows.check(workspace=robot)
    for verb in (workflows.push, workflows.pull):
        assert verb(remote, workspace=robot).status == 0
    assert left_out(robot) == left_out(remote) == [OUTDATED]
