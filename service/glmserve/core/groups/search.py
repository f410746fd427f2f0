"""What the searches for random effects' variances share."""

from typing import Generic

from glmserve.core.groups.descent import Descent, Point
from glmserve.core.solvers.grouped import Grouped
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.solution import Solution


class MixedSearch(Generic[Point]):
    """It keeps its place from one `run` to the next, between which the objective's penalty may change."""

    _descent: Descent[Point]
    _point: Point | None = None

    def hold(self, earlier: Grouped) -> None:
        """Keeps the variances of an earlier fit."""
        raise NotImplementedError

    def run(self, objective: Objective) -> None:
        raise NotImplementedError

    def solution(self) -> Solution:
        """With errors that are good enough for choosing a smoothness."""
        raise NotImplementedError

    def finished(self) -> Solution:
        """With the errors to report."""
        raise NotImplementedError

    def close(self) -> None:
        """Its points refer back to it, so its arrays would otherwise wait for the collector."""
        self._point = None
        del self._descent
