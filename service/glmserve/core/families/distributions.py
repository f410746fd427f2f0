"""The distribution of a new observation in each row: for quantile residuals, prediction intervals and simulation."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from glmserve.core.arrays import Floats


class Distribution(Protocol):
    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        """P(Y < y) and P(Y ≤ y)."""

    def interval(self, tail: Floats) -> tuple[Floats, Floats]:
        """The quantiles that leave at most `tail` below and above."""

    def draw(self, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Standard:
    """One of scipy's distributions. A count has `per`, and is reported as so many per that unit."""

    law: Any
    parameters: dict[str, Floats]
    per: Floats | None = None

    def cdf(self, y: Floats) -> tuple[Floats, Floats]:
        if self.per is None:
            return (self.law.cdf(y, **self.parameters),) * 2
        count = np.rint(y * self.per)
        return self.law.cdf(count - 1, **self.parameters), self.law.cdf(count, **self.parameters)

    def interval(self, tail: Floats) -> tuple[Floats, Floats]:
        per = 1 if self.per is None else self.per
        return self.law.ppf(tail, **self.parameters) / per, self.law.isf(tail, **self.parameters) / per

    def draw(self, rng: np.random.Generator) -> Floats:
        return np.asarray(self.law.rvs(**self.parameters, random_state=rng) / (1 if self.per is None else self.per))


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
        result, rows = np.exp(-rate), np.flatnonzero(np.isfinite(rate))
        while len(rows):
            count, mean = claims[rows], rate[rows]
            chance = np.exp(count * np.log(mean) - mean - special.gammaln(count + 1)) * stride[rows]
            term = chance * special.gammainc(count * self.shape, amount[rows])
            result[rows] += term
            claims[rows] += stride[rows]
            rows = rows[(count < mean) | (term > 1e-11)]
        return np.asarray(np.minimum(result, 1))

    def interval(self, tail: Floats) -> tuple[Floats, Floats]:
        tail = np.maximum(tail, 1e-8)
        mean, spread = self.rate * self.shape, np.sqrt(self.rate * self.shape * (1 + self.shape))
        ends = []
        for chance in (tail, 1 - tail):
            amount, rows = np.where(np.isnan(tail), np.nan, 0.0), np.flatnonzero(chance > np.exp(-self.rate))
            highest = (mean + spread * np.sqrt(chance / (1 - chance)))[rows]  # Cantelli's inequality
            amount[rows] = find_root(  # type: ignore[call-overload]
                lambda x, rate, goal: self._at_most(x, rate) - goal,
                (np.zeros(len(rows)), highest),
                args=(self.rate[rows], chance[rows]),
                tolerances={"xrtol": 1e-7},
            ).x
            ends.append(amount * self.scale)
        return ends[0], ends[1]

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.gamma(rng.poisson(self.rate) * self.shape, self.scale)
