"""Text to numbers, as people write them: 1,234.5 and 1.234,5, $12, 7%, (300), 4.50-."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools
from glmserve.core.columns import MISSING_INTEGER
from glmserve.tables.conventions import Conventions, Mark
from glmserve.tables.spooling import gathered, in_slices

_MARKERS = ("NA", "N/A", "#N/A", "#NA", "N.A.", "NaN", "NULL", "None", "NaT", "<NA>", r"\N")
MISSING_MARKERS = pa.array(
    sorted({"", *(case(m) for m in _MARKERS for case in (str, str.lower, str.upper, str.title))})
)

_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹]"
# Digits that a number would not keep: a leading zero, or more of them than 64 bits hold.
CODE = r"^0[0-9]+$|^[0-9]{19,}$"
_EITHER_WAY = r"^[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"


def _pattern(mark: Mark) -> str:
    group = f"[{',' if mark == '.' else '.'}{_SPACES}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    amount = f"(?:{_CURRENCY}[{_SPACES}]*[-−]?)?{digits}(?:[{_SPACES}]?(?:{_CURRENCY}|%))?"
    negative = rf"(?:{_CURRENCY} *)?\({amount}\)|{whole}[{mark}][0-9]+-"
    return rf"^(?:[-+−–]?{amount}|{negative}|[-+]?(?i:inf|infinity))$"


PATTERNS: dict[Mark, str] = {".": _pattern("."), ",": _pattern(",")}

# A fraction that no thousands separator could explain.
_TELLING = {
    mark: re.compile(
        rf"^ *-?(?:[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})"
        rf"|(?:0|[0-9]{{4,}}|[0-9]+[{other}][0-9]{{3}})[{mark}][0-9]+) *$",
        re.M,
    )
    for mark, other in (".,", ",.")
}


class Numbers(NamedTuple):
    """`values` means nothing where `valid` is false. `ambiguous` marks the texts that could be read two ways."""

    values: Array
    valid: Bools
    ambiguous: Bools


def decimal_mark_in(cells: list[str]) -> Mark | None:
    """The decimal mark that some cells give away, if they agree."""
    text = "\n".join(cells)
    dot, comma = (_TELLING[mark].search(text) is not None for mark in ".,")
    return None if dot == comma else "." if dot else ","


def matches(texts: pa.Array, pattern: str) -> Bools:
    found: Bools = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return found


def plain_numbers(cells: pa.ChunkedArray, conventions: Conventions) -> Array | None:
    """The quick way, for a column in which every cell is a bare number or missing. None for any other."""
    values = gathered(cells, lambda part: _plain(part, conventions))
    if values is None or not np.array_equal(values[:256], np.floor(values[:256]), equal_nan=True):
        return values
    if any(
        _has_codes(part.filter(pc.or_(pc.starts_with(part, "0"), pc.less(part, "!"))), longer_than=1)
        for _, part in in_slices(cells)
    ):
        return None
    if not 2**53 <= max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) < np.inf:
        return values
    if (exact := gathered(cells, _long_integers)) is not None:
        return exact
    return None if any(_has_codes(part, longer_than=18) for _, part in in_slices(cells)) else values


def _has_codes(cells: pa.ChunkedArray, longer_than: int) -> bool:
    cells = pc.ascii_trim_whitespace(cells.filter(pc.greater(pc.binary_length(cells), longer_than)))
    return bool(pc.any(pc.match_substring_regex(cells, CODE)).as_py())


def _plain(cells: pa.ChunkedArray, conventions: Conventions) -> Array | None:
    if not conventions.dot_is_decimal:
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        if (conventions.decimal or conventions.seen_decimal) == ",":
            cells = pc.replace_substring(cells, ",", ".")
    # Arrow reads on after a bad cell, so try a few before all.
    if _cast(_tidied(cells.slice(0, 64))) is None:
        return None
    values = _cast(cells) if _cast(cells.slice(0, 4096)) is not None else None
    return _cast(_tidied(cells)) if values is None else values


def _tidied(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, MISSING_MARKERS), pa.scalar(None, cells.type), cells)


def _cast(cells: pa.ChunkedArray) -> Array | None:
    try:
        values: Array = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values


def _long_integers(cells: pa.ChunkedArray) -> Array | None:
    try:
        exact: Array = _tidied(cells).cast(pa.int64()).fill_null(MISSING_INTEGER).to_numpy()
    except pa.ArrowInvalid:
        return None
    return exact


def read_numbers(texts: pa.Array, counts: Array, conventions: Conventions, *, declared: bool) -> Numbers:
    """Read a column's distinct texts with the decimal mark that explains the most rows."""
    marks: tuple[Mark, ...] = (conventions.decimal,) if conventions.decimal else (".", ",")
    valid = {mark: matches(texts, PATTERNS[mark]) for mark in marks}
    best = [mark for mark in marks if counts @ valid[mark] == max(counts @ found for found in valid.values())]
    mark, ambiguous = best[0], np.zeros(len(texts), bool)
    if len(best) == 2:
        either = matches(texts, _EITHER_WAY) & valid["."]
        has_comma = bool((either & matches(texts, ",")).any())
        if conventions.seen_decimal:
            mark = conventions.seen_decimal
        elif has_comma or not conventions.dot_is_decimal:
            ambiguous = either
    found = valid[mark] if declared else valid[mark] & ~matches(texts, CODE)
    chosen = texts.filter(found)
    bare = pc.replace_substring_regex(chosen, rf"[{_SPACES}{',' if mark == '.' else '.'}%)]|{_CURRENCY}|^\+", "")
    bare = pc.replace_substring(pc.replace_substring_regex(bare, r"[-+(−–][-−]|[(−–]", "-"), ",", ".")
    bare = pc.replace_substring_regex(bare, r"^(.*)-$", r"-\1")
    values = np.full(len(texts), np.nan)
    values[found] = bare.cast(pa.float64()).to_numpy() / np.where(matches(chosen, "%"), 100, 1)
    return Numbers(values, found, ambiguous)
