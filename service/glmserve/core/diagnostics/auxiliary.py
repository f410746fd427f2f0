"""Score tests: how much of the residuals some further functions would explain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import INTERCEPT
from glmserve.core.diagnostics.check import VIOLATED_BELOW, Test, chi_squared, f_test, judge, p_of
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.inference.covariance import ClusterCovariance, HacCovariance
from glmserve.core.solvers.factorisation import by_cholesky

# A misfit matters once its variance is this share of the noise's.
PRACTICAL_MISFIT = 0.02


class Gain(NamedTuple):
    """`effect` is the misfit's variance over the noise's. `p_value` also allows for unequal or correlated errors."""

    test: Test
    effect: float
    p_value: float
    chi_squared: float
    df: int


NO_GAIN = Gain(Test(statistic=None, df=[], p_value=None), 0.0, 1.0, 0.0, 0)


def rough_root(gram: Floats) -> Floats:
    """A root of the inverse for projecting, where a sample may lack some levels and the Gram matrix be singular."""
    live = np.flatnonzero(gram.diagonal() > 0)
    for ridge in (1e-11, 1e-7, 1e-3):
        if cholesky := by_cholesky(gram + np.diag(ridge * gram.diagonal()), live):
            return cholesky.root
    return np.zeros((len(gram), 0))


def whitening(gram: Floats, sizes: Floats) -> Floats:
    """Combinations that are orthonormal under `gram`, less those that are rounding beside the functions' `sizes`."""
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, np.inf))
    values, vectors = np.linalg.eigh(np.nan_to_num(gram * scale * scale[:, None], posinf=0, neginf=0))
    real = values > 1e-7
    return np.asarray(scale[:, None] * vectors[:, real] / np.sqrt(values[real]))


class _Levels:
    """The widest grouping's intercepts, which take up part of any function that is added to the model."""

    def __init__(self, subject: Subject) -> None:
        terms, sample, self.codes, self.shrinkage = subject.terms, subject.sample, None, np.empty(0)
        self._weight, self._is_random = sample.residuals.working.information, not terms.absorbs
        pairs = [
            pair for pair in zip(terms.groupings, subject.fit.effects, strict=True) if pair[0].functions[0] == INTERCEPT
        ]
        if pairs:
            grouping, effects = max(pairs, key=lambda pair: pair[1].edf)
            prior = 0.0 if effects.covariance is None else np.divide(subject.fit.scale, effects.covariance[0, 0])
            self.codes = np.unique(grouping.codes(sample.design), return_inverse=True)[1]
            self.shrinkage = 1 / np.maximum(np.bincount(self.codes, self._weight) + prior, 1e-300)

    def left_of(self, values: Floats) -> Floats:
        if self.codes is None:
            return values
        return np.asarray(values - (np.bincount(self.codes, values * self._weight) * self.shrinkage)[self.codes])

    def gram(self, design: Design) -> Floats:
        if self.codes is None:
            return design.gram(self._weight)
        (stored,) = design.group_sums(lambda block: [self._weight[block.rows]], self.codes, len(self.shrinkage))
        sums = design.layout.to_functions(stored.T)
        return np.asarray(design.gram(self._weight) - (1 - 1e-9) * sums * self.shrinkage @ sums.T)

    def scores(self, score: Floats) -> Floats:
        """A sample may hold only some of a level's rows, whose scores then do not balance its effect."""
        if self.codes is None or self._is_random:
            return score
        return np.asarray(score - self._weight * (np.bincount(self.codes, score) * self.shrinkage)[self.codes])


class Additions:
    """Tests of additions to a model, from sums over the sample in which the model's functions come first."""

    def __init__(
        self, subject: Subject, gram: Floats, score: Floats, values: Callable[[Floats], Floats], levels: _Levels
    ) -> None:
        """`score` is the functions' sums of the rows' scores, and `values` evaluates a combination of them."""
        self.subject, self.gram, self.score, self.values, self.levels = subject, gram, score, values, levels
        residuals, self.n_own = subject.sample.residuals, subject.design.layout.n_functions
        root = rough_root(gram[: self.n_own, : self.n_own])
        self.shares = root @ (root.T @ gram[: self.n_own, self.n_own :])  # the additions regressed on the model
        self.df_residual = len(residuals.eta) - subject.rank
        # Under a log or logit link a misfit of 0.15 matters, however noisy each single row is.
        information = residuals.working.information.sum() / subject.dispersion
        self.n_effective = min(self.df_residual, information if subject.family.link.is_unit_free else np.inf)

    @classmethod
    def of_design(cls, subject: Subject, design: Design) -> "Additions":
        score = subject.sample.residuals.working.score
        levels = _Levels(subject)
        return cls(subject, levels.gram(design), design.sums(levels.scores(score))[:, 0], design.times, levels)

    def with_columns(self, columns: Floats) -> "Additions":
        """These additions (functions by rows) in place of the present ones."""
        design, (score, information), n = self.subject.sample.design, self.subject.sample.residuals.working, self.n_own
        weighted = np.array(list(map(self.levels.left_of, columns))) * information
        side = design.sums(*weighted)
        gram = np.block([[self.gram[:n, :n], side], [side.T, weighted @ columns.T]])
        sums = np.append(self.score[:n], columns @ self.levels.scores(score))
        return Additions(
            self.subject,
            gram,
            sums,
            lambda coefficients: design.times(coefficients[:n]) + coefficients[n:] @ columns,
            self.levels,
        )

    def gain(self, added: slice) -> Gain:
        n, indices = self.n_own, np.arange(len(self.score))[added]
        involved = np.append(np.arange(n), indices)
        apart = np.vstack([-self.shares[:, indices - n], np.eye(len(indices))])
        directions = apart @ whitening(
            apart.T @ self.gram[np.ix_(involved, involved)] @ apart, self.gram.diagonal()[indices]
        )
        df, score = directions.shape[1], directions.T @ self.score[involved]
        if not 0 < df < self.df_residual:
            return NO_GAIN
        statistic = float(score @ score) / self.subject.dispersion
        result = chi_squared(statistic, df)
        if self.subject.fit.df is not None and self.subject.family.estimates_dispersion:
            left = max(self.df_residual - statistic, 1e-9 * statistic) / (self.df_residual - df)
            result = f_test(statistic / df / left, df, self.df_residual - df)
        effect, p_value = max(statistic - df, 0) / self.n_effective, p_of(result)
        if judge(p_value, effect, PRACTICAL_MISFIT) != "ok":
            combinations = np.zeros((df, len(self.score)))
            combinations[:, involved] = directions.T
            p_value = max(p_value, self._robust_p_value(combinations, score))
        return Gain(result, effect, p_value * self.subject.n_views, statistic, df)

    def _robust_p_value(self, combinations: Floats, score: Floats) -> float:
        """The same test under the model's cluster or HAC covariance, or else allowing each row its own variance."""
        subject, sample, covariance = self.subject, self.subject.sample, self.subject.method.covariance
        parts = (
            np.array([self.levels.left_of(self.values(coefficients)) for coefficients in combinations])
            * sample.residuals.working.score
        )
        if isinstance(covariance, ClusterCovariance):
            clusters = subject.frame[covariance.ways[0]].factor[0][sample.rows]
            parts = np.array([np.bincount(clusters, row) for row in parts])
        elif isinstance(covariance, HacCovariance):
            width = covariance.lags + 1
            parts = np.array([np.convolve(row, np.ones(width)) for row in parts]) / np.sqrt(width)
        p_value = p_of(chi_squared(float(score @ np.linalg.pinv(parts @ parts.T) @ score), len(score)))
        if isinstance(covariance, ClusterCovariance | HacCovariance):
            return p_value
        # This test is much the weaker, so it is asked only to agree at 5% where the other must reach 0.2%.
        return p_value * VIOLATED_BELOW / 0.05 if self.df_residual > 10 * len(score) else 0.0


def standardized_powers(values: Floats) -> Floats:
    """The squares and cubes of the values, once centred and scaled."""
    u = values - values.mean()
    u /= np.sqrt(u @ u / len(u)) if np.ptp(values) > 1e-10 * np.abs(values[0]) else np.inf
    square = u * u
    return np.array([square, square * u])
