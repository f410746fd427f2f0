"""Factorising the equations that are left once the widest grouping has been eliminated."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse
from scipy.linalg import lapack

from glmserve.core import spill
from glmserve.core.arrays import Floats, Ints
from glmserve.core.groups import kernels

_ALWAYS_DENSE = 200
# A dense factorisation does this many times more arithmetic in a second.
_DENSE_SPEED = 20
# A column with this many times the root of the size, in entries, is put last, where it fills nothing in.
_CROWDED = 10


class Inverse(NamedTuple):
    """The entries of an inverse that lie where its matrix has entries, and perhaps more, compressed by row."""

    pointers: Ints
    indices: Ints
    values: Floats

    def at(self, rows: Ints, columns: Ints) -> Floats:
        result = np.empty(len(rows))
        kernels.look_up(rows.astype(np.uint32), columns.astype(np.uint32), *self, result)
        return result


class Ordering(NamedTuple):
    """How to factorise matrices of one pattern: in `order`, or if that is None, densely.

    `work` is roughly in multiplications of the sparse kind.
    """

    order: Ints | None
    work: float
    n_bytes: float

    @classmethod
    def dense(cls, size: int) -> "Ordering":
        return cls(None, size**3 / 3 / _DENSE_SPEED, 24.0 * size**2)

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Ordering":
        size = matrix.shape[0]
        dense = cls.dense(size)
        if size <= _ALWAYS_DENSE or matrix.nnz > size**2 / 4:
            return dense
        is_crowded = np.diff(matrix.indptr) > _CROWDED * np.sqrt(size)
        others = np.flatnonzero(~is_crowded)
        if len(others):
            others = others[scipy.sparse.csgraph.reverse_cuthill_mckee(matrix[others][:, others], symmetric_mode=True)]
        order = np.append(others, np.flatnonzero(is_crowded))
        # A row of the factor has no entry before the matrix's first, which bounds the entries of each column.
        ranks, firsts, entries = np.argsort(order), np.arange(size), matrix.tocoo()
        np.minimum.at(firsts, ranks[entries.row], ranks[entries.col])
        counts = np.cumsum(np.bincount(firsts, minlength=size)) - np.arange(size, dtype=float)
        return min(dense, cls(order, float(counts @ counts), 80 * float(counts.sum())), key=lambda own: own.work)

    @property
    def fits(self) -> bool:
        return self.n_bytes <= spill.limits().memory_limit / 2

    def factorised(self, matrix: sparse.csr_array) -> "Factor | None":
        """None unless the matrix is positive definite."""
        if not np.isfinite(matrix.data).all():
            return None
        if self.order is None:
            return dense_factor(matrix.toarray())
        try:
            factor = _SparseFactor(matrix, self.order)
        except RuntimeError:  # a pivot of exactly 0
            return None
        return factor if (factor.pivots > 0).all() else None


class Factor:
    pivots: Floats

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum())

    def solve(self, right: Floats) -> Floats:
        raise NotImplementedError

    def inverse(self) -> Inverse:
        raise NotImplementedError


class _DenseFactor(Factor):
    def __init__(self, lower: Floats) -> None:
        self._lower, self.pivots = lower, lower.diagonal() ** 2

    def solve(self, right: Floats) -> Floats:
        return np.asarray(lapack.dpotrs(self._lower, right, lower=True)[0])

    def inverse(self) -> Inverse:
        half, size = lapack.dpotri(self._lower, lower=True)[0], len(self.pivots)
        half[np.diag_indices(size)] /= 2
        return Inverse(np.arange(size + 1) * size, np.empty(0, int), (half + half.T).ravel("K"))


def dense_factor(upper: Floats) -> Factor | None:
    """From a matrix's upper triangle, which is overwritten."""
    lower, failed = lapack.dpotrf(upper.T, lower=True, overwrite_a=True)
    return None if failed else _DenseFactor(lower)


class _SparseFactor(Factor):
    """SuperLU without pivoting, whose U is then DLᵀ."""

    def __init__(self, matrix: sparse.csr_array, order: Ints) -> None:
        self._order = order
        self._lu = scipy.sparse.linalg.splu(
            matrix[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        self.pivots = self._lu.U.diagonal()

    def solve(self, right: Floats) -> Floats:
        result = np.empty(right.shape)
        result[self._order] = self._lu.solve(right[self._order])
        return result

    def inverse(self) -> Inverse:
        lower = sparse.csc_array(self._lu.L).sorted_indices()
        values = np.zeros(lower.nnz)
        kernels.invert_on_pattern(lower.indptr.astype(int), lower.indices.astype(int), lower.data, self.pivots, values)
        values[lower.indptr[:-1]] /= 2
        entries, origins = lower.tocoo(), self._order[np.argsort(self._lu.perm_c)]
        half = sparse.csr_array((values, (origins[entries.row], origins[entries.col])), shape=lower.shape)
        whole = sparse.csr_array(half + half.T).sorted_indices()
        return Inverse(whole.indptr.astype(int), whole.indices.astype(int), whole.data)
