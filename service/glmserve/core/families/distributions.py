"""The distribution of a new observation in each row: for quantile residuals, prediction intervals and simulation."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy
from scipy import special

from glmserve.core.arrays import Floats


class Distribution(Protocol):
    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        """P(Y < y) and P(Y ≤ y)."""

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        """The point that leaves at most `tail` below it, or above it."""

    def draw(self, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Standard:
    """One of scipy's continuous distributions."""

    law: Any
    parameters: dict[str, Floats]

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        return (self.law.cdf(y, **self.parameters),) * 2

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        return np.asarray((self.law.isf if upper else self.law.ppf)(tail, **self.parameters))

    def draw(self, rng: np.random.Generator) -> Floats:
        return np.asarray(self.law.rvs(**self.parameters, random_state=rng))


@dataclass(frozen=True)
class Count:
    """One of scipy's discrete distributions, reported as so many `per` unit.

    Its searches can hang on huge counts, for which a gamma law with the same `mean` and `variance` stands in.
    """

    law: Any
    parameters: dict[str, Floats]
    per: Floats
    mean: Floats
    variance: Floats

    def _either(self, method: str, argument: Floats) -> Floats:
        modest = (self.variance < 1e16) & (self.mean < 1e8) & (self.mean > 1e-100) & (self.parameters["n"] < 1e16)
        result, rest = np.empty(len(argument)), ~modest
        result[modest] = getattr(self.law, method)(
            argument[modest], **{k: v[modest] for k, v in self.parameters.items()}
        )
        if rest.any():
            scale = self.variance[rest] / self.mean[rest]
            smooth = getattr(scipy.stats.gamma, method)(
                argument[rest] + 0.5 * (method == "cdf"), self.mean[rest] / scale, scale=scale
            )
            result[rest] = smooth if method == "cdf" else np.rint(smooth)
        return result

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        count = np.rint(y * self.per)
        return self._either("cdf", count - 1), self._either("cdf", count)

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        return np.where(self.mean == 0, 0, self._either("isf" if upper else "ppf", tail) / self.per)

    def draw(self, rng: np.random.Generator) -> Floats:
        if (self.parameters["n"] < 1e16).all() and (self.variance < 1e16).all():
            whole = (
                {**self.parameters, "n": self.parameters["n"].astype(np.int64)}
                if self.law is scipy.stats.binom
                else self.parameters
            )
            return np.asarray(self.law.rvs(**whole, random_state=rng) / self.per)
        return self.quantile(rng.random(len(self.mean)), upper=False)


@dataclass(frozen=True)
class CompoundPoisson:
    """The sum of a Poisson(`rate`) number of gamma(`shape`, `scale`) claims."""

    rate: Floats
    shape: float
    scale: Floats

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        at_most, positive = np.exp(-self.rate), np.flatnonzero(y > 0)
        at_most[positive] = self._at_most(y[positive] / self.scale[positive], self.rate[positive])
        return np.where(y > 0, at_most, 0.0), at_most

    def _at_most(self, amount: Floats, rate: Floats) -> Floats:
        """The series over the number of claims. Where that number is widely spread, every few terms are enough."""
        stride = np.maximum(np.floor(np.sqrt(rate / (1 + self.shape))), 1)
        claims = np.maximum(np.floor(rate - 7 * np.sqrt(rate)), 1)
        result, rows = np.exp(-rate), np.flatnonzero(rate < 1e12)
        while len(rows):
            count, mean = claims[rows], rate[rows]
            chance = np.exp(count * np.log(mean) - mean - special.gammaln(count + 1)) * stride[rows]
            term = chance * special.gammainc(count * self.shape, amount[rows])
            result[rows] += term
            claims[rows] += stride[rows]
            rows = rows[(count < mean) | (term > 1e-11)]
        return np.asarray(np.minimum(result, 1))

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        from scipy.optimize.elementwise import find_root  # slow to load

        chance = 1 - np.maximum(tail, 1e-8) if upper else tail
        amount = np.where(np.isfinite(chance + self.rate), 0.0, np.nan)
        rows = np.flatnonzero((chance > np.exp(-self.rate)) & (amount == 0))
        rate, chance = self.rate[rows], chance[rows]
        highest = rate * self.shape + np.sqrt(rate * self.shape * (1 + self.shape) * chance / (1 - chance))  # Cantelli
        amount[rows] = find_root(  # type: ignore[call-overload]
            lambda x, rate, goal: self._at_most(x, rate) - goal,
            (np.zeros(len(rows)), highest),
            args=(rate, chance),
            tolerances={"xrtol": 1e-7},
        ).x
        return np.asarray(amount * self.scale)

    def draw(self, rng: np.random.Generator) -> Floats:
        claims = np.where(self.rate < 1e15, rng.poisson(np.fmin(self.rate, 1e15)), self.rate)
        return rng.gamma(claims * self.shape, self.scale)


@dataclass(frozen=True)
class WithZeros:
    """Each positive value is `share` times as likely as under `rest`, and 0 has whatever chance is left."""

    rest: Distribution
    share: Floats

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        below, up_to = (np.clip(1 - self.share * (1 - chance), 0, 1) for chance in self.rest.cdf(y))
        return np.where(y > 0, below, 0.0), up_to

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        above = (tail if upper else 1 - tail) / self.share
        is_zero = above >= 1 - self.rest.cdf(np.zeros(len(above)))[1]
        return np.where(is_zero, 0.0, self.rest.quantile(np.where(is_zero, 0.5, above), upper=True))

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.quantile(rng.random(len(self.share)), upper=False)


@dataclass(frozen=True)
class Categorical:
    """Classes numbered from 0, whose `chances` are classes by rows."""

    chances: Floats

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        own = y.astype(np.intp), np.arange(len(y))
        up_to = self.chances.cumsum(axis=0)[own]
        return up_to - self.chances[own], up_to

    def quantile(self, tail: Floats, *, upper: bool) -> Floats:
        n_below = (self.chances.cumsum(axis=0)[:-1] < (1 - tail if upper else tail)).sum(axis=0)
        return np.where(np.isnan(self.chances[0] + tail), np.nan, n_below)

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.quantile(rng.random(len(self.chances[0])), upper=False)
