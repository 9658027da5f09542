"""Runs several tasks in one scene, moving on whenever the reward model says that one is done."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from robot_cl.control.approach import approach
from robot_cl.core import JOINTS, Clock, Floats, InputError, Robot, Spec, Task
from robot_cl.core.abilities import HasScene
from robot_cl.progress import progress_bar
from robot_cl.reward.judging import critic_for, detector_maker, judge_all
from robot_cl.rollout.backends import check_understood
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig, SuccessDetector, closing
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.live import Live
from robot_cl.rollout.options import RolloutOptions
from robot_cl.rollout.playback import lead_in
from robot_cl.rollout.recording import terminal_operator, with_recording
from robot_cl.rollout.runner import run_simulated, start_seed
from robot_cl.store import Episode, Origin
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.instructions import as_learned, plain

_MAX_STEPS = 1000


@dataclass(frozen=True)
class StepOutcome:
    task: str
    instruction: str
    done: bool | None
    """The reward model's verdict, unless a person gave one. None if the step was not reached."""
    tries: int
    success: bool | None
    """A simulator's verdict on the last try. It is only reported, and decides nothing."""
    episodes: list[str]


class SequenceRun(NamedTuple):
    critic: str
    sequences: list[list[StepOutcome]]
    episodes: list[Episode]


def run_sequences(
    options: RolloutOptions, said: Sequence[str], count: int, *, critic: str | None, retries: int
) -> SequenceRun:
    """Runs a sequence `count` times. Each of `said` is a task's name, file or instruction."""
    workspace, [version] = options.workspace, options.versions()
    steps = _find_steps(workspace, version, said)
    robot = options.robot_for(steps)
    reward_model = critic_for(workspace, critic, [step.name for step in steps])
    rollout = replace(options.with_version(robot, version), operator=terminal_operator)
    if rollout.simulator:
        _check_one_scene(steps)
    if not options.new_words:
        for step in steps:
            check_understood(workspace, [version], step.instruction)
    rollout = with_recording(workspace, rollout, robot, Origin("rollout", "", version=version.name))
    detector = detector_maker(workspace, reward_model, rollout.live, options.device)
    run = SequenceRun(reward_model.name, [], [])
    with contextlib.ExitStack() as stack:
        live = closing(stack, Live(rollout)) if rollout.live else None
        sequencer = _Sequencer(options, rollout, live, reward_model, detector, retries)
        bar = stack.enter_context(progress_bar("Running", count, "sequences"))
        while len(run.sequences) < count and not sequencer.stopped:
            outcomes, episodes = sequencer.run(steps)
            run.sequences.append(outcomes)
            run.episodes.extend(episodes)
            bar.update()
    return run


def _find_steps(workspace: Workspace, version: Version, said: Sequence[str]) -> list[Task]:
    if not 1 <= len(said) <= _MAX_STEPS:
        raise InputError(f"A sequence needs 1 to {_MAX_STEPS} steps.")
    by_words = {plain(instruction): name for name, instruction in version.tasks.items()}
    steps = []
    for words in said:
        is_instruction = " " in words.strip() and not words.endswith(".yaml")
        if is_instruction and plain(words) not in by_words:
            raise InputError(
                f"No learned task has the instruction {words[:200]!r}, so no critic can tell when "
                f"it is done. The known instructions are: {'; '.join(version.tasks.values())}."
            )
        task = workspace.task(by_words.get(plain(words), words))
        steps.append(with_time_for(as_learned(workspace, version, task), version))
    return steps


def _check_one_scene(steps: Sequence[Task]) -> None:
    scenes = [step.objects if isinstance(step, HasScene) else None for step in steps]
    for step, scene in zip(steps, scenes, strict=True):
        if scene != scenes[0]:
            raise InputError(
                f"{step.name} has another scene than {steps[0].name}, so a simulator cannot run "
                f"them in a row. In its file, set `scene: {steps[0].name}`."
            )


@dataclass(frozen=True)
class _Sequencer:
    """Runs each try as one episode. After it, the arm returns to where the first one began."""

    options: RolloutOptions
    rollout: RolloutConfig
    live: Live | None
    reward_model: Version
    detector: Callable[[Spec, Task], SuccessDetector]
    retries: int

    @property
    def stopped(self) -> bool:
        return self.live is not None and self.live.stopped

    def run(self, steps: Sequence[Task]) -> tuple[list[StepOutcome], list[Episode]]:
        workspace, sequence_id = self.options.workspace, uuid.uuid4().hex[:12]
        outcomes, episodes = list[StepOutcome](), list[Episode]()
        for index, task in enumerate(steps):
            done, success, ids = None, None, list[str]()
            is_reached = all(outcome.done for outcome in outcomes)
            while is_reached and not done and len(ids) <= self.retries and not self.stopped:
                place = {"id": sequence_id, "step": index, "retry": len(ids)}
                outcome = self._try(task, episodes, place)
                if outcome is None or outcome.episode_id is None:
                    break
                stored = workspace.store.get(outcome.episode_id)
                episodes += judge_all(workspace, self.reward_model, [stored], self.options.device)
                ids.append(stored.id)
                by_operator = stored.labels.success
                done = bool(outcome.done) if by_operator is None else by_operator
                success = outcome.success if task.simulated else None
            outcomes.append(StepOutcome(task.name, task.instruction, done, len(ids), success, ids))
        return outcomes, episodes

    def _try(self, task: Task, earlier: list[Episode], place: dict[str, object]) -> Outcome | None:
        with self.options.workspace.store.numbers("rollout", task.name, 1) as (number,):
            seed = start_seed("rollout", task.name, self.options.seed, number)
            origin = {"sequence": place}
            attempt = Attempt(task, seed, number, detector=self.detector, origin=origin)
            if earlier:
                go_on = functools.partial(_go_on, earlier[0], earlier[-1], self.rollout.simulator)
                seed = earlier[0].origin.seed or 0
                attempt = replace(attempt, seed=seed, follows=True, lead_in=go_on)
            ran = self.live.run(attempt) if self.live else run_simulated(self.rollout, [attempt])
        return ran[-1] if ran and ran[-1].steps else None


def _go_on(
    first: Episode,
    last: Episode,
    simulator: bool,
    robot: Robot,
    clock: Clock,
    cancelled: Callable[[], bool],
) -> Floats | None:
    """Gives a simulator the last episode's scene back, and moves the arm to its first pose."""
    if simulator:
        lead_in(last, last.steps - 1, 1, robot, clock, cancelled)
    spec = first.spec
    began = dict(zip(spec.joint_names, first.seen(JOINTS)[0].tolist(), strict=True))
    if spec.action and spec.action.mode == "absolute" and began.keys() >= set(spec.action_names):
        approach(robot, clock, {name: began[name] for name in spec.action_names}, cancelled)
    return None
