"""Array types, and the weighted summaries that several layers share."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)


def total(values: Floats, weights: Floats | None) -> float:
    return float(values.sum() if weights is None else values @ weights)


def mean(values: Floats, weights: Floats | None) -> float:
    return total(values, weights) / (len(values) if weights is None else float(weights.sum()))


def product(*factors: Floats | None) -> Floats | None:
    """Multiply row weights, where None stands for all ones."""
    result = None
    for factor in factors:
        if factor is not None:
            result = factor if result is None else result * factor
    return result


def kron(factors: Iterable[Floats]) -> Floats:
    """The Kronecker product, in which the last factor varies fastest."""
    return reduce(lambda a, b: np.asarray(np.kron(a, b)), factors)


def quantiles(values: Floats, probabilities: Floats, frequency: Floats | None) -> Floats:
    """R's default (type 7) quantiles, with each value repeated `frequency` times."""
    if frequency is None:
        ordered, position = np.sort(values), probabilities * (len(values) - 1)
        below = np.floor(position).astype(np.intp)
        above = below + 1
    else:
        order = np.argsort(values)
        ordered, ends = values[order], np.cumsum(frequency[order])
        position = probabilities * (ends[-1] - 1)
        below = np.searchsorted(ends, np.floor(position), side="right")
        above = np.searchsorted(ends, np.floor(position) + 1, side="right")
    low, high = ordered.take(below, mode="clip"), ordered.take(above, mode="clip")
    result: Floats = low + (position - np.floor(position)) * (high - low)
    return result


def thinned(values: Floats, size: int = 2048) -> Floats:
    """About `size` evenly spaced rows, for choices that affect rounding but not the answer."""
    return values[:: max(1, len(values) // size) | 1]


def row_blocks(n_rows: int, size: int = 32_768) -> Iterator[slice]:
    """Consecutive runs of rows, for work whose temporary arrays should stay small."""
    return (slice(first, first + size) for first in range(0, n_rows, size))


def n_distinct(codes: Ints) -> int:
    """Of codes that count from 0."""
    is_seen = np.zeros(int(codes.max()) + 1, bool)
    for rows in row_blocks(len(codes)):
        is_seen[codes[rows]] = True
    return int(np.count_nonzero(is_seen))


def are_alike(these: Floats | None, those: Floats | None) -> bool:
    """For weights or frequencies, of which None is 1 in every row."""
    return not np.any((1 if these is None else these) != (1 if those is None else those))
