"""Seeded problems for the families with several linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks import deviance
from benchmarks.workloads import TARGET

Generator = np.random.Generator


@dataclass(frozen=True)
class JointProblem:
    """`draw` makes the target from two linear predictors. `peers` are named as in the peers' scripts."""

    name: str
    title: str
    share: float  # of the rows of the large workloads
    n_inputs: int
    fields: dict[str, Any]
    draw: Callable[[Generator, np.ndarray, np.ndarray], np.ndarray]
    peers: tuple[str, ...]
    target: float = 10
    tolerance: float = deviance.TOLERANCE

    def generate(self, rows: int, seed: int = 0) -> pl.DataFrame:
        """Correlated inputs on mixed scales, all of which matter in both predictors."""
        rng, n_rows = np.random.default_rng([seed, self.n_inputs]), round(rows * self.share)
        inputs = rng.normal(size=(self.n_inputs, n_rows)) + 0.5 * rng.normal(size=n_rows)
        first, second = rng.uniform(-1, 1, (2, self.n_inputs)) @ inputs / np.sqrt(self.n_inputs)
        scales = 10 ** rng.uniform(-1, 1, self.n_inputs)
        columns = {f"x{index}": own * scale for index, (own, scale) in enumerate(zip(inputs, scales, strict=True))}
        return pl.DataFrame({TARGET: self.draw(rng, first, second).astype(np.float64), **columns})

    def request(self) -> dict[str, Any]:
        return {"formula": f"{TARGET} ~ .", **self.fields}


def _inflated(rng: Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return rng.negative_binomial(2, 2 / (2 + np.exp(1 + first))) * (rng.random(len(first)) > expit(second - 1))


JOINT_PROBLEMS = (
    JointProblem(
        "ordinal",
        "Ordinal, 20 columns, 5 classes",
        0.4,
        20,
        {"family": "ordinal"},
        lambda rng, first, _: np.digitize(2 * first + rng.logistic(size=len(first)), [-2, -0.5, 0.5, 2]),
        ("ordinal", "statsmodels OrderedModel"),
    ),
    JointProblem(
        "inflated",
        "Inflated negative binomial, 10 columns in each part",
        0.2,
        10,
        {"family": "negative_binomial", "zero_model": {"type": "inflated", "formula": "~ ."}},
        _inflated,
        ("pscl", "glmmTMB", "statsmodels ZeroInflatedNegativeBinomialP"),
    ),
    JointProblem(
        "beta",
        "Beta, 10 columns",
        0.2,
        10,
        {"family": "beta"},
        lambda rng, first, _: rng.beta(20 * expit(first), 20 * expit(-first)),
        ("betareg", "statsmodels BetaModel"),
    ),
    JointProblem(
        "spread",
        "Gaussian with modelled spread, 10 columns in each part",
        0.4,
        10,
        {"dispersion_model": {"formula": "~ ."}},
        lambda rng, first, second: rng.normal(first, np.exp(second / 2)),
        ("mgcv",),
    ),
    JointProblem(
        "quantile",
        "Quantile 0.9, exact, 15 columns",
        1.0,
        15,
        {"family": "quantile", "quantile": 0.9},
        lambda rng, first, second: first + (1 + expit(second)) * rng.standard_t(5, len(first)),
        ("quantreg", "statsmodels QuantReg"),
        target=3,
    ),
)
