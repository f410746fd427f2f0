"""Which functions are, up to rounding, zero or combinations of earlier ones."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmserve.core.arrays import EPSILON, Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.solvers.factorisation import (
    Cholesky,
    RowWeights,
    by_cholesky,
    by_householder,
    triangle,
    unit_diagonal,
)
from glmserve.core.solvers.penalty import Penalty

# A function is aliased when the earlier ones leave less than this share of its norm.
ALIASED = 1e-10
# Cholesky loses about as many digits as the largest inflation has. QR is used sooner where it is cheap.
_CHOLESKY_UP_TO, _CHEAP_CHOLESKY_UP_TO, _STEP_CHOLESKY_UP_TO = 1e8, 1e4, 1e12
_CHEAP_FLOPS = 1e8


class NullSpace(NamedTuple):
    """X·vectors = 0 in the rows fitted. Vector j has a 1 for the function `aliased[j]`, and 0 for the other aliased."""

    aliased: Ints
    vectors: Floats
    sizes: Floats  # each function's root mean square

    @classmethod
    def empty(cls, n_functions: int) -> "NullSpace":
        return cls(np.empty(0, np.intp), np.empty((n_functions, 0)), np.ones(n_functions))

    def tolerances(self, magnitudes: Floats) -> Floats:
        """For each vector, the largest x·vector that is still 0 up to rounding."""
        result: Floats = (1e-7 * self.sizes + 100 * EPSILON * magnitudes * (self.sizes > 0)) @ np.abs(self.vectors)
        return np.maximum(result, 1e-100)


def _trusted(cholesky: Cholesky | None, design: Design, most_inflation: float) -> bool:
    """Whether the factor is accurate, and no function could be rounding magnified by centring."""
    if cholesky is None or cholesky.worst_inflation > most_inflation:
        return False
    return bool(design.layout.magnitudes.max() * EPSILON * np.sqrt(cholesky.worst_inflation) < 1e-4)


def null_space(design: Design, present: Bools | None, columns: Ints) -> NullSpace:
    """The relations among the chosen functions in the rows present, taken in order."""
    if not len(columns):
        return NullSpace.empty(design.layout.n_functions)
    weight = None if present is None else present.astype(np.float64)
    n_rows = design.n_rows if weight is None else weight.sum()
    gram = design.gram(weight)
    sizes = np.sqrt(gram.diagonal() / max(n_rows, 1))
    live = columns[sizes[columns] > 0]
    found = None if _is_cheap(design) else _from_pivots(design, gram, weight, live)
    if found is None:
        upper = triangle(design, lambda block: None if weight is None else weight[block.rows], live)
        found = _in_order(upper, 4 * EPSILON * design.layout.magnitudes[live] * np.sqrt(n_rows))
    return _as_null_space(*found, columns, sizes, design.layout.magnitudes)


def null_space_of_gram(gram: Floats, n_rows: float, columns: Ints, floors: Floats | None = None) -> NullSpace:
    """The same from a Gram matrix alone, which can tell a relation from a near one only to about six digits.

    `floors` are the norms below which each function is rounding, where the matrix came from a subtraction.
    """
    floors = np.zeros(len(gram)) if floors is None else floors
    sizes = np.sqrt(np.where(gram.diagonal() > floors**2, gram.diagonal(), 0) / n_rows)
    scaled, norms = unit_diagonal(gram, live := columns[sizes[columns] > 0])
    values, vectors = np.linalg.eigh(scaled)
    upper = (vectors * np.sqrt(values * (values > 1e-12))).T * norms
    return _as_null_space(*_in_order(upper, 1e-7 * norms + floors[live]), columns, sizes, np.zeros(len(gram)))


def _as_null_space(is_kept: Bools, combinations: Floats, columns: Ints, sizes: Floats, magnitudes: Floats) -> NullSpace:
    live = columns[sizes[columns] > 0]
    aliased = np.setdiff1d(columns, live[is_kept])
    vectors = np.zeros((len(sizes), len(aliased)))
    vectors[np.ix_(live[is_kept], np.searchsorted(aliased, live[~is_kept]))] = -combinations
    # Drop the parts of a relation that are rounding, so that it names only the functions involved.
    rounding = 1e-9 + 100 * EPSILON * magnitudes[aliased]
    vectors[np.abs(vectors) * sizes[:, None] < rounding * sizes[aliased]] = 0
    vectors[aliased, np.arange(len(aliased))] = 1
    return NullSpace(aliased, vectors, sizes)


def _is_cheap(design: Design) -> bool:
    return design.n_rows * design.layout.n_functions**2 < _CHEAP_FLOPS


def _from_pivots(design: Design, gram: Floats, weight: Floats | None, live: Ints) -> tuple[Bools, Floats] | None:
    """Guess the aliased functions from small pivots, and confirm on the rows. This spares QR, which fills in bands."""
    scaled, norms = unit_diagonal(gram, live)
    scaled[np.diag_indices(len(live))] += 1e-13
    upper, failed = lapack.dpotrf(scaled) if len(live) else (scaled, 0)
    is_kept = upper.diagonal() ** 2 > 1e-6
    cholesky = None if failed else by_cholesky(gram, live[is_kept])
    if cholesky is None or not _trusted(cholesky, design, _CHOLESKY_UP_TO):
        return None
    combinations = cholesky.solve(gram[:, live[~is_kept]])
    if not is_kept.all():
        mix = np.random.default_rng(0).uniform(1, 2, combinations.shape[1]) / norms[~is_kept]
        direction = -combinations @ mix
        direction[live[~is_kept]] = mix
        for _ in range(2):  # the second round takes out the rounding of the first
            gaps = design.times(direction) * (1 if weight is None else weight)
            if np.linalg.norm(gaps) < ALIASED * np.sqrt(len(mix)):
                break
            direction -= cholesky.solve(design.sums(gaps)[:, 0])
        else:
            return None
    return is_kept, combinations[live[is_kept]]


def _in_order(upper: Floats, rounding: Floats) -> tuple[Bools, Floats]:
    """Gram-Schmidt over R's columns, passing over each that adds no more than its `rounding`."""
    n_rows, n_columns = upper.shape
    basis, triangular = np.zeros((n_rows, n_rows)), np.zeros((n_rows, n_columns))
    is_kept, rank = np.zeros(n_columns, bool), 0
    for index, column in enumerate(upper.T):
        norm, rest = np.linalg.norm(column), column.copy()
        for _ in range(2):
            along = basis[:rank] @ rest
            rest -= along @ basis[:rank]
            triangular[:rank, index] += along
        left, floor = np.linalg.norm(rest), ALIASED * norm + rounding[index]
        if rank and floor < left < 1e-3 * norm:
            shares = solve_triangular(triangular[:rank, is_kept], triangular[:rank, index], check_finite=False)
            floor += np.abs(shares) @ rounding[is_kept]
        if left > floor and rank < n_rows:
            basis[rank], triangular[rank, index], is_kept[index] = rest / left, left, True
            rank += 1
    return is_kept, solve_triangular(triangular[:rank, is_kept], triangular[:rank, ~is_kept], check_finite=False)


class Factoriser:
    """Factorises one fit's Hessians. It looks for aliased functions only once a factorisation gives cause."""

    def __init__(
        self, design: Design, present: Bools | None, null: NullSpace | None = None, penalty: Penalty | None = None
    ) -> None:
        self.design, self.present, self._null, self.penalty = design, present, null, penalty
        self.kept: Ints = np.arange(len(self.null.sizes))
        if null is not None:
            self.kept = np.setdiff1d(self.kept, null.aliased)

    @property
    def n_coefficients(self) -> int:
        return self.design.layout.n_functions

    @property
    def null(self) -> NullSpace:
        return self._null or NullSpace.empty(self.n_coefficients)

    def find_null_space(self) -> NullSpace:
        return null_space(self.design, self.present, self.kept if self.penalty is None else self.penalty.free)

    def __call__(self, gram: Floats, row_weights: RowWeights) -> Cholesky | None:
        """A factor that is good enough for a step. None if the weights make the Hessian singular."""
        hessian = gram if self.penalty is None else self.penalty.added_to(gram)
        cholesky = by_cholesky(hessian, self.kept)
        if self._null is None and not _trusted(cholesky, self.design, _CHOLESKY_UP_TO):
            self._null = self.find_null_space()
            self.kept = np.setdiff1d(self.kept, self._null.aliased)
            cholesky = by_cholesky(hessian, self.kept)
        if cholesky is not None and cholesky.worst_inflation <= _STEP_CHOLESKY_UP_TO:
            return cholesky
        return self.by_qr(gram, row_weights)

    def sharpened(self, cholesky: Cholesky, gram: Floats, row_weights: RowWeights) -> Cholesky | None:
        """The same factor, good enough for the covariance."""
        accurate_up_to = _CHEAP_CHOLESKY_UP_TO if _is_cheap(self.design) else _CHOLESKY_UP_TO
        return (
            self.by_qr(gram, row_weights)
            if accurate_up_to < cholesky.worst_inflation <= _STEP_CHOLESKY_UP_TO
            else cholesky
        )

    def by_qr(self, gram: Floats, row_weights: RowWeights) -> Cholesky | None:
        return by_householder(
            self.design, row_weights, self.kept, None if self.penalty is None else self.penalty.root.toarray()
        )
