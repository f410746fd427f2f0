"""One pass over the rows: the deviance at some weights, its gradient and, on request, its Hessian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.families.base import Family
from glmserve.core.families.links import Mean
from glmserve.core.families.response import Response

Curvature = Literal["observed", "expected"]


class Point(NamedTuple):
    """`score` is -½ the gradient of `loss`, which is the deviance plus any penalty. Outside the domain that is ∞."""

    weights: Floats
    loss: float
    deviance: float
    score: Floats
    curvature: Curvature | None = None
    gram: Floats | None = None
    pearson: float = np.nan


class Ridge(NamedTuple):
    """A penalty of strength·‖w - center‖²."""

    strength: float
    center: Floats


class _Rows(NamedTuple):
    deviance: float
    score: Floats
    information: Floats | None
    pearson: float


@dataclass(frozen=True, eq=False)
class Objective:
    design: Design
    response: Response
    family: Family
    ridge: Ridge | None = None
    barrier: bool = False  # only the observed information sees how steep a barrier is

    @cached_property
    def is_canonical(self) -> bool:
        return self.family.link.name == self.family.canonical_link

    @cached_property
    def is_concave(self) -> bool:
        return self.family.link.name in self.family.concave_links

    @property
    def step_curvature(self) -> Curvature:
        return "observed" if (self.is_concave or self.barrier) and not self.is_canonical else "expected"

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

    def at(self, weights: Floats, curvature: Curvature | None = None) -> Point:
        stored = self.design.layout.to_stored(weights)

        def of_block(block: Block) -> list[Any]:
            rows = self._rows(block, stored, curvature)
            half = 0.0 if rows.information is None else block.half_gram(rows.information)
            return [rows.deviance, block.sums(rows.score), half, rows.pearson]

        deviance, sums, half, pearson = self.design.sum(of_block)
        score = self.design.layout.to_functions(sums)
        if not np.isfinite(deviance + score.sum()):
            return Point(weights, np.inf, np.inf, score)
        loss, gram = deviance, self.design.whole_gram(half) if curvature else None
        if self.ridge is not None:
            strength, away = self.ridge.strength, weights - self.ridge.center
            loss, score = deviance + strength * away @ away, score - strength * away
            if gram is not None:
                gram[np.diag_indices(len(gram))] += strength
        return Point(weights, loss, deviance, score, curvature, gram, pearson)

    def room(self, weights: Floats, step: Floats) -> float:
        """The multiple of `step` at which some row's mean would leave its range."""
        if not self.is_bounded:
            return np.inf
        (low, high), (here, along) = self.eta_range, map(self.design.layout.to_stored, (weights, step))

        def of_block(block: Block) -> float:
            eta, move = self.eta(block, here), block.times(along)
            if self.response.present is not None:
                move *= self.response.present[block.rows]
            return float(np.maximum(move / (low - eta), move / (high - eta)).max())

        return 1 / max(*self.design.map(of_block), 1e-300)

    def information(self, block: Block, point: Point) -> Floats | None:
        """The row weights behind a point's Hessian."""
        return self._rows(block, self.design.layout.to_stored(point.weights), point.curvature).information

    def eta(self, block: Block, stored: Floats) -> Floats:
        eta = block.times(stored, self.response.offset)
        if self.response.present is not None:
            eta = np.where(self.response.present[block.rows], eta, self.typical_eta)
        return eta

    def means(self, weights: Floats) -> Mean:
        stored = self.design.layout.to_stored(weights)
        return self.family.link.safely(self.design.per_row(lambda block: self.eta(block, stored)))

    def _rows(self, block: Block, stored: Floats, curvature: Curvature | None) -> _Rows:
        family, eta, y = self.family, self.eta(block, stored), self.response.y[block.rows]
        low, high = self.eta_range
        if (low > -np.inf and not eta.min() > low) or (high < np.inf and not eta.max() < high):
            return _Rows(np.inf, eta, None, np.nan)
        weight = None if self.response.weight is None else self.response.weight[block.rows]
        mean = family.link.safely(eta)
        residual = family.residual(y, mean)
        deviance, working = family.unit_deviance(y, mean, residual), family.working(mean, residual)
        score, information, pearson = working.score if weight is None else working.score * weight, None, np.nan
        if curvature == "expected":
            information = working.information
            pearson = float(score @ (residual / mean.slope))
        elif curvature == "observed":
            information = family.observed_information(eta, mean, working)
        if weight is None:
            return _Rows(float(deviance.sum()), score, information, pearson)
        return _Rows(float(deviance @ weight), score, None if information is None else information * weight, pearson)
