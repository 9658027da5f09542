"""What the benchmarks share: their flags, the table or JSON, and resumable recorded studies."""

import argparse
import itertools
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
RESULTS = Path(__file__).parent / "results"
WORK = Path(__file__).parent / ".work"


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
    flags = _parser(about).parse_args()
    if flags.full or flags.recorded:
        path = RESULTS / f"{name}.jsonl"
        for seed in full_seeds if flags.full else ():
            if seed not in [row["seed"] for row in _read(path)]:
                _append(path, {"seed": seed, **_provenance(), **run(seed)})
        rows = _read(path)
        if missing := set(full_seeds) - {row["seed"] for row in rows}:
            sys.exit(f"{path} lacks seeds {sorted(missing)}. Finish the study with --full.")
        shown = {f"{key}_full": value for key, value in figures(rows).items()}
    else:
        shown = dict(figures([run(flags.seed)]))
    _show(shown, flags.json)


@dataclass(frozen=True)
class Study:
    """One of a benchmark's parts, with figures of its own."""

    run: Callable[[int, "Journal"], Row]
    figures: Callable[[Sequence[Row]], Mapping[str, float]]
    full_seeds: Sequence[int] = (0,)
    cases: Sequence[str] = ()
    """If any, each has a row for every seed, and `run` finds it in its journal."""
    marks_one_seed: bool = False
    """Whether the figures of an unrecorded row end in `_partial` too."""


def main_of_studies(
    name: str,
    about: str,
    studies: Mapping[str, Study],
    short: int = 1,
    inputs: Mapping[str, str] | None = None,
) -> None:
    """Runs a benchmark of several studies. By default, only the first `short` ones.

    Args:
        inputs: The flags that name folders of data, each with its help.
    """
    parser = _parser(about)
    parser.add_argument("--study", choices=studies, help="only this study")
    parser.add_argument("--case", help="of a study that has several, only this one")
    parser.add_argument("--seeds", type=int, nargs="+", help="of the recorded rows, only these")
    parser.add_argument("--workers", type=int, help="cores to use; by default, all")
    parser.add_argument("--work", type=Path, default=WORK, help="where unfinished rows are kept")
    for key, help_text in (inputs or {}).items():
        parser.add_argument(f"--{key}", type=Path, metavar="DIR", help=help_text)
    flags = parser.parse_args()
    given = {key: vars(flags)[key] for key in inputs or ()}
    path, shown, recorded = RESULTS / f"{name}.jsonl", {}, flags.full or flags.recorded

    def run(key: str, seed: int, case: str | None) -> Row:
        folder = "-".join(filter(None, (name, key, case, str(seed))))
        journal = Journal(flags.work.absolute() / folder, flags.workers, case, given)
        row = {"study": key, "seed": seed, **({"case": case} if case else {}), **_provenance()}
        row |= studies[key].run(seed, journal)
        if flags.full:
            _append(path, row)
        shutil.rmtree(journal.folder)
        return row

    for key in [flags.study] if flags.study else studies if recorded else [*studies][:short]:
        rows = [row for row in _read(path) if row["study"] == key] if recorded else []
        seeds = studies[key].full_seeds if recorded else [flags.seed]
        if recorded and flags.seeds:
            seeds = [seed for seed in seeds if seed in flags.seeds]
            rows = [row for row in rows if row["seed"] in seeds]
        if not seeds:  # A short form, which is never recorded.
            continue
        cases = [c for c in studies[key].cases if flags.case in (None, c)][
            : None if recorded else 1
        ]
        if studies[key].cases and not cases:
            sys.exit(f"The cases of {key} are {', '.join(studies[key].cases)}.")
        rows = [row for row in rows if row.get("case") in (cases or [None])]
        done = [(row["seed"], row.get("case")) for row in rows]
        missing = [each for each in itertools.product(seeds, cases or [None]) if each not in done]
        if missing and flags.recorded:
            sys.exit(f"{path} lacks rows {missing} of {key}. Finish the study with --full.")
        figures = studies[key].figures([*rows, *(run(key, *each) for each in missing)])
        partial = len(seeds) < len(studies[key].full_seeds)
        suffix = "_partial" if partial and (recorded or studies[key].marks_one_seed) else ""
        shown |= {figure + suffix: value for figure, value in figures.items()}
    if not shown:
        sys.exit("No study has those seeds.")
    _show(shown, flags.json)


class Journal:
    """A row's working folder, which remembers the stages that are done."""

    def __init__(
        self,
        folder: Path,
        workers: int | None,
        case: str | None = None,
        inputs: Mapping[str, Path | None] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.workers, self.case = folder, workers, case
        self._inputs = inputs or {}

    def input(self, key: str) -> Path:
        if (path := self._inputs.get(key)) is None or not path.exists():
            sys.exit(f"This study needs --{key} with an existing folder. See --help.")
        return path.absolute()

    def once(self, stage: str, work: Callable[[], Any]) -> Any:
        path = self.folder / "journal.jsonl"
        if stage not in (done := {row["stage"]: row["result"] for row in _read(path)}):
            done[stage] = work()
            _append(path, {"stage": stage, "result": done[stage]})
        return done[stage]


def _parser(about: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--seed", type=int, default=0, help="run this row; it is not recorded")
    parser.add_argument("--full", action="store_true", help="run and record the missing rows")
    parser.add_argument("--recorded", action="store_true", help="use the recorded rows")
    return parser


def _append(path: Path, row: Row) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(row) + "\n")


def _show(shown: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"figures": shown}))
    else:
        width = max(map(len, shown))
        print("\n".join(f"{key:<{width}}  {value:.4g}" for key, value in shown.items()))


def _read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(
        command, cwd=RESULTS.parent, capture_output=True, text=True
    ).stdout.strip()


def _provenance() -> Row:
    import torch

    vectors = torch.backends.cpu.get_cpu_capability()
    return {
        "commit": commit(),
        "machine": f"{platform.machine()}, {vectors}, {os.cpu_count()} cores",
    }
