"""What a bar means in a formula: lme4's random effects inside brackets, and fixest's further parts outside them."""

from collections.abc import Iterator
from typing import NamedTuple

from glmserve.core.expressions.signatures import is_call
from glmserve.core.expressions.syntax import Call, Chain, Name, Tree, unbracketed
from glmserve.core.formulas.arguments import variable_of


class Sides(NamedTuple):
    """target ~ terms | absorbed | instrumented ~ instruments"""

    target: Tree
    terms: Tree
    absorbed: Tree | None
    instrumented: Tree | None
    instruments: Tree | None


def has_bars(node: Tree) -> bool:
    return isinstance(node, Chain) and node.operators[0] == "|"


def is_double(node: Chain) -> bool:
    """The parser reads `||` as `|`, which it is in a condition."""
    return "||" in node.source[node.operands[0].end : node.operands[1].start]


def sides_of(tree: Chain) -> Sides:
    target, right, *instruments = tree.operands
    terms, *others = right.operands if isinstance(right, Chain) and has_bars(right) else (right,)
    if len(instruments) > 1 or (instruments and (not others or has_bars(instruments[0]))):
        problem = "a formula has one '~', and a second only for instruments, which come last: y ~ x | unit | w ~ z."
        raise instruments[-1].mistake(problem)
    instrumented = others.pop() if instruments else None
    if len(others) > 1:
        raise others[1].mistake("join the absorbed factors with '+': y ~ x | unit + year. Clusters go in `covariance`.")
    return Sides(target, terms, next(iter(others), None), instrumented, next(iter(instruments), None))


def _cells(node: Tree, operators: str) -> list[Tree]:
    """The factors whose cells a grouping is."""
    node = unbracketed(node)
    if isinstance(node, Chain) and {*node.operators} <= {*operators}:
        return [factor for own in node.operands for factor in _cells(own, operators)]
    if isinstance(node, Call) and is_call(node, "factor") and len(node.children()) == 1:
        return _cells(node.arguments[0], "") if isinstance(node.arguments[0], Name) else [node]
    if not isinstance(node, Name | Call):
        raise node.mistake(
            "a grouping is a column, a call, or the cells of two, written a:b. For a condition write I(a > 0 | b > 0)."
        )
    return [node]


def _variable(factors: list[Tree]) -> str:
    return variable_of(factors[0]) if len(factors) == 1 else ":".join(factor.text for factor in factors)


def absorbed_factors(node: Tree) -> list[str]:
    """fixest writes the cells of two factors as a^b."""
    is_sum = isinstance(node, Chain) and {*node.operators} == {"+"}
    return list(dict.fromkeys(_variable(_cells(own, ":^")) for own in (node.children() if is_sum else (node,))))


def nested_groupings(node: Tree) -> Iterator[str]:
    """a/b is a, and the cells of a and b."""
    node, factors = unbracketed(node), []
    for own in node.operands if isinstance(node, Chain) and {*node.operators} == {"/"} else (node,):
        factors += _cells(own, ":")
        yield _variable(factors)
