"""PostgreSQL stops a query at an underflow or overflow. These templates give 0 or infinity there, as numpy does."""

import math
from collections.abc import Collection, Sequence

from glmserve.core.graph import Node
from glmserve.exports.magnitudes import Bounds, bounds_of

# The logs of the least and the greatest double are -744.44 and 709.783.
_LEAST_LOG, _MOST_LOG = -744, 709.78
_LEAST, _MOST = math.exp(_LEAST_LOG), math.exp(_MOST_LOG)
# Addends below this cannot push a guarded value over the greatest double.
_HARMLESS_ADDEND = 1e300
_INFINITY = "'Infinity'::float8"
_LOG_X, _LOG_Y = "LN(NULLIF(ABS({0}), 0))", "LN(NULLIF(ABS({1}), 0))"
_EXP = f"CASE WHEN {{0}} < {_LEAST_LOG} THEN 0 WHEN {{0}} > {_MOST_LOG} THEN {_INFINITY} ELSE EXP({{0}}) END"
# The bounds are divided by y, since y·log|x| could itself leave the range. No power within ±½ can.
_POWER = (
    "CASE WHEN ABS({1}) < 0.5 THEN POWER({0}, {1}) "
    f"WHEN SIGN({{1}}) * {_LOG_X} < {_LEAST_LOG} / ABS({{1}}) THEN 0 "
    f"WHEN SIGN({{1}}) * {_LOG_X} > {_MOST_LOG} / ABS({{1}}) THEN POWER(SIGN({{0}}), {{1}}) * {_INFINITY} "
    "ELSE POWER({0}, {1}) END"
)
_REMAINDER = (
    f"CASE WHEN ABS({{0}}) < ABS({{1}}) THEN {{0}} WHEN COALESCE({_LOG_X}, {_LEAST_LOG}) - {_LOG_Y} < {_MOST_LOG} "
    "THEN {0} - TRUNC({0} / NULLIF({1}, 0)) * {1} END"
)


def guarded_templates(nodes: Collection[Node]) -> dict[Node, str]:
    """A template for each operation that could meet an extreme value. Each node must come after its arguments."""
    bounds, templates = bounds_of(nodes), {}
    for node in nodes:
        parts = [bounds[argument] for argument in node.arguments]
        if template := _template(node, bounds[node], parts):
            templates[node] = template
    return templates


def _template(node: Node, result: Bounds, parts: Sequence[Bounds]) -> str | None:
    may_underflow, may_overflow = result.least < _LEAST, result.most > _MOST
    match node.operation:
        case "exp" | "power" if may_underflow or may_overflow:
            return _EXP if node.operation == "exp" else _POWER
        case "multiply" | "divide" if may_underflow or may_overflow:
            return _scaled(node, parts) or _product(node.operation, may_underflow, may_overflow)
        case "add" | "subtract" if may_overflow:
            return _sum(" + " if node.operation == "add" else " - ", parts)
        case "remainder" if not all(part.is_ordinary for part in parts):
            return _REMAINDER
        case "sin" | "cos" if parts[0].most > _MOST:
            return f"{node.operation.upper()}(NULLIF(NULLIF({{0}}, 'Infinity'), '-Infinity'))"
    return None


def _scaled(node: Node, parts: Sequence[Bounds]) -> str | None:
    """A constant that shrinks a value can only make it underflow, which is guarded without naming the value twice.

    (x + t) - t rounds x to a multiple of t's last digit, and t is such that this digit survives the scaling.
    """
    is_division = node.operation == "divide"
    for place in (1,) if is_division else (0, 1):
        size = parts[place].most
        if node.arguments[place].operation == "number" and size and (scale := 1 / size if is_division else size) <= 1:
            shift = f"{2.0**54 * _LEAST / scale:.0e}::float8"
            value = f"{{{1 - place}}}" if scale == 1 else f"({{{1 - place}}} + {shift} - {shift})"
            return f"({value} {'/' if is_division else '*'} {{{place}}})"
    return None


def _product(operation: str, may_underflow: bool, may_overflow: bool) -> str:
    sign, plain = ("+", "{0} * {1}") if operation == "multiply" else ("-", "{0} / NULLIF({1}, 0)")
    log = f"{_LOG_X} {sign} {_LOG_Y}"
    cases = f"WHEN {log} < {_LEAST_LOG} THEN 0 " if may_underflow else ""
    if may_overflow:  # here NaN is greater than infinity, so the log of ∞/∞ is not between the two
        cases += f"WHEN {log} BETWEEN {_MOST_LOG} AND 'Infinity' THEN SIGN({{0}}) * SIGN({{1}}) * {_INFINITY} "
        plain = _nan_as_null(plain)
    return f"CASE {cases}ELSE {plain} END"


def _sum(operator: str, parts: Sequence[Bounds]) -> str | None:
    """Where several addends can be huge, each is infinite once it passes its share of the range."""
    huge = [place for place, part in enumerate(parts) if part.most > _HARMLESS_ADDEND]
    if len(huge) < 2:
        return None
    addends = [f"{{{place}}}" for place in range(len(parts))]
    for place in huge:
        x = addends[place]
        addends[place] = f"CASE WHEN ABS({x}) > {_MOST / len(huge):.3e}::float8 THEN {x} * {_INFINITY} ELSE {x} END"
    return _nan_as_null(operator.join(addends))


def _nan_as_null(sql: str) -> str:
    """∞ - ∞ and 0·∞ are missing. Left as NaN, they would compare as greater than every number."""
    return f"NULLIF({sql}, 'NaN')"
