"""The gamma function's part in a density at its own mean, in a form that does not cancel for large arguments."""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from glmserve.core.arrays import Floats

# Here the direct form has lost two digits, and the first term left out of the series is below 1e-16.
_SERIES_FROM = 30.0


def log_gamma_peak(x: Floats | float) -> Floats:
    """x·log x - x - log Γ(x), for x above 0. Its terms are of size x·log x, and their sum is about ½·log(x/2π)."""
    x = np.asarray(x, np.float64)
    log, inverse = np.log(x), 1 / np.maximum(x, _SERIES_FROM)
    square = inverse * inverse
    stirling_error = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    result, is_small = np.asarray((log - np.log(2 * np.pi)) / 2 - stirling_error), x < _SERIES_FROM
    small = x[is_small]
    result[is_small] = small * log[is_small] - small - gammaln(small)
    return result


def log_gamma_peak_derivatives(x: Floats) -> Floats:
    """The first row is log x - ψ(x), and the second is 1/x - ψ'(x)."""
    inverse, is_small = 1 / np.maximum(x, _SERIES_FROM), x < _SERIES_FROM
    square, small = inverse * inverse, x[is_small]
    first = inverse / 2 + square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    second = -square * (1 / 2 + inverse * (1 / 6 - square * (1 / 30 - square * (1 / 42 - square / 30))))
    first[is_small], second[is_small] = np.log(small) - digamma(small), 1 / small - polygamma(1, small)
    return np.array([first, second])


def log_poisson_peak(counts: Floats) -> Floats:
    """y·log y - y - log y!, which is the Poisson log P(Y = y) when μ = y."""
    positive = np.where(counts > 0, counts, 1)
    return np.where(counts > 0, log_gamma_peak(positive) - np.log(positive), 0)
