"""Runs episodes: simulated ones in batches on every core, live ones one after another."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence

from robot_cl.control import MatchedPolicy, SimulatedSource
from robot_cl.core import SimClock, Task
from robot_cl.core.abilities import DefersImages
from robot_cl.parallel import Workers, run_jobs
from robot_cl.progress import progress_bar
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig, Run, closing
from robot_cl.rollout.live import Live

BATCH = 25
"""Simulated episodes per job. Fixed, so that results do not depend on the number of workers."""

_MAX_BATCH_PIXELS = 1 << 22

Work = Sequence[tuple[RolloutConfig, Sequence[Attempt]]]
"""Groups of episodes, each with the config that runs it."""


def start_seed(*purpose: str | int) -> int:
    """Returns a seed that no other purpose shares: training, the gate and eval never overlap."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return int.from_bytes(digest[:6], "big")


def roll_out(work: Work, description: str, workers: Workers = None) -> list[list[Outcome]]:
    """Runs each config's attempts, and returns their outcomes in the same shape."""
    with progress_bar(description, sum(len(attempts) for _, attempts in work), "episodes") as bar:
        return roll_out_quietly(work, workers, bar.update)


def roll_out_quietly(
    work: Work, workers: Workers, on_progress: Callable[[int], object] = lambda count: None
) -> list[list[Outcome]]:
    """As `roll_out`, but calls `on_progress` with each count of episodes, and draws no bar."""
    if any(rollout.live for rollout, _ in work):
        return [_run_live(rollout, attempts, on_progress) for rollout, attempts in work]
    jobs = [
        functools.partial(run_simulated, rollout, batch)
        for rollout, attempts in work
        for batch in itertools.batched(attempts, BATCH)
    ]
    batches = run_jobs(jobs, workers, lambda outcomes: on_progress(len(outcomes)))
    outcomes = itertools.chain.from_iterable(batches)
    return [list(itertools.islice(outcomes, len(attempts))) for _, attempts in work]


def run_simulated(rollout: RolloutConfig, attempts: Sequence[Attempt]) -> list[Outcome]:
    """Runs episodes in step with each other, so that the policy answers them as one batch."""
    with contextlib.ExitStack() as stack:
        spec = closing(stack, rollout.robot(SimClock())).spec
        policy = MatchedPolicy(rollout.policy(), spec) if rollout.policy else None
        pixels = sum(camera.height * camera.width for camera in spec.cameras)
        # Only a policy gains from a batch. Without one, an episode is saved while the next runs.
        together = max(1, _MAX_BATCH_PIXELS // max(pixels, 1)) if policy else 1
        outcomes = []
        for batch in itertools.batched(attempts, together):
            clock = SimClock()
            source = SimulatedSource(policy, clock, rollout.inference_s) if policy else None
            runs = []
            for index, attempt in enumerate(batch):
                robot = closing(stack, rollout.robot(clock))
                teacher = closing(stack, rollout.teacher()) if rollout.teacher else None
                is_watched = rollout.recording or teacher or attempt.detector
                if not is_watched and isinstance(robot, DefersImages):
                    robot.defer_images()  # Only the policy looks, and not in every tick.
                run = Run(rollout, attempt, robot, clock, source, teacher, robot_id=str(index))
                runs.append(closing(stack, run))
            outcomes += _drive(runs)
        return outcomes


def _run_live(
    rollout: RolloutConfig, attempts: Sequence[Attempt], on_progress: Callable[[int], object]
) -> list[Outcome]:
    outcomes = []
    with contextlib.closing(Live(rollout, [attempt.policy for attempt in attempts])) as live:
        for attempt in attempts:
            outcomes += live.run(attempt)
            if live.stopped:
                break
            on_progress(1)
    return outcomes


def _drive(runs: Sequence[Run]) -> list[Outcome]:
    while active := [run for run in runs if run.outcome is None]:
        for run in active:
            run.sense()
        for run in active:
            run.act()
        active[0].loop.wait()
        for run in active:
            run.end_if_done()
    return [run.outcome for run in runs if run.outcome is not None]


def eval_attempt(task: Task, seed: int, number: int) -> Attempt:
    """Returns an evaluation episode. Tasks that share a scene get the same start states."""
    return Attempt(task, start_seed("eval", seed, number), number)
