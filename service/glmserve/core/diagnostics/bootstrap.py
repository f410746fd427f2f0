"""Bias against variance, by refitting to bootstrap samples. A sample is counts, or new targets, over one design."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats, mean
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.response import Response
from glmserve.core.inference.estimation import Method, Target, bare_fit, solve
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.prediction import Prediction
from glmserve.core.solvers.glm import CompleteSeparationError, fit_glm
from glmserve.core.solvers.least_squares import least_squares
from glmserve.core.solvers.solution import Solution
from glmserve.core.solvers.starts import Start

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


class Rows(NamedTuple):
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
    def __init__(self, terms: Terms, design: Design, target: Target, method: Method, resampling: Resampling) -> None:
        self.terms, self.design, self.response, self.resampling = terms, design, target.response, resampling
        (self.solution,) = solve(terms, design, [target], method)
        self.method = replace(method, shape=self.solution.family.shape)
        self.fit = bare_fit(terms, self.solution, method)
        self.fitted = Prediction.of(self.fit, design, self.response.offset)

    def decompose(self, held_out: Rows | None, n_curves: int) -> Decomposition:
        rows = held_out or Rows(self.design, self.response)
        out_of_bag = held_out is None and self.resampling.method == "rows"
        # Sums are taken about the whole fit's own predictions, so that a small variance keeps its digits.
        center = np.nan_to_num(Prediction.of(self.fit, rows.design, rows.response.offset).mean.value)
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
        training = mean(np.nan_to_num(self.fitted.mean.value - self.response.y) ** 2, self.response.weight)
        return Decomposition(
            bias, spread, training, self.resampling.replicates - n_fitted, average, variance, [*curves.values()]
        )

    def _predictions(self, rows: Rows) -> Iterator[tuple[list[int], Floats]]:
        """Replicates' numbers, each with its predictions. NaN marks a row that a replicate cannot estimate."""
        remaining = list(range(self.resampling.replicates))
        if self._can_batch(rows):
            done, weights = self._batched()
            predictions = weights @ rows.design.dense()
            if done:
                yield done, predictions if rows.response.offset is None else predictions + rows.response.offset
            remaining = sorted(set(remaining) - set(done))
        for replicate in remaining:
            if (fit := self._refitted(replicate)) is not None:
                yield [replicate], Prediction.of(fit, rows.design, rows.response.offset).mean.value[None]

    def _sample(self, replicate: int) -> Response:
        if self.resampling.method == "rows":
            return self.response.repeated(self.resampling.counts(replicate))
        family, response = self.solution.family, self.response
        precision = np.ones(len(response.y)) if response.precision is None else response.precision
        distribution = family.distribution(family.link.safely(self.fitted.eta), precision, self._noise)
        return replace(response, y=distribution.draw(self.resampling.generator(replicate)))

    @cached_property
    def _noise(self) -> float:
        family, df = self.solution.family, max(self.response.n_rows - self.solution.rank, 1)
        if self.method.dispersion or not family.estimates_dispersion:
            return self.method.dispersion or 1.0
        return max(family.likely_dispersion(self.response, self.solution.deviance, df), 1e-300)

    def _refitted(self, replicate: int) -> Fit | None:
        family, constant, sample = self.solution.family, self.terms.constant, self._sample(replicate)
        solution: Solution
        try:
            if is_least_squares(family):
                (solution,) = least_squares(self.design, constant, [sample], family)
            else:
                plain = self.solution.separation is None and not self.solution.on_boundary
                start = (
                    Start(self.solution.weights, self.solution.factor)
                    if plain and self.design.n_rows > 20_000
                    else None
                )
                solution = fit_glm(self.design, constant, sample, family, start=start)
        except (RefusalError, CompleteSeparationError):
            return None
        return bare_fit(self.terms, solution, self.method)

    def _can_batch(self, rows: Rows) -> bool:
        n_functions, n_rows = self.terms.layout.n_functions, max(self.design.n_rows, rows.design.n_rows)
        size = n_rows * max(self.resampling.replicates, n_functions**2 // 2)
        small = n_functions <= _MOST_BATCHED_FUNCTIONS and size <= _MOST_BATCHED_VALUES
        return small and is_least_squares(self.solution.family) and self.solution.rank == n_functions

    def _batched(self) -> tuple[list[int], Floats]:
        """All Gram matrices from one product. A replicate that is near singular is left for a fit of its own."""
        root, weight, replicates = self.solution.factor.root, self.response.weight, self.resampling.replicates
        x = root.T @ self.design.dense()  # orthonormal in the whole sample, so each replicate is close to the identity
        weighted = x if weight is None else x * weight
        if self.resampling.method == "parametric":
            noise = np.array([self._sample(replicate).y for replicate in range(replicates)]) - self.fitted.eta
            return list(range(replicates)), self.solution.weights + noise @ weighted.T @ root.T
        down, across = np.tril_indices(len(x))
        products = np.vstack(
            [*(weighted[j] * x[: j + 1] for j in range(len(x))), weighted * (self.response.y - self.fitted.eta)]
        )
        sums, grams = self.resampling.all_counts @ products.T, np.empty((replicates, len(x), len(x)))
        grams[:, down, across] = grams[:, across, down] = sums[:, : len(down)]
        sound = np.flatnonzero(np.linalg.eigvalsh(grams)[:, 0] > 1e-7)
        steps = np.linalg.solve(grams[sound], sums[sound, len(down) :, None])[..., 0]
        return sound.tolist(), self.solution.weights + steps @ root.T
