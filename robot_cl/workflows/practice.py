"""The `practice` verb."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Controls, InputError, Task, check_count
from robot_cl.gate.evidence import judge, settle, tasks_to_judge
from robot_cl.gate.sprt import Gate
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.loading import policy_maker
from robot_cl.learn.starting import check_continues
from robot_cl.parallel import core_count
from robot_cl.practice.actor import Setup
from robot_cl.practice.explorer import Exploration
from robot_cl.practice.learner import PracticeLearner
from robot_cl.practice.loop import practise_offline, practise_online
from robot_cl.practice.result import Practised, result_of
from robot_cl.practice.settings import Settings
from robot_cl.practice.state import opened_run
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.robots import check_fits, is_simulator, robot_for, robots_for, rollout_config
from robot_cl.rollout.runner import eval_attempt, roll_out
from robot_cl.workflows.learn import learn
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version, fingerprint
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_log = logging.getLogger(__name__)


def practice(
    task: str | Sequence[str] | None = None,
    *,
    episodes: int = 200,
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
    seed: int = 0,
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
    check_count("episodes", episodes, 0, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    core_count(workers)
    if teacher is not None and not episodes:
        raise InputError("Offline there is nothing for a teacher to step into. Drop teacher=.")
    opened = Workspace(workspace)
    start = opened.version(version)
    names = [task] if isinstance(task, str) else task or [start.task]
    told = (as_learned(opened, start, opened.task(name)) for name in names)
    tasks = {each.name: with_time_for(each, start) for each in told}
    method = method or ("self_imitation" if episodes else "oer")
    of_robot = config.within(overrides, "robot")
    teaching = {"teacher": teacher, "script": None} if teacher else {}
    parts = config.compose(
        [word for word in overrides if word not in of_robot],
        policy=config.registered("policy", start.policy).name,
        method=method,
        critic="small",
        **dict.fromkeys(("train", "gate", "judging", "practice")),
        **teaching,
    )
    parts["robot"] = robot_for(opened.episodes, [*tasks], robot, of_robot)
    settings, test = Settings(**parts["practice"].settings), Gate(**parts["gate"].settings)
    setup = Setup(opened, tasks, settings, Exploration(**settings.explore), seed, device, workers)
    check_continues(start, parts["method"])
    _check(setup, parts, start, online=bool(episodes))
    coach = PracticeLearner(learn, setup, parts, method, start, critic, memory, overrides)

    def for_gate(workspace: Workspace) -> tuple[list[Task], dict[str, Config]]:
        """A version that is promoted meanwhile may know more tasks."""
        current = workspace.current()
        every = [*dict.fromkeys([*start.tasks, *tasks, *(current.tasks if current else ())])]
        robots = robots_for(workspace.episodes, every, robot, of_robot)
        return tasks_to_judge(workspace, [*map(workspace.task, every)], robots, start.spec), robots

    scored = [tasks[t.name] for t in for_gate(opened)[0] if t.simulated and t.name in tasks]

    asked = {"tasks": [*tasks], "online": bool(episodes), "method": method, "seed": seed}
    asked |= {
        "start": start.created,
        "settings": _digest(parts),
        "critic": critic,
        "memory": memory,
    }
    with opened_run(opened, asked, start.name) as run:
        judging = coach.critic(run)  # Before the robot is even opened.
        if run.notes.before is None:
            run.notes.before = _successes(setup, start, scored, parts["robot"])
            run.notes.rollouts = settings.rollouts
            run.save()
        if episodes:
            with contextlib.ExitStack() as stack:
                judging = practise_online(stack, coach, run, judging, episodes, live, controls)
        else:
            practise_offline(coach, run, judging)

        opened = Workspace(workspace)
        last, report, promoted = opened.version(run.newest), None, False
        after = _successes(setup, last, scored, parts["robot"])
        current = opened.current()
        if gate and last.name not in (start.name, current and current.name):
            report = judge(opened, test, last, *for_gate(opened), current, workers, device)
            promoted = settle(opened, last, report)
        run.notes.finished = True
        run.save()
        return result_of(opened, run, settings.round, judging.name, after, report, promoted)


def _digest(parts: dict[str, Config]) -> str:
    """Of the settings and the code that decide its episodes and versions."""
    nodes = {key: part.node for key, part in parts.items() if key != "gate"}
    nodes["train"] = TrainConfig.of(0, parts["train"].settings).recipe
    return fingerprint({"nodes": nodes, "code": code_of(*parts.values())})


def _check(setup: Setup, parts: dict[str, Config], start: Version, online: bool) -> None:
    robot, tasks = parts["robot"], setup.tasks.values()
    if online and (new := [task.name for task in tasks if task.name not in start.tasks]):
        raise InputError(
            f"{start.name} has not learned {new[0]}, so it has nothing to practise. Record some "
            f"demonstrations, and run `robot-cl learn task={new[0]}`."
        )
    shown = {episode.labels.task for episode in setup.workspace.episodes if episode.for_training}
    if unshown := [task.name for task in tasks if task.name not in shown]:
        raise InputError(
            f"Too few demonstrations of {unshown[0]}: there are none to learn from. Run `robot-cl "
            f"record task={unshown[0]}`."
        )
    if not parts["method"].node.get("practises"):
        raise InputError(
            f"method={parts['method'].name} does not learn from experience. Use self_imitation, "
            "residual or oer."
        )
    if online and is_simulator(robot) and (real := [t.name for t in tasks if not t.simulated]):
        raise InputError(f"No simulator can set {real[0]} up. Give robot= your robot's config.")
    if setup.settings.reward == "simulator" and not all(task.simulated for task in tasks):
        raise InputError("practice.reward=simulator needs tasks that a simulator can judge.")
    if online and (robot.settings.get("precautions") or {}).get("dry_run"):
        raise InputError("A dry run gives nothing to learn from. Use `robot-cl run` for it.")
    if online:
        check_fits(robot, start.spec)
    setup.workspace.versions.verify(start.name)


def _successes(
    setup: Setup, version: Version, tasks: Sequence[Task], robot: Config
) -> dict[str, int]:
    """Scores a version as `eval` does. Nothing that learns sees these episodes."""
    if not tasks:
        return {}
    versions = setup.workspace.versions
    rollout = replace(rollout_config(robot), policy=policy_maker(versions, version, setup.device))
    numbers = range(setup.settings.rollouts)
    work = [(rollout, [eval_attempt(task, setup.seed, n) for n in numbers]) for task in tasks]
    workers = rollout_workers(versions, [version], setup.workers)
    outcomes = roll_out(work, f"Scoring {version.name}", workers)
    return {
        task.name: sum(bool(outcome.success) for outcome in some)
        for task, some in zip(tasks, outcomes, strict=True)
    }
