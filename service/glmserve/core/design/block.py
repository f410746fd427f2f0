"""Some consecutive rows of the design, in stored columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.bases.base import Band
from glmserve.core.design import kernels


class Storage(NamedTuple):
    """The arguments that the kernels share."""

    columns: Any
    shift: Floats
    scale: Floats
    starts: Ints
    values: Any


class Block:
    def __init__(self, rows: slice, n_stored: int, storage: Storage, runs: Sequence[Floats]) -> None:
        self.rows, self.n_stored, self.storage, self.runs = rows, n_stored, storage, runs
        self.n_rows: int = rows.stop - rows.start

    def times(self, coefficients: Floats, offset: Floats | None = None) -> Floats:
        """Xw, plus this block's rows of `offset`."""
        result = np.zeros(self.n_rows) if offset is None else offset[self.rows].copy()
        kernels.add_product(*self.storage, coefficients, result)
        return result

    def sums(self, vector: Floats) -> Floats:
        """Xᵀv"""
        result = np.zeros(self.n_stored)
        kernels.add_sums(*self.storage, np.ascontiguousarray(vector), result)
        return result

    def squares(self, vector: Floats) -> Floats:
        """The diagonal of XᵀVX."""
        result = np.zeros(self.n_stored)
        kernels.add_squares(*self.storage, np.ascontiguousarray(vector), result)
        return result

    def half_gram(self, weight: Floats | None, *, dense_only: bool = False) -> Floats:
        """A matrix that gives XᵀWX when added to its transpose.

        `dense_only` gives just its dense columns.
        """
        weight = np.ones(self.n_rows) if weight is None else weight
        result = np.zeros((self.n_stored, len(self.storage.shift) if dense_only else self.n_stored))
        kernels.add_dense_gram(*self.storage, weight, result)
        if len(self.storage.starts) and not dense_only:
            kernels.add_band_gram(self.storage.starts, self.storage.values, weight, result)
        return result

    def add_group_sums(self, vector: Floats, groups: Ints, out: Floats) -> None:
        """Adds Xᵀv within each group to `out`, which is groups by stored columns."""
        kernels.add_group_sums(*self.storage, np.ascontiguousarray(vector), groups.astype(np.uint32, copy=False), out)

    def dense(self, first: int, stop: int) -> Floats:
        """Some of the rows written out, as stored columns by rows."""
        rows = range(self.n_rows)[first:stop]
        columns, shift, scale, starts, _ = self.storage
        result = np.zeros((self.n_stored, len(rows)))
        kernels.fill_dense(columns, shift, scale, np.ones(len(rows)), first, result)
        for index, start in enumerate(starts[:, first:stop]):
            run = self.runs[index][first:stop].T if index < len(self.runs) else np.ones((1, 1))
            result[start + np.arange(len(run))[:, None], np.arange(len(rows))] = run
        return result

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """xᵀAx for each row, for a symmetric A."""
        result = np.zeros(self.n_rows)
        kernels.add_forms(*self.storage, matrix, result)
        return result


def multiply(inner: list[Band], outer: Band, stride: int) -> list[Band]:
    """The products of an interaction's bands so far with one more component, whose index counts in `stride`s."""
    start = outer.start.astype(np.uint32) * np.uint32(stride)
    if outer.values is None:
        return [Band(band.start.astype(np.uint32) + start, band.values) for band in inner]
    return [
        Band(
            band.start.astype(np.uint32) + start + step * stride,
            factor if band.values is None else factor * band.values,
        )
        for step, factor in enumerate(outer.values.T[:, :, None])
        for band in inner
    ]
