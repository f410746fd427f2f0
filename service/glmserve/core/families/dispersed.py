"""A one-predictor family whose dispersion φ is a second predictor, estimated with the mean by maximum likelihood."""

from collections.abc import Iterable

import numpy as np

from glmserve.core.arrays import Bools, Floats, mean
from glmserve.core.families.abilities import OF_A_NUMBER
from glmserve.core.families.base import TINY, Family
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import (
    RUINS,
    SETTLES,
    Arguments,
    Derivatives,
    Likelihood,
    Margin,
    log_scale,
    vanishing_spread,
)
from glmserve.core.families.response import Response
from glmserve.core.families.traits import Variant

# Beyond this log φ a row of 0 is certain, to rounding.
_MOST_LOG_SCALE = 600


class Dispersed(Likelihood):
    """The log density is that at the row's own mean, less k·deviance/2φ."""

    weights_divide_dispersion = True

    def __init__(self, family: Family, nuisance: float | None, variant: Variant) -> None:
        super().__init__(family.link, nuisance, variant, ())
        self.family, self.links, self.means = family, family.links, family.means
        self.target_range, self.abilities = family.target_range, OF_A_NUMBER | family.abilities & {"zero_probability"}

    def outside_range(self, y: Floats) -> Bools:
        return self.family.outside_range(y)

    def _family_at(self, arguments: Arguments) -> Family:
        return self.family

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        family, eta, (low, high) = self._family_at(arguments), arguments[0], self.eta_range
        scale = np.minimum(log_scale(arguments[1], prior), _MOST_LOG_SCALE)
        fitted, precision = family.link.safely(eta), np.exp(-scale)
        residual = family.residual(y, fitted)
        misfit = family.unit_deviance(y, fitted, residual) * (precision / 2)
        if np.isfinite([low, high]).any():
            misfit = np.where((low < eta) & (eta < high), misfit, np.inf)
        working, (peak, slope, bend) = family.working(fitted, residual), family.log_peak(y, scale)
        score = working.score * precision
        curvatures = {(0, 0): family.curvature(eta, fitted, working) * precision, (0, 1): score, (1, 1): misfit - bend}
        return Derivatives.of(2 * (misfit - peak), [score, misfit + slope], curvatures)

    def start(self, response: Response) -> list[float]:
        family, (level, fitted) = self.family, self.level_of_mean(response)
        variance = family.variance(family.link.safely(family.link.to_eta(fitted)))
        squares = (response.y - fitted) ** 2 / variance * (1 if response.prior is None else response.prior)
        return [level, float(np.log(mean(squares, response.frequency) + TINY))]

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        precision = np.exp(-np.minimum(log_scale(arguments[1], prior), _MOST_LOG_SCALE))
        return self._family_at(arguments).distribution(self.link.safely(arguments[0]), precision, 1.0)

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        variance = self._family_at(arguments).variance(self.link.to_mean(arguments[0]))
        return np.asarray(variance * np.exp(log_scale(arguments[1], prior)))

    def margins(self, y: Floats) -> Iterable[Margin]:
        """A target of 0, where the family has those, becomes certain as the mean falls or as the dispersion grows."""
        fate = np.where((y == 0) & ("zero_probability" in self.abilities), SETTLES, RUINS)
        return [Margin({0: 1}, down=fate if self.link.name == "log" else RUINS), Margin({1: 1}, up=fate)]

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        variance = np.where(np.isinf(arguments[0]), np.inf, self.variance(arguments, None))
        return vanishing_spread(y, self.values(arguments)[0], variance, converged)
