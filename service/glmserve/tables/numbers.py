"""Text to numbers, as people write them: 1,234.5 and 1.234,5, $12, 7%, (300), 4.50-."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools
from glmserve.core.columns import MISSING_INTEGER, Column
from glmserve.core.convention import Convention, Mark
from glmserve.tables.rules import Rules, as_array
from glmserve.tables.spooling import gathered, in_slices

_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹]"
# Digits that a number would not keep: a leading zero, or more of them than 64 bits hold.
CODE = r"^0[0-9]+$|^[0-9]{19,}$"
CURRENCY_NAME = (
    r"AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|INR|JPY|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|TRY|USD|ZAR"
    r"|[A-Z]{1,2}\$|kr\.?|Rs\.?|Fr\.|zł|Kč|[₩₽₺₪฿₫₱]"
)
# An amount such as 19.90 EUR, CHF 5 or 12 kg. It is a number only in a column that is declared to hold numbers.
WITH_UNIT = (
    rf"^(?:(?P<before>{CURRENCY_NAME}) ?)?(?P<figure>[-+−]?{_CURRENCY}?[0-9](?:[0-9.,{_SPACES}]*[0-9])?)"
    r" ?(?P<after>[\pL°][\pL°/²³$.]{0,11}[23]?)?$"
)
_MULTIPLIERS = ("k", "K", "m", "M", "mn", "B", "bn", "Mio", "Mio.", "Tsd", "Tsd.")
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


class Parsed(NamedTuple):
    """`values` means nothing where `valid` is false. `ambiguous` marks the texts that could be read two ways."""

    values: Array
    valid: Bools
    ambiguous: Bools
    convention: Convention
    local: Array | None = None


def decimal_marks_in(cells: list[str]) -> Literal["", ".", ",", ".,"]:
    """The decimal marks that some cells give away."""
    text = "\n".join(cells)
    dot, comma = (_TELLING[mark].search(text) is not None for mark in ".,")
    return (".," if comma else ".") if dot else "," if comma else ""


def matches(texts: pa.Array, pattern: str) -> Bools:
    found: Bools = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return found


def plain_numbers(cells: pa.ChunkedArray, rules: Rules) -> Column | None:
    """The quick way, for a column in which every cell is a bare number or missing. None for any other."""
    if (values := gathered(cells, lambda part: _plain(part, rules))) is None:
        return None
    is_open = rules.is_kept and not (rules.decimal or rules.clues.marks)
    is_assumed = is_open and bool(pc.any(pc.match_substring_regex(cells.slice(0, 256), _EITHER_WAY)).as_py())
    if is_assumed or not np.array_equal(values[:256], np.floor(values[:256]), equal_nan=True):
        return Column("number", values, convention=Convention(decimal=rules.plain_mark, mark_was_assumed=is_assumed))
    whole = _unless_codes(cells, values, rules)
    mark = rules.decimal or rules.clues.mark or (rules.plain_mark if (values > np.floor(values)).any() else None)
    return None if whole is None else Column("number", whole, convention=Convention(decimal=mark or "unseen"))


def _unless_codes(cells: pa.ChunkedArray, values: Array, rules: Rules) -> Array | None:
    """Numbers that start as whole ones: exact if they are long, and None if some cell is a code."""
    if any(
        _has_codes(part.filter(pc.or_(pc.starts_with(part, "0"), pc.less(part, "!"))), longer_than=1)
        for _, part in in_slices(cells)
    ):
        return None
    if not 2**53 <= max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) < np.inf:
        return values
    if (exact := gathered(cells, lambda part: _long_integers(part, rules))) is not None:
        return exact
    return None if any(_has_codes(part, longer_than=18) for _, part in in_slices(cells)) else values


def _has_codes(cells: pa.ChunkedArray, longer_than: int) -> bool:
    cells = pc.ascii_trim_whitespace(cells.filter(pc.greater(pc.binary_length(cells), longer_than)))
    return bool(pc.any(pc.match_substring_regex(cells, CODE)).as_py())


def _plain(cells: pa.ChunkedArray, rules: Rules) -> Array | None:
    if rules.plain_mark != ".":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        if rules.plain_mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
    # Arrow reads on after a bad cell, so try a few before all.
    if _cast(_tidied(cells.slice(0, 64), rules)) is None:
        return None
    values = _cast(cells) if _cast(cells.slice(0, 4096)) is not None else None
    return _cast(_tidied(cells, rules)) if values is None else values


def _tidied(cells: pa.ChunkedArray, rules: Rules) -> pa.ChunkedArray:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, as_array(rules.gaps)), pa.scalar(None, cells.type), cells)


def _cast(cells: pa.ChunkedArray) -> Array | None:
    try:
        values: Array = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values


def _long_integers(cells: pa.ChunkedArray, rules: Rules) -> Array | None:
    try:
        exact: Array = _tidied(cells, rules).cast(pa.int64()).fill_null(MISSING_INTEGER).to_numpy()
    except pa.ArrowInvalid:
        return None
    return exact


def read_numbers(texts: pa.Array, counts: Array, rules: Rules) -> Parsed:
    """Read a column's distinct texts. `counts` are their numbers of rows, and 0 for a gap."""
    texts, unit = _without_unit(texts, counts > 0, rules)
    marks: tuple[Mark, ...] = (rules.decimal,) if rules.decimal else (".", ",")
    is_alike, currency = _in_one_currency(texts, counts, rules)
    valid = {mark: matches(texts, PATTERNS[mark]) & is_alike & (counts > 0) for mark in marks}
    either = matches(texts, _EITHER_WAY) & valid["."] & valid[","] if len(marks) == 2 else np.zeros(len(texts), bool)
    known = rules.known.decimal
    if rules.decimal is None and (known == "." or known == ","):
        mark, ambiguous = known, either & _is_contradicted(known, valid, texts, rules)
        # A number that only the other mark explains is read by that. It puts every cell in doubt that both explain.
        other: Mark = "," if mark == "." else "."
        values = np.where(
            valid[mark], _values(texts, valid[mark], mark), _values(texts, valid[other] & ~valid[mark], other)
        )
        return Parsed(
            values, valid[mark] | valid[other], ambiguous, Convention(decimal=mark, unit=unit, currency=currency)
        )
    best = [mark for mark in marks if counts @ valid[mark] == max(counts @ found for found in valid.values())]
    mark, ambiguous = best[0], np.zeros(len(texts), bool)
    if len(best) == 2 and rules.clues.mark:
        mark = rules.clues.mark
    elif len(best) == 2 and (rules.clues.semicolons or (either & matches(texts, ",")).any()):
        ambiguous = either
    if known == "unseen" and mark == "," and rules.decimal is None:  # alone, 1.500 would have been read as 1.5
        ambiguous = ambiguous | (either & matches(texts, r"\."))
    found = valid[mark] if rules.wanted == "number" else valid[mark] & ~matches(texts, CODE)
    is_shown = rules.decimal or rules.clues.mark == mark or matches(texts.filter(found), "[.,]").any()
    convention = Convention(decimal=mark if is_shown else "unseen", unit=unit, currency=currency)
    return Parsed(_values(texts, found, mark), found, ambiguous, convention)


def _is_contradicted(mark: Mark, valid: dict[Mark, Bools], texts: pa.Array, rules: Rules) -> Bools | bool:
    """Whether new rows show another decimal mark than the training rows did."""
    other: Mark = "," if mark == "." else "."
    if (valid[other] & ~valid[mark]).any():
        return True
    if (valid[mark] & ~valid[other]).any() or rules.clues.mark == mark:
        return False
    has_new_semicolons = rules.clues.semicolons and not rules.known.had_semicolons
    return rules.clues.mark == other or (matches(texts, ",") & (mark == "." and has_new_semicolons))


def _in_one_currency(texts: pa.Array, counts: Array, rules: Rules) -> tuple[Bools, str | None]:
    """Which texts have no sign of a currency other than that of the training rows, or else the commonest."""
    if not matches(texts, _CURRENCY).any():
        return np.ones(len(texts), bool), rules.known.currency
    holding = {sign: matches(texts, f"[{sign}]") for sign in _CURRENCY[1:-1]}
    usual = rules.known.currency or max(holding, key=lambda sign: counts @ holding[sign])
    others = [found for sign, found in holding.items() if sign != usual and not rules.known.is_from_format_1]
    return ~np.logical_or.reduce([np.zeros(len(texts), bool), *others]), usual


def _without_unit(texts: pa.Array, given: Bools, rules: Rules) -> tuple[pa.Array, str | None]:
    """A column declared as numbers may have one unit. New rows may have only that of the training rows."""
    if rules.wanted != "number" or (rules.remembered is not None and rules.remembered.unit is None):
        return texts, None
    fields = pc.extract_regex(texts, WITH_UNIT)
    units = pc.binary_join_element_wise(*(pc.struct_field(fields, name) for name in ("before", "after")), "")
    found = {*pc.unique(units.filter(given & ~matches(texts, PATTERNS["."]))).to_pylist()} - {None, ""}
    if (unit := rules.known.unit or (found.pop() if len(found) == 1 else None)) is None:
        return texts, None
    if unit in _MULTIPLIERS and pc.any(pc.equal(units.filter(given), "")).as_py():  # 300 is not 300k
        return texts, None
    return pc.if_else(pc.equal(units, unit).fill_null(False), pc.struct_field(fields, "figure"), texts), unit


def _values(texts: pa.Array, valid: Bools, mark: Mark) -> Array:
    chosen = texts.filter(valid)
    bare = pc.replace_substring_regex(chosen, rf"[{_SPACES}{',' if mark == '.' else '.'}%)]|{_CURRENCY}|^\+", "")
    bare = pc.replace_substring(pc.replace_substring_regex(bare, r"[-+(−–][-−]|[(−–]", "-"), ",", ".")
    bare = pc.replace_substring_regex(bare, r"^(.*)-$", r"-\1")
    values = np.full(len(texts), np.nan)
    values[valid] = bare.cast(pa.float64()).to_numpy() / np.where(matches(chosen, "%"), 100, 1)
    return values
