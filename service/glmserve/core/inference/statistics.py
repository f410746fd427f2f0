"""The figures that describe a whole fit."""

import math
from typing import NamedTuple, SupportsFloat

import numpy as np
from scipy.special import xlogy
from typing_extensions import TypedDict

from glmserve.core.arrays import EPSILON, Floats, total
from glmserve.core.design.design import Design
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Term
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family, tallied
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.multinomial import Multinomial, class_totals
from glmserve.core.families.response import Response
from glmserve.core.inference.method import Method, Target
from glmserve.core.solvers.glm import CompleteSeparationError, fit_glm
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.solution import Solution
from glmserve.core.solvers.starts import Start, level_start

_CONSTANT = Layout([], [Term(name="constant", components=[], spec=None)])


class Statistics(TypedDict):
    """A figure that does not exist for this family or this data is null."""

    n_rows: int
    n_dropped: int
    rank: int
    edf: float
    df_residual: float
    deviance: float | None
    null_deviance: float | None
    dispersion: float | None
    log_likelihood: float | None
    aic: float | None
    bic: float | None
    r_squared: float | None
    deviance_explained: float | None
    loss: float | None
    theta: float | None
    power: float | None
    iterations: int


def finite(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None


class NullModel(NamedTuple):
    """The offset with an intercept, or the offset alone. The deviance is not finite if that gives no valid mean."""

    level: float
    deviance: float


def null_model(response: Response, family: Family, intercept: bool) -> NullModel:
    objective = Objective(Design(_CONSTANT, [], len(response.y)), response, family)
    if is_least_squares(family):
        gaps = response.y if response.offset is None else response.y - response.offset
        return _centred(gaps, response) if intercept else NullModel(0.0, total(gaps * gaps, response.weight))
    low, high = family.mean_range
    if intercept and response.offset is None and low < response.mean < high:  # the best constant is the mean
        level = family.link.to_eta(np.array([response.mean]))
        mean, (y, weight) = (
            family.link.safely(level),
            tallied(response.y, response.weight) if family.is_discrete else (response.y, response.weight),
        )
        if np.isfinite(level[0]):
            return NullModel(level[0], total(family.unit_deviance(y, mean, family.residual(y, mean)), weight))
    start = level_start(objective, np.ones(1) if intercept else None)
    point, curvature = objective.at(start), response.total_weight * objective.typical_information
    if not intercept or point.score[0] ** 2 <= 1e-22 * point.loss * curvature:
        return NullModel(start[0], point.loss)
    try:
        _, solution = fit_glm(objective, np.ones(1), start=Start(start))
    except (RefusalError, CompleteSeparationError):
        return NullModel(np.nan, np.nan)
    return NullModel(solution.coefficients[0], solution.deviance)


def null_shares(target: Target, intercept: bool) -> Floats:
    """A multinomial null model's probabilities."""
    totals = class_totals(target.response, len(target.labels or ()))
    return totals / totals.sum() if intercept else np.full(len(totals), 1 / len(totals))


def _centred(values: Floats, response: Response) -> NullModel:
    own = response if values is response.y else Response(values, response.prior, None, response.frequency)
    gaps = values - own.mean
    return NullModel(own.mean, float(gaps @ (gaps if response.weight is None else gaps * response.weight)))


def is_exact(solution: Solution, response: Response, baseline: float) -> bool:
    """Whether the residuals are no more than rounding, so that they say nothing about the noise."""
    mean = solution.family.link.safely(solution.family.link.to_eta(np.array([response.mean])))
    size = response.total_weight * float(np.nan_to_num(mean.value**2 / solution.family.variance(mean))[0])
    spread = baseline if np.isfinite(baseline) else 0.0
    return solution.pearson <= EPSILON**2 * (16 * size + 1e4 * spread) * (
        1 if is_least_squares(solution.family) else 1e3
    )


def statistics(solution: Solution, target: Target, method: Method, intercept: bool) -> Statistics:
    family, response, edf, known_dispersion = solution.family, target.response, solution.edf, method.dispersion
    n_rows, df = response.n_rows, response.n_rows - edf
    if isinstance(family, Multinomial):
        shares = null_shares(target, intercept)
        baseline, exact = -2 * float(xlogy(class_totals(response, len(shares)), shares).sum()), False
        df = n_rows * (len(shares) - 1) - edf
    else:
        baseline = null_model(response, family, intercept).deviance
        exact = is_exact(solution, response, baseline) or (
            df <= 0 and family.estimates_dispersion and not method.is_wide
        )
    deviance, pearson = (0.0, 0.0) if exact else (solution.deviance, solution.pearson)
    estimates_dispersion = family.estimates_dispersion and known_dispersion is None
    dispersion = known_dispersion or 1.0
    if estimates_dispersion:
        dispersion = pearson / df if df > 1e-6 else np.nan
    likelihood = family.log_likelihood(response, deviance, known_dispersion) if family.has_likelihood else np.nan
    n_parameters = edf + estimates_dispersion + method.estimates_nuisance
    explained, r_squared = 1 - np.divide(deviance, baseline if np.isfinite(baseline) else np.nan), np.nan
    if is_least_squares(family):
        gaps = response.y if response.offset is None else response.y - response.offset
        r_squared = explained if intercept else 1 - np.divide(deviance, _centred(gaps, response).deviance)
    return Statistics(
        n_rows=round(n_rows),
        n_dropped=0,
        rank=solution.rank,
        edf=float(edf),
        df_residual=float(df),
        deviance=finite(deviance),
        null_deviance=finite(baseline),
        dispersion=finite(dispersion),
        log_likelihood=finite(likelihood),
        aic=finite(2 * n_parameters - 2 * likelihood),
        bic=finite(np.log(n_rows) * n_parameters - 2 * likelihood),
        r_squared=finite(r_squared),
        deviance_explained=finite(explained),
        loss=finite(deviance / (2 * response.total_weight)),
        theta=finite(getattr(family, "theta", np.nan)),
        power=finite(getattr(family, "power", np.nan)),
        iterations=solution.iterations,
    )
