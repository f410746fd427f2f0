"""The middle of a sandwich: sums of products of the rows' contributions to the estimating equations."""

from typing import Any

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.families.likelihood import Derivatives
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.predictors import Predictors, in_every_row
from glmserve.core.solvers.solution import Solution

# Up to this many sums, each cluster has its own. Beyond it the rows are sorted by cluster first.
_MOST_CLUSTER_SUMS = 2**23
# A row with less than this left of 1 - leverage is fitted exactly.
_LEAST_ROOM = 1e-9


class Scores:
    """A row's contribution is each predictor's score times that predictor's functions."""

    def __init__(self, objective: Objective, predictors: Predictors, solution: Solution) -> None:
        self.design, self.response, self.predictors = objective.design, objective.response, predictors
        self.pairs = objective.family.pairs
        self.cholesky = solution.cholesky
        if solution.contributions is None:
            self.derivatives = objective.derivatives(solution.coefficients)
        else:
            terms, self.design, scores = solution.contributions()
            self.predictors = Predictors(terms, objective.family)
            self.derivatives = lambda block: Derivatives.of(np.empty(0), list(scores[:, block.rows]), {})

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

    def meat_of_clusters(self, clusters: Ints, n_clusters: int) -> Floats:
        if n_clusters * self.design.layout.n_stored * len(self.predictors.members) > _MOST_CLUSTER_SUMS:
            return self.meat_of_windows(clusters, 0)
        sums = self.predictors.gathered([own.T for own in self.design.group_sums(self._totals, clusters, n_clusters)])
        return sums @ sums.T

    def meat_of_windows(self, times: Ints, lags: int) -> Floats:
        """Bartlett's weights are what the squared sums over all windows of lags + 1 times give each pair of rows.

        A window's sum changes only when a row enters it or leaves it, so the sums are followed through those events.
        """
        width, n_rows = lags + 1, len(times)
        moments = np.concatenate([times, times + width], dtype=np.int64)
        events = np.argsort(moments, kind="stable")
        lasting, order = np.diff(moments[events], append=moments.max()), events % n_rows
        scores = np.array(in_every_row(self.design, self._totals))[:, order] * np.where(events < n_rows, 1, -1)
        meat, running = np.zeros((self.predictors.size,) * 2), np.zeros((self.predictors.size, 1))
        for rows, piece in self.design.take(order).pieces():
            sums = running + self.predictors.written_out(piece, scores[:, rows]).cumsum(axis=1)
            lasts = np.flatnonzero(lasting[rows])
            windows, running = sums[:, lasts] * np.sqrt(lasting[rows][lasts]), sums[:, -1:]
            meat += windows @ windows.T
        return meat / width
