"""Firth's penalty: half the log-determinant of the information is added to the log-likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.objective import Curvature, Point
from glmserve.core.solvers.rank import null_space


@dataclass(frozen=True, eq=False)
class FirthObjective(GlmObjective):
    """The information stands in for the Hessian, and quasi-Newton updates make up the difference."""

    has_exact_steps = False

    def find_separation(self, point: Point, step: Floats) -> None:
        """The penalty keeps every coefficient finite."""

    @cached_property
    def _kept(self) -> Ints:
        every = np.arange(self.design.layout.n_functions)
        return np.setdiff1d(every, null_space(self.design, self.response.present, every).aliased)

    def at(self, coefficients: Floats, curvature: Curvature | None = None) -> Point:
        point = super().at(coefficients, "expected")
        cholesky = None if point.gram is None else by_cholesky(point.gram, self._kept)
        if cholesky is None:
            return point._replace(loss=np.inf)
        family, stored = self.family, self.design.layout.to_stored(coefficients)
        norms = self.design.squared_norms(cholesky.root, well_conditioned=cholesky.is_well_conditioned)

        def of_block(block: Block) -> list[Floats]:
            eta = self.eta(block, stored)
            mean = family.link.safely(eta)
            rate = 2 * family.link.bend(eta, mean) - mean.slope * family.variance_rate(mean)  # d log W / dη
            return [block.sums(norms(block) * np.asarray(self.information(block, point)) * rate / 2)]

        (adjustment,) = self.design.sum(of_block)
        # Measured from the information of rows with unit weights, the loss stays positive, as the stopping rule needs.
        shift = len(self._kept) * (np.log(self.response.total_weight) + 10)
        score = point.score + self.design.layout.to_functions(adjustment)
        return point._replace(loss=point.deviance - cholesky.log_determinant + shift, score=score)
