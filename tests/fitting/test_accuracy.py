"""Badly scaled and ill-conditioned problems, to ten digits against exact arithmetic."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.reference import exact_least_squares, numbers, sample, scored
from harness import codes, column


def assert_ten_digits(model, rows, y):
    estimates, errors = exact_least_squares(rows, y)
    assert not codes(model)
    assert_allclose(numbers(model), estimates, rtol=1e-10)
    assert_allclose(numbers(model, "std_error"), errors, rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("low", "high", "degree"), [(-9, -3, 10), (0, 1, 12), (1990, 2024, 5), (1.7e9, 1.7e9 + 1e5, 3), (1e5, 3e6, 2)]
)
def test_polynomial(api, rng, low, high, degree, intercept):
    x = rng.uniform(low, high, 60)
    y = np.sin(5 * (x - low) / (high - low)) + 0.01 * rng.normal(size=60)
    model = api.fit({"x": x, "y": y}, formula=f"y ~ poly(x, {degree}, raw = TRUE)", intercept=intercept)
    assert_ten_digits(model, lambda: [[mpmath.mpf(v) ** p for p in range(not intercept, degree + 1)] for v in x], y)


@pytest.mark.parametrize(("low", "high", "degree"), [(-9, -3, 10), (1990, 2024, 5), (1.7e9, 1.7e9 + 1e5, 3)])
def test_polynomial_centred_for_want_of_an_intercept(api, rng, low, high, degree):
    x = rng.uniform(low, high, 60)
    y = np.sin(5 * (x - low) / (high - low)) + 0.01 * rng.normal(size=60)

    def rows():
        powers = np.array([[mpmath.mpf(v) ** p for p in range(1, degree + 1)] for v in x])
        return (powers - powers.sum(axis=0) / len(x)).tolist()

    assert_ten_digits(api.fit({"x": x, "y": y}, formula=f"y ~ 0 + poly(x, {degree})"), rows, y)


def test_exact_polynomial_recovers_its_small_weights(api):
    x = np.arange(30.0)
    model = api.fit({"x": x, "y": np.polyval([2, 1, 3, 1, 5, 1, 7], x)}, formula="y ~ poly(x, 6)")
    assert_allclose(numbers(model), [7, 1, 5, 1, 3, 1, 2], rtol=1e-10)


def test_timestamps_with_a_slope_for_each_level(api, rng):
    t, is_b = 1.7e12 + rng.integers(0, 60_000, 50), rng.integers(0, 2, 50)
    y = (t - 1.7e12) / 1e4 * (1 + is_b) + rng.normal(size=50)
    model = api.fit({"t": t, "g": np.array(["a", "b"])[is_b], "y": y}, formula="y ~ t * g")
    assert_ten_digits(model, lambda: [[1, v, b, v * b] for v, b in zip(t.tolist(), is_b.tolist(), strict=True)], y)


def test_target_far_from_zero(api, rng):
    x = rng.normal(size=40)
    y = 1e12 + x + rng.normal(size=40)
    assert_ten_digits(api.fit({"x": x, "y": y}, target="y"), lambda: [[1, v] for v in x], y)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_timestamps_fit_like_any_other_number(api, rng, family):
    data = sample(rng, family)
    data["x"] = np.round(data["x"] * 1000)
    shifted = data | {"x": data["x"] + 1.7e9}
    model, other = (api.fit(rows, formula="y ~ poly(x, 2) + g", family=family) for rows in (data, shifted))
    assert_allclose(column(other, "statistic")["x^2"], column(model, "statistic")["x^2"], rtol=1e-8)
    replies = [api.predict(m, rows, include="std_error") for m, rows in ((model, data), (other, shifted))]
    for field in ("mean", "std_error"):
        assert_allclose(*(scored(reply, field) for reply in replies), rtol=1e-9)


@pytest.mark.parametrize("size", [1e6, 1e12])
def test_huge_counts_keep_their_deviance(api, rng, size):
    y = rng.poisson(size, 30)
    figures = api.fit({"y": y}, target="y", family="poisson")["fits"]["y"]["statistics"]
    with mpmath.workdps(50):
        counts = [mpmath.mpf(int(count)) for count in y]
        mu = mpmath.fsum(counts) / 30
        deviance = 2 * mpmath.fsum(v * mpmath.log(v / mu) for v in counts)
        likelihood = mpmath.fsum(v * mpmath.log(mu) - mu - mpmath.loggamma(v + 1) for v in counts)
    assert_allclose([figures["deviance"], figures["log_likelihood"]], [float(deviance), float(likelihood)], rtol=1e-9)
