"""Seeded data from correct models of each family, and from models with one planted fault."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.special import expit, ndtr
from scipy.stats import poisson

Floats = NDArray[np.float64]
Generator = np.random.Generator
Body = dict[str, Any]

FORMULA = "y ~ x + z + g"
WEIGHTS = {"x": 0.4, "z": -0.3, "g[b]": 0.3, "g[c]": -0.2}
TRIALS = 12


def inputs(rng: Generator, n: int) -> tuple[dict[str, Any], Floats]:
    """Two correlated numbers and a factor, and the linear predictor that they give."""
    x = rng.normal(size=n)
    z = 0.5 * x + rng.uniform(-1.5, 1.5, n)
    g = rng.permutation(np.arange(n) % 3)
    eta = WEIGHTS["x"] * x + WEIGHTS["z"] * z + WEIGHTS["g[b]"] * (g == 1) + WEIGHTS["g[c]"] * (g == 2)
    return {"x": x, "z": z, "g": np.array(["a", "b", "c"])[g].tolist()}, eta


@dataclass(frozen=True)
class Model:
    name: str
    fields: Body
    mean: Callable[[Floats], Floats]
    draw: Callable[[Generator, Floats], Any]
    is_discrete: bool = False

    def body(self, rng: Generator, n: int) -> tuple[Body, Floats]:
        """A `/fit` body, and each row's true mean."""
        data, eta = inputs(rng, n)
        mean = self.mean(eta)
        data |= {"y": self.draw(rng, mean), "n": np.full(n, TRIALS)}
        return {"data": data, "formula": FORMULA, **self.fields}, mean


def _counts(eta: Floats) -> Floats:
    return np.exp(1 + eta)


def _negative_binomial(rng: Generator, mu: Floats, theta: Floats | float = 2) -> Any:
    return rng.negative_binomial(theta, theta / (theta + mu))


def _tweedie(rng: Generator, mu: Floats) -> Floats:
    """Power 1.5 and dispersion 1.5."""
    return rng.gamma(rng.poisson(np.sqrt(mu) / 0.75), 0.75 * np.sqrt(mu))


MODELS = (
    Model("gaussian", {}, lambda eta: eta, lambda rng, mu: rng.normal(mu)),
    Model("binomial, 0 or 1", {"family": "binomial"}, expit, lambda rng, mu: rng.binomial(1, mu), True),
    Model(
        "binomial, 12 trials",
        {"family": "binomial", "trials": "n"},
        expit,
        lambda rng, mu: rng.binomial(TRIALS, mu),
        True,
    ),
    Model(
        "quasibinomial",
        {"family": "quasibinomial", "trials": "n"},
        expit,
        lambda rng, mu: rng.binomial(TRIALS, rng.beta(9 * mu, 9 * (1 - mu))),
    ),
    Model("poisson", {"family": "poisson"}, _counts, lambda rng, mu: rng.poisson(mu), True),
    Model("quasipoisson", {"family": "quasipoisson"}, _counts, lambda rng, mu: _negative_binomial(rng, mu, mu)),
    Model("negative_binomial", {"family": "negative_binomial"}, _counts, _negative_binomial, True),
    Model("gamma", {"family": "gamma"}, _counts, lambda rng, mu: rng.gamma(3, mu / 3)),
    Model("inverse_gaussian", {"family": "inverse_gaussian"}, _counts, lambda rng, mu: rng.wald(mu, 10)),
    Model("tweedie", {"family": "tweedie", "power": 1.5}, _counts, _tweedie, True),
)


@dataclass(frozen=True)
class Fault:
    """`target` makes y from the data and the correct linear predictor, and may change the data."""

    name: str
    check: str
    target: Callable[[Generator, dict[str, Any], Floats], Any]
    family: str = "gaussian"
    formula: str = FORMULA

    def body(self, rng: Generator, n: int) -> Body:
        data, eta = inputs(rng, n)
        data["y"] = self.target(rng, data, eta)
        trials = {"trials": str(TRIALS)} if "trials" in self.name else {}
        return {"data": data, "formula": self.formula, "family": self.family, **trials}


def _serial(rng: Generator, n: int, rho: float) -> Floats:
    return np.asarray(lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n)))


def _with_total(noise: float) -> Callable[[Generator, dict[str, Any], Floats], Floats]:
    def target(rng: Generator, data: dict[str, Any], eta: Floats) -> Floats:
        data["total"] = data["x"] + data["z"] + rng.normal(0, noise, len(eta))
        return rng.normal(eta)

    return target


def _slipped_decimal(rng: Generator, data: dict[str, Any], eta: Floats) -> Floats:
    y = rng.normal(eta)
    data["x"][np.abs(data["x"]).argmax()] *= 10
    return y


FAULTS = (
    Fault("a square term, 0.25·x²", "linearity", lambda rng, d, eta: rng.normal(eta + 0.25 * d["x"] ** 2)),
    Fault("a wave, 0.6·sin(3z)", "linearity", lambda rng, d, eta: rng.normal(eta + 0.6 * np.sin(3 * d["z"]))),
    Fault(
        "a square term, 0.7·z²",
        "linearity",
        lambda rng, d, eta: rng.binomial(1, expit(eta + 0.7 * (d["z"] ** 2 - 1))),
        "binomial",
    ),
    Fault(
        "a square term, 0.15·z²",
        "linearity",
        lambda rng, d, eta: rng.poisson(_counts(eta + 0.15 * d["z"] ** 2)),
        "poisson",
    ),
    Fault("a total of two inputs", "collinearity", _with_total(0), formula=f"{FORMULA} + total"),
    Fault("a total of two inputs, ±0.1", "collinearity", _with_total(0.1), formula=f"{FORMULA} + total"),
    Fault("errors correlated 0.3", "independence", lambda rng, d, eta: eta + _serial(rng, len(eta), 0.3)),
    Fault(
        "errors correlated 0.3",
        "independence",
        lambda rng, d, eta: poisson.ppf(ndtr(_serial(rng, len(eta), 0.3)), _counts(eta)),
        "poisson",
    ),
    Fault("spread exp(0.3x)", "constant_variance", lambda rng, d, eta: rng.normal(eta, np.exp(0.3 * d["x"]))),
    Fault(
        "one level twice as spread",
        "constant_variance",
        lambda rng, d, eta: rng.normal(eta, 1 + (np.array(d["g"]) == "b")),
    ),
    Fault(
        "shape 3·exp(0.6x)",
        "constant_variance",
        lambda rng, d, eta: rng.gamma(k := 3 * np.exp(0.6 * d["x"]), _counts(eta) / k),
        "gamma",
    ),
    Fault("errors t with 3 df", "distribution", lambda rng, d, eta: eta + rng.standard_t(3, len(eta))),
    Fault("gamma errors of shape 4", "distribution", lambda rng, d, eta: rng.gamma(4, np.exp(eta / 3))),
    Fault(
        "variance 1.6·μ",
        "dispersion",
        lambda rng, d, eta: _negative_binomial(rng, _counts(eta), _counts(eta) / 0.6),
        "poisson",
    ),
    Fault(
        "12 trials with variance 1.6 times",
        "dispersion",
        lambda rng, d, eta: rng.binomial(TRIALS, rng.beta(17 * expit(eta), 17 * expit(-eta))),
        "binomial",
    ),
    Fault(
        "12% extra zeros",
        "zero_inflation",
        lambda rng, d, eta: rng.poisson(_counts(eta)) * (rng.random(len(eta)) > 0.12),
        "poisson",
    ),
    Fault("the mean is exp(η)", "link", lambda rng, d, eta: rng.normal(_counts(1.5 * eta))),
    Fault(
        "the mean is linear in η",
        "link",
        lambda rng, d, eta: rng.gamma(30, np.maximum(2 + 1.2 * eta, 0.1) / 30),
        "gamma",
    ),
    Fault("one input ten times too large", "influence", _slipped_decimal),
)
