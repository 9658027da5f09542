"""`practice`: its parts, and whole runs on emulated robots and in MuJoCo."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lamp
from hardware_support import written
from robot_cl import workflows
from robot_cl.control import SimulatedSource
from robot_cl.control.loop import ControlLoop
from robot_cl.core import InputError, Request, SimClock
from robot_cl.learn.data.features import FrozenFeatures
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import policy_maker
from robot_cl.learn.methods.oer import ModelBased
from robot_cl.learn.methods.residual import plasticity
from robot_cl.learn.methods.residual.policy import Residual
from robot_cl.learn.methods.residual.rlpd import Rlpd, Tracking, Transitions
from robot_cl.learn.methods.self_imitation import Experience
from robot_cl.practice import loop
from robot_cl.practice.archive import Archive
from robot_cl.practice.curriculum import fallback_fraction, next_tasks, success_estimates
from robot_cl.practice.explorer import Exploration, Explorer
from robot_cl.store import EpisodeStore
from robot_cl.workspace.workspace import Workspace
from robot_cl_sim import SimRobot
from support import COMMAND, TESTS, EmulatedRobot, FunctionPolicy, make_spec, stored, until

pytestmark = pytest.mark.slow

SMALL = ["policy.image_size=16", "train.batch_size=32"]
QUICK = [*lamp.QUICK, "train.steps=10", "practice.round=2"]
IN_SIM = ["judging.steps=2", "judging.least_margin=-1", "judging.least_value_order=-1"]
IN_SIM += ["train.steps=6"]
IN_SIM += ["practice.round=2", "practice.labelled=2", "practice.rollouts=2", "gate.max_pairs=2"]
EXPLORATION = Exploration(stretch=1, limit=0.05, noise=0, glide_s=0.5)
RLPD = Rlpd(0.1, 32, 3, 0.9, 0.01, low_ratio=0.5, high_ratio=2, settled=0.001)
ROLLOUT = {"kind": "rollout"}


@pytest.fixture(scope="module")
def _slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide")
    lamp.demonstrate(path)
    workflows.learn("right", steps=80, gate=False, workspace=path, overrides=SMALL)
    workflows.promote("v1", workspace=path)
    workflows.critic(workspace=path, overrides=lamp.QUICK)
    return path


@pytest.fixture
def slide(_slide, tmp_path):
    """A version that slides the lamp right, and a critic of both ways."""
    return shutil.copytree(_slide, tmp_path / "workspace")


def robot(tmp_path, kind):
    return written(tmp_path / "robot.yaml", {"_target_": f"lamp.{kind}"})


def explored(exploration, goal, seed=0, mode="absolute"):
    """Returns where an arm goes whose policy heads for `goal`, having mastered those near 0."""
    clock, spec = SimClock(), make_spec(("a", "b", "gripper"), rate_hz=20.0, mode=mode)

    def plan(request):
        joints = request.observation.joints
        rows = joints + np.outer([0.05, 0.1, 0.15, 0.2], [*goal, 0] - joints)
        return rows if mode == "absolute" else np.diff([joints, *rows], axis=0)

    aims = np.outer(np.linspace(-0.02, 0.02, 9), [1, 0, 0])
    explorer = Explorer(FunctionPolicy(plan, spec, 0.05), exploration, aims, 4.0, seed)
    arm, path = EmulatedRobot(clock, spec=spec), []
    control = ControlLoop(arm, clock, "", source=SimulatedSource(explorer, clock))
    for _ in range(70):
        path.append(control.act(control.sense()).observation.joints)
        control.wait()
    return np.array(path)


@pytest.mark.parametrize("mode", ["absolute", "relative"])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_stretch_goes_further_the_way_the_policy_went_and_then_fades(side, mode):
    plain = explored(replace(EXPLORATION, stretch=0), (0.5 * side, 0), mode=mode)
    offsets = explored(EXPLORATION, (0.5 * side, 0), mode=mode) - plain
    assert 0.005 < side * offsets[30, 0] <= 0.1 and offsets[30] == pytest.approx(offsets[20])
    assert np.abs(offsets[:, 1:]).max() < 1e-9 and np.abs(offsets[-1]).max() < 1e-9


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0, 5), st.floats(0.01, 0.25))
def test_exploration_is_bounded_and_smooth_and_spares_the_gripper(seed, stretch, noise):
    plain = explored(replace(EXPLORATION, stretch=0), (0.5, 0))
    offsets = explored(replace(EXPLORATION, stretch=stretch, noise=noise), (0.5, 0), seed) - plain
    most = EXPLORATION.limit * 2
    assert 0 < np.abs(offsets).max() <= most + 1e-9 and not offsets[:, 2].any()
    # Easing across the whole width in 0.5 s, with a stretch on top.
    assert np.abs(np.diff(offsets, axis=0)).max() <= 3 * most * np.pi / 2 / 10


def judged(workspace, episode, success=True, **more):
    progress = (episode.seen("joints")[:, 0] / 0.8).tolist()
    judgement = {"critic": "c1", "success": success, "progress": progress, **more}
    return EpisodeStore(workspace).relabel(episode, judgement=judgement)


def selections(episodes, **keys):
    told = {task: f"slide {task}" for task in lamp.GOALS}
    return Experience(**keys).selections(episodes, told, dict.fromkeys(told, 0.8))


def test_the_steps_into_a_fumble_are_not_imitated_and_quick_successes_count_more(tmp_path):
    def rollout(positions, **verdict):
        return judged(tmp_path, lamp.store(tmp_path, positions, success=None, **ROLLOUT), **verdict)

    fumble = [*np.linspace(0, 0.6, 12), *np.linspace(0.6, 0, 8)]
    episodes = [rollout(lamp.slide(0, 0.8)), rollout([*fumble, *lamp.slide(0, 0.8)])]
    instead = {"task": "left", "progress": [0, 1]}
    episodes += [rollout(fumble, success=False), rollout([0, -0.8], success=False, instead=instead)]
    clean, recovered, relabelled = selections(episodes)
    assert (
        len(clean) == 16
        and recovered.steps().min() > 12
        and {*range(20, 36)} <= {*recovered.steps()}
    )
    assert clean.weights.max() > 1.5 * recovered.weights.max()
    assert relabelled.episode.labels.instruction == "slide left"
    assert len(selections(episodes, hindsight=False)) == 2


def test_time_goes_to_tasks_and_starts_near_half_and_a_bad_candidate_loses_episodes():
    outcomes = {"easy": [True] * 30, "half": [True, False] * 15, "hard": [False] * 30}
    drawn = next_tasks(outcomes, 100, np.random.default_rng(0))
    assert drawn.count("half") > 70 and min(map(drawn.count, outcomes)) > 5
    tried = np.linspace(-1, 1, 40)[np.random.default_rng(0).permutation(40), None]
    easy, border, hard = success_estimates(tried, tried[:, 0] < 0, np.array([[-0.8], [0], [0.8]]))
    assert easy > 0.85 and hard < 0.15 and abs(border - 0.5) < 0.2
    shares = [fallback_fraction([True] * n + [False] * (20 - n), 0.3) for n in (0, 4, 10)]
    assert 1 > shares[0] > shares[1] > shares[2] == fallback_fraction([], 0.3) == 0


def test_the_archive_offers_the_moment_before_a_failure_once_and_favours_far_states(tmp_path):
    path = np.array([*np.linspace(0, 0.6, 16), *np.linspace(0.5, 0, 6)])
    archive = Archive()
    archive.add(failure := lamp.store(tmp_path, path, success=False, **ROLLOUT), path / 0.8)
    archive.add(lamp.store(tmp_path, lamp.slide(0, 0.8), **ROLLOUT), lamp.slide(0, 1))
    rng = np.random.default_rng(0)
    states = [archive.promising(rng) for _ in range(200)]
    assert {state.episode.id for state in states} == {failure.id}
    assert max(p.step for p in states) == 15 and np.mean([p.step for p in states]) > 10
    assert archive.before_failure().step == 15 - 10 and archive.before_failure() is None


def test_model_based_selection_follows_the_policy_and_not_the_recording():
    rng = np.random.default_rng(0)
    sideways = rng.choice([-0.1, 0, 0.1], (40, 20))
    joints = np.stack([np.tile(np.arange(20) / 10, (40, 1)), sideways.cumsum(1) - sideways], 2)
    joints, stored_actions = joints.reshape(-1, 2), sideways.reshape(-1, 1)
    planned = -joints[:, 1:].clip(-0.1, 0.1)  # It heads for the middle.
    seen = FrozenFeatures(np.zeros((800, 1)), joints, planned, stored_actions)
    order = [*ModelBased().visits(seen, np.arange(0, 801, 20))]
    assert sorted(order) == [*range(800)]
    assert np.abs(joints[order[:100], 1]).mean() < 0.4 * np.abs(joints[:, 1]).mean()


def test_the_residual_learns_the_offset_that_was_rewarded(tmp_path):
    torch.manual_seed(0)
    offsets = np.linspace(-1, 1, 12)
    episodes = [lamp.store(tmp_path, [0, 0], success=bool(u > 0.3), **ROLLOUT) for u in offsets]
    episodes = [judged(tmp_path, episode) for episode in episodes]
    actions = np.repeat(offsets, 2)[:, None]
    marks = np.array([[0, 1 + (u > 0.3)] for u in offsets], float).reshape(-1, 1)
    seen = FrozenFeatures(marks, 0 * marks, 0 * marks, actions)
    residual = Residual(3, 1, RLPD.width, RLPD.critics)
    transitions = Transitions(residual, RLPD, [Selection(e, "executed") for e in episodes], [seen])
    update, rng = Tracking(residual, 0.003), np.random.default_rng(0)
    optimizer = update.start(residual)
    assert not residual.offsets(np.zeros((1, 3))).any()
    for step in range(300):
        optimizer.zero_grad()
        transitions.loss(transitions.draw(32, rng), Hardware("cpu", "fp32"), rng).backward()
        update.apply(optimizer, step, 300)
    assert residual.offsets(np.zeros((1, 3))) > 0.3


def test_a_dormant_actor_is_woken_and_the_replay_ratio_rises_once_and_stays():
    torch.manual_seed(0)
    residual, states = Residual(3, 1, 32, 2), torch.randn(200, 3)
    residual.actor[1].bias.data[:24] = -100
    dormant = plasticity.dormant_ratio(residual.actor, states)
    assert dormant >= 24 / 64
    assert plasticity.exploration_scale(dormant) > 0.8 > plasticity.exploration_scale(0.05)
    plasticity.shrink_and_perturb(residual, Residual(3, 1, 32, 2), dormant)
    assert residual.actor[1].bias.min() > -30
    shares = [0.5, 0.4, 0.4005, 0.3]
    assert [RLPD.replay_ratio(shares[:n]) for n in range(5)] == [0.5, 0.5, 0.5, 2, 2]


@pytest.mark.parametrize(
    ("keys", "overrides", "cause"),
    [
        ({}, ["judging.least_successes=9"], "Too few demonstrations of right"),
        ({}, ["judging.steps=0"], "fails its validation on right"),
        ({"task": "left"}, [], "v1 has not learned left"),
        ({"critic": "v1"}, [], "v1 is a policy"),
        ({"method": "replay"}, [], "does not learn from experience"),
        ({}, ["method.experience.share=2"], "method.experience.share"),
        ({}, ["policy.width=8"], "cannot change that"),
        ({}, ["practice.explore.limit=1"], "practice.explore.limit"),
        ({}, ["practice.recipes.small=3"], "must be a list"),
        ({"task": "lift_green", "episodes": 0}, [], "Too few demonstrations of lift_green"),
    ],
)
def test_it_stops_with_the_reason_before_the_robot_is_opened(
    slide, tmp_path, keys, overrides, cause
):
    before = len(stored(slide))
    with pytest.raises(InputError, match=cause):
        absent = robot(tmp_path, "Absent")
        workflows.practice(**keys, robot=absent, workspace=slide, overrides=[*QUICK, *overrides])
    assert len(stored(slide)) == before


def test_a_physical_robot_is_reset_on_request_and_only_the_first_attempts_need_a_verdict(
    slide, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ny\n\n"))
    lamp.store(slide, [0, 0], success=None, interrupted=True, linger_s=0.7, **ROLLOUT)  # No label.
    lamp.store(slide, [0, 0], success=False, simulated=True, **ROLLOUT)  # Nor one for this robot.
    overrides = [*QUICK, "practice.labelled=1", "practice.background=false"]
    keys = {"robot": robot(tmp_path, "PhysicalLamp"), "workspace": slide, "overrides": overrides}
    result = workflows.practice(episodes=2, **keys)
    assert capsys.readouterr().err.count("Set the scene up.") == 2
    assert [(e.success, bool(e.model_label)) for e in result.episodes] == [
        (True, False),
        (None, True),
    ]
    assert (result.evidence, result.before, result.after) == ("practice", 1, 1)
    assert result.gate.verdict == "undecided" and result.current == "v1"
    with pytest.raises(InputError, match="needs a person's answers"):
        workflows.practice(episodes=1, critic="c1", **keys)


def test_a_killed_learner_and_a_killed_actor_lose_nothing(slide, tmp_path):
    import psutil

    words = ["practice", "episodes=4", "critic=c1", f"robot={robot(tmp_path, 'Lamp')}", *QUICK]
    command = [*COMMAND, *words, f"workspace={slide}", "--json"]
    env, store = os.environ | {"PYTHONPATH": str(TESTS)}, EpisodeStore(slide)

    def learners(actor):
        children = psutil.Process(actor.pid).children()
        return [p for p in children if "learn" in (p.as_dict(["cmdline"])["cmdline"] or ())]

    with subprocess.Popen(command, env=env, start_new_session=True) as actor:
        until(lambda: learners(actor), 60)
        [first] = learners(actor)
        first.kill()
        until(lambda: set(learners(actor)) - {first}, 60)
        os.killpg(actor.pid, signal.SIGKILL)
    whole = {e.id for e in store.episodes() if e.origin.practice and not e.interrupted}
    assert 2 <= len(whole) <= 4
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    result = json.loads(done.stdout)
    ids = {episode["id"] for episode in result["episodes"]}
    assert len(ids) == 4 and whole <= ids and "Resuming practice p1" in done.stderr
    versions = Workspace(slide).versions
    assert ids <= set(versions.get(result["version"]).episodes)
    unpractised = workflows.learn("left", parent="v1", steps=1, gate=False, workspace=slide)
    assert not ids & set(versions.get(unpractised.version).episodes)


def test_offline_it_learns_task_after_task_from_the_successes_of_an_unlabelled_store(slide):
    unlabelled = {"success": None, **ROLLOUT}
    good = [lamp.store(slide, lamp.slide(0, g), t, **unlabelled) for t, g in lamp.GOALS.items()]
    bad = lamp.store(slide, lamp.slide(0, -0.2), "left", **unlabelled)
    keys = {"critic": "c1", "workspace": slide, "overrides": ["train.steps=10"]}
    result = workflows.practice(["right", "left"], episodes=0, memory=40, gate=False, **keys)
    versions = Workspace(slide).versions
    first, last = map(versions.get, result.versions)
    assert good[0].id in first.episodes and good[1].id in last.episodes
    assert bad.id not in last.episodes and last.config["frames"]["right"] == 40
    expert = versions.get(last.config["distilled"]["left"])
    assert (expert.parent, [*expert.tasks], [*last.tasks]) == (None, ["left"], ["right", "left"])

    later = workflows.learn("right", parent=last.name, steps=1, gate=False, workspace=slide)
    assert good[1].id in versions.get(later.version).episodes


def test_the_gate_covers_the_tasks_of_a_version_that_was_promoted_meanwhile(slide, monkeypatch):
    lamp.store(slide, lamp.slide(0, lamp.GOALS["right"]), "right", success=None, **ROLLOUT)
    practise = loop.practise_offline

    def beside_another_learner(*arguments):
        practise(*arguments)
        other = workflows.learn("left", steps=1, gate=False, workspace=slide)
        workflows.promote(other.version, workspace=slide)

    monkeypatch.setattr(loop, "practise_offline", beside_another_learner)
    keys = {"critic": "c1", "workspace": slide, "overrides": ["train.steps=2"]}
    gate = workflows.practice("right", episodes=0, **keys).gate
    assert (gate.compared_with, {each.task for each in gate.tasks}) == ("v2", {"left", "right"})


def test_in_simulation_the_flag_scores_but_reaches_only_the_labelled_attempts(
    workspace, monkeypatch
):
    def always(robot):
        return True

    monkeypatch.setattr(SimRobot, "succeeded", always)
    overrides = [*IN_SIM, "practice.before_failure=0.5", "practice.promising=0.5"]
    monkeypatch.setattr("robot_cl_policies.ProgressCritic.done", lambda _, e: 0 * e[:, 1] - 9)
    result = workflows.practice(episodes=6, workspace=workspace, overrides=overrides)
    episodes = stored(workspace)[-6:]
    assert [e.labels.success for e in episodes] == [True] * 2 + [None] * 4
    assert [e.labels.outcome for e in episodes[2:]] == [False] * 4
    assert all(e.steps == 80 for e in episodes[2:])
    assert (result.before, result.after, result.missed.rate, result.fooled) == (1, 1, 1, None)
    assert episodes[-1].origin.parent["episode"] in {e.id for e in episodes[2:4]}
    opened = Workspace(workspace)
    later = {episode.id for episode in episodes[2:]}
    assert not any(later & {*version.episodes} for version in opened.versions.versions(None))
    assert result.versions == ["p1-1", "p1-2", "p1-3"] and result.gate.compared_with == "v1"


def test_a_scripted_teacher_steps_in_and_its_corrections_are_learned(workspace):
    keys = {"teacher": "scripted", "gate": False, "workspace": workspace}
    credulous = ["practice.labelled=0", "judging.sure=0.001", "judging.hold_s=7"]
    result = workflows.practice(episodes=2, overrides=[*IN_SIM, *credulous], **keys)
    episodes = stored(workspace)[-2:]
    assert all(episode.interventions() for episode in episodes)
    learned = Workspace(workspace).versions.get(result.version).episodes
    assert {episode.id for episode in episodes} <= set(learned)


def test_a_residual_leaves_the_policy_and_other_tasks_as_they_were(workspace, tmp_path):
    keys = {"method": "residual", "gate": False, "workspace": workspace}
    result = workflows.practice(episodes=4, overrides=IN_SIM, **keys)
    versions = Workspace(workspace).versions
    first, last = map(versions.get, result.versions)
    assert first.frozen == last.frozen and len(last.residual["active_shares"]) == 2
    assert versions.frozen_files(last.name)[0].read_bytes() == versions.weights("v1")

    arm = SimRobot(SimClock())
    arm.reset(task := Workspace(workspace).task("red_to_yellow"), 0)
    asked = [Request(arm.observe(), told, "", "", 0) for told in (task.instruction, "another")]
    old, new = (policy_maker(versions, v)().infer(asked) for v in (versions.get("v1"), last))
    assert 0 < np.abs(new[0].actions - old[0].actions).max() < 0.02 * 6
    assert np.array_equal(new[1].actions, old[1].actions)
    with pytest.raises(InputError, match="has a residual"):
        workflows.export("onnx", to=tmp_path / "out", version=last.name, workspace=workspace)
    assert workflows.learn(
        parent=last.name, task=task.name, steps=1, gate=False, workspace=workspace
    )


def test_a_run_resumes_only_under_its_own_settings(slide, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("robot_cl.practice.learner.PracticeLearner.reward_model", interrupt)
    for more in ([], ["gate.drop=0.1", "train.accumulate=2"], ["practice.explore.noise=0.1"]):
        with pytest.raises(KeyboardInterrupt):
            workflows.practice(
                robot=robot(tmp_path, "Lamp"), workspace=slide, overrides=QUICK + more
            )
    assert sorted(path.stem for path in slide.glob("practice/*.json")) == ["p1", "p2"]
