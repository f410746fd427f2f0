"""Arithmetic on one row, written down rather than done. Exports translate its few operations.

A missing number is NaN or NULL. It passes through arithmetic, and makes a comparison false. What `least` and
`greatest` do with one differs between engines, so whoever uses them tests for it apart.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from glmserve.core.arrays import Floats
from glmserve.core.columns import ColumnType

Operand: TypeAlias = "Node | float"

_LONGEST_SUM = 100


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    operation: str
    arguments: tuple["Node", ...] = ()
    data: Any = None

    __array_ufunc__ = None  # so that a numpy number on the left defers to the methods here

    def __add__(self, other: Operand) -> "Node":
        return total([self, other])

    def __sub__(self, other: Operand) -> "Node":
        return self if _is(other, 0) else apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Node":
        return self if _is(other, 1) else as_node(other) if _is(self, 1) else apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Node":
        return self if _is(other, 1) else apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("divide", other, self)

    def __neg__(self) -> "Node":
        return number(-self.data) if self.operation == "number" else self * -1

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __lt__(self, other: Operand) -> "Node":
        return apply("less", self, other)

    def __le__(self, other: Operand) -> "Node":
        return apply("at_most", self, other)

    def __gt__(self, other: Operand) -> "Node":
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> "Node":
        return apply("at_most", other, self)

    def __and__(self, other: "Node") -> "Node":
        return apply("and", self, other)

    def __or__(self, other: "Node") -> "Node":
        return apply("or", self, other)

    def equals(self, other: Operand) -> "Node":
        return apply("equal", self, other)

    __radd__, __rmul__ = __add__, __mul__


class Value(NamedTuple):
    """A variable. As in a column, all types but text are numbers. Missing text is empty.

    A label that is computed has no text: `find` gives its place among some labels, and `node` is 1 unless it is a gap.
    """

    node: Node
    type: ColumnType = "number"
    find: Callable[[Sequence[str]], Node] | None = None
    categories: tuple[str, ...] | None = None
    has_local_times: bool = False

    @property
    def is_known(self) -> Node:
        is_text = self.type == "text" and self.find is None
        return where(self.node.equals(text("")), 0, 1).equals(1) if is_text else is_finite(self.node)


class Described(NamedTuple):
    """A basis's `size` evaluated columns, each a combination of the `values` that may differ by `piece`.

    `by_piece` turns coefficients (columns by anything) into multiples of the values (pieces by values by that).
    """

    size: int
    values: Sequence[Node]
    piece: Node | None = None
    n_pieces: int = 1
    by_piece: Callable[[Floats], Floats] = lambda coefficients: coefficients[None]


def number(value: float) -> Node:
    return Node("number", data=float(value))


def text(value: str) -> Node:
    return Node("text", data=value)


MISSING, ONE = number(np.nan), number(1)


def as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else number(value)


def _is(value: Operand, constant: float) -> bool:
    return as_node(value).operation == "number" and as_node(value).data == constant


def apply(operation: str, *arguments: Operand) -> Node:
    return Node(operation, tuple(map(as_node, arguments)))


def _gathered(operation: str, parts: list[Node]) -> Node:
    """In groups, since engines limit an expression's depth."""
    while len(parts) > 1:
        groups = (parts[first : first + _LONGEST_SUM] for first in range(0, len(parts), _LONGEST_SUM))
        parts = [Node(operation, tuple(group)) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def total(addends: Iterable[Operand]) -> Node:
    return _gathered("add", [as_node(addend) for addend in addends if not _is(addend, 0)] or [number(0)])


def dot(coefficients: Iterable[float], values: Iterable[Node]) -> Node:
    return total(weight * value for weight, value in zip(coefficients, values, strict=True) if weight)


def where(condition: Node, yes: Operand, no: Operand = MISSING) -> Node:
    return apply("where", condition, yes, no)


def provided(conditions: Iterable[Node], value: Node) -> Node:
    return where(_gathered("and", parts), value) if (parts := list(conditions)) else value


def is_finite(x: Node) -> Node:
    return abs(x) < 1e307


def position(x: Node, keys: Sequence[str] | Sequence[float]) -> Node:
    """The place of x among the keys, or their number if it is none of them."""
    return Node("position", (x,), list(keys))


def n_below(x: Node, breaks: Iterable[float], *, or_equal: bool) -> Node:
    return Node("n_below", (x,), (list(map(float, breaks)), or_equal))


def lookup(index: Node | None, table: Floats) -> Node:
    return number(table[0]) if index is None or (table == table[0]).all() else Node("lookup", (index,), table)


def horner(x: Node, coefficients: Iterable[float]) -> Node:
    """The lowest power comes first."""
    return reduce(lambda result, c: result * x + c, map(number, reversed(list(coefficients))))


# Some engines stop at an argument that is out of range, so these functions never pass one on.


def exp(x: Node) -> Node:
    return apply("exp", apply("least", apply("greatest", x, -700), 709))


def log(x: Node) -> Node:
    return apply("log", where(x > 0, x))


def sqrt(x: Node) -> Node:
    return apply("sqrt", where(x >= 0, x))


def power(x: Node, y: Node) -> Node:
    if y.operation == "number" and y.data >= 1 and y.data % 1 == 0:
        return apply("power", x, y)
    is_whole = y.equals(floor(y))
    is_defined = ((x > 0) & is_finite(y)) | ((x < 0) & is_whole) | (x.equals(0) & (y >= 0))
    return where(is_defined, apply("power", where(is_defined, x), y))


def floor(x: Node) -> Node:
    return apply("floor", x)


def rint(x: Node) -> Node:
    """Halves go to the even side."""
    below = floor(x)
    return below + where((x - below).equals(0.5), modulo(below, 2), where(x - below > 0.5, 1, 0))


def modulo(x: Node, y: Operand) -> Node:
    """With the sign of y."""
    rest = apply("remainder", x, y)
    return where(rest * y < 0, rest + y, rest)


def expm1(x: Node) -> Node:
    return where(abs(x) < 1e-3, horner(x, [0, 1, 1 / 2, 1 / 6, 1 / 24, 1 / 120]), exp(x) - 1)


def log1p(x: Node) -> Node:
    return where(abs(x) < 1e-3, horner(x, [0, 1, -1 / 2, 1 / 3, -1 / 4, 1 / 5]), log(1 + x))


def logistic(x: Node) -> Node:
    return 1 / (1 + exp(-x))


def tanh(x: Node) -> Node:
    excess = expm1(2 * x)
    return excess / (excess + 2)


def atan(x: Node) -> Node:
    """The angle is halved three times, after which its series is short."""
    for _ in range(3):
        x = x / (1 + sqrt(1 + x * x))
    return 8 * x * horner(x * x, [(-1) ** k / (2 * k + 1) for k in range(11)])


@cache
def normal_tail_series() -> Floats:
    """(a + 4)·exp(a²/2)·Φ(-a) as a polynomial in t = (a - 4)/(a + 4), in which it is smooth from a = 0 to ∞."""

    def scaled(t: Floats) -> Floats:
        a = 4 * (1 + t) / (1 - t)
        return np.asarray((a + 4) * erfcx(a / np.sqrt(2)) / 2)

    return np.asarray(Chebyshev.interpolate(scaled, 23).convert(kind=Polynomial).coef)


def normal_cdf(x: Node) -> Node:
    a = abs(x)
    tail = exp(a * a * -0.5) * horner((a - 4) / (a + 4), normal_tail_series()) / (a + 4)
    return where(x < 0, tail, 1 - tail)


def in_order(outputs: Iterable[Node]) -> dict[Node, int]:
    """Every node, after its arguments, with the number of times that it is used."""
    uses: dict[Node, int] = {}
    pending = [(node, False) for node in outputs]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or node in uses:
            uses[node] = uses.get(node, 0) + 1
        else:
            pending += [(node, True), *((argument, False) for argument in reversed(node.arguments))]
    return uses
