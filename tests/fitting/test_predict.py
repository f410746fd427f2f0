"""Intervals, further results, and the rows that have no ordinary answer."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fitting.reference import reference_fit, sample, scored, warning, with_intercept
from harness import codes, column, statistics


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_least_squares_intervals_match_statsmodels(api, rng, interval):
    data, new = sample(rng, n_rows=20), sample(rng, n_rows=5)
    reply = api.predict(api.fit(data, formula="y ~ x", weights="z"), new, interval=interval, level=0.8)
    reference = sm.WLS(data["y"], with_intercept(data["x"]), data["z"]).fit()
    expected = reference.get_prediction(with_intercept(new["x"]), weights=new["z"]).conf_int(
        obs=interval == "prediction", alpha=0.2
    )
    assert_allclose([scored(reply, "lower"), scored(reply, "upper")], expected.T, rtol=1e-9)


@pytest.mark.parametrize(("family", "link"), [("binomial", "logit"), ("poisson", "log"), ("poisson", "inverse")])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_confidence_intervals_are_mapped_from_the_link_scale(api, rng, family, link):
    data = sample(rng, family)
    reply = api.predict(api.fit(data, formula="y ~ x", family=family, link=link), data, interval="confidence")
    expected = reference_fit(data["y"], with_intercept(data["x"]), family, link).get_prediction().conf_int()
    assert_allclose([scored(reply, "lower"), scored(reply, "upper")], np.sort(expected).T, rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "fields", "variance", "natural"),
    [
        ("gaussian", {}, np.ones_like, np.positive),
        ("binomial", {}, lambda mu: mu * (1 - mu), lambda mu: np.log(mu / (1 - mu))),
        ("quasipoisson", {}, np.positive, np.log),
        ("negative_binomial", {"theta": 3}, lambda mu: mu + mu**2 / 3, lambda mu: np.log(mu / (mu + 3))),
        ("gamma", {}, np.square, lambda mu: -1 / mu),
        ("inverse_gaussian", {}, lambda mu: mu**3, lambda mu: -0.5 / mu**2),
        ("tweedie", {"power": 1.5}, lambda mu: mu**1.5, lambda mu: -2 / mu**0.5),
    ],
)
def test_variance_and_natural_parameter(api, rng, family, fields, variance, natural):
    data = sample(rng, family)
    model = api.fit(data, formula="y ~ x", family=family, weights="k", **fields)
    reply = api.predict(model, data, include=["variance", "natural_parameter"])
    assert_allclose(scored(reply, "variance"), statistics(model)["dispersion"] * variance(scored(reply)) / data["k"])
    assert_allclose(scored(reply, "natural_parameter"), natural(scored(reply)))


def test_contributions_add_up_to_the_link(api, rng):
    data = sample(rng, "poisson")
    model = api.fit(data, formula="y ~ x * g + bs(z, 4)", family="poisson", exposure="k")
    reply = api.predict(model, data, include=["contributions", "link"])
    parts = reply["predictions"]["y"]["contributions"]
    assert list(parts) == ["intercept", "x", "g", "bspline(z)", "x:g", "offset"]
    assert_allclose(parts["x"], column(model)["x"] * data["x"])
    assert_allclose(np.sum(list(parts.values()), axis=0), scored(reply, "link"), atol=1e-12)
    assert_allclose(np.exp(scored(reply, "link")), scored(reply))


@pytest.fixture
def model(api, rng):
    return api.fit(sample(rng, "poisson"), formula="y ~ x + g", family="poisson")


def test_an_unseen_level_is_refused_nulled_or_scored_as_the_reference(api, model):
    new = {"x": [0, 0], "g": ["a", "new"]}
    problem = api.refusal("/predict", new, model_id=model["model_id"])
    assert problem["code"] == "unseen_level"
    assert "'g' is 'new' in row 1" in problem["detail"]
    usual = np.exp(column(model)["intercept"])
    for unseen, expected in (("null", np.nan), ("reference", usual)):
        reply = api.predict(model, new, unseen=unseen)
        assert_allclose(scored(reply), [usual, expected])
        assert warning(reply, "unseen_level")["rows"] == [1]


def test_a_missing_input_nulls_every_result_of_its_row(api, model):
    new = {"x": [None, 0, 0], "g": ["a", "b", None]}
    reply = api.predict(model, new, interval="confidence", include=["std_error", "link", "variance"])
    for field in reply["predictions"]["y"]:
        assert np.isnan(scored(reply, field)).tolist() == [True, False, True]
    assert codes(reply) == {"missing_inputs"}


def test_extrapolation_is_scored_and_overflow_is_null(api, model):
    reply = api.predict(model, {"x": [0, 5, 1e6], "g": ["a"] * 3})
    assert np.isnan(scored(reply)).tolist() == [False, False, True]
    assert warning(reply, "extrapolation")["rows"] == [1, 2]
    assert warning(reply, "out_of_range")["rows"] == [2]


def test_a_warning_names_at_most_100_rows(api, model):
    found = warning(api.predict(model, {"x": [9] * 150, "g": ["a"] * 150}), "extrapolation")
    assert (len(found["rows"]), found["count"]) == (100, 150)


def test_keep_and_where_line_up_with_the_results(api, model):
    reply = api.predict(model, {"id": ["p", "q", "r"], "x": [0, -0.5, 0.5], "g": ["a"] * 3}, keep="id", where="x >= 0")
    assert (reply["keep"], reply["row"], len(scored(reply))) == ({"id": ["p", "r"]}, [0, 2], 2)


def test_no_rows_give_no_results(api, model):
    assert not scored(api.predict(model, {"x": [], "g": []}, interval="confidence")).size


def test_numeric_levels_are_matched_by_value(api):
    model = api.fit({"n": [1, 2, 10, 1, 2, 10], "y": [1, 2, 3, 1, 2, 5]}, formula="y ~ factor(n)")
    assert_allclose(scored(api.predict(model, b"n\n10.0\n2\n")), [4, 2])


def test_a_row_with_no_prediction_has_no_variance(api):
    model = api.fit({"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}, formula="y ~ x")
    scores = api.predict(model, {"x": [1, None]}, include=["variance"])["predictions"]["y"]
    assert scores["variance"] == [pytest.approx(1.2), None]
