"""The steps of an episode that become training samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from robot_cl.core import Floats
from robot_cl.store.episode import Episode, Rows

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Selection:
    """The steps of one episode that become samples."""

    episode: Episode
    actions: str = "target"
    """Which of its actions the samples hold: "target" or "executed"."""
    only: Rows | None = None
    """None for all its usable steps."""
    kind: str = "demonstration"
    """Or "experience", or one of the kinds of step that `Corrections` weighs."""
    imitated: Floats | None = None
    """(steps, A), in place of the stored actions."""
    weights: Floats | None = None
    """(steps,): for the robot's own experience, how much each step deserves to be drawn."""

    def __len__(self) -> int:
        return self.episode.usable.get(self.actions, 0) if self.only is None else len(self.only)

    def steps(self) -> Rows:
        return self.episode.usable_steps(self.actions) if self.only is None else self.only
