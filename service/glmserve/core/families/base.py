"""What every family with one linear predictor provides."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.families.abilities import OF_ONE_PREDICTOR
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import Derivatives
from glmserve.core.families.links import LINKS, Link, LinkName, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.traits import Traits

TINY = 1e-300
# log1p of anything lower is -∞, which a target of 0 would turn into NaN.
ABOVE_MINUS_ONE = -1 + 2**-53


class Working(NamedTuple):
    """Per row, before weighting: -½·d(deviance)/dη, and its expected derivative."""

    score: Floats
    information: Floats


@dataclass(frozen=True)
class Family(Traits):
    """A family with one linear predictor, and a variance of φ·V(μ)."""

    link: Link

    abilities = OF_ONE_PREDICTOR | {"dispersion", "dispersion_model"}

    @property
    def canonical_link(self) -> LinkName | None:
        return None

    @property
    def concave_links(self) -> tuple[LinkName | None, ...]:
        """The links under which the log-likelihood is concave in η, whatever the data."""
        return (self.canonical_link,)

    @property
    def is_concave(self) -> bool:
        return self.link.name in self.concave_links

    def variance(self, mean: Mean) -> Floats:
        """V(μ)"""
        raise NotImplementedError

    def variance_rate(self, mean: Mean) -> Floats:
        """V'(μ)/V(μ)"""
        raise NotImplementedError

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        raise NotImplementedError

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        """At a known dispersion, or else at the estimate that R's `logLik` uses. NaN if there is none."""
        raise NotImplementedError

    def log_peak(self, y: Floats, log_scale: Floats) -> tuple[Floats, Floats | float, Floats | float]:
        """For a dispersion model: the log density when μ = y, and its first two derivatives in log φ."""
        raise NotImplementedError

    def natural_parameter(self, mean: Mean) -> Floats:
        """θ such that dθ/dμ = 1/V(μ)."""
        raise NotImplementedError

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        """Of an observation with this mean and the variance dispersion·V(μ)/precision."""
        raise NotImplementedError

    def likely_dispersion(self, response: Response, deviance: float, df: float) -> float:
        """The φ for `distribution`. Pearson's estimate is too erratic in skewed data to give it its shape."""
        return deviance / df

    def with_best_nuisance(self, response: Response, mean: Mean, dispersion: float | None) -> "Family":
        """This family at the θ or power that is most likely given the means."""
        return self

    def residual(self, y: Floats, mean: Mean) -> Floats:
        return y - mean.value

    def deviances(self, response: Response, eta: Floats) -> Floats:
        """Of one copy of each row. It is infinite where the mean is at a limit that the target is not."""
        mean, y = self.link.safely(eta), response.y
        deviances = self.unit_deviance(y, mean, self.residual(y, mean))
        deviances = np.where(np.isinf(eta) & (self.link.to_mean(eta).value != y), np.inf, deviances)
        return deviances if response.precision is None else deviances * response.precision

    def working(self, mean: Mean, residual: Floats) -> Working:
        if self.link.name == self.canonical_link and self.link.name in ("identity", "log", "logit"):
            return Working(residual, mean.slope)
        ratio = mean.slope / np.maximum(self.variance(mean), TINY)
        return Working(residual * ratio, mean.slope * ratio)

    def curvature(self, eta: Floats, mean: Mean, working: Working) -> Floats:
        """Minus the derivative of the score."""
        if self.link.name == self.canonical_link:
            return working.information
        return working.information - working.score * (self.link.bend(eta, mean) - mean.slope * self.variance_rate(mean))

    def derivatives(self, y: Floats, eta: Floats, *, observed: bool) -> Derivatives:
        """Before weighting. The deviance is infinite where η gives no valid mean."""
        mean, (low, high) = self.link.safely(eta), self.eta_range
        residual = self.residual(y, mean)
        deviance, working = self.unit_deviance(y, mean, residual), self.working(mean, residual)
        if (low, high) != (-np.inf, np.inf):
            deviance = np.where((low < eta) & (eta < high), deviance, np.inf)
        return Derivatives(
            deviance,
            [working.score],
            lambda k, m: self.curvature(eta, mean, working) if observed else working.information,
        )

    def row_information(self, y: Floats, eta: Floats, *, observed: bool) -> Floats:
        working = self.working(mean := self.link.safely(eta), self.residual(y, mean))
        return self.observed_information(eta, mean, working) if observed else working.information

    def observed_information(self, eta: Floats, mean: Mean, working: Working) -> Floats:
        # The floor keeps the Hessian of full rank where a row's likelihood is flat, as for a count of 0.
        return np.fmax(self.curvature(eta, mean, working), 1e-9 * working.information)


def log_ratio_term(y: Floats, mu: Floats, residual: Floats) -> Floats:
    """y·log(y/μ), which is 0 at y = 0 and keeps its digits when y is close to μ."""
    return np.asarray(y * np.log1p(np.maximum(residual / mu, ABOVE_MINUS_ONE)))


def tallied(y: Floats, weight: Floats | None) -> tuple[Floats, Floats]:
    """Counts as their distinct values and each one's total weight, which spares a gamma function per row."""
    if len(y) > 500 and y.max() < len(y):
        whole = y.astype(np.intp)
        if np.array_equal(whole, y):
            totals = np.bincount(whole, weight)
            return np.flatnonzero(totals).astype(np.float64), totals[totals > 0].astype(np.float64)
    return y, np.ones(len(y)) if weight is None else weight


def is_whole(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) <= 1e-7 * np.maximum(values, 1e-7)).all())


ALL_LINKS = tuple(LINKS)
