"""Records a scheduler's decisions in an episode, and the ticks that had no action."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from robot_cl.core import Decision, Hold, Step
from robot_cl.inference.scheduling.jobs import RUNS


@dataclass
class InferenceLog:
    times: list[float] = field(default_factory=list)
    starved: list[float] = field(default_factory=list)
    """The times of the ticks that had no fresh action, including those before the first chunk."""
    decisions: list[Decision] = field(default_factory=list)

    def add(self, step: Step) -> None:
        self.times.append(step.observation.time)
        self.decisions += step.decisions
        if step.hold == Hold.NO_FRESH_ACTION:
            self.starved.append(step.observation.time)


@dataclass(frozen=True)
class Usage:
    """Totals over episodes."""

    ticks: int
    starved_ticks: int
    cost: float
    runs: dict[str, int]
    """The number of inferences on each back end."""
    dropped: int

    @classmethod
    def of(cls, logs: Sequence[InferenceLog]) -> "Usage":
        decisions = [decision for log in logs for decision in log.decisions]
        return cls(
            sum(len(log.times) for log in logs),
            sum(len(log.starved) for log in logs),
            sum(decision.cost for decision in decisions),
            dict(Counter(each.backend for each in decisions if each.action in RUNS)),
            sum(each.action == "drop" and not each.backend for each in decisions),
        )

    @property
    def starved_share(self) -> float:
        return self.starved_ticks / max(self.ticks, 1)

    def __str__(self) -> str:
        runs = ", ".join(f"{count:,} on {name}" for name, count in self.runs.items()) or "none"
        return (
            f"Starved in {self.starved_ticks:,} of {self.ticks:,} ticks ({self.starved_share:.1%})."
            f" Runs: {runs}; {self.dropped:,} requests dropped. Cost: {self.cost:,.6g}."
        )
