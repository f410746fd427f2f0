"""Newton's method with step control. A factorised Hessian is reused, with BFGS updates, while that is cheaper."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.solvers.factorisation import Cholesky
from glmserve.core.solvers.objective import Curvature, Objective, Point
from glmserve.core.solvers.rank import Factoriser

MAX_ITERATIONS = 200
# Stop when a further step would lower the deviance by less than this share of it. No unit enters the rule.
TOLERANCE = 1e-16
# A large fit may stop this many times sooner once no coefficient is moving by more than `_STILL`. The last step is
# still taken, so this only bounds how far from the optimum the Hessian, and so each standard error, was evaluated.
_SOONER, _STILL = 1e6, 1e-5
# With so few values a Hessian costs no more than the Python around it.
_SMALL_DESIGN = 50_000

# Recent steps, the changes that they made in the gradient, and the products of the two.
History = deque[tuple[Floats, Floats, float]]


class Outcome(NamedTuple):
    """Once `converged`, `factor` is that of the expected information at `point`."""

    point: Point
    cholesky: Cholesky | None
    iterations: int
    converged: bool


def minimise(
    objective: Objective,
    start: Floats,
    factoriser: Factoriser,
    *,
    cholesky: Cholesky | None = None,
    tolerance: float = TOLERANCE,
    covariance: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    diverges: Callable[[Floats], bool] = lambda step: False,
) -> Outcome:
    """`factor` approximates the Hessian at `start`. `diverges` is shown steps that may lead to infinite coefficients.

    Without `covariance` the last Hessian is not brought up to date.
    """
    design, exact = objective.design, objective.step_curvature
    small = design.n_rows * design.layout.values_per_row * objective.n_outputs + len(start) ** 3 // 100 < _SMALL_DESIGN
    unit = 1.0 if objective.family.link.is_unit_free else abs(objective.typical_eta)
    history: History = deque(maxlen=8 if objective.is_concave else 3)
    point, previous = objective.at(start, exact if cholesky is None else None), np.inf
    first_loss, was_fresh = abs(point.loss), True
    for iteration in range(1, max_iterations + 1):
        objective.controls.record(point.loss, point.score, objective.response.total_weight)
        fresh = point.gram is not None
        if point.gram is not None:
            row_weights = partial(objective.information, point=point)
            cholesky = factoriser(point.gram, row_weights)
            if objective.is_concave or objective.barrier:
                history.clear()
        if cholesky is None or point.loss == np.inf:
            break
        step = quasi_newton(cholesky.solve, history, point.score)
        decrement = float(step @ point.score)
        rate, previous = decrement / previous, max(decrement, 1e-300)
        goal = tolerance * abs(point.loss) + 1e-30 * objective.magnitude
        if covariance and not small:
            still = decrement * (_STILL * unit / np.abs(step).max(initial=1e-300)) ** 2
            goal = max(goal, min(goal * _SOONER, still))
        progress.converging(first_loss, decrement, goal)
        # Rounding can hold the decrement above the goal. It then stops falling.
        done = decrement <= goal or (
            fresh and rate > 0.9 and decrement <= 1e-12 * abs(point.loss) + 1e-22 * objective.magnitude
        )
        if fresh and (done or (iteration > 4 and rate > 0.05)) and np.abs(step).max() > 1e-4 and diverges(step):
            break
        if done and (not covariance or point.curvature == "expected"):
            if objective.room(point.coefficients, step) > 2:
                fall = decrement * (point.loss == point.deviance and covariance and not small)  # to second order
                point = point._replace(coefficients=point.coefficients + step, deviance=point.deviance - fall)
            cholesky = (
                factoriser.sharpened(cholesky, point.gram, row_weights)
                if covariance and point.gram is not None
                else cholesky
            )
            return Outcome(point, cholesky, iteration, cholesky is not None)

        steps_left = np.log(goal / previous) / np.log(np.clip(rate, 1e-300, 0.999))
        is_slow = rate > 0.5 or steps_left > design.gram_cost * (objective.n_outputs + 1) / 2 + 4
        is_slow &= was_fresh or not fresh  # a rate from an old Hessian to a new one says nothing of the new
        was_fresh = fresh
        wanted = exact if small or objective.is_bounded or is_slow else None
        expected_rate = rate * rate if fresh and objective.is_concave else rate
        if covariance and (done or (iteration > 1 and decrement * min(expected_rate, 1) <= goal)):
            wanted = "expected"
        following, length = line_search(objective, point, step, decrement, wanted)
        if following is None:
            if fresh and not history and not done:
                break
            following = objective.at(point.coefficients, wanted if done else exact)
            history.clear()
        elif length < 1 and following.gram is None:
            following = objective.at(following.coefficients, wanted if done else exact)
        moved, change = following.coefficients - point.coefficients, point.score - following.score
        if moved @ change > 0 and not done:
            history.append((moved, change, float(moved @ change)))
        point = following
    return Outcome(point, cholesky, iteration, False)


def quasi_newton(solve: Callable[[Floats], Floats], history: History, score: Floats) -> Floats:
    """The two-loop recursion of L-BFGS, with `solve` for the Hessian in the middle."""
    shares = []
    for moved, change, both in reversed(history):
        shares.append(moved @ score / both)
        score = score - shares[-1] * change
    step = solve(score)
    for (moved, change, both), share in zip(history, reversed(shares), strict=True):
        step += (share - change @ step / both) * moved
    return step


def line_search(
    objective: Objective, point: Point, step: Floats, decrement: float, curvature: Curvature | None
) -> tuple[Point | None, float]:
    rounding = 1e-10 * abs(point.loss) + 1e-13 * objective.magnitude
    length = min(1.0, 0.9 * objective.room(point.coefficients, step))
    for attempt in range(60):
        trial = objective.at(point.coefficients + length * step, None if attempt else curvature)
        gain, slope = point.loss - trial.loss, float(step @ trial.score)
        # Near the optimum the gain drowns in rounding, and only the slope can still be trusted.
        if gain > 0.1 * length * decrement or (gain > -rounding and slope >= -0.9 * decrement):
            return trial, length
        parabola = length * decrement / max(2 * length * decrement - gain, 1e-300)
        length *= float(np.clip(parabola, 0.1, 0.5)) if trial.loss < np.inf or attempt > 8 else 0.5
    return None, 0.0
