"""What `practice` returns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robot_cl.core.text import table
from robot_cl.evaluate.metrics import Score, pooled, with_interval
from robot_cl.gate.evidence import GateReport
from robot_cl.practice.state import PracticeRun
from robot_cl.store import Episode
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.workspace import Workspace


@dataclass(frozen=True)
class Change:
    before: Score
    after: Score


@dataclass(frozen=True)
class Practised:
    before: float | None
    after: float | None
    evidence: str | None
    """Either "rollouts" in a simulator, or "practice" for the first and last round's labels."""
    tasks: dict[str, Change]
    version: str
    promoted: bool
    current: str | None
    gate: GateReport | None
    critic: str
    fooled: Score | None
    """How many of the reward model's successes the simulator judged to be failures."""
    missed: Score | None
    """How many of the simulator's successes the reward model judged to be failures."""
    versions: list[str]
    episodes: list[EpisodeRow]

    @property
    def status(self) -> int:
        """The command's exit status."""
        return self.gate.status if self.gate else 0

    def __str__(self) -> str:
        parts = [] if self.gate is None else [str(self.gate)]
        if self.tasks:
            rows = [
                (n, with_interval(c.before), with_interval(c.after)) for n, c in self.tasks.items()
            ]
            parts.append(table(("task", "before (95% interval)", "after"), rows))
        lines = [f"Practised {len(self.episodes)} episodes."] if self.episodes else []
        if self.evidence == "practice":
            lines.append("Before and after are its first and last round, as they were labelled.")
        if self.fooled is not None:
            lines.append(
                f"{self.fooled.successes} of the {self.fooled.episodes} that {self.critic} called "
                "done were not, by the simulator."
            )
        return "\n\n".join([*parts, "\n".join([*lines, self._verdict])])

    @property
    def _verdict(self) -> str:
        if not self.versions:
            return "Nothing was learned."
        if self.version == self.current:
            return f"{self.version} is promoted, and is now current."
        verdict = f"the gate's verdict is {self.gate.verdict}" if self.gate else "no gate ran"
        return (
            f"{self.version} is kept but not promoted: {verdict}. Current: {self.current}.\n"
            f"To test it on a robot: robot-cl eval version={self.version} robot=NAME promote=true\n"
            f"To use it anyway: robot-cl promote version={self.version}"
        )


def result_of(
    workspace: Workspace,
    run: PracticeRun,
    round_episodes: int,
    critic: str,
    after: Mapping[str, int],
    gate: GateReport | None,
    promoted: bool,
) -> Practised:
    record, episodes = run.record, run.own(workspace.episodes)
    tasks = {
        task: Change(Score(before, record.rollouts), Score(after[task], record.rollouts))
        for task, before in (record.before or {}).items()
    }
    evidence = "rollouts" if tasks else "practice" if episodes else None
    tasks = tasks or _by_labels(episodes, round_episodes)
    verdicts = [
        (record.scores[episode.id], bool(episode.labels.judged["success"]))
        for episode in episodes
        if episode.id in record.scores and episode.labels.judged
    ]
    return Practised(
        before=pooled([c.before for c in tasks.values()]).rate if tasks else None,
        after=pooled([c.after for c in tasks.values()]).rate if tasks else None,
        evidence=evidence,
        tasks=tasks,
        version=run.newest,
        promoted=promoted,
        current=workspace.versions.current(),
        gate=gate,
        critic=critic,
        fooled=_score([not true for true, called in verdicts if called]),
        missed=_score([not called for true, called in verdicts if true]),
        versions=run.candidates(),
        episodes=episode_rows(episodes),
    )


def _by_labels(episodes: Sequence[Episode], count: int) -> dict[str, Change]:
    changes = {}
    ordered = sorted(episodes, key=lambda episode: (episode.origin.task, episode.origin.number))
    for task, own in itertools.groupby(ordered, lambda episode: episode.origin.task):
        unaided = [bool(e.labels.outcome) and not e.interventions() for e in own]
        some = min(count, -(-len(unaided) // 2))
        changes[task] = Change(Score(sum(unaided[:some]), some), Score(sum(unaided[-some:]), some))
    return changes


def _score(flags: Sequence[bool]) -> Score | None:
    return Score(sum(flags), len(flags)) if flags else None
