"""The restricted likelihood of the weighted least-squares problem at a fit, as a function of each log smoothness."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats
from glmserve.core.families.base import TINY, Family
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.solution import Solution

# A sum of squares below this share of the target's own size is rounding.
_LEAST_SQUARES_SHARE = 1e-24


class Evaluation(NamedTuple):
    """The criterion at `logs`, with its derivatives and the penalised fit behind it."""

    logs: Floats
    value: float
    gradient: Floats
    hessian: Floats
    df_removed: Floats  # by each smoothness
    squares: float  # of the residuals, with the penalty
    coefficients: Floats  # only the penalised ones
    covariance: Floats  # of those, at a dispersion of 1
    lever: Floats  # how the log determinant moves with a pull on each of those


class Criterion:
    """-2 log restricted likelihood, up to a constant: D/φ + log|XᵀWX + S| - log|S|₊.

    D is the penalised sum of squares. An unknown φ is profiled out, which turns D/φ into (n - unpenalised)·log D.
    S is diagonal in the coefficients that `mapping` gives, and each row of `table` is one smoothness's part of it.
    Where the objective says how log|XᵀWX + S| moves with the fit, that is added to first order, and the search then
    settles at the optimum of Laplace's approximation.
    """

    def __init__(
        self,
        objective: Objective,
        solution: Solution,
        mapping: sparse.csr_array,
        table: Floats,
        dispersion: float | None,
        is_laplace: bool,
    ) -> None:
        assert solution.information is not None and objective.penalty is not None
        groups = solution.groups
        dispersion = (groups and groups.dispersion) or dispersion
        self.table, self._mapping, self._dispersion, self._solution = table, mapping, dispersion, solution
        self._gram, self._slope = objective.convexified(solution.information), None
        if is_laplace and groups is None:
            self._gram, self._slope = objective.for_smoothness(solution, objective.penalty)
        self._kept = np.flatnonzero(solution.cholesky.root.any(axis=1))
        # At the fit, the score of the data balances the pull of the penalty.
        self._score = objective.penalty.value_and_pull(solution.coefficients)[1]
        n_rows = groups.kept(objective.response).n_rows - groups.n_absorbed - 1 if groups else objective.response.n_rows
        self._df_residual = max(n_rows - (len(self._kept) - table.shape[1]), 1)
        family = objective.family
        if self._slope is not None and not dispersion and isinstance(family, Family):
            # The likeliest dispersion, with the penalty counted in the deviance. The two are settled in turn.
            penalised = solution.deviance + float(solution.coefficients @ self._score)
            dispersion = family.likely_dispersion(objective.response, penalised, self._df_residual)
            self._dispersion = dispersion = max(dispersion, _LEAST_SQUARES_SHARE * objective.magnitude / n_rows, TINY)
        # At a known dispersion only the changes in the squares matter, and a family need not say what they are.
        self._least_squares = -np.inf if dispersion else max(_LEAST_SQUARES_SHARE * objective.magnitude, TINY)

    def at(self, logs: Floats) -> Evaluation | None:
        """The result is None where the penalised problem is singular."""
        parts, fitted = np.exp(logs)[:, None] * self.table, self._solution.coefficients
        strengths = parts.sum(axis=0)
        penalty = Penalty.on(self._mapping, strengths)
        if (cholesky := by_cholesky(penalty.added_to(self._gram), self._kept)) is None:
            return None
        step = cholesky.solve(self._score - penalty.value_and_pull(fitted)[1])
        coefficients, root = self._mapping @ (fitted + step), self._mapping @ cholesky.root
        unpenalised = np.nan_to_num(self._solution.pearson) - 2 * step @ self._score + step @ self._gram @ step
        squares = max(float(unpenalised + strengths @ coefficients**2), self._least_squares)
        value = float(self._misfit(squares) + cholesky.log_determinant - np.log(strengths).sum())
        covariance = root @ root.T
        gradient, hessian, df_removed = self._derivatives(parts, coefficients, covariance, squares)
        lever = np.zeros(len(coefficients))
        if self._slope is not None:
            # A log smoothness moves the coefficients by -(XᵀWX + S)⁻¹Sₖβ.
            lever = self._mapping @ cholesky.solve(self._slope)
            change, bend = -(parts * coefficients) @ lever, (parts * lever) @ covariance @ (parts * coefficients).T
            value, gradient = value + float(self._slope @ step), gradient + change
            hessian += np.diag(change) + bend + bend.T
        return Evaluation(logs, value, gradient, hessian, df_removed, squares, coefficients, covariance, lever)

    def changes_along(self, point: Evaluation, which: int, logs: Floats) -> Floats:
        """How much the value would change if one log smoothness alone moved to each of `logs`.

        Adding δ to λ adds δ·BBᵀ to S. With cᵢ the eigenvalues of Bᵀ(XᵀWX + S)⁻¹B, and uᵢ the parts of Bᵀβ along its
        eigenvectors, the log determinant grows by Σ log(1 + δcᵢ) and D by Σ δuᵢ²/(1 + δcᵢ).
        """
        own = np.flatnonzero(self.table[which])
        values, lambdas = self.table[which, own], np.exp(point.logs)
        roots, added = np.sqrt(values), np.exp(logs)[:, None] - lambdas[which]
        spreads, directions = np.linalg.eigh(point.covariance[np.ix_(own, own)] * np.outer(roots, roots))
        # No cᵢ lies outside 0 to 1/λ but by rounding, so no factor is below the ratio of the new λ to the old.
        factors = np.maximum(1 + added * np.maximum(spreads, 0), np.minimum(np.exp(logs) / lambdas[which], 1)[:, None])
        parts, levers = (roots * vector[own] @ directions for vector in (point.coefficients, point.lever))
        squares, moved = point.squares + (added / factors) @ parts**2, (added / factors) @ (parts * levers)
        others = np.delete(lambdas, which) @ np.delete(self.table[:, own], which, axis=0)
        growth = (others + np.exp(logs)[:, None] * values) / (others + lambdas[which] * values)
        misfit = self._misfit(np.maximum(squares, self._least_squares)) - self._misfit(point.squares)
        return np.asarray(misfit - moved + np.log(factors / growth).sum(axis=1))

    def _misfit(self, squares: Floats | float) -> Floats:
        return np.asarray(squares / self._dispersion if self._dispersion else self._df_residual * np.log(squares))

    def _derivatives(
        self, parts: Floats, coefficients: Floats, covariance: Floats, squares: float
    ) -> tuple[Floats, Floats, Floats]:
        """The gradient, the Hessian, and tr((XᵀWX + S)⁻¹Sₖ), which is the df that each smoothness removes."""
        scale = self._dispersion or squares / self._df_residual
        shares, pulls = parts / parts.sum(axis=0), parts * coefficients
        costs, df_removed = pulls @ coefficients / scale, parts @ covariance.diagonal()
        gradient = costs + df_removed - shares.sum(axis=1)
        hessian = np.diag(gradient) + shares @ shares.T - parts @ covariance**2 @ parts.T
        hessian -= 2 * pulls @ covariance @ pulls.T / scale
        if not self._dispersion:
            hessian -= np.outer(costs, costs) / self._df_residual
        return gradient, hessian, df_removed
