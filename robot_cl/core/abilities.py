"""The optional abilities of robots, teachers, policies and tasks. Test for one with `isinstance`.

Those that concern only training are in `robot_cl.learn.abilities`.
"""

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from robot_cl.core.clock import Clock
from robot_cl.core.spec import Spec
from robot_cl.core.values import Chunk, Floats, Image, Observation

_Part = TypeVar("_Part")


class _ByLookup(type(Protocol)):  # type: ignore[misc]
    def __instancecheck__(cls, part: object) -> bool:
        methods = (name for name in vars(cls) if not name.startswith("_"))
        has_methods = all(callable(getattr(part, name, None)) for name in methods)
        return has_methods and all(hasattr(part, name) for name in inspect.get_annotations(cls))


class Ability(Protocol, metaclass=_ByLookup):
    """A protocol that an object or a class has if its members can be looked up there.

    From Python 3.12, a plain protocol overlooks what a wrapper passes on through `__getattr__`.
    Declare attributes by annotation, and do not derive one ability from another.
    """


@runtime_checkable
class Closable(Ability, Protocol):
    def close(self) -> None:
        """Frees the device of a robot, a teacher or controls. It is called last."""


@runtime_checkable
class Calibrated(Ability, Protocol):
    calibration: dict[str, Any] | None
    """A physical arm's calibration by joint. A workspace notices when it changes."""


@runtime_checkable
class HasClock(Ability, Protocol):
    own_clock: Clock | None
    """The clock to drive the robot by, if it follows a simulator's time."""


@runtime_checkable
class MayBeSimulated(Ability, Protocol):
    simulated: bool
    """Whether a robot that looks physical has a simulator behind it."""


@runtime_checkable
class NamesSimulator(Ability, Protocol):
    simulator: str
    """The name and release of the robot's simulator, which an exact replay needs."""


@runtime_checkable
class TracksObjects(Ability, Protocol):
    def object_poses(self) -> dict[str, list[float]]:
        """Returns x, y, z and the quaternion w, x, y, z of each object, in the base's frame."""


@runtime_checkable
class Arrangeable(Ability, Protocol):
    def arrange(self, objects: Mapping[str, Sequence[float]], joints: Mapping[str, float]) -> None:
        """Sets a simulator's object poses and joint positions."""


@runtime_checkable
class DefersImages(Ability, Protocol):
    def defer_images(self) -> None:
        """Makes a simulator draw each image only when it is read."""


@runtime_checkable
class Viewable(Ability, Protocol):
    def view(self, plan: Floats | None, /) -> Image:
        """Returns a picture of the robot for a person, with its path under these actions."""


@runtime_checkable
class Warns(Ability, Protocol):
    warnings: list[str]
    """What is wrong with the robot now, such as a silent camera."""


@runtime_checkable
class Releasable(Ability, Protocol):
    def release(self) -> None:
        """Switches the robot's torque off."""


@runtime_checkable
class MayLoseCommand(Ability, Protocol):
    unsure_at: float
    """The last time at which a servo was off or silent, and so may have left its command."""


@runtime_checkable
class Presented(Ability, Protocol):
    """A robot whose `spec` may be in other units than its own."""

    native_spec: Spec
    presentation: Any
    """Converts joint values with `native(values)` and `shown(values)`."""


@runtime_checkable
class HasArm(Ability, Protocol):
    arm: object
    """A simulator's model of its arm, which a Cartesian teacher then steers by."""


@runtime_checkable
class MayBeLed(Ability, Protocol):
    is_led: bool
    """Whether the teacher is a device that a person operates."""


@runtime_checkable
class Slow(Ability, Protocol):
    slowness: float
    """On a teacher's class, the factor by which it needs longer than a task's time limit."""


@runtime_checkable
class NotesCommands(Ability, Protocol):
    def note_command(self, command: Floats, /) -> None:
        """Tells a teacher each command that the robot was sent."""


@runtime_checkable
class DescribesPlans(Ability, Protocol):
    def describe(self, observation: Observation, plan: Chunk, /) -> str:
        """Puts a chunk into words, for the person who operates the teacher."""


@runtime_checkable
class HasHistory(Ability, Protocol):
    history: int
    """The number of steps that the policy sees. The default is 1."""


@runtime_checkable
class MaySkipPastImages(Ability, Protocol):
    sees_past_images: bool
    """False if the policy needs only the joints of the earlier steps."""


@runtime_checkable
class Versioned(Ability, Protocol):
    version: str
    """The name of the version that a chunk source serves."""


@runtime_checkable
class HasScene(Ability, Protocol):
    """A task that robot-cl's own simulator sets up and judges."""

    objects: Sequence[Any]
    """Each has a `name`."""
    goal: Sequence[Any]
    """The predicates that must hold. Each has a `name` and `objects`."""
    avoid: Sequence[Any]
    """The predicates that must never hold."""


@runtime_checkable
class HasEnvironment(Ability, Protocol):
    environment: str | None
    """The Gymnasium environment that runs the task."""


def close(part: object) -> None:
    if isinstance(part, Closable):
        part.close()


@contextlib.contextmanager
def opened(part: _Part) -> Iterator[_Part]:
    """Like `contextlib.closing`, but the robot or teacher need not have a `close`."""
    try:
        yield part
    finally:
        close(part)


def calibration_of(robot: object) -> dict[str, Any] | None:
    return robot.calibration if isinstance(robot, Calibrated) else None


def simulator_of(robot: object) -> str | None:
    return robot.simulator if isinstance(robot, NamesSimulator) else None


def warnings_of(robot: object) -> list[str]:
    return robot.warnings if isinstance(robot, Warns) else []


def is_led(teacher: object) -> bool:
    return isinstance(teacher, MayBeLed) and bool(teacher.is_led)


def environment_of(task: object) -> str | None:
    return task.environment if isinstance(task, HasEnvironment) else None


def history_of(policy: object) -> tuple[int, bool]:
    """Returns how many steps a policy sees, and whether it sees the earlier ones' images too."""
    steps = policy.history if isinstance(policy, HasHistory) else 1
    return steps, policy.sees_past_images if isinstance(policy, MaySkipPastImages) else True
