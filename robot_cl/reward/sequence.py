"""Runs several tasks in one scene, moving on whenever a critic says that one is done."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from robot_cl.control.approach import approach
from robot_cl.core import JOINTS, Clock, Floats, InputError, Robot, Task
from robot_cl.progress import progress_bar
from robot_cl.reward.judging import detector_maker, judge_all
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig
from robot_cl.rollout.live import Live
from robot_cl.rollout.playback import lead_in
from robot_cl.rollout.runner import run_simulated, start_seed
from robot_cl.store import Episode
from robot_cl.workspace.instructions import plain
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

MAX_STEPS, MAX_RETRIES = 1000, 100


@dataclass(frozen=True)
class StepOutcome:
    task: str
    instruction: str
    done: bool | None
    """As the critic saw it, unless a person said otherwise. None if it was not reached."""
    tries: int
    success: bool | None
    """A simulator's verdict on the last try, which decided nothing."""
    episodes: list[str]


def find_steps(
    workspace: Workspace, critic_tasks: dict[str, str], said: Sequence[str]
) -> list[Task]:
    """Takes tasks' names, or their instructions in any case."""
    if not 1 <= len(said) <= MAX_STEPS:
        raise InputError(f"A sequence needs 1 to {MAX_STEPS} steps.")
    by_words = {plain(instruction): name for name, instruction in critic_tasks.items()}
    steps = []
    for words in said:
        if " " in words.strip() and not words.endswith(".yaml") and plain(words) not in by_words:
            raise InputError(
                f"No learned task has the instruction {words[:200]!r}, so no critic can tell when "
                f"it is done. Known: {'; '.join(critic_tasks.values())}."
            )
        steps.append(workspace.task(by_words.get(plain(words), words)))
    return steps


def check_one_scene(steps: Sequence[Task]) -> None:
    for step in steps:
        if getattr(step, "objects", None) != getattr(steps[0], "objects", None):
            raise InputError(
                f"{step.name} has another scene than {steps[0].name}, so a simulator cannot run "
                "them in a row. Give its file `scene:` naming the other."
            )


class Sequencer:
    """Each try is an episode. After it, the arm returns to where episodes begin.

    Args:
        rig: One that records.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        workspace: Workspace,
        rollout: RolloutConfig,
        critic: Version,
        retries: int,
        device: str,
    ) -> None:
        self._workspace, self._rollout, self._critic = workspace, rollout, critic
        self._retries, self._device = retries, device
        self._detector = detector_maker(workspace, critic, rollout.live, device)
        self._live = Live(stack, rollout) if rollout.live else None
        self.episodes: list[Episode] = []

    def run(self, steps: Sequence[Task], count: int, seed: int) -> list[list[StepOutcome]]:
        sequences: list[list[StepOutcome]] = []
        with progress_bar("Running", count, "sequences") as bar:
            while len(sequences) < count and not self._stopped:
                sequences.append(self._once(steps, seed))
                bar.update()
        return sequences

    @property
    def _stopped(self) -> bool:
        return self._live is not None and self._live.stopped

    def _once(self, steps: Sequence[Task], seed: int) -> list[StepOutcome]:
        name, scene, outcomes = uuid.uuid4().hex[:12], list[Episode](), list[StepOutcome]()
        for index, task in enumerate(steps):
            done, success, first = None, None, len(scene)
            for retry in range(self._retries + 1 if all(each.done for each in outcomes) else 0):
                if done or self._stopped:
                    break
                place = {"id": name, "step": index, "retry": retry}
                outcome = self._try(task, seed, scene, place)
                if outcome is None or outcome.episode_id is None:
                    break
                stored = self._workspace.store.get(outcome.episode_id)
                scene += judge_all(self._workspace, self._critic, [stored], self._device)
                said = stored.labels.success
                done, success = bool(outcome.done) if said is None else said, outcome.success
            ids = [episode.id for episode in scene[first:]]
            simulated = success if task.simulated else None
            outcomes.append(
                StepOutcome(task.name, task.instruction, done, len(ids), simulated, ids)
            )
        self.episodes += scene
        return outcomes

    def _try(
        self, task: Task, seed: int, scene: Sequence[Episode], place: dict[str, object]
    ) -> Outcome | None:
        with self._workspace.store.numbers("rollout", task.name, 1) as (number,):
            start = start_seed("rollout", task.name, seed, number)
            attempt = Attempt(
                task, start, number, detector=self._detector, origin={"sequence": place}
            )
            if scene:
                going_on = functools.partial(_go_on, scene[0], scene[-1], self._rollout.simulator)
                attempt = replace(
                    attempt, seed=scene[0].origin.seed or 0, follows=True, lead_in=going_on
                )
            ran = self._live.run(attempt) if self._live else run_simulated(self._rollout, [attempt])
        return ran[-1] if ran and ran[-1].steps else None


def _go_on(
    first: Episode,
    last: Episode,
    simulator: bool,
    robot: Robot,
    clock: Clock,
    cancelled: Callable[[], bool],
) -> Floats | None:
    """A simulator has been reset to the next task, and gets the last one's scene back."""
    if simulator:
        lead_in(last, last.steps - 1, 1, robot, clock, cancelled)
    spec = first.spec
    began = dict(zip(spec.joint_names, first.seen(JOINTS)[0].tolist(), strict=True))
    if spec.action and spec.action.mode == "absolute" and began.keys() >= set(spec.action_names):
        approach(robot, clock, {name: began[name] for name in spec.action_names}, cancelled)
    return None
