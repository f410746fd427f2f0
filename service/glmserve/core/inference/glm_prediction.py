"""The predictions of a model with one linear predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.base import Family
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import Output
from glmserve.core.families.links import Mean
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.prediction import Interval, Prediction


@dataclass(frozen=True, eq=False)
class GlmPrediction(Prediction):
    """`eta` is ±∞ in rows that are separated."""

    family: Family
    eta: Floats
    mean: Mean

    @classmethod
    def of(
        cls, fit: Fit, terms: Terms, design: Design, offsets: Mapping[str, Floats], unusable: Bools | None
    ) -> "GlmPrediction":
        family = fit.family
        assert isinstance(family, Family)

        def breaks(probes: Floats) -> Bools:
            broken = np.zeros(design.n_rows, bool)
            if not probes.size:
                return broken
            for probe in probes.T:
                broken |= np.abs(design.times(probe)) > 1
            return broken if unusable is None else broken & ~unusable

        eta, not_estimable = design.times(fit.coefficients, offsets.get(MEAN)), breaks(fit.aliased_probes)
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
        (low, high), mean = family.eta_range, family.link.to_mean(eta)
        is_valid = np.isfinite(mean.value)
        if (low, high) != (-np.inf, np.inf):
            is_valid &= (low <= eta) & (eta <= high)
        out_of_range = ~(excused | is_valid)
        if np.count_nonzero(out_of_range):
            eta[out_of_range] = np.nan
            mean = family.link.to_mean(eta)
        return cls(fit, terms, design, offsets, not_estimable, out_of_range, family, eta, mean)

    @property
    def outputs(self) -> Sequence[Output]:
        return [Output(MEAN, None, self.family.link)]

    @property
    def values(self) -> Sequence[Floats]:
        return [self.mean.value]

    @property
    def gradients(self) -> Sequence[Mapping[int, Floats]]:
        return [{0: self.mean.slope}]

    @property
    def link(self) -> Floats:
        return self.eta

    @property
    def at_limit(self) -> Bools:
        return np.isinf(self.eta)

    @property
    def choice(self) -> Ints:
        return np.where(np.isnan(self.mean.value), -1, self.mean.value >= 0.5)

    @cached_property
    def link_error(self) -> Floats:
        norms = self.design.squared_norms(self.fit.covariance_root, well_conditioned=self.fit.well_conditioned)
        is_plain = self.fit.smoothing is None and self.groups is None
        variance = self.design.per_row(norms) + (
            0.0 if is_plain else self.variance_of_groups(self.predictors.members[0])
        )
        return np.where(np.isfinite(self.eta), np.sqrt(np.maximum(variance, 0)), np.nan)

    def _critical_value(self, level: float) -> Floats:
        return self.fit.critical_value(level, None if self.groups is None else self.groups.degrees)

    @property
    def std_errors(self) -> Sequence[Floats]:
        return [self.link_error * np.abs(self.mean.slope)]

    def variance(self, precision: Floats | None) -> Floats:
        variance = self.fit.scale * self.family.variance(self.mean) / (1 if precision is None else precision)
        return np.where(np.isnan(self.eta), np.nan, variance)

    def zero_probability(self, precision: Floats | None) -> Floats:
        """A mean of 0 makes a 0 certain, so the deviance of a 0 is -2φ times the log of its chance."""
        noise = np.nan if self.fit.noise is None else self.fit.noise
        return np.asarray(np.exp(self.deviances(Response(np.zeros(len(self.eta)), precision)) / (-2 * noise)))

    @property
    def natural_parameter(self) -> Floats:
        return self.family.natural_parameter(self.mean)

    def distribution(self, precision: Floats | None, noise: float) -> Distribution:
        precision = np.ones(len(self.eta)) if precision is None else precision
        return self.family.distribution(self.family.link.safely(self.eta), precision, noise)

    def deviances(self, response: Response) -> Floats:
        return self.family.deviances(response, self.eta)

    def _shifted(self, shift: Floats) -> Floats:
        """η moved by `shift`, but not out of the range in which the mean is valid."""
        family, moved = self.family, self.eta + shift
        if family.link.name == "inverse" and family.eta_range[0] == -np.inf:  # the mean has a pole at η = 0
            return np.where(moved * self.eta < 0, 0.0 * self.eta, moved)
        return moved.clip(*family.eta_range)

    def confidence_intervals(self, level: float) -> Sequence[Interval]:
        reach = self._critical_value(level) * self.link_error
        a, b = (self.family.link.to_mean(self._shifted(shift)).value for shift in (-reach, reach))
        return [(np.minimum(a, b), np.maximum(a, b))]

    def quantile(self, tail: float, precision: Floats | None, *, upper: bool) -> Floats:
        fit, mean, level = self.fit, self.mean.value, 1 - 2 * tail
        precision = np.ones(len(mean)) if precision is None else np.where(precision > 0, precision, np.nan)
        noise, t = np.nan if fit.noise is None else fit.noise, self._critical_value(level)
        spread = np.sqrt(noise * self.family.variance(self.mean) / precision)
        angle = np.arctan2(np.abs(self.confidence_intervals(level)[0][upper] - mean), t * spread)
        eta = self._shifted((1 if upper else -1) * np.sign(self.mean.slope) * t * np.sin(angle) * self.link_error)
        end = self._quantiles(eta, special.ndtr(-t * np.cos(angle)), precision, noise, upper)
        return np.where(np.isinf(self.eta) | (spread == 0), mean, end)

    def prediction_interval(self, level: float, precision: Floats | None) -> Interval:
        lower, upper = super().prediction_interval(level, precision)
        if self.family.is_discrete:
            return lower, upper
        # A very skewed law can put even a high quantile below its mean.
        ((least, most),) = self.confidence_intervals(level)
        return np.where(least < lower, least, lower), np.where(most > upper, most, upper)

    def _quantiles(self, eta: Floats, tail: Floats, precision: Floats, noise: float, upper: bool) -> Floats:
        family = self.family

        def of_block(block: Block) -> Floats:
            distribution = family.distribution(family.link.to_mean(eta[block.rows]), precision[block.rows], noise)
            return distribution.quantile(tail[block.rows], upper=upper)

        return np.where(np.isnan(precision), np.nan, self.design.per_row(of_block))
