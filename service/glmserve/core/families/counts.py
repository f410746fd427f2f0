"""Poisson or negative binomial counts, where the model has other parts. The dispersion φ is 1/θ."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from glmserve.core import graph
from glmserve.core.arrays import Bools, Floats, total
from glmserve.core.families.abilities import OF_A_NUMBER
from glmserve.core.families.base import Family
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import (
    LEVELS_OFF,
    RUINS,
    SETTLES,
    Arguments,
    Derivatives,
    Likelihood,
    Margin,
)
from glmserve.core.families.negative_binomial import deviance_at, log_shift
from glmserve.core.families.poisson import count_distribution
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak, log_poisson_peak
from glmserve.core.families.traits import DISPERSION, Variant
from glmserve.core.graph import Node

# Beyond these logs of μ and θ the limits are reached, to rounding.
_LOG_MEANS, _LOG_THETAS = (-200, 300), (-200, 60)


class Counts(Likelihood):
    abilities = OF_A_NUMBER | {"zero_probability"}
    links = ("log",)
    is_discrete = True
    target_range = "a whole number, 0 or above, where the model has a `zero_model` or a `dispersion_model`"

    def __init__(self, family: Family, nuisance: float | None, variant: Variant) -> None:
        super().__init__(family.link, nuisance, variant, ())
        self._given = nuisance if "theta" in family.abilities else np.inf
        self.predictors = self.predictors[: 1 if self._given else 2]

    def outside_range(self, y: Floats) -> Bools:
        return (y < 0) | (y % 1 > 0)

    def _theta(self, arguments: Arguments) -> Floats:
        return np.exp(np.clip(np.log([self._given]) if self._given else -arguments[1], *_LOG_THETAS))

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        mu, theta = np.exp(np.clip(arguments[0], *_LOG_MEANS)), self._theta(arguments)
        residual, shifted = y - mu, y + theta
        own, with_count, shift = gamma_peak(theta), gamma_peak(shifted), log_shift(y, mu, residual, theta)
        gap, share, saturation = residual / (mu + theta), theta / shifted, mu / (mu + theta)
        score = gap * theta
        by_theta = (own[1] - share * with_count[1]) + theta * (shift - gap)
        curvatures = {
            (0, 0): saturation * shifted * (theta / (mu + theta)),
            (0, 1): score * saturation,
            (1, 1): (share * share * with_count[2] - own[2]) - by_theta - score * gap * share,
        }
        deviance = deviance_at(y, mu, residual, theta, shift) - 2 * (log_poisson_peak(y) + (own[0] - with_count[0]))
        return Derivatives.of(deviance, [score, -by_theta][: len(self.predictors)], curvatures).times(prior)

    def start(self, response: Response) -> list[float]:
        (level, fitted), y = self.level_of_mean(response), response.y
        excess = total((y - fitted) ** 2 - y, response.weight) / total(fitted**2 + 0 * y, response.weight)
        return [level, float(np.log(np.clip(excess, 0.1, 3)))][: len(self.predictors)]

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        mu = np.exp(np.clip(arguments[0], *_LOG_MEANS))
        return count_distribution(mu, np.ones(len(mu)), np.minimum(self._theta(arguments), 1e7 * mu))

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        mu = np.exp(arguments[0])
        return np.asarray(mu * (1 + mu / self._theta(arguments)))

    def described_surprise_at_zero(self, arguments: Sequence[Node]) -> Node:
        """-log P(Y = 0), which is θ·log(1 + μ/θ)."""
        if self._given == np.inf:
            return graph.exp(arguments[0])
        log_theta = graph.number(np.log(self._given)) if self._given else -arguments[1]
        log_theta = graph.apply("greatest", graph.apply("least", log_theta, _LOG_THETAS[1]), _LOG_THETAS[0])
        return graph.exp(log_theta) * graph.log1p(graph.exp(arguments[0] - log_theta))

    def margins(self, y: Floats) -> Iterable[Margin]:
        fate = np.where(y == 0, SETTLES, RUINS)
        return [Margin({0: 1}, down=fate), Margin({1: 1}, up=fate, down=LEVELS_OFF)][: len(self.predictors)]

    def explain_limit(self, part: str, rises: bool) -> str | None:
        if part != DISPERSION or rises:
            return None
        return "varies no more than Poisson counts in the rows named: there θ is infinite, and the fit is Poisson's."

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        rows = (self._theta(arguments) < 1e-6) & (y > 0)
        cause = "θ runs to 0, as the counts have a longer tail than any negative binomial. Give `theta` a value"
        return (cause, rows) if rows.any() and not self._given else None

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        theta = self._given or float(np.exp(-constants.get(DISPERSION, np.nan)))
        return {"dispersion": np.nan if self.variant.has_dispersion_model else 1.0, "theta": theta}
