"""The immutable values that pass between parts. Times are seconds on the robot's clock."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray["np.floating[Any]"]  # Quoted for numpy 1.21, which Humble has.
Image = NDArray[np.uint8]
"""RGB, shape (..., height, width, 3)."""

ArrayT = TypeVar("ArrayT")


@dataclass(frozen=True)
class Task:
    """Something to do. In the real world it needs only a name and an instruction."""

    name: str
    instruction: str
    time_limit_s: float = 30.0

    @property
    def simulated(self) -> bool:
        """Whether a simulator can set this task up and tell when it is done."""
        return False


@dataclass(frozen=True)
class Observation:
    """The newest reading of every sensor, as of `time`."""

    time: float
    joints: Floats
    images: Mapping[str, Image]
    capture_times: Mapping[str, float]
    """By sensor: `JOINTS`, each camera and each signal that is given."""
    signals: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """A signal that has no reading yet is left out."""
    missed: Sequence[tuple[str, Image, float]] = ()
    """Frames that came and went since the last observation, as (camera, image, capture time)."""


@dataclass(frozen=True)
class Chunk:
    """A plan: row k of `actions` is the command for the moment `start + k * period`."""

    actions: Floats
    start: float
    period: float
    version: str = ""
    replan_s: float | None = None
    """How long after `start` the policy wants to be asked again. None: half way through."""

    @property
    def end(self) -> float:
        """The moment at which the last action has had its period."""
        return self.start + len(self.actions) * self.period

    def replaces(self, other: Chunk | None) -> bool:
        """Whether it is at least as new, or else lasts longer."""
        return other is None or self.start >= other.start or self.end > other.end


@dataclass(frozen=True)
class Request:
    """One robot's call for its next chunk."""

    observation: Observation
    instruction: str
    robot_id: str
    episode_id: str
    """A policy with memory starts afresh for a robot when this changes."""
    deadline: float
    """The moment at which the robot runs out of actions."""
    pending: Chunk | None = None
    """The actions not yet executed."""
    past: Sequence[Observation] = ()
    """This episode's observations of the half second before, oldest first."""
    delay_s: float = 0.0
    """How long after their observations recent answers arrived. So much of `pending` will run."""

    def seen(self, ago_s: float) -> Observation:
        """Returns the observation nearest to then. An episode's first stands in for earlier."""
        wanted = self.observation.time - ago_s
        return min((self.observation, *self.past), key=lambda each: abs(each.time - wanted))


class Decision(NamedTuple):
    """What a scheduler did about a request, or what came of that."""

    time: float
    request: int
    """Counts a robot's requests."""
    action: str
    backend: str
    """Empty for a drop. `a/b` is the back end b of the server a."""
    reason: str
    cost: float = 0.0


@dataclass(frozen=True)
class Proposal:
    """What the policy would do in this tick."""

    action: Floats
    chunk: Chunk
    """The plan that it comes from."""


class Actor(enum.IntEnum):
    """Who moved the robot in a step. The numbers are stored."""

    HOLD = 0
    POLICY = 1
    TEACHER = 2


class Hold(enum.IntEnum):
    """Why the robot held in a step. The numbers are stored."""

    NONE = 0
    NO_FRESH_ACTION = 1
    NON_FINITE_ACTION = 2
    STALE_OR_BROKEN_SENSOR = 3
    STOPPED = 4
    DRY_RUN = 5
    WAITING_FOR_TEACHER = 6


class Query(enum.IntEnum):
    """Why the teacher was asked about a plan. The numbers are stored."""

    NONE = 0
    UNSURE = 1
    RANDOM = 2


class Review(NamedTuple):
    """What became of one of the policy's plans, while a teacher was at hand."""

    score: float
    """Higher where the policy seems less sure."""
    uncertainty: float
    """The score as the chance that the teacher would reject it."""
    query: Query
    feedback: int
    """1 if it was accepted, -1 if it was rejected, and 0 if the teacher did not say."""
    task: str | None = None
    """Another task, for which a rejected plan would be right."""
    actions: list[list[float]] | None = None
    """That plan."""


@dataclass(frozen=True)
class Guidance:
    """A teacher's say in one tick. The two differ when it explores, or only comments."""

    action: Floats | None
    """What to execute. None leaves the policy in control."""
    target: Floats | None
    """What a policy should imitate, if anything."""
    actor: Actor = Actor.TEACHER
    """Whose action it is. `HOLD` holds the robot."""
    review: Review | None = None


@dataclass(frozen=True)
class Step:
    """One tick of the control loop."""

    observation: Observation
    actor: Actor
    proposed: Floats | None
    """The policy's action, whether or not it was used."""
    executed: Floats | None
    """What the robot was sent, after safety. None when it held."""
    target: Floats | None
    """The action to imitate."""
    hold: Hold = Hold.NONE
    snapshot: Floats | None = None
    """The simulator's state at the observation."""
    decisions: Sequence[Decision] = ()
    """Those made since the last step."""
    review: Review | None = None
    """Of the plan that began, or was refused, in this step."""


@dataclass(frozen=True)
class Encoding(Generic[ArrayT]):
    """What a frozen stage of a policy made of B observations."""

    stage: str
    tokens: ArrayT
    """(B, tokens, width)."""
    mask: ArrayT
    """(B, tokens): false for padding."""


@dataclass(frozen=True)
class Batch(Generic[ArrayT]):
    """B training samples in the spec's own units, with H future actions each."""

    images: Mapping[str, ArrayT]
    """By camera: uint8 (B, height, width, 3), already at the policy's resolution."""
    joints: ArrayT
    """(B, joints)."""
    instructions: Sequence[str]
    targets: ArrayT
    """(B, H, actions)."""
    valid: ArrayT
    """(B, H): false where there is nothing to imitate, as past an episode's end."""
    past: Sequence[Batch[ArrayT]] = ()
    """For a policy with a `history`: the steps before, oldest first, with one action each."""
    encoding: Encoding[ArrayT] | None = None
    """For a policy with frozen stages: given in place of the images."""
    shifts: Mapping[str, ArrayT] = field(default_factory=dict)
    """By camera, if augmentation has moved its images: (B, 2), the x and y that their centres had.

    Such coordinates run from -1 to 1, rightwards and downwards."""
    aims: ArrayT | None = None
    """For a policy that takes aim: (B, 4). First the x and y of what the hand is going to, in the
    unmoved image. Then 1 if it carries something there. Last, how far that is turned clockwise from
    how it will look on arrival, in radians. A place outside the image means that
    nothing is in view, and NaN that this is unknown."""
