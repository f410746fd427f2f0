"""Proof that some coefficients are infinite.

A separated fit seems to converge, so this is tested apart from the stopping rule. The proof is a direction that
moves some rows' means towards their targets, which lie at the end of the range, and leaves every other row alone.
"""

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.solvers.rank import null_space
from glmserve.core.solvers.solution import Separation


def find_separation(design: Design, response: Response, link: Link, step: Floats, free: Ints) -> Separation | None:
    """Look for such a direction near a Newton step, among the `free` coefficients."""
    y, present = response.y, response.present
    falling, rising = link.limits
    if not (np.isfinite(falling) or np.isfinite(rising)):
        return None
    pull = (y == rising).astype(np.int8) - (y == falling)
    if not pull.any():
        return None
    move = design.times(step)
    if present is not None:
        move *= present
    outward = move * pull
    against = float((np.abs(move) * (outward <= 0)).max())
    rows = outward > max(30 * against, 1e-6 * outward.max())
    while rows.any():
        null = null_space(design, ~rows if present is None else present & ~rows, free)
        if not len(null.aliased):
            return None
        direction = null.vectors @ np.linalg.lstsq(null.vectors, step)[0]
        outward = design.times(direction) * pull
        tolerance = 1e-7 * np.abs(direction) @ np.maximum(null.sizes, 1e-3) + 1e-9 * np.abs(step).max()
        if (outward[rows] > tolerance).all():
            return Separation(rows, direction[:, None] / tolerance, null)
        rows &= outward > tolerance
    return None
