"""Replies as JSON, and columns of results as CSV, Arrow or Parquet."""

from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from pydantic import BaseModel

from glmserve.core import spill
from glmserve.core.arrays import Array
from glmserve.core.columns import SECONDS_PER_DAY, Column
from glmserve.tables.spooling import in_written_slices, text_bytes

FileFormat = Literal["csv", "arrow_file", "arrow_stream", "parquet"]


def to_json(reply: object) -> bytes:
    """Strict JSON: orjson writes NaN and infinity as null."""
    return orjson.dumps(reply, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS)


def json_pieces(value: object) -> Iterator[bytes]:
    """The same text, with columns written a slice at a time."""
    if isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + to_json(key) + b":"
            yield from json_pieces(item)
        yield b"}"
    elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        yield from _listed(map(to_json, value))
    elif isinstance(value, np.ndarray) or (isinstance(value, Column) and value.type != "text"):
        parts = (value.take(rows) if isinstance(value, Column) else value[rows] for rows in spill.slices(len(value)))
        yield from _listed(to_json(part)[1:-1] for part in parts)
    elif isinstance(value, Column | pa.ChunkedArray):
        texts = in_written_slices(pa.chunked_array([_to_arrow(value)]) if isinstance(value, Column) else value)
        yield from _listed(to_json(part.cast(pa.large_string()))[1:-1] for part in texts)
    else:
        yield to_json(value)


def _listed(items: Iterable[bytes]) -> Iterator[bytes]:
    for position, item in enumerate(items):
        yield b"," if position else b"["
        yield item
    yield b"]"


def written_texts(column: Column | pa.ChunkedArray) -> tuple[int, int]:
    """The bytes that a column's texts take in a reply, and those that they take as they are held."""
    if isinstance(column, Column) and column.type != "text":
        return 0, 0
    cells = _to_arrow(column)
    return text_bytes(cells), cells.nbytes


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, pa.ChunkedArray):
        return value.to_pylist()
    assert isinstance(value, Column)
    if value.type == "number":
        return _to_arrow(value).to_pylist()
    codes, labels = value.factor
    choices = [label == "true" for label in labels] if value.type == "boolean" else labels
    return np.array([*choices, None], object)[codes].tolist()


def _to_arrow(column: Column | Array | pa.ChunkedArray) -> pa.Array:
    """Text stays coded."""
    if isinstance(column, pa.ChunkedArray):
        return column
    if not isinstance(column, Column):
        gaps = ~np.isfinite(column)
        return pa.array(column, mask=gaps if gaps.any() else None)
    if column.type == "text":
        return pa.DictionaryArray.from_arrays(
            pa.array(column.values, mask=column.missing), pa.array(column.levels, pa.string())
        )
    gaps = ~np.isfinite(column.numbers)
    values = np.where(gaps, 0, column.values)
    if column.type == "datetime" and (values % 1 == 0).all():
        return pa.array(values.astype(np.int32), mask=gaps).view(pa.date32())
    if column.type == "datetime":
        return pa.array(np.rint(values * SECONDS_PER_DAY * 1000).astype(np.int64), pa.timestamp("ms"), mask=gaps)
    whole = (values % 1 == 0).all() and (np.abs(values) < 2**63).all()
    return pa.array(values.astype(bool if column.type == "boolean" else np.int64 if whole else np.float64), mask=gaps)


def _inert(texts: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first."""
    return pc.replace_substring_regex(texts, r"^([=+\-@\t\r\n])", r"'\1")


def write_columns(columns: Mapping[str, Any], file_format: FileFormat, metadata: dict[str, bytes], sink: Any) -> None:
    table = pa.table({name: _to_arrow(column) for name, column in columns.items()}, metadata=metadata)
    if file_format == "csv" and table.num_columns == 1 and table[0].null_count:
        table = table.add_column(0, "row", pa.array(np.arange(len(table))))  # or readers would skip the empty lines
    write_table(table, file_format, sink)


def write_table(table: pa.Table, file_format: FileFormat, sink: Any) -> None:
    kinds = [
        pa.string() if pa.types.is_dictionary(kind) or kind == pa.large_string() else kind
        for kind in table.schema.types
    ]
    names = (
        _inert(pa.array(table.column_names, pa.string())).to_pylist() if file_format == "csv" else table.column_names
    )
    schema = pa.schema(zip(names, kinds, strict=True), table.schema.metadata)
    if file_format == "parquet":
        writer = pyarrow.parquet.ParquetWriter(sink, schema, use_dictionary=False)
    else:
        writer = {"csv": pyarrow.csv.CSVWriter, "arrow_file": pa.ipc.new_file, "arrow_stream": pa.ipc.new_stream}[
            file_format
        ](sink, schema)
    with writer:
        for part in in_written_slices(table):
            columns = [column.cast(kind) for column, kind in zip(part.columns, kinds, strict=True)]
            if file_format == "csv":
                columns = [_inert(column) if column.type == pa.string() else column for column in columns]
            writer.write_table(pa.table(columns, schema=schema))


def as_csv(table: pa.Table) -> bytes:
    write_table(table, "csv", sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def as_workbook(table: pa.Table) -> bytes:
    """Each text is written as a string, so none becomes a formula, a link or a number."""
    from xlsxwriter import Workbook

    with Workbook(sink := BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for place, (name, column) in enumerate(table.to_pydict().items()):
            for row, cell in enumerate([name, *column]):
                if cell is not None:
                    (sheet.write_string if isinstance(cell, str) else sheet.write_number)(row, place, cell)
        sheet.freeze_panes(1, 0)
        sheet.autofit()
    return sink.getvalue()
