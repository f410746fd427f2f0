"""Intervals from the profile likelihood, as R's `confint` gives them."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.errors import RefusalError
from glmserve.core.inference.fit import Fit
from glmserve.core.solvers.held import holding
from glmserve.core.solvers.iteration import CompleteSeparationError, iterate
from glmserve.core.solvers.objective import NoMaximumError, Objective
from glmserve.core.solvers.solution import Solution
from glmserve.core.solvers.starts import Start

_MOST_STEPS, _CLOSE = 30, 1e-5
MOST_WEIGHTS = 300


def profile_ends(
    objective: Objective, solution: Solution, reporting: sparse.csr_array, fit: Fit, level: float
) -> Floats:
    """The lower and the upper ends, where the deviance has risen by φz². NaN where it never does."""
    if len(solution.coefficients) > MOST_WEIGHTS:
        raise RefusalError("too_large", f"A profile `interval` is for up to {MOST_WEIGHTS} weights. Use 'wald'.")
    goal, ends = float(special.ndtri((1 + level) / 2)), np.full((2, reporting.shape[0]), np.nan)
    root, deviance = fit.covariance_root, solution.deviance

    def end(row: sparse.csr_array, sign: int) -> float:
        """The signed root of the rise is nearly linear in the weight, so secants find it in a few steps."""
        center, error = float((row @ solution.coefficients)[0]), float(np.linalg.norm(along := (row @ root)[0]))
        if not error > 0:
            return np.nan
        path, before, distance = root @ along / error * sign, (0.0, 0.0), goal
        for _ in range(_MOST_STEPS):
            start = solution.coefficients + path * distance
            start = start if objective.at(start).loss < np.inf else solution.coefficients
            try:
                held = holding(objective, row, np.array([value := center + sign * distance * error]))
                found = iterate(held, None, start=Start(start))[1]
            except (RefusalError, CompleteSeparationError, NoMaximumError):
                return np.nan
            rise = np.sqrt(max(found.deviance - deviance, 0) / fit.scale)
            if abs(rise - goal) < _CLOSE:
                return value
            step = (
                (goal - rise)
                * (distance - before[0])
                / max(abs(rise - before[1]), 1e-12)
                * np.sign(distance - before[0])
            )
            before, distance = (distance, rise), float(np.clip(distance + step, distance / 2, distance * 3))
        return np.nan

    objective = replace(
        (solution.separation and objective.without(solution.separation)) or objective, family=solution.family
    )
    for place in progress.steps(np.flatnonzero(np.isfinite(fit.estimates)).tolist()):
        ends[:, place] = end(reporting[[place]], -1), end(reporting[[place]], 1)
    return ends
