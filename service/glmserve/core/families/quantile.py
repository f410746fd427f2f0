"""Quantiles of the target, each the exact minimum of the pinball loss. No distribution is assumed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from glmserve.core import graph
from glmserve.core.arrays import Bools, Floats, mean, quantiles, thinned
from glmserve.core.errors import listing
from glmserve.core.families.likelihood import Arguments, Derivatives, Likelihood, Output
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN, Predictor, Variant
from glmserve.core.graph import Node
from glmserve.core.levels import Level, level_label

# The standard errors need about this many rows beyond a quantile for each coefficient.
_LEAST_ROWS_BEYOND = 5
# A residual below this share of the target is rounding.
_ROUNDING = 1e-11
# The kernel's standard deviation over the span of the window. A narrower one gives erratic errors.
_KERNEL_SHARE = 0.43


def _rounding(y: Floats) -> float:
    sizes = np.abs(thinned(y))
    return _ROUNDING * (float(np.median(sizes)) or float(sizes.mean()) or 1.0)


def pinball(residuals: Floats, level: float) -> Floats:
    return np.asarray(residuals * (level - (residuals < 0)))


class Density(NamedTuple):
    """Of the errors at a fitted quantile: `average` over the rows, and height·exp(-r²/2·width²) at a residual r."""

    average: float = 1.0
    height: float = 1.0
    width: float = 1.0

    def at(self, residuals: Floats) -> Floats:
        return np.asarray(self.height * np.exp(-0.5 * np.square(residuals / self.width)))

    @classmethod
    def of(cls, level: float, residuals: Floats, response: Response) -> "Density":
        """The average is Siddiqui's difference quotient, over Hall and Sheather's window of quantiles.

        Powell's kernel shares it out among the rows. Its own average would be too high in a tail.
        """
        z = special.ndtri(level)
        shape = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
        reach = min((special.ndtri(0.975) ** 2 * shape / response.n_rows) ** (1 / 3), 0.9 * min(level, 1 - level))
        ends = np.clip(level + np.outer(reach * 2.0 ** np.arange(12), [-1, 1]), 0, 1)
        rounding = _rounding(response.y)
        for window in ends:  # it widens while the targets in it are tied
            if (span := float(np.ptp(quantiles(residuals, window, response.frequency)))) > rounding:
                break
        average, kernel = float(np.ptp(window)) / max(span, rounding), cls(width=_KERNEL_SHARE * max(span, rounding))
        return kernel._replace(average=average, height=average / mean(kernel.at(residuals), response.frequency))


class Quantile(Likelihood):
    """The deviance is twice the mean loss over the quantiles.

    The loss has corners, so the curvature is that of its expectation, which is the density of the errors at 0. Each
    quantile's score and curvature are over a scale. At the `matching_scales` the two agree as a likelihood's do, so
    that REML and the checks can treat them as one's. The calibration is each quantile's scale and `Density`.
    """

    abilities = frozenset(("quantile",))
    default_link = "identity"
    links = ("identity",)
    means = (-np.inf, np.inf)
    told_apart_by = "quantile"
    is_smooth = False

    def __init__(self, link: Link, nuisance: float | None, variant: Variant, labels: tuple[Level, ...]) -> None:
        super().__init__(link, nuisance, variant, labels)
        self.levels = variant.quantiles or (0.5,)
        self.predictors = tuple(Predictor(MEAN, level) for level in self.levels)
        calibration = np.reshape(variant.calibration or (1.0,) * 4 * len(self.levels), (len(self.levels), 4))
        self.scales, self.densities = calibration[:, 0], [Density(*own) for own in calibration[:, 1:].tolist()]
        self.abilities = self.abilities | {"link"} if len(self.levels) == 1 else self.abilities

    @property
    def is_concave(self) -> bool:
        return True

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(k, k) for k in range(len(self.levels))]

    def calibrated(self, scales: Sequence[float], densities: Sequence[Density]) -> "Quantile":
        calibration = tuple(float(x) for scale, own in zip(scales, densities, strict=True) for x in (scale, *own))
        return Quantile(self.link, None, self.variant.model_copy(update={"calibration": calibration}), ())

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        residuals = [y - eta for eta in arguments]
        deviance = np.sum(list(map(pinball, residuals, self.levels)), axis=0) * (2 / len(residuals))
        # The rows that the fit passes through lie on neither side.
        scores = [
            (level - (own < 0)) * (np.abs(own) > _ROUNDING * (np.abs(y) + density.width)) / scale
            for own, level, scale, density in zip(residuals, self.levels, self.scales, self.densities, strict=True)
        ]

        def curvature(k: int, _: int) -> Floats:
            return self.densities[k].at(residuals[k]) / float(self.scales[k])

        return Derivatives(deviance, scores, curvature).times(prior)

    def score_covariance(self) -> Floats:
        """Of one row's scores, if each quantile is right."""
        levels = np.array(self.levels)
        covariance = np.minimum.outer(levels, levels) - np.outer(levels, levels)
        return np.asarray(covariance / np.outer(self.scales, self.scales))

    @property
    def matching_scales(self) -> list[float]:
        return [level * (1 - level) / own.average for level, own in zip(self.levels, self.densities, strict=True)]

    def start(self, response: Response) -> list[float]:
        """These are the exact minima."""
        gaps = response.y if response.offset is None else response.y - response.offset
        return list(np.quantile(gaps, self.levels, method="inverted_cdf", weights=response.weight))

    def units(self, response: Response) -> list[float]:
        return super().units(response)[:1] * len(self.levels)

    @property
    def outputs(self) -> list[Output]:
        return [Output("quantiles", level_label(level), self.link) for level in self.levels]

    def values(self, arguments: Arguments) -> Sequence[Floats]:
        """Where fitted quantiles cross, putting them in order brings them nearer to the truth."""
        return list(np.sort(arguments, axis=0))

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        order = np.argsort(arguments, axis=0)
        return [{k: (source == k).astype(np.float64) for k in range(len(order))} for source in order]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        ordered: list[Node] = []
        for rising in arguments:
            for place, own in enumerate(ordered):
                ordered[place], rising = graph.apply("least", own, rising), graph.apply("greatest", own, rising)
            ordered.append(rising)
        return ordered

    def cautions(self, response: Response, arguments: Callable[[], Arguments], edf: float) -> list[tuple[str, str]]:
        each, n_rows, found = edf / len(self.levels), response.n_rows, []
        if thin := [level for level in self.levels if n_rows * min(level, 1 - level) < _LEAST_ROWS_BEYOND * each]:
            found.append(f"has too few rows beyond the quantile {listing(thin)} for the standard errors to be sure.")
        on_the_fit = (np.abs(response.y - eta) <= _rounding(response.y) for eta in arguments())
        shares = (mean(rows.astype(np.float64), response.frequency) for rows in on_the_fit)
        if max(shares) > max(0.02, 2 * each / n_rows):
            found.append("has many tied values on a fitted quantile. The standard errors assume a continuous target.")
        return [("unreliable_errors", message) for message in found]

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return {}
