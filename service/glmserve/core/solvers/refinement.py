"""Iterative refinement of reported least-squares coefficients, in double-double arithmetic.

Mapping orthogonal polynomials back to raw powers can cancel most digits of a small coefficient. Residuals and Xᵀr
formed from the raw powers to about 32 digits restore them.
"""

from collections.abc import Callable
from math import fsum

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.bases.polynomial import Polynomial
from glmserve.core.design.design import Design
from glmserve.core.families.response import Response

_MOST_VALUES = 100_000


def _halves(a: Floats) -> tuple[Floats, Floats]:
    scaled = a * (2**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _times(high: Floats, low: Floats | float, b: Floats) -> tuple[Floats, Floats]:
    """(high + low)·b as a rounded product and the rest, by Dekker's method."""
    (a1, a2), (b1, b2), rounded = _halves(high), _halves(b), high * b
    return rounded, ((a1 * b1 - rounded) + a1 * b2 + a2 * b1) + a2 * b2 + low * b


def _raw_functions(design: Design) -> tuple[Floats, Floats]:
    high = design.unconditioned().dense()
    low = np.zeros_like(high)
    for slot in design.layout.slots.values():
        for part in slot.nesting:
            if isinstance(basis := design.layout.bases[part.basis], Polynomial):
                for row, monomial in enumerate(basis.monomials, slot.functions.start):
                    high[row] = 1
                    for index in (index for index, power in monomial for _ in range(power)):
                        high[row], low[row] = _times(high[row], low[row], design.inputs[part.basis][index])
    return high, low


def can_refine(design: Design) -> bool:
    """Products of terms and the means of centred powers are not formed exactly, and exact sums are slow."""
    main_effects_only = all(len(term.components) <= 1 for term in design.layout.terms)
    is_exact = main_effects_only and not any(basis.is_centred for basis in design.layout.bases)
    return is_exact and design.n_rows * design.layout.n_functions <= _MOST_VALUES


def refine(design: Design, response: Response, coefficients: Floats, solve: Callable[[Floats], Floats]) -> Floats:
    """`solve` applies (ΦᵀWΦ)⁻¹ approximately. The coefficients come back unchanged unless the corrections die away."""
    high, low = _raw_functions(design)
    known = [response.y] if response.offset is None else [response.y, -response.offset]
    refined = coefficients
    for _ in range(4):
        addends = np.vstack([*known, *_times(high, low, -refined[:, None])]).T.tolist()
        residual = np.array([fsum(row) for row in addends])
        rest = np.array([fsum([*row, -value]) for row, value in zip(addends, residual, strict=True)])
        if response.weight is not None:
            residual, rest = _times(residual, rest, response.weight)
        products = np.hstack([*_times(high, low, residual), high * rest])
        if not np.isfinite(products).all():
            break
        correction = solve(np.array([fsum(row) for row in products.tolist()]))
        refined = refined + correction
        if (np.abs(correction) <= 1e-13 * np.abs(refined)).all():
            return refined
    return coefficients
