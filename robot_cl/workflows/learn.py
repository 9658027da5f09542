"""The `learn` verb."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError, Spec, check_count
from robot_cl.core.matching import fits
from robot_cl.core.text import listed
from robot_cl.gate.evidence import GateReport, judge, settle, tasks_to_judge
from robot_cl.gate.sprt import Gate
from robot_cl.learn.data.drift import Drift
from robot_cl.learn.data.glitches import without_glitches
from robot_cl.learn.data.sensors import fullest_spec, with_sensors
from robot_cl.learn.plan import Plan
from robot_cl.learn.starting import (
    as_first_trained,
    check_continues,
    checkpoint_among,
    choose_policy,
    inherited,
    restarted,
    schedule_for,
    starting_from,
)
from robot_cl.parallel import core_count
from robot_cl.rollout.robots import robots_for
from robot_cl.store import Episode
from robot_cl.workspace.instructions import as_demonstrated
from robot_cl.workspace.versions import HISTORY, Version
from robot_cl.workspace.workspace import DEFAULT, MAX_SEED, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Learned:
    version: str
    promoted: bool
    current: str | None
    gate: GateReport | None
    drift: list[Drift]

    @property
    def status(self) -> int:
        """The command's exit status."""
        return self.gate.status if self.gate else 0

    def __str__(self) -> str:
        lines = [] if self.gate is None else [str(self.gate), ""]
        if self.gate and any(task.evidence == "offline" for task in self.gate.tasks):
            lines.append(
                "Offline evidence is the action error on held-out episodes. It can refuse a "
                "version, but only rollouts or you can promote one over another."
            )
        most = max(self.drift, key=lambda joint: abs(joint.shift), default=None)
        if most is not None and abs(most.shift) >= 0.05:
            lines.append(
                f"Normalisation is unchanged. The largest drift is {most.shift:+.1f} standard "
                f"deviations, in {most.joint}."
            )
        verdict = self.gate.verdict if self.gate else "skipped"
        if self.promoted and verdict != "pass":
            shown = "is untested" if verdict == "untested" else "has not been seen to work"
            return "\n".join([*lines, f"{self.version} is current as the first, but {shown}."])
        if self.promoted:
            return "\n".join([*lines, f"{self.version} is promoted, and is now current."])
        why = {
            "refuse": "the gate refused it",
            "undecided": "the gate is undecided",
            "skipped": "the gate was skipped",
        }.get(verdict, "the current version changed while the gate ran")
        lines.append(f"{self.version} is kept but not promoted: {why}. Current: {self.current}.")
        if verdict == "undecided" and self.current:
            lines.append(
                f"Until it is, learning goes on from {self.current}. To compare them on a robot: "
                f"robot-cl eval version={self.version} robot=robot.yaml promote=true"
            )
        return "\n".join([*lines, f"To use it anyway: robot-cl promote version={self.version}"])


def learn(
    task: str | None = None,
    *,
    method: str = "replay",
    policy: str | None = None,
    checkpoint: str | Path | None = None,
    known: str | Sequence[str] = (),
    tune: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    memory: int | None = None,
    parent: str | None = None,
    name: str | None = None,
    gate: bool = True,
    robot: str | None = None,
    twin: bool = False,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Learned:
    """Trains a new version on the demonstrations and corrections of a task.

    The gate then tests the new version, and decides whether it becomes current. If the command is
    interrupted, repeat it to resume.

    Args:
        task: The task to learn. The default is the only task that is not yet learned, or else the
            only task that has new corrections.
        method: The continual-learning method, as a name or a YAML file. replay is experience
            replay, and sequential and multitask are the baselines. docs/methods.md lists the
            others, such as derpp, ewc and packnet.
        policy: The policy's config: flow, small, small_teleop, smolvla, smolvla_cpu, act,
            diffusion, pi0, pi05, lerobot or the name of your own. The default is the parent's
            policy, or flow if there is no parent.
        checkpoint: The folder or Hub id of a LeRobot checkpoint. Training then starts from that
            checkpoint, and not from a version.
        known: The tasks that the checkpoint can already do and must not forget, as [a,b,...].
        tune: Which weights of a LeRobot policy are trained: expert, lora or full. This is short for
            train.tune.
        steps: The number of training steps per task. This is short for train.steps. The policy's
            config sets the default, which for flow depends on the length of the new demonstrations.
        minutes: The training time per task, in place of steps=. This is short for train.minutes.
        memory: The size of the replay buffer, as a total number of frames from earlier tasks. By
            default, all frames are kept.
        parent: The version to continue from. The default is the current version. With none,
            training starts from new weights.
        name: The name of the new version. The default is the next of v1, v2 and so on.
        gate: With false, the new version is stored, but is neither tested nor promoted.
        robot: The simulator in which the gate runs, as a robot config's name or YAML file. The
            default is the simulator that recorded each task, or else sim.
        twin: With true, the gate's simulator acts as a digital twin. Its rollouts begin from the
            start states of the physical robot's episodes, and the outcomes are compared with the
            robot's.
        device: The device to train on. auto chooses the first available of cuda, mps and cpu.
        overrides: Hydra overrides, such as train.batch_size=64 or gate.drop=0.1.
    """
    check_count("seed", seed, 0, MAX_SEED)
    cores = core_count(workers)
    opened = Workspace(workspace)
    current = opened.current()
    if checkpoint is None:
        checkpoint, overrides = checkpoint_among(overrides)
    known = [known] if isinstance(known, str) else known
    if checkpoint is not None and parent is not None:
        raise InputError("checkpoint= and parent= both say where to start. Give one of them.")
    anew = checkpoint is not None or (parent == "none" and parent not in opened.versions.names())
    base = None if anew else opened.version(parent) if parent else current
    if gate and base is None and not anew:
        _check_is_first(opened)
    if known and base is not None:
        raise InputError(f"known= describes a checkpoint=, but this continues from {base.name}.")

    shorthands = {
        "train.steps": steps,
        "train.minutes": minutes,
        "method.keeper.budget": memory,
        "train.tune": tune,
    }
    overrides = [*overrides, *(f"{key}={n}" for key, n in shorthands.items() if n is not None)]
    if {"train.steps", "train.minutes"} <= {*map(config.key_of, overrides)}:
        raise InputError("steps= and minutes= both say how long to train. Give one of them.")
    chosen_policy = choose_policy(policy, base, checkpoint is not None, device)
    of_robot = config.within(overrides, "robot")
    others = [word for word in overrides if word not in of_robot]
    parts = config.compose(others, policy=chosen_policy, method=method, train=None, gate=None)
    check_continues(base, parts["method"])
    if checkpoint is not None:
        parts["policy"] = starting_from(parts["policy"], checkpoint)
    test = Gate(**parts["gate"].settings)

    from_scratch = bool(parts["method"].node.get("from_scratch"))
    if known and from_scratch:
        raise InputError(
            f"method={method} starts again, so it cannot keep known= tasks. Use replay."
        )
    tasks = [opened.task(each) for each in _new_tasks(opened, task, base, from_scratch)]
    new = tasks[-1]
    brought = {each.name: each for each in map(opened.task, known)}
    lineage = [*(base.tasks if base else brought), *(each.name for each in tasks)]
    if from_scratch:  # Nothing is left of a task that has no episodes to be learned from again.
        shown = {episode.labels.task for episode in opened.episodes if episode.for_training}
        lineage = [each for each in lineage if each in shown or each == new.name]
    origin = opened.versions.checkpoint_behind(base)
    distillable = brought or (opened.renamed(origin).tasks if origin and not from_scratch else ())
    practised = [*(base.config.get("practised", ()) if base else ())]
    if parts["method"].node.get("practises"):
        tried = {episode.labels.task for episode in opened.episodes if episode.origin.practice}
        practised = sorted({*practised, new.name, *tried.intersection(lineage)})
    episodes = _demonstrations(opened, new.name, lineage, distillable)
    learned = set(base.episodes if base and not from_scratch else ())
    unseen = (e for e in episodes if e.labels.task == new.name and e.id not in learned)
    schedule = schedule_for(seed, parts["train"], unseen)
    spec = base.spec if base else replace(fullest_spec(episodes), signals=())
    if base is not None and not from_scratch:
        usual = as_first_trained(parts["policy"], opened.ancestry(base))
        parts["policy"] = inherited(parts["policy"], usual, overrides)
        _warn_if_withdrawn(opened, base)
    elif base is not None:
        parts["policy"] = restarted(parts["policy"], base)

    if gate and current is not None and anew and not checkpoint and not fits(current.spec, spec):
        _log.warning("%s has other joints or cameras, so the gate cannot compare.", current.name)
        gate = False

    all_tasks = brought | {new.name: new}
    all_tasks = {
        each: all_tasks.get(each) or opened.task(each)
        for each in (*lineage, *(current.tasks if current else ()))
    }
    robots = robots_for(opened.episodes if gate else (), [*all_tasks], robot, of_robot)
    judged = tasks_to_judge(opened, [*all_tasks.values()], robots, spec, twin) if gate else []
    if gate and current is not None:
        opened.versions.verify(current.name)  # Damage is better found before the training.

    from robot_cl.learn.hardware import Hardware
    from robot_cl.learn.methods.residual.train import train_residual
    from robot_cl.learn.train import adopt_checkpoint, train_candidate

    hardware = Hardware(device, schedule.precision)
    instructions = {each: as_demonstrated(all_tasks[each], episodes, base) for each in lineage}
    order = opened.versions.order()
    plan = Plan(
        new.name,
        instructions,
        without_glitches(_that_fit(episodes, spec)),
        base,
        spec,
        parts["policy"],
        parts["method"],
        schedule,
        name,
        {each: n for each, n in order.items() if base and n <= order[base.name]},
        without_glitches(with_sensors(_experience(opened, practised), spec.camera_names)),
        practised,
    )
    if brought:
        for each in known:
            opened.adopt(each)
        plan = adopt_checkpoint(opened, plan, list(brought), hardware.team)
        if gate and current is None and plan.parent is not None:
            opened.versions.promote_over((current := plan.parent).name, None)
    train = train_residual if parts["method"].node.get("residual") else train_candidate
    candidate = train(opened, plan, hardware, cores)
    if candidate is None:  # The leading process has it, and goes on alone.
        return Learned("", False, None, None, [])

    report, promoted = None, False
    if gate:
        report = judge(opened, test, candidate, judged, robots, current, workers, device, twin)
        promoted = settle(opened, candidate, report)
        _warn_if_weak(report, new.name)
    drift = [Drift(**joint) for joint in candidate.drift]
    return Learned(candidate.name, promoted, opened.versions.current(), report, drift)


def _warn_if_weak(report: GateReport, task: str) -> None:
    """Of a new task, the gate asks only that it has been learned at all."""
    [finding] = (finding for finding in report.tasks if finding.task == task)
    if finding.evidence == "rollouts" and (rate := finding.candidate or 0) < 0.5:
        _log.warning(
            "%s succeeds in only %.0f%% of rollouts. Try more demonstrations, or minutes=.",
            task,
            100 * rate,
        )


def _warn_if_withdrawn(workspace: Workspace, parent: Version) -> None:
    if episodes := workspace.withdrawn().get(parent.name):
        _log.warning(
            "%s learned from episodes that have since been withdrawn: %s. To be rid of "
            "their effect, add method=multitask.",
            parent.name,
            listed(episodes, 3),
        )


def _check_is_first(workspace: Workspace) -> None:
    """With the current version lost, a new one would replace all it knew, and pass untested."""
    store = workspace.versions
    verdicts = ((store.gate_record(each.name) or {}).get("verdict") for each in store.versions())
    folders = store.path, workspace.store.damaged / store.path.name
    if any((folder / HISTORY).exists() for folder in folders) or {"pass", "untested"} & {*verdicts}:
        raise InputError(
            "No version is current, though one has been. Bring it back with `pull`, choose one "
            "with `robot-cl promote version=NAME`, or give parent=none to start anew."
        )


def _new_tasks(
    workspace: Workspace, task: str | None, base: Version | None, several: bool
) -> list[str]:
    if task is not None:
        return [task]
    recorded = dict.fromkeys(
        e.labels.task for e in workspace.episodes if e.imitable or e.corrective
    )
    if not recorded:
        raise InputError(
            f"The store in {workspace.path} has no demonstrations with actions. Record some with "
            "`robot-cl record task=NAME`, import some, or check workspace=."
        )
    unlearned = [name for name in recorded if base is None or name not in base.tasks]
    if several:
        return unlearned or list(recorded)
    if not unlearned and base is not None:
        trained = set(base.episodes)
        since = (e for e in workspace.episodes if e.corrective and e.id not in trained)
        unlearned = list(dict.fromkeys(episode.labels.task for episode in since))
    if len(unlearned) != 1:
        raise InputError(
            f"Say which task to learn, with task=: {', '.join(unlearned or recorded)}."
        )
    return unlearned


def _demonstrations(
    workspace: Workspace, new_task: str, tasks: Sequence[str], distillable: Collection[str]
) -> list[Episode]:
    usable = [
        episode
        for episode in workspace.episodes
        if episode.labels.task in tasks and episode.for_training
    ]
    missing = set(tasks) - {episode.labels.task for episode in usable}
    if new_task in missing:
        stored = sum(episode.labels.task == new_task for episode in workspace.episodes)
        cause = f"no episodes of {new_task}"
        if stored:
            cause = (
                f"{stored} of {new_task}, but all are failed, unfinished, retired, held out, "
                "rollouts, for an earlier goal or without actions"
            )
        raise InputError(
            f"The store in {workspace.path} has {cause}. Record demonstrations with `robot-cl "
            f"record task={new_task}`, or check workspace=."
        )
    if unfit := sum(
        episode.labels.task == new_task and not episode.labels.retired
        for episode in workspace.episodes
        if episode.origin.kind == "demonstration" and (episode.left_out or episode.unfinished)
    ):
        _log.warning("%d of %s are left out. `robot-cl episodes` says why.", unfit, new_task)
    for name in sorted(missing.difference(distillable)):
        _log.warning("No demonstrations of %s are left, so it cannot be rehearsed.", name)
    return usable


def _experience(workspace: Workspace, tasks: Collection[str]) -> list[Episode]:
    return [
        episode
        for episode in workspace.episodes
        if episode.is_experience and episode.labels.task in tasks and not episode.origin.held_out
    ]


def _that_fit(episodes: Sequence[Episode], spec: Spec) -> list[Episode]:
    """Leaves out episodes that lack a camera, unless that would lose a whole task.

    Then they are another robot's, and the view will say how they differ.
    """
    cameras = set(spec.camera_names)
    served = {e.labels.task for e in episodes if cameras.issubset(e.spec.camera_names)}
    others = [episode for episode in episodes if episode.labels.task not in served]
    return (
        with_sensors([e for e in episodes if e.labels.task in served], spec.camera_names) + others
    )
