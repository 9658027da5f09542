"""The `practice` settings."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from robot_cl.core import InputError, check_range
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.practice.explorer import Exploration


def _recipes() -> dict[str, list[str]]:
    noise, decay = "policy.joint_noise=0.2", "method.update.weight_decay=0.1"
    small = ["train.batch_size=64", "train.augment.shift=0.05", noise, decay]
    return {"flow": [noise], "small": small}


@checked("practice")
@dataclass(frozen=True)
class PracticeConfig:
    """How `practice` runs its episodes and its trainings."""

    round: Annotated[int, between(1, 10**6)] = 20
    """The number of episodes between two trainings."""
    labelled: Annotated[int, between(0, 10**6)] = 20
    """A simulator or a person judges this many attempts per task. The reward model learns from
    those labels, and judges the later attempts."""
    linger_s: Annotated[float, between(0, 60)] = 0.7
    """In simulation, those labelled attempts continue for this many seconds after the goal."""
    reward: Literal["critic", "simulator"] = "critic"
    """What judges the attempts: the reward model, or the simulator as a control experiment."""
    explore: Exploration = field(default_factory=Exploration)
    floor: Fraction = 0.2
    """If the recent success rate falls below this threshold, the current version runs some of the
    episodes, without exploration."""
    candidates: Annotated[int, between(1, 100)] = 3
    """In simulation, the start states are chosen from this many candidate scenes per episode."""
    promising: Fraction = 0.05
    """The fraction of simulated episodes that start from a stored state which has high progress and
    has seldom been chosen."""
    before_failure: Fraction = 0.1
    """The fraction of simulated episodes that start just before an earlier failure."""
    rollouts: Annotated[int, between(1, 10**6)] = 100
    """The number of simulated rollouts per task that measure the success before and after."""
    background: bool | None = None
    """With true, the learner runs in a separate process. With null, it does so only if the robot
    runs in real time."""
    steps: Annotated[float, between(0, 1000)] = 0.3
    """The length of each round's training, as a fraction of train.steps. If train.steps is null,
    train.length.least is used in its place."""
    recipes: dict[str, list[str]] = field(default_factory=_recipes)
    """The learner's overrides for each policy. Training on few scenes needs more regularisation."""

    def __post_init__(self) -> None:
        check_range("practice.before_failure", self.before_failure, 0, 1 - self.promising)
        if not isinstance(self.recipes, dict):
            raise InputError("practice.recipes is a group of keys. Set one for each policy.")
        for policy, words in self.recipes.items():
            if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
                raise InputError(f"practice.recipes.{policy} must be a list of overrides.")
