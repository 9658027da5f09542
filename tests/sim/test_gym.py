"""Gymnasium environments as robots: their images, names and scores, and Push-T from its data."""

import json
import logging
import shlex
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import (
    AddRenderObservation,
    FrameStackObservation,
    GrayscaleObservation,
    TransformObservation,
)

from robot_cl import cli, config, workflows
from robot_cl.core import Guidance, InputError, SimClock, Task
from robot_cl.core.conformance import check_restorable, check_robot
from robot_cl.core.matching import match_robot
from robot_cl.evaluate.aggregates import estimate_mean
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import run_simulated
from robot_cl_sim import GymRobot, TaskCatalog
from robot_cl_sim.task import SimTask

ANY = Task("any", "any")
PUSHT = "gym_pusht/PushT-v0"


def pusht(obs_type="pixels_agent_pos"):
    return gymnasium.make(f"gym_pusht:{PUSHT}", obs_type=obs_type)


def seen_as(space, transform):
    return lambda: TransformObservation(pusht(), transform, space)


def bytes_of(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def car(**keys):
    return gymnasium.make("MountainCarContinuous-v0", **keys)


NESTED = spaces.Dict(
    depth=spaces.Box(0, 9, (96, 96)),
    left=spaces.Dict(rgb=bytes_of(96, 48, 3)),
    right=spaces.Dict(rgb=bytes_of(96, 48, 3), top=bytes_of(48, 96, 3)),
    state=spaces.Dict(x=spaces.Box(0, 512, (1,), float), y=spaces.Box(0, 512, (1,), float)),
)


def nested(seen):
    pixels, place = seen["pixels"], seen["agent_pos"]
    return {
        "depth": np.ones((96, 96), np.float32),
        "left": {"rgb": pixels[:, :48]},
        "right": {"rgb": pixels[:, 48:], "top": pixels[:48]},
        "state": {"x": place[:1], "y": place[1:]},
    }


for name, make in {
    "nested": seen_as(NESTED, nested),
    "bare": lambda: pusht("pixels"),
    "planes": seen_as(bytes_of(3, 96, 96), lambda seen: seen["pixels"].transpose(2, 0, 1)),
    "floats": seen_as(spaces.Box(0, 1, (96, 96, 3), float), lambda seen: seen["pixels"] / 255),
    "grey": lambda: GrayscaleObservation(pusht("pixels")),
    "stacked": lambda: FrameStackObservation(pusht("pixels"), 2),
    "car": lambda: AddRenderObservation(car(render_mode="rgb_array"), render_only=False),
}.items():
    gymnasium.register(f"seen/{name}-v0", lambda make=make: make(), disable_env_checker=True)


def first_sight(environment, **keys):
    robot = GymRobot(SimClock(), environment=environment, **keys)
    robot.reset(ANY, 3)
    return robot, robot.observe()


class Still:
    def reset(self, robot, task, seed):
        self.size = len(robot.spec.action_names)

    def guide(self, observation, proposal):
        return Guidance(np.ones(self.size), np.ones(self.size))


class Circling:
    """Stirs Push-T's table, so that the block passes over the target and leaves it again."""

    def reset(self, robot, task, seed):
        self.step = 0

    def guide(self, observation, proposal):
        action = circling(self.step)
        self.step += 1
        return Guidance(action, action)


def circling(step):
    return 256 + 90 * np.array([np.cos(step / 5), np.sin(step / 7)])


def test_a_nested_observations_images_are_cameras_and_no_picture_is_a_joint():
    true = pusht().reset(seed=3)[0]
    robot, seen = first_sight("seen/nested-v0")
    assert robot.spec.camera_names == ("left_rgb", "right_rgb", "top")
    assert robot.spec.joint_names == ("state_0", "state_1")
    assert np.array_equal(seen.joints, true["agent_pos"])
    halves = [seen.images["left_rgb"], seen.images["right_rgb"]]
    assert np.array_equal(np.hstack(halves), true["pixels"])
    check_robot(robot, robot._clock, ANY)

    _, seen = first_sight("seen/nested-v0", cameras={"above": "right/top"}, joints=["state/y"])
    assert list(seen.images) == ["above"] and seen.joints.tolist() == [true["agent_pos"][1]]
    assert np.array_equal(seen.images["above"], true["pixels"][:48])


@pytest.mark.parametrize("name", ["bare", "planes", "floats", "grey"])
def test_a_bare_image_becomes_rgb_bytes(name):
    robot, seen = first_sight(f"seen/{name}-v0")
    image, true = seen.images["image"], pusht("pixels").reset(seed=3)[0]
    if name == "grey":
        true = GrayscaleObservation(pusht("pixels"), True).reset(seed=3)[0].repeat(3, axis=2)
    assert image.dtype == np.uint8 and np.array_equal(image, true)
    assert robot.spec.joints == () and seen.joints.shape == (0,)


def test_an_environment_with_other_spaces_is_refused_every_time():
    robot, _ = first_sight("MountainCarContinuous-v0")
    for _ in range(2):
        with pytest.raises(InputError, match="other spaces"):
            robot.reset(SimTask("swing", "swing", environment="Pendulum-v1"), 0)
    robot.reset(ANY, 0)


def test_an_environment_that_cannot_be_made_leaves_no_closed_one_in_use():
    robot, _ = first_sight("MountainCarContinuous-v0")
    closed = robot.env
    with pytest.raises(InputError, match="Cannot make"):
        robot.reset(SimTask("none", "none", environment="Missing-v0"), 0)
    robot.reset(ANY, 0)
    assert robot.env is not closed


def test_a_stack_of_frames_is_neither_a_camera_nor_joints():
    robot, _ = first_sight("seen/stacked-v0")
    assert robot.spec.cameras == robot.spec.joints == ()


def test_numbered_joints_count_pixels_and_a_listed_camera_is_rendered():
    robot, seen = first_sight("seen/car-v0", joints=[400 * 600 * 3], cameras=[])
    assert robot.spec.joint_names == ("state_720000",) and not seen.images
    assert seen.joints.tolist() == [car().reset(seed=3)[0][0]]
    _, seen = first_sight("MountainCarContinuous-v0", cameras=["front"], height=32, width=48)
    assert seen.images["front"].shape == (32, 48, 3) and seen.images["front"].std() > 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cameras": {"top": "right/tip"}}, "Did you mean: right/top"),
        ({"cameras": {"far": "depth"}}, "Unknown image for robot.cameras 'depth'"),
        ({"cameras": ["left", "right"]}, "give each name a key"),
        ({"joints": ["left/rgb"]}, "Unknown key for robot.joints"),
        ({"joints": [0]}, "is a pixel.*state/x, state/y"),
        ({"joint_names": ["x"]}, "1 names for 2 joints"),
        ({"action_names": "xy"}, "is a list"),
        ({"score": "mean"}, "Unknown robot.score"),
    ],
)
def test_bad_settings_are_explained(keys, cause):
    with pytest.raises(InputError, match=cause):
        first_sight("seen/nested-v0", **keys)


def test_the_settings_that_a_mismatch_suggests_fix_it():
    wanted = config.compose(robot="pusht")["robot"](clock=SimClock()).spec
    given = [f"robot.environment={PUSHT}", "+robot.settings.obs_type=pixels_agent_pos"]

    def spec(*more):
        return config.compose([*given, *more], robot="gym")["robot"](clock=SimClock()).spec

    with pytest.raises(InputError) as raised:
        match_robot(wanted, spec())
    suggested = (
        str(raised.value).rpartition("order: ")[2].partition(", with")[0].replace("KEY", "pixels")
    )
    assert spec(*shlex.split(suggested)) == wanted
    unknown = replace(wanted, joints=tuple(replace(j, unit="unknown") for j in wanted.joints))
    with pytest.raises(InputError, match="units=native"):
        match_robot(unknown, wanted)


def test_pusht_gets_300_steps_and_scores_its_highest_reward():
    env = pusht("state")
    env.reset(seed=0)
    rewards = [env.step(circling(step).astype(np.float32))[1] for step in range(300)]
    assert max(rewards) > rewards[-1]
    part, task, robots = config.compose(robot="pusht")["robot"], TaskCatalog().load("pusht"), []

    def build(clock):
        robots.append(part(clock=clock))
        return robots[-1]

    rollout = replace(rollout_config(part), robot=build, teacher=Circling)
    [outcome] = run_simulated(rollout, [Attempt(task, 0)])
    assert (outcome.success, outcome.steps, outcome.score) == (False, 300, max(rewards))
    assert robots[-1].env.get_wrapper_attr("_elapsed_steps") == 300
    check_restorable(robots[-1], robots[-1]._clock, task)


def test_an_episode_ends_with_its_environment_and_scores_the_sum_of_its_rewards():
    part = config.compose(["+robot.settings.max_episode_steps=14", "robot.repeat=2"], robot="gym")
    [outcome] = run_simulated(
        replace(rollout_config(part["robot"]), teacher=Still), [Attempt(ANY, 0)]
    )
    assert outcome.steps == 7
    assert outcome.score == pytest.approx(14 * -0.1)  # The cost of full throttle.


def test_a_scores_interval_is_as_wide_as_the_means_error():
    values = np.random.default_rng(1).normal(5, 2, 400)
    low, high = estimate_mean(values.tolist()).interval
    assert (low + high) / 2 == pytest.approx(values.mean(), abs=0.01)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)
    assert estimate_mean([0.5]).interval is None


def write_like_the_hub(root):
    """With the features of lerobot/pusht, where next.success is never true."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    motors = {"dtype": "float32", "shape": (2,), "names": {"motors": ["motor_0", "motor_1"]}}
    axes = ["height", "width", "channel"]
    features = {
        "observation.image": {"dtype": "video", "shape": (96, 96, 3), "names": axes},
        "observation.state": motors,
        "action": motors,
        "next.success": {"dtype": "bool", "shape": (1,), "names": None},
    }
    data, env = LeRobotDataset.create("local/pusht", 10, features, root=root), pusht()
    for seed in range(2):
        seen, _ = env.reset(seed=seed)
        for step in range(20):
            frame = {
                "observation.image": seen["pixels"],
                "observation.state": seen["agent_pos"].astype(np.float32),
                "action": circling(step).astype(np.float32),
                "next.success": np.array([False]),
                "task": "Push the T-shaped block onto the T-shaped target.",
            }
            data.add_frame(frame)
            seen = env.step(frame["action"])[0]
        data.save_episode()
    data.finalize()


class OwnSimulator(GymRobot):
    """Its config names no environment."""

    def __init__(self, clock):
        settings = config.compose(robot="pusht")["robot"].settings
        settings["settings"]["max_episode_steps"] = 5
        super().__init__(clock, **settings)


def test_pusht_goes_from_its_data_set_to_a_score(tmp_path, caplog, capsys):
    write_like_the_hub(tmp_path / "data")
    workspace = tmp_path / "workspace"
    workflows.import_(tmp_path / "data", task="pusht", units="native", workspace=workspace)
    short = "+robot.settings.max_episode_steps=5"
    keys = {"steps": 2, "workspace": workspace, "workers": 1}
    caplog.set_level(logging.WARNING)

    learned = workflows.learn(robot="pusht", overrides=[short], **keys)
    assert learned.promoted and learned.gate.tasks[0].evidence == "rollouts"
    assert "other robot settings" not in caplog.text and "demonstrated with" not in caplog.text
    (own := tmp_path / "own.yaml").write_text("_target_: test_gym.OwnSimulator\n")
    keys["overrides"] = ["gate.round_pairs=2", "gate.max_pairs=2"]
    assert workflows.learn("pusht", robot=str(own), **keys).gate.tasks[0].evidence == "rollouts"
    assert workflows.learn("pusht", **keys).gate.tasks[0].evidence == "offline"
    assert "judge it offline. pusht runs in the environment" in caplog.text
    with pytest.raises(InputError, match="comes from an outside simulator"):
        workflows.eval(workspace=workspace)

    words = ["eval", "robot=pusht", "episodes=12", "workers=1", short, f"workspace={workspace}"]
    capsys.readouterr()
    assert cli.main([*words, "--json"]) == 0
    task = json.loads(capsys.readouterr().out)["tasks"]["pusht"]
    low, high = task["score_interval"]
    assert 0 <= low < task["score"] < high <= 1
    assert cli.main(words) == 0
    assert f"{task['score']:.3f} ({low:.3f} to {high:.3f})" in capsys.readouterr().out


def test_an_environment_of_images_alone_is_recorded_learned_and_scored(tmp_path, monkeypatch):
    left_open, make, close = set(), gymnasium.make, GymRobot.close

    def counted_make(name, **keys):
        environment = make(name, **keys)
        left_open.update([environment] if name.startswith("seen/") else [])
        return environment

    def counted_close(robot):
        left_open.remove(robot.env)
        close(robot)

    monkeypatch.setattr(gymnasium, "make", counted_make)
    monkeypatch.setattr(GymRobot, "close", counted_close)
    (task := tmp_path / "stir.yaml").write_text(
        "instruction: stir\nenvironment: seen/bare-v0\ntime_limit_s: 1"
    )
    (teacher := tmp_path / "circling.yaml").write_text("_target_: test_gym.Circling")
    keys = {"robot": "gym", "workspace": tmp_path, "workers": 1}
    keys["overrides"] = ["robot.environment=seen/bare-v0"]
    workflows.record(str(task), teacher=str(teacher), episodes=2, **keys)
    workflows.episodes(task="stir", set_success=True, workspace=tmp_path)
    workflows.learn("stir", steps=2, **keys)
    assert workflows.eval(episodes=2, **keys).tasks["stir"].score is not None
    assert not left_open
