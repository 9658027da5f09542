"""Compares versions on a robot, in pairs of trials that are kept as episodes."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from robot_cl.config import Config
from robot_cl.core import Hold, InputError, Task
from robot_cl.evaluate.closed_loop import LIVE_EPISODES, EvalOptions
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.scores import Scores, TaskScore
from robot_cl.gate.baselines import Baselines
from robot_cl.gate.evidence import GateReport
from robot_cl.gate.sprt import Finding, Gate, Role, overall
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.operator import prompter
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Episode, Origin
from robot_cl.store.records import Trial
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.instructions import as_learned, task_meant

_LARGE_DROP = 0.6
_log = logging.getLogger(__name__)

Pair = dict[Role, bool | None]
"""Each version's success from one scene. A "pair" has one, two or three trials."""


def on_robot(
    options: EvalOptions, gate: Gate, against: str | None, promote: bool
) -> tuple[Scores, GateReport | None, bool]:
    """Runs trials. Returns the scores, the gate's report, and whether the version was promoted."""
    workspace, version, tasks = options.workspace, options.evaluated, options.tasks
    baseline = _baseline(workspace, version, against)
    trials = Trials(workspace, version, baseline, options.robot_for(tasks))
    for task in tasks:
        for each in trials.versions(task.name).values():  # Each gets the words that it learned.
            task_meant(workspace, each, task.name, options.instruction, options.new_words)
    if baseline is None:
        alone = f"{version.name} has nothing to be compared with. For the gate, give against=."
        if promote:
            raise InputError(alone)
        _log.info("%s", alone)
    trials.run(tasks, options.episodes or LIVE_EPISODES, options.seed, options.device)
    report, promoted = None, False
    if baseline is not None:
        report = trials.judge(gate, baseline.name)
        if promote and report.verdict == "pass":
            promoted = workspace.versions.promote_over(version.name, baseline.name)
    scores = {task.name: trials.score(task) for task in tasks}
    by_task = {name: TaskScore.of(score) for name, score in scores.items() if score.episodes}
    return Scores(version.name, by_task), report, promoted


def _baseline(workspace: Workspace, version: Version, against: str | None) -> Version | None:
    baseline = workspace.current() if against is None else workspace.version(against)
    if baseline is None or baseline.name != version.name:
        return baseline
    if against is not None:
        raise InputError(f"version= and against= are both {version.name}. Change one of them.")
    return None


class Trials:
    """One version's trials on one robot.

    The stored episodes are their only record, so sessions add up and a corrected label counts.
    """

    def __init__(
        self, workspace: Workspace, version: Version, baseline: Version | None, robot: Config
    ) -> None:
        self._workspace, self._version, self._robot = workspace, version, robot
        self._both: dict[Role, Version] = {"candidate": version}
        if baseline is not None:
            self._both["current"] = baseline
        settings = {task: robot.settings for each in self._both.values() for task in each.tasks}
        self._baselines = Baselines(workspace, version, baseline, settings, on_robot=True)

    def versions(self, task: str) -> Mapping[Role, Version]:
        """Returns the versions that run on a task. If neither has learned it, both do."""
        return self._baselines.versions.get(task, self._both)

    def run(self, tasks: Sequence[Task], pairs: int, seed: int, device: str) -> None:
        """Runs and stores `pairs` pairs of trials for each task, prompting the operator."""
        if (self._robot.settings.get("precautions") or {}).get("dry_run"):
            raise InputError("A dry run shows nothing about success. Use `robot-cl run` for it.")
        workspace, attempts = self._workspace, list[Attempt]()
        maker = functools.cache(
            lambda name: policy_maker(workspace.versions, workspace.version(name), device)
        )
        rollout = replace(rollout_config(self._robot), operator=prompter)
        rollout = with_recording(workspace, rollout, self._robot, Origin("rollout", ""))
        with contextlib.ExitStack() as stack:
            for task in tasks:
                count = pairs * len(self.versions(task.name))
                numbers = stack.enter_context(workspace.store.numbers("rollout", task.name, count))
                attempts += self._attempts(task, numbers, seed)
            attempts = [replace(a, policy=maker(a.origin["version"])) for a in attempts]
            names = dict.fromkeys(attempt.origin["version"] for attempt in attempts)
            roll_out([(rollout, attempts)], f"Evaluating {' and '.join(names)}")

    def score(self, task: Task) -> Score:
        """Returns the candidate's successes in all its judged trials with this instruction."""
        outcomes = [pair.get("candidate") for pair in self._stored(task)]
        return Score(outcomes.count(True), len(outcomes) - outcomes.count(None))

    def judge(self, gate: Gate, compared_with: str) -> GateReport:
        """Judges every task of both versions, and stores the verdict with the candidate."""
        pairs = {task: found for task in self._baselines.roles if (found := self._complete(task))}
        findings = self._test(gate, pairs, gate.drop) if pairs else []
        if pairs and overall(findings) == "undecided":
            # Even a version that always loses takes over 20 pairs to show a small drop.
            for index, large in enumerate(self._test(gate, pairs, max(_LARGE_DROP, gate.drop))):
                if large.verdict == "refuse":
                    findings[index] = large
        untried = (task for task in self._baselines.roles if task not in pairs)
        findings += [Finding(task, "rollouts", "undecided", 0, None, None) for task in untried]
        findings = [self._baselines.named(finding) for finding in findings]
        robot, store, name = self._robot, self._workspace.versions, self._version.name
        report = GateReport(overall(findings), compared_with, findings, robot.name, robot.settings)
        report = replace(report, setups=self._baselines.setups)
        simulated = any(episode.origin.simulated for episode in self._episodes()[-1:])
        record = store.gate_record(name) or {}
        record["trials"] = report.record() | {"simulated": simulated}
        if report.verdict != "undecided" or "verdict" not in record:
            record["verdict"] = report.verdict
        store.set_gate_record(name, record)
        return report

    def _attempts(self, task: Task, numbers: Sequence[int], seed: int) -> list[Attempt]:
        versions = list(self.versions(task.name).values())
        names, created = [v.name for v in versions], [v.created for v in versions]
        first, attempts = max(map(_pair, self._episodes()), default=-1) + 1, []
        for index, number in enumerate(numbers):
            pair, turn = first + index // len(versions), index % len(versions)
            # Each version goes first equally often, so that drift over time favours none.
            version = versions[(pair + turn) % len(versions)]
            request = "Put things back as they just were" if turn else "Set up a new scene"
            note = f"{task.name}, trial {index + 1} of {len(numbers)}. {request}."
            trial = Trial(versions=names, created=created, pair=pair)
            origin = {"version": version.name, "trial": trial}
            start = start_seed("trial", task.name, seed, pair)
            attempts.append(
                Attempt(self._worded(version, task), start, number, note=note, origin=origin)
            )
        return attempts

    def _worded(self, version: Version, task: Task) -> Task:
        """Returns the task in the words that a version learned, unless the user gave others."""
        is_own = task.instruction == self._workspace.task(task.name).instruction
        return as_learned(self._workspace, version, task) if is_own else task

    def _test(self, gate: Gate, pairs: Mapping[str, Sequence[Pair]], drop: float) -> list[Finding]:
        """Runs one of two tests on the stored pairs. They share `gate.false_refusal`."""

        def sample(cells: Sequence[tuple[str, Role, range]]) -> list[list[bool]]:
            return [[bool(p[role]) for p in pairs[t][at.start : at.stop]] for t, role, at in cells]

        gate = replace(gate, drop=drop, false_refusal=max(gate.false_refusal / 2, 1e-6))
        gate = replace(gate, round_pairs=1, max_pairs=max(map(len, pairs.values())))
        return gate.by_rollouts({task: self._baselines.roles[task] for task in pairs}, sample)

    def _complete(self, task: str) -> list[Pair]:
        """Returns the pairs in which every version got the task's own words, and was judged."""
        roles, stored = self.versions(task), self._stored(self._workspace.task(task))
        return [pair for pair in stored if all(pair.get(role) is not None for role in roles)]

    def _stored(self, task: Task) -> list[Pair]:
        versions, episodes = self.versions(task.name), self._episodes()
        roles = {version.created: role for role, version in versions.items()}
        words = {role: self._worded(v, task).instruction for role, v in versions.items()}
        found: dict[tuple[str, int], Pair] = {}
        for episode in episodes:
            origin, labels = episode.origin, episode.labels
            # One ROS config may have driven both a simulator and an arm. Their trials must not mix.
            if origin.simulated != episodes[-1].origin.simulated:
                continue
            assert origin.trial is not None and origin.version is not None
            created = origin.trial["created"]
            role = roles.get(created[origin.trial["versions"].index(origin.version)])
            is_of_task = self._workspace.name_now(origin.task) == labels.task == task.name
            if role and is_of_task and labels.instruction == words[role]:
                found.setdefault((repr(created), _pair(episode)), {})[role] = _success(episode)
        return list(found.values())

    def _episodes(self) -> list[Episode]:
        """Returns the trials. It matches `created`, as a pulled version may share the name."""
        return [
            episode
            for episode in self._workspace.store.episodes()
            if (trial := episode.origin.trial)
            and episode.origin.robot == self._robot.name
            and trial.get("created", [None])[0] == self._version.created
        ]


def _pair(episode: Episode) -> int:
    assert episode.origin.trial is not None
    return episode.origin.trial["pair"]


def _success(episode: Episode) -> bool | None:
    """Returns a trial's label. An unlabelled trial that ended in a stop has failed."""
    if episode.labels.retired:
        return None
    if episode.labels.success is None and episode.read("steps/hold")[-1] == Hold.STOPPED:
        return False
    return episode.labels.success
