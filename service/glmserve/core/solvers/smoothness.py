"""Choosing each smoothness by REML, and holding a curve to its shape."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import null_space

from glmserve.core.arrays import Floats, Ints, kron
from glmserve.core.bases.factors import Factor
from glmserve.core.design.terms import Terms
from glmserve.core.solvers.factorisation import cholesky
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.solution import Solution

_REACH = 25.0  # how far a log smoothness may go from its first guess, by when the term is all or nothing


class Roughness(NamedTuple):
    """One smoothness λ of a term: it adds λ·Σ valuesⱼ·wⱼ² over the reported weights at `functions`."""

    term: str
    functions: Ints
    values: Floats


def roughnesses(terms: Terms) -> list[Roughness]:
    """A curve crossed with a factor gets a smoothness for each level. Any other product shares one."""
    result = []
    for term in terms.terms:
        bases, span = [terms.bases[part.basis] for part in term.components], terms.layout.functions[term.name]
        sizes = (
            [len(part.kept(basis)) for part, basis in zip(term.components, bases, strict=True)]
            if any(b.penalties for b in bases)
            else []
        )
        for own, basis in enumerate(bases):
            for penalty in basis.penalties:
                splits = [isinstance(b, Factor) and not b.penalties and not isinstance(basis, Factor) for b in bases]
                choices = [
                    list(np.eye(size)) if split else [np.ones(size)] for size, split in zip(sizes, splits, strict=True)
                ]
                choices[own] = [penalty]
                for choice in product(*reversed(choices)):
                    values = kron(choice)
                    result.append(Roughness(term.name, np.flatnonzero(values) + span.start, values[values > 0]))
    return result


class Reml:
    """Smoothness is chosen for the weighted least-squares problem at the current fit, which is then fitted again."""

    def __init__(self, terms: Terms, objective: Objective, known_dispersion: float | None) -> None:
        self.terms, self.roughnesses = terms, roughnesses(terms)
        self.dispersion = known_dispersion or (None if objective.family.estimates_dispersion else 1.0)
        self.penalised = np.unique(np.concatenate([r.functions for r in self.roughnesses]))
        self.table = np.zeros((len(self.roughnesses), len(self.penalised)))
        for row, roughness in zip(self.table, self.roughnesses, strict=True):
            row[np.searchsorted(self.penalised, roughness.functions)] = roughness.values
        self.mapping = terms.reporting[self.penalised]
        information = objective.response.total_weight * objective.typical_information
        units = terms.reporting.diagonal() ** 2
        sizes = [len(r.values) * np.median(r.values * units[r.functions]) for r in self.roughnesses]
        self.logs = self.guess = np.log(information / np.array(sizes) / 30)
        self.stride, self.last_change = np.ones(len(sizes)), np.zeros(len(sizes))

    def penalty(self, logs: Floats | None = None) -> Penalty:
        return Penalty.on(self.mapping, np.exp(self.logs if logs is None else logs) @ self.table)

    def improve(self, objective: Objective, solution: Solution) -> Objective | None:
        """The objective at a better smoothness, or None once that would change next to nothing."""
        assert solution.information is not None and objective.penalty is not None
        gram, kept = solution.information, np.flatnonzero(solution.factor.root.any(axis=1))
        score = objective.penalty.value_and_pull(solution.weights)[1]  # at the optimum the two balance
        n_free = max(objective.response.n_rows - (len(kept) - len(self.penalised)), 1)

        def criterion(logs: Floats) -> tuple[float, Floats, Floats, Floats]:
            """-2 log restricted likelihood, its gradient and Hessian, and the df that each penalty takes away."""
            penalty, parts = self.penalty(logs), np.exp(logs)[:, None] * self.table
            factor = cholesky(penalty.added_to(gram), kept)
            if factor is None:
                return np.inf, logs, logs, logs
            step = factor.solve(score - penalty.value_and_pull(solution.weights)[1])
            w, root, strengths = self.mapping @ (solution.weights + step), self.mapping @ factor.root, parts.sum(axis=0)
            squares = solution.pearson - 2 * step @ score + step @ gram @ step + strengths @ w**2
            squares = max(squares, 1e-24 * objective.magnitude, 1e-300)
            scale = self.dispersion or squares / n_free
            value = squares / scale if self.dispersion else n_free * np.log(squares)
            inverse, shares, costs = root @ root.T, parts / strengths, parts @ w**2 / scale
            taken = parts @ inverse.diagonal()
            gradient = costs + taken - shares.sum(axis=1)
            hessian = np.diag(gradient) + shares @ shares.T - parts @ inverse**2 @ parts.T
            hessian -= 2 * (parts * w) @ inverse @ (parts * w).T / scale
            hessian -= 0 if self.dispersion else np.outer(costs, costs) / n_free
            return value + factor.log_determinant - np.log(strengths).sum(), gradient, hessian, taken

        logs, (value, gradient, hessian, taken) = self.logs, criterion(self.logs)
        before = taken
        for _ in range(200 if value < np.inf else 0):
            moving = (np.abs(gradient) > 1e-5) & ~(np.sign(-gradient) * (logs - self.guess) >= _REACH - 1e-9)
            if not (np.abs(gradient[moving]) > 1e-4).any():
                break
            curvatures, directions = np.linalg.eigh(hessian[np.ix_(moving, moving)])
            step = np.zeros(len(logs))
            step[moving] = -directions @ (gradient[moving] @ directions / np.maximum(np.abs(curvatures), 1e-7))
            step *= min(1, 3 / np.abs(step).max())
            for length in 0.5 ** np.arange(12):
                trial = np.clip(logs + length * step, self.guess - _REACH, self.guess + _REACH)
                if (result := criterion(trial))[0] < value:
                    logs, (value, gradient, hessian, taken) = trial, result
                    break
            else:
                break
        # Refitting moves the working problem, so a smoothness can overshoot back and forth. It is then slowed.
        change = taken - before
        self.stride[(change * self.last_change < 0) & (np.abs(change) > np.abs(self.last_change) / 2)] /= 2
        if np.abs(change * self.stride).max() < 2e-3:
            return None
        self.logs, self.last_change = self.logs + self.stride * (logs - self.logs), change
        return replace(objective, penalty=self.penalty())


def shape_constraints(terms: Terms) -> Floats:
    """Rows a, in conditioned weights, for each of which a·weights ≥ 0 must hold."""
    rows = [np.empty((0, terms.layout.n_functions))]
    for term in terms.terms:
        bases, span = [terms.bases[part.basis] for part in term.components], terms.layout.functions[term.name]
        for own, basis in enumerate(bases):
            if basis.constraints is not None:
                factors = [np.eye(len(part.kept(b))) for part, b in zip(term.components, bases, strict=True)]
                factors[own] = basis.constraints
                rows.append(kron(reversed(factors)) @ terms.reporting[span])
    return np.vstack(rows)


def constrained(objective: Objective, solution: Solution, constraints: Floats) -> tuple[Solution, Floats]:
    """The best weights that keep the constraints, and the root of the inverse within those that bind.

    Each step is a quadratic programme, solved as the non-negative least squares of its dual. The covariance stays
    that of the free fit, since a flat stretch is not known to be flat.
    """
    kept, weights = np.flatnonzero(solution.factor.root.any(axis=1)), solution.weights
    if solution.separation is not None:
        objective = replace(objective, response=objective.response.repeated(~solution.separation.rows))
    point, factor, feasible = objective.at(weights, "expected"), solution.factor, False
    for iteration in range(1, 201):
        assert point.gram is not None and objective.penalty is not None
        factor = cholesky(objective.penalty.added_to(point.gram), kept) or factor
        free, sides = factor.solve(point.score), constraints @ factor.root
        sizes = np.linalg.norm(sides, axis=1) + 1e-300
        slack = constraints @ (point.weights + free) / sizes
        unit = max(-slack.min(), 1e-300)
        system = np.vstack([(sides / sizes[:, None]).T, -np.minimum(slack / unit, 1e6)])
        aim = np.eye(len(system))[-1]
        pushes = (
            scipy.optimize.nnls(system, aim, maxiter=100 * len(slack))[0] if slack.min() < 0 else np.zeros(len(slack))
        )
        gap = system @ pushes - aim
        step = free - factor.root @ gap[:-1] * unit / gap[-1]
        if feasible and step @ point.score <= 1e-13 * point.loss + 1e-26 * objective.magnitude:
            root = factor.root @ null_space(sides[pushes > 0]) if pushes.any() else factor.root
            changes = {"deviance": point.deviance, "pearson": point.pearson, "information": point.gram}
            iterations = solution.iterations + iteration
            return replace(solution, weights=point.weights, factor=factor, iterations=iterations, **changes), root  # type: ignore[arg-type]
        for length in 0.5 ** np.arange(40):
            trial = objective.at(point.weights + length * step, "expected")
            if trial.loss <= point.loss * (1 + 1e-13) or (not feasible and trial.loss < np.inf):
                break
        point, feasible = trial, feasible or length == 1
    raise objective.controls.not_converged("the curve could not be held to its `shape`", "Try a smaller `size`.")
