"""SQL and ONNX, run in real engines, give what /predict gives."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest

from glmserve.core.bases.registry import SPECS
from glmserve.core.expressions.functions import NUMERIC
from glmserve.core.families.links import LINKS

G, LEVELS = 'g "1"; \'--', ["o'neil", 'say "hi"', "back\\slash", "'); DROP TABLE data; --", "é%s{0}"]
X = {"inputs": ["x"]}
FACTOR = {"type": "categorical", "inputs": [G]}
BASES = [
    {"type": "linear", "inputs": ["x", "day", "flag"]},
    {"type": "polynomial", **X, "degree": 12},
    {"type": "polynomial", "inputs": ["x", "day"], "degree": 3},
    {"type": "gaussian", "inputs": ["x", "z"], "count": 7},
    {"type": "sigmoid", **X, "count": 4, "width": -0.5},
    {"type": "mexican_hat", **X, "count": 5},
    {"type": "hat", **X, "count": 6},
    {"type": "bspline", **X, "df": 7},
    {"type": "bspline", **X, "degree": 2, "knots": [2, 2, 2, 4]},
    {"type": "natural_spline", **X, "df": 4},
    {"type": "fourier", "inputs": ["day"], "period": 365.25, "harmonics": 3},
    {"type": "categorical", "inputs": [G, "k", "flag", "floor(month(day) / 4)", "start"]},
    {"type": "bins", **X, "breaks": [-1, 1, 2, 4], "closed": "right"},
    {"type": "bins", **X, "count": 4},
    {"type": "expression", "expression": "exp(-x^2/0.5)"},
    {"type": "pca", "inputs": ["x", "z", "day"], "components": 2},
    {"type": "autoencoder", "inputs": ["x", "z", "k"], "components": 2},
    {"type": "smooth", **X, "by": G},
    {"type": "smooth", "inputs": ["x", "z"], "size": 5},
    {"type": "smooth", **X, "period": 3},
    {"type": "smooth", **X, "cyclic": True},
    {"type": "radial", "inputs": ["x", "z"]},
    {"type": "radial", "inputs": ["x", "z", "u"], "size": 20, "shrink": True, "by": "h"},
    {"type": "random_effect", "inputs": [G]},
    {
        "type": "grouped",
        "inputs": [G],
        "slopes": [{"type": "linear", **X}, {"type": "categorical", "inputs": ["flag"]}],
    },
    {
        "type": "interaction",
        "of": [{"type": "natural_spline", **X, "df": 2}, FACTOR, {"type": "linear", "inputs": ["z"]}],
    },
    {
        "type": "interaction",
        "of": [{"type": "polynomial", "inputs": ["x", "z"], "degree": 2, "centered": True}, FACTOR],
    },
    {"type": "interaction", "of": [{"type": "linear", **X}, {"type": "random_effect", "inputs": [G]}]},
    {"type": "interaction", "of": [{"type": "hat", **X, "count": 3}, {"type": "bspline", "inputs": ["z"], "df": 4}]},
]
ARGUMENTS = dict.fromkeys(("acos", "asin", "logit"), "u") | dict.fromkeys(
    ("log", "log10", "log2", "sqrt", "log1p"), "u"
)
ARGUMENTS |= dict.fromkeys(("year", "month", "day", "weekday", "hour", "week", "yday"), "day") | {
    "pmin": "x, z",
    "pmax": "x, 1",
}
EXPRESSIONS = [f"{name}({ARGUMENTS.get(name, 'z')})" for name in NUMERIC] + [
    "round(k / 2) + round(x, 1) + log(u, 3) + floor(log10(10^k))",
    "x %% 0.7 + (z %/% -0.3) - u^z + z^3 * 2^-1 + z^-2",
    "(x > 2 & z < 0) + (x <= 1 | z >= 1) + (!flag) + (k != 2)",
    "ifelse(is_missing(x), 3, x) * ifelse(flag, pi, -1)",
    "(start >= '2024-02-01') + (k %in% c(1, 3)) + (h == 'b') + (h %in% c('a', 'c'))",
    "ifelse(ifelse(z > 0, h, 'q') == 'a', 1, 2) + ifelse(x > 9, NA, 0)",
    "scale(x) + (z > median(z)) + as.integer(3 * z) + as.logical(k - 2) + (x %in% c(2, NA))",
    "as.numeric(factor(h)) + as.numeric(factor(k, levels = c(4, 1:3, 9))) + cut(z, c(-Inf, 0, 1, Inf), labels = FALSE)",
    "(factor(h, c('c', 'a', 'b')) > 'a') + (factor(k) == 2) + (cut(u, 0:2 / 2, c('s', 't')) %in% 's')",
    "(pmax(day, '2024-01-01') - as.Date(day)) / 1e4 + month(start + 45) + (start %in% c('2024-01-01', '2024-03-01'))",
]


def rows(n, seed, stretch=1):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": 3 + stretch * rng.uniform(-3, 3, n),
            "z": stretch * rng.normal(size=n),
            "u": rng.uniform(0.01, 0.99, n),
            "k": rng.integers(1, 5, n),
            "dose": np.resize(np.float32([0.1, 0.2, 1000.7]), n),
            "flag": rng.random(n) < 0.5,
            "day": pd.Timestamp("2024-02-29") + pd.to_timedelta(rng.integers(-9000, 9000, n) * stretch**3, unit="h"),
            "start": pd.to_datetime(rng.choice(["2024-01-01", "2024-02-01", "2024-03-01"], n)),
            "h": rng.choice(list("abc"), n),
            G: rng.choice(LEVELS, n),
        }
    )
    signal = 0.4 + 0.1 * np.sin(frame.x) + 0.1 * (frame[G] == LEVELS[1]) + 0.02 * frame.z
    return frame.assign(y=signal * rng.gamma(50, 1 / 50, n))


TRAINING, NEW = rows(600, 0), rows(60, 1, stretch=2)
NEW.loc[:2, "x"], NEW.loc[3, G], NEW.loc[4, G], NEW.loc[5, "k"] = [np.nan, 2, 4], "unseen", None, 9


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def in_sqlite(query, _):
    with closing(sqlite3.connect(":memory:")) as database:
        NEW.to_sql("data", database, index=False)
        return database.execute(query.decode()).fetchall()


def in_duckdb(query, _):
    with duckdb.connect() as database:
        database.register("data", NEW.assign(day=NEW.day.dt.tz_localize("UTC")))
        database.execute("SET TimeZone = 'America/New_York'")
        return records(database.execute(query.decode()).df())


def in_postgresql(query, request):
    kinds = {"f": "float8", "i": "integer", "b": "boolean", "M": "timestamp", "O": "text"}
    columns = (
        f'"{name.replace(chr(34), 2 * chr(34))}" {"real" if kind == "f4" else kinds[kind.kind]}'
        for name, kind in NEW.dtypes.items()
    )
    with psycopg.connect(request.getfixturevalue("postgres").url + "postgres") as database:
        database.execute(f"CREATE TEMPORARY TABLE data ({', '.join(columns)}); SET jit = off")
        database.cursor().executemany(f"INSERT INTO data VALUES ({', '.join(['%s'] * NEW.shape[1])})", records(NEW))
        return database.execute(query).fetchall()


def in_onnxruntime(file, _):
    def tensor(column):
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
        return (column.fillna("").to_numpy(object) if column.dtype.kind == "O" else column.to_numpy(float))[:, None]

    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    outputs = session.run(None, {item.name: tensor(NEW[item.name]) for item in session.get_inputs()})
    return [[*row, *means] for row, means in zip(records(NEW), np.hstack(outputs), strict=True)]


ENGINES = {"sqlite": in_sqlite, "duckdb": in_duckdb, "postgresql": in_postgresql, "onnx": in_onnxruntime}


@pytest.fixture(params=ENGINES)
def agrees(request, api):
    def check(training=TRAINING, **fields):
        model = api.fit(training.to_parquet(), **fields)
        results = api.predict(model, NEW.to_parquet(), unseen="null")["predictions"].values()
        expected = np.array(
            [v for r in results for v in (r.get("probabilities") or r.get("quantiles") or {"": r["mean"]}).values()],
            float,
        ).T
        query = {"format": "onnx"} if request.param == "onnx" else {"format": "sql", "dialect": request.param}
        export = api.get(f"/models/{model['model_id']}/export", params=query).raise_for_status().content
        scored = np.array([row[NEW.shape[1] :] for row in ENGINES[request.param](export, request)], float)
        np.testing.assert_allclose(scored, expected, rtol=1e-9, atol=1e-12)
        assert np.isfinite(expected).mean() > 0.2
        return expected

    return check


def test_every_basis_is_tried():
    assert {basis["type"] for basis in BASES} == set(SPECS)


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis["type"])
def test_bases(agrees, basis):
    agrees(target="y", basis=[basis])


@pytest.mark.parametrize("link", LINKS)
def test_links(agrees, link):
    agrees(formula="y ~ poly(x, 3) + z * h", link=link)


def test_functions(agrees):
    basis = [{"type": "expression", "expression": text} for text in EXPRESSIONS]
    agrees(target="y", basis=basis, penalty={"type": "ridge", "strength": 0.01})


def test_absorbed_effects_that_some_rows_cannot_use(agrees):
    training = TRAINING[(TRAINING.k > 2) == (TRAINING.h == "a")]
    assert np.isnan(agrees(training, formula="y ~ x + I(k^2) | k + h", family="gamma")).mean() > 0.3


@pytest.mark.parametrize("slope", ["poly(x, 2)", "poly(z, 2, raw = TRUE)", "ns(x, 2)", "flag:z"])
def test_random_slopes_of_any_basis(agrees, slope):
    agrees(TRAINING.assign(y=TRAINING.y + TRAINING.k * (TRAINING.x + TRAINING.z) ** 2), formula=f"y ~ ({slope} || k)")


def test_random_effects_beside_other_parts(agrees):
    agrees(formula="y ~ x + (x || h) + (1 | k)", family="beta", dispersion_model={"formula": "~ z"})


def test_labels_that_are_computed(agrees):
    agrees(formula="y ~ interaction(h, k / 2, flag) + random_effect(h:start) + cut(x, 3, labels = c('a', 'b', 'c'))")
    agrees(formula="y ~ factor(k, 1:3, c('low', 'low', 'high')) + factor(ifelse(z > -1, h, NA))")


def test_singles_are_the_decimals_that_they_were_written_as(agrees, request):
    # SQLite has no such type, so it holds what it is given.
    agrees(formula="y ~ dose" if "sqlite" in request.node.name else "y ~ factor(dose) + x:I(dose <= 0.2)")


def test_categories_and_marks_for_gaps(agrees):
    training = TRAINING.assign(h=pd.Categorical(TRAINING.h, list("cab")))
    means = agrees(training, formula="y ~ I(h > 'c') + as.numeric(h) + k + start", missing_values=[3, "2024-02-01"])
    assert np.isnan(means[NEW.k == 3]).all()


def test_gaps_that_an_expression_fills(agrees):
    assert np.isfinite(agrees(formula="y ~ I(ifelse(is_missing(x), 3, x)) + I(x > 1 | TRUE)")).all()


def test_offsets_several_targets_and_no_intercept(agrees):
    agrees(formula="cbind(y, u) ~ poly(x, 3) - 1", family="gamma", exposure="k", offset="z / 9")


def test_rows_that_cannot_be_estimated_and_limits(agrees):
    training = TRAINING.assign(y=np.where(TRAINING.h == "b", 0, TRAINING.k)).query("flag or k != 2")
    means = agrees(training, formula="y ~ h + factor(k) * factor(flag)", family="poisson")
    assert (means == 0).any() and np.isnan(means).sum() > 2


def test_classes(agrees):
    agrees(TRAINING.query("h != 'a' or k != 1"), formula="h ~ x + factor(k)", family="multinomial")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_ordered_classes_with_limits(agrees, link):
    training = TRAINING.assign(y=np.where(TRAINING.h == "b", 4, TRAINING.k))
    assert (agrees(training, formula="y ~ x + h", family="ordinal", link=link, offset="z / 9") == 1).any()


def test_quantiles_that_cross(agrees):
    agrees(formula="y ~ poly(x, 3) + h", family="quantile", quantile=[0.4, 0.5, 0.6])


def test_a_mean_beside_a_modelled_spread(agrees):
    agrees(formula="y ~ poly(x, 3) - 1", family="beta", dispersion_model={"formula": "~ z + h"})


@pytest.mark.parametrize(
    ("family", "kind"),
    [("poisson", "inflated"), ("poisson", "hurdle"), ("negative_binomial", "hurdle"), ("gamma", "hurdle")],
)
def test_zeros_with_limits(agrees, family, kind):
    training = TRAINING.assign(y=(TRAINING.h != "b") * TRAINING.flag * np.ceil(TRAINING.k**2 * TRAINING.u))
    zero = {"type": kind, "formula": "~ h + x + offset(u)"}
    assert (agrees(training, formula="y ~ z + h", family=family, exposure="u", zero_model=zero) == 0).any()
