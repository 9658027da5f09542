"""Importing LeRobot data sets, and what holds for importing anything."""

import hashlib
import http.server
import json
import shutil
import threading
from urllib.parse import unquote

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robot_cl import workflows
from robot_cl.core import JOINTS, InputError
from robot_cl.store.formats import staging
from sources import CAMERA, MOTORS, imported, lerobot, motion, warned, write_table, write_video
from support import cli_json, contents, numbers_in, stored

pytestmark = pytest.mark.slow


def frames(episodes):
    return [numbers_in(episode.seen("top")) for episode in episodes]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("codec", ["libx264", "libsvtav1"])
def test_each_version_imports_with_its_own_values_and_video(tmp_path, version, codec):
    source = lerobot(tmp_path / "set", version, codec=codec)
    result, episodes = imported(source, tmp_path)
    assert frames(episodes) == [[*range(12)], [*range(12, 32)], [*range(32, 41)]]
    second = episodes[1]
    np.testing.assert_array_equal(second.seen(JOINTS), motion(20, first=12))
    np.testing.assert_array_equal(second.read("steps/target"), motion(20, first=12) + 1)
    assert (second.spec.joint_names, second.spec.rate_hz) == (tuple(MOTORS), 10)
    assert (second.labels.task, second.labels.instruction) == ("pick_it_up", "Pick it up.")
    assert {joint.unit for joint in second.spec.joints} == {"unknown"} and warned(result, "units")
    packets = set()
    for path in source.rglob("*.mp4"):
        with av.open(str(path)) as video:
            packets |= {bytes(packet) for packet in video.demux()}
    assert {packet.data for packet in second.packets("top")} <= packets


def test_merged_sets_keep_every_frame_with_its_own_numbers(tmp_path):
    imported(lerobot(tmp_path / "one", "v3.0", (7, 8)), tmp_path)
    imported(lerobot(tmp_path / "two", "v2.1", (5, 19), first=100), tmp_path)
    workflows.export("lerobot", tmp_path / "merged", workspace=tmp_path / "workspace")
    (tmp_path / "again").mkdir()
    _, episodes = imported(tmp_path / "merged", tmp_path / "again")
    assert [*map(len, frames(episodes))] == [7, 8, 5, 19]
    assert frames(episodes) == [(64 * e.seen(JOINTS)[:, 0]).tolist() for e in episodes]


def test_an_offset_beyond_the_video_is_named(tmp_path):
    path = lerobot(tmp_path / "set", "v3.0") / "meta/episodes/chunk-000/file-000.parquet"
    rows = pq.read_table(path).to_pylist()
    rows[2] |= {f"videos/{CAMERA}/from_timestamp": 200.0, f"videos/{CAMERA}/to_timestamp": 200.9}
    write_table(path, pa.Table.from_pylist(rows))
    # With a spare frame, the video itself does not show where each episode is.
    write_video(tmp_path / f"set/videos/{CAMERA}/chunk-000/file-000.mp4", range(42))
    result, episodes = imported(tmp_path / "set", tmp_path)
    assert warned(result, "episode 2", "200.00 s", "ends at 4.10 s")
    assert [episode.spec.camera_names for episode in episodes] == [("top",), ("top",), ()]


def test_a_video_one_frame_short_is_named_and_its_last_step_is_not_learned(tmp_path):
    source = lerobot(tmp_path / "set")
    write_video(source / f"videos/chunk-000/{CAMERA}/episode_000001.mp4", range(12, 31))
    result, episodes = imported(source, tmp_path)
    assert warned(result, "episode 1", "20 steps", "top has 19")
    assert (episodes[1].steps, episodes[1].usable) == (20, {"target": 19, "executed": 20})


def test_a_camera_with_a_rate_of_its_own_is_aligned_by_time(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[10])
    write_video(source / f"videos/chunk-000/{CAMERA}/episode_000000.mp4", range(30), fps=30)
    assert frames(imported(source, tmp_path)[1]) == [[*range(0, 30, 3)]]


def test_what_is_partly_missing_imports_as_far_as_it_goes(tmp_path):
    source = lerobot(tmp_path / "set", lengths=(5, 5, 5, 5, 5))
    (source / "data/chunk-000/episode_000000.parquet").unlink()
    videos = sorted(source.rglob("*.mp4"))
    videos[1].write_text("version https://git-lfs.github.com/spec/v1\n")
    videos[2].unlink()
    (source / "data/chunk-000/episode_000002.parquet").write_bytes(b"PAR1 no footer")
    lines = (source / "meta/episodes.jsonl").read_text()
    (source / "meta/episodes.jsonl").write_text(lines[:-20])
    result, episodes = imported(source, tmp_path)
    assert [(len(e.spec.joints), len(e.spec.cameras)) for e in episodes] == [
        (0, 1),
        (3, 0),
        (3, 1),
        (3, 1),
    ]
    assert warned(result, "episode 0", "episode_000000.parquet is missing")
    assert warned(result, "episode 1", "git lfs pull")
    assert warned(result, "episode 2", "Not imported", "not a whole parquet")
    assert warned(result, "1 episodes", "not listed")
    assert not any(episode.labels.retired for episode in episodes)


def test_a_frozen_joint_an_idle_opening_and_a_one_frame_episode_are_flagged(tmp_path):
    fine, frozen, idle = motion(30), motion(30), np.vstack([motion(1)] * 20 + [motion(10)])
    frozen[:, 1] = 7
    source = lerobot(
        tmp_path / "set", lengths=(30, 30, 30, 1), states=[fine, frozen, idle, motion(1)]
    )
    result, _ = imported(source, tmp_path, units="deg")
    assert len(result.warnings) == 3
    assert warned(result, "episode 1", "Frozen", "lift.pos")
    assert warned(result, "episode 2", "Idle opening", "2.1 s")
    assert warned(result, "episode 3", "One-frame")


def test_each_joint_keeps_its_own_unit_through_both_exports(tmp_path):
    source = lerobot(tmp_path / "set", states=[90 * motion(4)], lengths=[4])
    _, [episode] = imported(source, tmp_path, units=["degrees", "deg", "%"])
    for format in ("lerobot", "mcap"):
        workflows.export(format, tmp_path / format / "out", workspace=tmp_path / "workspace")
        _, [back] = imported(tmp_path / format / "out", tmp_path / format)
        assert [value.unit for value in back.spec.action.dimensions] == ["deg", "deg", "percent"]
        assert back.spec == episode.spec
        np.testing.assert_array_equal(
            np.radians(back.seen(JOINTS)), np.radians(90.0 * motion(4).astype(float))
        )


def test_importing_twice_or_from_a_copy_adds_nothing_but_what_is_new(tmp_path):
    _, first = imported(lerobot(tmp_path / "set"), tmp_path)
    before = contents(tmp_path / "workspace")
    for source in (tmp_path / "set", shutil.copytree(tmp_path / "set", tmp_path / "copy")):
        result, _ = imported(source, tmp_path)
        assert (result.episodes, result.already_imported) == ([], 3)
    assert contents(tmp_path / "workspace") == before
    result, episodes = imported(lerobot(tmp_path / "set", lengths=(12, 20, 9, 6)), tmp_path)
    assert len(result.episodes) == 1 and episodes[:3] == first
    assert [episode.origin.number for episode in episodes] == [0, 1, 2, 3]


def test_another_data_set_in_the_same_folder_replaces_nothing(tmp_path):
    imported(lerobot(tmp_path / "set"), tmp_path)
    _, episodes = imported(lerobot(tmp_path / "set", first=50), tmp_path)
    assert [episode.labels.retired for episode in episodes] == [False] * 6


def test_stating_units_later_supersedes_the_first_import_and_keeps_its_labels(tmp_path):
    source, workspace = lerobot(tmp_path / "set"), tmp_path / "workspace"
    _, first = imported(source, tmp_path)
    workflows.episodes(episode=first[0].id, set_success=False, workspace=workspace)
    workflows.episodes(episode=first[1].id, set_retired=True, workspace=workspace)

    def active():
        chosen = (e for e in stored(workspace) if not e.labels.retired)
        return [(e.spec.joints[0].unit, e.labels.success, e.origin.held_out) for e in chosen]

    for unit in ("deg", "percent", "deg"):
        imported(source, tmp_path, units=unit)
        assert active() == [(unit, False, False), (unit, None, True)]
    assert imported(source, tmp_path)[0].episodes == [] and active()[0][0] == "deg"


def test_a_retired_import_does_not_decide_an_so_grippers_unit(tmp_path, monkeypatch):
    arm = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
    monkeypatch.setattr("sources.MOTORS", [*arm, "gripper"])
    source = lerobot(tmp_path / "set", lengths=[12], states=[np.ones((12, 6), np.float32)])
    for units in (["deg"] * 6, ["deg"] * 5 + ["percent"], "deg"):
        _, episodes = imported(source, tmp_path, units=units)
    assert [e.spec.joints[-1].unit for e in episodes if not e.labels.retired] == ["percent"]


def test_a_fuller_download_supersedes_a_partial_one(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[5])
    (source / "videos").rename(tmp_path / "later")
    imported(source, tmp_path)
    (tmp_path / "later").rename(source / "videos")
    _, episodes = imported(source, tmp_path)
    assert [(e.spec.camera_names, e.labels.retired) for e in episodes] == [
        ((), True),
        (("top",), False),
    ]


def test_a_purged_episode_stays_away(tmp_path):
    _, episodes = imported(lerobot(tmp_path / "set"), tmp_path)
    workflows.episodes(episode=episodes[1].id, set_retired=True, workspace=tmp_path / "workspace")
    workflows.episodes(purge=True, workspace=tmp_path / "workspace")
    assert len(imported(tmp_path / "set", tmp_path)[1]) == 2


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_import_leaves_nothing_and_an_interrupted_one_resumes(
    tmp_path, monkeypatch, failure
):
    source, staged, real_stage = lerobot(tmp_path / "set"), [], staging.stage

    def stage(folder, *rest):
        real_stage(folder, *rest)
        staged.append(folder)
        if len(staged) == 2:
            raise failure

    monkeypatch.setattr(staging, "stage", stage)
    with pytest.raises(type(failure)):
        imported(source, tmp_path)
    resumes = isinstance(failure, KeyboardInterrupt)
    assert (
        stored(tmp_path / "workspace") == [] and bool(contents(tmp_path / "workspace")) == resumes
    )
    _, episodes = imported(source, tmp_path)
    assert frames(episodes)[2] == [*range(32, 41)] and len(staged) == (3 if resumes else 5)
    assert not [*(tmp_path / "workspace/staging").iterdir()]


def test_learn_works_on_imported_episodes(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[12] * 8)
    next(source.rglob("episode_000001.mp4")).unlink()
    result = cli_json("import", f"source={source}", "task=pick", cwd=tmp_path)
    assert [row["steps"] for row in result["episodes"]] == [12] * 8
    learned = cli_json("learn", "steps=5", cwd=tmp_path)
    [finding] = learned["gate"]["tasks"]
    assert learned["promoted"] and (finding["evidence"], finding["episodes"]) == ("offline", 2)
    version = json.loads((tmp_path / "workspace/versions/v1/version.json").read_text())
    assert version["config"]["frames"] == {"pick": 5 * 12}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"codebase_version": "v1.6"}, "version v1.6"),
        ({"fps": None}, "fps"),
        ({"features": []}, "lacks `features`"),
        ({"data_path": "../../{episode_index}.parquet"}, "leads out of the folder"),
    ],
)
def test_a_broken_info_file_is_named(tmp_path, change, cause):
    path = lerobot(tmp_path / "set") / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / "set", tmp_path)


def test_what_is_no_source_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for source, cause in [
        ("absent", "no file or folder"),
        ("notes.txt", "is not a LeRobot"),
        (".", "does not hold"),
    ]:
        with pytest.raises(InputError, match=cause):
            imported(tmp_path / source, tmp_path)
    for name in "ab":
        lerobot(tmp_path / name, lengths=[2])
    with pytest.raises(InputError, match="several sources"):
        imported(tmp_path, tmp_path)


def test_a_folder_named_like_an_archive_lists_its_several_sources(tmp_path):
    (folder := tmp_path / "runs.zip").mkdir()
    for name in ("a.bag", "b.h5"):
        (folder / name).touch()
    with pytest.raises(InputError, match="several sources"):
        imported(folder, tmp_path)


class EmulatedHub(http.server.BaseHTTPRequestHandler):
    """Answers the Hub client's requests for the data set lab/set."""

    commit = "a" * 40

    def do_GET(self):
        root, path = self.server.root, unquote(self.path).partition("?")[0]
        files = {
            p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()
        }
        if "/lab/set" not in path:
            status, body = 404, b"{}"
        elif "/resolve/" in path:
            status, body = 200, files[path.split("/resolve/")[1].partition("/")[2]]
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in files.items()
            ]
            status, body = 200, json.dumps(tree).encode()
        else:
            about = {
                "id": "lab/set",
                "sha": self.commit,
                "siblings": [{"rfilename": n} for n in files],
            }
            status, body = 200, json.dumps(about).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_hub_id_is_downloaded(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmulatedHub) as hub:
        hub.root = lerobot(tmp_path / "set", "v3.0")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        result = cli_json("import", "source=lab/set", cwd=tmp_path, env=env)
        refused = cli_json("import", "source=lab/typo", status=2, cwd=tmp_path, env=env)
        hub.shutdown()
    assert [row["steps"] for row in result["episodes"]] == [12, 20, 9]
    assert frames(stored(tmp_path / "workspace"))[2] == [*range(32, 41)]
    assert "no file or folder" in refused["error"] and "Hub" in refused["error"]


def test_a_reading_that_was_purged_as_outdated_can_be_chosen_again(tmp_path):
    source = lerobot(tmp_path / "set")
    for unit in ("rad", "deg"):
        imported(source, tmp_path, units=unit)
    workflows.episodes(purge=True, workspace=tmp_path / "workspace")
    _, episodes = imported(source, tmp_path, units="rad")
    assert [e.spec.joints[0].unit for e in episodes if not e.labels.retired] == ["rad"] * 3


def test_parts_inherit_the_labels_of_the_episode_that_they_were_cut_from(tmp_path):
    source, workspace = lerobot(tmp_path / "set", lengths=[20] * 3), tmp_path / "workspace"
    _, whole = imported(source, tmp_path)
    workflows.episodes(episode=whole[0].id, set_retired=True, workspace=workspace)
    workflows.episodes(episode=whole[1].id, set_success=False, workspace=workspace)
    parts = imported(source, tmp_path, "cut: {every_s: 1}")[1][3:]
    assert [e.is_usable_demo for e in parts] == [False] * 4 + [True] * 2
    assert whole[2].origin.held_out and all(e.origin.held_out for e in parts[4:])


def test_numbers_that_arrive_after_the_video_supersede_it(tmp_path):
    source = lerobot(tmp_path / "set")
    late = source / "data/chunk-000/episode_000001.parquet"
    late.rename(tmp_path / "later")
    imported(source, tmp_path)
    (tmp_path / "later").rename(late)
    _, episodes = imported(source, tmp_path)
    assert [e.is_usable_demo for e in episodes if not e.labels.retired] == [True] * 3


def test_importing_again_under_another_task_relabels(tmp_path):
    imported(source := lerobot(tmp_path / "set"), tmp_path)
    _, episodes = imported(source, tmp_path, task="wipe")
    assert [e.labels.task for e in episodes] == ["wipe"] * 3


def test_a_stated_task_and_the_robots_type_outlast_another_import(tmp_path):
    source, place = lerobot(tmp_path / "set"), {"workspace": tmp_path / "workspace"}
    info = source / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"robot_type": "koch"}))
    imported(source, tmp_path, task="mine")
    again, _ = imported(source, tmp_path, units="deg")
    assert {each.task for each in again.episodes} == {"mine"}
    assert "was episode 2" in str(workflows.episodes(**place))
    workflows.export(format="lerobot", to=tmp_path / "out", **place)
    assert json.loads((tmp_path / "out/meta/info.json").read_text())["robot_type"] == "koch"


def test_learning_can_start_anew_after_a_corrected_import(tmp_path):
    source = lerobot(tmp_path / "set")
    keys = {"workspace": tmp_path / "workspace", "steps": 1, "workers": 1}
    imported(source, tmp_path, task="pick")
    workflows.learn(**keys)
    imported(source, tmp_path, units="deg")
    with pytest.raises(InputError, match="parent=none"):
        workflows.learn("pick", **keys)
    anew = workflows.learn(parent="none", **keys)
    assert (anew.version, anew.current) == ("v2", "v1") and "promote version=v2" in str(anew)


def test_a_moved_episode_stays_moved_when_the_same_task_is_stated_again(tmp_path):
    _, [first, *_] = imported(source := lerobot(tmp_path / "set"), tmp_path, task="place")
    moved = {"set_task": "stack", "set_instruction": "Stack it."}
    workflows.episodes(episode=first.id, workspace=tmp_path / "workspace", **moved)
    again, _ = imported(source, tmp_path, task="place", units="deg")
    assert [each.task for each in again.episodes] == ["stack", "place", "place"]


def test_a_mapping_that_swaps_two_cameras_is_another_reading(tmp_path):
    source, other = lerobot(tmp_path / "set", lengths=(5,)), "observation.images.wrist"
    info = json.loads((path := source / "meta/info.json").read_text())
    info["features"][other] = {"dtype": "video"}
    path.write_text(json.dumps(info))
    write_video(source / f"videos/chunk-000/{other}/episode_000000.mp4", range(50, 55))
    imported(source, tmp_path)
    _, episodes = imported(source, tmp_path, f"cameras: {{top: {other}, wrist: {CAMERA}}}")
    assert frames(e for e in episodes if not e.labels.retired) == [[*range(50, 55)]]


def test_episodes_that_were_renumbered_and_encoded_again_are_not_doubled(tmp_path):
    _, first = imported(source := lerobot(tmp_path / "set", "v3.0"), tmp_path)
    workflows.episodes(episode=first[1].id, set_success=False, workspace=tmp_path / "workspace")
    shutil.rmtree(source)
    lerobot(source, "v3.0", (20, 9), first=12, options={"crf": "30"})
    active = [e for e in imported(source, tmp_path)[1] if not e.labels.retired]
    assert [(e.steps, e.labels.success) for e in active] == [(12, None), (20, False), (9, None)]
    assert active[2].origin.held_out and active[2].id != first[2].id


@pytest.mark.parametrize("units", [(None, None), ("deg", None), (None, "deg", "deg")])
def test_an_added_episode_with_the_same_numbers_and_other_images_is_another(tmp_path, units):
    def active(count, unit):
        source = lerobot(tmp_path / "set", lengths=(9,) * count, states=[motion(9)] * count)
        return [e for e in imported(source, tmp_path, units=unit)[1] if not e.labels.retired]

    for unit in units[:-1]:
        [old] = active(1, unit)
    workflows.episodes(episode=old.id, set_success=False, workspace=tmp_path / "workspace")
    assert [e.labels.success for e in active(2, units[-1])] == [False, None]


def test_renumbered_episodes_keep_their_stated_units(tmp_path):
    _, first = imported(source := lerobot(tmp_path / "set", "v3.0"), tmp_path, units="deg")
    shutil.rmtree(source)
    lerobot(source, "v3.0", (20, 9), first=12, options={"crf": "30"})
    active = [e.id for e in imported(source, tmp_path)[1] if not e.labels.retired]
    assert active == [e.id for e in first]


@pytest.mark.parametrize(("helps", "kind"), [(2, "demonstration"), (0, "rollout")])
def test_only_the_interventions_of_lerobots_dagger_are_imitated(tmp_path, helps, kind):
    path = lerobot(tmp_path / "set", lengths=(4,)) / "data/chunk-000/episode_000000.parquet"
    helped = [False] * (4 - helps) + [True] * helps
    write_table(path, pq.read_table(path).append_column("intervention", pa.array(helped)))
    result, [episode] = imported(tmp_path / "set", tmp_path)
    assert np.isfinite(episode.read("steps/target")).all(axis=1).tolist() == helped
    assert warned(result, "intervention") and episode.origin.kind == kind
    workflows.export("lerobot", tmp_path / "out", everything=True, workspace=tmp_path / "workspace")
    _, [again] = imported(tmp_path / "out", tmp_path / "other")
    assert np.isfinite(again.read("steps/target")).all(axis=1).tolist() == helped


@pytest.mark.parametrize("name", ["eval_pick", "datasets--lab--rollout_pick/snapshots/abc"])
def test_what_lerobot_names_as_a_policys_is_not_imitated_unless_a_mapping_says_so(tmp_path, name):
    source = lerobot(tmp_path / name, lengths=[6])
    result, [episode] = imported(source, tmp_path)
    assert episode.origin.kind == "rollout" and warned(result, "kind: demonstration")
    assert [e.is_usable_demo for e in imported(source, tmp_path, "kind: demonstration")[1]] == [
        False,
        True,
    ]


def test_metadata_that_an_editor_saved_as_utf_16_is_read(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[5, 5])
    for path in source.glob("meta/*.json*"):
        path.write_text(path.read_text() + "\n", "utf-16")
    result, episodes = imported(source, tmp_path)
    assert episodes[1].labels.instruction == "Pick it up." and not warned(result, "not JSON")


def test_a_listed_length_that_no_file_bears_out_is_refused(tmp_path):
    source = lerobot(tmp_path / "set", lengths=[6])
    (source / "data/chunk-000/episode_000000.parquet").unlink()
    (source / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 3000000}')
    with pytest.raises(InputError, match="declares 3,000,000 steps, but has 6 readings"):
        imported(source, tmp_path)
