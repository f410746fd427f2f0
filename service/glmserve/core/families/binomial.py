"""Successes out of trials, held as a proportion: variance μ(1-μ)."""

import numpy as np
import scipy

from glmserve.core.arrays import Bools, Floats, product, total
from glmserve.core.families.abilities import OF_A_QUASI_FAMILY, OF_ONE_PREDICTOR
from glmserve.core.families.base import Family, is_whole, log_ratio_term
from glmserve.core.families.distributions import Count, Distribution
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import log_poisson_peak


class Binomial(Family):
    abilities = OF_ONE_PREDICTOR | {"trials", "firth", "zero_probability"}
    target = "event"
    default_link = "logit"
    estimates_dispersion = False
    is_discrete = True
    means = (0.0, 1.0)
    target_range = "from 0 to 1, or to the number of `trials`"
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")

    @property
    def canonical_link(self) -> LinkName:
        return "logit"

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return "logit", "probit", "cloglog", "log", "identity"

    def outside_range(self, y: Floats) -> Bools:
        return (y < 0) | (y > 1)

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.complement

    def variance_rate(self, mean: Mean) -> Floats:
        return 1 / mean.value - 1 / mean.complement

    def residual(self, y: Floats, mean: Mean) -> Floats:
        return y * mean.complement - (1 - y) * mean.value

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        rest = 1 - y
        if not y @ rest:  # every target is 0 or 1, and one log will do
            return _binary_deviance(y * mean.value + rest * mean.complement, residual)
        return 2 * (log_ratio_term(y, mean.value, residual) + log_ratio_term(rest, mean.complement, -residual))

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        mixed = response.take(np.flatnonzero((response.y > 0) & (response.y < 1)))
        # As in R, the weights of a proportion are its trials when no trials are given.
        trials, repeats = mixed.trials, product(mixed.prior, mixed.frequency)
        if trials is None:
            trials, repeats = np.ones(len(mixed.y)) if mixed.prior is None else mixed.prior, mixed.frequency
        wins, losses = trials * mixed.y, trials * (1 - mixed.y)
        if not (is_whole(wins) and is_whole(trials)):
            return np.nan
        # A binomial count is one of two Poisson counts, given their sum.
        at_own_mean = log_poisson_peak(wins) + log_poisson_peak(losses) - log_poisson_peak(trials)
        return total(at_own_mean, repeats) - deviance / 2

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        trials = np.maximum(np.rint(precision), 1)
        return Count(
            scipy.stats.binom, {"n": trials, "p": mean.value}, trials, trials * mean.value, trials * self.variance(mean)
        )

    def natural_parameter(self, mean: Mean) -> Floats:
        return np.asarray(np.log(mean.value) - np.log(mean.complement))


def _binary_deviance(chance: Floats, residual: Floats) -> Floats:
    """-2·log of the chance of what happened.

    A chance near 1 has lost digits that 1 - |residual| still holds, and a large weight would magnify the loss. Adding
    the difference restores them, at less cost than log1p.
    """
    result = 1 - chance
    result -= np.abs(residual)
    result += np.log(chance)
    result *= -2
    return result


class Quasibinomial(Binomial):
    estimates_dispersion = True
    abilities = OF_A_QUASI_FAMILY | {"trials"}
