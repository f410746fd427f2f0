"""Tables from JSON: an object of columns, an array of rows, or one row a line."""

import codecs
import contextlib
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from glmserve.core.errors import RefusalError, counted, quote
from glmserve.core.limits import Limits
from glmserve.tables.column_types import Raw
from glmserve.tables.table import Table, checked_names, is_row_labels

# Parsed JSON takes several times the room of its text.
_BYTES_PER_CHARACTER = 8
# Dense JSON takes more: each of these marks stands for an object of Python's, and for the parser's record of it.
_BYTES_PER_MARK = {"{": 170, "[": 90, ",": 44, ":": 24}
_PIECE = 2**18
# A cell is a double or a pointer, in a buffer that grows ahead of its contents.
_BYTES_PER_CELL = 12
_FEW_ROWS = 200
_SHAPES = "`data` is an object of columns, or an array of row objects (in pandas, `orient='records'`)."
_ARROW_TYPES = {str: pa.string(), bool: pa.bool_()}


def _admit(text: memoryview | bytes, limits: Limits) -> None:
    what = "As JSON, rather than Parquet, this data needs {}"
    limits.check("memory_limit", _BYTES_PER_CHARACTER * len(text), what)
    if max(_BYTES_PER_MARK.values()) * len(text) // 2 > limits.memory_limit:  # a bracket takes two characters
        pieces = (np.frombuffer(text[start : start + _PIECE], np.uint8) for start in range(0, len(text), _PIECE))
        sizes = (size * np.count_nonzero(own == ord(mark)) for own in pieces for mark, size in _BYTES_PER_MARK.items())
        limits.check("memory_limit", len(text) + sum(map(int, sizes)), what)


def parse_json(text: memoryview | bytes, limits: Limits) -> Any:
    """One JSON value. Several lines of one value each give a list of them."""
    _admit(text, limits)
    text = text[3:] if text[:3] == codecs.BOM_UTF8 else text
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        fault, number = error, error.lineno
    if "unexpected content" in fault.msg and number > 1:
        rows = []
        for number, line in enumerate(bytes(text).splitlines(), 1):  # noqa: B007
            try:
                rows += [orjson.loads(line)] if line.strip() else []
            except orjson.JSONDecodeError as error:
                fault = error
                break
        else:
            return rows
    hint = (
        " JSON has no NaN or Infinity: write null for a gap."
        if fault.doc[fault.pos :].lstrip("-")[:3] in ("NaN", "Inf")
        else ""
    )
    raise RefusalError(
        "invalid_request", f"This is not valid JSON: {fault.msg}, at line {number}, column {fault.colno}.{hint}"
    )


def _columns_of(rows: list[dict[str, Any]], names: list[str]) -> dict[str, Raw]:
    """Many rows are turned by Arrow in one pass, if each column keeps to the kind of value that it starts with."""
    if len(rows) > _FEW_ROWS:
        firsts = (next((row[name] for row in rows[:_FEW_ROWS] if row.get(name) is not None), 0) for name in names)
        kinds = [_ARROW_TYPES.get(type(value), pa.float64()) for value in firsts]
        with contextlib.suppress(pa.ArrowException, OverflowError):
            arrays = pa.array(rows, pa.struct(zip(names, kinds, strict=True))).flatten()
            return {name: pa.chunked_array([array]) for name, array in zip(names, arrays, strict=True)}
    return {name: [row.get(name) for row in rows] for name in names}


def from_json(data: Any, limits: Limits) -> Table:
    if isinstance(data, list):
        if set(map(type, data)) - {dict}:
            row = next(index for index, item in enumerate(data) if not isinstance(item, dict))
            raise RefusalError("invalid_data", f"Row {row} of the data is not an object. {_SHAPES}")
        keys = set().union(*data)
        ordered = data[0] if data and len(data[0]) == len(keys) else dict.fromkeys(chain.from_iterable(data))
        names = [
            name for position, name in enumerate(checked_names(ordered, limits)) if not is_row_labels(name, position)
        ]
        n_cells, what = len(names) * len(data), "With every column in every row the data takes {}"
        limits.check("max_decompressed_size", 8 * n_cells, what)
        limits.check("memory_limit", _BYTES_PER_CELL * n_cells, what)
        return Table(_columns_of(data, names), len(data))
    if not isinstance(data, dict):
        raise RefusalError("invalid_request", _SHAPES)
    if data and not any(isinstance(values, list | dict) for values in data.values()):
        return from_json([data], limits)
    first = next(iter(checked_names(data, limits)), "")
    for name, values in data.items():
        if not isinstance(values, list):
            raise RefusalError("invalid_data", f"The column {quote(name)} is not a list of values. {_SHAPES}")
        if len(values) != len(data[first]):
            raise RefusalError(
                "invalid_data",
                f"The column {quote(name)} has {counted(len(values), 'value')}, but {quote(first)} has "
                f"{len(data[first]):,}. Write null for a gap.",
            )
    columns = {
        name: values for position, (name, values) in enumerate(data.items()) if not is_row_labels(name, position)
    }
    return Table(columns, len(data.get(first, ())))
