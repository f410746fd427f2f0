import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special
from scipy.interpolate import CubicSpline

from benchmarks.study.scenarios import MODELS
from harness import codes, column, only_fit, statistics


def curve(rng, n=200, noise=0.3):
    x = rng.uniform(0, 1, n)
    return {"x": x, "y": rng.normal(np.sin(2 * np.pi * x), noise)}


def means(api, model, data, **fields):
    return np.array(api.predict(model, data, **fields)["predictions"]["y"]["mean"])


def test_reml_matches_a_direct_minimisation(api, rng):
    data = curve(rng)
    model = api.fit(data, formula="y ~ s(x, k = 8)")
    knots, y = np.array(model["terms"][0]["learned"]["knots"]), data["y"]
    cardinal, grid = CubicSpline(knots, np.eye(8), bc_type="natural"), np.linspace(knots[0], knots[-1], 20_001)
    x, second = cardinal(data["x"]), cardinal(grid, 2)
    penalty = np.trapezoid(second[:, :, None] * second[:, None], grid, axis=0)

    def solved(log):
        hessian = x.T @ x + np.exp(log) * penalty
        weights = np.linalg.solve(hessian, x.T @ y)
        squares = np.sum((y - x @ weights) ** 2) + np.exp(log) * weights @ penalty @ weights
        return (len(y) - 2) * np.log(squares) + np.linalg.slogdet(hessian)[1] - 6 * log, hessian, weights

    _, hessian, weights = solved(optimize.minimize_scalar(lambda log: solved(log)[0], bounds=(-20, 5)).x)
    edf = np.trace(np.linalg.solve(hessian, x.T @ x))
    assert statistics(model)["edf"] == pytest.approx(edf, abs=2e-3)
    assert only_fit(model)["terms"][0]["edf"] == pytest.approx(edf - 1, abs=2e-3)
    found = api.predict(model, data, include="std_error")["predictions"]["y"]
    assert found["mean"] == pytest.approx(x @ weights, abs=1e-4)
    variances = (
        np.einsum("ij,ji->i", x, np.linalg.solve(hessian, x.T)) * np.sum((y - x @ weights) ** 2) / (len(y) - edf)
    )
    assert found["std_error"] == pytest.approx(np.sqrt(variances), rel=1e-3)


def test_a_random_effect_matches_a_mixed_model_and_a_new_group_scores_zero(api, rng):
    group, x = rng.integers(15, size=200), rng.normal(size=200)
    data = {"g": group, "x": x, "y": rng.normal(x + rng.normal(size=15)[group])}
    model = api.fit(data, formula="y ~ x + random_effect(g)")
    reference = sm.MixedLM(data["y"], sm.add_constant(x), group).fit(reml=True, gtol=1e-9)
    assert [column(model)[name] for name in ("intercept", "x")] == pytest.approx(reference.fe_params, abs=1e-4)
    spread = only_fit(model)["terms"][1]["std_deviation"]
    assert spread == pytest.approx(np.sqrt(reference.cov_re[0, 0]), rel=5e-3)
    reply = api.predict(model, {"g": [99], "x": [0]}, include="std_error")
    assert reply["predictions"]["y"]["mean"] == pytest.approx([column(model)["intercept"]])
    assert reply["predictions"]["y"]["std_error"] == pytest.approx(
        [np.hypot(spread, column(model, "std_error")["intercept"])]
    )
    assert codes(reply) == {"unseen_level"}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_every_family_recovers_a_curve(api, rng, model):
    x = rng.uniform(0, 1, 4000)
    truth = model.mean(np.sin(2 * np.pi * x))
    fitted = api.fit({"x": x, "y": model.draw(rng, truth), "n": np.full(4000, 12)}, formula="y ~ s(x)", **model.fields)
    assert np.sqrt(np.mean((means(api, fitted, {"x": x}) - truth) ** 2)) < 0.15 * truth.std()
    found = api.diagnose(fitted, include="terms")
    assert found["terms"][0]["p_value"] < 1e-20
    assert "violated" not in [check["verdict"] for check in found["checks"].values()]


def test_units_row_order_and_frequency_change_nothing(api, rng):
    data, order, times = curve(rng), rng.permutation(200), rng.integers(1, 4, 200)
    plain = means(api, api.fit(data, formula="y ~ s(x)"), data)
    moved = {"x": 1.7e9 + 1e4 * data["x"], "y": 1e-6 * data["y"]}
    model = api.fit({name: values[order] for name, values in moved.items()}, formula="y ~ s(x)")
    assert 1e6 * means(api, model, moved) == pytest.approx(plain, abs=1e-4)
    counted = api.fit({**data, "k": times}, formula="y ~ s(x)", frequency="k")
    repeated = api.fit({name: np.repeat(values, times) for name, values in data.items()}, formula="y ~ s(x)")
    assert means(api, counted, data) == pytest.approx(means(api, repeated, data), abs=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("shape", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_keeps_its_shape_everywhere(api, rng, shape, sign, family):
    x = rng.uniform(0, 1, 600)
    eta = sign * (3 * x + np.sin(4 * np.pi * x) - 1.5)
    data = {"x": x, "y": rng.normal(eta, 0.3) if family == "gaussian" else rng.binomial(1, special.expit(2 * eta))}
    free, held = (api.fit(data, formula=f"y ~ s(x{more})", family=family) for more in ("", f", shape = '{shape}'"))
    grid = {"x": np.linspace(-0.5, 1.5, 500)}
    assert (sign * np.diff(means(api, free, grid))).min() < -1e-3
    assert (sign * np.diff(means(api, held, grid))).min() > -1e-9
    line = api.fit(data, formula="y ~ x", family=family)
    assert statistics(free)["deviance"] < statistics(held)["deviance"] < statistics(line)["deviance"]


def test_a_periodic_curve_repeats_and_is_never_an_extrapolation(api, rng):
    reply = api.predict(api.fit(curve(rng), formula="y ~ s(x, period = 1)"), {"x": [0.25, 7.25, -0.75]})
    assert reply["predictions"]["y"]["mean"] == pytest.approx([reply["predictions"]["y"]["mean"][0]] * 3)
    assert reply["predictions"]["y"]["mean"][0] == pytest.approx(1, abs=0.15)
    assert reply["warnings"] == []


def test_each_level_gets_its_own_curve_and_smoothness(api, rng):
    x, g = rng.uniform(0, 1, 600), rng.choice(["flat", "wavy"], 600)
    truth = np.where(g == "wavy", np.sin(3 * np.pi * x), 5 + x)
    data = {"x": x, "g": g, "y": rng.normal(truth, 0.2)}
    model = api.fit(data, formula="y ~ g + s(x, by = g)")
    flat, wavy = only_fit(model)["terms"][1]["smoothness"]
    assert flat > 100 * wavy
    assert np.abs(means(api, model, data) - truth).mean() < 0.04
    assert "missing_term" in codes(api.fit(data, formula="y ~ s(x, by = g)"))


def test_a_surface_is_smoothed_along_each_input_apart(api, rng):
    x, z = rng.uniform(0, 1, (2, 1500))
    data = {"x": x, "z": 1000 * z, "y": rng.normal(np.sin(2 * np.pi * x) * z, 0.1)}
    model = api.fit(data, formula="y ~ te(x, z, k = 7)")
    along_x, along_z = only_fit(model)["terms"][0]["smoothness"]
    assert along_z > 30 * along_x
    assert np.abs(means(api, model, data) - np.sin(2 * np.pi * x) * z).mean() < 0.015


@pytest.mark.parametrize("x", [[1.0] * 12, [0, 1] * 6, [0, 1, 5] * 4])
def test_an_input_with_few_values_fits_without_complaint(api, rng, x):
    data = {"x": x, "y": rng.normal(np.array(x) ** 2, 0.1)}
    assert means(api, api.fit(data, formula="y ~ s(x)"), data) == pytest.approx(np.array(x) ** 2, abs=0.2)


def test_aliasing_and_separation_are_still_found_beside_a_smooth(api, rng):
    x, g = rng.uniform(size=300), rng.choice(["a", "b", "c"], 300)
    model = api.fit(
        {"x": x, "g": g, "y": rng.poisson(np.exp(np.sin(6 * x))) * (g != "c")},
        formula="y ~ x + s(x) + g",
        family="poisson",
    )
    status = column(model, "status")
    assert (status["smooth(x)[0]"], status["g[c]"], status["g[b]"]) == ("aliased", "separated", "ok")


def test_validation_and_the_bootstrap_work_on_a_smooth(api, rng):
    model = api.fit(curve(rng), formula="y ~ s(x)")
    options = {"replicates": 30, "sweep": {"parameter": "size", "values": [3, 10]}}
    found = api.diagnose(model, include="rows", cross_validation={}, bias_variance=options)
    assert sum(found["rows"]["leverage"]) == pytest.approx(statistics(model)["edf"])
    assert found["cross_validation"]["rmse"] == pytest.approx(0.3, rel=0.15)
    assert (found["bias_variance"]["best"], found["bias_variance"]["failed"]) == (10, 0)
