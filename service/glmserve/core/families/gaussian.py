"""The normal family: constant variance."""

import numpy as np
import scipy

from glmserve.core.arrays import Bools, Floats, total
from glmserve.core.families.base import ALL_LINKS, Family
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.traits import Traits


class Gaussian(Family):
    default_link = "identity"
    means = (-np.inf, np.inf)
    weights_divide_dispersion = True
    has_normal_errors = True
    links = ALL_LINKS

    @property
    def canonical_link(self) -> LinkName:
        return "identity"

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def variance(self, mean: Mean) -> Floats:
        return np.ones_like(mean.value)

    def variance_rate(self, mean: Mean) -> Floats:
        return np.zeros_like(mean.value)

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        return residual * residual

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        n, variance = response.n_rows, dispersion or deviance / response.n_rows
        log_weights = 0.0 if response.prior is None else total(np.log(response.prior), response.frequency)
        return float(log_weights - n * np.log(2 * np.pi * variance) - np.divide(deviance, variance)) / 2

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        return Standard(scipy.stats.norm, {"loc": mean.value, "scale": np.sqrt(dispersion / precision)})

    def log_peak(self, y: Floats, log_scale: Floats) -> tuple[Floats, float, float]:
        return (np.log(2 * np.pi) + log_scale) / -2, -0.5, 0.0

    def natural_parameter(self, mean: Mean) -> Floats:
        return mean.value


def is_least_squares(family: Traits) -> bool:
    return isinstance(family, Gaussian) and family.link.name == "identity"
