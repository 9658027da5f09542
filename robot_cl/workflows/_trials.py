"""Compares two versions on a robot, in pairs of trials that are kept as episodes."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from robot_cl.config import Part
from robot_cl.core import Hold, InputError, Task
from robot_cl.evaluate.gate import Finding, Gate, Pairs, overall
from robot_cl.evaluate.operator import prompter
from robot_cl.evaluate.rollouts import roll_out, start_seed
from robot_cl.evaluate.run import Attempt
from robot_cl.learn.versions import Version
from robot_cl.store import Episode, Origin
from robot_cl.workflows._gating import GateReport
from robot_cl.workflows._rigs import policy_maker, recorded, rig_for
from robot_cl.workflows._workspace import Workspace

_GROSS_DROP = 0.6


class Trials:
    """The store is their only record, so sittings add up and a corrected label counts."""

    def __init__(
        self, workspace: Workspace, version: Version, against: str | None, robot: Part, gate: Gate
    ) -> None:
        self._workspace, self._robot, self._gate = workspace, robot, gate
        self.against = against and workspace.versions.get(against).name
        if self.against == version.name:
            raise InputError(f"version= and against= are both {version.name}.")
        if self.against is None and (current := workspace.versions.current()) != version.name:
            self.against = current
        self._versions = [
            version,
            *([workspace.versions.get(self.against)] if self.against else []),
        ]
        self._names = [each.name for each in self._versions]
        # Pulled episodes may tell of other versions that had these names.
        self._created = [each.created for each in self._versions]

    def run(self, tasks: Sequence[Task], pairs: int, seed: int, device: str) -> None:
        if (self._robot.settings.get("precautions") or {}).get("dry_run"):
            raise InputError("A dry run shows nothing about success. Use `robot-cl run` for it.")
        store, size = self._workspace.store, len(self._versions)
        makers = {v.name: policy_maker(self._workspace.versions, v, device) for v in self._versions}
        rig = replace(rig_for(self._robot), operator=prompter)
        rig = recorded(self._workspace, rig, self._robot, Origin("rollout", ""))
        attempts = []
        with contextlib.ExitStack() as stack:
            for task in tasks:
                numbers = stack.enter_context(store.numbers("rollout", task.name, size * pairs))
                first = max((_pair(episode) for episode in self._episodes()), default=-1) + 1
                for index, number in enumerate(numbers):
                    pair, second = first + index // size, index % size
                    # Each goes first as often as the other, so that drift favours neither.
                    name = self._names[(pair + second) % size]
                    trial = {"versions": self._names, "created": self._created, "pair": pair}
                    what = "Put things back as they just were" if second else "Set up a new scene"
                    attempts.append(
                        Attempt(
                            task,
                            start_seed("trial", task.name, seed, pair),
                            number,
                            policy=makers[name],
                            note=f"{task.name}, trial {index + 1} of {len(numbers)}. {what}.",
                            origin={"version": name, "trial": trial},
                        )
                    )
            roll_out([(rig, attempts)], f"Evaluating {' and '.join(self._names)}")

    def successes(self, task: str) -> list[bool]:
        judged = (pair.get(self._names[0]) for pair in self._stored(task).values())
        return [success for success in judged if success is not None]

    def judge(self) -> GateReport | None:
        """Covers every task of both versions, and notes the verdict with the candidate."""
        if self.against is None:
            return None
        tasks = dict.fromkeys(task for version in self._versions for task in version.tasks)
        pairs = {task: found for task in tasks if (found := self._pairs(task))}
        findings = self._tested(pairs, self._gate.drop) if pairs else []
        if overall(findings) == "undecided" and pairs:
            # Even a version that always loses takes over 20 pairs to show a small drop.
            gross = self._tested(pairs, max(_GROSS_DROP, self._gate.drop))
            findings = [
                g if g.verdict == "refuse" else f for f, g in zip(findings, gross, strict=True)
            ]
        findings += [
            Finding(t, "rollouts", "undecided", 0, None, None) for t in tasks if t not in pairs
        ]
        robot, versions = self._robot, self._workspace.versions
        report = GateReport(overall(findings), self.against, findings, robot.name, robot.settings)
        simulated = {"simulated": any(e.origin.simulated for e in self._episodes()[-1:])}
        record = (versions.gate_record(self._names[0]) or {}) | {
            "trials": asdict(report) | simulated
        }
        if report.verdict != "undecided" or "verdict" not in record:
            record["verdict"] = report.verdict
        versions.set_gate_record(self._names[0], record)
        return report

    def _tested(self, pairs: Mapping[str, Pairs], drop: float) -> list[Finding]:
        """The two tests share the chance of a false refusal."""
        gate = replace(
            self._gate,
            drop=drop,
            false_refusal=max(self._gate.false_refusal / 2, 1e-6),
            round_pairs=1,
            max_pairs=max(map(len, pairs.values())),
        )
        return gate.by_rollouts(
            list(pairs), lambda names, at: {n: pairs[n][at.start : at.stop] for n in names}
        )

    def _pairs(self, task: str) -> Pairs:
        both = ([pair.get(name) for name in self._names] for pair in self._stored(task).values())
        return [(new, old) for new, old in both if new is not None and old is not None]

    def _stored(self, task: str) -> dict[int, dict[str | None, bool | None]]:
        """Returns each version's success, by pair."""
        found: dict[int, dict[str | None, bool | None]] = {}
        episodes = self._episodes()
        for episode in episodes:
            # One config can reach a simulator's topics one day, and an arm's the next.
            alike = episode.origin.simulated == episodes[-1].origin.simulated
            if alike and episode.origin.task == task:
                found.setdefault(_pair(episode), {})[episode.origin.version] = _verdict(episode)
        return found

    def _episodes(self) -> list[Episode]:
        return [
            episode
            for episode in self._workspace.store.episodes()
            if (trial := episode.origin.trial)
            and (trial["versions"], episode.origin.robot) == (self._names, self._robot.name)
            and trial.get("created", self._created) == self._created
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
