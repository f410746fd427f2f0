"""B-splines as a table of polynomial pieces, continued along their tangents beyond the ends."""

from math import factorial
from typing import NamedTuple

import numpy as np
import scipy

from glmserve.core import graph
from glmserve.core.arrays import Floats, Ints
from glmserve.core.bases.base import Band
from glmserve.core.compiled import kernel
from glmserve.core.graph import Described


class Pieces(NamedTuple):
    """Piece p follows p breaks. On it, function first[p] + j is Σₘ table[p, m, j]·((x - origin[p])·rate[p])ᵐ."""

    breaks: Floats
    origin: Floats
    rate: Floats
    first: Ints
    table: Floats

    @classmethod
    def of(cls, knots: Floats, degree: int) -> "Pieces":
        """`knots` is the whole sequence, with `degree` more at each end than the range holds."""
        width, n_functions = degree + 1, len(knots) - degree - 1
        breaks = np.unique(knots[degree : n_functions + 1])
        origin, gaps = np.append(breaks[0], breaks), np.diff(breaks)
        lengths = np.concatenate([gaps[:1], gaps, gaps[-1:]])
        first = np.minimum(np.searchsorted(knots, origin, side="right"), n_functions) - width
        # Derivatives are taken in a unit near the range, or high ones would overflow. A power of two rounds nothing.
        unit = np.ldexp(0.5, np.frexp(breaks[-1] - breaks[0])[1])
        # Functions `width` apart never overlap, so `width` splines are enough to hold them all.
        folded = scipy.interpolate.BSpline.construct_fast(
            knots / unit, np.eye(width)[np.arange(n_functions) % width], degree
        )
        columns = (first[:, None] + np.arange(width)) % width
        table = np.empty((len(origin), width, width))
        for power in range(width):
            derivatives = np.take_along_axis(folded(origin / unit, nu=power), columns, axis=1)
            table[:, power] = derivatives * (lengths[:, None] / unit) ** power / factorial(power)
        table[[0, -1], 2:] = 0
        return cls(breaks, origin, 1 / lengths, first.astype(np.uint32), table)

    def band(self, x: Floats) -> Band:
        start, values = np.empty(len(x), np.uint32), np.empty((len(x), self.table.shape[2]))
        _evaluate(np.ascontiguousarray(x), *self, start, values)
        return Band(start, values)

    def described(self, x: graph.Node) -> Described:
        piece, width = graph.n_below(x, self.breaks, or_equal=True), self.table.shape[2]
        t = (x - graph.lookup(piece, self.origin)) * graph.lookup(piece, self.rate)
        powers = [graph.ONE, t, *(graph.power(t, graph.number(power)) for power in range(2, width))]
        functions = self.first[:, None] + np.arange(width)
        return Described(
            int(functions.max()) + 1, powers, piece, len(self.table), lambda weights: self.table @ weights[functions]
        )


@kernel("f8[:], f8[:], f8[:], f8[:], u4[:], f8[:,:,:], out u4[:], out f8[:,:]")
def _evaluate(
    x: Floats, breaks: Floats, origin: Floats, rate: Floats, first: Ints, table: Floats, start: Ints, values: Floats
) -> None:
    width = table.shape[2]
    if len(breaks) > 48:
        start[:] = np.searchsorted(breaks, x, side="right")
    else:
        # Counting the breaks below a value has no branch to mispredict.
        start[:] = 0
        for point in breaks:
            for row in range(len(x)):
                start[row] += x[row] >= point
    for row in range(len(x)):
        piece = start[row]
        start[row], t = first[piece], (x[row] - origin[piece]) * rate[piece]
        if width == 4:  # a fixed length lets the compiler unroll the usual, cubic case
            for j in range(4):
                cubic = table[piece, 2, j] + t * table[piece, 3, j]
                values[row, j] = table[piece, 0, j] + t * (table[piece, 1, j] + t * cubic)
            continue
        for j in range(width):
            value = 0.0
            for power in range(width - 1, -1, -1):
                value = value * t + table[piece, power, j]
            values[row, j] = value
