"""Gradient descent and L-BFGS. They need no matrix of coefficients by coefficients."""

from collections import deque

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.solvers.newton import History, line_search, quasi_newton
from glmserve.core.solvers.objective import Objective, Point
from glmserve.core.solvers.preconditioning import by_arrow, by_diagonal

# Stop when a further step would lower the loss by less than this share of it.
TOLERANCE = 1e-11
_MAX_STEPS = {"lbfgs": 2000, "gradient_descent": 50_000}
_REFRESHED_AT = (3, 16, 64, 256)


def descend(objective: Objective, start: Floats, method: str) -> tuple[Point, int]:
    controls, preconditioner = objective.controls, by_arrow if method == "lbfgs" else by_diagonal
    point, scaled = objective.at(start), preconditioner(objective, start)
    first_loss, length = objective.size(point.loss), 1.0
    history: History = deque(maxlen=12)
    most = controls.max_iterations or _MAX_STEPS[method]
    for iteration in range(1, most + 1):
        progress.reached(iteration / most)
        controls.record(point.loss, point.score, objective.response.total_weight)
        if iteration in _REFRESHED_AT and controls.learning_rate is None:
            scaled, length = preconditioner(objective, point.coefficients), 1.0
        step = quasi_newton(lambda score: length * scaled(score), history, point.score)  # noqa: B023
        decrement = float(step @ point.score)
        goal = (controls.tolerance or TOLERANCE) * objective.size(point.loss) + 1e-26 * objective.magnitude
        if max(decrement, float(point.score @ scaled(point.score))) <= goal:
            return point, iteration
        progress.converging(first_loss, decrement, goal)
        following: Point | None
        if controls.learning_rate is None:
            following, _ = line_search(objective, point, step, decrement, None)
        elif (
            not (following := objective.at(point.coefficients + controls.learning_rate * step)).loss <= 1e6 * first_loss
        ):
            raise controls.not_converged(
                f"the loss blew up at step {iteration}", "Lower `learning_rate`, or leave it out."
            )
        if following is None:
            break
        moved, change = following.coefficients - point.coefficients, point.score - following.score
        if controls.learning_rate is None and moved @ change > 0:
            length = float(moved @ change / (change @ scaled(change)))  # Barzilai and Borwein's
            if method == "lbfgs":
                history.append((moved, change, float(moved @ change)))
        point = following
    remedy = "Raise `max_iterations` or `tolerance`. The `direct` solver needs fewer steps, and finds infinite weights."
    raise controls.not_converged(f"the loss was still falling after {iteration} steps of {method}", remedy)
