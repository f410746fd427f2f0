"""Where a fit with groups has no ordinary answer, and what the checks find."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from glmserve.core.errors import RefusalError
from groups.common import DATA, N, checked, deviations, indicators, scored, taken
from harness import codes, column, only_fit, statistics
from joint.local import figures

G, H, X, Y = (DATA[name] for name in "ghxy")


def warning(model, code):
    return next(own for own in model["warnings"] if own["code"] == code)


def within(values):
    return values - (np.bincount(G, values) / np.bincount(G))[G]


def test_groups_that_do_not_differ_give_the_plain_fit(local):
    data = DATA | {"y": within(Y)}
    mixed, plain = (local.fit(data, formula=formula) for formula in ("y ~ x + (1 | g)", "y ~ x"))
    assert deviations(mixed) == [0] and "estimated as 0" in warning(mixed, "boundary")["message"]
    for field in ("estimate", "std_error", "p_value"):
        assert_allclose(figures(mixed, field), figures(plain, field), rtol=1e-4, atol=1e-9)


def test_slopes_that_follow_from_the_intercepts_have_a_correlation_of_one(local, rng):
    x, noise = np.tile([-1.0, 0, 1], 30), rng.normal(size=30).repeat(3) * np.tile([1, -2, 1], 30)
    data = {"g": np.arange(90) // 3, "x": x, "y": rng.normal(0, 3, 30).repeat(3) * (1 + x / 2) + noise / 3}
    model = local.fit(data, formula="y ~ x + (x | g)")
    assert only_fit(model)["random_effects"][0]["correlations"] == {"intercept:x": pytest.approx(1)}
    assert "±1" in warning(model, "boundary")["message"]


def test_theta_is_infinite_when_the_groups_explain_all_the_extra_spread(local, rng):
    data = DATA | {"y": rng.binomial(30, expit(rng.normal(-1, 0.8, 60))[G])}
    model, poisson = (
        local.fit(data, formula="y ~ x + (1 | g)", family=own) for own in ("negative_binomial", "poisson")
    )
    assert statistics(model)["theta"] is None and "boundary" in codes(model)
    assert_allclose(figures(model, "std_error"), figures(poisson, "std_error"), rtol=1e-3)


def test_a_separated_level_stays_separated_beside_random_effects(local):
    data = DATA | {"yes": DATA["yes"] * (DATA["kind"] != "b")}
    model = local.fit(data, formula="yes ~ x + kind + (1 | g)", family="binomial")
    rest = local.fit(data, formula="yes ~ x + kind + (1 | g)", family="binomial", where="kind != 'b'")
    assert column(model, "status")["kind[b]"] == "separated"
    assert column(model)["x"] == pytest.approx(column(rest)["x"], abs=1e-4)


def test_rows_that_an_effect_fits_perfectly_are_dropped_and_not_predicted(local):
    data = DATA | {"count": (DATA["count"] + 1) * (G != 4), "g": np.where(np.arange(N) == 0, 99, G)}
    model = local.fit(data, formula="count ~ x | g + h", family="poisson")
    is_dropped = np.isin(data["g"], (4, 99))
    assert warning(model, "rows_dropped")["rows"] == np.flatnonzero(is_dropped).tolist()
    assert (
        statistics(model)["n_rows"]
        == N - is_dropped.sum()
        == len(checked(local, model, include="rows")["rows"]["row"]) - is_dropped.sum()
    )
    results, warnings = scored(local, model, data)
    assert (np.isnan(results["mean"]) == is_dropped).all() and warnings == {"not_estimable"}


def test_rows_that_a_weight_separates_are_dropped(local):
    data = DATA | {"rare": 1.0 * ((DATA["count"] == 0) & (H == 3))}
    model = local.fit(data, formula="count ~ x + rare | g", family="poisson")
    rest = local.fit(data, formula="count ~ x | g", family="poisson", where="rare == 0")
    assert column(model) == {"x": pytest.approx(column(rest)["x"]), "rare": None}
    assert "separation" in codes(model)


def test_an_explained_input_is_aliased_and_a_row_that_breaks_it_is_not_predicted(local):
    model = local.fit(DATA, formula="y ~ z + x + I(x + h) | g + h")
    assert [*column(model, "status").values()] == ["aliased", "ok", "aliased"]
    rows = taken([0, 1]) | {"z": DATA["z"][:2] + np.array([0, 1])}
    assert np.isnan(scored(local, model, rows)[0]["mean"]).tolist() == [False, True]


def test_an_input_that_stands_in_for_a_level_is_said_to_mean_nothing(local):
    message = warning(local.fit(DATA, formula="y ~ z + x + factor(g)"), "aliased_columns")["message"]
    assert "The weight and p-value of 'z' mean nothing" in message


@pytest.mark.parametrize("third", ["", " + kind", " + I(g - h)"])
def test_levels_that_are_not_connected_count_rightly(local, third):
    data = DATA | {"h": H + 100 * (G // 20)}
    model = local.fit(data, formula=f"y ~ x | g + h{third}")
    factors = [G, data["h"], *{"": [], " + kind": [DATA["kind"]], " + I(g - h)": [G - data["h"]]}[third]]
    kept = np.ones(N, bool)
    kept[next((own["rows"] for own in model["warnings"] if own["code"] == "rows_dropped"), [])] = False
    assert statistics(model)["rank"] == 1 + np.linalg.matrix_rank(np.hstack([indicators(own[kept]) for own in factors]))
    if "I(" not in third:
        results, warnings = scored(local, model, {"x": [0, 0], "g": [1, 1], "h": [5, 105], "kind": ["a", "a"]})
        assert np.isnan(results["mean"]).tolist() == [False, True] and warnings == {"not_estimable"}


def test_panel_errors_do_not_depend_on_the_order_of_rows(local, rng):
    for by in (None, "g"):
        fields = {"formula": "y ~ x", "covariance": {"type": "HAC", "lags": 2, "order_by": "h", "by": by}}
        assert_allclose(*(figures(local.fit(own, **fields), "std_error") for own in (DATA, taken(rng.permutation(N)))))


@pytest.mark.parametrize(
    ("formula", "fields", "code"),
    [
        ("y ~ 1 | x ~ k", {}, "weak_instruments"),
        ("yes ~ x | g", {"family": "binomial"}, "incidental_parameters"),
        ("yes ~ x + (1 | kind)", {"family": "binomial"}, "unreliable_errors"),
    ],
)
def test_a_doubtful_fit_is_warned_of(local, formula, fields, code):
    assert code in codes(local.fit(DATA, formula=formula, **fields))


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("y ~ x + (1 | I(g > -1))", {}, "has one level"),
        ("y ~ x + (1 | g:h)", {}, "cannot be told from the noise"),
        ("y ~ factor(g) + (1 | g)", {}, "a weight of its own"),
        ("z ~ x + (1 | g)", {}, "fit every row exactly"),
        ("z > 0 ~ x + (1 | g)", {"family": "binomial"}, "runs to infinity"),
        ("y ~ (x | g) + (1 | g)", {}, "twice"),
        ("y ~ (x + I(2 * x) | g)", {}, "cannot be told apart"),
        ("y ~ (1 | g + h)", {}, "a grouping is a column"),
        ("y ~ x:(1 | g)", {}, "a term of its own"),
        ("y ~ (x | g)", {"family": "quantile"}, "marginal likelihood"),
        ("y ~ x + (1 | g)", {"covariance": {"type": "HC1"}}, "cluster by the grouping"),
        ("y ~ x + (1 | g)", {"covariance": {"type": "cluster", "by": "h"}}, "whole groups"),
        ("y ~ x + (1 | g)", {"penalty": {"type": "ridge"}}, "`penalty`"),
        ("y ~ x + (1 | g) | h", {}, "cannot go with random effects"),
        ("y ~ x | g:h", {}, "every row perfectly"),
        ("y ~ x | g | h", {}, "join the absorbed factors"),
        ("y ~ x | g", {"absorb": "h"}, "leave `absorb` out"),
        ("sparse ~ x | z", {"family": "poisson", "zero_model": {"type": "inflated"}}, "its own `formula`"),
        ("count ~ 1 | x ~ lever", {"family": "poisson"}, "for least squares"),
        ("y ~ 1 | x + z ~ lever", {}, "at least 2"),
        ("y ~ x | x ~ lever", {}, "stands only here"),
        ("y ~ z + x:z | x ~ lever", {}, "needs instruments too"),
        ("y ~ lever | x ~ lever", {}, "cannot be found"),
        ("y ~ 1 | g | x ~ z", {}, "cannot be found"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(local, formula, fields, words):
    with pytest.raises(RefusalError) as refusal:
        local.fit(DATA, formula=formula, **fields)
    assert words in refusal.value.detail


def violated(local, data, formula, **fields):
    checks = checked(local, local.fit(data, formula=formula, **fields))["checks"]
    return {name for name, check in checks.items() if check["verdict"] == "violated"}


@pytest.mark.parametrize("right", ["x + (1 | g)", "x | g"])
def test_the_checks_allow_for_the_groups(local, rng, right):
    g, noise = np.arange(1200) // 4, rng.normal(size=1200)
    data = {"g": g, "x": (x := rng.normal(size=1200)), "y": (y := x + rng.normal(0, 2, 300)[g] + noise)}
    assert violated(local, data, f"y ~ {right}") == set()
    assert "linearity" in violated(local, data | {"y": y + 0.3 * x**2}, f"y ~ {right}")
    echoing = data | {"g": g // 5, "y": x + noise + 0.6 * np.roll(noise, 1)}
    assert "independence" in violated(local, echoing, f"y ~ {right}")


def test_skewed_effects_are_found(local, rng):
    g = np.arange(2000) // 10
    assert violated(local, {"g": g, "y": rng.normal(rng.exponential(2, 200)[g])}, "y ~ (1 | g)") == {"random_effects"}


@pytest.mark.parametrize(("size", "deviation"), [(7, 4), (3, 8)])
def test_a_large_variance_of_small_binary_groups_is_found(local, size, deviation):
    for rng in map(np.random.default_rng, range(4)):
        g, x = np.arange(300 * size) // size, rng.normal(size=300 * size)
        data = {"g": g, "x": x, "y": rng.binomial(1, expit(x - 1 + rng.normal(0, deviation, 300)[g]))}
        assert deviations(local.fit(data, formula="y ~ x + (1 | g)", family="binomial")) == pytest.approx(
            [deviation], rel=0.4
        )


@pytest.mark.parametrize(
    ("size", "family", "right"),
    [(2, "gaussian", "x + (1 | g)"), (2, "gaussian", "x | g"), (3, "poisson", "x + (1 | g)")],
)
def test_very_small_groups_set_off_no_check(local, rng, size, family, right):
    g, x = np.arange(1000 * size) // size, rng.normal(size=1000 * size)
    eta = x / 2 + rng.normal(size=1000)[g]
    data = {"g": g, "x": x, "y": rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))}
    assert violated(local, data, f"y ~ {right}", family=family) == set()


def test_an_aliased_input_beside_random_effects_is_checked(local):
    assert "collinearity" in violated(local, DATA, "y ~ x + I(2 * x) + (1 | g)")
