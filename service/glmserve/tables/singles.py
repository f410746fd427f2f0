"""Numbers of single precision as the decimals that they were written as: float32's 0.2 is 0.2, not 0.20000000298."""

import numpy as np

from glmserve.core.arrays import Array, Floats
from glmserve.core.compiled import kernel

# For each of float32's exponents: the power of ten that brings its least numbers to seven whole digits.
# Powers of ten are exact only up to 10²², and a number of seven whole digits has no decimals to restore.
_SHIFTS = 6 - np.floor(np.log10(np.ldexp(1.0, np.arange(256) - 127)))
_SCALES = np.where((_SHIFTS >= 2) & (_SHIFTS <= 22), 10.0 ** _SHIFTS.clip(0, 22), np.nan)


@kernel("u4[:], f8[:], out f8[:]")
def _restore(bits: Array, scales: Floats, out: Floats) -> None:
    singles = bits.view(np.float32)
    for row in range(len(bits)):
        exact, seven = np.float64(singles[row]), scales[(bits[row] >> 23) & 255]
        seven = seven / 10 if abs(exact) * seven >= 1e7 else seven
        # Any decimal of six digits survives the trip through float32, and most of seven do.
        short, longer = np.rint(exact * (seven / 10)) / (seven / 10), np.rint(exact * seven) / seven
        exact = longer if np.float32(longer) == singles[row] else exact
        out[row] = short if np.float32(short) == singles[row] else exact


def as_written(singles: Array) -> Floats:
    """A number that no decimal of seven digits explains stays as it is."""
    result = np.empty(len(singles))
    _restore(np.ascontiguousarray(singles).view(np.uint32), _SCALES, result)
    return result
