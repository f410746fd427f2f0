"""Each basis against its formula, and its weights against least squares on that matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from fitting.reference import assert_agrees, basis_matrix, indicators, reference_fit, sample, with_intercept
from harness import codes, column


def distances(x, centers, width):
    return (x[:, None] - np.array(centers)) / width


def b_splines(x, interior, degree):
    knots = np.concatenate([[x.min()] * (degree + 1), interior, [x.max()] * (degree + 1)])
    return BSpline.design_matrix(x, knots, degree).toarray()[:, 1:]


def components(*columns):
    scaled = np.column_stack([(c - c.mean()) / c.std(ddof=1) for c in columns])
    loadings = np.linalg.svd(scaled, full_matrices=False)[2]
    return scaled @ (loadings * np.sign([row[np.abs(row).argmax()] for row in loadings])[:, None]).T


def tents(x, knots):
    return np.column_stack([np.interp(x, knots, row) for row in np.eye(len(knots))])


def spread(x, count):
    return np.linspace(x.min(), x.max(), count)


FORMULAS = {
    "linear(x)": lambda x, z: x,
    "sin(2*x)": lambda x, z: np.sin(2 * x),
    "poly(z, 3)": lambda x, z: z[:, None] ** [1, 2, 3],
    "poly(x, z, degree = 2)": lambda x, z: np.column_stack([x, z, x * x, x * z, z * z]),
    "poly(x, z, degree = 2, interactions = FALSE)": lambda x, z: np.column_stack([x, z, x * x, z * z]),
    "gaussian(x, centers = c(-1, 0.5), width = 0.4)": lambda x, z: np.exp(-(distances(x, [-1, 0.5], 0.4) ** 2) / 2),
    "gaussian(x, count = 4)": lambda x, z: np.exp(-(distances(x, spread(x, 4), np.ptp(x) / 3) ** 2) / 2),
    "gaussian(x, z, centers = [[0, 2]], width = 2)": lambda x, z: np.exp(-(x**2 + (z - 2) ** 2) / 8),
    "sigmoid(x, count = 3)": lambda x, z: 1 / (1 + np.exp(-distances(x, spread(x, 3), np.ptp(x) / 2))),
    "sigmoid(x, centers = 0.2, width = -0.3)": lambda x, z: 1 / (1 + np.exp((x - 0.2) / 0.3)),
    "mexican_hat(x, centers = 0, width = 0.5)": lambda x, z: (1 - 4 * x**2) * np.exp(-2 * x**2),
    "hat(x, knots = c(-1, 0.3, 1))": lambda x, z: tents(x, [-1, 0.3, 1])[:, 1:],
    "hat(x, count = 5)": lambda x, z: tents(x, spread(x, 5))[:, 1:],
    "bs(x, df = 6)": lambda x, z: b_splines(x, np.quantile(x, [0.25, 0.5, 0.75]), 3),
    "bs(x, knots = c(0, 0.5), degree = 1)": lambda x, z: b_splines(x, [0, 0.5], 1),
    "bs(x, knots = c(0, 0, 0.5), degree = 2)": lambda x, z: b_splines(x, [0, 0, 0.5], 2),
    "bs(x, df = 6, degree = 5)": lambda x, z: b_splines(x, [np.median(x)], 5),
    "fourier(z, period = 2, harmonics = 2)": lambda x, z: np.column_stack(
        [wave(np.pi * j * z) for j in (1, 2) for wave in (np.sin, np.cos)]
    ),
    "factor(round(z), reference = 2)": lambda x, z: indicators(np.round(z))[:, [0, 2, 3]],
    "bins(round(z), breaks = c(2, 4))": lambda x, z: indicators(np.digitize(np.round(z), [2, 4]))[:, 1:],
    "bins(x, count = 4)": lambda x, z: indicators(np.digitize(x, spread(x, 5)[1:-1]))[:, 1:],
    "pca(x, z, x * z, components = 2)": lambda x, z: components(x, z, x * z)[:, :2],
}


@pytest.mark.parametrize("call", FORMULAS)
def test_basis_is_its_formula(api, rng, call):
    data = sample(rng)
    model = api.fit(data, formula=f"y ~ {call}")
    expected = with_intercept(FORMULAS[call](data["x"], data["z"]))
    assert not codes(model)
    assert_allclose(basis_matrix(api, model, data), expected, atol=1e-12)
    assert_agrees(model, reference_fit(data["y"], expected))


@pytest.mark.parametrize("call", FORMULAS)
def test_weights_without_an_intercept_are_least_squares_on_the_basis(api, rng, call):
    data = sample(rng)
    model = api.fit(data, formula=f"y ~ {call} - 1")
    assert_agrees(model, reference_fit(data["y"], basis_matrix(api, model, data)))


@pytest.mark.parametrize("df", [1, 2, 5, 60])
def test_natural_spline_spans_the_natural_interpolants(api, rng, df):
    data = sample(rng)
    knots = np.quantile(data["x"], np.linspace(0, 1, df + 1))
    space = CubicSpline(knots, np.eye(df + 1), bc_type="natural")(data["x"])
    matrix = basis_matrix(api, api.fit(data, formula=f"y ~ ns(x, {df})"), data)
    assert matrix.shape == space.shape
    assert_allclose(matrix @ np.linalg.lstsq(matrix, space)[0], space, atol=1e-10)


@pytest.mark.parametrize("call", ["hat(x, count = 4)", "bs(x, 5)", "ns(x, 3)"])
def test_splines_continue_along_their_tangents(api, rng, call):
    data = sample(rng)
    model = api.fit(data, formula=f"y ~ {call}")
    for end, outward in ((data["x"].min(), -1), (data["x"].max(), 1)):
        inside, at, far = basis_matrix(api, model, {"x": end + outward * np.array([-1e-7, 0, 3])})
        assert_allclose(far, at + 3 * (at - inside) / 1e-7, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("call", ["bs(x, 9)", "ns(x, 7)", "bs(x, 6, degree = 1)"])
@pytest.mark.parametrize("tied", [-1, 0, 1])
def test_tied_knots_still_fit(api, rng, call, tied):
    data = sample(rng)
    data["x"][:140] = tied
    model = api.fit(data, formula=f"y ~ {call}")
    matrix = basis_matrix(api, model, data)
    fitted = api.predict(model, data)["predictions"]["y"]["mean"]
    assert_allclose(fitted, matrix @ np.linalg.lstsq(matrix, data["y"])[0], rtol=1e-8)


def test_functions_have_the_documented_names(api, rng):
    data = sample(rng) | {"n": rng.choice([10, 2, 2.5], 200)}
    model = api.fit(data, formula="y ~ poly(x, z, degree = 2) + factor(n) + hat(k, count = 3) + g + g:x")
    assert list(column(model)) == [
        *("intercept", "x", "z", "x^2", "x:z", "z^2", "n[2.5]", "n[10]", "hat(k)[1]", "hat(k)[2]", "g[b]", "g[c]"),
        *("g[a]:x", "g[b]:x", "g[c]:x"),
    ]


def test_degree_zero_is_no_function(api, rng):
    assert list(column(api.fit(sample(rng), formula="y ~ poly(x, 0)"))) == ["intercept"]


def test_default_basis_takes_every_free_column_but_refuses_an_id(api, rng):
    data = sample(rng)
    assert [term["name"] for term in api.fit(data, target="y", weights="k")["terms"]] == ["x", "g", "z", "h"]
    problem = api.refusal("/fit", data | {"policy": [f"p{row}" for row in range(200)]}, target="y")
    assert "'policy'" in problem["detail"]


def test_duplicate_names_are_refused(api, rng):
    basis = [{"type": "linear", "inputs": ["x"]}, {"type": "polynomial", "inputs": ["x"], "degree": 2}]
    assert "named 'x'" in api.refusal("/fit", sample(rng), target="y", basis=basis)["detail"]


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_splines_are_the_same_in_any_unit(api, rng, unit):
    data = sample(rng)
    scaled = data | {"x": data["x"] * unit}
    matrices = [basis_matrix(api, api.fit(rows, formula="y ~ bs(x, 7, degree = 5)"), rows) for rows in (data, scaled)]
    assert_allclose(*matrices, atol=1e-12)


@pytest.mark.parametrize("call", ["gaussian(x, z, count = 3)", "pca(x, z, components = 1)", "hat(x, count = 3)"])
def test_a_basis_that_overflows_is_refused_by_name(api, call):
    problem = api.refusal(
        "/fit", {"x": [-1e308, 0, 1, 1e308], "z": [1, 2, 4, 3], "y": [1, 2, 3, 5]}, formula=f"y ~ {call}"
    )
    assert problem["code"] == "invalid_data"
    assert call.partition("(")[0] in problem["detail"]
