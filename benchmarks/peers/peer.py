"""What a library must supply to be timed."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from benchmarks.data import Floats
from benchmarks.workloads import Workload

# Only a `Fit` is timed. It takes a tolerance; the means that it returns are computed afterwards, to check the deviance.
Means = Callable[[], Floats]
Fit = Callable[[float], Means]


@dataclass(frozen=True)
class Peer:
    library: str
    settings: str
    prepare: Callable[[Workload, pl.DataFrame], Fit]
    standard_errors: bool
    suits: Callable[[Workload], bool] = lambda _: True
    # Loosest first: the peer is timed at the first one that reaches the deviance.
    tolerances: tuple[float, ...] = (1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
