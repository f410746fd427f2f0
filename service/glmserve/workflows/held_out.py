"""Any models, products among them, judged on the same held-out rows in the target's own units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats, Ints, are_alike
from glmserve.core.design.design import Need
from glmserve.core.diagnostics.holdout import Holdout, Scored, holdout, judged
from glmserve.core.diagnostics.one_way import one_way_groups
from glmserve.core.diagnostics.rivals import Difference, Measure, difference
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice, quote
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.predicting import predicted
from glmserve.schemas.data import Reading
from glmserve.schemas.predict import PredictRequest
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.context import Context
from glmserve.workflows.predict import predict
from glmserve.workflows.replay import held_out_rows, own_rows
from glmserve.workflows.scoring import as_new_rows, design_rows
from glmserve.workflows.targets import exposure_of


class Judged(NamedTuple):
    """`rows` are the numbers of the rows that got a prediction. Deviances of one `kind` can be compared."""

    fit: Fit
    frame: Frame
    rows: Ints
    scored: Scored
    kind: tuple[object, ...] | None

    def at(self, rows: Ints) -> "Judged":
        places = np.searchsorted(self.rows, rows)
        return self._replace(frame=self.frame.take(places), rows=rows, scored=self.scored.take(places))

    def holdout(self) -> Holdout:
        is_classifier = self.fit.labels is not None and self.kind is not None
        return holdout(self.scored, self.fit.family, is_classifier=is_classifier)


def judge(
    model: StoredModel,
    name: str,
    table: Table,
    reading: Reading,
    by: list[str],
    context: Context,
    also: Sequence[str] = (),
) -> Judged:
    """A product's actual value is the product of its models' targets. A 0 among them needs no other."""
    context.reserve(Need(for_rows=200 * table.n_rows), f"Judging {table.n_rows:,} rows")
    # A severity has only the rows with claims, so a product's rows and weights are the frequency's.
    first, *others = sorted(model.multiplied, key=lambda own: -next(iter(own.statistics.values()))["n_rows"])
    name = next(iter(first.fits)) if others else name
    fit = first.fits[name]
    held = held_out_rows(first, table, reading, [*by, *also], context.limits)
    frame, target = own_rows(held.frame, next(own for own in held.targets if own.name == name))
    rows, response, numbers = (
        design_rows(first.terms, frame, [], "null"),
        target.response,
        frame.row_numbers(np.arange(frame.n_rows)),
    )
    prediction = predicted(fit, first.terms, rows.design, response.offsets, rows.unusable)
    deviances, means, hits = judged(prediction, response)
    is_scored, nothing, y = ~np.isnan(deviances), np.full(frame.n_rows, np.nan), response.y
    kind: tuple[object, ...] | None = (
        fit.family_name,
        fit.nuisance,
        fit.variant.zero_model,
        fit.variant.has_dispersion_model,
        fit.variant.quantiles,
        fit.labels,
    )
    kind = fit.labels if fit.family.has_classes else kind  # any deviance of classes is -2 log p
    if fit.transform is not None:
        y, means = fit.transform.undone(y), prediction.original_mean
    for other in others:
        actual, expected = (own[numbers] for own in _in_every_row(other, table, reading, context))
        y, means = np.where(y == 0, 0, y * actual), means * expected
        is_scored &= np.isfinite(y + means)
    if others or fit.transform is not None:
        deviances, kind = nothing, None
        response = Response(y, response.precision, frequency=response.frequency)
    scored = Scored(
        response, deviances, nothing, means, hits, exposure_of(frame, first.spec), one_way_groups(frame, by)
    )
    if not is_scored.any():
        raise RefusalError("invalid_data", f"{quote(first.model_id)} could predict none of the held-out rows.")
    return Judged(fit, frame, numbers, scored, kind).at(numbers[is_scored])


def _in_every_row(model: StoredModel, table: Table, reading: Reading, context: Context) -> tuple[Floats, Floats]:
    """The target and its mean, by row number."""
    fields = {field: getattr(reading, field) for field in Reading.model_fields}
    reply = predict(PredictRequest(model_id=model.model_id, unseen="null", **fields), table, model, context)
    ((name, result),) = reply["predictions"].items()
    values, limits = np.full((2, table.n_rows), np.nan), context.limits
    values[1, reply.get("row", slice(None))] = result["mean"]
    if model.fits[name].labels is not None:
        rows = held_out_rows(model, table, reading, [], limits)
        frame, actual = rows.frame, rows.targets[0].response.y
    else:  # a severity's own rules, such as that it is above 0, do not hold in rows with no claim
        table, own = as_new_rows(model, reading, table, limits)
        frame = table.typed(table.columns_for([name], own, limits), own).frame(own, limits).defined(model.definitions)
        actual = frame.numbers(name)
    values[0, frame.row_numbers(np.arange(frame.n_rows))] = actual
    return values[0], values[1]


def rows_left_out(n_used: int, table: Table, reading: Reading) -> list[Notice]:
    if reading.where is not None or not (n_lost := table.n_rows - len(table.empty_rows) - n_used):
        return []
    message = f"The measures leave out {counted(n_lost, 'row')} with a gap, a weight of 0, or no prediction."
    return [notice("rows_not_scored", message)]


def compared(
    models: Sequence[StoredModel],
    names: Sequence[str],
    table: Table,
    reading: Reading,
    against: str | None,
    context: Context,
) -> tuple[list[Holdout], list[Difference], list[Notice]]:
    """On the rows that all can predict. Each model is set against the first, or against the column if there is one."""
    each = [
        judge(model, name, table, reading, [], context, [against] if against else [])
        for model, name in progress.steps(list(zip(models, names, strict=True)))
    ]
    rows, ids = reduce(np.intersect1d, (own.rows for own in each)), [model.model_id for model in models]
    if against is not None:
        each[0].frame.refuse_infinite([against])
        rows = np.intersect1d(rows, each[0].rows[~each[0].frame[against].missing])
    if not len(rows):
        raise RefusalError("invalid_data", "No held-out row has a prediction from every model.")
    first, *_ = each = [own.at(rows) for own in each]
    response = first.scored.response
    for model_id, own in zip(ids, each, strict=True):
        if not np.allclose(own.scored.response.y, response.y, 1e-5, 1e-9 * np.abs(response.y).max()):
            problem = (
                f"The models {listing([ids[0], model_id])} are not of one quantity: their targets or classes differ."
            )
            raise RefusalError("invalid_request", problem)
    notices = rows_left_out(len(rows), table, reading)
    if not all(are_alike(own.scored.response.precision, response.precision) for own in each):
        plain = Response(response.y, frequency=response.frequency)
        first, *_ = each = [own._replace(scored=replace(own.scored, response=plain), kind=None) for own in each]
        notices.append(notice("not_comparable", "The models' `weights` differ, so only their deviances use them."))
    rivals = list(zip(ids, each, strict=True))
    if against is not None:
        models[0].spec.require("mean")
        rivals.insert(
            0, (against, first._replace(scored=replace(first.scored, means=first.frame.numbers(against)), kind=None))
        )
    (base_id, base), differences = rivals[0], []
    for model_id, own in rivals[1:]:
        measure: Measure = "deviance" if own.kind is not None and own.kind == base.kind else "squared_error"
        differences.append(difference([base_id, model_id], base.scored, own.scored, measure))
    if len({own.kind for own in each} - {None}) > 1:
        notices.append(
            notice("not_comparable", "These deviances differ in family, θ or power. Compare `rmse` and `gini`.")
        )
    return [own.holdout() for own in each], differences, notices
