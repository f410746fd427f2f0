"""Fits against R, against the same model written with indicators, and against the likelihood's own definition."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from glmserve.core.groups import equations, factors
from groups.common import DATA, N, checked, deviations, indicators, scored, taken
from groups.r_answers import ANSWERS, MIXED, PANEL
from harness import column, only_fit, statistics
from joint.local import figures

R = json.loads(ANSWERS.read_text())


def of_the_mean(model, field="estimate"):
    return list(column(model, field).values())


@pytest.mark.parametrize("name", MIXED)
def test_random_effects_give_the_answer_of_r(local, name):
    (formula, fields, _), answer = MIXED[name], R[name]
    model = local.fit(DATA, formula=formula, **fields)
    assert_allclose(np.subtract(of_the_mean(model), answer["estimates"]) / answer["errors"], 0, atol=2e-3)
    assert_allclose(of_the_mean(model, "std_error"), answer["errors"], rtol=1e-3)
    assert_allclose(deviations(model), answer["deviations"], rtol=1e-3)
    assert_allclose(
        [statistics(model)[key] for key in ("log_likelihood", "aic")],
        [answer["log_likelihood"], answer["aic"]],
        rtol=1e-6,
    )
    if "df" in answer:
        assert_allclose(of_the_mean(model, "df"), answer["df"], rtol=2e-3)


@pytest.mark.parametrize("name", PANEL)
def test_panels_give_the_answer_of_r(local, name):
    (formula, fields, _), answer = PANEL[name], R[name]
    model = local.fit(DATA, formula=formula, **fields)
    assert_allclose(figures(model), answer["estimates"], rtol=1e-6)
    assert_allclose(figures(model, "std_error"), answer["errors"], rtol=1e-5)
    assert statistics(model)["n_rows"] == answer.get("n_rows", N)
    if "first_stage" in answer:
        assert only_fit(model)["first_stage"] == [{"name": "x", "statistic": pytest.approx(answer["first_stage"])}]


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ x * kind", {"weights": "k", "offset": "lever"}),
        ("y ~ s(x)", {}),
        ("amount ~ ns(x, 3)", {"family": "gamma"}),
        ("amount ~ x", {"family": "tweedie", "power": 1.5}),
        ("count + 1 ~ x", {"family": "negative_binomial"}),
        ("count + 1 ~ x", {"family": "quasipoisson", "link": "sqrt"}),
        ("share ~ x", {"family": "quasibinomial", "link": "cloglog"}),
    ],
)
def test_absorbing_equals_a_term_for_each_factor(local, formula, fields):
    absorbed = local.fit(DATA, formula=f"{formula} | g + h", **fields)
    whole = local.fit(DATA, formula=f"{formula} + factor(g) + factor(h)", **fields)
    rtol = 1e-3 if "s(x)" in formula else 2e-5
    for field in ("estimate", "std_error"):
        ours = column(absorbed, field)
        assert ours == pytest.approx({name: column(whole, field)[name] for name in ours}, rel=rtol, abs=rtol / 10)
    for key in ("deviance", "df_residual", "aic", "theta"):
        assert_allclose(*(np.array(statistics(own)[key], float) for own in (absorbed, whole)), rtol=rtol)
    for key in ("mean", "std_error"):
        assert_allclose(
            *(scored(local, own, DATA, include="std_error")[0][key] for own in (absorbed, whole)), rtol=rtol, atol=rtol
        )
    leverages = (checked(local, own, include="rows")["rows"]["leverage"] for own in (absorbed, whole))
    assert_allclose(*leverages, rtol=10 * rtol)


@pytest.mark.parametrize("most_shared", [0, 10**6])
def test_predictions_solve_the_mixed_model_equations(local, monkeypatch, most_shared):
    monkeypatch.setattr(equations, "MOST_SHARED", most_shared)
    model, x = local.fit(DATA, formula="y ~ x + (1 + x | g) + (1 | h)"), DATA["x"]
    by_g, by_h = only_fit(model)["random_effects"]
    spread, noise = np.array([*by_g["std_deviations"].values()]), statistics(model)["dispersion"]
    own = np.outer(spread, spread) * (np.eye(2) + (1 - np.eye(2)) * by_g["correlations"]["intercept:x"])
    whole = np.column_stack(
        [np.ones(N), x, indicators(DATA["g"]), indicators(DATA["g"]) * x[:, None], indicators(DATA["h"])]
    )
    prior = np.zeros((whole.shape[1],) * 2)
    prior[2:122, 2:122], prior[122:, 122:] = (
        np.kron(np.linalg.inv(own), np.eye(60)),
        np.eye(12) / by_h["std_deviations"]["intercept"] ** 2,
    )
    covariance = np.linalg.inv(whole.T @ whole / noise + prior)
    results, _ = scored(local, model, DATA, include="std_error")
    assert_allclose(results["mean"], whole @ covariance @ whole.T @ DATA["y"] / noise, atol=1e-9)
    assert_allclose(results["std_error"] ** 2, np.einsum("ij,jk,ik->i", whole, covariance, whole), rtol=1e-8)

    typical, _ = scored(local, model, {"x": [2.0]}, include="std_error", random_effects=False)
    new, warnings = scored(local, model, {"x": [2.0], "g": [99], "h": [99]}, include="std_error")
    assert_allclose([typical["mean"], new["mean"]], figures(model) @ [1, 2])
    assert_allclose(typical["std_error"] ** 2, [1, 2] @ covariance[:2, :2] @ [1, 2])
    assert_allclose(new["std_error"] ** 2 - typical["std_error"] ** 2, [1, 2] @ own @ [1, 2] + 1 / prior[-1, -1])
    assert warnings == {"unseen_level"}


def test_quadrature_gives_the_integral_for_small_groups_with_a_large_variance(local, rng):
    g, x = np.arange(240) // 3, rng.normal(size=240)
    y = rng.random(240) < special.expit(x + rng.normal(0, 4, 80)[g])
    model = local.fit({"g": g, "x": x, "y": y}, formula="y ~ x + (1 | g)", family="binomial")

    def log_likelihood(intercept, slope, deviation):
        def density(u):
            return special.expit((2 * y - 1) * (intercept + slope * x + deviation * u)).reshape(-1, 3).prod(
                axis=1
            ) * stats.norm.pdf(u)

        return np.log(integrate.quad_vec(density, -9, 9, epsabs=1e-12)[0]).sum()

    best = np.append(figures(model), deviations(model))
    assert statistics(model)["log_likelihood"] == pytest.approx(log_likelihood(*best), abs=2e-3)
    assert all(
        log_likelihood(*best + move) < log_likelihood(*best) for move in 0.03 * np.vstack([np.eye(3), -np.eye(3)])
    )


def test_a_treatment_of_whole_clusters_is_tested_on_their_means(local, rng):
    g = np.arange(120) // 20
    y = rng.normal(rng.normal(size=6)[g])
    model = local.fit({"g": g, "treated": g % 2, "y": y}, formula="y ~ treated + (1 | g)")
    means = y.reshape(6, 20).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2])
    assert column(model, "df")["treated"] == pytest.approx(4, rel=1e-3)
    assert column(model, "p_value")["treated"] == pytest.approx(expected.pvalue, rel=1e-3)
    assert checked(local, model, include="terms")["terms"][0]["p_value"] == pytest.approx(expected.pvalue, rel=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_sparse_equations_give_the_fit_of_dense_ones(local, rng, monkeypatch, family):
    room = rng.integers(900, size=3000)
    school, x = room // 3, rng.normal(size=3000)
    eta = (
        sum(rng.normal(0, 0.5, 900)[own] for own in (room, school, school // 10)) + rng.normal(0, 0.3, 900)[school] * x
    )
    data = {"room": room, "school": school, "town": school // 10, "x": x, "y": rng.poisson(np.exp(eta))}
    fields, used = {"formula": "y ~ x + (1 | room) + (1 + x | school) + (1 | town)", "family": family}, []
    monkeypatch.setattr(
        factors._SparseFactor,
        "inverse",
        lambda own, inverse=factors._SparseFactor.inverse: used.append(1) or inverse(own),
    )
    sparse = local.fit(data, **fields)
    monkeypatch.setattr(factors, "_ALWAYS_DENSE", 10_000)
    assert used
    dense = local.fit(data, **fields)
    assert_allclose(deviations(sparse), deviations(dense), rtol=1e-5)
    leverage = checked(local, sparse, include="rows")["rows"]["leverage"]
    assert sum(leverage) == pytest.approx(statistics(sparse)["edf"], rel=1e-6 if family == "gaussian" else 1e-3)
    assert_allclose(figures(sparse, "std_error"), figures(dense, "std_error"), rtol=1e-5)


def test_effects_that_few_rows_join_are_found_exactly(local, rng):
    """A chain of firms, each joined to the next by one worker, is the slowest case for an iteration."""
    worker = np.arange(2400) // 4
    firm, x = worker + (np.arange(2400) % 4 == 3), rng.normal(size=2400)
    data = taken(
        np.arange(2399), {"worker": worker, "firm": firm, "x": x + firm / 50, "y": rng.normal(x + np.sin(firm))}
    )
    model = local.fit(data, formula="y ~ x | worker + firm")
    whole = np.column_stack([data["x"], indicators(data["worker"]), indicators(data["firm"])[:, 1:]])
    (slope, *_), (squares,), rank, _ = np.linalg.lstsq(whole, data["y"])
    assert [*figures(model), statistics(model)["deviance"], statistics(model)["rank"]] == pytest.approx(
        [slope, squares, rank], rel=1e-8
    )


def test_a_comparison_is_by_maximum_likelihood(local):
    small, large = (local.fit(DATA, formula=formula) for formula in ("y ~ x + (1 | g)", "y ~ x + z + (1 + x | g)"))
    by_laplace = (local.fit(DATA, formula=own["spec"]["formula"], dispersion_model={}) for own in (small, large))
    inner, outer = (statistics(own) for own in by_laplace)
    result = local.compare(small, large)
    assert [own["aic"] for own in result["models"]] == pytest.approx([inner["aic"], outer["aic"]])
    assert result["tests"][0]["df"] == 3
    assert result["tests"][0]["statistic"] == pytest.approx(2 * (outer["log_likelihood"] - inner["log_likelihood"]))
    assert local.compare(small, local.fit(DATA, formula="y ~ x + (1 | h)"))["tests"] == []
