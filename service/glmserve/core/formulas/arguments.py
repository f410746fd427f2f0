"""The arguments of a basis call: variables, and constants that may be learned, such as `knots = median(x)`."""

from collections.abc import Container
from typing import Any

from pydantic import ValidationError

from glmserve.core.bases.base import Spec
from glmserve.core.bases.registry import SPECS
from glmserve.core.expressions.constants import items_of
from glmserve.core.expressions.evaluation import columns_in, constant
from glmserve.core.expressions.signatures import SUMMARIES, is_call
from glmserve.core.expressions.syntax import Call, Chain, Name, Number, Tree, parse, unbracketed
from glmserve.core.formulas.atoms import TrainingRows
from glmserve.core.options import describe

_OF_ALL_ROWS = SUMMARIES.keys() - {"scale"}


def variable_of(node: Tree) -> str:
    return node.value if isinstance(node, Name) else node.text


def varies_by_row(node: Tree, known: Container[str]) -> bool:
    if isinstance(node, Name):
        return bool(columns_in(node, known))
    return not is_call(node, *_OF_ALL_ROWS) and any(varies_by_row(child, known) for child in node.children())


def summarised(node: Tree) -> list[str]:
    """The columns of which a constant takes a summary."""
    if is_call(node, *_OF_ALL_ROWS):
        return columns_in(node, ())
    return [name for child in node.children() for name in summarised(child)]


def value_of(node: Tree, rows: TrainingRows | None) -> Any:
    """A constant as a request's JSON would give it. `rows` are needed if it takes a summary."""
    if isinstance(node, Call) and node.function == "c":
        # A list in a list is kept apart, as the centres of bumps need. Anything else is spread out, as in R.
        items = [(item, value_of(item, rows)) for item in node.arguments]
        return [x for item, own in items for x in (own if isinstance(own, list) and not is_call(item, "c") else [own])]
    if isinstance(node, Number) and node.text.isdigit() and len(node.text) < 20:
        return int(node.text)
    if rows is not None and summarised(node):
        node = parse(rows.frame.learned(node, rows.frequency), rows.frame.limits.for_definitions)
    items = items_of(constant(node))
    is_range = isinstance(inner := unbracketed(node), Chain) and inner.operators[0] == ":"
    return items[0] if len(items) == 1 and not (is_range or is_call(node, "seq")) else items


def validated(call: Call, fields: dict[str, Any]) -> Spec:
    for name in ("knots", "centers", "breaks"):
        if name in fields and not isinstance(fields[name], list):
            fields[name] = [fields[name]]
    try:
        spec = SPECS[fields["type"]].model_validate(fields)
    except ValidationError as error:
        raise call.mistake(f"in {call.function}(), {describe(error, fields)}") from None
    if len(spec.products()) > 1:
        raise call.mistake(f"{call.function}() takes one column.")
    return spec
