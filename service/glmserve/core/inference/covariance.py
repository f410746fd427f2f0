"""Sandwich covariances, as in R's `sandwich`. The bread is the model's own covariance."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from typing_extensions import TypeAliasType

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, quote
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.objectives import objective_of
from glmserve.core.inference.scores import Scores
from glmserve.core.options import Options, Variable
from glmserve.core.solvers.predictors import Predictors
from glmserve.core.solvers.solution import Solution


class ModelCovariance(Options):
    """The covariance that follows from the family's variance."""

    type: Literal["model"]


class RobustCovariance(Options):
    """Allows each row a variance of its own. HC3 is the safest in small samples."""

    type: Literal["HC0", "HC1", "HC2", "HC3"]


class ClusterCovariance(Options):
    """Allows any correlation within a cluster. Tests use t with one degree of freedom fewer than there are clusters."""

    type: Literal["cluster"]
    by: Variable


class HacCovariance(Options):
    """Newey and West's covariance, which allows correlation between rows up to `lags` apart."""

    type: Literal["HAC"]
    lags: int = Field(ge=0, le=10_000)
    order_by: Variable | None = None
    """By default the rows are taken in the order sent."""


MODEL_COVARIANCE = ModelCovariance(type="model")
AnyCovariance = ModelCovariance | RobustCovariance | ClusterCovariance | HacCovariance
Covariance = TypeAliasType("Covariance", Annotated[AnyCovariance, Field(discriminator="type")])


class Sandwich(NamedTuple):
    """The covariance is root·rootᵀ. `df` replaces the model's own where it is given."""

    root: Floats
    df: float | None
    n_exact_rows: int
    n_blind: int  # directions in which the rows show no variance at all


def covariance_variables(covariance: AnyCovariance) -> list[str]:
    variable = covariance.by if isinstance(covariance, ClusterCovariance) else getattr(covariance, "order_by", None)
    return [] if variable is None else [variable]


def sandwich(
    covariance: AnyCovariance, terms: Terms, design: Design, response: Response, solution: Solution, frame: Frame
) -> Sandwich | None:
    expected = solution.family.score_covariance()
    if isinstance(covariance, ModelCovariance) and expected is None:
        return None
    n_rows, root, df, n_exact = response.n_rows, solution.cholesky.root, None, 0
    predictors = Predictors(terms, solution.family)
    small_sample = np.divide(n_rows, n_rows - solution.edf / len(predictors.of_part(MEAN)))
    objective = objective_of(terms, design, response, solution.family)
    objective = (solution.separation and objective.without(solution.separation)) or objective
    scores = Scores(objective, predictors, solution)
    if isinstance(covariance, ModelCovariance):
        assert expected is not None
        meat = scores.meat_of_expected(expected)
    elif isinstance(covariance, RobustCovariance):
        meat, n_exact = scores.meat_of_rows({"HC2": 1, "HC3": 2}.get(covariance.type, 0))
        meat *= small_sample if covariance.type == "HC1" else 1
    elif isinstance(covariance, ClusterCovariance):
        clusters, labels = frame.groups(covariance.by)
        n_clusters = len(labels) if response.present is None else len(np.unique(clusters[response.present]))
        if n_clusters < 2:
            raise RefusalError("invalid_data", f"{quote(covariance.by)} has one value, and clusters need at least two.")
        meat, df = scores.meat_of_clusters(clusters, len(labels)) * n_clusters / (n_clusters - 1), n_clusters - 1.0
        meat *= small_sample * (n_rows - 1) / n_rows if is_least_squares(solution.family) else 1
    else:
        order = np.arange(design.n_rows) if covariance.order_by is None else frame.order(covariance.order_by)
        meat = scores.meat_of_windows(
            order if response.present is None else order[response.present[order]], covariance.lags
        )
    inner = root.T @ meat @ root
    if not np.isfinite(inner).all():
        return Sandwich(np.full(root.shape, np.nan), df, n_exact, 0)
    (values, vectors), typical = np.linalg.eigh(inner), np.nan_to_num(solution.pearson / n_rows, nan=1)
    return Sandwich(
        root @ (vectors * np.sqrt(np.maximum(values, 0))), df, n_exact, int((values < 1e-12 * typical).sum())
    )
