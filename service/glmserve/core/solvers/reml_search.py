"""Minimising the REML criterion over the log smoothnesses.

As a smoothness λ grows, its term vanishes and the criterion levels off like a + b/λ. On that plateau the gradient in
log λ is tiny whatever the sign of b, so a small gradient alone does not mark a minimum.
"""

from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.reml_criterion import Criterion, Evaluation

_MOST_STEPS, _MOST_HALVINGS = 200, 12
_LONGEST_STEP = 3.0
# The search ends once every slope is below the first. A smoothness whose slope is below the second is left alone.
_SETTLED_SLOPE, _IDLE_SLOPE = 3e-5, 1e-5
# Below this, rounding decides the sign of a slope.
_ROUNDING_SLOPE = 1e-10
_LEAST_CURVATURE = 1e-7
_SCAN_SPACING = 0.25
# Another valley is worth moving to if it is deeper by this much.
_LEAST_GAIN = 1e-3
# The eigenvalues for a scan of more coefficients would cost more than the rest of the search.
_MOST_SCANNED_COEFFICIENTS = 200


class Bounds(NamedTuple):
    low: Floats
    high: Floats


def descend(criterion: Criterion, point: Evaluation, bounds: Bounds) -> Evaluation:
    """Follows Newton's method to the bottom of the valley that `point` is in."""
    for _ in range(_MOST_STEPS):
        step = _step(point, bounds)
        if step is None or (lower := _line_search(criterion, point, step, bounds)) is None:
            break
        point = lower
    return point


def deeper_valley(criterion: Criterion, point: Evaluation, bounds: Bounds) -> Evaluation | None:
    """Scans the whole range of each smoothness in turn, since a curve can have one optimum straight and one bent."""
    best = point
    for which in np.flatnonzero(np.count_nonzero(criterion.table, axis=1) <= _MOST_SCANNED_COEFFICIENTS).tolist():
        grid = np.arange(bounds.low[which], bounds.high[which], _SCAN_SPACING)
        changes = criterion.changes_along(best, which, grid)
        if changes.min() < -_LEAST_GAIN:
            logs = best.logs.copy()
            # The first point that is as good as any keeps clear of the far plateau, where slopes are rounding.
            logs[which] = grid[np.argmax(changes < changes.min() + _IDLE_SLOPE)]
            if (trial := criterion.at(logs)) is not None and trial.value < best.value - _LEAST_GAIN:
                best = trial
    return None if best is point else descend(criterion, best, bounds)


def _step(point: Evaluation, bounds: Bounds) -> Floats | None:
    """The result is None at a minimum."""
    is_free = np.where(point.gradient < 0, point.logs < bounds.high, point.logs > bounds.low)
    slopes = np.where(is_free, np.abs(point.gradient), 0)
    sliding = is_free & _falls_away_from_plateau(point)
    if slopes.max() <= _SETTLED_SLOPE and not sliding.any():
        return None
    step = np.where(sliding, -_LONGEST_STEP, 0.0)
    if (moving := (slopes > _IDLE_SLOPE) & ~sliding).any():
        step[moving] = _newton_step(point.gradient[moving], point.hessian[np.ix_(moving, moving)])
    return step


def _falls_away_from_plateau(point: Evaluation) -> Bools:
    """Where b < 0 in a + b/λ, the slope in log λ is positive, and the curvature is its negative."""
    slopes = point.gradient
    return (slopes > _ROUNDING_SLOPE) & (slopes <= _SETTLED_SLOPE) & (point.hessian.diagonal() < -slopes / 2)


def _newton_step(gradient: Floats, hessian: Floats) -> Floats:
    """Each curvature is taken as positive, so that the step goes downhill."""
    curvatures, directions = np.linalg.eigh(hessian)
    step = -directions @ (gradient @ directions / np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
    return np.asarray(step * min(1, _LONGEST_STEP / np.abs(step).max()))


def _line_search(criterion: Criterion, point: Evaluation, step: Floats, bounds: Bounds) -> Evaluation | None:
    def trial_at(length: float) -> Evaluation | None:
        return criterion.at(np.clip(point.logs + length * step, *bounds))

    return damped(trial_at, lambda trial, _: trial is not None and trial.value < point.value, 1.0, _MOST_HALVINGS)[0]
