"""The multinomial likelihood. Its coefficients are those of each class but the first, one class after another."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.families.multinomial import class_totals, softmax
from glmserve.core.solvers.factorisation import Cholesky, RowWeights, by_cholesky
from glmserve.core.solvers.objective import Curvature, Objective, Point
from glmserve.core.solvers.rank import Factoriser, NullSpace, null_space, null_space_of_gram
from glmserve.core.solvers.solution import Separation


class _ByCholesky(Factoriser):
    """QR would need the rows of every class stacked, so a multinomial fit does without it."""

    def by_qr(self, gram: Floats, row_weights: RowWeights) -> Cholesky | None:
        return by_cholesky(gram if self.penalty is None else self.penalty.added_to(gram), self.kept)


@dataclass(frozen=True, eq=False)
class MultinomialObjective(Objective):
    """`ruled_out` (classes by rows) marks where separation has taken a class's probability to 0."""

    ruled_out: Bools | None = None

    typical_mean = 0.5

    @cached_property
    def _classes(self) -> Ints:
        return self.response.y.astype(np.intp)

    def level_coefficients(self, constant: Floats) -> Floats:
        logs = np.log(
            class_totals(self.response, self.n_outputs + 1) + 1e-3 * self.response.total_weight / len(self._classes)
        )
        return np.kron(logs[1:] - logs[0], constant)

    def factoriser(self, null: NullSpace | None = None) -> Factoriser:
        if null is None:
            n = self.design.layout.n_functions
            free = np.arange(n) if self.penalty is None else self.penalty.free[self.penalty.free < n]
            null = null_space(self.design, self.response.present, free).repeated(self.n_outputs)
        return _ByCholesky(self.design, self.response.present, null, self.penalty)

    def _stored(self, coefficients: Floats) -> Floats:
        return np.ascontiguousarray(self.design.layout.to_stored(coefficients.reshape(self.n_outputs, -1).T).T)

    def _etas(self, block: Block, stored: Floats) -> Floats:
        return np.array([np.zeros(block.n_rows), *map(block.times, stored)])

    def _probabilities(self, block: Block, stored: Floats) -> Floats:
        etas = self._etas(block, stored)
        return softmax(etas if self.ruled_out is None else np.where(self.ruled_out[:, block.rows], -np.inf, etas))

    def _pair_halves(self, block: Block, pair_weights: Any) -> Floats:
        return np.array([block.half_gram(pair_weights(a, b)) for a, b in combinations(range(self.n_outputs + 1), 2)])

    def _assembled(self, halves: Floats) -> Floats:
        """Σ over pairs of classes of (eₐ - e_b)(eₐ - e_b)ᵀ ⊗ XᵀWₐ_bX, less the first class."""
        n, size = self.n_outputs + 1, self.design.layout.n_functions
        result = np.zeros((n, size, n, size))
        for (a, b), gram in zip(combinations(range(n), 2), map(self.design.whole_gram, halves), strict=True):
            result[a, :, a] += gram
            result[b, :, b] += gram
            result[a, :, b] = result[b, :, a] = -gram
        return result[1:, :, 1:].reshape(self.n_outputs * size, -1)

    def unpenalised(self, coefficients: Floats, curvature: Curvature | None) -> Point:
        stored, weight = self._stored(coefficients), self.response.weight

        def of_block(block: Block) -> list[Any]:
            p, observed = self._probabilities(block, stored), (self._classes[block.rows], np.arange(block.n_rows))
            deviances = -2 * np.log(np.maximum(p[observed], 1e-300))
            weighted = p.copy() if weight is None else p * weight[block.rows]
            halves = self._pair_halves(block, lambda a, b: weighted[a] * p[b]) if curvature else 0.0
            weighted[observed] -= 1 if weight is None else weight[block.rows]
            deviance = deviances.sum() if weight is None else deviances @ weight[block.rows]
            held_out = 0.0 if self.held_out is None else deviances @ self.held_out[block.rows]
            return [deviance, -np.array([block.sums(row) for row in weighted[1:]]), halves, held_out]

        deviance, sums, halves, held_out = self.design.sum(of_block)
        score = self.design.layout.to_functions(sums.T).T.ravel()
        return Point(
            coefficients,
            deviance,
            deviance,
            score,
            curvature,
            self._assembled(halves) if curvature else None,
            np.nan,
            held_out,
        )

    def diagonal(self, coefficients: Floats) -> Floats:
        stored, weight = self._stored(coefficients), self.response.weight

        def of_block(block: Block) -> list[Floats]:
            p = self._probabilities(block, stored)[1:]
            return [np.array([block.squares(v) for v in p * (1 - p) * (1 if weight is None else weight[block.rows])])]

        return self.design.layout.squares_to_functions(self.design.sum(of_block)[0].T).T.ravel()

    def pearson(self, coefficients: Floats) -> float:
        return np.nan

    def find_separation(self, step: Floats) -> Separation | None:
        """As for two classes, with a pair of a row and a class other than its own in place of a row."""
        open_pairs = np.arange(self.n_outputs + 1)[:, None] != self._classes
        open_pairs &= (True if self.response.present is None else self.response.present) & (
            True if self.ruled_out is None else ~self.ruled_out
        )

        def margins(direction: Floats) -> Floats:
            stored = self._stored(direction)
            etas = np.hstack(list(self.design.map(lambda block: self._etas(block, stored))))
            return np.asarray((etas[self._classes, np.arange(len(self._classes))] - etas) * open_pairs)

        outward = margins(step)
        pairs = outward > max(-30 * outward.min(), 1e-6 * outward.max())
        while pairs.any():
            null = self._relations(open_pairs & ~pairs)
            if not len(null.aliased):
                return None
            direction = null.vectors @ np.linalg.lstsq(null.vectors, step)[0]
            clear = margins(direction) > (tolerance := 1e-6 * np.abs(step).max())
            if clear[pairs].all():
                return Separation(pairs, direction[:, None] / tolerance, null)
            pairs &= clear
        return None

    def _relations(self, pairs: Bools) -> NullSpace:
        def of_block(block: Block) -> list[Floats]:
            kept, own = pairs[:, block.rows], self._classes[block.rows]
            return [
                self._pair_halves(block, lambda a, b: ((own == a) & kept[b] | (own == b) & kept[a]).astype(np.float64))
            ]

        gram = self._assembled(self.design.sum(of_block)[0])
        return null_space_of_gram(
            gram, self.design.n_rows, np.arange(len(gram)) if self.penalty is None else self.penalty.free
        )

    def without(self, separation: Separation) -> "MultinomialObjective | None":
        is_decided = separation.rows.sum(axis=0) == self.n_outputs
        present = self.response.present
        return (
            None
            if (is_decided if present is None else is_decided[present]).all()
            else replace(self, ruled_out=separation.rows)
        )
