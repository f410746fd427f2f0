"""Shares strictly between 0 and 1: variance μ(1-μ)·φ/(1+φ), where 1/φ is the precision."""

import numpy as np
import scipy

from glmserve.core.arrays import Bools, Floats, mean
from glmserve.core.families.base import TINY
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.likelihood import Arguments, Derivatives, Likelihood, vanishing_spread
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak


class Beta(Likelihood):
    default_link = "logit"
    links = ("logit", "probit", "cloglog", "cauchit")
    means = (0.0, 1.0)
    target_range = (
        "strictly between 0 and 1. For shares that can be exactly 0 or 1, use `quasibinomial`, or `binomial` with "
        "`trials`"
    )

    def outside_range(self, y: Floats) -> Bools:
        return (y <= 0) | (y >= 1)

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        """Each gamma function is taken about its peak, so that a large precision loses no digits."""
        fitted, precision = self.link.safely(arguments[0]), np.exp(-arguments[1])
        mu, rest = fitted.value, fitted.complement
        first, second, whole = gamma_peak(mu * precision), gamma_peak(rest * precision), gamma_peak(precision)
        above, below = np.log(y / mu), np.log((1 - y) / rest)
        misfit = precision * (mu * above + rest * below)
        peak, peak_slope, peak_bend = first + second - whole
        by_mean = first[1] / mu - second[1] / rest + precision * (above - below)
        by_precision, score = peak_slope + misfit, by_mean * fitted.slope
        of_mean = precision / (mu * rest) - first[2] / (mu * mu) - second[2] / (rest * rest)
        curvatures = {
            (0, 0): of_mean * fitted.slope**2 - score * self.link.bend(arguments[0], fitted),
            (0, 1): (by_mean + first[2] / mu - second[2] / rest) * fitted.slope,
            (1, 1): -by_precision - peak_bend,
        }
        deviance = -2 * (peak + misfit - np.log(y * (1 - y)))
        return Derivatives.of(deviance, [score, -by_precision], curvatures).times(prior)

    def start(self, response: Response) -> list[float]:
        level, fitted = self.level_of_mean(response)
        share = min(mean((response.y - fitted) ** 2 / (fitted * (1 - fitted)), response.weight), 0.9)
        return [level, float(np.log(share / (1 - share) + TINY))]

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        fitted, precision = self.link.safely(arguments[0]), np.exp(-arguments[1])
        return Standard(scipy.stats.beta, {"a": fitted.value * precision, "b": fitted.complement * precision})

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        fitted = self.link.to_mean(arguments[0])
        return np.asarray(fitted.value * fitted.complement / (1 + np.exp(-arguments[1])))

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        # The misfit is a difference of logs, whose rounding hides a variance below about 1e-14.
        return vanishing_spread(y, y, np.where(arguments[1] < -30, 0, self.variance(arguments, None)), converged)
