"""A syntax tree to a graph that gives what `evaluation` gives. The tree has been evaluated before, so it is valid."""

import unicodedata
from collections.abc import Callable, Mapping

import numpy as np

from glmserve.core import graph
from glmserve.core.columns import SECONDS_PER_DAY
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions import functions
from glmserve.core.expressions.evaluation import days_in
from glmserve.core.expressions.syntax import COMPARISONS, Call, Chain, Name, Node, Number, Prefix, Text
from glmserve.core.graph import Value, apply, floor, modulo, provided, where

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
    return {
        "year": 100 * century + year + floor(month / 10),
        "month": modulo(month + 2, 12) + 1,
        "day": of_year - floor((153 * month + 2) / 5) + 1,
    }


def _asin(x: graph.Node) -> graph.Node:
    return 2 * graph.atan(x / (1 + graph.sqrt((1 - x) * (1 + x))))


def _round(x: graph.Node, digits: graph.Node | None = None) -> graph.Node:
    scale = graph.ONE if digits is None else graph.power(graph.number(10), digits)
    return graph.rint(x * scale) / scale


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
    "year": lambda days: _civil(days)["year"],
    "month": lambda days: _civil(days)["month"],
    "day": lambda days: _civil(days)["day"],
    "weekday": lambda days: modulo(floor(_hours(days) / 24) + 3, 7) + 1,
    "hour": lambda days: modulo(_hours(days), 24),
}
_ARITHMETIC: dict[str, Function] = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "^": graph.power,
    "%%": modulo,
    "%/%": lambda x, y: graph.rint((x - modulo(x, y)) / y),
}
_COMPARE: dict[str, Function] = {
    "<": lambda x, y: where(x < y, 1, 0),
    "<=": lambda x, y: where(x <= y, 1, 0),
    ">": lambda x, y: where(x > y, 1, 0),
    ">=": lambda x, y: where(x >= y, 1, 0),
    "==": lambda x, y: where(x.equals(y), 1, 0),
    "!=": lambda x, y: where(x.equals(y), 0, 1),
}


def _when_known(result: graph.Node, *values: Value) -> graph.Node:
    is_given = (value.node.operation in ("number", "text") and value.node.data == value.node.data for value in values)
    return provided((value.is_known for value, given in zip(values, is_given, strict=True) if not given), result)


class Describer:
    def __init__(self, columns: Mapping[str, Value]) -> None:
        self.columns = columns

    def value(self, node: Node) -> Value:
        match node:
            case Number():
                return Value(graph.number(node.value))
            case Text():
                return Value(graph.text(unicodedata.normalize("NFC", node.value)), "text")
            case Name() if node.value in self.columns:
                return self.columns[node.value]
            case Name() if node.value in functions.TRUTH_VALUES:
                return Value(graph.number(functions.TRUTH_VALUES[node.value]), "boolean")
            case Name():
                return Value(graph.number(functions.CONSTANTS[node.value]))
            case Prefix(operator="!"):
                operand = self.value(node.operand)
                return Value(_when_known(_COMPARE["=="](operand.node, 0), operand), "boolean")
            case Prefix():
                operand = self.value(node.operand)
                return (
                    operand if node.operator == "(" else Value(-operand.node if node.operator == "-" else operand.node)
                )
            case Chain():
                return self.chain(node)
        assert isinstance(node, Call)
        return self.call(functions.SYNONYMS.get(node.function, node.function), *map(self.value, node.arguments))

    def chain(self, node: Chain) -> Value:
        first, *rest = node.operands
        if node.operators[0] in COMPARISONS:
            return self.compare(node.operators[0], first, rest[0])
        if isinstance(rest[0], Call) and node.operators[0] == "%in%":
            matches = graph.total(self.compare("==", first, choice).node for choice in rest[0].arguments)
            return Value(_when_known(where(matches > 0, 1, 0), self.value(first)), "boolean")
        result = self.value(first).node
        for operator, (operand, _) in zip(node.operators, map(self.value, rest), strict=True):
            if operator in _ARITHMETIC:
                result = _ARITHMETIC[operator](result, operand)
            else:  # as in R, one operand can settle the result although the other is missing
                is_or = operator == "|"
                settles = [abs(side) > 0 if is_or else side.equals(0) for side in (result, operand)]
                otherwise = _when_known(graph.number(not is_or), Value(result), Value(operand))
                result = where(settles[0] | settles[1], is_or, otherwise)
        return Value(result, "boolean" if node.operators[0] in "&|" else "number")

    def compare(self, operator: str, *sides: Node) -> Value:
        values = list(map(self.value, sides))
        if any(value.type == "datetime" for value in values):
            values = [
                Value(graph.number(days_in(s))) if isinstance(s, Text) else v
                for s, v in zip(sides, values, strict=True)
            ]
        if values[0].type == "text" and operator not in ("==", "!="):
            problem = (
                f"Engines sort text differently, so {quote(f' {operator} '.join(s.text for s in sides))} has no export."
            )
            raise RefusalError("invalid_request", f"{problem} List the levels with %in%.")
        return Value(_when_known(_COMPARE[operator](*(value.node for value in values)), *values), "boolean")

    def call(self, name: str, first: Value, *rest: Value) -> Value:
        if name == "I":
            return first
        if name == "is_missing":
            return Value(where(first.is_known, 0, 1), "boolean")
        if name == "ifelse":
            (yes, kind), (no, other_kind) = rest
            gap = graph.text("") if kind == "text" else graph.MISSING
            chosen = where(abs(first.node) > 0, yes, where(first.node.equals(0), no, gap))
            return Value(chosen, kind if kind == other_kind else "number")
        return Value(_when_known(NUMERIC[name](first.node, *(value.node for value in rest)), first, *rest))
