"""A training step on Push-T, beside its arithmetic at the speed of a large matrix product."""

from collections.abc import Sequence
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from harness import Journal, Row
from human_parts import pusht
from robot_cl.learn.run import torch_settings
from robot_cl.parallel import core_count
from vla_parts.common import seconds_a_step, training

_SIDE = 1024


def run(seed: int, journal: Journal) -> Row:
    workspace, row = pusht.imported(seed, journal)["workspace"], {}
    square = torch.rand(_SIDE, _SIDE)
    for threads in (1, core_count(journal.workers)):
        with torch_settings(seed, threads), training(workspace, "flow", []) as (_, _, trainer):
            step_s = seconds_a_step(trainer.step, 20, 100)
            with FlopCounterMode(display=False) as counter:
                trainer.step(120)
            flops_per_s = 2 * _SIDE**3 / seconds_a_step(lambda _: square @ square, 5, 30)
        row[str(threads)] = {"step_s": step_s, "floor_s": counter.get_total_flops() / flops_per_s}
    return {"threads": row}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    found = {}
    for threads in rows[0]["threads"]:
        times = [row["threads"][threads] for row in rows]
        found[f"step_ms_{threads}"] = 1000 * median(each["step_s"] for each in times)
        found[f"step_vs_floor_{threads}"] = median(t["floor_s"] / t["step_s"] for t in times)
    return found
