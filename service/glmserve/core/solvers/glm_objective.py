"""The deviance of a family with one linear predictor, in one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmserve.core.arrays import Floats, total
from glmserve.core.arrays import mean as average
from glmserve.core.design.block import Block
from glmserve.core.families.base import TINY, Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.likelihood import Derivatives
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.objective import Curvature, Objective, Point
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.separation import find_separation
from glmserve.core.solvers.solution import Separation, Solution

# The step of a central difference, in the units of η.
_DIFFERENCE = 1e-4


class _Rows(NamedTuple):
    deviance: float
    score: Floats
    information: Floats | None
    pearson: float
    held_out: float = 0.0


@dataclass(frozen=True, eq=False)
class GlmObjective(Objective):
    family: Family

    @cached_property
    def is_canonical(self) -> bool:
        return self.family.link.name == self.family.canonical_link

    @property
    def has_exact_steps(self) -> bool:
        return self.family.is_concave

    @property
    def step_curvature(self) -> Curvature:
        return "observed" if (self.has_exact_steps or self.barrier) and not self.is_canonical else "expected"

    @property
    def final_curvature(self) -> Curvature:
        return "expected"

    @property
    def units(self) -> float:
        return 1.0 if self.family.link.is_unit_free else abs(self.typical_eta)

    @cached_property
    def eta_range(self) -> tuple[float, float]:
        return self.family.eta_range

    @property
    def is_bounded(self) -> bool:
        return self.eta_range != (-np.inf, np.inf)

    @cached_property
    def typical_mean(self) -> float:
        """The target's mean if the link can reach it, or else some mean that it can."""
        low, high = self.family.mean_range
        if low < self.response.mean < high and self.response.mean != 0:
            return self.response.mean
        return 0.25 if high == 1 else float(np.abs(self.response.y).mean()) or 1.0

    @cached_property
    def typical_eta(self) -> float:
        return float(self.family.link.to_eta(np.array([self.typical_mean]))[0])

    @cached_property
    def magnitude(self) -> float:
        """Roughly Σ k·μ²/V(μ): the deviance of an error as large as the target, against which rounding is judged."""
        mean = self.family.link.safely(np.array([self.typical_eta]))
        return self.response.total_weight * float((mean.value**2 / self.family.variance(mean))[0])

    @property
    def typical_information(self) -> float:
        mean = self.family.link.safely(np.array([self.typical_eta]))
        return float(self.family.working(mean, mean.value).information[0])

    def level_coefficients(self, constant: Floats | None) -> Floats:
        """Coefficients that give every row one η, beside its offset: the best one, where that has a closed form."""
        family, response = self.family, self.response
        if constant is None:
            return np.zeros(self.n_coefficients)
        if response.offset is None:
            return constant * self.typical_eta
        if family.link.name == "log" and family.means[1] > 1:
            # Exact for a variance that is a power of the mean.
            shift = self.typical_eta - float(response.offset.max())
            exposure = family.link.safely(response.offset + shift)
            ratio = exposure.value / np.maximum(family.variance(exposure), TINY)
            scale = np.divide(
                total(response.y * ratio, response.weight), total(exposure.value * ratio, response.weight)
            )
            if 0 < scale < np.inf:
                return np.asarray(constant * (np.log(scale) + shift))
        low, high = self.eta_range
        lowest, highest = low - response.offset.min(), high - response.offset.max()
        level = self.typical_eta - average(response.offset, response.weight)
        margin = min(abs(self.typical_eta), highest - lowest) / 2
        return constant * (level if lowest < level < highest else np.clip(level, lowest + margin, highest - margin))

    def unpenalised(self, coefficients: Floats, curvature: Curvature | None) -> Point:
        stored = self.design.layout.to_stored(coefficients)

        def of_block(block: Block) -> list[Any]:
            rows = self._rows(block, stored, curvature)
            half = 0.0 if rows.information is None else block.half_gram(rows.information)
            return [rows.deviance, block.sums(rows.score), half, rows.pearson, rows.held_out]

        deviance, sums, half, pearson, held_out = self.design.sum(of_block)
        gram = self.design.whole_gram(half) if curvature and deviance < np.inf else None
        return Point(
            coefficients, deviance, deviance, self.design.layout.to_functions(sums), curvature, gram, pearson, held_out
        )

    def derivatives(self, coefficients: Floats) -> Callable[[Block], Derivatives]:
        """The curvature is the expected one, and the deviance is left out."""
        stored, family, precision = self.design.layout.to_stored(coefficients), self.family, self.response.precision

        def of_block(block: Block) -> Derivatives:
            mean = family.link.safely(self.eta(block, stored))
            score, information = family.working(mean, family.residual(self.response.y[block.rows], mean))
            rows = Derivatives(np.full(1, np.nan), [score], lambda k, m: information)
            return rows.times(None if precision is None else precision[block.rows])

        return of_block

    def for_smoothness(self, solution: Solution, penalty: Penalty) -> tuple[Floats, Floats | None]:
        """Laplace's approximation has the observed information, which moves with the fit as Xᵀ(h·dW/dη)."""
        information, family = super().for_smoothness(solution, penalty)[0], self.family
        if is_least_squares(family) or self.is_bounded:
            return information, None
        objective, cholesky = (solution.separation and self.without(solution.separation)) or self, solution.cholesky
        is_observed = self.step_curvature == "observed"
        if is_observed and (observed := objective.unpenalised(solution.coefficients, "observed").gram) is not None:
            information = observed
            cholesky = by_cholesky(penalty.added_to(observed), np.flatnonzero(cholesky.root.any(axis=1))) or cholesky
        norms = self.design.squared_norms(cholesky.root, well_conditioned=cholesky.is_well_conditioned)
        stored, response, step = (
            self.design.layout.to_stored(solution.coefficients),
            objective.response,
            _DIFFERENCE * self.units,
        )

        def of_block(block: Block) -> list[Floats]:
            y, eta = response.y[block.rows], objective.eta(block, stored)
            below, above = (family.row_information(y, eta + shift, observed=is_observed) for shift in (-step, step))
            slopes = (above - below) * norms(block) / (2 * step)
            return [block.sums(slopes if response.weight is None else slopes * response.weight[block.rows])]

        return information, self.design.layout.to_functions(self.design.sum(of_block)[0])

    def clearance(self, coefficients: Floats) -> float:
        (low, high), eta = self.eta_range, self.etas(coefficients)
        return float(np.minimum(eta - low, high - eta).min() / abs(self.typical_eta))

    def diagonal(self, coefficients: Floats) -> Floats:
        """Of the expected information."""
        stored = self.design.layout.to_stored(coefficients)

        def of_block(block: Block) -> list[Floats]:
            information = self._rows(block, stored, "expected").information
            return [block.squares(np.zeros(block.n_rows) if information is None else information)]

        return self.design.layout.squares_to_functions(self.design.sum(of_block)[0])

    def pearson(self, coefficients: Floats) -> float:
        stored = self.design.layout.to_stored(coefficients)
        return float(self.design.sum(lambda block: [self._rows(block, stored, "expected").pearson])[0])

    def find_separation(self, point: Point, step: Floats) -> Separation | None:
        free = np.arange(len(step)) if self.penalty is None else self.penalty.free
        return find_separation(self.design, self.response, self.family.link, step, free)

    def without(self, separation: Separation) -> "GlmObjective | None":
        response = self.response.repeated(~separation.rows)
        return replace(self, response=response) if response.n_rows else None

    def room(self, coefficients: Floats, step: Floats) -> float:
        """The multiple of `step` at which some row's mean would leave its range."""
        if not self.is_bounded:
            return np.inf
        (low, high), (here, along) = self.eta_range, map(self.design.layout.to_stored, (coefficients, step))

        def of_block(block: Block) -> float:
            eta, move = self.eta(block, here), block.times(along)
            if self.response.present is not None:
                move *= self.response.present[block.rows]
            return float(np.maximum(move / (low - eta), move / (high - eta)).max())

        return 1 / max(*self.design.map(of_block), 1e-300)

    def information(self, block: Block, point: Point) -> Floats | None:
        return self._rows(block, self.design.layout.to_stored(point.coefficients), point.curvature).information

    def eta(self, block: Block, stored: Floats) -> Floats:
        eta = block.times(stored, self.response.offset)
        if self.response.present is None or (self.held_out is not None and not self.is_bounded):
            return eta
        (low, high), margin = self.eta_range, 1e-6 * abs(self.typical_eta)
        absent = self.typical_eta if self.held_out is None else eta.clip(low + margin, high - margin)
        return np.where(self.response.present[block.rows], eta, absent)

    def etas(self, coefficients: Floats) -> Floats:
        stored = self.design.layout.to_stored(coefficients)
        return self.design.per_row(lambda block: self.eta(block, stored))

    def _rows(self, block: Block, stored: Floats, curvature: Curvature | None) -> _Rows:
        family, eta, y = self.family, self.eta(block, stored), self.response.y[block.rows]
        low, high = self.eta_range
        if (low > -np.inf and not eta.min() > low) or (high < np.inf and not eta.max() < high):
            return _Rows(np.inf, eta, None, np.nan)
        weight = None if self.response.weight is None else self.response.weight[block.rows]
        mean = family.link.safely(eta)
        residual = family.residual(y, mean)
        deviance, working = family.unit_deviance(y, mean, residual), family.working(mean, residual)
        information = working.information if curvature == "expected" else None
        if curvature == "observed":
            information = family.observed_information(eta, mean, working)
        for end in filter(np.isfinite, self.eta_range) if self.barrier else ():
            # -log of the distance d to the edge, levelling off beyond a typical η: log(1 + |typical/d|).
            strength, near = self.barrier * self.magnitude / self.response.total_weight, 1 / (eta - end)
            far = near / (1 + np.abs(self.typical_eta * near))
            deviance = deviance + 2 * strength * np.log(near / far)
            working = working._replace(score=working.score + strength * (near - far))
            information = None if information is None else information + strength * (near * near - far * far)
        score = working.score if weight is None else working.score * weight
        pearson = float(score @ (residual / mean.slope)) if curvature == "expected" else np.nan
        if weight is None:
            return _Rows(float(deviance.sum()), score, information, pearson)
        held_out = 0.0 if self.held_out is None else float(deviance @ self.held_out[block.rows])
        return _Rows(
            float(deviance @ weight), score, None if information is None else information * weight, pearson, held_out
        )
