import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from harness import codes, column

FORMULA = "y ~ x + g"


@pytest.fixture
def data(rng):
    x, g = rng.normal(size=240), rng.choice(["a", "b", "c"], 240)
    y = rng.poisson(rng.gamma(2, np.exp(0.5 + 0.4 * x) / 2))
    return {"x": x, "g": g, "y": y, "firm": rng.integers(20, size=240), "day": rng.permutation(240)}


def design(data):
    return np.column_stack([np.ones(len(data["x"])), data["x"], data["g"] == "b", data["g"] == "c"])


def errors(model):
    return list(column(model, "std_error").values())


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_least_squares_matches_statsmodels(api, data, kind):
    model = api.fit(data, formula=FORMULA, covariance={"type": kind})
    assert errors(model) == pytest.approx(sm.OLS(data["y"], design(data)).fit(cov_type=kind).bse, rel=1e-9)


@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC2", 1), ("HC3", 2)])
def test_a_glm_uses_its_own_leverage(api, data, kind, power):
    model, x = api.fit(data, formula=FORMULA, family="poisson", covariance={"type": kind}), design(data)
    mu = np.exp(x @ list(column(model).values()))
    bread = np.linalg.inv(x.T * mu @ x)
    leverage = mu * np.einsum("ij,jk,ik->i", x, bread, x)
    meat = x.T * ((data["y"] - mu) ** 2 / (1 - leverage) ** power) @ x
    assert errors(model) == pytest.approx(np.sqrt(np.diag(bread @ meat @ bread)), rel=1e-7)


def test_clusters_match_statsmodels_and_use_t(api, data):
    model = api.fit(data, formula=FORMULA, covariance={"type": "cluster", "by": "firm"})
    reference = sm.OLS(data["y"], design(data)).fit(cov_type="cluster", cov_kwds={"groups": data["firm"]})
    assert errors(model) == pytest.approx(reference.bse, rel=1e-9)
    assert column(model, "p_value")["x"] == pytest.approx(2 * stats.t.sf(abs(reference.tvalues[1]), 19), rel=1e-7)


def test_very_many_clusters_give_the_same_sums(api, rng):
    n = 120_000
    x, firm = rng.normal(size=(n, 30)), rng.integers(50_000, size=n)
    data = {**{f"x{j}": x[:, j] for j in range(30)}, "y": rng.normal(size=50_000)[firm] + x[:, 0], "firm": firm}
    model = api.fit(data, target="y", covariance={"type": "cluster", "by": "firm"})
    reference = sm.OLS(data["y"], sm.add_constant(x)).fit(cov_type="cluster", cov_kwds={"groups": firm})
    assert errors(model) == pytest.approx(reference.bse, rel=1e-8)


@pytest.mark.parametrize("lags", [0, 5, 300])
def test_hac_matches_bartletts_weights_in_the_order_named(api, data, lags):
    model = api.fit(data, formula=FORMULA, covariance={"type": "HAC", "lags": lags, "order_by": "day"})
    x = design(data)
    scores, bread = x * sm.OLS(data["y"], x).fit().resid[:, None], np.linalg.inv(x.T @ x)
    kernel = np.maximum(1 - np.abs(np.subtract.outer(data["day"], data["day"])) / (lags + 1), 0)
    assert errors(model) == pytest.approx(np.sqrt(np.diag(bread @ scores.T @ kernel @ scores @ bread)), rel=1e-8)


@pytest.mark.parametrize("covariance", [{"type": "HC1"}, {"type": "HC3"}, {"type": "cluster", "by": "firm"}])
def test_frequency_equals_repetition(api, data, rng, covariance):
    times = rng.integers(1, 4, 240)
    counted = api.fit({**data, "times": times}, formula=FORMULA, frequency="times", covariance=covariance)
    repeated = api.fit({name: np.repeat(v, times) for name, v in data.items()}, formula=FORMULA, covariance=covariance)
    assert errors(counted) == pytest.approx(errors(repeated), rel=1e-9)


def test_predictions_and_term_tests_use_the_covariance(api, data):
    model = api.fit(data, formula=FORMULA, covariance={"type": "HC3"})
    reference = sm.OLS(data["y"], design(data)).fit(cov_type="HC3")
    scored = api.predict(model, {"x": [2], "g": ["c"]}, include="std_error")["predictions"]["y"]
    row = np.array([1, 2, 0, 1])
    assert scored["std_error"][0] == pytest.approx(np.sqrt(row @ reference.cov_params() @ row), rel=1e-9)
    test = api.diagnose(model, include="terms")["terms"][1]
    assert (test["method"], test["df"]) == ("wald", 2)
    assert test["statistic"] == pytest.approx(float(reference.f_test(np.eye(4)[2:]).fvalue), rel=1e-9)


def test_few_clusters_are_warned_of_and_one_is_refused(api, data):
    assert "unreliable_errors" in codes(api.fit(data, formula="y ~ x", covariance={"type": "cluster", "by": "g"}))
    refusal = api.refusal("/fit", data, formula="y ~ x", covariance={"type": "cluster", "by": "x > 99"})
    assert "at least two" in refusal["detail"]
