"""Square roots of (XᵀWX)⁻¹: by Cholesky while the design's condition is modest, and by blocked QR beyond."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design

RowWeights = Callable[[Block], Floats | None]

_LEAST_DIAGONAL = 150


class Cholesky(NamedTuple):
    """(XᵀWX)⁻¹ = root·rootᵀ, with zero rows for the functions left out. `inflation` is each function's 1/(1-R²)."""

    root: Floats
    inflation: Floats

    @classmethod
    def of(cls, upper: Floats, norms: Floats, columns: Ints, n_functions: int) -> "Cholesky | None":
        """From the triangular factor of the chosen columns, each scaled by its norm. None if that is singular."""
        inverse, failed = lapack.dtrtri(upper) if len(columns) else (upper, 0)
        root, inflation = np.zeros((n_functions, len(columns))), np.zeros(n_functions)
        root[columns], inflation[columns] = inverse / norms[:, None], np.einsum("ij,ij->i", inverse, inverse)
        return None if failed or not np.isfinite(inflation).all() else cls(root, inflation)

    def solve(self, right: Floats) -> Floats:
        result: Floats = self.root @ (self.root.T @ right)
        return result

    @property
    def log_determinant(self) -> float:
        """Of XᵀWX over the functions kept, in some order of which the root is triangular."""
        return -2 * float(np.log(np.abs(self.root[self.inflation > 0].diagonal())).sum())

    @property
    def worst_inflation(self) -> float:
        return float(self.inflation.max())

    @property
    def is_well_conditioned(self) -> bool:
        """Whether root·rootᵀ can be formed and used without losing digits that matter."""
        return self.worst_inflation < 1e6


def unit_diagonal(gram: Floats, columns: Ints) -> tuple[Floats, Floats]:
    """The chosen columns' part of a Gram matrix scaled to a unit diagonal, and their norms."""
    chosen = gram if len(columns) == len(gram) else gram[np.ix_(columns, columns)]
    norms = np.sqrt(chosen.diagonal())
    scaled = chosen / norms
    scaled /= norms[:, None]
    return scaled, norms


def by_cholesky(gram: Floats, columns: Ints) -> Cholesky | None:
    if len(columns) >= _LEAST_DIAGONAL and len(levels := _diagonal_block(gram, columns)) >= _LEAST_DIAGONAL:
        return _around_levels(gram, columns, levels)
    scaled, norms = unit_diagonal(gram, columns)
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True) if len(columns) else (scaled, 0)
    return None if failed else Cholesky.of(upper, norms, columns, len(gram))


def _diagonal_block(gram: Floats, columns: Ints) -> Ints:
    """The places among `columns` of the longest run that shares no rows, as a factor's levels do."""
    edges = np.flatnonzero(np.concatenate([[True], gram[columns[:-1], columns[1:]] != 0, [True]]))
    longest = np.diff(edges).argmax()
    first, stop = edges[longest : longest + 2]
    for skipped in (0, 1):  # the run may begin or end with a neighbour that happens to miss one level
        for end in (stop, stop - 1):
            span = slice(columns[min(first + skipped, end - 1)], columns[end - 1] + 1)
            if np.count_nonzero(gram[span, span] != 0) == np.count_nonzero(gram.diagonal()[span]):
                return np.arange(first + skipped, end)
    return np.arange(0)


def _around_levels(gram: Floats, columns: Ints, levels: Ints) -> Cholesky | None:
    """With the levels eliminated first, only the rest need be factorised. The root is triangular in that order."""
    others = np.delete(np.arange(len(columns)), levels)
    wide, rest = columns[levels], columns[others]
    sizes, side = gram.diagonal()[wide], gram[np.ix_(wide, rest)]
    shares = side / sizes[:, None]
    inner = by_cholesky(gram[np.ix_(rest, rest)] - side.T @ shares, np.arange(len(rest)))
    if inner is None or not (sizes > 0).all():
        return None
    root, inflation, crossed = np.zeros((len(gram), len(columns))), np.zeros(len(gram)), -shares @ inner.root
    root[wide, levels], root[np.ix_(wide, others)], root[np.ix_(rest, others)] = sizes**-0.5, crossed, inner.root
    inflation[wide] = 1 + sizes * np.einsum("ij,ij->i", crossed, crossed)
    inflation[rest] = gram.diagonal()[rest] * np.einsum("ij,ij->i", inner.root, inner.root)
    return Cholesky(root, inflation) if np.isfinite(inflation).all() else None


def _upper(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def triangle(design: Design, row_weights: RowWeights, columns: Ints) -> Floats:
    """R from the QR factorisation of √W·X, one piece at a time. It has no more rows than X does."""

    def merge(above: Floats, below: Floats) -> Floats:
        return _upper(np.vstack([above, below]))

    def of_block(block: Block) -> Floats:
        weight, upper = row_weights(block), np.empty((0, len(columns)))
        for rows, piece in design.written_out(block):
            own = slice(rows.start - block.rows.start, rows.stop - block.rows.start)
            upper = merge(upper, (piece[columns] if weight is None else piece[columns] * np.sqrt(weight[own])).T)
        return upper

    pieces = design.map(of_block)
    upper = next(pieces)
    for piece in pieces:
        upper = merge(upper, piece)
    return upper


def by_householder(
    design: Design, row_weights: RowWeights, columns: Ints, below: Floats | None = None
) -> Cholesky | None:
    """`below` holds further rows, such as the root of a penalty."""
    upper = triangle(design, row_weights, columns)
    if below is not None:
        upper = _upper(np.vstack([upper, below[:, columns]]))
    norms = np.linalg.norm(upper, axis=0)
    return Cholesky.of(upper / norms, norms, columns, design.layout.n_functions) if len(upper) == len(columns) else None
