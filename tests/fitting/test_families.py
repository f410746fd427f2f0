"""Every family and link against statsmodels and the densities of scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fitting.reference import (
    KNOWN_DISPERSION,
    LINKS,
    ONE_PREDICTOR,
    SHAPES,
    assert_agrees,
    draw,
    numbers,
    reference_fit,
    sample,
    scored,
    with_intercept,
)
from harness import codes, statistics

PAIRS = [(family, link) for family, kind in ONE_PREDICTOR.items() for link in kind.links]


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_weighted_fit_with_an_offset_matches_statsmodels(api, rng, family, link):
    is_share = family in ("gaussian", "binomial", "quasibinomial")
    low, high = LINKS[link](np.array([0.3, 0.6] if is_share else [3.0, 6.0]))
    x, z, shift, k = *rng.uniform(size=(3, 300)), rng.uniform(0.5, 2, 300)
    offset, matrix = 0.2 * (high - low) * shift, with_intercept(x, z)
    truth = np.array([low, 0.6 * (high - low), 0.2 * (high - low)])
    y = draw(rng, family, LINKS[link].inverse(matrix @ truth + offset))
    data = {"x": x, "z": z, "o": offset, "k": k, "y": y}

    model = api.fit(data, target="y", family=family, link=link, offset="o", weights="k", **SHAPES.get(family, {}))

    roles = {"offset": offset, "var_weights": k}
    reference = reference_fit(y, matrix, family, link, start=truth, **roles)
    null = reference_fit(y, matrix[:, :1], family, link, start=[(low + high) / 2], **roles)
    assert_agrees(model, reference)
    assert_allclose(statistics(model)["null_deviance"], null.deviance, rtol=1e-9)
    assert_allclose(statistics(model)["dispersion"], reference.scale, rtol=1e-7)
    assert_allclose(statistics(model)["loss"], reference.deviance / (2 * k.sum()), rtol=1e-9)
    law = stats.norm() if family in KNOWN_DISPERSION else stats.t(297)
    assert_allclose(numbers(model, "p_value"), 2 * law.sf(np.abs(numbers(model, "statistic"))), rtol=1e-9)
    assert_allclose(numbers(model, "upper") - numbers(model), law.ppf(0.975) * reference.bse, rtol=1e-6)
    reply = api.predict(model, data, include="std_error")
    errors = np.sqrt(np.einsum("ij,jk,ik->i", matrix, reference.cov_params(), matrix))
    assert_allclose(scored(reply), reference.mu, rtol=1e-7)
    assert_allclose(scored(reply, "std_error"), errors / np.abs(LINKS[link].deriv(reference.mu)), rtol=1e-6)


DENSITIES = {
    "gaussian": lambda y, mu, phi: stats.norm.logpdf(y, mu, np.sqrt(phi)),
    "binomial": lambda y, mu, phi: stats.bernoulli.logpmf(y, mu),
    "poisson": lambda y, mu, phi: stats.poisson.logpmf(y, mu),
    "negative_binomial": lambda y, mu, phi: stats.nbinom.logpmf(y, 4, 4 / (4 + mu)),
    "gamma": lambda y, mu, phi: stats.gamma.logpdf(y, 1 / phi, scale=mu * phi),
    "inverse_gaussian": lambda y, mu, phi: stats.invgauss.logpdf(y, mu * phi, scale=1 / phi),
}


@pytest.mark.parametrize("n_rows", [60, 700])
@pytest.mark.parametrize("family", DENSITIES)
def test_likelihood_is_the_sum_of_log_densities(api, rng, family, n_rows):
    data = sample(rng, family, n_rows)
    model = api.fit(data, formula="y ~ x + g", family=family, **SHAPES.get(family, {}))
    figures, n_parameters = statistics(model), 4 + (family not in KNOWN_DISPERSION)
    expected = DENSITIES[family](data["y"], scored(api.predict(model, data)), figures["deviance"] / n_rows).sum()
    assert_allclose(figures["log_likelihood"], expected, rtol=1e-10)
    assert_allclose(figures["aic"], 2 * n_parameters - 2 * expected, rtol=1e-10)
    assert_allclose(figures["bic"], np.log(n_rows) * n_parameters - 2 * expected, rtol=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_known_dispersion_scales_errors_and_uses_z(api, rng, family):
    data = sample(rng, family)
    free, known = (api.fit(data, formula="y ~ x", family=family, dispersion=phi) for phi in (None, 0.3))
    ratio = np.sqrt(0.3 / statistics(free)["dispersion"])
    assert_allclose(numbers(known, "std_error"), ratio * numbers(free, "std_error"), rtol=1e-9)
    assert_allclose(numbers(known, "upper") - numbers(known), stats.norm.ppf(0.975) * numbers(known, "std_error"))
    expected = DENSITIES[family](data["y"], scored(api.predict(known, data)), 0.3).sum()
    assert_allclose(statistics(known)["aic"], 4 - 2 * expected, rtol=1e-10)


@pytest.mark.parametrize("family", ["quasipoisson", "quasibinomial"])
def test_quasi_families_have_no_likelihood(api, rng, family):
    figures = statistics(api.fit(sample(rng, family), formula="y ~ x", family=family))
    assert [figures[name] for name in ("log_likelihood", "aic", "bic")] == [None] * 3


def test_clear_overdispersion_is_warned_of(api, rng):
    spread, even = {"y": rng.poisson(rng.gamma(1, 10, 200))}, {"y": rng.poisson(10, 200)}
    assert codes(api.fit(spread, target="y", family="poisson")) == {"overdispersion"}
    assert not codes(api.fit(even, target="y", family="poisson"))


@pytest.mark.parametrize(
    ("family", "value"), [("poisson", -1), ("gamma", 0), ("inverse_gaussian", 0), ("tweedie", -1), ("binomial", 7)]
)
def test_target_outside_the_range_is_refused_by_row(api, family, value):
    problem = api.refusal("/fit", {"y": [1, 1, value, 0.5]}, target="y", family=family)
    assert problem["code"] == "invalid_data"
    assert f"'y' is '{value}' in row 2" in problem["detail"]
