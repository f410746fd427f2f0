"""A fit applied to rows: the linear predictor, its standard error, and the rows that have no ordinary answer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.gaussian import Gaussian
from glmserve.core.families.links import Mean
from glmserve.core.inference.fit import Fit


@dataclass(frozen=True, eq=False)
class Prediction:
    """`eta` is ±∞ in rows that are separated, and NaN in rows with no answer."""

    fit: Fit
    design: Design
    eta: Floats
    not_estimable: Bools
    out_of_range: Bools

    @classmethod
    def of(cls, fit: Fit, design: Design, offset: Floats | None, unusable: Bools | None = None) -> "Prediction":
        def breaks(probes: Floats) -> Bools:
            broken = np.zeros(design.n_rows, bool)
            for probe in probes.T:
                broken |= np.abs(design.times(probe)) > 1
            return broken if unusable is None else broken & ~unusable

        eta, not_estimable = design.times(fit.weights, offset), breaks(fit.aliased_probes)
        if fit.directions.size:
            undecided = breaks(fit.separated_probes) & ~not_estimable
            for direction in fit.directions.T:
                side = design.times(direction)
                decided = undecided & (np.abs(side) > 1)
                eta[decided] = np.inf * side[decided]
                undecided &= ~decided
            not_estimable |= undecided
        excused = not_estimable if unusable is None else not_estimable | unusable
        eta[excused] = np.nan
        low, high = fit.family.eta_range
        out_of_range = ~excused & ~((low <= eta) & (eta <= high) & np.isfinite(fit.family.link.to_mean(eta).value))
        eta[out_of_range] = np.nan
        return cls(fit, design, eta, not_estimable, out_of_range)

    @cached_property
    def mean(self) -> Mean:
        return self.fit.family.link.to_mean(self.eta)

    @cached_property
    def link_error(self) -> Floats:
        norms = self.design.squared_norms(self.fit.covariance_root, well_conditioned=self.fit.well_conditioned)
        return np.where(np.isfinite(self.eta), np.sqrt(self.design.per_row(norms)), np.nan)

    @property
    def std_error(self) -> Floats:
        return np.asarray(self.link_error * np.abs(self.mean.slope))

    def variance(self, precision: Floats | None) -> Floats:
        """Var(Y|x)"""
        return self.fit.scale * self.fit.family.variance(self.mean) / (1 if precision is None else precision)

    def contributions(self, terms: Terms) -> dict[str, Floats]:
        """Each term's reported weights times its functions. NaN where that involves an infinite weight."""
        raw, unanswered, result = self.design.unconditioned(), np.isnan(self.eta), {}
        for name, span in terms.layout.functions.items():
            weights = np.zeros(len(self.fit.estimates))
            weights[span] = self.fit.estimates[span]
            infinite = np.isnan(weights)
            undefined = unanswered | (raw.times(infinite.astype(np.float64)) != 0) if infinite.any() else unanswered
            result[name] = np.where(undefined, np.nan, raw.times(np.where(infinite, 0, weights)))
        return result

    def confidence_interval(self, level: float) -> tuple[Floats, Floats]:
        """Made on the link scale, cut to the range in which the mean is valid, and mapped back."""
        family, reach = self.fit.family, self.fit.critical_value(level) * self.link_error
        low, high = family.eta_range
        bounds = (low, high)
        if family.link.name == "inverse" and low == -np.inf:  # the mean has a pole at η = 0
            bounds = (np.where(self.eta > 0, 0.0, -np.inf), np.where(self.eta < 0, -0.0, np.inf))  # type: ignore[assignment]
        a, b = (family.link.to_mean(end.clip(*bounds)).value for end in (self.eta - reach, self.eta + reach))
        return np.minimum(a, b), np.maximum(a, b)

    def prediction_interval(self, level: float, precision: Floats | None) -> tuple[Floats, Floats]:
        """The family's own quantiles, taken as many normal deviates further out as the mean's error calls for."""
        fit, family = self.fit, self.fit.family
        precision = np.ones(len(self.eta)) if precision is None else precision
        noise = np.nan if fit.noise is None else fit.noise
        variance, error = noise * family.variance(self.mean) / precision, self.std_error
        if isinstance(family, Gaussian):
            reach = fit.critical_value(level) * np.sqrt(variance + error**2)
            return self.mean.value - reach, self.mean.value + reach
        deviates = fit.critical_value(level) * np.sqrt(1 + error**2 / variance)
        tail = special.ndtr(-np.minimum(deviates, 8))

        def of_block(block: Block) -> tuple[Floats, Floats]:
            mean = family.link.to_mean(self.eta[block.rows])
            return family.distribution(mean, precision[block.rows], noise).interval(tail[block.rows])

        lower, upper = np.hstack([np.empty((2, 0)), *self.design.map(of_block)])
        if fit.labels is None:
            # Where the mean's error dwarfs the noise, no quantile is far enough out, and the errors are added instead.
            lowest, highest = self.confidence_interval(level)
            near, far = (
                np.hypot(end - self.mean.value, fit.critical_value(level) * np.sqrt(variance))
                for end in (lowest, highest)
            )
            wide = [np.clip(end, *family.means) for end in (self.mean.value - near, self.mean.value + far)]
            lower, upper = np.where(deviates > 5, wide, [lower, upper])
        certain = np.isinf(self.eta) | (variance == 0)
        return np.where(certain, self.mean.value, lower), np.where(certain, self.mean.value, upper)
