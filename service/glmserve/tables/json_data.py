"""Tables from JSON: an object of columns, an array of rows, or one row a line."""

import codecs
from collections.abc import Iterator, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson

from glmserve.core.errors import RefusalError, counted, quote
from glmserve.core.limits import Limits
from glmserve.tables.table import Table, checked_names, is_row_labels

# Parsed JSON takes several times the room of its text.
_BYTES_PER_CHARACTER = 8


def parse_json(text: memoryview | bytes, limits: Limits) -> Any:
    """One JSON value. Several lines of one value each give a list of them."""
    limits.check("memory_limit", _BYTES_PER_CHARACTER * len(text), "As JSON, rather than Parquet, this data needs {}")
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


class _Rows(Mapping[str, list[Any]]):
    """Row objects seen as columns, each gathered when it is asked for."""

    def __init__(self, rows: list[dict[str, Any]], names: list[str]) -> None:
        self.rows, self.names = rows, dict.fromkeys(names)

    def __getitem__(self, name: str) -> list[Any]:
        try:
            return list(map(itemgetter(name), self.rows))
        except KeyError:
            return [row.get(name) for row in self.rows]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def from_json(data: Any, limits: Limits) -> Table:
    if isinstance(data, list):
        if set(map(type, data)) - {dict}:
            row = next(index for index, item in enumerate(data) if not isinstance(item, dict))
            raise RefusalError("invalid_data", f"Row {row} of the data is not an object of column names and values.")
        keys = set().union(*data)
        ordered = data[0] if data and len(data[0]) == len(keys) else dict.fromkeys(chain.from_iterable(data))
        names = [
            name for position, name in enumerate(checked_names(ordered, limits)) if not is_row_labels(name, position)
        ]
        limits.check(
            "max_decompressed_size", 8 * len(names) * len(data), "With every column in every row the data takes {}"
        )
        return Table(_Rows(data, names), len(data))
    if not isinstance(data, dict):
        raise RefusalError("invalid_request", "`data` is an object of columns, or an array of row objects.")
    if data and not any(isinstance(values, list | dict) for values in data.values()):
        return from_json([data], limits)
    first = next(iter(checked_names(data, limits)), "")
    for name, values in data.items():
        if not isinstance(values, list):
            raise RefusalError("invalid_data", f"The column {quote(name)} is not a list of values.")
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
