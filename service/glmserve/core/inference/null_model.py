"""The model with no inputs: each part has its offset and an intercept, which the mean may lack."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats, total
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms, intercept_only
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family, tallied
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.registry import AnyFamily
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.objectives import objective_of
from glmserve.core.solvers.iteration import CompleteSeparationError, iterate
from glmserve.core.solvers.objective import NoMaximumError, Objective
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.starts import Start

_CONSTANT = intercept_only()
# A penalty this many times the data's own curvature holds a coefficient at 0.
_RIGID = 1e20


class NullModel(NamedTuple):
    """`levels` are the predictors' intercepts. The deviance is not finite if no such model is valid."""

    levels: Floats
    deviance: float

    def deviances(self, family: AnyFamily, response: Response) -> Floats:
        """Of one copy of each of some rows."""
        offsets = response.offsets
        etas = [
            np.array([level]) + offsets.get(part, 0.0)
            for level, (part, _) in zip(self.levels, family.predictors, strict=True)
        ]
        if isinstance(family, Likelihood):
            return family.derivatives(response.y, family.arguments(etas), response.prior).deviance
        return family.deviances(response, np.broadcast_to(etas[0], response.y.shape))


def null_model(response: Response, family: AnyFamily, intercept: bool) -> NullModel:
    if isinstance(family, Likelihood):
        return _of_several_predictors(response, family, intercept)
    return _of_one_predictor(response, family, intercept)


def centred(values: Floats, response: Response) -> NullModel:
    own = response if values is response.y else Response(values, response.prior, None, response.frequency)
    gaps = values - own.mean
    return NullModel(np.array([own.mean]), float(gaps @ (gaps if response.weight is None else gaps * response.weight)))


def _of_one_predictor(response: Response, family: Family, intercept: bool) -> NullModel:
    if is_least_squares(family):
        gaps = response.y if response.offset is None else response.y - response.offset
        return centred(gaps, response) if intercept else NullModel(np.zeros(1), total(gaps * gaps, response.weight))
    low, high = family.mean_range
    if intercept and response.offset is None and low < response.mean < high:  # the best constant is the mean
        level = family.link.to_eta(np.array([response.mean]))
        y, weight = tallied(response.y, response.weight) if family.is_discrete else (response.y, response.weight)
        if np.isfinite(level[0]):
            mean = family.link.safely(level)
            return NullModel(level, total(family.unit_deviance(y, mean, family.residual(y, mean)), weight))
    objective = objective_of(_CONSTANT, Design(_CONSTANT.layout, [], len(response.y)), response, family)
    start = objective.level_coefficients(np.ones(1) if intercept else None)
    point, curvature = objective.at(start), response.total_weight * objective.typical_information
    if not intercept or point.score[0] ** 2 <= 1e-22 * point.loss * curvature:
        return NullModel(start, point.loss)
    return _iterated(objective, Start(start))


def _of_several_predictors(response: Response, family: Likelihood, intercept: bool) -> NullModel:
    if family.is_discrete and not response.offsets:
        y, weight = tallied(response.y, response.weight)
        response = Response(y, weight)
    terms = Terms(
        bases=[], terms=_CONSTANT.terms, parts={part: _CONSTANT for part, _ in family.predictors if part != MEAN}
    )
    objective = objective_of(terms, Design(terms.joint.layout, [], len(response.y)), response, family)
    start = objective.level_coefficients(np.ones(1) if intercept else None)
    if not family.is_smooth:  # such a family starts at its minimum
        return NullModel(start, objective.at(start).deviance)
    if intercept:
        return _iterated(objective, None)
    strengths = np.array([part == MEAN for part, _ in family.predictors]) * objective.typical_information
    held = Penalty.on(sparse.eye_array(len(start), format="csr"), _RIGID * objective.total_weight * strengths)
    return _iterated(replace(objective, penalty=held), Start(start))


def _iterated(objective: Objective, start: Start | None) -> NullModel:
    try:
        _, solution = iterate(objective, np.ones(1), start=start)
    except (RefusalError, CompleteSeparationError, NoMaximumError):
        return NullModel(np.full(objective.n_coefficients, np.nan), np.nan)
    return NullModel(solution.coefficients, solution.deviance)
