"""Thin plate regression splines (Wood, 2003), written in the eigenfunctions of their roughness.

A thin plate spline is a polynomial plus Σ δⱼ·η(‖x - knotⱼ‖), with δ orthogonal to the polynomials at the knots. Its
roughness is δᵀEδ, where E holds η between the knots. The regression spline keeps δ within E's leading eigenvectors.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from math import prod
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from glmserve.core import graph, spill
from glmserve.core.arrays import Array, Floats, row_blocks, thinned
from glmserve.core.bases.base import Basis, Form, require
from glmserve.core.bases.centers import following_the_data
from glmserve.core.bases.smooth import PenalisedSpec, shrunk
from glmserve.core.compiled import kernel
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Variable

# For each number of inputs, the monomials that have no roughness, as the inputs that they multiply. As in mgcv, two
# inputs are penalised by their second derivatives, with η = r²·log r, and three by their third, with η = r³.
_MONOMIALS = {
    n_inputs: [own for degree in range(n_inputs) for own in combinations_with_replacement(range(n_inputs), degree)]
    for n_inputs in (2, 3)
}
_DEFAULT_SIZES = {2: 30, 3: 110}
_MOST_SIZE = 500
# Up to this many distinct points are all knots. More are represented by this many cells for each function.
_FEW_POINTS, _CELLS_PER_FUNCTION = 500, 3
# Cell centres are rounded to this many steps of each input's spread, since their last digits follow the rows' order.
_GRID = 2**24
# A direction whose size, or roughness, is under this share of the greatest holds only rounding.
_LEAST_SIZE, _LEAST_ROUGHNESS = 1e-7, 1e-12
# With `shrink` a monomial gets this share of the least roughness, as in mgcv's "ts".
_SHRINKAGE = 0.1
# Added to r², which keeps its logarithm finite at a knot.
_TINY = 1e-30
# Rows are evaluated about this many values at a time, which stay in the cache.
_CHUNK_VALUES = 2**16


@kernel("f8[:,:], f8[:,:], out f8[:,:]")
def _powers_of_distance(points: Floats, knots: Floats, out: Floats) -> None:
    """r² for two inputs, and r³ for three."""
    for j in range(len(out)):
        row = out[j]
        row[:] = _TINY
        for axis in range(len(points)):
            x, knot = points[axis], knots[j, axis]
            for i in range(len(row)):
                row[i] += (x[i] - knot) ** 2
        if len(points) == 3:
            for i in range(len(row)):
                row[i] *= np.sqrt(row[i])


def _radial(points: Floats, knots: Floats, out: Floats) -> Floats:
    """Fills `out` (knots by rows) with η, less its constant factor. The points are inputs by rows."""
    _powers_of_distance(np.ascontiguousarray(points), knots, out)
    if len(points) == 2:
        out *= np.log(out)
    return out


def _monomials(points: Floats) -> Floats:
    return np.array([points[list(own)].prod(axis=0) for own in _MONOMIALS[len(points)]])


class Radial(Basis):
    """Each row of `weights` makes a function from the monomials, and then η at each of the `knots`.

    The monomials read each input less its `center` over its own `spreads`. Distances treat all inputs alike, so they
    are in units of the widest spread, and so are the knots.
    """

    kind: Literal["radial"] = "radial"
    center: list[float]
    spreads: list[float]
    knots: list[list[float]]
    weights: list[list[float]]
    roughness: list[float]

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def _weights(self) -> Floats:
        return np.array(self.weights)

    @cached_property
    def _knots(self) -> Floats:
        return np.array(self.knots)

    def features(self, inputs: Sequence[Array]) -> Iterator[tuple[slice, Floats]]:
        """What the weights multiply, a few rows at a time."""
        center, spreads = np.array(self.center)[:, None], np.array(self.spreads)[:, None]
        gaps, step = np.array(inputs) - center, max(_CHUNK_VALUES // len(self.knots), 256)
        monomials, points = _monomials(gaps / spreads), gaps / spreads.max()
        for rows in row_blocks(gaps.shape[1], step):
            features = np.empty((len(monomials) + len(self.knots), points[:, rows].shape[1]))
            features[: len(monomials)] = monomials[:, rows]
            _radial(points[:, rows], self._knots, features[len(monomials) :])
            yield rows, features

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        result = np.empty((self.size, len(inputs[0])))
        for rows, features in self.features(inputs):
            np.matmul(self._weights, features, out=result[:, rows])
        return result

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        gaps = [x.node - center for x, center in zip(inputs, self.center, strict=True)]
        point = [gap / max(self.spreads) for gap in gaps]

        def radial(knot: list[float]) -> graph.Node:
            squares = (graph.power(x - own, graph.number(2)) for x, own in zip(point, knot, strict=True))
            square = graph.total([_TINY, *squares])
            return square * graph.apply("log" if len(point) == 2 else "sqrt", square)

        features = [
            prod((gaps[axis] / self.spreads[axis] for axis in own), start=graph.ONE) for own in _MONOMIALS[len(point)]
        ]
        features += map(radial, self.knots)
        return [Described(self.size, features, by_piece=lambda weights: (self._weights.T @ weights)[None])]

    def checked_size(self) -> int:
        lengths = {len(self.center), len(self.spreads), *map(len, self.knots)}
        require(len(self.inputs) in _MONOMIALS and lengths == {len(self.inputs)}, "a knot needs each of 2 or 3 inputs")
        require(min(self.spreads) > 0, "a spread must be above 0")
        require(0 < len(self.knots) <= _CELLS_PER_FUNCTION * _MOST_SIZE, "a surface has no knots, or too many")
        n_features = len(_MONOMIALS[len(self.inputs)]) + len(self.knots)
        require({*map(len, self.weights)} == {n_features}, "a surface needs a weight for each knot")
        require(len(self.roughness) == self.size and min(self.roughness) >= 0, "each function needs a roughness")
        return self.size

    @cached_property
    def penalties(self) -> list[Floats]:
        return [np.array(self.roughness)] if any(self.roughness) else []

    def learned(self) -> dict[str, Any]:
        return {"knots": (self._knots * max(self.spreads) + self.center).tolist()}


class RadialSpec(PenalisedSpec):
    """A surface that is equally smooth in every direction of the inputs' own units: mgcv's `s(x, z)`."""

    type: Literal["radial"]
    inputs: list[Variable] = Field(min_length=2, max_length=3)
    size: int | None = Field(None, ge=4, le=_MOST_SIZE)
    """The number of functions, with the constant that is dropped. By default 30 for two inputs, and 110 for three."""

    @property
    def _size(self) -> int:
        """Like mgcv, this leaves room for at least one function that bends."""
        return max(self.size or _DEFAULT_SIZES[len(self.inputs)], len(_MONOMIALS[len(self.inputs)]) + 1)

    def count_functions(self, frame: Frame) -> int:
        return self._size - 1

    def learn(self, frame: Frame, frequency: Floats | None) -> Radial:
        spill.make_room(32 * len(self.inputs) * frame.n_rows, f"The term '{self.usual_name[:80]}'")
        columns = [frame.numbers(name) for name in self.inputs]
        lows, highs = np.array([frame[name].extent[:2] for name in self.inputs]).T
        center, spreads = lows / 2 + highs / 2, highs / 2 - lows / 2
        unit = spreads.max() or 1.0
        spreads = np.where(spreads > 0, spreads, unit)
        points = (np.array(columns) - center[:, None]) / unit
        knots = _place_knots(points, frequency, _CELLS_PER_FUNCTION * self._size, spreads / unit)
        weights, roughness = _eigenfunctions(knots, spreads, self._size)
        draft = Radial(
            inputs=self.inputs,
            center=center.tolist(),
            spreads=spreads.tolist(),
            knots=knots.tolist(),
            weights=[],
            roughness=(shrunk(roughness, _SHRINKAGE) if self.shrink else roughness).tolist(),
        )
        weights[:, 0] -= weights @ _mean_features(draft, columns, frequency)
        return Radial(**dict(draft.model_dump(), weights=weights.tolist()))


def _place_knots(points: Floats, frequency: Floats | None, n_cells: int, spreads: Floats) -> Floats:
    """One a row, and sorted: the distinct points if they are few, or else the centres of cells."""
    if frequency is not None:
        points, frequency = points[:, frequency > 0], frequency[frequency > 0]
    if (distinct := _few_distinct(points, max(_FEW_POINTS, n_cells))) is not None:
        return distinct
    steps = np.rint(following_the_data(points, frequency, n_cells) / spreads * _GRID)
    return np.unique(steps / _GRID * spreads, axis=0)


def _few_distinct(points: Floats, most: int) -> Floats | None:
    """The distinct points, or None if there are over `most`. Sorting whole numbers is far quicker than sorting rows."""
    if any(len(np.unique(thinned(x, 4 * most))) > most for x in points):
        return None
    levels = [np.unique(x) for x in points]
    shape = [len(own) for own in levels]
    if max(shape) > most:
        return None
    keys = np.unique(np.ravel_multi_index([own.searchsorted(x) for own, x in zip(levels, points, strict=True)], shape))
    if len(keys) > most:
        return None
    return np.column_stack([own[places] for own, places in zip(levels, np.unravel_index(keys, shape), strict=True)])


def _eigenfunctions(knots: Floats, spreads: Floats, size: int) -> tuple[Floats, Floats]:
    """The weights and roughness of at most `size` - 1 functions: the monomials but 1, and then ever rougher ones.

    Every monomial is kept, so that an input that is constant or collinear is reported as aliased.
    """
    monomials = _monomials(knots.T / (spreads / spreads.max())[:, None])
    between = _radial(knots.T, knots, np.empty((len(knots), len(knots))))
    n_monomials, flat = len(monomials), scipy.linalg.orth(monomials.T, _LEAST_SIZE)
    values, vectors = np.linalg.eigh(_in_own_units(between, knots, spreads.max()))
    leading = vectors[:, np.argsort(-np.abs(values))[: size - n_monomials + flat.shape[1]]]
    allowed = leading @ np.linalg.qr(leading.T @ flat, mode="complete")[0][:, flat.shape[1] :]
    roughness, rotation = np.linalg.eigh(allowed.T @ between @ allowed)
    is_real = roughness > _LEAST_ROUGHNESS * np.abs(values).max()
    radial, roughness = (allowed @ rotation).T[is_real][::-1], roughness[is_real][::-1]
    radial *= np.sign(radial[np.arange(len(radial)), np.argmax(np.abs(radial) > 1e-3, axis=1)])[:, None]

    # Taking its polynomial part out of a function leaves its roughness, and makes the functions nearly orthogonal.
    polynomial = radial @ between @ np.linalg.pinv(monomials, _LEAST_SIZE)
    weights = np.vstack([np.eye(n_monomials - 1, n_monomials + len(knots), 1), np.hstack([-polynomial, radial])])
    sizes = (weights @ np.vstack([monomials, between])).std(axis=1)
    sizes[: n_monomials - 1][sizes[: n_monomials - 1] < _LEAST_SIZE] = 1
    return weights / sizes[:, None], np.append(np.zeros(n_monomials - 1), roughness) / sizes**2


def _in_own_units(between: Floats, knots: Floats, unit: float) -> Floats:
    """A multiple of E in the inputs' own units, in which mgcv truncates it. With a logarithm it gains r²·log unit²."""
    if knots.shape[1] == 3:
        return between
    return np.asarray(between + 2 * np.log(unit) * scipy.spatial.distance.cdist(knots, knots, "sqeuclidean"))


def _mean_features(basis: Radial, columns: Sequence[Floats], frequency: Floats | None) -> Floats:
    weight = np.ones(len(columns[0])) if frequency is None else frequency
    sums = sum(
        features @ weight[block][rows]
        for block in row_blocks(len(weight))
        for rows, features in basis.features([x[block] for x in columns])
    )
    return np.asarray(sums / weight.sum())
