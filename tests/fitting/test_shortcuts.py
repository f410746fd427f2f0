"""Each quick way gives what the general one does."""

import numpy as np
import pytest
from scipy import special

from glmserve.core.bases.fourier import Fourier
from glmserve.core.families.links import LINKS
from glmserve.core.parallel import ordered_map
from glmserve.core.solvers.factorisation import by_cholesky
from harness import column


def test_the_links_own_kernels_keep_their_digits_in_both_tails():
    for name, exact, reach in (("probit", special.ndtr, 37), ("logit", special.expit, 700)):
        eta = np.append(np.linspace(-reach, reach, 2001), [-np.inf, np.inf, np.nan])
        mean = LINKS[name].to_mean(eta)
        np.testing.assert_allclose([mean.value, mean.complement], [exact(eta), exact(-eta)], rtol=1e-12)


def test_waves_keep_the_phase_of_a_timestamp(rng):
    x, period = rng.uniform(-2e9, 2e9, 1000), 86_400.1
    angles = 2 * np.pi * np.fmod(x, period) / period * np.arange(1, 6)[:, None]
    waves = Fourier(inputs=["x"], period=period, harmonics=5).evaluate([x], "raw")
    np.testing.assert_allclose([waves[::2], waves[1::2]], [np.sin(angles), np.cos(angles)], rtol=0, atol=1e-13)


def test_a_wide_factor_is_eliminated_exactly(rng):
    x = np.column_stack([rng.normal(size=(3000, 3)), np.eye(200)[np.arange(3000) % 200], rng.normal(size=(3000, 2))])
    gram, kept = x.T @ x, np.delete(np.arange(205), [1, 50])
    factor, inverse = by_cholesky(gram, kept), np.linalg.inv(gram[np.ix_(kept, kept)])
    assert np.count_nonzero(factor.root) < 1200
    np.testing.assert_allclose((factor.root @ factor.root.T)[np.ix_(kept, kept)], inverse, atol=1e-14)
    np.testing.assert_allclose(factor.inflation[kept], inverse.diagonal() * gram.diagonal()[kept])
    assert factor.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])


def test_rare_levels_of_many_rows_get_their_own_means_and_errors(api, rng):
    level = np.sort((400 * rng.random(200_000) ** 4).astype(int))
    y = rng.poisson(1 + level % 3)
    model, totals = api.fit({"g": level, "y": y}, formula="y ~ factor(g) - 1", family="poisson"), np.bincount(level, y)
    np.testing.assert_allclose([*column(model).values()], np.log(totals / np.bincount(level)), atol=1e-9)
    scored = api.predict(model, {"g": np.arange(400)}, include="std_error")["predictions"]["y"]
    np.testing.assert_allclose(np.divide(scored["std_error"], scored["mean"]), totals**-0.5, rtol=1e-5)


def test_threads_keep_the_order_and_pass_on_a_failure():
    assert list(ordered_map(lambda item: list(ordered_map(abs, [-item, item], 10**6)), range(99), 10**6)) == [
        [n, n] for n in range(99)
    ]
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda item: 1 // item, range(-50, 50), 10**6))
