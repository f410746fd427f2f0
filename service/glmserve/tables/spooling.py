"""Arrow's data in bounded memory. Arrow allocates for itself, so it is given a slice at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute

from glmserve.core import spill
from glmserve.core.arrays import Array, Ints
from glmserve.core.errors import RefusalError

# A distinct text is a Python object, several times over.
_BYTES_PER_TEXT = 600
_COUNTED_ROWS = 2**18


class TooManyTextsError(RefusalError):
    """A column's distinct texts would not fit in memory."""


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """In memory, unless rows are spilled or come to be while the batches are made."""
    kept, rest = deque[pa.RecordBatch](), iter(batches)
    while spill.memory() is None:
        if (batch := next(rest, None)) is None:
            return pa.Table.from_batches(kept, schema)
        kept.append(batch)
    with spill.scratch_file() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            while kept:
                writer.write_batch(kept.popleft())
            for batch in rest:
                writer.write_batch(batch)
        return pa.ipc.open_stream(pa.py_buffer(spill.mapped(file))).read_all()


def in_slices(cells: pa.ChunkedArray | pa.Table) -> Iterator[tuple[slice, pa.ChunkedArray | pa.Table]]:
    slices = spill.slices(len(cells), 0 if spill.memory() is None else cells.nbytes)
    return ((rows, cells.slice(rows.start, rows.stop - rows.start)) for rows in slices)


def text_bytes(cells: pa.Array | pa.ChunkedArray) -> int:
    """The length of all the texts once each row has its own copy. A dictionary or a view holds a repeated one once."""
    if isinstance(cells, pa.ChunkedArray):
        return sum(map(text_bytes, cells.chunks))
    if pa.types.is_dictionary(cells.type) and len(cells):
        lengths = pa.compute.binary_length(cells.dictionary)
        parts = (cells.indices.slice(first, _COUNTED_ROWS) for first in range(0, len(cells), _COUNTED_ROWS))
        return sum(pa.compute.sum(lengths.take(codes), min_count=0).as_py() for codes in parts)
    if is_view(cells.type) and len(cells):  # a view is four int32s, of which the first is the length
        return int(np.frombuffer(cells.buffers()[1], np.uint32, 4 * len(cells), 16 * cells.offset)[::4].sum())
    return int(cells.nbytes)


def is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def in_written_slices(cells: pa.ChunkedArray | pa.Table) -> Iterator[pa.ChunkedArray | pa.Table]:
    """Slices that are still small once their texts are written out, wherever the long ones lie."""
    if spill.memory() is None:
        yield cells
        return
    for rows in spill.slices(len(cells)):
        part = cells[rows]
        size = sum(map(text_bytes, part.columns if isinstance(part, pa.Table) else [part]))
        if size <= spill.SLICE_BYTES or len(part) == 1:
            yield part
            continue
        step = max(len(part) * spill.SLICE_BYTES // (2 * size), 1)
        for first in range(0, len(part), step):
            yield from in_written_slices(part.slice(first, step))


def gathered(cells: pa.ChunkedArray | pa.Table, convert: Callable[..., Array | None]) -> Array | None:
    """One value for each cell. None if any slice gives None."""
    if spill.memory() is None:
        return convert(cells)
    whole = None
    for rows, part in in_slices(cells):
        if (values := convert(part)) is None:
            return None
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
        most = spill.limits().memory_limit / max(_BYTES_PER_TEXT, 6 * length)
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
