"""Scoring rows with a stored model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats, Ints, product
from glmserve.core.columns import Column
from glmserve.core.design.design import Need
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.syntax import parse
from glmserve.core.families.abilities import Ability
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.inference.effects_in_rows import has_exact_errors
from glmserve.core.inference.predicting import predicted
from glmserve.core.inference.prediction import Prediction
from glmserve.core.levels import level_label
from glmserve.core.limits import Limits
from glmserve.schemas.predict import Predictions, PredictRequest, TargetPredictions
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.tables.writing import written_texts
from glmserve.workflows.context import Context
from glmserve.workflows.scoring import as_new_rows, design_rows, extrapolation, model_frame, variables_read
from glmserve.workflows.targets import amounts, offsets_of

# Each number in a reply is held as a float, and again as text.
_BYTES_PER_RESULT = 40
# A text is written out, then escaped, then put in a buffer that grows, and then copied to the server.
_COPIES_OF_A_TEXT = 8
_NEEDS: dict[str, Ability] = {
    "link": "link",
    "contributions": "link",
    "variance": "mean",
    "natural_parameter": "natural_parameter",
    "zero_probability": "zero_probability",
}
_CAUSES = {
    "not_estimable": "it depends on a weight or an effect that the training rows could not fix",
    "out_of_range": "its mean overflows or falls outside the family's range",
}


def predict(request: PredictRequest, table: Table, model: StoredModel, context: Context) -> Predictions:
    if model.times:
        return _of_product(request, table, model, context)
    spec, terms, limits = model.spec, model.terms, context.limits
    _refuse_what_cannot_apply(request, model)
    width = 4 + len(request.include) + len(request.keep) + len(terms.terms) * ("contributions" in request.include)
    n_predictors = max(len(fit.family.predictors) for fit in model.fits.values())
    width += len(request.quantiles) + (n_predictors > 1) * (n_predictors + 1) * (1 + 3 * _needs_errors(request))
    width += terms.layout.n_functions * ("basis" in request.include)
    need, what = (
        Need(for_rows=_BYTES_PER_RESULT * table.n_rows * width * len(model.fits)),
        f"A reply for {table.n_rows:,} rows",
    )
    context.reserve(need, what)

    table, reading = as_new_rows(model, request, table, limits, request.keep)
    wants_spread = _needs_a_distribution(request) or bool({"variance", "zero_probability"} & {*request.include})
    precisions = {role: getattr(spec, role) for role in ("weights", "trials") if wants_spread}
    precisions = {role: v for role, v in precisions.items() if v is not None and _is_given(v, model, table, limits)}
    variables = [*variables_read(terms, not request.random_effects), *spec.offsets, *precisions.values()]
    names = columns_behind(variables, model.columns, limits) + table.columns_for([], reading, limits)
    frame = model_frame(model, table.typed(names, reading).frame(reading, limits), variables)

    rows = design_rows(terms, frame, spec.offsets, request.unseen, not request.random_effects)
    offsets, precision = offsets_of(frame, spec), product(*(amounts(frame, v, role) for role, v in precisions.items()))
    notices = table.notices + rows.notices + extrapolation(model, frame, rows.unusable)
    notices += _precision_notices(request, model, precisions, precision, frame)
    results = {}
    for name, fit in model.fits.items():
        prediction = predicted(fit, terms, rows.design, offsets, rows.unusable)
        prediction = prediction if request.random_effects else replace(prediction, is_typical=True)
        results[name] = _results(request, prediction, precision)
        notices += _notices(name, request, prediction, frame)
    if "basis" in request.include:
        matrix = rows.design.of_some(terms.layout, terms.basis_places(MEAN)).unconditioned().dense()
        matrix[:, rows.unusable] = np.nan
        for result in results.values():
            result["basis"] = {function.name: row for function, row in zip(terms.functions, matrix, strict=True)}

    reply = Predictions(model_id=model.model_id, predictions=results, warnings=notices)
    if request.keep:
        as_sent = reading.model_copy(update={"where": None, "letter_case": "keep"})
        reply["keep"] = table.typed(request.keep, as_sent, is_kept=True).at_rows(frame.origin)
    if frame.origin is not None:
        reply["row"] = frame.origin
    _admit_texts(reply, need, what, context)
    return reply


def _of_product(request: PredictRequest, table: Table, model: StoredModel, context: Context) -> Predictions:
    """The models' errors are taken as independent, as those of a frequency and a severity are."""
    if _needs_a_distribution(request) or {*request.include} - {"std_error"}:
        problem = "A product has only a mean, its `std_error` and a 'confidence' `interval`."
        raise RefusalError("invalid_request", f"{problem} Ask the models that it multiplies for the rest.")
    if request.interval == "none" and request.level != 0.95:
        _refuse_what_cannot_apply(request, model)
    plain = request.model_copy(
        update={"interval": "none", "level": 0.95, "include": ["std_error"] * _needs_errors(request)}
    )
    first, *others = model.multiplied
    reply = predict(plain, table, first, context)
    ((name, result),) = reply["predictions"].items()
    mean, error = result["mean"], cast(Floats, result.get("std_error", np.nan))
    for own in others:
        further = predict(plain.model_copy(update={"keep": []}), table, own, context)
        (result,) = further["predictions"].values()
        if "std_error" in result:
            error = np.hypot(error * result["mean"], mean * cast(Floats, result["std_error"]))
        mean = mean * result["mean"]
        reply["warnings"] += [found for found in further["warnings"] if found not in reply["warnings"]]
    reply["predictions"][name] = result = TargetPredictions(mean=mean)
    if request.interval == "confidence":
        ends = mean * np.exp(np.outer([1, -1], special.ndtri((1 - request.level) / 2) * error / mean))
        result["lower"], result["upper"] = ends.min(axis=0), ends.max(axis=0)
    if "std_error" in request.include:
        result["std_error"] = error
    return reply


def _admit_texts(reply: Predictions, need: Need, what: str, context: Context) -> None:
    """A text is held once, however many rows have it, but the reply writes it out for each."""
    results: list[Mapping[str, Any]] = [result for result in reply["predictions"].values() if "label" in result]
    labels = [
        own
        for result in results
        for own in (*result.values(), *result.get("quantiles", {}).values())
        if isinstance(own, Column)
    ]
    columns = [column for column in (*reply.get("keep", {}).values(), *labels) if _may_be_long(column)]
    if columns:
        written, held = map(sum, zip(*map(written_texts, columns), strict=True))
        context.limits.check_unpacked(written, held, "The texts in the reply take {}")
        context.reserve(need + Need(for_rows=_COPIES_OF_A_TEXT * written), what)


def _may_be_long(column: Column) -> bool:
    """Short labels are within what was allowed for any result, and need not be counted."""
    return not isinstance(column, Column) or max(map(len, column.levels), default=0) > _BYTES_PER_RESULT


def as_columns(reply: Predictions) -> dict[str, Any]:
    """A reply as one flat table, with columns named like `claims.mean`."""

    def flattened(results: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in results.items():
            yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]

    columns: dict[str, Any] = {"row": reply["row"]} if "row" in reply else {}
    for name, column in (*reply.get("keep", {}).items(), *flattened(reply["predictions"], "")):
        if columns.setdefault(name, column) is not column:
            raise RefusalError(
                "invalid_request", f"Two columns of the reply would be named {quote(name)}. Ask for JSON."
            )
    return columns


def _needs_a_distribution(request: PredictRequest) -> bool:
    return request.interval == "prediction" or bool(request.quantiles)


def _needs_errors(request: PredictRequest) -> bool:
    return request.interval != "none" or "std_error" in request.include or bool(request.quantiles)


def _refuse_what_cannot_apply(request: PredictRequest, model: StoredModel) -> None:
    if request.interval == "none" and request.level != 0.95:
        raise RefusalError("invalid_request", "`level` applies only with an `interval`: 'confidence' or 'prediction'.")
    if not request.random_effects and model.terms.absorbs:
        problem = "`random_effects` does not apply to absorbed effects, which have no typical level."
        raise RefusalError("invalid_request", f"{problem} Name a level in each row.")
    for extra in request.include:
        if extra in _NEEDS:
            model.spec.require(_NEEDS[extra])
    if _needs_a_distribution(request):
        model.spec.require("distribution")
    if _needs_errors(request) and not all(fit.has_errors for fit in model.fits.values()):
        why = (
            "A ridge or lasso biases its weights on purpose"
            if model.spec.method.shrinkage
            else "This model is too wide"
        )
        raise RefusalError(
            "invalid_request", f"{why}, so it has no standard errors or intervals. Cross-validate it to see its error."
        )


def _is_given(variable: str, model: StoredModel, table: Table, limits: Limits) -> bool:
    names = [variable] if variable in model.columns else columns_in(parse(variable, limits), model.columns)
    return all(name in table.raw for name in names)


def _results(request: PredictRequest, prediction: Prediction, precision: Floats | None) -> TargetPredictions:
    fit, outputs = prediction.fit, prediction.outputs

    def keyed(values: Sequence[Floats]) -> Any:
        return values[0] if outputs[0].key is None else dict(zip((own.key for own in outputs), values, strict=True))

    def as_observed(values: Floats) -> Any:
        has_classes = fit.labels is not None and fit.family.has_classes
        return _labels(fit.labels or (), np.nan_to_num(values, nan=-1).astype(np.intp)) if has_classes else values

    result = cast(TargetPredictions, {outputs[0].name: keyed(prediction.values)})
    if request.interval == "confidence":
        result["lower"], result["upper"] = map(keyed, zip(*prediction.confidence_intervals(request.level), strict=True))
    elif request.interval == "prediction":
        result["lower"], result["upper"] = map(as_observed, prediction.prediction_interval(request.level, precision))
    if levels := sorted({*request.quantiles}):
        ends = [prediction.quantile(min(level, 1 - level), precision, upper=level > 0.5) for level in levels]
        result["quantiles"] = dict(
            zip(map(level_label, levels), map(as_observed, np.maximum.accumulate(ends)), strict=True)
        )
    if fit.transform is not None:
        ends_given: dict[str, Floats] = {
            end: cast(Floats, result.get(end)) for end in ("lower", "upper") if end in result
        }
        result["original"] = {
            "mean": prediction.original_mean,
            **{name: fit.transform.undone(own) for name, own in {"median": result["mean"], **ends_given}.items()},
        }
    if fit.labels is not None:
        result["label"] = _labels(fit.labels, prediction.choice)
    if "std_error" in request.include:
        result["std_error"] = keyed(prediction.std_errors)
    if "link" in request.include:
        result["link"] = prediction.link
    if "variance" in request.include:
        result["variance"] = prediction.variance(precision)
    if "zero_probability" in request.include:
        result["zero_probability"] = prediction.zero_probability(precision)
    if "natural_parameter" in request.include:
        result["natural_parameter"] = prediction.natural_parameter
    if "contributions" in request.include:
        result["contributions"] = terms = prediction.contributions()
        if MEAN in prediction.offsets:
            terms["(offset)" if "offset" in terms else "offset"] = prediction.offsets[MEAN]
    return result


def _labels(labels: tuple[Any, ...], choice: Ints) -> Column:
    if isinstance(labels[0], str):
        return Column("text", choice, labels)
    return Column("boolean" if isinstance(labels[0], bool) else "number", np.array([*labels, np.nan], float)[choice])


def _precision_notices(
    request: PredictRequest, model: StoredModel, given: dict[str, str], precision: Floats | None, frame: Frame
) -> list[Notice]:
    notices = []
    if _needs_a_distribution(request) and model.spec.trials is not None and "trials" not in given:
        message = f"The rows do not give the trials, {quote(model.spec.trials)}, so each interval is for one trial."
        notices.append(notice("missing_inputs", message))
    if precision is not None and not (precision > 0).all():
        rows = frame.row_numbers(~(precision > 0))
        message = f"With a weight or number of trials that is missing or 0, {counted(len(rows), 'row')} got no spread."
        notices.append(notice("missing_inputs", message, columns=given.values(), rows=rows))
    return notices


def _unanswered(name: str, causes: dict[str, Bools], frame: Frame) -> list[Notice]:
    return [
        notice(
            code,
            f"{counted(rows.sum(), 'row')} got no {quote(name)}: {_CAUSES[code]}.",
            columns=[name],
            rows=frame.row_numbers(rows),
        )
        for code, rows in causes.items()
        if np.count_nonzero(rows)
    ]


def _notices(name: str, request: PredictRequest, prediction: Prediction, frame: Frame) -> list[Notice]:
    notices = _unanswered(
        name, {"not_estimable": prediction.not_estimable, "out_of_range": prediction.out_of_range}, frame
    )
    if prediction.fit.directions.size and (limits := prediction.at_limit).any():
        message = (
            f"{quote(name)} is a limit in {counted(limits.sum(), 'row')}, with no standard error: a weight is infinite."
        )
        notices.append(notice("separation", message, columns=[name], rows=frame.row_numbers(limits)))
    if request.random_effects and _needs_errors(request) and not has_exact_errors(prediction.fit):
        message = "With so many levels, these errors take the errors of different groupings' effects as unrelated."
        notices.append(notice("approximate_errors", message, columns=[name]))
    if _needs_errors(request) and prediction.terms.absorbs and prediction.fit.robust_root is not None:
        message = "These errors are robust in the weights. For each level's effect they take the family's own variance."
        notices.append(notice("approximate_errors", message, columns=[name]))
    if prediction.fit.dispersion is None and (_needs_errors(request) or "variance" in request.include):
        notices.append(
            notice("exact_fit", f"{quote(name)} had no rows left to estimate its errors from.", columns=[name])
        )
    return notices
