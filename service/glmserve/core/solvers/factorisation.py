"""Square roots of (XᵀWX)⁻¹: by Cholesky while the design's condition is modest, and by blocked QR beyond."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design

RowWeights = Callable[[Block], Floats | None]


class Factor(NamedTuple):
    """(XᵀWX)⁻¹ = root·rootᵀ, with zero rows for the functions left out. `inflation` is each function's 1/(1-R²)."""

    root: Floats
    inflation: Floats

    @classmethod
    def of(cls, upper: Floats, norms: Floats, columns: Ints, n_functions: int) -> "Factor | None":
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
        """Of XᵀWX over the functions kept, in which the root is triangular."""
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


def cholesky(gram: Floats, columns: Ints) -> Factor | None:
    scaled, norms = unit_diagonal(gram, columns)
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True) if len(columns) else (scaled, 0)
    return None if failed else Factor.of(upper, norms, columns, len(gram))


def _upper(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def triangle(design: Design, weights: RowWeights, columns: Ints) -> Floats:
    """R from the QR factorisation of √W·X, one piece at a time. It has no more rows than X does."""

    def merge(above: Floats, below: Floats) -> Floats:
        return _upper(np.vstack([above, below]))

    def of_block(block: Block) -> Floats:
        weight, upper = weights(block), np.empty((0, len(columns)))
        for rows, piece in design.written_out(block):
            own = slice(rows.start - block.rows.start, rows.stop - block.rows.start)
            upper = merge(upper, (piece[columns] if weight is None else piece[columns] * np.sqrt(weight[own])).T)
        return upper

    pieces = design.map(of_block)
    upper = next(pieces)
    for piece in pieces:
        upper = merge(upper, piece)
    return upper


def householder(design: Design, weights: RowWeights, columns: Ints, below: Floats | None = None) -> Factor | None:
    """`below` holds further rows, such as the root of a penalty."""
    upper = triangle(design, weights, columns)
    if below is not None:
        upper = _upper(np.vstack([upper, below[:, columns]]))
    norms = np.linalg.norm(upper, axis=0)
    return Factor.of(upper / norms, norms, columns, design.layout.n_functions) if len(upper) == len(columns) else None
