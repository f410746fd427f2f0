"""What CSV files and worksheets share: a header somewhere near the top, blank rows, notes and totals at the bottom."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.limits import Limits
from glmserve.tables.conventions import Conventions
from glmserve.tables.table import Table, checked_names, is_row_labels
from glmserve.tables.text import from_cells, is_filled

Row = Sequence[str]

HEAD_ROWS = 100
_NUMERIC = re.compile(r"\s*[-+$€£]?[.,]?[0-9][-0-9.,/: ]*%?\s*")
_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sum|summe|gesamt(summe)?|totaal|totale|average|mean)[:.]?", re.IGNORECASE
)


class Header(NamedTuple):
    position: int
    names: list[str]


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
    has_numbers = [any(map(_NUMERIC.fullmatch, head[index])) for index in wide[:12]]
    position = wide[0]
    for rank in range(1, len(has_numbers) - 1):
        # A title can be as wide as a narrow table. It gives way to a later row of words that is set apart, or wider.
        later = wide[rank]
        stands_out = not filled[later - 1] or len(filled[later]) > len(filled[position]) + (filled[position][0] > 0)
        if (
            stands_out
            and not has_numbers[rank]
            and has_numbers[rank + 1]
            and rank <= 6
            and sum(has_numbers[:rank]) <= 2
        ):
            position = later
            break
    names = [unicodedata.normalize("NFC", " ".join(cell.strip().splitlines())) for cell in head[position]]
    names = names[: filled[position][-1] + 1]
    body = [index for index in used if index > position]
    labels = {head[index][0] for index in body}
    if len(names) > 1 and body and len(labels) == len(body) and all(filled[i][-1] == len(names) for i in body):
        names = ["", *names]  # R's write.table leaves the row labels' name out altogether
    return Header(position, names)


def gather(rows: Iterable[tuple[int, Row]], width: int) -> tuple[list[pa.ChunkedArray], list[Notice]]:
    """Numbered rows as columns. Empty cells past the last column are ignored, and so are notes below the table."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    notes: list[tuple[int, Row]] = []

    def regular() -> Iterable[Row]:
        after_blank = False
        for line, row in rows:
            if not any(map(str.strip, row)):
                after_blank = True
            elif width > 1 and (after_blank or notes) and _is_note(row, width):
                notes.append((line, row))
            elif len(row) < width or any(map(str.strip, row[width:])):
                raise _ragged(line, row, width)
            else:
                for earlier, note in notes:  # it was a row after all
                    if len(note) < width:
                        raise _ragged(earlier, note, width)
                    yield note[:width]
                notes.clear()
                after_blank = False
                yield row[:width]

    remaining = iter(regular())
    while batch := list(islice(remaining, 20_000)):
        for chunk, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            chunk.append(pa.array([cell or None for cell in cells], pa.string()))
    message = f"{counted(len(notes), 'line')} below the table left out, from {quote(notes[0][1][0])}." if notes else ""
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], [notice("notes_ignored", message)] * bool(notes)


def _is_note(row: Row, width: int) -> bool:
    filled = _filled(row)
    return (filled == [0] or len(row) < width) and not _NUMERIC.fullmatch(row[filled[0]])


def _ragged(line: int, row: Row, width: int) -> RefusalError:
    hint = "Put quotes round a value that holds the separator." if len(row) > width else "Is the file cut short?"
    return RefusalError(
        "invalid_data",
        f"Line {line} has {counted(len(row), 'cell')}, but the header has {width}: {quote(' | '.join(row))}. {hint}",
    )


def as_table(
    names: list[str], columns: list[pa.ChunkedArray], conventions: Conventions, notices: list[Notice], limits: Limits
) -> Table:
    cells = pa.table(columns, [str(index) for index in range(len(columns))])
    blank = np.arange(cells.num_rows)
    for column in columns:
        blank = blank[~is_filled(column if len(blank) == len(column) else column.take(blank))]
        if not len(blank):
            break
    if len(blank):
        cells = cells.take(np.delete(np.arange(cells.num_rows), blank))
    if (reason := _total_in_last_row(cells, conventions)) is not None:
        cells = cells.slice(0, cells.num_rows - 1)
        notices = [*notices, notice("total_row", f"The last row was left out: {reason}.", rows=np.array([len(cells)]))]
    start = next((index for index, name in enumerate(names) if name or is_filled(cells[index]).any()), 0)
    kept = [
        (name or f"column {index + 1}", cells[index])
        for index, name in enumerate(names)
        if index >= start and not is_row_labels(name, index - start) and (name or is_filled(cells[index]).any())
    ]
    checked_names((name for name, _ in kept), limits)
    return Table(dict(kept), cells.num_rows, conventions, notices)


def _total_in_last_row(cells: pa.Table, conventions: Conventions) -> str | None:
    if cells.num_rows < 3:
        return None
    last = [(column[-1].as_py() or "").strip() for column in cells.columns]
    words = [index for index, cell in enumerate(last) if cell and not _NUMERIC.fullmatch(cell)]
    if words:
        column, label = cells[words[0]], last[words[0]]
        others_plain = all(_TOTAL.fullmatch(last[index]) or last[index] in ("-", "All", "all") for index in words[1:])
        if _TOTAL.fullmatch(label) and others_plain and column.index(column[-1]).as_py() == len(column) - 1:
            return f"it is labelled {quote(label)}"
        return None
    figures = [index for index, cell in enumerate(last) if cell]
    if cells.num_rows < 5 or (len(figures) == len(last) < 2):
        return None
    for index in figures:
        # A total of many rows is far above the few before it, so most tables are cleared without reading on.
        for start in (max(cells.num_rows - 50, 0), 0):
            column = from_cells(cells[index].slice(start), "number", conventions)
            if column.type != "number":
                return None
            value, above = column.numbers[-1], column.numbers[:-1]
            if start and np.nanmin(above, initial=0) >= 0 and np.nansum(above) > value:
                return None
        if (
            value == 0
            or np.count_nonzero(np.nan_to_num(above)) < 3
            or not abs(np.nansum(above) - value) <= 1e-4 * abs(value)
        ):
            return None
    return "each of its numbers is the sum of the column above it"
