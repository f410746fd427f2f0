"""Sandwich covariances, as in R's `sandwich`. The bread is the expected information."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field
from typing_extensions import TypeAliasType

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.errors import RefusalError, quote
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.options import Options, Variable
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.solution import Solution

# Up to this many sums, every block keeps one for each cluster. Beyond it the rows are sorted by cluster first.
_MOST_CLUSTER_SUMS = 2**20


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
    covariance: AnyCovariance, design: Design, response: Response, solution: Solution, frame: Frame
) -> Sandwich | None:
    if isinstance(covariance, ModelCovariance):
        return None
    n_rows, root, df, n_exact = response.n_rows, solution.cholesky.root, None, 0
    small_sample = np.divide(n_rows, n_rows - solution.edf)
    fitted = response if solution.separation is None else response.repeated(~solution.separation.rows)
    scores = _Scores(Objective(design, fitted, solution.family), solution)
    if isinstance(covariance, RobustCovariance):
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
    (values, vectors), typical = np.linalg.eigh(inner), solution.pearson / n_rows
    return Sandwich(
        root @ (vectors * np.sqrt(np.maximum(values, 0))), df, n_exact, int((values < 1e-12 * typical).sum())
    )


class _Scores:
    """Each row's contribution to the estimating equations is its score times its functions."""

    def __init__(self, objective: Objective, solution: Solution) -> None:
        self.objective, self.design, self.cholesky = objective, objective.design, solution.cholesky
        self.stored = self.design.layout.to_stored(solution.coefficients)

    def of(self, block: Block, weight: Floats | None) -> Sequence[Floats]:
        family, y = self.objective.family, self.objective.response.y[block.rows]
        mean = family.link.safely(self.objective.eta(block, self.stored))
        working = family.working(mean, family.residual(y, mean))
        return working if weight is None else [values * weight[block.rows] for values in working]

    def totals(self) -> Floats:
        return self.design.per_row(lambda block: self.of(block, self.objective.response.weight)[0])

    def meat_of_rows(self, power: int) -> tuple[Floats, int]:
        """Each squared score is divided by (1 - leverage) to this power."""
        response = self.objective.response
        norms = self.design.squared_norms(self.cholesky.root, well_conditioned=self.cholesky.is_well_conditioned)

        def of_block(block: Block) -> list[Any]:
            score, information = self.of(block, response.precision)
            squares = score * score if response.frequency is None else score * score * response.frequency[block.rows]
            if not power:
                return [block.half_gram(squares), 0]
            room = 1 - information * norms(block)
            exact = (room < 1e-9) if response.present is None else (room < 1e-9) & response.present[block.rows]
            room[room < 1e-9] = np.inf
            return [block.half_gram(squares / room**power), int(exact.sum())]

        half, n_exact = self.design.sum(of_block, last=True)
        return self.design.whole_gram(half), n_exact

    def meat_of_clusters(self, clusters: Ints, n_clusters: int) -> Floats:
        design, weight = self.design, self.objective.response.weight
        if n_clusters * design.layout.n_stored <= _MOST_CLUSTER_SUMS:
            (sums,) = design.sum(
                lambda b: [b.group_sums(self.of(b, weight)[0], clusters[b.rows], n_clusters)], last=True
            )
            return design.whole_gram(sums.T @ sums / 2)
        order = np.argsort(clusters, kind="stable")
        design, scores, clusters = design.take(order), self.totals()[order], clusters[order]
        meat, open_sum, open_cluster = np.zeros((design.layout.n_functions,) * 2), np.empty(0), -1
        for rows, piece in design.pieces():
            members = clusters[rows]
            sums = np.add.reduceat(piece * scores[rows], np.flatnonzero(np.diff(members, prepend=-1)), axis=1)
            if members[0] == open_cluster:  # it began in the piece before
                sums[:, 0] += open_sum
                meat -= np.outer(open_sum, open_sum)
            meat += sums @ sums.T
            open_sum, open_cluster = sums[:, -1], members[-1]
        return meat

    def meat_of_windows(self, order: Ints, lags: int) -> Floats:
        """Bartlett's weights are what the squared sums over all windows of lags + 1 rows give each pair."""
        design, scores = self.design.take(order), self.totals()[order]
        width, n_functions = lags + 1, design.layout.n_functions
        meat, running = np.zeros((n_functions, n_functions)), np.zeros((n_functions, width))

        def add(contributions: Floats) -> Floats:
            totals = np.hstack([running, running[:, -1:] + contributions.cumsum(axis=1)])
            windows = totals[:, width:] - totals[:, :-width]
            meat[...] += windows @ windows.T
            return totals[:, -width:]

        for rows, piece in design.pieces():
            running = add(piece * scores[rows])
        add(np.zeros((n_functions, lags)))
        return meat / width
