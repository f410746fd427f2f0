"""Python libraries on smooth, penalised and wide problems. A table's layout is free; scaling and bases are timed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tabmat
from glum import GeneralizedLinearRegressor
from joblib import cpu_count
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks import deviance, problems
from benchmarks.data import Floats
from benchmarks.peers import matrices, trial, with_sklearn
from benchmarks.peers.rival import Goal, Rival
from benchmarks.peers.trial import Outcome
from benchmarks.problems import FACTOR, RIDGE_STRENGTH
from benchmarks.workloads import TARGET

# Only the first is timed. It takes a tolerance, and the second measures what it returns.
Prepared = tuple[Callable[[Any], Any], Callable[[Any], Outcome]]
Prepare = Callable[[pl.DataFrame, Goal], Prepared]

TOLERANCES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8)
BLOCK_ROWS = 1024


def _numbers(frame: pl.DataFrame) -> Floats:
    return np.require(frame.drop(TARGET, FACTOR, strict=False).to_numpy(), np.float64, ["C", "W"])


def _mgcv_rust(frame: pl.DataFrame, goal: Goal) -> Prepared:
    """Its `discrete` option and its full REML were both slower."""
    from mgcv_rust import Gam

    x, y = _numbers(frame), matrices.target(frame)
    return (
        lambda _: Gam(family="poisson", k_default=problems.SMOOTH_SIZE, method="fREML").fit(x, y),
        lambda model: Outcome(deviance=deviance.of_means("poisson", y, model.predict(x)), detail=1 + model.edf_.sum()),
    )


def _indicator_spreads(codes: np.ndarray) -> Floats:
    shares = np.bincount(codes) / len(codes)
    return np.sqrt(shares * (1 - shares))


def _ridge_outcome(y: Floats, eta: Floats, scaled_weights: Floats) -> Outcome:
    eta, weights = eta.astype(float), scaled_weights.astype(float).ravel()
    return Outcome(deviance=2 * (np.logaddexp(0, eta) - y * eta).sum() + len(y) * RIDGE_STRENGTH * weights @ weights)


def _sklearn_ridge(solver: str, dtype: type, frame: pl.DataFrame, goal: Goal) -> Prepared:
    numbers, codes, y = _numbers(frame), matrices.codes(frame[FACTOR]), matrices.target(frame)
    indicators = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))[:, 1:]
    unscaled = sparse.hstack([sparse.csr_array(numbers), indicators], format="csr", dtype=dtype)
    indices, pointers = unscaled.indices.astype(np.int32), unscaled.indptr.astype(np.int32)

    def fit(tolerance: float) -> Any:
        variances = np.einsum("ij,ij->j", numbers, numbers) / len(y) - (np.ones(len(y)) @ numbers / len(y)) ** 2
        spreads = np.concatenate([np.sqrt(variances), _indicator_spreads(codes)[1:]])
        values = (1 / spreads).astype(dtype)[indices]
        values *= unscaled.data
        x = sparse.csr_array((values, indices, pointers), shape=unscaled.shape)
        return x, LogisticRegression(C=1 / (len(y) * RIDGE_STRENGTH), solver=solver, tol=tolerance).fit(x, y)

    return fit, lambda fitted: _ridge_outcome(y, fitted[1].decision_function(fitted[0]), fitted[1].coef_)


def _glum_ridge(frame: pl.DataFrame, goal: Goal) -> Prepared:
    """Its IRLS solvers need the dense Hessian, which takes 20 GB for 50,000 levels."""
    numbers, codes, y = np.asfortranarray(_numbers(frame)), matrices.codes(frame[FACTOR]), matrices.target(frame)
    x = tabmat.SplitMatrix([tabmat.DenseMatrix(numbers), tabmat.CategoricalMatrix(codes, drop_first=True)])
    spreads = np.concatenate([numbers.std(axis=0), _indicator_spreads(codes)[1:]])

    def fit(tolerance: float) -> GeneralizedLinearRegressor:
        return GeneralizedLinearRegressor(
            family="binomial",
            alpha=RIDGE_STRENGTH,
            l1_ratio=0,
            P2=sparse.identity(x.shape[1], format="csc"),
            scale_predictors=True,
            solver="lbfgs",
            gradient_tol=tolerance,
            check_input=False,
        ).fit(x, y)

    return fit, lambda model: _ridge_outcome(y, model.intercept_ + x.matvec(model.coef_), model.coef_ * spreads)


def _sklearn_multinomial(solver: str, dtype: type, frame: pl.DataFrame, goal: Goal) -> Prepared:
    x, y = _numbers(frame), frame[TARGET].to_numpy()

    def measure(model: LogisticRegression) -> Outcome:
        return Outcome(deviance=2 * log_loss(y, model.predict_proba(x), normalize=False))

    def fit(tolerance: float) -> LogisticRegression:
        return LogisticRegression(C=np.inf, solver=solver, tol=tolerance).fit(x.astype(dtype, copy=False), y)

    return fit, measure


def _bumps(points: Floats, centers: Floats, dtype: type) -> Floats:
    """exp(-‖x-μ‖²/2) by blocks on threads, several times faster than `rbf_kernel`."""
    left = np.column_stack([points, -(points**2).sum(axis=1) / 2, np.ones(len(points))]).astype(dtype)
    right = np.vstack([centers.T, np.ones(len(centers)), -(centers**2).sum(axis=1) / 2]).astype(dtype)
    result = np.empty((len(points), len(centers)), dtype)
    # Products of smaller values would be subnormal, which is slow.
    floor = np.log(np.finfo(dtype).tiny) / 3

    def fill(start: int) -> None:
        block = np.matmul(left[start : start + BLOCK_ROWS], right, out=result[start : start + BLOCK_ROWS])
        np.exp(np.maximum(block, floor, out=block), out=block)

    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(fill, range(0, len(points), BLOCK_ROWS)))
    return result


def _sklearn_bumps(dtype: type, frame: pl.DataFrame, goal: Goal) -> Prepared:
    """It is given the centres and the width, which the service has to find."""
    x, y = _numbers(frame), matrices.target(frame)
    centers, widths = np.array(goal.chosen["centers"]), goal.chosen["width"] * np.array(goal.chosen["scales"])
    middle = centers.mean(axis=0)

    def design(dtype: type) -> Floats:
        return _bumps((x - middle) / widths, (centers - middle) / widths, dtype)

    return (
        lambda _: with_sklearn.least_squares().set_params(copy_X=False).fit(design(dtype), y),
        lambda model: Outcome(deviance=deviance.of_means("gaussian", y, model.predict(design(np.float64)))),
    )


def _attempts(prepare: Prepare, tolerances: tuple[float | None, ...], file: Path, goal: Goal) -> Iterator[Outcome]:
    fit, measure = prepare(pl.read_ipc(file), goal)
    return trial.tighten(fit, tolerances, measure, goal.deviance)


def _rival(library: str, settings: str, prepare: Prepare, tolerances: tuple[float | None, ...] = TOLERANCES) -> Rival:
    return Rival(library, settings, partial(trial.isolated, _attempts, prepare, tolerances))


SMOOTHS = (
    _rival("mgcv-rust", "fREML, cr bases", _mgcv_rust, (None,))
    if find_spec("mgcv_rust")
    else Rival("mgcv-rust", "", lambda *_: Outcome(fault="not installed")),
)
RIDGE = (
    _rival("scikit-learn", "L-BFGS, float32", partial(_sklearn_ridge, "lbfgs", np.float32)),
    _rival("scikit-learn", "Newton-CG, float32", partial(_sklearn_ridge, "newton-cg", np.float32)),
    _rival("glum", "L-BFGS", _glum_ridge),
)
MULTINOMIAL = (
    _rival("scikit-learn", "L-BFGS", partial(_sklearn_multinomial, "lbfgs", np.float64)),
    _rival("scikit-learn", "L-BFGS, float32", partial(_sklearn_multinomial, "lbfgs", np.float32)),
    _rival("scikit-learn", "Newton-CG, float32", partial(_sklearn_multinomial, "newton-cg", np.float32)),
    _rival(
        "scikit-learn",
        "Newton, float32",
        partial(_sklearn_multinomial, "newton-cholesky", np.float32),
        (1e-2, *TOLERANCES),
    ),
)
BUMPS = (
    _rival("scikit-learn", "Cholesky", partial(_sklearn_bumps, np.float64), (None,)),
    _rival("scikit-learn", "Cholesky, float32", partial(_sklearn_bumps, np.float32), (None,)),
)
