"""The elastic net, by Newton steps whose penalised quadratic is solved by coordinate descent."""

from dataclasses import replace

import numpy as np
import scipy
from scipy import sparse
from scipy.linalg import lapack

from glmserve.core.arrays import Floats
from glmserve.core.compiled import kernel
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.factorisation import Cholesky, by_cholesky
from glmserve.core.solvers.objective import Curvature, Objective, Point
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.solution import Solution

_BARRIERS = np.logspace(-2, -8, 7)


@kernel("f8[:,:], f8[:], f8[:], f8, i8, out f8[:], out f8[:]")
def _sweep(gram: Floats, l1: Floats, l2: Floats, goal: float, most: int, u: Floats, pull: Floats) -> bool:
    """Coordinate descent on uᵀGu - 2bᵀu + 2Σ l1·|u| + Σ l2·u², keeping pull = b - Gu. True once it has settled."""
    for _ in range(most):
        largest = 0.0
        for j in range(len(u)):
            curvature = gram[j, j] + l2[j]
            if curvature <= 0:
                continue
            aim = pull[j] + gram[j, j] * u[j]
            change = np.sign(aim) * max(abs(aim) - l1[j], 0.0) / curvature - u[j]
            if change != 0:
                u[j] += change
                largest, row = max(largest, curvature * change * change), gram[j]
                for k in range(len(u)):
                    pull[k] -= change * row[k]
        if largest <= goal:
            return True
    return False


def _minimum(gram: Floats, score: Floats, start: Floats, l1: Floats, l2: Floats, goal: float) -> Floats:
    """Coordinate descent finds which coefficients are 0. On correlated columns it crawls, so the rest are solved."""
    u, pull = start.copy(), score.copy()
    for _ in range(500):
        if _sweep(gram, l1, l2, goal, 12, u, pull):
            break
        active = np.flatnonzero(u)
        system = gram[np.ix_(active, active)]
        system[np.diag_indices(len(active))] += l2[active] + 1e-13 * system.diagonal()
        _, step, failed = lapack.dposv(system, (pull - l1 * np.sign(u) - l2 * u)[active], overwrite_a=True)
        if not failed:
            room = np.where((l1[active] > 0) & (step * u[active] < 0), -u[active] / step, np.inf)
            moved = np.where(room <= min(room.min(), 1), -u[active], min(room.min(), 1) * step)
            u[active] += moved
            pull -= moved @ gram[active]
    return u


class Coordinates:
    """u = mapping·coefficients: as reported, except that the intercept stays that of centred columns."""

    def __init__(self, mapping: sparse.csr_array) -> None:
        self.mapping = mapping
        is_diagonal = mapping.nnz == mapping.shape[0]
        self.inverse = sparse.csr_array(
            sparse.diags_array(1 / mapping.diagonal()) if is_diagonal else scipy.sparse.linalg.inv(mapping.tocsc())
        )
        self.transposed = sparse.csr_array(self.inverse.T)


class ElasticNet:
    """Keeps its point and Hessian, so that one strength after another costs about a pass over the rows each."""

    def __init__(
        self, objective: Objective, coordinates: Coordinates, start: Floats, guide: "ElasticNet | None" = None
    ) -> None:
        """`guide` fits more of the same rows, a step ahead. Its Hessian is borrowed for as long as that serves."""
        is_alike = objective.response.n_rows > 100 * len(start) and not objective.is_bounded
        self.guide = guide if is_alike else None
        self.objective, self.coordinates, self.iterations = replace(objective, penalty=None), coordinates, 0
        self.u = self.inner = coordinates.mapping @ start
        self._accept(self.objective.at(start, None if self.guide else objective.step_curvature))
        if self.point.loss == np.inf:
            raise objective.controls.not_converged("no weights give a valid mean in every row", "Try another link.")

    def _accept(self, point: Point) -> None:
        self.point = point
        if point.gram is not None:
            self.gram = np.ascontiguousarray(self.coordinates.transposed @ (self.coordinates.transposed @ point.gram).T)

    def solve(self, l1: Floats, l2: Floats, tolerance: float) -> None:
        """Minimise deviance + 2Σ l1·|u| + Σ l2·u². Steps would jam on a link's edge, so a barrier holds them off."""
        if not self.objective.is_bounded:
            self._descend(self.objective, l1, l2, tolerance)
            return
        self.u, pulls = self.inner, _BARRIERS[10 * tolerance <= _BARRIERS]
        for pull in pulls:
            held = replace(self.objective, barrier=pull)
            self._accept(held.at(self.coordinates.inverse @ self.u, held.step_curvature))
            self._descend(held, l1, l2, max(pull / 1e5, tolerance / 100))
            self.inner = self.u if pull == pulls[0] else self.inner
        self.point = self.objective.at(self.point.coefficients)

    def _descend(self, objective: Objective, l1: Floats, l2: Floats, tolerance: float) -> None:
        controls, previous = objective.controls, np.inf
        if self.guide is not None:
            self.gram = self.guide.gram * (objective.response.total_weight / self.guide.objective.response.total_weight)

        def cost(u: Floats) -> float:
            return float(2 * l1 @ np.abs(u) + l2 @ u**2)

        def along(step: Floats, curvature: Curvature | None, most: float, gain: float) -> tuple[Point | None, float]:
            return damped(
                lambda length: objective.at(self.coordinates.inverse @ (self.u + length * step), curvature),
                lambda trial, length: trial.loss + cost(self.u + length * step) <= most - 0.01 * length * gain,
                min(1.0, 0.9 * objective.room(self.point.coefficients, self.coordinates.inverse @ step)),
            )

        for iteration in range(controls.max_iterations or 200):
            score, loss = self.coordinates.transposed @ self.point.score, self.point.loss + cost(self.u)
            slope = np.where(self.u == 0, np.maximum(np.abs(score) - l1, 0), score - l1 * np.sign(self.u) - l2 * self.u)
            controls.record(loss, slope, objective.response.total_weight)
            goal = tolerance * objective.size(loss) + 1e-28 * objective.magnitude
            step = _minimum(self.gram, score, self.u, l1, l2, goal / 1e3) - self.u
            gain = 2 * step @ score + cost(self.u) - cost(self.u + step)
            decrement = float(step @ self.gram @ step + l2 @ step**2)
            # Along a path the first step is always taken, or else a slow drift would never be followed.
            if decrement <= goal and (iteration or not step.any()):
                return
            slow = objective.is_bounded or self.point.curvature == "modified"
            slow = slow or iteration > 1 or (iteration == 1 and decrement > 0.01 * previous)
            if self.guide is not None:
                slow, self.guide = iteration > 2, None if iteration > 2 else self.guide
            rounding = 1e-12 * abs(loss) + 1e-14 * objective.magnitude * (decrement < 1e-8 * objective.size(loss))
            previous = decrement
            trial, length = along(step, objective.step_curvature if slow else None, loss + rounding, gain)
            if trial is None:
                break
            self.u, self.iterations = self.u + length * step, self.iterations + 1
            self._accept(trial)
        raise controls.not_converged("the penalised weights were still moving", "Try a greater `strength`.")

    def solution(self, l1: Floats, l2: Floats) -> Solution:
        """The factor is that of the coefficients that are not 0, as if they alone had been fitted."""
        point = self.objective.at(self.point.coefficients, "expected")
        self._accept(point)
        active = np.flatnonzero(((self.u != 0) | (l1 == 0)) & (self.gram.diagonal() > 0))
        cholesky = by_cholesky(self.gram + np.diag(l2 + 1e-11 * self.gram.diagonal()), active)
        root = np.zeros((len(l1), 0)) if cholesky is None else self.coordinates.inverse @ cholesky.root
        return Solution(
            self.objective.family,
            point.coefficients,
            Cholesky(root, np.ones(len(l1)) if cholesky is None else cholesky.inflation),
            point.deviance,
            point.pearson,
            self.iterations,
            NullSpace.empty(len(l1)),
            information=point.gram,
            zeros=(self.u == 0) & (l1 > 0),
        )
