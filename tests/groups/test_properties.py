"""What must not change a fit with groups, and that each works with the rest of the service."""

import io

import numpy as np
import orjson
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.core.design import design
from glmserve.core.errors import RefusalError
from groups.common import DATA, N, checked, deviations, exported, imported, scored, taken
from harness import column, only_fit, statistics
from joint.local import figures

BY_REGION = {"covariance": {"type": "cluster", "by": "region"}}
MODELS = {
    "slopes": {"formula": "y ~ x + (1 + x | g) + (1 | h)"},
    "listed": {"formula": "y ~ x + random_effect(g)", **BY_REGION},
    "smooth": {"formula": "y ~ s(x) + (1 | g)"},
    "binary": {"formula": "yes ~ x + (1 | g)", "family": "binomial", **BY_REGION},
    "counts": {"formula": "count ~ x + (1 | g) + (1 | h)", "family": "negative_binomial"},
    "ordinal": {"formula": "pmin(count, 3) ~ x + (1 | g)", "family": "ordinal"},
    "absorbed": {"formula": "y ~ x + z | g + h", **BY_REGION},
    "absorbed counts": {"formula": "count + 1 ~ x | g + h", "family": "poisson", "covariance": {"type": "HC1"}},
    "instruments": {"formula": "y ~ kind | g | x ~ lever"},
}
every_model = pytest.mark.parametrize("fields", MODELS.values(), ids=MODELS)


def assert_same(one, other):
    errors = figures(one, "std_error")
    assert_allclose(figures(one) / errors, figures(other) / errors, atol=2e-3)
    assert_allclose(errors, figures(other, "std_error"), rtol=1e-3)
    assert statistics(one)["df_residual"] == pytest.approx(statistics(other)["df_residual"], abs=0.01)


@every_model
def test_frequency_equals_repetition(local, fields):
    assert_same(
        local.fit(DATA, frequency="k", **fields), local.fit(taken(np.repeat(np.arange(N), DATA["k"])), **fields)
    )


@every_model
def test_row_order_and_block_size_change_nothing(local, fields, rng, monkeypatch):
    model = local.fit(DATA, **fields)
    monkeypatch.setattr(design, "block_rows", lambda layout, n_rows: 100)
    assert_same(model, local.fit(taken(rng.permutation(N)), **fields))


@pytest.mark.parametrize("name", ["slopes", "binary", "absorbed", "instruments"])
def test_units_and_origins_change_nothing(local, name):
    moved = DATA | {"x": 2e6 + 1e3 * DATA["x"], "y": 1e-3 + 1e-8 * DATA["y"]}
    one, other = (local.fit(data, **MODELS[name]) for data in (DATA, moved))
    assert column(one, "statistic")["x"] == pytest.approx(column(other, "statistic")["x"], rel=1e-4)


@every_model
def test_a_row_alone_is_scored_as_in_a_batch_and_after_an_import(local, fields):
    model = local.fit(DATA, **fields)
    batch, _ = scored(local, model, DATA, interval="confidence", include=["link", "contributions"])
    alone, _ = scored(local, imported(local, exported(local, model, "json")), taken([7]), interval="confidence")
    lower = (
        np.array([*own["lower"].values()] if isinstance(own["lower"], dict) else [own["lower"]])
        for own in (batch, alone)
    )
    assert_allclose(next(lower)[:, 7], next(lower)[:, 0])
    assert_allclose(np.sum([*batch["contributions"].values()], axis=0), batch["link"], atol=1e-9)


@every_model
def test_it_is_checked_validated_and_reported(local, fields):
    model = local.fit(DATA, **fields)
    result = checked(local, model, include=["terms", "rows"], cross_validation={"folds": 2})
    assert ("random_effects" in result["checks"]) == ("random_effects" in only_fit(model))
    assert result["cross_validation"]["deviance"] < result["cross_validation"]["null_deviance"]
    assert min(term["p_value"] or 1 for term in result["terms"]) < 0.01
    for refit in filter(None, (check["refit"] for check in result["checks"].values())):
        assert local.call(tasks.fit_model, **refit)["model_id"]


@pytest.mark.parametrize("name", ["slopes", "absorbed"])
def test_the_report_and_the_bootstrap(local, name):
    model = local.fit(DATA, **MODELS[name])
    with np.errstate(all="ignore"):
        page = tasks.report_model(Payload("", "", [], b"", model["model_id"]), local.context).content
    assert (b"<h2>Random effects" in page) == (name == "slopes")
    errors = checked(local, model, bias_variance={"replicates": 10})["bias_variance"]
    assert errors["failed"] == 0 and 0 < errors["variance"] < errors["bias_squared"]


@pytest.mark.parametrize(("name", "effects"), [("slopes", ["g", "x:g", "h"]), ("absorbed", ["g", "h"])])
def test_the_table_gives_the_predictions(local, name, effects):
    model = local.fit(DATA, **MODELS[name])
    table = pd.read_csv(io.BytesIO(exported(local, model, "table"))).set_index("name")
    weights = table["estimate"].fillna(0)
    eta = weights.get("intercept", 0) + weights["x"] * DATA["x"]
    for prefix in effects:
        own = weights[[f"{prefix}[{level}]" for level in DATA[prefix[-1]]]].to_numpy()
        eta += own * (DATA["x"] if ":" in prefix else 1)
    assert_allclose(eta, scored(local, model, DATA)[0]["mean"])
    assert table["rows"]["g[3]"] == (DATA["g"] == 3).sum()


@pytest.mark.parametrize("right", ["x + (1 | g)", "x | g"])
def test_a_gap_in_one_target_costs_the_other_nothing(local, right):
    gappy = DATA | {"w": np.where((DATA["g"] < 3) | (DATA["h"] == 2), np.nan, DATA["amount"])}
    both = local.fit(gappy, formula=f"cbind(y, w) ~ {right}")
    for target in ("y", "w"):
        assert_same(both | {"fits": {target: both["fits"][target]}}, local.fit(gappy, formula=f"{target} ~ {right}"))


def test_a_bar_term_is_the_model_of_random_effect_and_of_its_spec(local):
    fields = {"family": "binomial"}
    bar, named = (local.fit(DATA, formula=f"yes ~ x + {own}", **fields) for own in ("(1 | g)", "random_effect(g)"))
    basis = [{"type": "linear", "inputs": ["x"]}, {"type": "grouped", "inputs": ["g"]}]
    assert_same(bar, local.fit(DATA, target="yes", basis=basis, **fields))
    assert_allclose([*figures(named)[:2], *deviations(named)], [*figures(bar), *deviations(bar)])
    assert len(figures(named)) == 62


def test_many_levels_are_fitted_and_scored(local, rng):
    g, x = rng.permutation(60_000) // 3, rng.normal(size=60_000)
    data = {"g": g, "x": x, "y": rng.normal(x + rng.normal(size=20_000)[g])}
    for fields in (
        {"formula": "y ~ x + (1 | g)"},
        {"formula": "y ~ x | g", "covariance": {"type": "cluster", "by": "g"}},
    ):
        model = local.fit(data, **fields)
        assert column(model)["x"] == pytest.approx(1, abs=0.02)
        assert np.isfinite(scored(local, model, taken([0], data), interval="prediction")[0]["lower"]).all()


@pytest.mark.parametrize("array", ["values", "loadings", "variances", "shared", "covariance"])
def test_an_export_whose_effects_were_cut_is_refused(local, array):
    export = orjson.loads(exported(local, local.fit(DATA, **MODELS["slopes"]), "json"))
    written = export["model"]["fits"]["y"]["effects"][0][array]
    written["values"] = written["values"][: len(written["values"]) // 2]
    written["shape"][0] //= 2
    with pytest.raises(RefusalError, match="not a whole"):
        imported(local, export)
