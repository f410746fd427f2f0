"""Parquet and Arrow files, and the Arrow files in which datasets are kept."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet

from glmserve.core.columns import Column, Doubt, Extent
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.tables.arrow_size import unpacked_size
from glmserve.tables.column_types import CodedText
from glmserve.tables.conventions import Conventions
from glmserve.tables.table import Table, checked_names, is_row_labels

_UNPACKS = "The file unpacks to {} or more"
_KEY = b"glmserve"
FORMAT = 1


def read_parquet(data: memoryview, limits: Limits) -> Table:
    try:
        source = pa.BufferReader(pa.py_buffer(data))
        file = pyarrow.parquet.ParquetFile(source)
        meta, schema = file.metadata, file.schema_arrow
        packed = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
        limits.check("max_decompressed_size", max(packed, 8 * meta.num_rows * meta.num_columns), _UNPACKS)
        # Reading text as a dictionary is faster, and one long value repeated in every row stays one value.
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        table = pyarrow.parquet.ParquetFile(source, metadata=meta, read_dictionary=texts).read()
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _unreadable("Parquet", error) from None
    return _as_table(table, limits, texts)


def read_arrow(data: memoryview, limits: Limits) -> Table:
    limits.check("max_decompressed_size", unpacked_size(data), _UNPACKS)
    try:
        buffer = pa.py_buffer(data)
        batches: Iterable[pa.RecordBatch]
        if bytes(data[:6]) == b"ARROW1":
            reader = pa.ipc.open_file(buffer)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(buffer)
        kept, size = [], 0
        for batch in batches:
            size += max(batch.nbytes, 8 * batch.num_rows * batch.num_columns)
            limits.check("max_decompressed_size", size, _UNPACKS)
            batch.validate(full=True)
            kept.append(batch)
        return _as_table(pa.Table.from_batches(kept, reader.schema), limits)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _unreadable("Arrow", error) from None


def _unreadable(kind: str, error: Exception) -> RefusalError:
    return RefusalError("invalid_data", f"The {kind} file is damaged or cut short: {str(error)[:200]}")


def _as_table(table: pa.Table, limits: Limits, plain_text: Iterable[str] = ()) -> Table:
    names = checked_names(table.column_names, limits)
    columns = {name: table.column(index) for index, name in enumerate(names) if not is_row_labels(name, index)}
    for name in columns.keys() & plain_text:
        columns[name] = CodedText(columns[name])
    return Table(columns, table.num_rows)


def write_dataset(table: Table, sink: pa.NativeFile) -> None:
    """A typed table as one record batch, so that a mapped file gives each column without a copy."""
    arrays, about = {}, {}
    for name, column in table.raw.items():
        assert isinstance(column, Column)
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
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)


class _StoredColumns(Mapping[str, Column]):
    def __init__(self, batch: pa.RecordBatch, about: dict[str, Any]) -> None:
        self.batch, self.about = batch, about

    def __getitem__(self, name: str) -> Column:
        array, (kind, doubt, (low, high, has_missing)) = self.batch.column(name), self.about[name]
        extent = Extent(float(low), float(high), has_missing == "True")
        if kind != "text":
            return Column(kind, array.to_numpy(), known_extent=extent)
        codes = array.indices.fill_null(-1) if array.null_count else array.indices
        return Column(kind, codes.to_numpy(), array.dictionary.to_pylist(), doubt and Doubt(*doubt), extent)

    def __contains__(self, name: object) -> bool:
        return name in self.about

    def __iter__(self) -> Iterator[str]:
        return iter(self.about)

    def __len__(self) -> int:
        return len(self.about)


def open_dataset(stored: Path | bytes) -> Table:
    reader = pa.ipc.open_file(pa.memory_map(str(stored)) if isinstance(stored, Path) else pa.py_buffer(stored))
    head = orjson.loads(reader.schema.metadata[_KEY])
    if head["format"] != FORMAT:
        raise RefusalError("data_unavailable", "This dataset was stored by a later glmserve. Upgrade the server.")
    return Table(
        _StoredColumns(reader.get_batch(0), head["columns"]), head["n_rows"], Conventions(**head["conventions"])
    )
