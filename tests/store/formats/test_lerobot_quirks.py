"""LeRobot data sets whose tables, tasks, clocks or cameras are not as they should be."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robot_cl import workflows
from robot_cl.core import JOINTS
from robot_cl.store.formats import timing
from sources import CAMERA, imported, lerobot, motion, warned, write_table, write_video
from support import numbered_image, numbers_in

LENGTHS = (5, 7, 6, 6, 4, 8)
TABLE = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{CAMERA}"
ARM = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]


def in_three_files(root, edit):
    """Writes a v3.0 data set with two episodes a file, after `edit` has changed its table."""
    lerobot(root, "v3.0", LENGTHS)
    rows, starts = pq.read_table(root / TABLE).to_pylist(), np.cumsum([0, *LENGTHS]).tolist()
    data = pq.read_table(root / "data/chunk-000/file-000.parquet")
    for file in range(3):
        first, stop = starts[2 * file], starts[2 * file + 2]
        write_table(root / f"data/chunk-000/file-00{file}.parquet", data[first:stop])
        write_video(root / f"{VIDEO}/chunk-000/file-00{file}.mp4", range(first, stop))
        for row in rows[2 * file : 2 * file + 2]:
            for part in ("data", VIDEO):
                row |= {f"{part}/chunk_index": 0.0, f"{part}/file_index": float(file)}
            for end in ("from", "to"):
                row[f"{VIDEO}/{end}_timestamp"] -= first / 10
    write_table(root / TABLE, pa.Table.from_pylist([edit(n, row) for n, row in enumerate(rows)]))
    return root


def shifted(row, seconds, *ends):
    return row | {(key := f"{VIDEO}/{end}_timestamp"): row[key] + seconds for end in ends}


def has_own_frames(episode):
    return numbers_in(episode.seen("top")) == (64 * episode.seen(JOINTS)[:, 0]).tolist()


def set_column(root, episode, name, values):
    path = root / f"data/chunk-000/episode_{episode:06d}.parquet"
    write_table(path, pa.table(pq.read_table(path).to_pydict() | {name: values}))


def in_use(episodes):
    return [episode for episode in episodes if not episode.labels.retired]


EDITS = {
    "null": lambda n, row: row | ({f"{VIDEO}/file_index": None} if n == 5 else {}),
    "nan": lambda n, row: row | ({f"{VIDEO}/from_timestamp": np.nan} if n == 3 else {}),
    "stale": lambda n, row: row | {f"{VIDEO}/file_index": 0, "data/file_index": 0},
    "one too high": lambda n, row: row | {f"{VIDEO}/file_index": n // 2 + 1},
    "no columns": lambda n, row: {key: row[key] for key in row if "/" not in key},
    "last frame's time": lambda n, row: shifted(row, -0.1, "to"),
    "offsets run on": lambda n, row: shifted(row, 0.3 * (n // 2), "from", "to"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_files_decide_where_the_table_is_wrong(tmp_path, edit):
    result, episodes = imported(in_three_files(tmp_path / "set", EDITS[edit]), tmp_path)
    assert tuple(episode.usable["target"] for episode in episodes) == LENGTHS
    assert all(map(has_own_frames, episodes)) and warned(result, "the files decide")


@pytest.mark.parametrize("edit", ["null", "nan", "stale", "no columns", "last frame's time"])
def test_a_partial_download_never_shows_another_episodes_video(tmp_path, edit):
    source = in_three_files(tmp_path / "set", EDITS[edit])
    (source / f"{VIDEO}/chunk-000/file-001.mp4").unlink()
    _, episodes = imported(source, tmp_path)
    filmed = [episode for episode in episodes if episode.spec.cameras]
    assert len(episodes) == 6 and all(map(has_own_frames, filmed))
    assert len(filmed) == {"null": 3, "stale": 0, "no columns": 0}.get(edit, 4)


def test_floats_alone_need_no_warning(tmp_path):
    source = in_three_files(tmp_path / "set", lambda n, row: row | {"episode_index": float(n)})
    result, episodes = imported(source, tmp_path, units="deg")
    assert len(episodes) == 6 and all(map(has_own_frames, episodes)) and not result.warnings


def test_a_table_that_gives_another_order_is_believed(tmp_path):
    def swapped(number, row):
        row = shifted(row, {0: 0.7, 1: -0.5}.get(number, 0), "from", "to")
        return EDITS["null"](number, row)

    source = in_three_files(tmp_path / "set", swapped)
    write_video(source / f"{VIDEO}/chunk-000/file-000.mp4", [*range(5, 12), *range(5)])
    assert all(map(has_own_frames, imported(source, tmp_path)[1][:5]))


def unlist(source, numbers, total):
    info = source / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"total_episodes": total}))
    if (source / TABLE).exists():
        rows = pq.read_table(source / TABLE).to_pylist()
        kept = [row for row in rows if row["episode_index"] not in numbers]
        write_table(source / TABLE, pa.Table.from_pylist(kept))
    else:
        lines = (path := source / "meta/episodes.jsonl").read_text().splitlines()
        path.write_text("\n".join(line for n, line in enumerate(lines) if n not in numbers))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    ("numbers", "total", "retired"),
    [([1, 3], 4, [1, 3]), ([1, 3], 2, [1, 3]), ([3], 4, [3]), ([3], 3, [])],
)
def test_episodes_deleted_from_the_list_arrive_retired(tmp_path, version, numbers, total, retired):
    if version == "v3.0" and numbers == [3]:  # LeRobot leaves that if it is not finalised.
        retired = []
    unlist(source := lerobot(tmp_path / "set", version, [6] * 4), numbers, total)
    result, episodes = imported(source, tmp_path)
    assert [n for n, episode in enumerate(episodes) if episode.labels.retired] == retired
    assert all(warned(result, f"episode {number}", "Retired") for number in retired)
    assert all(map(has_own_frames, episodes))


def test_a_later_deletion_retires_once(tmp_path):
    imported(source := lerobot(tmp_path / "set"), tmp_path)
    unlist(source, [1], 3)
    _, [_, episode, _] = imported(source, tmp_path)
    assert episode.labels.retired
    workflows.episodes(episode=episode.id, set_retired=False, workspace=tmp_path / "workspace")
    for units in (None, "deg", "deg"):
        assert len(in_use(imported(source, tmp_path, units=units)[1])) == 3


def with_tasks(root, indices):
    lerobot(root, lengths=[len(indices)])
    tasks = [{"task_index": n, "task": text} for n, text in enumerate(["open", "close", "open"])]
    (root / "meta/tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    set_column(root, 0, "task_index", indices)
    return root


def test_an_episode_is_split_where_its_task_changes(tmp_path):
    source = with_tasks(tmp_path / "set", [0] * 4 + [2] * 3 + [1] * 5)
    set_column(source, 0, "next.success", [False] * 11 + [True])
    _, episodes = imported(source, tmp_path)
    pieces = {e.labels.task: (numbers_in(e.seen("top")), e.labels.success) for e in episodes}
    assert pieces == {"open": ([*range(7)], None), "close": ([*range(7, 12)], True)}
    workflows.export("lerobot", tmp_path / "out", workspace=tmp_path / "workspace")
    _, back = imported(tmp_path / "out", tmp_path / "back")
    assert {e.labels.instruction: e.steps for e in back} == {"open": 7, "close": 5}
    cut = in_use(imported(source, tmp_path, "cut: {at_s: [0.5, 1]}")[1])
    assert {e.labels.task: e.steps for e in cut} == {"open": 2, "close": 3}


def test_the_pieces_replace_an_earlier_import_of_the_whole(tmp_path, monkeypatch):
    source = with_tasks(tmp_path / "set", [0] * 7 + [1] * 5)
    with monkeypatch.context() as patch:
        patch.setattr(timing, "by_task", lambda recording, times, cuts: cuts)
        assert [episode.steps for episode in imported(source, tmp_path)[1]] == [12]
    for _ in range(2):
        assert sorted(e.steps for e in in_use(imported(source, tmp_path)[1])) == [5, 7]


def test_an_episode_that_is_given_one_instruction_stays_whole(tmp_path):
    source = with_tasks(tmp_path / "set", [0] * 7 + [1] * 5)
    for keys in ({"instruction": "tidy up"}, {}):
        result, [episode] = imported(source, tmp_path, **keys)
        assert episode.steps == 12 and not warned(result, "split")


def test_a_wording_for_each_frame_splits_nothing(tmp_path):
    result, [_] = imported(with_tasks(tmp_path / "set", [0, 1] * 6), tmp_path)
    assert warned(result, "commonest")


@pytest.mark.parametrize(
    ("paces", "rates"),
    [
        ((5.7, 5.9, 5.6), [5.7] * 3),
        ((3.0, 3.1, 10.2), [3, 3, 10]),
        ((9.3, 8.8, 9.3), [10, 8.8, 10]),
        ((9.5, 10, 10.4), [10] * 3),
        ((0.01, 0.01, 0.01), [10] * 3),
    ],
)
def test_episodes_get_the_rate_that_they_ran_at(tmp_path, paces, rates):
    source, random = lerobot(tmp_path / "set", lengths=[20] * 3), np.random.default_rng(0)
    for number, pace in enumerate(paces):
        jitter = np.pad(random.uniform(-0.1, 0.1, 18), 1)
        set_column(source, number, "timestamp", (np.arange(20) + jitter) / pace)
    _, episodes = imported(source, tmp_path)
    assert [episode.spec.rate_hz for episode in episodes] == rates
    assert all(has_own_frames(each) and each.follows()[1:].all() for each in episodes)
    if len({*rates}) == 1:
        workflows.export("lerobot", tmp_path / "out", workspace=tmp_path / "workspace")
        assert json.loads((tmp_path / "out/meta/info.json").read_text())["fps"] == rates[0]


def test_a_black_or_frozen_camera_is_named(tmp_path, monkeypatch):
    source = lerobot(tmp_path / "set", lengths=[10] * 4)
    monkeypatch.setattr(
        "sources.numbered_image", lambda n, *size: numbered_image(n, *size) * (n > 0)
    )
    films = [0] * 10, [*range(1, 6), *[0] * 5], [0, *range(1, 10)], [7] * 10
    for number, film in enumerate(films):
        path = source / f"videos/chunk-000/{CAMERA}/episode_00000{number}.mp4"
        write_video(path, film, options={"qp": "0"})
    black, frozen = imported(source, tmp_path, units="deg")[0].warnings
    assert black.startswith("episode 0") and "episode 1 (in part): The camera top is black" in black
    assert frozen.startswith("episode 3: The camera top shows the same image")


ARM_UNITS = ["deg"] * 5 + ["percent"]
BASE, BASE_UNITS = ["x.vel", "y.vel", "theta.vel"], ["m/s", "m/s", "deg/s"]


@pytest.mark.parametrize(
    ("names", "units"),
    [
        ([*(f"arm_{name}.pos" for name in ARM), *BASE], ARM_UNITS + BASE_UNITS),
        ([f"{side}_{name}.pos" for side in ("left", "right") for name in ARM], 2 * ARM_UNITS),
        (2 * ARM, 2 * ARM_UNITS),
        (["left_joint_1.pos", "left_joint_1.vel", "left_joint_1.torque"], ["deg", "deg/s", "Nm"]),
        (["neck.pos", *(f"mobile_base.v{a}" for a in ("x", "y", "theta"))], ["deg", *BASE_UNITS]),
    ],
)
def test_each_value_gets_the_unit_that_lerobot_records_it_in(tmp_path, monkeypatch, names, units):
    monkeypatch.setattr("sources.MOTORS", names)
    source = lerobot(tmp_path / "set", lengths=[4], states=[motion(4, len(names))])
    _, [episode] = imported(source, tmp_path, units="deg")
    assert [joint.unit for joint in episode.spec.joints] == units
    assert episode.spec.action.dimensions == episode.spec.joints
    assert imported(source, tmp_path, units=units)[1] == [episode]


def test_a_base_that_is_commanded_but_not_measured_gets_its_units(tmp_path, monkeypatch):
    monkeypatch.setattr("sources.MOTORS", ARM)
    source = lerobot(tmp_path / "set", lengths=[4], states=[motion(4, 6)])
    set_column(source, 0, "action", list(motion(4, 9)))
    info = json.loads((path := source / "meta/info.json").read_text())
    info["features"]["action"]["names"] = ARM + BASE
    path.write_text(json.dumps(info))
    _, [episode] = imported(source, tmp_path, units="deg")
    assert [value.unit for value in episode.spec.action.dimensions] == ARM_UNITS + BASE_UNITS


def test_a_narrower_action_does_not_get_the_joints_units_by_its_numbered_names(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("sources.MOTORS", names := [f"motor_{n}" for n in range(8)])
    source = lerobot(tmp_path / "set", lengths=[4], states=[motion(4, 8)])
    set_column(source, 0, "action", list(motion(4, 7)))
    info = json.loads((path := source / "meta/info.json").read_text())
    info["features"]["action"]["names"] = names[:7]
    path.write_text(json.dumps(info))
    _, [episode] = imported(source, tmp_path, units="rad")
    assert {value.unit for value in episode.spec.action.dimensions} == {"unknown"}
