"""Amounts with exact zeros, as a Poisson number of gamma claims: variance φμᵖ, with p between 1 and 2."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import gammaln

from glmserve.core.arrays import Bools, Floats, total
from glmserve.core.families.base import TINY, Family
from glmserve.core.families.distributions import CompoundPoisson, Distribution
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response

POWER_BOUNDS = (1.01, 1.99)
# A deviance below this share of the terms that it is the difference of has lost too many digits.
_CANCELLED = 1e-5


@dataclass(frozen=True)
class Tweedie(Family):
    power: float = 1.5

    abilities = Family.abilities | {"power", "zero_probability"}
    weights_divide_dispersion = True
    target_range = "0 or above"

    @property
    def concave_links(self) -> tuple[LinkName, ...]:
        return ("log",)

    @property
    def nuisance(self) -> float:
        return self.power

    def outside_range(self, y: Floats) -> Bools:
        return y < 0

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value ** (self.power - 1)

    def variance_rate(self, mean: Mean) -> Floats:
        return self.power / mean.value

    def unit_deviance(self, y: Floats, mean: Mean, residual: Floats) -> Floats:
        a, b = self.power - 1, 2 - self.power
        fitted = (y * (2 / a) + mean.value * (2 / b)) / mean.value**a
        deviance = np.asarray(fitted - y / np.maximum(y, TINY) ** a * (2 / (a * b)))
        if len(close := np.flatnonzero(deviance < _CANCELLED * fitted)):
            # With q = y/μ it is 2μᵇ·(q - 1 - (qᵇ - 1)/b)/a, which is slower but keeps its digits near q = 1.
            mu = np.broadcast_to(mean.value, y.shape)[close]
            ratio = y[close] / mu
            deviance[close] = 2 / a * mu**b * (ratio - 1 - np.expm1(b * np.log(ratio)) / b)
        return deviance

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        return _Series(response, self.power).best(deviance, dispersion)[0]

    def distribution(self, mean: Mean, precision: Floats, dispersion: float) -> Distribution:
        a, b = self.power - 1, 2 - self.power
        scale = dispersion / precision
        return CompoundPoisson(mean.value**b / (scale * b), b / a, scale * a * mean.value**a)

    def likely_dispersion(self, response: Response, deviance: float, df: float) -> float:
        return _Series(response, self.power).best(deviance, None)[1] * response.n_rows / df

    def log_peak(self, y: Floats, log_scale: Floats) -> tuple[Floats, Floats, Floats]:
        rows, result, b = np.flatnonzero(y), np.zeros((3, len(y))), 2 - self.power
        log_y = np.log(y[rows])
        result[:, rows] = _series(b / (1 - b), b * log_y - np.log(b) - np.broadcast_to(log_scale, y.shape)[rows])
        result[0, rows] -= log_y
        return result[0], result[1], result[2]

    def natural_parameter(self, mean: Mean) -> Floats:
        return mean.value ** (1 - self.power) / (1 - self.power)

    def with_best_nuisance(self, response: Response, mean: Mean, dispersion: float | None) -> "Tweedie":
        positive, residual = response.take(np.flatnonzero(response.y > 0)), response.y - mean.value

        if len(positive.y) == 0 or not np.abs(residual).max() > 1e-9 * response.y.max():
            return self  # an exact fit says nothing of the power

        def loss(power: float) -> float:
            deviance = total(replace(self, power=power).unit_deviance(response.y, mean, residual), response.weight)
            return -_Series(positive, power).best(deviance, dispersion)[0]

        best = scipy.optimize.minimize_scalar(loss, bounds=POWER_BOUNDS, method="bounded", options={"xatol": 1e-6})
        return replace(self, power=float(best.x))


class _Series:
    """The density of the positive rows at their own means, by the series over the number of claims j.

    With α = (2-p)/(p-1) and m = k·y^(2-p)/(φ(2-p)), y·density is Σⱼ exp(j·log(m·(αm)^α) - m(1+α)) / (j!·Γ(jα)).
    That depends on a row only through log m, so many rows are pooled on a grid of it.
    """

    def __init__(self, rows: Response, power: float) -> None:
        rows = rows if rows.y.all() else rows.take(np.flatnonzero(rows.y))
        self.alpha = (2 - power) / (power - 1)
        log_y = np.log(rows.y)
        self.constant = -total(log_y, rows.frequency)
        self.n_rows = rows.n_rows
        points = (2 - power) * log_y - np.log(2 - power) + (0 if rows.prior is None else np.log(rows.prior))
        self.points, self.weight = _pooled(points, rows.frequency, 0.02 / np.sqrt(1 + self.alpha))

    def best(self, deviance: float, dispersion: float | None) -> tuple[float, float]:
        """The log-likelihood and φ: at the given φ, or else at the maximum, found by Newton's method on log φ."""
        if deviance <= 0 or not (self.n_rows or dispersion):
            return np.nan, 0.0
        log_scale = float(np.log(dispersion or deviance / self.n_rows))
        for _ in range(60):
            half = deviance / 2 / np.exp(log_scale)
            value, slope, bend = _series(self.alpha, self.points - log_scale) @ self.weight + (-half, half, -half)
            step = 0.0 if dispersion else -slope / bend if bend < 0 else np.sign(slope)
            if abs(step) < 1e-4:
                break
            log_scale += float(np.clip(step, -1, 1)) / (1 if bend < 0 else 4)
        return float(self.constant + value + slope * step / 2), float(np.exp(log_scale + step))


def _series(alpha: float, log_m: Floats) -> Floats:
    """The log of the series for each point, and its first two derivatives in log φ."""
    m = np.exp(np.minimum(log_m, 13.8))[:, None]
    # The terms form a bell about j = m. Where it is wide, every few terms give the sum to full accuracy.
    stride = np.maximum(np.floor(np.sqrt(m / (1 + alpha)) / 1.5), 1)
    j = np.maximum(np.rint(m) - 20 * stride, 1) + stride * np.arange(48)
    logs = j * ((1 + alpha) * np.log(m) + alpha * np.log(alpha)) - gammaln(j + 1) - gammaln(j * alpha)
    peak = logs.max(axis=1, keepdims=True)
    shares = np.exp(logs - peak)
    mass = shares.sum(axis=1, keepdims=True)
    gap = (shares * (j - m)).sum(axis=1, keepdims=True) / mass
    spread = (shares * (j - m - gap) ** 2).sum(axis=1, keepdims=True) / mass
    value = peak + np.log(mass * stride) - (1 + alpha) * m
    exact = np.hstack([value, -(1 + alpha) * gap, (1 + alpha) * ((1 + alpha) * spread - m)]).T
    # Past a million claims the terms cancel to rounding, and the saddlepoint form is the more accurate.
    saddle = [(log_m + np.log(alpha / (1 + alpha) / (2 * np.pi))) / 2, np.full(len(m), -0.5), np.zeros(len(m))]
    return np.where(log_m < 13.8, exact, saddle)


def _pooled(points: Floats, weight: Floats | None, spacing: float) -> tuple[Floats, Floats]:
    """Grid points and weights that give the same weighted sum of any smooth function, by cubic interpolation."""
    weight = np.ones(len(points)) if weight is None else weight
    if not len(points):
        return points, weight
    position = (points - points.min()) / spacing
    size = int(position.max()) + 4
    if len(points) < 2 * size:
        return points, weight
    cell = position.astype(np.intp)
    t, moments = position - cell, []
    for _ in range(4):
        moments.append(np.bincount(cell, weight, size - 3))
        weight = weight * t
    lagrange = np.linalg.inv(np.vander([-1, 0, 1, 2], increasing=True)).T @ moments
    totals = sum(np.pad(lagrange[node], (node, 3 - node)) for node in range(4))
    used = np.flatnonzero(totals)
    return points.min() + spacing * (used - 1), np.asarray(totals)[used]
