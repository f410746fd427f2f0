"""A fit applied to rows: its results, their errors, and the rows that have no ordinary answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Term
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import Output
from glmserve.core.families.response import Response
from glmserve.core.inference.effects_in_rows import EffectsInRows
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.group_report import reported_effects
from glmserve.core.levels import UNSEEN
from glmserve.core.solvers.predictors import Member, Predictors

Interval = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Prediction:
    """`GlmPrediction` and `JointPrediction` are its two kinds. A row with no answer holds NaN.

    A `precision` is each row's prior weight times its trials.
    """

    fit: Fit
    terms: Terms
    design: Design
    offsets: Mapping[str, Floats]
    not_estimable: Bools
    out_of_range: Bools
    groups: EffectsInRows | None = field(default=None, kw_only=True)
    is_typical: bool = field(default=False, kw_only=True)  # a level that is not known has effects of exactly 0

    @property
    def outputs(self) -> Sequence[Output]:
        raise NotImplementedError

    @property
    def values(self) -> Sequence[Floats]:
        """One for each of the `outputs`, as are the errors and the confidence intervals."""
        raise NotImplementedError

    @property
    def gradients(self) -> Sequence[Mapping[int, Floats]]:
        """For each output, its slope in each predictor that it depends on."""
        raise NotImplementedError

    @property
    def std_errors(self) -> Sequence[Floats]:
        raise NotImplementedError

    def confidence_intervals(self, level: float) -> Sequence[Interval]:
        """Made on the scale of each output's link, and mapped back."""
        raise NotImplementedError

    def quantile(self, tail: float, precision: Floats | None, *, upper: bool) -> Floats:
        """The point that leaves `tail`, at most a half, of a new observation's chance below it, or above it.

        It allows for the error in the coefficients by moving the mean a standard errors, and then taking the quantile
        b normal deviates out. With a² + b² = t², shared in proportion to the two variances, this is exact for least
        squares.
        """
        raise NotImplementedError

    def prediction_interval(self, level: float, precision: Floats | None) -> Interval:
        tail = (1 - level) / 2
        return self.quantile(tail, precision, upper=False), self.quantile(tail, precision, upper=True)

    @property
    def link(self) -> Floats:
        """The mean's linear predictor."""
        raise NotImplementedError

    @property
    def at_limit(self) -> Bools:
        """The rows in which an output is at the end of its range, through an infinite coefficient."""
        raise NotImplementedError

    @property
    def choice(self) -> Ints:
        """For a classifier, the place of each row's likeliest label, or -1."""
        raise NotImplementedError

    def variance(self, precision: Floats | None) -> Floats:
        """Var(Y|x)"""
        raise NotImplementedError

    def zero_probability(self, precision: Floats | None) -> Floats:
        raise NotImplementedError

    @property
    def natural_parameter(self) -> Floats:
        raise NotImplementedError

    def distribution(self, precision: Floats | None, noise: float) -> Distribution:
        """Of a new observation, if the coefficients are right. `noise` is the dispersion, unless that is among them."""
        raise NotImplementedError

    def deviances(self, response: Response) -> Floats:
        """Of one copy of each row. It is infinite where what the fit ruled out has happened."""
        raise NotImplementedError

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors(self.terms, self.fit.family)

    @property
    def original_mean(self) -> Floats:
        """The mean in the units that the target had before any log or root. A new group's effect is averaged over."""
        if (transform := self.fit.transform) is None:
            return self.values[0]
        variance = 0.0 if self.groups is None or self.is_typical else self.groups.variance_of_new_levels
        if (
            self.fit.variant.has_dispersion_model and self.fit.family_name == "gaussian"
        ):  # no one smearing suits all rows
            return transform.without_residuals().mean(self.values[0], variance + self.variance(None))
        return transform.mean(self.values[0], variance)

    def contributions(self) -> dict[str, Floats]:
        """Each term's reported coefficients times its functions. NaN where that involves an infinite one."""
        member, unanswered, result = self.predictors.members[0], np.isnan(self.values[0]), {}
        raw = self.predictors.design_of(member, self.design).unconditioned()
        for name, span in self.terms.layout.functions.items():
            coefficients = np.zeros(self.terms.layout.n_functions)
            coefficients[span] = self.fit.estimates[span]
            infinite = np.isnan(coefficients)
            undefined = unanswered | (raw.times(infinite.astype(np.float64)) != 0) if infinite.any() else unanswered
            result[name] = np.where(undefined, np.nan, raw.times(np.where(infinite, 0, coefficients)))
        if self.groups is not None:
            effects = self.groups.contributions(reported_effects(self.terms, self.fit))
            result |= {name: np.where(unanswered, np.nan, own) for name, own in effects.items()}
        is_hidden = self.fit.family.thresholds or self.terms.absorbs
        return {name: own for name, own in result.items() if not (name == INTERCEPT and is_hidden)}

    def variance_of_groups(self, member: Member) -> Floats | float:
        """What the groups' effects add to a predictor's error. A group that training did not see has its own."""
        variance: Floats | float = 0.0
        if self.groups is not None and member.span.start == 0:
            variance = self.groups.added_variance(self.fit.covariance_root, self.fit.scale)
            variance = variance if self.is_typical else variance + self.groups.variance_of_new_levels
        for term in member.terms.terms if self.fit.smoothing is not None and not self.is_typical else ():
            effects = [own.basis for own in term.components if member.terms.bases[own.basis].kind == "random_effect"]
            inputs = [self.design.inputs[self.terms.basis_places(member.part)[index]][0] for index in effects]
            if (is_new := np.any([codes == UNSEEN for codes in inputs], axis=0)).any():
                added = np.zeros(self.design.n_rows)
                added[is_new] = self._variance_of_new_group(member, term, effects, np.flatnonzero(is_new))
                variance = variance + added
        return variance

    def _variance_of_new_group(self, member: Member, term: Term, effects: list[int], rows: Ints) -> Floats:
        """Σ fⱼ²·dispersion/λⱼ, where f are the functions that the effect multiplies: 1, or x for a random slope."""
        assert self.fit.smoothing is not None
        terms, others = member.terms, [part for part in term.components if part.basis not in effects]
        sizes = [len(part.kept(terms.bases[part.basis])) for part in term.components]
        if not all(sizes):
            return np.zeros(len(rows))
        strengths = self.fit.smoothing[member.span][terms.layout.functions[term.name]].reshape(sizes, order="F")
        of_one_group = strengths[tuple(slice(None if part in others else 1) for part in term.components)]
        variances = self.fit.scale / of_one_group.ravel(order="F")
        layout = Layout(terms.bases, [term.model_copy(update={"components": others})])
        multiplied = self.design.take(rows).of_some(layout, self.terms.basis_places(member.part)).unconditioned()
        return np.concatenate([variances @ functions**2 for _, functions in multiplied.pieces()])
