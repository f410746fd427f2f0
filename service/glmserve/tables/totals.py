"""Rows of totals at the bottom of a sheet. A row is left out only if its label or its figures prove it to be one."""

import re
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from glmserve.core.arrays import Floats
from glmserve.core.errors import Notice, counted, notice, quote
from glmserve.tables.rules import Clues, Rules
from glmserve.tables.spooling import TooManyTextsError
from glmserve.tables.text import from_cells, is_value

SAYS_SUM = re.compile(
    r"(.* )?(sub[- ]?|sous-)?(totals?|totaal|totale)\b.*"
    r"|(sum|(zwischen)?summe|suma|somme|(ins)?gesamt\w*|[合小][计計]|итого)[:.]?",
    re.I,
)
_SUMMARY = re.compile(r"(grand |overall )?(all|overall|average|avg|mean|mittelwert|moyenne)[:.]?", re.I)
_MOST_ROWS = 3
_NEAR = 50
# A sum or a mean of fewer numbers than this may match by chance.
_CONVINCING = 10


class _Verdict(Enum):
    DATA = auto()
    SUSPECT = auto()
    TOTAL = auto()


def without_totals(cells: pa.Table, clues: Clues) -> tuple[pa.Table, list[Notice]]:
    n_rows = cells.num_rows
    if n_rows < 3:
        return cells, []
    tail = cells.slice(max(n_rows - _MOST_ROWS, 2))
    rows = [[(cell or "").strip() for cell in row] for row in zip(*(c.to_pylist() for c in tail.columns), strict=True)]
    verdicts: list[_Verdict] = []
    for count in range(len(rows), 0, -1):
        if count == 1 or all(_label(row) is not None for row in rows[-count:]):
            verdicts = [_judged(row, cells.slice(0, n_rows - count), clues) for row in rows[-count:]]
            if verdicts[0] is _Verdict.TOTAL:
                message = f"{counted(count, 'row')} of totals left out, from {_shown(rows[-count])}."
                left_out = np.arange(n_rows - count, n_rows)
                return cells.slice(0, n_rows - count), [notice("total_row", message, rows=left_out)]
    if verdicts == [_Verdict.DATA]:
        return cells, []
    message = f"The last row, {_shown(rows[-1])}, was used as data. If it is a total, remove it or use `where`."
    return cells, [notice("possible_total_row", message, rows=np.array([n_rows - 1]))]


def _shown(row: list[str]) -> str:
    return quote(" | ".join(row))


def _label(row: list[str]) -> int | None:
    """The cell that calls the row a total or a mean."""
    first = next((index for index, cell in enumerate(row) if cell and not is_value(cell)), None)
    if (
        first is not None
        and len(row[first]) < 60
        and (SAYS_SUM.fullmatch(row[first]) or _SUMMARY.fullmatch(row[first]))
    ):
        return first
    return None


def _judged(row: list[str], above: pa.Table, clues: Clues) -> _Verdict:
    figures = [index for index, cell in enumerate(row) if is_value(cell) and any(map(str.isdigit, cell))]
    if (label := _label(row)) is not None:
        return _judged_with_label(row, label, figures, above, clues)
    if len(row) < 2 or not all(is_value(cell) for cell in row if cell):
        return _Verdict.DATA
    n_summed = 0
    for index in figures:
        # A total of many rows is far above the few before it, so most tables are cleared without reading on.
        near, value = _numbers(above[index].slice(max(above.num_rows - _NEAR, 0)), row[index], clues)
        if near.min(initial=0) >= 0 and not near.sum() <= 1.001 * value:
            return _Verdict.DATA
    for index in figures:
        numbers, value = _numbers(above[index], row[index], clues)
        if np.count_nonzero(numbers) < 3 or not is_sum(numbers, value):
            return _Verdict.DATA
        n_summed += int(np.count_nonzero(numbers))
    return _Verdict.TOTAL if n_summed >= _CONVINCING else _Verdict.SUSPECT if n_summed else _Verdict.DATA


def _judged_with_label(row: list[str], label: int, figures: list[int], above: pa.Table, clues: Clues) -> _Verdict:
    says_sum = SAYS_SUM.fullmatch(row[label]) is not None
    try:
        column = from_cells(above[label], Rules("", clues=clues))
    except TooManyTextsError:
        column = from_cells(above[label].slice(0, _NEAR), Rules("", clues=clues))
    if column.type != "text" and not column.missing.all():
        return _Verdict.TOTAL  # a word under a column of numbers or dates
    is_level = row[label].lower() in map(str.lower, column.levels)
    pairs = [_numbers(above[index], row[index], clues) for index in figures]
    sums = [is_sum(*pair) for pair in pairs]
    means = [_is_mean(*pair, row[index]) for index, pair in zip(figures, pairs, strict=True)]
    if is_level:  # of subtotals, each sums the rows just above it
        runs = (np.isclose(numbers[::-1].cumsum()[1:], value).any() for numbers, value in pairs if value)
        return _Verdict.SUSPECT if says_sum and any(runs) else _Verdict.DATA
    n_summed = sum(np.count_nonzero(numbers) for (numbers, _), found in zip(pairs, sums, strict=True) if found)
    all_means = bool(means) and all(means) and above.num_rows * len(means) >= _CONVINCING
    if n_summed >= _CONVINCING or (n_summed and all(np.logical_or(sums, means))) or all_means:
        return _Verdict.TOTAL
    return _Verdict.SUSPECT if says_sum or n_summed or any(means) else _Verdict.DATA


def _numbers(cells: pa.ChunkedArray, last: str, clues: Clues) -> tuple[Floats, float]:
    """The numbers in some cells, and the one below them, which is NaN unless all are numbers."""
    column = from_cells(
        pa.chunked_array([*cells.chunks, pa.array([last], cells.type)]), Rules("", "number", clues=clues)
    )
    if column.type != "number":
        return np.empty(0), np.nan
    numbers = column.numbers[:-1]
    return numbers[np.isfinite(numbers)], float(column.numbers[-1])


def is_sum(numbers: Floats, value: float) -> bool:
    rounding = 1e-4 * abs(value) if (numbers % 1).any() else 0
    return bool(value != 0 and np.count_nonzero(numbers) > 1 and abs(numbers.sum() - value) <= rounding)


def _is_mean(numbers: Floats, value: float, written: str) -> bool:
    """To the digits that are written. A whole number has to be exact, since many would be near."""
    decimals = re.search(r"[.,]([0-9]+)", written)
    rounding = 0.5 * 0.1 ** len(decimals[1]) if decimals else 0
    return bool(len(numbers) > 1 and abs(numbers.mean() - value) <= rounding + 1e-12 * abs(value))
