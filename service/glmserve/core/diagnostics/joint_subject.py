"""What the checks look at in a model with several linear predictors."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.diagnostics.residuals import JointResiduals
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.families.likelihood import Likelihood, in_rows
from glmserve.core.families.traits import MEAN
from glmserve.core.solvers.predictors import in_every_row

# Of many predictors of the mean, so many are each tried for missing curves.
_MOST_VIEWS = 5


@dataclass(frozen=True, eq=False)
class JointSubject(Subject):
    """`design` is the mean's, and `whole` that of all parts. Rows at a limit stay, with no information."""

    whole: Design = field(kw_only=True)

    @property
    def whole_design(self) -> Design:
        return self.whole

    def views(self) -> list[Subject]:
        n_means = len(self.predictors.of_part(MEAN))
        leads = np.unique(np.linspace(0, n_means - 1, min(n_means, _MOST_VIEWS)).round()).astype(int).tolist()
        return [self] if n_means == 1 else [replace(self, lead=lead, n_views=len(leads)) for lead in leads]

    @property
    def rank(self) -> int:
        root = self.fit.root[self.member.span]
        return len(root) if self.fit.strength else int(root.any(axis=1).sum())

    @property
    def edf(self) -> float:
        return self.statistics["edf"]

    @cached_property
    def residuals(self) -> JointResiduals:
        family = self.family
        assert isinstance(family, Likelihood)
        fit, response = self.fit, self.response
        arguments = self.predictors.arguments(family, fit.coefficients, fit.directions, response.offsets)
        eta = self.design.times(fit.coefficients[self.member.span], response.offset)
        return JointResiduals(fit, response, eta, self.seed, family, in_every_row(self.whole, arguments), self.lead)

    @cached_property
    def leverage(self) -> Floats:
        """In the predictor that is being looked at."""
        norms = self.design.squared_norms(self.fit.root[self.member.span], well_conditioned=self.fit.well_conditioned)
        leverage = (self.design.per_row(norms) + self.variance_of_groups) * self.residuals.working.information
        return np.full(len(leverage), np.nan) if self.fit.is_wide else np.where(leverage > 1 - 1e-9, 1, leverage)

    @cached_property
    def _moves(self) -> Floats:
        """sᵀCs for each row, where s are its scores and C the covariance of its predictors."""
        residuals, result = self.residuals, np.empty(self.design.n_rows)
        for rows, covariance in self.predictors.covariances(self.whole, self.fit.root):
            own = self.response.take(rows)
            scores = np.array(residuals.family.derivatives(own.y, in_rows(residuals.arguments, rows), own.prior).scores)
            result[rows] = np.einsum("kn,kmn,mn->n", scores, covariance, scores)
        return result

    def cooks_distances(self, dispersion: float) -> Floats:
        if self.groups is not None:
            return super().cooks_distances(dispersion)
        return np.where(self.leverage < 1, self._moves / (1 - self.leverage) ** 2 / (dispersion * self.edf), np.nan)

    @property
    def dispersion(self) -> float:
        return max(1.0, float(np.mean(self.sample.residuals.normalised**2)))
