"""The numeric functions and operators of the grammar, as graphs."""

from collections.abc import Callable

import numpy as np

from glmserve.core import graph
from glmserve.core.columns import SECONDS_PER_DAY
from glmserve.core.expressions.functions import MOST_ROUNDED
from glmserve.core.graph import apply, floor, modulo, where

Function = Callable[..., graph.Node]


def _snapped(name: str) -> Function:
    return lambda angle: where(abs(value := apply(name, angle)) < 2 * np.finfo(float).eps * abs(angle), 0, value)


def _hours(days: graph.Node) -> graph.Node:
    return floor(graph.rint(days * SECONDS_PER_DAY * 1000) / 3_600_000)


def _civil(days: graph.Node) -> dict[str, graph.Node]:
    """Counted from 1 March of the year 0, each leap day ends a year, a century or a cycle of 400 years."""
    count = floor(_hours(days) / 24) + 719_468
    century = floor((4 * count + 3) / 146_097)
    of_century = count - floor(146_097 * century / 4)
    year = floor((4 * of_century + 3) / 1461)
    of_year = of_century - floor(1461 * year / 4)
    month = floor((5 * of_year + 2) / 153)
    is_leap = where(modulo(year, 4).equals(0) & ((year > 0) | modulo(century, 4).equals(0)), 1, 0)
    return {
        "yday": where(month < 10, of_year + 60 + is_leap, of_year - 305),
        "year": 100 * century + year + floor(month / 10),
        "month": modulo(month + 2, 12) + 1,
        "day": of_year - floor((153 * month + 2) / 5) + 1,
    }


def _iso_week(days: graph.Node) -> graph.Node:
    whole = floor(_hours(days) / 24)
    return floor((_civil(whole - modulo(whole + 3, 7) + 3)["yday"] - 1) / 7) + 1


def _asin(x: graph.Node) -> graph.Node:
    return 2 * graph.atan(x / (1 + graph.sqrt((1 - x) * (1 + x))))


def _round(x: graph.Node, digits: graph.Node | None = None) -> graph.Node:
    if digits is None:
        return graph.rint(x)
    size, scale = abs(x), graph.power(graph.number(10), floor(digits + 0.5))
    steps = floor(size * scale)
    below, above = steps / scale, -floor(-size * scale) / scale
    goes_down = (size - below < above - size) | ((size - below).equals(above - size) & modulo(steps, 2).equals(0))
    return where(steps >= MOST_ROUNDED, x, where(goes_down, below, above) * where(x < 0, -1, 1))


def _log(x: graph.Node, base: graph.Node | None = None) -> graph.Node:
    return graph.log(x) if base is None else graph.log(x) / graph.log(base)


def _log_to(base: float) -> Function:
    """Exact at whole powers, since `floor(log10(x))` must not slip at 1000."""

    def logarithm(x: graph.Node) -> graph.Node:
        whole = graph.rint(rough := graph.log(x) / np.log(base))
        return where(graph.power(graph.number(base), whole).equals(x), whole, rough)

    return logarithm


NUMERIC: dict[str, Function] = {
    "abs": abs,
    "acos": lambda x: np.pi / 2 - _asin(x),
    "asin": _asin,
    "atan": graph.atan,
    "ceiling": lambda x: -floor(-x),
    "cos": _snapped("cos"),
    "cosh": lambda x: (graph.exp(x) + graph.exp(-x)) / 2,
    "exp": graph.exp,
    "expm1": graph.expm1,
    "floor": floor,
    "log": _log,
    "log10": _log_to(10),
    "log1p": graph.log1p,
    "log2": _log_to(2),
    "logit": lambda x: graph.log(x / (1 - x)),
    "logistic": graph.logistic,
    "pmax": lambda x, y: apply("greatest", x, y),
    "pmin": lambda x, y: apply("least", x, y),
    "round": _round,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "sin": _snapped("sin"),
    "sinh": lambda x: (graph.expm1(x) - graph.expm1(-x)) / 2,
    "sqrt": graph.sqrt,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "tanh": graph.tanh,
    "trunc": lambda x: where(x < 0, -floor(-x), floor(x)),
    "year": lambda days: _civil(days)["year"],
    "month": lambda days: _civil(days)["month"],
    "day": lambda days: _civil(days)["day"],
    "weekday": lambda days: modulo(floor(_hours(days) / 24) + 3, 7) + 1,
    "hour": lambda days: modulo(_hours(days), 24),
    "week": _iso_week,
    "yday": lambda days: _civil(days)["yday"],
}
ARITHMETIC: dict[str, Function] = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "^": graph.power,
    "%%": modulo,
    "%/%": lambda x, y: graph.rint((x - modulo(x, y)) / y),
}
COMPARE: dict[str, Function] = {
    "<": lambda x, y: where(x < y, 1, 0),
    "<=": lambda x, y: where(x <= y, 1, 0),
    ">": lambda x, y: where(x > y, 1, 0),
    ">=": lambda x, y: where(x >= y, 1, 0),
    "==": lambda x, y: where(x.equals(y), 1, 0),
    "!=": lambda x, y: where(x.equals(y), 0, 1),
}
