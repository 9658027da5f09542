from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from robot_cl import config
from robot_cl.control import ControlLoop, SimulatedSource
from robot_cl.core import InputError, Request, SimClock
from robot_cl.core.conformance import check_restorable, check_robot, check_teacher
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import roll_out
from robot_cl_sim import ScriptedTeacher, SimRobot, TaskCatalog, gl
from robot_cl_sim.arm import load_arm
from robot_cl_sim.task import Predicate
from support import TESTS

CATALOG = TaskCatalog()
TASK = CATALOG.load("red_to_yellow")
REFERENCE = Path(__file__).parents[3] / "shared/data/so101/so101_new_calib.xml"
SEVEN_JOINTS = str(TESTS / "data/seven_joint.xml")
RANDOMIZED = config.compose(robot="sim_randomized")["robot"].settings["randomize"]


def started(task=TASK, seed=0, **settings):
    clock = SimClock()
    robot = SimRobot(clock, **settings)
    robot.reset(task, seed)
    return robot, clock


def move(robot, clock, action, seconds):
    robot.act(np.array(action, float))
    clock.sleep_until(clock.now() + seconds)
    return robot.observe()


def teach(robot, clock, task, seed, seconds, **settings):
    teacher = ScriptedTeacher(**settings)
    teacher.reset(robot, task, seed)
    loop, end = ControlLoop(robot, clock, "", teacher=teacher), clock.now() + seconds
    while clock.now() < end and not robot.succeeded():
        loop.act(loop.sense())
        loop.wait()
    return robot.succeeded()


def put(robot, name, position):
    world = robot.world
    world.data.joint(world.model.body(f"object/{name}").jntadr[0]).qpos[:3] = position


@pytest.mark.skipif(not REFERENCE.exists(), reason="the published SO-101 model is not at hand")
def test_kinematics_and_limits_match_the_published_model():
    spec = mujoco.MjSpec.from_file(str(REFERENCE))
    for part in [*spec.geoms, *spec.meshes]:
        spec.delete(part)
    models = [spec.compile(), mujoco.MjModel.from_xml_path(str(load_arm("so101").path))]
    np.testing.assert_allclose(models[0].jnt_range, models[1].jnt_range, atol=1e-4)
    for qpos in np.random.default_rng(0).uniform(*models[0].jnt_range.T, (500, 6)):
        theirs, ours = map(mujoco.MjData, models)
        for model, data in zip(models, (theirs, ours), strict=True):
            data.qpos[:] = qpos
            mujoco.mj_kinematics(model, data)
        sites = ours.site("gripperframe"), theirs.site("gripperframe")
        assert np.linalg.norm(sites[0].xpos - sites[1].xpos) < 1e-5
        np.testing.assert_allclose(sites[0].xmat, sites[1].xmat, atol=1e-4)
        np.testing.assert_allclose(ours.xmat[-1], theirs.xmat[-1], atol=1e-4)


def test_servos_have_an_sts3215s_speed_and_torque_even_without_safety():
    robot, clock = started(cameras=[])
    target = robot.arm.home + np.array([1.9, 0, 0, 0, 3.5, 0])
    speeds, torques = [], []
    for _ in range(200):
        move(robot, clock, target, 0.005)
        speeds.append(np.abs(robot.world.data.qvel[:6]).max())
        torques.append(np.abs(robot.world.data.actuator_force).max())
    assert max(speeds) == pytest.approx(42 * 2 * np.pi / 60, rel=0.03)
    assert max(torques) == pytest.approx(16.5 * 0.0981, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [{}, {"randomize": RANDOMIZED, "latency_s": 0.17}, {"arm": SEVEN_JOINTS, "rate_hz": 30}],
)
def test_the_simulator_conforms(settings):
    robot, clock = started(**settings)
    check_robot(robot, clock, TASK)
    check_restorable(robot, clock, TASK)


def test_a_snapshot_taken_in_mid_grasp_replays_bit_for_bit_in_another_robot():
    robot, clock = started(seed=3, randomize=RANDOMIZED)
    teacher = ScriptedTeacher()
    check_teacher(teacher, robot, TASK)
    loop, history = ControlLoop(robot, clock, "", teacher=teacher), []
    while not robot.succeeded() and clock.now() < 8:
        history.append((robot.world.grasped("red_cube"), robot.snapshot(), loop.act(loop.sense())))
        loop.wait()
    history = history[[grasped for grasped, *_ in history].index(True) :]

    other, other_clock = started(seed=99, randomize=RANDOMIZED)
    other.restore(history[0][1])
    for _, _, step in history:
        assert np.array_equal(other.observe().images["wrist"], step.observation.images["wrist"])
        move(other, other_clock, step.executed, 0.1)
    assert other.succeeded()
    assert np.array_equal(other.world.data.qpos, robot.world.data.qpos)


def test_a_snapshot_of_another_scene_is_refused():
    with pytest.raises(InputError, match="another arm, scene"):
        started(CATALOG.load("push_puck"))[0].restore(started()[0].snapshot())


@pytest.mark.parametrize("name", CATALOG.names())
def test_the_scripted_teacher_succeeds_in_98_percent_of_episodes(name):
    """`benchmarks/sim.py` runs more of them."""
    task = CATALOG.load(name)
    rollout = RolloutConfig(
        lambda clock: SimRobot(clock, cameras=[]),
        teacher=config.compose(teacher="scripted")["teacher"],
    )
    [outcomes] = roll_out(
        [(rollout, [Attempt(task, 5000 + n) for n in range(50)])], name, workers=1
    )
    assert sum(outcome.success for outcome in outcomes) >= 49


@pytest.mark.parametrize("name", ["red_to_yellow", "stack_red_on_blue", "push_puck", "sort_cubes"])
def test_the_scripted_teacher_takes_over_from_a_mess(name):
    task, successes = CATALOG.load(name), 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        robot, clock = started(task, seed, cameras=[])
        teach(robot, clock, task, seed, rng.uniform(0, 1.2))
        for _ in range(5):
            jolt = rng.normal(0, [0.1, 0.06, 0.06, 0.1, 0.3, 0.5])
            move(robot, clock, robot.observe().joints + jolt, 0.1)
        successes += teach(robot, clock, task, seed, task.time_limit_s)
    assert successes >= 28


@pytest.mark.parametrize("name", ["red_to_yellow", "stack_red_on_blue", "push_puck"])
def test_the_scripted_teacher_drives_a_users_seven_joint_arm(name):
    task = CATALOG.load(name)
    for seed in range(10):
        robot, clock = started(task, seed, arm=SEVEN_JOINTS, cameras=[])
        assert teach(robot, clock, task, seed, task.time_limit_s, grasp_site="tcp")
    assert [joint.unit for joint in robot.spec.joints] == ["rad"] * 7 + ["m"]


def test_the_scripted_teacher_moves_a_support_before_stacking_on_it():
    goal = (*CATALOG.load("stack_red_on_blue").goal, *CATALOG.load("blue_to_yellow").goal)
    task = replace(TASK, goal=goal)
    assert sum(teach(*started(task, n, cameras=[]), task, n, 16) for n in range(20)) >= 19


def test_other_scenes_and_gl_contexts_do_not_disturb_a_robots_images():
    first, second = started(seed=1)[0], started(CATALOG.load("push_puck"))[0]
    seen = first.observe().images["front"]
    started(seed=2)[0].observe()
    second.observe()
    assert np.array_equal(first.observe().images["front"], seen)
    someone_elses = type(gl.context())(1, 1)
    someone_elses.make_current()
    assert np.array_equal(first.observe().images["front"], seen)


@pytest.mark.parametrize("name", ["push_puck", "goal_3"])
def test_deferred_images_show_their_own_moment_to_the_last_bit(name):
    task, seen = TaskCatalog().load(name), []
    for defers in (False, True):
        robot = SimRobot(clock := SimClock(), randomize={"lights": 0.3, "camera_m": 0.01})
        if defers:
            robot.defer_images()
        robot.reset(task, 3)
        (teacher := ScriptedTeacher()).reset(robot, task, 3)
        loop = ControlLoop(robot, clock, "", teacher=teacher)
        seen.append([])
        for _ in range(20):
            seen[-1].append(loop.act(loop.sense()).observation.images)
            loop.wait()
        robot.reset(task, 4)
    np.testing.assert_equal([dict(images) for images in seen[1]], seen[0])
    assert (seen[0][0]["front"] != seen[0][-1]["front"]).any()


def test_a_policy_gets_deferred_images_drawn_and_of_the_moment_of_asking():
    robot, clock = started()
    expected, given = robot.observe().images, []

    def infer(requests):
        given.append(requests[0].observation.images)
        return [None]

    robot.defer_images()
    source = SimulatedSource(SimpleNamespace(infer=infer), clock)
    source.submit(Request(robot.observe(), "", "robot", "episode", 0))
    move(robot, clock, [0.5] * 6, 0.5)
    source.poll("robot")
    assert type(given[0]) is dict
    np.testing.assert_equal(given[0], expected)


def test_only_the_instruction_tells_the_demos_tasks_apart():
    names = ("red_to_yellow", "green_to_purple", "blue_to_yellow")
    views = [started(CATALOG.load(name), 7)[0].observe().images["front"] for name in names]
    assert np.array_equal(views[0], views[1]) and np.array_equal(views[0], views[2])
    assert not np.array_equal(views[0], started(seed=8)[0].observe().images["front"])


@pytest.mark.parametrize(
    ("cube", "zone", "offset", "expected"),
    [
        ("red_cube", "yellow_zone", 0.03, True),
        ("red_cube", "yellow_zone", 0.04, False),
        ("red_cube", "purple_zone", 0, False),
        ("blue_cube", "yellow_zone", 0, False),
    ],
)
def test_success_needs_the_named_cube_at_rest_in_the_named_zone(cube, zone, offset, expected):
    robot, clock = started(cameras=[])
    put(robot, cube, robot.world.position(zone) + np.array([offset, 0, 0.03]))
    clock.sleep_until(0.01)
    assert not robot.succeeded()
    clock.sleep_until(0.5)
    assert robot.succeeded() == expected


def test_carrying_an_object_that_must_be_pushed_is_no_success():
    robot, clock = started(replace(TASK, avoid=(Predicate("grasped", ("red_cube",)),)), cameras=[])
    free, free_clock = started(cameras=[])
    teacher = ScriptedTeacher()
    teacher.reset(free, TASK, 0)
    while not free.succeeded() and free_clock.now() < 8:
        action = teacher.guide(free.observe(), None).action
        move(free, free_clock, action, 0.1)
        move(robot, clock, action, 0.1)
    assert free.succeeded() and not robot.succeeded()


@pytest.mark.parametrize("key", RANDOMIZED)
def test_each_randomization_changes_its_own_side_and_not_the_layout(key):
    seen, cubes = [], []
    for randomize in ({}, {key: RANDOMIZED[key]}):
        robot, clock = started(seed=1, randomize=randomize)
        cubes.append(robot.world.position("red_cube").tolist())
        seen.append(
            (robot.observe().images["front"], move(robot, clock, robot.arm.home + 0.02, 0.1).joints)
        )
    looks_differ, motion_differs = (not np.array_equal(*pair) for pair in zip(*seen, strict=True))
    assert (looks_differ, motion_differs) == (
        (False, True) if key in ("gains", "latency_s") else (True, False)
    )
    assert cubes[0] == cubes[1]


def test_impossible_start_ranges_are_named():
    with pytest.raises(InputError, match=r"red_cube and green_cube are 1\.000 m apart"):
        started(replace(TASK, spacing=1.0))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('<position joint="j1"/>', '<motor joint="j1"/>', "not a position servo"),
        ('name="link3"', 'name="link3" colour="red"', "(?i)line 20"),
    ],
)
def test_a_broken_arm_is_explained(tmp_path, old, new, cause):
    (path := tmp_path / "arm.xml").write_text(Path(SEVEN_JOINTS).read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        started(arm=str(path))
