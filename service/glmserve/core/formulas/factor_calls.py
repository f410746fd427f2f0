"""R's ways to make a factor, and to choose its reference: factor, cut, relevel and C."""

from typing import Any

import numpy as np

from glmserve.core.bases.base import Spec
from glmserve.core.errors import counted, quote
from glmserve.core.expressions.signatures import bound, is_call
from glmserve.core.expressions.syntax import Call, Name, Text, Tree
from glmserve.core.formulas.arguments import variable_of
from glmserve.core.formulas.atoms import TrainingRows

_TREATMENT = ("contr.treatment", "treatment", "Treatment")


def makes_labels(call: Call) -> bool:
    """Whether a call names its levels, so that it is an expression, whose labels are then a factor."""
    options = dict(call.options)
    if is_call(call, "factor", "ordered"):
        return (
            len(call.arguments) > 1
            or is_call(call, "ordered")
            or bool(options.keys() & {"levels", "labels", "ordered"})
        )
    if call.function != "cut":
        return False
    breaks = options.get("breaks") or (call.arguments[1:2] and call.arguments[1])
    has_dates = isinstance(breaks, Tree) and any(isinstance(node, Text) for node in breaks.walk())
    return has_dates or len(call.arguments) > 2 or bool(options.keys() & {"labels", "ordered_result"})


def name_of_labels(call: Call) -> str:
    variable = variable_of(bound(call)["x"])
    return f"cut({variable})" if call.function == "cut" else variable


def as_cut(call: Call, fields: dict[str, Any]) -> None:
    """R's bands are closed on the right, and a value beyond the outer breaks is missing."""
    x, breaks = call.arguments[0].text, fields.pop("breaks", None)
    right, lowest = fields.pop("right", True), fields.pop("include.lowest", False)
    fields.pop("dig.lab", None)  # labels show every digit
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


def base_of(call: Call) -> Tree | None:
    """The reference that C() names: C(g, base = 2), C(g, contr.treatment(3, base = 2)) or C(g, Treatment("b"))."""
    options = dict(call.options)
    if len(call.arguments) > 2:
        raise call.arguments[2].mistake("C() takes a factor, its contrasts, and `base` by name.")
    for node in (*call.arguments[1:], *filter(None, [options.get("contr")])):
        name = node.value if isinstance(node, Name) else node.function if isinstance(node, Call) else None
        if name is None:
            return node
        if name not in _TREATMENT:
            raise node.mistake("a factor is always compared with a reference level, as contr.treatment does.")
        if isinstance(node, Call):
            unnamed = node.arguments if name == "Treatment" else node.arguments[1:]
            options = {**dict(node.options), **options} | ({"base": unnamed[0]} if unnamed else {})
    return options.get("base") or options.get("reference") or options.get("ref")


def with_base(spec: Spec, call: Call, place: float, rows: TrainingRows) -> Spec:
    """R's `base` counts the levels from 1."""
    (variable,) = spec.products()[0][0].variables
    labels = rows.frame.levels(variable)[1]
    if place not in range(1, len(labels) + 1):
        problem = f"`base` counts the levels from 1, and {quote(variable)} has {counted(len(labels), 'level')}."
        raise call.mistake(f"{problem} To name a level, put it in quotes.")
    return spec.model_copy(update={"reference": labels[int(place) - 1]})
