"""Rollout speed beside a bare MuJoCo step-and-render loop, and the scripted teacher's success.

Ours is what `eval` runs: building and resetting robots, the control loop, safety, the goal check
and a trained policy's inference. The floor plays the very same commands from the same start states
in the same model, and renders as often and with the same settings. Both run on one core.
"""

import copy
import functools
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import mean

import mujoco
import numpy as np
import torch

import harness
from robot_cl import config, workflows
from robot_cl.core import SimClock
from robot_cl.learn.loading import policy_maker
from robot_cl.parallel import core_count
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import BATCH, roll_out, roll_out_quietly, start_seed
from robot_cl.store import Episode, EpisodeStore
from robot_cl.workspace.versions import VersionStore
from robot_cl_sim import TaskCatalog, gl

TASK = "red_to_yellow"
ROLLOUTS = 100
REPEATS = 8
TICKS_A_PLAN = 2
"""`eval` renders only when the policy plans."""
TEACHER_EPISODES = 200


def run(seed: int) -> harness.Row:
    parts = config.compose(robot="sim", teacher="scripted")
    rollout = rollout_config(parts["robot"])
    with tempfile.TemporaryDirectory() as workspace:
        workflows.record(TASK, episodes=100, workspace=workspace, seed=seed)
        workflows.learn(TASK, policy="small", steps=600, workspace=workspace, seed=seed)
        ran = workflows.run(TASK, episodes=ROLLOUTS, workspace=workspace, seed=seed)
        episodes = [EpisodeStore(workspace).get(row.id) for row in ran.episodes]
        versions = VersionStore(workspace)
        row = speeds(replace(rollout, policy=policy_maker(versions, versions.get())), episodes)
    return row | {"teacher": teacher_successes(replace(rollout, teacher=parts["teacher"]), seed)}


def speeds(rollout: RolloutConfig, episodes: Sequence[Episode]) -> harness.Row:
    """Steps a second, taking turns batch by batch so that a busy machine slows both alike."""
    task = TaskCatalog().load(TASK)
    attempts = [Attempt(task, episode.origin.seed) for episode in episodes]

    def ours(some: Sequence[Attempt], workers: int) -> int:
        [outcomes] = roll_out_quietly([(rollout, some)], workers, lambda _: None)
        return sum(outcome.steps for outcome in outcomes)

    torch.set_num_threads(1)
    turns = []
    for start in range(0, len(episodes), BATCH):
        batch = slice(start, start + BATCH)
        turns.append(("floor", bare_loop(rollout, attempts[0], episodes[batch])))
        turns.append(("ours", functools.partial(ours, attempts[batch], 1)))
    cores = core_count()
    turns.append(("ours_all_cores", functools.partial(ours, attempts * cores, cores)))

    for _, turn in turns:  # Warms caches and workers up.
        turn()
    steps, seconds = Counter(), Counter()
    for name, turn in turns * REPEATS:
        start = time.perf_counter()
        steps[name] += turn()
        seconds[name] += time.perf_counter() - start
    return {"steps_per_s": {name: round(steps[name] / seconds[name], 1) for name in steps}}


def bare_loop(
    rollout: RolloutConfig, attempt: Attempt, episodes: Sequence[Episode]
) -> Callable[[], int]:
    robot = rollout.robot(SimClock())
    starts = []
    for episode in episodes:
        robot.reset(attempt.task, episode.origin.seed)
        model, data = robot.world.model, robot.world.data
        starts.append((data.qpos.copy(), data.mocap_pos.copy(), episode.read("steps/executed")))

    model = copy.copy(model)
    size, substeps = (
        robot.spec.cameras[0].height,
        round(1 / robot.spec.rate_hz / model.opt.timestep),
    )
    model.vis.global_.offwidth, model.vis.global_.offheight = size, 2 * size
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    gl.make_current()
    context, scene, options = (
        mujoco.MjrContext(model, 50),
        mujoco.MjvScene(model, 200),
        mujoco.MjvOption(),
    )
    for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
        scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
    views = []
    for index, name in enumerate(robot.spec.camera_names):
        camera = mujoco.MjvCamera()
        camera.type, camera.fixedcamid = (
            mujoco.mjtCamera.mjCAMERA_FIXED,
            model.camera(f"arm/{name}").id,
        )
        views.append((camera, mujoco.MjrRect(0, index * size, size, size)))
    pixels, whole = np.empty((2 * size, size, 3), np.uint8), mujoco.MjrRect(0, 0, size, 2 * size)
    everything = mujoco.mjtCatBit.mjCAT_ALL

    def loop() -> int:
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        for qpos, mocap_pos, commands in starts:
            mujoco.mj_resetData(model, data)
            data.qpos[:], data.mocap_pos[:] = qpos, mocap_pos
            for tick, command in enumerate(commands):
                data.ctrl[:] = command
                mujoco.mj_step(model, data, substeps)
                if tick % TICKS_A_PLAN:
                    continue
                for camera, viewport in views:
                    mujoco.mjv_updateScene(model, data, options, None, camera, everything, scene)
                    mujoco.mjr_render(viewport, scene, context)
                mujoco.mjr_readPixels(pixels, None, whole, context)
        return sum(len(commands) for *_, commands in starts)

    return loop


def teacher_successes(rollout: RolloutConfig, seed: int) -> dict[str, int]:
    catalog = TaskCatalog()
    work = [
        (
            rollout,
            [
                Attempt(task, start_seed("teacher", task.name, seed, n))
                for n in range(TEACHER_EPISODES)
            ],
        )
        for task in map(catalog.load, catalog.names())
    ]
    outcomes = zip(catalog.names(), roll_out(work, "Scripted teacher"), strict=True)
    return {name: sum(bool(outcome.success) for outcome in cell) for name, cell in outcomes}


def figures(rows: Sequence[harness.Row]) -> dict[str, float]:
    floor, ours, all_cores = (
        mean(row["steps_per_s"][name] for row in rows)
        for name in ("floor", "ours", "ours_all_cores")
    )
    successes = [count / TEACHER_EPISODES for row in rows for count in row["teacher"].values()]
    return {
        "rollout_vs_floor": ours / floor,
        "floor_steps_per_s": floor,
        "rollout_steps_per_s": ours,
        "rollout_steps_per_s_all_cores": all_cores,
        "teacher_success_worst_task": min(successes),
        "teacher_success_mean": sum(successes) / len(successes),
    }


if __name__ == "__main__":
    harness.main("sim", __doc__, run, figures, full_seeds=range(3))
