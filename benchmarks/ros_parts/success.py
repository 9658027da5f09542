"""One version's success: in process, under shift, over DDS, and through the serial bus."""

import time
from dataclasses import replace
from pathlib import Path

from emulators.nodes import Terminal
from robot_cl import config, workflows
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out
from robot_cl.workspace.workspace import Workspace
from robot_cl_hardware.ros.connection import connection
from ros_parts.common import TASK, TIMEOUT_S, emulated_arm, node, written

DEMONSTRATIONS, STEPS = 600, 3000
EPISODES, SHIFTED_EPISODES = 50, 100
SHIFT = ["+robot.randomize.held_out=true", "robot.randomize.latency_s=0", "robot.latency_s=0.1"]


def train(workspace: Path, seed: int) -> None:
    common = {"robot": "sim_randomized", "workspace": workspace, "seed": seed}
    workflows.record(TASK.name, episodes=DEMONSTRATIONS, **common)
    learned = workflows.learn(TASK.name, policy="small", steps=STEPS, gate=False, **common)
    workflows.promote(learned.version, workspace=workspace)


def shifted(workspace: Path, seed: int) -> list[int]:
    settings = {"robot": "sim_randomized", "overrides": SHIFT, "episodes": SHIFTED_EPISODES}
    score = workflows.eval(workspace=workspace, seed=seed, **settings).tasks[TASK.name]
    return [score.successes, score.episodes]


def over_dds(folder: Path, workspace: Path, seed: int) -> dict[int, bool]:
    """Returns the success from each start state. The world runs on in real time."""
    with (
        node(folder, "driver", robot="sim"),
        node(folder, "policy", workspace=workspace, episodes=EPISODES, seed=seed) as policy,
    ):
        if policy.process.wait():
            raise RuntimeError(policy.log)
    ran = [e for e in Workspace(workspace).episodes if e.origin.kind == "rollout"][-EPISODES:]
    return {episode.origin.seed: bool(episode.labels.success) for episode in ran}


def direct(workspace: Path, starts: list[int]) -> list[bool]:
    versions = Workspace(workspace).versions
    rollout = rollout_config(config.compose(robot="sim")["robot"])
    rollout = replace(rollout, policy=policy_maker(versions, versions.get()))
    [outcomes] = roll_out([(rollout, [Attempt(TASK, start) for start in starts])], "In process")
    return [bool(outcome.success) for outcome in outcomes]


def over_serial(folder: Path, workspace: Path, starts: list[int]) -> list[bool]:
    """The policy node, DDS, the driver node, and LeRobot's own motor and camera drivers."""
    successes = []
    with emulated_arm(folder / "arm") as arm, connection() as ours:
        # Each reset puts the emulated arm at home already.
        robot = written(folder, "serial", arm.config() | {"precautions": {"home": None}})
        terminal = Terminal(ours)
        with (
            node(folder, "driver", robot=robot),
            node(folder, "policy", robot=robot, workspace=workspace) as policy,
        ):
            policy.until("Ready")
            for number, start in enumerate(starts, 1):
                time.sleep(TIMEOUT_S)  # Until the driver has let go of the last command.
                arm.reset(TASK, start)
                time.sleep(0.1)
                terminal.call("policy/start_episode")
                policy.until("Episode started", number)
                deadline, success = time.monotonic() + TASK.time_limit_s, False
                while not success and time.monotonic() < deadline:
                    success = arm.call(lambda robot: robot.succeeded())
                    time.sleep(0.02)
                terminal.call("policy/label_episode", success)
                successes.append(success)
    return successes
