"""What every solver returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NotRequired

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.registry import AnyFamily
from glmserve.core.solvers.controls import Step
from glmserve.core.solvers.factorisation import Cholesky
from glmserve.core.solvers.grouped import Grouped
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.rank import NullSpace


@dataclass(frozen=True)
class Separation:
    """Rows that reach a limit as the coefficients go to infinity along `directions` (the first outruns the rest).

    `null` holds every relation among the functions in the other rows.
    """

    rows: Bools
    directions: Floats
    null: NullSpace
    is_proved: bool = True  # no row loses along the directions, so they hold whatever the penalty or θ


class PathPoint(TypedDict):
    """One strength tried. `deviance` is the held-out mean for each unit of weight, with its standard error."""

    strength: float
    deviance: float | None
    std_error: float | None
    n_nonzero: int
    estimates: NotRequired[list[float]]


@dataclass(frozen=True)
class Tuning:
    """What was chosen along the way. `edf` is each function's effective degrees of freedom, under a penalty."""

    solver: str = "direct"
    trace: list[Step] | None = None
    strength: float | None = None
    path: list[PathPoint] | None = None
    smoothness: list[float] | None = None
    penalty: Penalty | None = None
    edf: Floats | None = None


class Contributions(NamedTuple):
    """Where a row's part in the estimating equations is not its own functions times its score: the functions that
    take their place, and the scores of one copy of each row, as predictors by rows."""

    terms: Terms
    design: Design
    scores: Floats


class FirstStage(TypedDict):
    """The F statistic of the instruments for one instrumented function."""

    name: str
    statistic: float | None


@dataclass(frozen=True)
class Solution:
    """Coefficients and factor are in conditioned coordinates. `on_boundary` says that a mean is at its range's end."""

    family: AnyFamily
    coefficients: Floats
    cholesky: Cholesky
    deviance: float
    pearson: float
    iterations: int
    aliasing: NullSpace
    separation: Separation | None = None
    on_boundary: bool = False
    information: Floats | None = None  # XᵀWX, with no penalty
    zeros: Bools | None = None  # the reported coefficients that a lasso set to 0
    is_tied: bool = False  # other coefficients have the same loss, though none is aliased
    tuning: Tuning = Tuning()
    groups: Grouped | None = None
    contributions: Callable[[], Contributions] | None = None
    binding: tuple[Floats, Floats] | None = None  # rows·(reported coefficients) = values, by constraints
    first_stage: list[FirstStage] | None = None
    weakest_stage: float = np.inf  # the least F of any mixture of the instrumented functions

    @property
    def _n_free(self) -> int:
        n_zeros = 0 if self.zeros is None else int(self.zeros.sum())
        n_held = int(np.linalg.matrix_rank(self.binding[0])) if self.binding and self.binding[0].size else 0
        return len(self.coefficients) - len(self.aliasing.aliased) - n_zeros - n_held

    @property
    def rank(self) -> int:
        """Absorbed effects count, and random ones do not."""
        return self._n_free + (self.groups.n_absorbed if self.groups else 0)

    def edf_of(self, span: slice) -> float:
        """Of some of the coefficients."""
        if self.tuning.edf is not None:
            return float(self.tuning.edf[span].sum())
        aliased = self.aliasing.aliased
        return float(span.stop - span.start - ((span.start <= aliased) & (aliased < span.stop)).sum())

    @property
    def edf(self) -> float:
        own = self._n_free if self.tuning.edf is None else float(self.tuning.edf.sum())
        return own + (self.groups.edf if self.groups else 0)
