"""Score tests: how much of the residuals some further functions would explain."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.diagnostics.check import Test, chi_squared, f_test, judge, p_of
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.solvers.factorisation import cholesky

# A misfit matters once its variance is this share of the noise's.
PRACTICAL_MISFIT = 0.02


class Gain(NamedTuple):
    """`effect` is the misfit's variance over the noise's. `p_value` also allows for unequal variances."""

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
        if factor := cholesky(gram + np.diag(ridge * gram.diagonal()), live):
            return factor.root
    return np.zeros((len(gram), 0))


def whitening(gram: Floats, sizes: Floats) -> Floats:
    """Combinations that are orthonormal under `gram`, less those that are rounding beside the functions' `sizes`."""
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, np.inf))
    values, vectors = np.linalg.eigh(np.nan_to_num(gram * scale * scale[:, None], posinf=0, neginf=0))
    real = values > 1e-7
    return np.asarray(scale[:, None] * vectors[:, real] / np.sqrt(values[real]))


class Additions:
    """Tests of additions to a model, from sums over the sample in which the model's functions come first."""

    def __init__(self, subject: Subject, gram: Callable[[Floats], Floats], score: Floats) -> None:
        """`gram` gives the Gram matrix under some row weights, and `score` is the functions' sums of the scores."""
        self.subject, self._gram_under, self.score = subject, gram, score
        residuals, n = subject.sample.residuals, subject.design.layout.n_functions
        self.gram, self.n_own = gram(residuals.working.information), n
        root = rough_root(self.gram[:n, :n])
        self.shares = root @ (root.T @ self.gram[:n, n:])  # each addition's regression on the model's functions
        self.df_residual = len(residuals.eta) - subject.rank
        # Under a log or logit link a misfit of 0.15 matters, however noisy each single row is.
        information = residuals.working.information.sum() / subject.dispersion
        self.n_effective = min(self.df_residual, information if subject.family.link.is_unit_free else np.inf)

    @classmethod
    def of_design(cls, subject: Subject, design: Design) -> "Additions":
        return cls(subject, design.gram, design.sums(subject.sample.residuals.working.score)[:, 0])

    @classmethod
    def of_columns(cls, subject: Subject, columns: Floats) -> "Additions":
        """`columns` holds the additions, as functions by rows."""
        design, score = subject.sample.design, subject.sample.residuals.working.score

        def gram(weight: Floats) -> Floats:
            side = design.sums(*(columns * weight))
            return np.block([[design.gram(weight), side], [side.T, columns * weight @ columns.T]])

        return cls(subject, gram, np.append(design.sums(score), columns @ score))

    @cached_property
    def _meat(self) -> Floats:
        return self._gram_under(self.subject.sample.residuals.working.score**2)

    def gain(self, added: slice | Sequence[int]) -> Gain:
        n, indices = self.n_own, np.arange(len(self.score))[added]
        involved = np.append(np.arange(n), indices)
        apart = np.vstack([-self.shares[:, indices - n], np.eye(len(indices))])
        directions = whitening(apart.T @ self.gram[np.ix_(involved, involved)] @ apart, self.gram.diagonal()[indices])
        df, score = directions.shape[1], directions.T @ (apart.T @ self.score[involved])
        if not 0 < df < self.df_residual:
            return NO_GAIN
        statistic = float(score @ score) / self.subject.dispersion
        result = chi_squared(statistic, df)
        if self.subject.fit.df is not None and self.subject.family.estimates_dispersion:
            left = max(self.df_residual - statistic, 1e-9 * statistic) / (self.df_residual - df)
            result = f_test(statistic / df / left, df, self.df_residual - df)
        effect, p_value = max(statistic - df, 0) / self.n_effective, p_of(result)
        if judge(p_value, effect, PRACTICAL_MISFIT) != "ok" and self.df_residual > 10 * df:
            # The usual test is the more powerful, but a few rows of large variance can fool it, unlike the robust one.
            meat = (apart @ directions).T @ self._meat[np.ix_(involved, involved)] @ (apart @ directions)
            p_value = max(p_value, p_of(chi_squared(float(score @ np.linalg.pinv(meat) @ score), df)) / 25)
        return Gain(result, effect, p_value, statistic, df)


def standardized_powers(values: Floats) -> Floats:
    """The squares and cubes of the values, once centred and scaled."""
    u = values - values.mean()
    u /= np.sqrt(u @ u / len(u)) if np.ptp(values) > 1e-10 * np.abs(values[0]) else np.inf
    square = u * u
    return np.array([square, square * u])
