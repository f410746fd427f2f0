"""Quantiles of the target, each the exact minimum of the pinball loss. No distribution is assumed."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import special

from glmserve.core import graph
from glmserve.core.arrays import Bools, Floats, mean, quantiles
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


def pinball(residuals: Floats, level: float) -> Floats:
    return np.asarray(residuals * (level - (residuals < 0)))


class Quantile(Likelihood):
    """The deviance is twice the mean loss over the quantiles.

    The loss has corners, so the curvature is that of its expectation: the density of the errors at 0, by Powell's
    kernel estimate. Each quantile's score and curvature are over a `scale`, under which they match as a likelihood's
    do, so that REML and the checks can treat them as one's. The calibration is the scales, and then the bandwidths.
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
        self.scales, self.bandwidths = np.reshape(variant.calibration or (1.0,) * 2 * len(self.levels), (2, -1))
        self.abilities = self.abilities | {"link"} if len(self.levels) == 1 else self.abilities

    @property
    def is_concave(self) -> bool:
        return True

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(k, k) for k in range(len(self.levels))]

    def calibrated(self, scales: Sequence[float], bandwidths: Sequence[float]) -> "Quantile":
        calibration = tuple(map(float, (*scales, *bandwidths)))
        return Quantile(self.link, None, self.variant.model_copy(update={"calibration": calibration}), ())

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        residuals = [y - eta for eta in arguments]
        deviance = np.sum(list(map(pinball, residuals, self.levels)), axis=0) * (2 / len(residuals))
        # The rows that the fit passes through lie on neither side.
        scores = [
            (level - (own < 0)) * (np.abs(own) > _ROUNDING * (np.abs(y) + width)) / scale
            for own, level, scale, width in zip(residuals, self.levels, self.scales, self.bandwidths, strict=True)
        ]

        def curvature(k: int, _: int) -> Floats:
            return self._kernel(residuals[k], self.bandwidths[k]) / float(self.scales[k])

        return Derivatives(deviance, scores, curvature).times(prior)

    @staticmethod
    def _kernel(residuals: Floats, bandwidth: float) -> Floats:
        return np.asarray(np.exp(-0.5 * np.square(residuals / bandwidth)) / (bandwidth * np.sqrt(2 * np.pi)))

    def score_covariance(self) -> Floats:
        """Of one row's scores, if each quantile is right."""
        levels = np.array(self.levels)
        covariance = np.minimum.outer(levels, levels) - np.outer(levels, levels)
        return np.asarray(covariance / np.outer(self.scales, self.scales))

    def bandwidth(self, level: float, residuals: Floats, response: Response) -> float:
        """Hall and Sheather's window of quantiles about the level, as the deviation of a kernel of like spread."""
        z = special.ndtri(level)
        shape = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
        reach = min((special.ndtri(0.975) ** 2 * shape / response.n_rows) ** (1 / 3), 0.9 * min(level, 1 - level))
        ends = np.clip(level + np.outer(reach * 2.0 ** np.arange(12), [-1, 1]), 0, 1)  # wider while targets are tied
        widths = np.diff(quantiles(residuals, ends.ravel(), response.frequency).reshape(-1, 2))[:, 0]
        rounding = _ROUNDING * float(np.abs(response.y).mean()) or _ROUNDING
        return float(next(iter(widths[widths > rounding]), rounding) / np.sqrt(12))

    def matching_scale(self, k: int, residuals: Floats, response: Response) -> float:
        """τ(1-τ) over the density, at which the variance of the score equals the curvature."""
        density = mean(self._kernel(residuals, self.bandwidths[k]), response.weight)
        return self.levels[k] * (1 - self.levels[k]) / density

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
        on_the_fit = (np.abs(response.y - eta) <= _ROUNDING * np.abs(response.y).mean() for eta in arguments())
        shares = (mean(rows.astype(np.float64), response.frequency) for rows in on_the_fit)
        if max(shares) > max(0.02, 2 * each / n_rows):
            found.append("has many tied values on a fitted quantile. The standard errors assume a continuous target.")
        return [("unreliable_errors", message) for message in found]

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return {}
