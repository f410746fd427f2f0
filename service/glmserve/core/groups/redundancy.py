"""What absorbed factors leave undetermined, and the rows that they fit perfectly."""

from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.groups import kernels
from glmserve.core.groups.absorption import Absorption
from glmserve.core.groups.rows import ONE, GroupedRows, unsigned

# Up to so many effects beside the widest factor's, their equations are taken apart into eigenvectors.
MOST_EXACT = 500
_LEAST_EIGENVALUE = 1e-10


def perfectly_fitted(terms: Terms, design: Design, response: Response, link: Link) -> Bools:
    """The rows that are alone in a level, or whose level has only targets at one end of the range, such as 0.

    Leaving some out can leave others so, and that is followed to its end.
    """
    codes = [unsigned(own.codes(design)) for own in terms.groupings]
    counts = np.ones(design.n_rows) if response.frequency is None else response.frequency.copy()
    away = [(response.y != limit).astype(np.float64) for limit in link.limits if np.isfinite(limit)]
    columns = [ONE, *(own[:, None] for own in away if not own.all())]
    dropped, n_clean, turn = np.zeros(design.n_rows, bool), 0, 0
    while n_clean < len(codes):
        own, size = codes[turn % len(codes)], terms.bases[terms.groupings[turn % len(codes)].basis].size
        totals = np.zeros((len(columns), size, 1))
        for column, out in zip(columns, totals, strict=True):
            kernels.add_level_sums(own, column, counts, out)
        is_perfect = ((totals[0] == 1) | (totals[0] > 0) & (totals[1:] == 0).any(axis=0)).ravel()
        n_clean, turn = n_clean + 1, turn + 1
        if is_perfect.any():
            rows = is_perfect[own] & (counts > 0)
            dropped[rows], counts[rows], n_clean = True, 0, 1
    return dropped


class Redundancy(NamedTuple):
    """`ranks` are the degrees of freedom that each factor adds to the wider ones.

    `probe` holds effects that add up to 0 in every row, if some new row could break that. `root` is that of the
    inverse of the rest's equations, where they are few.
    """

    ranks: list[int]
    probe: Floats | None
    root: Floats | None


def redundancy(absorption: Absorption) -> Redundancy:
    rows, root = absorption.rows, None
    counts = [int(np.count_nonzero(own)) for own in rows.split(absorption.totals)]
    ranks = [count - _n_sets(rows, place, count) for place, count in enumerate(counts)]
    if 0 < rows.n_rest <= MOST_EXACT:
        scales = np.sqrt(absorption.inverses[rows.ends[0] :])
        values, vectors = np.linalg.eigh(absorption.matrix.toarray() * scales * scales[:, None])
        is_real = values > _LEAST_EIGENVALUE
        root = vectors[:, is_real] * scales[:, None] / np.sqrt(values[is_real])
        if len(ranks) > 2:  # three factors can have relations that no two of them show, as age, year and birth year do
            ranks[-1] -= sum(ranks[1:]) - int(is_real.sum())
    if sum(ranks) == sum(counts) - len(counts) + 1:
        return Redundancy(ranks, None, root)
    # What a projection leaves of any effects adds up to 0 in every row.
    drawn = np.random.default_rng(0).normal(size=rows.ends[-1])
    eta = rows.times(rows.multipliers, drawn)
    sums, squares = rows.sums(rows.multipliers, eta * absorption.weight), eta**2 @ absorption.weight
    probe = drawn - absorption.projection(sums[:, None], np.array([1e-24 * squares])).effects[:, 0]
    rounding = np.abs(rows.times(rows.multipliers, probe)).max()
    return Redundancy(ranks, probe / max(1e-7, 10 * rounding), root)


def _n_sets(rows: GroupedRows, place: int, n_present: int) -> int:
    """The most sets into which a factor's levels fall, when they are joined through one wider factor."""
    n_levels = rows.shapes[place][0]
    return max(
        (
            kernels.count_connected_sets(codes, shape[0], rows.codes[place], n_levels) - (n_levels - n_present)
            for codes, shape in zip(rows.codes[:place], rows.shapes, strict=False)
        ),
        default=0,
    )
