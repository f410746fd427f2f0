"""The Arrow files in which datasets are kept."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from glmserve.core.columns import Column, Doubt, Extent
from glmserve.core.errors import RefusalError
from glmserve.tables.column_types import Raw
from glmserve.tables.conventions import Conventions
from glmserve.tables.spooling import as_one_array
from glmserve.tables.table import Table

_KEY = b"glmserve"
FORMAT = 1


def write_dataset(table: Table, sink: pa.NativeFile) -> None:
    """A typed table as one record batch, so that a mapped file gives each column without a copy."""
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
        about[name] = (column.type, column.doubt and tuple(column.doubt), [str(value) for value in column.extent])
    head = {
        "format": FORMAT,
        "n_rows": table.n_rows,
        "conventions": dataclasses.asdict(table.conventions),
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
        kind, doubt, (low, high, has_missing) = self.about[name]
        extent = Extent(float(low), float(high), has_missing == "True")
        if kind != "text":
            return Column(kind, array.to_numpy(), known_extent=extent)
        # Under each null lies the -1 that was written.
        codes = np.frombuffer(array.indices.buffers()[1], f"i{array.indices.type.byte_width}", len(array))
        return Column(kind, codes, array.dictionary.to_pylist(), doubt and Doubt(*doubt), extent)

    def __contains__(self, name: object) -> bool:
        return name in self.about

    def __iter__(self) -> Iterator[str]:
        return iter(self.about)

    def __len__(self) -> int:
        return len(self.about)


def open_dataset(stored: pa.Buffer) -> Table:
    reader = pa.ipc.open_file(stored)
    head = orjson.loads(reader.schema.metadata[_KEY])
    if head["format"] != FORMAT:
        raise RefusalError("data_unavailable", "This dataset was stored by a later glmserve. Upgrade the server.")
    columns = _StoredColumns(reader.get_batch(0), head["columns"])
    return Table(columns, head["n_rows"], Conventions(**head["conventions"]), is_typed=True)
