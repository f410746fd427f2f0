"""A call in a formula, such as `bs(age, df = 5)`, as a basis spec."""

from collections.abc import Container
from functools import partial
from typing import Any

from glmserve.core.bases.base import Spec
from glmserve.core.bases.factors import CategoricalSpec
from glmserve.core.bases.linear import ExpressionSpec
from glmserve.core.bases.registry import SPECS
from glmserve.core.expressions.signatures import is_call
from glmserve.core.expressions.syntax import Call, Text, Tree
from glmserve.core.formulas.arguments import summarised, validated, value_of, variable_of, varies_by_row
from glmserve.core.formulas.atoms import Atom, TrainingRows, Unsettled
from glmserve.core.formulas.factor_calls import as_cut, base_of, makes_labels, name_of_labels, with_base
from glmserve.core.formulas.smooth_calls import product, smooth_of

# R's name: the basis type, and the field that an unnamed constant sets.
_R_CALLS = {
    "poly": ("polynomial", "degree"),
    "bs": ("bspline", "df"),
    "ns": ("natural_spline", "df"),
    **dict.fromkeys(("s", "te", "ti"), ("smooth", "size")),
    "cut": ("bins", "breaks"),
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered", "C"), ("categorical", None)),
    "relevel": ("categorical", "reference"),
}
_R_FIELDS = {"ref": "reference", "k": "size"}


def is_basis_call(node: Tree) -> bool:
    return isinstance(node, Call) and node.function in {*_R_CALLS, *SPECS} - {"expression", "interaction", "grouped"}


def atom_of(call: Call, known: Container[str]) -> Atom:
    """`known` are the data's columns."""
    if makes_labels(call):
        return Unsettled([call.text], partial(_labels, call))
    if call.function in ("C", "relevel") and call.arguments:
        return _with_reference(call, known)
    inputs, options = _arguments(call, known)
    learned = [name for node in options.values() for name in summarised(node)]
    is_random = isinstance(kind := options.get("bs"), Text) and kind.value == "re"
    if not learned and not is_random:
        return _spec(call, inputs, options, None)
    variables = [*map(variable_of, inputs), *(_by(options["by"]) for _ in options.keys() & {"by"}), *learned]
    return Unsettled(variables, partial(_spec, call, inputs, options))


def _labels(call: Call, rows: TrainingRows) -> Spec:
    if rows.frame[call.text].type == "number":  # cut(labels = FALSE) numbers its bands
        return ExpressionSpec(type="expression", expression=call.text)
    return CategoricalSpec(type="categorical", inputs=[call.text], name=name_of_labels(call))


def _with_reference(call: Call, known: Container[str]) -> Atom:
    """C() or relevel(), round a variable or a call that makes a factor."""
    first, options = call.arguments[0], dict(call.options)
    if call.function == "C":
        place, others = base_of(call), options.keys() - {"base", "contr", "ref", "reference", "name"}
    else:
        place, others = _arguments(call, known)[1].get("reference"), options.keys() - {"ref", "reference", "name"}
    if others or (call.function == "relevel" and (place is None or len(call.arguments) > 2)):
        raise call.mistake(f"{call.function}() takes a factor and its reference level, as in relevel(g, ref = 'b').")
    inner: Atom = CategoricalSpec(type="categorical", inputs=[variable_of(first)])
    if isinstance(first, Call) and is_basis_call(first):
        inner = atom_of(first, known)
    reference = None if place is None else value_of(place, None)
    is_place = call.function == "C" and type(reference) in (int, float) and not options.keys() & {"ref", "reference"}
    fields = {"name": value_of(options["name"], None)} if "name" in options else {}
    fields |= {} if is_place else {"reference": reference}

    def settle(rows: TrainingRows | None) -> Spec:
        assert rows is not None or isinstance(inner, Spec)
        own = inner.settle(rows) if isinstance(inner, Unsettled) and rows else inner
        assert isinstance(own, Spec)
        spec = validated(call, own.model_dump(exclude_none=True) | fields)
        return with_base(spec, call, reference or 0, rows) if is_place and rows else spec

    if isinstance(inner, Unsettled):
        return Unsettled(inner.variables, settle)
    return Unsettled(inner.products()[0][0].variables, settle) if is_place else settle(None)


def _arguments(call: Call, known: Container[str]) -> tuple[list[Tree], dict[str, Tree]]:
    """A call's inputs, and its other arguments by the names of their fields."""
    usual = "degree" if call.function == "polynomial" else None
    positional = _R_CALLS[call.function][1] if call.function in _R_CALLS else usual
    inputs, options = list(call.arguments), {_R_FIELDS.get(name, name): value for name, value in call.options}
    if len(inputs) > 1 and not varies_by_row(inputs[-1], known):
        if positional is None or positional in options:
            raise inputs[-1].mistake(f"give this argument of {call.function}() by name, as in `count = 5`.")
        options[positional] = inputs.pop()
    return inputs, options


def _by(node: Tree) -> str:
    return node.value if isinstance(node, Text) else variable_of(node)


def _spec(call: Call, inputs: list[Tree], options: dict[str, Tree], rows: TrainingRows | None) -> Spec:
    if isinstance(by := options.get("by"), Call) and is_call(by, "factor") and len(by.children()) == 1:
        # As a product, so that the factor is the same basis as the term factor(g) beside it.
        curve = _spec(call, inputs, {name: node for name, node in options.items() if name not in ("by", "name")}, rows)
        factor = CategoricalSpec(type="categorical", inputs=[variable_of(by.children()[0])])
        return product([curve, factor], value_of(options["name"], rows) if "name" in options else None)
    fields: dict[str, Any] = {
        name: _by(node) if name == "by" else value_of(node, rows) for name, node in options.items()
    }
    fields["inputs"] = [variable_of(node) for node in inputs]
    if call.function in ("s", "te", "ti"):
        return smooth_of(call, fields, rows)
    if call.function == "cut" and rows and inputs and rows.frame[variable_of(inputs[0])].type == "datetime":
        return _labels(call, rows)
    if call.function == "poly":
        fields.setdefault("degree", 1)
        is_raw = fields.pop("raw", False)
        fields.setdefault("centered", not is_raw)
    elif call.function in ("bs", "ns") and "knots" not in fields:
        fields.setdefault("df", fields.get("degree", 3) if call.function == "bs" else 1)
    elif call.function == "cut" and inputs:
        as_cut(call, fields)
    return validated(
        call, fields | {"type": _R_CALLS[call.function][0] if call.function in _R_CALLS else call.function}
    )
