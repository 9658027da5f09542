"""Isaac Lab's, ManiSkill's and unknown HDF5 layouts, ALOHA's variants, and RLDS."""

import json

import cv2
import h5py
import numpy as np
import pytest

from robot_cl import workflows
from robot_cl.core import JOINTS, InputError
from sources import confirmed, film, imported, motion, warned, write_hdf5

SO_101 = "LeIsaac-SO101-LiftCube-v0"
SIXTY_HZ = {"dt": 1 / 120, "decimation": 2}


def isaac(path, task=SO_101, sim=SIXTY_HZ, bodies=("robot",), width=6, rest=0, actions=None):
    """Two demonstrations, of which the second failed. A state follows its step's action."""
    arrays, attributes = {}, {}
    for number in range(2):
        joints = motion(9, width, 20 * number)
        demo = {"obs/front": film(8), "states/articulation/cabinet/joint_position": motion(8, 2)}
        demo["actions"] = np.tile(joints[1:], len(bodies)) if actions is None else actions
        for body in bodies:
            demo[f"initial_state/articulation/{body}/joint_position"] = joints[:1]
            demo[f"states/articulation/{body}/joint_position"] = joints[1:]
            if rest is not None:
                demo[f"obs/{body.removesuffix('robot').removesuffix('arm')}joint_pos"] = (
                    joints[:-1] - rest
                )
        arrays |= {f"data/demo_{number}/{name}": values for name, values in demo.items()}
        attributes[f"data/demo_{number}"] = {"success": number == 0}
    about = {"env_name": task, "type": 2} | ({"sim_args": sim} if sim else {})
    return write_hdf5(path, arrays, attributes | {"data": {"env_args": json.dumps(about)}})


def units_of(values):
    return [value.unit for value in values]


@pytest.mark.parametrize("rest", [0, 0.5, None])
def test_leisaac_gives_outcomes_the_rate_and_true_angles(tmp_path, rest):
    result, episodes = imported(isaac(tmp_path / "set.hdf5", rest=rest), tmp_path)
    assert [(e.labels.success, e.is_usable_demo) for e in episodes] == [(True,) * 2, (False,) * 2]
    spec = episodes[0].spec
    assert (spec.rate_hz, spec.joint_names[0], spec.action.space) == (60, "shoulder_pan", "joint")
    assert spec.action.dimensions == spec.joints and units_of(spec.joints) == ["rad"] * 6
    np.testing.assert_array_equal(episodes[0].seen(JOINTS), motion(8, 6))
    assert warned(result, "demo_1", "failed")


def test_leisaac_with_two_arms_and_no_rate(tmp_path):
    source = isaac(tmp_path / "set.hdf5", sim=None, bodies=("left_arm", "right_arm"))
    result, [episode, _] = imported(source, tmp_path)
    assert episode.spec.action_names[5:7] == ("left_gripper", "right_shoulder_pan")
    assert warned(result, "no rate", "60 Hz is assumed")


@pytest.mark.parametrize(
    ("task", "width", "meaning", "units"),
    [
        ("Isaac-Stack-Cube-Franka-IK-Rel-v0", 9, ("cartesian", "relative"), ["rad"] * 7 + [*"mm"]),
        (SO_101, 6, ("other", "absolute"), ["rad"] * 6),
    ],
)
def test_isaac_actions_that_are_no_joint_targets(tmp_path, task, width, meaning, units):
    source = isaac(tmp_path / "set.hdf5", task, width=width, actions=motion(8, 6) / 100)
    spec = imported(source, tmp_path)[1][0].spec
    assert (spec.action.space, spec.action.mode) == meaning and units_of(spec.joints) == units
    assert units_of(spec.action.dimensions) == ["unknown"] * 6


def test_an_import_that_took_isaac_for_robomimic_is_replaced(tmp_path, monkeypatch):
    source = isaac(tmp_path / "set.hdf5", rest=0.5)
    with monkeypatch.context() as patch:
        patch.setattr("robot_cl.store.formats.hdf5.isaac.episodes", lambda file: [])
        assert warned(imported(source, tmp_path)[0], "no rate", "20 Hz is assumed")
    _, episodes = imported(source, tmp_path)
    rates = [(e.spec.rate_hz, e.labels.retired) for e in episodes]
    assert sorted(rates) == [(20, True)] * 2 + [(60, False)] * 2


def test_a_failure_that_the_source_states_later_is_labelled_unless_the_user_has_judged(tmp_path):
    arrays = {f"data/demo_{n}/states": motion(6, first=9 * n) for n in range(2)}
    _, [judged, _] = imported(source := write_hdf5(tmp_path / "set.h5", arrays), tmp_path)
    workflows.episodes(episode=judged.id, set_success=True, workspace=tmp_path / "workspace")
    failed = {f"data/demo_{n}": {"success": False} for n in range(2)}
    source.unlink()
    _, episodes = imported(write_hdf5(source, arrays, failed), tmp_path)
    assert [episode.labels.success for episode in episodes] == [True, False]


def maniskill(path, mode=None, observed=True):
    arrays = {}
    for number in range(2):
        joints = motion(7, 9, 10 * number)
        own = {
            "actions": motion(6, 8),
            "terminated": np.zeros(6, bool),
            "success": np.arange(6) > 3 + 9 * number,
            "env_states/articulations/panda": np.hstack([motion(7, 13), joints, -joints]),
        }
        if observed:
            own |= {"obs/agent/qpos": joints, "obs/sensor_data/base_camera/rgb": film(7)}
        arrays |= {f"traj_{number}/{name}": values for name, values in own.items()}
    write_hdf5(path, arrays)
    if mode:
        settings = {"control_mode": mode, "sim_config": {"control_freq": 25}}
        about = {"env_info": {"env_id": "PickCube-v1", "env_kwargs": settings}}
        path.with_suffix(".json").write_text(json.dumps(about))
    return path


@pytest.mark.parametrize(
    ("mode", "observed", "meaning"),
    [
        ("pd_joint_pos", False, ("joint", "absolute")),
        ("pd_ee_delta_pose", True, ("cartesian", "relative")),
        ("pd_joint_vel", True, ("other", "absolute")),
    ],
)
def test_maniskill(tmp_path, mode, observed, meaning):
    source = maniskill(tmp_path / "trajectory.h5", mode, observed)
    result, [first, second] = imported(source, tmp_path)
    assert (first.usable["target"], first.labels.success, second.labels.success) == (6, True, False)
    np.testing.assert_array_equal(second.seen(JOINTS), motion(6, 9, 10))
    spec = first.spec
    assert (spec.action.space, spec.action.mode, spec.rate_hz) == (*meaning, 25)
    assert (first.labels.task, spec.camera_names) == ("PickCube-v1", ("base_camera",) * observed)
    assert units_of(spec.joints) == ["rad"] * 7 + [*"mm"] and not warned(result, "readings")
    spec = imported(source, tmp_path, units="native")[1][-1].spec
    assert {*units_of(spec.joints), *units_of(spec.action.dimensions)} == {"native"}


def test_maniskill_without_its_json_or_with_mixed_controllers(tmp_path):
    result, _ = imported(maniskill(tmp_path / "set/a.h5"), tmp_path)
    assert warned(result, "20 Hz is assumed") and "No JSON" in " ".join(result.assumptions)
    maniskill(tmp_path / "set/b.h5", "pd_joint_pos")
    with pytest.raises(InputError, match="mixes the controllers"):
        imported(tmp_path / "set", tmp_path)


@pytest.mark.parametrize("groups", [[""], ["episode_9/", "episode_10/"], ["runs/a/", "runs/b/"]])
def test_an_unknown_layout_gets_a_draft_that_works(tmp_path, groups):
    arrays = {}
    for number, group in enumerate(groups):
        own = {"arm/q": motion(6, first=9 * number), "action": motion(6), "time": np.arange(6) / 25}
        own |= {"camera_0/rgb": film(6), "camera_1/rgb": film(6)}
        arrays |= {group + name: values for name, values in own.items()}
    _, episodes = confirmed(write_hdf5(tmp_path / "mine.h5", arrays), tmp_path)
    assert [e.seen(JOINTS)[0, 0] * 64 for e in episodes] == [0, 9][: len(groups)]
    spec = episodes[0].spec
    assert (spec.rate_hz, len(spec.cameras), len(spec.action_names)) == (25, 2, 3)


def test_a_stray_or_empty_file_is_named(tmp_path):
    write_hdf5(tmp_path / "set/calibration.h5", {"offsets": motion(3)})
    write_hdf5(tmp_path / "set/episode_0.h5", {"observations/qpos": motion(3)})
    h5py.File(tmp_path / "set/new.h5", "w").close()
    result, [_] = imported(tmp_path / "set", tmp_path)
    assert warned(result, "Left out", "calibration.h5") and warned(result, "new.h5 is empty")


def test_a_mapping_says_which_cameras_have_red_and_blue_swapped(tmp_path):
    red = np.full((4, 16, 16, 3), [220, 20, 20], np.uint8)
    true_jpegs = np.array([cv2.imencode(".jpg", image[..., ::-1])[1].ravel() for image in red])
    cameras = {"observations/images/jpeg": true_jpegs, "observations/images/raw": red}
    source = write_hdf5(tmp_path / "a.h5", {"observations/qpos": motion(4), **cameras})
    for value, swapped in [(None, ["jpeg"]), ("false", []), ("[raw]", ["raw"])]:
        _, episodes = imported(source, tmp_path, value and f"swap_red_blue: {value}")
        [episode] = (each for each in episodes if not each.labels.retired)
        for name in ("jpeg", "raw"):
            expected = [20, 20, 220] if name in swapped else [220, 20, 20]
            assert episode.seen(name)[0, 0, 0] == pytest.approx(expected, abs=3)
    with pytest.raises(InputError, match="Did you mean: raw"):
        imported(source, tmp_path, "swap_red_blue: [raww]")


def test_mobile_alohas_base_has_its_units(tmp_path):
    arrays = {
        "observations/qpos": motion(4, 14),
        "action": motion(4, 14),
        "base_action": motion(4, 2),
    }
    _, [episode] = imported(write_hdf5(tmp_path / "a.h5", arrays), tmp_path)
    assert units_of(episode.spec.action.dimensions)[-3:] == ["fraction", "m/s", "rad/s"]


def test_rlds_is_named_with_the_way_to_convert_it(tmp_path):
    (folder := tmp_path / "bridge/1.0.0").mkdir(parents=True)
    for name in ("dataset_info.json", "features.json", "bridge-train.tfrecord-00000-of-00001"):
        (folder / name).write_text("{}")
    for source in (folder.parent, *folder.iterdir()):
        with pytest.raises(InputError, match=r"RLDS.*openx_rlds.py --raw-dir \S*1\.0\.0 "):
            imported(source, tmp_path)
