"""Choosing each smoothness by REML, and holding a curve to its shape."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import null_space

from glmserve.core.arrays import Floats, Ints, kron
from glmserve.core.bases.factors import Factor
from glmserve.core.families.base import Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.objective import Objective, Point
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.core.solvers.reml_criterion import Criterion, Evaluation
from glmserve.core.solvers.reml_search import Bounds, deeper_valley, descend
from glmserve.core.solvers.solution import Solution

_REACH = 25.0  # how far a log smoothness may go from its first guess, by when the term is all or nothing
_SETTLED_DF = 2e-3  # the least change in a term's degrees of freedom that is worth another fit
_WARY_STEP = 3.0  # the most by which a wary search lowers a log smoothness between two fits
_MOST_WARY_TURNS, _REACH_GAIN = 6, 1.3
_MOST_LAPLACE_TURNS, _MOST_GROWTH = 25, 1.5
_MOST_LEAPS = 3  # each of two valleys can look the deeper in the other's working problem


class Roughness(NamedTuple):
    """One smoothness λ of a term: it adds λ·Σ valuesⱼ·wⱼ² over the reported coefficients at `functions`."""

    member: Member
    term: str
    functions: Ints
    values: Floats


def roughnesses(predictors: Predictors) -> list[Roughness]:
    return [roughness for member in predictors.members for roughness in _roughnesses_of(member)]


def _roughnesses_of(member: Member) -> list[Roughness]:
    """A curve crossed with a factor gets a smoothness for each level. Any other product shares one."""
    result, terms = [], member.terms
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
                    result.append(
                        Roughness(
                            member,
                            term.name,
                            np.flatnonzero(values) + member.span.start + span.start,
                            values[values > 0],
                        )
                    )
    return result


class Reml:
    """Smoothness is chosen for the weighted least-squares problem at the current fit, which is then fitted again.

    Once that has settled, Laplace's criterion takes over. It moves the fit a little, unless the rows are nearly
    separated. There the approximation fails, and favours ever rougher curves, so the earlier smoothness is kept.
    """

    def __init__(self, predictors: Predictors, objective: Objective, known_dispersion: float | None) -> None:
        self.roughnesses = roughnesses(predictors)
        self.dispersion = known_dispersion or (None if objective.family.estimates_dispersion else 1.0)
        self.penalised = np.unique(np.concatenate([r.functions for r in self.roughnesses]))
        self.table = np.zeros((len(self.roughnesses), len(self.penalised)))
        for row, roughness in zip(self.table, self.roughnesses, strict=True):
            row[np.searchsorted(self.penalised, roughness.functions)] = roughness.values
        self.mapping = predictors.reporting[self.penalised]
        units = predictors.reporting.diagonal() ** 2 / (objective.total_weight * objective.typical_information)
        sizes = [len(r.values) * np.median(r.values * units[r.functions]) for r in self.roughnesses]
        self.logs = -np.log(30 * np.array(sizes))
        self.bounds, self.n_leaps = Bounds(self.logs - _REACH, self.logs + _REACH), 0
        # A rough curve can pass through rows whose variance, or whose distance from a quantile, then runs to 0. Such
        # a search begins with nearly straight curves, and lets them loose by degrees.
        self.is_wary = not (
            isinstance(objective.family, Family) or (objective.family.is_concave and objective.family.is_smooth)
        )
        if self.is_wary:
            self.logs = np.log(30) - np.log(
                [len(r.values) * np.min(r.values * units[r.functions]) for r in self.roughnesses]
            )
            self.logs = self.logs.clip(*self.bounds)
        self.is_laplace, self._settled, self._n_laplace_turns = self.is_wary, (self.logs, np.inf), 0
        self._start_afresh()

    def penalty(self) -> Penalty:
        return Penalty.on(self.mapping, np.exp(self.logs) @ self.table)

    def improve(self, objective: Objective, solution: Solution) -> Objective | None:
        """The objective at a better smoothness, or None once that would change next to nothing."""
        if self._n_laplace_turns > _MOST_LAPLACE_TURNS:
            return None
        criterion = Criterion(objective, solution, self.mapping, self.table, self.dispersion, self.is_laplace)
        if (current := criterion.at(self.logs)) is None:
            return None
        edf = solution.rank - float(current.df_removed.sum())
        self._n_laplace_turns += self.is_laplace and not self.is_wary
        if self._n_laplace_turns > _MOST_LAPLACE_TURNS or edf > _MOST_GROWTH * (self._settled[1] + 1):
            self.logs, self._n_laplace_turns = self._settled[0], _MOST_LAPLACE_TURNS + 1
            return replace(objective, penalty=self.penalty())
        low = np.maximum(self.bounds.low, self.logs - _WARY_STEP) if self.is_wary else self.bounds.low
        bounds = self.bounds._replace(low=low)
        near = Bounds(np.maximum(low, self.logs - self._reach), np.minimum(bounds.high, self.logs + self._reach))
        best = descend(criterion, current, near)
        if self._move_towards(best, current) or self._leave_valley(criterion, best, bounds):
            return replace(objective, penalty=self.penalty())
        if self.is_laplace or solution.groups is not None or is_least_squares(objective.family):
            return None
        self.is_laplace, self._settled = True, (self.logs, edf)
        self._start_afresh()
        return self.improve(objective, solution)

    def _start_afresh(self) -> None:
        self._reach, (self._last_move, self._n_turns) = np.full(len(self.logs), np.inf), np.zeros((2, len(self.logs)))

    def _move_towards(self, best: Evaluation, current: Evaluation) -> bool:
        """Refitting moves the working problem, so a smoothness can overshoot back and forth. Each time that it turns,
        its reach is halved."""
        move = np.where(np.abs(best.df_removed - current.df_removed) < _SETTLED_DF, 0, best.logs - self.logs)
        if not move.any():
            return False
        has_turned = (move * self._last_move < 0) & (np.abs(move) > np.abs(self._last_move) / 2)
        self._reach[(move * self._last_move > 0) & (np.abs(move) > 0.99 * self._reach)] *= _REACH_GAIN
        self._reach[has_turned] = np.minimum(np.abs(self._last_move), self._reach)[has_turned] / 2
        self._last_move, self._n_turns = (
            (best.logs - self.logs).clip(-self._reach, self._reach),
            self._n_turns + has_turned,
        )
        self.logs = self.logs + self._last_move
        if self.is_wary and (is_shaky := self._n_turns >= _MOST_WARY_TURNS).any():
            # The fit is about to close in on a few rows, where the criterion has no optimum. Stay clear of that.
            low = np.where(is_shaky, np.minimum(self.logs + 1, self.bounds.high), self.bounds.low)
            self.bounds, self.logs = self.bounds._replace(low=low), np.maximum(self.logs, low)
            self._start_afresh()
        return True

    def _leave_valley(self, criterion: Criterion, bottom: Evaluation, bounds: Bounds) -> bool:
        if self.n_leaps == _MOST_LEAPS or (deeper := deeper_valley(criterion, bottom, bounds)) is None:
            return False
        self.logs, self.n_leaps = deeper.logs, self.n_leaps + 1
        self._start_afresh()
        return True


def shape_constraints(predictors: Predictors) -> Floats:
    """Rows a, in conditioned coefficients, for each of which a·coefficients ≥ 0 must hold."""
    rows = [np.empty((0, predictors.size))]
    for member in predictors.members:
        terms = member.terms
        for term in terms.terms:
            bases, span = [terms.bases[part.basis] for part in term.components], terms.layout.functions[term.name]
            for own, basis in enumerate(bases):
                if basis.constraints is not None:
                    factors = [np.eye(len(part.kept(b))) for part, b in zip(term.components, bases, strict=True)]
                    factors[own] = basis.constraints
                    rows.append(kron(reversed(factors)) @ predictors.reporting[member.span][span])
    return np.vstack(rows)


def constrained(objective: Objective, solution: Solution, constraints: Floats) -> tuple[Solution, Floats]:
    """The best coefficients that keep the constraints, and the root of the inverse within those that bind.

    Each step is a quadratic programme, solved as the non-negative least squares of its dual. The covariance stays
    that of the free fit, since a flat stretch is not known to be flat.
    """
    kept, coefficients = np.flatnonzero(solution.cholesky.root.any(axis=1)), solution.coefficients
    if solution.separation is not None:
        objective = objective.without(solution.separation) or objective
    point, cholesky, feasible = objective.at(coefficients, "expected"), solution.cholesky, False
    for iteration in range(1, 201):
        assert point.gram is not None and objective.penalty is not None
        cholesky = by_cholesky(objective.penalty.added_to(point.gram), kept) or cholesky
        free, sides = cholesky.solve(point.score), constraints @ cholesky.root
        sizes = np.linalg.norm(sides, axis=1) + 1e-300
        slack = constraints @ (point.coefficients + free) / sizes
        unit = max(-slack.min(), 1e-300)
        system = np.vstack([(sides / sizes[:, None]).T, -np.minimum(slack / unit, 1e6)])
        aim = np.eye(len(system))[-1]
        pushes = (
            scipy.optimize.nnls(system, aim, maxiter=100 * len(slack))[0] if slack.min() < 0 else np.zeros(len(slack))
        )
        gap = system @ pushes - aim
        step = free - cholesky.root @ gap[:-1] * unit / gap[-1]
        if feasible and step @ point.score <= 1e-13 * objective.size(point.loss) + 1e-26 * objective.magnitude:
            root = cholesky.root @ null_space(sides[pushes > 0]) if pushes.any() else cholesky.root
            found = replace(solution, coefficients=point.coefficients, cholesky=cholesky, information=point.gram)
            iterations = solution.iterations + iteration
            return replace(found, deviance=point.deviance, pearson=point.pearson, iterations=iterations), root
        trial, length = _along(objective, point, step, point.loss + 1e-13 * abs(point.loss) if feasible else np.inf)
        point, feasible = trial or point, feasible or length == 1
    raise objective.controls.not_converged("the curve could not be held to its `shape`", "Try a smaller `size`.")


def _along(objective: Objective, point: Point, step: Floats, most_loss: float) -> tuple[Point | None, float]:
    return damped(
        lambda length: objective.at(point.coefficients + length * step, "expected"),
        lambda trial, _: trial.loss <= most_loss and trial.loss < np.inf,
    )
