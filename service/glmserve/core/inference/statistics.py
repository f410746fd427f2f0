"""The figures that describe a whole fit."""

import math
from typing import NamedTuple, NotRequired, SupportsFloat

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import EPSILON
from glmserve.core.design.terms import Terms
from glmserve.core.families.base import Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.null_model import centred, null_model
from glmserve.core.solvers.predictors import Predictors
from glmserve.core.solvers.solution import Solution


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
    nu: NotRequired[float | None]
    iterations: int


def finite(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None


class _Figures(NamedTuple):
    """What depends on the kind of family. NaN stands for a figure that does not exist."""

    deviance: float
    log_likelihood: float
    n_parameters: float
    explained: float
    named: dict[str, float]


def statistics(solution: Solution, target: Target, method: Method, terms: Terms) -> Statistics:
    family, response, n_rows = solution.family, target.response, target.response.n_rows
    baseline, n_means = (
        null_model(response, family, terms.has_intercept).deviance,
        sum(part == MEAN for part, _ in family.predictors),
    )
    df = n_rows * n_means - solution.edf if family.has_classes else n_rows - solution.edf / n_means
    if isinstance(family, Likelihood):
        figures = _of_several_predictors(solution, family, terms, baseline)
    else:
        figures = _of_one_predictor(solution, family, response, method, terms.has_intercept, baseline)
    if (groups := solution.groups) is not None and groups.log_likelihood is not None:
        n_parameters = figures.n_parameters - groups.edf + groups.n_variances
        named = figures.named | ({"dispersion": groups.dispersion or 1.0} if isinstance(family, Family) else {})
        figures = figures._replace(log_likelihood=groups.log_likelihood, n_parameters=n_parameters, named=named)
    if method.instruments is not None:
        figures = figures._replace(log_likelihood=np.nan)
    result = Statistics(
        n_rows=round(n_rows),
        n_dropped=0,
        rank=solution.rank,
        edf=float(solution.edf),
        df_residual=float(df),
        deviance=finite(figures.deviance),
        null_deviance=finite(baseline),
        dispersion=finite(figures.named.get("dispersion", np.nan)),
        log_likelihood=finite(figures.log_likelihood),
        aic=finite(2 * figures.n_parameters - 2 * figures.log_likelihood),
        bic=finite(np.log(n_rows) * figures.n_parameters - 2 * figures.log_likelihood),
        r_squared=finite(figures.named.get("r_squared", np.nan)),
        deviance_explained=finite(figures.explained),
        loss=finite(figures.deviance / (2 * response.total_weight)),
        theta=finite(figures.named.get("theta", np.nan)),
        power=finite(figures.named.get("power", np.nan)),
        iterations=solution.iterations,
    )
    if "nu" in figures.named:
        result["nu"] = finite(figures.named["nu"])
    return result


def _of_several_predictors(solution: Solution, family: Likelihood, terms: Terms, baseline: float) -> _Figures:
    constants, separation = {}, solution.separation
    for member in Predictors(terms, family).members:
        if member.is_constant:
            speeds = np.zeros(0) if separation is None else separation.directions[member.span.start]
            limits = np.inf * speeds[np.abs(speeds) > 1]
            constants[member.part] = float(next(iter(limits), solution.coefficients[member.span.start]))
    # Only where a perfect fit has a deviance of 0 is there a share of it to explain.
    explained = 1 - np.divide(solution.deviance, baseline) if "mean" not in family.abilities else np.nan
    likelihood = -solution.deviance / 2 if family.has_likelihood else np.nan
    return _Figures(solution.deviance, likelihood, solution.edf, explained, family.figures(constants))


def _is_exact(solution: Solution, family: Family, response: Response, baseline: float) -> bool:
    """Whether the residuals are no more than rounding, so that they say nothing about the noise."""
    mean = family.link.safely(family.link.to_eta(np.array([response.mean])))
    size = response.total_weight * float(np.nan_to_num(mean.value**2 / family.variance(mean))[0])
    spread = baseline if np.isfinite(baseline) else 0.0
    return solution.pearson <= EPSILON**2 * (16 * size + 1e4 * spread) * (1 if is_least_squares(family) else 1e3)


def _of_one_predictor(
    solution: Solution, family: Family, response: Response, method: Method, intercept: bool, baseline: float
) -> _Figures:
    df, known_dispersion = response.n_rows - solution.edf, method.dispersion
    exact = _is_exact(solution, family, response, baseline) or (
        df <= 0 and family.estimates_dispersion and not method.is_wide
    )
    deviance, pearson = (0.0, 0.0) if exact else (solution.deviance, solution.pearson)
    estimates_dispersion = family.estimates_dispersion and known_dispersion is None
    named = {name: getattr(family, name, np.nan) for name in ("theta", "power")}
    named["dispersion"] = (pearson / df if df > 1e-6 else np.nan) if estimates_dispersion else known_dispersion or 1.0
    likelihood = family.log_likelihood(response, deviance, known_dispersion) if family.has_likelihood else np.nan
    explained = 1 - np.divide(deviance, baseline if np.isfinite(baseline) else np.nan)
    if is_least_squares(family):
        gaps = response.y if response.offset is None else response.y - response.offset
        named["r_squared"] = explained if intercept else 1 - np.divide(deviance, centred(gaps, response).deviance)
    n_parameters = solution.edf + estimates_dispersion + method.estimates_nuisance
    return _Figures(deviance, likelihood, n_parameters, explained, named)
