"""What `learn` has decided to train."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from robot_cl.config import Part
from robot_cl.core import Spec
from robot_cl.learn.schedule import Schedule
from robot_cl.learn.versions import Version
from robot_cl.store import Episode


@dataclass(frozen=True)
class Plan:
    """Everything that decides a candidate's weights."""

    task: str
    tasks: dict[str, str]
    episodes: Sequence[Episode]
    parent: Version | None
    spec: Spec
    policy: Part
    method: Part
    schedule: Schedule
    name: str | None
    updates: dict[str | None, int] = field(default_factory=dict)
    """The number of each version up to the parent."""
