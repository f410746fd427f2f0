"""The numeric functions and operators of the grammar."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmserve.core.arrays import EPSILON, Array, Floats
from glmserve.core.columns import SECONDS_PER_DAY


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
    return np.rint(x) if digits is None else np.rint(x * 10.0**digits) / 10.0**digits


sin, cos = _wave(np.sin), _wave(np.cos)

CALENDAR = {
    "year": _calendar(lambda t: _since_1970(t, "Y") + 1970),
    "month": _calendar(lambda t: _since_1970(t, "M") % 12 + 1),
    "day": _calendar(lambda t: _since_1970(t, "D") - _since_1970(t.astype("M8[M]"), "D") + 1),
    "weekday": _calendar(lambda t: (_since_1970(t, "D") + 3) % 7 + 1),  # ISO 8601: Monday is 1
    "hour": _calendar(lambda t: _since_1970(t, "h") % 24),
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
    **CALENDAR,
}

# Name: the function, and the numbers of arguments that it takes.
NUMERIC: dict[str, tuple[Callable[..., Floats], tuple[int, ...]]] = {
    **{name: (function, (1,)) for name, function in _OF_ONE.items()},
    "log": (_log, (1, 2)),
    "round": (_round, (1, 2)),
    "pmin": (np.minimum, (2,)),
    "pmax": (np.maximum, (2,)),
}

SYNONYMS = {"min": "pmin", "max": "pmax", "ceil": "ceiling", "ln": "log", "is.na": "is_missing"}

CONSTANTS = {"pi": np.pi, "NA": np.nan, "Inf": np.inf}
TRUTH_VALUES = {"true": True, "TRUE": True, "True": True, "false": False, "FALSE": False, "False": False}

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
