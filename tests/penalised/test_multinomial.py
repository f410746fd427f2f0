import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

from harness import codes, column, only_fit, statistics

CLASSES = ["bus", "car", "walk"]


def trips(rng, n):
    x, g = rng.normal(size=n), rng.choice(["a", "b"], n)
    choice = (np.array([0 * x, x, (g == "b") - x]) + rng.gumbel(size=(3, n))).argmax(axis=0)
    return {"x": x, "g": g, "y": np.array(CLASSES)[choice]}


def table(model, field="estimate"):
    return np.array([row[field] for row in only_fit(model)["coefficients"]], float)


def probabilities(api, model, data):
    return np.array(list(api.predict(model, data)["predictions"]["y"]["probabilities"].values()), float)


@pytest.mark.parametrize(("n", "solver"), [(400, "auto"), (400, "lbfgs"), (400, "gradient_descent"), (30_000, "auto")])
def test_it_matches_statsmodels(api, rng, n, solver):
    data = trips(rng, n)
    model = api.fit(data, target="y", family="multinomial", solver={"type": solver})
    x = np.column_stack([np.ones(n), data["x"], data["g"] == "b"])
    reference = sm.MNLogit(np.searchsorted(CLASSES, data["y"]), x).fit(disp=0, tol=1e-12)
    assert [row["class"] for row in only_fit(model)["coefficients"]] == ["car"] * 3 + ["walk"] * 3
    assert table(model) == pytest.approx(reference.params.T.ravel(), abs=1e-7)
    assert table(model, "std_error") == pytest.approx(reference.bse.T.ravel(), rel=1e-5)
    assert [statistics(model)[name] for name in ("aic", "null_deviance")] == pytest.approx(
        [reference.aic, -2 * reference.llnull]
    )
    assert probabilities(api, model, data) == pytest.approx(reference.predict(x).T, abs=1e-7)


@pytest.mark.parametrize(
    "penalty", [None, {"type": "ridge", "strength": 0.05}, {"type": "lasso", "strength": 0.05}, {"type": "lasso"}]
)
def test_two_classes_are_logistic_regression(api, rng, penalty):
    data = {
        "x": (x := rng.normal(size=200)),
        "z": rng.normal(size=200),
        "k": rng.integers(1, 4, 200),
        "y": rng.binomial(1, special.expit(x)),
    }
    several, two = (
        api.fit(data, target="y", frequency="k", family=f, penalty=penalty) for f in ("multinomial", "binomial")
    )
    assert column(several) == pytest.approx(column(two), abs=1e-6)


def test_a_class_that_a_level_never_takes_has_probability_zero_there(api):
    data = {"g": list("aaaaaabbbb"), "y": ["bus", "car", "car", "walk", "walk", "walk", "bus", "car", "car", "car"]}
    model = api.fit(data, target="y", family="multinomial")
    assert [row["status"] for row in only_fit(model)["coefficients"]] == ["ok", "ok", "ok", "separated"]
    assert "separation" in codes(model)
    assert pytest.approx(np.array([[1, 2, 3], [1.5, 4.5, 0]]) / 6) == probabilities(api, model, {"g": ["a", "b"]}).T
    assert (
        api.refusal("/fit", {"x": [1, 2, 3, 4, 5, 6], "y": list("aabbcc")}, target="y", family="multinomial")["code"]
        == "separation"
    )


def test_an_aliased_function_is_aliased_for_every_class(api, rng):
    data = trips(rng, 200)
    model = api.fit({**data, "z": 2 * data["x"]}, formula="y ~ x + z", family="multinomial")
    assert [row["status"] for row in only_fit(model)["coefficients"]] == ["ok", "ok", "aliased"] * 2
    reply = api.predict(model, {"x": [1, 1, None], "z": [2, 3, 2]})
    assert reply["predictions"]["y"]["label"] == ["car", None, None]
    assert codes(reply) == {"not_estimable", "missing_inputs"}


def test_diagnostics_give_what_applies_and_say_what_does_not(api, rng):
    data, new = trips(rng, 300), trips(rng, 100)
    model, smaller = (api.fit(data, formula=formula, family="multinomial") for formula in ("y ~ x + g", "y ~ x"))
    found = api.diagnose(model, new, include="terms", cross_validation={})
    chances = probabilities(api, model, new)[np.searchsorted(CLASSES, new["y"]), np.arange(100)]
    assert found["holdout"]["log_loss"] == pytest.approx(-np.log(chances).mean())
    assert 0.45 < found["cross_validation"]["accuracy"] < 0.75
    rise = statistics(smaller)["deviance"] - statistics(model)["deviance"]
    assert (found["terms"][1]["df"], found["terms"][1]["statistic"]) == (2, pytest.approx(rise))
    (test,) = api.post("/compare", json={"model_ids": [smaller["model_id"], model["model_id"]]}).json()["tests"]
    assert test["statistic"] == pytest.approx(rise)
    assert found["checks"]["linearity"]["verdict"] == "ok"
    assert "multinomial" in api.refusal("/diagnostics", model_id=model["model_id"], bias_variance={})["detail"]
