"""A generalised linear model from start to finish: starting values, infinite weights, edges and shape parameters."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family
from glmserve.core.families.response import Response
from glmserve.core.solvers.newton import MAX_ITERATIONS, Outcome, minimise
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.rank import Factoriser, NullSpace
from glmserve.core.solvers.separation import find_separation
from glmserve.core.solvers.solution import Separation, Solution
from glmserve.core.solvers.starts import Start, find_start

# Newton's method jams against an edge that the optimum lies on. After this many steps a barrier takes over.
_PATIENCE_AT_BOUNDARY = 20


class CompleteSeparationError(Exception):
    """Every row is separated. `direction` holds conditioned weights that do it."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


def fit_glm(
    design: Design,
    constant: Floats | None,
    response: Response,
    family: Family,
    *,
    estimate_shape: bool = False,
    start: Start | None = None,
) -> Solution:
    objective = Objective(design, response, family)
    start = start or find_start(objective, constant)
    if start is None:
        raise _not_converged(family, "no weights give a valid mean in every row")
    solution = _Search(objective).run(start)
    # The shape and the weights are orthogonal parameters, so estimating them in turn settles in a few rounds.
    for _ in range(100 if estimate_shape else 0):
        search = _Search(replace(objective, family=solution.family), solution)
        family = solution.family.with_best_shape(search.objective.response, search.objective.means(solution.weights))
        if np.isclose(family.shape or 0, solution.family.shape or 0, rtol=2e-6, atol=0):
            return solution
        search.objective = replace(search.objective, family=family)
        solution = search.run(Start(solution.weights, solution.factor))
    if estimate_shape:
        raise _not_converged(family, "its `theta` or `power` did not settle; give it a value")
    return solution


class _Search:
    """Newton's method, taken up again each time that some rows prove to be separated."""

    def __init__(self, objective: Objective, earlier: Solution | None = None) -> None:
        self.objective, self.all_present = objective, objective.response.present
        self.iterations = earlier.iterations if earlier else 0
        self.aliasing: NullSpace | None = earlier.aliasing if earlier else None
        self.separation: Separation | None = None
        self.factoriser = Factoriser(objective.design, self.all_present, self.aliasing)
        if earlier and earlier.separation:
            self._set_aside(earlier.separation)

    def run(self, start: Start) -> Solution:
        may_touch = self.objective.is_bounded and bool(self._at_edge().any())
        outcome = self._until_finite(start, max_iterations=_PATIENCE_AT_BOUNDARY if may_touch else MAX_ITERATIONS)
        on_boundary = may_touch and not (outcome.converged and self._is_interior(outcome))
        if on_boundary:
            outcome = self._along_barrier(start)
        if not outcome.converged or outcome.factor is None:
            raise _not_converged(self.objective.family, f"the weights were still moving after {self.iterations} steps")
        point = outcome.point
        return Solution(
            self.objective.family,
            point.weights,
            outcome.factor,
            max(point.deviance, 0.0),
            point.pearson,
            self.iterations,
            self.aliasing or self.factoriser.null,
            self.separation,
            on_boundary and not self._is_interior(outcome),
        )

    def _until_finite(self, start: Start, pull: float = 0.0, **options: Any) -> Outcome:
        found: list[Separation] = []

        def diverges(step: Floats) -> bool:
            found.extend(filter(None, [find_separation(self.objective, step)]))
            return bool(found)

        while True:
            objective = self._softened(pull) if pull else self.objective
            outcome = minimise(
                objective, start.weights, self.factoriser, factor=start.factor, diverges=diverges, **options
            )
            self.iterations += outcome.iterations
            if not found:
                return outcome
            self._set_aside(found.pop())
            start = Start(outcome.point.weights)

    def _set_aside(self, new: Separation) -> None:
        design, response = self.objective.design, self.objective.response.repeated(~new.rows)
        if self.separation is not None:
            directions = np.hstack([self.separation.directions, new.directions])
            new = Separation(self.separation.rows | new.rows, directions, new.null)
        if response.n_rows == 0:
            raise CompleteSeparationError(new.directions @ 0.1 ** np.arange(new.directions.shape[1]))
        self.aliasing = self.aliasing or self.factoriser.null
        self.objective, self.separation = replace(self.objective, response=response), new
        self.factoriser = Factoriser(design, response.present, new.null)

    def _at_edge(self) -> Bools:
        """The rows whose target is an end of the range that a finite η reaches, as 0 is under the identity link."""
        family, response = self.objective.family, self.objective.response
        rows = np.isin(response.y, [end for end in family.mean_range if end not in family.link.limits])
        return rows if response.present is None else rows & response.present

    def _is_interior(self, outcome: Outcome) -> bool:
        objective, (low, high) = self.objective, self.objective.eta_range
        eta = objective.design.times(outcome.point.weights, objective.response.offset)[self._at_edge()]
        return bool((np.minimum(eta - low, high - eta) > 1e-5 * abs(objective.typical_eta)).all())

    def _softened(self, pull: float) -> Objective:
        """Pulling the targets at an edge a little towards the mean adds a log barrier there."""
        response = self.objective.response
        y = response.y + pull * self._at_edge() * (self.objective.typical_mean - response.y)
        return replace(self.objective, response=replace(response, y=y), barrier=True)

    def _along_barrier(self, start: Start) -> Outcome:
        for pull in np.logspace(-1, -10, 10):
            outcome = self._until_finite(start, pull, tolerance=max(pull / 1e4, 1e-13), covariance=False)
            if not outcome.converged:
                return outcome
            start = Start(outcome.point.weights)
        point = self.objective.at(start.weights, "expected")
        row_weights = partial(self.objective.information, point=point)
        return outcome._replace(
            point=point, factor=None if point.gram is None else self.factoriser(point.gram, row_weights)
        )


def _not_converged(family: Family, cause: str) -> RefusalError:
    remedy = "Try fewer terms, or look for extreme values in the data."
    if family.link.name != family.default_link:
        remedy = f"The '{family.link.name}' link may not suit this data: try '{family.default_link}', or fewer terms."
    return RefusalError("not_converged", f"The fit did not converge: {cause}. {remedy}")
