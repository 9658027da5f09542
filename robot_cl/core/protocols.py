"""The seams at which robots, policies and teachers plug in. `conformance` checks each."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from robot_cl.core.precautions import Precautions
from robot_cl.core.spec import Spec
from robot_cl.core.values import (
    Chunk,
    Decision,
    Floats,
    Guidance,
    Observation,
    Proposal,
    Request,
    Task,
)


class Robot(Protocol):
    """A simulated or physical robot. Only `reset` may block.

    One built from a config is given the keyword argument `clock`. `abilities` lists what else a
    robot, a teacher or a policy may have, such as `close()`.
    """

    @property
    def spec(self) -> Spec: ...

    def reset(self, task: Task, seed: int) -> None:
        """Gets ready for an episode. In a simulator, `seed` decides the start state."""

    def observe(self) -> Observation:
        """Returns the newest readings, in arrays that the robot will not write to again."""

    def act(self, action: Floats) -> None:
        """Sends one command."""

    def hold(self) -> None:
        """Stays at the last commanded position, keeping any grip."""


@runtime_checkable
class Physical(Protocol):
    """A robot that can do harm. Any thread may stop it, and it may stop itself."""

    @property
    def precautions(self) -> Precautions: ...

    @property
    def stop_reason(self) -> str | None:
        """Why it is stopped, if it is."""

    def stop(self, reason: str) -> None:
        """Holds, and ignores commands until `reset_stop`."""

    def reset_stop(self) -> None:
        """Raises `InputError` if the cause is still there."""


@runtime_checkable
class Restorable(Protocol):
    """A simulator: it can go back to an earlier moment, and need not run in real time."""

    def snapshot(self) -> Floats:
        """Returns the whole state as a float64 vector, of one length throughout an episode."""

    def restore(self, snapshot: Floats) -> None:
        """Resumes from a snapshot of the current task. Equal actions then give equal bits."""


@runtime_checkable
class Judge(Protocol):
    """A robot that can tell whether a simulated task is done."""

    def succeeded(self) -> bool | None:
        """Returns None if it turns out that it cannot."""


@runtime_checkable
class Scoring(Protocol):
    """A simulator with a measure of its own for an episode, beside success."""

    def episode_score(self) -> float:
        """Returns that of the episode so far. Higher is better."""


@runtime_checkable
class Episodic(Protocol):
    """A simulator that may end an episode itself, before the task's time limit."""

    def episode_over(self) -> bool:
        """Whether actions no longer have any effect."""


class Policy(Protocol):
    """Turns requests into chunks."""

    @property
    def spec(self) -> Spec: ...

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        """Returns one chunk per request, in order, each starting at its observation's time."""


class ChunkSource(Protocol):
    """Where the control loop gets chunks. No method waits on the robot's clock."""

    def submit(self, request: Request) -> None:
        """Asks for a chunk. While that robot has another request open, one may go unanswered."""

    def poll(self, robot_id: str) -> Chunk | None:
        """Returns the robot's newest undelivered chunk, once."""

    def cancel(self, robot_id: str) -> None:
        """Ensures that nothing submitted so far is delivered to the robot."""


@runtime_checkable
class Scheduling(Protocol):
    """A chunk source that decides for itself when to ask again, and says what it decided.

    It is offered a request in every tick in which a chunk is due.
    """

    def decisions(self, robot_id: str) -> Sequence[Decision]:
        """Returns those made since the last call, timed by the robot's clock."""


class Teacher(Protocol):
    """A person's device or a script, asked on every tick."""

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        """Starts an episode. A script may keep `robot` in order to read the simulator."""

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        """Returns its say, or None to stay out of it."""
