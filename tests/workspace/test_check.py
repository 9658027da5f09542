"""`check`, retiring and purging."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from copies import promote_new
from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from support import (
    cli_json,
    contents,
    flip_bit,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)

SPEC = video_spec()


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("three")
    for number in range(3):
        store_episode(workspace, SPEC, video_steps(SPEC, 4, 10 * number))
    return workspace


@settings(max_examples=60)
@given(data=st.data())
def test_any_damage_to_an_episode_is_found_and_costs_no_other(three, tmp_path_factory, data):
    workspace = shutil.copytree(three, tmp_path_factory.mktemp("damage") / "workspace")
    first, victim, last = stored(workspace)
    before = contents(victim.path)
    path = data.draw(st.sampled_from(sorted(before)))
    how = data.draw(st.sampled_from(["flip", "truncate", "extend", "delete"]))
    place = data.draw(st.integers(0, len(before[path]) - 1))
    if how == "flip":
        flip_bit(path, place)
    elif how == "delete":
        path.unlink()
    else:
        path.write_bytes(before[path][:place] if how == "truncate" else before[path] + b"x")
    damaged = contents(victim.path)

    [found] = workflows.check(repair=False, workspace=workspace).problems
    assert (found.name, found.repair, contents(victim.path)) == (victim.id, None, damaged)
    [repaired] = workflows.check(workspace=workspace).problems
    if path.name == "zarr.json" and path.parent != victim.path:
        assert contents(victim.path) == before and "nothing was lost" in repaired.repair
    else:
        assert stored(workspace) == [first, last]
        assert sorted(contents(workspace / "damaged").values()) == sorted(damaged.values())
    assert workflows.check(workspace=workspace).problems == []


def test_the_index_the_root_and_the_cache_are_rebuilt(three, tmp_path):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    episodes = stored(workspace)
    ReplayDataset(workspace, image_size=32).prepare()
    cached = next(workspace.glob("cache/2*"))
    for path in (workspace / "index.log", workspace / "episodes/zarr.json", cached):
        flip_bit(path, 40)
    problems = cli_json("check", f"workspace={workspace}")["problems"]
    assert [p["name"] for p in problems] == ["episodes", "index.log", f"cache/{cached.name}"]
    assert stored(workspace) == episodes and not cached.exists()
    assert workflows.check(workspace=workspace).problems == []
    assert not (workspace / "damaged").exists()


def test_an_episode_whose_labels_are_lost_is_not_trained_on_unawares(three, tmp_path):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    victim = stored(workspace)[1]
    workflows.episodes(episode=victim.id, set_success=False, workspace=workspace)
    flip_bit(workspace / f"labels/{victim.id}.json", 45)
    [problem] = workflows.check(workspace=workspace).problems
    assert f"episode={victim.id} set_retired=false" in problem.repair
    assert [episode.is_usable_demo for episode in stored(workspace)] == [True, False, True]
    assert workflows.episodes(purge=True, workspace=workspace).episodes == []
    assert victim.path.exists()
    workflows.episodes(episode=victim.id, purge=True, workspace=workspace)
    assert not victim.path.exists()


def test_a_damaged_version_is_set_aside_and_its_name_is_not_used_again(workspace):
    learn = {"steps": 2, "gate": False, "workspace": workspace, "workers": 1}
    workflows.promote(workflows.learn("green_to_purple", **learn).version, workspace=workspace)
    flip_bit(workspace / "versions/v2/weights.safetensors", 999)
    [problem] = workflows.check(workspace=workspace).problems
    assert problem.name == "v2" and "current version is now: v1" in problem.repair
    assert workflows.learn("green_to_purple", **learn).version == "v3"


def test_checking_a_folder_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no workspace"):
        workflows.check(workspace=tmp_path / "typo")


def test_retiring_lists_the_versions_that_it_touches(workspace):
    learn = {"steps": 2, "gate": False, "workspace": workspace, "workers": 1}
    workflows.learn("green_to_purple", method="sequential", **learn)
    old, new = (
        next(e for e in stored(workspace) if e.labels.task == task and not e.origin.held_out)
        for task in ("red_to_yellow", "green_to_purple")
    )
    words = ("episodes", "set_retired=true", f"workspace={workspace}")
    assert cli_json(*words, f"episode={old.id}")["versions"] == ["v1", "v2"]
    workflows.learn("green_to_purple", method="multitask", **learn)
    retire = {"set_retired": True, "workspace": workspace}
    assert workflows.episodes(episode=old.id, **retire).versions == ["v1", "v2"]
    assert workflows.episodes(episode=new.id, **retire).versions == ["v2", "v3"]


def test_a_middle_episode_is_retired_restored_and_purged_without_touching_its_neighbours(
    three, tmp_path
):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    middle = stored(workspace)[1]
    chosen = {"episode": middle.id, "workspace": workspace}

    def frames():
        return [numbers_in(sample["images"]["eye"]) for sample in ReplayDataset(workspace)]

    whole = frames()
    with pytest.raises(InputError, match="not retired"):
        workflows.episodes(purge=True, **chosen)
    with pytest.raises(InputError, match="step of its own"):
        workflows.episodes(purge=True, set_retired=True, **chosen)
    workflows.episodes(set_retired=True, **chosen)
    assert frames() == [0, 1, 2, 3, 20, 21, 22, 23] and middle.path.exists()
    workflows.episodes(set_retired=False, **chosen)
    assert frames() == whole == [0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23]

    workflows.episodes(set_retired=True, **chosen)
    purged = workflows.episodes(purge=True, workspace=workspace)
    assert [row.id for row in purged.episodes] == [
        middle.id
    ] and purged.freed_bytes > 4 * 224**2 * 3
    assert middle.id not in EpisodeStore(workspace).ids() and not [
        *workspace.glob(f"cache/{middle.id}*")
    ]
    assert frames() == [0, 1, 2, 3, 20, 21, 22, 23]


def test_an_interrupted_purge_is_not_taken_for_a_loss(three, tmp_path, monkeypatch):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    middle = stored(workspace)[1]
    workflows.episodes(episode=middle.id, set_retired=True, workspace=workspace)

    def interrupted(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", interrupted)
        workflows.episodes(purge=True, workspace=workspace)
    assert workflows.check(workspace=workspace).problems == []
    assert EpisodeStore(workspace).purged_ids() == {middle.id}


def test_a_deleted_episode_and_a_deleted_current_version_are_reported_once(workspace):
    used = workflows.versions(workspace=workspace).current
    victim = next(e for e in stored(workspace) if e.is_usable_demo and not e.origin.held_out)
    shutil.rmtree(victim.path)
    [problem] = workflows.check(workspace=workspace).problems
    assert problem.name == victim.id and f"Trained on it: {used}" in problem.problem
    shutil.rmtree(workspace / "versions" / used)
    assert [problem.name for problem in workflows.check(workspace=workspace).problems] == [used]
    assert workflows.check(workspace=workspace).problems == []


def test_the_loss_of_most_episodes_is_reported_though_others_have_listed_them_since(workspace):
    _, *victims = stored(workspace)
    for victim in victims:
        shutil.rmtree(victim.path)
    assert len(victims) > 12 and len(stored(workspace)) == 1
    assert len(workflows.check(workspace=workspace).problems) == len(victims)


@pytest.mark.parametrize("file", ["current.json", "v1/weights.safetensors"])
def test_learn_does_not_start_anew_unasked_when_the_current_version_is_lost(workspace, file):
    flip_bit(workspace / "versions" / file)
    workflows.check(workspace=workspace)
    with pytest.raises(InputError, match="No version is current, though"):
        workflows.learn("green_to_purple", steps=1, workspace=workspace)


def test_the_status_is_2_for_as_long_as_damage_remains(three, tmp_path):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    flip_bit(stored(workspace)[0].path / "steps/time/c.0")
    cli_json("check", "repair=false", f"workspace={workspace}", status=2)
    assert workflows.check(workspace=workspace).status == 0


@pytest.mark.parametrize("bit", range(4))
@pytest.mark.parametrize(
    "pattern",
    [
        "labels/*.json",
        "versions/v1/version.json",
        "versions/v1/gate.json",
        "versions/current.json",
        "episodes/zarr.json",
        "episodes/*/zarr.json",
    ],
)
def test_a_flipped_format_version_is_reported_and_the_check_goes_on(three, tmp_path, pattern, bit):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    first, *_, last = sorted(stored(workspace), key=lambda episode: episode.id)
    workflows.episodes(episode=first.id, set_success=False, workspace=workspace)
    VersionStore(workspace).set_gate_record(promote_new(workspace), {"verdict": "pass"})
    flip_bit(last.path / "steps/time/c.0")
    (workspace / "cache").mkdir(exist_ok=True)
    (workspace / "cache/checked.last").write_bytes(b"rotten")
    data = bytearray((path := min(workspace.glob(pattern))).read_bytes())
    at = data.index(b'"format_version": ') + 18
    data[at] = digit = data[at] ^ 1 << bit
    path.write_bytes(data)

    result = workflows.check(workspace=workspace)
    flipped, *more = (p for p in result.problems if p.name not in (last.id, "cache/checked.last"))
    assert len(result.problems) == 3 + len(more)
    if chr(digit) in "3569":  # A newer release may have written it, so it is left as it is.
        assert str(path) in flipped.problem and path.read_bytes() == data
        assert result.status == workflows.check(workspace=workspace).status == 2
        assert not more
    elif path.name == "current.json":
        assert result.status == 2 and ["No version is current" in p.problem for p in more] == [True]
    else:
        assert not more
        assert result.status == 0 and workflows.check(workspace=workspace).problems == []


def test_a_repair_that_fails_is_reported_and_the_check_goes_on(three, tmp_path):
    workspace = shutil.copytree(three, tmp_path / "workspace")
    for episode in stored(workspace)[:2]:
        flip_bit(episode.path / "steps/time/c.0")
    (workspace / "damaged").write_text("in the way")
    result = workflows.check(workspace=workspace)
    assert result.status == 2 and [p.repair for p in result.problems] == [None, None]
