"""What every solver returns."""

from dataclasses import dataclass
from typing import NotRequired

from typing_extensions import TypedDict

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.registry import AnyFamily
from glmserve.core.solvers.controls import Step
from glmserve.core.solvers.factorisation import Cholesky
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

    @property
    def rank(self) -> int:
        return (
            len(self.coefficients) - len(self.aliasing.aliased) - (0 if self.zeros is None else int(self.zeros.sum()))
        )

    def edf_of(self, span: slice) -> float:
        """Of some of the coefficients."""
        if self.tuning.edf is not None:
            return float(self.tuning.edf[span].sum())
        aliased = self.aliasing.aliased
        return float(span.stop - span.start - ((span.start <= aliased) & (aliased < span.stop)).sum())

    @property
    def edf(self) -> float:
        return self.rank if self.tuning.edf is None else float(self.tuning.edf.sum())
