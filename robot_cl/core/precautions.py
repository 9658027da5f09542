"""How carefully a physical robot is driven."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from robot_cl.core.errors import InputError, check_range


@dataclass(frozen=True)
class Precautions:
    timeout_s: float = 0.25
    """The robot holds while a reading, or in a driver a command, is older than this."""
    ramp: float = 0.15
    """The share of its speed limit at which a joint goes to a first target, or home."""
    dry_run: bool = False
    """Whether to decide and record as usual, but send nothing."""
    home: Mapping[str, float] = field(default_factory=dict)
    """Where joints go before a policy's episode. Those left out stay where they are."""

    def __post_init__(self) -> None:
        check_range("robot.precautions.timeout_s", self.timeout_s, 0.01, 10)
        check_range("robot.precautions.ramp", self.ramp, 0.01, 1)
        if not isinstance(self.dry_run, bool):
            raise InputError("robot.precautions.dry_run must be true or false.")
        if not isinstance(self.home, Mapping):
            raise InputError("robot.precautions.home must give a position for each joint's name.")
        for name, position in self.home.items():
            check_range(f"robot.precautions.home.{name}", position, -1e4, 1e4)
