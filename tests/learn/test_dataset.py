"""`ReplayDataset`, its sampler and its cache."""

import collections
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import lamp
from robot_cl import workflows
from robot_cl.core import InputError, Signal
from robot_cl.learn.dataset import ReplayDataset, resize
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.files import size_of
from support import (
    flip_bit,
    make_spec,
    make_step,
    make_steps,
    numbers_in,
    store_episode,
    video_spec,
    video_steps,
)

SPEC, VIDEO = make_spec(), video_spec(("a", "b", "c"))


@settings(max_examples=25)
@given(
    episodes=st.lists(
        st.lists(st.sampled_from("tttug"), min_size=1, max_size=12), min_size=1, max_size=3
    ),
    horizon=st.integers(1, 6),
    history=st.integers(1, 4),
)
def test_windows_never_cross_an_end_a_gap_or_an_untaught_step(
    tmp_path_factory, episodes, horizon, history
):
    """Each step is taught, untaught, or taught after a gap in time. Its index is in its values."""
    workspace, seen, taught, index = tmp_path_factory.mktemp("windows"), set(), [], 0
    for kinds in [*episodes, "t"]:
        steps, index = [], index + 1
        for kind in kinds:
            index += 4 if kind == "g" else 1
            steps.append(make_step(SPEC, index, taught=kind != "u"))
            seen.add(index)
            taught += [index] * (kind != "u")
        store_episode(workspace, SPEC, steps)

    def run(start, direction, length, allowed):
        found = [start]
        while len(found) < length and found[-1] + direction in allowed:
            found.append(found[-1] + direction)
        return found + found[-1:] * (length - len(found)), len(found)

    dataset = ReplayDataset(workspace, image_size=None, horizon=horizon, history=history)
    assert len(dataset) == len(taught)
    for index, sample in zip(taught, dataset, strict=True):
        (ahead, real), (behind, remembered) = (
            run(index, 1, horizon, taught),
            run(index, -1, history, seen),
        )
        assert (sample["actions"][:, 0] - 1).tolist() == ahead
        assert sample["valid"].tolist() == [n < real for n in range(horizon)]
        assert (
            sample["joints"][:, 0].tolist()
            == sample["images"]["eye"][:, 0, 0, 0].tolist()
            == behind[::-1]
        )
        assert sample["history_valid"].tolist() == [n < remembered for n in range(history)][::-1]


@pytest.fixture
def filmed(tmp_path):
    for number in range(4):
        store_episode(tmp_path, VIDEO, video_steps(VIDEO, 10, 10 * number))
    return tmp_path


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_it_is_an_ordinary_torch_dataset(filmed, start):
    dataset = ReplayDataset(filmed, where=lambda episode: True, image_size=(48, 64))
    workers = {"num_workers": 2, "multiprocessing_context": start} if start else {}
    numbers = []
    for batch in DataLoader(dataset, batch_size=8, shuffle=True, **workers):
        assert (batch["images"]["c"].shape, batch["images"]["c"].dtype) == (
            (8, 48, 64, 3),
            torch.uint8,
        )
        assert (
            batch["actions"].shape == (8, 16, 2) and list(batch["instruction"]) == ["do task"] * 8
        )
        assert numbers_in(batch["images"]["a"]) == batch["joints"][:, 0].tolist()
        numbers += batch["index"].tolist()
    assert sorted(numbers) == list(range(40))


def test_any_way_of_collating_gives_the_same_batch(filmed):
    def doubling(samples):
        for sample in samples:
            sample["joints"] = 2 * sample["joints"]
        return dataset.collate(samples)

    dataset = ReplayDataset(filmed, image_size=32, history=2)
    quick, usual, doubled = (
        next(iter(DataLoader(dataset, 5, collate_fn=how)))
        for how in (dataset.collate, None, doubling)
    )
    plain = default_collate([dict(dataset[index]) for index in range(5)])
    assert quick.keys() == plain.keys() and doubled["joints"].equal(2 * plain["joints"])
    for key in ("instruction", "task", "episode"):
        assert quick.pop(key) == plain.pop(key) == usual.pop(key)
    torch.testing.assert_close([quick, usual], [plain, plain])
    assert not [kind for kind in default_collate_fn_map if "robot_cl" in str(kind)]


@pytest.mark.parametrize(("frames_that_fit", "files"), [(0, 0), (45, 4), (1000, 12)])
def test_the_cache_keeps_to_its_budget_and_changes_no_pixel(filmed, frames_that_fit, files):
    budget = frames_that_fit * 32 * 32 * 3
    streamed = [sample["images"] for sample in ReplayDataset(filmed, image_size=32, cache_gb=0)]
    dataset = ReplayDataset(filmed, image_size=32, cache_gb=budget / 1e9)
    for expected, sample in zip(streamed, dataset, strict=True):
        assert all(sample["images"][name].equal(expected[name]) for name in "abc")
    assert len([*filmed.glob("cache/2*")]) == files and size_of(filmed / "cache") <= budget + 20


def test_a_damaged_cache_file_is_rebuilt_and_not_learned_from(filmed):
    def pixels():
        samples = ReplayDataset(filmed, image_size=8)
        return [image.tolist() for sample in samples for image in sample["images"].values()]

    sound = pixels()
    flip_bit(next(filmed.glob("cache/2*")), 40)
    assert pixels() == sound


def test_a_warm_cache_decodes_nothing(filmed, monkeypatch):
    ReplayDataset(filmed, image_size=32).prepare()
    real = Episode.readings
    monkeypatch.setattr(
        Episode, "readings", lambda e, name, *rows: real(e, {"joints": name}[name], *rows)
    )
    assert [numbers_in(s["images"]["b"]) for s in ReplayDataset(filmed, image_size=32)] == [
        *range(40)
    ]


def test_a_new_resolution_or_a_lower_budget_makes_room(filmed):
    budget = 125 * 32 * 32 * 3
    first = ReplayDataset(filmed, image_size=32, cache_gb=budget / 1e9)
    first.prepare()
    ReplayDataset(filmed, image_size=24, cache_gb=budget / 1e9).prepare()
    sizes = collections.Counter(path.stat().st_size for path in filmed.glob("cache/2*"))
    assert sizes[10 * 24 * 24 * 3 + 4] == 12 and size_of(filmed / "cache") <= budget
    assert [numbers_in(sample["images"]["a"]) for sample in first] == [*range(40)]
    ReplayDataset(filmed, image_size=24, cache_gb=budget / 4e9).prepare()
    assert 0.7 * budget / 4 < size_of(filmed / "cache") <= budget / 4


def test_a_new_episode_can_be_drawn_at_once(filmed):
    dataset = ReplayDataset(filmed, image_size=32)
    sampler = dataset.sampler()
    store_episode(filmed, VIDEO, video_steps(VIDEO, 5, 100), task="new")
    assert (dataset.refresh(), dataset.refresh(), len(dataset)) == (5, 0, 45)
    assert (
        numbers_in(dataset[40]["images"]["a"]) == 100 and numbers_in(dataset[3]["images"]["a"]) == 3
    )
    assert np.mean(sampler.draw(2000) >= 40) == pytest.approx(0.5, abs=0.05)


def episodes_of(dataset):
    return {sample["episode"] for sample in dataset}


def test_duplicates_count_once_whenever_and_in_whichever_order_they_arrive(tmp_path):
    same = {"positions": lamp.slide(0, 0.8), "simulated": True, "seed": 1}
    copies = sorted((lamp.store(tmp_path / "other", **same) for _ in range(4)), key=lambda e: e.id)

    def pull(*places):
        for place in places:
            shutil.copytree(copies[place].path, EpisodeStore(tmp_path).path / copies[place].id)

    pull(1, 2)
    dataset = ReplayDataset(tmp_path, image_size=None)
    pull(3, 0)  # `learn` would now take the one with the lowest id.
    assert dataset.refresh() == 0 and episodes_of(dataset) == {copies[1].id}
    other = lamp.store(tmp_path, **same | {"positions": lamp.slide(0, 0.7)})
    assert dataset.refresh() == other.steps
    assert len(ReplayDataset(tmp_path, where=lambda episode: True)) == 5 * other.steps


def test_episodes_of_an_earlier_goal_are_left_out_while_the_task_has_another(tmp_path):
    text = "instruction: put it away\nscene: red_to_yellow\ngoal: [inside: [red_cube, {}_zone]]\n"
    file, ids = tmp_path / "tasks/away.yaml", []
    file.parent.mkdir()
    for colour in ("yellow", "purple"):
        file.write_text(text.format(colour))
        keys = {"episodes": 1, "workers": 1, "overrides": ["robot.cameras=[]"]}
        ids.append(workflows.record("away", workspace=tmp_path, **keys).episodes[0].id)
    dataset = ReplayDataset(tmp_path)
    assert dataset.refresh() == 0 and episodes_of(dataset) == {ids[1]}
    file.write_text(text.format("yellow"))
    assert dataset.refresh() and episodes_of(dataset) == {*ids}


def test_a_refresh_reads_only_new_episodes_and_those_with_their_seeds(tmp_path, monkeypatch):
    for seed in (1, 1, 2):
        lamp.store(tmp_path, lamp.slide(0, 0.8), simulated=True, seed=seed)
    dataset, read, real = ReplayDataset(tmp_path), set(), Episode.read
    new = lamp.store(tmp_path, lamp.slide(0, 0.8), simulated=True, seed=3)
    monkeypatch.setattr(Episode, "read", lambda e, array: read.add(e.id) or real(e, array))
    assert (dataset.refresh(), dataset.refresh(), read) == (new.steps, 0, {new.id})


def test_a_loader_process_leaves_out_the_glitches_of_a_refresh_too(tmp_path):
    lamp.store(tmp_path, lamp.slide(0, 0.8))
    dataset = ReplayDataset(tmp_path, image_size=None, horizon=2)
    copy = pickle.loads(pickle.dumps(dataset))
    lamp.store(tmp_path, np.insert(lamp.slide(0, 0.8), 8, 65535))
    dataset.refresh()
    for index in range(len(dataset)):
        assert copy[index]["actions"].equal(dataset[index]["actions"])


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("lopsided")
    store_episode(workspace, SPEC, make_steps(SPEC, 10), task="small")
    for count in (300, 700):
        store_episode(workspace, SPEC, make_steps(SPEC, count), task="large")
    return ReplayDataset(workspace, image_size=None)


@pytest.mark.parametrize(
    ("weights", "share"), [(None, 0.5), ({"small": 1, "large": 4}, 0.2), ({"large": 1}, 0)]
)
def test_sets_of_10_and_1000_frames_mix_by_weight(lopsided, weights, share):
    drawn = np.array(list(lopsided.sampler(weights, count=20_000)))
    assert len(drawn) == 20_000 and np.mean(drawn < 10) == pytest.approx(share, abs=0.015)
    assert np.mean(drawn[drawn >= 10] < 310) == pytest.approx(0.3, abs=0.02)
    assert len(set(drawn[drawn >= 10])) > 990


@settings(max_examples=15)
@given(
    priorities=st.dictionaries(
        st.integers(1, 1009), st.sampled_from([0, 0.5, 30, 2000]), max_size=6
    )
)
def test_draws_follow_priorities(lopsided, priorities):
    sampler, expected = lopsided.sampler(), np.ones(1010)
    sampler.set_priorities(list(priorities), list(priorities.values()))
    expected[list(priorities)] = list(priorities.values())
    for source in (expected[:10], expected[10:]):
        source /= 2 * source.sum()
    assert sampler.probabilities(range(1010)) == pytest.approx(expected)
    shares = np.bincount(sampler.draw(10_000), minlength=1010) / 10_000
    assert shares == pytest.approx(expected, abs=0.02) and not shares[expected == 0].any()


def test_mistakes_are_named(lopsided, tmp_path):
    with pytest.raises(InputError, match="Did you mean: small"):
        lopsided.sampler({"smal": 1})
    with pytest.raises(InputError, match="finite"):
        lopsided.sampler().set_priorities([1], [float("nan")])
    with pytest.raises(InputError, match="no chosen episode"):
        ReplayDataset(tmp_path)
    with pytest.raises(IndexError):
        lopsided[1010]


def test_executed_actions_and_signals_can_be_drawn(tmp_path):
    spec = replace(SPEC, signals=(Signal("force", (2,)),))
    steps = [make_step(spec, index, taught=False) for index in range(3)]
    steps = [
        replace(s, observation=replace(s.observation, signals={"force": -s.executed}))
        for s in steps
    ]
    store_episode(tmp_path, spec, steps)
    sample = ReplayDataset(tmp_path, actions="executed", signals=["force"], cameras=[], horizon=2)[
        1
    ]
    assert sample["actions"][:, 0].tolist() == [1.5, 2.5] and sample["images"] == {}
    assert sample["signals"]["force"].tolist() == [-1.5, -1.6]


def test_memory_does_not_grow_with_the_data(tmp_path):
    """Compares what a process holds after drawing every sample of 30 MB, and of 300 MB."""
    spec = video_spec()
    for _ in range(10):
        store_episode(tmp_path, spec, video_steps(spec, 200))
    program = (
        "import ctypes, sys, psutil; from robot_cl.learn.dataset import ReplayDataset\n"
        "dataset = ReplayDataset(sys.argv[1])\n"
        "for index in range(len(dataset)):\n"
        "    dataset[index]\n"
        "    if index in (199, 1999):\n"
        "        ctypes.CDLL(None).malloc_trim(0)  # glibc keeps up to 40 MB of what was freed.\n"
        "        print(psutil.Process().memory_info().rss)"
    )
    few, many = map(int, subprocess.check_output([sys.executable, "-c", program, tmp_path]).split())
    assert many - few < 27e6


def test_decoding_at_half_size_gives_the_pixels_of_resizing_the_whole_frame(tmp_path):
    spec = video_spec(("a",))
    steps, (height, width, _) = video_steps(spec, 2), spec.sensor_shapes["a"]
    for step in steps:  # Every hue, short of the saturation at which conversion clips.
        hues = np.random.default_rng(0).integers(30, 226, (height // 8, width // 8, 3), np.uint8)
        step.observation.images["a"][:] = hues.repeat(8, axis=0).repeat(8, axis=1)
    episode = store_episode(tmp_path, spec, steps)
    expected = np.empty((height // 3, width // 3, 3), np.uint8)
    resize(episode.seen("a")[1], expected)
    assert next(episode.readings("a", halve=True)).shape == (2, height // 2, width // 2, 3)
    for cache_gb in (0, 1):
        dataset = ReplayDataset(tmp_path, image_size=expected.shape[:2], cache_gb=cache_gb)
        error = dataset[1]["images"]["a"].numpy().astype(int) - expected
        assert np.abs(error).max() <= 3 and np.abs(error).mean() < 1.5


def test_running_loader_processes_follow_a_refresh(tmp_path):
    store_episode(tmp_path, SPEC, make_steps(SPEC, 5))
    failed = store_episode(tmp_path, SPEC, make_steps(SPEC, 6))
    EpisodeStore(tmp_path).relabel(failed, success=False)
    dataset, drawn = ReplayDataset(tmp_path, image_size=None), set()
    sampler = dataset.sampler(count=400)
    for number, batch in enumerate(DataLoader(dataset, 8, sampler=sampler, num_workers=2)):
        if number == 1:
            store_episode(tmp_path, SPEC, make_steps(SPEC, 7))
            EpisodeStore(tmp_path).relabel(failed, success=True)
            assert dataset.refresh() == 13
        drawn |= {*zip(batch["index"].tolist(), batch["episode"], strict=True)}
    assert drawn == {(index, dataset[index]["episode"]) for index in range(18)}
