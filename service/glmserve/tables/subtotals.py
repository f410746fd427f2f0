"""Rows of subtotals among the data. Fitted, they would count every other row twice."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Floats, Ints
from glmserve.core.errors import RefusalError
from glmserve.tables.rules import Clues, Rules
from glmserve.tables.spooling import converted
from glmserve.tables.table import Subtotals
from glmserve.tables.text import from_cells
from glmserve.tables.totals import SAYS_SUM, is_sum

_LABEL = rf"(?i)^\s*(?:{SAYS_SUM.pattern}|.* (?:sum|ergebnis)|summe .*|all)\s*$"
_ONLY_SUBTOTAL = re.compile(r"sub[- ]?totals?:?", re.IGNORECASE)
# A sheet with subtotals has one near its top or its end, and its labels among its first columns.
_ROWS_AT_EACH_END, _LABEL_COLUMNS, _FIGURE_COLUMNS = 1000, 12, 30


def find_subtotals(cells: pa.Table, names: list[str], clues: Clues) -> Subtotals | None:
    if (n_rows := cells.num_rows) < 2:
        return None
    ends = [cells.slice(0, _ROWS_AT_EACH_END), cells.slice(max(n_rows - _ROWS_AT_EACH_END, _ROWS_AT_EACH_END))]
    sample = map(pa.concat_arrays, (column.chunks for column in pa.concat_tables(ends).columns[:_LABEL_COLUMNS]))
    texts = {index: pc.unique(column) for index, column in enumerate(sample) if _has_letters(column)}
    if not texts:
        return None
    # One search serves all the columns, since Arrow compiles the pattern anew for each.
    owners = np.repeat(list(texts), list(map(len, texts.values())))
    for index in np.unique(owners[_says_sum(pa.concat_arrays(list(texts.values())))]).tolist():
        rows = np.flatnonzero(converted(cells[index], _says_sum))
        if rows.tolist() == [n_rows - 1] or 2 * len(rows) > n_rows:  # the last row has been judged already
            continue
        labels = [label.strip() for label in pc.unique(cells[index].take(rows)).to_pylist()]
        others = [column for place, column in enumerate(cells.columns[:_FIGURE_COLUMNS]) if place != index]
        says_so = any(map(_ONLY_SUBTOTAL.fullmatch, labels))
        # A kind of surgery can be called subtotal too, but its rows are as full as the others.
        is_sparse = any(own.take(rows).null_count == len(rows) > own.null_count - len(rows) for own in others)
        if (says_so and is_sparse) or any(_sums_its_neighbours(own, rows, clues, or_means=says_so) for own in others):
            return Subtotals(rows, names[index], labels)
    return None


def _has_letters(cells: pa.Array) -> bool:
    """Far quicker than a search for labels, which a column of figures is then spared."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("A"))


def _says_sum(labels: pa.ChunkedArray | pa.Array) -> Ints:
    return np.asarray(pc.match_substring_regex(labels, _LABEL).fill_null(False).to_numpy(zero_copy_only=False))


def _sums_its_neighbours(cells: pa.ChunkedArray, rows: Ints, clues: Clues, *, or_means: bool) -> bool:
    """Whether most of the labelled rows sum the run of rows above them, or else the run below, as in a pivot table."""
    rows = rows[:100]
    try:
        column = from_cells(cells.slice(0, rows[-1] + 100_000), Rules("", "number", clues=clues))
    except RefusalError:
        return False
    if column.type != "number":
        return False
    runs: list[Floats] = [run[np.isfinite(run)] for run in np.split(column.numbers, np.sort([*rows, *rows + 1]))[::2]]
    values = column.numbers[rows].tolist()

    def is_summary(run: Floats, value: float) -> bool:
        return is_sum(run, value) or (
            or_means and len(run) > 1 and bool(np.isclose(run.mean(), value, 1e-3) and np.ptp(run))
        )

    return any(2 * sum(map(is_summary, beside, values)) >= len(rows) for beside in (runs[:-1], runs[1:]))
