from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl.learn.data.drift import measure_drift
from robot_cl.learn.data.samples import Chunker
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import ReplayView
from robot_cl.learn.methods.buffers import TaskBalanced, select
from robot_cl.learn.methods.history import Past
from robot_cl_policies import SmallPolicy
from support import make_spec, make_step, store_episode

SPEC = make_spec()


def whole_batch(episodes):
    policy = SmallPolicy(SPEC, horizon_s=0.3)
    view = ReplayView(episodes[0].folder.parent, SPEC, policy.resize, policy.horizon)
    view.add(select(episodes, "task", TaskBalanced(), Past()))
    return view.batch(np.arange(len(view)), torch.device("cpu"))


def test_chunks_stop_at_an_episodes_end_and_at_untaught_steps(tmp_path):
    gappy = [make_step(SPEC, index, taught=index != 2) for index in range(5)]
    short = [make_step(SPEC, 50)]
    batch = whole_batch(
        [store_episode(tmp_path, SPEC, s, number=n) for n, s in enumerate((gappy, short))]
    )
    assert (
        batch.joints[:, 0].tolist() == batch.images["eye"][:, 0, 0, 0].tolist() == [0, 1, 3, 4, 50]
    )
    assert batch.targets[..., 0].tolist() == [[1, 2, 2], [2, 2, 2], [4, 5, 5], [5, 5, 5], [51] * 3]
    assert batch.valid.sum(dim=1).tolist() == [2, 1, 2, 1, 1]


def test_recordings_are_brought_into_the_policys_joint_order(tmp_path):
    swapped = make_spec("ba")
    batch = whole_batch([store_episode(tmp_path, swapped, [make_step(swapped, 0)])])
    assert batch.joints[0].tolist() == pytest.approx([0.1, 0])
    assert batch.targets[0, 0].tolist() == pytest.approx([1.1, 1])


def test_a_recording_that_does_not_fit_is_named(tmp_path):
    spec = make_spec(unit="deg")
    episode = store_episode(tmp_path, spec, [make_step(spec, 0)])
    with pytest.raises(InputError, match=f"(?s){episode.id}.*is deg"):
        whole_batch([episode])


@pytest.mark.parametrize(
    ("rate_hz", "first", "last_but_one", "past"),
    [(25, [1, 3.5, 6], [7, 8, 8], 5), (5, [1, 1.5, 2], [7, 7.5, 8], 7)],
)
def test_another_rate_is_resampled(tmp_path, rate_hz, first, last_but_one, past):
    spec = make_spec(rate_hz=rate_hz)
    episode = store_episode(tmp_path, spec, [make_step(spec, index) for index in range(8)])
    [records] = Chunker(SPEC, horizon=3, history=2).cut(Selection(episode))
    assert records["actions"][[0, -2], :, 0].tolist() == [first, last_but_one]
    assert records["ahead"][-2] == (1 if rate_hz > SPEC.rate_hz else 3)
    assert records["steps"][-1].tolist() == [past, 7]

    relative = replace(SPEC, action=replace(SPEC.action, mode="relative"))
    with pytest.raises(InputError, match=f"{rate_hz} Hz.*relative"):
        Chunker(relative, 3, 1).columns(episode)


@given(sizes=st.lists(st.integers(0, 60), min_size=1, max_size=6), budget=st.integers(0, 200))
def test_a_memory_is_full_fair_and_within_its_budget(sizes, budget):
    sizes = {f"task{index}": size for index, size in enumerate(sizes)}
    kept = TaskBalanced(budget).quotas(sizes)
    assert sum(kept.values()) == min(budget, sum(sizes.values()))
    assert all(kept[t] == sizes[t] or kept[t] >= max(kept.values()) - 1 for t in sizes)


def test_drift_flags_a_frozen_joint_and_a_shifted_one():
    joints = np.random.default_rng(0).normal([0, 0, 6], [1, 0, 1], (500, 3))
    fine, frozen, shifted = measure_drift("abc", joints, {"mean": [0, 0, 0], "std": [1, 1, 1]})
    assert fine.warning is None
    assert "b never moves" in frozen.warning
    assert "c is far outside" in shifted.warning and shifted.shift == pytest.approx(6, abs=0.2)
