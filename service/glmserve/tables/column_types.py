"""A column as it arrived (a JSON list, an Arrow array, or already typed) to the type that is wanted."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Ints
from glmserve.core.columns import MISSING_INTEGER, Column, Extent
from glmserve.core.convention import Convention
from glmserve.core.errors import RefusalError, quote
from glmserve.tables.labels import as_labels, tidy
from glmserve.tables.new_rows import as_remembered, without_marked_values
from glmserve.tables.rules import Clues, Rules
from glmserve.tables.singles import as_written
from glmserve.tables.spooling import coded, converted, in_slices, in_written_slices, is_view, spooled
from glmserve.tables.text import as_cells, as_spelled, from_cells, from_codes, has_date_format
from glmserve.tables.zones import from_moments


class CodedText(NamedTuple):
    """Plain text that the reader, not the file's writer, chose to hold as a dictionary."""

    cells: pa.ChunkedArray
    is_folder_name: bool = False


class PointedText(NamedTuple):
    """Text among which the reader wrote out true numbers, with a decimal point whatever the request's `decimal`."""

    cells: pa.ChunkedArray


class Categories(NamedTuple):
    """A column that its file declares categorical. `has_order` says whether its dictionary's order was chosen."""

    cells: pa.ChunkedArray
    is_ordered: bool
    has_order: bool | None  # None if only the dictionary itself can tell


Raw: TypeAlias = Column | list[Any] | CodedText | PointedText | Categories | pa.ChunkedArray

_SHORT, _FIRST_LEVEL = 1000, np.zeros(1, np.int8)
_FROM_NUMBERS, _FROM_SINGLES = Convention(labels_are_numbers=True), Convention(is_single=True)
# What the reader writes out itself has a decimal point, and is not the writer's string.
_WRITTEN_OUT = Clues(marks=".", is_sheet=True)


def is_nested(raw: Raw) -> bool:
    """Whether some cell is a list or an object."""
    if isinstance(raw, list):
        return not {list, dict}.isdisjoint(map(type, raw))
    kind = getattr(getattr(raw, "cells", raw), "type", None)
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return isinstance(kind, pa.DataType) and pa.types.is_nested(getattr(kind, "storage_type", kind))


def is_readable(kind: pa.DataType) -> bool:
    """Whether a column of this type can be typed. The cells of any other need never be read."""
    types, kind = pa.types, kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (types.is_boolean, types.is_temporal, types.is_integer, types.is_floating, types.is_decimal, types.is_null)
    return _is_text(kind) or any(test(kind) for test in tests)


def typed(raw: Raw, rules: Rules) -> Column:
    if isinstance(raw, list) and len(raw) == 1 and (single := _of_one(raw[0], rules)) is not None:
        return single
    try:
        column = without_marked_values(_typed(raw, rules), rules)
        return column if rules.remembered is None else as_remembered(column, rules.remembered)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise RefusalError(
            "invalid_data", f"{quote(rules.name)} cannot be read: {str(error)[:200]}. Save it as numbers or UTF-8 text."
        ) from None


def _typed(raw: Raw, rules: Rules) -> Column:
    if isinstance(raw, list):
        return _from_list(raw, rules)
    if isinstance(raw, CodedText):
        used = Column("text", *coded(raw.cells)).take(slice(None))
        return from_codes(used.values, used.levels, replace(rules, clues=Clues(is_sheet=raw.is_folder_name)))
    if isinstance(raw, PointedText):
        return _from_pointed(raw.cells, rules)
    if isinstance(raw, Categories):
        return _from_categories(raw, rules)
    return _retyped(raw, rules) if isinstance(raw, Column) else _from_arrow(raw, rules)


def _retyped(column: Column, rules: Rules) -> Column:
    """A column that has a type already, as the wanted one."""
    wanted = rules.wanted
    if column.type == "text":
        return _text_retyped(column, rules)
    if column.convention.mark_was_assumed and (rules.decimal or rules.known.decimal) == "," and wanted != "text":
        problem = f"The dataset's {quote(rules.name)} was read with a decimal point, and here has a decimal comma."
        raise RefusalError("invalid_data", f"{problem} Upload it again, with `decimal`.")
    if column.convention.spellings and (wanted == "text" or (wanted is None and rules.is_factor)):
        return as_spelled(column, rules)
    if rules.date_format and column.type == "number" and wanted is None:
        first = column.take(slice(64))
        wanted = "datetime" if has_date_format(list(first.factor[1]), rules) else None
    if wanted is None:
        return column
    if wanted in (column.type, "number"):
        return column if wanted == column.type and column.doubt is None else replace(column, type=wanted, doubt=None)
    if wanted == "text":
        return as_labels(*column.factor, replace(rules, clues=Clues()), declared=_FROM_NUMBERS)
    # A number may be 20241231, but as a count of days or seconds it does not say since when.
    return from_codes(*column.factor, replace(rules, wanted=wanted))


def _text_retyped(column: Column, rules: Rules) -> Column:
    own, doubt = column.convention, column.doubt
    has_news = doubt or rules.letter_case or rules.date_format or rules.missing_values is not None
    if rules.wanted in (None, "text") and not has_news:
        return column
    rules = replace(
        rules,
        decimal="." if own.labels_are_numbers else rules.decimal or (None if own.decimal == "unseen" else own.decimal),
        date_order=rules.date_order or own.date_order,
        date_format=rules.date_format or own.date_format,
        letter_case=rules.letter_case or own.letter_case,
        missing_values=own.missing_values if rules.missing_values is None else rules.missing_values,
    )
    may_be_values = own.categories is None and (rules.date_format or (doubt and not doubt.of_spelling))
    if rules.wanted not in (None, "text") or (rules.wanted is None and may_be_values):
        return from_codes(column.values, column.levels, rules)
    # Whether a bare NA was a gap has been settled, and the quotes that told are gone.
    return as_labels(column.values, column.levels, replace(rules, clues=Clues()), declared=own)


def _from_list(values: list[Any], rules: Rules) -> Column:
    if values and type(values[0]) in (int, float):
        try:
            numbers = np.frombuffer(array("d", values))
        except TypeError:
            pass  # a null or some text comes later
        else:
            column = Column("number", numbers)
            if max(-column.extent.low, column.extent.high) < 2**53:
                return _retyped(column, rules)
    if len(values) <= _SHORT and all(type(value) is str for value in values) and rules.wanted == "text":
        distinct = {text: code for code, text in enumerate(dict.fromkeys(values))}
        return as_labels(np.array([distinct[text] for text in values], np.intp), [*distinct], rules)
    for row, value in enumerate(values[:1]):
        _refuse_nested(rules.name, row, value)
    try:
        cells = pa.chunked_array([pa.array(values)])
    except (pa.ArrowException, OverflowError):
        for row, value in enumerate(values):
            _refuse_nested(rules.name, row, value)
        return _from_pointed(as_cells(values), rules)
    return _from_arrow(cells, rules)


def _of_one(value: object, rules: Rules) -> Column | None:
    """Scoring one row is common, and would spend most of its time on arrays that the general way needs."""
    if rules.remembered is None or rules.missing_values is not None:
        return None
    if isinstance(value, str) and rules.wanted == "text" and rules.letter_case != "lower" and (level := tidy(value)):
        return Column("text", _FIRST_LEVEL, [level], None, Extent(0, 0, False), rules.remembered)
    if rules.wanted == "number" and type(value) in (int, float) and abs(number := float(cast(float, value))) < 2**53:
        return Column("number", np.array([number]), (), None, Extent(number, number, False))
    return None


def _from_pointed(cells: pa.ChunkedArray, rules: Rules) -> Column:
    """Only a number that would be misread with a decimal comma is written again with one."""
    if rules.wanted != "text" and (rules.decimal or rules.known.decimal) == ",":
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.([0-9]+(?:e[-+][0-9]+)?)$", r"\1,\2")
        return from_cells(cells, replace(rules, clues=replace(rules.clues, marks=",")))
    column = from_cells(cells, replace(rules, clues=replace(rules.clues, marks=".")))
    return replace(column, doubt=None) if column.type == "number" else column


def _refuse_nested(name: str, row: int, value: object) -> None:
    if isinstance(value, list | dict):
        raise RefusalError(
            "invalid_data", f"{quote(name)} holds a list or an object in row {row}. A cell is one value."
        )


def _from_arrow(cells: pa.ChunkedArray, rules: Rules) -> Column:
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return _from_categories(Categories(cells, kind.ordered, kind.ordered or None), rules)
    if _is_text(kind):
        is_plain = types.is_string(kind) or types.is_large_string(kind)
        return from_cells(cells if is_plain else _cast(cells, pa.large_string()), rules)
    if types.is_time(kind):
        return from_cells(_cast(cells, pa.string()), replace(rules, clues=_WRITTEN_OUT))
    return _retyped(_from_values(cells, rules), rules)


def _from_values(cells: pa.ChunkedArray, rules: Rules) -> Column:
    kind, types = cells.type, pa.types
    if types.is_boolean(kind):
        return Column("boolean", _floats(cells))
    if types.is_date(kind) or types.is_timestamp(kind):
        return from_moments(cells)
    if types.is_duration(kind):
        return Column("number", converted(cells, lambda part: part.to_numpy() / np.timedelta64(1, "D")))
    if types.is_integer(kind):
        return _from_integers(cells, rules)
    if types.is_float32(kind):
        return Column("number", converted(cells, lambda part: as_written(part.to_numpy())), convention=_FROM_SINGLES)
    if types.is_floating(kind) or types.is_null(kind):
        return Column("number", _floats(cells))
    if types.is_decimal(kind):
        column = from_cells(_cast(cells, pa.string()), Rules(rules.name, decimal=".", clues=_WRITTEN_OUT))
        return replace(column, convention=Convention())
    raise _unreadable(cells, rules)


def _unreadable(cells: pa.ChunkedArray, rules: Rules) -> RefusalError:
    problem = f"{quote(rules.name)} has the type {quote(cells.type)}."
    return RefusalError("invalid_data", f"{problem} Save it as numbers, dates or text.")


def _from_categories(raw: Categories, rules: Rules) -> Column:
    """A writer that declared categories meant a factor, even if its labels are numbers."""
    cells, is_ordered, has_order = raw
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    order: Sequence[str] | None
    if _is_text(kind):
        codes, labels = coded(cells)
        order = labels if has_order or (has_order is None and not _appear_in_order(codes, len(labels))) else None
        are_numbers = False
    elif is_nested(cells):
        raise _unreadable(cells, rules)
    else:
        values = _from_arrow(_cast(cells, kind), Rules(rules.name))
        if rules.wanted not in (None, "text") or values.type == "boolean":
            return _retyped(values, rules)
        codes, labels = values.factor[0], list(values.factor[1])
        order, are_numbers = labels, values.type == "number"
        if has_order and pa.types.is_dictionary(cells.type):
            listed = _from_arrow(pa.chunked_array([part.dictionary for part in cells.chunks], kind), Rules(rules.name))
            order = [listed.factor[1][code] for code in listed.factor[0].tolist() if code >= 0]
    used = Column("text", codes, labels).take(slice(None))
    if rules.wanted not in (None, "text"):
        return from_codes(used.values, used.levels, rules)
    categories = None if order is None else tuple(order)
    declared = Convention(categories=categories, is_ordered=is_ordered, labels_are_numbers=are_numbers)
    return as_labels(used.values, used.levels, rules, declared=declared)


def _appear_in_order(codes: Ints, n_labels: int) -> bool:
    """A dictionary that lists its texts as the rows first bring them is a way to store them, and declares no order."""
    for rows in (codes[:_SHORT], codes):
        highest = np.maximum.accumulate(np.append(np.int32(-1), rows))
        if np.diff(highest).max(initial=0) > 1:
            return False
        if highest[-1] == n_labels - 1:
            return True
    return False


def _is_text(kind: pa.DataType) -> bool:
    """Some writers do not mark their strings as UTF-8."""
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def _floats(cells: pa.ChunkedArray) -> Array:
    return converted(cells, lambda part: np.ascontiguousarray(part.cast(pa.float64(), safe=False).to_numpy()))


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    slices = in_written_slices(cells) if is_view(cells.type) else (part for _, part in in_slices(cells))
    parts = (chunk for part in slices for chunk in part.cast(kind).chunks)
    return spooled((pa.record_batch([chunk], [""]) for chunk in parts), pa.schema([("", kind)]))[0]


def _from_integers(cells: pa.ChunkedArray, rules: Rules) -> Column:
    column = Column("number", _floats(cells))
    if not max(-column.extent.low, column.extent.high) >= 2**53:
        return column
    if column.extent.high < 2**63:
        return Column(
            "number", converted(cells, lambda part: part.cast(pa.int64()).fill_null(MISSING_INTEGER).to_numpy())
        )
    return from_cells(_cast(cells, pa.string()), Rules(rules.name, "text"))
