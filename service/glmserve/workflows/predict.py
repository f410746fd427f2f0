"""Scoring rows with a stored model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints, product
from glmserve.core.columns import Column
from glmserve.core.design.design import Need
from glmserve.core.design.terms import Terms
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.syntax import parse
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.inference.classes import class_probabilities
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.prediction import Prediction
from glmserve.core.levels import level_label
from glmserve.core.limits import Limits
from glmserve.schemas.predict import Predictions, PredictRequest, TargetPredictions
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.tables.writing import written_texts
from glmserve.workflows.context import Context
from glmserve.workflows.scoring import NewRows, as_new_rows, design_rows, extrapolation, model_frame
from glmserve.workflows.targets import amounts, offset_of

# Each number in a reply is held as a float, and again as text.
_BYTES_PER_RESULT = 40
# A text is written out, then escaped, then put in a buffer that grows, and then copied to the server.
_COPIES_OF_A_TEXT = 8
_CAUSES = {
    "not_estimable": "it depends on a weight that the training rows could not fix",
    "out_of_range": "its mean overflows or falls outside the family's range",
}


def predict(request: PredictRequest, table: Table, model: StoredModel, context: Context) -> Predictions:
    spec, terms, limits = model.spec, model.terms, context.limits
    _refuse_what_cannot_apply(request, model)
    width = 4 + len(request.include) + len(request.keep) + len(terms.terms) * ("contributions" in request.include)
    width += max(len(fit.labels or ()) for fit in model.fits.values())
    width += terms.layout.n_functions * ("basis" in request.include)
    need, what = (
        Need(for_rows=_BYTES_PER_RESULT * table.n_rows * width * len(model.fits)),
        f"A reply for {table.n_rows:,} rows",
    )
    context.reserve(need, what)

    table, reading = as_new_rows(model, request, table, limits, request.keep)
    wants_spread = request.interval == "prediction" or "variance" in request.include
    precisions = {role: getattr(spec, role) for role in ("weights", "trials") if wants_spread}
    precisions = {role: v for role, v in precisions.items() if v is not None and _is_given(v, model, table, limits)}
    variables = [*terms.variables, *spec.offsets, *precisions.values()]
    names = columns_behind(variables, model.columns, limits) + table.columns_for([], reading, limits)
    frame = model_frame(model, table.typed(names, reading).frame(reading, limits), variables)

    rows = design_rows(terms, frame, spec.offsets, request.unseen)
    offset, precision = offset_of(frame, spec), product(*(amounts(frame, v, role) for role, v in precisions.items()))
    notices = table.notices + rows.notices + extrapolation(model, frame, rows.unusable)
    notices += _precision_notices(request, model, precisions, precision, frame)
    results = {}
    for name, fit in model.fits.items():
        if spec.family == "multinomial":
            results[name], causes = _classes(fit, rows)
            notices += _unanswered(name, causes, frame)
            continue
        prediction = Prediction.of(fit, rows.design, offset, rows.unusable).with_new_groups(terms)
        results[name] = _results(request, prediction, terms, precision, offset)
        notices += _notices(name, request, prediction, frame)
    if "basis" in request.include:
        matrix = rows.design.unconditioned().dense()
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


def _admit_texts(reply: Predictions, need: Need, what: str, context: Context) -> None:
    """A text is held once, however many rows have it, but the reply writes it out for each."""
    labels = (result["label"] for result in reply["predictions"].values() if "label" in result)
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


def _refuse_what_cannot_apply(request: PredictRequest, model: StoredModel) -> None:
    if request.interval == "none" and request.level != 0.95:
        raise RefusalError("invalid_request", "`level` applies only with an `interval`: 'confidence' or 'prediction'.")
    needs_errors = request.interval != "none" or "std_error" in request.include
    if model.spec.family == "multinomial" and (request.interval != "none" or set(request.include) - {"basis"}):
        raise RefusalError(
            "invalid_request",
            "A multinomial model gives `probabilities` and `label`. Of the rest, only `basis` applies.",
        )
    if needs_errors and not all(fit.has_errors for fit in model.fits.values()):
        why = (
            "A ridge or lasso biases its weights on purpose"
            if model.spec.method.shrinkage
            else "This model is too wide"
        )
        raise RefusalError(
            "invalid_request", f"{why}, so it has no standard errors or intervals. Cross-validate it to see its error."
        )
    if request.interval == "prediction" and not model.spec.method.family.has_likelihood:
        raise RefusalError(
            "invalid_request",
            "A quasi family has no distribution to give prediction intervals. Ask for 'confidence', or fit "
            "another family.",
        )


def _is_given(variable: str, model: StoredModel, table: Table, limits: Limits) -> bool:
    names = [variable] if variable in model.columns else columns_in(parse(variable, limits), model.columns)
    return all(name in table.raw for name in names)


def _results(
    request: PredictRequest, prediction: Prediction, terms: Terms, precision: Floats | None, offset: Floats | None
) -> TargetPredictions:
    fit, mean = prediction.fit, prediction.mean.value
    result = TargetPredictions(mean=mean)
    if request.interval == "confidence":
        result["lower"], result["upper"] = prediction.confidence_interval(request.level)
    elif request.interval == "prediction":
        result["lower"], result["upper"] = prediction.prediction_interval(request.level, precision)
    if fit.labels is not None:
        result["label"] = _labels(fit.labels, np.where(np.isnan(mean), -1, mean >= 0.5))
    if "std_error" in request.include:
        result["std_error"] = prediction.std_error
    if "link" in request.include:
        result["link"] = prediction.eta
    if "variance" in request.include:
        result["variance"] = prediction.variance(precision)
    if "natural_parameter" in request.include:
        result["natural_parameter"] = fit.family.natural_parameter(prediction.mean)
    if "contributions" in request.include:
        result["contributions"] = prediction.contributions(terms)
        if offset is not None:
            result["contributions"]["(offset)" if "offset" in result["contributions"] else "offset"] = offset
    return result


def _classes(fit: Fit, rows: NewRows) -> tuple[TargetPredictions, dict[str, Bools]]:
    labels, (probabilities, not_estimable) = fit.labels or (), class_probabilities(fit, rows.design, rows.unusable)
    choice = np.where(np.isnan(probabilities[0]), -1, probabilities.argmax(axis=0))
    by_class = dict(zip(map(level_label, labels), probabilities, strict=True))
    return TargetPredictions(probabilities=by_class, label=_labels(labels, choice)), {"not_estimable": not_estimable}


def _labels(labels: tuple[Any, ...], choice: Ints) -> Column:
    if isinstance(labels[0], str):
        return Column("text", choice, labels)
    return Column("boolean" if isinstance(labels[0], bool) else "number", np.array([*labels, np.nan], float)[choice])


def _precision_notices(
    request: PredictRequest, model: StoredModel, given: dict[str, str], precision: Floats | None, frame: Frame
) -> list[Notice]:
    notices = []
    if request.interval == "prediction" and model.spec.trials is not None and "trials" not in given:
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
    if prediction.fit.directions.size and (limits := np.isinf(prediction.eta)).any():
        message = (
            f"{quote(name)} is a limit in {counted(limits.sum(), 'row')}, with no standard error: a weight is infinite."
        )
        notices.append(notice("separation", message, columns=[name], rows=frame.row_numbers(limits)))
    if prediction.fit.dispersion is None and (
        request.interval != "none" or {"std_error", "variance"} & {*request.include}
    ):
        notices.append(
            notice("exact_fit", f"{quote(name)} had no rows left to estimate its errors from.", columns=[name])
        )
    return notices
