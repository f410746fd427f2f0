"""Scales, edges and sparse events, on which a path or a smoothness search can stop in the wrong place."""

import numpy as np
import pytest
from scipy import optimize, special

from harness import codes, column, only_fit, statistics


@pytest.fixture
def normals(rng):
    return rng.normal(size=(3, 300))


@pytest.mark.parametrize("unit", [1, 1e3, 1e6])
def test_an_elastic_net_finds_the_slopes_in_any_unit(api, normals, unit):
    x, z, noise = normals
    model = api.fit({"x": x, "z": z, "y": (x + z + noise) * unit}, target="y", penalty={"type": "elastic_net"})
    assert column(model)["x"] / unit == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["ridge", "lasso"])
def test_a_path_crosses_the_gap_between_two_scales(api, normals, kind):
    x, z, noise = normals
    model = api.fit(
        {"x": x * 5e4, "z": z, "y": x + z + noise}, target="y", penalty={"type": kind, "standardize": False}
    )
    assert column(model)["z"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("formula", ["y ~ g + x - 1", "y ~ one + x - 1"])
def test_a_path_without_an_intercept_goes_on_past_the_mean(api, normals, formula):
    x, z, noise = normals
    data = {"x": x, "g": np.where(z > 0, "a", "b"), "one": np.ones(300), "y": 100 + x + noise}
    assert column(api.fit(data, formula=formula, penalty={"type": "lasso"}))["x"] == pytest.approx(1, abs=0.2)


def test_cross_validation_needs_events_in_more_than_one_fold(api, normals):
    data = {"x": normals[0], "y": np.arange(300) == 5}
    problem = api.refusal("/fit", data, target="y", family="binomial", penalty={"type": "lasso"})
    assert "Give `strength` a value" in problem["detail"]


def test_a_lasso_reaches_an_optimum_on_the_edge(api, normals):
    x, z, noise = normals
    y, design = x + z + noise > 1, np.column_stack([np.ones(300), x, z])

    def loss(w):
        eta = np.minimum(design @ w, -1e-12)
        return -np.where(y, eta, np.log(-np.expm1(eta))).mean() + 0.01 * (x.std() * w[1] + z.std() * w[2])

    inside = optimize.LinearConstraint(design, ub=0)
    best = optimize.minimize(loss, [-2, 0.1, 0.1], method="SLSQP", constraints=inside, tol=1e-12)
    penalty = {"type": "lasso", "strength": 0.01}
    model = api.fit({"x": x, "z": z, "y": y}, target="y", family="binomial", link="log", penalty=penalty)
    assert list(column(model).values()) == pytest.approx(best.x, abs=1e-4)
    assert statistics(model)["edf"] == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_path_runs_its_length_under_the_identity_link(api, rng, normals, family):
    x, z, noise = normals
    y = rng.poisson(np.exp(x / 2 + z / 2)) if family == "poisson" else np.exp(2 + x / 2 + z / 2 + noise / 5)
    fields = {"data": {"x": x, "z": z, "y": y}, "target": "y", "family": family, "link": "identity"}
    model, free = api.fit(**fields, penalty={"type": "lasso"}), api.fit(**fields)
    weakest = only_fit(model)["penalty"]["path"][-1]["estimates"]
    assert weakest == pytest.approx(list(column(free).values()), rel=0.02)


@pytest.mark.parametrize("solver", ["lbfgs", "gradient_descent"])
@pytest.mark.parametrize("seed", range(3, 7))
def test_gradient_solvers_refuse_separated_rows(api, solver, seed):
    x, z = np.random.default_rng(seed).normal(size=(2, 100))
    fields = {"target": "y", "family": "binomial", "solver": {"type": solver, "max_iterations": 2000}}
    assert api.refusal("/fit", {"x": x, "z": z, "y": x > 0}, **fields)["code"] in ("separation", "not_converged")


def test_a_ridge_path_over_many_levels_matches_the_fit_at_its_strength(api, rng):
    g = rng.integers(600, size=5000)
    data = {"g": g.astype(str), "y": rng.poisson(np.exp(rng.normal(0, 0.4, 600)[g]))}
    fields = {"data": data, "formula": "y ~ factor(g)", "family": "poisson"}
    model = api.fit(**fields, penalty={"type": "ridge"})
    chosen = only_fit(model)["penalty"]
    assert chosen["path"][0]["strength"] > chosen["strength"] > chosen["path"][-1]["strength"]
    assert column(model) == pytest.approx(
        column(api.fit(**fields, penalty={"type": "ridge", "strength": chosen["strength"]})), abs=1e-7
    )


@pytest.mark.parametrize("seed", [3, 8])
def test_smoothness_settles_on_nearly_separated_rows(api, seed):
    x, z, draws = np.random.default_rng(seed).random((3, 100))
    truth = special.expit(6 * np.sin(6 * x))
    model = api.fit({"x": x, "z": z, "y": draws < truth}, formula="y ~ s(x) + s(z)", family="binomial")
    assert np.abs(api.predict(model, {"x": x, "z": z})["predictions"]["y"]["mean"] - truth).mean() < 0.08


def test_a_far_code_for_missing_values_is_named(api, rng):
    x = rng.random(400)
    data = {"x": np.append(1e8, x[1:]), "y": rng.normal(np.sin(6 * x), 0.3)}
    assert "'x' runs from" in api.refusal("/fit", data, formula="y ~ s(x)")["detail"]


def test_a_number_as_by_is_a_varying_slope(api, normals):
    x, z, noise = normals
    data = {"x": x, "z": z, "y": np.sin(x) * z + 0.1 * noise}
    for formula in ("y ~ s(x, by = z)", "y ~ z + s(x):z"):
        assert statistics(api.fit(data, formula=formula))["dispersion"] == pytest.approx(0.01, rel=0.3)


def test_curves_beside_a_common_one_do_not_depend_on_the_labels(api, normals):
    x, z, noise = normals
    y = np.sin(x) + (z > 0) * np.cos(2 * x) + 0.2 * noise
    first, second = (
        statistics(api.fit({"x": x, "y": y, "g": np.where(z > 0, *labels)}, formula="y ~ g + s(x) + s(x, by = g)"))
        for labels in ("ab", "ba")
    )
    assert first["edf"] == pytest.approx(second["edf"], abs=0.01)


def test_a_random_slope_does_not_depend_on_its_unit(api, rng, normals):
    x, _, noise = normals
    g = rng.integers(20, size=300)
    data, formula = {"g": g, "y": rng.normal(size=20)[g] * x + noise}, "y ~ x + x:random_effect(g)"
    sizes = [statistics(api.fit(data | {"x": x * unit}, formula=formula))["edf"] for unit in (1e-7, 1, 1e7)]
    assert sizes == pytest.approx([sizes[1]] * 3, abs=0.01)


def test_a_start_is_checked_and_left_out_of_a_refit(api, normals):
    x, _, noise = normals
    fields = {"data": {"x": x, "y": x * x + noise}, "target": "y"}
    assert "has 1 weights" in api.refusal("/fit", **fields, solver={"type": "auto", "start": [1]})["detail"]
    model = api.fit(**fields, solver={"type": "auto", "start": [1, 0]})
    assert not codes(api.fit(**api.diagnose(model)["checks"]["linearity"]["refit"]))
