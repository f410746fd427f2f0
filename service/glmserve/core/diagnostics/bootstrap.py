"""Bias against variance, by refitting to bootstrap samples. A sample is counts, or new targets, over one design."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats, mean
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.estimation import bare_fit
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.predicting import predicted
from glmserve.core.inference.solving import has_closed_form, solve, solve_like

# Up to these sizes least squares is done for all replicates at once.
_MOST_BATCHED_VALUES, _MOST_BATCHED_FUNCTIONS = 2**23, 40


@dataclass(frozen=True, eq=False)
class Resampling:
    """The same draws serve every model of a sweep, so that their figures differ by the model alone."""

    method: Literal["rows", "parametric"]
    replicates: int
    seed: int
    n_rows: int

    def generator(self, replicate: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, replicate])

    def counts(self, replicate: int) -> Floats:
        picks = self.generator(replicate).integers(self.n_rows, size=self.n_rows)
        return np.bincount(picks, minlength=self.n_rows).astype(np.float64)

    @cached_property
    def all_counts(self) -> Floats:
        return np.array([self.counts(replicate) for replicate in range(self.replicates)])


class JudgedRows(NamedTuple):
    """Where the replicates are judged."""

    design: Design
    response: Response
    unusable: Bools | None = None


class Decomposition(NamedTuple):
    bias_squared: float
    variance: float
    training_error: float
    failed: int
    mean: Floats
    row_variance: Floats
    curves: list[Floats]


class Bootstrap:
    def __init__(
        self, terms: Terms, design: Design, frame: Frame, target: Target, method: Method, resampling: Resampling
    ) -> None:
        self.terms, self.design, self.target, self.method, self.resampling = terms, design, target, method, resampling
        with progress.stage(0, 1 / resampling.replicates):
            self.response, (self.solution,) = target.response, solve(terms, design, frame, [target], method)
        self.fit = bare_fit(terms, self.solution, method, target)
        self.fitted = predicted(self.fit, terms, design, self.response.offsets)

    def decompose(self, held_out: JudgedRows | None, n_curves: int) -> Decomposition:
        rows = held_out or JudgedRows(self.design, self.response)
        out_of_bag = held_out is None and self.resampling.method == "rows"
        # Sums are taken about the whole fit's own predictions, so that a small variance keeps its digits.
        center = np.nan_to_num(self._means(self.fit, rows))
        count, first, second = np.zeros((3, rows.design.n_rows))
        curves: dict[int, Floats] = {}
        n_fitted = 0
        for replicates, predictions in self._predictions(rows):
            n_fitted += len(replicates)
            curves |= {r: curve.copy() for r, curve in zip(replicates[:n_curves], predictions, strict=False)}
            curves = dict(sorted(curves.items())[:n_curves])
            predictions -= center
            left_out = np.isnan(predictions)
            if out_of_bag:
                counts = (
                    self.resampling.all_counts[replicates]
                    if len(replicates) > 1
                    else self.resampling.counts(replicates[0])
                )
                left_out |= counts > 0
            if left_out.any():
                predictions[left_out] = 0
                count -= left_out.sum(axis=0)
            count += len(replicates)
            first += predictions.sum(axis=0)
            second += np.einsum("ln,ln->n", predictions, predictions)
        average, variance = center + first / count, np.maximum(second / count - (first / count) ** 2, 0)
        if rows.unusable is not None:
            average[rows.unusable] = variance[rows.unusable] = np.nan
        judged = np.isfinite(average + variance)
        weight = judged * (1.0 if rows.response.weight is None else rows.response.weight)
        bias, spread = (
            np.where(judged, values, 0) @ weight / weight.sum()
            for values in ((average - rows.response.y) ** 2, variance)
        )
        training = mean(np.nan_to_num(self.fitted.values[0] - self.response.y) ** 2, self.response.weight)
        return Decomposition(
            bias, spread, training, self.resampling.replicates - n_fitted, average, variance, [*curves.values()]
        )

    def _means(self, fit: Fit, rows: JudgedRows) -> Floats:
        return predicted(fit, self.terms, rows.design, rows.response.offsets).values[0]

    def _predictions(self, rows: JudgedRows) -> Iterator[tuple[list[int], Floats]]:
        """Replicates' numbers, each with its predictions. NaN marks a row that a replicate cannot estimate."""
        remaining = list(range(self.resampling.replicates))
        if self._can_batch(rows):
            done, coefficients = self._batched()
            predictions = coefficients @ rows.design.dense()
            if done:
                yield done, predictions if rows.response.offset is None else predictions + rows.response.offset
            remaining = sorted(set(remaining) - set(done))
        for replicate in progress.steps(remaining):
            if (fit := self._refitted(replicate)) is not None:
                yield [replicate], self._means(fit, rows)[None]

    def _sample(self, replicate: int) -> Response:
        if self.resampling.method == "rows":
            return self.response.repeated(self.resampling.counts(replicate))
        response = self.response
        distribution = self.fitted.distribution(response.precision, self._noise)
        try:
            drawn = distribution.draw(self.resampling.generator(replicate))
        except ValueError:
            raise RefusalError(
                "invalid_data", "Some fitted means are too extreme to draw from. Use the method 'rows'."
            ) from None
        return replace(response, y=np.resize(drawn, len(response.y)))

    @cached_property
    def _noise(self) -> float:
        family, df = self.solution.family, max(self.response.n_rows - self.solution.edf, 1)
        if self.method.dispersion or not (isinstance(family, Family) and family.estimates_dispersion):
            return self.method.dispersion or 1.0
        return max(family.likely_dispersion(self.response, self.solution.deviance, df), 1e-300)

    def _refitted(self, replicate: int) -> Fit | None:
        sample = self.target._replace(response=self._sample(replicate))
        try:
            return bare_fit(
                self.terms, solve_like(self.solution, self.terms, self.design, sample, self.method), self.method, sample
            )
        except RefusalError:
            return None

    def _can_batch(self, rows: JudgedRows) -> bool:
        n_functions, n_rows = self.terms.layout.n_functions, max(self.design.n_rows, rows.design.n_rows)
        size = n_rows * max(self.resampling.replicates, n_functions**2 // 2)
        small = n_functions <= _MOST_BATCHED_FUNCTIONS and size <= _MOST_BATCHED_VALUES
        return small and has_closed_form(self.terms, self.method) and self.solution.rank == n_functions

    def _batched(self) -> tuple[list[int], Floats]:
        """All Gram matrices from one product. A replicate that is near singular is left for a fit of its own."""
        root, weight, replicates = self.solution.cholesky.root, self.response.weight, self.resampling.replicates
        x = root.T @ self.design.dense()  # orthonormal in the whole sample, so each replicate is close to the identity
        weighted = x if weight is None else x * weight
        if self.resampling.method == "parametric":
            noise = np.array([self._sample(replicate).y for replicate in range(replicates)]) - self.fitted.link
            return list(range(replicates)), self.solution.coefficients + noise @ weighted.T @ root.T
        down, across = np.tril_indices(len(x))
        products = np.vstack(
            [*(weighted[j] * x[: j + 1] for j in range(len(x))), weighted * (self.response.y - self.fitted.link)]
        )
        sums, grams = self.resampling.all_counts @ products.T, np.empty((replicates, len(x), len(x)))
        grams[:, down, across] = grams[:, across, down] = sums[:, : len(down)]
        sound = np.flatnonzero(np.linalg.eigvalsh(grams)[:, 0] > 1e-7)
        steps = np.linalg.solve(grams[sound], sums[sound, len(down) :, None])[..., 0]
        return sound.tolist(), self.solution.coefficients + steps @ root.T
