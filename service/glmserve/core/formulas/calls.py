"""A call in a formula, such as `bs(age, df = 5)`, as a basis spec."""

from typing import Any

import numpy as np
from pydantic import ValidationError

from glmserve.core.bases.base import Part
from glmserve.core.bases.registry import SPECS
from glmserve.core.errors import quote
from glmserve.core.expressions.evaluation import Evaluator, columns_in
from glmserve.core.expressions.syntax import Call, Name, Node, Number, Text
from glmserve.core.options import describe

# R's name: the basis type, and the field that an unnamed constant sets.
_R_CALLS = {
    "poly": ("polynomial", "degree"),
    "bs": ("bspline", "df"),
    "ns": ("natural_spline", "df"),
    "s": ("smooth", "size"),
    "te": ("smooth", "size"),
    "cut": ("bins", "breaks"),
    "factor": ("categorical", None),
    "as.factor": ("categorical", None),
    "C": ("categorical", None),
    "relevel": ("categorical", "reference"),
}
_R_FIELDS = {"ref": "reference", "k": "size"}


def variable_of(node: Node) -> str:
    return node.value if isinstance(node, Name) else node.text


def is_basis_call(node: Node) -> bool:
    return isinstance(node, Call) and node.function in {*_R_CALLS, *SPECS} - {"expression", "interaction"}


def basis_of(call: Call) -> Part:
    kind, positional = _R_CALLS.get(call.function, (call.function, "degree" if call.function == "polynomial" else None))
    inputs = list(call.arguments)
    fields = {
        _R_FIELDS.get(name, name): variable_of(value)
        if name == "by" and not isinstance(value, Text)
        else _constant(value)
        for name, value in call.options
    }
    if len(inputs) > 1 and not columns_in(inputs[-1], ()):
        if positional is None or positional in fields:
            raise inputs[-1].mistake(f"give this argument of {call.function}() by name, as in `count = 5`.")
        fields[positional] = _constant(inputs.pop())
    if call.function in ("s", "te"):
        kind = _smooth_kind(call, fields)
    if call.function == "relevel" and len(inputs) == 1 and isinstance(inputs[0], Call) and is_basis_call(inputs[0]):
        inputs = list(inputs[0].arguments)
    fields |= {"type": kind, "inputs": [variable_of(node) for node in inputs]}
    if call.function in _R_CALLS and inputs:
        _with_r_defaults(call, fields)
    for name in ("knots", "centers", "breaks"):
        if name in fields and not isinstance(fields[name], list):
            fields[name] = [fields[name]]
    try:
        spec = SPECS[kind].model_validate(fields)
    except ValidationError as error:
        raise call.mistake(f"in {call.function}(), {describe(error, fields)}") from None
    if not isinstance(spec, Part) or len(spec.products()) > 1:
        raise call.mistake(f"{call.function}() takes one column.")
    return spec


def _with_r_defaults(call: Call, fields: dict[str, Any]) -> None:
    if call.function == "poly":
        fields.setdefault("degree", 1)
        if fields.pop("raw", True) is not True:
            raise call.mistake("poly() always reports raw powers. Its fit is the same, so leave `raw` out.")
    elif call.function in ("bs", "ns") and "knots" not in fields:
        fields.setdefault("df", fields.get("degree", 3) if call.function == "bs" else 1)
    elif call.function == "cut":
        _as_cut(call, fields)


def _smooth_kind(call: Call, fields: dict[str, Any]) -> str:
    """mgcv's `bs` names a kind of spline. Its ordinary kinds fit much alike, so one serves for them all."""
    kind = fields.pop("bs", "cr")
    if kind == "re":
        return "random_effect"
    if kind == "cc" and "period" not in fields:
        raise call.mistake("a cyclic smooth needs its `period`, as in s(month, period = 12).")
    if kind not in ("cr", "tp", "ps", "cc"):
        raise call.mistake("`bs` may be 'cr', 'tp', 'ps', 'cc' or 're'.")
    if len(call.arguments) > 1:
        fields.setdefault("size", 5)  # for each input, as in te()
    return "smooth"


def _as_cut(call: Call, fields: dict[str, Any]) -> None:
    """R's bands are closed on the right, and a value beyond the outer breaks is missing."""
    x, breaks = call.arguments[0].text, fields.pop("breaks", None)
    right, lowest = fields.pop("right", True), fields.pop("include.lowest", False)
    fields.setdefault("name", f"cut({fields['inputs'][0]})")
    fields["closed"] = "right" if right else "left"
    if not isinstance(breaks, list):
        fields["count"] = breaks
        return
    if len(breaks) < 3 or not all(isinstance(point, int | float) for point in breaks):
        raise call.mistake("cut() needs a number of bands, or at least three breaks: c(-Inf, 30, Inf).")
    low, *fields["breaks"], high = sorted(breaks)
    above, below = ">" if right and not lowest else ">=", "<" if not right and not lowest else "<="
    tests = [f"({x}) {sign} {end!r}" for sign, end in ((above, low), (below, high)) if np.isfinite(end)]
    if tests:
        fields["inputs"] = [f"ifelse({' & '.join(tests)}, {x}, NA)", *fields["inputs"][1:]]


def _constant(node: Node) -> Any:
    if isinstance(node, Call) and node.function == "c":
        return [_constant(item) for item in node.arguments]
    if isinstance(node, Number) and node.text.isdigit() and len(node.text) < 20:
        return int(node.text)
    if names := columns_in(node, ()):
        raise node.mistake(f"expected a constant, but found the name {quote(names[0])}. Put text in quotes.")
    column = Evaluator({}, lambda name: np.empty(0)).value(node)
    if column.type == "text":
        return column.levels[column.values[0]]
    return bool(column.values[0]) if column.type == "boolean" else float(column.values[0])
