"""An upper bound on any scheduler's utility, from a solver that knows every duration."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.sparse

from scheduler_parts.workload import MODELS, Drawn

_GRID_S = 0.005


def bound(drawn: Sequence[Drawn]) -> float:
    """Solves the linear relaxation of choosing each job's start on the edge.

    Every time is rounded down to a grid, which keeps any real schedule feasible. The edge is one
    unit of flow through time, along idle steps or jobs. A job that is not on the edge takes the
    cloud if that pays and would be on time.
    """
    zero = min(each.job.arrival for each in drawn)

    def slot(seconds: float) -> int:
        return math.floor(seconds / _GRID_S + 1e-9)

    last = max(slot(each.job.deadline - zero) for each in drawn)
    arcs = [(k, k + 1, 0.0, -1) for k in range(last)]
    without_edge = 0.0
    for number, (job, edge_s, cloud_s) in enumerate(drawn):
        model, length = MODELS[job.model], slot(edge_s)
        in_cloud = max(model.benefit - model.cloud_cost, 0) * (
            job.arrival + cloud_s <= job.deadline
        )
        without_edge += in_cloud
        starts = range(slot(job.arrival - zero), slot(job.deadline - zero) - length + 1)
        gain = model.benefit - model.edge_cost - in_cloud
        arcs += [(start, start + length, gain, number) for start in starts]

    tails, heads, gains, jobs = map(np.array, zip(*arcs, strict=True))
    columns, ones = np.arange(len(arcs)), np.ones(len(arcs))
    shape = last + 1, len(arcs)
    leaving, entering = (
        scipy.sparse.csr_array((ones, (k, columns)), shape) for k in (tails, heads)
    )
    once = scipy.sparse.csr_array((ones, (jobs + 1, columns)))[1:]
    supply = np.zeros(last + 1)
    supply[[0, -1]] = 1, -1
    solved = scipy.optimize.linprog(
        -gains, once, np.ones(once.shape[0]), leaving - entering, supply, method="highs-ipm"
    )
    assert solved.success, solved.message
    return without_edge - solved.fun
