"""Numbers with heavy tails: a location μ, a squared scale φ, and ν degrees of freedom. An infinite ν is the normal."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import scipy

from glmserve.core.arrays import Bools, Floats, quantiles
from glmserve.core.families.base import TINY
from glmserve.core.families.distributions import Distribution, Standard
from glmserve.core.families.likelihood import (
    LEVELS_OFF,
    Arguments,
    Derivatives,
    Likelihood,
    Margin,
    log_scale,
    vanishing_spread,
)
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak
from glmserve.core.families.traits import Predictor, Variant
from glmserve.core.levels import Level

NU = "nu"
# Beyond this log ν the density is the normal one, to rounding.
_MOST_LOG_NU = 60
_FIRST_NU = 5


def _log_constant(nu: Floats) -> tuple[Floats, Floats, Floats]:
    """log Γ((ν+1)/2) - log Γ(ν/2) - ½·log νπ, and its first two derivatives in log ν."""
    a, log_ratio = nu / 2, np.log1p(1 / nu)
    b, own, next_ = a + 0.5, gamma_peak(a), gamma_peak(a + 0.5)
    slope = a * log_ratio - 0.5 + own[1] - next_[1] * (a / b)
    bend = slope + 0.25 / b + own[2] - next_[2] * (a / b) ** 2
    return b * log_ratio - 0.5 + own[0] - next_[0] - np.log(2 * np.pi) / 2, slope, bend


class StudentT(Likelihood):
    abilities = Likelihood.abilities | {"nu"}
    weights_divide_dispersion = True
    default_link = "identity"
    links = ("identity", "log")
    means = (-np.inf, np.inf)

    def __init__(self, link: Link, nuisance: float | None, variant: Variant, labels: tuple[Level, ...]) -> None:
        super().__init__(link, nuisance, variant, labels)
        self.predictors += (Predictor(NU),) * (nuisance is None)

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def _nu(self, arguments: Arguments) -> Floats:
        return np.array([self.nuisance]) if self.nuisance else np.exp(np.minimum(arguments[2], _MOST_LOG_NU))

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        fitted, scale, nu = self.link.safely(arguments[0]), log_scale(arguments[1], prior), self._nu(arguments)
        precision, residual = np.exp(-scale), y - fitted.value
        square = residual * residual * precision
        # A row counts for `trust`, which falls as it lies further out. `inner` and `outer` add up to 1.
        inverse, log_tail = 1 / (nu + square), np.log1p(square / nu)
        trust, inner, outer = (nu + 1) * inverse, nu * inverse, square * inverse
        pull, (constant, slope, bend) = residual * precision * fitted.slope, _log_constant(nu)
        score, trust_slope = trust * pull, inner * (square - 1) * inverse
        scores = [score, (trust * square - 1) / 2, slope + ((nu + 1) * outer - nu * log_tail) / 2]
        curvatures = {
            (0, 0): precision * trust * (inner - outer) * fitted.slope**2
            - score * self.link.bend(arguments[0], fitted),
            (0, 1): score * inner,
            (1, 1): trust * square * inner / 2,
            (0, 2): -trust_slope * pull,
            (1, 2): -trust_slope * square / 2,
            (2, 2): nu * (log_tail / 2 - outer) + (nu + 1) * outer * inner / 2 - bend,
        }
        return Derivatives.of(scale + (nu + 1) * log_tail - 2 * constant, scores[: len(self.predictors)], curvatures)

    def _center_and_spread(self, response: Response) -> tuple[float, float]:
        """Medians, since a wild row would set the mean and the variance."""
        half, frequency = np.array([0.5]), response.frequency
        y = response.y if response.offset is None or self.link.name == "log" else response.y - response.offset
        center = float(quantiles(y, half, frequency)[0])
        gaps = np.abs(y - center)
        return center, 1.4 * float(quantiles(gaps, half, frequency)[0]) or float(gaps.mean())

    def start(self, response: Response) -> list[float]:
        center, spread = self._center_and_spread(response)
        level = self.level_of_mean(response)[0] if self.link.name == "log" else center
        scale = np.log(spread**2 * response.total_weight / response.n_rows + TINY)
        return [level, float(scale), float(np.log(_FIRST_NU))][: len(self.predictors)]

    def units(self, response: Response) -> list[float]:
        spread = 1.0 if self.link.is_unit_free else self._center_and_spread(response)[1] or 1.0
        return [spread, 1.0, 1.0][: len(self.predictors)]

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        location, scale = self.link.to_mean(arguments[0]).value, np.exp(log_scale(arguments[1], prior) / 2)
        return Standard(scipy.stats.t, {"df": np.minimum(self._nu(arguments), 1e12), "loc": location, "scale": scale})

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        nu = self._nu(arguments)
        return np.asarray(np.exp(log_scale(arguments[1], prior)) * np.where(nu > 2, nu / (nu - 2), np.inf))

    def margins(self, y: Floats) -> Iterable[Margin]:
        return [Margin({0: 1}), Margin({1: 1}), Margin({2: 1}, up=LEVELS_OFF)][: len(self.predictors)]

    def explain_limit(self, part: str, rises: bool) -> str | None:
        return "has tails no heavier than the normal's: ν is infinite, and this is the gaussian fit."

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        if (found := vanishing_spread(y, self.values(arguments)[0], np.exp(arguments[1]), converged)) is None:
            return None
        residuals = np.abs(y - self.link.to_mean(arguments[0]).value)
        rows = found[1] & (residuals <= 10 * np.exp(arguments[1] / 2))
        return f"{found[0]}. A small ν makes this likely, so try giving `nu` a value such as 4", rows

    def cautions(self, response: Response, arguments: Callable[[], Arguments], edf: float) -> list[tuple[str, str]]:
        if (nu := self._nu(arguments())[0]) > 2:
            return []
        lacks = "no variance" if nu > 1 else "no mean or variance, and `mean` is its median"
        return [("heavy_tails", f"has tails so heavy (ν = {nu:.3g}) that it has {lacks}.")]

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return super().figures(constants) | {NU: self.nuisance or float(np.exp(constants[NU]))}
