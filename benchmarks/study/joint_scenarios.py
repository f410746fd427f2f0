"""Seeded data from correct models with several linear predictors, with the truth that intervals should cover."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit

from benchmarks.study.scenarios import FORMULA, WEIGHTS, Body, Floats, Generator, inputs

# The other part's predictor is LEVEL + SLOPE·x.
LEVEL, SLOPE = -1.0, 0.5
THRESHOLDS = (-1.0, 0.2, 1.5)
SPREAD, ZEROS = {"dispersion_model": {"formula": "~ x"}}, {"formula": "~ x"}
OF_THE_PART = {"intercept": LEVEL, "x": SLOPE}

# From the predictors of the mean and of the other part: the target, and each of `/predict`'s results in order.
Draw = Callable[[Generator, Floats, Floats], tuple[Any, list[Floats]]]


@dataclass(frozen=True)
class JointModel:
    """`parts` holds the true coefficients of the parts other than the mean, and `slopes` those of the mean."""

    name: str
    fields: Body
    draw: Draw
    parts: dict[str, dict[str, float]] = field(default_factory=dict)
    is_discrete: bool = False
    has_distribution: bool = True
    slopes: Callable[[Body], float] = lambda row: WEIGHTS[row["name"]]

    def body(self, rng: Generator, n: int) -> tuple[Body, list[Floats]]:
        data, eta = inputs(rng, n)
        data["y"], truths = self.draw(rng, eta, LEVEL + SLOPE * data["x"])
        return {"data": data, "formula": FORMULA, **self.fields}, truths


def _ordinal(rng: Generator, eta: Floats, _: Floats) -> tuple[Any, list[Floats]]:
    shares = expit(np.subtract.outer([-np.inf, *THRESHOLDS, np.inf], eta))
    return np.digitize(eta + rng.logistic(size=len(eta)), THRESHOLDS), list(np.diff(shares, axis=0))


def _multinomial(rng: Generator, eta: Floats, _: Floats) -> tuple[Any, list[Floats]]:
    logs = np.outer([0, 1, 2], eta)
    return (logs + rng.gumbel(size=logs.shape)).argmax(axis=0), list(np.exp(logs) / np.exp(logs).sum(axis=0))


def _quantiles(rng: Generator, eta: Floats, _: Floats) -> tuple[Any, list[Floats]]:
    return eta + rng.standard_t(6, len(eta)), [eta + stats.t.ppf(level, 6) for level in (0.5, 0.9)]


def _with_mean(link: Callable[[Floats], Floats], draw: Callable[[Generator, Floats, Floats], Any]) -> Draw:
    """`draw` is given the mean and the dispersion."""
    return lambda rng, eta, other: (draw(rng, link(eta), np.exp(other)), [link(eta)])


def _with_zeros(law: Callable[[Floats], Any], *, is_hurdle: bool) -> Draw:
    def draw(rng: Generator, eta: Floats, other: Floats) -> tuple[Any, list[Floats]]:
        rest, kept = law(_counts(eta)), expit(-other)
        cut = rest.cdf(0) * is_hurdle
        positive = rest.ppf(rng.uniform(cut, 1, len(eta)))
        return positive * (rng.random(len(eta)) < kept), [kept * _counts(eta) / (1 - cut)]

    return draw


def _counts(eta: Floats) -> Floats:
    return np.exp(1.5 + eta)


def _negative_binomial(mu: Floats) -> Any:
    return stats.nbinom(3, 3 / (3 + mu))


def _beta(rng: Generator, mu: Floats, phi: Floats) -> Any:
    return rng.beta(5 * mu / phi, 5 * (1 - mu) / phi)


def _same(eta: Floats) -> Floats:
    return eta


def _zero_model(kind: str, family: str, law: Callable[[Floats], Any]) -> JointModel:
    fields = {"family": family, "zero_model": {"type": kind, **ZEROS}}
    return JointModel(
        f"{family}, {kind}", fields, _with_zeros(law, is_hurdle=kind == "hurdle"), {"zero": OF_THE_PART}, True
    )


def _spread(family: str, link: Callable[[Floats], Floats], draw: Any, is_discrete: bool = False) -> JointModel:
    fields = {"family": family, **SPREAD}
    return JointModel(f"{family}, dispersion", fields, _with_mean(link, draw), {"dispersion": OF_THE_PART}, is_discrete)


JOINT_MODELS = (
    JointModel(
        "multinomial",
        {"family": "multinomial"},
        _multinomial,
        has_distribution=False,
        slopes=lambda row: WEIGHTS[row["name"]] * row["class"],
    ),
    JointModel(
        "ordinal",
        {"family": "ordinal"},
        _ordinal,
        {"threshold": dict(zip(("0|1", "1|2", "2|3"), THRESHOLDS, strict=True))},
        is_discrete=True,
    ),
    JointModel(
        "beta",
        {"family": "beta"},
        _with_mean(expit, lambda rng, mu, _: _beta(rng, mu, np.array(0.5))),
        {"dispersion": {"intercept": np.log(0.1)}},
    ),
    JointModel(
        "student_t",
        {"family": "student_t"},
        _with_mean(_same, lambda rng, mu, _: mu + rng.standard_t(4, len(mu))),
        {"dispersion": {"intercept": 0.0}, "nu": {"intercept": np.log(4)}},
    ),
    JointModel(
        "quantile, 0.5 and 0.9", {"family": "quantile", "quantile": [0.5, 0.9]}, _quantiles, has_distribution=False
    ),
    _spread("gaussian", _same, lambda rng, mu, phi: rng.normal(mu, np.sqrt(phi))),
    _spread("gamma", _counts, lambda rng, mu, phi: rng.gamma(1 / phi, mu * phi)),
    _spread("inverse_gaussian", np.exp, lambda rng, mu, phi: rng.wald(mu, 1 / phi)),
    _spread("tweedie", np.exp, lambda rng, mu, phi: rng.gamma(rng.poisson(2 * mu**0.5 / phi), phi * mu**0.5 / 2), True),
    _spread(
        "negative_binomial", _counts, lambda rng, mu, phi: rng.negative_binomial(1 / phi, 1 / (1 + mu * phi)), True
    ),
    _spread("student_t", _same, lambda rng, mu, phi: mu + np.sqrt(phi) * rng.standard_t(4, len(mu))),
    JointModel(
        "beta, dispersion",
        {"family": "beta", **SPREAD},
        _with_mean(expit, _beta),
        {"dispersion": OF_THE_PART | {"intercept": LEVEL - np.log(5)}},
    ),
    _zero_model("inflated", "poisson", stats.poisson),
    _zero_model("inflated", "negative_binomial", _negative_binomial),
    _zero_model("hurdle", "poisson", stats.poisson),
    _zero_model("hurdle", "negative_binomial", _negative_binomial),
    _zero_model("hurdle", "gamma", lambda mu: stats.gamma(3, scale=mu / 3)),
)
