"""Arrow's data in bounded memory. Arrow allocates for itself, so it is given a slice at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from glmserve.core import spill
from glmserve.core.arrays import Array, Ints
from glmserve.core.errors import RefusalError

# A distinct text is a Python object, several times over.
_BYTES_PER_TEXT = 600


class TooManyTextsError(RefusalError):
    """A column's distinct texts would not fit in memory."""


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    if spill.memory() is None:
        return pa.Table.from_batches(batches, schema)
    with spill.scratch_file() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return pa.ipc.open_stream(pa.py_buffer(spill.mapped(file))).read_all()


def in_slices(cells: pa.ChunkedArray | pa.Table) -> Iterator[tuple[slice, pa.ChunkedArray | pa.Table]]:
    slices = spill.slices(len(cells), 0 if spill.memory() is None else cells.nbytes)
    return ((rows, cells.slice(rows.start, rows.stop - rows.start)) for rows in slices)


def gathered(cells: pa.ChunkedArray | pa.Table, convert: Callable[..., Array | None]) -> Array | None:
    """One value for each cell. None if any slice gives None."""
    whole = None
    for rows, part in in_slices(cells):
        if (values := convert(part)) is None or len(part) == len(cells):
            return values
        whole = np.empty(len(cells), values.dtype) if whole is None else whole
        whole[rows] = values
    return whole


def converted(cells: pa.ChunkedArray | pa.Table, convert: Callable[..., Array]) -> Array:
    values = gathered(cells, convert)
    assert values is not None
    return values


def coded(cells: pa.ChunkedArray) -> tuple[Ints, list[str]]:
    """Codes into the distinct texts, with -1 for a null. A dictionary's unused texts are among them."""
    positions: dict[str, int] = {}

    def of_slice(part: pa.ChunkedArray) -> tuple[Ints, list[str]]:
        if not (pa.types.is_dictionary(part.type) or part.type in (pa.string(), pa.large_string())):
            part = part.cast(pa.large_string())
        encoded = (
            part.unify_dictionaries() if pa.types.is_dictionary(part.type) else part.dictionary_encode()
        ).combine_chunks()
        length = encoded.dictionary.nbytes / max(len(encoded.dictionary), 1)
        most = (spill.memory() or np.inf) / max(_BYTES_PER_TEXT, 6 * length)
        if max(len(positions), len(encoded.dictionary)) > most:
            raise TooManyTextsError("too_large", f"over {most:,.0f} different texts")
        codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return codes, encoded.dictionary.cast(pa.large_string()).fill_null("").to_pylist()

    def renumbered(part: pa.ChunkedArray) -> Ints:
        codes, texts = of_slice(part)
        return np.array([*(positions.setdefault(text, len(positions)) for text in texts), -1], np.int32)[codes]

    return of_slice(cells) if spill.memory() is None else (converted(cells, renumbered), list(positions))


def kept_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """The rows are in order."""
    parts = (
        part.take(rows[slice(*np.searchsorted(rows, [span.start, span.stop]))] - span.start)
        for span, part in in_slices(table)
    )
    return spooled((batch for part in parts for batch in part.to_batches()), table.schema)


def as_one_array(cells: pa.ChunkedArray) -> pa.Array:
    """Texts end to end, in arrays of numpy's. A null becomes empty."""

    def texts(part: pa.ChunkedArray) -> pa.Array:
        return part.cast(pa.large_string()).fill_null("").combine_chunks()

    ends = np.zeros(len(cells) + 1, np.int64)
    np.cumsum(converted(cells, lambda part: pa.compute.binary_length(texts(part)).to_numpy()), out=ends[1:])
    letters = np.empty(ends[-1], np.uint8)
    for rows, part in in_slices(cells):
        own = texts(part)
        first = np.frombuffer(own.buffers()[1], np.int64)[own.offset]
        place = letters[ends[rows.start] : ends[rows.stop]]
        place[:] = np.frombuffer(own.buffers()[2], np.uint8, len(place), first)
    return pa.Array.from_buffers(pa.large_string(), len(cells), [None, pa.py_buffer(ends), pa.py_buffer(letters)])
