"""Which solver, penalty and tuning a model calls for."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, quote
from glmserve.core.families.base import Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.frame import Frame
from glmserve.core.groups.absorbed import AbsorbedSearch
from glmserve.core.groups.linear import LinearSearch
from glmserve.core.groups.marginal import MarginalSearch
from glmserve.core.inference.constraints import Constraints
from glmserve.core.inference.infinite_weights import no_maximum, refuse_separated_levels, separated
from glmserve.core.inference.instruments import two_stages
from glmserve.core.inference.method import AUTO_SOLVER, FirthPenalty, Method, Target
from glmserve.core.inference.objectives import objective_of
from glmserve.core.inference.shrinkage import Shrinker
from glmserve.core.solvers.controls import Controls
from glmserve.core.solvers.factorisation import Cholesky
from glmserve.core.solvers.first_order import descend
from glmserve.core.solvers.firth import FirthObjective
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.held import within
from glmserve.core.solvers.iteration import CompleteSeparationError, Search, Tuner, best_nuisance, by_newton, iterate
from glmserve.core.solvers.least_squares import least_squares
from glmserve.core.solvers.objective import NoMaximumError, Objective
from glmserve.core.solvers.pinball import by_interior_point, rescaled
from glmserve.core.solvers.predictors import Predictors
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.smoothness import Reml, constrained, shape_constraints
from glmserve.core.solvers.solution import Solution, Tuning
from glmserve.core.solvers.starts import Start, find_start

# A search with groupings keeps its own place from one turn to the next.
_UNUSED_START = Start(np.empty(0))


def solve(terms: Terms, design: Design, frame: Frame, targets: Sequence[Target], method: Method) -> list[Solution]:
    if method.instruments is not None:
        plain = partial(_one, frame=frame, method=replace(method, instruments=None))
        return [two_stages(terms, design, frame, target, method, plain) for target in progress.steps(targets)]
    if not has_closed_form(terms, method):
        return [_iterated(terms, design, frame, target, method, None) for target in progress.steps(targets)]
    sharing: dict[int, list[Target]] = {}
    for target in targets:
        sharing.setdefault(id(target.response.frequency), []).append(target)
    solutions: dict[str, Solution] = {}
    for group in progress.steps(sharing.values()):
        solved = least_squares(design, terms.constant, [target.response for target in group], method.family)
        solutions.update(zip((target.name for target in group), solved, strict=True))
    return [solutions[target.name] for target in targets]


def _one(terms: Terms, design: Design, target: Target, frame: Frame, method: Method) -> Solution:
    return solve(terms, design, frame, [target], method)[0]


def solve_like(earlier: Solution, terms: Terms, design: Design, target: Target, method: Method) -> Solution:
    """For a resample of the rows behind `earlier`, whose θ, strength, smoothness and variances are kept."""
    method = replace(method, nuisance=earlier.family.nuisance, solver=AUTO_SOLVER)
    if has_closed_form(terms, method):
        return least_squares(design, terms.constant, [target.response], method.family)[0]
    return _iterated(terms, design, None, target, method, earlier)


def has_closed_form(terms: Terms, method: Method) -> bool:
    solver = method.solver
    is_plain = solver.type in ("auto", "direct") and not (solver.trace or solver.start or method.is_wide)
    is_plain &= not (terms.groupings or method.constraints)
    return is_plain and is_least_squares(method.family) and method.penalty is None and not terms.is_penalised


def _objective(terms: Terms, design: Design, target: Target, method: Method) -> Objective:
    solver, family = method.solver, method.family_of(target)
    if obstacle := family.obstacle(target.response):
        raise RefusalError("invalid_data", f"{quote(target.name)} {obstacle}")
    controls = Controls(
        solver.max_iterations, solver.tolerance, getattr(solver, "learning_rate", None), [] if solver.trace else None
    )
    if isinstance(method.penalty, FirthPenalty) and isinstance(family, Family):
        return FirthObjective(design, target.response, family, controls=controls)
    return replace(objective_of(terms, design, target.response, family), controls=controls)


@dataclass
class _Plan:
    """An iterated fit, as the method's options fill it in."""

    objective: Objective
    search: Search
    tuners: list[Tuner]
    start: Start | None
    tuning: Tuning
    reml: Reml | None = None


def _iterated(
    terms: Terms, design: Design, frame: Frame | None, target: Target, method: Method, like: Solution | None
) -> Solution:
    objective = _objective(terms, design, target, method)
    predictors = Predictors(terms, objective.family)
    plan = _unpenalised(predictors, objective, method, like)
    try:
        if method.shrinkage is not None:
            _shrink(plan, Shrinker(method.shrinkage, predictors, objective, method.is_wide), frame, like)
        elif like is not None:
            plan.objective = replace(objective, penalty=like.tuning.penalty, family=like.family)
        elif terms.is_penalised:
            plan.reml = Reml(predictors, objective, method.dispersion)
            plan.objective = replace(objective, penalty=plan.reml.penalty())
            plan.tuners = [plan.reml.improve, *plan.tuners, *[rescaled] * (not objective.family.is_smooth)]
        if method.is_wide and plan.objective.penalty is None:
            refuse_separated_levels(terms, objective, target.name)
        if terms.is_mixed:
            objective, solution = _mixed(plan, terms, method, like)
        elif method.constraints and like is None:
            objective, solution = _held(plan, Constraints(method.constraints, predictors), terms)
        else:
            if terms.absorbs and isinstance(plan.objective, GlmObjective):
                plan.search, plan.start = AbsorbedSearch(terms, plan.objective), _UNUSED_START
            objective, solution = iterate(
                plan.objective, terms.constant, start=plan.start, search=plan.search, tuners=plan.tuners
            )
    except CompleteSeparationError as error:
        raise separated(terms, target, method, error.direction) from None
    except NoMaximumError as error:
        raise no_maximum(error, target, frame) from None
    return _with_tuning(solution, predictors, objective, plan)


def _unpenalised(predictors: Predictors, objective: Objective, method: Method, like: Solution | None) -> _Plan:
    name = "lbfgs" if method.solver.type == "auto" and method.is_wide else method.solver.type.replace("auto", "direct")
    search: Search = by_newton if name == "direct" else _by_descent(name, method.is_wide)
    search = search if objective.family.is_smooth else by_interior_point
    tuners: list[Tuner] = [partial(best_nuisance, dispersion=method.dispersion)] * method.estimates_nuisance
    start = _given_start(predictors, objective, method, like)
    if start is None and (search is not by_newton or method.penalty is not None):
        start = _plain_start(objective, predictors.terms)
    return _Plan(objective, search, tuners, start, Tuning(name, objective.controls.trace))


def _mixed(plan: _Plan, terms: Terms, method: Method, like: Solution | None) -> tuple[Objective, Solution]:
    """θ, the power and the dispersion are found with the variances, so only a smoothness is tuned between fits."""
    objective = plan.objective
    search: LinearSearch | MarginalSearch
    with progress.stage(0, 0.1):
        if is_least_squares(objective.family) and objective.penalty is None:
            (plain,) = least_squares(objective.design, terms.constant, [objective.response], objective.family)
        else:
            _, plain = iterate(replace(objective, controls=Controls()), terms.constant)
    if is_least_squares(objective.family):
        search = LinearSearch(terms, objective, plain, method.dispersion, method.likelihood == "usual")
    else:
        search = MarginalSearch(
            terms,
            objective,
            plain,
            method.dispersion,
            method.estimates_nuisance,
            by_laplace=method.likelihood == "laplace",
        )
    if like is not None and like.groups is not None:
        search.hold(like.groups)

    def turn(own: Objective, start: Start, earlier: Solution | None) -> Solution:
        search.run(own)
        return search.solution()

    with closing(search):
        with progress.stage(0.1, 0.7):
            if plan.reml is None:
                search.run(objective)
            else:
                objective, _ = iterate(objective, None, start=_UNUSED_START, search=turn, tuners=[plan.reml.improve])
        with progress.stage(0.7, 1):
            return objective, search.finished() if like is None else search.solution()


def _held(plan: _Plan, constraints: Constraints, terms: Terms) -> tuple[Objective, Solution]:
    """Any smoothness is chosen first, without the constraints."""
    objective, tuners = plan.objective, plan.tuners
    if plan.reml is not None:
        objective, _ = iterate(objective, terms.constant, start=plan.start, tuners=tuners)
        tuners = tuners[1:]

    def fitted(own: Objective, start: Start | None) -> tuple[Objective, Solution]:
        return iterate(own, terms.constant, start=start or _plain_start(own, terms), tuners=tuners)

    objective, solution, is_held = within(objective, constraints.bounds, fitted)
    return objective, replace(solution, binding=constraints.binding(is_held))


def _shrink(plan: _Plan, shrinker: Shrinker, frame: Frame | None, like: Solution | None) -> None:
    spec, objective = shrinker.spec, plan.objective
    strength = spec.strength if like is None else like.tuning.strength or 0.0
    if strength == "cv":
        assert frame is not None and spec.folds is not None
        if plan.tuners:  # θ or the power is held along the path, at its value under a mild ridge
            with progress.stage(0, 0.05):
                ridged = shrinker.mildly_ridged(objective)
                mild, _ = iterate(ridged, None, start=plan.start, search=plan.search, tuners=plan.tuners)
            objective = replace(objective, family=mild.family)
        null = _plain_start(objective, shrinker.predictors.terms).coefficients
        path, strength, coefficients = shrinker.cross_validated(objective, null, spec.folds.splits(frame))
        plan.tuning, plan.start = replace(plan.tuning, path=path), Start(coefficients)
    plan.tuning = replace(plan.tuning, strength=float(strength))
    if spec.alpha and strength:
        plan.search = shrinker.lasso(float(strength))
    elif strength:
        objective = replace(objective, penalty=shrinker.quadratic(objective, float(strength)))
    plan.objective = objective


def _with_tuning(solution: Solution, predictors: Predictors, objective: Objective, plan: _Plan) -> Solution:
    """Imposes any monotone shape, and records what the penalty did."""
    root, tuning = solution.cholesky.root, plan.tuning
    if predictors.terms.is_penalised and len(constraints := shape_constraints(predictors)):
        solution, root = constrained(objective, solution, constraints)
    if plan.reml is not None:
        tuning = replace(tuning, smoothness=np.exp(plan.reml.logs).tolist())
    if solution.binding is not None and plan.reml is None and not tuning.strength:  # the rank counts what is held
        tuning = replace(tuning, penalty=objective.penalty)
    elif objective.penalty is not None or solution.zeros is not None:
        tuning = replace(tuning, penalty=objective.penalty, edf=_edf(objective, solution, root))
    return replace(solution, tuning=tuning)


def _plain_start(objective: Objective, terms: Terms) -> Start:
    """The null model, where that is valid."""
    level = objective.level_coefficients(terms.constant if terms.has_intercept else None)
    if not objective.is_bounded or objective.at(level).loss < np.inf:
        return Start(level)
    return find_start(objective, terms.constant) or Start(level)


def _given_start(predictors: Predictors, objective: Objective, method: Method, like: Solution | None) -> Start | None:
    if like is not None and like.separation is None and not like.on_boundary and objective.design.n_rows > 20_000:
        return Start(like.coefficients, like.cholesky if like.information is not None else None)
    if (given := method.solver.start) is None:
        return None
    if len(given) != predictors.size:
        raise RefusalError(
            "invalid_request", f"`solver.start` has {len(given)} weights, and the model {predictors.size}."
        )
    coefficients = np.atleast_1d(scipy.sparse.linalg.spsolve(predictors.reporting.tocsc(), np.array(given)))
    if objective.at(coefficients).loss == np.inf:
        raise RefusalError("invalid_request", "`solver.start` gives some row a mean outside the family's range.")
    return Start(coefficients)


def _by_descent(name: str, is_wide: bool) -> Search:
    def search(objective: Objective, start: Start, earlier: Solution | None) -> Solution:
        point, steps = descend(objective, start.coefficients, name)
        steps += earlier.iterations if earlier else 0
        if not is_wide:  # standard errors need the Hessian, and with it comes Newton's last step and every check
            # Far along a separating direction the gradient underflows, and Newton's method could not see it.
            is_far = objective.family.link.is_unit_free and np.abs(point.coefficients - start.coefficients).max() > 10
            finished = by_newton(
                replace(objective, controls=Controls()), start if is_far else Start(point.coefficients), None
            )
            return replace(finished, iterations=steps)
        n = len(point.coefficients)
        cholesky, pearson = Cholesky(np.empty((n, 0)), np.ones(n)), objective.pearson(point.coefficients)
        return Solution(
            objective.family, point.coefficients, cholesky, point.deviance, pearson, steps, NullSpace.empty(n)
        )

    return search


def _edf(objective: Objective, solution: Solution, root: Floats) -> Floats:
    """Each function's share of the effective degrees of freedom: the diagonal of (XᵀWX + S)⁻¹XᵀWX."""
    if solution.information is None:  # with no matrix, treat the functions as uncorrelated
        own = objective.diagonal(solution.coefficients)
        return np.nan_to_num(own / (own + (0 if objective.penalty is None else objective.penalty.diagonal)))
    edf: Floats = np.einsum("ij,ij->i", root, solution.information @ root)
    if solution.groups is not None and solution.groups.is_absorbed:
        edf[0] = 1  # the intercept, for which absorbed effects stand
    if solution.separation is not None:
        edf[np.setdiff1d(solution.separation.null.aliased, solution.aliasing.aliased)] = 1
    return edf
