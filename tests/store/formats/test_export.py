"""Exports, read by the real LeRobot and by the MCAP and rosbags libraries."""

import json
from dataclasses import replace

import cv2
import mcap.reader
import numpy as np
import pyarrow.parquet as pq
import pytest
from rosbags.highlevel import AnyReader

from robot_cl import workflows
from robot_cl.core import JOINTS, Actor, InputError, Signal
from robot_cl.learn.methods.corrections import taught_steps
from robot_cl.store import EpisodeStore, Labels, Origin
from robot_cl.store.formats.lerobot import writer
from sources import CAMERA, EPOCH_S, MOTORS, Bag, imported, lerobot, motion, warned
from support import (
    cli_json,
    flip_bit,
    make_spec,
    make_step,
    make_steps,
    numbered_image,
    numbers_in,
    store_episode,
    stored,
    video_spec,
    video_steps,
)


def load(root, **settings):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset("local/export", root=root, video_backend="pyav", **settings)


def pixels(image):
    return np.rint(255 * image.permute(1, 2, 0).numpy()).astype(np.uint8)


def test_lerobot_loads_simulated_episodes_with_equal_numbers(workspace, tmp_path):
    result = cli_json(
        "export", "format=lerobot", f"to={tmp_path / 'out'}", f"workspace={workspace}"
    )
    by_id = {episode.id: episode for episode in stored(workspace)}
    episodes = [by_id[episode_id] for episode_id in result["episodes"]]
    dataset = load(tmp_path / "out", delta_timestamps={"action": [0, 0.1]})
    assert (dataset.num_episodes, len(dataset), dataset.fps) == (16, result["steps"], 10)
    joints = np.concatenate([episode.seen(JOINTS) for episode in episodes])
    exact = dataset.hf_dataset.with_format(None)
    assert exact["observation.state"][:] == joints.tolist()
    assert exact["action"][:] == np.concatenate([e.read("steps/target") for e in episodes]).tolist()
    last = dataset[len(dataset) - 1]
    np.testing.assert_array_equal(
        pixels(last["observation.images.wrist"]), episodes[-1].seen("wrist")[-1]
    )
    assert last["task"] == episodes[-1].labels.instruction and last["action_is_pad"].tolist() == [
        False,
        True,
    ]
    stats = dataset.meta.stats["observation.state"]
    assert stats["std"] == pytest.approx(joints.std(axis=0))
    assert stats["q99"] == pytest.approx(np.quantile(joints, 0.99, axis=0))
    assert dataset.meta.stats["observation.images.wrist"]["mean"].shape == (3, 1, 1)


@pytest.mark.parametrize(
    "origin", ["recorded", "slow camera", "libx264", "libx264 closed", "libsvtav1"]
)
def test_lerobot_decodes_exported_video_to_the_same_frames(tmp_path, origin):
    workspace, spec = tmp_path / "workspace", video_spec(("top",))
    if origin.startswith("lib"):
        options = {"g": "8", "bf": "2"} if "closed" in origin else None
        source = lerobot(tmp_path / "set", "v3.0", codec=origin.split()[0], options=options)
        imported(source, tmp_path)
    for first in (0, 20) if not origin.startswith("lib") else ():
        steps = video_steps(spec, 9, first)
        for number in range(1, 9, 2) if origin == "slow camera" else ():
            steps[number].observation.capture_times["top"] = steps[number - 1].observation.time
        store_episode(workspace, spec, steps, number=first)
    result = workflows.export("lerobot", tmp_path / "out", workspace=workspace)
    expected = np.concatenate([episode.seen("top") for episode in stored(workspace)])
    shown = np.array([pixels(item[CAMERA]) for item in load(tmp_path / "out")])
    assert numbers_in(shown) == numbers_in(expected)
    if not warned(result, "encoded anew"):
        np.testing.assert_array_equal(shown, expected)
    assert warned(result, "encoded anew") == (origin in ("slow camera", "libx264"))


def test_lerobots_own_recording_with_depth_imports_with_its_numbers(tmp_path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    image = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    vector = {"dtype": "float32", "shape": (3,), "names": MOTORS}
    depth = image | {"shape": (64, 96, 1), "info": {"is_depth_map": True}}
    features = {
        "observation.state": vector,
        "action": vector,
        CAMERA: image,
        "observation.images.depth": depth,
    }
    dataset = LeRobotDataset.create(
        "local/set",
        30,
        features,
        root=tmp_path / "set",
        video_backend="pyav",
        streaming_encoding=True,
    )
    for number, state in enumerate(motion(14)):
        metres = np.full((64, 96, 1), 0.5 + number / 10, np.float32)
        frame = {CAMERA: numbered_image(number, 64, 96), "observation.images.depth": metres}
        dataset.add_frame(frame | {"observation.state": state, "action": -state, "task": "go"})
        if number in (4, 13):
            dataset.save_episode()
    dataset.finalize()
    _, [_, episode] = imported(tmp_path / "set", tmp_path)
    assert numbers_in(episode.seen("top")) == [*range(5, 14)]
    np.testing.assert_array_equal(episode.read("steps/target"), -motion(9, first=5))
    assert episode.seen("observation.images.depth")[:, 9, 9] == pytest.approx(
        np.arange(10, 19) / 10, abs=0.002
    )


@pytest.mark.parametrize(("suffix", "channels"), [(".jpg", 1), (".png", 1), (".png", 4)])
def test_lerobot_loads_any_camera_with_the_shape_that_is_declared(tmp_path, suffix, channels):
    bag = Bag()
    for number in range(3):
        bag.joints(number / 10, motion(1, first=number)[0])
        image = np.full((24, 32, channels), 50 + 50 * number, np.uint8)
        bag.compressed(number / 10, cv2.imencode(suffix, image)[1].tobytes(), suffix[1:])
    imported(bag.write(tmp_path / "bag"), tmp_path, "action: next_joints")
    workflows.export("lerobot", tmp_path / "out", workspace=tmp_path / "workspace")
    dataset, key = load(tmp_path / "out"), "observation.images.wrist"
    shown = pixels(dataset[1][key])
    assert shown.shape == tuple(dataset.features[key]["shape"]) == (24, 32, 3)
    assert np.abs(shown - 100.0).max() <= 1


def test_only_stills_with_a_new_header_are_decoded_for_an_export(tmp_path, monkeypatch):
    bag, decoded, decode = Bag(), [], writer.decode_still
    for number in range(6):
        bag.joints(number / 10, motion(1, first=number)[0])
        image = numbered_image(number, 24, 32)[..., : 1 if number == 4 else 3]
        bag.compressed(number / 10, cv2.imencode(".jpg", image)[1].tobytes(), "jpeg")
    imported(bag.write(tmp_path / "bag"), tmp_path, "action: next_joints")
    monkeypatch.setattr(writer, "decode_still", lambda data: decoded.append(1) or decode(data))
    workflows.export("lerobot", tmp_path / "out", workspace=tmp_path / "workspace")
    table = pq.read_table(tmp_path / "out/data/chunk-000/file-000.parquet")
    files = table["observation.images.wrist"].to_pylist()
    assert [n for n, file in enumerate(files) if file["bytes"][1:4] == b"PNG"] == [4]
    assert len(decoded) == 2


def test_video_with_red_and_blue_swapped_is_exported_in_true_colours(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[4], options={"g": "2", "bf": "0"})
    imported(source, tmp_path, "swap_red_blue: true")
    workflows.export("lerobot", tmp_path / "out", workspace=tmp_path / "workspace")
    shown = pixels(load(tmp_path / "out")[0][CAMERA]).astype(int)
    assert np.abs(shown - numbered_image(0, 64, 96)[..., ::-1]).mean() < 4


def test_holds_become_stay_actions(tmp_path):
    spec = make_spec(joints="a")
    steps = [make_step(spec, index, taught=False) for index in range(4)]
    steps = [
        replace(step, executed=None) if index in (0, 2) else step
        for index, step in enumerate(steps)
    ]
    failed = store_episode(tmp_path, spec, steps)
    workflows.episodes(episode=failed.id, set_success=False, workspace=tmp_path)
    with pytest.raises(InputError, match=r"fit to imitate\. everything=true"):
        workflows.export("lerobot", tmp_path / "out", workspace=tmp_path)
    result = workflows.export("lerobot", tmp_path / "out", everything=True, workspace=tmp_path)
    assert [item["action"].item() for item in load(tmp_path / "out")] == [0, 1.5, 1.5, 3.5]
    assert warned(result, "without an action")


def store_driven(workspace, kind, who, success, first):
    """`who` has a letter a step: Teacher, Policy, Accepted by the teacher, or Hold."""
    spec, store = video_spec(("top",)), EpisodeStore(workspace)
    writer = store.writer(spec, Labels("task", "do it"), Origin(kind, "task"), patient=True)
    for letter, step in zip(who, video_steps(spec, len(who), first), strict=True):
        actor = {"T": Actor.TEACHER, "H": Actor.HOLD}.get(letter, Actor.POLICY)
        executed = None if letter == "H" else step.executed
        target = executed if letter in "TA" else None
        writer.append(replace(step, actor=actor, executed=executed, target=target))
    writer.finish(success)
    writer.wait()
    return store.get(writer.id)


@pytest.fixture
def mixed(tmp_path):
    """Frames are numbered by tens: 0 to 9 are the first episode's."""
    rows = [
        ("demonstration", "HTTHTT", True),
        ("demonstration", "TTT", False),
        ("rollout", "PPP", True),
        ("correction", "PPTTPAAP", True),
        ("correction", "PTTPTT", False),
        ("rollout", "PPP", False),
    ]
    *_, last = (store_driven(tmp_path / "ws", *row, 10 * n) for n, row in enumerate(rows))
    EpisodeStore(tmp_path / "ws").relabel(
        last, task="other", instruction="do the other", success=True
    )
    return tmp_path / "ws"


def test_by_default_lerobot_gets_only_steps_that_are_fit_to_imitate(mixed, tmp_path):
    result = workflows.export("lerobot", tmp_path / "out", workspace=mixed)
    frames = {}
    for item in load(tmp_path / "out"):
        number = numbers_in(pixels(item[CAMERA]))
        assert number == item["observation.state"][0]
        frames.setdefault(item["episode_index"].item(), []).append(number)
    fit = [[1, 2, 3, 4, 5], [32, 33], [35, 36], [41, 42], [50, 51, 52]]
    assert sorted(frames.values()) == fit and (result.left_out, result.steps) == (2, 14)
    _, back = imported(tmp_path / "out", tmp_path)
    assert sorted(numbers_in(episode.seen("top")) for episode in back) == fit
    assert all(e.is_usable_demo or e.corrective or e.hindsight for e in back)
    assert sum(taught_steps(e).sum() for e in back if e.corrective) == 4
    bag = workflows.export("mcap", tmp_path / "bag", workspace=mixed)
    assert bag.episodes == result.episodes


@pytest.mark.parametrize("format", ["lerobot", "mcap"])
def test_who_drove_each_step_comes_back_from_an_export(mixed, tmp_path, format):
    def driving(episode):
        fit = episode.is_usable_demo, episode.corrective, episode.hindsight, episode.interventions()
        steps = episode.read("steps/actor").tolist(), episode.usable_steps().tolist()
        return episode.seen(JOINTS)[0, 0], episode.origin.kind, episode.labels.success, fit, steps

    workflows.export(format, tmp_path / "out", everything=True, workspace=mixed)
    _, back = imported(tmp_path / "out", tmp_path)
    assert sorted(map(driving, back)) == sorted(map(driving, stored(mixed)))
    if format == "lerobot":  # LeRobot's tools write a data set anew, without our file.
        (tmp_path / "out/meta/robot_cl.json").unlink()
        _, plain = imported(tmp_path / "out", tmp_path / "plain")
        taught = {int(e.seen(JOINTS)[step, 0]) for e in plain for step in e.usable_steps()}
        assert taught == {1, 2, 4, 5, 10, 11, 12, 32, 33, 41, 42, 44, 45}
    else:
        (tmp_path / "joined").mkdir()
        _, [joined] = imported(tmp_path / "out", tmp_path / "joined", "cut: none")
        taught = joined.seen(JOINTS, joined.usable_steps())[:, 0].tolist()
        assert taught == [1, 2, 4, 5, 32, 33, 35, 36]


def test_an_export_whose_labels_no_longer_fit_it_is_refused(mixed, tmp_path):
    workflows.export("lerobot", out := tmp_path / "out", everything=True, workspace=mixed)
    listed = out / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(listed).slice(1), listed)
    data = out / "data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(data, filters=[("episode_index", ">", 0)]), data)
    with pytest.raises(InputError, match="labels 6 episodes, but there are 5"):
        imported(out, tmp_path)
    flip_bit(out / "meta/robot_cl.json")
    with pytest.raises(InputError, match="Export again"):
        imported(out, tmp_path)


@pytest.mark.parametrize("format", ["lerobot", "mcap"])
def test_an_export_is_not_imported_beside_the_episodes_that_it_came_from(workspace, format):
    before = stored(workspace)
    workflows.export(format, workspace.with_name("out"), task="red_to_yellow", workspace=workspace)
    result = workflows.import_(workspace.with_name("out"), task="other", workspace=workspace)
    assert stored(workspace) == before and result.already_imported == 8


def test_the_bag_is_ros_2_and_comes_back_whole(tmp_path):
    spec = replace(video_spec(("top cam",)), signals=(Signal("depth", (4, 6), "uint16", "mm"),))
    depth = {"depth": np.arange(24, dtype=np.uint16).reshape(4, 6)}
    for first in (0, 50):
        steps = [
            replace(s, observation=replace(s.observation, signals=depth))
            for s in video_steps(spec, 5, first)
        ]
        store_episode(tmp_path / "ws", spec, steps, task=f"task{first}")
    workflows.export("mcap", tmp_path / "bag", workspace=tmp_path / "ws")

    with AnyReader([tmp_path / "bag"]) as bag:
        times, by_topic = [], {}
        for connection, time, data in bag.messages():
            times.append(time)
            by_topic.setdefault(connection.topic, []).append(
                bag.deserialize(data, connection.msgtype)
            )
    assert times == sorted(times)
    assert [m.position[0] for m in by_topic["/joint_states"]] == [*range(5), *range(50, 55)]
    assert by_topic["/joint_commands"][1].position.tolist() == [2, 2.1]
    assert by_topic["/camera/top_cam/image_raw/compressed"][0].format == "jpeg"
    assert by_topic["/signals/depth"][0].encoding == "16UC1"
    assert json.loads(by_topic["/robot_cl/episode"][1].data)["instruction"] == "do task50"

    workflows.export("mcap", tmp_path / "one.mcap", workspace=tmp_path / "ws")
    with (tmp_path / "one.mcap").open("rb") as file:
        reader = mcap.reader.make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2" and len([*reader.iter_messages()]) == len(
            times
        )
    for old, new in zip(
        stored(tmp_path / "ws"), imported(tmp_path / "one.mcap", tmp_path)[1], strict=True
    ):
        assert (new.spec, new.labels) == (old.spec, old.labels)
        assert numbers_in(new.seen("top cam")) == numbers_in(old.seen("top cam"))
        for name in (JOINTS, "depth"):
            np.testing.assert_array_equal(new.seen(name), old.seen(name))
        np.testing.assert_array_equal(new.read("steps/target"), old.read("steps/target"))


@pytest.mark.parametrize("format", ["lerobot", "mcap"])
def test_an_export_that_cannot_be_made_leaves_nothing_and_overwrites_nothing(tmp_path, format):
    workspace, out = tmp_path / "workspace", tmp_path / "exports" / "out"
    with pytest.raises(InputError, match="no such episodes"):
        workflows.export(format, out, workspace=workspace)
    specs = make_spec(), make_spec(cameras=("eye", "other"))
    first, _ = (store_episode(workspace, spec, make_steps(spec, 3)) for spec in specs)
    with pytest.raises(InputError, match=r"differ in their cameras.*cameras=\["):
        workflows.export(format, out, workspace=workspace)
    with pytest.raises(InputError, match="already exists"):
        workflows.export(format, workspace, workspace=workspace)
    assert (
        workflows.export(format, tmp_path / "eye", cameras=["eye"], workspace=workspace).steps == 6
    )
    flip_bit(first.path / "sensors/eye/values/c.0.0.0.0")
    with pytest.raises(InputError, match=f"{first.id} is damaged"):
        workflows.export(format, out, cameras=["eye"], workspace=workspace)
    assert not [*out.parent.iterdir()]


def test_lerobot_gets_neither_a_gap_nor_a_stale_step(tmp_path):
    bag = Bag().teleoperation().teleoperation(start=30)
    bag.messages = [
        m for m in bag.messages if m[1] != "/joint_states" or m[0] < (EPOCH_S + 30.5) * 1e9
    ]
    _, [episode] = imported(bag.write(tmp_path / "bag"), tmp_path)
    result = workflows.export("lerobot", tmp_path / "set", workspace=tmp_path / "workspace")
    assert warned(result, "1 more episodes") and result.steps == episode.usable["target"] < 40
    assert [*load(tmp_path / "set").meta.episodes["length"]] == [20, result.steps - 20]


def test_a_large_signal_that_never_came_does_not_stop_a_bag(tmp_path):
    spec = replace(make_spec(), signals=(Signal("depth", (48, 64), "uint16", "mm"),))
    store_episode(tmp_path / "ws", spec, make_steps(spec, 3))
    workflows.export("mcap", tmp_path / "bag", workspace=tmp_path / "ws")
    with AnyReader([tmp_path / "bag"]) as bag:
        assert bag.topics["/joint_states"].msgcount == 3
