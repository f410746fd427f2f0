"""Seeded data for a workload: correlated numbers on mixed scales, and factors with skewed level frequencies."""

import io

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.workloads import TARGET, THETA, TWEEDIE_POWER, Family, Workload

Floats = NDArray[np.float64]

NEIGHBOUR_CORRELATION = 0.6


def generate(workload: Workload, rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    scores = correlated_scores(rng, workload.n_numbers, rows)
    scales = rng.permutation(np.logspace(*((0, 0) if workload.basis == "fourier" else (-2, 3)), workload.n_numbers))
    centres = rng.uniform(0, 3, workload.n_numbers)
    columns = dict(zip(workload.numbers, (scores + centres[:, None]) * scales[:, None], strict=True))

    slopes = rng.normal(0, 0.5 / np.sqrt(workload.n_numbers), workload.n_numbers)
    eta = slopes @ (np.sin(2 * scores) if workload.curved else scores) - 0.5
    for name, count in zip(workload.factors, workload.levels, strict=True):
        codes = zipf_codes(rng, count, rows)
        columns[name] = pl.Series([f"L{level:03}" for level in range(count)]).gather(codes)
        eta += rng.normal(0, 0.2, count)[codes]
    frame = pl.DataFrame(columns | {name: _draw_target(rng, workload.family, eta) for name in workload.targets})
    return frame.sort(workload.factors[:1] or TARGET) if workload.is_sorted else frame


def to_arrow(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc(buffer, compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def correlated_scores(rng: np.random.Generator, count: int, rows: int) -> Floats:
    scores = rng.standard_normal((count, rows))
    for j in range(1, count):
        scores[j] = NEIGHBOUR_CORRELATION * scores[j - 1] + np.sqrt(1 - NEIGHBOUR_CORRELATION**2) * scores[j]
    return scores


def zipf_codes(rng: np.random.Generator, count: int, rows: int) -> NDArray[np.int64]:
    shares = 1 / np.arange(1, count + 1)
    return rng.choice(count, rows, p=shares / shares.sum())


def _draw_target(rng: np.random.Generator, family: Family, eta: Floats) -> Floats | NDArray[np.int64]:
    match family:
        case "gaussian":
            return rng.normal(eta)
        case "binomial":
            return rng.binomial(1, expit(eta))
        case "poisson":
            return rng.poisson(np.exp(eta))
        case "gamma":
            return rng.gamma(2, np.exp(eta) / 2)
        case "inverse_gaussian":
            return rng.wald(np.exp(eta), 3)
        case "negative_binomial":
            return rng.negative_binomial(THETA, THETA / (THETA + np.exp(eta)))
        case "tweedie":
            # A Poisson number of gamma amounts, with dispersion 1.
            mean, p = np.exp(eta), TWEEDIE_POWER
            events = rng.poisson(mean ** (2 - p) / (2 - p))
            return rng.gamma(events * (2 - p) / (p - 1), (p - 1) * mean ** (p - 1))
