"""Smooth, penalised and wide models: each with its seeded data and its request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.data import Floats, correlated_scores, zipf_codes
from benchmarks.workloads import TARGET

# The problems have their stated sizes at this value of `--rows`, and scale with it.
FULL_ROWS = 1_000_000

SMOOTH_SIZE = 20
FOLDS = 5
FACTOR = "g"
ROWS_PER_LEVEL = 20
RIDGE_STRENGTH = 0.01
CLASSES = 5
BUMP_COUNT = 200

Columns = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    name: str
    title: str
    full_rows: int
    n_numbers: int
    # From correlated standard scores (inputs by rows) to the table's columns.
    draw: Callable[[np.random.Generator, Floats], Columns]
    fields: Callable[[list[str]], dict[str, Any]]

    @property
    def numbers(self) -> list[str]:
        return [f"x{j}" for j in range(self.n_numbers)]

    def generate(self, rows: int) -> pl.DataFrame:
        rng = np.random.default_rng(0)
        return pl.DataFrame(self.draw(rng, correlated_scores(rng, self.n_numbers, self.full_rows * rows // FULL_ROWS)))

    def request(self) -> dict[str, Any]:
        """The body of `POST /fit`, without its data."""
        return {"target": TARGET, **self.fields(self.numbers)}


def _named(inputs: Floats) -> Columns:
    return {f"x{j}": values for j, values in enumerate(inputs)}


def _curved_counts(rng: np.random.Generator, scores: Floats) -> Columns:
    inputs = expit(1.7 * scores)
    eta = sum(0.3 * np.sin(2 * (j + 1) * x + j) for j, x in enumerate(inputs))
    return {**_named(inputs), TARGET: rng.poisson(np.exp(eta))}


def _few_causes(rng: np.random.Generator, scores: Floats) -> Columns:
    slopes = rng.normal(0, 0.3, len(scores)) * (np.arange(len(scores)) % 10 == 0)
    return {**_named(scores), TARGET: rng.binomial(1, expit(slopes @ scores - 0.5))}


def _many_levels(rng: np.random.Generator, scores: Floats) -> Columns:
    rows = scores.shape[1]
    count = rows // ROWS_PER_LEVEL
    codes = rng.permutation(np.concatenate([np.arange(count), zipf_codes(rng, count, rows - count)]))
    eta = rng.normal(0, 0.3, len(scores)) @ scores + rng.normal(0, 0.5, count)[codes] - 0.5
    levels = pl.Series([f"L{level:07}" for level in range(count)]).gather(codes)
    return {**_named(scores), FACTOR: levels, TARGET: rng.binomial(1, expit(eta))}


def _classes(rng: np.random.Generator, scores: Floats) -> Columns:
    utilities = rng.normal(0, 0.2, (CLASSES, len(scores))) @ scores + rng.gumbel(size=(CLASSES, scores.shape[1]))
    return {**_named(scores), TARGET: utilities.argmax(axis=0)}


def _surface(rng: np.random.Generator, scores: Floats) -> Columns:
    a, b = inputs = expit(1.7 * scores)
    return {**_named(inputs), TARGET: rng.normal(np.sin(7 * a) * np.cos(5 * b), 0.3)}


def _smooths(numbers: list[str]) -> dict[str, Any]:
    basis = [{"type": "smooth", "inputs": [name], "size": SMOOTH_SIZE} for name in numbers]
    return {"family": "poisson", "basis": basis}


def _lasso(numbers: list[str]) -> dict[str, Any]:
    penalty = {"type": "lasso", "strength": "cv", "cross_validation": {"folds": FOLDS}}
    return {"family": "binomial", "basis": [{"type": "linear", "inputs": numbers}], "penalty": penalty}


def _ridge(numbers: list[str]) -> dict[str, Any]:
    basis = [{"type": "linear", "inputs": numbers}, {"type": "categorical", "inputs": [FACTOR]}]
    return {"family": "binomial", "basis": basis, "penalty": {"type": "ridge", "strength": RIDGE_STRENGTH}}


def _multinomial(numbers: list[str]) -> dict[str, Any]:
    return {"family": "multinomial", "basis": [{"type": "linear", "inputs": numbers}]}


def _bumps(numbers: list[str]) -> dict[str, Any]:
    return {"basis": [{"type": "gaussian", "inputs": numbers, "count": BUMP_COUNT}]}


SMOOTHS = Problem("smooths", f"Poisson, 6 smooths of size {SMOOTH_SIZE}", 1_000_000, 6, _curved_counts, _smooths)
LASSO = Problem("lasso", f"Logistic lasso, 200 correlated columns, {FOLDS} folds", 50_000, 200, _few_causes, _lasso)
RIDGE = Problem("ridge", "Ridge logistic, 5 numbers and a wide factor", 1_000_000, 5, _many_levels, _ridge)
MULTINOMIAL = Problem("multinomial", f"Multinomial, 30 columns, {CLASSES} classes", 200_000, 30, _classes, _multinomial)
BUMPS = Problem("bumps", f"Least squares, {BUMP_COUNT} Gaussian bumps in two inputs", 200_000, 2, _surface, _bumps)

PROBLEMS = (SMOOTHS, LASSO, RIDGE, MULTINOMIAL, BUMPS)
