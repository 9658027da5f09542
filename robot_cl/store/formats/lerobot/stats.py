"""The statistics that LeRobot normalises by."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Stats = dict[str, NDArray[Any]]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def stats_of(values: NDArray[Any], count: int) -> Stats:
    """Describes values along their first axis, which may be a sample of `count` rows."""
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=0)
    return {
        "min": values.min(axis=0),
        "max": values.max(axis=0),
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
        "count": np.array([count]),
        **dict(zip(_QUANTILES, quantiles, strict=True)),
    }


def combined(parts: Sequence[Mapping[str, NDArray[Any]]], sample: NDArray[Any]) -> Stats:
    """Combines episodes' statistics exactly, but for quantiles, which come from `sample`."""
    counts = [int(part["count"][0]) for part in parts]
    mean = np.average([part["mean"] for part in parts], axis=0, weights=counts)
    variances = [part["std"] ** 2 + (part["mean"] - mean) ** 2 for part in parts]
    return stats_of(sample, sum(counts)) | {
        "min": np.min([part["min"] for part in parts], axis=0),
        "max": np.max([part["max"] for part in parts], axis=0),
        "mean": mean,
        "std": np.sqrt(np.average(variances, axis=0, weights=counts)),
    }
