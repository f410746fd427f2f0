"""dask-glm, on a design that is already built, scaled and held by the workers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
import polars as pl
from dask_glm import algorithms, families
from distributed import Client, wait

from benchmarks import deviance
from benchmarks.data import Floats
from benchmarks.peers import matrices, trial
from benchmarks.peers.trial import Outcome
from benchmarks.workloads import TARGET, Workload

CHUNK_ROWS = 250_000


def _chunk(file: Path, workload: Workload, first: int) -> Floats:
    part = pl.scan_ipc(file).slice(first, CHUNK_ROWS).collect()
    return np.column_stack([matrices.dense(workload, part, "C", intercept=True)(), part[TARGET]])


def fastest(address: str, file: Path, workload: Workload, reached: float) -> Outcome:
    """Of Newton's method and L-BFGS. The factors' levels are common enough for every chunk to have them all."""
    with Client(address) as client:
        n_rows, width = pl.scan_ipc(file).select(pl.len()).collect().item(), _chunk(file, workload, 0).shape[1]
        chunks = [
            dask.array.from_delayed(
                dask.delayed(_chunk)(file, workload, first), (min(CHUNK_ROWS, n_rows - first), width), float
            )
            for first in range(0, n_rows, CHUNK_ROWS)
        ]
        whole = dask.array.concatenate(chunks)
        x, y = whole[:, :-1], whole[:, -1]
        center, spread = dask.compute(x.mean(axis=0), x.std(axis=0))
        x, y = client.persist([(x - center * (spread > 0)) / np.where(spread > 0, spread, 1), y])
        wait([x, y])

        def measure(weights: Floats) -> Outcome:
            return Outcome(deviance=deviance.of_means(workload.family, y.compute(), np.exp((x @ weights).compute())))

        def attempts(solver: str, tolerances: tuple[float, ...]) -> Iterator[Outcome]:
            fit = partial(getattr(algorithms, solver), x, y, family=families.Poisson, normalize=False, regularizer=None)
            return trial.tighten(
                lambda tolerance: fit(tol=tolerance), tolerances, measure, reached * (1 + deviance.TOLERANCE)
            )

        outcomes = [list(attempts(*way))[-1] for way in (("newton", (0.3, 0.03, 1e-3)), ("lbfgs", (1e3, 1e2, 10)))]
    return min(
        (outcome for outcome in outcomes if outcome.fault is None),
        key=lambda outcome: outcome.seconds,
        default=Outcome(),
    )
