"""The negative binomial's θ and Tweedie's power and likelihood."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fitting.reference import assert_agrees, draw, numbers, reference_fit, sample, scored, with_intercept
from harness import codes, statistics


@pytest.mark.parametrize("link", ["log", "sqrt"])
@pytest.mark.parametrize("true_theta", [0.3, 8])
def test_theta_solves_its_likelihood_equation(api, rng, true_theta, link):
    x, k = rng.uniform(size=600), rng.uniform(0.5, 2, 600)
    y = rng.poisson(rng.gamma(true_theta, np.exp(1.5 + x) / true_theta))
    model = api.fit({"x": x, "k": k, "y": y}, target="y", family="negative_binomial", link=link, weights="k")
    theta = statistics(model)["theta"]
    reference = reference_fit(y, with_intercept(x), "negative_binomial", link, theta=theta, var_weights=k)
    mu = reference.mu

    def slope(t):
        return k @ (special.digamma(y + t) - special.digamma(t) - np.log1p(mu / t) + (mu - y) / (mu + t))

    assert_agrees(model, reference)
    assert_allclose(theta, optimize.brentq(slope, 0.01, 1000), rtol=1e-5)
    assert_allclose(statistics(model)["aic"], 6 - 2 * k @ stats.nbinom.logpmf(y, theta, theta / (theta + mu)))


def test_infinite_theta_gives_the_poisson_fit(api, rng):
    data = {"x": rng.uniform(size=100), "y": rng.binomial(6, 0.6, 100)}
    model, poisson = (api.fit(data, target="y", family=family) for family in ("negative_binomial", "poisson"))
    assert statistics(model)["theta"] is None
    assert codes(model) == {"boundary"}
    assert_allclose(numbers(model), numbers(poisson), rtol=1e-9)
    assert_allclose(*(scored(api.predict(m, data, include="variance"), "variance") for m in (model, poisson)))


def tweedie_log_density(y, mu, phi, power):
    """A Poisson number of gamma claims, summed over that number."""
    y, mu, phi, power = map(mpmath.mpf, map(float, (y, mu, phi, power)))
    rate, shape = mu ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
    if y == 0:
        return float(-rate)
    scale, likeliest = phi * (power - 1) * mu ** (power - 1), int(y ** (2 - power) / (phi * (2 - power)))
    reach = 30 + int(12 * likeliest**0.5)
    terms = (
        rate**j / mpmath.factorial(j) * (y / scale) ** (j * shape) / mpmath.gamma(j * shape)
        for j in range(max(1, likeliest - reach), likeliest + reach)
    )
    return float(mpmath.log(mpmath.fsum(terms) / y) - rate - y / scale)


@pytest.mark.parametrize("phi", [0.01, 1, 20])
@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("copies", [1, 1000], ids=["row by row", "pooled"])
def test_tweedie_likelihood_is_its_series(api, copies, power, phi):
    y, k = np.array([0, 0.31, 0.9, 1.7, 2.4, 5.3]), np.array([1, 2, 0.5, 1, 3, 1])
    data = {"y": np.tile(y, copies), "k": np.tile(k, copies)}
    model = api.fit(data, target="y", family="tweedie", power=power, dispersion=phi, weights="k")
    expected = sum(tweedie_log_density(v, k @ y / k.sum(), phi / w, power) for v, w in zip(y, k, strict=True))
    assert_allclose(statistics(model)["log_likelihood"], copies * expected, rtol=1e-8)


def tweedie_likelihood(y, mu, phi, power):
    rate, j = mu ** (2 - power) / (phi * (2 - power)), np.arange(1, 60)[:, None]
    scale, some = phi * (power - 1) * mu ** (power - 1), y > 0
    amounts = stats.gamma.logpdf(y[some], j * (2 - power) / (power - 1), scale=scale[some])
    return special.logsumexp(stats.poisson.logpmf(j, rate[some]) + amounts, axis=0).sum() - rate[~some].sum()


@pytest.mark.parametrize("n_rows", [300, 6000])
def test_tweedie_power_is_the_most_likely(api, rng, n_rows):
    data = sample(rng, "tweedie", n_rows)
    model = api.fit(data, formula="y ~ x", family="tweedie")
    figures = statistics(model)
    reference = reference_fit(data["y"], with_intercept(data["x"]), "tweedie", power=figures["power"])
    best = optimize.minimize(
        lambda at: -tweedie_likelihood(data["y"], reference.mu, *at) / n_rows,
        [1, 1.4],
        method="SLSQP",
        jac="3-point",
        bounds=[(0.5, 2), (1.2, 1.6)],
        tol=1e-13,
    )
    assert_agrees(model, reference)
    assert_allclose(figures["power"], best.x[1], rtol=1e-5)
    assert_allclose(figures["aic"], 8 + 2 * n_rows * best.fun, rtol=1e-8)


def test_tweedie_power_is_the_most_likely_at_a_known_dispersion(api, rng):
    y = draw(rng, "tweedie", np.full(300, 2.0))
    figures = statistics(api.fit({"y": y}, target="y", family="tweedie", dispersion=1.5))
    best = optimize.minimize_scalar(lambda p: -tweedie_likelihood(y, np.full(300, y.mean()), 1.5, p), bounds=(1.1, 1.9))
    assert_allclose(figures["power"], best.x, rtol=1e-4)
