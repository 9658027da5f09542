"""The generated suites, and Gymnasium both ways."""

import hashlib
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from robot_cl import config, workflows
from robot_cl.core import Guidance, InputError, SimClock, Task
from robot_cl.core.conformance import check_restorable, check_robot, check_teacher
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import run_simulated
from robot_cl_sim import GymRobot, ScriptedTeacher, TaskCatalog
from robot_cl_sim.suites import generated_tasks

SUITES = ["spatial", "object", "goal", "long"]


def suite(name, key="tasks"):
    return [TaskCatalog().load(task) for task in config.registered("suite", name).node[key]]


def test_generated_tasks_never_change():
    """Stored episodes and versions name them."""
    facts = [
        (
            *(t.name, t.instruction, t.time_limit_s, t.spacing, [*vars(t.room).values()][:4]),
            *((o.name, o.shape, o.size, o.height, o.color, o.x, o.y) for o in t.objects),
            *((goal.name, goal.objects) for goal in t.goal),
        )
        for t in generated_tasks().values()
    ]
    for t in generated_tasks().values():
        assert not (t.clutter or t.room.texture or any(o.texture for o in t.objects))
    assert hashlib.sha256(repr(facts).encode()).hexdigest()[:12] == "522297756ab5"


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_has_ten_tasks_that_the_teacher_does_and_ten_others_for_tuning(name):
    tasks, tuning = suite(name), suite(name, "tuning")
    assert len({task.instruction for task in tasks}) == len(tuning) == 10
    assert not {task.objects for task in tasks} & {task.objects for task in tuning}
    assert len({task.room for task in tasks}) == (1 if name in ("spatial", "goal") else 10)
    assert len({task.objects for task in tasks}) == (1 if name == "goal" else 10)
    parts = config.compose(["robot.cameras=[]"], robot="sim", teacher="scripted")
    rollout = replace(rollout_config(parts["robot"]), teacher=parts["teacher"])
    outcomes = run_simulated(rollout, [Attempt(task, n) for n, task in enumerate(tasks)])
    assert sum(outcome.success for outcome in outcomes) >= 8


def test_a_task_file_sets_its_room_and_round_shapes(tmp_path):
    text = """instruction: put the ball in the bowl
objects:
  ball: {shape: ball, size: 0.025, color: red, x: 0.2, y: 0}
  bowl: {shape: bowl, size: 0.08, color: blue, x: 0.15, y: 0.16}
goal: [inside: [ball, bowl]]
"""
    robot, pictures = config.compose(robot="sim")["robot"](clock=SimClock()), []
    for room in ("", "room: {pattern: 3}", "room: {light: [0.1, 0.1, 0.1], light_from: [1, 0]}"):
        (file := tmp_path / "mine.yaml").write_text(text + room)
        robot.reset(TaskCatalog().load(str(file)), 0)
        pictures.append(robot.observe().images["front"][-12:].astype(float))
    plain, patterned, dim = pictures
    assert patterned.std() > plain.std() + 2 and dim.mean() < plain.mean() - 20
    for offset, inside in ((0.02, True), (0.035, False)):  # The second would be in a square.
        robot.arrange({"ball": [0.15 + offset, 0.16 + offset, 0.0145, 1, 0, 0, 0]}, {})
        assert robot.succeeded() == inside
    for wrong, cause in (("environment: a", "own scene"), ("room: {pattern: 1.5}", "whole")):
        file.write_text(text + wrong)
        with pytest.raises(InputError, match=cause):
            TaskCatalog().load(str(file))
    file.write_text("instruction: go\nenvironment: os:system")
    with pytest.raises(InputError, match="cannot name a module"):
        TaskCatalog().load(str(file))


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_our_tasks_are_gymnasium_environments():
    env = gymnasium.make("robot_cl.environments:robot_cl/goal_1-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    _, info = env.reset(seed=0)
    assert info["instruction"] == generated_tasks()["goal_1"].instruction
    inner, teacher = env.unwrapped, ScriptedTeacher(noise_rad=0, fumble_share=0)
    teacher.reset(inner._robot, inner.task, 0)
    rewards, ended = [], False
    while not ended:
        _, reward, done, late, _ = env.step(teacher.guide(inner._last, None).action)
        rewards, ended = [*rewards, reward], done or late
    assert done and sum(rewards) == rewards[-1] == 1
    env.reset()
    still = inner._last.joints
    assert [env.step(still)[3] for _ in range(80)] == [False] * 79 + [True]


class Rocker:
    """Pushes the mountain car the way that it is going."""

    def reset(self, robot, task, seed):
        pass

    def guide(self, observation, proposal):

        action = np.where(observation.joints[1:] > 0, 1.0, -1.0)
        return Guidance(action, action)


def test_an_external_environment_is_recorded_and_learned_like_any_robot(tmp_path):
    (task := tmp_path / "climb.yaml").write_text(
        "instruction: climb\nenvironment: MountainCarContinuous-v0\ntime_limit_s: 8"
    )
    (teacher := tmp_path / "rocker.yaml").write_text("_target_: test_suites.Rocker")
    keys = {"robot": "gym", "workspace": tmp_path, "overrides": ["robot.repeat=4"]}
    recorded = workflows.record(str(task), teacher=str(teacher), episodes=8, **keys).episodes
    assert all(episode.success for episode in recorded)
    workflows.learn("climb", steps=200, **keys)
    assert workflows.eval(episodes=10, **keys).tasks["climb"].successes >= 8
    with pytest.raises(InputError, match="runs in the environment"):
        workflows.record("climb", episodes=1, robot="sim", workspace=tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"environment": "CartPole-v1"}, "continuous"),
        ({"environment": "Nowhere-v0"}, "Cannot make"),
        ({"environment": "Pendulum-v1", "joints": [3]}, "from 0 to 2"),
        ({"environment": "Pendulum-v1", "success": "won"}, "does not report won"),
    ],
)
def test_an_environment_that_does_not_fit_is_explained(settings, cause):
    with pytest.raises(InputError, match=cause):
        robot = GymRobot(SimClock(), **settings)
        robot.reset(Task("any", "any"), 0)
        robot.act(np.zeros(1))


def test_metaworld_is_a_robot_with_its_own_teacher():
    parts, clock = config.compose(robot="metaworld", teacher="metaworld"), SimClock()
    robot, tasks = parts["robot"](clock=clock), suite("metaworld")
    assert len(robot.spec.joints) == 4 and len(suite("metaworld", "tuning")) == 5
    check_robot(robot, clock, tasks[0])
    check_restorable(robot, clock, tasks[1])
    check_teacher(parts["teacher"](), robot, tasks[2])
    starts = []
    for seed in (0, 1, 0):
        robot.reset(tasks[0], seed)
        starts.append(robot.observe().images["corner4"].tobytes())
    assert starts[0] == starts[2] != starts[1]
    blind = config.compose(["robot.cameras=[]"], robot="metaworld")["robot"]
    rollout = replace(rollout_config(blind), teacher=parts["teacher"])
    outcomes = run_simulated(rollout, [Attempt(task, 0) for task in tasks])
    assert sum(outcome.success for outcome in outcomes) >= 7
