"""The person who resets the scene for a physical robot, and says how it went."""

import select
import sys

from robot_cl.core import InputError, Task
from robot_cl.core.text import printable

_VERDICTS = {"y": True, "yes": True, "n": False, "no": False, "s": None, "skip": None}


def ask(question: str) -> str:
    """Asks on stderr, because stdout is for results."""
    print(f"\n{question} ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise InputError("This needs a person's answers, but the input has ended. Use a terminal.")
    return line.strip()


class Operator:
    def prepare(self, task: Task, note: str) -> None:
        """Returns once the scene is ready."""
        self._forget_typing()
        ask(
            f'{note or "Set the scene up."} The robot will be told "{printable(task.instruction)}".'
            "\nEnter starts it, Enter again ends the episode, and Ctrl-C holds the robot and quits:"
        )

    def ends(self) -> bool:
        """Whether Enter has been pressed. It does not wait."""
        typed = sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]
        return bool(typed and sys.stdin.readline())

    def judge(self) -> bool | None:
        self._forget_typing()
        while (
            answer := ask("Did it succeed? y, n, or s to leave it unjudged:").lower()
        ) not in _VERDICTS:
            pass
        return _VERDICTS[answer]

    def _forget_typing(self) -> None:
        """A key pressed too early must not start the arm."""
        while self.ends():
            pass
