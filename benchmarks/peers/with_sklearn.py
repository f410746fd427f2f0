"""scikit-learn, which gives no standard errors. Its dense solvers are several times faster on C-ordered rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, TweedieRegressor

from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import TWEEDIE_POWER, Family, Workload

Design = Callable[[Workload, pl.DataFrame], Callable[[], Any]]


def least_squares() -> Ridge:
    """Ten times faster than `LinearRegression` on tall data."""
    return Ridge(alpha=0, solver="cholesky")


def _estimator(family: Family, solver: str, tolerance: float) -> BaseEstimator:
    match family:
        case "gaussian":
            return least_squares()
        case "binomial":
            return LogisticRegression(C=np.inf, solver=solver, tol=tolerance)
        case "poisson":
            return PoissonRegressor(alpha=0, solver=solver, tol=tolerance)
        case "tweedie":
            return TweedieRegressor(power=TWEEDIE_POWER, alpha=0, solver=solver, tol=tolerance)


def _single(workload: Workload, frame: pl.DataFrame) -> Callable[[], Any]:
    design = matrices.dense(workload, frame, "C")
    if workload.family == "gaussian":
        return lambda: design().astype(np.float32)
    # In float32, Newton's method does not converge on mixed scales.
    return lambda: matrices.standardized(design().astype(np.float32))


def _prepare(solver: str, make_design: Design, workload: Workload, frame: pl.DataFrame) -> Fit:
    design, y = make_design(workload, frame), matrices.target(frame)

    def fit(tolerance: float) -> Means:
        x = design()
        model = _estimator(workload.family, solver, tolerance).fit(x, y)
        return lambda: model.predict_proba(x)[:, 1] if workload.family == "binomial" else model.predict(x)

    return fit


def _peer(settings: str, solver: str, design: Design, suits: Callable[[Workload], bool]) -> Peer:
    return Peer("scikit-learn", settings, partial(_prepare, solver, design), standard_errors=False, suits=suits)


PEERS = (
    _peer("Cholesky", "newton-cholesky", partial(matrices.dense, order="C"), lambda load: not load.factors),
    _peer("Cholesky, float32", "newton-cholesky", _single, Workload.is_plain),
    _peer("L-BFGS, scaled sparse columns", "lbfgs", matrices.scaled_sparse, lambda load: bool(load.factors)),
)
