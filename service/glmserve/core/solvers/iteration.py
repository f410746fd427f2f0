"""An iterated fit from start to finish: starting values, infinite coefficients, edges and nuisance parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.errors import RefusalError
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.newton import MAX_ITERATIONS, TOLERANCE, Outcome, minimise
from glmserve.core.solvers.objective import Objective, Point
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.solution import Separation, Solution
from glmserve.core.solvers.starts import Start, find_start

# Newton's method jams against an edge that the optimum lies on. After this many steps a barrier takes over.
_PATIENCE_AT_BOUNDARY = 20
# An optimum this near to the edge, as a share of a typical η, may lie on it.
_AT_THE_EDGE = 1e-5
# A loss with corners can go back and forth between two fits for ever, and either will do.
_TURNS_WITH_CORNERS = 25


class CompleteSeparationError(Exception):
    """Every row is separated. `direction` holds conditioned coefficients that do it."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


# One fit at fixed θ and penalties: from the objective, a start, and the fit before it if there was one.
Search = Callable[[Objective, Start, Solution | None], Solution]
# A better objective given the last fit, or None when there is nothing left to improve.
Tuner = Callable[[Objective, Solution], Objective | None]


def by_newton(objective: Objective, start: Start, earlier: Solution | None) -> Solution:
    return _Search(objective, earlier).run(start)


def best_nuisance(objective: Objective, solution: Solution, dispersion: float | None) -> Objective | None:
    """θ or the power is orthogonal to the coefficients, so estimating them in turn settles in a few rounds."""
    assert isinstance(objective, GlmObjective)
    fitted = objective if solution.separation is None else objective.without(solution.separation) or objective
    if solution.groups is not None:
        fitted = replace(fitted, response=solution.groups.conditional(fitted.response))
    family = objective.family.with_best_nuisance(
        fitted.response, fitted.family.link.safely(fitted.etas(solution.coefficients)), dispersion
    )
    settled = np.isclose(family.nuisance or 0, objective.family.nuisance or 0, rtol=2e-6, atol=0)
    return None if settled else replace(objective, family=family)


def iterate(
    objective: Objective,
    constant: Floats | None,
    *,
    start: Start | None = None,
    search: Search = by_newton,
    tuners: Sequence[Tuner] = (),
) -> tuple[Objective, Solution]:
    """Fit and tune in turn. The objective comes back as it was last tuned."""
    with progress.stage(0, 0.1):
        start = start or find_start(objective, constant)
    if start is None:
        raise _not_converged(objective, "no weights give a valid mean in every row")
    with progress.stage(0.1, 0.4 if tuners else 1):
        solution = search(objective, start, None)
    for turn in range(100):
        if turn == _TURNS_WITH_CORNERS and not objective.family.is_smooth:
            return objective, solution
        tuned = objective
        for tuner in tuners:
            tuned = tuner(tuned, solution) or tuned
        if tuned is objective:
            return objective, solution
        cholesky = solution.cholesky if tuned.penalty is objective.penalty else None
        with progress.stage(1 - 0.6 * 0.7**turn, 1 - 0.6 * 0.7 ** (turn + 1)):
            objective, solution = tuned, search(tuned, Start(solution.coefficients, cholesky), solution)
    given = [f"Give `{name}` a value. " for name in ("theta", "power") if name in objective.family.abilities]
    cause = f"{'θ, the power or ' * len(given)}a smoothness did not settle"
    raise objective.controls.not_converged(cause, f"{''.join(given)}Use fewer or smaller terms.")


class _Search:
    """Newton's method, taken up again each time that some rows prove to be separated."""

    def __init__(self, objective: Objective, earlier: Solution | None) -> None:
        self.objective = self.whole = objective
        self.iterations = earlier.iterations if earlier else 0
        self.aliasing: NullSpace | None = earlier.aliasing if earlier else None
        self.separation: Separation | None = None
        self.factoriser = objective.factoriser(self.aliasing)
        if earlier and earlier.separation and earlier.separation.is_proved:
            self._set_aside(earlier.separation)

    def run(self, start: Start) -> Solution:
        controls, bounded, on_boundary = self.objective.controls, self.objective.is_bounded, False
        most = controls.max_iterations or (_PATIENCE_AT_BOUNDARY if bounded else MAX_ITERATIONS)
        outcome = self._until_finite(start, max_iterations=most, tolerance=controls.tolerance or TOLERANCE)
        if bounded and (
            self.objective.clearance(outcome.point.coefficients) < _AT_THE_EDGE
            if outcome.converged
            else controls.max_iterations is None
        ):
            outcome, on_boundary = self._along_barrier(start)
        self.objective.verify(outcome.point, outcome.cholesky if outcome.converged else None)
        if not outcome.converged or outcome.cholesky is None:
            raise _not_converged(self.objective, f"the weights were still moving after {self.iterations} steps")
        point = outcome.point
        return Solution(
            self.objective.family,
            point.coefficients,
            outcome.cholesky,
            max(point.deviance, self.objective.least_deviance),
            point.pearson,
            self.iterations,
            self.aliasing or self.factoriser.null,
            self.separation,
            on_boundary,
            point.gram,
        )

    def _until_finite(self, start: Start, pull: float = 0.0, **options: Any) -> Outcome:
        found: list[Separation] = []

        def diverges(point: Point, step: Floats) -> bool:
            found.extend(filter(None, [self.objective.find_separation(point, step)]))
            return bool(found)

        while True:
            objective = replace(self.objective, barrier=pull) if pull else self.objective
            outcome = minimise(
                objective, start.coefficients, self.factoriser, cholesky=start.cholesky, diverges=diverges, **options
            )
            self.iterations += outcome.iterations
            if not found:
                return outcome
            self._set_aside(found.pop())
            start = Start(outcome.point.coefficients)

    def _set_aside(self, new: Separation) -> None:
        if self.separation is not None:
            directions = np.hstack([self.separation.directions, new.directions])
            new = Separation(
                self.separation.rows | new.rows, directions, new.null, self.separation.is_proved and new.is_proved
            )
        if (rest := self.whole.without(new)) is None:
            raise CompleteSeparationError(new.directions @ 0.1 ** np.arange(new.directions.shape[1]))
        self.aliasing = self.aliasing or self.factoriser.null
        self.objective, self.separation, self.factoriser = rest, new, rest.factoriser(new.null)

    def _along_barrier(self, start: Start) -> tuple[Outcome, bool]:
        """Weaken a log barrier step by step. The optimum is on the edge if the fit keeps closing in on it."""
        clearances = []
        for pull in np.logspace(-1, -10, 10):
            outcome = self._until_finite(start, pull, tolerance=max(pull / 1e4, 1e-13), covariance=False)
            if not outcome.converged:
                return outcome, False
            start = Start(outcome.point.coefficients)
            clearances.append(self.objective.clearance(outcome.point.coefficients))
        point = self.objective.at(start.coefficients, "expected")
        cholesky = (
            None
            if point.gram is None
            else self.factoriser(point.gram, partial(self.objective.information, point=point))
        )
        return outcome._replace(point=point, cholesky=cholesky), clearances[-1] < 0.7 * clearances[-2]


def _not_converged(objective: Objective, cause: str) -> RefusalError:
    family, remedy = objective.family, "Try fewer terms, or look for extreme values in the data."
    if objective.controls.max_iterations is not None:
        remedy = "Raise `max_iterations`."
    elif family.link.name != family.default_link:
        remedy = f"The '{family.link.name}' link may not suit this data: try '{family.default_link}', or fewer terms."
    return objective.controls.not_converged(cause, remedy)
