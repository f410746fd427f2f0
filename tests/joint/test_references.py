"""Whole fits against R, and against the models of one predictor that they contain."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from harness import only_fit, statistics
from joint.local import figures, stacked
from joint.r_answers import ANSWERS, CASES, simulated

DATA = {name: column.to_numpy() for name, column in simulated().items()}
COVARIANCES = [
    *({"type": kind} for kind in ("model", "HC0", "HC1", "HC2", "HC3")),
    {"type": "cluster", "by": "site"},
    {"type": "HAC", "lags": 3},
]


def with_target(name):
    return DATA | {"y": DATA[name]}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_answer_of_r(local, name):
    model, answer = local.fit(DATA, **CASES[name][0]), json.loads(ANSWERS.read_text())[name]
    assert_allclose((figures(model) - answer["estimates"]) / answer["errors"], 0, atol=1e-3)
    assert_allclose(figures(model, "std_error"), answer["errors"], rtol=1e-3)
    assert_allclose(statistics(model)["log_likelihood"], answer["log_likelihood"], rtol=1e-9)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
@pytest.mark.parametrize("covariance", COVARIANCES, ids=lambda own: own["type"])
def test_two_classes_are_logistic_regression(local, family, covariance):
    data, fields = DATA | {"y": DATA["grade"] > 1}, {"formula": "y ~ x * g", "offset": "z", "weights": "k"}
    several, two = (local.fit(data, family=own, covariance=covariance, **fields) for own in (family, "binomial"))
    order = np.roll(np.arange(6), -1) if family == "ordinal" else np.arange(6)
    assert_allclose(abs(figures(several)), abs(figures(two))[order], rtol=1e-7)
    assert_allclose(figures(several, "std_error"), figures(two, "std_error")[order], rtol=1e-6)
    ours, theirs = (local.predict(own, data, interval="confidence", include="std_error") for own in (several, two))
    for field in ("lower", "upper", "std_error"):
        assert_allclose(ours[field]["true"], theirs[field], rtol=1e-6)


@pytest.mark.parametrize("covariance", COVARIANCES[:2] + COVARIANCES[3:], ids=lambda own: own["type"])
def test_the_zero_part_of_a_hurdle_is_logistic_regression(local, covariance):
    data, zero = with_target("count"), {"type": "hurdle", "formula": "~ ns(z, 2) + g"}
    whole = local.fit(data, formula="y ~ x + g", family="negative_binomial", zero_model=zero, covariance=covariance)
    alone = local.fit(data, formula="I(y == 0) ~ ns(z, 2) + g", family="binomial", covariance=covariance)
    for field in ("estimate", "std_error"):
        assert_allclose(figures(whole, field)[-5:], figures(alone, field), rtol=1e-6)


def test_a_constant_spread_is_least_squares_with_its_exact_prediction_interval(local):
    data, fields = with_target("size"), {"formula": "y ~ x + g", "weights": "k"}
    joint, plain = local.fit(data, dispersion_model={}, **fields), local.fit(data, **fields)
    assert_allclose(figures(joint)[:4], figures(plain), rtol=1e-8)
    assert_allclose(statistics(joint)["aic"], statistics(plain)["aic"])
    ours, theirs = (
        local.predict(own, data, interval="prediction", level=0.8, quantiles=[0.1, 0.5, 0.9]) for own in (joint, plain)
    )
    for result in (ours, theirs):
        assert_allclose(stacked(result["quantiles"]), [theirs["lower"], theirs["mean"], theirs["upper"]], atol=1e-7)
    assert_allclose([ours["lower"], ours["upper"]], [theirs["lower"], theirs["upper"]], atol=1e-7)


@pytest.mark.parametrize(("family", "figure"), [("negative_binomial", "theta"), ("tweedie", "power")])
def test_a_constant_dispersion_gives_the_plain_family(local, family, figure):
    data = with_target("count") if figure == "theta" else DATA | {"y": DATA["count"] * DATA["share"]}
    joint, plain = (local.fit(data, formula="y ~ x", family=family, dispersion_model=own) for own in ({}, None))
    for name in (figure, "aic"):
        assert_allclose(statistics(joint)[name], statistics(plain)[name], rtol=1e-5)
    assert_allclose(figures(joint)[:2], figures(plain), rtol=1e-5)


def test_the_chance_of_zero_is_the_distributions(local):
    model = local.fit(with_target("count"), formula="y ~ x", family="negative_binomial")
    found, theta = local.predict(model, DATA, include="zero_probability"), statistics(model)["theta"]
    assert_allclose(found["zero_probability"], stats.nbinom.pmf(0, theta, theta / (theta + np.array(found["mean"]))))


def test_a_term_test_is_the_comparison_with_the_model_that_lacks_it(local):
    data = with_target("size")
    plain, spread, both = (
        local.fit(data, formula="y ~ x", dispersion_model=own)
        for own in (None, {"formula": "~ z"}, {"formula": "~ z + g"})
    )
    first, second = local.compare(plain, spread, both)["tests"]
    logs = [statistics(own)["log_likelihood"] for own in (plain, spread, both)]
    assert_allclose([first["statistic"], second["statistic"]], 2 * np.diff(logs))
    tested = local.diagnose(both, include="terms")["terms"]
    assert [(own["name"], own.get("part"), own["df"]) for own in tested] == [
        ("x", None, 1),
        ("z", "dispersion", 1),
        ("g", "dispersion", 2),
    ]
    assert (first["df"], second["df"], tested[2]["statistic"]) == (1, 2, pytest.approx(second["statistic"]))
    other = local.fit(data, formula="y ~ x", dispersion_model={"formula": "~ g"})
    assert local.compare(spread, other)["warnings"][0]["code"] == "not_nested"


def test_smooths_in_two_parts_find_their_own_curves(local, rng):
    x, z = rng.uniform(size=(2, 3000))
    data = {"x": x, "z": z, "y": rng.normal(np.sin(6 * x), np.exp(np.cos(6 * z) / 2))}
    model = local.fit(data, formula="y ~ s(x) + s(z)", dispersion_model={"formula": "~ s(x) + s(z)"})
    fit, found = only_fit(model), local.predict(model, data, include="variance")
    assert [own["edf"] > 4 for part in (fit, fit["parts"]["dispersion"]) for own in part["terms"]] == [1, 0, 0, 1]
    assert np.std(found["mean"] - np.sin(6 * x)) < 0.08 and np.std(np.log(found["variance"]) - np.cos(6 * z)) < 0.12


def test_a_ridge_minimises_its_objective_whatever_the_units(local):
    data, fields = with_target("size"), {"formula": "y ~ x", "dispersion_model": {"formula": "~ z"}}
    ridge = {"type": "ridge", "strength": 0.3}
    found, larger = (figures(local.fit(data | {"y": data["y"] * unit}, penalty=ridge, **fields)) for unit in (1, 100))
    x, z, y = data["x"], data["z"], data["y"]

    def loss(w):
        fit = -stats.norm.logpdf(y, w[0] + w[1] * x, np.exp((w[2] + w[3] * z) / 2)).mean()
        return fit + 0.3 * ((w[1] * x.std() / y.std()) ** 2 + (w[3] * z.std()) ** 2) / 2

    assert_allclose([(loss(found + step) - loss(found - step)) / 2e-5 for step in 1e-5 * np.eye(4)], 0, atol=1e-7)
    assert_allclose(larger, found * [100, 100, 1, 1] + [0, 0, np.log(1e4), 0], rtol=1e-7)


def test_comparisons_do_not_depend_on_their_order_and_name_likelihoods_that_differ(local):
    data, fields = with_target("share"), {"family": "gamma", "weights": "k"}
    joint, plain = (
        local.fit(data, formula="y ~ x", dispersion_model={}, **fields),
        local.fit(data, formula="y ~ x + z", **fields),
    )
    forwards, backwards = local.compare(joint, plain), local.compare(plain, joint)
    assert forwards["tests"][0]["statistic"] == pytest.approx(backwards["tests"][0]["statistic"])
    assert [warning["code"] for warning in forwards["warnings"]] == ["not_comparable"]
