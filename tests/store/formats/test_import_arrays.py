"""Importing HDF5 and zarr. The look-alikes follow each project's published layout."""

import json
import shutil
import sys
import zipfile

import cv2
import h5py
import numpy as np
import pytest
import zarr

from robot_cl.core import JOINTS, InputError
from sources import EPOCH_S, confirmed, film, imported, motion, warned, write_hdf5, write_video
from support import flip_bit, numbers_in

pytestmark = pytest.mark.slow


def test_robomimic(tmp_path):
    arrays = {"mask/train": [b"demo_2"]}
    for number in (10, 2):
        demo = {
            "actions": motion(number, 7),
            "rewards": np.zeros(number),
            "states": motion(number, 32),
            "obs/robot0_joint_pos": motion(number, 7, 100),
            "obs/robot0_joint_pos_cos": motion(number, 7),
            "obs/robot0_gripper_qpos": motion(number, 2, 200),
            "obs/robot0_eef_pos": motion(number),
            "obs/object": motion(number, 10),
            "obs/agentview_image": film(number),
            "next_obs/agentview_image": film(number, first=1),
        }
        arrays |= {f"data/demo_{number}/{name}": values for name, values in demo.items()}
    controller = {"type": "OSC_POSE", "control_delta": True}
    about = {
        "env_name": "Lift",
        "env_kwargs": {"control_freq": 25, "controller_configs": controller},
    }
    path = write_hdf5(tmp_path / "image.hdf5", arrays, {"data": {"env_args": json.dumps(about)}})
    _, [short, episode] = imported(path, tmp_path)
    assert (short.steps, episode.labels.task, episode.spec.rate_hz) == (2, "Lift", 25)
    np.testing.assert_array_equal(
        episode.seen(JOINTS), np.hstack([motion(10, 7, 100), motion(10, 2, 200)])
    )
    np.testing.assert_array_equal(episode.seen("agentview_image"), film(10))
    np.testing.assert_array_equal(episode.seen("obs/object"), motion(10, 10))
    assert episode.spec.camera_names == ("agentview_image",)
    assert (episode.spec.action.space, episode.spec.action.mode) == ("cartesian", "relative")


def test_a_libero_suite(tmp_path):
    for number, said in enumerate(["open the drawer", "turn on the stove"]):
        demo = {
            "actions": motion(4, 7, number),
            "robot_states": motion(4, 9),
            "obs/joint_states": motion(4, 7),
            "obs/gripper_states": motion(4, 2),
            "obs/ee_states": motion(4, 6),
            "obs/agentview_rgb": film(4, 128, 128),
            "obs/eye_in_hand_rgb": film(4, 128, 128, 9),
        }
        about = {
            "problem_info": json.dumps({"language_instruction": said}),
            "macros_image_convention": "opengl",
        }
        write_hdf5(
            tmp_path / f"suite/{number}.hdf5",
            {f"data/demo_0/{k}": v for k, v in demo.items()},
            {"data": about},
        )
    result, episodes = imported(tmp_path / "suite", tmp_path)
    assert [e.labels.instruction for e in episodes] == ["open the drawer", "turn on the stove"]
    assert len(episodes[0].spec.joints) == 9 and warned(result, "upside down")
    np.testing.assert_array_equal(episodes[1].seen("eye_in_hand_rgb"), film(4, 128, 128, 9))


@pytest.mark.parametrize("width", [20, 21])
def test_raw_robosuite_gives_the_robots_joints_if_its_model_explains_the_states(tmp_path, width):
    model = """<mujoco><worldbody><body><freejoint name="cube"/></body>
        <body><body><joint name="gripper0_finger" type="slide"/></body><joint name="robot0_joint1"/>
        </body></worldbody></mujoco>"""
    arrays = {"data/demo_1/states": motion(5, width - 2), "data/demo_1/actions": motion(5, 7)}
    path = write_hdf5(tmp_path / "demo.hdf5", arrays, {"data/demo_1": {"model_file": model}})
    _, [episode] = imported(path, tmp_path)
    if width == 20:
        assert [(j.name, j.unit) for j in episode.spec.joints] == [
            ("robot0_joint1", "rad"),
            ("gripper0_finger", "m"),
        ]
        np.testing.assert_array_equal(episode.seen(JOINTS), motion(5, 18)[:, 8:10])
    else:
        np.testing.assert_array_equal(episode.seen(JOINTS), motion(5, 19))


@pytest.mark.parametrize("compressed", [False, True])
def test_aloha(tmp_path, compressed):
    images = film(6, 144, 192)
    for number in (0, 1):
        kept = images
        if compressed:
            files = [cv2.imencode(".jpg", image)[1].reshape(-1) for image in images]
            kept = np.array([np.pad(file, (0, 9000 - len(file))) for file in files])
        arrays = {
            "observations/qpos": motion(6, 14, number),
            "observations/qvel": motion(6, 14),
            "observations/images/cam_high": kept,
            "action": motion(6, 14, 9),
            "compress_len": np.ones((1, 6)),
        }
        write_hdf5(
            tmp_path / f"fold/episode_{number}.hdf5", arrays, {"/": {"compress": compressed}}
        )
    (tmp_path / "fold/episode_2.hdf5").write_bytes(
        (tmp_path / "fold/episode_1.hdf5").read_bytes()[:3000]
    )
    result, [_, episode] = imported(tmp_path / "fold", tmp_path)
    assert warned(result, "episode_2.hdf5", "not whole")
    assert (episode.labels.task, episode.spec.rate_hz, episode.spec.joint_names[6]) == (
        "fold",
        50,
        "left_gripper",
    )
    np.testing.assert_array_equal(episode.seen(JOINTS), motion(6, 14, 1))
    assert np.abs(episode.seen("cam_high").astype(int) - images).mean() < 4
    if not compressed:
        *_, exact = imported(tmp_path / "fold", tmp_path, "lossless: true")[1]
        np.testing.assert_array_equal(exact.seen("cam_high"), images)


def test_droid(tmp_path):
    folder, start_ms = (
        tmp_path / "success/2023-07-07/Fri_Jul__7",
        1000 * EPOCH_S + 67 * np.arange(8),
    )
    arrays = {
        "observation/robot_state/joint_positions": motion(8, 7),
        "observation/robot_state/gripper_position": np.linspace(0, 1, 8),
        "observation/timestamp/control/step_start": start_ms,
        "observation/timestamp/cameras/111_estimated_capture": start_ms - 40,
        "observation/camera_type/111": np.zeros(8),
        "observation/camera_type/222": np.ones(8),
        "action/joint_position": motion(8, 7, 1),
        "action/gripper_position": np.ones(8),
        "action/cartesian_velocity": motion(8, 6),
    }
    write_hdf5(
        folder / "trajectory.h5", arrays, {"/": {"success": True, "current_task": "Wipe it"}}
    )
    (folder / "metadata_x.json").write_text('{"wrist_cam_serial": "111", "ext1_cam_serial": "222"}')
    for name in ("111", "111-stereo"):
        write_video(folder / f"recordings/MP4/{name}.mp4", range(7), fps=60)
    result, [episode] = imported(tmp_path / "success", tmp_path)
    assert (episode.labels.instruction, episode.labels.success, episode.spec.rate_hz) == (
        "Wipe it",
        True,
        15,
    )
    assert episode.spec.camera_names == ("wrist",) and warned(result, "ext1 is missing")
    assert numbers_in(episode.seen("wrist", episode.usable_steps())) == [*range(7)]
    assert episode.times("wrist")[0] == EPOCH_S - 0.04 and episode.read("steps/time")[0] == EPOCH_S
    np.testing.assert_array_equal(
        episode.read("steps/executed"), np.c_[motion(8, 7, 1), np.ones(8)]
    )
    assert episode.spec.action_names == episode.spec.joint_names


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    other = write_hdf5(tmp_path / "private.h5", {"secret": motion(3)})
    arrays = {"observations/qpos": motion(3), "leak": h5py.ExternalLink(other, "secret")}
    result, [episode] = imported(write_hdf5(tmp_path / "episode.h5", arrays), tmp_path)
    assert episode.spec.signals == () and warned(result, "leak", "link")
    with pytest.raises(InputError, match=r"(?s)It holds:\s+secret.*none of the layouts"):
        imported(other, tmp_path)


def write_zarr(path, arrays, ends=(4, 10), zarr_format=2):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    root["meta/episode_ends"] = np.array(ends)
    for name, values in arrays.items():
        root.create_array(f"data/{name}", data=values, chunks=(3, *values.shape[1:]))
    return path


@pytest.mark.parametrize("packing", ["folder", "zip", "zip with a folder", "v3"])
def test_diffusion_policy(tmp_path, packing):
    arrays = {"state": motion(10, 5), "action": motion(10, 2, 50), "img": np.float32(film(10))}
    path = write_zarr(tmp_path / "pusht.zarr", arrays, zarr_format=2 + (packing == "v3"))
    if "zip" in packing:
        inside = (tmp_path, path.name) if "folder" in packing else (path,)
        path = shutil.make_archive(tmp_path / "pusht.zarr", "zip", *inside)
    result, [first, second] = imported(path, tmp_path)
    assert (first.steps, second.labels.task) == (4, "pusht") and warned(result, "10 Hz is assumed")
    np.testing.assert_array_equal(second.seen(JOINTS), motion(6, 5, 4))
    np.testing.assert_array_equal(second.read("steps/target"), motion(6, 2, 54))
    np.testing.assert_array_equal(second.seen("img"), film(6, first=4))


def test_diffusion_policys_real_recordings_have_times_and_videos(tmp_path):
    arrays = {
        "robot_joint": motion(10, 6),
        "robot_eef_pose": motion(10, 6),
        "action": motion(10, 6),
    }
    write_zarr(
        tmp_path / "real/replay_buffer.zarr", arrays | {"timestamp": 50 + np.arange(10) / 10}
    )
    write_video(tmp_path / "real/videos/1/0.mp4", range(18), fps=30)
    _, [_, episode] = imported(tmp_path / "real", tmp_path)
    assert numbers_in(episode.seen("camera_0")) == [*range(0, 18, 3)]
    assert episode.spec.joint_names[0] == "robot_joint_0"


def umi(path):
    widths = {"eef_pos": 3, "eef_rot_axis_angle": 3, "gripper_width": 1, "demo_start_pose": 6}
    arrays = {f"robot0_{name}": motion(10, width) for name, width in widths.items()}
    return write_zarr(path, arrays | {"camera0_rgb": film(10, 224, 224)})


def test_umi(tmp_path):
    result, [_, episode] = imported(umi(tmp_path / "cup.zarr"), tmp_path)
    assert [value.unit for value in episode.spec.action.dimensions] == [*"mmm", *["rad"] * 3, "m"]
    np.testing.assert_array_equal(episode.read("steps/target")[:-1], episode.seen(JOINTS)[1:])
    assert numbers_in(episode.seen("camera0_rgb")) == [*range(4, 10)]
    assert (episode.spec.rate_hz, episode.spec.action.space, result.warnings) == (
        59.94,
        "cartesian",
        [],
    )


def declare(path, **settings):
    (path / ".zarray").write_text(json.dumps(json.loads((path / ".zarray").read_text()) | settings))


def test_a_missing_codec_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    declare(
        umi(tmp_path / "cup.zarr") / "data/camera0_rgb", compressor={"id": "imagecodecs_jpegxl"}
    )
    with pytest.raises(
        InputError, match=r"camera0_rgb.*imagecodecs_jpegxl.*pip install imagecodecs"
    ):
        imported(tmp_path / "cup.zarr", tmp_path)


def test_a_pickled_array_is_never_loaded(tmp_path):
    path = write_zarr(tmp_path / "set.zarr", {"state": motion(10), "extra": motion(10)})
    declare(path / "data/extra", compressor=None, filters=[{"id": "pickle"}])
    (path / "data/extra/0.0").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode())
    result, _ = imported(path, tmp_path)
    assert warned(result, "extra", "pickled") and not (tmp_path / "made").exists()


def test_ends_that_do_not_fit_the_arrays(tmp_path):
    result, episodes = imported(
        write_zarr(tmp_path / "a.zarr", {"state": motion(10)}, (4, 4, 12, 20)), tmp_path
    )
    assert [episode.steps for episode in episodes] == [4, 6] and warned(result, "stops at 20")
    with pytest.raises(InputError, match="ascending"):
        imported(write_zarr(tmp_path / "b.zarr", {"state": motion(10)}, (6, 4)), tmp_path)
    shutil.rmtree(tmp_path / "b.zarr/meta")
    with pytest.raises(InputError, match=r"episode_ends.*It holds: data/state"):
        imported(tmp_path / "b.zarr", tmp_path)


def test_several_actions_call_for_a_mapping(tmp_path):
    arrays = {"robot_state": motion(10), "action/delta": motion(10, 4), "action/pos": motion(10, 5)}
    source = write_zarr(tmp_path / "set.zarr", arrays)
    assert len(confirmed(source, tmp_path)[1]) == 2
    *_, episode = imported(source, tmp_path, "action: {from: action/pos, space: cartesian}")[1]
    np.testing.assert_array_equal(episode.read("steps/target"), motion(6, 5, 4))


@pytest.mark.parametrize(("zarr_format", "chunk"), [(2, "1.0"), (3, "c/1/0")])
def test_steps_whose_chunk_file_is_missing_are_not_learned_from(tmp_path, zarr_format, chunk):
    arrays = {"state": motion(10), "action": motion(10, first=5), "reward": np.zeros(10)}
    path = write_zarr(tmp_path / "part.zarr", arrays, zarr_format=zarr_format)
    (path / "data/action" / chunk).unlink()
    result, episodes = imported(path, tmp_path)
    assert [e.usable_steps().tolist() for e in episodes] == [[0, 1, 2], [2, 3, 4, 5]]
    assert warned(result, "action has no files")


def test_a_black_first_frame_does_not_decide_the_scale_of_float_images(tmp_path):
    images = np.float32(film(10))
    images[[0, 4]] = 0
    path = write_zarr(tmp_path / "dark.zarr", {"state": motion(10), "img": images // 2})
    _, episodes = imported(path, tmp_path)
    np.testing.assert_array_equal(np.concatenate([e.seen("img") for e in episodes]), images // 2)


def test_damage_in_a_zip_costs_only_the_episodes_that_it_touches(tmp_path):
    folder = write_zarr(tmp_path / "set.zarr", {"state": motion(10)})
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
    flip_bit(path, path.read_bytes().index((folder / "data/state/0.0").read_bytes()))
    result, [episode] = imported(path, tmp_path)
    assert episode.steps == 6 and warned(result, "episode 0: Not imported", "CRC")


def test_renamed_files_are_known_again_and_equal_ones_stay_apart(tmp_path):
    for name, first in (("a", 0), ("b", 0), ("c", 7)):
        write_hdf5(tmp_path / f"set/{name}.h5", {"observations/qpos": motion(5, first=first)})
    assert len(imported(tmp_path / "set", tmp_path)[1]) == 3
    (tmp_path / "set/c.h5").rename(tmp_path / "set/0.h5")
    assert imported(tmp_path / "set", tmp_path)[0].episodes == []


@pytest.mark.parametrize("chunks", [None, True])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("observations/qpos", (3_000_000, 14)), ("observations/images/top", (50, 9000, 9000, 3))],
)
def test_hdf5_rows_that_were_never_written_are_refused(tmp_path, name, shape, chunks):
    with h5py.File(path := tmp_path / "episode.h5", "w") as file:
        file.create_dataset(name, shape, "u1" if len(shape) == 4 else "f4", chunks=chunks)
        if "images" in name:
            file["observations/qpos"] = motion(50)
    with pytest.raises(InputError, match=f"{name} declares {shape[0]:,} rows, but .* holds 0"):
        imported(path, tmp_path)
    if "images" in name:
        assert imported(path, tmp_path, "cameras: none")[1][0].steps == 50


@pytest.mark.parametrize(("rows", "chunks"), [(3_000_000, (8, 3)), (300, None)])
def test_an_hdf5_recording_that_filled_only_its_start_is_taken_that_far(tmp_path, rows, chunks):
    with h5py.File(path := tmp_path / "episode.h5", "w") as file:
        for name in ("observations/qpos", "action", "observations/effort"):
            dataset = file.create_dataset(name, (rows, 3), "f4", chunks=chunks)
            if "effort" not in name:
                dataset[:20] = motion(20)
        images = file.create_dataset("top", (rows, 32, 48, 3), "u1", chunks=(1, 32, 48, 3))
        images[:5], images[6:20] = film(5), film(14, first=6)
    if chunks is None:
        with h5py.File(path, "a") as file:
            file["top"][20:] = 0
    result, [episode] = imported(path, tmp_path)
    assert warned(result, "first 20 of") and warned(result, "effort declares")
    assert episode.steps == 20 and episode.spec.signals == ()
    assert numbers_in(episode.seen("top", episode.usable_steps())) == [*range(5), *range(6, 20)]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("data/state", (3_000_000, 14), "state declares 3,000,000 rows"),
        ("data/img", (50, 9000, 9000, 3), "img declares 50 rows"),
        ("meta/episode_ends", (10**10,), "files of episode_ends are missing"),
    ],
)
def test_zarr_rows_that_were_never_written_are_refused(tmp_path, name, shape, cause, zarr_format):
    path = write_zarr(tmp_path / "a.zarr", {"state": motion(50)}, shape[:1], zarr_format)
    zarr.open_group(path).create_array(name, shape=shape, dtype="u1", overwrite=True)
    with pytest.raises(InputError, match=cause):
        imported(path, tmp_path)


@pytest.mark.parametrize(("is_filmed", "steps"), [(True, 6), (False, 4)])
def test_last_rows_of_zeros_are_cut_only_if_the_images_are_blank_too(tmp_path, is_filmed, steps):
    numbers, images = motion(6, 14, 1), film(6, 144, 192)
    numbers[4:], images[4:] = 0, images[4:] * is_filmed
    arrays = {"observations/qpos": numbers, "observations/images/top": images, "action": numbers}
    _, [episode] = imported(write_hdf5(tmp_path / "fold/episode_0.hdf5", arrays), tmp_path)
    assert episode.steps == steps


def test_a_group_in_place_of_alohas_joints_is_refused_by_name(tmp_path):
    file = write_hdf5(tmp_path / "arms.hdf5", {"observations/qpos/left": motion(6, 7)})
    with pytest.raises(InputError, match=r"arms\.hdf5"):
        imported(file, tmp_path)
