"""Minimising a criterion that has an exact gradient and a rough Hessian."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.groups.variances import FLOOR
from glmserve.core.solvers.controls import Controls
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.newton import MAX_ITERATIONS, History, quasi_newton

# All steps are measured in each parameter's units. After a shorter one than the second, the Hessian is kept.
_LONGEST_STEP, _SHORT_STEP, _LEAST_ESCAPE, _DIFFERENCE = 2.0, 0.1, 0.3, 1e-4
# The criterion is -2·log-likelihood, so a decrement d leaves the parameters √(d/2) standard errors away.
_NEAR, _CLOSE_ENOUGH = 1.0, 1e-4
_LEAST_EIGENVALUE = 1e-7


class Trial(Protocol):
    """The criterion at some parameters. It is ∞ where they are not allowed."""

    parameters: Floats
    value: float

    @property
    def gradient(self) -> Floats: ...

    @property
    def hessian(self) -> Floats: ...


Point = TypeVar("Point", bound=Trial)


@dataclass
class Descent(Generic[Point]):
    """`at` is given the point from which the search comes. Parameters that are `floored` keep away from 0.

    When a step disappoints, `sharpened` may make the criterion more exact, and give the point under that.
    """

    at: Callable[[Floats, Point], Point]
    units: Callable[[Floats], Floats]
    free: Bools
    floored: Bools
    controls: Controls
    tolerance: float
    sharpened: Callable[[Point], Point | None] = lambda point: None
    n_steps: int = 0

    def run(self, point: Point, hessian: Floats | None = None) -> Point:
        history: History = deque(maxlen=20)
        hessian, first = point.hessian if hessian is None else hessian, None
        for _ in range(self.controls.max_iterations or MAX_ITERATIONS):
            self.n_steps += 1
            self.controls.record(point.value, point.gradient[self.free] / 2, 1.0)
            step, is_escape = self._step(point, hessian, history)
            decrement, units = -float(step @ point.gradient), self.units(point.parameters)
            first = first or decrement
            progress.converging(first, decrement, self.tolerance)
            if decrement <= (self.controls.tolerance or self.tolerance) and not is_escape:
                return point
            following, is_whole = self._along(point, step, decrement, units)
            if not is_whole and (finer := self.sharpened(point)) is not None:
                point = finer
                history.clear()
                continue
            if following is None:
                if not history and decrement < _CLOSE_ENOUGH:
                    return point
                if not history and hessian is point.hessian:
                    break
                hessian = point.hessian
                history.clear()
                continue
            moved, change = following.parameters - point.parameters, following.gradient - point.gradient
            if np.abs(moved / units).max() > _SHORT_STEP or is_escape:
                hessian = following.hessian
                history.clear()
            if moved @ change > 0 and np.abs(moved / units).max() < 5 * _SHORT_STEP:
                history.append((moved, change, float(moved @ change)))
            point = following
        raise self.controls.not_converged("the variances were still moving", "Try fewer random slopes, or fewer terms.")

    def _along(self, point: Point, step: Floats, decrement: float, units: Floats) -> tuple[Point | None, bool]:
        """Also tells whether the first trial was good."""

        def trial_at(length: float) -> Point:
            moved = point.parameters + length * step
            return self.at(np.where(self.floored & (np.abs(moved) < FLOOR), np.copysign(FLOOR, moved), moved), point)

        def is_good(trial: Point, length: float) -> bool:
            """Near the end, rounding or the error of a quadrature may hide the gain, but not the change of slope."""
            gain = point.value - trial.value
            is_close = decrement < _NEAR and gain > -_NEAR / 10
            return gain > 1e-3 * length * decrement or (
                is_close and abs(float(step @ trial.gradient)) < 0.9 * decrement
            )

        longest = min(1.0, _LONGEST_STEP / float(np.abs(step / units).max()))
        following, length = damped(trial_at, is_good, longest, 8, lambda *_: 0.3)
        return following, length == longest

    def _step(self, point: Point, hessian: Floats, history: History) -> tuple[Floats, bool]:
        """Also tells whether it leads away from a saddle, such as a variance of 0 that should be larger."""
        x, free = point.parameters, self.free
        while True:
            root, downhill = _inverse_root(hessian, np.flatnonzero(free), self.units(x))
            own: History = deque((a * free, b * free, both) for a, b, _ in history if (both := float(a * free @ b)) > 0)
            step = quasi_newton(partial(_solve, root), own, -point.gradient * free)
            is_pinned = free & self.floored & (np.abs(x) <= FLOOR) & (np.abs(x + step) < FLOOR)
            if not is_pinned.any():
                break
            free = free & ~is_pinned
        if downhill is None or -step @ point.gradient > _CLOSE_ENOUGH:
            return step, False
        return downhill * np.copysign(_LEAST_ESCAPE, -downhill @ point.gradient), True

    def differenced(self, point: Point, along: Ints) -> Floats:
        """The point's Hessian, with these rows and columns made exact by differences of the gradient."""
        steps, columns = np.copysign(_DIFFERENCE * self.units(point.parameters), point.parameters), []
        for place in progress.steps(along.tolist()):
            moved = point.parameters.copy()
            moved[place] += steps[place]
            if (trial := self.at(moved, point)).value == np.inf:
                return point.hessian
            columns.append((trial.gradient - point.gradient) / steps[place])
        result = point.hessian.copy()
        if columns:
            result[along], result[:, along] = columns, np.transpose(columns)
        return (result + result.T) / 2


def _solve(root: Floats, right: Floats) -> Floats:
    return root @ (root.T @ right)


def _inverse_root(hessian: Floats, free: Ints, units: Floats) -> tuple[Floats, Floats | None]:
    """With each eigenvalue taken as positive. Also gives a direction, one unit long, in which one is not."""
    if (cholesky := by_cholesky(hessian, free)) is not None and cholesky.worst_inflation < 1 / _LEAST_EIGENVALUE:
        return cholesky.root, None
    scales = np.maximum(np.abs(hessian.diagonal()), _LEAST_EIGENVALUE / units**2)[free] ** -0.5
    values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)] * scales * scales[:, None])
    directions = np.zeros((len(hessian), len(free)))
    directions[free] = vectors * scales[:, None]
    downhill = directions[:, 0] / np.abs(directions[:, 0] / units).max()
    is_saddle = downhill @ hessian @ downhill < -_CLOSE_ENOUGH * 10
    return directions / np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE)), downhill if is_saddle else None
