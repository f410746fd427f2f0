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
from glmserve.tables.column_types import Categories, CodedText, Raw, is_readable
from glmserve.tables.parquet_size import batch_rows, surveyed
from glmserve.tables.spooling import is_view, spooled, text_bytes
from glmserve.tables.table import Table, checked_names, is_row_labels

_CODED, _CODED_BYTES = pa.dictionary(pa.int32(), pa.string()), pa.dictionary(pa.int32(), pa.binary())
_CODED_AS = dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), _CODED)
_CODED_AS |= dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), _CODED_BYTES)


def _admit(size: int, packed: int, limits: Limits) -> bool:
    """Says whether the rows are spilled. They are held once as read, and once typed."""
    limits.check_unpacked(size, packed, "The file unpacks to {} or more")
    return spill.make_room(3 * size, "The file")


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
    on_disk, schemas, surveys = 0, [], []
    declared = None
    for place, name in zip(places, names, strict=True):
        with _reading("Parquet", name), open_file(place) as source:
            file = _opened(source)
            on_disk += source.size()
            schemas.append(file.schema_arrow)
            surveys.append(surveyed(file))
            declared = declared or _declared_schema(file.metadata)
    size = sum(survey.size for survey in surveys)
    is_spilled, whole = _admit(size, on_disk, limits), _shared_schema(schemas, names, limits)
    # Reading text as a dictionary is faster, and one long value repeated in every row stays one value.
    uncoded = {name for survey in surveys for name in survey.as_differences}
    if is_spilled:  # each batch would carry all the texts before it
        uncoded.update(*(survey.varied for survey in surveys))
    uncoded &= {field.name for field in whole if field.type in _CODED_AS}
    texts = [field.name for field in whole if field.type in _CODED_AS and field.name not in uncoded]
    added = [key for key in labels[0] if key not in whole.names]
    wanted = [field for field in whole if is_readable(field.type)]
    schema = pa.schema(
        [(field.name, _CODED_AS[field.type] if field.name in texts else field.type) for field in wanted]
        + [(key, _CODED) for key in added]
    )

    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0
        for place, name, own, survey in progress.steps(list(zip(places, names, labels, surveys, strict=True))):
            with _reading("Parquet", name), open_file(place) as source:
                file = _opened(source, read_dictionary=texts, pre_buffer=False, buffer_size=2**20 * is_spilled)
                if is_spilled or uncoded:
                    n_rows = batch_rows(source, file.metadata, survey, uncoded, limits.memory_limit)
                    parts = file.reader.iter_batches(n_rows, range(file.num_row_groups), survey.columns)
                else:
                    parts = file.reader.read_all(survey.columns).to_batches()
                for batch in parts:
                    if uncoded:  # only now does their size show
                        _admit(unpacked := unpacked + batch.nbytes, on_disk, limits)
                    for key in added:
                        batch = batch.append_column(key, pa.repeat(own[key], len(batch)).dictionary_encode())
                    yield batch.select(schema.names).cast(schema)

    with progress.stage(0, 0.1):
        table = spooled(batches(), schema)
    plain = {name: CodedText(table[name], is_folder_name=name in added) for name in texts + added}
    return _as_table(table, whole, declared or schemas[0], limits, plain)


def _opened(source: pa.NativeFile, **options: Any) -> pyarrow.parquet.ParquetFile:
    """In nanoseconds, the timestamps of Spark and Hive would wrap round outside the years 1677 to 2262."""
    return pyarrow.parquet.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


def _declared_schema(meta: pyarrow.parquet.FileMetaData) -> pa.Schema | None:
    """The writer's own. Arrow gives categories back as such only if they are text."""
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode((meta.metadata or {})[b"ARROW:schema"])))
    except (KeyError, ValueError, OSError):
        return None


def _shared_schema(schemas: list[pa.Schema], names: list[str], limits: Limits) -> pa.Schema:
    for schema, name in zip(schemas, names, strict=True):
        if odd := sorted({*checked_names(schema.names, limits)} ^ {*schemas[0].names}):
            raise RefusalError("invalid_data", f"Only one of {quote(names[0])} and {quote(name)} has {listing(odd)}.")
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise RefusalError("invalid_data", f"The files give a column different types: {str(error)[:200]}") from None


def read_arrow(data: memoryview, limits: Limits) -> Table:
    packed, at_once = unpacked_size(data)
    _admit(max(packed, len(data)), len(data), limits)
    limits.check("memory_limit", at_once, "Unless it is saved in smaller batches, the Arrow data needs {} of memory")

    def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        size = 0
        for batch in batches:
            batch = batch.select(wanted)
            batch.validate()
            viewed = sum(text_bytes(cells) for cells in batch.columns if is_view(cells.type))
            size += max(batch.nbytes, 8 * batch.num_rows * batch.num_columns, viewed)
            _admit(size, len(data), limits)
            batch.validate(full=True)
            yield batch

    with _reading("Arrow"):
        if bytes(data[:6]) == b"ARROW1":
            reader = pa.ipc.open_file(pa.py_buffer(data))
            batches = checked(map(reader.get_batch, range(reader.num_record_batches)))
        else:
            batches = checked(reader := pa.ipc.open_stream(pa.py_buffer(data)))
        whole = reader.schema
        wanted = [index for index, kind in enumerate(whole.types) if is_readable(kind)]
        schema = pa.schema(map(whole.field, wanted), whole.metadata)
        # What is not compressed is read where it lies.
        table = (spooled if packed else pa.Table.from_batches)(batches, schema)
        return _as_table(table, whole, whole, limits, {})


def _as_table(
    table: pa.Table, whole: pa.Schema, declared: pa.Schema, limits: Limits, plain_text: Mapping[str, CodedText]
) -> Table:
    """`whole` also has the columns that were not read. They keep only their type, by which any use is refused."""
    cells = dict.fromkeys(checked_names(whole.names, limits)) | dict(
        zip(table.column_names, table.columns, strict=True)
    )
    cells |= {field.name: pa.chunked_array([], field.type) for field in whole if not is_readable(field.type)}
    columns: dict[str, Raw] = {
        name: plain_text.get(name) or cells[name] for index, name in enumerate(cells) if not is_row_labels(name, index)
    }
    keeps_levels = bool({b"pandas", b"r"} & {*(declared.metadata or ()), *(table.schema.metadata or ())})
    for field in declared:
        if field.name in columns and pa.types.is_dictionary(field.type):
            # The dictionary of a polars Categorical follows the rows of all frames so far. An Enum's is ordered.
            is_unlisted = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
            has_order = False if is_unlisted else field.type.ordered or keeps_levels or None
            columns[field.name] = Categories(cells[field.name], field.type.ordered, has_order)
    return Table(columns, table.num_rows)
