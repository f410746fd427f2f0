"""What must not change a fit or a prediction."""

import pytest
from numpy.testing import assert_allclose

from fitting.reference import ONE_PREDICTOR, assert_same_fit, numbers, sample, scored, take
from harness import codes, statistics

RICH = "y ~ ns(x, 3) * h + g + poly(z, 2) + gaussian(x, z, count = 3) + pca(x, z, k, components = 1) + cut(z, 3)"


@pytest.mark.parametrize("family", ONE_PREDICTOR)
def test_row_order_changes_nothing(api, rng, family):
    data = sample(rng, family, 400)
    shuffled = take(data, rng.permutation(400))
    assert_same_fit(*(api.fit(rows, formula=RICH, family=family) for rows in (data, shuffled)))


def test_a_row_alone_equals_the_row_in_a_batch(api, rng):
    model, new = api.fit(sample(rng, "poisson"), formula=RICH, family="poisson"), sample(rng, n_rows=3000)
    fields = {"interval": "confidence", "include": ["std_error", "link"]}
    batch = api.predict(model, new, **fields)
    for row in (0, 1, 1500, 2999):
        alone = api.predict(model, take(new, [row]), **fields)
        for field in ("mean", "lower", "upper", "std_error", "link"):
            assert_allclose(scored(alone, field), scored(batch, field)[row], rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e12, 1e100])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
def test_units_of_inputs_change_nothing(api, rng, family, unit):
    data = sample(rng, family)
    scaled = data | {"x": data["x"] * unit, "z": data["z"] / unit}
    formula = "y ~ x * g + poly(z, 2) + gaussian(x, count = 2)"
    model, other = (api.fit(rows, formula=formula, family=family) for rows in (data, scaled))
    assert_allclose(numbers(other, "statistic"), numbers(model, "statistic"), rtol=1e-6)
    assert_allclose(scored(api.predict(other, scaled)), scored(api.predict(model, data)), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("link", ["log", "identity", "sqrt", "inverse"])
@pytest.mark.parametrize("family", ["gaussian", "quasipoisson", "gamma", "inverse_gaussian", "tweedie"])
def test_units_of_the_target_change_no_test(api, rng, family, link, unit):
    data = sample(rng, family)
    model, other = (
        api.fit(data | {"y": data["y"] * factor}, formula="y ~ x + g", family=family, link=link) for factor in (1, unit)
    )
    assert codes(other) == codes(model)
    assert_allclose(numbers(other, "statistic")[1:], numbers(model, "statistic")[1:], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("family", ["gaussian", "quasibinomial", "gamma", "tweedie"])
def test_units_of_weights_change_only_the_dispersion(api, rng, family, unit):
    data = sample(rng, family)
    model, other = (api.fit(data, formula="y ~ x + g", family=family, weights=k) for k in ("k", f"k * {unit}"))
    assert_allclose(numbers(other, "statistic"), numbers(model, "statistic"), rtol=1e-6)
    assert_allclose(statistics(other)["dispersion"], unit * statistics(model)["dispersion"], rtol=1e-6)


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": RICH + " + offset(z / 9) - 1", "family": "poisson", "where": "k < 3"},
        {"formula": "cbind(y, k) ~ x", "family": "binomial", "link": "probit"},
        {"target": "y > 1", "family": "binomial", "weights": "k", "level": 0.9},
        {"target": ["y", "k"], "family": "tweedie", "basis": [{"type": "bspline", "inputs": ["x"], "df": 4}]},
        {"target": "h", "family": "binomial", "positive": "u"},
    ],
)
def test_spec_can_be_sent_again(api, rng, fields):
    data = sample(rng, "poisson")
    model = api.fit(data, **fields)
    again = api.fit(data, **model["spec"])
    assert all(again[part] == model[part] for part in ("spec", "terms", "fits", "warnings"))
