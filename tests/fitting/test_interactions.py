"""Products of bases: which functions they keep, their values, and their weights."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.reference import assert_agrees, basis_matrix, numbers, reference_fit, sample, scored
from harness import codes, column

# The right side of a formula, and the number of columns and the rank that R's model.matrix gives it.
SIZES = {
    "x * z": (4, 4),
    "x:z": (2, 2),
    "x + x:z": (3, 3),
    "x * g": (6, 6),
    "x:g": (4, 4),
    "x + x:g": (4, 4),
    "g / x": (6, 6),
    "g / x - 1": (6, 6),
    "x * g - 1": (6, 6),
    "x + x:g - 1": (4, 3),
    "x:z + x:g - 1": (4, 4),
    "g * h": (6, 6),
    "g:h": (7, 6),
    "g:h - 1": (6, 6),
    "g + h - 1": (4, 4),
    "g + g:h": (6, 6),
    "g:h + g:h:x - 1": (12, 12),
    "g / h / x": (12, 12),
    "g * h + g:h:x": (12, 12),
    "g + h + g:h:x": (10, 10),
    "x * z * g": (12, 12),
    "x * g * h": (12, 12),
    "(x + z + g)^2": (10, 10),
    "x:z:g + g": (6, 6),
    "g * bs(x, 4)": (15, 15),
    "g:ns(x, 3)": (10, 10),
    "z * ns(x, 3)": (8, 8),
    "bs(x, 4) * ns(z, 2)": (15, 15),
    "ns(x, 2):ns(z, 2):h": (9, 9),
    "poly(z, 3) * g": (12, 12),
    "poly(z, 2):g": (7, 7),
    "g / poly(z, 2) - 1": (9, 9),
    "poly(x, 2) * poly(z, 2)": (9, 9),
    "poly(x, 2) * bs(z, 3) * h": (24, 24),
    "poly(x, z, degree = 2) * h": (12, 12),
    "cut(x, 3) * z": (6, 6),
}


@pytest.mark.parametrize("terms", SIZES)
def test_weights_are_the_fit_to_the_basis(api, rng, terms):
    data = sample(rng, "poisson", 400)
    model = api.fit(data, formula=f"y ~ {terms}", family="poisson")
    matrix, kept = basis_matrix(api, model, data), ~np.isnan(numbers(model))
    assert (len(kept), kept.sum()) == SIZES[terms]
    assert_agrees(model, reference_fit(data["y"], matrix[:, kept], "poisson"), kept)


@pytest.mark.parametrize(
    "terms",
    [
        "x * z * g",
        "g * h * bs(x, 4)",
        "bs(x, 4) * ns(z, 3) * h",
        "hat(x, count = 3) * poly(z, 2) * h",
        "fourier(x, period = 3) * gaussian(z, count = 3) * h",
    ],
)
def test_each_function_is_the_product_that_its_name_says(api, rng, terms):
    data = sample(rng, n_rows=400)
    model = api.fit(data, formula=f"y ~ {terms}")
    matrix = basis_matrix(api, model, data)
    functions = dict(zip(column(model), matrix.T, strict=True))
    for name, values in functions.items():
        assert_allclose(values, np.prod([functions[part] for part in name.split(":")], axis=0), atol=1e-12)
    assert not codes(model)
    assert_agrees(model, reference_fit(data["y"], matrix))


X, TWICE, G = (
    {"type": "linear", "inputs": ["z"]},
    {"type": "expression", "expression": "2 * z + 1"},
    {"type": "categorical", "inputs": ["g"]},
)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("order", list(permutations(range(4), 4))[::2], ids=str)
def test_any_order_of_specs_gives_the_same_fit(api, rng, order, intercept):
    data, specs = sample(rng), [X, TWICE, G, {"type": "interaction", "of": [X, G]}]
    model = api.fit(data, target="y", basis=[specs[index] for index in order], intercept=intercept)
    matrix, kept = basis_matrix(api, model, data), ~np.isnan(numbers(model))
    assert_agrees(model, reference_fit(data["y"], matrix[:, kept]), kept)
    assert_allclose(scored(api.predict(model, data)), scored(api.predict(api.fit(data, formula="y ~ z * g"), data)))


def test_an_empty_cell_is_aliased_and_cannot_be_predicted(api, rng):
    data = sample(rng)
    data["h"][data["g"] == "c"] = "u"
    model = api.fit(data, formula="y ~ g * h")
    assert column(model, "status")["g[c]:h[v]"] == "aliased"
    reply = api.predict(model, {"g": ["c", "c"], "h": ["u", "v"]})
    assert_allclose(scored(reply), [data["y"][data["g"] == "c"].mean(), np.nan])
