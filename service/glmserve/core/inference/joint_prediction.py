"""The predictions of a model with several linear predictors. Errors are by the delta method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.likelihood import Arguments, Likelihood, Output, in_rows
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.prediction import Interval, Prediction
from glmserve.core.solvers.predictors import Predictors, in_every_row

# A likelihood holds its arguments short of their limits. A deviance above this, at a limit, stands for infinity.
_IMPOSSIBLE = 300


@dataclass(frozen=True, eq=False)
class JointPrediction(Prediction):
    """`etas` are the predictors, and `arguments` the likelihood's, with any limits taken."""

    likelihood: Likelihood
    etas: Sequence[Floats]
    arguments: Arguments
    results: Sequence[Floats]

    @classmethod
    def of(
        cls, fit: Fit, terms: Terms, design: Design, offsets: Mapping[str, Floats], unusable: Bools | None
    ) -> "JointPrediction":
        likelihood = fit.family
        assert isinstance(likelihood, Likelihood)
        predictors = Predictors(terms, likelihood)

        def times(coefficients: Floats, added: Mapping[str, Floats]) -> list[Floats]:
            stored = predictors.stored(coefficients)
            return in_every_row(design, lambda b: predictors.etas(b, stored, added)) or [np.empty(0)] * len(stored)

        etas, is_open = times(fit.coefficients, offsets), np.zeros(design.n_rows, bool)
        for probe in fit.aliased_probes.T:
            for eta, breach in zip(etas, times(probe, {}), strict=True):
                eta[np.abs(breach) > 1] = np.nan
                is_open |= np.abs(breach) > 1
        arguments = likelihood.arguments(etas)
        for direction in fit.directions.T:
            arguments = likelihood.at_limit(arguments, likelihood.arguments(times(direction, {})))
        (low, high), results = likelihood.eta_range, np.array(likelihood.values(arguments))
        is_lost = ~np.isfinite(results).all(axis=0) | (etas[0] < low) | (etas[0] > high)
        excused = np.zeros(design.n_rows, bool) if unusable is None else unusable
        results[:, is_lost | excused] = np.nan
        arguments = [np.where(is_lost | excused, np.nan, own) for own in arguments]
        causes = is_lost & is_open & ~excused, is_lost & ~is_open & ~excused
        return cls(fit, terms, design, offsets, *causes, likelihood, etas, arguments, list(results))

    @property
    def outputs(self) -> Sequence[Output]:
        return self.likelihood.outputs

    @property
    def values(self) -> Sequence[Floats]:
        return self.results

    @property
    def gradients(self) -> Sequence[Mapping[int, Floats]]:
        return self.likelihood.gradients(self.arguments)

    def _answered(self, values: Floats) -> Floats:
        return np.where(np.isnan(self.results[0]), np.nan, values)

    @cached_property
    def _errors(self) -> tuple[Floats, Floats]:
        """Of each output, and of the first predictor."""
        members, n_rows = self.predictors.members, self.design.n_rows
        variances, of_first = np.empty((len(self.results), n_rows)), np.empty(n_rows)
        extra = [np.broadcast_to(self.variance_of_groups(member), n_rows) for member in members]
        for rows, covariance in self.predictors.covariances(self.design, self.fit.covariance_root):
            for k, own in enumerate(extra):
                covariance[k, k] += own[rows]
            gradients = np.zeros((len(variances), *covariance.shape[1:]))
            for output, slopes in zip(gradients, self.likelihood.gradients(in_rows(self.arguments, rows)), strict=True):
                output[list(slopes)] = np.nan_to_num(list(slopes.values()))
            along = gradients.transpose(2, 0, 1)
            variances[:, rows] = (along @ covariance.transpose(2, 0, 1) * along).sum(axis=2).T
            of_first[rows] = covariance[0, 0]
        return np.sqrt(np.maximum(variances, 0)), np.sqrt(np.maximum(of_first, 0))

    @cached_property
    def _linked(self) -> list[Floats]:
        return [output.link.to_eta(own) for output, own in zip(self.outputs, self.results, strict=True)]

    @property
    def std_errors(self) -> Sequence[Floats]:
        return list(np.where(np.isfinite(self._linked), self._errors[0], np.nan))

    def confidence_intervals(self, level: float) -> Sequence[Interval]:
        intervals = []
        for output, linked, error in zip(self.outputs, self._linked, self.std_errors, strict=True):
            reach = self.fit.critical_value(level) * error / output.link.to_mean(linked).slope
            a, b = (output.link.to_mean(np.clip(linked + s * reach, *self.likelihood.eta_range)).value for s in (-1, 1))
            intervals.append((np.minimum(a, b), np.maximum(a, b)))
        return intervals

    def quantile(self, tail: float, precision: Floats | None, *, upper: bool) -> Floats:
        fit, likelihood, arguments = self.fit, self.likelihood, [np.array(own) for own in self.arguments]
        prior = None if precision is None else np.where(precision > 0, precision, np.nan)
        reach = np.full(self.design.n_rows, -special.ndtri(tail))
        if fit.n_rows and fit.df_residual and not likelihood.is_discrete:
            # The likeliest dispersion is too small by the share df/n, and uncertain as in Student's t.
            reach[:] = -special.stdtrit(fit.df_residual, tail) * np.sqrt(fit.n_rows / fit.df_residual)
        if self.outputs[0].name == MEAN:
            (error, *_), of_first = self._errors
            spread = np.sqrt(likelihood.variance(arguments, prior))
            if not likelihood.is_discrete:  # with heavy tails the variance says little of the width, or is infinite
                spread = np.abs(self._quantiles(arguments, prior, reach, upper) - self.results[0]) / reach
            angle = np.nan_to_num(np.arctan2(error, spread))
            side = np.sign(likelihood.link.safely(arguments[0]).slope) * (1 if upper else -1)
            moved = arguments[0] + side * reach * np.sin(angle) * of_first
            arguments[0], reach = moved.clip(*likelihood.eta_range), reach * np.cos(angle)
        return self._quantiles(arguments, prior, reach, upper)

    def _quantiles(self, arguments: Arguments, prior: Floats | None, reach: Floats, upper: bool) -> Floats:
        """At so many normal deviates from the median."""

        def of_block(block: Block) -> Floats:
            own = self.likelihood.distribution(
                in_rows(arguments, block.rows), None if prior is None else prior[block.rows]
            )
            return own.quantile(special.ndtr(-reach[block.rows]), upper=upper)

        return self._answered(self.design.per_row(of_block) + (0 if prior is None else 0 * prior))

    @property
    def link(self) -> Floats:
        first = -self.arguments[0] if self.likelihood.thresholds else self.arguments[0]
        return np.asarray(first + (self.fit.estimates[0] if self.likelihood.thresholds else 0))

    @property
    def at_limit(self) -> Bools:
        return np.asarray(np.isinf(self._linked).any(axis=0) & np.isinf(self.arguments).any(axis=0))

    @property
    def choice(self) -> Ints:
        return np.where(np.isnan(self.results[0]), -1, np.argmax(self.results, axis=0))

    def variance(self, precision: Floats | None) -> Floats:
        return self._answered(self.likelihood.variance(self.arguments, precision))

    def zero_probability(self, precision: Floats | None) -> Floats:
        prior = (
            precision if self.likelihood.weights_divide_dispersion and not self.likelihood.variant.zero_model else None
        )
        deviances = self.deviances(Response(np.zeros(self.design.n_rows), prior))
        return np.asarray(np.exp(deviances / -2))

    def distribution(self, precision: Floats | None, noise: float) -> Distribution:
        return self.likelihood.distribution(self.arguments, precision)

    def deviances(self, response: Response) -> Floats:
        # A predictor that could not be estimated does not matter in a row that has an answer.
        arguments = [np.where(np.isnan(own), 0, own) for own in self.arguments]

        def of_block(block: Block) -> Floats:
            own = response.take(block.rows)
            return self.likelihood.derivatives(own.y, in_rows(arguments, block.rows), own.prior).deviance

        deviances = self.design.per_row(of_block)
        is_ruled_out = self.at_limit & (deviances > _IMPOSSIBLE * (1 if response.prior is None else response.prior))
        return self._answered(np.where(is_ruled_out, np.inf, deviances))
