"""How a person works a robot: what their device sends, and what it is given to show."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from robot_cl.core.spec import Spec
from robot_cl.core.values import Chunk, Floats, Image, Observation, Step, Task


class Motion(NamedTuple):
    """Shares of full speed, from -1 to 1, in the base's frame: x ahead, y left and z up."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    yaw: float = 0.0
    """Anticlockwise, seen from above."""
    pitch: float = 0.0
    """Raises the fingertips away from the base."""
    grip: float = 0.0
    """Closes the jaws."""


class Button(str, enum.Enum):
    START = "start"
    TAKE_OVER = "take_over"
    HAND_BACK = "hand_back"
    ACCEPT = "accept"
    """The plan in question is right."""
    REJECT = "reject"
    """It is wrong, and the person takes over."""
    RELABEL = "relabel"
    """As `REJECT`, but it would be right for another task."""
    KEEP = "keep"
    REDO = "redo"
    FAIL = "fail"
    STOP = "stop"


class Press(NamedTuple):
    button: Button
    task: str | None = None
    """With `RELABEL`, one of the question's `tasks`."""


@dataclass(frozen=True)
class Question:
    """The policy asks whether its plan is right. The robot holds until it is answered."""

    plan: Chunk
    description: str
    """The plan in words."""
    tasks: Sequence[str]
    """The others that it might be right for."""
    uncertainty: float = 0.5


@dataclass(frozen=True)
class Status:
    """All that a person needs to see."""

    phase: Literal["ready", "moving", "running", "judging", "ended"]
    """Before an episode, on the way to its start, in it, after it, and after the last."""
    task: Task
    spec: Spec
    prompt: str
    buttons: Sequence[Button]
    """Those that do something at the moment."""
    observation: Observation | None = None
    view: Image | None = None
    """A simulator's larger picture of the scene, which is not recorded."""
    step: Step | None = None
    """The episode's latest."""
    uncertainty: float | None = None
    """The chance that the teacher would reject the plan that is running, or in question."""
    question: Question | None = None
    saved: Sequence[str] = ()
    """The episodes stored so far."""
    out_of_time: Sequence[str] = ()
    """Those of them that the time limit ended."""
    left_s: float | None = None
    """Until the time limit, before and in an episode."""


class Controls(Protocol):
    """A keyboard, a gamepad or a web page. All calls come from the control loop, and none may wait.

    It may also have `close()`.
    """

    def motion(self) -> Motion | None:
        """Returns what is held down now. None if the device is gone, which holds the robot."""

    def presses(self) -> Sequence[Press]:
        """Returns those since the last call."""

    def show(self, status: Status) -> None:
        """Is called up to 60 times a second."""


@runtime_checkable
class Teleoperator(Protocol):
    """A teacher that is a device in a person's hand. It is asked only while they have control.

    It may also have `describe(observation, plan)`, which puts a chunk into words.
    """

    def engage(self, observation: Observation, command: Floats) -> None:
        """Has `guide` go on from the robot's last command, without a jump or a loosened grip."""
