"""Replies as JSON, and columns of results as CSV, Arrow or Parquet."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from pydantic import BaseModel

from glmserve.core.arrays import Array
from glmserve.core.columns import SECONDS_PER_DAY, Column

FileFormat = Literal["csv", "arrow_file", "arrow_stream", "parquet"]


def to_json(reply: Mapping[str, Any]) -> bytes:
    """Strict JSON: orjson writes NaN and infinity as null."""
    return orjson.dumps(reply, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, np.ndarray):
        return value.tolist()
    assert isinstance(value, Column)
    if value.type == "number":
        return _to_arrow(value).to_pylist()
    codes, labels = value.factor
    choices = [label == "true" for label in labels] if value.type == "boolean" else labels
    return np.array([*choices, None], object)[codes].tolist()


def _to_arrow(column: Column | Array) -> pa.Array:
    if not isinstance(column, Column):
        gaps = ~np.isfinite(column)
        return pa.array(column, mask=gaps if gaps.any() else None)
    if column.type == "text":
        return pa.array(column.levels, pa.string()).take(pa.array(column.values, mask=column.missing))
    gaps = ~np.isfinite(column.numbers)
    values = np.where(gaps, 0, column.values)
    if column.type == "datetime":
        moments = pa.array(np.rint(values * SECONDS_PER_DAY * 1000).astype(np.int64), pa.timestamp("ms"), mask=gaps)
        return moments.cast(pa.date32()) if (values % 1 == 0).all() else moments
    whole = (values % 1 == 0).all() and (np.abs(values) < 2**63).all()
    return pa.array(values.astype(bool if column.type == "boolean" else np.int64 if whole else np.float64), mask=gaps)


def _inert(texts: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first."""
    return pc.replace_substring_regex(texts, r"^([=+\-@\t\r\n])", r"'\1")


def to_csv(table: pa.Table) -> pa.Buffer:
    columns = [_inert(column) if column.type == pa.string() else column for column in table.columns]
    names, sink = _inert(pa.array(table.column_names, pa.string())).to_pylist(), pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names), sink)
    return sink.getvalue()


def to_file(columns: Mapping[str, Column | Array], file_format: FileFormat, metadata: dict[str, bytes]) -> pa.Buffer:
    arrays, names, sink = [_to_arrow(column) for column in columns.values()], list(columns), pa.BufferOutputStream()
    if file_format == "csv":
        if len(arrays) == 1 and arrays[0].null_count:  # readers skip an empty line, which would shift the rows
            arrays, names = [pa.array(np.arange(len(arrays[0]))), *arrays], ["row", *names]
        return to_csv(pa.table(arrays, names))
    table = pa.table(arrays, names, metadata=metadata)
    if file_format == "parquet":
        pyarrow.parquet.write_table(table, sink, use_dictionary=False)
    else:
        with (pa.ipc.new_file if file_format == "arrow_file" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table)
    return sink.getvalue()
