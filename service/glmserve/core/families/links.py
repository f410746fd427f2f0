"""Links between the mean μ and the linear predictor η."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from glmserve.core import graph
from glmserve.core.arrays import Floats
from glmserve.core.compiled import kernel

LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "cauchit", "inverse", "inverse_squared", "sqrt"]


class Mean(NamedTuple):
    """μ and dμ/dη. A link that can give 1 - μ without subtracting does so in `tail`."""

    value: Floats
    slope: Floats
    tail: Floats | None = None

    @property
    def complement(self) -> Floats:
        return 1 - self.value if self.tail is None else self.tail


@dataclass(frozen=True)
class Link:
    name: LinkName
    to_eta: Callable[[Floats], Floats]
    to_mean: Callable[[Floats], Mean]
    bend: Callable[[Floats, Mean], Floats]  # μ''/μ'
    means: tuple[float, float] = (-np.inf, np.inf)  # the range of μ
    limits: tuple[float, float] = (-np.inf, np.inf)  # μ as η goes to -∞ and to +∞
    safe: tuple[float, float] | None = None  # beyond these η, μ or 1 - μ underflows
    positive_eta: bool = False

    def safely(self, eta: Floats) -> Mean:
        """For fitting: the mean never quite reaches a limit, so ratios of μ, 1 - μ and the slope stay defined."""
        return self.to_mean(eta if self.safe is None else eta.clip(*self.safe))

    def described(self, eta: graph.Node) -> graph.Node:
        """μ, for exports."""
        return _DESCRIBED[self.name](eta)

    @property
    def is_unit_free(self) -> bool:
        """Whether η keeps its scale when the target changes its units."""
        return self.safe is not None


def _log(eta: Floats) -> Mean:
    mu = np.exp(eta)
    return Mean(mu, mu)


@kernel("f8[:], out f8[:,:]")
def _from_odds_against(odds: Floats, out: Floats) -> None:
    for i in range(len(odds)):
        mu = 1 / (1 + odds[i])
        tail = 1.0 if odds[i] == np.inf else odds[i] * mu
        out[0, i], out[1, i], out[2, i] = mu, mu * tail, tail


def _logit(eta: Floats) -> Mean:
    _from_odds_against(np.exp(-eta).ravel(), out := np.empty((3, eta.size)))
    return Mean(*out.reshape(3, *eta.shape))


@kernel("f8[:], f8[:], f8[:], out f8[:,:]")
def _from_bell(eta: Floats, bell: Floats, series: Floats, out: Floats) -> None:
    t, small = np.empty(len(eta)), out[0]
    for i in range(len(eta)):
        t[i], small[i] = 1 - 8 / (abs(eta[i]) + 4), 0.0
    for k in range(len(series) - 1, 0, -4):
        a, b, c, d = series[k], series[k - 1], series[k - 2], series[k - 3]
        for i in range(len(eta)):
            small[i] = (((small[i] * t[i] + a) * t[i] + b) * t[i] + c) * t[i] + d
    for i in range(len(eta)):
        tail, is_below = small[i] * bell[i] / (abs(eta[i]) + 4), eta[i] < 0
        out[0, i], out[2, i] = tail if is_below else 1 - tail, 1 - tail if is_below else tail
        out[1, i] = bell[i] / np.sqrt(2 * np.pi)


def _probit(eta: Floats) -> Mean:
    """From the series that exports use, which takes a third of the time of scipy's Φ."""
    flat = np.ascontiguousarray(eta).ravel()
    _from_bell(flat, np.exp(-0.5 * flat * flat), graph.normal_tail_series(), out := np.empty((3, eta.size)))
    return Mean(*out.reshape(3, *eta.shape))


def _cloglog(eta: Floats) -> Mean:
    hazard = np.exp(np.minimum(eta, 700))
    tail = np.exp(-hazard)
    return Mean(-np.expm1(-hazard), hazard * tail, tail)


def _cauchit(eta: Floats) -> Mean:
    return Mean(np.arctan2(1, -eta) / np.pi, 1 / (np.pi * (1 + eta * eta)), np.arctan2(1, eta) / np.pi)


def _inverse_squared(eta: Floats) -> Mean:
    mu = 1 / np.sqrt(eta)
    return Mean(mu, -0.5 * mu / eta)


_DESCRIBED: dict[LinkName, Callable[[graph.Node], graph.Node]] = {
    "identity": lambda eta: eta,
    "log": graph.exp,
    "logit": graph.logistic,
    "probit": graph.normal_cdf,
    "cloglog": lambda eta: -graph.expm1(-graph.exp(eta)),
    "cauchit": lambda eta: 0.5 + graph.atan(eta) / np.pi,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: 1 / graph.sqrt(eta),
    "sqrt": lambda eta: eta * eta,
}
_UNIT, _POSITIVE = (0.0, 1.0), (0.0, np.inf)

LINKS: dict[LinkName, Link] = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: Mean(eta, np.ones_like(eta)), lambda eta, _: np.zeros_like(eta)),
        Link("log", np.log, _log, lambda eta, _: np.ones_like(eta), _POSITIVE, _POSITIVE, (-700, 710)),
        Link("logit", special.logit, _logit, lambda _, mean: 1 - 2 * mean.value, _UNIT, _UNIT, (-700, 700)),
        Link("probit", special.ndtri, _probit, lambda eta, _: -eta, _UNIT, _UNIT, (-37, 37)),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            _cloglog,
            lambda eta, _: -np.expm1(np.minimum(eta, 6.5)),
            _UNIT,
            _UNIT,
            (-700, 6.5),
        ),
        Link(
            "cauchit",
            lambda mu: -1 / np.tan(np.pi * mu),
            _cauchit,
            lambda eta, _: -2 * eta / (1 + eta * eta),
            _UNIT,
            _UNIT,
            (-1e100, 1e100),
        ),
        Link(
            "inverse",
            np.reciprocal,
            lambda eta: Mean(1 / eta, -1 / eta**2),
            lambda eta, _: -2 / eta,
            limits=(np.nan, 0),
        ),
        Link(
            "inverse_squared",
            lambda mu: 1 / mu**2,
            _inverse_squared,
            lambda eta, _: -1.5 / eta,
            _POSITIVE,
            (np.nan, 0),
            positive_eta=True,
        ),
        Link(
            "sqrt", np.sqrt, lambda eta: Mean(eta * eta, 2 * eta), lambda eta, _: 1 / eta, _POSITIVE, positive_eta=True
        ),
    )
}
