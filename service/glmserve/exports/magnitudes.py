"""Bounds on each value of a graph, which tell where arithmetic could leave the range of a double.

Inputs are taken to be of ordinary size, and so is plain arithmetic on them. Extremes come from exponentials, from
powers, and from extreme constants.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from glmserve.core.graph import Node

_LEAST_ORDINARY, _MOST_ORDINARY = 1e-60, 1e60
_MOST_ORDINARY_EXPONENT = 4
# A sum that cancels is 0, or at least this share of an addend.
_LEAST_REMAINDER = 2.0**-54
_TESTS = ("less", "at_most", "equal", "and", "or")


class Bounds(NamedTuple):
    """A value is missing or lies from `low` to `high`. Unless it is 0, its size is at least `least`."""

    low: float
    high: float
    least: float
    may_be_missing: bool = True

    @property
    def most(self) -> float:
        return max(-self.low, self.high)

    @property
    def clearance(self) -> float:
        """The distance that the value keeps from 0."""
        return max(self.low, -self.high, 0)

    @property
    def is_ordinary(self) -> bool:
        return self.least >= _LEAST_ORDINARY and self.most <= _MOST_ORDINARY


_ORDINARY, _ANY = Bounds(-_MOST_ORDINARY, _MOST_ORDINARY, _LEAST_ORDINARY), Bounds(-math.inf, math.inf, 0)


def bounds_of(nodes: Iterable[Node]) -> dict[Node, Bounds]:
    """Each node must come after its arguments."""
    found: dict[Node, Bounds] = {}
    for node in nodes:
        parts = [found[argument] for argument in node.arguments]
        own = _of_operation(node, parts)
        if parts and all(part.is_ordinary for part in parts) and not _amplifies(node, parts):
            low, high = (min(max(end, -_MOST_ORDINARY), _MOST_ORDINARY) for end in (own.low, own.high))
            own = own._replace(low=low, high=high, least=max(own.least, _LEAST_ORDINARY))
        found[node] = own._replace(least=max(own.least, own.clearance))
    return found


def _amplifies(node: Node, parts: Sequence[Bounds]) -> bool:
    """Whether the operation can make an extreme value from ordinary arguments."""
    return node.operation in ("exp", "lookup") or (
        node.operation == "power" and parts[1].most > _MOST_ORDINARY_EXPONENT
    )


def _of_operation(node: Node, parts: Sequence[Bounds]) -> Bounds:
    match node.operation, parts:
        case "number", _:
            return _of_constants([node.data])
        case "lookup", _:
            return _of_constants(np.asarray(node.data).tolist())
        case "add", _:
            return _sum(parts)
        case "subtract", [x, y]:
            return _sum([x, Bounds(-y.high, -y.low, y.least)])
        case "multiply", [x, y]:
            return _product(x, y)
        case "divide", [x, y]:
            return _product(x, _reciprocal(y))
        case "power", [x, y]:
            return _power(x, y)
        case "exp", [x]:
            return Bounds(_exp(x.low), _exp(x.high), _exp(x.low))
        case "where", [_, yes, no]:
            return Bounds(min(yes.low, no.low), max(yes.high, no.high), min(yes.least, no.least))
        case "least" | "greatest", [x, y]:
            return _extremum(node.operation, x, y)
        case "abs", [x]:
            return Bounds(x.clearance, x.most, x.least)
        case "sqrt", [x]:
            return Bounds(0, math.sqrt(x.most), math.sqrt(max(x.least, math.ulp(0))))
        case "floor", [x]:
            return Bounds(x.low - 1, x.high, 1)
        case "sin", [x]:
            return Bounds(-1, 1, min(x.least, _LEAST_ORDINARY))
        case "cos", _:
            return Bounds(-1, 1, _LEAST_ORDINARY)
        case "log", [x]:
            return _ORDINARY if x.high < math.inf else _ORDINARY._replace(high=math.inf)
    return _ORDINARY if node.operation in (*_TESTS, "column", "text", "position", "n_below") else _ANY


def _of_constants(values: Sequence[float]) -> Bounds:
    known = [value for value in values if not math.isnan(value)]
    least = min((abs(value) for value in known if value), default=1)
    return Bounds(min(known, default=0), max(known, default=0), least, len(known) < len(values))


def _sum(parts: Sequence[Bounds]) -> Bounds:
    low, high, least = sum(p.low for p in parts), sum(p.high for p in parts), min(p.least for p in parts)
    if math.isnan(low) or math.isnan(high):
        return _ANY
    if all(part.low >= 0 for part in parts) or all(part.high <= 0 for part in parts):
        return Bounds(low, high, least)
    if len(parts) == 2:
        least = max(least, *(part.clearance for part in parts))
    return Bounds(low, high, least * _LEAST_REMAINDER)


def _product(x: Bounds, y: Bounds) -> Bounds:
    corners = [a * b if a and b else 0 for a in (x.low, x.high) for b in (y.low, y.high)]
    return Bounds(min(corners), max(corners), x.least * y.least if x.least and y.least else 0)


def _reciprocal(x: Bounds) -> Bounds:
    most, least = (1 / size if size else math.inf for size in (x.least, x.most))
    return Bounds(0 if x.low >= 0 else -most, 0 if x.high <= 0 else most, least)


def _power(x: Bounds, y: Bounds) -> Bounds:
    """The size of xʸ is exp(y·log|x|)."""
    least_log, most_log = (math.log(size) if size else -math.inf for size in (x.least, max(x.most, x.least)))
    exponent = _product(Bounds(least_log, most_log, 0), y)
    is_never_negative = x.low >= 0 or (y.low == y.high and y.low % 2 == 0)
    most = _exp(exponent.high)
    return Bounds(0 if is_never_negative else -most, most, _exp(exponent.low))


def _extremum(operation: str, x: Bounds, y: Bounds) -> Bounds:
    """An engine may give one argument where the other is missing."""
    pick = min if operation == "least" else max
    alone = [own for own, other in ((x, y), (y, x)) if other.may_be_missing]
    low, high = (
        min([pick(x.low, y.low), *(b.low for b in alone)]),
        max([pick(x.high, y.high), *(b.high for b in alone)]),
    )
    return Bounds(low, high, min(x.least, y.least), x.may_be_missing and y.may_be_missing)


def _exp(x: float) -> float:
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf
