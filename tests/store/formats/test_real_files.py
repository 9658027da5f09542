"""Other people's recordings give the values that independent readers found in them."""

import re

import av
import numpy as np
import pytest

from robot_cl import workflows
from robot_cl.core import JOINTS
from sources import confirmed, imported, real, warned
from support import cli_json

pytestmark = pytest.mark.slow


def near(*values):
    return pytest.approx(values, abs=1e-4)


def test_lerobot_v20_with_a_camera_that_has_no_files(tmp_path):
    source = real("lerobot/gr00t_gr1_picknplace_v20")
    result, episodes = imported(source, tmp_path)
    assert [episode.steps for episode in episodes] == [416, 470, 470, 412, 328]
    first = episodes[0]
    assert first.seen(JOINTS)[0, :4] == near(-0.01147, 0.12208, 0.04229, -2.1)
    assert (first.spec.rate_hz, first.spec.camera_names) == (20, ("ego_view",))
    assert first.read("steps/time")[0] == pytest.approx(0.05, abs=1e-4)
    assert "squash" in first.labels.instruction and warned(result, "egoview", "missing")
    with av.open(str(next(source.rglob("episode_000000.mp4")))) as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])
    np.testing.assert_array_equal(first.seen("ego_view"), frames)
    np.testing.assert_array_equal(first.seen("ego_view", np.array([301])), frames[[301]])


def test_lerobot_v21_with_its_own_keys_and_one_episodes_videos(tmp_path):
    result, episodes = confirmed(real("lerobot/franka_sim_v21_partial"), tmp_path)
    assert [(e.steps, len(e.spec.cameras)) for e in episodes] == [
        (412, 0),
        (411, 0),
        (398, 3),
        (446, 0),
    ]
    assert episodes[0].seen(JOINTS)[0, :7] == near(0, -0.78479, 0, -2.35636, 0, 1.57067, 0)
    assert len({episode.labels.task for episode in episodes}) == 4
    assert episodes[2].count("ego_view") == 398 and warned(result, "ego_view", "missing")


def test_lerobot_v21_with_only_two_videos(tmp_path):
    result, episodes = imported(real("lerobot/so101_chess_v21_no_parquet"), tmp_path)
    assert [(e.steps, e.spec.action) for e in episodes] == [(775, None), (1, None)]
    assert episodes[1].seen("follower_wrist").shape == (1, 480, 640, 3)
    assert warned(result, "episode 4", "One-frame") and warned(result, "parquet is missing")


def test_lerobot_v30_with_images_in_parquet_can_be_learned(tmp_path):
    _, episodes = imported(real("lerobot/pusht_image_v30"), tmp_path)
    assert [episode.steps for episode in episodes] == [161, 118, 141]
    assert episodes[0].seen(JOINTS)[0] == near(222, 97)
    assert episodes[0].read("steps/target")[0] == near(233, 71)
    assert episodes[0].seen("image").shape == (161, 96, 96, 3)
    assert workflows.learn(steps=5, workspace=tmp_path / "workspace").promoted


def test_a_bag_stamped_in_simulated_time(tmp_path):
    result, [episode] = imported(real("rosbag2/abitobot_arm_mcap"), tmp_path)
    assert (episode.steps, episode.count("/imu/data"), len(episode.spec.joints)) == (1866, 4712, 10)
    assert episode.seen(JOINTS)[0, :4] == near(0, 0, -0.0098, 0.00195)
    assert episode.times(JOINTS)[0] == pytest.approx(101.55, abs=0.01)
    assert episode.spec.action is None and warned(result, "Clock mismatch")


def test_a_bag_of_tiny_grey_images(tmp_path):
    _, [episode] = imported(real("rosbag2/ait_images_db3"), tmp_path)
    assert (episode.seen("image").shape, episode.spec.rate_hz) == ((3, 2, 2, 3), 1)


def test_a_ros1_bag_with_a_vendors_commands(tmp_path):
    _, [episode] = confirmed(real("rosbag1/interbotix_waist_diagnostics"), tmp_path)
    assert (episode.steps, episode.spec.rate_hz) == (10598, 100)
    assert episode.count("/wx200/commands/joint_single") == 1002
    first = episode.seen(JOINTS)[0]
    assert first == near(0.05216, -1.1781, 0.61513, 1.35144, 0, 0.84369, 0.03258, -0.03258)
    assert [joint.unit for joint in episode.spec.joints] == ["rad"] * 5 + ["unknown"] * 3


def test_a_ros1_bag_whose_images_have_trailing_bytes(tmp_path):
    _, [episode] = imported(real("rosbag1/realsense_images"), tmp_path)
    [camera] = episode.spec.camera_names
    [depth] = (signal for signal in episode.spec.signals if signal.shape == (480, 640))
    assert episode.seen(camera).shape == (5, 480, 640, 3)
    assert (episode.count(depth.name), depth.dtype) == (6, "uint16")


def test_raw_robosuite(tmp_path):
    _, episodes = imported(real("hdf5/robosuite_lift_panda"), tmp_path)
    assert [episode.steps for episode in episodes] == [482, 510, 392]
    assert episodes[0].read("steps/target")[0] == near(0, 0, 0, 0, 0, 0, -1)
    assert episodes[0].seen("states")[0, :5] == near(0, 0.00693, 0.16801, -0.01921, -2.6304)
    assert episodes[0].seen(JOINTS)[0, :2] == near(0.00693, 0.16801)


def test_zarr_in_a_subfolder_of_a_zip(tmp_path):
    result, episodes = imported(real("zarr/furniture_one_leg"), tmp_path)
    ends = np.cumsum([episode.steps for episode in episodes]).tolist()
    assert (len(ends), ends[:3], ends[-1]) == (50, [401, 843, 1285], 23371)
    assert episodes[0].seen(JOINTS)[0, :3] == near(0.54209, 0.02788, 0.13956)
    assert len(episodes[0].spec.action_names) == 10 and warned(result, "failure_idx")


@pytest.mark.parametrize(
    ("name", "lack"),
    [
        ("lerobot/so101_v30_meta_only", "50 episodes.*data/chunk-000/file-000.parquet"),
        ("rosbag2/rosbag2_talker_mcap", r"no joint states or images.*/topic \(10 of"),
        ("rosbag2/lichtblick_camera_mcap", "/image/compressed: its messages are json, not ROS"),
    ],
)
def test_what_cannot_be_imported_says_what_it_lacks(tmp_path, name, lack):
    assert re.search(
        lack, cli_json("import", f"source={real(name)}", status=2, cwd=tmp_path)["error"]
    )
    assert not (tmp_path / "workspace").exists()
