"""The `learn` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core.settings import Seed, checked
from robot_cl.gate.candidate import check_current_is_not_lost, prepare_gate
from robot_cl.gate.evidence import GateReport
from robot_cl.learn.data.drift import Drift
from robot_cl.learn.planning import LearnRequest, plan_training
from robot_cl.learn.starting import checkpoint_among
from robot_cl.parallel import core_count
from robot_cl.workspace.workspace import DEFAULT, Workspace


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
        return "\n".join([*lines, *self._outcome()])

    def _outcome(self) -> list[str]:
        verdict = self.gate.verdict if self.gate else "skipped"
        if self.promoted and verdict != "pass":
            shown = "is untested" if verdict == "untested" else "has not been seen to work"
            return [f"{self.version} is current as the first, but {shown}."]
        if self.promoted:
            return [f"{self.version} is promoted, and is now current."]
        why = {
            "refuse": "the gate refused it",
            "undecided": "the gate is undecided",
            "skipped": "the gate was skipped",
        }.get(verdict, "the current version changed while the gate ran")
        lines = [f"{self.version} is kept but not promoted: {why}. Current: {self.current}."]
        if verdict == "undecided" and self.current:
            lines.append(
                f"Until it is, learning goes on from {self.current}. To compare them on a robot: "
                f"robot-cl eval version={self.version} robot=robot.yaml promote=true"
            )
        return [*lines, f"To use it anyway: robot-cl promote version={self.version}"]


@checked()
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
    seed: Seed = 0,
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
    opened, cores = Workspace(workspace), core_count(workers)
    if checkpoint is None:
        checkpoint, overrides = checkpoint_among(overrides)
    if gate and checkpoint is None and not parent:
        check_current_is_not_lost(opened)
    long_keys = ("train.steps", "train.minutes", "method.keeper.budget", "train.tune")
    shorthands = dict(zip(long_keys, (steps, minutes, memory, tune), strict=True))
    request = LearnRequest(
        task=task,
        method=method,
        policy=policy,
        checkpoint=checkpoint,
        known=[known] if isinstance(known, str) else known,
        parent=parent,
        name=name,
        device=device,
        seed=seed,
        overrides=[*overrides, *(f"{k}={v}" for k, v in shorthands.items() if v is not None)],
    )
    planned = plan_training(opened, request)
    test = prepare_gate(opened, request, planned, enabled=gate, robot=robot, twin=twin)

    from robot_cl.learn.hardware import Hardware
    from robot_cl.learn.train import adopt_checkpoint, train_candidate

    plan = planned.plan
    hardware = Hardware(device, plan.schedule.precision)
    if request.known:
        plan = adopt_checkpoint(opened, plan, request.known, hardware)
        if test is not None:
            test.start_from(plan.parent)
    candidate = train_candidate(opened, plan, hardware, cores)
    if candidate is None:  # Only the main process goes on to the gate.
        return Learned("", False, None, None, [])
    report, promoted = test.decide(candidate, workers, device) if test else (None, False)
    drift = [Drift(**joint) for joint in candidate.drift]
    return Learned(candidate.name, promoted, opened.versions.current(), report, drift)
