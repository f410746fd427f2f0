"""A fit's outputs, averaged over some rows."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.effects.quantities import Quantity
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.effects_in_rows import EffectsInRows
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.predicting import predicted
from glmserve.core.inference.prediction import Prediction
from glmserve.core.solvers.predictors import Predictors

Scale = Literal["response", "link"]

_NODES = 31
_NOT_ESTIMABLE = "It needs predictions that the training rows could not fix, such as those of an empty cell."
_AT_A_LIMIT = "It rests on an infinite weight, so it has no error."


class Rows(NamedTuple):
    design: Design
    offsets: Mapping[str, Floats]


class Averager:
    """Each row has a `share` of its group's average. Random effects are averaged over their distribution, and the
    rows' own levels of them must be unseen."""

    def __init__(
        self, fit: Fit, terms: Terms, scale: Scale, shares: Floats, groups: Ints | None, n_groups: int
    ) -> None:
        self._fit, self._terms, self._scale, self._predictors = fit, terms, scale, Predictors(terms, fit.family)
        self._shares, self._groups, self._n_groups = shares, groups, n_groups
        self.limits: Bools | None = None  # the rows that are at a limit as they stand

    def __call__(self, rows: Rows, multiples: Floats | float = 1.0) -> list[list[Quantity]]:
        """For each output, for each group. Each row's share may be multiplied, as for a difference quotient."""
        shares, note = self._shares * multiples, None
        values: list[Floats] = []
        slopes: list[dict[int, Floats]] = []
        in_variance: list[Floats] = []
        for node, weight, prediction in self._predictions(rows):
            for place, (value, gradient) in enumerate(self._outputs(prediction)):
                if place == len(values):
                    values.append(np.zeros(1)), slopes.append({}), in_variance.append(np.zeros(1))  # type: ignore[func-returns-value]
                values[place] = value if node is None else values[place] + weight * value
                for member, slope in gradient.items():
                    slopes[place][member] = slope if node is None else slopes[place].get(member, 0) + weight * slope
                if node is not None:
                    in_variance[place] = in_variance[place] + weight * node * gradient.get(0, 0)
        if self._fit.directions.size:
            note = _AT_A_LIMIT if self.limits is not None and (prediction.at_limit != self.limits).any() else None
            self.limits = prediction.at_limit if self.limits is None else self.limits
            slopes = [{member: np.nan_to_num(slope) for member, slope in own.items()} for own in slopes]
        results = []
        for value, gradient, spread in zip(values, slopes, in_variance, strict=True):
            totals = self._summed(value * shares)
            errors = self._errors(
                rows.design, prediction.groups, {m: own * shares for m, own in gradient.items()}, spread * shares
            )
            errors = errors * np.nan if note else errors
            notes = (note if np.isfinite(total) else _NOT_ESTIMABLE for total in totals)
            results.append(list(map(Quantity, np.where(np.isfinite(totals), totals, np.nan).tolist(), errors, notes)))
        return results

    def _outputs(self, prediction: Prediction) -> Iterator[tuple[Floats, Mapping[int, Floats]]]:
        if self._scale == "link":
            return iter([(prediction.link, {0: np.ones(1)})])
        return zip(prediction.values, prediction.gradients, strict=True)

    def _predictions(self, rows: Rows) -> Iterator[tuple[Floats | None, float, Prediction]]:
        """With the weight of each, and where random effects are averaged out, how its η moves with their variance."""
        fit, terms, (design, offsets) = self._fit, self._terms, rows
        if not terms.is_mixed or self._scale == "link" or fit.link == "identity":
            yield None, 1.0, predicted(fit, terms, design, offsets)
            return
        deviations, (nodes, weights) = (
            np.sqrt(EffectsInRows(fit, terms, design).variance_of_new_levels),
            hermegauss(_NODES),
        )
        paces = np.divide(0.5, deviations, out=np.zeros(len(deviations)), where=deviations > 0)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            yield (
                node * paces,
                weight,
                predicted(fit, terms, design, {**offsets, MEAN: offsets.get(MEAN, 0) + node * deviations}),
            )

    def _summed(self, values: Floats) -> Floats:
        return (
            np.array([values.sum()])
            if self._groups is None
            else np.bincount(self._groups, values, self._n_groups).astype(float)
        )

    def _errors(
        self, design: Design, effects: EffectsInRows | None, slopes: Mapping[int, Floats], spread: Floats
    ) -> Floats:
        """As groups by independent errors."""
        fit, n_members = self._fit, len(self._predictors.members)
        if not fit.has_errors or fit.dispersion is None:
            return np.empty((self._n_groups, 0))
        sums = np.zeros((n_members, self._n_groups, design.layout.n_stored))
        if self._groups is None:
            sums[list(slopes), 0] = design.sum_here(
                lambda block: [block.sums(own[block.rows]) for own in slopes.values()]
            )
        else:
            sums[list(slopes)] = design.group_sums(
                lambda b: [own[b.rows] for own in slopes.values()], self._groups, self._n_groups
            )
        gradient = self._predictors.gathered([own.T for own in sums]).T
        if effects is None or 0 not in slopes:
            return np.asarray(gradient @ fit.covariance_root)
        groups = np.zeros(design.n_rows, np.intp) if self._groups is None else self._groups
        if self._terms.absorbs:
            moved, own = effects.errors_of_sums(slopes[0], groups, self._n_groups)
            return np.hstack([(gradient - moved) @ fit.covariance_root, own * np.sqrt(fit.scale)])
        errors = gradient @ fit.covariance_root
        if fit.effects[0].covariance_slopes is None:
            return np.asarray(errors)
        of_variances = effects.errors_of_variances(spread, groups, self._n_groups)
        if fit.robust_root is None:  # the first errors are the coefficients' own, with which the variances move
            of_variances[:, : errors.shape[1]] += errors
            return of_variances
        return np.hstack([errors, of_variances])
