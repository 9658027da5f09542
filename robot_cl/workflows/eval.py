"""The `eval` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.core.settings import Seed, between, checked
from robot_cl.evaluate.closed_loop import EvalOptions, in_simulation, on_backends, over_network
from robot_cl.evaluate.scores import Scores
from robot_cl.gate.evidence import GateReport
from robot_cl.gate.sprt import Gate
from robot_cl.gate.trials import on_robot
from robot_cl.gate.twin import Agreement, in_twin
from robot_cl.rollout.options import EpisodeCount
from robot_cl.workspace.workspace import DEFAULT, Workspace

_FOR_TRIALS = "is for trials on a physical robot, without backends=. In simulation, `learn` gates."
_ON_BACKENDS = "Add network= if you give backends=, so that the back ends are emulated."
_USES = {
    "robots": ({"network"}, "is for an emulated network. Give network= too."),
    "network": ({"network"}, "is for a simulator, without twin=."),
    "twin": ({"twin"}, "does not go with backends=."),
    "against": ({"trials"}, _FOR_TRIALS),
    "promote": ({"trials"}, _FOR_TRIALS),
    "sweep": ({"simulation", "network"}, f"is for a simulator, without twin=. {_ON_BACKENDS}"),
    "inference_s": ({"simulation", "network", "twin"}, f"is for a simulator. {_ON_BACKENDS}"),
    "cluster": ({"simulation"}, "is for a simulator, without network=, backends= or twin=."),
}
"""For each key, the kinds of evaluation that it applies to, and what to say in the others."""


@dataclass(frozen=True)
class Evaluation(Scores):
    gate: GateReport | None = None
    """The gate's verdict, if two versions were compared on a robot."""
    promoted: bool = False
    agreement: Agreement | None = None
    """How often a digital twin had the same outcome as the robot."""

    @property
    def status(self) -> int:
        """The command's exit status."""
        return self.gate.status if self.gate else 0

    def __str__(self) -> str:
        details = self.gate, self.agreement, self.inference, self.sweep
        parts = [self.table(), *(str(detail) for detail in details if detail is not None)]
        if self.report is not None:
            parts.append(f"Report: {self.report}")
        if self.promoted:
            parts.append(f"{self.version} is promoted, and is now current.")
        elif self.gate is not None and self.gate.verdict == "undecided":
            parts.append("The gate is undecided. Repeat the command to add more trials.")
        elif self.gate is not None and self.gate.verdict == "pass":
            parts.append(f"To use it: robot-cl promote version={self.version}")
        return "\n\n".join(parts)


@checked()
def eval(
    task: str | Sequence[str] | None = None,
    *,
    version: str | None = None,
    episodes: EpisodeCount | None = None,
    instruction: str | None = None,
    new_words: bool = False,
    inference_s: Annotated[float, between(0, 3600)] = 0.0,
    robot: str | None = None,
    against: str | None = None,
    promote: bool = False,
    twin: bool = False,
    network: str | Path | None = None,
    backends: str | Path | None = None,
    unattended: bool = False,
    robots: Annotated[int, between(1, 1000)] = 1,
    sweep: bool = False,
    cluster: str | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Seed = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Measures the closed-loop success rate of a version, in simulation or on a robot.

    In simulation, the rollouts begin from start states that training never uses. On a physical
    robot, you reset the scene and judge each episode.

    Args:
        task: A task's name or YAML file, or a list as [a,b,...]. The default is every task that the
            version has learned.
        version: The version to evaluate. The default is the current version.
        episodes: The number of rollouts per task and version. The default is 100, or 20 in real
            time.
        instruction: The policy gets this text in place of the task's own instruction. The goal
            stays the same.
        new_words: With true, a physical robot may move on an instruction that the version has not
            learned for the task.
        inference_s: The simulated time that each inference takes, in seconds. The simulation keeps
            running during that time.
        robot: A robot config's name (sim, sim_desk, gym, pusht, so101, ros) or YAML file. The
            default is the simulator that recorded each task, or else sim.
        against: On a physical robot, the version to compare with. The two versions take turns, and
            the gate judges the results. The default is the current version.
        promote: With true, a version that passes the gate on a physical robot becomes current.
        twin: With true, the simulator acts as a digital twin. Its rollouts begin from the start
            states of the physical robot's episodes, and the outcomes are compared with the robot's.
        network: Simulates a network between the robot and the policy. Give a file with a trace of
            round-trip times, or a constant round-trip time in milliseconds.
        backends: A config file of back ends, or one server as ws://HOST:PORT. With network=, the
            back ends are emulated. Without it, the real back ends are used, in real time.
        unattended: With true, a physical robot may start even if there is no terminal in which to
            ask you first. This applies only with backends=.
        robots: The number of simulated robots that share the back ends. This needs network=.
        sweep: With true, the Frequency-Averaged Score and the longest delay that the policy
            tolerates are also measured.
        cluster: Runs the simulator on a Ray cluster. Give HOST:PORT, auto to find a running
            cluster, or local to start one on this machine.
        device: The device for the policy. auto chooses the first available of cuda, mps and cpu.
            The policies flow, small and small_teleop always run on the CPU.
        overrides: Hydra overrides, such as robot.randomize.lights=0.3.
    """
    options = EvalOptions(
        workspace=Workspace(workspace),
        task_names=[task] if isinstance(task, str) else list(dict.fromkeys(task or ())),
        version=version,
        backends=backends,
        episodes=episodes,
        instruction=instruction,
        new_words=new_words,
        inference_s=inference_s,
        robot=robot,
        overrides=config.within(overrides, "robot"),
        unattended=unattended,
        sweep=sweep,
        seed=seed,
        device=device,
        workers=workers,
    )
    gate: Gate = config.compose(config.without(overrides, "robot"), gate=None)["gate"]()
    kind = _kind(options, network, twin)
    _check_keys(kind, robots=robots > 1, network=network is not None, twin=twin, against=against)
    _check_keys(kind, promote=promote, sweep=sweep, inference_s=inference_s, cluster=cluster)
    if network is not None:
        return Evaluation(**vars(over_network(options, network, robots)))
    if kind == "backends":
        return Evaluation(**vars(on_backends(options)))
    if kind == "twin":
        scores, agreement = in_twin(options)
        return Evaluation(**vars(scores), agreement=agreement)
    if kind == "trials":
        scores, report, promoted = on_robot(options, gate, against, promote)
        return Evaluation(**vars(scores), gate=report, promoted=promoted)
    return Evaluation(**vars(in_simulation(options, cluster)))


def _kind(options: EvalOptions, network: str | Path | None, twin: bool) -> str:
    if options.backends is not None and network is None:
        return "backends"
    if twin:
        return "twin"
    if options.is_physical():
        return "trials"
    return "simulation" if network is None else "network"


def _check_keys(kind: str, **given: object) -> None:
    for key, value in given.items():
        kinds, use = _USES[key]
        if value and kind not in kinds:
            raise InputError(f"{key}= {use}")
