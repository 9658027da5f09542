"""What is learned from corrections, and how the gate replays them."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch

from robot_cl import workflows
from robot_cl.core import Actor, Hold, Query, Review
from robot_cl.gate.regression import replay_cases
from robot_cl.gate.sprt import Gate
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import ReplayView, task_of
from robot_cl.learn.methods.buffers import TaskBalanced, select
from robot_cl.learn.methods.corrections import Corrections
from robot_cl.learn.methods.history import Past
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.workspace.workspace import Workspace
from support import FunctionPolicy, make_spec, make_step, make_steps, store_episode

SPEC = make_spec()
TASKS = {"task": "do task", "other": "do other"}


def corrected(workspace, who, success=True, reviews=None, still=(), **origin):
    """`who` has a letter a step: p policy, a accepted, t teacher, h held."""
    store = EpisodeStore(workspace)
    writer = store.writer(SPEC, Labels("task", "do task"), Origin("correction", "task", **origin))
    for index, letter in enumerate(who):
        step = make_step(SPEC, index, taught=letter in "ta")
        if index in still:
            step = replace(step, target=make_step(SPEC, still[0] - 1).target)
        if index - 1 in still:  # The arm stays where it is told to.
            joints = make_step(SPEC, still[0]).observation.joints
            step = replace(step, observation=replace(step.observation, joints=joints))
        if letter == "h":
            step = replace(step, actor=Actor.HOLD, executed=None, hold=Hold.WAITING_FOR_TEACHER)
        elif letter != "t":
            step = replace(step, actor=Actor.POLICY)
        writer.append(replace(step, review=(reviews or {}).get(index)))
    writer.finish(success)
    writer.wait()
    return store.get(writer.id)


def kinds(episode, **settings):
    corrections = Corrections(**{"lead_s": 0.2, "autonomous": 0} | settings)
    selections = corrections.selections(episode, TASKS)
    return {each.kind: each.steps().tolist() for each in selections if len(each)}


def test_one_episode_tells_who_acted_when(tmp_path):
    review = Review(-3.0, 0.7, Query.RANDOM, -1, "other", [[1.0, 2.0]])
    episode = corrected(tmp_path, "pphtthtppt", reviews={3: review})
    assert episode.interventions() == [range(3, 7), range(9, 10)]
    assert episode.reviews() == {3: review}
    assert workflows.check(workspace=tmp_path).problems == []


def test_the_steps_that_led_to_an_intervention_are_set_apart(tmp_path):
    episode = corrected(tmp_path, "paapahttpp")
    assert kinds(episode) == {"accepted": [1, 2], "lead": [4], "correction": [6, 7]}
    assert kinds(episode, autonomous=0.5) == {
        "autonomous": [0, 8, 9],
        "accepted": [1, 2],
        "lead": [3, 4],
        "correction": [6, 7],
    }


def test_a_failure_spoils_only_what_ended_in_it(tmp_path):
    assert kinds(corrected(tmp_path, "pttpp", False), autonomous=1) == {"correction": [1, 2]}
    assert kinds(corrected(tmp_path, "pttphh", False)) == {"correction": [1, 2]}
    assert kinds(corrected(tmp_path, "pttptth", False)) == {"correction": [1, 2]}


def test_a_persons_thinking_is_not_imitated(tmp_path):
    episode = corrected(tmp_path, "ptttttt", still=(2, 3, 4), led=True)
    assert kinds(episode) == {"correction": [1, 5, 6]}


def test_a_relabelled_plan_becomes_a_sample_of_the_other_task(tmp_path):
    review = Review(0.0, 0.5, Query.UNSURE, -1, "other", [[7.0, 7.0], [8.0, 8.0]])
    episode = corrected(tmp_path, "pptttt", reviews={2: review})
    view = ReplayView(tmp_path, SPEC, lambda camera, images: images, 3, cache_gb=0)
    selections = Corrections().selections
    of_tasks = functools.partial(selections, instructions=TASKS)
    view.add(select([episode], "task", TaskBalanced(), Past(), selections_of=of_tasks))
    batch = view.batch(view.pools(task_of)["other"][np.arange(1)], torch.device("cpu"))
    assert (batch.instructions, batch.joints[0, 0]) == (["do other"], 2)
    assert batch.targets[0, :2, 0].tolist() == [7, 8] and batch.valid.tolist() == [
        [True, True, False]
    ]
    assert {s.kind for s in selections(episode, {"task": "do task"})}.isdisjoint({"relabelled"})


@pytest.mark.parametrize(("demonstrated", "share"), [(30, 0.5), (1, 4 / 5), (160, 40 / 200)])
def test_corrections_get_their_share_of_draws_within_bounds(tmp_path, demonstrated, share):
    method = Corrections(autonomous=0)
    selections = [Selection(store_episode(tmp_path, SPEC, make_steps(SPEC, demonstrated)))]
    selections += filter(len, method.selections(corrected(tmp_path, "pptttt"), TASKS))
    view = ReplayView(tmp_path, SPEC, lambda camera, images: images, 1, cache_gb=0)
    view.add(selections)
    [pool] = view.pools(task_of).values()
    pool.weigh(method.emphasis(selections, {})[0])
    drawn = pool.draw(20_000, np.random.default_rng(0))
    assert np.mean(drawn >= demonstrated) == pytest.approx(share, abs=0.01)


def test_a_small_buffer_keeps_corrections_first(tmp_path):
    shown = Selection(store_episode(tmp_path, SPEC, make_steps(SPEC, 200)))
    selections = Corrections().selections(corrected(tmp_path, "t" * 10, seed=1), TASKS)
    kept = TaskBalanced(40).keep({"task": [shown, *selections]}, Past())
    assert [len(each) for each in kept if len(each)] == [30, 10]


def test_priorities_follow_the_published_formula():
    uncertainty, age = np.array([0, 0, 1, 0.5, 0.5]), np.array([0, 0, 1, 0.5, 0.5])
    priorities = Corrections().priorities(uncertainty, age, np.array([-1, 1, -1, -1, 0]))
    assert priorities == pytest.approx([2, 0.1, 1, 1 + (10**0.5 - 1) / 9, 1])


def test_a_recent_confident_mistake_is_drawn_most_and_beta_undoes_that_in_the_loss(tmp_path):
    def answered(uncertainty, version):
        reviews = {1: Review(0.0, uncertainty, Query.UNSURE, -1)}
        return corrected(tmp_path, "pt", reviews=reviews, version=version)

    method = Corrections(beta=1, autonomous=0)
    episodes = answered(0.1, "v4"), answered(0.9, "v4"), answered(0.9, "v1")
    selections = [s for episode in episodes for s in method.selections(episode, TASKS) if len(s)]
    draws, losses = method.emphasis(selections, {"v1": 1, "v4": 4})
    assert draws[0] > draws[1] > draws[2]
    assert draws * losses == pytest.approx(np.full(3, draws.mean()))


def test_the_gate_refuses_a_clear_loss_of_cases_but_not_a_chance_one():
    gate = Gate()
    assert gate.by_cases([[-1]] * 8 + [[0]] * 20, 1) == "refuse"
    assert gate.by_cases([[-1]] * 8 + [[1]] * 4, 1) == "pass"
    assert gate.by_cases([[-1] * 8], 1) == "pass"
    assert gate.by_cases([[-1]] * 8 + [[0]] * 200, 1) == "pass"


def test_interventions_on_hardware_are_compared_offline(tmp_path):
    class Named:
        name, spec, config = "v", SPEC, {}

    episodes = [corrected(tmp_path, "ppttt") for _ in range(7)]
    EpisodeStore(tmp_path).relabel(episodes[0], retired=True)
    right = FunctionPolicy(lambda request: [request.observation.joints + 1])
    wrong = FunctionPolicy(lambda request: [request.observation.joints])

    def judged(*policies):
        makers = [lambda policy=policy: policy for policy in policies]
        [finding] = replay_cases(Workspace(tmp_path), Gate(), [Named] * 2, makers, ["task"], 1)
        return finding

    worse = judged(wrong, right)
    assert (worse.evidence, worse.verdict, worse.cases, worse.current) == (
        "offline",
        "refuse",
        6,
        0,
    )
    assert worse.lost[0] == {"episode": episodes[1].id, "step": 2}
    assert (judged(right, wrong).verdict, judged(right, wrong).lost) == ("pass", [])
