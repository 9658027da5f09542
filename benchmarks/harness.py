"""What the benchmarks share: their flags, the table or JSON, and resumable recorded studies."""

import argparse
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]
RESULTS = Path(__file__).parent / "results"


def main(
    name: str,
    about: str,
    run: Callable[[int], Row],
    figures: Callable[[Sequence[Row]], Mapping[str, float]],
    full_seeds: Sequence[int],
) -> None:
    """Runs a benchmark whose every row is `run(seed)`.

    Figures from one run have plain names. Those of the whole study end in `_full`.
    """
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--seed", type=int, default=0, help="run this row; it is not recorded")
    parser.add_argument("--full", action="store_true", help="run and record the missing rows")
    parser.add_argument("--recorded", action="store_true", help="use the recorded rows")
    flags = parser.parse_args()

    if flags.full or flags.recorded:
        path = RESULTS / f"{name}.jsonl"
        for seed in full_seeds if flags.full else ():
            if seed not in [row["seed"] for row in _read(path)]:
                row = {"seed": seed, **_provenance(), **run(seed)}
                RESULTS.mkdir(exist_ok=True)
                with path.open("a") as file:
                    file.write(json.dumps(row) + "\n")
        rows = _read(path)
        if missing := set(full_seeds) - {row["seed"] for row in rows}:
            sys.exit(f"{path} lacks seeds {sorted(missing)}. Finish the study with --full.")
        shown = {f"{key}_full": value for key, value in figures(rows).items()}
    else:
        shown = dict(figures([run(flags.seed)]))

    if flags.json:
        print(json.dumps({"figures": shown}))
    else:
        width = max(map(len, shown))
        print("\n".join(f"{key:<{width}}  {value:.4g}" for key, value in shown.items()))


def _read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _provenance() -> Row:
    import torch

    commit = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=RESULTS.parent, capture_output=True, text=True
    )
    vectors = torch.backends.cpu.get_cpu_capability()
    return {
        "commit": commit.stdout.strip(),
        "machine": f"{platform.machine()}, {vectors}, {os.cpu_count()} cores",
    }
