"""Quantile fits against a general linear programme."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from fitting.reference import indicators
from glmserve.core.solvers import pinball
from harness import codes, statistics
from joint.local import figures, stacked


def exact(matrix, y, weight, level):
    """By the dual programme, whose multipliers are the coefficients."""
    result = optimize.linprog(
        -y * weight, A_eq=matrix.T * weight, b_eq=np.zeros(matrix.shape[1]), bounds=(level - 1, level)
    )
    return -result.eqlin.marginals, -result.fun / weight.sum()


def rows(rng, n):
    x, g = rng.lognormal(size=n), rng.choice(list("abc"), n, p=[0.6, 0.39, 0.01])
    data = {"x": x, "g": g, "k": rng.uniform(0.2, 3, n), "y": x + (g == "b") + (1 + x) * rng.standard_t(2, n)}
    return data, np.column_stack([np.ones(n), x, indicators(g)[:, 1:]])


@pytest.mark.parametrize("level", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("n_rows", [300, 12_000])
def test_it_is_the_exact_minimum(local, rng, level, n_rows):
    data, matrix = rows(rng, n_rows)
    model = local.fit(data, formula="y ~ x + g", family="quantile", quantile=level, weights="k")
    coefficients, loss = exact(matrix, data["y"], data["k"], level)
    assert_allclose(figures(model), coefficients, rtol=1e-9)
    assert statistics(model)["loss"] == pytest.approx(loss, rel=1e-12)
    assert statistics(model)["log_likelihood"] is None and "not_unique" not in codes(model)


def test_a_band_that_is_too_narrow_is_noticed(local, rng, monkeypatch):
    data, _ = rows(rng, 12_000)
    usual = local.fit(data, formula="y ~ x + g", family="quantile", weights="k")
    monkeypatch.setattr(pinball, "_BAND", 0.2)
    assert_allclose(
        figures(local.fit(data, formula="y ~ x + g", family="quantile", weights="k")), figures(usual), rtol=1e-10
    )


def test_tied_solutions_are_named(local):
    model = local.fit({"y": [1, 2, 4, 8]}, formula="y ~ 1", family="quantile")
    assert "not_unique" in codes(model) and 2 < figures(model)[0] < 4
    assert statistics(model)["loss"] == pytest.approx(9 / 8)


def test_tied_targets_are_named(local, rng):
    data = {"g": rng.choice(list("ab"), 999), "y": rng.poisson(2, 999)}
    assert "unreliable_errors" in codes(local.fit(data, formula="y ~ g", family="quantile"))


def test_quantiles_never_cross(local, rng):
    x = rng.uniform(1, 2, 500)
    model = local.fit({"x": x, "y": x * rng.normal(size=500)}, formula="y ~ x", family="quantile", quantile=[0.9, 0.1])
    found = local.predict(model, {"x": [-50, 2]}, interval="confidence")
    lines = figures(model).reshape(2, 2) @ [[1, 1], [-50, 2]]
    assert list(found["quantiles"]) == ["0.1", "0.9"] and lines[0, 0] > lines[1, 0]
    assert_allclose(stacked(found["quantiles"]), np.sort(lines, axis=0))
    assert (stacked(found["lower"]) < stacked(found["quantiles"])).all()


def test_a_smooth_ignores_the_scale_of_the_weights_and_a_wild_row(local, rng):
    x = rng.uniform(size=400)
    y, top = np.sin(9 * x) + 0.3 * rng.normal(size=400), x == x.max()

    def edf(weight, wild):
        data = {"x": x, "y": np.where(top, wild, y), "k": np.full(400, weight)}
        return statistics(local.fit(data, formula="y ~ s(x, k = 20)", family="quantile", weights="k"))["edf"]

    assert 7 < edf(1, 9) < 14
    assert [edf(1e-3, 9), edf(1e3, 9), edf(1, 1e9)] == pytest.approx([edf(1, 9)] * 3, abs=0.3)


def test_a_far_row_that_the_fit_passes_through_does_not_make_it_certain(local):
    """The slope's errors are of the size of its spread over many samples."""
    rows = []
    for rng in map(np.random.default_rng, range(40)):
        x = np.append(rng.uniform(1, 4, 200), 25)
        model = local.fit({"x": x, "y": x * rng.normal(size=201)}, formula="y ~ x", family="quantile", quantile=0.05)
        rows.append([figures(model)[1], figures(model, "std_error")[1]])
    slopes, errors = np.transpose(rows)
    assert errors.min() > slopes.std() / 8
