"""Deviances and log-likelihoods against mpmath, where their terms are far larger than their sum."""

from itertools import product

import mpmath
import numpy as np
import pytest
from mpmath import log, loggamma, mpf
from scipy.special import expit

from glmserve.core.families.binomial import Binomial
from glmserve.core.families.gamma import Gamma
from glmserve.core.families.inverse_gaussian import InverseGaussian
from glmserve.core.families.links import LINKS, Mean
from glmserve.core.families.negative_binomial import NegativeBinomial
from glmserve.core.families.poisson import Poisson
from glmserve.core.families.response import Response
from glmserve.core.families.stirling import gamma_peak, log_gamma_peak
from glmserve.core.families.tweedie import Tweedie
from harness import statistics

LOG, EPSILON = LINKS["log"], np.finfo(float).eps
POSITIVE = [Gamma(LOG), InverseGaussian(LOG)]
COUNTS = [Poisson(LOG), *(NegativeBinomial(LOG, theta) for theta in (1e-3, 2.0, 1e7, 1e14))]
TWEEDIES = [Tweedie(LOG, power) for power in (1.01, 1.5, 1.99)]


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


def named(family):
    return f"{type(family).__name__}-{family.nuisance}"


def log_density(family, y, mu, phi=1):
    y, mu, phi = mpf(y), mpf(mu), mpf(phi)
    match family:
        case Gamma():
            return log(y / (mu * phi)) / phi - y / (mu * phi) - log(y) - loggamma(1 / phi)
        case InverseGaussian():
            return -log(2 * mpmath.pi * phi * y**3) / 2 - (y - mu) ** 2 / (2 * phi * y * mu**2)
        case NegativeBinomial():
            theta = mpf(family.theta)
            ways = loggamma(y + theta) - loggamma(theta) - loggamma(y + 1)
            return ways + theta * log(theta / (mu + theta)) + (y and y * log(mu / (mu + theta)))
    return (y and y * log(mu)) - mu - loggamma(y + 1)


def exact_deviance(family, y, mu):
    if isinstance(family, Tweedie):
        y, mu, p = mpf(y), mpf(mu), mpf(family.power)
        return 2 * (y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p))
    return 2 * (log_density(family, y, y) - log_density(family, y, mu))


def deviances(family, y, mean):
    return family.unit_deviance(y, mean, family.residual(y, mean))


def test_the_gamma_peak_is_exact_on_both_sides_of_its_series():
    x = np.concatenate([np.logspace(-12, 30, 85), np.linspace(1, 60, 119)])
    expected = [float(v * log(v) - v - loggamma(v)) for v in map(mpf, x)]
    assert log_gamma_peak(x) == pytest.approx(expected, rel=0, abs=5e-14)
    derivatives = [(float(log(v) - mpmath.psi(0, v)), float(1 / v - mpmath.psi(1, v))) for v in map(mpf, x)]
    np.testing.assert_allclose((gamma_peak(x)[1:] / [x, x * x]).T, derivatives, rtol=1e-13)


@pytest.mark.parametrize("family", POSITIVE + COUNTS + TWEEDIES, ids=named)
def test_a_unit_deviance_is_as_exact_as_the_rounding_of_its_mean_allows(family):
    ratios = [1e-12, 1e-3, 0.5, 3, 1e9, *(1 + sign * 10.0**-digits for sign in (1, -1) for digits in range(1, 12))]
    for mu, ratio in product((3e-7, 1.7, 4e5, 7e13), ratios + [0] * (family not in POSITIVE)):
        (found,) = deviances(family, np.array([mu * ratio]), Mean(np.array([mu]), np.array([mu])))
        # Rounding μ changes the deviance by a share of about ε/|y/μ - 1|.
        allowed = max(500 * EPSILON / abs(ratio - 1), 1e-10)
        assert found == pytest.approx(float(exact_deviance(family, mu * ratio, mu)), rel=allowed, abs=0), (mu, ratio)


@pytest.mark.parametrize("family", COUNTS, ids=named)
@pytest.mark.parametrize("size", [3, 1e3, 1e8, 1e14])
def test_the_likelihood_of_counts(rng, family, size):
    mu = size * rng.uniform(1, 2, 20)
    y = rng.poisson(mu).astype(float)
    found = family.log_likelihood(Response(y), deviances(family, y, Mean(mu, mu)).sum(), None)
    assert found == pytest.approx(float(sum(log_density(family, *row) for row in zip(y, mu, strict=True))), rel=1e-9)


@pytest.mark.parametrize(("trials", "eta"), [(10, 0), (1e6, 1), (1e14, -1), (1e14, -30)])
def test_the_likelihood_of_many_trials(rng, trials, eta):
    family, etas = Binomial(LINKS["logit"]), eta + rng.uniform(size=20)
    wins = rng.binomial(int(trials), expit(etas))
    response = Response(wins / trials, trials=np.full(20, float(trials)))
    found = family.log_likelihood(
        response, trials * deviances(family, response.y, family.link.to_mean(etas)).sum(), None
    )
    rows = zip(wins.tolist(), map(mpf, etas), strict=True)
    expected = sum(log(mpmath.binomial(trials, k)) + k * e - trials * log(1 + mpmath.exp(e)) for k, e in rows)
    assert found == pytest.approx(float(expected), rel=1e-9)


@pytest.mark.parametrize("y", [0, 1])
def test_the_deviance_of_a_nearly_certain_outcome(y):
    family, etas = Binomial(LINKS["logit"]), np.linspace(-60, 60, 241)
    expected = [float(2 * mpmath.log1p(mpmath.exp(-eta if y else eta))) for eta in etas]
    found = deviances(family, np.full(len(etas), float(y)), family.link.to_mean(etas))
    assert found == pytest.approx(expected, rel=1e-13, abs=EPSILON**2)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("n_claims", [3, 1e3, 5e5, 2e6])
def test_the_tweedie_density_of_many_claims(power, n_claims):
    phi = 1 / (n_claims * (2 - power))
    with mpmath.workdps(30):
        m, alpha = 1 / (mpf(phi) * (2 - mpf(power))), (2 - mpf(power)) / (mpf(power) - 1)
        # The terms form a bell so smooth that a few in each standard deviation give their sum.
        stride = max(int(mpmath.sqrt(m / (1 + alpha)) / 4), 1)
        claims = [j for j in range(int(m) - 100 * stride, int(m) + 100 * stride, stride) if j > 0]
        logs = (
            j * log(m * (alpha * m) ** alpha) - m * (1 + alpha) - loggamma(j + 1) - loggamma(j * alpha) for j in claims
        )
        expected = float(log(stride * sum(map(mpmath.exp, logs))))
    assert Tweedie(LOG, power).log_likelihood(Response(np.ones(1)), 1e-300, phi) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("noise", [1e-5, 1e-7, 1e-10])
@pytest.mark.parametrize(
    ("fields", "power"),
    [({"family": "gamma"}, 2), ({"family": "inverse_gaussian"}, 3), ({"family": "tweedie", "power": 1.4}, 1.4)],
    ids=["gamma", "inverse_gaussian", "tweedie"],
)
def test_a_nearly_exact_fit_has_the_likelihood_of_its_normal_limit(api, rng, fields, power, noise):
    x = rng.uniform(size=100)
    data = {"x": x, "y": np.exp(1 + x) * (1 + noise * rng.normal(size=100))}
    model = api.fit(data, formula="y ~ x", **fields)
    mu = np.array(api.predict(model, data)["predictions"]["y"]["mean"])
    variances = mu**power * np.mean((data["y"] - mu) ** 2 / mu**power)
    expected = -np.sum(np.log(2 * np.pi * variances) + 1) / 2
    assert statistics(model)["log_likelihood"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("mean", "theta"), [(1e12, 2), (1e15, 50), (1e9, 1e9), (1e12, 1e11), (1e14, 1e13)])
def test_theta_is_found_among_huge_counts(api, rng, mean, theta):
    x = rng.uniform(size=200)
    data = {"x": x, "y": rng.poisson(mean * np.exp(x) * rng.gamma(theta, 1 / theta, 200))}
    model = api.fit(data, formula="y ~ x", family="negative_binomial")
    rows = list(zip(data["y"].tolist(), api.predict(model, data)["predictions"]["y"]["mean"], strict=True))
    below, at, above = (
        float(sum(log_density(NegativeBinomial(LOG, statistics(model)["theta"] * step), *row) for row in rows))
        for step in (0.999, 1, 1.001)
    )
    assert below < at > above
    assert statistics(model)["log_likelihood"] == pytest.approx(at, rel=1e-9)
