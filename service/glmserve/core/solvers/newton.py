"""Newton's method with step control. A factorised Hessian is reused, with BFGS updates, while that is cheaper."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.solvers.damping import damped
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
# A decrement is rounding below this share of the objective's magnitude. Below the others, rounding may hold it up.
_ROUNDING, _STALLED_SHARE_OF_LOSS, _STALLED_SHARE_OF_MAGNITUDE = 1e-30, 1e-12, 1e-22
# Each decrement over the one before: above these, the search has stalled, is slow, or is not converging quadratically.
_STALLED_RATE, _SLOW_RATE, _LINEAR_RATE = 0.9, 0.5, 0.05
# A change in the loss below these shares of it, and of the magnitude, may be rounding.
_ROUNDING_OF_A_LOSS, _ROUNDING_OF_A_MAGNITUDE = 1e-10, 1e-13
# A shorter step does not lead to infinite coefficients.
_LEAST_DIVERGING_STEP = 1e-4

# Recent steps, the changes that they made in the gradient, and the products of the two.
History = deque[tuple[Floats, Floats, float]]


class Outcome(NamedTuple):
    """Once `converged`, `factor` is that of the final curvature at `point`."""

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
    diverges: Callable[[Point, Floats], bool] = lambda point, step: False,
) -> Outcome:
    """`cholesky` approximates the Hessian at `start`. `diverges` is shown steps that may lead to infinite coefficients.

    Without `covariance` the last Hessian is not brought up to date.
    """
    exact, final, is_small = objective.step_curvature, objective.final_curvature, _is_small(objective)
    history: History = deque(maxlen=8 if objective.has_exact_steps else 3)
    point, previous = objective.at(start, exact if cholesky is None else None), np.inf
    first_loss, was_fresh = objective.size(point.loss), True
    for iteration in range(1, max_iterations + 1):
        objective.controls.record(point.loss, point.score, objective.response.total_weight)
        is_fresh, row_weights = point.gram is not None, partial(objective.information, point=point)
        if point.gram is not None:
            cholesky = factoriser(point.gram, row_weights)
            if objective.has_exact_steps or objective.barrier:
                history.clear()
        if cholesky is None or point.loss == np.inf:
            break
        step = quasi_newton(cholesky.solve, history, point.score)
        decrement, longest = float(step @ point.score), float(np.abs(step / objective.units).max(initial=1e-300))
        rate, previous = decrement / previous, max(decrement, 1e-300)
        goal = tolerance * objective.size(point.loss) + _ROUNDING * objective.magnitude
        if covariance and not is_small:
            goal = max(goal, min(goal * _SOONER, decrement * np.square(_STILL / longest)))
        progress.converging(first_loss, decrement, goal)
        is_done = decrement <= goal or (is_fresh and _has_stalled(objective, point, decrement, rate))
        is_suspect = is_done or (iteration > 4 and rate > _LINEAR_RATE)
        if is_fresh and is_suspect and longest > _LEAST_DIVERGING_STEP and diverges(point, step):
            break
        if is_done and (not covariance or point.curvature == final):
            if covariance and point.gram is not None:
                cholesky = factoriser.sharpened(cholesky, point.gram, row_weights)
            if objective.room(point.coefficients, step) > 2:
                fall = decrement * (point.loss == point.deviance and covariance and not is_small)  # to second order
                point = point._replace(coefficients=point.coefficients + step, deviance=point.deviance - fall)
            return Outcome(point, cholesky, iteration, cholesky is not None)

        # A rate from an old Hessian to a new one says nothing of the new.
        is_slow = (was_fresh or not is_fresh) and _hessian_would_pay(objective, goal / previous, rate)
        wanted = exact if is_small or objective.is_bounded or is_slow or point.curvature == "modified" else None
        was_fresh, expected_rate = is_fresh, rate * rate if is_fresh and objective.has_exact_steps else rate
        if covariance and (is_done or (iteration > 1 and decrement * min(expected_rate, 1) <= goal)):
            wanted = final
        following, length = line_search(objective, point, step, decrement, wanted)
        if following is None:
            if is_fresh and not history and not is_done:
                break
            following = objective.at(point.coefficients, wanted if is_done else exact)
            history.clear()
        elif length < 1 and following.gram is None:
            following = objective.at(following.coefficients, wanted if is_done else exact)
        moved, change = following.coefficients - point.coefficients, point.score - following.score
        if moved @ change > 0 and not is_done:
            history.append((moved, change, float(moved @ change)))
        point = following
    return Outcome(point, cholesky, iteration, False)


def _is_small(objective: Objective) -> bool:
    n_values = objective.design.n_rows * objective.design.layout.values_per_row * len(objective.family.predictors)
    return n_values + objective.n_coefficients**3 // 100 < _SMALL_DESIGN


def _has_stalled(objective: Objective, point: Point, decrement: float, rate: float) -> bool:
    """Rounding can hold the decrement above the goal. It then stops falling."""
    rounding = _STALLED_SHARE_OF_LOSS * objective.size(point.loss) + _STALLED_SHARE_OF_MAGNITUDE * objective.magnitude
    return rate > _STALLED_RATE and decrement <= rounding


def _hessian_would_pay(objective: Objective, share_to_reach: float, rate: float) -> bool:
    """Whether the steps that are left at this rate would cost more than a new Hessian and the few steps after it."""
    steps_left = np.log(share_to_reach) / np.log(np.clip(rate, 1e-300, 0.999))
    return bool(
        rate > _SLOW_RATE or steps_left > objective.design.gram_cost * (len(objective.family.predictors) + 1) / 2 + 4
    )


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
    """The `curvature` is worked out only if the first trial is taken."""
    rounding = _ROUNDING_OF_A_LOSS * abs(point.loss) + _ROUNDING_OF_A_MAGNITUDE * objective.magnitude
    longest = min(1.0, 0.9 * objective.room(point.coefficients, step))

    def is_good(trial: Point, length: float) -> bool:
        """Armijo's rule. Near the optimum the gain drowns in rounding, and only the slope can still be trusted."""
        gain, slope = point.loss - trial.loss, float(step @ trial.score)
        return gain > 0.1 * length * decrement or (gain > -rounding and slope >= -0.9 * decrement)

    def shortening(trial: Point, length: float) -> float:
        """Towards the minimum of a parabola. Outside the domain there is none, so the first few steps there halve."""
        parabola = length * decrement / max(2 * length * decrement - (point.loss - trial.loss), 1e-300)
        return float(np.clip(parabola, 0.1, 0.5)) if trial.loss < np.inf or length < longest / 500 else 0.5

    def trial_at(length: float) -> Point:
        return objective.at(point.coefficients + length * step, curvature if length == longest else None)

    return damped(trial_at, is_good, longest, 60, shortening)
