"""Starting weights that give a valid mean in every row, for any link."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from glmserve.core.arrays import Floats, Ints, mean, total
from glmserve.core.families.base import TINY
from glmserve.core.solvers.factorisation import Factor, cholesky
from glmserve.core.solvers.newton import minimise
from glmserve.core.solvers.objective import Objective, Ridge
from glmserve.core.solvers.rank import Factoriser

_SAMPLE_SHARE, _LEAST_SAMPLE, _RUN = 16, 4096, 16


class Start(NamedTuple):
    weights: Floats
    factor: Factor | None = None


def level_start(objective: Objective) -> float:
    """A value for the intercept alone: the best one, where that has a closed form."""
    family, response = objective.family, objective.response
    if response.offset is None:
        return objective.typical_eta
    if family.link.name == "log" and family.means[1] > 1:
        # Exact for a variance that is a power of the mean.
        shift = float(response.offset.max())
        exposure = family.link.safely(response.offset - shift + objective.typical_eta)
        ratio = exposure.value / np.maximum(family.variance(exposure), TINY)
        scale = total(response.y * ratio, response.weight) / total(exposure.value * ratio, response.weight)
        if 0 < scale < np.inf:
            return float(np.log(scale)) - shift + objective.typical_eta
    low, high = objective.eta_range
    lowest, highest = low - response.offset.min(), high - response.offset.max()
    level = objective.typical_eta - mean(response.offset, response.weight)
    margin = min(abs(objective.typical_eta), highest - lowest) / 2
    return level if lowest < level < highest else float(np.clip(level, lowest + margin, highest - margin))


def find_start(objective: Objective, constant: Floats | None) -> Start | None:
    design = objective.design
    level = np.zeros(design.layout.n_functions) if constant is None else constant * level_start(objective)
    n_sampled = max(design.n_rows // _SAMPLE_SHARE, _LEAST_SAMPLE, 30 * design.layout.n_functions)
    bounded = objective.is_bounded
    if design.n_rows >= 4 * n_sampled and (start := _from_sample(objective, constant, level, n_sampled)):
        if not bounded or objective.at(start.weights).loss < np.inf:
            return start
        candidates = [level + share * (start.weights - level) for share in (0.9, 0.5, 0)]
    elif objective.is_canonical and constant is not None and not bounded:
        return Start(level)
    else:
        candidates = [level, *_from_targets(objective)]
    losses = [objective.at(weights).loss for weights in candidates]
    if min(losses) < np.inf:
        return Start(candidates[int(np.argmin(losses))])
    return _most_central(objective) if bounded else None


def spread_rows(n_rows: int, n_sampled: int) -> Ints:
    """Short runs from all over the file, which may be sorted or periodic. A run shares its cache lines."""
    n_runs = n_sampled // _RUN
    gap = n_rows // n_runs
    firsts = np.arange(n_runs) * n_rows // n_runs + np.random.default_rng(0).integers(0, gap - _RUN + 1, n_runs)
    return np.asarray((firsts[:, None] + np.arange(_RUN)).ravel())


def _from_sample(objective: Objective, constant: Floats | None, level: Floats, n_sampled: int) -> Start | None:
    """A rough fit to some of the rows. A mild ridge holds the levels that they lack or separate near the mean."""
    rows = spread_rows(objective.design.n_rows, n_sampled)
    sample = Objective(objective.design.take(rows), objective.response.take(rows), objective.family)
    start = find_start(sample, constant) if sample.response.total_weight > 0 else None
    if start is None:
        return None
    typical = objective.family.link.safely(np.array([objective.typical_eta]))
    per_row = sample.response.total_weight / len(rows) / objective.family.variance(typical)[0]
    if objective.family.link.is_unit_free:
        dispersion = per_row * mean((sample.response.y - objective.typical_mean) ** 2, sample.response.weight)
        strength = 0.5 * min(dispersion, 100 * per_row * typical.slope[0] ** 2)
    else:
        strength = per_row * typical.slope[0] ** 2
    sample = replace(sample, ridge=Ridge(float(strength), level))
    factoriser = Factoriser(sample.design, sample.response.present)
    tolerance = 0.1 * len(level) / len(rows)  # the sample's own error is ten times this
    outcome = minimise(sample, start.weights, factoriser, tolerance=tolerance, covariance=False)
    if not outcome.converged:
        return None
    point = sample.at(outcome.point.weights, "expected")
    scale = objective.response.total_weight / sample.response.total_weight
    factor = None if point.gram is None else cholesky(point.gram * scale, np.arange(len(level)))
    return Start(outcome.point.weights, factor)


def _from_targets(objective: Objective) -> list[Floats]:
    """The first step of IRLS: weighted least squares on the link of targets moved inside their range."""
    family, response, design = objective.family, objective.response, objective.design
    low, high = family.mean_range
    inside = (low < response.y) & (response.y < high) & (response.y != 0)
    eta = family.link.to_eta(np.where(inside, response.y, (response.y.clip(low, high) + objective.typical_mean) / 2))
    means = family.link.safely(eta)
    weight = family.working(means, family.residual(response.y, means)).information
    weight = weight if response.weight is None else weight * response.weight
    gram = design.gram(weight)
    live = np.flatnonzero(gram.diagonal() > 0)
    gram[live, live] *= 1 + 1e-10
    factor = cholesky(gram, live)
    aim = eta if response.offset is None else eta - response.offset
    return [] if factor is None else [factor.solve(design.sums(weight * aim)[:, 0])]


def _most_central(objective: Objective) -> Start | None:
    """The weights that keep η furthest inside its range, by linear programming. A last resort, for small designs."""
    design, (low, high) = objective.design, objective.eta_range
    if design.n_rows * design.layout.n_functions > 2_000_000:
        return None
    unit = abs(objective.typical_eta)
    offset = np.zeros(design.n_rows) if objective.response.offset is None else objective.response.offset
    rows = np.column_stack([design.dense().T, np.ones(design.n_rows)])
    flipped = rows * np.append(-np.ones(rows.shape[1] - 1), 1)
    sides = [side for side, end in (((flipped, offset - low), low), ((rows, high - offset), high)) if np.isfinite(end)]
    matrix, room = map(np.concatenate, zip(*sides, strict=True))
    bounds = [(None, None)] * (rows.shape[1] - 1) + [(None, 1)]
    best = linprog(-np.eye(rows.shape[1])[-1], matrix, room / unit, bounds=bounds).x
    return None if best is None or best[-1] <= 1e-9 else Start(best[:-1] * unit)
