"""The bands within which a step function of one number is constant, found by bisection."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Floats, Ints

_MOST_BANDS = 1000


class Step(NamedTuple):
    """A band. `inside` is a number in it, and its ends are the shortest numbers that bound it."""

    inside: float
    lower: float
    upper: float
    has_lower: bool
    has_upper: bool


def _ranks(bits: Ints) -> Ints:
    """Between a float's bits and its place among all floats, either way."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def steps_of(codes_at: Callable[[Floats], Ints], seeds: Floats) -> list[Step] | None:
    """`codes_at` gives a column of codes for each number, and is constant beyond the seeds. None for too many."""
    places = np.unique(_ranks(seeds.view(np.int64)))
    while True:
        codes = codes_at(x := _ranks(places).view(np.float64))
        changes = np.flatnonzero((codes[:, 1:] != codes[:, :-1]).any(axis=0))
        if len(changes) >= _MOST_BANDS:
            return None
        below, above = places[changes], places[changes + 1]
        if (below + 1 == above).all():
            break
        places = np.unique(
            [places[0], *below, *((below >> 1) + (above >> 1) + (below & above & 1)), *above, places[-1]]
        )
    edges = [(-np.inf, False, False)]
    for low, high in zip(x[changes].tolist(), x[changes + 1].tolist(), strict=True):
        is_in_lower = len(repr(low)) < len(repr(high))
        edge = low if is_in_lower else high
        is_in_lower = is_in_lower if abs(edge) > 1e-300 else low >= 0  # a division underflows just short of 0
        edges.append((edge if abs(edge) > 1e-300 else 0.0, is_in_lower, not is_in_lower))
    edges.append((np.inf, False, False))
    firsts, lasts = x[[0, *(changes + 1)]], x[[*changes, -1]]
    return [
        Step(inside, lower, upper, has_lower, has_upper)
        for inside, (lower, _, has_lower), (upper, has_upper, _) in zip(
            (firsts / 2 + lasts / 2).tolist(), edges, edges[1:], strict=False
        )
    ]
