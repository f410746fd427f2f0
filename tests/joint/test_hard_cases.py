"""Data with no ordinary fit gets a status, a warning or a refusal, and never a huge coefficient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError

from fitting.reference import take, warning
from glmserve.core.errors import RefusalError
from glmserve.schemas.fit import FitSpec
from harness import codes, statistics
from joint.local import figures, rows_of, stacked

RNG = np.random.default_rng(1)
X, G = RNG.normal(size=600), np.array(list("abc") * 200)
DATA, IS_C = {"x": X, "g": G}, G == "c"
NARROW = RNG.binomial(6, 0.3, 600)
INFLATED = RNG.negative_binomial(5, 5 / (5 + np.exp(1 + 0.3 * X))) * (RNG.random(600) > 0.3)
GRADES = np.digitize(X + RNG.logistic(size=600), [-1, 0, 1.5])


def statuses(model):
    return [row["status"] for row in rows_of(model)]


def refusal(local, y, data=DATA, **fields):
    with pytest.raises(RefusalError) as caught:
        local.fit(data | {"y": y}, **{"formula": "y ~ x + g"} | fields)
    return caught.value


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("zero", ["~ 1", "~ g"])
def test_extra_zeros_and_extra_spread_that_vanish_leave_the_poisson_fit(local, family, zero):
    data = DATA | {"y": NARROW}
    model = local.fit(data, formula="y ~ x", family=family, zero_model={"type": "inflated", "formula": zero})
    plain = local.fit(data, formula="y ~ x", family="poisson")
    assert codes(model) == {"boundary"} and set(statuses(model)[2:]) == {"separated"}
    for field in ("estimate", "std_error"):
        assert_allclose(figures(model, field)[:2], figures(plain, field), rtol=1e-6)
    assert statistics(model)["log_likelihood"] == pytest.approx(statistics(plain)["log_likelihood"], rel=1e-12)


def test_a_zero_part_can_vanish_in_one_level(local):
    data, zero = DATA | {"y": np.where(IS_C, NARROW, INFLATED)}, {"type": "inflated", "formula": "~ g"}
    model = local.fit(data, formula="y ~ g", family="poisson", zero_model=zero)
    assert statuses(model) == ["ok"] * 5 + ["separated"] and warning(model, "boundary")["count"] == 200
    assert local.predict(model, {"g": ["c"]})["mean"] == [pytest.approx(NARROW[IS_C].mean())]


@pytest.mark.parametrize(("kind", "status"), [("inflated", "separated"), ("hurdle", "aliased")])
def test_a_level_of_only_zeros_changes_nothing_else(local, kind, status):
    data = DATA | {"y": INFLATED * ~IS_C}
    fields = {"formula": "y ~ x + g", "family": "negative_binomial", "zero_model": {"type": kind, "formula": "~ g"}}
    model, rest = local.fit(data, **fields), local.fit(take(data, ~IS_C), **fields)
    assert [statuses(model)[place] for place in (3, 7)] == [status, "separated"] and "separation" in codes(model)
    for field in ("estimate", "std_error"):
        assert_allclose(np.delete(figures(model, field), [3, 7]), figures(rest, field), rtol=1e-6)
    found = local.predict(model, {"x": [0], "g": ["c"]}, include="zero_probability", interval="prediction")
    assert [found[name] for name in ("mean", "upper", "zero_probability")] == [[0], [0], [pytest.approx(1)]]


def test_an_infinite_nu_is_the_gaussian_fit(local, rng):
    data = DATA | {"y": X + rng.uniform(size=600)}
    model, plain = (local.fit(data, formula="y ~ x", family=own) for own in ("student_t", "gaussian"))
    assert statistics(model)["nu"] is None and "ν is infinite" in warning(model, "boundary")["message"]
    assert_allclose(figures(model)[:2], figures(plain), rtol=1e-8)


def test_wild_rows_hardly_move_a_fit_with_heavy_tails(local, rng):
    model = local.fit(
        DATA | {"y": np.where(X > 2, 1e20, X + rng.normal(size=600))}, formula="y ~ x", family="student_t"
    )
    assert_allclose(figures(model)[:2], [0, 1], atol=0.15)
    assert "heavy_tails" in codes(model)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "beta", "student_t"])
def test_a_variance_that_runs_to_zero_is_refused_with_its_row(local, rng, family):
    data = DATA | {"g": np.where(np.arange(600) == 17, "z", G)}
    error = refusal(local, rng.beta(3, 4, 600), data, family=family, dispersion_model={"formula": "~ g"})
    assert error.code == "not_converged" and "variance runs to 0" in error.detail and "row 17" in error.detail


def test_a_theta_that_runs_to_zero_is_refused(local, rng):
    y = rng.zipf(2.2, 600) * (X > 0)
    assert "θ runs to 0" in refusal(local, y, family="negative_binomial", zero_model={"type": "hurdle"}).detail


@pytest.mark.parametrize(
    ("y", "fields", "words"),
    [
        (np.where(X > 2, 1, 0.5), {"family": "beta"}, "strictly between 0 and 1"),
        (NARROW + 1, {"family": "poisson", "zero_model": {"type": "hurdle"}}, "is never 0"),
        (np.where(NARROW == 2, 2.5, NARROW), {"family": "poisson", "zero_model": {"type": "inflated"}}, "whole number"),
        (np.array(["low", "mid", "top", "top"])[GRADES], {"family": "ordinal"}, "`classes`"),
        (GRADES, {"family": "ordinal", "classes": [0, 1, 2]}, "not among the `classes`"),
        (np.digitize(X, [-1, 1]), {"family": "ordinal"}, "predicted perfectly by 'x'"),
        (X, {"dispersion_model": {"formula": "y ~ x"}}, "nothing on the left"),
    ],
)
def test_refusals_name_their_cause(local, y, fields, words):
    assert words in refusal(local, y, **fields).detail


def test_a_class_with_no_rows_is_left_out(local):
    data = DATA | {"y": np.array(["low", "mid", "top", "top"])[GRADES]}
    model = local.fit(data, formula="y ~ x", family="ordinal", classes=["top", "rare", "mid", "low"])
    assert [row["name"] for row in rows_of(model)] == ["x", "top|mid", "mid|low"] and figures(model)[0] < 0
    assert "'rare'" in warning(model, "empty_class")["message"]
    found = local.predict(model, {"x": [-4, 6]}, quantiles=[0.5])
    assert found["label"] == found["quantiles"]["0.5"] == ["low", "top"]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_a_level_that_is_always_in_the_top_class_is_separated(local, link):
    data, fields = DATA | {"y": np.where(IS_C, 3, GRADES)}, {"formula": "y ~ x + g", "family": "ordinal", "link": link}
    model = local.fit(data, **fields)
    assert statuses(model) == ["ok", "ok", "separated", "ok", "ok", "ok"]
    assert_allclose(np.delete(figures(model), 2), figures(local.fit(take(data, ~IS_C), **fields)), rtol=1e-6)
    assert stacked(local.predict(model, {"x": [0], "g": ["c"]})["probabilities"]).ravel().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"family": "gamma", "zero_model": {"type": "inflated"}}, "inflated `zero_model` does not apply to the gamma"),
        ({"family": "poisson", "dispersion_model": {}}, "`dispersion_model` does not apply to the poisson"),
        (
            {"family": "poisson", "zero_model": {"type": "hurdle"}, "link": "sqrt"},
            "with a `zero_model` takes the links",
        ),
        ({"dispersion_model": {}, "penalty": {"type": "lasso"}}, "gaussian family with a `dispersion_model`"),
        ({"dispersion_model": {}, "dispersion": 2}, "known `dispersion`"),
        ({"family": "negative_binomial", "theta": 2, "dispersion_model": {}}, "leave `theta` out"),
        ({"family": "quantile", "solver": {"type": "lbfgs"}}, "does not apply to the quantile"),
        ({"nu": 3}, "applies only to 'student_t'"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(fields, words):
    with pytest.raises(ValidationError, match=words):
        FitSpec.model_validate({"formula": "y ~ x", **fields})


def test_smooths_for_the_mean_and_the_spread_do_not_close_in_on_a_lone_row(local):
    for rng in map(np.random.default_rng, range(8)):
        x = np.append(rng.uniform(size=60), 1.6)
        data = {"x": x, "y": x + rng.normal(0, 0.3, 61)}
        model = local.fit(data, formula="y ~ s(x)", dispersion_model={"formula": "~ s(x)"})
        assert min(local.predict(model, data, include="variance")["variance"]) > 0.3**2 / 100


def test_a_level_of_one_row_in_the_dispersion_alone_is_named(local, rng):
    data = {"x": X, "g": np.where(np.arange(600) == 17, "z", G), "y": np.where(np.arange(600) == 17, 9, rng.normal(X))}
    model = local.fit(data, formula="y ~ x", dispersion_model={"formula": "~ g"})
    assert "'z'" in warning(model, "unreliable_errors")["message"]


@pytest.mark.parametrize("nu", [1, 2, 2.1, 9])
def test_a_prediction_interval_holds_the_confidence_interval_however_heavy_the_tails(local, rng, nu):
    model = local.fit({"x": X[:60], "y": X[:60] + rng.standard_t(2, 60)}, formula="y ~ x", family="student_t", nu=nu)
    mean, new = (local.predict(model, {"x": [100]}, interval=kind) for kind in ("confidence", "prediction"))
    assert new["lower"] < mean["lower"] < mean["upper"] < new["upper"]


def test_separation_beside_a_factor_of_one_level(local):
    data = {"y": [0, 0, 0, 1, 2, 3], "h": list("aaabbb"), "g": list("kkkkkk")}
    assert "separation" in codes(local.fit(data, formula="y ~ h + g", family="poisson"))
