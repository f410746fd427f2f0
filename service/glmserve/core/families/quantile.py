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
_ROUNDING = 4e-15
# The kernel's standard deviation over the span of the window. A narrower one gives erratic errors.
_KERNEL_SHARE = 0.43
# A residual below this share of the kernel's width, or of a typical one, is taken for 0.
_ON_THE_FIT = 1e-7


def _rounding(y: Floats, residuals: Floats) -> float:
    """The size below which a residual is 0."""
    size, spread = (
        float(np.median(own)) or float(own.mean()) for own in (np.abs(thinned(y)), np.abs(thinned(residuals)))
    )
    return _ROUNDING * size + _ON_THE_FIT * spread or _ROUNDING


def pinball(residuals: Floats, level: float) -> Floats:
    return np.asarray(residuals * (level - (residuals < 0)))


class Density(NamedTuple):
    """Of the errors at a fitted quantile: `average` over the rows, and height·exp(-r²/2·width²) at a residual r."""

    average: float = 1.0
    height: float = 1.0
    width: float = 1.0

    def at(self, residuals: Floats) -> Floats:
        """A row that the fit passes through is there by force, which says nothing of its density."""
        kernel = self.height * np.exp(-0.5 * np.square(residuals / self.width))
        return np.where(np.abs(residuals) <= _ON_THE_FIT * self.width, self.average, kernel)

    @classmethod
    def of(cls, level: float, residuals: Floats, response: Response) -> "Density":
        """The average is Siddiqui's difference quotient, over Hall and Sheather's window of quantiles.

        Powell's kernel shares it out among the rows. Its own average would be too high in a tail.
        """
        z = special.ndtri(level)
        shape = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
        reach = min((special.ndtri(0.975) ** 2 * shape / response.n_rows) ** (1 / 3), 0.9 * min(level, 1 - level))
        rounding, frequency = _rounding(response.y, residuals), response.frequency
        forced = mean((np.abs(residuals) <= rounding).astype(np.float64), frequency)
        # The window must reach well past the rows that the fit passes through, and past any tied targets.
        for doublings in range(12):
            window = np.clip(level + max(reach, 1.5 * forced) * 2.0**doublings * np.array([-1, 1]), 0, 1)
            if (span := float(np.ptp(quantiles(residuals, window, frequency)))) > rounding:
                break
        average, kernel = (
            float(np.ptp(window)) / max(span, rounding),
            cls(0.0, 1.0, _KERNEL_SHARE * max(span, rounding)),
        )
        return cls(
            average, average * (1 - forced) / (mean(kernel.at(residuals), frequency) or 1.0) or average, kernel.width
        )


class Quantile(Likelihood):
    """The deviance is twice the mean loss over the quantiles.

    The loss has corners, so the curvature is that of its expectation, which is the density of the errors at 0.
    Each quantile's score and curvature are divided by a scale. At the `matching_scales` the curvature equals the
    score's variance, as in a likelihood, so REML and the checks need no other case for it.
    The calibration holds four numbers for each quantile: its scale, and then the fields of its `Density`.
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
            (level - (own < 0)) * (np.abs(own) > _ON_THE_FIT * density.width + _ROUNDING * np.abs(y)) / scale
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

    def matching_scales(self, response: Response) -> list[float]:
        """A prior weight k multiplies the curvature by k, and the score's variance by k²."""
        weight = 1.0 if response.prior is None else mean(response.prior, response.weight)
        return [
            weight * level * (1 - level) / own.average for level, own in zip(self.levels, self.densities, strict=True)
        ]

    def start(self, response: Response) -> list[float]:
        """These are the exact minima."""
        gaps = response.y if response.offset is None else response.y - response.offset
        return list(np.quantile(gaps, self.levels, method="inverted_cdf", weights=response.weight))

    def units(self, response: Response) -> list[float]:
        """The interquartile range, which no wild row can set."""
        spread = float(np.ptp(quantiles(response.y, np.array([0.25, 0.75]), response.frequency)))
        return [spread or super().units(response)[0]] * len(self.levels)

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
        on_the_fit = (np.abs(response.y - eta) <= _rounding(response.y, response.y - eta) for eta in arguments())
        shares = (mean(rows.astype(np.float64), response.frequency) for rows in on_the_fit)
        if max(shares) > max(0.02, 2 * each / n_rows):
            found.append("has many tied values on a fitted quantile. The standard errors assume a continuous target.")
        return [("unreliable_errors", message) for message in found]

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return {}
