"""Compares versions on a robot, in pairs of trials that are kept as episodes."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from robot_cl.config import Config
from robot_cl.core import Hold, InputError, Task
from robot_cl.gate.baselines import Rivals
from robot_cl.gate.evidence import GateReport
from robot_cl.gate.sprt import Finding, Gate, Role, overall
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.operator import prompter
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Episode, Origin
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_GROSS_DROP = 0.6

Pair = dict[Role, bool | None]
"""Each version's success from one start."""


class Trials:
    """The store is their only record, so sittings add up and a corrected label counts."""

    def __init__(
        self, workspace: Workspace, version: Version, against: str | None, robot: Config, gate: Gate
    ) -> None:
        self._workspace, self._version, self._robot, self._gate = workspace, version, robot, gate
        self.against = against and workspace.versions.get(against).name
        if self.against == version.name:
            raise InputError(f"version= and against= are both {version.name}.")
        if self.against is None and (current := workspace.versions.current()) != version.name:
            self.against = current
        self._other = workspace.version(self.against) if self.against else None
        tasks = [*version.tasks, *(self._other.tasks if self._other else ())]
        settings = dict.fromkeys(tasks, robot.settings)
        self._rivals = Rivals(workspace, version, self._other, settings, on_robot=True)

    def run(self, tasks: Sequence[Task], pairs: int, seed: int, device: str) -> None:
        """A pair has a trial of each version that the task calls for: one, two or three."""
        if (self._robot.settings.get("precautions") or {}).get("dry_run"):
            raise InputError("A dry run shows nothing about success. Use `robot-cl run` for it.")
        workspace = self._workspace
        makers = functools.cache(
            lambda name: policy_maker(workspace.versions, workspace.version(name), device)
        )
        rollout = replace(rollout_config(self._robot), operator=prompter)
        rollout = with_recording(workspace, rollout, self._robot, Origin("rollout", ""))
        attempts = []
        with contextlib.ExitStack() as stack:
            for task in tasks:
                versions = [*self._by_role(task.name).values()]
                size, names = len(versions), [version.name for version in versions]
                about = {"versions": names, "created": [version.created for version in versions]}
                numbers = stack.enter_context(
                    workspace.store.numbers("rollout", task.name, size * pairs)
                )
                first = max(map(_pair, self._episodes()), default=-1) + 1
                for index, number in enumerate(numbers):
                    pair, later = first + index // size, index % size
                    # Each goes first as often as another, so that drift favours none.
                    version = versions[(pair + later) % size]
                    what = "Put things back as they just were" if later else "Set up a new scene"
                    attempts.append(
                        Attempt(
                            self._told(version, task),
                            start_seed("trial", task.name, seed, pair),
                            number,
                            policy=makers(version.name),
                            note=f"{task.name}, trial {index + 1} of {len(numbers)}. {what}.",
                            origin={"version": version.name, "trial": about | {"pair": pair}},
                        )
                    )
            names = [*dict.fromkeys(attempt.origin["version"] for attempt in attempts)]
            roll_out([(rollout, attempts)], f"Evaluating {' and '.join(names)}")

    def versions_for(self, task: str) -> list[Version]:
        """Returns the versions that run trials on a task, the candidate first."""
        return list(self._by_role(task).values())

    def successes(self, task: Task) -> list[bool]:
        judged = (pair.get("candidate") for pair in self._stored(task))
        return [success for success in judged if success is not None]

    def judge(self) -> GateReport | None:
        """Covers every task of both versions, and notes the verdict with the candidate."""
        if self.against is None:
            return None
        rivals = self._rivals
        pairs = {task: found for task in rivals.roles if (found := self._pairs(task))}
        findings = self._tested(pairs, self._gate.drop) if pairs else []
        if overall(findings) == "undecided" and pairs:
            # Even a version that always loses takes over 20 pairs to show a small drop.
            gross = self._tested(pairs, max(_GROSS_DROP, self._gate.drop))
            findings = [
                g if g.verdict == "refuse" else f for f, g in zip(findings, gross, strict=True)
            ]
        untried = (task for task in rivals.roles if task not in pairs)
        findings += [Finding(task, "rollouts", "undecided", 0, None, None) for task in untried]
        robot, versions = self._robot, self._workspace.versions
        report = GateReport(
            overall(findings),
            self.against,
            rivals.named(findings),
            robot.name,
            robot.settings,
            setups=rivals.setups,
        )
        simulated = {"simulated": any(e.origin.simulated for e in self._episodes()[-1:])}
        record = (versions.gate_record(self._version.name) or {}) | {
            "trials": asdict(report) | simulated
        }
        if report.verdict != "undecided" or "verdict" not in record:
            record["verdict"] = report.verdict
        versions.set_gate_record(self._version.name, record)
        return report

    def _by_role(self, task: str) -> Mapping[Role, Version]:
        """On a task that neither has learned, both are tried."""
        both: dict[Role, Version] = {"candidate": self._version}
        if self._other is not None:
            both["current"] = self._other
        return self._rivals.versions.get(task, both)

    def _told(self, version: Version, task: Task) -> Task:
        """Words given for the occasion go to every version as they are."""
        is_own = task.instruction == self._workspace.task(task.name).instruction
        return as_learned(self._workspace, version, task) if is_own else task

    def _tested(self, pairs: Mapping[str, Sequence[Pair]], drop: float) -> list[Finding]:
        """The two tests share the chance of a false refusal."""
        gate = replace(
            self._gate,
            drop=drop,
            false_refusal=max(self._gate.false_refusal / 2, 1e-6),
            round_pairs=1,
            max_pairs=max(map(len, pairs.values())),
        )
        return gate.by_rollouts(
            {task: self._rivals.roles[task] for task in pairs},
            lambda cells: [
                [bool(pair[role]) for pair in pairs[task][at.start : at.stop]]
                for task, role, at in cells
            ],
        )

    def _pairs(self, task: str) -> list[Pair]:
        """Returns those in which every version was told the task's own words, and was judged."""
        roles, stored = self._by_role(task), self._stored(self._workspace.task(task))
        return [pair for pair in stored if all(pair.get(role) is not None for role in roles)]

    def _stored(self, task: Task) -> list[Pair]:
        roles = {version.created: role for role, version in self._by_role(task.name).items()}
        told = {
            role: self._told(v, task).instruction for role, v in self._by_role(task.name).items()
        }
        found: dict[tuple[str, int], Pair] = {}
        episodes = self._episodes()
        for episode in episodes:
            origin, labels = episode.origin, episode.labels
            assert origin.trial is not None
            created = origin.trial["created"]
            role = roles.get(created[origin.trial["versions"].index(origin.version)])
            # One config can reach a simulator's topics one day, and an arm's the next.
            alike = origin.simulated == episodes[-1].origin.simulated
            alike = alike and self._workspace.name_now(origin.task) == task.name
            if alike and role and (labels.task, labels.instruction) == (task.name, told[role]):
                found.setdefault((repr(created), _pair(episode)), {})[role] = _verdict(episode)
        return [*found.values()]

    def _episodes(self) -> list[Episode]:
        """Goes by when the version was made, as pulled episodes may tell of another of its name."""
        return [
            episode
            for episode in self._workspace.store.episodes()
            if (trial := episode.origin.trial)
            and episode.origin.robot == self._robot.name
            and trial.get("created", [None])[0] == self._version.created
        ]


def _pair(episode: Episode) -> int:
    assert episode.origin.trial is not None
    return int(episode.origin.trial["pair"])


def _verdict(episode: Episode) -> bool | None:
    """A version that had to be stopped has failed, unless a person says otherwise."""
    if episode.labels.retired:
        return None
    if episode.labels.success is None and episode.read("steps/hold")[-1] == Hold.STOPPED:
        return False
    return episode.labels.success
