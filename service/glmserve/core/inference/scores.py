"""The middle of a sandwich: sums of products of the rows' contributions to the estimating equations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.predictors import Predictors, in_every_row
from glmserve.core.solvers.solution import Solution

# Up to this many sums, every block keeps one for each cluster. Beyond it the rows are sorted by cluster first.
_MOST_CLUSTER_SUMS = 2**20
# A row with less than this left of 1 - leverage is fitted exactly.
_LEAST_ROOM = 1e-9


class Scores:
    """A row's contribution is each predictor's score times that predictor's functions."""

    def __init__(self, objective: Objective, predictors: Predictors, solution: Solution) -> None:
        self.design, self.response, self.predictors = objective.design, objective.response, predictors
        self.pairs = objective.family.pairs
        self.cholesky, self.derivatives = solution.cholesky, objective.derivatives(solution.coefficients)

    def _totals(self, block: Block) -> list[Floats]:
        return [self.response.counted(block.rows, score) for score in self.derivatives(block).scores]

    def meat_of_expected(self, covariance: Floats) -> Floats:
        """Where every row's scores have this covariance, times its squared prior weight."""
        predictors, pairs, prior = self.predictors, self.predictors.all_pairs, self.response.prior

        def of_block(block: Block) -> list[Floats]:
            squares = self.response.counted(
                block.rows, np.ones(block.n_rows) if prior is None else prior[block.rows] ** 2
            )
            return predictors.gram_sums(block, pairs[:1], lambda k, m: squares)

        (sums,) = self.design.sum(of_block, last=True)  # the predictors share their terms
        return predictors.assembled(self.design, pairs, [sums * covariance[pair] for pair in pairs])

    def meat_of_rows(self, power: int) -> tuple[Floats, int]:
        """Each squared score is divided by (1 - leverage) to this power. Also counts the rows of leverage 1."""
        predictors, pairs, present = self.predictors, self.predictors.all_pairs, self.response.present
        norms = deleted = None
        if power and len(pairs) == 1:
            norms = self.design.squared_norms(self.cholesky.root, well_conditioned=self.cholesky.is_well_conditioned)
        elif power:
            deleted = self._deleted_scores()

        def of_block(block: Block) -> list[Any]:
            rows = self.derivatives(block)
            left = right = rows.scores
            is_exact = np.zeros(block.n_rows, bool)
            if norms is not None:
                room = 1 - rows.curvature(0, 0) * norms(block)
                is_exact, left = room < _LEAST_ROOM, [rows.scores[0] / np.where(room < _LEAST_ROOM, np.inf, room)]
            elif deleted is not None:
                is_exact, left = np.isnan(deleted[0, block.rows]), list(np.nan_to_num(deleted[:, block.rows]))
            right = left if power == 2 else right

            def products(k: int, m: int) -> Floats:
                return self.response.counted(
                    block.rows, left[k] * right[m] if k == m else (left[k] * right[m] + left[m] * right[k]) / 2
                )

            n_exact = np.count_nonzero(is_exact if present is None else is_exact & present[block.rows])
            return [n_exact, *predictors.gram_sums(block, pairs, products)]

        n_exact, *sums = self.design.sum(of_block, last=True)
        return predictors.assembled(self.design, pairs, sums), int(n_exact)

    def _deleted_scores(self) -> Floats:
        """With several predictors a row's leverage is a matrix H, and its scores s become (I - H)⁻¹s, or NaN."""
        n, pairs = len(self.predictors.members), self.pairs

        def of_block(block: Block) -> list[Floats]:
            rows = self.derivatives(block)
            return [*rows.scores, *(rows.curvature(k, m) for k, m in pairs)]

        values, result = in_every_row(self.design, of_block), np.empty((n, self.design.n_rows))
        for rows, covariance in self.predictors.covariances(self.design, self.cholesky.root):
            curvature = np.zeros((covariance.shape[2], n, n))
            for (k, m), own in zip(pairs, values[n:], strict=True):
                curvature[:, k, m] = curvature[:, m, k] = np.nan_to_num(own[rows])
            room = np.eye(n) - curvature @ covariance.transpose(2, 0, 1)
            is_exact = np.abs(np.linalg.det(room)) < _LEAST_ROOM
            is_exact[is_exact] = np.linalg.svd(room[is_exact], compute_uv=False)[:, -1] < _LEAST_ROOM
            room[is_exact] = np.eye(n)
            scores = np.array([own[rows] for own in values[:n]]).T
            result[:, rows] = np.where(is_exact, np.nan, np.linalg.solve(room, scores[..., None])[..., 0].T)
        return result

    def _in_order(self, order: Ints) -> Iterator[tuple[slice, Floats]]:
        """The rows' contributions, as coefficients by rows, a piece at a time."""
        scores = np.array(in_every_row(self.design, self._totals))[:, order]
        for rows, piece in self.design.take(order).pieces():
            yield rows, self.predictors.written_out(piece, scores[:, rows])

    def meat_of_clusters(self, clusters: Ints, n_clusters: int) -> Floats:
        design, predictors = self.design, self.predictors
        if n_clusters * design.layout.n_stored * len(predictors.members) <= _MOST_CLUSTER_SUMS:
            stored = design.sum(
                lambda b: [b.group_sums(score, clusters[b.rows], n_clusters) for score in self._totals(b)], last=True
            )
            sums = predictors.gathered([own.T for own in stored])
            return sums @ sums.T
        order = np.argsort(clusters, kind="stable")
        meat, open_sum, open_cluster, clusters = np.zeros((predictors.size,) * 2), np.empty(0), -1, clusters[order]
        for rows, contributions in self._in_order(order):
            members = clusters[rows]
            sums = np.add.reduceat(contributions, np.flatnonzero(np.diff(members, prepend=-1)), axis=1)
            if members[0] == open_cluster:  # it began in the piece before
                sums[:, 0] += open_sum
                meat -= np.outer(open_sum, open_sum)
            meat += sums @ sums.T
            open_sum, open_cluster = sums[:, -1], members[-1]
        return meat

    def meat_of_windows(self, order: Ints, lags: int) -> Floats:
        """Bartlett's weights are what the squared sums over all windows of lags + 1 rows give each pair."""
        width, size = lags + 1, self.predictors.size
        meat, running = np.zeros((size, size)), np.zeros((size, width))

        def add(contributions: Floats) -> Floats:
            totals = np.hstack([running, running[:, -1:] + contributions.cumsum(axis=1)])
            windows = totals[:, width:] - totals[:, :-width]
            meat[...] += windows @ windows.T
            return totals[:, -width:]

        for _, contributions in self._in_order(order):
            running = add(contributions)
        add(np.zeros((size, lags)))
        return meat / width
