"""`centered` polynomials span what R's poly() does, which matters where the model lacks their margin."""

import numpy as np
import pytest

from harness import column, statistics

FACTOR = {"type": "categorical", "inputs": ["g"]}


def poly(*inputs, degree=2, centered=True):
    return {"type": "polynomial", "inputs": list(inputs), "degree": degree, "centered": centered}


def times(*parts):
    return {"type": "interaction", "of": list(parts)}


def powers(x, degree=2):
    raw = x[:, None] ** np.arange(1, degree + 1)
    return raw - raw.mean(axis=0)


def means(api, model, data):
    return api.predict(model, data)["predictions"]["y"]["mean"]


@pytest.fixture
def data(rng):
    x, z = rng.uniform(1, 5, (2, 60))
    return {"x": x, "z": z, "g": rng.choice(list("abc"), 60), "y": rng.normal(x**2 + z)}


def assert_is_least_squares(api, model, data, design):
    weights = np.linalg.lstsq(design, data["y"])[0]
    assert list(column(model).values()) == pytest.approx(weights, rel=1e-9)
    found = api.predict(model, data, include="basis")["predictions"]["y"]
    assert found["mean"] == pytest.approx(design @ weights, rel=1e-9)
    assert np.column_stack(list(found["basis"].values())) == pytest.approx(design)


def test_without_an_intercept(api, data):
    model = api.fit(data, target="y", basis=[poly("x")], intercept=False)
    assert_is_least_squares(api, model, data, powers(data["x"]))
    assert list(column(model)) == ["x", "x^2"]
    assert model["terms"][0]["learned"] == {"means": pytest.approx([data["x"].mean(), (data["x"] ** 2).mean()])}


def test_crossed_with_a_factor_that_has_no_term(api, data):
    model = api.fit(data, target="y", basis=[times(poly("x"), FACTOR)])
    by_level = [powers(data["x"]) * (data["g"] == level)[:, None] for level in "abc"]
    assert_is_least_squares(api, model, data, np.column_stack([np.ones(60), *by_level]))


def test_one_term_with_its_margin_and_one_without(api, data):
    model = api.fit(data, target="y", basis=[poly("x"), times(poly("x"), {"type": "linear", "inputs": ["z"]})])
    x = powers(data["x"])
    assert_is_least_squares(api, model, data, np.column_stack([np.ones(60), x, x * data["z"][:, None]]))


def test_several_inputs_multiply_their_centred_powers(api, data):
    model = api.fit(data, target="y", basis=[poly("x", "z")], intercept=False)
    (x, xx), (z, zz) = powers(data["x"]).T, powers(data["z"]).T
    assert_is_least_squares(api, model, data, np.column_stack([x, z, xx, x * z, zz]))


def test_with_its_margins_nothing_changes(api, data):
    def stored(centered):
        part = poly("x", centered=centered)
        model = api.fit(data, target="y", basis=[part, FACTOR, times(part, FACTOR)])
        export = api.get(f"/models/{model['model_id']}/export").json()["model"]
        return model["terms"], model["fits"], export["terms"], export["fits"]

    assert stored(True) == stored(False)


def test_frequency_counts_and_an_offset_does_not(api, data, rng):
    fields, counts = {"target": "y", "basis": [poly("x", degree=4)], "intercept": False}, rng.integers(1, 4, 60)
    repeated = api.fit({name: np.repeat(values, counts) for name, values in data.items()}, **fields)
    moved = {**data, "x": data["x"] + 1e6, "k": counts}
    counted = api.fit(moved, frequency="k", **fields)
    assert means(api, counted, moved) == pytest.approx(means(api, repeated, data), abs=1e-7)


def test_powers_beyond_the_distinct_values_are_aliased(api, data):
    rows = {**data, "x": 1e6 + np.arange(60) % 3 / 7}
    assert statistics(api.fit(rows, target="y", basis=[poly("x", degree=4)], intercept=False))["rank"] == 2


def test_a_ridge_penalises_the_centred_powers(api, data):
    model = api.fit(data, target="y", basis=[poly("x")], intercept=False, penalty={"type": "ridge", "strength": 0.1})
    x = powers(data["x"])
    expected = np.linalg.solve(x.T @ x + 60 * 0.1 * np.diag(x.var(axis=0)), x.T @ data["y"])
    assert list(column(model).values()) == pytest.approx(expected)


def test_means_that_overflow_are_refused(api, data):
    rows = {**data, "x": 1e200 * data["x"]}
    assert api.refusal("/fit", rows, target="y", basis=[poly("x")], intercept=False)["code"] == "invalid_data"
