"""A column as it arrived (a JSON list, an Arrow array, or already typed) to the type that is wanted."""

from array import array
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array
from glmserve.core.columns import MISSING_INTEGER, Column, ColumnType, Extent
from glmserve.core.errors import RefusalError, quote
from glmserve.tables.conventions import Conventions
from glmserve.tables.dates import days_of
from glmserve.tables.spooling import coded, converted, in_slices, spooled
from glmserve.tables.text import as_cells, from_cells, from_codes, tidy


class CodedText(NamedTuple):
    """Plain text that the reader, not the file's writer, chose to hold as a dictionary."""

    cells: pa.ChunkedArray


class PointedText(NamedTuple):
    """Text among which the reader wrote out true numbers, with a decimal point whatever the request's `decimal`."""

    cells: pa.ChunkedArray


Raw: TypeAlias = Column | list[Any] | CodedText | PointedText | pa.ChunkedArray

_SHORT, _FIRST_LEVEL = 1000, np.zeros(1, np.int8)


def typed(name: str, raw: Raw, wanted: ColumnType | None, conventions: Conventions) -> Column:
    try:
        return _typed(name, raw, wanted, conventions)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise RefusalError(
            "invalid_data", f"{quote(name)} cannot be read: {str(error)[:200]}. Save it as numbers or UTF-8 text."
        ) from None


def _typed(name: str, raw: Raw, wanted: ColumnType | None, conventions: Conventions) -> Column:
    if isinstance(raw, list):
        column = _from_list(name, raw, wanted, conventions)
    elif isinstance(raw, CodedText):
        return _from_dictionary(raw.cells, wanted, conventions)
    elif isinstance(raw, PointedText):
        return _from_pointed(raw.cells, wanted, conventions)
    elif isinstance(raw, Column):
        column = raw
        if raw.type == "text" and (raw.doubt or wanted not in (None, "text") or conventions.letter_case):
            return from_codes(raw.values, raw.levels, wanted or (None if raw.doubt else "text"), conventions)
    else:
        column = _from_arrow(name, raw, wanted, conventions)
    if wanted in (None, column.type) or column.type == "text":
        return column
    # A number may be 20241231, but as a count of days or seconds it does not say since when.
    if wanted != "number":
        return from_codes(*column.factor, wanted, conventions)
    return replace(column, type=wanted)


def _from_list(name: str, values: list[Any], wanted: ColumnType | None, conventions: Conventions) -> Column:
    if len(values) == 1 and (single := _of_one(values[0], wanted, conventions)) is not None:
        return single
    if values and type(values[0]) in (int, float):
        try:
            numbers = np.frombuffer(array("d", values))
        except TypeError:
            pass  # a null or some text comes later
        else:
            column = Column("number", numbers)
            if max(-column.extent.low, column.extent.high) < 2**53:
                return column
    if len(values) <= _SHORT and all(type(value) is str for value in values) and wanted == "text":
        distinct = {text: code for code, text in enumerate(dict.fromkeys(values))}
        return from_codes(np.array([distinct[text] for text in values], np.intp), [*distinct], wanted, conventions)
    for row, value in enumerate(values[:1]):
        _refuse_nested(name, row, value)
    try:
        cells = pa.chunked_array([pa.array(values)])
    except (pa.ArrowException, OverflowError):
        for row, value in enumerate(values):
            _refuse_nested(name, row, value)
        return _from_pointed(as_cells(values), wanted, conventions)
    return _from_arrow(name, cells, wanted, conventions)


def _of_one(value: object, wanted: ColumnType | None, conventions: Conventions) -> Column | None:
    """Scoring one row is common, and would spend most of its time on arrays that the general way needs."""
    if isinstance(value, str):
        is_level = wanted == "text" and conventions.letter_case != "lower" and (level := tidy(value))
        return Column("text", _FIRST_LEVEL, [level], None, Extent(0, 0, False)) if is_level else None
    if type(value) in (int, float) and abs(number := float(cast(float, value))) < 2**53:
        return Column("number", np.array([number]), (), None, Extent(number, number, False))
    return None


def _from_pointed(cells: pa.ChunkedArray, wanted: ColumnType | None, conventions: Conventions) -> Column:
    if conventions.decimal == "," and wanted != "text":
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.([0-9]+(?:e[-+][0-9]+)?)$", r"\1,\2")
    return from_cells(cells, wanted, replace(conventions, seen_decimal="."))


def _refuse_nested(name: str, row: int, value: object) -> None:
    if isinstance(value, list | dict):
        raise RefusalError(
            "invalid_data", f"{quote(name)} holds a list or an object in row {row}. A cell is one value."
        )


def _from_arrow(name: str, cells: pa.ChunkedArray, wanted: ColumnType | None, conventions: Conventions) -> Column:
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind) and _is_text(kind.value_type):
        # A writer that chose a dictionary meant a factor, even if its labels are digits.
        return _from_dictionary(cells, wanted or "text", conventions)
    if types.is_dictionary(kind) and (types.is_primitive(kind.value_type) or types.is_decimal(kind.value_type)):
        return _from_arrow(name, _cast(cells, kind.value_type), wanted, conventions)
    if _is_text(kind):
        is_plain = types.is_string(kind) or types.is_large_string(kind)
        return from_cells(cells if is_plain else _cast(cells, pa.large_string()), wanted, conventions)
    if types.is_boolean(kind):
        return Column("boolean", _floats(cells))
    if types.is_date(kind) or types.is_timestamp(kind):
        return Column("datetime", converted(cells, days_of))
    if types.is_duration(kind):
        return Column("number", converted(cells, lambda part: part.to_numpy() / np.timedelta64(1, "D")))
    if types.is_integer(kind):
        return _from_integers(cells, conventions)
    if types.is_floating(kind) or types.is_null(kind):
        return Column("number", _floats(cells))
    if types.is_decimal(kind) or types.is_time(kind):
        return from_cells(_cast(cells, pa.string()), wanted, Conventions(decimal="."))
    raise RefusalError("invalid_data", f"{quote(name)} has the type {quote(kind)}. Save it as numbers, dates or text.")


def _from_dictionary(cells: pa.ChunkedArray, wanted: ColumnType | None, conventions: Conventions) -> Column:
    used = Column("text", *coded(cells)).take(slice(None))
    return from_codes(used.values, used.levels, wanted, conventions)


def _is_text(kind: pa.DataType) -> bool:
    """Some writers do not mark their strings as UTF-8."""
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def _floats(cells: pa.ChunkedArray) -> Array:
    return converted(cells, lambda part: np.ascontiguousarray(part.cast(pa.float64(), safe=False).to_numpy()))


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    parts = (chunk for _, part in in_slices(cells) for chunk in part.cast(kind).chunks)
    return spooled((pa.record_batch([chunk], [""]) for chunk in parts), pa.schema([("", kind)]))[0]


def _from_integers(cells: pa.ChunkedArray, conventions: Conventions) -> Column:
    column = Column("number", _floats(cells))
    if not max(-column.extent.low, column.extent.high) >= 2**53:
        return column
    if column.extent.high < 2**63:
        return Column(
            "number", converted(cells, lambda part: part.cast(pa.int64()).fill_null(MISSING_INTEGER).to_numpy())
        )
    return from_cells(_cast(cells, pa.string()), "text", conventions)
