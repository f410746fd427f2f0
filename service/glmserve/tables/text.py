"""A column of text cells to the type that the whole column supports."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools, Ints
from glmserve.core.columns import Column, ColumnType, number_label
from glmserve.core.convention import PLAIN
from glmserve.core.errors import RefusalError, quote
from glmserve.tables import date_spellings, doubts
from glmserve.tables.dates import as_column, iso_dates, read_dates
from glmserve.tables.doubts import Cells
from glmserve.tables.labels import as_labels, tidy
from glmserve.tables.numbers import Parsed, matches, plain_numbers, read_numbers
from glmserve.tables.rules import USUAL_GAPS, Clues, Rules
from glmserve.tables.spooling import TooManyTextsError, coded, in_slices

_MAY_BE_TYPED = re.compile(
    r"[^A-Za-z]*[0-9]|[A-Za-z]{2,9}[.,]?[- '].*[0-9]|[-+]?inf|[A-Z]{1,2}\$|Q[1-4]|[A-Z]{2,3}[0-9]+[.,]", re.IGNORECASE
)
_FIGURE = re.compile(r"[-+−($€£ ]*[.,]?[0-9][-0-9.,/:' \u00a0\u202f]*(?:[eET][-+0-9:.Z]+)?[%)$€£ ]*")
_TRUTH = {"true": 1.0, "false": 0.0}
_DECLARED_TRUTH = _TRUTH | {"t": 1.0, "yes": 1.0, "y": 1.0, "1": 1.0, "1.0": 1.0}
_DECLARED_TRUTH |= {"f": 0.0, "no": 0.0, "n": 0.0, "0": 0.0, "0.0": 0.0}
_SLICE_ROWS = 2**14
_SAMPLE_ROWS, _MOST_SPELLINGS = 1000, 60


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or the mark of a gap, rather than a name."""
    cell = cell.strip()
    return bool(cell) and (cell in USUAL_GAPS or cell in ("-", "–", ".", "?") or _FIGURE.fullmatch(cell) is not None)


def from_cells(cells: pa.ChunkedArray, rules: Rules) -> Column:
    first = [text.strip() for text in cells.slice(0, 64).drop_null().slice(0, 8).to_pylist()]
    first = [text for text in first if text not in rules.gaps]
    if all(map(_MAY_BE_TYPED.match, first)) and not has_date_format(first, rules):
        numbers = plain_numbers(cells, rules) if rules.wanted in (None, "number") else None
        if numbers is not None and not (_spelling_counts(rules) and (numbers.numbers % 1 > 0).any()):
            return _as_sent(numbers, cells, rules)
        if rules.wanted in (None, "datetime") and numbers is None and (dates := iso_dates(cells)) is not None:
            return dates
    try:
        codes, distinct = coded(cells)
    except TooManyTextsError:
        if rules.wanted == "text" or (column := _slice_by_slice(cells, rules)) is None:
            raise
        return column
    return from_codes(codes, distinct, rules)


def has_date_format(texts: list[str], rules: Rules) -> bool:
    """Whether a column's first texts are written in the `date_format`, although they may be all digits."""
    if rules.date_format is None or rules.wanted not in (None, "datetime") or not texts:
        return False
    return bool(matches(pa.array(texts), date_spellings.from_pattern(rules.date_format)).all())


def _spelling_counts(rules: Rules) -> bool:
    return rules.is_factor and rules.wanted is None


def from_codes(codes: Ints, distinct: Sequence[str], rules: Rules) -> Column:
    """Every text in `distinct` occurs, and code -1 is missing. All further work is done once for each text."""
    wanted = rules.wanted
    if wanted == "text":
        return as_labels(codes, distinct, rules)
    texts, gaps = list(map(tidy, distinct)), rules.gaps
    given = np.array([text not in gaps for text in texts], bool)
    if not given.any() and (wanted or rules.missing_values is not None or len(set(texts) - {""}) < 2):
        return Column(wanted or "number", np.full(len(codes), np.nan))
    words = _DECLARED_TRUTH if wanted else _TRUTH
    if wanted == "boolean" or (wanted is None and len(texts) < 30):
        truths = np.array([words.get(text.lower(), np.nan) for text in texts])
        if np.isfinite(truths[given]).all() and given.any():
            return Column("boolean", np.append(np.where(given, truths, np.nan), np.nan)[codes])
    if wanted is None and rules.date_format is None and not any(map(_MAY_BE_TYPED.match, texts)):
        return as_labels(codes, distinct, rules)

    counts = np.bincount(codes + np.intp(1), minlength=len(texts) + 1)[1:] * given
    cells = Cells(pa.array(texts, pa.string()), counts, codes)
    if wanted == "boolean":
        return as_labels(codes, distinct, rules, doubts.about_strays(cells, wanted, given & np.isnan(truths), rules))
    kind, reading = _best_reading(cells, rules)
    reading = reading._replace(values=np.where(given, reading.values, np.nan), ambiguous=reading.ambiguous & given)
    if (stray := given & ~reading.valid).any():
        return as_labels(codes, distinct, rules, doubts.about_strays(cells, kind, stray, rules))
    if reading.ambiguous.any():
        return as_labels(codes, distinct, rules, doubts.ambiguity(cells, kind, reading))
    if kind == "datetime":
        return as_column(reading, codes)
    if doubt := doubts.mixed_marks(cells, reading, rules):
        return as_labels(codes, distinct, rules, doubt)
    if _spelling_counts(rules) and _are_spelled_twice(texts, reading.values, rules):
        return as_labels(codes, distinct, rules)
    column = Column("number", np.append(reading.values, np.nan)[codes], convention=reading.convention)
    return _as_sent(column, pa.chunked_array([cells.texts.filter(given)]), rules)


def _as_sent(numbers: Column, cells: pa.ChunkedArray, rules: Rules) -> Column:
    """Numbers that were text may be labels. A dataset keeps how a few fractions were spelled, in case they are."""
    first, convention = numbers.numbers[:_SAMPLE_ROWS], numbers.convention
    if rules.is_kept and rules.wanted is None and (first % 1 > 0).any() and len(np.unique(first)) <= _MOST_SPELLINGS:
        spellings: set[str] = set()
        for _, part in in_slices(cells):
            spellings.update(pc.unique(part).drop_null()[: _MOST_SPELLINGS + 1].to_pylist())
        if len(spellings) <= _MOST_SPELLINGS:
            convention = replace(convention, spellings=tuple(sorted({*map(tidy, spellings)} - rules.gaps)))
    return replace(numbers, doubt=doubts.like_codes(numbers, rules), convention=convention)


def as_spelled(column: Column, rules: Rules) -> Column:
    """A dataset's numbers as labels, spelled as they were sent."""
    texts = list(column.convention.spellings or ())
    mark = None if column.convention.decimal == "unseen" else column.convention.decimal
    values = read_numbers(pa.array(texts, pa.string()), np.ones(len(texts)), Rules(rules.name, decimal=mark)).values
    _are_spelled_twice(texts, values, replace(rules, clues=Clues(is_sheet=True)), " when you upload it")
    if rules.wanted != "text":
        return column
    spelling = dict(zip(map(number_label, values.tolist()), texts, strict=True))
    return as_labels(
        column.factor[0], [spelling.get(label, label) for label in column.factor[1]], replace(rules, clues=Clues())
    )


def _best_reading(cells: Cells, rules: Rules) -> tuple[ColumnType, Parsed]:
    texts, counts, _ = cells
    if rules.wanted == "datetime":
        return "datetime", read_dates(texts, rules, date_spellings.USUAL + date_spellings.DECLARED)
    numbers = read_numbers(texts, counts, rules)
    are_few = 2 * counts @ numbers.valid < counts.sum()
    if rules.wanted is None and (are_few or rules.date_format is not None):
        dates = read_dates(texts, rules, date_spellings.USUAL)
        if dates.valid.any() and (are_few or counts @ dates.valid >= counts @ numbers.valid):
            return "datetime", dates
    return "number", numbers


def _are_spelled_twice(texts: list[str], values: Array, rules: Rules, when: str = "") -> bool:
    """Whether one fraction is written in two ways, as the versions 3.1 and 3.10 are. Strings then stay apart."""
    first: dict[float, str] = {}
    for text, value in zip(texts, values.tolist(), strict=True):
        if value % 1 > 0 and (other := first.setdefault(value, text)) != text:
            if not rules.clues.is_sheet:
                return True
            raise RefusalError(
                "invalid_data",
                f"{quote(rules.name)} holds {quote(other)} and {quote(text)}, which are one number but two labels. "
                f"Declare it in `types`{when}: as text to keep them apart, or as number to merge them.",
            )
    return False


def _slice_by_slice(cells: pa.ChunkedArray, rules: Rules) -> Column | None:
    """Numbers or dates too varied to be held as texts all at once. None if they are not all of one type."""

    def read(start: int, own: Rules) -> Column:
        return from_codes(*coded(cells.slice(start, _SLICE_ROWS)), own)

    starts, kind, found = range(0, len(cells), _SLICE_ROWS), None, PLAIN
    for start in starts:  # the first slice that shows how the column is written settles that for all
        part = read(start, rules)
        if part.type == "text" and part.doubt is None:
            return None
        if part.type != "text" and not part.missing.all():
            kind, found = part.type, part.convention
            if found.decimal in (".", ",") or found.date_order or found.unit:
                break
    if kind is None:
        return None
    values, local, settled = (
        np.empty(len(cells)),
        None,
        replace(rules, wanted=kind, remembered=rules.remembered or found),
    )
    for start in starts:
        part = read(start, settled)
        if part.doubt is not None:
            raise TooManyTextsError("invalid_data", f"{quote(part.doubt.value)}, which {part.doubt.reason}")
        values[start : start + len(part)] = part.values
        if part.local is not None and local is None:
            local, found = values.copy(), replace(found, zone=part.convention.zone)
        if local is not None:
            local[start : start + len(part)] = part.clock
    return Column(kind, values, convention=found, local=local)


def as_cells(values: Sequence[object]) -> pa.ChunkedArray:
    """Values of mixed kinds as the text that a CSV file would hold."""
    return pa.chunked_array([[None if value is None else str(value) for value in values]], pa.string())


def is_filled(cells: pa.ChunkedArray) -> Bools:
    filled: Bools = pc.and_not(pc.not_equal(cells, ""), pc.utf8_is_space(cells)).fill_null(False).to_numpy()
    return filled
