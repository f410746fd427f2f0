"""What a solver minimises: the deviance at some coefficients, with its gradient and, on request, its Hessian."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.families.likelihood import Derivatives
from glmserve.core.families.registry import AnyFamily
from glmserve.core.families.response import Response
from glmserve.core.solvers.controls import Controls
from glmserve.core.solvers.factorisation import Cholesky
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.rank import Factoriser, NullSpace
from glmserve.core.solvers.solution import Separation, Solution

# A `modified` Hessian is an observed one that had to be made positive. It serves for a step, and for nothing else.
Curvature = Literal["observed", "expected", "modified"]


class Point(NamedTuple):
    """`score` is -½ the gradient of `loss`, which is the deviance plus any penalty. Outside the domain that is ∞.

    `gram` is without the penalty.
    """

    coefficients: Floats
    loss: float
    deviance: float
    score: Floats
    curvature: Curvature | None = None
    gram: Floats | None = None
    pearson: float = np.nan
    held_out: float = 0.0


class NoMaximumError(Exception):
    """The likelihood has no maximum, for a `cause` that may lie in some `rows`."""

    def __init__(self, cause: str, rows: Bools | None = None) -> None:
        self.cause, self.rows = cause, rows


@dataclass(frozen=True, eq=False)
class Objective:
    """`GlmObjective` is the fast case of one linear predictor, and `JointObjective` has several."""

    design: Design
    response: Response
    family: AnyFamily
    penalty: Penalty | None = None
    controls: Controls = field(default_factory=Controls)
    held_out: Floats | None = None  # weights of rows that are not fitted, but whose deviance is wanted
    barrier: float = 0.0  # the strength of a log barrier at the edge of a bounded link's range

    @property
    def n_coefficients(self) -> int:
        return self.design.layout.n_functions

    @property
    def step_curvature(self) -> Curvature:
        return "observed"

    @property
    def final_curvature(self) -> Curvature:
        """The kind from which the standard errors come."""
        return "observed"

    @property
    def has_exact_steps(self) -> bool:
        """Whether the Hessian for a step is the loss's own, so that Newton's method converges quadratically."""
        return True

    @property
    def is_bounded(self) -> bool:
        """Whether the optimum is looked for on the edge of the link's range too."""
        return False

    @property
    def total_weight(self) -> float:
        """How many rows of weight 1 the deviance is worth."""
        return self.response.total_weight

    @property
    def least_deviance(self) -> float:
        return 0.0

    def size(self, loss: float) -> float:
        """What a change in this loss is a share of, in a stopping rule."""
        return abs(loss)

    @property
    def magnitude(self) -> float:
        """Roughly the deviance of an error as large as the target, against which rounding is judged."""
        raise NotImplementedError

    @property
    def units(self) -> Floats | float:
        """A large change in each coefficient."""
        raise NotImplementedError

    @property
    def typical_information(self) -> Floats | float:
        """What a row of weight 1 roughly adds to each coefficient's curvature."""
        raise NotImplementedError

    def level_coefficients(self, constant: Floats | None) -> Floats:
        """The null model's coefficients, or near them. `constant` makes the mean's functions 1, if it is to be used."""
        raise NotImplementedError

    def factoriser(self, null: NullSpace | None = None) -> Factoriser:
        return Factoriser(self.design, self.response.present, null, self.penalty)

    def at(self, coefficients: Floats, curvature: Curvature | None = None) -> Point:
        point = self.unpenalised(coefficients, curvature)
        if not np.isfinite(point.deviance + point.score.sum()):
            return Point(coefficients, np.inf, np.inf, point.score)
        if self.penalty is None:
            return point
        value, pull = self.penalty.value_and_pull(coefficients)
        return point._replace(loss=point.deviance + value, score=point.score - pull)

    def unpenalised(self, coefficients: Floats, curvature: Curvature | None) -> Point:
        raise NotImplementedError

    def derivatives(self, coefficients: Floats) -> Callable[[Block], Derivatives]:
        """A function that gives the derivatives of one copy of each of a block's rows."""
        raise NotImplementedError

    def diagonal(self, coefficients: Floats) -> Floats:
        """Of the Hessian."""
        raise NotImplementedError

    def information(self, block: Block, point: Point) -> Floats | None:
        """The row weights behind a point's Hessian, where there is one for each row."""
        return None

    def pearson(self, coefficients: Floats) -> float:
        return np.nan

    def convexified(self, gram: Floats) -> Floats:
        """A Hessian, or if it curves downwards in some direction, one like it that does not."""
        return gram

    def for_smoothness(self, solution: Solution, penalty: Penalty) -> tuple[Floats, Floats | None]:
        """The information that REML's criterion takes, and the gradient of its penalised log determinant, if any."""
        assert solution.information is not None
        return self.convexified(solution.information), None

    def room(self, coefficients: Floats, step: Floats) -> float:
        """The multiple of `step` beyond which it should not be followed."""
        return np.inf

    def clearance(self, coefficients: Floats) -> float:
        """How near to the edge of its range any η comes, as a share of a typical η."""
        return np.inf

    def find_separation(self, point: Point, step: Floats) -> Separation | None:
        return None

    def without(self, separation: Separation) -> "Objective | None":
        """The problem that is left once the separated rows are at their limits. None if nothing is."""
        raise NotImplementedError

    def verify(self, point: Point, cholesky: Cholesky | None) -> None:
        """Raises `NoMaximumError` if that is why a search ended here. One that converged gives its `cholesky`."""
