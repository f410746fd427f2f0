import numpy as np
import pytest
from scipy import stats

from benchmarks.study.scenarios import MODELS, TRIALS
from glmserve.core.families.distributions import CompoundPoisson


@pytest.mark.parametrize(
    "model", [model for model in MODELS if "quasi" not in model.name], ids=lambda model: model.name
)
def test_prediction_intervals_cover_new_rows(api, rng, model):
    fitted, new = api.fit(**model.body(rng, 5000)[0]), model.body(rng, 5000)[0]
    bounds = api.predict(fitted, new["data"], interval="prediction", level=0.9)["predictions"]["y"]
    y = new["data"]["y"] / (TRIALS if "trials" in new else 1)
    assert np.mean((bounds["lower"] <= y) & (y <= bounds["upper"])) > 0.885
    assert np.mean((bounds["lower"] < y) & (y < bounds["upper"])) < 0.915


def test_the_error_in_the_weights_widens_an_interval_of_large_counts(api):
    model = api.fit({"y": [1000, 1010], "years": [1, 1]}, formula="y ~ 1", family="poisson", exposure="years")
    bounds = api.predict(model, {"years": [1, 1000]}, interval="prediction")["predictions"]["y"]
    for years, lower, upper in zip([1, 1000], bounds["lower"], bounds["upper"], strict=True):
        assert (lower, upper) == pytest.approx(stats.nbinom.interval(0.95, 2010, 2 / (2 + years)), rel=2e-3)


def test_rows_with_no_mean_have_no_interval_and_a_quasi_family_has_none_at_all(api, rng):
    data = {"x": rng.normal(size=50), "y": rng.poisson(3, 50)}
    for family in ("poisson", "tweedie", "negative_binomial"):
        bounds = api.predict(api.fit(data, target="y", family=family), {"x": [None, 0]}, interval="prediction")[
            "predictions"
        ]["y"]
        assert bounds["upper"][0] is None
        assert bounds["upper"][1] > bounds["mean"][1]
    model = api.fit(data, target="y", family="quasipoisson")
    assert "quasi" in api.refusal("/predict", {"x": [0]}, model_id=model["model_id"], interval="prediction")["detail"]


@pytest.mark.parametrize(("rate", "shape"), [(0.1, 1.0), (3, 0.2), (20, 9.0), (900, 1.0)])
def test_the_tweedie_distribution_function_matches_its_whole_series(rate, shape):
    y, claims = rate * shape * np.array([0.5, 0.95, 1.1, 3]), np.arange(1, 3000)[:, None]
    expected = np.exp(-rate) + (stats.poisson.pmf(claims, rate) * stats.gamma.cdf(y, claims * shape)).sum(axis=0)
    assert CompoundPoisson(np.full(4, float(rate)), shape, np.ones(4)).cdf(y)[1] == pytest.approx(expected, abs=1e-6)
