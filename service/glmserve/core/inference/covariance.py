"""Sandwich covariances, as in R's `sandwich`. The bread is the model's own covariance."""

from itertools import combinations
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from typing_extensions import TypeAliasType

from glmserve.core.arrays import Bools, Floats, Ints, n_distinct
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
    by: Variable | Annotated[list[Variable], Field(min_length=1, max_length=4)]
    """With several, rows may be related if they share any one, and the fewest clusters count for the tests."""

    @property
    def ways(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else list(dict.fromkeys(self.by))


class HacCovariance(Options):
    """Newey and West's covariance, which allows correlation between rows up to `lags` times apart."""

    type: Literal["HAC"]
    lags: int = Field(ge=0, le=10_000)
    order_by: Variable | None = None
    """By default the rows are taken in the order sent. Rows that tie in it are of one time, and may all be related."""
    by: Variable | None = None
    """For a panel: only rows of the same unit are related."""


MODEL_COVARIANCE = ModelCovariance(type="model")
AnyCovariance = ModelCovariance | RobustCovariance | ClusterCovariance | HacCovariance
Covariance = TypeAliasType("Covariance", Annotated[AnyCovariance, Field(discriminator="type")])


class Sandwich(NamedTuple):
    """The covariance is root·rootᵀ. `df` replaces the model's own where it is given."""

    root: Floats
    df: float | None
    n_exact_rows: int
    n_blind: int  # directions in which the rows show no variance at all
    is_indefinite: bool = False  # a negative variance in some direction was taken as 0


def covariance_groupings(covariance: AnyCovariance) -> list[str]:
    """The variables whose levels say which rows may be related."""
    if isinstance(covariance, HacCovariance):
        return [] if covariance.by is None else [covariance.by]
    return covariance.ways if isinstance(covariance, ClusterCovariance) else []


def covariance_variables(covariance: AnyCovariance) -> list[str]:
    return [*covariance_groupings(covariance), *filter(None, [getattr(covariance, "order_by", None)])]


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
        meat, df = _of_clusters(covariance.ways, scores, terms, design, solution, frame)
    else:
        meat = scores.meat_of_windows(times := _times(covariance, frame, response.present), covariance.lags)
        if covariance.by is None and times.max() + 1 < n_rows - solution.edf:  # the sums are all that there is
            df = float(times.max())
    inner = root.T @ meat @ root
    if not np.isfinite(inner).all():
        return Sandwich(np.full(root.shape, np.nan), df, n_exact, 0)
    (values, vectors), typical = np.linalg.eigh(inner), np.nan_to_num(solution.pearson / n_rows, nan=1)
    n_blind, is_indefinite = int((np.abs(values) < 1e-12 * typical).sum()), bool((values < -1e-9 * typical).any())
    return Sandwich(root @ (vectors * np.sqrt(np.maximum(values, 0))), df, n_exact, n_blind, is_indefinite)


def _of_clusters(
    ways: list[str], scores: Scores, terms: Terms, design: Design, solution: Solution, frame: Frame
) -> tuple[Floats, float]:
    """The meat and its df. Pairs of rows that share several clusters are counted once, by inclusion and exclusion.

    The corrections are those of `vcovCL`, or with absorbed effects or instruments those of fixest.
    """
    present, n_rows = scores.response.present, scores.response.n_rows
    rows, codes = slice(None) if present is None else present, [frame.groups(way)[0] for way in ways]
    counts = [n_distinct(own[rows]) for own in codes]
    if min(counts) < 2:
        raise RefusalError(
            "invalid_data", f"{quote(ways[np.argmin(counts)])} has one value, and clusters need at least two."
        )
    is_as_fixest, meat = terms.absorbs or solution.first_stage is not None, np.zeros(1)
    for chosen in (own for size in range(len(ways)) for own in combinations(range(len(ways)), size + 1)):
        cells, count = codes[chosen[0]], counts[chosen[0]]
        for way in chosen[1:]:
            cells = np.unique(cells.astype(np.int64) * (int(codes[way].max()) + 1) + codes[way], return_inverse=True)[1]
            count = n_distinct(cells[rows])
        count = min(counts) if is_as_fixest else count
        meat = meat - (-1) ** len(chosen) * count / (count - 1) * scores.meat_of_clusters(cells, int(cells.max()) + 1)
    n_fitted = solution.edf
    for grouping, own in zip(terms.groupings, solution.groups.effects if solution.groups else (), strict=True):
        if any(lies_within(grouping.codes(design)[rows], clusters[rows]) for clusters in codes):
            n_fitted -= own.edf  # the clusters' sums lose nothing to these effects
        elif grouping.is_random:
            problem = f"A cluster must hold whole groups, and the levels of {quote(grouping.name)} span several."
            raise RefusalError("invalid_data", f"{problem} Cluster by that grouping, or by a coarser one.")
    is_corrected = is_least_squares(solution.family) or terms.absorbs
    return meat * (np.divide(n_rows - 1, n_rows - n_fitted) if is_corrected else 1), float(min(counts) - 1)


def lies_within(levels: Ints, clusters: Ints) -> bool:
    if np.array_equal(levels, clusters):
        return True
    homes = np.zeros(int(levels.max()) + 1, clusters.dtype)
    for rows in (slice(4096), slice(None)):  # a few rows are usually enough to show that they do not
        homes[levels[rows]] = clusters[rows]
        if not np.array_equal(homes[levels[rows]], clusters[rows]):
            return False
    return True


def _times(covariance: HacCovariance, frame: Frame, present: Bools | None) -> Ints:
    """Each row's place among the distinct times, with the units too far apart to meet."""
    units = (
        np.zeros(frame.n_rows, np.int64) if covariance.by is None else frame.groups(covariance.by)[0].astype(np.int64)
    )
    order = np.argsort(units, kind="stable") if covariance.order_by is None else frame.order(covariance.order_by)
    order = order if present is None else order[present[order]]
    values = order if covariance.order_by is None else frame[covariance.order_by].values[order]
    times = np.zeros(frame.n_rows, np.int64)
    times[order[1:]] = np.cumsum(values[1:] != values[:-1])
    if (n_times := int(times.max()) + 1) < 2 and len(order) > 1:
        raise RefusalError("invalid_data", f"{quote(covariance.order_by)} has one value, so the rows have no order.")
    return times + units * (n_times + covariance.lags)
