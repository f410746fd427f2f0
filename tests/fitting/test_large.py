"""Enough rows for a sampled start, threads and reused Hessians, against a dense reference."""

import io
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from fitting.reference import LINKS, SHAPES, draw, indicators, numbers, reference_fit, scored, take, with_intercept
from harness import codes, column, statistics

N_ROWS = 100_003


def as_parquet(data):
    file = io.BytesIO()
    pq.write_table(pa.table(data), file)
    return file.getvalue()


def assert_at_the_optimum(model, y, matrix, family, link=None, kept=slice(None), **roles):
    """A large fit may take its standard errors one short step before the optimum, so they have five digits."""
    estimates = numbers(model)[kept]
    reference = reference_fit(y, matrix, family, link, start=estimates, **roles)
    assert_allclose((estimates - reference.params) / reference.bse, 0, atol=1e-4)
    assert_allclose(numbers(model, "std_error")[kept], reference.bse, rtol=1e-5)
    assert_allclose(statistics(model)["deviance"], reference.deviance, rtol=1e-10)


@pytest.fixture
def data(rng):
    """Sorted by level, with a last level of 12 rows that a sample is likely to miss."""
    g = np.sort(np.append(rng.choice(4, N_ROWS - 12, p=[0.7, 0.2, 0.09, 0.01]), [4] * 12))
    return {"x": rng.uniform(size=N_ROWS), "g": g, "k": rng.uniform(0.5, 2, N_ROWS)}


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", "identity"),
        ("binomial", "logit"),
        ("binomial", "cauchit"),
        ("binomial", "log"),
        ("poisson", "log"),
        ("poisson", "identity"),
        ("negative_binomial", "log"),
        ("gamma", "inverse"),
        ("inverse_gaussian", "log"),
        ("tweedie", "log"),
    ],
)
def test_sorted_rows_with_a_rare_level(api, rng, data, family, link):
    low, high = LINKS[link](np.array([0.2, 0.6] if family == "binomial" else [2.0, 6.0]))
    data["y"] = draw(rng, family, LINKS[link].inverse(low + (high - low) * (data["x"] / 2 + data["g"] / 8)))
    fields = {"family": family, "link": link, "weights": "k", **SHAPES.get(family, {})}
    model = api.fit(as_parquet(data), formula="y ~ x + factor(g)", **fields)
    matrix = with_intercept(data["x"], indicators(data["g"])[:, 1:])
    assert_at_the_optimum(model, data["y"], matrix, family, link, var_weights=data["k"])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_nested_factors_are_aliased(api, rng, data, family):
    data |= {"town": data["g"] * 8 + rng.integers(0, 8, N_ROWS) * (data["g"] < 4), "y": rng.poisson(3, N_ROWS)}
    model = api.fit(as_parquet(data), formula="y ~ factor(g) + factor(town) + x", family=family)
    aliased = [name for name, status in column(model, "status").items() if status == "aliased"]
    assert aliased == ["town[15]", "town[23]", "town[31]", "town[32]"]
    kept = ~np.isnan(numbers(model))
    matrix = with_intercept(indicators(data["g"])[:, 1:], indicators(data["town"])[:, 1:], data["x"])[:, kept]
    mu = matrix @ numbers(model)[kept] if family == "gaussian" else np.exp(matrix @ numbers(model)[kept])
    covariance = np.linalg.inv(matrix.T * (1 if family == "gaussian" else mu) @ matrix)
    errors = np.sqrt(covariance.diagonal() * statistics(model)["dispersion"])
    assert_allclose(covariance @ (matrix.T @ (data["y"] - mu)) / errors, 0, atol=1e-4)
    assert_allclose(numbers(model, "std_error")[kept], errors, rtol=1e-5)


@pytest.mark.parametrize("level", [2, 4], ids=["common", "rare"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_of_zeros_is_separated(api, rng, data, family, level):
    data["y"] = draw(rng, family, 0.3 + 0.3 * data["x"]) * (data["g"] != level)
    model = api.fit(as_parquet(data), formula="y ~ x + factor(g)", family=family)
    assert [name for name, status in column(model, "status").items() if status != "ok"] == [f"g[{level}]"]
    rest = take(data, data["g"] != level)
    matrix = with_intercept(rest["x"], indicators(rest["g"])[:, 1:])
    assert_at_the_optimum(model, rest["y"], matrix, family, kept=~np.isnan(numbers(model)))
    assert scored(api.predict(model, {"x": [0.5], "g": [level]})) == 0


def test_complete_separation_is_refused(api, data):
    started = time.monotonic()
    problem = api.refusal("/fit", as_parquet(data), formula="x > 0.4 ~ x + k", family="binomial")
    assert problem["code"] == "separation"
    assert time.monotonic() - started < 5


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_nearly_equal_columns_keep_their_weights(api, rng, data, family, gap):
    data |= {"twin": data["x"] + gap * data["k"], "y": rng.poisson(np.exp(data["x"] + 0.2 * data["k"]))}
    model = api.fit(as_parquet(data), formula="y ~ x + twin", family=family)
    reference = reference_fit(data["y"], with_intercept(data["x"], (data["twin"] - data["x"]) / gap), family)
    assert not codes(model)
    assert_allclose(column(model)["twin"] * gap, reference.params[2], rtol=1e-6)
    assert_allclose(column(model, "std_error")["twin"] * gap, reference.bse[2], rtol=1e-5)
