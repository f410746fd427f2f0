"""Starting coefficients that give a valid mean in every row, for any link."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from glmserve.core.arrays import Floats, mean
from glmserve.core.solvers.controls import Controls
from glmserve.core.solvers.factorisation import Cholesky, by_cholesky
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.newton import minimise
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.sampling import stratified

_SAMPLE_SHARE, _LEAST_SAMPLE = 16, 4096


class Start(NamedTuple):
    coefficients: Floats
    cholesky: Cholesky | None = None


def find_start(objective: Objective, constant: Floats | None) -> Start | None:
    design, level = objective.design, objective.level_coefficients(constant)
    n_sampled = max(design.n_rows // _SAMPLE_SHARE, _LEAST_SAMPLE, 30 * design.layout.n_functions)
    bounded = objective.is_bounded
    if design.n_rows >= 4 * n_sampled and (start := _from_sample(objective, constant, level, n_sampled)):
        if not bounded or objective.at(start.coefficients).loss < np.inf:
            return start
        candidates = [level + share * (start.coefficients - level) for share in (0.9, 0.5, 0)]
    elif not isinstance(objective, GlmObjective):
        return Start(level if objective.family.is_concave else _held_near(objective, level))
    elif objective.is_canonical and constant is not None and not bounded:
        return Start(level)
    else:
        candidates = [level, *_from_targets(objective)]
    losses = [objective.at(coefficients).loss for coefficients in candidates]
    if min(losses) < np.inf:
        return Start(candidates[int(np.argmin(losses))])
    return _most_central(objective) if bounded and isinstance(objective, GlmObjective) else None


def _ridge(objective: Objective, level: Floats, strength: Floats | float, share: float) -> Penalty:
    """A pull towards the null model, with a `share` of the objective's own penalty."""
    roots = np.sqrt(strength) * np.ones(len(level))
    pull, own = Penalty(sparse.csr_array(sparse.diags_array(roots)), roots * level), objective.penalty
    return pull if own is None else pull + Penalty(own.root * np.sqrt(share), own.aim * np.sqrt(share))


def _held_near(objective: Objective, level: Floats) -> Floats:
    """A rough fit under a ridge worth about one row, which keeps the first steps off the likelihood's plateaus."""
    strength = objective.total_weight / objective.response.n_rows * objective.typical_information
    held = replace(objective, penalty=_ridge(objective, level, strength, 1.0), controls=Controls())
    return minimise(
        held, level, held.factoriser(), tolerance=1e-4, covariance=False, max_iterations=50
    ).point.coefficients


def _from_sample(objective: Objective, constant: Floats | None, level: Floats, n_sampled: int) -> Start | None:
    """A rough fit to some of the rows. A mild ridge holds the levels that they lack or separate near the mean."""
    (rows, counts, is_thorough), share = stratified(objective.design, n_sampled), n_sampled / objective.design.n_rows
    response = objective.response.take(rows) if counts is None else objective.response.take(rows).repeated(counts)
    sample = replace(
        objective, design=objective.design.take(rows), response=response, penalty=None, controls=Controls()
    )
    is_usable = response.total_weight > 0 and objective.family.obstacle(response) is None
    if (start := find_start(sample, constant) if is_usable else None) is None:
        return None
    strength = sample.total_weight / n_sampled * objective.typical_information * (share if is_thorough else 1)
    if isinstance(objective, GlmObjective) and objective.family.link.is_unit_free:
        typical = objective.family.link.safely(np.array([objective.typical_eta]))
        spread = mean((response.y - objective.typical_mean) ** 2, response.weight) / typical.slope[0] ** 2
        strength *= 0.5 * min(spread, 100)
    penalty = _ridge(objective, level, strength, share)
    sample = replace(sample, penalty=penalty)
    # The sample's own error is ten times this, and less where rows were added.
    tolerance = 0.1 * len(level) / n_sampled * (share if is_thorough else 1)
    outcome = minimise(sample, start.coefficients, sample.factoriser(), tolerance=tolerance, covariance=False)
    if not outcome.converged:
        return None
    gram = sample.at(outcome.point.coefficients, objective.final_curvature).gram
    scale = objective.total_weight / sample.total_weight
    cholesky = None if gram is None else by_cholesky(penalty.added_to(gram) * scale, np.arange(len(level)))
    return Start(outcome.point.coefficients, cholesky)


def _from_targets(objective: GlmObjective) -> list[Floats]:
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
    cholesky = by_cholesky(gram, live)
    aim = eta if response.offset is None else eta - response.offset
    return [] if cholesky is None else [cholesky.solve(design.sums(weight * aim)[:, 0])]


def _most_central(objective: GlmObjective) -> Start | None:
    """The coefficients that keep η furthest inside its range, by linear programming, for a small design."""
    design, (low, high) = objective.design, objective.eta_range
    if design.n_rows * design.layout.n_functions > 2_000_000:
        return None
    unit = abs(objective.typical_eta)
    offset = np.zeros(design.n_rows) if objective.response.offset is None else objective.response.offset
    rows = np.column_stack([design.dense().T, np.ones(design.n_rows)])
    flipped = rows * np.append(-np.ones(rows.shape[1] - 1), 1)
    sides = [side for side, end in (((flipped, offset - low), low), ((rows, high - offset), high)) if np.isfinite(end)]
    matrix, room = map(np.concatenate, zip(*sides, strict=True))
    if not np.isfinite(matrix.sum() + (room / unit).sum()):
        return None
    bounds = [(None, None)] * (rows.shape[1] - 1) + [(None, 1)]
    best = scipy.optimize.linprog(-np.eye(rows.shape[1])[-1], matrix, room / unit, bounds=bounds).x
    return None if best is None or best[-1] <= 1e-9 else Start(best[:-1] * unit)
