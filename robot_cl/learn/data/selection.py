"""The steps of an episode that become training samples."""

from dataclasses import dataclass

from robot_cl.core import Floats
from robot_cl.store.episode import Episode, Rows


@dataclass(frozen=True)
class Selection:
    """The steps of one episode that become samples."""

    episode: Episode
    actions: str = "target"
    """Which of its actions the samples hold: "target" or "executed"."""
    only: Rows | None = None
    """The indices of the steps. None selects all usable steps."""
    kind: str = "demonstration"
    """It may also be "experience", or one of the kinds of step that `Corrections` weights."""
    imitated: Floats | None = None
    """(steps, A) actions that replace the stored ones."""
    weights: Floats | None = None
    """(steps,) sampling weights, for the policy's own experience."""

    def __len__(self) -> int:
        return self.episode.usable.get(self.actions, 0) if self.only is None else len(self.only)

    def steps(self) -> Rows:
        return self.episode.usable_steps(self.actions) if self.only is None else self.only
