"""Samples of the rows: spread over the file, and for a rough fit also holding every row that is one of a few."""

from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Array, Bools, Floats, Ints
from glmserve.core.bases.linear import Linear
from glmserve.core.design.design import Design

_RUN = 16
# A level, or an end of a curve, is scarce if the sample holds fewer of its rows than the first of these that fits.
_ENOUGH = (24, 6, 2)


class Stratified(NamedTuple):
    """`counts` says how much each row counts, where they differ. If `is_thorough`, no coefficient lacks rows in it."""

    rows: Ints
    counts: Floats | None
    is_thorough: bool


def spread_rows(n_rows: int, n_sampled: int) -> Ints:
    """Short runs from all over the file, which may be sorted or periodic. A run shares its cache lines."""
    n_runs = n_sampled // _RUN
    gap = n_rows // n_runs
    firsts = np.arange(n_runs) * n_rows // n_runs + np.random.default_rng(0).integers(0, gap - _RUN + 1, n_runs)
    return np.asarray((firsts[:, None] + np.arange(_RUN)).ravel())


def stratified(design: Design, n_sampled: int) -> Stratified:
    """A few rows decide some coefficients, so those are all taken."""
    rows = spread_rows(design.n_rows, n_sampled)
    cells, curves = _cells(design), _curves(design)
    if not (cells or curves):
        return Stratified(rows, None, False)
    counts = [np.bincount(cell[rows], minlength=size) for cell, size in cells]
    ordered = [np.sort(x[rows]) for x in curves]
    for enough in _ENOUGH:
        if sum(own[own < enough].sum() for own in counts) + 2 * enough * len(curves) <= len(rows) ** 2 / design.n_rows:
            break
    scarce: Bools = np.zeros(design.n_rows, bool)
    for (cell, _), own in zip(cells, counts, strict=True):
        if (own < enough).any():
            scarce |= (own < enough)[cell]
    for x, own in zip(curves, ordered, strict=True):
        scarce |= (x < own[enough]) | (x > own[-1 - enough])
    if not 0 < np.count_nonzero(scarce) <= 2 * len(rows):
        return Stratified(rows, None, False)
    common, extra = rows[~scarce[rows]], np.flatnonzero(scarce)
    share = len(common) / (design.n_rows - len(extra))
    return Stratified(
        np.append(common, extra), np.repeat([1.0, share], [len(common), len(extra)]), enough == _ENOUGH[0]
    )


def _cells(design: Design) -> list[tuple[Ints, int]]:
    """For each term with factors, every row's combination of their levels, and the number of combinations."""
    bases, cells = design.layout.bases, []
    for used in {
        tuple(p.basis for p in term.components if bases[p.basis].has_levels) for term in design.layout.terms
    } - {()}:
        cell, size = design.inputs[used[0]][0], bases[used[0]].size
        for index in used[1:]:
            cell, size = cell.astype(np.int32) * bases[index].size + design.inputs[index][0], size * bases[index].size
        cells.append((cell, size))
    return cells


def _curves(design: Design) -> list[Array]:
    """The inputs of bases whose functions are large, or alone, near the ends of their range."""
    pairs = zip(design.layout.bases, design.inputs, strict=True)
    return [
        own[0] for b, own in pairs if b.has_a_range and len(own) == 1 and not (b.has_levels or isinstance(b, Linear))
    ]
