import numpy as np
import pytest
import statsmodels.api as sm
from pydantic import TypeAdapter
from scipy import stats
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.outliers_influence import variance_inflation_factor

from glmserve.schemas.diagnostics import Diagnostics
from harness import statistics


@pytest.fixture
def data(rng):
    x = rng.normal(size=150)
    z = 0.7 * x + rng.normal(size=150)
    return {
        "x": x,
        "z": z,
        "g": rng.choice(["a", "b", "c"], 150),
        "y": rng.gamma(4, np.exp(0.3 * x) / 4),
        "n": rng.poisson(np.exp(0.4 * z)),
    }


def design(data):
    return np.column_stack([np.ones(150), data["x"], data["z"], data["g"] == "b", data["g"] == "c"])


def named_tests(found):
    return {name: test for check in found["checks"].values() for name, test in check["tests"].items()}


def test_the_named_tests_match_statsmodels(api, data):
    tests = named_tests(api.diagnose(api.fit(data, formula="y ~ x + z + g")))
    fit = sm.OLS(data["y"], design(data)).fit()
    reset = diagnostic.linear_reset(fit, power=3, use_f=True)
    expected = {
        "reset": (reset.fvalue, reset.pvalue),
        "breusch_godfrey": tuple(diagnostic.acorr_breusch_godfrey(fit, nlags=1, result_object=False))[:2],
        "breusch_pagan": tuple(diagnostic.het_breuschpagan(fit.resid, design(data)))[:2],
        "jarque_bera": tuple(stats.jarque_bera(fit.resid)),
        "shapiro_wilk": tuple(stats.shapiro(fit.resid)),
    }
    for name, values in expected.items():
        assert (tests[name]["statistic"], tests[name]["p_value"]) == pytest.approx(values, rel=1e-7), name
    assert tests["durbin_watson"]["statistic"] == pytest.approx(stattools.durbin_watson(fit.resid))
    assert (tests["reset"]["df"], tests["breusch_pagan"]["df"]) == ([2, 143], [4])


def test_frequency_equals_repetition(api, data, rng):
    times = rng.integers(1, 4, 150)
    counted = api.diagnose(api.fit({**data, "k": times}, formula="y ~ x + z + g", frequency="k"))
    repeated = api.diagnose(api.fit({name: np.repeat(v, times) for name, v in data.items()}, formula="y ~ x + z + g"))
    for name, test in named_tests(repeated).items():
        assert named_tests(counted)[name]["statistic"] == pytest.approx(test["statistic"], rel=1e-6), name


def test_units_change_no_test(api, data):
    plain = api.diagnose(api.fit(data, formula="y ~ x + z + g"))
    scaled = api.diagnose(
        api.fit({**data, "x": 1e9 + 1e3 * data["x"], "y": 1e-12 * data["y"]}, formula="y ~ x + z + g")
    )
    for name, test in named_tests(plain).items():
        assert named_tests(scaled)[name]["statistic"] == pytest.approx(test["statistic"], rel=1e-5), name


def test_vif_and_the_bias_weight(api, data):
    found, x = api.diagnose(api.fit(data, formula="y ~ x + z + g")), design(data)
    assert found["vif"]["x"] == pytest.approx(variance_inflation_factor(x, 1))
    r = np.corrcoef(x[:, 1:].T)
    assert found["vif"]["g"] == pytest.approx(np.linalg.det(r[2:, 2:]) * np.linalg.det(r[:2, :2]) / np.linalg.det(r))
    weights = sm.OLS(data["y"], x).fit().params
    expected = {
        "weight": weights[0],
        "target_mean": data["y"].mean(),
        "basis_mean": x[:, 1:].mean(axis=0) @ weights[1:],
    }
    assert found["bias_weight"] == pytest.approx(expected)


def test_vif_of_an_interaction_is_for_the_raw_functions(api, data):
    shifted = data["x"] + 5
    found = api.diagnose(api.fit({**data, "x": shifted}, formula="y ~ x * z"))
    raw = np.column_stack([np.ones(150), shifted, data["z"], shifted * data["z"]])
    assert found["vif"]["z"] == pytest.approx(variance_inflation_factor(raw, 2))
    assert found["checks"]["collinearity"]["verdict"] == "ok"


def test_rows_of_a_glm_match_statsmodels(api, data):
    rows = api.diagnose(api.fit(data, formula="y ~ x + z + g", family="gamma"), include="rows")["rows"]
    fit = sm.GLM(data["y"], design(data), sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-13)
    leverage = fit.get_hat_matrix_diag(observed=False)
    assert rows["leverage"] == pytest.approx(leverage, rel=1e-6)
    assert rows["pearson"] == pytest.approx(fit.resid_pearson, abs=1e-6)
    assert rows["standardized"] == pytest.approx(fit.resid_deviance / np.sqrt(fit.scale * (1 - leverage)), abs=1e-6)
    assert rows["cooks_distance"] == pytest.approx(
        (fit.resid_pearson / (1 - leverage)) ** 2 * leverage / (5 * fit.scale), abs=1e-7
    )


@pytest.mark.parametrize(("target", "family"), [("y", "gaussian"), ("y", "gamma"), ("n", "poisson")])
def test_term_tests_and_comparisons_follow_from_two_fits(api, data, target, family):
    large, small = (api.fit(data, formula=f"{target} ~ poly(x, 2){more}", family=family) for more in (" + g", ""))
    rise, own = statistics(small)["deviance"] - statistics(large)["deviance"], statistics(large)
    dropped = api.diagnose(large, include="terms")["terms"][1]
    (compared,) = api.post("/compare", json={"model_ids": [small["model_id"], large["model_id"]]}).json()["tests"]
    if family == "poisson":
        assert dropped["statistic"] == pytest.approx(rise) == compared["statistic"]
        assert compared["p_value"] == pytest.approx(stats.chi2.sf(rise, 2))
    else:
        assert dropped["statistic"] == pytest.approx(rise / 2 / (own["deviance"] / 145))
        assert compared["p_value"] == pytest.approx(stats.f.sf(rise / 2 / own["dispersion"], 2, 145))


def test_nesting_is_found_from_the_functions(api, data):
    ids = [api.fit(data, formula=f"y ~ {terms}")["model_id"] for terms in ("x", "ns(x, 3)", "z + g")]
    reply = api.post("/compare", json={"model_ids": ids}).json()
    assert [(test["model_ids"], test["df"]) for test in reply["tests"]] == [(ids[:2], 2)]
    assert [warning["code"] for warning in reply["warnings"]] == ["not_nested"]


@pytest.mark.parametrize("other", [{"where": "x > -1"}, {"weights": "n + 1"}, {"formula": "n ~ x"}])
def test_models_of_different_rows_weights_or_targets_are_refused(api, data, other):
    ids = [api.fit(data, **{"formula": "y ~ x", **fields})["model_id"] for fields in ({}, other)]
    assert api.post("/compare", json={"model_ids": ids}).json()["code"] == "invalid_request"


def test_a_full_reply_matches_its_schema(api, data):
    model = api.fit({**data, "y": np.where(data["n"] > 2, None, data["y"])}, formula="cbind(y, n) ~ poly(x, 1) + g")
    sweep = {"parameter": "degree", "values": [0, 2]}
    options = {
        "include": ["rows", "terms"],
        "by": "g",
        "cross_validation": {},
        "bias_variance": {"curves": 2, "sweep": sweep},
    }
    reply = api.expect(200, "/diagnostics", data, model_id=model["model_id"], **options)
    TypeAdapter(Diagnostics).validate_python(reply, extra="forbid")
    assert reply["diagnostics"]["y"]["rows"]["row"] == np.flatnonzero(data["n"] <= 2).tolist()
    assert len(reply["diagnostics"]["n"]["rows"]["row"]) == 150
