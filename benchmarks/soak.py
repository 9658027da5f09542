"""A robot runs, records and learns, while its processes are killed at random.

The driver stands for the arm, and is never killed.
"""

import contextlib
import functools
import json
import random
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness
from emulators.network import private_network
from emulators.nodes import node_command
from harness import Journal, Row
from robot_cl import workflows
from robot_cl.progress import progress_bar
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from robot_cl_hardware.emulated.arm import EmulatedArm
from ros_parts.common import RECKLESS, TASK, beyond_limits, emulated_arm, written
from soak_parts.victims import USES, Victim

VERB = [sys.executable, "-m", "robot_cl"]
BETWEEN_KILLS_S, GLANCE_S = 20, 0.5
FAULTS = ("episodes_lost", "unsafe_commands", "store_problems", "crashes", "stops")
CHORES = [
    "record task=green_to_purple episodes=30 workers=1",
    "learn task=green_to_purple steps=300 workers=1",
    "teach task=red_to_yellow episodes=5",
    "learn task=red_to_yellow steps=300 workers=1",
    "practice task=green_to_purple episodes=20 workers=1",
    "rollback",
]
BACKENDS = {
    "edge": {"url": "ws://127.0.0.1:8000"},
    "cloud": {"url": "ws://127.0.0.1:8001", "place": "cloud", "benefit": 1.5, "cost": 0.1},
}


def soak(seconds: float, turns: int, seed: int, journal: Journal) -> Row:
    """The four that run for good are spared in `turns`, each long enough for a leak to show."""
    folder = journal.folder / str(time.time_ns())  # Its point is to be unbroken, so none resumes.
    common = {"robot": "sim_randomized", "workspace": folder / "workspace", "seed": seed}
    workflows.record(TASK.name, **common)
    workflows.learn(TASK.name, policy="small", **common)
    chance = random.Random(seed)
    with private_network(), emulated_arm(folder / "arm") as arm:
        everyone = cast(folder, written(folder, "arm", arm.config()))
        driver, policy, recorder, *_, learner = everyone
        with contextlib.ExitStack() as stack, progress_bar("Soaking", int(seconds), "s") as bar:
            for each in everyone:
                stack.callback(each.close)
            began, kill_at, scenes, shown = time.monotonic(), 2 * BETWEEN_KILLS_S, 0, 0
            while (now := time.monotonic() - began) < seconds:
                for each in everyone:
                    each.tend()
                if scenes < (started := policy.log().count("Episode started")):
                    scatter(arm, scenes := started)
                if now > kill_at:
                    spared = everyone[1 + int(turns * now / seconds) : -1 : turns]
                    open_to_it = [each for each in everyone[1:] if each not in spared]
                    unscathed = [each for each in open_to_it if not each.kills]
                    chance.choice(unscathed or open_to_it).kill()
                    kill_at = now + chance.expovariate(1 / BETWEEN_KILLS_S)
                bar.update(int(now) - shown)
                shown = int(now)
                time.sleep(GLANCE_S)
    if unscathed := [each for each in everyone[1:] if not each.kills]:
        raise RuntimeError(f"The {unscathed[0].name} was never killed. Try another seed.")
    row = {
        "seconds": seconds,
        **audits(folder, policy.log(), recorder.log()),
        "commands": len(arm.bus.goals),
        "unsafe_commands": beyond_limits(arm),
        "stops": re.findall(r"Stopped: (.*)", driver.log()),
        "kills": {each.name: each.kills for each in everyone},
        "chores": learner.finished,
        "crashes": {each.name: each.crashes for each in everyone if each.crashes},
        "uses": {
            each.name: [*filter(None, (life.uses() for life in each.lives))]
            for each in everyone[:-1]
        },
    }
    if any(figures("", [row])[key] for key in FAULTS):
        (folder / "goals.json").write_text(json.dumps(arm.bus.goals))
        kept = folder.rename(journal.folder.with_name(f"soak-failed-{folder.name}"))
        print(f"The logs and workspaces are kept in {kept}.", file=sys.stderr)
    return row


def cast(folder: Path, robot: Path) -> list[Victim]:
    backends = written(folder, "backends", {"backends": BACKENDS})
    reckless = written(folder, "reckless", RECKLESS)

    def node(name: str, **parameters: object) -> list[str]:
        return node_command(name, parameters | {"robot": robot})

    def policy_node(me: Victim) -> list[str]:
        """Every third life is three episodes of a policy that asks for too much."""
        if len(me.lives) % 3 == 0:
            return node("policy", task=TASK.name, policy=reckless, episodes=3)
        return node("policy", task=TASK.name, backends=backends, episodes=10**6)

    def learner(me: Victim) -> list[str]:
        chore = CHORES[me.finished % len(CHORES)].split()
        return ["nice", *VERB, *chore, *["robot=sim_randomized"] * (len(chore) > 1)]

    return [
        Victim("driver", folder, lambda me: node("driver")),
        Victim("policy", folder, policy_node, good_ends=[0]),
        Victim("recorder", folder, lambda me: node("recorder", workspace="copy")),
        Victim("edge", folder, lambda me: [*VERB, "serve", "port=8000"]),
        Victim("cloud", folder, lambda me: [*VERB, "serve", "port=8001"]),
        Victim("learner", folder, learner, good_ends=[0, 3]),
    ]


def scatter(arm: EmulatedArm, seed: int) -> None:
    """Leaves the arm where it is, so that no command after it looks like a jump."""

    def anew(robot: Any) -> None:
        joints = dict(zip(robot.spec.joint_names, robot.observe().joints, strict=True))
        robot.reset(TASK, seed)
        robot.arrange({}, joints)

    arm.call(anew)


def audits(folder: Path, policy_log: str, recorder_log: str) -> Row:
    ended = re.findall(r"Episode (\S+): unjudged, (\d+) steps", policy_log)
    saved = re.findall(r"Saved (\d\S+)\.", recorder_log)
    versions = VersionStore(folder / "workspace").versions(None)
    ran = {episode.origin.version for episode in EpisodeStore(folder / "copy").episodes()}
    checked = [workflows.check(workspace=folder / name) for name in ("workspace", "copy")]
    return {
        "problems": [each.problem for check in checked for each in check.problems],
        "policy_node": audit(folder / "workspace", {key: int(steps) for key, steps in ended}),
        "recorder": audit(folder / "copy", dict.fromkeys(saved)),
        "learner": audit(folder / "workspace", {e: None for v in versions for e in v.episodes}),
        "versions_run": len(ran & {version.name for version in versions}),
    }


def audit(workspace: Path, reported: dict[str, int | None]) -> Row:
    """Looks for every episode that was once known to be stored, with any count of its steps."""
    if not reported:
        raise RuntimeError(f"No episode was finished in {workspace}, so none could be lost.")
    stored = {episode.id: episode for episode in EpisodeStore(workspace).episodes()}
    lost = [
        key
        for key, steps in reported.items()
        if key not in stored or (steps and (stored[key].steps != steps or stored[key].interrupted))
    ]
    on_the_arm = [episode for episode in stored.values() if not episode.origin.simulated]
    return {
        "finished": len(reported),
        "lost": lost,
        "interrupted": sum(episode.interrupted for episode in on_the_arm),
    }


def figures(suffix: str, rows: Sequence[Row]) -> dict[str, float]:
    stores = [row[key] for row in rows for key in ("policy_node", "recorder", "learner")]
    uses = [life for row in rows for lives in row["uses"].values() for life in lives]
    found = {
        "episodes_lost": sum(len(store["lost"]) for store in stores),
        "episodes_finished": sum(row["policy_node"]["finished"] for row in rows),
        "store_problems": sum(len(row["problems"]) for row in rows),
        **{
            key: sum(row[key] for row in rows)
            for key in ("unsafe_commands", "commands", "versions_run", "chores")
        },
        **{f"{key}_growth": max(life[key][1] / life[key][0] for life in uses) for key in USES},
        "processes_watched": min(sum(map(bool, row["uses"].values())) for row in rows),
        "stops": sum(len(row["stops"]) for row in rows),
        "kills": sum(sum(row["kills"].values()) for row in rows),
        "crashes": sum(len(some) for row in rows for some in row["crashes"].values()),
    }
    return {key + suffix: value for key, value in found.items()}


STUDIES = {
    "short": harness.Study(functools.partial(soak, 420, 2), functools.partial(figures, ""), ()),
    "hour": harness.Study(functools.partial(soak, 3600, 4), functools.partial(figures, "_full")),
}

if __name__ == "__main__":
    harness.main_of_studies("soak", __doc__, STUDIES)
