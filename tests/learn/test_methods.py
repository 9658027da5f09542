"""Each continual-learning method's defining property."""

import re
from collections import Counter
from importlib import import_module, reload
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lamp
import lerobot_support
from robot_cl import config, workflows
from robot_cl.core import InputError, Request
from robot_cl.learn import loop, trainer
from robot_cl.learn.data.pool import Pool
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.loading import load_network, policy_maker
from robot_cl.learn.methods import samplers
from robot_cl.learn.methods.buffers import Reservoir, TaskBalanced, WholeEpisodes
from robot_cl.learn.methods.far import MostForgotten
from robot_cl.learn.methods.history import Past
from robot_cl.learn.methods.mir import MostInterfered
from robot_cl.learn.methods.optimizers import Descent
from robot_cl.learn.methods.perpr import HardestEpisodes
from robot_cl.learn.methods.wmar import RecentAndLongTerm
from robot_cl.learn.methods.zscl import Averaging
from robot_cl.learn.weights import unpacked
from robot_cl.workspace.versions import VersionStore
from support import make_spec, make_steps, store_episode, stored

pytestmark = pytest.mark.slow

TINY = ["policy.image_size=16", "policy.width=32", "policy.channels=8", "policy.keypoints=4"]
TINY += ["policy.horizon_s=0.8"]  # The episodes are too short to teach a longer chunk.
KEEPERS = [TaskBalanced, Reservoir, RecentAndLongTerm, WholeEpisodes]


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    workspace, spec = tmp_path_factory.mktemp("episodes"), make_spec()
    sizes = (1, 3, 8, 9, 20, 30, 600, 200)
    return [Selection(store_episode(workspace, spec, make_steps(spec, n))) for n in sizes]


@pytest.fixture
def lamps(tmp_path):
    """Two tasks with the same starts, whose goals are on either side."""
    for task, goal in (("right", 0.4), ("left", -0.4)):
        for start in np.linspace(-0.8, 0.8, 8):
            lamp.store(tmp_path, lamp.slide(start, goal), task)
    return tmp_path


def learn(workspace, task, method, *overrides, steps=80, **keys):
    """Continues from the newest version."""
    store = VersionStore(workspace)
    keys.setdefault("parent", store.versions()[-1].name if store.names() else None)
    overrides = [*TINY, "train.batch_size=32", "method.update.learning_rate=0.02", *overrides]
    keys |= {"workspace": workspace, "overrides": overrides, "gate": False, "workers": 1}
    return store.get(workflows.learn(task, method=method, steps=steps, **keys).version)


def plans(workspace, version, instruction):
    """What the version would do from a few places, as it runs."""
    policy = policy_maker(VersionStore(workspace), version)()
    robot, requests = lamp.Lamp(SimpleNamespace(now=lambda: 0.0)), []
    for place in np.linspace(-0.15, 0.15, 5):
        robot.joints = np.array([place, 0])
        requests.append(Request(robot.observe(), instruction, str(place), "episode", 0))
    return np.array([chunk.actions[:, 0] for chunk in policy.infer(requests)])


def frames(kept):
    return [(each.episode.id, step) for each in kept for step in each.steps()]


@settings(max_examples=40)
@given(
    keeper=st.sampled_from(KEEPERS),
    tasks=st.lists(st.sampled_from("abc"), min_size=5, max_size=5),
    size=st.builds(dict, budget=st.integers(0, 39)) | st.builds(dict, share=st.floats(0, 0.4)),
    history=st.integers(1, 2),
)
def test_a_buffer_is_bounded_and_a_dropped_frame_never_comes_back(
    episodes, keeper, tasks, size, history
):
    earlier = {}
    for task, episode in zip([*tasks, "last"], episodes, strict=False):
        earlier.setdefault(task, []).append(episode)
    past = Past([*earlier], history)
    before, after = (
        frames(keeper(**size).keep(dict(some), past))
        for some in ([*earlier.items()][:-1], earlier.items())
    )
    most = size.get("budget", size.get("share", 0) * 71)
    assert len(after) <= most and (history == 1 or len(after) <= most / 2 + 12)
    if "budget" in size and history == 1:
        assert len(after) >= most - 1
    assert {frame for frame in after if frame[0] != episodes[5].episode.id} <= {*before}


def test_a_reservoir_follows_the_tasks_sizes_and_a_balanced_buffer_does_not(episodes):
    earlier, past = {"long": [episodes[6]], "short": [episodes[7]]}, Past(["long", "short"])
    long, short = map(len, Reservoir(200).keep(earlier, past))
    assert long + short == 200 and 125 < long < 175
    assert [*map(len, TaskBalanced(200).keep(earlier, past))] == [100, 100]
    assert [*map(len, TaskBalanced(200).keep(earlier, Past(history=2)))] == [50, 50]


def test_wmar_keeps_the_newest_frames_and_stretches_of_all_time(episodes):
    earlier = {"new": [episodes[7]], "old": [episodes[6]]}
    newest, old, *_ = RecentAndLongTerm(160).keep(earlier, Past(["old", "new"]))
    assert newest.episode == episodes[7].episode and [*newest.steps()] == [*range(120, 200)]
    assert old.episode == episodes[6].episode and {*Counter(old.steps() // 8).values()} == {8}


def test_perpr_keeps_the_episode_that_is_hardest_to_imitate_and_esr_whole_ones(lamps):
    odd = lamp.store(lamps, np.tile([0.2, -0.3], 8))
    version = learn(lamps, "right", "perpr")
    whole = {"right": [Selection(e) for e in stored(lamps) if e.labels.task == "right"]}
    past = Past(["right"], 1, lambda task: load_network(VersionStore(lamps), version), lamps)
    assert frames(HardestEpisodes(16).keep(whole, past)) == frames([Selection(odd)])
    assert [*map(len, WholeEpisodes(40).keep(whole, past))] == [16, 16, 8]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (samplers.ExperienceReplay(), [0.25, 0.25, 0.5]),
        (samplers.ExperienceReplay(None), [1 / 3] * 3),
        (samplers.Uniform(), [0.1, 0.4, 0.5]),
        (samplers.Fading(), [0.01, 0.49, 0.5]),
    ],
)
def test_samplers_share_a_batch_out(sampler, expected):
    starts = np.array([0, 200, 1000, 1100])
    pools = {task: Pool(starts, np.array([n])) for n, task in enumerate(["old", "large", "new"])}
    training = trainer.Training(None, "new", pools, None, None, None, Past(["old", "large"]))
    drawn = [sampler.draw(training, 2, np.random.default_rng(n)) for n in range(2000)]
    assert np.histogram(drawn, starts)[0] / 4000 == pytest.approx(expected, abs=0.02)


def replayed_once(monkeypatch, kind, judge):
    """Returns a list that gets what `judge` makes of the sampler's 20th choice."""
    found, replay, calls = [], kind.replay, iter(range(1000))

    def spying(self, training, new, count, rng):
        before = [weight.detach().clone() for weight in training.weights().values()]
        rows = replay(self, training, new, count, rng)
        assert all(map(torch.equal, before, training.weights().values()))
        if next(calls) == 20:
            found.append(judge(training, new, np.isin(training.memory, rows)))
        return rows

    monkeypatch.setattr(kind, "replay", spying)
    return found


def test_mir_replays_the_frames_whose_gradients_oppose_the_new_ones(lamps, monkeypatch):
    def judge(training, new, chosen):
        def flat(rows):
            return torch.cat([each.flatten() for each in training.gradient(rows, 0).values()])

        along = flat(new)
        harm = np.array([-float(flat(row[None]) @ along) for row in training.memory])
        return np.mean(harm[chosen] >= np.quantile(harm, 0.75))

    found = replayed_once(monkeypatch, MostInterfered, judge)
    learn(lamps, "right", "mir", steps=40, policy="small")  # Its losses have no noise.
    learn(
        lamps, "left", "mir", "method.sampler.candidates=99", "method.sampler.reach=1e-5", steps=21
    )
    assert found[0] > 0.9


def test_far_replays_the_frames_whose_loss_has_risen_most(lamps, monkeypatch):
    def judge(training, new, chosen):
        batch, then = training.batch(training.memory), load_network(VersionStore(lamps), first)
        rise = (training.policy.loss(batch) - then.loss(batch)).detach().numpy().clip(0)
        return rise[chosen].min() - rise[~chosen].max()

    found = replayed_once(monkeypatch, MostForgotten, judge)
    first = learn(lamps, "right", "far", policy="small")  # Its losses have no noise.
    learn(lamps, "left", "far", "method.sampler.candidates=99", steps=21)
    assert found[0] > -1e-6


GENTLY = ["method.update.learning_rate=0.005", "method.update.optimizer=adamw"]


@pytest.mark.parametrize(
    ("policy", "method", "term", "more"),
    [
        ("small", "derpp", "dark.weight=2", ["method.losses.imitation.earlier=0"]),
        ("flow", "derpp", "dark.weight=2", ["method.losses.imitation.earlier=0"]),
        ("small", "ewc", "ewc.weight=10000", GENTLY),
        ("flow", "ewc", "ewc.weight=1000000", GENTLY),
    ],
)
def test_a_term_alone_holds_the_old_behaviour(lamps, policy, method, term, more):
    first = learn(lamps, "right", method, policy=policy)
    drift = []
    for word in (term, re.sub("=.*", "=0", term)):
        second = learn(lamps, "left", method, f"method.losses.{word}", *more, parent="v1")
        moved = plans(lamps, second, "slide right") - plans(lamps, first, "slide right")
        drift.append(np.abs(moved).mean())
    assert drift[0] < drift[1] / 2


def test_ewc_carries_importance_from_task_to_task(lamps):
    first, second = (
        unpacked(VersionStore(lamps).weights(learn(lamps, task, "ewc", steps=5).name), "")[1]
        for task in ("right", "left")
    )
    [before], [after] = first.values(), second.values()
    assert all((after[name] >= 0.9 * before[name] - 1e-9).all() for name in before)


# The others learn from the robot's own rollouts, and the tests of practice run them.
@pytest.mark.parametrize("method", sorted(config.options("method") - {"oer", "residual"}))
def test_the_default_policy_learns_two_tasks_with_every_method(lamps, method):
    first, second = (learn(lamps, task, method, steps=12) for task in ("right", "left"))
    assert (second.policy, list(second.tasks)) == ("flow", ["right", "left"])
    before, after = (plans(lamps, version, "slide left") for version in (first, second))
    assert np.isfinite(after).all() and not np.allclose(after, before)


def test_a_residual_runs_on_a_version_whose_method_carried_state(lamps):
    parent = learn(lamps, "right", "ewc", "method.losses.ewc.batches=1", steps=5)
    corrected = learn(lamps, "right", "residual")
    assert corrected.residual and np.isfinite(plans(lamps, corrected, "slide right")).all()
    assert np.array_equal(plans(lamps, corrected, "other"), plans(lamps, parent, "other"))


def test_weight_averaging_ends_on_the_mean_of_the_training():
    def course(rule):
        layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(layer.weight)
        optimizer, seen = rule.start(layer), [0.0]
        for step in range(25):
            layer.weight.grad = torch.ones(1, 1)
            rule.apply(optimizer, step, 25)
            seen.append(layer.weight.item())
        return np.array(seen)

    plain, averaged = course(Descent("adamw", 0.1)), course(Averaging("adamw", 0.1, every=10))
    assert averaged[:-1] == pytest.approx(plain[:-1])
    assert averaged[-1] == pytest.approx(plain[[0, 10, 20, 25]].mean())


@pytest.mark.parametrize("method", ["packnet", "conpet", "tame"])
def test_a_structure_learns_a_task_and_leaves_the_old_one_as_it_was(lamps, method):
    first, second = (learn(lamps, task, method, steps=240) for task in ("right", "left"))
    right = plans(lamps, first, "slide right")
    assert second.experts == 2 and np.array_equal(plans(lamps, second, "slide right"), right)
    assert right[:, -1].mean() > 0.15 and plans(lamps, second, "slide left")[:, -1].mean() < -0.15
    with pytest.raises(InputError, match="chooses between experts"):
        workflows.export(format="onnx", to=lamps / "out", version=second.name, workspace=lamps)
    with pytest.raises(InputError, match=f"Go on with `learn method={method}`"):
        learn(lamps, "left", "derpp")
    assert not workflows.check(workspace=lamps).problems


def test_packnet_gives_each_task_a_quarter_of_what_is_free(lamps):
    for task in ("right", "left"):
        version = learn(lamps, task, "packnet", steps=4)
    weights, carried = unpacked(VersionStore(lamps).weights(version.name), "")
    owners = carried["experts"]["owners"]["head.weight"]
    shares = [float((owners == task).float().mean()) for task in (0, 1)]
    assert shares == pytest.approx([0.25, 0.1875], abs=0.002)
    assert not weights["head.weight"][owners > 1].any()


def test_tame_finds_the_switches_in_a_stream_with_one_label(tmp_path):
    """The lamp goes right when the other joint is still, and left when that is up."""
    rng = np.random.default_rng(0)
    for kind in [0] * 40 + [1] * 30 + [0] * 10:
        start = rng.uniform(-0.1, 0.1)
        lamp.store(
            tmp_path, lamp.slide(start + 0.6, 0.9) if kind else lamp.slide(start - 0.3, -0.9)
        )
    (tmp_path / "tasks").mkdir()
    version = learn(
        tmp_path, "right", "tame", "method.structure.scouting=4", "method.structure.window=15"
    )
    assigned = unpacked(VersionStore(tmp_path).weights(version.name), "")[1]["experts"]["assigned"]
    learned = [episode for episode in stored(tmp_path) if episode.for_training]
    assert [assigned[e.id] for e in learned] == [int(40 <= e.origin.number < 70) for e in learned]


@pytest.mark.parametrize("method", ["packnet", "tame", "zscl_replay", "mir", "replay"])
def test_an_interrupted_method_resumes_to_the_same_weights(lamps, monkeypatch, method):
    words = ["train.checkpoint_s=0", *["method.update.every=3"] * (method == "zscl_replay")]
    words += ["method.keeper.share=0.2"] * (method == "replay")
    learn(lamps, "right", method, steps=30)
    step = loop.Loop.step

    def dying(self, number):
        if number == 7:
            raise KeyboardInterrupt
        return step(self, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "step", dying)
        learn(lamps, "left", method, *words, steps=10)
    assert [*lamps.glob("training/*.safetensors")]
    learn(lamps, "left", method, *words, steps=10)
    learn(lamps, "left", method, *words, steps=10, parent="v1", name="unbroken")
    assert VersionStore(lamps).weights("v2") == VersionStore(lamps).weights("unbroken")


class Wrong:
    def __init__(self, **keys):
        pass

    def keep(self, earlier, past):
        return earlier

    def draw(self, training, count, rng):
        return np.zeros(count + 1, int)

    def __call__(self, training, draw):
        return torch.zeros(2, 2)


def test_the_default_distils_only_where_frames_are_dropped(lamps):
    learn(lamps, "right", "replay", steps=1)
    whole, bounded = (
        learn(lamps, "left", "replay", steps=1, parent="v1", memory=n) for n in (None, 9)
    )
    assert not whole.config["distilled"] and bounded.config["memory_frames"] == 9
    assert bounded.config["distilled"] == {"right (distilled)": "v1"}


def test_consistency_holds_the_old_behaviour_and_only_where_frames_are_dropped(lamps):
    first, term = learn(lamps, "right", "replay"), "method.losses.consistency.weight"
    alone = ["method.losses.imitation.earlier=0", "method.distil=0"]

    def drift(weight, **keys):
        second = learn(lamps, "left", "replay", f"{term}={weight}", *alone, parent="v1", **keys)
        moved = plans(lamps, second, "slide right") - plans(lamps, first, "slide right")
        return np.abs(moved).mean()

    assert drift(0.5, memory=20) < drift(0, memory=20) / 4
    assert drift(0.5, steps=5) == drift(0, steps=5)


@pytest.mark.parametrize(
    ("method", "override", "message"),
    [
        ("balanced", "corrections.base=1", "a number from 1.01"),
        ("balanced", "experience.hindsight=3", "true or false"),
        ("reservoir", "keeper.share=2", "a number from 0 to 1"),
        ("wmar", "keeper.share=2", "a number from 0 to 1"),
        ("far", "sampler.candidates=0", "a number from 1"),
        ("zscl", "update.clip=0", "a number from"),
        ("ewc", "losses.ewc.batches=0.5", "a whole number"),
        ("conpet", "structure.rank=0", "a whole number"),
    ],
)
def test_a_bad_setting_of_a_part_is_named(method, override, message):
    with pytest.raises(InputError, match=f"method.{override.split('=')[0]} must be {message}"):
        config.compose([f"method.{override}"], method=method)["method"]()


def test_what_a_method_cannot_do_is_refused(lamps):
    learn(lamps, "right", "replay", steps=1)
    with pytest.raises(InputError, match="from the first task"):
        learn(lamps, "left", "packnet")
    with pytest.raises(InputError, match="Raise memory="):
        learn(lamps, "left", "conpet", memory=0)
    with pytest.raises(InputError, match="tune=lora"):
        learn(lamps, "left", "ewc", tune="lora")
    with pytest.raises(InputError, match=r"method.losses.mine needs a `_target_`"):
        learn(lamps, "left", "replay", "+method.losses.mine.weight=1")
    for part in ("keeper", "sampler", "losses.imitation"):
        with pytest.raises(InputError, match=f"method.{part} must return"):
            learn(lamps, "left", "replay", f"method.{part}._target_=test_methods.Wrong")


def test_the_method_in_the_docs_works_from_outside_the_tree(lamps, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/methods.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page, re.DOTALL):
        (lamps / name).write_text(text)
    monkeypatch.syspath_prepend(lamps)
    first = learn(lamps, "right", "replay")
    own, plain = (
        plans(lamps, learn(lamps, "left", method, memory=0, parent="v1", steps=30), "slide right")
        for method in (str(lamps / "anchored.yaml"), "balanced")
    )
    before = plans(lamps, first, "slide right")
    assert np.abs(own - before).mean() < np.abs(plain - before).mean()
    projected, forgetful = (
        plans(lamps, learn(lamps, "left", method, parent="v1", steps=30), "slide right")
        for method in (str(lamps / "agem.yaml"), "sequential")
    )
    assert np.abs(projected - before).mean() < np.abs(forgetful - before).mean()


MINE = """
import signal
import numpy as np
import torch
from {name}_helper import SCALE

class Counts:
    stop_at = None
    def begin(self, training, carried):
        self.count = int(carried[0]) if carried is not None else 0
    def __call__(self, training, draw):
        self.count += 1
        if self.count == Counts.stop_at:
            signal.raise_signal(signal.SIGINT)
        return torch.zeros(())
    def state_dict(self):
        return self.count
    def load_state_dict(self, state):
        self.count = state
    def carry(self, training):
        return np.array([self.count])

class Steep:
    def __call__(self, training, draw):
        return sum((w - w.detach()).square().sum().sqrt() for w in training.weights().values())

class Nan:
    def __call__(self, training, draw):
        return torch.tensor(float("nan"))

class Detached:
    def __call__(self, training, draw):
        return torch.ones(())

class Broken:
    def __init__(self):
        {{}}["oops"]
"""


@pytest.fixture
def mine(lamps, monkeypatch):
    """A module of the user's own, and a way to learn with one of its loss terms."""
    name = f"mine_{lamps.name}"
    (lamps / f"{name}.py").write_text(MINE.format(name=name))
    (lamps / f"{name}_helper.py").write_text("SCALE = 1")
    monkeypatch.syspath_prepend(lamps)

    def with_term(term, task="right"):
        return learn(
            lamps, task, "balanced", f"+method.losses.mine._target_={name}.{term}", steps=6
        )

    return import_module(name), with_term


def test_a_parts_state_survives_an_interruption_and_passes_to_the_next_task(lamps, mine, caplog):
    module, with_term = mine
    module.Counts.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        with_term("Counts")
    with_term("Counts")
    second = with_term("Counts", "left")
    assert second.name == "v2" and "carries nothing" not in caplog.text
    learn(lamps, "left", "balanced", steps=1)
    module.Counts.stop_at = None
    with_term("Counts")
    assert "carries nothing for mine/Counts" in caplog.text
    assert unpacked(VersionStore(lamps).weights(second.name), "")[1]["mine/Counts"].tolist() == [12]


def test_an_edited_helper_is_never_taken_for_the_old_code(lamps, mine):
    module, _ = mine

    def train():
        VersionStore(lamps).names() or learn(lamps, "right", "balanced", steps=1)
        term = f"+method.losses.mine._target_={module.__name__}.Counts"
        return learn(lamps, "left", "balanced", term, steps=2, parent="v1").name

    assert [train(), train()] == ["v2", "v2"]
    helper = import_module(f"{module.__name__}_helper")
    Path(helper.__file__).write_text("SCALE = 1000")
    with pytest.raises(InputError, match="has changed since it was loaded"):
        train()
    reload(helper)
    assert train() == "v3"


def test_mistakes_in_a_loss_term_are_named(lamps, mine, caplog):
    _, with_term = mine
    for term, words in (
        ("Steep", "The gradient stopped being a number at step 0"),
        ("Nan", r"The loss \(mine\) stopped"),
        ("Broken", r"KeyError: 'oops' \(.*mine_.*line \d+"),
        ("Stepe", "Did you mean: Steep"),
    ):
        with pytest.raises(InputError, match=words):
            with_term(term)
    assert not VersionStore(lamps).names()
    caplog.clear()
    with_term("Detached")
    assert caplog.text.count("method.losses.mine has no gradient") == 1


@pytest.mark.parametrize(
    ("kind", "methods"),
    [
        ("smolvla", ["perpr", "mir", "far", "derpp", "ewc", "zscl", "replay", "conpet"]),
        ("diffusion", ["packnet"]),
        ("act", ["tame"]),
    ],
)
def test_the_methods_train_lerobots_policies(workspace, checkpoint, kind, methods):
    def learned(task, method, **keys):
        words = ["method.losses.ewc.batches=1"] * (method == "ewc")
        words += ["method.losses.consistency.weight=1"] * (method == "replay")
        words += ["method.structure.scouting=0"] * (method == "tame")
        return lerobot_support.learn(workspace, task, *words, method=method, **keys)

    first = learned(lerobot_support.OLD, methods[0], checkpoint=checkpoint(kind))
    store = VersionStore(workspace)
    for method in methods:
        version = learned(lerobot_support.NEW, method, parent=first.name, memory=6)
        assert store.weights(version.name) != store.weights(first.name)
    (workspace / "tasks").mkdir(exist_ok=True)
    brief = "instruction: go\nscene: lift_green\ntime_limit_s: 0.3\ngoal: [lifted: red_cube]"
    (workspace / "tasks/brief.yaml").write_text(brief)
    scores = workflows.eval("brief", version=version.name, episodes=1, workspace=workspace)
    assert version.experts and scores.tasks["brief"].episodes == 1
