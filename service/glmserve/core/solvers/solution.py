"""What every solver returns."""

from dataclasses import dataclass

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.base import Family
from glmserve.core.solvers.factorisation import Factor
from glmserve.core.solvers.rank import NullSpace


@dataclass(frozen=True)
class Separation:
    """Rows whose means go to a limit as the weights go to infinity along `directions` (the first outruns the rest).

    `null` holds every relation among the functions in the other rows.
    """

    rows: Bools
    directions: Floats
    null: NullSpace


@dataclass(frozen=True)
class Solution:
    """Weights and factor are in conditioned coordinates. `on_boundary` says that a mean is at its range's end."""

    family: Family
    weights: Floats
    factor: Factor
    deviance: float
    pearson: float
    iterations: int
    aliasing: NullSpace
    separation: Separation | None = None
    on_boundary: bool = False

    @property
    def rank(self) -> int:
        return len(self.weights) - len(self.aliasing.aliased)
