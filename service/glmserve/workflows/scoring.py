"""New rows as a stored model's design, with the rows that it cannot score and the reasons."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from glmserve.core.arrays import Array, Bools
from glmserve.core.bases.factors import Factor
from glmserve.core.bases.random_effect import RandomEffect
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice, quote, suggestion
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.levels import UNSEEN
from glmserve.core.limits import Limits
from glmserve.schemas.data import Reading
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table

Unseen = Literal["error", "null", "reference"]


class NewRows(NamedTuple):
    design: Design
    unusable: Bools
    notices: list[Notice]


def as_new_rows(
    model: StoredModel, request: Reading, table: Table, limits: Limits, also: Sequence[str] = ()
) -> tuple[Table, Reading]:
    """New rows are read with the model's types and conventions, unless the request names conventions of its own."""
    table = table.for_model(model.conventions).spelled_as(
        [*model.columns, request.where, *request.types, *also], limits
    )
    for name, kind in request.types.items():
        if model.columns.get(name, kind) != kind:
            raise RefusalError(
                "invalid_request", f"`types` cannot change {quote(name)}: the model has it as {model.columns[name]}."
            )
    spec, says_how_dates_look = model.spec, request.date_order or request.date_format
    reading = Reading.model_construct(
        where=request.where,
        types={name: kind for name, kind in model.columns.items() if name in table.raw} | request.types,
        decimal=request.decimal or spec.decimal,
        date_order=request.date_order if says_how_dates_look else spec.date_order,
        date_format=request.date_format if says_how_dates_look else spec.date_format,
        letter_case=request.letter_case or spec.letter_case,
        missing_values=spec.missing_values if request.missing_values is None else request.missing_values,
    )
    return table, reading


def model_frame(model: StoredModel, frame: Frame, variables: list[str], also: Iterable[str] = ()) -> Frame:
    """Just the columns that the model knows, so that a new one cannot take an expression's place, and those `also`."""
    columns = {name: frame.columns[name] for name in columns_behind(variables, model.columns, frame.limits)}
    columns |= {name: frame.columns[name] for name in also}
    return frame.changed(columns=columns, definitions=model.definitions, fills=model.fills)


def variables_read(terms: Terms, is_typical: bool) -> list[str]:
    """A typical group's random effects are 0, whichever group a row is of."""
    if not is_typical:
        return terms.variables
    return [name for basis in terms.joint.bases if not isinstance(basis, RandomEffect) for name in basis.inputs]


def design_rows(
    terms: Terms, frame: Frame, also_needed: list[str], unseen: Unseen, is_typical: bool = False
) -> NewRows:
    terms = terms.joint
    needed = list(dict.fromkeys([*variables_read(terms, is_typical), *also_needed]))
    frame.refuse_infinite(needed)
    unusable, notices = frame.missing(needed), []
    if incomplete := frame.incomplete(needed):
        message = f"{counted(unusable.sum(), 'row')} with a missing value in {listing(incomplete)} got no prediction."
        notices.append(notice("missing_inputs", message, columns=incomplete, rows=frame.row_numbers(unusable)))
    for name in frame.unfilled.incomplete(
        own for own in needed if own in frame.fills and not frame.fills[own].has_weight
    ):
        gaps, value = frame.unfilled[name].missing, frame.fills[name].value
        stand_in = f"the commonest level, {quote(value)}" if isinstance(value, str) else "its average"
        message = (
            f"{quote(name)} had no gap in training, so {counted(gaps.sum(), 'row')} without it scored at {stand_in}."
        )
        notices.append(notice("missing_inputs", message, columns=[name], rows=frame.row_numbers(gaps)))
    inputs: list[list[Array]] = []
    missing = unusable.copy()
    for basis in terms.bases:
        if is_typical and isinstance(basis, RandomEffect):
            inputs.append([np.full(frame.n_rows, UNSEEN, np.int32)])
            continue
        inputs.append(columns := basis.read(frame))
        if basis.has_levels and frame.n_rows and columns[0][columns[0].argmin()] == UNSEEN:
            assert isinstance(basis, Factor)
            unknown = columns[0] == UNSEEN
            if not isinstance(basis, RandomEffect):
                columns[0] = np.where(unknown, basis.reference, columns[0])
            if (unknown := unknown & ~missing).any():
                notices.append(_unseen(basis, frame, unknown, unseen))
                unusable |= unknown & (unseen == "null" and not isinstance(basis, RandomEffect))
    return NewRows(Design(terms.layout, inputs, frame.n_rows), unusable, notices)


def _unseen(basis: Factor, frame: Frame, rows: Bools, unseen: Unseen) -> Notice:
    name, numbers = basis.inputs[0], frame.row_numbers(rows)
    label = frame[name].label(frame[name].values[rows.argmax()].item())
    found = f"{quote(name)} is {quote(label)} in row {numbers[0]}, a level that the training rows did not hold."
    if isinstance(basis, RandomEffect):
        message = f"{found} {counted(len(numbers), 'such row')} scored with a random effect of 0."
        return notice("unseen_level", message, columns=[name], rows=numbers)
    if unseen == "error":
        remedy = "To score the other rows, set `unseen` to 'null' or 'reference'."
        raise RefusalError("unseen_level", f"{found} {suggestion(label, basis.levels)} {remedy}")
    outcome = "got no prediction" if unseen == "null" else f"scored as {quote(basis.levels[basis.reference])}"
    return notice(
        "unseen_level", f"{found} {counted(len(numbers), 'such row')} {outcome}.", columns=[name], rows=numbers
    )


def extrapolation(model: StoredModel, frame: Frame, unusable: Bools) -> list[Notice]:
    outside, names = np.zeros(frame.n_rows, bool), []
    for name, (low, high) in model.ranges.items():
        column = frame[name]
        if column.extent.low < low or column.extent.high > high:
            beyond = ((column.numbers < low) | (column.numbers > high)) & ~unusable
            outside |= beyond
            names += [name] * bool(beyond.any())
    if not names:
        return []
    column, (low, high) = frame[names[0]], model.ranges[names[0]]
    message = (
        f"{counted(outside.sum(), 'row')} outside the training range of {listing(names)}, where the data says nothing. "
        f"{quote(names[0])} ran from {column.label(low)} to {column.label(high)}."
    )
    return [notice("extrapolation", message, columns=names, rows=frame.row_numbers(outside))]
