"""The optional abilities of trainable policies and of a method's parts. It does not import torch.

`trainable` has those of a large, pretrained policy.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from robot_cl.core import Floats, Spec
from robot_cl.core.abilities import Ability

if TYPE_CHECKING:
    from robot_cl.learn.context import Training
    from robot_cl.learn.trainable import TrainablePolicy


@runtime_checkable
class MayBeSmall(Ability, Protocol):
    is_small: bool
    """On a policy's class, whether it answers soonest on the CPU and gains little from threads."""


@runtime_checkable
class HasTrainingSettings(Ability, Protocol):
    training_settings: Sequence[str]
    """On a policy's class, the names of the settings that leave its weights' meaning as it is."""


@runtime_checkable
class RestoresItself(Ability, Protocol):
    def restore(self, spec: Spec, tensors: Mapping[str, Any], /, **keys: Any) -> "TrainablePolicy":
        """A class method that builds the model from stored tensors and settings alone."""


@runtime_checkable
class HasLearningRate(Ability, Protocol):
    learning_rate: float | None
    """The rate that suits a policy, or that an update rule uses."""


@runtime_checkable
class MayReadInstructions(Ability, Protocol):
    reads_instructions: bool
    """Whether the policy's actions depend on the instruction."""


@runtime_checkable
class MayUnderstandLanguage(Ability, Protocol):
    understands_language: bool
    """Whether the policy has a language model, and so may follow new instructions."""


@runtime_checkable
class HasSource(Ability, Protocol):
    source_digest: str | None
    """A digest of the checkpoint that the policy started from."""


@runtime_checkable
class CommandsJoints(Ability, Protocol):
    commanded_joints: Floats | None
    """The (A, J) matrix of how far each joint goes for a change in each of the policy's actions."""


@runtime_checkable
class ExportsOnnx(Ability, Protocol):
    def export_onnx(self, folder: Path, version: str, /) -> float:
        """Writes the policy, and returns the largest error of an action as a share of its range."""


@runtime_checkable
class ExportsCheckpoint(Ability, Protocol):
    def export(self, folder: Path, final: Path, /) -> list[str]:
        """Writes a LeRobot checkpoint that will move to `final`, and returns any warnings."""


@runtime_checkable
class Begins(Ability, Protocol):
    def begin(self, training: "Training", carried: Any, /) -> None:
        """Gives a method's part what it carried from the parent, or None, before any step."""


@runtime_checkable
class Carries(Ability, Protocol):
    def carry(self, training: "Training", /) -> Any:
        """Returns the state that a method's part passes on to the next task."""


@runtime_checkable
class Resumes(Ability, Protocol):
    def load_state_dict(self, state: Any, /) -> object:
        """Gives a method's part what its `state_dict()` returned before an interruption."""


def is_small(policy: object) -> bool:
    return isinstance(policy, MayBeSmall) and bool(policy.is_small)


def training_settings_of(policy: object) -> Sequence[str]:
    return policy.training_settings if isinstance(policy, HasTrainingSettings) else ()


def learning_rate_of(part: object) -> float | None:
    return part.learning_rate if isinstance(part, HasLearningRate) else None


def commanded_joints_of(policy: object) -> Floats | None:
    return policy.commanded_joints if isinstance(policy, CommandsJoints) else None
