"""Each likelihood on its own: against finite differences, and against scipy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from glmserve.core.families.registry import FAMILIES, make_family
from glmserve.core.families.traits import Variant

SPREAD = Variant(has_dispersion_model=True)
INFLATED, HURDLE = Variant(zero_model="inflated"), Variant(zero_model="hurdle")
SHARES, COUNTS = np.array([0.02, 0.3, 0.45, 0.7, 0.9, 0.99]), np.array([0.0, 1, 0, 2, 7, 40])
CLASSES = np.array([0.0, 1, 2, 3, 3, 1])
CASES = [
    *(
        (name, link, None, SPREAD, SHARES)
        for name in ("gaussian", "gamma", "inverse_gaussian")
        for link in FAMILIES[name].links
    ),
    *(("beta", link, None, SPREAD, SHARES) for link in FAMILIES["beta"].links),
    *(("student_t", link, nu, SPREAD, 9 * SHARES) for link in ("identity", "log") for nu in (None, 2.5)),
    *(("tweedie", "log", power, SPREAD, COUNTS / 9) for power in (None, 1.3)),
    *(("negative_binomial", "log", None, variant, COUNTS) for variant in (SPREAD, INFLATED, HURDLE)),
    *(
        (name, "log", theta, variant, COUNTS)
        for name, theta in (("poisson", None), ("negative_binomial", 2.0))
        for variant in (INFLATED, HURDLE)
    ),
    ("gamma", "log", None, HURDLE, COUNTS / 9),
    *(("ordinal", link, None, Variant(), CLASSES) for link in FAMILIES["ordinal"].links),
    ("multinomial", "logit", None, Variant(), CLASSES),
]
PRIOR, STEP = np.array([1, 2, 0.5, 1, 3, 0.7]), 1e-5


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, (*case[:3], case[3].zero_model))))
def case(request):
    *options, y = request.param
    family = make_family(*options, labels=("a", "b", "c", "d"))
    first = family.link.to_eta(np.linspace(0.2, 0.8, 6))
    return family, y, [first, *(np.full(6, 0.6 * k) for k in range(1, len(family.predictors)))]


def slope(function, etas, k):
    above, below = ([eta + step * (m == k) for m, eta in enumerate(etas)] for step in (STEP, -STEP))
    return (np.array(function(above)) - np.array(function(below))) / (2 * STEP)


def test_scores_and_curvatures_are_the_derivatives_of_the_deviance(case):
    family, y, etas = case

    def at(etas):
        return family.derivatives(y, family.arguments(etas), PRIOR)

    for m in range(len(etas)):
        assert_allclose(at(etas).scores[m], slope(lambda own: at(own).deviance, etas, m) / -2, rtol=1e-5, atol=1e-6)
        for k in range(m + 1):
            curvature = at(etas).curvature(k, m) if (k, m) in family.pairs else 0
            assert_allclose(-slope(lambda own: at(own).scores, etas, m)[k], curvature, rtol=1e-5, atol=1e-5)


def test_the_outputs_have_their_gradients(case):
    family, _, etas = case
    for k in range(len(etas)):
        found = [np.broadcast_to(own.get(k, 0), 6) for own in family.gradients(family.arguments(etas))]
        assert_allclose(found, slope(lambda own: family.values(family.arguments(own)), etas, k), rtol=1e-6, atol=1e-9)


def test_the_distribution_has_the_density_of_the_likelihood(case):
    family, y, etas = case
    arguments = family.arguments(etas)
    law, density = family.distribution(arguments, None), np.exp(family.derivatives(y, arguments, None).deviance / -2)
    below, up_to = law.cdf(y)
    rise = (law.cdf(y * (1 + STEP))[1] - law.cdf(y * (1 - STEP))[1]) / (2 * STEP * np.where(y, y, 1))
    assert_allclose(np.where(family.is_discrete | (y == 0), up_to - below, rise), density, rtol=1e-4, atol=1e-5)
    below, up_to = law.cdf(law.quantile(np.full(6, 0.2), upper=True))
    assert (below <= 0.8 + 1e-6).all() and (up_to >= 0.8 - 1e-6).all()


@pytest.mark.parametrize("variant", [INFLATED, HURDLE])
def test_the_mean_and_variance_with_zeros_are_those_of_the_probabilities(variant):
    family, y = make_family("negative_binomial", None, None, variant), np.arange(400.0)
    arguments = [np.full(400, value) for value in (0.7, -0.5, -0.3)]
    chances = np.exp(family.derivatives(y, arguments, None).deviance / -2)
    assert_allclose([chances.sum(), family.values(arguments)[0][0]], [1, chances @ y])
    assert_allclose(family.variance(arguments, None)[0], chances @ y**2 - (chances @ y) ** 2)


@pytest.mark.parametrize("log_theta", [-20, 0, 20, 40, np.inf])
def test_counts_keep_their_digits_all_the_way_to_poisson(log_theta):
    family, theta = make_family("negative_binomial", None, None, SPREAD), np.exp(log_theta)
    found = family.derivatives(COUNTS, [np.log([3.0]), np.array([-log_theta])], None).deviance / -2
    if log_theta <= 0:
        assert_allclose(found, stats.nbinom.logpmf(COUNTS, theta, theta / (theta + 3)), rtol=1e-10)
    else:  # the first term of the expansion in 1/θ
        assert_allclose(found, stats.poisson.logpmf(COUNTS, 3) + ((COUNTS - 3) ** 2 - COUNTS) / (2 * theta), rtol=1e-13)


def test_student_t_becomes_the_normal():
    found = make_family("student_t").derivatives(COUNTS, [np.ones(1), np.zeros(1), np.array([np.inf])], None)
    assert_allclose(found.deviance / -2, stats.norm.logpdf(COUNTS, 1), rtol=1e-13)


def test_a_rare_class_far_in_a_tail_keeps_its_digits():
    family = make_family("ordinal", labels=(0, 1, 2))
    chances = family.values(family.arguments([np.array([-40.0, 40.0]), np.ones(2)]))
    assert_allclose(chances[1], [special.expit(-40) - special.expit(-41), special.expit(-39) - special.expit(-40)])
