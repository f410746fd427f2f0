"""The marginal deviance, with the random effects integrated out: by Laplace's approximation, or by quadrature."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from glmserve.core.arrays import Floats
from glmserve.core.design.block import Block
from glmserve.core.groups.equations import Equations
from glmserve.core.groups.factors import Ordering
from glmserve.core.groups.integrand import RowFunction
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.groups.variances import Variances
from glmserve.core.parallel import ordered_map
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.predictors import in_every_row

_MOST_STEPS = 100
_ROUNDING_OF_A_LOSS = 1e-12
# The step of a central difference, in the units of the mean's predictor.
_DIFFERENCE = 1e-4
_ROWS_AT_ONCE = 16_384


class Mode(NamedTuple):
    """The likeliest u, with the deviance there, which counts uᵀu."""

    u: Floats
    deviance: float
    equations: Equations

    @property
    def eta(self) -> Floats:
        return self.equations.rows.times(self.equations.multipliers, self.u)


class Integral(NamedTuple):
    """`scores` are minus half the slope in each row's predictors, and `slopes` the gradient in each whole Λ."""

    deviance: float
    scores: Floats
    slopes: list[Floats]


class _Rows(NamedTuple):
    u: Floats
    deviance: float
    score: Floats  # in u
    curvature: Floats


def find_mode(
    rows: GroupedRows,
    function: RowFunction,
    multipliers: Sequence[Floats],
    start: Floats,
    ordering: Ordering | None,
    tolerance: float,
) -> Mode | None:
    """Newton's method, until no effect moves by more than `tolerance`. None if there is no valid mode."""

    def at(u: Floats) -> _Rows:
        score, curvature = rows.times(multipliers, u), np.empty(rows.n_rows)

        def of_block(block: Block) -> list[float]:
            own = function(block.rows, score[block.rows])  # which holds η until it is written over
            curvature[block.rows], score[block.rows] = own.curvature(0, 0), own.scores[0]
            return [float(own.deviance.sum())]

        deviance = np.nan_to_num(rows.design.sum_here(of_block)[0] + u @ u, nan=np.inf, posinf=np.inf)
        return _Rows(u, float(deviance), rows.sums(multipliers, score) - u, curvature)

    def along(point: _Rows, step: Floats) -> _Rows | None:
        most = point.deviance + _ROUNDING_OF_A_LOSS * (abs(point.deviance) + rows.n_rows)
        return damped(lambda length: at(point.u + length * step), lambda trial, _: trial.deviance <= most, 1.0, 40)[0]

    point: _Rows | None = at(start)
    if point is not None and point.deviance == np.inf:
        point = at(np.zeros(len(start)))
    for _ in range(_MOST_STEPS):
        if point is None or point.deviance == np.inf:
            break
        equations = Equations(rows, multipliers, point.curvature, ordering)
        if not (is_exact := equations.is_positive):  # the likelihood curves the wrong way here
            equations = Equations(rows, multipliers, np.abs(point.curvature), ordering)
        if not equations.is_positive:
            break
        step, ordering = equations.solve(point.score), equations.ordering
        if np.abs(step).max() <= tolerance and is_exact:
            return Mode(point.u, point.deviance, equations)
        point = along(point, step)
    return None


def by_laplace(
    variances: Variances, factors: Sequence[Floats], function: RowFunction, mode: Mode, unit: float
) -> Integral:
    """The deviance at the mode plus log|M|. That moves with the rows' curvatures, and so with the mode too."""
    rows, equations, step = variances.rows, mode.equations, _DIFFERENCE * unit
    spreads, eta = equations.row_variances(), mode.eta

    def of_block(block: Block) -> list[Floats]:
        here, below, above = (function(block.rows, eta[block.rows] + shift) for shift in (0, -step, step))
        each, share = range(len(here.scores)), spreads[block.rows] / (2 * step)
        bends = [(above.curvature(0, k) - below.curvature(0, k)) * share for k in each]
        return [*here.scores, *(here.curvature(0, k) for k in each), *bends]

    scores, curvatures, bends = np.reshape(in_every_row(rows.design, of_block), (3, -1, rows.n_rows))
    lever = equations.solve(rows.sums(equations.multipliers, bends[0]))
    marginal = scores - (bends - curvatures * rows.times(equations.multipliers, lever)) / 2
    through_eta = variances.outer(rows.sums(variances.multipliers, marginal[0]), mode.u)
    through_mode = variances.outer(rows.sums(variances.multipliers, scores[0]), lever)
    slopes = [
        2 * np.linalg.solve(factor.T, df) - 2 * a + b
        for factor, df, a, b in zip(factors, variances.freedom(equations), through_eta, through_mode, strict=True)
    ]
    return Integral(mode.deviance + equations.log_determinant, marginal, slopes)


@cache
def _rule(n_nodes: int) -> tuple[Floats, Floats]:
    """Gauss and Hermite's nodes, and the logs of their weights over the normal density's kernel."""
    nodes, weights = hermegauss(n_nodes)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def by_quadrature(variances: Variances, function: RowFunction, mode: Mode, n_predictors: int, n_nodes: int) -> Integral:
    """For one effect in each level of one grouping. Each level's nodes are centred and scaled at its own mode."""
    rows, (nodes, log_weights) = variances.rows, _rule(n_nodes)
    errors, scaled = np.sqrt(mode.equations.blocks[0].ravel()), rows.in_full(mode.equations.multipliers[0])[:, 0]
    scores, multipliers = np.zeros((n_predictors, rows.n_rows)), rows.in_full(variances.multipliers[0])[:, 0]

    def of_levels(ends: tuple[int, int]) -> Floats:
        levels, own = slice(*ends), slice(*rows.starts[list(ends)])
        codes, n_levels = rows.codes[0][own].astype(np.intp) - ends[0], ends[1] - ends[0]
        points = mode.u[levels] + np.outer(nodes, errors[levels])
        logs, at_nodes = log_weights[:, None] - points**2 / 2, []
        for point, log in zip(points, logs, strict=True):
            found = function(own, point[codes] * scaled[own])
            log -= np.bincount(codes, found.deviance, n_levels) / 2
            at_nodes.append(found.scores)
        peak = np.fmax.reduce(logs)
        chances = np.nan_to_num(np.exp(logs - peak))
        mass, slope = chances.sum(axis=0), 0.0
        for point, chance, found_scores in zip(points, chances / mass, at_nodes, strict=True):
            share = chance[codes]
            for k, score in enumerate(found_scores):
                weighted = score * share if chance.all() else np.where(share > 0, score * share, 0)
                scores[k, own] += weighted
                slope += 0 if k else (weighted * multipliers[own]) @ point[codes]
        return np.array([(peak + np.log(mass * errors[levels])).sum(), slope])

    cuts = np.searchsorted(rows.starts, np.arange(0, rows.n_rows, _ROWS_AT_ONCE), "right") - 1
    spans = list(pairwise(np.unique(np.append(cuts, rows.codes[0][-1] + 1)).tolist()))
    deviance, slope = -2 * np.sum(list(ordered_map(of_levels, spans, rows.n_rows)), axis=0)
    return Integral(float(deviance), scores, [np.array([[slope]])])
