"""Links and families on their own: derivatives by finite differences, and tails against mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmserve.core.families.base import Family
from glmserve.core.families.links import LINKS
from glmserve.core.families.registry import FAMILIES, make_family

PAIRS = [(family, link) for family, kind in FAMILIES.items() for link in kind.links if issubclass(kind, Family)]
MEANS = np.array([0.15, 0.4, 0.55, 0.8])


def slope_of(function, at):
    step = 1e-5 * np.abs(at)
    return (function(at + step) - function(at - step)) / (2 * step)


@pytest.mark.parametrize("link", LINKS.values(), ids=list(LINKS))
def test_link_inverts_and_has_its_derivatives(link):
    eta = link.to_eta(MEANS)
    mean = link.to_mean(eta)
    assert_allclose([mean.value, mean.complement], [MEANS, 1 - MEANS], rtol=1e-14)
    assert_allclose(mean.slope, slope_of(lambda e: link.to_mean(e).value, eta), rtol=1e-8)
    assert_allclose(link.bend(eta, mean) * mean.slope, slope_of(lambda e: link.to_mean(e).slope, eta), rtol=1e-7)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_score_and_information_are_derivatives_of_the_deviance(name, link):
    family = make_family(name, link, {"negative_binomial": 2.5, "tweedie": 1.3}.get(name))
    y, eta = MEANS * [1.1, 0.9, 1.05, 0.95], family.link.to_eta(MEANS)
    to_mean = family.link.to_mean

    def deviance(at):
        return family.unit_deviance(y, to_mean(at), family.residual(y, to_mean(at)))

    def working(at):
        return family.working(to_mean(at), family.residual(y, to_mean(at)))

    mean, here = to_mean(eta), working(eta)
    assert_allclose(here.score, -slope_of(deviance, eta) / 2, rtol=1e-6)
    assert_allclose(here.information, mean.slope**2 / family.variance(mean), rtol=1e-12)
    assert_allclose(family.observed_information(eta, mean, here), -slope_of(lambda e: working(e).score, eta), rtol=1e-6)
    natural = slope_of(lambda e: family.natural_parameter(to_mean(e)), eta)
    assert_allclose(natural, mean.slope / family.variance(mean), rtol=1e-6)
    assert_allclose(deviance(family.link.to_eta(y)), 0, atol=1e-14)


@pytest.mark.parametrize(
    ("link", "exact", "points"),
    [
        ("logit", lambda e: 1 / (1 + mpmath.exp(-e)), [-600, -40, 40, 600]),
        ("probit", mpmath.ncdf, [-36, -9, 9, 36]),
        ("cloglog", lambda e: 1 - mpmath.exp(-mpmath.exp(e)), [-600, -40, 4, 6]),
        ("cauchit", lambda e: mpmath.atan(e) / mpmath.pi + 0.5, [-1e90, -1e17, 1e17, 1e90]),
    ],
)
def test_tails_keep_their_digits(link, exact, points):
    mean = LINKS[link].to_mean(np.array(points, float))
    with mpmath.workdps(400):
        expected = [(exact(e), 1 - exact(e), mpmath.diff(exact, e)) for e in map(mpmath.mpf, points)]
    assert_allclose(np.array([mean.value, mean.complement, mean.slope]).T, np.array(expected, float), rtol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_fitting_stays_finite_beyond_the_tails(link):
    family, y = make_family("binomial", link), np.array([0.0, 1, 0, 1])
    mean = family.link.safely(np.array([-1e300, -1e300, 1e300, 1e300]))
    residual = family.residual(y, mean)
    assert np.isfinite([family.unit_deviance(y, mean, residual), *family.working(mean, residual)]).all()
