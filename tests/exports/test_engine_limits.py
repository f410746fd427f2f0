"""Exports where an engine has limits of its own: extreme values, long names, 32-bit floats and missing operators."""

import sqlite3
from contextlib import closing
from itertools import product

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pytest

from exports.test_scoring import TRAINING
from glmserve.core.errors import RefusalError
from glmserve.core.graph import Node, Value, apply, number, where
from glmserve.exports.onnx_file import as_onnx
from glmserve.exports.sql import as_sql
from glmserve.exports.sql_names import distinct_names

DIALECTS = ["sqlite", "duckdb", "postgresql"]
X, Z = (Node("column", data=(name, "number")) for name in "xz")


@pytest.fixture
def run(request):
    """Gives the names and the values that a query adds to a table of x and z, as a table made from it holds them."""

    def results(dialect, query, rows, kind="FLOAT8"):
        if dialect == "postgresql":
            database = psycopg.connect(request.getfixturevalue("postgres").url + "postgres", options="-c jit=off")
        else:
            database = sqlite3.connect(":memory:") if dialect == "sqlite" else duckdb.connect()
        with closing(database):
            mark, cursor = "%s" if dialect == "postgresql" else "?", database.cursor()
            cursor.execute(f"CREATE TEMPORARY TABLE data (x {kind}, z {kind})")
            cursor.executemany(f"INSERT INTO data VALUES ({mark}, {mark})", np.asarray(rows).tolist())
            cursor.execute(f"CREATE TEMPORARY TABLE scores AS {query}")
            values = np.array(cursor.execute("SELECT * FROM scores").fetchall(), float)
            return [column[0] for column in cursor.description[2:]], values[:, 2:]

    return results


def exported(api, model, dialect="postgresql"):
    query = {"format": "sql", "dialect": dialect}
    return api.get(f"/models/{model['model_id']}/export", params=query).raise_for_status().text


BUMPS = [{"type": "gaussian", "inputs": [name], "count": 3} for name in "xz"]
FAR_MODELS = [
    {"formula": "y ~ I(0.5^(x/2))"},
    {"formula": "y ~ I(1 / (1 + 2^x)) + I(1 / (1 + 3^z))"},
    {"formula": "y ~ I(0.9^x):I(0.8^z)", "family": "gamma"},
    {"formula": "y ~ I(exp(-x^2) * exp(-z^2) / 1000) + I(exp(-abs(z))^3)"},
    {"formula": "y ~ I(1 / (1 + (x/6)^200))"},
    {"formula": "y ~ x + z", "link": "probit"},
    {"formula": "y ~ x + z", "link": "cloglog"},
    {"formula": "h ~ x + z", "family": "multinomial"},
    {"target": "y", "basis": [{"type": "interaction", "of": BUMPS}]},
    {"target": "y", "basis": [{"type": "mexican_hat", "inputs": ["x"], "count": 4}]},
    {"target": "y", "basis": [{"type": "interaction", "of": [own | {"type": "sigmoid"} for own in BUMPS]}]},
]


@pytest.mark.parametrize("fields", FAR_MODELS, ids=range(len(FAR_MODELS)))
def test_postgresql_scores_far_rows_as_predict_does(api, run, fields):
    rows = np.array(list(product([1, 40, 1030, 2140, 2200, 1e4, 1e7], [0.5, 27, 700, 3400, 1e6])), float)
    model = api.fit(TRAINING.to_parquet(), **fields)
    (result,) = api.predict(model, {"x": rows[:, 0], "z": rows[:, 1]})["predictions"].values()
    expected = np.array(list(result.get("probabilities", {"": result.get("mean")}).values()), float).T
    np.testing.assert_allclose(run("postgresql", exported(api, model), rows)[1], expected, rtol=1e-9, atol=1e-300)


def test_postgresql_arithmetic_on_extremes_is_that_of_numpy(run):
    rows = np.array(list(product([-2001, -1070, -1000, -540, -1, 0, 3, 540, 1001, 1018, 2000, 2001], repeat=2)), float)

    def results(x, z, power, exp, sin, is_positive):
        a, b = power(-2, x), power(2, z)
        combined = [a * b, a / (b + 1e-310), a + b, b - a * 3, a * a - b * b, b * 40 + b * 40, power(b, x), power(a, 3)]
        scaled = [a * 1e-30, -0.3 * a, a / 7e9, a / 1e-9, 1e-200 * a * 1e-200, -a, exp(z), exp(a), exp(x) * z]
        return [a, *combined, *scaled, sin(a) * 0, is_positive(a * a - b * b), is_positive(a * z)]

    def defined_power(x, y):  # PostgreSQL refuses 0 to a negative power, which is not a matter of range
        return apply("power", x if isinstance(x, int) else where(abs(x) > 0, x), y)

    nodes = results(
        X, Z, defined_power, lambda x: apply("exp", x), lambda x: apply("sin", x), lambda x: where(x > 0, 1, 0)
    )
    with np.errstate(all="ignore"):
        expected = results(
            *rows.T, lambda x, y: np.where(x == 0, np.nan, x**y), np.exp, np.sin, lambda x: 1.0 * (x > 0)
        )
    query = as_sql({f"r{i}": node for i, node in enumerate(nodes)}, "data", "postgresql", lower_case=False)
    for place, found in enumerate(run("postgresql", query, rows)[1].T):
        np.testing.assert_allclose(found, expected[place], rtol=1e-12, atol=1e-321, err_msg=f"result {place}")


def test_postgresql_takes_the_remainder_of_extremes(run):
    rows = np.array([(-1070, 10), (-2000, -3), (3, 2000), (2000, 3), (5, 2), (-2000, -1000)], float)
    node = apply("remainder", apply("power", 2, X) * 3, apply("power", 2, Z) * 5)
    with np.errstate(all="ignore"):
        expected = np.fmod(2 ** rows[:, :1] * 3, 2 ** rows[:, 1:] * 5)
    query = as_sql({"r": node}, "data", "postgresql", lower_case=False)
    np.testing.assert_array_equal(run("postgresql", query, rows)[1], expected)


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ poly(x, 12) + ns(z, 4) * h + I(z^2)", "link": "logit"},
        {"formula": "k ~ s(x) + log(u)", "family": "poisson"},
        {"target": "y", "basis": BUMPS},
    ],
)
def test_ordinary_arithmetic_is_not_guarded(api, fields):
    query = exported(api, api.fit(TRAINING.to_parquet(), **fields))
    assert "Infinity" not in query and "-744" not in query


@pytest.mark.parametrize(
    ("dialect", "names", "expected"),
    [
        ("postgresql", ["a" * 63 + "x", "b" * 70, "a" * 63 + "y"], ["a" * 61 + "#1", "b" * 63, "a" * 61 + "#3"]),
        ("postgresql", ["é" * 31 + "à", "é" * 31 + "ÿ", "é" * 31], ["é" * 30 + f"#{place}" for place in (1, 2, 3)]),
        ("postgresql", ["a" * 64, "a" * 65, "a" * 61 + "#1"], ["a" * 60 + "##1", "a" * 61 + "#2", "a" * 61 + "#1"]),
        ("postgresql", ["a", "A"], ["a", "A"]),
        *((dialect, ["a", "b", "A", "é", "É"], ["a#1", "b", "A#3", "é", "É"]) for dialect in DIALECTS[:2]),
        *((dialect, ["a" * 70, "a" * 71], ["a" * 70, "a" * 71]) for dialect in DIALECTS[:2]),
    ],
)
def test_results_keep_apart(run, dialect, names, expected):
    query = as_sql({name: X + number(place) for place, name in enumerate(names)}, "data", dialect, lower_case=False)
    found, values = run(dialect, query, [(0.0, 0.0)])
    assert (found, values.tolist()) == (expected, [list(range(len(names)))])


def test_a_long_name_that_collides_with_none_is_left_to_postgresql():
    assert distinct_names(["a" * 70, "b" * 70], "postgresql") == ["a" * 70, "b" * 70]


def test_inputs_that_postgresql_would_confuse_are_refused():
    first, second = (Node("column", data=("a" * 63 + end, "number")) for end in "xy")
    with pytest.raises(RefusalError, match="63 bytes"):
        as_sql({"r": first + second}, "data", "postgresql", lower_case=False)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_single_is_read_as_the_decimal_that_was_written(run, rng, dialect):
    written = [
        0.1,
        16.3,
        np.nan,
        *(float(f"{x:.5e}") for x in rng.normal(size=200) * 10.0 ** rng.integers(-20, 6, 200)),
    ]
    query = as_sql({"r": Node("column", data=("x", "single"))}, "data", dialect, lower_case=False)
    np.testing.assert_array_equal(run(dialect, query, [(x, 0) for x in written], "REAL")[1][:, 0], written)


def test_an_onnx_cosine_needs_no_cos_and_keeps_its_digits(rng):
    file = as_onnx({"x": Value(X)}, {"y": {"mean": apply("cos", X)}})
    assert "Cos" not in {node.op_type for node in onnx.load_from_string(file).graph.node}
    x = np.concatenate(
        [np.arange(-8, 9) * np.pi / 2, [np.nan, 1e-300], rng.normal(size=500) * np.logspace(-3, 12, 500)]
    )
    (found,) = onnxruntime.InferenceSession(file).run(None, {"x": x[:, None]})
    np.testing.assert_allclose(found[:, 0], np.cos(x), rtol=1e-14, atol=np.finfo(float).eps)
    assert np.nanmax(np.abs(found)) <= 1
