"""A column of text cells to the type that the whole column supports."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools, Ints
from glmserve.core.bases.factors import level_key
from glmserve.core.columns import Column, ColumnType, Doubt
from glmserve.core.errors import quote
from glmserve.tables.conventions import Conventions
from glmserve.tables.dates import iso_dates, read_dates
from glmserve.tables.numbers import CODE, MISSING_MARKERS, Numbers, matches, plain_numbers, read_numbers
from glmserve.tables.spooling import coded, gathered

_MARKERS = frozenset(MISSING_MARKERS.to_pylist())
_MAY_BE_TYPED = re.compile(r"[^A-Za-z]*[0-9]|[A-Za-z]{3,9}[.,]?[- ].*[0-9]|[-+]?inf", re.IGNORECASE)
_FIGURE = re.compile(r"[-+−($€£ ]*[.,]?[0-9][-0-9.,/:' \u00a0\u202f]*(?:[eET][-+0-9:.Z]+)?[%)$€£ ]*")
_INVISIBLE = re.compile("[\0\u200b\u200e\u200f\u2060\ufeff]")
_OTHER_NUMBER = r"^-?[0-9]+[.,][0-9]+$|^[0-9][0-9.,]*-$"
_OTHER_DATE = r"^[0-9]+/[0-9]+/[0-9]+$|^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_PLACEHOLDER = r"^(?:[-–—.?*]+|[$€£] *-|#[A-Z/0]+[!?]?|[<>] ?[0-9.,]+|(?i:missing|unknown|n\.?d\.?))$"
_TRUTH = {"true": 1.0, "false": 0.0}
_DECLARED_TRUTH = _TRUTH | {"t": 1.0, "yes": 1.0, "y": 1.0, "1": 1.0, "1.0": 1.0}
_DECLARED_TRUTH |= {"f": 0.0, "no": 0.0, "n": 0.0, "0": 0.0, "0.0": 0.0}
_NOUNS = {"number": "number", "datetime": "date", "boolean": "truth value"}
_AMBIGUITIES = {
    "number": "could hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','.",
    "datetime": "could put the day or the month first. Set `date_order` to 'day_first' or 'month_first'.",
}
# A column with more levels than this is not a factor, and is spared the comparison of their spellings.
_MOST_COMPARED = 100_000


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or the mark of a gap, rather than a name."""
    cell = cell.strip()
    return bool(cell) and (cell in _MARKERS or cell in ("-", "–", ".", "?") or _FIGURE.fullmatch(cell) is not None)


def tidy(text: str) -> str:
    """Without the differences that cannot be seen."""
    if text.isascii():
        return text.strip("\0").strip()
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\u00a0", " ").strip())


def from_cells(cells: pa.ChunkedArray, wanted: ColumnType | None, conventions: Conventions) -> Column:
    first = cells.slice(0, 64).drop_null().slice(0, 8).to_pylist()
    if all(text.strip() in _MARKERS or _MAY_BE_TYPED.match(text) for text in first):
        if wanted in (None, "number") and (numbers := plain_numbers(cells, conventions)) is not None:
            return Column("number", numbers)
        if wanted in (None, "datetime") and (days := gathered(cells, iso_dates)) is not None:
            return Column("datetime", days)
    return from_codes(*coded(cells), wanted, conventions)


def from_codes(codes: Ints, distinct: Sequence[str], wanted: ColumnType | None, conventions: Conventions) -> Column:
    """Every text in `distinct` occurs, and code -1 is missing. All further work is done once for each text."""
    texts = list(map(tidy, distinct))
    if wanted == "text":
        return _as_text(codes, texts, conventions)
    given = np.array([text not in _MARKERS for text in texts], bool)
    if not given.any() and (wanted or len(set(texts) - {""}) < 2):
        return Column(wanted or "number", np.full(len(codes), np.nan))
    if wanted == "boolean" or (wanted is None and len(texts) < 30):
        words = _DECLARED_TRUTH if wanted else _TRUTH
        truths = np.array([words.get(text.lower(), np.nan) for text in texts])
        if np.array_equal(np.isfinite(truths), given) and given.any():
            return Column("boolean", np.append(truths, np.nan)[codes])
        if wanted:
            return _as_text(codes, texts, conventions, _stray("boolean", texts, given & np.isnan(truths), True))
    if wanted is None and not any(map(_MAY_BE_TYPED.match, texts)):
        return _as_text(codes, texts, conventions)

    array, counts = pa.array(texts, pa.string()), np.bincount(codes + np.intp(1), minlength=len(texts) + 1)[1:] * given
    kind, reading = _best_reading(array, counts, wanted, conventions)
    stray, doubt = given & ~reading.valid, None
    if reading.ambiguous.any() and not stray.any():
        doubt = Doubt(texts[reading.ambiguous.argmax()], _AMBIGUITIES[kind])
    elif not stray.any():
        return Column(kind, np.append(reading.values, np.nan)[codes])
    elif wanted or _looks_mistyped(array, counts, stray, kind):
        doubt = _stray(kind, texts, stray, wanted is not None)
    if kind == "number" and reading.valid.any() and not reading.ambiguous.any():
        spelling: dict[object, str] = {}
        for text in sorted(texts, key=len):
            spelling.setdefault(level_key(text), text)
        texts = [spelling[level_key(text)] for text in texts]
    return _as_text(codes, texts, conventions, doubt)


def _best_reading(
    texts: pa.Array, counts: Array, wanted: ColumnType | None, conventions: Conventions
) -> tuple[ColumnType, Numbers]:
    if wanted == "datetime":
        return wanted, read_dates(texts, conventions, declared=True)
    numbers = read_numbers(texts, counts, conventions, declared=wanted == "number")
    if wanted is None and 2 * counts @ numbers.valid < counts.sum():
        dates = read_dates(texts, conventions, declared=False)
        if dates.valid.any():
            return "datetime", dates
    return "number", numbers


def _looks_mistyped(texts: pa.Array, counts: Array, stray: Bools, kind: ColumnType) -> bool:
    others = texts.filter(stray)
    if counts @ stray == counts.sum():
        return bool(matches(others, _OTHER_NUMBER).all())
    if kind == "number" and matches(others, CODE).any():
        return False  # one code makes the whole column one of codes
    # Placeholders, and numbers or dates in a second style, are never levels, however many there are.
    never_levels = matches(others, f"{_PLACEHOLDER}|{_OTHER_NUMBER}|{_OTHER_DATE}")
    return bool(10 * counts @ stray <= counts.sum() or never_levels.all())


def _stray(kind: ColumnType, texts: list[str], stray: Bools, declared: bool) -> Doubt:
    expected = f"the column's type is {kind}" if declared else f"the rest of the column holds {_NOUNS[kind]}s"
    remedy = "Correct it, empty the cell, or leave the row out with `where`."
    if kind == "number" and re.fullmatch(r"-?[0-9.,]*[.,][0-9]+", texts[stray.argmax()]):
        remedy = "Write every number with one decimal mark, and name that in `decimal`."
    if not declared:
        remedy += " If the column is a factor, declare it `categorical`."
    return Doubt(texts[stray.argmax()], f"is not a {_NOUNS[kind]}, though {expected}. {remedy}")


def _as_text(codes: Ints, texts: list[str], conventions: Conventions, doubt: Doubt | None = None) -> Column:
    if conventions.letter_case == "lower":
        texts = [_folded(text) for text in texts]
        doubt = doubt and doubt._replace(value=_folded(doubt.value))
    levels = sorted(set(texts) - {""})
    position = {level: index for index, level in enumerate(levels)}
    renumbered = np.array([position.get(text, -1) for text in texts] + [-1], np.min_scalar_type(-len(levels) - 1))
    if doubt is None and conventions.letter_case is None and len(levels) <= _MOST_COMPARED:
        doubt = _second_spelling(levels)
    return Column("text", renumbered.take(codes), levels, doubt)


def _folded(text: str) -> str:
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).lower().split())


def _second_spelling(levels: list[str]) -> Doubt | None:
    first: dict[str, str] = {}
    for level in levels:
        if (other := first.setdefault(_folded(level), level)) != level:
            remedy = "Set `letter_case` to 'lower' to merge such levels, or to 'keep' if they differ."
            return Doubt(level, f"differs from {quote(other)} only in letter case or spacing. {remedy}", True)
    return None


def as_cells(values: Sequence[object]) -> pa.ChunkedArray:
    """Values of mixed kinds as the text that a CSV file would hold."""
    return pa.chunked_array([[None if value is None else str(value) for value in values]], pa.string())


def is_filled(cells: pa.ChunkedArray) -> Bools:
    filled: Bools = pc.greater(pc.binary_length(pc.utf8_trim_whitespace(cells)), 0).fill_null(False).to_numpy()
    return filled
