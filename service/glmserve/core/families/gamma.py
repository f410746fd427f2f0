"""Positive amounts with a constant coefficient of variation: variance φμ²."""

import numpy as np
import scipy

from glmserve.core.arrays import Floats, total
from glmserve.core.families.base import Family
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak, log_gamma_peak


class Gamma(Family):
    abilities = Family.abilities | {"hurdle"}
    target_range = "above 0. For amounts with exact zeros, add a hurdle `zero_model`, or use `tweedie`"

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
        # Both terms come from one rounded ratio, so that its rounding cancels along with them when y is close to μ.
        ratio = y / mean.value
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        shape = np.divide(1, dispersion or deviance / response.total_weight)
        at_own_mean = log_gamma_peak(shape) * response.total_weight
        return float(at_own_mean - total(np.log(response.y), response.weight) - deviance * shape / 2)

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        return Standard(scipy.stats.gamma, {"a": precision / dispersion, "scale": mean.value * dispersion / precision})

    def likely_dispersion(self, response: Response, deviance: float, df: float) -> float:
        # McCullagh and Nelder's approximation to the maximum-likelihood estimate, in units of the mean weight.
        unit = response.total_weight / response.n_rows
        average = deviance / df / unit
        return unit * average * (6 + average) / (6 + 2 * average)

    def log_peak(self, y: Floats, log_scale: Floats) -> tuple[Floats, Floats, Floats]:
        peak, slope, bend = gamma_peak(np.exp(-log_scale))
        return peak - np.log(y), -slope, slope + bend

    def natural_parameter(self, mean: Mean) -> Floats:
        return -1 / mean.value
