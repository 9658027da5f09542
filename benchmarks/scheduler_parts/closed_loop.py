"""Eight simulated robots on one edge and a cloud, behind measured 5G round trips."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import Journal, Row
from robot_cl import config
from robot_cl.evaluate.fleet import simulate_fleet
from robot_cl.inference.settings import BackendsConfig, BackendSettings
from robot_cl.inference.simulation import NetworkSimulation
from robot_cl.inference.traces import Trace, read_trace
from robot_cl.rollout.local_backend import Loader
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import eval_attempt
from robot_cl.workspace.workspace import Workspace
from scheduler_parts.common import (
    CLOUD_COST,
    CLOUD_S,
    EDGE_S,
    ROBOTS,
    TASK,
    counts,
    pooled,
    trained,
)

EPISODES = 400
_FOLDER = Path(
    os.environ.get("CICV5G", Path(__file__).parents[3] / "shared/data/network/cicv5g_rtt")
)
TRACES = {"urban": "urban_n8_v30_run01.txt", "rural": "south_n8_v10_01.txt"}

_EDGE = BackendSettings("edge", latency_s=EDGE_S)
_CLOUD = BackendSettings("cloud", is_cloud=True, cost=CLOUD_COST, latency_s=CLOUD_S)
_OVER_THE_TRACE = {
    "cloud_only": BackendsConfig([_CLOUD], scheduler="cloud_only"),
    "dems": BackendsConfig([_EDGE, _CLOUD], scheduler="dems"),
    "default": BackendsConfig([_EDGE, _CLOUD]),
}
_AT_HOME = {
    "edge_only": (BackendsConfig([_EDGE], scheduler="edge_only"), ROBOTS, EPISODES),
    "default_without_cloud": (BackendsConfig([_EDGE]), ROBOTS, EPISODES),
    "edge_only_4_robots": (BackendsConfig([_EDGE], scheduler="edge_only"), 4, 100),
}


def run(seed: int, journal: Journal) -> Row:
    if not all((_FOLDER / name).exists() for name in TRACES.values()):
        sys.exit(
            f"Set CICV5G to a folder with {' and '.join(TRACES.values())}, of the CICV5G data set "
            "(doi:10.5281/zenodo.17475688)."
        )

    def play(name: str, settings: BackendsConfig, trace: Trace, robots: int, episodes: int) -> Row:
        workspace = trained(seed)
        attempts = [eval_attempt(Workspace(workspace).task(TASK), seed, n) for n in range(episodes)]
        rollout, simulation = (
            rollout_config(config.compose(robot="sim")["robot"]),
            NetworkSimulation(settings, Loader(workspace), trace),
        )
        return counts(simulate_fleet(rollout, attempts, simulation, robots, name, journal.workers))

    plays = {name: (s, Trace.steady(0), *sizes) for name, (s, *sizes) in _AT_HOME.items()}
    for place, file in TRACES.items():
        trace = read_trace(_FOLDER / file)
        plays |= {f"{place}_{n}": (s, trace, ROBOTS, EPISODES) for n, s in _OVER_THE_TRACE.items()}
    done = {n: journal.once(n, lambda n=n: play(n, *plays[n])) for n in plays}
    return {"contenders": done}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    each: dict[str, float] = {}
    for name in rows[0]["contenders"]:
        each |= pooled(name, [row["contenders"][name] for row in rows])

    def singles(place: str, key: str) -> list[float]:
        return [each[f"edge_only_{key}"], each[f"{place}_cloud_only_{key}"]]

    gaps = {p: each[f"{p}_default_success"] - max(singles(p, "success")) for p in TRACES}
    starved, share, cost = "starved_an_episode", "starved_share", "cost_an_episode"
    return {
        "success_minus_best_single": min(gaps.values()),
        **{f"success_minus_best_single_{place}": gap for place, gap in gaps.items()},
        "starved_vs_best_single": each[f"rural_default_{starved}"] / min(singles("rural", starved)),
        "starved_share_vs_best_single": each[f"rural_default_{share}"]
        / min(singles("rural", share)),
        "cost_vs_cloud_only": each[f"urban_default_{cost}"] / each[f"urban_cloud_only_{cost}"],
        **each,
    }
