"""Positive amounts with a long tail: variance φμ³."""

import numpy as np
import scipy

from glmserve.core.arrays import Floats, total
from glmserve.core.families.base import Family
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response


class InverseGaussian(Family):
    @property
    def canonical_link(self) -> LinkName:
        return "inverse_squared"

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return "inverse_squared", "inverse"

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value * mean.value

    def variance_rate(self, mean: Mean) -> Floats:
        return 3 / mean.value

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        return (residual / mean.value) ** 2 / y

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        scale = dispersion or deviance / response.total_weight
        logs = response.total_weight * np.log(2 * np.pi * scale) + 3 * total(np.log(response.y), response.weight)
        return -float(logs + np.divide(deviance, scale)) / 2

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        scale = precision / dispersion
        return Standard(scipy.stats.invgauss, {"mu": mean.value / scale, "scale": scale})

    def log_peak(self, y: Floats, log_scale: Floats) -> tuple[Floats, float, float]:
        return (np.log(2 * np.pi) + log_scale + 3 * np.log(y)) / -2, -0.5, 0.0

    def natural_parameter(self, mean: Mean) -> Floats:
        return -0.5 / mean.value**2
