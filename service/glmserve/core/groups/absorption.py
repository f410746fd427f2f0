"""Weighted least squares on the indicators of some factors.

The widest is eliminated exactly. The rest are found by conjugate gradients, which are given a factorisation of the
equations once they have spent what that costs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.errors import RefusalError
from glmserve.core.groups import kernels
from glmserve.core.groups.factors import Factor, Ordering
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.parallel import MIN_THREADED_ROWS, ordered_map

# Writing the equations out costs about as much as this many steps, so they are not looked at sooner.
_PATIENCE = 25
_MOST_STEPS = 20_000
# The equations are singular. This share of their diagonal is added to factorise them, and the steps take it out again.
_RIDGE = 1e-10
# A column with less than this share of its weight left, once the widest factor is out, lies within that one's levels.
_ROUNDING = 1e-12
_MULTIPLICATIONS_PER_ENTRY = 4


class Projection(NamedTuple):
    """For some vectors V: their effects (ZᵀWZ)⁻ZᵀWV, and the products of the parts of V that those explain."""

    effects: Floats
    explained: Floats


class Absorption:
    def __init__(self, rows: GroupedRows, weight: Floats, earlier: "Absorption | None" = None) -> None:
        """The factorisation of an `earlier` one, under other weights, still serves to speed up the steps."""
        self.rows, self.weight, self.n_widest = rows, weight, rows.ends[0]
        self.totals = rows.sums(rows.multipliers, weight)
        self.inverses = np.divide(1, self.totals, out=np.zeros(len(self.totals)), where=self.totals > 0)
        self._factor: Factor | None = None if earlier is None else earlier._factor
        middle = int(np.searchsorted(rows.starts, rows.n_rows // 2)) if rows.n_rows >= MIN_THREADED_ROWS else 0
        self._halves = [half for half in (slice(0, middle), slice(middle, self.n_widest)) if half.start < half.stop]

    @cached_property
    def _scales(self) -> Floats:
        """One over the diagonal of the equations for the rest."""
        rows, diagonal = self.rows, np.zeros(self.rows.n_rest)
        kernels.add_centred_squares(rows.starts, rows.columns, self.weight, self.inverses, diagonal)
        is_live = diagonal > _ROUNDING * self.totals[self.n_widest :]
        return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=is_live)

    @cached_property
    def joins(self) -> sparse.csr_array:
        """Z₁ᵀWZ₂, with each level divided by the root of its weight."""
        rows = self.rows
        scaled = self.weight * np.sqrt(self.inverses)[rows.codes[0]]
        return rows.by_cell(np.broadcast_to(scaled[:, None], rows.columns.shape))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The equations for the rest."""
        return self.rows.reduced(np.ones(self.rows.columns.shape), self.weight, [self.joins])

    def projection(self, sums: Floats, tolerances: Floats, start: Floats | None = None) -> Projection:
        """From ZᵀWV. Each tolerance bounds the squares that are left to explain in a vector."""
        n_widest, n_vectors = self.n_widest, sums.shape[1]
        effects = sums * self.inverses[:, None]
        gaps = np.zeros((self.rows.n_rest, n_vectors))
        for first in range(0, n_vectors if self.rows.n_rest else 0, 4):
            own = slice(first, min(first + 4, n_vectors))
            means, right = _padded(-effects[:n_widest, own]), _padded(sums[n_widest:, own])
            rest = np.zeros(right.shape) if start is None else _padded(start[n_widest:, own])
            left = right - self._product(rest, means)
            self._improve(rest, left, means, _padded(tolerances[None, own])[0])
            width = own.stop - first
            effects[:n_widest, own], effects[n_widest:, own] = -means[:, :width], rest[:, :width]
            gaps[:, own] = left[:, :width]
        # With the gaps in the equations counted, the error is of the second order.
        explained = sums.T @ effects + effects[n_widest:].T @ gaps
        return Projection(effects, (explained + explained.T) / 2)

    def _product(self, vectors: Floats, means: Floats) -> Floats:
        rows = self.rows

        def of_half(levels: slice) -> Floats:
            starts, out = rows.starts[levels.start : levels.stop + 1], np.zeros(vectors.shape)
            kernels.add_centred_product(
                starts, rows.columns, self.weight, self.inverses[levels], vectors, means[levels], out
            )
            return out

        return np.asarray(sum(ordered_map(of_half, self._halves, rows.n_rows)))

    def _improve(self, rest: Floats, left: Floats, means: Floats, tolerances: Floats) -> None:
        """Conjugate gradients, in place. `left` is the equations' gap, and `means` are minus the widest effects."""
        start, direction, before = rest.copy(), np.zeros(rest.shape), np.full(4, np.inf)
        scratch, is_factorised = np.zeros(means.shape), False
        for step in range(_MOST_STEPS):
            if step >= _PATIENCE and not is_factorised and step >= self._steps_worth_a_factor:
                self._factorise()
                is_factorised, before = True, np.full(4, np.inf)  # the directions begin afresh
            pointer = self._preconditioned(left)
            size = np.einsum("ij,ij->j", left, pointer)
            if not (is_open := size > tolerances).any():
                break
            direction = (pointer + direction * np.divide(size, before, out=np.zeros(4), where=is_open)) * is_open
            scratch.fill(0)
            moved = self._product(direction, scratch) if step < _PATIENCE else self.matrix @ direction
            bend = np.einsum("ij,ij->j", direction, moved)
            length = np.divide(size, bend, out=np.zeros(4), where=bend > 0)
            rest += direction * length
            left -= moved * length
            before, tolerances = np.where(is_open, size, np.inf), np.where(length > 0, tolerances, np.inf)
            progress.reached(0)
        else:
            problem = "The absorbed effects did not settle, as too few rows join their levels. Absorb fewer factors."
            raise RefusalError("not_converged", problem)
        if step:
            self._product(rest - start, means)

    @cached_property
    def _ordering(self) -> Ordering:
        return Ordering.of(self.matrix)

    @cached_property
    def _steps_worth_a_factor(self) -> float:
        return (
            self._ordering.work / (_MULTIPLICATIONS_PER_ENTRY * self.matrix.nnz + 1) if self._ordering.fits else np.inf
        )

    def _factorise(self) -> None:
        ridge = np.where(self._scales > 0, _RIDGE * self.totals[self.n_widest :], 1 + self.totals.max())
        self._factor = self._ordering.factorised(sparse.csr_array(self.matrix + sparse.diags_array(ridge)))

    def _preconditioned(self, left: Floats) -> Floats:
        return left * self._scales[:, None] if self._factor is None else self._factor.solve(left)


def _padded(columns: Floats) -> Floats:
    result = np.zeros((len(columns), 4))
    result[:, : columns.shape[1]] = columns
    return result
