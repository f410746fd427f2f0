"""Maximising the marginal likelihood over the coefficients and the variances together."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from glmserve.core.arrays import Bools, Floats, Ints, n_distinct
from glmserve.core.design.block import Block
from glmserve.core.design.terms import Terms
from glmserve.core.errors import listing, quote
from glmserve.core.families.traits import Traits
from glmserve.core.groups.descent import Descent
from glmserve.core.groups.factors import Ordering
from glmserve.core.groups.integrals import Integral, by_laplace, by_quadrature, find_mode
from glmserve.core.groups.integrand import Integrand, RowFunction
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.groups.search import MixedSearch
from glmserve.core.groups.variances import Variances
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.grouped import Grouped
from glmserve.core.solvers.objective import NoMaximumError, Objective
from glmserve.core.solvers.predictors import in_every_row
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.solution import Contributions, Separation, Solution

_TOLERANCE = 1e-7
# The nodes are doubled until that would move the fit by less than a hundredth of a standard error.
_LEAST_NODES, _MOST_NODES, _SETTLED = 7, 255, 2e-4
# Laplace's approximation is only as exact as the mode. A quadrature hardly depends on it.
_EXACT_MODE, _ROUGH_MODE = 1e-9, 1e-5
_MOST_RESCALINGS = 4
# The Hessian in the coefficients is made exact too, if that takes no more evaluations of a row than this.
_MOST_ROW_EVALUATIONS = 1e8
# A coefficient on which the deviance bends less than this, over one unit, is on its way to a limit.
_FLAT = 1e-3


class _Point:
    def __init__(self, search: "MarginalSearch", parameters: Floats, near: "_Point | None") -> None:
        self.search, self.parameters, self.value = search, parameters, np.inf
        integrand, variances, rows = search.integrand, search.variances, search.rows
        self.coefficients, self.theta = np.split(parameters, [len(integrand.start)])
        self.factors, function = variances.factors(self.theta), integrand.at(self.coefficients)
        start = np.zeros(rows.ends[-1]) if near is None else self._carried_over(near)
        tolerance = _ROUGH_MODE if search.n_nodes else _EXACT_MODE
        mode = find_mode(rows, function, variances.scaled(self.factors), start, search.ordering, tolerance)
        if mode is None:
            return
        self.mode, search.ordering = mode, mode.equations.ordering
        self.deviance, scores, self.slopes = self.integral(function)
        sums = integrand.design.sum_here(lambda block: integrand.predictors.sums(block, list(scores[:, block.rows])))
        pull = search.penalty @ self.coefficients
        self.gradient = np.append(2 * (pull - integrand.predictors.gathered(sums)), variances.packed(self.slopes))
        if np.isfinite(self.deviance + self.gradient.sum()):
            self.value = self.deviance + float(self.coefficients @ pull)

    def integral(self, function: RowFunction) -> Integral:
        """A point keeps no array of rows, since several points are alive at once."""
        search = self.search
        if search.n_nodes:
            n_predictors = len(search.integrand.predictors.members)
            return by_quadrature(search.variances, function, self.mode, n_predictors, search.n_nodes)
        return by_laplace(search.variances, self.factors, function, self.mode, search.units[0])

    def _carried_over(self, near: "_Point") -> Floats:
        """Where the rows say more than the prior does, the effects stay as they were. Elsewhere u does."""
        maps: list[Any] = [
            np.linalg.solve(new, old) if np.abs(new.diagonal()).min() > 1 else np.eye(len(new))
            for new, old in zip(self.factors, near.factors, strict=True)
        ]
        return self.search.variances.mapped(maps, near.mode.u)

    @cached_property
    def at_mode(self) -> tuple[Floats, Floats]:
        """The information in the coefficients if u were at its mode for sure, and how that moves with them."""
        integrand, equations = self.search.integrand, self.mode.equations
        predictors, design, pairs = integrand.predictors, integrand.design, integrand.family.pairs
        joined = [k for k in range(len(predictors.members)) if (0, k) in pairs]
        function, eta = integrand.at(self.coefficients), self.mode.eta
        weights = np.zeros((len(predictors.members), design.n_rows))

        def of_block(block: Block) -> list[Floats]:
            curvature = function(block.rows, eta[block.rows]).curvature
            for k in joined:
                weights[k, block.rows] = curvature(0, k)
            return predictors.gram_sums(block, pairs, curvature)

        gram = predictors.assembled(design, pairs, design.sum_here(of_block))
        sums = predictors.gathered([self.search.rows.products(equations.multipliers, own).T for own in weights]).T
        loadings = equations.solve(np.ascontiguousarray(sums))
        information = gram - sums.T @ loadings
        return (information + information.T) / 2, loadings

    @cached_property
    def hessian(self) -> Floats:
        """That of the working problem at the mode, with its average information for the variances."""
        variances = self.search.variances
        moves = np.column_stack([variances.mapped(own, self.mode.u) for own in variances.changes(self.factors)])
        average = moves.T @ (moves - self.mode.equations.solve(moves))
        own = 2 * (self.at_mode[0] + self.search.penalty)
        return np.asarray(block_diag(own, average + variances.bend(self.factors, self.slopes)))


class MarginalSearch(MixedSearch[_Point]):
    def __init__(
        self,
        terms: Terms,
        objective: Objective,
        plain: Solution,
        dispersion: float | None,
        estimates_nuisance: bool,
        *,
        by_laplace: bool,
    ) -> None:
        """`plain` is the fit without the groupings, which has found any aliased or infinite coefficients."""
        self._terms, self._plain, self._objective = terms, plain, objective
        response = ((plain.separation and objective.without(plain.separation)) or objective).response
        self.rows = rows = GroupedRows(terms, objective.design, response, is_sorted=True)
        self.integrand = integrand = Integrand(terms, rows, plain, dispersion, estimates_nuisance)
        self.units = np.ones(len(integrand.start))
        self.units[: integrand.n_own] = objective.units
        function = integrand.at(integrand.start)
        (weight,) = in_every_row(rows.design, lambda b: [np.abs(function(b.rows, np.zeros(b.n_rows)).curvature(0, 0))])
        self.variances = Variances(rows, weight)
        _refuse_unanimous_groups(rows, objective.family)
        # With no nodes, the integral is by Laplace's approximation.
        self.n_nodes = 0 if by_laplace or rows.ends[-1] > rows.shapes[0][0] else _LEAST_NODES
        self.ordering: Ordering | None = None
        self.penalty = np.zeros((len(integrand.start),) * 2)
        none, floored = np.zeros(len(integrand.start), bool), self.variances.is_diagonal
        free = np.append(integrand.free, np.ones(len(floored), bool))
        self._descent = Descent[_Point](
            self._at, self._units, free, np.append(none, floored), objective.controls, _TOLERANCE, self._with_more_nodes
        )

    def _units(self, parameters: Floats) -> Floats:
        return np.append(self.units, self.variances.units(parameters[len(self.units) :]))

    def _at(self, parameters: Floats, near: _Point | None) -> _Point:
        return _Point(self, parameters, near)

    def _with_more_nodes(self, point: _Point) -> _Point | None:
        """With too few, the slope that the quadrature gives is not that of its own value, and the search stalls."""
        if not 0 < (fewer := self.n_nodes) < _MOST_NODES:
            return None
        self.n_nodes = 2 * fewer + 1
        finer = self._at(point.parameters, point)
        if finer.value < np.inf and self._distance(point, finer.gradient - point.gradient) > _SETTLED:
            return finer
        self.n_nodes, point.deviance = fewer, finer.deviance if finer.value < np.inf else point.deviance
        return None

    def _distance(self, point: _Point, gradient: Floats) -> float:
        """How far such a gradient would move the fit, as twice the square of its standard errors."""
        inner, hessian = self._inner(point), point.hessian
        cholesky = by_cholesky(hessian, inner) or by_cholesky(np.diag(np.abs(hessian.diagonal())), inner)
        return np.inf if cholesky is None else float(gradient @ cholesky.solve(gradient))

    def _valid(self, parameters: Floats, near: _Point | None) -> _Point:
        if (point := self._at(parameters, near)).value == np.inf:
            cause = "the random effects take some row's mean out of its range"
            raise self._objective.controls.not_converged(cause, "Try the family's usual link.")
        return point

    def hold(self, earlier: Grouped) -> None:
        self._point = self._valid(np.append(self.integrand.start, self.variances.like(earlier, 1)), None)
        self._descent.free[len(self.units) :] = False

    def _first_point(self) -> _Point:
        variances = self.variances
        point = self._valid(np.append(self.integrand.start, variances.start()), None)
        for _ in range(_MOST_RESCALINGS):
            squares, freedom = variances.outer(point.mode.u, point.mode.u), variances.freedom(point.mode.equations)
            theta = variances.rescaled(point.theta, squares, freedom)
            if np.abs(np.log(variances.units(theta) / variances.units(point.theta))).max() < 0.3:
                break
            if (trial := self._at(np.append(point.coefficients, theta), point)).value >= point.value:
                break
            point = trial
        return point

    def run(self, objective: Objective) -> None:
        self._objective, last, n_own = objective, self._point, self.integrand.n_own
        if objective.penalty is not None:
            _, dispersion = self.integrand.fitted_family(self.integrand.start if last is None else last.coefficients)
            self.penalty[:n_own, :n_own] = objective.penalty.matrix.toarray() / dispersion
        self._point = self._descent.run(self._first_point() if last is None else self._valid(last.parameters, last))

    def solution(self) -> Solution:
        assert self._point is not None
        return self._solution(self._point, self._point.hessian)

    def finished(self) -> Solution:
        """With as many nodes as the fit needs, and errors from the Hessian in the variances too."""
        point, free = self._point, self._descent.free
        assert point is not None
        while (finer := self._with_more_nodes(point)) is not None:
            self._point = point = self._descent.run(finer, point.hessian)
        along = self._inner(point)
        if self.rows.n_rows * max(self.n_nodes, 5) * free.sum() > _MOST_ROW_EVALUATIONS:
            along = along[along >= self.integrand.predictors.members[0].span.stop]
        return self._solution(point, self._descent.differenced(point, along))

    def _flat(self, point: _Point) -> Bools:
        """The coefficients outside the mean that have run off to a limit, as θ does when the effects explain all."""
        is_flat = np.abs(point.hessian.diagonal()[: len(self.units)]) * self.units**2 < _FLAT
        is_flat[self.integrand.predictors.members[0].span] = False
        return np.asarray(is_flat & self.integrand.free)

    def _inner(self, point: _Point) -> Ints:
        """The parameters that are neither held nor at an end of their range."""
        return np.flatnonzero(
            np.append(self.integrand.free & ~self._flat(point), ~self.variances.is_at_zero(point.theta))
        )

    def _separation(self, point: _Point) -> Separation | None:
        predictors, found = self.integrand.predictors, self._plain.separation
        flat, n_own = np.flatnonzero(self._flat(point)[: self.integrand.n_own]), self.integrand.n_own
        if not len(flat):
            return found
        if {*flat.tolist()} - {member.span.start for member in predictors.members if member.is_constant}:
            names = listing([predictors.titles[place] for place in flat])
            raise NoMaximumError(f"beside the random effects, the weights of {names} run to infinity. Drop such terms")
        vectors, null = np.eye(n_own)[:, flat], found.null if found else self._plain.aliasing
        directions = 2 * vectors * np.sign(point.coefficients[flat] - self.integrand.start[flat])
        return Separation(
            np.ones(self.rows.n_given, bool),
            np.hstack([found.directions, directions]) if found else directions,
            NullSpace(np.append(null.aliased, flat), np.hstack([null.vectors, vectors]), null.sizes),
            is_proved=False,
        )

    def _information(self, point: _Point, hessian: Floats) -> Floats:
        """In the model's own coefficients and without the penalty, with every other parameter estimated too."""
        n_own, inner = self.integrand.n_own, self._inner(point)
        others = by_cholesky(hessian, inner[inner >= n_own])
        shared = np.empty((n_own, 0)) if others is None else hessian[:n_own] @ others.root
        return np.asarray((hessian[:n_own, :n_own] - shared @ shared.T) / 2 - self.penalty[:n_own, :n_own])

    def _covariance_slopes(self, point: _Point, hessian: Floats, root: Floats) -> list[Floats]:
        """The variances follow the coefficients' errors, and have errors of their own. The Hessian is a deviance's."""
        n_own, inner = self.integrand.n_own, self._inner(point)
        others = by_cholesky(hessian, inner[inner >= n_own])
        own = np.empty((len(hessian), 0)) if others is None else others.root
        moves = np.hstack([-own @ (hessian[:n_own] @ own).T @ root, np.sqrt(2) * own])[len(self.units) :]
        return [np.einsum("te,tab->eab", moves, slopes) for slopes in self.variances.slopes(point.theta)]

    def _solution(self, point: _Point, hessian: Floats) -> Solution:
        integrand, rows, n_own, penalty = self.integrand, self.rows, self.integrand.n_own, self._objective.penalty
        limits = np.where(
            self._flat(point), np.copysign(np.inf, point.coefficients - integrand.start), point.coefficients
        )
        (family, dispersion), inner = integrand.fitted_family(limits), self._inner(point)
        for matrix in (hessian, point.hessian):  # differences can be too rough where the likelihood is nearly flat
            information = self._information(point, matrix) * dispersion
            if cholesky := by_cholesky(penalty.added_to(information) if penalty else information, inner[inner < n_own]):
                break
        else:
            raise NoMaximumError("beside the random effects, some weights run to infinity. Drop terms")
        loadings, variances = np.ascontiguousarray(point.at_mode[1][:, :n_own]), self.variances
        spread = loadings @ cholesky.root * np.sqrt(dispersion)
        edf = map(np.subtract, variances.freedom(point.mode.equations), variances.outer(spread, spread))
        effects = variances.effects(point.theta, point.mode.equations, point.mode.u, loadings, [*map(np.trace, edf)], 1)
        slopes = self._covariance_slopes(point, matrix, cholesky.root * np.sqrt(dispersion))
        effects = [
            own.at_unit_dispersion(dispersion).model_copy(update={"covariance_slopes": slope})
            for own, slope in zip(effects, slopes, strict=True)
        ]
        groups = Grouped(
            effects,
            rows.as_given(point.mode.eta),
            dispersion=dispersion,
            log_likelihood=integrand.log_likelihood(point.deviance),
            n_variances=len(point.theta),
        )
        separation, coefficients = self._separation(point), point.coefficients[:n_own]
        given = replace(self._objective, family=family, response=groups.conditional(self._objective.response))
        given = (separation and given.without(separation)) or given

        def contributions() -> Contributions:
            scores = point.integral(integrand.at(point.coefficients)).scores[: len(family.predictors)] * dispersion
            scores = scores if rows.response.frequency is None else scores / rows.response.frequency
            return Contributions(self._terms, self._objective.design, rows.as_given(scores))

        return replace(
            self._plain,
            family=family,
            coefficients=coefficients,
            cholesky=cholesky,
            deviance=given.unpenalised(coefficients, None).deviance,
            pearson=given.pearson(coefficients),
            iterations=self._descent.n_steps,
            separation=separation,
            information=information,
            groups=groups,
            contributions=contributions,
        )


def _refuse_unanimous_groups(rows: GroupedRows, family: Traits) -> None:
    """If each level has only the lowest target or only the highest, a larger variance is always likelier."""
    y = rows.response.y
    if family.target == "number" or not np.isin(y, (0, 1 if family.target == "event" else y.max())).all():
        return
    for grouping, codes in zip(rows.groupings, rows.codes, strict=True):
        is_alone = n_distinct(codes) == rows.response.total_weight
        if not grouping.has_slopes and not (np.bincount(codes, y) * np.bincount(codes, y == 0)).any():
            cause = (
                "cannot be found from one yes or no" if is_alone else "runs to infinity, as the target never differs"
            )
            raise NoMaximumError(
                f"the variance of {quote(grouping.name)} {cause} in each group. Fit one row for each, without it"
            )
