"""Three workspaces and a remote that live at random, beside an account of what truly came first."""

import collections
import contextlib
import functools
import itertools
import json
import logging
import random

from copies import add_version, clock_off_by, hidden, killed_at, promote_new
from robot_cl import workflows
from robot_cl.store import EpisodeStore
from robot_cl.store.remotes import open_remote
from robot_cl.workspace.versions import VersionStore
from support import make_spec, make_steps, store_episode, stored

CURRENT = "The current version"


class Fleet:
    def __init__(self, folder, remote, seed):
        self.rng, self.remote, self.log = random.Random(seed), remote, folder / "log"
        self.homes = [folder / name for name in "abc"]
        self.remotes = {each: open_remote(each) for each in (*self.homes, remote)}
        self.ticks, self.counts = itertools.count(1), collections.Counter()
        self.purged = {home: set() for home in self.homes}
        # When what each place holds was decided. After a kill, that is known only within bounds.
        self.earliest, self.latest = collections.Counter(), collections.Counter()
        spec = make_spec(cameras=())
        self.ids = [store_episode(home, spec, make_steps(spec, 2)).id for home in self.homes]
        promote_new(self.homes[0])
        self.decided(self.homes[0], CURRENT)

    def live(self, steps):
        acts = {self.push: 5, self.pull: 6, self.label: 4, self.purge: 1, self.learn: 2}
        acts |= {self.promote: 1, self.rollback: 2}
        for act in self.rng.choices([*acts], [*acts.values()], k=steps):
            with clock_off_by(self.rng.choice([0, 0, -10, -1, 10])):  # S3 allows 15 minutes.
                act(self.rng.choice(self.homes))
            for home, ids in self.purged.items():
                assert not ids & {*EpisodeStore(home).ids()}

    def settle(self):
        """Everyone syncs, and a person answers each conflict as its message says."""
        for home in self.homes * 2:
            for subject in self.sync(workflows.pull, home):
                value = self.state(self.rng.choice([home, self.remote]))[subject]
                if subject == CURRENT:
                    store = VersionStore(home)
                    store.promote(next(n for n in store.names() if store.weights(n) == value))
                else:
                    _, _, label, _, episode_id = subject.split()
                    keys = {"clear_success": True} if value is None else {f"set_{label}": value}
                    workflows.episodes(episode=episode_id, workspace=home, **keys)
                self.decided(home, subject)
            assert not self.sync(workflows.push, home)

    def assert_agreed(self):
        first = VersionStore(self.homes[0])
        for home in self.homes:
            assert workflows.check(workspace=home).problems == [] and hidden(home) == []
            assert self.state(home) == self.state(self.remote)
            assert {e.id for e in stored(home)} == {*self.ids} - self.purged[home]
            store = VersionStore(home)
            assert [*map(store.weights, store.history())] == [*map(first.weights, first.history())]
            assert _lineage(store) == _lineage(first)

    def learn(self, home):
        if self.rng.random() < 0.2:
            killed_at(self.rng.randrange(8), lambda: add_version(home))
            return
        name = promote_new(home)
        assert VersionStore(home).versions()[-1].name == name
        self.decided(home, CURRENT)

    def promote(self, home):
        if versions := (store := VersionStore(home)).versions():
            store.promote(self.rng.choice(versions).name)
            self.decided(home, CURRENT)

    def rollback(self, home):
        if len(VersionStore(home).history()) > 1:
            workflows.rollback(workspace=home)
            self.decided(home, CURRENT)

    def label(self, home):
        label = self.rng.choice(["success", "retired", "instruction"])
        value = f"do {next(self.ticks)}" if label == "instruction" else self.rng.random() < 0.5
        if (episode_id := self.rng.choice(self.ids)) in EpisodeStore(home).ids():
            workflows.episodes(episode=episode_id, **{f"set_{label}": value}, workspace=home)
            self.decided(home, f"The label {label} of {episode_id}")

    def purge(self, home):
        before = {*EpisodeStore(home).ids()}
        killed_at(self.rng.randrange(40), lambda: workflows.episodes(purge=True, workspace=home))
        self.purged[home] |= (gone := before - {*EpisodeStore(home).ids()})
        self.counts["purged"] += len(gone)

    def push(self, home):
        self.sync(workflows.push, home, may_die=True)

    def pull(self, home):
        if self.remotes[self.remote].units("episodes"):
            self.sync(workflows.pull, home, may_die=True)

    def sync(self, verb, home, may_die=False):
        """Returns the subjects of the conflicts that were named."""
        source, target = (home, self.remote) if verb is workflows.push else (self.remote, home)
        theirs, before, said = self.state(source), self.state(target), None
        work = functools.partial(verb, self.remote, workspace=home)
        with self.logging():
            if may_die and self.rng.random() < 0.3:
                self.counts["killed"] += killed_at(self.rng.randrange(24), work)
            else:
                said = str(work())
        after, conflicts = self.state(target), []
        assert self.state(source) == theirs
        for subject in sorted(theirs.keys() | after.keys() | before.keys(), key=self.order):
            here, there = (target, subject), (source, subject)
            if after.get(subject) != before.get(subject):
                assert after.get(subject) == theirs.get(subject)
                assert self.latest[there] > self.earliest[here], f"{subject} went back in time."
                self.counts["carried"] += 1
            if after.get(subject) == theirs.get(subject):
                self.latest[here] = max(self.latest[here], self.latest[there])
                if said is not None:
                    self.earliest[here] = max(self.earliest[here], self.earliest[there])
            elif said is not None and f"Conflict: {subject}" in said:
                conflicts.append(subject)
            elif said is not None:
                assert self.latest[here] > self.earliest[there], f"{subject} did not arrive."
        if after.get(CURRENT) != before.get(CURRENT):
            name = self.record(target, "versions/current.json")["history"][-1]
            assert f"Making {name} current" in self.log.read_text()
            assert said is None or f"{name} is now current" in said
        self.counts["conflicts"] += len(conflicts)
        return conflicts

    def order(self, subject):
        """Is the same in every run, which the episodes' ids are not."""
        return [self.ids.index(word) if word in self.ids else word for word in subject.split()]

    def decided(self, home, subject):
        self.earliest[home, subject] = self.latest[home, subject] = next(self.ticks)

    def state(self, where):
        """Returns what has been decided there. A version is given as its weights."""
        found = {}
        for name in self.record(where, "versions/current.json").get("history", [])[-1:]:
            found[CURRENT] = self.remotes[where].read(f"versions/{name}/weights.safetensors")
        for episode_id in self.ids:
            for label, change in self.record(where, f"labels/{episode_id}.json").items():
                if isinstance(change, dict):
                    found[f"The label {label} of {episode_id}"] = change["value"]
        return found

    def record(self, where, key):
        return json.loads(self.remotes[where].read(key) or "{}")

    @contextlib.contextmanager
    def logging(self):
        """To a file, which keeps what a killed child had said."""
        log, handler = logging.getLogger("robot_cl"), logging.FileHandler(self.log, "w")
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.setLevel(level)
            log.removeHandler(handler)
            handler.close()


def _lineage(store):
    versions = {version.name: version for version in store.versions()}
    return {v.created: v.parent and versions[v.parent].created for v in versions.values()}
