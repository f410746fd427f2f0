"""The Arrow files in which datasets are kept."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from glmserve.core import spill
from glmserve.core.columns import Column, Doubt, Extent
from glmserve.core.convention import PLAIN, Convention
from glmserve.core.errors import RefusalError
from glmserve.tables.column_types import Raw
from glmserve.tables.rules import Clues
from glmserve.tables.spooling import as_one_array
from glmserve.tables.table import Table

_KEY = b"glmserve"
FORMAT = 2
# Each one's number is listed in the file's JSON head.
_BYTES_PER_EMPTY_ROW = 80


def write_dataset(table: Table, sink: pa.NativeFile) -> None:
    """A typed table as one record batch, so that a mapped file gives each column without a copy."""
    spill.limits().check("memory_limit", _BYTES_PER_EMPTY_ROW * len(table.empty_rows), "The empty rows need {}")
    arrays: dict[str, pa.Array] = {}
    about: dict[str, Any] = {}
    for name, column in table.raw.items():
        if not isinstance(column, Column):  # too many different texts to code
            arrays[name], about[name] = as_one_array(column), None
            continue
        arrays[name] = pa.array(column.values)
        if column.type == "text":
            codes = pa.array(column.values, mask=column.missing if column.extent.has_missing else None)
            arrays[name] = pa.DictionaryArray.from_arrays(codes, pa.array(column.levels, pa.large_string()), safe=False)
        if column.local is not None:
            arrays[name] = pa.StructArray.from_arrays([arrays[name], pa.array(column.local)], ["instant", "local"])
        convention = {key: value for key, value in vars(column.convention).items() if value != getattr(PLAIN, key)}
        about[name] = (column.type, column.doubt and tuple(column.doubt), list(map(str, column.extent)), convention)
    head = {
        "format": FORMAT,
        "n_rows": table.n_rows,
        "clues": dataclasses.asdict(table.clues),
        "empty_rows": table.empty_rows.tolist(),
        "columns": about,
    }
    batch = pa.record_batch(arrays, metadata={_KEY: orjson.dumps(head)})
    with pa.ipc.new_file(sink, batch.schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True)) as writer:
        writer.write_batch(batch)


class _StoredColumns(Mapping[str, Raw]):
    def __init__(self, batch: pa.RecordBatch, about: dict[str, Any]) -> None:
        self.batch, self.about = batch, about

    def __getitem__(self, name: str) -> Raw:
        array = self.batch.column(name)
        if self.about[name] is None:
            return pa.chunked_array([array])
        kind, doubt, (low, high, has_missing), fields = self.about[name]
        fields = {key: tuple(own) if isinstance(own, list) else own for key, own in fields.items()}
        convention = Convention(**fields)
        extent = Extent(float(low), float(high), has_missing == "True")
        if kind != "text":
            parts = array.flatten() if pa.types.is_struct(array.type) else [array, None]
            values, local = (None if part is None else part.to_numpy() for part in parts)
            assert values is not None
            return Column(kind, values, (), doubt and Doubt(*doubt), extent, convention, local)
        # Under each null lies the -1 that was written.
        codes = np.frombuffer(array.indices.buffers()[1], f"i{array.indices.type.byte_width}", len(array))
        return Column(kind, codes, array.dictionary.to_pylist(), doubt and Doubt(*doubt), extent, convention)

    def __contains__(self, name: object) -> bool:
        return name in self.about

    def __iter__(self) -> Iterator[str]:
        return iter(self.about)

    def __len__(self) -> int:
        return len(self.about)


def open_dataset(stored: pa.Buffer) -> Table:
    reader = pa.ipc.open_file(stored)
    head = orjson.loads(reader.schema.metadata[_KEY])
    head = _from_format_1(head) if head["format"] == 1 else head
    if head["format"] != FORMAT:
        raise RefusalError("data_unavailable", "This dataset was stored by a later glmserve. Upgrade the server.")
    columns = _StoredColumns(reader.get_batch(0), head["columns"])
    empty_rows = np.array(head["empty_rows"], np.intp)
    return Table(columns, head["n_rows"], Clues(**head["clues"]), is_typed=True, empty_rows=empty_rows)


def _from_format_1(head: dict[str, Any]) -> dict[str, Any]:
    """It kept one set of conventions for the whole table, and no zones, categories or empty rows."""
    old = head["conventions"]
    own = {"number": {"decimal": old["decimal"] or old["seen_decimal"]}, "datetime": {"date_order": old["date_order"]}}
    own["text"] = {name: old[name] for name in ("decimal", "date_order", "letter_case")}
    columns = {name: about and [*about, own.get(about[0], {})] for name, about in head["columns"].items()}
    clues = {"marks": old["decimal"] or old["seen_decimal"] or "", "semicolons": old["semicolons"]}
    return head | {"format": 2, "clues": clues, "empty_rows": [], "columns": columns}
