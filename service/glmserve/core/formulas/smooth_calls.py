"""mgcv's s(), te() and ti(), and its meaning for a numeric `by`."""

from collections.abc import Sequence
from typing import Any

from glmserve.core.bases.base import Spec
from glmserve.core.bases.linear import ExpressionSpec, LinearSpec
from glmserve.core.bases.registry import AnySpec, InteractionSpec
from glmserve.core.errors import quote
from glmserve.core.expressions.signatures import is_call
from glmserve.core.expressions.syntax import Call
from glmserve.core.formulas.arguments import validated, variable_of
from glmserve.core.formulas.atoms import TrainingRows
from glmserve.core.frame import Frame

_MARGIN_SIZE = 5
# mgcv's ordinary kinds of spline fit much alike, so one serves for them all.
_KINDS: dict[str, dict[str, bool]] = {
    **{kind: {} for kind in ("tp", "cr", "ps", "bs")},
    **{kind: {"shrink": True} for kind in ("ts", "cs")},
    **{kind: {"cyclic": True} for kind in ("cc", "cp")},
}
_NEAREST = {
    "fs": "s(x, by = g) + s(g, bs = 're')",
    "sz": "s(x, by = g) + g",
    "mrf": "s(region, bs = 're')",
    "ad": "s(x) with a larger `k`",
    **dict.fromkeys(("ds", "gp", "sos", "so"), "bs = 'tp', the default"),
}


def smooth_of(call: Call, fields: dict[str, Any], rows: TrainingRows | None) -> Spec:
    """`fields` hold the call's inputs and options. A random effect needs the rows."""
    kinds, inputs = fields.pop("bs", "tp"), fields["inputs"]
    if fields.get("size") == -1:  # mgcv's way to ask for the default
        del fields["size"]
    if kinds == "re" and call.function == "s":
        return _random_effect(call, fields, rows)
    margins = [_options_of(kind, call) for kind in _for_each(kinds, inputs, "bs", call)]
    if call.function == "ti":
        return _pure_interaction(call, fields, margins)
    if len(inputs) > 1 and any(own != margins[0] or "cyclic" in own for own in margins):
        raise call.mistake(
            "a surface has one kind of spline, and no cycle. Build it from parts: "
            "s(x, bs = 'cc') + s(z) + ti(x, z, bs = c('cc', 'cr'))."
        )
    options = {} if "period" in fields and "cyclic" in margins[0] else margins[0]
    if call.function == "te":
        return validated(call, {"size": _MARGIN_SIZE, **options, **fields, "type": "smooth"})
    return validated(call, {**options, **fields, "type": "radial" if len(inputs) > 1 else "smooth"})


def _for_each(given: Any, inputs: Sequence[str], name: str, call: Call) -> list[Any]:
    if isinstance(given, list) and len(given) != len(inputs):
        raise call.mistake(f"`{name}` has one value, or one for each input.")
    return given if isinstance(given, list) else [given] * max(len(inputs), 1)


def _options_of(kind: Any, call: Call) -> dict[str, bool]:
    if isinstance(kind, str) and kind in _KINDS:
        return _KINDS[kind]
    nearest = _NEAREST.get(str(kind))
    choices = f"The nearest is {nearest}." if nearest else f"`bs` may be {', '.join(map(repr, _KINDS))} or 're'."
    raise call.mistake(f"there is no smooth of the kind {quote(kind)} here. {choices}")


def _pure_interaction(call: Call, fields: dict[str, Any], margins: list[dict[str, bool]]) -> Spec:
    """Each curve is centred, so their product holds neither curve alone."""
    inputs, name, by = fields.pop("inputs"), fields.pop("name", None), fields.pop("by", None)
    sizes = _for_each(fields.pop("size", _MARGIN_SIZE), inputs, "k", call)
    curves = [
        validated(call, {**options, **fields, "type": "smooth", "inputs": [variable], "size": size})
        for variable, size, options in zip(inputs, sizes, margins, strict=False)
    ]
    if by is not None or not curves:
        raise call.mistake("ti() takes columns, and no `by`. Multiply it by a factor instead: ti(x, z):g.")
    usual = f"ti({', '.join(inputs)})"
    return curves[0].model_copy(update={"name": name or usual}) if len(curves) == 1 else product(curves, name or usual)


def _random_effect(call: Call, fields: dict[str, Any], rows: TrainingRows | None) -> Spec:
    """Factors give an effect for each of their cells, and numbers multiply it, which makes it a slope."""
    assert rows is not None
    columns = {node: rows.frame[variable_of(node)] for node in call.arguments}
    groups = [node for node, own in columns.items() if own.type in ("text", "boolean") or is_call(node, "factor")]
    whole = [node for node, own in columns.items() if node not in groups and not (own.numbers % 1 > 0).any()]
    if not groups and not whole:
        raise call.mistake("a random effect needs a group, and these numbers are not whole. Write factor() round it.")
    if not groups and len(whole) > 1:
        raise call.mistake("say which of these numbers is the group, as in s(x, factor(g), bs = 're').")
    groups = groups or whole
    written = [node.text for node in groups]
    grouping = variable_of(groups[0]) if len(groups) == 1 else ":".join(written)
    name = fields.pop("name", None)
    effect = validated(call, fields | {"type": "random_effect", "inputs": [grouping]})
    slopes = [LinearSpec(type="linear", inputs=[variable_of(node)]) for node in columns if node not in groups]
    return product([*slopes, effect], name) if slopes else effect.model_copy(update={"name": name})


def product(specs: Sequence[Spec], name: str | None) -> InteractionSpec:
    return InteractionSpec.model_validate({"type": "interaction", "of": specs, "name": name})


def with_numeric_by(specs: Sequence[AnySpec], frame: Frame) -> list[AnySpec]:
    """A curve times a number z is z times a constant, which is the term z, plus z times a centred curve."""
    result: list[AnySpec] = []
    for spec in specs:
        by = getattr(spec, "by", None)
        if by is None or frame[by].type not in ("number", "datetime"):
            result.append(spec)
            continue
        frame.refuse_arithmetic(by)
        line = LinearSpec(type="linear", inputs=[by])
        if not any(isinstance(s, LinearSpec | ExpressionSpec) and by in s.variables for s in (*specs, *result)):
            result.append(line)
        result.append(product([spec.model_copy(update={"by": None, "name": None}), line], spec.name))
    return result
