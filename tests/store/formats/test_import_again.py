"""Importing again never undoes cleaning, and knows a recording in an edited copy."""

import numpy as np
import pytest

from robot_cl import workflows
from robot_cl.core import JOINTS
from sources import imported, lerobot, motion, warned
from support import contents, stored

TRIM = "cut: {at_s: [0.2, 0.8]}\n"


@pytest.fixture
def source(tmp_path):
    return lerobot(tmp_path / "set")


def in_use(folder):
    return [episode for episode in stored(folder / "workspace") if not episode.labels.retired]


def change(folder, episode=None, **keys):
    workflows.episodes(episode=episode and episode.id, workspace=folder / "workspace", **keys)


@pytest.mark.parametrize("purges", [False, True])
@pytest.mark.parametrize("first", [{}, {"units": "deg"}, {"mapping": "joints: {units: deg}"}])
def test_repeating_an_import_keeps_what_a_later_one_trimmed(source, tmp_path, first, purges):
    imported(source, tmp_path, **first)
    imported(source, tmp_path, TRIM, units="deg")
    if purges:
        change(tmp_path, purge=True)
    before = contents(tmp_path / "workspace")
    result, _ = imported(source, tmp_path, **first)
    assert contents(tmp_path / "workspace") == before and warned(result, "force=true")
    assert [episode.steps for episode in in_use(tmp_path)] == [6] * 3
    result, _ = imported(source, tmp_path, force=True, **first)
    assert [row.steps for row in result.episodes] == [12, 20, 9]
    assert [episode.steps for episode in in_use(tmp_path)] == [12, 20, 9]


@pytest.mark.parametrize("mapping", [TRIM, "cameras: none"])
def test_units_alone_do_not_drop_a_mapping(source, tmp_path, mapping):
    _, mapped = imported(source, tmp_path, mapping)
    assert imported(source, tmp_path, units="deg")[1] == mapped


@pytest.mark.parametrize("again", [{}, {"units": "deg"}])
def test_stating_a_task_again_keeps_a_later_move(source, tmp_path, again):
    imported(source, tmp_path)
    _, [first, *_] = imported(source, tmp_path, task="wipe")
    change(tmp_path, first, set_task="stack", set_instruction="Stack it.")
    imported(source, tmp_path, task="wipe", **again)
    assert [episode.labels.task for episode in in_use(tmp_path)] == ["stack", "wipe", "wipe"]


def test_a_purged_episode_stays_away_from_another_reading_and_from_a_copy(source, tmp_path):
    _, [_, bad, _] = imported(source, tmp_path)
    change(tmp_path, bad, set_retired=True)
    change(tmp_path, purge=True)
    assert warned(imported(source, tmp_path, units="deg")[0], "episode 1", "purged")
    imported(lerobot(tmp_path / "copy", "v3.0", options={"crf": "30"}), tmp_path)
    assert [episode.steps for episode in in_use(tmp_path)] == [12, 9]


@pytest.mark.parametrize("keys", [{}, {"mapping": TRIM}])
def test_a_purged_episode_is_named_and_comes_back_when_forced(source, tmp_path, keys):
    _, [_, bad, _] = imported(source, tmp_path, **keys)
    change(tmp_path, bad, set_retired=True)
    change(tmp_path, purge=True)
    assert warned(imported(source, tmp_path, **keys)[0], "episode 1", "purged", "force=true")
    assert len(in_use(tmp_path)) == 2
    result, _ = imported(source, tmp_path, force=True, **keys)
    assert [row.id for row in result.episodes] == [bad.id] and len(in_use(tmp_path)) == 3


@pytest.mark.parametrize(("length", "first"), [(9, 32), (6, 34)])
def test_an_edited_copy_replaces_its_original_only_when_forced(source, tmp_path, length, first):
    """The copy lacks the first two episodes, is converted and encoded again, and may be trimmed."""
    _, originals = imported(source, tmp_path)
    change(tmp_path, originals[2], set_success=False)
    copy = lerobot(tmp_path / "copy", "v3.0", [length], first, options={"crf": "35"})
    result, episodes = imported(copy, tmp_path, task="renamed")
    assert (len(episodes), result.already_imported) == (3, 1) and warned(result, originals[2].id)
    imported(copy, tmp_path, force=True)
    imported(source, tmp_path)
    *_, last = active = in_use(tmp_path)
    assert [episode.steps for episode in active] == [12, 20, length] and last not in originals
    assert last.origin.held_out and last.labels.success is False


def test_the_same_motion_in_another_scene_is_added_on_the_same_side_of_the_split(source, tmp_path):
    imported(source, tmp_path)
    states = [motion(9, first=32), motion(12), motion(20, first=12)]
    other = lerobot(tmp_path / "other", lengths=(9, 12, 20), first=100, states=states)
    imported(other, tmp_path, task="repainted")
    assert [(e.steps, e.origin.held_out) for e in in_use(tmp_path)[3:]] == [
        (9, True),
        (12, False),
        (20, False),
    ]


def test_episodes_that_only_begin_alike_are_not_copies(source, tmp_path):
    imported(source, tmp_path)
    state = np.vstack([motion(6), -motion(6)])
    _, episodes = imported(lerobot(tmp_path / "other", lengths=[12], states=[state]), tmp_path)
    np.testing.assert_array_equal(episodes[3].seen(JOINTS), state)


def test_an_episode_that_rests_where_an_idle_one_does_is_no_copy(tmp_path):
    jitter = np.float32(np.outer(np.arange(8), [1, 0, 0]) / 1024)
    moving = np.vstack([jitter, motion(8, first=4)])
    imported(lerobot(tmp_path / "idle", lengths=[8], states=[jitter]), tmp_path)
    _, episodes = imported(lerobot(tmp_path / "good", lengths=[16], states=[moving]), tmp_path)
    assert [episode.steps for episode in episodes] == [8, 16]
