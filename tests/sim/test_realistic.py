"""Textures, clutter, daylight and fast shadows, and the suite that has them all."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from robot_cl import config
from robot_cl.core import InputError, SimClock
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import run_simulated
from robot_cl_sim import SimRobot, TaskCatalog
from robot_cl_sim.task import Clutter
from robot_cl_sim.textures import TEXTURES

SUITE = config.registered("suite", "realistic").node
DESK = TaskCatalog().load("realistic_0")
PLAIN = """\
instruction: lift the cube
objects:
  cube: {shape: cube, size: 0.04, color: white, x: 0.28, y: 0}
goal: [lifted: cube]
"""


def load(folder, text):
    (folder / "mine.yaml").write_text(text)
    return TaskCatalog(folder).load("mine")


def started(task=DESK, seed=0, *overrides):
    small = ["robot.height=96", "robot.width=128", *overrides]
    robot = config.compose(small, robot="sim_realistic")["robot"](clock=(clock := SimClock()))
    robot.reset(task, seed)
    return robot, clock


def front(robot):
    return robot.observe().images["front"].astype(int)


def shown_props(robot):
    """By name, each one's geom."""
    model, data = robot.world.model, robot.world.data
    bodies = [model.body(index) for index in range(model.nbody) if data.xpos[index, 2] > -1]
    return {body.name: body.geomadr[0] for body in bodies if body.name.startswith("clutter/")}


@pytest.mark.parametrize("key", ["tasks", "tuning"])
def test_three_tasks_share_a_scene_and_the_humanlike_teacher_does_them_in_time(key):
    tasks = [TaskCatalog().load(name) for name in SUITE[key]]
    assert len({(task.objects, task.room, task.clutter) for task in tasks}) == 1
    assert len({task.instruction for task in tasks}) == len({task.goal for task in tasks}) == 3
    assert all(thing.texture and np.ptp(thing.color) < 0.35 for thing in tasks[0].objects)
    parts = config.compose(["robot.cameras=[]"], robot=SUITE["robot"], teacher=SUITE["teacher"])
    rollout = replace(rollout_config(parts["robot"]), teacher=parts["teacher"])
    outcomes = run_simulated(rollout, [Attempt(task, n) for n, task in enumerate(tasks * 2)])
    assert sum(outcome.success for outcome in outcomes) >= 5


def test_the_tuning_tasks_have_other_objects_and_looks():
    other = TaskCatalog().load(SUITE["tuning"][0])
    looks = [{(thing.shape, thing.texture) for thing in task.objects} for task in (DESK, other)]
    assert not looks[0] & looks[1]
    assert DESK.room.texture != other.room.texture and DESK.clutter != other.clutter


def test_every_texture_looks_different_on_an_object(tmp_path):
    texts = [PLAIN, *(PLAIN.replace("white", f"white, texture: {name}") for name in TEXTURES)]
    pictures = {front(started(load(tmp_path, text))[0]).tobytes() for text in texts}
    assert len(pictures) == len(texts)


def test_a_tables_texture_replaces_a_borrowed_pattern(tmp_path):
    task = load(tmp_path, "scene: goal_0\nroom: {texture: planks}\n" + PLAIN.replace("0.28", "0.4"))
    bare = replace(task, room=replace(task.room, texture=None))
    corners = [front(started(each)[0])[:12, :12, 0] for each in (task, bare)]
    assert corners[0].std() > 2 > corners[1].std()


def test_clutter_is_drawn_anew_touches_nothing_and_leaves_the_layout_alone():
    chosen = set()
    for seed in range(10):
        robot, _ = started(DESK, seed, "robot.cameras=[]")
        tidy, _ = started(replace(DESK, clutter=None), seed, "robot.cameras=[]")
        assert robot.object_poses() == tidy.object_poses()
        props, model, data = shown_props(robot), robot.world.model, robot.world.data
        assert len(props) == DESK.clutter.count
        chosen.add(frozenset(props))
        things = [model.body(f"object/{thing.name}").geomadr[0] for thing in DESK.objects[:4]]
        gaps = [
            mujoco.mj_geomDistance(model, data, prop, thing, 0.1, None)
            for prop in props.values()
            for thing in things
            if model.geom_contype[prop]
        ]
        assert min(gaps) > 0.029
    assert len(chosen) == 10


def test_clutter_is_solid():
    robot, clock = started(DESK, 0, "robot.cameras=[]")
    book = next(geom for name, geom in shown_props(robot).items() if "book" in name)
    x, y, half_height = robot.world.data.geom_xpos[book]
    robot.arrange({"wooden_block": [x, y, 0.06, 1, 0, 0, 0]}, {})
    clock.sleep_until(1)
    assert robot.world.bottom("wooden_block") == pytest.approx(2 * half_height, abs=0.001)


def test_clutter_that_finds_no_room_is_left_out():
    robot, _ = started(replace(DESK, clutter=Clutter(20, (0.4, 0.45), (0, 0.05))))
    assert 0 < len(shown_props(robot)) < 10


def test_daylight_differs_between_episodes_and_drifts_within_one(tmp_path):
    task = load(tmp_path, PLAIN)
    corners = np.array([front(started(task, seed)[0])[-1, 0] for seed in range(8)])
    assert np.ptp(corners[:, 1]) > 25 and np.ptp(corners[:, 0] / corners[:, 2]) > 0.2
    robot, clock = started(task)
    before = front(robot)[-1, 0]
    clock.sleep_until(4)
    assert np.abs(front(robot)[-1, 0] - before).max() > 2


def test_restored_and_deferred_pictures_have_their_own_moments_light_and_clutter():
    robot, clock = started(DESK, 1)
    clock.sleep_until(2)
    picture, snapshot = front(robot), robot.snapshot()
    robot.defer_images()
    unread = robot.observe()
    clock.sleep_until(6)
    assert not np.array_equal(front(robot), picture)
    assert np.array_equal(unread.images["front"], picture)
    other, _ = started(DESK, 2)
    other.restore(snapshot)
    assert np.array_equal(front(other), picture)


@pytest.mark.parametrize("seed", range(3))
def test_fast_shadows_darken_a_part_of_the_picture(seed):
    shaded, flat = (front(started(DESK, seed, f"robot.shadows={s}")[0]) for s in ("fast", "false"))
    assert 0.01 < ((flat - shaded).min(axis=2) > 15).mean() < 0.25


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("room: {texture: plank}", "Did you mean: planks"),
        ("room: {texture: wood, pattern: 3}", "Remove one"),
        ("clutter: 2.5", "whole number"),
        ("clutter: 500", "from 0 to 50"),
        ("clutter: {x: [0, 0.3]}", "needs a count"),
        ("clutter: {count: 3, colection: 1}", "Did you mean: collection"),
    ],
)
def test_a_wrong_look_names_its_line_and_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"line 5: .*{cause}"):
        load(tmp_path, PLAIN + line)


def test_an_unknown_kind_of_shadow_is_refused():
    with pytest.raises(InputError, match="true, false or fast"):
        SimRobot(SimClock(), shadows="soft")
