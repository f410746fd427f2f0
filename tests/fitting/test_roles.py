"""Weights, frequency, trials, exposure, labels and several targets."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from fitting.reference import (
    ONE_PREDICTOR,
    assert_agrees,
    assert_same_fit,
    numbers,
    reference_fit,
    sample,
    scored,
    take,
    warning,
    with_intercept,
)
from harness import statistics

LEARNED = "y ~ ns(x, df = 3) + g + gaussian(x, z, count = 3) + pca(z, k, components = 1)"


def test_weighted_least_squares_matches_statsmodels(api, rng):
    data = sample(rng)
    figures = statistics(api.fit(data, formula="y ~ x", weights="z"))
    reference = sm.WLS(data["y"], with_intercept(data["x"]), data["z"]).fit()
    assert_allclose([figures["r_squared"], figures["log_likelihood"]], [reference.rsquared, reference.llf], rtol=1e-10)


def test_without_an_intercept_the_null_model_is_zero_and_r_squared_is_centred(api, rng):
    data = sample(rng)
    figures, y = statistics(api.fit(data, formula="y ~ z - 1")), data["y"]
    assert_allclose(figures["null_deviance"], y @ y)
    assert_allclose(figures["r_squared"], 1 - figures["deviance"] / (len(y) * y.var()))


@pytest.mark.parametrize("family", ONE_PREDICTOR)
def test_frequency_is_repetition(api, rng, family):
    data = sample(rng, family)
    repeated = take(data, np.repeat(np.arange(200), data["k"]))
    fields = {"formula": LEARNED, "family": family, "weights": "z"}
    assert_same_fit(api.fit(data, frequency="k", **fields), api.fit(repeated, **fields))


@pytest.mark.parametrize("family", ONE_PREDICTOR)
def test_weight_zero_is_deletion(api, rng, family):
    data = sample(rng, family)
    data["w"] = data["z"] * (np.arange(200) >= 30)
    data["x"][0], data["g"][1], data["y"][2] = 1e6, "q", -5
    fields = {"formula": LEARNED, "family": family, "weights": "w"}
    assert_same_fit(api.fit(data, **fields), api.fit(take(data, slice(30, None)), **fields))


def test_trials_counts_failures_and_proportions_agree(api, rng):
    x, n = rng.normal(size=50), rng.integers(1, 20, 50)
    wins = rng.binomial(n, stats.logistic.cdf(x))
    data = {"x": x, "n": n, "wins": wins, "losses": n - wins}
    model = api.fit(data, formula="wins ~ x", family="binomial", trials="n")
    reference = reference_fit(np.column_stack([wins, n - wins]), with_intercept(x), "binomial")
    assert_agrees(model, reference)
    assert_allclose(statistics(model)["log_likelihood"], stats.binom.logpmf(wins, n, reference.mu).sum())
    assert_allclose(scored(api.predict(model, {"x": x})), reference.mu)
    assert_same_fit(model, api.fit(data, formula="cbind(wins, losses) ~ x", family="binomial"))
    assert_same_fit(model, api.fit(data, formula="wins / n ~ x", family="binomial", weights="n"))


def test_exposure_is_an_offset_of_its_log(api, rng):
    data = sample(rng, "poisson")
    model = api.fit(data, formula="y ~ x", family="poisson", exposure="z")
    assert_agrees(model, reference_fit(data["y"], with_intercept(data["x"]), "poisson", exposure=data["z"]))
    assert_same_fit(model, api.fit(data, formula="y ~ x + offset(log(z))", family="poisson"))
    once, thrice = scored(api.predict(model, {"x": [0, 0], "z": [1, 3]}))
    assert_allclose(thrice, 3 * once)
    assert api.refusal("/predict", {"x": [0]}, model_id=model["model_id"])["code"] == "unknown_column"


def test_event_is_the_later_label_unless_named(api, rng):
    data = sample(rng, "binomial")
    data["y"] = np.where(data["y"], "yes", "no")
    usual, flipped = (api.fit(data, formula="y ~ x", family="binomial", positive=event) for event in (None, "no"))
    assert usual["spec"]["positive"] == "yes"
    assert_allclose(numbers(flipped), -numbers(usual), rtol=1e-8)
    for model in (usual, flipped):
        assert api.predict(model, {"x": [-9, 9, None]})["predictions"]["y"]["label"] == ["no", "yes", None]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial", "gamma", "tweedie"])
def test_a_gap_in_one_target_costs_the_others_nothing(api, rng, family):
    data = sample(rng, family)
    data["gappy"] = np.where(rng.uniform(size=200) < 0.2, np.nan, sample(rng, family)["y"])
    data["whole"] = sample(rng, family)["y"]
    fields = {"family": family, "weights": "k"}
    basis = [{"type": "linear", "inputs": ["x"]}, {"type": "categorical", "inputs": ["g"]}]
    together = api.fit(data, target=["y", "gappy", "whole"], basis=basis, **fields)
    for name, fit in together["fits"].items():
        assert_same_fit({"fits": {name: fit}}, api.fit(data, target=name, basis=basis, **fields))
        assert fit["statistics"]["n_dropped"] == np.isnan(data[name]).sum()


def test_only_gaps_in_used_columns_drop_rows(api):
    data = {"x": [1, None, 3, 4, 5], "unused": [None] * 5, "y": [1, 2, 2, None, 6]}
    assert warning(api.fit(data, formula="y ~ x"), "rows_dropped")["rows"] == [1, 3]
    assert api.refusal("/fit", data, formula="y ~ x", missing="error")["code"] == "invalid_data"


@pytest.mark.parametrize(("role", "value"), [("weights", -1), ("frequency", 1.5), ("exposure", 0)])
def test_impossible_amounts_are_refused_by_row(api, role, value):
    problem = api.refusal("/fit", {"k": [1, value, 1], "y": [1, 2, 3]}, target="y", family="poisson", **{role: "k"})
    assert problem["code"] == "invalid_data"
    assert f"'k' is '{value}' in row 1" in problem["detail"]
