"""The deviance of a likelihood with several linear predictors, in one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack

from glmserve.core.arrays import Floats, Ints, mean
from glmserve.core.design.block import Block
from glmserve.core.errors import listing
from glmserve.core.families.likelihood import Arguments, Derivatives, Likelihood, in_rows
from glmserve.core.families.traits import MEAN
from glmserve.core.solvers.factorisation import Cholesky, RowWeights, by_cholesky
from glmserve.core.solvers.limits import LimitSearch
from glmserve.core.solvers.objective import Curvature, NoMaximumError, Objective, Point
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.predictors import Member, Predictors, in_every_row
from glmserve.core.solvers.rank import Factoriser, NullSpace, null_space
from glmserve.core.solvers.solution import Separation, Solution

# The curvature that one row gives a log or a logit, roughly.
_INFORMATION_OF_A_ROW = 0.25
# Where the loss is not convex, a longer step could overshoot onto a plateau.
_LONGEST_STEP = 3.0
# On a unit diagonal, an eigenvalue nearer to 0 than this is rounding.
_LEAST_EIGENVALUE = 1e-9
# A limit is taken once no more than this share of the loss is left to gain on the way to it.
_NEGLIGIBLE = 1e-8
# At a true optimum, a further step moves no predictor by this many of its units.
_STILL_MOVING = 0.05
# The step of a central difference, in a predictor's units.
_DIFFERENCE = 1e-4


class _JointFactoriser(Factoriser):
    """QR would need the rows of every predictor stacked, so this does without it."""

    def __init__(self, objective: "JointObjective", null: NullSpace | None) -> None:
        self._objective = objective
        super().__init__(objective.design, objective.response.present, null, objective.penalty)

    @property
    def n_coefficients(self) -> int:
        return self._objective.n_coefficients

    def find_null_space(self) -> NullSpace:
        return self._objective.aliasing()

    def by_qr(self, gram: Floats, row_weights: RowWeights) -> Cholesky | None:
        return by_cholesky(gram if self.penalty is None else self.penalty.added_to(gram), self.kept)


@dataclass(frozen=True, eq=False)
class JointObjective(Objective):
    """The deviance is -2·log-likelihood. Rows are at their limits along the `directions`, of which `dropped` tells."""

    family: Likelihood
    predictors: Predictors = field(kw_only=True)
    directions: Floats | None = None
    dropped: Ints | None = None  # the coefficients that no row informs any longer

    @property
    def n_coefficients(self) -> int:
        return self.predictors.size

    @property
    def total_weight(self) -> float:
        return self.response.n_rows if self.family.weights_divide_dispersion else self.response.total_weight

    @property
    def least_deviance(self) -> float:
        return 0.0 if self.family.is_discrete else -np.inf

    def size(self, loss: float) -> float:
        """A density depends on the target's units, so its log says nothing of size."""
        return abs(loss) if self.family.is_discrete else self.total_weight

    @property
    def magnitude(self) -> float:
        return self.total_weight

    @cached_property
    def _units(self) -> list[float]:
        return self.family.units(self.response)

    @cached_property
    def units(self) -> Floats:
        return self.predictors.repeated(self._units)

    @property
    def typical_information(self) -> Floats:
        return _INFORMATION_OF_A_ROW / self.units**2

    @property
    def free(self) -> Ints:
        return np.arange(self.n_coefficients) if self.penalty is None else self.penalty.free

    def level_coefficients(self, constant: Floats | None) -> Floats:
        result, response = np.zeros(self.n_coefficients), self.response
        for member, level in zip(self.predictors.members, self.family.start(response), strict=True):
            offset, own = (
                response.part_offsets.get(member.part),
                constant if member.part == MEAN else member.terms.constant,
            )
            if own is not None:
                result[member.span] = own * (level if offset is None else level - mean(offset, response.weight))
        return result

    def factoriser(self, null: NullSpace | None = None) -> Factoriser:
        return _JointFactoriser(self, null)

    def aliasing(self) -> NullSpace:
        """The relations among each part's functions, in the rows that inform it."""
        members, found = self.predictors.members, dict[str, NullSpace]()
        for member in members:
            found[member.part] = found.get(member.part) or self._aliasing_of(member)
        nulls = [found[member.part] for member in members]
        aliased = np.concatenate([null.aliased + m.span.start for null, m in zip(nulls, members, strict=True)])
        vectors = block_diag(*(null.vectors for null in nulls))
        return NullSpace(aliased, vectors, np.concatenate([null.sizes for null in nulls]))

    def _aliasing_of(self, member: Member) -> NullSpace:
        present, rows = self.response.present, self.family.informative_rows(self.response.y, member.part)
        rows = present if rows is None else rows if present is None else rows & present
        free = self.free[(member.span.start <= self.free) & (self.free < member.span.stop)] - member.span.start
        return null_space(
            self.predictors.design_of(member, self.design), rows, free[: 0 if member.is_constant else None]
        )

    def _arguments(self, coefficients: Floats) -> Callable[[Block], Arguments]:
        return self.predictors.arguments(self.family, coefficients, self.directions, self.response.offsets)

    def arguments(self, coefficients: Floats) -> Arguments:
        return in_every_row(self.design, self._arguments(coefficients))

    def derivatives(self, coefficients: Floats) -> Callable[[Block], Derivatives]:
        arguments, family, y, prior = self._arguments(coefficients), self.family, self.response.y, self.response.prior
        return lambda block: family.derivatives(
            y[block.rows], arguments(block), None if prior is None else prior[block.rows]
        )

    def unpenalised(self, coefficients: Floats, curvature: Curvature | None) -> Point:
        predictors, derivatives, prior = self.predictors, self.derivatives(coefficients), self.response.prior
        pairs, n = self.family.pairs if curvature else [], len(predictors.members)

        def of_block(block: Block) -> list[Any]:
            rows, held_out = derivatives(block), 0.0
            if self.held_out is not None:
                counts = self.held_out[block.rows] / (1 if prior is None else prior[block.rows])
                held_out = float(np.where(counts > 0, rows.deviance, 0) @ counts)
            sums = predictors.sums(block, [self.response.counted(block.rows, score) for score in rows.scores])
            grams = predictors.gram_sums(
                block, pairs, lambda k, m: self.response.counted(block.rows, rows.curvature(k, m))
            )
            return [float(self.response.counted(block.rows, rows.deviance).sum()), held_out, *sums, *grams]

        deviance, held_out, *sums = self.design.sum(of_block)
        gram = predictors.assembled(self.design, pairs, sums[n:]) if curvature else None
        deviance = deviance if gram is None or np.isfinite(gram.sum()) else np.inf
        kind: Curvature | None = "observed" if curvature else None
        return Point(coefficients, deviance, deviance, predictors.gathered(sums[:n]), kind, gram, np.nan, held_out)

    def at(self, coefficients: Floats, curvature: Curvature | None = None) -> Point:
        point = super().at(coefficients, curvature)
        if point.gram is None or self._is_convex(self.penalty.added_to(point.gram) if self.penalty else point.gram):
            return point
        return point._replace(gram=self.convexified(point.gram), curvature="modified")

    def _scaled(self, gram: Floats) -> tuple[Floats, Ints, Floats]:
        """The part that counts, with a diagonal of ±1; its coefficients; and what each was scaled by."""
        live = np.setdiff1d(np.flatnonzero(gram.diagonal()), () if self.dropped is None else self.dropped)
        norms = np.sqrt(np.abs(gram.diagonal()[live]))
        return gram[np.ix_(live, live)] / norms / norms[:, None], live, norms

    def _is_convex(self, gram: Floats) -> bool:
        if self.family.is_concave:
            return True
        scaled = self._scaled(gram)[0]
        return not (len(scaled) and lapack.dpotrf(scaled + _LEAST_EIGENVALUE * np.eye(len(scaled)))[1])

    def convexified(self, gram: Floats) -> Floats:
        """Each eigenvalue is taken as positive, so that a step goes downhill also where the loss curves down."""
        if self._is_convex(gram):
            return gram
        (scaled, live, norms), result = self._scaled(gram), np.zeros(gram.shape)
        values, vectors = np.linalg.eigh(scaled)
        root = vectors * np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE)) * norms[:, None]
        result[np.ix_(live, live)] = root @ root.T
        return result

    def diagonal(self, coefficients: Floats) -> Floats:
        derivatives, members, layout = self.derivatives(coefficients), self.predictors.members, self.design.layout

        def of_block(block: Block) -> list[Floats]:
            curvature = derivatives(block).curvature
            own = (
                self.response.counted(block.rows, np.broadcast_to(curvature(k, k), block.n_rows))
                for k in range(len(members))
            )
            return list(map(block.squares, own))

        squares = map(layout.squares_to_functions, self.design.sum(of_block))
        return np.concatenate([np.abs(own[member.columns]) for own, member in zip(squares, members, strict=True)])

    def for_smoothness(self, solution: Solution, penalty: Penalty) -> tuple[Floats, Floats | None]:
        information = super().for_smoothness(solution, penalty)[0]
        if not self.family.is_smooth:
            return information, None
        objective = (solution.separation and self.without(solution.separation)) or self
        return information, objective._determinant_slope(solution.coefficients, solution.cholesky.root)

    def _determinant_slope(self, coefficients: Floats, root: Floats) -> Floats:
        """Xᵀ·tr(C·∂W/∂η), with C the covariance of a row's predictors and W its curvature.

        Without it, nothing in the criterion would stop a smooth dispersion from closing in on a few rows.
        """
        family, n = self.family, len(self.predictors.members)
        arguments, traces = self.arguments(coefficients), np.zeros((n, self.design.n_rows))
        for rows, covariance in self.predictors.covariances(self.design, root):
            own, here = self.response.take(rows), in_rows(arguments, rows)
            for along, sign in product(range(n), (-1, 1)):
                shifts = family.arguments(list(sign * _DIFFERENCE * self._units[along] * np.eye(n)[along, :, None]))
                moved = family.derivatives(own.y, [a + b for a, b in zip(here, shifts, strict=True)], own.prior)
                trace = sum((2 - (k == m)) * covariance[k, m] * moved.curvature(k, m) for k, m in family.pairs)
                traces[along, rows] += trace * (sign / (2 * _DIFFERENCE * self._units[along]))
        counted = self.response.counted
        return self.predictors.gathered(
            self.design.sum(lambda b: self.predictors.sums(b, [counted(b.rows, own[b.rows]) for own in traces]))
        )

    def room(self, coefficients: Floats, step: Floats) -> float:
        if self.family.is_concave:
            return np.inf
        is_unit_free = self.units == 1
        longest = max(_LONGEST_STEP, np.abs(coefficients[is_unit_free]).max(initial=0) / 2)
        return float(longest / np.abs(step[is_unit_free]).max(initial=1e-300))

    def find_separation(self, point: Point, step: Floats) -> Separation | None:
        """Where a row only levels off along the direction, the limit must prove as good as the point."""
        search = LimitSearch(self.design, self.response, self.family, self.predictors, self.directions)
        negligible = _NEGLIGIBLE * self.size(point.loss)
        found = search.find(step / self.units, self.free, is_settled=float(step @ point.score) <= negligible)
        if found is None or found.is_proved:
            return found
        earlier = () if self.directions is None else (self.directions,)
        limit = replace(self, directions=np.hstack([*earlier, found.directions])).at(point.coefficients)
        return found if -negligible / 100 <= point.loss - limit.loss <= 10 * negligible else None

    def without(self, separation: Separation) -> "JointObjective | None":
        if len(separation.null.aliased) == self.n_coefficients:
            return None
        return replace(self, directions=separation.directions, dropped=separation.null.aliased)

    def verify(self, point: Point, cholesky: Cholesky | None) -> None:
        present, y = self.response.present, self.response.y
        if not self.family.is_concave:
            rows = slice(None) if present is None else np.flatnonzero(present)
            arguments = in_rows(self.arguments(point.coefficients), rows)
            if found := self.family.explain_failure(y[rows], arguments, cholesky is not None):
                named = np.zeros(len(y), bool)
                named[rows] = found[1]
                raise NoMaximumError(found[0], named)
        if cholesky is None or self.controls.tolerance:  # a loose tolerance leaves any fit moving
            return
        if np.abs(step := cholesky.solve(point.score) / self.units).max() < _STILL_MOVING:
            return
        stored = self.predictors.stored(step)
        moves = in_every_row(self.design, lambda block: self.predictors.etas(block, stored, {}))
        if max(np.abs(move if present is None else move[present]).max() for move in moves) > _STILL_MOVING:
            names = [self.predictors.titles[place] for place in np.flatnonzero(np.abs(step) > np.abs(step).max() / 10)]
            raise NoMaximumError(
                f"the weights of {listing(names)} run to infinity. Drop terms, or use a ridge `penalty`"
            )
