"""The overhead of asking a server, beside LeRobot's async one. Both sides' models are idle."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness import Journal, Row
from store_parts import content

_REQUESTS = 60
"""Of which the first ten only warm up."""
_NEAR, _FAR = "10.77.1.1", "10.77.1.2"
_LINK = """
ip link set lo up
ip link add name near type veth peer name far netns {far}
ip address add {near_address}/24 dev near
ip link set near up
tc qdisc add dev near root tbf rate 100mbit burst 16kb latency 500ms
nsenter -t {far} -n sh -ec 'ip address add {far_address}/24 dev far; ip link set far up
tc qdisc add dev far root tbf rate 100mbit burst 16kb latency 500ms'
"""


def run(seed: int, journal: Journal) -> Row:
    folder, row = journal.folder, {}
    _, steps = content.film(_REQUESTS, seed)
    np.save(folder / "frames.npy", [[*step.observation.images.values()] for step in steps])
    with _namespace() as near, _namespace() as far:
        link = _LINK.format(far=far, near_address=_NEAR, far_address=_FAR)
        subprocess.run(["nsenter", "-t", near, "-n", "sh", "-ec", link], check=True)
        for side in ("ours", "lerobot"):
            print(f"Round trips: {side}", file=sys.stderr)
            for route, host, where in (("link", _FAR, far), ("loopback", "127.0.0.1", near)):
                row[f"{side}_{route}"] = _measure(side, host, where, near, folder)
    return row


@contextlib.contextmanager
def _namespace() -> Iterator[str]:
    """Yields the id of a process that keeps a new network namespace open."""
    command = ["unshare", "-n", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        keeper.stdout.readline()
        yield str(keeper.pid)


def _measure(side: str, host: str, server_at: str, client_at: str, folder: Path) -> Row:
    script = Path(__file__).with_name(f"trip_{side}.py")
    env = os.environ | {"ROBOT_CL_TOKEN": secrets.token_hex(16), "OMP_NUM_THREADS": "1"}
    env = {key: value for key, value in env.items() if not key.lower().endswith("_proxy")}
    options = {"env": env, "cwd": folder, "stdout": subprocess.PIPE}

    def command(role: str, at: str) -> list:
        return ["nsenter", "-t", at, "-n", sys.executable, "-P", script, role, host]

    with subprocess.Popen(command("serve", server_at), **options) as server:
        try:
            server.stdout.readline()
            asked = subprocess.run(command("ask", client_at), check=True, timeout=120, **options)
        finally:
            server.kill()
    times_ms = 1000 * np.array(json.loads(asked.stdout))[10:]
    return {"median_ms": np.median(times_ms), "p95_ms": np.percentile(times_ms, 95)}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    """Medians of each row, and the worst ratio of any."""

    def ratio(route: str) -> float:
        return max(
            r[f"ours_{route}"]["median_ms"] / r[f"lerobot_{route}"]["median_ms"] for r in rows
        )

    cases = [f"{side}_{route}" for route in ("link", "loopback") for side in ("ours", "lerobot")]
    return {
        "round_trip_vs_lerobot": ratio("link"),
        "round_trip_vs_lerobot_loopback": ratio("loopback"),
        **{f"{case}_ms": float(np.median([r[case]["median_ms"] for r in rows])) for case in cases},
    }
