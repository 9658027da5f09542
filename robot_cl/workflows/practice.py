"""The `practice` verb."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from robot_cl.core import Controls, InputError
from robot_cl.core.settings import Seed, between, checked
from robot_cl.parallel import core_count
from robot_cl.practice.context import PracticeContext
from robot_cl.practice.learner import PracticeLearner
from robot_cl.practice.loop import run_practice
from robot_cl.practice.result import Practised
from robot_cl.rollout.limits import with_time_for
from robot_cl.workflows.learn import learn
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, Workspace


@checked()
def practice(
    task: str | Sequence[str] | None = None,
    *,
    episodes: Annotated[int, between(0, MAX_EPISODES)] = 200,
    method: str | None = None,
    version: str | None = None,
    critic: str | None = None,
    teacher: str | None = None,
    memory: int | None = None,
    gate: bool = True,
    robot: str | None = None,
    live: bool = False,
    controls: Controls | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Practised:
    """Improves a version by training it on its own attempts, which a reward model judges.

    At the end, the gate tests the last version, and decides whether it becomes current. If the
    command is interrupted or killed, repeat it to resume.

    Args:
        task: A task's name, or a list as [a,b,...]. The default is the last task that the version
            learned.
        episodes: The total number of episodes to run, over all tasks. With 0, the policy learns
            offline from the stored episodes, one task after another.
        method: The learner: self_imitation, residual or oer. The default is self_imitation, or oer
            with episodes=0.
        version: The version to start from. The default is the current version.
        critic: The name of a stored reward model, such as c1. By default, a reward model is
            trained.
        teacher: A teacher who may intervene: keyboard, gamepad, so101_leader or scripted.
        memory: The size of the replay buffer, as a total number of frames from earlier tasks. By
            default, all frames are kept.
        gate: With false, the last version is stored, but is neither tested nor promoted.
        robot: A robot config's name (sim, sim_desk, sim_randomized, so101, ros) or YAML file. The
            default is the simulator that recorded the task, or else sim.
        live: With true, a simulator runs in real time. Other robots always do.
        controls: The controls that a person uses, in place of those in the teacher's config.
        device: The device to train on. auto chooses the first available of cuda, mps and cpu.
        overrides: Hydra overrides, such as practice.round=10 or train.steps=500.
    """
    core_count(workers)
    if teacher is not None and not episodes:
        raise InputError("With episodes=0 no robot runs, so nobody can intervene. Drop teacher=.")
    opened = Workspace(workspace)
    start = opened.version(version)
    names = [task] if isinstance(task, str) else task or [start.task]
    tasks = [with_time_for(as_learned(opened, start, opened.task(name)), start) for name in names]
    context = PracticeContext(
        workspace=opened,
        start=start,
        tasks={each.name: each for each in tasks},
        episodes=episodes,
        method=method or ("self_imitation" if episodes else "oer"),
        critic=critic,
        teacher=teacher,
        memory=memory,
        robot=robot,
        live=live,
        controls=controls,
        device=device,
        seed=seed,
        workers=workers,
        overrides=overrides,
    )
    context.check()
    return run_practice(PracticeLearner(learn, context), gate)
