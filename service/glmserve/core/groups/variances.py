"""The covariances of random effects, as parameters that a search can move freely.

A level's effects are TΛu, where u is standard normal. Λ is lower triangular, or diagonal for independent effects, and
its entries are the parameters. T is fixed, such that at Λ = I an average level is shrunk half way.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from glmserve.core.arrays import Bools, Floats, n_distinct
from glmserve.core.errors import RefusalError, listing, quote
from glmserve.core.groups.equations import Equations
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.solvers.grouped import Crossing, Grouped, LevelEffects

# The derivatives need Λ's inverse, so its diagonal stays this far from 0. It then adds 1e-8 to a variance of 1.
FLOOR = 1e-4
# An entry below this is reported as 0.
_NEGLIGIBLE = 3e-3
_COLLINEAR = 1e-9
_MOST_RESCALING = 1e3


class Variances:
    def __init__(self, rows: GroupedRows, weight: Floats) -> None:
        """`weight` is roughly each row's information."""
        self.rows = rows
        self.entries = [
            np.tril_indices(width) if own.kind == "correlated" else np.diag_indices(width)
            for own, (_, width) in zip(rows.groupings, rows.shapes, strict=True)
        ]
        self.is_diagonal: Bools = np.concatenate([down == across for down, across in self.entries])
        self._ends = np.cumsum([len(down) for down, _ in self.entries])[:-1]
        self.n_present = [n_distinct(codes) for codes in rows.codes]
        self._units = [self._unit(place, weight) for place in range(len(rows.groupings))]
        self.multipliers = [_times(own, unit) for own, unit in zip(rows.multipliers, self._units, strict=True)]

    def _unit(self, place: int, weight: Floats) -> Floats:
        grouping, own = self.rows.groupings[place], self.rows.multipliers[place]
        weighted = own * np.sqrt(weight.sum() if len(own) == 1 else weight[:, None])
        if self.n_present[place] < 2:
            raise RefusalError("invalid_data", f"{quote(grouping.name)} has one level, which can show no variance.")
        norms = np.sqrt(np.einsum("na,na->a", weighted, weighted))
        upper = np.asarray(np.linalg.qr(weighted, mode="r")) if len(norms) > 1 else np.diag(norms)
        if len(upper) < len(norms) or (np.abs(upper.diagonal()) <= _COLLINEAR * norms).any():
            problem = f"The effects of {quote(grouping.name)}, {listing(grouping.functions)}, cannot be told apart"
            raise RefusalError("invalid_data", f"{problem}: a slope's input is constant, or follows from the others.")
        upper = upper if grouping.kind == "correlated" else np.diag(norms)
        return np.asarray(solve_triangular(upper, np.eye(len(upper))) * np.sqrt(self.n_present[place]))

    def like(self, earlier: Grouped, scale: float) -> Floats:
        """The parameters that give an earlier fit's covariances."""
        result = []
        for place, unit in zip(self.rows.places, map(np.linalg.inv, self._units), strict=True):
            covariance = unit @ np.asarray(earlier.effects[place].covariance) @ unit.T / scale
            result.append(np.linalg.cholesky(covariance + (FLOOR**2 + 1e-12 * covariance.max()) * np.eye(len(unit))))
        return self.packed(result)

    def start(self) -> Floats:
        """Each effect varies about as much as one row's noise."""
        sizes = np.sqrt(self.rows.response.n_rows / np.array(self.n_present))
        return self.packed([size * np.eye(width) for size, (_, width) in zip(sizes, self.rows.shapes, strict=True)])

    def factors(self, parameters: Floats) -> list[Floats]:
        """Each grouping's Λ."""
        result = [np.zeros((width, width)) for _, width in self.rows.shapes]
        for factor, entries, own in zip(result, self.entries, np.split(parameters, self._ends), strict=True):
            factor[entries] = own
        return result

    def packed(self, matrices: Sequence[Floats]) -> Floats:
        return np.concatenate([own[entries] for own, entries in zip(matrices, self.entries, strict=True)])

    def units(self, parameters: Floats) -> Floats:
        """A large change in each parameter."""
        sizes = [
            np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1) + 0 * own for own in self.factors(parameters)
        ]
        return self.packed(sizes)

    def is_at_zero(self, parameters: Floats) -> Bools:
        """The entries of each column of Λ whose diagonal has reached 0, as far as they are negligible too."""
        diagonals = [np.abs(own.diagonal()) + 0 * own for own in self.factors(parameters)]
        return np.asarray(np.maximum(self.packed(diagonals), np.abs(parameters)) < _NEGLIGIBLE)

    def scaled(self, factors: Sequence[Floats]) -> list[Floats]:
        """What each row multiplies u by."""
        return list(map(_times, self.multipliers, factors))

    def mapped(self, matrices: Sequence[Floats], effects: Floats) -> Floats:
        """Each level's part of a vector or matrix of effects, multiplied by its grouping's matrix."""
        result = np.empty(effects.shape)
        for matrix, own, out in zip(matrices, self.rows.split(effects), self.rows.split(result), strict=True):
            np.einsum("ab,lb...->la...", matrix, own, out=out)
        return result

    def outer(self, left: Floats, right: Floats) -> list[Floats]:
        """For each grouping, the sum over its levels of left·rightᵀ."""
        pairs = zip(*(self.rows.split(own.reshape(len(own), -1)) for own in (left, right)), strict=True)
        return [np.einsum("lar,lbr->ab", a, b) for a, b in pairs]

    def freedom(self, equations: Equations) -> list[Floats]:
        """For each grouping Σ(I - M⁻¹) over its levels, whose trace is its degrees of freedom."""
        return [(np.eye(blocks.shape[1]) - blocks).sum(axis=0) for blocks in equations.blocks]

    def changes(self, factors: Sequence[Floats]) -> list[list[Floats]]:
        """For each parameter, the matrices Λ⁻¹·d(ΛΛᵀ)·Λ⁻ᵀ."""
        inverses = list(map(np.linalg.inv, factors))
        halves = (map(np.matmul, inverses, self.factors(unit)) for unit in np.eye(len(self.is_diagonal)))
        return [[half + half.T for half in own] for own in halves]

    def bend(self, factors: Sequence[Floats], slopes: Sequence[Floats]) -> Floats:
        """The part of a Hessian that comes from ΛΛᵀ being quadratic in Λ. `slopes` are the gradient in each whole Λ."""
        pieces = []
        for factor, slope, (down, across) in zip(factors, slopes, self.entries, strict=True):
            in_covariance = slope @ np.linalg.inv(factor)
            pieces.append((in_covariance + in_covariance.T)[np.ix_(down, down)] / 2 * (across[:, None] == across))
        return np.asarray(block_diag(*pieces))

    def rescaled(self, parameters: Floats, squares: Sequence[Floats], freedom: Sequence[Floats]) -> Floats:
        """Fellner and Schall's update, which sets each variance to its effects' squares over their degrees of freedom.

        From far away it lands near the optimum, where Newton's method would overshoot.
        """
        result = []
        for grouping, factor, own, df in zip(
            self.rows.groupings, self.factors(parameters), squares, freedom, strict=True
        ):
            own, df = (m if grouping.kind == "correlated" else np.diag(m.diagonal()) for m in (own, df))
            values, vectors = np.linalg.eigh(df)
            whiten = vectors / np.sqrt(np.maximum(values, 1e-12)) @ vectors.T
            ratios, vectors = np.linalg.eigh(whiten @ own @ whiten)
            root = factor @ vectors * np.sqrt(ratios.clip(1 / _MOST_RESCALING, _MOST_RESCALING))
            result.append(np.linalg.cholesky(root @ root.T + 0.1 * np.eye(len(root))))
        return self.packed(result)

    def slopes(self, parameters: Floats) -> list[Floats]:
        """Of each grouping's covariance, in the model's order and units, as parameters by functions by functions."""

        def covariances(moved: Floats) -> list[Floats]:
            return [own @ own.T for own in map(np.matmul, self._units, self.factors(moved))]

        steps = np.diag(1e-5 * self.units(parameters))
        each = [
            [
                (a - b) / (2 * step.sum())
                for a, b in zip(covariances(parameters + step), covariances(parameters - step), strict=True)
            ]
            for step in steps
        ]
        return [np.array([own[place] for own in each]) for place in np.argsort(self.rows.places)]

    def effects(
        self, parameters: Floats, equations: Equations, u: Floats, loadings: Floats, edf: Sequence[float], scale: float
    ) -> list[LevelEffects]:
        """In the model's order and units. The effects' covariance is TΛΛᵀTᵀ times `scale`."""
        factors = self.factors(np.where(self.is_at_zero(parameters), 0, parameters))
        maps, (blocks, shared) = list(map(np.matmul, self._units, factors)), equations.errors()
        arrays = (self.rows.split(self.mapped(maps, own)) for own in (u, loadings, shared))
        result = [
            LevelEffects(
                values=values,
                loadings=moves,
                variances=np.einsum("lac,dc->lad", np.einsum("ab,lbc->lac", own, block), own),
                shared=common,
                covariance=own @ own.T * scale,
                probes=np.empty((len(values), 0)),
                crossings=[] if shared.size else list(self._crossings(place, equations, maps)),
                n_levels=self.n_present[place],
                edf=max(df, 0.0) if own.any() else 0.0,
            )
            for place, (values, moves, common, own, block, df) in enumerate(
                zip(*arrays, maps, blocks, edf, strict=True)
            )
        ]
        return [result[place] for place in np.argsort(self.rows.places)]

    def _crossings(self, first: int, equations: Equations, maps: Sequence[Floats]) -> Iterator[Crossing]:
        rows = self.rows
        for second in range(first + 1, len(maps)):
            chosen, blocks = equations.between(first, second)
            keys = rows.codes[first][chosen] * float(rows.shapes[second][0]) + rows.codes[second][chosen]
            covariances = np.einsum("ab,nbc,dc->nad", maps[first], blocks, maps[second], optimize=True)
            yield Crossing(other=rows.places[second], keys=keys, covariances=covariances)


def _times(multipliers: Floats, matrix: Floats) -> Floats:
    return multipliers * matrix[0, 0] if len(matrix) == 1 else multipliers @ matrix
