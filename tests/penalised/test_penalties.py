import numpy as np
import pytest
from scipy import optimize, special

from harness import codes, column, only_fit, statistics


@pytest.fixture
def data(rng):
    x = rng.normal(size=(6, 300)) + rng.normal(size=300)
    eta, g = 0.6 * x[0] - 0.4 * x[1], rng.choice(["a", "b", "c"], 300)
    columns = {f"x{j}": 10.0**j * (values + 3) for j, values in enumerate(x)}
    return columns | {
        "g": g,
        "k": rng.uniform(0.5, 2, 300),
        "gaussian": rng.normal(eta),
        "binomial": rng.binomial(1, special.expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }


TERMS = "x0 + x1 + x2 + x3 + poly(x4, 2) + x5 * g + ns(x0 - x1, 3)"


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(("kind", "alpha"), [("ridge", 0), ("elastic_net", 0.4), ("lasso", 1)])
def test_the_weights_meet_the_optimality_conditions(api, data, family, kind, alpha):
    model = api.fit(
        data,
        formula=f"{family} ~ {TERMS}",
        family=family,
        weights="k",
        penalty={"type": kind, "strength": 0.02, "l1_ratio": alpha},
    )
    found = api.predict(model, data, include="basis")["predictions"][family]
    x, k = np.array(list(found["basis"].values())), data["k"] / data["k"].sum()
    spread = np.sqrt((x - (x @ k)[:, None]) ** 2 @ k)[1:]
    slopes, u = x @ (k * (data[family] - found["mean"])), np.array(list(column(model).values()))[1:] * spread
    assert slopes[0] == pytest.approx(0, abs=1e-9)
    pull = (slopes[1:] - (x @ k)[1:] * slopes[0]) / spread - 0.02 * (1 - alpha) * u
    assert pull[u != 0] == pytest.approx(0.02 * alpha * np.sign(u[u != 0]), abs=1e-7)
    assert np.all(np.abs(pull[u == 0]) <= 0.02 * alpha + 1e-9)
    assert (u == 0).any() == (alpha > 0)
    assert set(column(model, "p_value").values()) == {None}


def test_unstandardised_ridge_has_its_closed_form_and_edf(api, data):
    model = api.fit(
        data, formula="gaussian ~ x0 + x1", penalty={"type": "ridge", "strength": 0.5, "standardize": False}
    )
    x = np.column_stack([data[name] - data[name].mean() for name in ("x0", "x1")])
    inverse = np.linalg.inv(x.T @ x + 300 * 0.5 * np.eye(2))
    assert list(column(model).values())[1:] == pytest.approx(inverse @ x.T @ data["gaussian"])
    assert statistics(model)["edf"] == pytest.approx(1 + np.trace(inverse @ x.T @ x))


@pytest.mark.parametrize("kind", ["lasso", "ridge"])
@pytest.mark.parametrize("copies", [1, 4], ids=["few rows", "enough rows for the folds to share a Hessian"])
def test_the_paths_curve_is_that_of_separate_fits(api, data, kind, copies):
    data = {name: np.tile(values, copies) for name, values in (data | {"fold": np.arange(300) % 3}).items()}
    penalty, request = (
        {"type": kind, "standardize": False},
        {"formula": "binomial ~ x0 + I(x1 / 10) + I(x2 / 100)", "family": "binomial"},
    )
    folds = {"folds": 3, "group_by": "fold"}
    model = api.fit(data, penalty={**penalty, "strength": "cv", "cross_validation": folds}, **request)
    chosen = only_fit(model)["penalty"]
    best = min(chosen["path"], key=lambda point: point["deviance"])
    assert best["strength"] == chosen["strength"]
    assert best["estimates"] == pytest.approx(list(column(model).values()), abs=5e-3)
    fixed = api.fit(dataset_id=model["dataset_id"], penalty={**penalty, "strength": chosen["strength"]}, **request)
    assert column(fixed) == pytest.approx(column(model), abs=1e-7)
    assert api.diagnose(fixed, cross_validation=folds)["cross_validation"]["deviance"] == pytest.approx(
        300 * copies * best["deviance"], rel=1e-3
    )
    assert kind == "ridge" or chosen["path"][0]["n_nonzero"] == 0


def test_a_lasso_finds_a_few_inputs_among_more_than_there_are_rows(api, rng):
    x = rng.normal(size=(300, 80))
    data = {f"x{j}": values for j, values in enumerate(x)} | {"y": rng.normal(3 * x[7] - 2 * x[200], 0.5)}
    weights = column(api.fit(data, target="y", penalty={"type": "lasso", "strength": "cv"}))
    assert sorted(weights, key=lambda name: -abs(weights[name]))[:2] == ["x7", "x200"]


@pytest.mark.parametrize("family", ["negative_binomial", "tweedie"])
def test_a_shape_is_estimated_under_a_penalty(api, rng, family):
    x = rng.normal(size=500)
    data = {"x": x, "z": rng.normal(size=500), "y": rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))}
    plain, shrunk = (api.fit(data, target="y", family=family, penalty=p) for p in (None, {"type": "lasso"}))
    shape = "theta" if family == "negative_binomial" else "power"
    assert statistics(shrunk)[shape] == pytest.approx(statistics(plain)[shape], rel=0.1)


def test_a_penalised_model_says_what_does_not_apply(api, data):
    model = api.fit(data, formula="gaussian ~ x0 + x1 + x2", penalty={"type": "lasso", "strength": 0.1})
    assert only_fit(model)["solver"] == {"type": "direct", "standard_errors": False}
    assert (
        "no standard errors"
        in api.refusal("/predict", data, model_id=model["model_id"], interval="confidence")["detail"]
    )
    sweep = {"parameter": "penalty.strength", "values": [0.001, 10]}
    found = api.diagnose(model, include=["terms", "rows"], bias_variance={"replicates": 20, "sweep": sweep})
    assert found["checks"]["collinearity"]["verdict"] == "not_applicable"
    assert found["checks"]["linearity"]["verdict"] == "ok"
    assert "no tests" in found["terms"][0]["note"]
    weak, strong = found["bias_variance"]["curve"]
    assert weak["variance"] > strong["variance"]
    assert weak["bias_squared"] < strong["bias_squared"]


def test_the_remedies_that_a_separation_error_offers_work(api):
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    assert '{"type": "firth"}' in api.refusal("/fit", data, target="y", family="binomial")["detail"]
    for penalty in ({"type": "firth"}, {"type": "ridge", "strength": 0.1}):
        model = api.fit(data, target="y", family="binomial", penalty=penalty)
        assert 0 < column(model)["x"] < 3
        assert codes(model) == set()


def test_firth_adds_a_half_to_each_cell(api):
    data = {"g": ["a", "b"], "y": [0, 7], "n": [10, 12]}
    weights = column(api.fit(data, formula="y ~ g", trials="n", family="binomial", penalty={"type": "firth"}))
    assert [weights["intercept"], weights["intercept"] + weights["g[b]"]] == pytest.approx(
        np.log([0.5 / 10.5, 7.5 / 5.5])
    )


@pytest.mark.parametrize(("link", "inverse"), [("logit", special.expit), ("probit", special.ndtr)])
def test_firth_maximises_the_penalised_likelihood(api, rng, link, inverse):
    x = np.column_stack([np.ones(30), rng.normal(size=30)])
    y = (x[:, 1] + rng.normal(0, 0.2, 30) > 0).astype(int)

    def loss(w):
        mu = inverse(x @ w)
        slope = mu * (1 - mu) if link == "logit" else np.exp(-((x @ w) ** 2) / 2)
        information = slope**2 / np.maximum(mu * inverse(-x @ w), 1e-300)
        return -np.log(inverse((2 * y - 1) * (x @ w))).sum() - np.linalg.slogdet(x.T * information @ x)[1] / 2

    expected = optimize.minimize(loss, [0, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13}).x
    model = api.fit({"x": x[:, 1], "y": y}, target="y", family="binomial", link=link, penalty={"type": "firth"})
    assert list(column(model).values()) == pytest.approx(expected, abs=1e-5)
