"""What a Parquet file's metadata says of its size, and how many of its rows can safely be read at once."""

from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import FileMetaData, ParquetFile

from glmserve.tables.column_types import is_readable

_BATCH_BYTES = 2**22
_COPIES_OF_A_BATCH = 8
# Columns in more pieces than this, all told, would slow the reading of an ordinary file.
_MOST_CAUTIOUS_CHUNKS = 2048
_PREFIXES = "DELTA_BYTE_ARRAY"
_DIFFERENCES = {_PREFIXES, "DELTA_LENGTH_BYTE_ARRAY"}


@dataclass
class Survey:
    """`columns` are the positions, among the file's leaves, of the columns that can be typed. No other is read.

    `varied` are the texts, such as IDs, that outgrew the writer's dictionary, and `as_differences` those in an encoding
    that Arrow cannot read as a dictionary. `longest_prefixed` bounds a text that the file may repeat at no cost.
    """

    columns: list[int]
    size: int = 0
    row_bytes: int = 0
    varied: set[str] = field(default_factory=set)
    as_differences: set[str] = field(default_factory=set)
    longest_prefixed: int = 0


def surveyed(file: ParquetFile) -> Survey:
    names = {own.name for own in file.schema_arrow if is_readable(own.type)}
    survey = Survey([index for index, path in enumerate(file.reader.column_paths) if path[0] in names])
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        encoded = 0
        for chunk in map(group.column, survey.columns):
            encoded += (size := chunk.total_uncompressed_size)
            if chunk.physical_type != "BYTE_ARRAY":
                continue
            in_dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
            if size > max(_BATCH_BYTES // 2, 5 * group.num_rows) and 2 * in_dictionary < chunk.total_compressed_size:
                survey.varied.add(chunk.path_in_schema)
            if not _DIFFERENCES.isdisjoint(chunk.encodings):
                survey.as_differences.add(chunk.path_in_schema)
            if _PREFIXES in chunk.encodings:
                survey.longest_prefixed = max(survey.longest_prefixed, size)
        survey.size += max(encoded, 8 * group.num_rows * len(survey.columns))
        survey.row_bytes = max(survey.row_bytes, encoded // max(group.num_rows, 1))
    return survey


def batch_rows(source: pa.NativeFile, meta: FileMetaData, survey: Survey, uncoded: Collection[str], limit: int) -> int:
    """An `uncoded` column is written out in each row, so a batch must fit even if every row has its longest text."""
    n_rows = _BATCH_BYTES // max(survey.row_bytes, 4 * len(survey.columns), 64)
    room = limit // (_COPIES_OF_A_BATCH * max(len(uncoded), 1))
    if with_dictionary := [name for name in uncoded if name not in survey.as_differences]:
        n_rows = min(n_rows, room // _longest_listed(source, meta, with_dictionary))
    if survey.longest_prefixed:
        fewest = meta.num_rows * len(survey.columns) // _MOST_CAUTIOUS_CHUNKS
        n_rows = min(n_rows, max(room // survey.longest_prefixed, fewest))
    return max(n_rows, 1)


def _longest_listed(source: pa.NativeFile, meta: FileMetaData, names: list[str]) -> int:
    """The longest text in these columns' dictionaries. A row group's first row comes with its whole dictionary."""
    file = ParquetFile(source, metadata=meta, read_dictionary=names, pre_buffer=False, buffer_size=2**16)
    firsts = (
        next(file.iter_batches(1, [group], names, use_threads=False), None) for group in range(meta.num_row_groups)
    )
    lengths = (pc.binary_length(cells.dictionary) for batch in firsts if batch for cells in batch.columns)
    return max((pc.max(own).as_py() or 1 for own in lengths), default=1)
