"""Calls in a formula give the same model as the basis specs that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.reference import numbers, sample, scored, warning
from harness import column, statistics


@pytest.mark.parametrize(
    ("call", "kind", "variable", "fields"),
    [
        ("poly(x, 3)", "polynomial", "x", {"degree": 3}),
        ("poly(log(z), degree = 2, raw = TRUE)", "polynomial", "log(z)", {"degree": 2}),
        ("bs(x)", "bspline", "x", {"df": 3}),
        ("bs(x, knots = c(-0.5, 1/4), degree = 2)", "bspline", "x", {"knots": [-0.5, 0.25], "degree": 2}),
        ("ns(x, 4)", "natural_spline", "x", {"df": 4}),
        ("factor(k)", "categorical", "k", {}),
        ("C(k)", "categorical", "k", {}),
        ("relevel(factor(k), ref = '2')", "categorical", "k", {"reference": 2}),
        ("cut(k, c(0, 1, 3))", "bins", "k", {"breaks": [1], "closed": "right"}),
        ("cut(k, c(-Inf, 2, Inf), right = FALSE)", "bins", "k", {"breaks": [2]}),
        ("gaussian(x, count=5)", "gaussian", "x", {"count": 5}),
        ("fourier(z, period = 2 * pi)", "fourier", "z", {"period": 2 * np.pi}),
        ("I(x^2)", "linear", "x * x", {}),
        ("I(x > 0)", "categorical", "x > 0", {}),
    ],
)
def test_call_equals_its_spec(api, rng, call, kind, variable, fields):
    data = sample(rng)
    model = api.fit(data, formula=f"y ~ {call}")
    expected = api.fit(data, target="y", basis=[{"type": kind, "inputs": [variable], **fields}])
    assert_allclose(numbers(model), numbers(expected), rtol=1e-12)
    assert_allclose(scored(api.predict(model, data)), scored(api.predict(expected, data)), rtol=1e-12)


def test_cut_drops_values_beyond_its_outer_breaks(api):
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [9, 1, 2, 3, 5, 9]}
    model = api.fit(data, formula="y ~ cut(x, c(0, 2, 4))")
    assert warning(model, "rows_dropped")["rows"] == [0, 5]
    assert_allclose(numbers(model), [1.5, 2.5])
    assert statistics(api.fit(data, formula="y ~ cut(x, c(0, 2, 4), include.lowest = TRUE)"))["n_rows"] == 5


def test_transformed_target_is_keyed_and_predicted_as_written(api):
    model = api.fit({"unit price": [0, 1, 2], "y": np.exp([1, 3, 5])}, formula="log(y) ~ `unit price`")
    assert list(column(model)) == ["intercept", "unit price"]
    assert_allclose(api.predict(model, {"unit price": [1.5]})["predictions"]["log(y)"]["mean"], [4])


@pytest.mark.parametrize(
    ("call", "same"), [("expression(x * z)", "I(x * z)"), ("interaction(x, ns(z, 2))", "x:ns(z, 2)")]
)
def test_composite_bases_are_called_by_their_type(api, rng, call, same):
    data = sample(rng)
    assert_allclose(numbers(api.fit(data, formula=f"y ~ {call}")), numbers(api.fit(data, formula=f"y ~ {same}")))
