"""The gamma function's part in a density at its own mean, in a form that does not cancel for large arguments."""

import math

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.compiled import kernel

# From here on, the first term left out of Stirling's series is below 1e-16.
_SERIES_FROM = 10.0
# B₂ⱼ/(2j(2j-1)), where B are the Bernoulli numbers.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


@kernel("f8[:], out f8[:,:]")
def _fill_peaks(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        # Γ(z) = Γ(x)·x·Π, where Π is the product of x + 1, x + 2 and so on below z. It is built with its derivatives.
        x = values[i]
        is_small, product, slope, bend = 0 <= x < _SERIES_FROM, 1.0, 0.0, 0.0
        z = x + 1 if is_small else x
        while is_small and z < _SERIES_FROM:
            product, slope, bend, z = product * z, slope * z + product, bend * z + 2 * slope, z + 1
        inverse, log = 1 / z, math.log(z)
        square, error, first, second = inverse * inverse, 0.0, 0.0, 0.0
        for j in range(len(_SERIES) - 1, -1, -1):
            term = _SERIES[j]
            error, first = error * square + term, first * square + term * (2 * j + 1)
            second = second * square + term * ((2 * j + 1) * (2 * j + 2))
        peak = (log - math.log(2 * math.pi)) / 2 - error * inverse
        first, second = 0.5 + first * inverse, -0.5 - second * inverse
        if is_small:
            share, log_x, rate = x * inverse, math.log(x), slope / product
            peak += (x + 1) * log_x - z * log + (z - x) + math.log(product)
            first = first * share + x * (log_x - log + rate) + 1
            second = second * share * share + x * (1 - share + x * (bend / product - rate * rate)) - 1
        out[0, i], out[1, i], out[2, i] = peak, first, second


def gamma_peak(x: Floats) -> Floats:
    """Three rows: P(x) = x·log x - x - log Γ(x), then x·P'(x) and x²·P''(x), for x above 0.

    P's terms are of size x·log x, and their sum is about ½·log(x/2π).
    """
    _fill_peaks(np.ascontiguousarray(x, np.float64), out := np.empty((3, len(x))))
    return out


def log_gamma_peak(x: Floats | float) -> Floats:
    return np.asarray(gamma_peak(np.ravel(x))[0].reshape(np.shape(x)))


def log_poisson_peak(counts: Floats) -> Floats:
    """y·log y - y - log y!, which is the Poisson log P(Y = y) when μ = y."""
    positive = np.where(counts > 0, counts, 1)
    return np.where(counts > 0, log_gamma_peak(positive) - np.log(positive), 0)
