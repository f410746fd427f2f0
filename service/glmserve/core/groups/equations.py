"""The equations of random effects that have been scaled to a variance of 1: M = ZᵀWZ + I.

The widest grouping's part of M has a small block for each level, whose inverse is RRᵀ. With E = RᵀZ₁ᵀWZ₂, what is
left for the rest is Z₂ᵀWZ₂ + I - EᵀE.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from glmserve.core import spill
from glmserve.core.arrays import Floats, Ints
from glmserve.core.groups import kernels
from glmserve.core.groups.factors import Factor, Inverse, Ordering, dense_factor
from glmserve.core.groups.rows import GroupedRows

# The errors that groupings share are kept if they take no more numbers than this.
MOST_SHARED = 250_000
# Equations that take more products than they have entries are taken as dense, unseen, up to this size.
_MOST_TAKEN_AS_DENSE = 2000


class Equations:
    def __init__(
        self, rows: GroupedRows, multipliers: Sequence[Floats], weight: Floats, ordering: Ordering | None
    ) -> None:
        """The `ordering` of earlier equations over the same rows is used again."""
        self.rows, self.multipliers, self.ordering = rows, multipliers, ordering
        n_levels, width = rows.shapes[0]
        self._roots = np.zeros((n_levels, width, width))
        kernels.invert_levels(rows.codes[0], multipliers[0], weight, self._roots)
        self.log_determinant = -2 * float(np.log(self._roots.diagonal(axis1=1, axis2=2)).sum())
        self._factor: Factor | None = None
        if rows.n_rest and self.is_positive:
            self._others = np.hstack(list(map(rows.in_full, multipliers[1:])))
            self._joins = [rows.by_cell((own * weight)[:, None] * self._others) for own in self._scaled.T]
            self._factor = self._factorised(weight)
            self.log_determinant += np.nan if self._factor is None else self._factor.log_determinant

    def _factorised(self, weight: Floats) -> Factor | None:
        rows, (starts, columns, _) = self.rows, self.rows.cells
        if self.ordering is None and np.square(np.diff(starts), dtype=float).sum() > rows.n_rest**2 > 0:
            self.ordering = Ordering.dense(rows.n_rest) if rows.n_rest <= _MOST_TAKEN_AS_DENSE else None
        is_dense = self.ordering is not None and self.ordering.order is None
        matrix = rows.reduced(self._others, weight, () if is_dense else self._joins) + sparse.eye_array(rows.n_rest)
        self.ordering = self.ordering or Ordering.of(matrix)
        spill.limits().check("memory_limit", self.ordering.n_bytes, "The crossed random effects need {}")
        if not is_dense:
            return self.ordering.factorised(matrix)
        upper = matrix.toarray()
        for join in self._joins:
            kernels.subtract_level_products(starts, columns, join.data, upper)
        return dense_factor(upper)

    @property
    def is_positive(self) -> bool:
        return bool(np.isfinite(self.log_determinant))

    @cached_property
    def _scaled(self) -> Floats:
        """Z₁R"""
        return np.asarray(
            np.einsum(
                "na,nab->nb", self.rows.in_full(self.multipliers[0]), self._roots.take(self.rows.codes[0], axis=0)
            )
        )

    def solve(self, right: Floats) -> Floats:
        """For a vector, or for each column of a matrix."""
        n_widest, columns = self.rows.ends[0], right.reshape(len(right), -1)
        widest = np.einsum("lab,lar->lbr", self._roots, self.rows.split(columns)[0])
        if self._factor is None:
            return self._completed(widest, columns[n_widest:]).reshape(right.shape)
        rest = columns[n_widest:] - sum(join.T @ widest[:, a] for a, join in enumerate(self._joins))
        return self._completed(widest, self._factor.solve(rest)).reshape(right.shape)

    def _completed(self, widest: Floats, rest: Floats) -> Floats:
        for a, join in enumerate(self._joins if len(rest) else ()):
            widest[:, a] -= join @ rest
        result = np.einsum("lab,lbr->lar", self._roots, widest).reshape(self.rows.ends[0], rest.shape[1])
        return np.vstack([result, rest]) if len(rest) else np.asarray(result)

    @cached_property
    def _inverse(self) -> tuple[Inverse, Floats, Floats]:
        """That of the rest's equations; E times that, by cell; and for each level, I plus that times Eᵀ."""
        assert self._factor is not None
        inverse, (starts, columns, _) = self._factor.inverse(), self.rows.cells
        cells = np.column_stack([join.data for join in self._joins])
        kernels.multiply_on_pattern(starts, columns, cells, *inverse, crossed := np.zeros(cells.shape))
        n_levels, width = self.rows.shapes[0]
        levels, inner = np.repeat(np.arange(n_levels), np.diff(starts)), np.empty((n_levels, width, width))
        for a, b in product(range(width), repeat=2):
            inner[:, a, b] = (a == b) + np.bincount(levels, crossed[:, a] * cells[:, b], n_levels)
        return inverse, crossed, inner

    @cached_property
    def blocks(self) -> list[Floats]:
        """For each grouping, each level's own block of M⁻¹."""
        if self._factor is None:
            return [np.einsum("lab,lcb->lac", self._roots, self._roots)]
        inverse, _, inner = self._inverse
        result = [np.einsum("lab,lcb->lac", np.einsum("lab,lbc->lac", self._roots, inner), self._roots)]
        for own in self.rows.split(np.arange(self.rows.ends[-1], dtype=float) - self.rows.ends[0])[1:]:
            down, across = np.broadcast_arrays(own[:, :, None].astype(int), own[:, None].astype(int))
            result.append(inverse.at(down.ravel(), across.ravel()).reshape(down.shape))
        return result

    def row_variances(self) -> Floats:
        """zᵀM⁻¹z for each row."""
        scaled, rows = self._scaled, self.rows
        if self._factor is None:
            return np.asarray(np.einsum("na,na->n", scaled, scaled))
        (inverse, crossed, inner), others = self._inverse, self._others
        result: Floats = np.einsum("na,nab,nb->n", scaled, inner.take(rows.codes[0], axis=0), scaled)
        for a in range(others.shape[1]):
            result -= 2 * others[:, a] * np.einsum("na,na->n", scaled, crossed[rows.cells.of_rows[:, a]])
            for b in range(a + 1):
                result += (2 - (a == b)) * others[:, a] * others[:, b] * inverse.at(*rows.columns[:, [a, b]].T)
        return result

    def between(self, first: int, second: int) -> tuple[Ints, Floats]:
        """For two groupings, one row of each pair of levels that has rows, and that pair's block of M⁻¹."""
        rows, (inverse, crossed, _) = self.rows, self._inverse
        keys = rows.codes[first].astype(np.int64) * rows.shapes[second][0] + rows.codes[second]
        chosen, ends = np.unique(keys, return_index=True)[1], np.cumsum([0, *(width for _, width in rows.shapes[1:])])
        across = slice(ends[second - 1], ends[second])
        if first == 0:
            return chosen, -self._roots[rows.codes[0][chosen]] @ crossed[rows.cells.of_rows[chosen, across]].swapaxes(
                1, 2
            )
        down, right = np.broadcast_arrays(
            rows.columns[chosen, ends[first - 1] : ends[first], None], rows.columns[chosen, None, across]
        )
        return chosen, inverse.at(down.ravel(), right.ravel()).reshape(down.shape)

    def errors(self) -> tuple[list[Floats], Floats]:
        """M⁻¹ as each level's own block plus SSᵀ. Where S would be too large, it is empty and the blocks are whole."""
        rows = self.rows
        if self._factor is None or rows.ends[-1] * rows.n_rest > MOST_SHARED:
            return self.blocks, np.empty((rows.ends[-1], 0))
        root = np.asarray(np.linalg.cholesky(self._factor.solve(np.eye(rows.n_rest))), np.float64)
        own = [np.einsum("lab,lcb->lac", self._roots, self._roots), *map(np.zeros_like, self.blocks[1:])]
        return own, self._completed(np.zeros((*rows.shapes[0], rows.n_rest)), root)
