"""Models on which a verdict, a remedy or a measure could easily mislead."""

import numpy as np
import pytest
from scipy.signal import lfilter

from harness import codes, column, statistics


def check(api, model, name, **fields):
    return api.diagnose(model, **fields)["checks"][name]


def test_correlated_errors_are_not_taken_for_a_curve_under_a_covariance_that_allows_them(api, rng):
    firm, t = np.repeat(np.arange(30), 30), np.arange(400.0)
    for _ in range(5):
        x = rng.normal(size=30)[firm]
        data = {"x": x, "firm": firm, "y": rng.normal(x + rng.normal(size=30)[firm])}
        clustered = api.fit(data, formula="y ~ x", covariance={"type": "cluster", "by": "firm"})
        assert "violated" not in (
            check(api, clustered, name)["verdict"] for name in ("linearity", "link", "independence")
        )
        series = {"t": t, "y": t / 100 + lfilter([1], [1, -0.8], rng.normal(size=400))}
        assert (
            check(api, api.fit(series, formula="y ~ t", covariance={"type": "HAC", "lags": 20}), "linearity")["verdict"]
            != "violated"
        )


@pytest.mark.parametrize("covariance", [{"type": "HAC", "lags": 0}, {"type": "cluster", "by": "t"}, {"type": "model"}])
def test_a_covariance_that_falls_short_is_not_said_to_allow_for_a_trending_series(api, rng, covariance):
    data = {"t": np.arange(300), "y": 3 * np.arange(300) + lfilter([1], [1, -0.5], rng.normal(size=300))}
    found = check(api, api.fit(data, formula="y ~ t", covariance=covariance), "independence")
    assert (found["verdict"], found["refit"]["covariance"]["type"]) == ("violated", "HAC")


def test_no_term_is_dropped_that_the_fit_needs(api, rng):
    year = rng.integers(1990, 2025, 300)
    curved = api.fit({"x": year, "y": rng.normal((year - 2005) ** 2 / 50)}, formula="y ~ x + I(x^2)")
    assert check(api, curved, "collinearity")["verdict"] == "ok"
    a, b = np.array([(a, b) for a in "abc" for b in "xyz" if a + b != "cz"] * 20).T
    empty_cell = api.fit({"a": a, "b": b, "y": rng.normal(3.0 * (a == "b") * (b == "y"))}, formula="y ~ a * b")
    found = check(api, empty_cell, "collinearity")
    assert (found["verdict"], found["refit"]) == ("caution", None)


def test_a_wild_target_is_named_and_its_refit_drops_that_row_alone(api, rng):
    data = {f"flag{j}": rng.binomial(1, 0.03, 300) for j in range(9)} | {"x": rng.normal(size=300)}
    data["y"] = rng.normal(data["x"])
    data["x"][7], data["y"][7] = 0, 400
    found = check(api, api.fit(data, target="y"), "influence")
    assert (found["verdict"], found["message"][:6]) == ("violated", "Row 7 ")
    assert statistics(api.fit(**found["refit"]))["n_rows"] == 299


def test_a_missing_intercept_is_named(api, rng):
    x = rng.normal(size=200)
    refit = check(api, api.fit({"x": x, "y": rng.normal(x + 10)}, formula="y ~ x - 1"), "linearity")["refit"]
    assert list(column(api.fit(**refit))) == ["intercept", "x"]


def test_errors_that_the_clusters_cannot_show_are_null(api, rng):
    data = {"k": np.arange(200) % 4, "y": rng.normal(size=200)}
    model = api.fit(data, formula="y ~ factor(k)", covariance={"type": "cluster", "by": "k"})
    assert set(column(model, "p_value").values()) == {None}
    assert "unreliable_errors" in codes(model)
    assert api.diagnose(model, include="terms")["terms"][0]["p_value"] is None


def test_overdispersed_rates_get_a_family_that_suits_their_weights(api, rng):
    years = rng.uniform(0.5, 4, 2000)
    data = {"years": years, "y": rng.negative_binomial(1, 1 / (1 + years)) / years}
    assert (
        check(api, api.fit(data, formula="y ~ 1", family="poisson", weights="years"), "dispersion")["refit"]["family"]
        == "quasipoisson"
    )


def test_cross_validation_does_not_rank_one_folds_rows_against_anothers(api, rng):
    model = api.fit({"y": rng.binomial(1, 0.03, 2000)}, formula="y ~ 1", family="binomial")
    assert api.diagnose(model, cross_validation={})["cross_validation"]["auc"] == pytest.approx(0.5)


def test_month_names_are_no_order_in_time(api, rng):
    model = api.fit({"month": ["Jan", "Feb", "Mar", "Apr"] * 10, "y": rng.normal(size=40)}, formula="y ~ month")
    assert "number, a date" in api.refusal("/diagnostics", model_id=model["model_id"], order_by="month")["detail"]


def test_an_outcome_that_was_ruled_out_has_an_infinite_deviance(api):
    model = api.fit({"g": list("aaabbb"), "y": [1, 2, 0, 0, 0, 0]}, target="y", family="poisson")
    reply = api.expect(200, "/diagnostics", {"g": ["a", "b"], "y": [1, 1]}, model_id=model["model_id"])
    assert (reply["diagnostics"]["y"]["holdout"]["deviance"], codes(reply)) == (None, {"separation"})


def test_a_sweep_reaches_inside_interactions(api, rng):
    x = rng.normal(size=200)
    model = api.fit({"x": x, "g": rng.choice(["a", "b"], 200), "y": rng.normal(x**2)}, formula="y ~ poly(x, 2) * g")
    line, square = api.diagnose(model, bias_variance={"sweep": {"parameter": "degree", "values": [1, 2]}})[
        "bias_variance"
    ]["curve"]
    assert line["error"] > 2 * square["error"]


def test_a_large_shared_offset_does_not_make_models_nested(api, rng):
    data = {
        "x": rng.normal(size=50),
        "z": rng.normal(size=50),
        "w": rng.normal(size=50),
        "y": rng.normal(1e9, 1, 50),
        "o": np.full(50, 1e9),
    }
    ids = [api.fit(data, formula=f"y ~ {terms} + offset(o)")["model_id"] for terms in ("x", "z + w")]
    assert api.post("/compare", json={"model_ids": ids}).json()["tests"] == []


@pytest.mark.parametrize("family", ["poisson", "gamma", "inverse_gaussian", "tweedie"])
def test_far_from_the_data_a_prediction_interval_still_holds_the_confidence_interval(api, rng, family):
    model = api.fit(
        {"x": rng.normal(size=30), "y": 1 + rng.poisson(2, 30)},
        target="y",
        family=family,
        power=1.5 if family == "tweedie" else None,
    )
    mean, new = (
        api.predict(model, {"x": [8, 30]}, interval=kind)["predictions"]["y"] for kind in ("confidence", "prediction")
    )
    assert np.all(np.array(new["upper"]) >= np.floor(mean["upper"]))
    assert np.all(np.array(new["lower"]) <= np.ceil(mean["lower"]))


@pytest.mark.parametrize("weight", [1e17, 1e154, 1e-200])
def test_an_extreme_weight_gives_an_interval_at_once(api, weight):
    model = api.fit({"y": [1, 2, 3], "w": [1, 1, 1]}, formula="y ~ 1", family="poisson", weights="w")
    found = api.predict(model, {"w": [weight]}, interval="prediction")["predictions"]["y"]
    assert weight < 1 or found["lower"][0] < 2 < found["upper"][0] < 5
