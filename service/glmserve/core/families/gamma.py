"""Positive amounts with a constant coefficient of variation: variance φμ²."""

import numpy as np
import scipy
from scipy.special import gammaln

from glmserve.core.arrays import Floats, total
from glmserve.core.families.base import Family
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response


class Gamma(Family):
    @property
    def canonical_link(self) -> LinkName:
        return "inverse"

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return "log", "inverse", "inverse_squared"

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value

    def variance_rate(self, mean: Mean) -> Floats:
        return 2 / mean.value

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        return np.asarray(2 * (residual / mean.value - np.log(y / mean.value)))

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        shape = np.divide(1, dispersion or deviance / response.total_weight)
        at_own_mean = (shape * np.log(shape) - shape - gammaln(shape)) * response.total_weight
        return float(at_own_mean - total(np.log(response.y), response.weight) - deviance * shape / 2)

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        return Standard(scipy.stats.gamma, {"a": precision / dispersion, "scale": mean.value * dispersion / precision})

    def likely_dispersion(self, response: Response, deviance: float, df: float) -> float:
        # McCullagh and Nelder's approximation to the maximum-likelihood estimate, in units of the mean weight.
        unit = response.total_weight / response.n_rows
        average = deviance / df / unit
        return unit * average * (6 + average) / (6 + 2 * average)

    def natural_parameter(self, mean: Mean) -> Floats:
        return -1 / mean.value
