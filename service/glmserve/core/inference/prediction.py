"""A fit applied to rows: the linear predictor, its standard error, and the rows that have no ordinary answer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Term
from glmserve.core.design.terms import Terms
from glmserve.core.families.links import Mean
from glmserve.core.inference.fit import Fit
from glmserve.core.levels import UNSEEN


@dataclass(frozen=True, eq=False)
class Prediction:
    """`eta` is ±∞ in rows that are separated, and NaN in rows with no answer."""

    fit: Fit
    design: Design
    eta: Floats
    mean: Mean
    not_estimable: Bools
    out_of_range: Bools
    extra_variance: Floats | float = 0.0

    @classmethod
    def of(cls, fit: Fit, design: Design, offset: Floats | None, unusable: Bools | None = None) -> "Prediction":
        def breaks(probes: Floats) -> Bools:
            broken = np.zeros(design.n_rows, bool)
            if not probes.size:
                return broken
            for probe in probes.T:
                broken |= np.abs(design.times(probe)) > 1
            return broken if unusable is None else broken & ~unusable

        eta, not_estimable = design.times(fit.coefficients, offset), breaks(fit.aliased_probes)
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
        (low, high), mean = fit.family.eta_range, fit.family.link.to_mean(eta)
        is_valid = np.isfinite(mean.value)
        if (low, high) != (-np.inf, np.inf):
            is_valid &= (low <= eta) & (eta <= high)
        out_of_range = ~(excused | is_valid)
        if np.count_nonzero(out_of_range):
            eta[out_of_range] = np.nan
            mean = fit.family.link.to_mean(eta)
        return cls(fit, design, eta, mean, not_estimable, out_of_range)

    def with_new_groups(self, terms: Terms) -> "Prediction":
        """A group that training did not see has a random effect of its own, whose variance adds to the error."""
        variance = self.extra_variance
        for term in terms.terms if self.fit.smoothing is not None else ():
            effects = [part.basis for part in term.components if terms.bases[part.basis].kind == "random_effect"]
            if (is_new := np.any([self.design.inputs[index][0] == UNSEEN for index in effects], axis=0)).any():
                added = np.zeros(self.design.n_rows)
                added[is_new] = self._variance_of_new_group(terms, term, effects, np.flatnonzero(is_new))
                variance = variance + added
        return self if variance is self.extra_variance else replace(self, extra_variance=variance)

    def _variance_of_new_group(self, terms: Terms, term: Term, effects: list[int], rows: Ints) -> Floats:
        """Σ fⱼ²·dispersion/λⱼ, where f are the functions that the effect multiplies: 1, or x for a random slope."""
        assert self.fit.smoothing is not None
        others = [part for part in term.components if part.basis not in effects]
        sizes = [len(part.kept(terms.bases[part.basis])) for part in term.components]
        if not all(sizes):
            return np.zeros(len(rows))
        strengths = self.fit.smoothing[terms.layout.functions[term.name]].reshape(sizes, order="F")
        of_one_group = strengths[tuple(slice(None if part in others else 1) for part in term.components)]
        variances = self.fit.scale / of_one_group.ravel(order="F")
        layout = Layout(terms.bases, [term.model_copy(update={"components": others})])
        multiplied = Design(layout, self.design.take(rows).inputs, len(rows), raw=True)
        return np.concatenate([variances @ functions**2 for _, functions in multiplied.pieces()])

    @cached_property
    def link_error(self) -> Floats:
        norms = self.design.squared_norms(self.fit.covariance_root, well_conditioned=self.fit.well_conditioned)
        return np.where(np.isfinite(self.eta), np.sqrt(self.design.per_row(norms) + self.extra_variance), np.nan)

    @property
    def std_error(self) -> Floats:
        return np.asarray(self.link_error * np.abs(self.mean.slope))

    def variance(self, precision: Floats | None) -> Floats:
        """Var(Y|x)"""
        variance = self.fit.scale * self.fit.family.variance(self.mean) / (1 if precision is None else precision)
        return np.where(np.isnan(self.eta), np.nan, variance)

    def contributions(self, terms: Terms) -> dict[str, Floats]:
        """Each term's reported coefficients times its functions. NaN where that involves an infinite coefficient."""
        raw, unanswered, result = self.design.unconditioned(), np.isnan(self.eta), {}
        for name, span in terms.layout.functions.items():
            coefficients = np.zeros(len(self.fit.estimates))
            coefficients[span] = self.fit.estimates[span]
            infinite = np.isnan(coefficients)
            undefined = unanswered | (raw.times(infinite.astype(np.float64)) != 0) if infinite.any() else unanswered
            result[name] = np.where(undefined, np.nan, raw.times(np.where(infinite, 0, coefficients)))
        return result

    def _shifted(self, shift: Floats) -> Floats:
        """η moved by `shift`, but not out of the range in which the mean is valid."""
        family, moved = self.fit.family, self.eta + shift
        if family.link.name == "inverse" and family.eta_range[0] == -np.inf:  # the mean has a pole at η = 0
            return np.where(moved * self.eta < 0, 0.0 * self.eta, moved)
        return moved.clip(*family.eta_range)

    def confidence_interval(self, level: float) -> tuple[Floats, Floats]:
        """Made on the link scale, and mapped back."""
        reach = self.fit.critical_value(level) * self.link_error
        a, b = (self.fit.family.link.to_mean(self._shifted(shift)).value for shift in (-reach, reach))
        return np.minimum(a, b), np.maximum(a, b)

    def prediction_interval(self, level: float, precision: Floats | None) -> tuple[Floats, Floats]:
        """Each end moves the mean by a standard errors and then takes the quantile b normal deviates out.

        With a² + b² = t², shared in proportion to the two variances, this is exact for least squares.
        """
        fit, family, mean = self.fit, self.fit.family, self.mean.value
        precision = np.ones(len(mean)) if precision is None else np.where(precision > 0, precision, np.nan)
        noise, t = np.nan if fit.noise is None else fit.noise, fit.critical_value(level)
        spread = np.sqrt(noise * family.variance(self.mean) / precision)
        ends = []
        for side, (sign, bound) in enumerate(zip((-1, 1), self.confidence_interval(level), strict=True)):
            angle = np.arctan2(np.abs(bound - mean), t * spread)
            eta = self._shifted(sign * np.sign(self.mean.slope) * t * np.sin(angle) * self.link_error)
            end = self._quantiles(eta, special.ndtr(-t * np.cos(angle)), precision, noise, side)
            if not family.is_discrete:  # a very skewed law can put even a high quantile below its mean
                end = np.maximum(end, bound) if side else np.minimum(end, bound)
            ends.append(np.where(np.isinf(self.eta) | (spread == 0), mean, end))
        return ends[0], ends[1]

    def _quantiles(self, eta: Floats, tail: Floats, precision: Floats, noise: float, side: int) -> Floats:
        family = self.fit.family

        def of_block(block: Block) -> Floats:
            distribution = family.distribution(family.link.to_mean(eta[block.rows]), precision[block.rows], noise)
            return distribution.quantile(tail[block.rows], upper=bool(side))

        return np.where(np.isnan(precision), np.nan, self.design.per_row(of_block))
