"""A stored or exported model of an earlier format, as one of today's that gives the same predictions."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from glmserve.core.bases.pinning import pinned
from glmserve.core.expressions.functions import CALENDAR
from glmserve.core.expressions.signatures import function_of
from glmserve.core.expressions.syntax import (
    COMPARISONS,
    Call,
    Chain,
    Name,
    Prefix,
    Text,
    Tree,
    as_name,
    parse,
    rewritten,
    unbracketed,
)
from glmserve.core.limits import Limits

# The server that fitted the model may have allowed more than this one does.
_LIMITS = Limits(max_expression_length=10**6, max_nesting=100)
_AS_FORMAT_1_READ = {"is_from_format_1": True, "labels_are_numbers": True}


def from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had untyped expressions. Each gets a definition that says what it meant, in today's grammar."""
    grammar, spec, bases = _Grammar1(model["columns"]), dict(model["spec"]), model["terms"]["bases"]
    variables = [*(name for basis in bases for name in basis["inputs"]), *spec["target"]]
    variables += filter(None, map(spec.get, ("weights", "frequency", "trials", "offset", "exposure")))
    definitions = {name: grammar.definition(name) for name in variables}
    for basis in bases:
        if basis["kind"] == "random_effect":
            definitions[basis["inputs"][0]] = grammar.grouping(basis["inputs"][0])
    spec["where"] = spec.get("where") and grammar.definition(spec["where"])
    spec["types"] = {name: kind for name, kind in spec.get("types", {}).items() if name in model["columns"]}
    spec["basis"] = [_with_factor_by(own) for own in spec["basis"]]
    for options in _objects_in([spec.get("covariance"), spec.get("penalty")]):
        for name in ("by", "group_by", "order_by"):
            if isinstance(variable := options.get(name), str):
                options[name] = grammar.order(variable) if name == "order_by" else grammar.grouping(variable)
    return model | {
        "spec": spec,
        "terms": model["terms"] | {"bases": [pinned(basis) for basis in bases]},
        "conventions": dict.fromkeys(model["columns"], _AS_FORMAT_1_READ),
        "definitions": {name: text for name, text in definitions.items() if text != name},
    }


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(item)


def _with_factor_by(spec: dict[str, Any]) -> dict[str, Any]:
    """A smooth's `by` was a factor, even if it held numbers."""
    if spec["type"] == "interaction":
        return spec | {"of": [_with_factor_by(own) for own in spec["of"]]}
    if spec.get("by") is None:
        return spec
    parts = [spec | {"by": None, "name": None}, {"type": "categorical", "inputs": [spec["by"]]}]
    return {"type": "interaction", "of": parts, "name": spec.get("name")}


class _Grammar1:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types

    def definition(self, variable: str) -> str:
        return variable if variable in self._types else self._text(parse(variable, _LIMITS))

    def grouping(self, variable: str) -> str:
        is_plain = variable in self._types or isinstance(parse(variable, _LIMITS), Name | Call)
        return self.definition(variable) if is_plain else f"I({self.definition(variable)})"

    def order(self, variable: str) -> str:
        tree = parse(as_name(variable) if variable in self._types else variable, _LIMITS)
        return f"ordered({self._text(tree)})" if self._is_text(tree) else self.definition(variable)

    def _text(self, node: Tree) -> str:
        if len(text := rewritten(node, self._meaning)) > _LIMITS.max_expression_length:
            raise ValueError("an expression is too long")
        return text

    def _is_text(self, node: Tree) -> bool:
        match unbracketed(node):
            case Name(value=name):
                return self._types.get(name) == "text"
            case Call(function="I" | "ifelse", arguments=[*_, last]):
                return self._is_text(last)
        return isinstance(unbracketed(node), Text)

    def _truth(self, node: Tree) -> str:
        """Any number but 0 was true."""
        inner = unbracketed(node)
        is_comparison = isinstance(inner, Chain) and inner.operators[0] in (*COMPARISONS, "&", "|", "%in%")
        return self._text(node) if is_comparison else f"as.logical({self._text(node)})"

    def _comparable(self, node: Tree, operator: str, others: tuple[Tree, ...]) -> str:
        """Text ran by code point, and a date was its number of days unless it was held against a text."""
        if self._is_text(node):
            is_ranked = operator not in ("==", "!=") and all(map(self._is_text, others))
            return f"ordered({self._text(node)})" if is_ranked else self._text(node)
        has_dates = any(isinstance(n, Name) and self._types.get(n.value) == "datetime" for n in node.walk())
        return (
            f"as.numeric({self._text(node)})" if has_dates and not any(map(self._is_text, others)) else self._text(node)
        )

    def _meaning(self, node: Tree) -> str | None:
        match node:
            case Prefix(operator="!"):
                return f"!{self._truth(node.operand)}"
            case Chain(operators=["&" | "|" as operator, *_]):
                return f" {operator} ".join(map(self._truth, node.operands))
            case Chain(operators=[operator], operands=[left, right]) if operator in COMPARISONS:
                sides = self._comparable(left, operator, (right,)), self._comparable(right, operator, (left,))
                return f" {operator} ".join(sides)
            case Chain(operators=["%in%"], operands=[left, Call() as choices]):  # a gap stayed a gap
                own = self._comparable(left, "==", choices.arguments)
                items = ", ".join(self._comparable(item, "==", (left,)) for item in choices.arguments)
                return f"ifelse(is.na({own}), NA, ({own}) %in% c({items}))"
            case Chain() if re.search(r"[0-9][-/][0-9]+[-/][0-9]", node.text):  # 2024-07-01 was arithmetic
                first, *rest = map(self._text, node.operands)
                return first + "".join(f" {sign} {text}" for sign, text in zip(node.operators, rest, strict=True))
            case Call(function="ifelse", arguments=[test, yes, no]):
                return f"ifelse({self._truth(test)}, {self._text(yes)}, {self._text(no)})"
            case Call(function="round", arguments=[x, digits]):
                return f"(round(({self._text(x)}) * 10^({self._text(digits)})) / 10^({self._text(digits)}))"
            case Call(arguments=[x]) if function_of(node) in CALENDAR and not isinstance(x, Name):
                return f"{node.function}(as.Date(as.numeric({self._text(x)})))"
        return None
