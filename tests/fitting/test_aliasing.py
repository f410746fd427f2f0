"""Functions that the rows cannot tell apart, and tables too small for their model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.reference import numbers, sample, scored, warning
from harness import codes, column, statistics


@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
@pytest.mark.parametrize(
    ("expression", "relation"),
    [
        ("2 * x - 3 * z", "c = 2·x - 3·z"),
        ("1.8 * x + 32", "c = 32·intercept + 1.8·x"),
        ("0 * x + 7", "c = 7·intercept"),
        ("0 * x", "c = 0"),
        ("1 - (g == 'b')", "c = 1·intercept - 1·g[b]"),
    ],
)
def test_relation_is_spelled_out_and_the_rest_is_the_smaller_fit(api, rng, family, expression, relation):
    data = sample(rng, family)
    basis = [{"type": "linear", "inputs": ["x", "z"]}, {"type": "categorical", "inputs": ["g"]}]
    extra = {"type": "expression", "expression": expression, "name": "c"}
    model, smaller = (api.fit(data, target="y", family=family, basis=specs) for specs in ([*basis, extra], basis))
    assert f"{relation}." in warning(model, "aliased_columns")["message"]
    assert column(model, "status")["c"] == "aliased"
    for field in ("estimate", "std_error", "p_value"):
        assert_allclose(numbers(model, field), [*numbers(smaller, field), np.nan], rtol=1e-6)
    assert statistics(model)["df_residual"] == 195


def test_a_row_that_breaks_the_relation_is_not_estimable(api, rng):
    data = sample(rng)
    model = api.fit(data | {"total": data["x"] + data["z"]}, formula="y ~ x + z + total")
    reply = api.predict(model, {"x": [0.1, 0.1], "z": [2.2, 2.2], "total": [2.3, 2.31]})
    assert np.isnan(scored(reply)).tolist() == [False, True]
    assert warning(reply, "not_estimable")["rows"] == [1]


def test_a_difference_of_timestamps_is_aliased_despite_its_rounding(api, rng):
    start, length = 1.7e9 + rng.uniform(0, 1e3, 100), rng.uniform(1, 60, 100)
    data = {"start": start, "length": length, "end": start + length, "y": rng.normal(size=100)}
    model = api.fit(data, target="y")
    assert warning(model, "aliased_columns")["columns"] == ["end"]
    assert not codes(api.predict(model, data))


def test_powers_past_the_distinct_values_are_aliased(api, rng):
    data = sample(rng)
    model = api.fit(data, formula="y ~ poly(k, 5)")
    assert warning(model, "aliased_columns")["columns"] == ["k^3", "k^4", "k^5"]
    assert_allclose(numbers(model)[:3], np.polyfit(data["k"], data["y"], 2)[::-1], rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie"])
def test_one_row_fits(api, family):
    model = api.fit({"x": [2], "y": [3]}, target="y", family=family)
    assert column(model, "status") == {"intercept": "ok", "x": "aliased"}
    assert_allclose(scored(api.predict(model, {"x": [2, 5]})), [3, np.nan])


def test_more_columns_than_rows_interpolate(api, rng):
    data = {name: rng.normal(size=4) for name in "abcdefy"}
    model = api.fit(data, target="y")
    assert (statistics(model)["rank"], statistics(model)["dispersion"]) == (4, None)
    assert np.isnan(numbers(model, "std_error")).all()
    assert_allclose(scored(api.predict(model, data)), data["y"])


def test_a_constant_target_fits(api, rng):
    model = api.fit({"x": rng.normal(size=9), "y": [0.1] * 9}, target="y")
    assert column(model) == {"intercept": 0.1, "x": 0}
    assert (statistics(model)["deviance"], statistics(model)["r_squared"]) == (0, None)


def test_a_factor_of_one_level_adds_nothing(api):
    assert list(column(api.fit({"g": ["a"] * 3, "x": [1, 2, 4], "y": [1, 3, 2]}, formula="y ~ g * x"))) == [
        "intercept",
        "x",
    ]


@pytest.mark.parametrize("data", [[], {"y": []}, {"y": [None, None]}])
def test_no_usable_rows_is_refused(api, data):
    assert api.refusal("/fit", data, target="y")["code"] == "invalid_data"
