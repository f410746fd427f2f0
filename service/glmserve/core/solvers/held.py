"""Holding combinations of the coefficients at values, or to one side of them.

A held combination is a very stiff quadratic penalty. The solvers then need no change, and the errors and degrees of
freedom that they give are those of the smaller model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats
from glmserve.core.errors import RefusalError
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.solution import Solution
from glmserve.core.solvers.starts import Start

# The penalty is this many times the data's own curvature, so it gives way by as small a share.
_STIFFNESS = 1e10
# A bound is broken by more than the first share of a large change, and cannot be kept at all beyond the second.
_BROKEN, _IMPOSSIBLE = 1e-9, 1e-5
# Changing all the bounds at once is quick, and changing one at a time cannot go round in circles.
_QUICK_TURNS, _MOST_TURNS = 8, 500

Fitter = Callable[[Objective, Start | None], tuple[Objective, Solution]]


class Bounds(NamedTuple):
    """rows·coefficients ≥ values, or where `is_equality`, = values. The rows are in conditioned coefficients."""

    rows: sparse.csr_array
    values: Floats
    is_equality: Bools


def _sizes(objective: Objective, rows: sparse.csr_array) -> Floats:
    """A large change in each combination."""
    return np.asarray(np.sqrt(rows.power(2) @ np.broadcast_to(np.square(objective.units), rows.shape[1])) + 1e-300)


def holding(objective: Objective, rows: sparse.csr_array, values: Floats) -> Objective:
    if not len(values):
        return objective
    spreads = np.broadcast_to(1 / (objective.total_weight * objective.typical_information), rows.shape[1])
    stiffness = np.sqrt(_STIFFNESS / (rows.power(2) @ spreads))
    held = Penalty(sparse.csr_array(rows * stiffness[:, None]), values * stiffness)
    return replace(objective, penalty=held if objective.penalty is None else objective.penalty + held)


def within(objective: Objective, bounds: Bounds, fitted: Fitter) -> tuple[Objective, Solution, Bools]:
    """The best fit that keeps the bounds, and those of them that bind."""
    (rows, values, is_equality), sizes = bounds, _sizes(objective, bounds.rows)
    is_held, start = is_equality.copy(), None
    for turn in range(_MOST_TURNS):
        with progress.stage(0.9, 0.9):
            last, solution = fitted(holding(objective, rows[is_held], values[is_held]), start)
        gaps = (rows @ solution.coefficients - values) / sizes
        if solution.separation is not None:  # a weight that runs off breaks any bound in its way
            speeds = rows @ solution.separation.directions[:, 0] / sizes
            gaps = np.where(~is_held & (np.abs(speeds) > 1), np.copysign(1e6, speeds), gaps)
        is_wrong = np.where(is_held, ~is_equality & (gaps > 0), gaps < -_BROKEN)
        if not is_wrong.any():
            break
        is_held ^= is_wrong if turn < _QUICK_TURNS else np.arange(len(gaps)) == is_wrong.argmax()
        start = None if solution.separation else Start(solution.coefficients)
    if is_wrong.any() or np.abs(gaps[is_held]).max(initial=0) > _IMPOSSIBLE:
        raise RefusalError(
            "invalid_request", "No weights keep all the `constraints`. Some of them contradict each other."
        )
    return last, solution, is_held
