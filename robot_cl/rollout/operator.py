"""The person who resets the scene for a physical robot, and says how it went."""

import select
import sys

from robot_cl.control.physical import is_simulated
from robot_cl.core import Button, Clock, InputError, Physical, Robot, Step, Task
from robot_cl.core.text import printable

_VERDICTS = {
    **dict.fromkeys(("y", "yes"), Button.KEEP),
    **dict.fromkeys(("n", "no"), Button.FAIL),
    **dict.fromkeys(("s", "skip"), None),
}


def ask(question: str) -> str:
    """Asks on stderr, because stdout is for results."""
    print(f"\n{question} ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise InputError("This needs a person's answers, but the input has ended. Use a terminal.")
    return line.strip()


class Operator:
    """Starts, watches and judges real-time episodes. This base class means no operator."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def expect(self, task: Task) -> None:
        """Announces the next episode's task."""

    def cancelled(self) -> bool:
        """Whether to give up the move to the start. It is polled in every tick."""
        return False

    def prepare(self, note: str) -> bool:
        """Returns once the scene is ready, or False to stop."""
        return True

    def watch(self, step: Step, until: float) -> Button | None:
        """Passes the time until the next tick. Returns any button that ends the episode."""
        self._clock.sleep_until(until)
        return None

    def saved(self, episode_id: str) -> None:
        """Announces that an episode has been stored."""

    def judge(self, pressed: Button | None) -> Button | None:
        """Returns the verdict where nothing else can judge: `KEEP`, `FAIL` or none."""
        return None


class Prompter(Operator):
    """An operator who answers line by line, and never moves the robot."""

    def expect(self, task: Task) -> None:
        self._task, self._started, self._cancelled = task, False, False

    def cancelled(self) -> bool:
        self._cancelled = self._cancelled or (self._started and self._entered())
        return self._cancelled

    def prepare(self, note: str) -> bool:
        self._forget_typing()
        instruction = printable(self._task.instruction)
        ask(
            f'{note or "Set the scene up."} The robot will be told "{instruction}".'
            "\nEnter starts it, Enter again ends the episode, and Ctrl-C holds the robot and quits:"
        )
        self._started = True
        return True

    def watch(self, step: Step, until: float) -> Button | None:
        self._clock.sleep_until(until)
        return Button.KEEP if self._entered() else None

    def judge(self, pressed: Button | None) -> Button | None:
        self._forget_typing()
        answer = ""
        while answer not in _VERDICTS:
            answer = ask("Did it succeed? y, n, or s to leave it unjudged:").lower()
        return _VERDICTS[answer]

    def _entered(self) -> bool:
        typed = sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]
        return bool(typed and sys.stdin.readline())

    def _forget_typing(self) -> None:
        """Discards typed lines, as a key pressed too early must not start the arm."""
        while self._entered():
            pass


def prompter(robot: Robot, clock: Clock) -> Prompter | None:
    """Returns a `Prompter`, unless a simulator behind the topics resets and judges by itself."""
    return None if is_simulated(robot) else Prompter(clock)


def check_may_start_alone(robot: Robot) -> None:
    """Refuses to move a physical robot that has no operator."""
    if isinstance(robot, Physical) and not (is_simulated(robot) or robot.precautions.dry_run):
        raise InputError(
            "There is no terminal at which to ask before each episode, so the robot stays still. "
            "Use a terminal, or add unattended=true."
        )
