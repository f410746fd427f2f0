"""Links that can leave the family's range: starting values, and optima on the edge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from fitting.reference import assert_agrees, numbers, reference_fit, scored, warning, with_intercept
from harness import codes, statistics


def test_gaussian_log_link_starts_despite_targets_below_zero(api, rng):
    x = rng.uniform(-3, 1, 100)
    y = np.exp(x) + 0.3 * rng.normal(size=100)
    model = api.fit({"x": x, "y": y}, target="y", link="log")
    assert_agrees(model, reference_fit(y, with_intercept(x), "gaussian", "log", start=[0, 1]))


def test_a_start_is_found_without_an_intercept(api, rng):
    x, z = rng.uniform(1, 2, 80), rng.uniform(-1, 1, 80)
    y = rng.gamma(4, 1 / (4 * (x + 0.95 * z)))
    model = api.fit({"x": x, "z": z, "y": y}, target="y", family="gamma", link="inverse", intercept=False)
    assert_agrees(model, reference_fit(y, np.column_stack([x, z]), "gamma", "inverse", start=[1, 0.95]))


def test_no_valid_mean_is_refused_and_not_stored(api):
    before = api.get("/models?limit=1").json()["items"]
    data = {"x": [-1, 1, 2], "y": [1, 2, 3]}
    assert api.refusal("/fit", data, formula="y ~ x - 1", family="poisson", link="identity")["code"] == "not_converged"
    assert api.get("/models?limit=1").json()["items"] == before


def test_poisson_identity_optimum_on_the_edge(api):
    x, y = np.arange(8.0), np.array([0, 0, 0, 1, 3, 6, 9, 14])
    model = api.fit({"x": x, "y": y}, target="y", family="poisson", link="identity")
    assert "boundary" in codes(model)
    assert_allclose(numbers(model), [0, y.sum() / x.sum()], atol=1e-7)
    reply = api.predict(model, {"x": [0, -1]})
    assert_allclose(scored(reply), [0, np.nan], atol=1e-7)
    assert warning(reply, "out_of_range")["rows"] == [1]


@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "log"), ("binomial", "identity"), ("poisson", "identity"), ("poisson", "sqrt")]
)
def test_no_valid_weights_do_better(api, rng, family, link):
    to_mean = {"log": np.exp, "identity": np.positive, "sqrt": np.square}[link]
    low, high = (-np.inf, 0) if link == "log" else (0, 1 if family == "binomial" else np.inf)
    for _ in range(8):
        x, z = rng.uniform(size=(2, 40))
        y = rng.binomial(1, special.expit(5 * x + z - 3)) if family == "binomial" else rng.poisson(np.exp(5 * x - 3))
        matrix = with_intercept(x, z)

        def deviance(weights, matrix=matrix, y=y):
            mu = to_mean((matrix @ weights).clip(low + 1e-12, high - 1e-12))
            return 2 * (special.kl_div(y, mu).sum() + (special.kl_div(1 - y, 1 - mu).sum() if high <= 1 else 0))

        model = api.fit({"x": x, "z": z, "y": y}, target="y", family=family, link=link)
        start, valid = [-1 if link == "log" else 0.5, 0, 0], optimize.LinearConstraint(matrix, low, high)
        best = optimize.minimize(deviance, start, method="SLSQP", constraints=valid, tol=1e-12)
        assert (valid.residual(numbers(model)) > np.float64(-1e-12)).all()
        assert_allclose(statistics(model)["deviance"], deviance(numbers(model)), rtol=1e-8)
        assert statistics(model)["deviance"] <= best.fun + 1e-6


@pytest.mark.parametrize(
    ("family", "link", "x", "g", "y"),
    [
        ("gaussian", "sqrt", [3.2, -0.2, -0.2, 1.3, 0.4, 1.7], "babbba", [0.01, 1.59, 5.64, 0.93, 2.68, 0.11]),
    ],
)
def test_an_edge_is_reached_with_a_warning(api, family, link, x, g, y):
    assert "boundary" in codes(api.fit({"x": x, "g": list(g), "y": y}, target="y", family=family, link=link))
