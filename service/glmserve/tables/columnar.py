"""Parquet and Arrow files."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from glmserve.core import progress, spill
from glmserve.core.errors import RefusalError, as_refusal, listing, quote
from glmserve.core.limits import Limits
from glmserve.tables.arrow_size import unpacked_size
from glmserve.tables.column_types import Categories, CodedText, Raw
from glmserve.tables.spooling import spooled
from glmserve.tables.table import Table, checked_names, is_row_labels

_BATCH_BYTES = 2**22
_CODED = pa.dictionary(pa.int32(), pa.string())


def _admit(size: int, packed: int, limits: Limits) -> bool:
    """Says whether the rows are spilled. They are held once as read, and once typed."""
    limits.check_unpacked(size, packed, "The file unpacks to {} or more")
    return spill.expect(3 * size, "The file")


@contextmanager
def _reading(kind: str, name: str = "") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = f"The {kind} file {quote(name) + ' ' if name else ''}is damaged or cut short: {str(error)[:200]}"
        raise as_refusal(error) or RefusalError("invalid_data", problem) from None


def read_parquet(data: memoryview, limits: Limits) -> Table:
    return read_parquet_files([pa.py_buffer(data)], pa.BufferReader, [""], [{}], limits)


def read_parquet_files(
    places: Sequence[Any],
    open_file: Callable[[Any], pa.NativeFile],
    names: list[str],
    labels: list[dict[str, str]],
    limits: Limits,
) -> Table:
    """One after another. `labels` are further columns, with one text for each file."""
    size, on_disk, schemas = 0, 0, []
    varied: set[str] = set()
    declared = None
    for place, name in zip(places, names, strict=True):
        with _reading("Parquet", name), open_file(place) as source:
            file = _opened(source)
            meta = file.metadata
            packed = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
            size += max(packed, 8 * meta.num_rows * meta.num_columns)
            on_disk += source.size()
            schemas.append(file.schema_arrow)
            declared = declared or _declared_schema(meta)
            varied.update(_written_out(meta))
    is_spilled, schema = _admit(size, on_disk, limits), _shared_schema(schemas, names, limits)
    # Reading text as a dictionary is faster, and one long value repeated in every row stays one value.
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    if is_spilled:  # each batch would carry all the texts before it
        texts = [name for name in texts if name not in varied]
    added = [key for key in labels[0] if key not in schema.names]
    schema = pa.schema(
        [(field.name, _CODED if field.name in texts else field.type) for field in schema]
        + [(key, _CODED) for key in added]
    )

    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0
        for place, name, own in progress.steps(list(zip(places, names, labels, strict=True))):
            with _reading("Parquet", name), open_file(place) as source:
                file = _opened(source, read_dictionary=texts, pre_buffer=False, buffer_size=2**20 * is_spilled)
                parts = file.iter_batches(_batch_rows(file.metadata)) if is_spilled else file.read().to_batches()
                for batch in parts:
                    if is_spilled and varied:
                        _admit(unpacked := unpacked + batch.nbytes, on_disk, limits)
                    for key in added:
                        batch = batch.append_column(key, pa.repeat(own[key], len(batch)).dictionary_encode())
                    yield batch.select(schema.names).cast(schema)

    with progress.stage(0, 0.1):
        table = spooled(batches(), schema)
    plain = {name: CodedText(table[name], is_folder_name=name in added) for name in texts + added}
    return _as_table(table, declared or schemas[0], limits, plain)


def _opened(source: pa.NativeFile, **options: Any) -> pyarrow.parquet.ParquetFile:
    """In nanoseconds, the timestamps of Spark and Hive would wrap round outside the years 1677 to 2262."""
    return pyarrow.parquet.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


def _declared_schema(meta: pyarrow.parquet.FileMetaData) -> pa.Schema | None:
    """The writer's own. Arrow gives categories back as such only if they are text."""
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode((meta.metadata or {})[b"ARROW:schema"])))
    except (KeyError, ValueError, OSError):
        return None


def _written_out(meta: pyarrow.parquet.FileMetaData) -> Iterator[str]:
    """The columns whose values, such as IDs, were too varied for the writer's dictionary."""
    for group in map(meta.row_group, range(meta.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            in_dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
            is_large = chunk.total_uncompressed_size > max(_BATCH_BYTES // 2, 5 * group.num_rows)
            if is_large and 2 * in_dictionary < chunk.total_compressed_size:
                yield chunk.path_in_schema


def _batch_rows(meta: pyarrow.parquet.FileMetaData) -> int:
    groups = map(meta.row_group, range(meta.num_row_groups))
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    return max(_BATCH_BYTES // max(row_bytes, 4 * meta.num_columns, 64), 1)


def _shared_schema(schemas: list[pa.Schema], names: list[str], limits: Limits) -> pa.Schema:
    for schema, name in zip(schemas, names, strict=True):
        if odd := sorted({*checked_names(schema.names, limits)} ^ {*schemas[0].names}):
            raise RefusalError("invalid_data", f"Only one of {quote(names[0])} and {quote(name)} has {listing(odd)}.")
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise RefusalError("invalid_data", f"The files give a column different types: {str(error)[:200]}") from None


def read_arrow(data: memoryview, limits: Limits) -> Table:
    _admit(max(packed := unpacked_size(data), len(data)), len(data), limits)

    def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        size = 0
        for batch in batches:
            _admit(size := size + max(batch.nbytes, 8 * batch.num_rows * batch.num_columns), len(data), limits)
            batch.validate(full=True)
            yield batch

    with _reading("Arrow"):
        if bytes(data[:6]) == b"ARROW1":
            reader = pa.ipc.open_file(pa.py_buffer(data))
            batches = checked(map(reader.get_batch, range(reader.num_record_batches)))
        else:
            batches = checked(reader := pa.ipc.open_stream(pa.py_buffer(data)))
        # What is not compressed is read where it lies.
        table = (spooled if packed else pa.Table.from_batches)(batches, reader.schema)
        return _as_table(table, table.schema, limits, {})


def _as_table(table: pa.Table, declared: pa.Schema, limits: Limits, plain_text: Mapping[str, CodedText]) -> Table:
    names = checked_names(table.column_names, limits)
    columns: dict[str, Raw] = {
        name: plain_text.get(name) or table.column(index)
        for index, name in enumerate(names)
        if not is_row_labels(name, index)
    }
    keeps_levels = bool({b"pandas", b"r"} & {*(declared.metadata or ()), *(table.schema.metadata or ())})
    for field in declared:
        if field.name in columns and pa.types.is_dictionary(field.type):
            # The dictionary of a polars Categorical follows the rows of all frames so far. An Enum's is ordered.
            is_unlisted = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
            has_order = False if is_unlisted else field.type.ordered or keeps_levels or None
            columns[field.name] = Categories(table[field.name], field.type.ordered, has_order)
    return Table(columns, table.num_rows)
