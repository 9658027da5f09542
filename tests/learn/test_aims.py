"""Taking aim: points tracked back from each grasp, and the detector that learns from them."""

import shutil
from dataclasses import replace

import cv2
import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_flow import default_policy, fitted

from robot_cl import config, workflows
from robot_cl.core import Batch, SimClock
from robot_cl.gate.offline import action_errors
from robot_cl.learn.data.aims import wrist
from robot_cl.learn.data.aims.clip import SIDE, Clip
from robot_cl.learn.data.aims.hand import find_hand
from robot_cl.learn.data.aims.labels import aims_for
from robot_cl.learn.data.aims.misses import misses_for
from robot_cl.learn.data.aims.retreats import Approach, Retreats
from robot_cl.learn.data.aims.tracking import track
from robot_cl.learn.data.augmentation import DRAWS, Augmentation
from robot_cl.learn.data.features import view_for
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.loading import load_network, load_policy
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from robot_cl_policies.close_up import FOLDS, CloseUp
from robot_cl_policies.warp import Warp, cell_centres, mixed, sampled
from robot_cl_sim import TaskCatalog
from support import make_spec

pytestmark = pytest.mark.slow

TASK, THING = "realistic_tuning_1", "plaid_spool"
SMALL = ["robot.height=144", "robot.width=192"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("desk")
    keys = {"robot": "sim_realistic", "teacher": "humanlike", "overrides": SMALL, "workers": 1}
    workflows.record(TASK, episodes=5, workspace=workspace, **keys)
    return workspace


def labelled(workspace, cache_gb=1):
    episodes = [each for each in EpisodeStore(workspace).episodes() if each.for_training]
    policy = default_policy(episodes[0].spec)
    view = view_for(policy, workspace, [*map(Selection, episodes)], cache_gb)
    return policy, view, aims_for(policy, view, episodes)


@pytest.fixture(scope="module")
def tracked(desk):
    return labelled(desk)


@pytest.fixture(scope="module")
def clips(tracked):
    view = tracked[1]
    return [
        Clip(
            np.concatenate([*view.frames(s.episode, "wrist")]),
            s.episode.read("steps/target")[:, -1],
        )
        for s in view.selections
    ]


def true_points(episode, steps):
    """Where the simulator has the thing in the wrist camera, before it is touched."""
    robot = config.compose(["robot.cameras=[]"], robot="sim_realistic")["robot"](clock=SimClock())
    robot.reset(TaskCatalog().load(TASK), episode.origin.seed)
    model, data, thing = robot.world.model, robot.world.data, robot.world.pose(THING)[:3].copy()
    [camera] = (c for c in map(model.camera, range(model.ncam)) if c.name.endswith("wrist"))
    focal = np.array([3 / 4, -1]) / np.tan(np.radians(camera.fovy / 2))
    for joints in episode.seen("joints", steps):
        data.qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]] = joints
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        seen = (thing - data.cam_xpos[camera.id]) @ data.cam_xmat[camera.id].reshape(3, 3)
        yield focal * seen[:2] / -seen[2]


def test_aims_stay_on_the_thing_all_the_way_back_to_the_start(tracked):
    policy, view, aims = tracked
    assert policy.aim_camera == "wrist"
    for start, selection in zip(view.starts, view.selections, strict=False):
        steps = np.arange(np.argmax(selection.episode.read("steps/target")[:, -1] < 0.5))
        own, truth = aims[start + steps], np.array([*true_points(selection.episode, steps)])
        assert np.ptp(truth, axis=0).max() > 0.3
        assert np.linalg.norm(own[:, :2] - truth, axis=1).max() < 0.2
        assert not own[:, 2].any()
        assert (aims[start : start + len(selection), 2] == 1).sum() > 20


def test_a_turning_camera_gives_the_angle_that_is_left_to_turn(clips):
    """Before the grasp, the film is one frame, turned clockwise by 3° a step back in time."""
    hand, clip = find_hand(clips), clips[0]
    end = clip.pregrasp(clip.closed_runs(hand.middle, hand.closes_upward)[0], hand.middle)
    frames, steps = clip.frames.copy(), np.arange(end - 10, end)
    for step in steps:
        turn = cv2.getRotationMatrix2D(tuple(hand.grasp_point), -3.0 * (end - step), 1)
        frames[step] = cv2.warpAffine(clip.frames[end], turn, (SIDE, SIDE))
    angles = np.degrees(track(replace(clip, frames=frames), hand)[steps, 3])
    np.testing.assert_allclose(angles, 3 * (end - steps), atol=2, rtol=0.2)


def test_a_warp_is_undone_for_places_and_bearings():
    """A bar's centre and direction are measured in each warped image, and mapped back."""
    torch.manual_seed(0)
    pixels, centre, angle = cell_centres(64), torch.tensor([0.2, -0.1]), torch.tensor(0.4)
    along, across = ((pixels - centre) @ torch.tensor([[0.921, -0.389], [0.389, 0.921]])).T
    logs = torch.zeros(20, 3, 64, 64)
    logs[:, 0] = ((along.abs() < 0.3) & (across.abs() < 0.06)).view(64, 64)
    warp = Warp.random(20, CPU)
    weights = sampled(logs, warp.points(pixels), 64)[:, 0].flatten(1)
    weights /= weights.sum(dim=1, keepdim=True)
    assert ((weights[..., None] * warp.points(pixels)).sum(dim=1) - centre).abs().max() < 0.02
    offsets = torch.view_as_complex((pixels - (weights @ pixels)[:, None]).contiguous())
    seen = (weights * offsets**2).sum(dim=1).angle()[:, None] * torch.tensor([1, 2])
    found = warp.bearings(
        torch.stack([seen.cos(), seen.sin()], dim=1), folds := torch.tensor([2, 4])
    )
    assert (found - torch.stack([(folds * angle).cos(), (folds * angle).sin()])).abs().max() < 0.1


def test_mixing_keeps_an_images_own_target_and_brings_in_no_other():
    """Each image is filled with its own number, but has a spot at its target."""
    torch.manual_seed(0)
    count, pixels = 200, cell_centres(48)
    warp, targets = Warp.random(count, CPU), torch.rand(count, 2) - 0.5
    spots = (warp.points(pixels) - targets[:, None]).norm(dim=2) < 0.06
    numbers = torch.arange(count)[:, None].expand_as(spots)
    images = torch.stack([numbers, spots], dim=1).float().view(count, 2, 48, 48)
    known = torch.rand(count) < 0.8
    found = mixed(images, warp, torch.where(known[:, None], targets, torch.inf), known)
    assert torch.equal(found[~known], images[~known])
    found_numbers, found_spots = found.flatten(2).unbind(dim=1)
    assert (found_spots - spots.float()).abs().max() < 0.2  # The seam is soft.
    assert 0.3 < ((found_numbers - numbers)[known].abs() > 0.5).float().mean() < 0.7


def test_a_fixed_camera_shows_no_hand(tracked, clips):
    view = tracked[1]
    films = [np.concatenate([*view.frames(s.episode, "front")]) for s in view.selections]
    assert find_hand([*map(Clip, films, (clip.grip for clip in clips))]) is None


def test_a_gripper_that_never_closes_gives_no_hand(clips):
    rng = np.random.default_rng(0)
    for noise in (0, 0.01):
        idle = [replace(c, grip=noise * rng.normal(size=len(c.grip))) for c in clips]
        assert find_hand(idle) is None


@pytest.mark.parametrize("task", ["red_to_yellow", "long_4"])
def test_a_plain_or_striped_table_is_learned_as_before(tmp_path, task):
    workflows.record(task, episodes=20, workspace=tmp_path, workers=1)
    policy, _, aims = labelled(tmp_path)
    assert (aims, policy.aim_camera) == (None, None)


@settings(max_examples=3, deadline=None)
@given(st.sampled_from([-130, -1, 57]), st.floats(-50, 50), st.sampled_from([2, 3]))
def test_neither_the_grippers_units_nor_the_frame_rate_matter(clips, scale, zero, repeats):
    others = [
        Clip(c.frames.repeat(repeats, 0), scale * c.grip.repeat(repeats) + zero) for c in clips
    ]
    usual, other = (track(each[0], find_hand(each)) for each in (clips, others))
    np.testing.assert_allclose(other[repeats - 1 :: repeats], usual, atol=0.02)


def test_a_gripper_that_starts_closed_carries_nothing_yet(clips):
    hand, grip = find_hand(clips), clips[0].grip.copy()
    grip[:25] = grip.min()
    np.testing.assert_allclose(track(replace(clips[0], grip=grip), hand), track(clips[0], hand))


def test_a_grasp_that_is_given_up_has_no_aims(clips):
    """Just before the first grasp, the jaws close and open again while the picture stands still."""
    hand, clip = find_hand(clips), clips[0]
    at = clip.pregrasp(clip.closed_runs(hand.middle, hand.closes_upward)[0], hand.middle)
    extra = [clip.grip.max()] * 3 + [clip.grip.min()] * 5 + [clip.grip.max()] * 3
    frames = np.insert(clip.frames, [at] * len(extra), clip.frames[at], axis=0)
    aims = track(Clip(frames, np.insert(clip.grip, at, extra)), hand)
    assert np.isnan(aims[at + 3 : at + 8]).all()
    assert np.isfinite(aims[: at + 3]).all()
    assert np.isfinite(aims[at + 8 : at + 11]).all()


def test_moving_with_empty_closed_jaws_is_no_carry(clips):
    """Each clip begins closed for a while, and goes home closed after letting go."""

    def with_habits(clip):
        home, opened, closed = clip.frames[50:10:-1], clip.grip.max(), clip.grip.min()
        grip = np.r_[clip.grip, [opened] * 5, [closed] * 35]
        grip[:25] = closed
        return Clip(np.concatenate([clip.frames, home]), grip)

    others = [*map(with_habits, clips)]
    usual, other = (track(each[0], find_hand(each)) for each in (clips, others))
    np.testing.assert_allclose(other[:-40, :2], usual[:, :2], atol=0.1)
    assert np.isinf(other[-40:, :2]).all()


def test_a_track_does_not_cross_a_gap_in_time(clips):
    aims = track(replace(clips[0], gaps=(25,)), find_hand(clips))
    assert np.isnan(aims[:25, :2]).all()
    assert not np.isnan(aims[28:]).any()


def test_a_few_kept_frames_have_their_aims_and_distilled_ones_none(desk, tracked):
    policy, whole, aims = tracked
    first, second = (each.episode for each in whole.selections[:2])
    distilled = replace(second, labels=replace(second.labels, task="other (distilled)"))
    view = view_for(policy, desk, [Selection(first, only=np.arange(9)), Selection(distilled)], 1)
    found = aims_for(policy, view, EpisodeStore(desk).episodes())
    np.testing.assert_array_equal(found[:9], aims[:9])
    assert np.isnan(found[9:]).all()


def test_a_track_ends_where_the_film_stops_making_sense(clips):
    hand, frames = find_hand(clips), clips[0].frames.copy()
    frames[:20] = np.random.default_rng(0).integers(0, 256, (20, SIDE, SIDE, 3))
    aims = track(replace(clips[0], frames=frames), hand)
    assert np.isnan(aims[:18, :2]).all()
    assert not np.isnan(aims[22:]).any()


def test_tracks_are_cached_and_damaged_ones_made_again(desk, tracked, monkeypatch):
    calls = []
    monkeypatch.setattr(wrist, "track", lambda *both: calls.append(1) or track(*both))
    smallest = min((desk / "cache").glob("[!.]*"), key=lambda path: path.stat().st_size)
    smallest.write_bytes(b"\1" + smallest.read_bytes()[:-1])
    np.testing.assert_array_equal(labelled(desk)[2], tracked[2])
    assert len(calls) == 1


def test_some_samples_before_a_grasp_feel_empty_jaws(tracked):
    policy, view, aims = tracked
    feed = BatchLoader(view, Augmentation(), None, aims, misses_for(policy.spec, view, aims))
    rows = np.arange(len(view))
    plain, drawn = (feed.batch(rows, CPU, rng) for rng in (None, np.random.default_rng(0)))
    missed = (drawn.joints != plain.joints).any(dim=1)
    held = plain.joints[aims[:, 2] > 0, -1]
    assert 0.04 < missed.float().mean() < 0.2
    assert drawn.joints[missed, -1].max() < held.quantile(0.05) - 0.1
    assert drawn.joints[:, :-1].equal(plain.joints[:, :-1])
    assert drawn.past[0].joints[missed, -1].equal(drawn.joints[missed, -1])

    retreats = (drawn.targets != plain.targets).any(dim=2).any(dim=1)
    assert not (retreats & ~missed).any()
    assert 0.15 < retreats.sum() / missed.sum() < 0.7
    assert drawn.targets[missed & ~retreats, 0, -1].min() > 0.4
    chunks, joints = drawn.targets[retreats], drawn.joints[retreats]
    assert drawn.valid[retreats].all()
    assert chunks[:, 0, -1].median() < 0 and chunks[:, -1, -1].min() > 0.4
    assert (chunks[:, 0, :-1] - joints[:, :-1]).abs().max() < 0.15
    # The wrist bends back as the hand rises.
    assert (chunks[:, -1, 3] - joints[:, 3]).median() > 0.1


def test_a_few_kept_frames_have_the_retreats_of_their_whole_episodes(desk, tracked):
    policy, whole, aims = tracked
    kept = [replace(each, only=each.steps()[::7]) for each in whole.selections]
    rows = np.concatenate([whole.rows_of(index)[::7] for index in range(len(kept))])
    few = misses_for(policy.spec, view_for(policy, desk, kept, 1), aims[rows]).retreats
    found = few.chunks(np.arange(len(rows)), 16)
    wanted = misses_for(policy.spec, whole, aims).retreats.chunks(rows, 16)
    both = ~np.isnan(found + wanted).any(axis=(1, 2))
    assert both.sum() > 5
    np.testing.assert_allclose(found[both], wanted[both], atol=0.1)


def retreats_of(desk, tracked, change, spec=None):
    """Returns the first episode's chunks, after `change` has edited its actions in place."""
    policy, whole, aims = tracked
    first, *rest = whole.selections
    change(actions := first.episode.read("steps/target").copy())
    selections = [replace(first, imitated=actions), *rest]
    view = view_for(policy, desk, selections, 1)
    return misses_for(spec or policy.spec, view, aims).retreats.chunks(view.rows_of(0), 16)


def test_a_retreat_retraces_the_imitated_actions(desk, tracked):
    def turn(actions):
        actions[:, 0] += 1

    usual, turned = retreats_of(desk, tracked, lambda _: None), retreats_of(desk, tracked, turn)
    assert np.isfinite(usual).any()
    np.testing.assert_allclose(turned[..., 0], usual[..., 0] + 1, atol=1e-5)


def test_an_approach_that_breaks_off_has_no_retreat(desk, tracked):
    usual = retreats_of(desk, tracked, lambda _: None)
    cut = np.flatnonzero(np.isfinite(usual[:, 0, 0]))[5]

    def lose_a_command(actions):
        actions[cut, 0] = np.nan

    assert np.isnan(retreats_of(desk, tracked, lose_a_command)[:cut]).all()


def test_speeds_are_not_played_in_reverse(desk, tracked):
    spec = tracked[0].spec
    first, *rest = spec.action.dimensions
    action = replace(spec.action, dimensions=(replace(first, unit="rad/s"), *rest))
    assert np.isnan(retreats_of(desk, tracked, lambda _: None, replace(spec, action=action))).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(8, 60), st.sampled_from([1, 3]), st.integers(0, 100))
def test_a_retreat_has_only_demonstrated_commands_at_twice_their_pace(duration, stride, seed):
    """The first action counts the steps, and the last jumps about, as an angle that wraps does."""
    steps = np.arange(duration * stride)
    jumps = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(steps)).astype(np.float32)
    commands, retreats = np.c_[steps, np.ones(len(steps)), jumps], Retreats(len(steps), 3, 1)
    retreats.add([Approach(commands, stride, steps, steps)], closed=-1)
    chunks, end = retreats.chunks(steps, 20), len(steps) - 1 - len(steps) // 2
    assert np.isnan(chunks[: end + 1]).all()
    places, jaws, angles = chunks[end + 1 :].transpose(2, 0, 1)
    np.testing.assert_array_equal(angles, jumps[places.astype(int)])
    moves = -np.diff(np.c_[steps[end + 1 :], places], axis=1)
    assert moves.min() >= 0 and moves[:, 0].min() > 0 and moves.max() <= 2 * stride
    assert (places[:, -1] == end).all()
    np.testing.assert_array_equal(jaws, np.where(places == end, 1, -1))


def test_a_version_keeps_its_aim_when_continued(desk, tmp_path):
    workspace = shutil.copytree(desk, tmp_path / "workspace")
    keys = {"workspace": workspace, "gate": False, "workers": 1}
    first = workflows.learn(TASK, steps=5, **keys).version
    second = workflows.learn(TASK, steps=5, parent=first, **keys).version
    store = VersionStore(workspace)
    assert load_network(store, store.get(second)).aim_camera == "wrist"


@pytest.mark.parametrize("method", ["replay", "derpp", "ewc", "packnet", "conpet"])
def test_a_policy_that_aims_learns_a_second_task_and_runs(desk, tmp_path, method):
    workspace = shutil.copytree(desk, tmp_path / "workspace")
    store = EpisodeStore(workspace)
    for episode in [each for each in store.episodes() if each.for_training][:2]:
        store.relabel(episode, task="other", instruction="do the other thing")
    keys = {"method": method, "steps": 4, "workspace": workspace, "gate": False, "workers": 1}
    keys["overrides"] = ["train.batch_size=8", "method.keeper.share=0.2"]
    first = workflows.learn(TASK, **keys).version
    second = workflows.learn("other", parent=first, **keys).version
    versions = VersionStore(workspace)
    assert load_network(versions, versions.get(second)).aim_camera == "wrist"
    errors = action_errors(load_policy(workspace, second), store.episodes()[:1])
    assert 0 < errors[0] < 100


def speckled(policy, rng, count=32):
    """A red spot among clutter, and an action that is its place. A quarter have no spot."""
    images = rng.integers(60, 160, (count, 8, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    corners = rng.integers(5, 23, (count, 2))
    for image, (x, y) in zip(images[count // 4 :], corners[count // 4 :], strict=True):
        image[y : y + 4, x : x + 4] = 255, 20, 20
    aims = torch.tensor(np.c_[(corners + 2) / 16 - 1, np.zeros((count, 2))], dtype=torch.float32)
    targets = aims[:, None, :3].expand(-1, policy.horizon, -1).clone()
    aims[: count // 4, :2], targets[: count // 4] = torch.inf, 0
    valid = torch.ones(targets.shape[:2], dtype=torch.bool)
    joints = torch.zeros(count, 3)
    return Batch({"eye": torch.tensor(images)}, joints, ["go"] * count, targets, valid, aims=aims)


def aiming_policy():
    spec = make_spec(["x", "y", "gripper"], ["eye"])
    policy = default_policy(spec, image_size=32, width=32, horizon_s=0.1, flow_steps=0)
    policy.aim_through("eye")
    return policy


def test_the_detector_finds_the_unshifted_place_and_knows_when_there_is_none():
    policy, rng = aiming_policy(), np.random.default_rng(0)
    augmentation = Augmentation(shift=0.12)

    def loss():
        draws = rng.uniform(-1, 1, (32, 1, DRAWS))
        return policy.loss(augmentation.apply(speckled(policy, rng), draws))

    fitted(policy, loss, 250)
    batch = speckled(policy, rng, 200)
    moved = augmentation.apply(batch, rng.uniform(-1, 1, (200, 1, DRAWS)))
    for each in (batch, moved):  # Unknown to it, the shifts alone would cost 0.12.
        assert (policy.predict(each) - batch.targets)[50:, :, :2].abs().mean() < 0.06
    before = policy.predict(batch)
    policy.encoders[0].heat.weight.data.normal_()
    blinded = (policy.predict(batch) == before).flatten(1).all(dim=1)
    assert blinded[50:].float().mean() > 0.95
    assert blinded[:50].float().mean() < 0.05


def test_the_close_up_measures_the_angle_of_a_bar():
    torch.manual_seed(0)
    close_up, pixels, condition = CloseUp(1), cell_centres(96), torch.ones(32, 1)

    def errors(augments):
        centres, angles = torch.rand(32, 2) - 0.5, torch.rand(32, 1) - 0.5
        x, y = (pixels - centres[:, None]).unbind(dim=2)
        along, across = x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin()
        logs = ((along.abs() < 0.2) & (across.abs() < 0.05)).float().view(32, 1, 96, 96)
        rough = centres + 0.06 * torch.randn(32, 2)
        offsets, bearings = close_up(logs.expand(-1, 3, -1, -1), rough, condition, augments)
        turns = angles * torch.tensor(FOLDS)
        wanted = torch.stack([turns.cos(), turns.sin()], dim=1)
        return (rough + offsets - centres).norm(dim=1), (bearings - wanted).square().sum(dim=(1, 2))

    def loss():
        distances, turned = errors(augments=True)
        return 12 * distances + turned

    fitted(close_up, loss, 200)
    distances, turned = errors(augments=False)
    assert distances.mean() < 0.02  # The rough positions miss by 0.075.
    assert turned.mean() < 0.1  # A constant guess has 0.45.


def test_in_evaluation_the_labels_do_not_reach_the_actions():
    policy = aiming_policy().eval()
    policy.aim.verdict.bias.data = torch.tensor([1.0, 0.0])
    batch, trunks = speckled(policy, np.random.default_rng(0)), []
    policy.head.register_forward_pre_hook(lambda _, inputs: trunks.append(inputs[0]))
    state = torch.get_rng_state()
    assert (policy.loss(batch) > policy.loss(replace(batch, aims=None))).all()
    assert trunks[0].equal(trunks[1])
    assert torch.get_rng_state().equal(state)


def test_a_loss_on_the_outputs_reaches_the_detector():
    """That is how the methods that match an earlier version keep it from drifting."""
    policy = aiming_policy().eval()
    policy.aim.verdict.bias.data = torch.tensor([1.0, 0.0])
    policy.outputs(speckled(policy, np.random.default_rng(0))).square().sum().backward()
    assert policy.aim.fine.weight.grad.any()
    assert policy.aim.close_up.first[0].weight.grad.any()


def test_an_export_acts_alike_while_it_takes_aim(tmp_path):
    policy = aiming_policy().eval()
    policy.aim.verdict.bias.data.fill_(1)
    assert policy.export_onnx(tmp_path, "aiming") < 1e-4


def test_an_untrained_detector_changes_nothing_and_unknown_aims_cost_nothing():
    policy = aiming_policy().eval()
    batch = speckled(policy, np.random.default_rng(0))
    unknown = policy.loss(replace(batch, aims=torch.full((32, 4), torch.nan)))
    assert (policy.loss(batch) > unknown).all()
    policy.aim.camera = None
    assert policy.loss(batch).equal(unknown)
