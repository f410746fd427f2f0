"""Overdispersed counts: variance μ + μ²/θ. An infinite θ is the Poisson family."""

from dataclasses import dataclass, replace

import numpy as np

from glmserve.core.arrays import Floats, total
from glmserve.core.families.base import log_ratio_term, tallied
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.poisson import Poisson, count_distribution
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak, log_gamma_peak, log_poisson_peak


def log_shift(y: Floats, mu: Floats, residual: Floats, theta: Floats | float) -> Floats:
    """log((y + θ)/(μ + θ)), which keeps its digits on both sides of 0."""
    return np.asarray(np.copysign(np.log1p(np.abs(residual) / (np.minimum(y, mu) + theta)), residual))


def deviance_at(y: Floats, mu: Floats, residual: Floats, theta: Floats | float, shift: Floats) -> Floats:
    # y·log(y/μ) and (y + θ)·shift cancel when μ is far above θ, so the logs of y are joined first.
    return np.asarray(2 * (log_ratio_term(y, mu, residual * (theta / (y + theta))) - theta * shift))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    theta: float = np.inf

    abilities = Poisson.abilities - {"firth"} | {"theta", "dispersion_model"}

    @property
    def canonical_link(self) -> LinkName | None:
        return "log" if self.theta == np.inf else None

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return super().concave_links if self.theta == np.inf else ("log",)

    @property
    def nuisance(self) -> float:
        return self.theta

    def variance(self, mean: Mean) -> Floats:
        return mean.value * (1 + mean.value / self.theta)

    def variance_rate(self, mean: Mean) -> Floats:
        return 1 / mean.value + 1 / (mean.value + self.theta)

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        if self.theta == np.inf:
            return super().unit_deviance(y, mean, residual)
        return deviance_at(y, mean.value, residual, self.theta, log_shift(y, mean.value, residual, self.theta))

    def _at_own_mean(self, counts: Floats) -> Floats:
        if self.theta == np.inf:
            return super()._at_own_mean(counts)
        return log_poisson_peak(counts) + (log_gamma_peak(self.theta) - log_gamma_peak(counts + self.theta))

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        if self.theta == np.inf:
            return super().distribution(mean, precision, dispersion)
        return count_distribution(mean.value, precision, self.theta)

    def natural_parameter(self, mean: Mean) -> Floats:
        return super().natural_parameter(mean) if self.theta == np.inf else -np.log1p(self.theta / mean.value)

    def with_best_nuisance(self, response: Response, mean: Mean, dispersion: float | None) -> "NegativeBinomial":
        y, mu, weight = response.y, mean.value, response.weight
        # The slope of the likelihood in 1/θ at the Poisson end.
        excess = total((y - mu) ** 2 - y, weight)
        if excess <= 0:
            return replace(self, theta=np.inf)
        counts, tally = tallied(y, weight)
        log_theta = float(np.log(total(mu * mu, weight) / excess if self.theta == np.inf else self.theta))
        low, high = -np.inf, np.inf
        for _ in range(100):
            theta = np.exp(log_theta)
            if theta > 1e7 * max(response.mean, 1):  # the extra variance is then below rounding
                return replace(self, theta=np.inf)
            # The derivatives in θ are those at each count's own mean, less those of half the deviance.
            points = np.append(counts + theta, theta)
            peaks = gamma_peak(points)[1:] / [points, points * points]
            own_slope, own_bend = (peaks[:, -1:] - peaks[:, :-1]) @ tally
            shifted = y + theta
            ratio = shifted / (mu + theta)
            gap = ratio - 1
            slope = own_slope + total(np.log(ratio) - gap, weight)
            bend = theta * (own_bend + total(gap * gap / shifted, weight)) + slope
            low, high = (log_theta, high) if slope > 0 else (low, log_theta)
            step = float(np.clip(-slope / bend if bend < 0 else 2 * np.sign(slope), -2, 2))
            log_theta = log_theta + step if low <= log_theta + step <= high else (low + high) / 2
            if abs(step) < 1e-5 or high - low < 1e-9:
                break
        return replace(self, theta=float(np.exp(log_theta)))
