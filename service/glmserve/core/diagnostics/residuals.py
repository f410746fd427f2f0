"""How far some rows lie from their fit, on each of the scales that the checks use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Floats, Ints
from glmserve.core.families.base import Family, Working, is_whole
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.likelihood import Arguments, Derivatives, Likelihood, in_rows
from glmserve.core.families.links import Mean
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.fit import Fit


@dataclass(frozen=True, eq=False)
class Residuals:
    """`eta` is the predictor of the mean, or the one of its several that is being looked at."""

    fit: Fit
    response: Response
    eta: Floats
    seed: int

    @cached_property
    def fitted(self) -> Floats:
        raise NotImplementedError

    @cached_property
    def raw(self) -> Floats:
        return self.response.y - self.fitted

    @cached_property
    def working(self) -> Working:
        """In `eta`, for one copy of each row, prior weights included."""
        raise NotImplementedError

    @cached_property
    def variance(self) -> Floats:
        """Of a row of weight 1, at a dispersion of 1 unless that is modelled."""
        raise NotImplementedError

    @cached_property
    def pearson(self) -> Floats:
        raise NotImplementedError

    @cached_property
    def deviance(self) -> Floats:
        """NaN where a row has no deviance of its own."""
        return np.full(len(self.eta), np.nan)

    def distribution(self, shift: float = 0.0) -> Distribution | None:
        """With `eta` moved by `shift`. None where the model claims none."""
        raise NotImplementedError

    @cached_property
    def quantile(self) -> Floats | None:
        """Dunn and Smyth's residuals, which are standard normal under a correct model."""
        if (distribution := self.distribution()) is None:
            return None
        below, up_to = distribution.cdf(self.response.y)
        # The second word keeps these draws apart from those of data that was simulated with the same seed.
        uniform = np.random.default_rng([self.seed, 0x5EED]).random(len(below))
        return np.asarray(special.ndtri(np.clip(below + uniform * (up_to - below), 1e-15, 1 - 1e-15)))

    @property
    def normalised(self) -> Floats:
        """The quantile residuals, or Pearson's where there are none."""
        return self.pearson if self.quantile is None else self.quantile

    @property
    def outlying(self) -> Floats:
        """The residuals by which a single row's harm to the standard errors is judged."""
        return self.pearson

    def take(self, rows: Ints) -> "Residuals":
        """One copy of each of these rows."""
        return replace(self, response=replace(self.response.take(rows), frequency=None), eta=self.eta[rows])


@dataclass(frozen=True, eq=False)
class GlmResiduals(Residuals):
    family: Family

    @cached_property
    def mean(self) -> Mean:
        return self.family.link.safely(self.eta)

    @cached_property
    def fitted(self) -> Floats:
        return self.mean.value

    @cached_property
    def raw(self) -> Floats:
        return self.family.residual(self.response.y, self.mean)

    @cached_property
    def working(self) -> Working:
        working, precision = self.family.working(self.mean, self.raw), self.response.precision
        return working if precision is None else Working(working.score * precision, working.information * precision)

    @cached_property
    def variance(self) -> Floats:
        return self.family.variance(self.mean)

    @cached_property
    def pearson(self) -> Floats:
        if is_least_squares(self.family) and self.response.precision is None:
            return self.raw
        return np.asarray(self.raw * np.sqrt(self._precision / self.variance))

    @cached_property
    def deviance(self) -> Floats:
        squares = self._precision * self.family.unit_deviance(self.response.y, self.mean, self.raw)
        return np.asarray(np.sign(self.raw) * np.sqrt(np.maximum(squares, 0)))

    @property
    def _precision(self) -> Floats:
        return np.ones(len(self.eta)) if self.response.precision is None else self.response.precision

    def distribution(self, shift: float = 0.0) -> Distribution | None:
        """None for a quasi family, and for counts that are not whole."""
        family, precision = self.family, np.ones(len(self.eta)) if self.fit.labels else self._precision
        if not (family.has_likelihood and self.fit.noise) or (
            family.is_discrete and not is_whole(self.response.y * precision)
        ):
            return None
        return family.distribution(family.link.safely(self.eta + shift), precision, self.fit.noise)

    @cached_property
    def quantile(self) -> Floats | None:
        if self.family.has_normal_errors:
            return self.pearson / np.sqrt(self.fit.scale) if self.fit.dispersion else None
        return super().quantile


@dataclass(frozen=True, eq=False)
class JointResiduals(Residuals):
    """`lead` is the place of `eta` among the predictors."""

    family: Likelihood
    arguments: Arguments
    lead: int

    @cached_property
    def derivatives(self) -> Derivatives:
        return self.family.derivatives(self.response.y, self.arguments, self.response.prior)

    @cached_property
    def _values(self) -> Sequence[Floats]:
        return self.family.values(self.arguments)

    @cached_property
    def fitted(self) -> Floats:
        """The mean or the quantile, or the probability of the row's own class."""
        if self.family.has_classes:
            return np.take_along_axis(np.array(self._values), self.response.y.astype(np.intp)[None], 0).ravel()
        return self._values[self.lead]

    @cached_property
    def raw(self) -> Floats:
        return (1 if self.family.has_classes else self.response.y) - self.fitted

    @cached_property
    def working(self) -> Working:
        """The information is the score's variance where that is known, and else estimated from the row itself."""
        rows, lead, prior = self.derivatives, self.lead, self.response.prior
        score = rows.scores[lead]
        if (covariance := self.family.score_covariance()) is not None:
            return Working(score, covariance[lead, lead] * (np.ones(len(score)) if prior is None else prior**2))
        # A row whose likelihood curves the wrong way counts as giving no information, which makes tests cautious.
        return Working(score, np.maximum(rows.curvature(lead, lead), 0))

    @cached_property
    def variance(self) -> Floats:
        return self.family.variance(self.arguments, None)

    @cached_property
    def pearson(self) -> Floats:
        """Without a mean, the score stands in."""
        if self.family.outputs[0].name == MEAN:
            variance = self.family.variance(self.arguments, self.response.prior)
            return np.where(variance == 0, 0, self.raw / np.sqrt(np.where(variance < np.inf, variance, np.nan)))
        score = self.working.score / (1 if self.response.prior is None else self.response.prior)
        return np.asarray(score / (np.sqrt(np.mean(score**2)) or 1))

    def distribution(self, shift: float = 0.0) -> Distribution | None:
        if not self.family.has_likelihood:
            return None
        return self.family.distribution([self.arguments[0] + shift, *self.arguments[1:]], self.response.prior)

    @property
    def outlying(self) -> Floats:
        return self.normalised

    def take(self, rows: Ints) -> Residuals:
        taken = super().take(rows)
        return replace(self, response=taken.response, eta=taken.eta, arguments=in_rows(self.arguments, rows))
