"""What CSV files and worksheets share: a header somewhere near the top, blank rows, notes and totals at the bottom."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Bools, Ints
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.limits import Limits
from glmserve.tables.column_types import PointedText
from glmserve.tables.labels import tidy
from glmserve.tables.rules import Clues
from glmserve.tables.spooling import converted, in_slices, kept_rows, spooled
from glmserve.tables.subtotals import find_subtotals
from glmserve.tables.table import Table, checked_names, is_row_labels
from glmserve.tables.text import is_filled, is_value
from glmserve.tables.totals import without_totals

Row = Sequence[str]

HEAD_ROWS, _BATCH_CELLS = 100, 200_000
# What statistics offices, database shells, Markdown and DOS put under a table.
_FOOTER = re.compile(r"\s*(?:(?:sources?|notes?|quelle) ?:|\([0-9]+ rows?\b|```|\x1a)", re.IGNORECASE)


class Header(NamedTuple):
    position: int
    names: list[str]
    notices: list[Notice]


def _filled(row: Row) -> list[int]:
    return [index for index, cell in enumerate(row) if cell.strip()]


def find_header(head: Sequence[Row]) -> Header:
    """The first row that names nearly all the columns that the rows after it fill."""
    filled = [_filled(row) for row in head]
    used = [index for index, cells in enumerate(filled) if cells]
    if not used:
        raise RefusalError("invalid_data", "The file is empty. It needs a header row and at least one row of data.")
    usual = Counter(len(filled[index]) for index in used).most_common()
    width = max(size for size, count in usual if 3 * count >= usual[0][1])
    least = max(width - 1 - width // 5, min(width, 2))
    wide = [index for index in used if len(filled[index]) >= least]
    position = _header_among(wide, head, filled)
    names = [tidy(" ".join(cell.splitlines())) for cell in head[position][: filled[position][-1] + 1]]
    body = [index for index in used if index > position]
    labels = {head[index][0] for index in body if head[index]}
    if len(names) > 1 and body and len(labels) == len(body) and all(filled[i][-1] == len(names) for i in body):
        # R's write.table leaves the row labels' name out altogether, but an unquoted 1,5 looks the same.
        message = "Each row has one cell more than the header, so its first cell was taken as a row label."
        return Header(position, ["", *names], [notice("row_labels", message)])
    return Header(position, names, [])


def _header_among(wide: list[int], head: Sequence[Row], filled: list[list[int]]) -> int:
    first, cells = wide[0], filled[wide[0]]
    has_values = [any(map(is_value, head[index])) for index in wide[:12]]
    for rank in range(1, min(len(has_values) - 1, 7)):
        # A title can be as wide as a narrow table. It gives way to a later row of words that stands out.
        later = wide[rank]
        set_apart = not filled[later - 1] or head[later - 1][0].startswith("#") or (rank == 1 and has_values[0])
        extra = len(filled[later]) - len(cells)
        stands_out = (set_apart and extra >= -(filled[later][0] > 0)) or extra > (cells[0] > 0)
        if stands_out and not has_values[rank] and has_values[rank + 1] and sum(has_values[:rank]) <= 2:
            return later
    # In a narrow table, unnamed columns of row labels leave the header looking like a title.
    before = filled[first - 1] if first else []
    if has_values[0] and before and before[0] > cells[0] and before == cells[-len(before) :]:
        return first - 1
    return first


def gather(rows: Iterable[tuple[int, Row]], width: int) -> tuple[list[pa.ChunkedArray], list[Notice]]:
    """Numbered rows as columns. Empty cells past the last column are ignored, and so are notes below the table.

    A row of empty cells is a row. A blank line is none, unless the table has one column and goes on after it.
    """
    notes: list[tuple[int, Row]] = []

    def fitted(line: int, row: Row) -> Row:
        if len(row) < width or any(map(str.strip, row[width:])):
            raise _ragged(line, row, width)
        return row[:width]

    def regular() -> Iterator[Row]:
        after_blank, first_cells, n_empty, n_trailing = False, set[str](), 0, 0
        for line, row in rows:
            if not any(map(str.strip, row)):
                after_blank = after_blank or not width == len(row) == 1
                n_empty += len(row) >= width or width == 1
                n_trailing = n_empty if len(row) >= width else n_trailing
            elif (
                first_cells and row[0] not in first_cells and _is_note(row, width, set_apart=after_blank or bool(notes))
            ):
                notes.append((line, row))
            else:
                yield from repeat([""] * width, n_empty)
                yield from (fitted(*note) for note in notes)  # they were rows after all
                yield fitted(line, row)
                notes.clear()
                if len(first_cells) < _BATCH_CELLS:
                    first_cells.add(row[0] or " ")
                after_blank, n_empty, n_trailing = False, 0, 0
        yield from repeat([""] * width, 0 if notes else n_trailing)

    def batches(remaining: Iterator[Row]) -> Iterator[pa.RecordBatch]:
        while batch := list(islice(remaining, max(_BATCH_CELLS // width, 1))):
            columns = [pa.array([cell or None for cell in cells], pa.string()) for cells in zip(*batch, strict=True)]
            yield pa.record_batch(columns, schema)

    schema = pa.schema([(str(index), pa.string()) for index in range(width)])
    table = spooled(batches(regular()), schema)
    message = f"{counted(len(notes), 'line')} below the table left out, from {quote(notes[0][1][0])}." if notes else ""
    return table.columns, [notice("notes_ignored", message)] * bool(notes)


def _is_note(row: Row, width: int, *, set_apart: bool) -> bool:
    """Whether a row reads as a remark, should no data follow it."""
    is_footer = _FOOTER.match(row[0]) is not None
    if len(row) >= width and not (set_apart or is_footer):
        return False
    filled = _filled(row)
    if is_footer:
        return set_apart or len(filled) == 1 or len(row) != width
    if width == 1 or not filled or is_value(first := row[filled[0]].strip()):
        return False
    if len(row) >= width:
        return filled == [0]
    return first[0] in "#*" or (set_apart and (len(filled) == 1 or " " in first))


def _ragged(line: int, row: Row, width: int) -> RefusalError:
    hint = "Put quotes round a value that holds the separator." if len(row) > width else "Is the file cut short?"
    return RefusalError(
        "invalid_data",
        f"Line {line} has {counted(len(row), 'cell')}, but the header has {width}: {quote(' | '.join(row))}. {hint}",
    )


def as_table(
    names: list[str],
    columns: list[pa.ChunkedArray],
    clues: Clues,
    notices: list[Notice],
    limits: Limits,
    pointed: Collection[int] = (),
) -> Table:
    """The columns at the positions `pointed` hold fractions that the reader wrote out."""
    cells = pa.table(columns, [str(index) for index in range(len(columns))])
    if len(columns) > 1 and (headers := _marked(cells, partial(_repeated_headers, names))).any():
        cells = kept_rows(cells, np.flatnonzero(~headers))
    empty = _marked(cells, _blank_rows)
    filled = np.flatnonzero(~empty) if empty.any() else None
    data, about_totals = without_totals(cells if filled is None else kept_rows(cells, filled), clues)
    if data.num_rows < cells.num_rows - np.count_nonzero(empty):
        cells = cells.slice(0, data.num_rows if filled is None else filled[data.num_rows - 1] + 1)
    start = next((index for index, name in enumerate(names) if name or _is_used(cells[index])), 0)
    shown = [name or f"column {index + 1}" for index, name in enumerate(names)]
    kept = [
        (shown[index], PointedText(cells[index]) if index in pointed else cells[index])
        for index, name in enumerate(names)
        if index >= start and not is_row_labels(name, index - start) and (name or _is_used(cells[index]))
    ]
    checked_names((name for name, _ in kept), limits)
    return Table(
        dict(kept),
        cells.num_rows,
        clues,
        notices + about_totals,
        empty_rows=np.flatnonzero(empty[: cells.num_rows]),
        subtotals=find_subtotals(cells, shown, clues),
    )


def _is_used(column: pa.ChunkedArray) -> bool:
    return any(is_filled(part).any() for _, part in in_slices(column))


def _marked(cells: pa.Table, find: Callable[[list[pa.ChunkedArray]], Ints]) -> Bools:
    def of_slice(part: pa.Table) -> Bools:
        marked = np.zeros(part.num_rows, bool)
        marked[find(part.columns)] = True
        return marked

    return converted(cells, of_slice)


def _blank_rows(columns: list[pa.ChunkedArray]) -> Ints:
    rows = np.arange(len(columns[0]))
    for column in columns:
        if len(rows):
            rows = rows[~is_filled(column if len(rows) == len(column) else column.take(rows))]
    return rows


def _repeated_headers(names: list[str], columns: list[pa.ChunkedArray]) -> Ints:
    """Files that were joined end to end keep each part's header."""
    rows = np.arange(0 if all(map(is_value, filter(None, names))) else len(columns[0]))
    for name, column in zip(reversed(names), reversed(columns), strict=True):
        if name and len(rows):
            same = pc.equal(column if len(rows) == len(column) else column.take(rows), name)
            rows = rows[same.fill_null(False).to_numpy()]
    return rows
