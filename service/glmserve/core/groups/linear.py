"""Least squares with random effects. The coefficients and the dispersion are profiled out of the likelihood.

With H = XᵀV⁻¹X, and r² the least squares that are left with u and any penalty counted, the restricted criterion is
log|M| + log|H| + (n - p)·log r².
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Floats, total
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, counted, quote
from glmserve.core.groups.descent import Descent
from glmserve.core.groups.equations import Equations
from glmserve.core.groups.factors import Ordering
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.groups.search import MixedSearch
from glmserve.core.groups.variances import Variances
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.grouped import Grouped
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.solution import Contributions, Solution

_TOLERANCE, _TOLERANCE_PER_LEVEL = 1e-10, 1e-9
_MOST_RESCALINGS = 4
# Beyond so many crossed effects, the average information is as good as the Hessian, and far cheaper.
_MOST_DIFFERENCED = 500
# Beyond this, the effects leave so little of the target that rounding decides the rest.
_MOST_PARAMETER = 3e6
# Effects with fewer degrees of freedom than this share of the most that they could have are the fixed terms over again.
_CONFOUNDED = 1e-7


class _Point:
    def __init__(self, search: "LinearSearch", parameters: Floats) -> None:
        self.search, self.parameters, self.value = search, parameters, np.inf
        variances, penalty = search.variances, search.objective.penalty
        self.factors = variances.factors(parameters)
        self.equations = Equations(search.rows, variances.scaled(self.factors), search.weight, search.ordering)
        search.ordering = self.equations.ordering
        if not self.equations.is_positive:
            return
        sums = variances.mapped([own.T for own in self.factors], search.sums)
        shares = self.equations.solve(sums)
        gram = search.gram - sums.T @ shares
        self.information, self.loadings = (gram + gram.T)[:-1, :-1] / 2, shares[:, :-1]
        cost, pull = (0.0, 0.0) if penalty is None else penalty.value_and_pull(search.origin)
        cholesky = by_cholesky(self.information if penalty is None else penalty.added_to(self.information), search.kept)
        if cholesky is None:
            return
        self.cholesky, self.step = cholesky, cholesky.solve(gram[:-1, -1] - pull)
        self.u = shares[:, -1] - self.loadings @ self.step
        squares = float(gram[-1, -1] + cost - self.step @ (gram[:-1, -1] - pull))
        self.dispersion = search.dispersion or squares / search.df
        if squares > 0 or search.dispersion:
            self.value = self.equations.log_determinant + search.is_restricted * cholesky.log_determinant
            self.value += search.df * np.log(2 * np.pi * self.dispersion) + squares / self.dispersion

    @cached_property
    def spread(self) -> Floats:
        """The root of the variance that u has from the coefficients' errors."""
        return self.loadings @ self.cholesky.root

    @cached_property
    def edf(self) -> list[Floats]:
        variances = self.search.variances
        return list(map(np.subtract, variances.freedom(self.equations), variances.outer(self.spread, self.spread)))

    @property
    def freedom(self) -> list[Floats]:
        return self.edf if self.search.is_restricted else self.search.variances.freedom(self.equations)

    @cached_property
    def squares(self) -> list[Floats]:
        return self.search.variances.outer(self.u, self.u / self.dispersion)

    @cached_property
    def _slopes(self) -> list[Floats]:
        each = zip(self.factors, self.freedom, self.squares, strict=True)
        return [2 * np.linalg.solve(factor.T, df - squares) for factor, df, squares in each]

    @cached_property
    def gradient(self) -> Floats:
        return self.search.variances.packed(self._slopes)

    @cached_property
    def _moves(self) -> Floats:
        variances = self.search.variances
        moves = [variances.mapped(own, self.u) for own in variances.changes(self.factors)]
        return np.asarray(np.column_stack(moves) / np.sqrt(self.dispersion))

    @property
    def dispersion_slopes(self) -> Floats:
        """How the log of the dispersion moves with each parameter."""
        if self.search.dispersion:
            return np.zeros(len(self.parameters))
        return np.asarray(-self.u @ self._moves / np.sqrt(self.dispersion) / self.search.df)

    @cached_property
    def hessian(self) -> Floats:
        """The average of the observed and the expected information, in which the costly traces cancel."""
        moves, slopes = self._moves, self.dispersion_slopes
        explained = self.spread.T @ moves
        average = moves.T @ (moves - self.equations.solve(moves)) - explained.T @ explained
        average -= self.search.df * np.outer(slopes, slopes)
        return np.asarray(average + self.search.variances.bend(self.factors, self._slopes))


class LinearSearch(MixedSearch[_Point]):
    def __init__(
        self, terms: Terms, objective: Objective, plain: Solution, dispersion: float | None, is_restricted: bool
    ) -> None:
        """`plain` is the fit without the groupings. Its residuals stand in for the target, which keeps the digits."""
        self._terms, self._plain, self.objective = terms, plain, objective
        self.dispersion, self.is_restricted, self.origin = dispersion, is_restricted, plain.coefficients
        self.rows = rows = GroupedRows(terms, objective.design, objective.response, is_sorted=len(terms.groupings) > 1)
        response, design = rows.response, rows.design
        self.weight = np.ones(rows.n_rows) if response.weight is None else response.weight
        self.variances, self.kept = Variances(rows, self.weight), np.flatnonzero(plain.cholesky.root.any(axis=1))
        n_free = len(self.kept if objective.penalty is None else np.intersect1d(self.kept, objective.penalty.free))
        self.df = response.n_rows - n_free * is_restricted
        self._refuse_what_rows_cannot_tell()
        self._residuals = response.y - design.times(self.origin, response.offset)
        weighted = self._residuals if response.weight is None else self._residuals * response.weight
        multipliers = self.variances.multipliers
        side = design.sums(weighted)
        self.gram = np.block([[design.gram(response.weight), side], [side.T, weighted @ self._residuals]])
        products = design.layout.to_functions(rows.products(multipliers, self.weight).T).T
        self.sums = np.column_stack([products, rows.sums(multipliers, weighted)])
        self.ordering: Ordering | None = None
        floored, tolerance = self.variances.is_diagonal, _TOLERANCE + _TOLERANCE_PER_LEVEL * (rows.ends[-1] // 100)
        self._descent = Descent[_Point](
            self._at, self.variances.units, np.ones(len(floored), bool), floored, objective.controls, tolerance
        )

    def _refuse_what_rows_cannot_tell(self) -> None:
        n_rows = self.rows.response.n_rows
        for own, n_levels in (
            zip(self.rows.groupings, self.variances.n_present, strict=True) if not self.dispersion else ()
        ):
            if (n_effects := n_levels * len(own.functions)) >= n_rows:
                problem = f"{quote(own.name)} has {n_effects:,} effects for {counted(n_rows, 'row')}"
                remedy = "Use a coarser grouping, or fewer slopes."
                raise RefusalError("invalid_data", f"{problem}, so they cannot be told from the noise. {remedy}")

    def _at(self, parameters: Floats, _: _Point | None = None) -> _Point:
        point = _Point(self, parameters)
        if np.abs(parameters).max() > _MOST_PARAMETER:
            raise _no_noise()
        return point

    def hold(self, earlier: Grouped) -> None:
        self._point, self._descent.free[:] = self._at(self.variances.like(earlier, earlier.dispersion or 1)), False

    def _first_point(self) -> _Point:
        if (point := self._at(self.variances.start())).value == np.inf:
            raise _no_noise()
        for grouping, edf in zip(self.rows.groupings, point.edf, strict=True):
            if np.linalg.eigvalsh(edf)[0] < _CONFOUNDED:
                problem = f"The other terms already give each level of {quote(grouping.name)} a weight of its own"
                raise RefusalError("invalid_data", f"{problem}, so its variance cannot be found. Drop one of the two.")
        for _ in range(_MOST_RESCALINGS):
            parameters = self.variances.rescaled(point.parameters, point.squares, point.freedom)
            if (trial := self._at(parameters)).value >= point.value:
                break
            is_near, point = np.abs((parameters - point.parameters) / self.variances.units(parameters)).max() < 1, trial
            if is_near:
                break
        return point

    def run(self, objective: Objective) -> None:
        self.objective = objective
        self._point = self._descent.run(self._at(self._point.parameters) if self._point else self._first_point())

    def solution(self) -> Solution:
        assert self._point is not None
        return self._solution(self._point, None)

    def _solution(self, point: _Point, df_slopes: Floats | None) -> Solution:
        rows, response = self.rows, self.rows.response
        eta = rows.times(point.equations.multipliers, point.u)
        residuals = rows.design.times(-point.step, self._residuals)
        residuals -= eta
        deviance, edf = (
            float(np.einsum("n,n,n->", residuals, residuals, self.weight)),
            [float(np.trace(own)) for own in point.edf],
        )
        log_weights = 0.0 if response.prior is None else total(np.log(response.prior), response.frequency)
        groups = Grouped(
            self.variances.effects(point.parameters, point.equations, point.u, point.loadings, edf, point.dispersion),
            rows.as_given(eta),
            dispersion=point.dispersion,
            log_likelihood=(log_weights - point.value - self.is_restricted * self._log_units(point)) / 2,
            n_variances=len(point.parameters),
            df_slopes=df_slopes,
        )
        scores = residuals if response.prior is None else residuals * response.prior
        terms, design = self._terms, self.objective.design
        return replace(
            self._plain,
            coefficients=self.origin + point.step,
            cholesky=point.cholesky,
            deviance=deviance,
            pearson=deviance,
            iterations=self._descent.n_steps,
            information=point.information,
            groups=groups,
            contributions=lambda: Contributions(terms, design, rows.as_given(scores)[None]),
        )

    def _log_units(self, point: _Point) -> float:
        """What turns log|H| into that for the reported functions. With smooths it also takes off log|S|₊."""
        units, penalty = np.abs(self._terms.reporting.diagonal()), self.objective.penalty
        result = -2 * float(np.log(units[self.kept]).sum())
        if penalty is not None:
            penalised = np.flatnonzero(penalty.diagonal)
            result -= float(np.log(penalty.diagonal[penalised] / units[penalised] ** 2).sum())
        return result

    def finished(self) -> Solution:
        """Adds what Satterthwaite's degrees of freedom need: how the covariance moves with independent errors of one
        standard deviation in the variances and the dispersion."""
        point = self._point
        assert point is not None
        inner = np.flatnonzero(~self.variances.is_at_zero(point.parameters))
        hessian = self._descent.differenced(point, inner) if self.rows.n_rest <= _MOST_DIFFERENCED else point.hessian
        units = self.variances.units(point.parameters)[inner]
        values, vectors = np.linalg.eigh(hessian[np.ix_(inner, inner)] * units * units[:, None])
        errors = (vectors * units[:, None])[:, values > 1e-6] * np.sqrt(2 / values[values > 1e-6])
        identity, changes = np.eye(point.spread.shape[1]), self.variances.changes(point.factors)
        slopes = np.array(
            [
                point.spread.T @ self.variances.mapped(own, point.spread) + identity * slope
                for own, slope in zip(changes, point.dispersion_slopes, strict=True)
            ]
        )
        own = identity * (0 if self.dispersion else np.sqrt(2 / self.df))
        df_slopes = np.concatenate([np.tensordot(errors.T, slopes[inner], 1), own[None]])
        return self._solution(point, df_slopes)


def _no_noise() -> RefusalError:
    problem = "The random effects and the terms fit every row exactly, so the likelihood has no maximum."
    return RefusalError(
        "not_converged", f"{problem} If the target is the same throughout a group, fit one row for each."
    )
