"""A fit's rows with their groupings, of which the widest is eliminated one level at a time."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.response import Response
from glmserve.core.groups import kernels

# The multipliers of an intercept: one row stands for all.
ONE = np.ones((1, 1))


class Cells(NamedTuple):
    """Where a level of the widest grouping meets one of the other groupings' effects, compressed by level."""

    starts: Ints
    columns: Ints
    of_rows: Ints  # shaped like `GroupedRows.columns`


def unsigned(codes: Ints) -> Ints:
    return np.ascontiguousarray(codes).view(np.uint32) if codes.dtype == np.int32 else codes.astype(np.uint32)


class GroupedRows:
    """Absent rows are left out. The groupings stand in order of size, and so do their effects in a vector of all.

    The effects of every grouping but the widest are *the rest*.
    """

    def __init__(self, terms: Terms, design: Design, response: Response, *, is_sorted: bool) -> None:
        """If `is_sorted`, the rows go in order of the widest grouping, whose levels begin at `starts`."""
        shapes = [(terms.bases[own.basis].size, len(own.functions)) for own in terms.groupings]
        self.places = sorted(range(len(shapes)), key=lambda place: -shapes[place][0] * shapes[place][1])
        self.groupings, self.shapes = [terms.groupings[p] for p in self.places], [shapes[p] for p in self.places]
        self.ends = np.cumsum([n_levels * width for n_levels, width in self.shapes]).tolist()
        self.n_rest, self.n_given = self.ends[-1] - self.ends[0], design.n_rows
        self.order: Ints | None = None if response.present is None else np.flatnonzero(response.present)
        self.starts = np.zeros(self.shapes[0][0] + 1 if is_sorted else 0, int)
        if is_sorted:
            widest = unsigned(self.groupings[0].codes(design))
            widest = widest if self.order is None else widest[self.order]
            if not kernels.count_starts(widest, self.starts):
                kernels.sort_by_level(widest, self.starts, order := np.empty(len(widest), int))
                self.order = order if self.order is None else self.order[order]
        self.design = design if self.order is None else design.take(self.order)
        self.response = response if self.order is None else response.take(self.order)
        self.n_rows = self.design.n_rows
        self.codes = [unsigned(own.codes(self.design)) for own in self.groupings]
        self.multipliers = [own.multipliers(self.design) if own.has_slopes else ONE for own in self.groupings]

    def split(self, effects: Floats) -> list[Floats]:
        """Views of an array whose first axis is all the effects: for each grouping, levels by functions by the rest."""
        pieces = np.split(effects, self.ends[:-1])
        return [own.reshape(*shape, *effects.shape[1:]) for own, shape in zip(pieces, self.shapes, strict=True)]

    def times(self, multipliers: Sequence[Floats], effects: Floats) -> Floats:
        """Zb"""
        result = np.zeros(self.n_rows)
        for codes, own, values in zip(self.codes, multipliers, self.split(np.ascontiguousarray(effects)), strict=True):
            kernels.add_effects(codes, own, values, result)
        return result

    def sums(self, multipliers: Sequence[Floats], vector: Floats) -> Floats:
        """Zᵀv"""
        result = np.zeros(self.ends[-1])
        for codes, own, out in zip(self.codes, multipliers, self.split(result), strict=True):
            kernels.add_level_sums(codes, own, np.ascontiguousarray(vector), out)
        return result

    def products(self, multipliers: Sequence[Floats], weight: Floats) -> Floats:
        """ZᵀWX, as effects by the design's stored columns."""
        pieces = []
        for codes, own, (n_levels, _) in zip(self.codes, multipliers, self.shapes, strict=True):
            sums = self.design.group_sums(partial(_weighted, own, weight), codes, n_levels)
            pieces.append(sums.swapaxes(0, 1).reshape(-1, sums.shape[2]))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def in_full(self, multipliers: Floats) -> Floats:
        """A view with a row for each row."""
        return np.broadcast_to(multipliers, (self.n_rows, multipliers.shape[1]))

    def as_given(self, values: Floats) -> Floats:
        """Values for these rows (the last axis), in the order in which the rows came. An absent row gets 0."""
        if self.order is None:
            return values
        result = np.zeros((*values.shape[:-1], self.n_given), values.dtype)
        result[..., self.order] = values
        return result

    @cached_property
    def columns(self) -> Ints:
        """For each row, the places of its own effects among the rest."""
        result = np.empty((self.n_rows, sum(width for _, width in self.shapes[1:])), np.uint32)
        slots = iter(result.T)
        for codes, (_, width), first in zip(self.codes[1:], self.shapes[1:], self.ends, strict=False):
            for function in range(width):
                np.add(codes if width == 1 else codes * width, first - self.ends[0] + function, out=next(slots))
        return result

    @cached_property
    def cells(self) -> Cells:
        keys = self.codes[0].astype(np.int64)[:, None] * self.n_rest + self.columns
        order = np.argsort(keys, axis=None, kind="stable")
        ordered, of_rows = keys.ravel()[order], np.empty(keys.size, np.intp)
        is_new = np.diff(ordered, prepend=-1) > 0
        of_rows[order] = np.cumsum(is_new) - 1
        levels, columns = np.divmod(ordered[is_new], self.n_rest)
        return Cells(np.searchsorted(levels, np.arange(self.shapes[0][0] + 1)), columns, of_rows.reshape(keys.shape))

    def by_cell(self, values: Floats) -> sparse.csr_array:
        """Values that are shaped like `columns`, added up as the widest grouping's levels by the rest."""
        starts, columns, of_rows = self.cells
        totals = np.bincount(of_rows.ravel(), values.ravel(), len(columns))
        return sparse.csr_array((totals, columns, starts), shape=(len(starts) - 1, self.n_rest))

    def reduced(self, multipliers: Floats, weight: Floats, joins: Sequence[sparse.csr_array]) -> sparse.csr_array:
        """The Schur complement Z₂ᵀWZ₂ - Σ EᵀE that is left for the rest, whose `multipliers` stand side by side."""
        weighted, columns, shape = multipliers * weight[:, None], self.columns, (self.n_rest, self.n_rest)
        result = sparse.diags_array(np.bincount(columns.ravel(), (weighted * multipliers).ravel(), self.n_rest))
        for a, b in zip(*np.triu_indices(columns.shape[1], 1), strict=True):
            pair = sparse.csr_array((weighted[:, a] * multipliers[:, b], (columns[:, a], columns[:, b])), shape=shape)
            result = result + pair + pair.T
        for join in joins:
            result = result - join.T.tocsr() @ join
        return sparse.csr_array(result)


def _weighted(multipliers: Floats, weight: Floats, block: Block) -> list[Floats]:
    own = weight[block.rows]
    return (
        [own]
        if multipliers is ONE
        else list((multipliers if len(multipliers) == 1 else multipliers[block.rows]).T * own)
    )
