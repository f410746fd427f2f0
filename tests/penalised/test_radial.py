"""Thin plate surfaces on many points and on awkward ones, and the options that they share with smooths."""

import numpy as np
import pytest

from harness import codes, column, only_fit, statistics


def radial(*inputs, **fields):
    return [{"type": "radial", "inputs": list(inputs or "xz"), **fields}]


def truth(data):
    return np.sin(5 * data["x"]) * np.cos(4 * data["z"])


def surface(rng, n):
    data = dict(zip("xzw", rng.uniform(size=(3, n)), strict=True))
    return {**data, "y": rng.normal(truth(data), 0.2)}


def means(api, model, data):
    return np.array(api.predict(model, data)["predictions"]["y"]["mean"])


def test_many_points_are_represented_by_cells(api, rng):
    data = surface(rng, 40_000)
    model = api.fit(data, target="y", basis=radial(size=50))
    assert np.shape(model["terms"][0]["learned"]["knots"]) == (150, 2)
    assert len(model["terms"][0]["functions"]) == 49
    assert np.abs(means(api, model, data) - truth(data)).mean() < 0.015
    assert column(model)["intercept"] == pytest.approx(data["y"].mean())


@pytest.mark.parametrize("side", [12, 30])
def test_row_order_and_frequency_change_nothing_even_on_a_grid(api, rng, side):
    """A grid is symmetric, so E has equal eigenvalues, between which rounding could choose."""
    data = dict(zip("xz", np.indices((side, side)).reshape(2, -1) / side, strict=True))
    data["y"], counts = rng.normal(truth(data), 0.2), 1 + (np.hypot(*np.indices((side, side)) - side / 2 + 0.5) < 5)
    order = rng.permutation(np.repeat(np.arange(side**2), counts.ravel()))
    for size in (20, 21, 22, 23):
        counted = api.fit({**data, "k": counts.ravel()}, target="y", basis=radial(size=size), frequency="k")
        repeated = api.fit({name: values[order] for name, values in data.items()}, target="y", basis=radial(size=size))
        assert means(api, counted, data) == pytest.approx(means(api, repeated, data), abs=1e-6)


def test_turning_and_moving_the_plane_changes_nothing(api, rng):
    data = surface(rng, 200)
    x, z = np.array([[0.6, 0.8], [-0.8, 0.6]]) @ [data["x"], data["z"]]
    moved = {"x": x + 5e6, "z": z - 3e5, "y": data["y"]}
    plain, turned = (means(api, api.fit(rows, target="y", basis=radial()), rows) for rows in (data, moved))
    assert turned == pytest.approx(plain, abs=1e-4)


AWKWARD = {
    "collinear": lambda x, z: (x, 3 * x + 1),
    "one_constant": lambda x, z: (x, 0 * z + 7),
    "both_constant": lambda x, z: (0 * x, 0 * z),
    "two_points": lambda x, z: (x.round(), x.round()),
    "nine_points": lambda x, z: ((2 * x).round(), (2 * z).round()),
    "huge_offset": lambda x, z: (x + 1e12, z),
    "huge": lambda x, z: (x * 1e300, z * 1e300),
    "tiny": lambda x, z: (x * 1e-300, z * 1e-300),
    "unequal": lambda x, z: (x * 1e12, z * 1e-12),
    "outlier": lambda x, z: (np.append(x[1:], 1e9), z),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(("n", "inputs", "shrink"), [(60, "xz", False), (900, "xz", True), (700, "xzw", False)])
def test_awkward_inputs_fit_at_least_as_well_as_a_plane(api, rng, name, n, inputs, shrink):
    data = surface(rng, n)
    data["y"] += 3 * data["x"]
    data["x"], data["z"] = AWKWARD[name](data["x"], data["z"])
    model = api.fit(data, target="y", basis=radial(*inputs, size=20, shrink=shrink))
    plane = api.fit(data, formula="y ~ x + z")
    assert statistics(model)["deviance"] < 1.01 * statistics(plane)["deviance"]
    assert np.sum((means(api, model, data) - data["y"]) ** 2) == pytest.approx(statistics(model)["deviance"])
    api.diagnose(model, include="terms")
    assert api.post("/models", content=api.get(f"/models/{model['model_id']}/export").content).status_code == 201


def test_diagnostics_a_sweep_and_the_report(api, rng):
    model = api.fit(surface(rng, 300), target="y", basis=radial())
    options = {"replicates": 20, "sweep": {"parameter": "size", "values": [5, 30]}}
    found = api.diagnose(model, include="terms", cross_validation={"folds": 3}, bias_variance=options)
    assert found["terms"][0]["p_value"] < 1e-20
    assert found["cross_validation"]["rmse"] == pytest.approx(0.2, rel=0.2)
    assert (found["bias_variance"]["best"], found["bias_variance"]["failed"]) == (30, 0)
    assert "radial(x, z)" in api.get(f"/models/{model['model_id']}/report").raise_for_status().text


def test_surfaces_by_level_need_the_factor_too(api, rng):
    model = api.fit({**surface(rng, 200), "g": ["a", "b"] * 100}, target="y", basis=radial(size=10, by="g"))
    assert len(only_fit(model)["terms"][0]["smoothness"]) == 2
    assert "missing_term" in codes(model)


@pytest.mark.parametrize("x", [[1.0] * 12, [0, 1] * 6, [0, 1, 5] * 4, [0, 1, 2, 5] * 3, list(range(12))])
@pytest.mark.parametrize("size", [3, 10])
def test_the_ends_of_a_cyclic_curve_meet(api, rng, x, size):
    basis = [{"type": "smooth", "inputs": ["x"], "cyclic": True, "shrink": True, "size": size}]
    model = api.fit({"x": x, "y": rng.normal(np.sin(x), 0.1)}, target="y", basis=basis)
    period = model["terms"][0]["learned"]["period"]
    assert period == (np.ptp(x) or 1)
    ends = means(api, model, {"x": min(x) + period * np.array([0, 1 - 1e-12, 1, -3])})
    assert ends == pytest.approx([ends[0]] * 4)
    assert api.post("/models", content=api.get(f"/models/{model['model_id']}/export").content).status_code == 201


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"size": [5]}, "one for each"),
        ({"size": [5, 2]}, "size[1]"),
        ({"cyclic": True}, "one input"),
        ({"inputs": ["x"], "cyclic": True, "shape": "increasing"}, "cannot have a `shape`"),
        ({"type": "radial", "inputs": ["x"]}, "at least 2"),
    ],
)
def test_options_that_cannot_go_together_are_refused(api, rng, fields, problem):
    basis = [{"type": "smooth", "inputs": ["x", "z"], **fields}]
    assert problem in api.refusal("/fit", surface(rng, 30), target="y", basis=basis)["detail"]
