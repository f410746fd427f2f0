"""What every family provides."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.links import LINKS, Link, LinkName, Mean
from glmserve.core.families.response import Response

TINY = 1e-300
# log1p of anything lower is -∞, which a target of 0 would turn into NaN.
ABOVE_MINUS_ONE = -1 + 2**-53


class Working(NamedTuple):
    """Per row, before weighting: -½·d(deviance)/dη, and its expected derivative."""

    score: Floats
    information: Floats


@dataclass(frozen=True)
class Family:
    """The defaults describe a positive target with variance φ·μ^power."""

    link: Link

    default_link: ClassVar[LinkName] = "log"
    estimates_dispersion: ClassVar[bool] = True
    has_likelihood: ClassVar[bool] = True
    is_discrete: ClassVar[bool] = False
    means: ClassVar[tuple[float, float]] = (0.0, np.inf)
    target_range: ClassVar[str] = "above 0"
    links: ClassVar[tuple[LinkName, ...]] = ("log", "identity", "sqrt", "inverse", "inverse_squared")

    @property
    def canonical_link(self) -> LinkName | None:
        return None

    @property
    def concave_links(self) -> tuple[LinkName | None, ...]:
        """The links under which the log-likelihood is concave in η, whatever the data."""
        return (self.canonical_link,)

    def outside_range(self, y: Floats) -> Bools:
        return y <= 0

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

    @property
    def nuisance(self) -> float | None:
        """The negative binomial's θ or Tweedie's power."""
        return None

    def residual(self, y: Floats, mean: Mean) -> Floats:
        return y - mean.value

    def working(self, mean: Mean, residual: Floats) -> Working:
        if self.link.name == self.canonical_link and self.link.name in ("identity", "log", "logit"):
            return Working(residual, mean.slope)
        ratio = mean.slope / np.maximum(self.variance(mean), TINY)
        return Working(residual * ratio, mean.slope * ratio)

    def observed_information(self, eta: Floats, mean: Mean, working: Working) -> Floats:
        rate = self.link.bend(eta, mean) - mean.slope * self.variance_rate(mean)
        # The floor keeps the Hessian of full rank where a row's likelihood is flat, as for a count of 0.
        return np.fmax(working.information - working.score * rate, 1e-9 * working.information)

    @property
    def mean_range(self) -> tuple[float, float]:
        """The means that both the family and the link allow, ends excluded."""
        return max(self.means[0], self.link.means[0]), min(self.means[1], self.link.means[1])

    @property
    def eta_range(self) -> tuple[float, float]:
        """The linear predictors that give a valid mean, ends excluded."""
        if self.link.positive_eta:
            return 0.0, np.inf
        if self.mean_range == self.link.means:
            return -np.inf, np.inf
        with np.errstate(divide="ignore"):
            low, high = sorted(self.link.to_eta(np.array(self.mean_range)).tolist())
        return low, high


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
