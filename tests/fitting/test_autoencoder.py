"""The autoencoder follows curved data, and depends on nothing but the rows' values and its seed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import Server, column, statistics

# Each maps the position along a shape, and across it, to inputs. The number is the shape's dimension.
SHAPES = {
    "arc": (1, lambda t, _: [np.cos(5.2 * t), np.sin(5.2 * t)]),
    "helix": (1, lambda t, _: [np.cos(4 * np.pi * t), np.sin(4 * np.pi * t), t]),
    "s-curve": (2, lambda t, u: [np.cos(3 * np.pi * t), u, np.sign(t - 0.5) * (1 + np.sin(3 * np.pi * t))]),
}


def curved(shape, rng, n_rows=400):
    """Noisy points on a shape, with the position along it as the target."""
    along, across = rng.uniform(size=(2, n_rows))
    inputs = SHAPES[shape][1](along, across)
    return {f"x{j}": x + rng.normal(0, 0.03 * x.std(), n_rows) for j, x in enumerate(inputs)} | {"y": along}


def request(data, components=1, type="autoencoder", **fields):
    inputs = [name for name in data if name.startswith("x")]
    return {"target": "y", "basis": [{"type": type, "inputs": inputs, "components": components, **fields}]}


def means(api, model, data):
    return np.array(api.predict(model, data)["predictions"]["y"]["mean"])


def fitted(api, data, **fields):
    return means(api, api.fit(data, **request(data, **fields)), data)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES)
def test_it_beats_principal_components_on_new_rows_of_a_curved_shape(api, shape, seed):
    rng, components = np.random.default_rng(seed), SHAPES[shape][0]
    data, new = curved(shape, rng), curved(shape, rng)
    ours, straight = (
        np.mean((means(api, api.fit(data, **body), new) - new["y"]) ** 2)
        for body in (request(data, components, seed=seed), request(data, components, "pca"))
    )
    assert ours < straight / 5
    assert ours < 0.02 * new["y"].var()


def test_a_row_alone_scores_as_in_a_batch(api, rng):
    data = curved("helix", rng)
    model = api.fit(data, **request(data))
    alone = [means(api, model, {name: values[[row]] for name, values in data.items()})[0] for row in range(5)]
    assert_allclose(alone, means(api, model, data)[:5], atol=1e-12)


def test_the_seed_decides_the_answer(api, rng):
    data = curved("arc", rng)
    first = fitted(api, data)
    assert np.array_equal(first, fitted(api, data, seed=0))
    assert not np.array_equal(first, fitted(api, data, seed=1))


@pytest.mark.parametrize("n_rows", [200, 5000], ids=["every row", "a sample"])
def test_order_units_and_repeats_change_nothing(api, rng, n_rows):
    data, counts = curved("helix", rng, n_rows), rng.integers(0, 4, n_rows)
    expected = means(api, api.fit(data | {"n": counts}, frequency="n", **request(data)), data)
    rescaled = data | {"x0": 1e6 * data["x0"] + 3e7, "x2": data["x2"] / 977}
    rows = rng.permutation(np.repeat(np.arange(n_rows), counts))
    model = api.fit({name: values[rows] for name, values in rescaled.items()}, **request(data))
    assert_allclose(means(api, model, rescaled), expected, atol=1e-9)


def test_the_reply_describes_the_network_without_its_weights(api, rng):
    data = curved("helix", rng, 5000)
    (term,) = [term for term in api.fit(data, **request(data))["terms"] if term["name"] == "autoencoder(x0, x1, x2)"]
    assert set(term["learned"]) == {"means", "scales", "hidden_units", "training_rows", "variance_explained"}
    assert term["learned"]["training_rows"] <= 1000
    assert 0.95 < term["learned"]["variance_explained"] < 1


@pytest.mark.parametrize(
    ("inputs", "rank"),
    [
        ([[1.0], [2.0]], 1),
        ([[1.0] * 4, [2.0] * 4], 1),
        ([[1.0, 2.0], [5.0, 3.0]], 2),
        ([[1.0, 2.0, 4.0, 9.0], [3.0, 5.0, 9.0, 19.0]], 2),
    ],
    ids=["one row", "constants", "two rows", "a straight line"],
)
def test_components_that_the_inputs_lack_are_aliased(api, inputs, rank):
    data = {"x0": inputs[0], "x1": inputs[1], "y": np.arange(len(inputs[0]))}
    model = api.fit(data, **request(data, 2))
    assert statistics(model)["rank"] == rank
    assert column(model, "status")["autoencoder(x0, x1)[1]"] == "aliased"


def test_more_inputs_than_rows(api, rng):
    arc = curved("arc", rng, 100)
    mixed = rng.normal(size=(150, 2)) @ [arc["x0"], arc["x1"]]
    data = {f"x{j}": values for j, values in enumerate(mixed)} | {"y": arc["y"]}
    assert np.mean((fitted(api, data) - data["y"]) ** 2) < 0.02 * data["y"].var()


def test_more_components_than_inputs_are_refused(api, rng):
    data = curved("arc", rng)
    assert "`components`" in api.refusal("/fit", data, **request(data, 3))["detail"]


@pytest.mark.slow
def test_a_size_beyond_the_memory_limit_is_refused(tmp_path, rng):
    data = curved("arc", rng, 50)
    basis = [{"type": "autoencoder", "inputs": [f"x0 + {j}" for j in range(3500)], "components": 1, "name": "code"}]
    with Server(tmp_path, memory_limit="100MiB") as small:
        problem = small.api.refusal("/fit", data, target="y", basis=basis)
    assert problem["code"] == "too_large"
    assert "autoencoder(x0 + 0" in problem["detail"]
