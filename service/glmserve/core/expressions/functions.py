"""The numeric functions and operators of the grammar."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmserve.core.arrays import EPSILON, Array, Floats
from glmserve.core.columns import SECONDS_PER_DAY
from glmserve.core.convention import Convention

# A float has no digits to round beyond its fifteenth.
MOST_ROUNDED = 1e15
IN_UTC = Convention(zone="UTC")


def _wave(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Make sin(π·3) exactly 0: left at 4e-16, a column of such values would be fitted as a signal."""

    def snapped(angle: Floats) -> Floats:
        value = function(angle)
        return np.where(np.abs(value) < 2 * EPSILON * np.abs(angle), 0.0, value)

    return snapped


def _calendar(part: Callable[[Array], Array]) -> Callable[[Floats], Floats]:
    def of_days(days: Floats) -> Floats:
        known = np.abs(days) < 1e8
        milliseconds = np.rint(np.where(known, days, 0) * SECONDS_PER_DAY * 1000).astype(np.int64)
        return np.where(known, part(milliseconds.astype("M8[ms]")), np.nan)

    return of_days


def _since_1970(moments: Array, unit: str) -> Array:
    return moments.astype(f"M8[{unit}]").astype(np.int64)


def _log(x: Floats, base: Floats | None = None) -> Floats:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Floats, digits: Floats | None = None) -> Floats:
    """As in R: the nearer of the two candidates as floats, so 0.35, which is held as 0.3499…, goes down."""
    if digits is None:
        return np.rint(x)
    size, scale = np.abs(x), 10.0 ** np.floor(digits + 0.5)
    steps = np.floor(size * scale)
    below, above = steps / scale, np.ceil(size * scale) / scale
    goes_down = (size - below < above - size) | ((size - below == above - size) & (steps % 2 == 0))
    return np.where(steps >= MOST_ROUNDED, x, np.copysign(np.where(goes_down, below, above), x))


def _day_of_year(moments: Array) -> Array:
    return np.asarray(_since_1970(moments, "D") - _since_1970(moments.astype("M8[Y]"), "D") + 1)


def _iso_week(moments: Array) -> Array:
    """A week belongs to the year that holds its Thursday."""
    days = _since_1970(moments, "D")
    return np.asarray((_day_of_year((days - (days + 3) % 7 + 3).astype("M8[D]")) - 1) // 7 + 1)


sin, cos = _wave(np.sin), _wave(np.cos)

CALENDAR = {
    "year": _calendar(lambda t: _since_1970(t, "Y") + 1970),
    "month": _calendar(lambda t: _since_1970(t, "M") % 12 + 1),
    "day": _calendar(lambda t: _since_1970(t, "D") - _since_1970(t.astype("M8[M]"), "D") + 1),
    "weekday": _calendar(lambda t: (_since_1970(t, "D") + 3) % 7 + 1),  # ISO 8601: Monday is 1
    "hour": _calendar(lambda t: _since_1970(t, "h") % 24),
    "week": _calendar(_iso_week),
    "yday": _calendar(_day_of_year),
}

_OF_ONE: dict[str, Callable[..., Floats]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "ceiling": np.ceil,
    "cos": cos,
    "cosh": np.cosh,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "logit": special.logit,
    "logistic": special.expit,
    "sign": np.sign,
    "sin": sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
    **CALENDAR,
}

NUMERIC: dict[str, Callable[..., Floats]] = {
    **_OF_ONE,
    "log": _log,
    "round": _round,
    "pmin": np.minimum,
    "pmax": np.maximum,
}

CONSTANTS = {"pi": np.pi, "NA": np.nan, "Inf": np.inf}
TRUTH_VALUES = {"true": True, "TRUE": True, "True": True, "false": False, "FALSE": False, "False": False}
TRUTH_VALUES |= {"T": True, "F": False}

ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, x**y),
    "%%": np.mod,
    "%/%": np.floor_divide,
}

COMPARE: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
