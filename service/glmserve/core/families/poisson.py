"""Counts: variance μ."""

import numpy as np
import scipy

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.abilities import OF_A_QUASI_FAMILY, OF_ONE_PREDICTOR
from glmserve.core.families.base import Family, is_whole, log_ratio_term, tallied
from glmserve.core.families.distributions import Count, Distribution
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import log_poisson_peak


def count_distribution(mu: Floats, precision: Floats, theta: Floats | float) -> Distribution:
    """The mean of `precision` negative binomial counts."""
    parameters, mean = {"n": theta * precision, "p": theta / (theta + mu)}, mu * precision
    return Count(scipy.stats.nbinom, parameters, precision, mean, mean * (1 + mu / theta))


class Poisson(Family):
    abilities = OF_ONE_PREDICTOR | {"firth", "zero_probability", "inflated", "hurdle"}
    estimates_dispersion = False
    is_discrete = True
    target_range = "0 or above"

    @property
    def canonical_link(self) -> LinkName | None:
        return "log"

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return "log", "identity", "sqrt"

    def outside_range(self, y: Floats) -> Bools:
        return y < 0

    def variance(self, mean: Mean) -> Floats:
        return mean.value

    def variance_rate(self, mean: Mean) -> Floats:
        return 1 / mean.value

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        return 2 * (log_ratio_term(y, mean.value, residual) - residual)

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        counts, weight = tallied(response.y, response.weight)
        return float(self._at_own_mean(counts) @ weight) - deviance / 2 if is_whole(counts) else np.nan

    def _at_own_mean(self, counts: Floats) -> Floats:
        """log P(Y = y) when μ = y."""
        return log_poisson_peak(counts)

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        # scipy's own Poisson quantiles are slow and fail in the far tail. This θ changes the variance by 1e-7.
        return count_distribution(mean.value, precision, 1e7 * np.maximum(mean.value, 1e-100))

    def natural_parameter(self, mean: Mean) -> Floats:
        return np.log(mean.value)


class Quasipoisson(Poisson):
    estimates_dispersion = True
    abilities = OF_A_QUASI_FAMILY
