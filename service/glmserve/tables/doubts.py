"""When text could be either labels or something else, and the field that settles which."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools, Ints
from glmserve.core.columns import Column, ColumnType, Doubt
from glmserve.core.errors import listing
from glmserve.tables import date_spellings
from glmserve.tables.dates import read_dates
from glmserve.tables.numbers import CODE, CURRENCY_NAME, WITH_UNIT, Parsed, matches
from glmserve.tables.rules import Rules

_NOUNS = {"number": "number", "datetime": "date", "boolean": "truth value"}
_AS_FACTOR = "If the column is a factor, write factor() round it, or declare it as text in `types`."
_AMBIGUITIES = {
    "number": "could hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','.",
    "datetime": "can be read in more than one order. Set `date_order` to 'day_first', 'month_first' or 'year_first'.",
}
_OTHER_NUMBER = r"^-?[0-9]+[.,][0-9]+$|^[0-9][0-9.,]*-$"
_OTHER_DATE = r"^[0-9]+/[0-9]+/[0-9]+$|^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_PLACEHOLDER = r"^(?:[-–—.?*:…]+|\.[a-zA-Z_]|[$€£] *-|#[A-Z/0]+[!?]?|[<>] ?[0-9.,]+|(?i:missing|unknown|n\.?d\.?))$"
_RANGE = r"^[^0-9]*[0-9][0-9.,]*[^0-9]{0,2} ?(?:[-–]|to) ?[^0-9]{0,2}[0-9][0-9.,]*[^0-9]*$"
_OPEN_BAND = r"^[<>≤≥]|\+|(?i:under|over|more|less|above|below)"
# A year beside a day or a month, a week, or a month's name with a short year or a day.
_LIKE_A_DATE = (
    r"(?i)(?:^|\D)(?:19|20)\d\d\D{1,3}\d\d?\D{1,3}\d\d?(?:\D|$)|(?:^|\D)\d\d?\D{1,12}(?:19|20)\d\d(?:\D|$)"
    r"|^(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ']*\d\d$|^\d{4}-?w\d\d$"
    r"|^\d\d?[- ](?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*$"
)
# A time of day or a length of time, feet and inches, or a figure with a footnote, an error or a multiplier.
_ANNOTATED = (
    r"(?i)^(?:\d+ days?,? )?\d+:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[ap]m)?$|^\d+' ?\d+\"?$"
    r"|^[-+−~≈]?\d+(?:[.,]\d+)? ?(?:[*†‡]+$|±|\+/-|[(\[][-\d.,])|^[$€£]\d+(?:[.,]\d+)? ?[kmb]n?$"
)
_LONGEST_DATE = 40
# A longer text is no amount, and would be slow to take apart.
_LONGEST_AMOUNT = 100
# A line through two values is the same fit as a factor of them, so fewer than this leave nothing to decide.
_FEWEST_VALUES = 3
# As in 0, 1, 2, 3+. Among more numbers than this, 90+ is a number that was capped.
_MOST_COUNTED = 6


class Cells(NamedTuple):
    """A column's distinct texts, the number of rows that hold each (0 for a gap), and each row's text."""

    texts: pa.Array
    counts: Array
    codes: Ints

    def first(self, chosen: Bools) -> str:
        """Of some texts, the one in the earliest row."""
        return str(self.texts[int(self.codes[np.append(chosen, False)[self.codes].argmax()])])

    def are_mostly(self, chosen: Bools) -> bool:
        """By rows, or by distinct texts, since one mark for a gap may fill most rows."""
        n_chosen = np.count_nonzero(chosen)
        by_texts = n_chosen >= _FEWEST_VALUES and 2 * n_chosen > np.count_nonzero(self.counts)
        return bool(by_texts or 2 * self.counts @ chosen > self.counts.sum())


def ambiguity(cells: Cells, kind: ColumnType, reading: Parsed) -> Doubt:
    return Doubt(cells.first(reading.ambiguous), _AMBIGUITIES[kind])


def mixed_marks(cells: Cells, reading: Parsed, rules: Rules) -> Doubt | None:
    """A survey's "1,2" is a list of choices in a file whose numbers have points."""
    is_open = rules.wanted is None and rules.decimal is None and "." in rules.clues.marks
    if not (is_open and reading.convention.decimal == "," and not rules.clues.semicolons):
        return None
    reason = "has a comma, though the file's other numbers have points. If it is a number, declare that in `types`."
    return Doubt(cells.first(matches(cells.texts, ",")), f"{reason} {_AS_FACTOR}")


def like_codes(column: Column, rules: Rules) -> Doubt | None:
    """Numbers that were sent as strings and that repeat may be codes. Used as numbers, as in log(x), they are."""
    if rules.wanted is not None or rules.clues.is_sheet or not len(column):
        return None
    if column.convention.decimal != "," and (column.numbers[:256] % 1 > 0).any():
        return None
    distinct = np.unique(column.numbers[~column.missing])
    is_whole = column.convention.decimal == "," or not (distinct % 1).any()
    if not is_whole or {*distinct[:3]} <= {0, 1} or 2 * len(distinct) > np.count_nonzero(~column.missing):
        return None
    reason = "was sent as a string and repeats like a code. Declare the column in `types`: as text, or as number."
    return Doubt(column.label(distinct[0].item()), reason)


def about_strays(cells: Cells, kind: ColumnType, stray: Bools, rules: Rules) -> Doubt | None:
    """Whether a column in which some texts are no numbers, or no dates, was meant to hold those all the same."""
    if rules.wanted is not None:
        return _stray(cells, kind, stray, rules)
    read, others = (cells.counts > 0) & ~stray, cells.texts.filter(stray)
    if kind == "number" and matches(others, CODE).any():
        return None  # one code makes the whole column one of codes
    dates = stray & _like_dates(cells.texts, rules)
    if (
        dates.any()
        and cells.are_mostly(dates | (read & (kind == "datetime")))
        and not (read.any() and kind == "datetime")
    ):
        reason = "looks like a date. Declare the column as datetime in `types`, or give its `date_format`."
        return Doubt(cells.first(dates), f"{reason} {_AS_FACTOR}")
    if kind == "number" and _are_bands(others, int(read.sum())):
        return None
    figures = stray & matches(cells.texts, _ANNOTATED)
    if figures.any() and cells.are_mostly(figures | read) and (figures | read).sum() >= _FEWEST_VALUES:
        return Doubt(cells.first(figures), f"is more than a plain number. Save it as one. {_AS_FACTOR}")
    amounts = stray & _amounts(cells.texts)
    if amounts.any() and cells.are_mostly(amounts | read):
        reason = "is a number with a unit. If all have the same unit, declare the column as number in `types`."
        return Doubt(cells.first(amounts), f"{reason} {_AS_FACTOR}")
    # Placeholders, and numbers or dates in a second style, are never levels, however many there are.
    never_levels = f"{_PLACEHOLDER}|{_OTHER_NUMBER}|{_OTHER_DATE}" if read.any() else _OTHER_NUMBER
    return _stray(cells, kind, stray, rules) if cells.are_mostly(read) or matches(others, never_levels).all() else None


def _are_bands(others: pa.Array, n_numbers: int) -> bool:
    """Whether a few numbers are themselves bands, beside such as 2-5 and 6+."""
    ranges = matches(others, _RANGE)
    if ranges.any():
        return bool(2 * (ranges | matches(others, _OPEN_BAND)).sum() >= n_numbers)
    return n_numbers <= _MOST_COUNTED and bool(matches(others, r"^[0-9]+ ?(?:\+|or more)$").all())


def _like_dates(texts: pa.Array, rules: Rules) -> Bools:
    periods = read_dates(texts, Rules(rules.name), date_spellings.PERIODS).valid
    is_short = pc.less(pc.utf8_length(texts), _LONGEST_DATE).to_numpy(zero_copy_only=False)
    is_band = matches(texts, _RANGE) & ~matches(texts, r"(?i)\d-w\d")
    # Seasons such as 2011-12 are bands, which one that is no month gives away.
    has_seasons = (matches(texts, r"^\d{4}[-/]\d\d$") & ~periods).any()
    return np.asarray((periods & ~has_seasons) | (is_short & matches(texts, _LIKE_A_DATE) & ~is_band))


def _amounts(texts: pa.Array) -> Bools:
    """Numbers with a currency, or with a unit that several of them share."""
    is_short: Bools = pc.less(pc.utf8_length(texts), _LONGEST_AMOUNT).to_numpy(zero_copy_only=False)
    found = is_short & matches(texts, WITH_UNIT) & matches(texts, r"[\pL°\p{Sc}]")
    fields = pc.extract_regex(texts.filter(found), WITH_UNIT)
    units = pc.binary_join_element_wise(fields.field("before"), fields.field("after"), "").to_pylist()
    counts = Counter(units)
    is_unit = {unit: n >= _FEWEST_VALUES or re.fullmatch(CURRENCY_NAME, unit) is not None for unit, n in counts.items()}
    # 1st is a rank, and 2B a class or a seat.
    return found & ~matches(texts, r"[0-9](?:(?i:st|nd|rd|th)\b|[a-fA-JN-Z]$)") & any(is_unit.values())


def _stray(cells: Cells, kind: ColumnType, stray: Bools, rules: Rules) -> Doubt:
    value, noun = cells.first(stray), _NOUNS[kind]
    expected = f"the column's type is {kind}" if rules.wanted else f"the rest of the column holds {noun}s"
    others = [text for text in cells.texts.filter(stray)[:6].to_pylist() if text != value]
    reason = f"is not a {noun}{f' (nor are {listing(others[:5])})' if others else ''}, though {expected}."
    top = cells.codes[:3]
    if kind == "number" and re.fullmatch(r"-?[0-9.,]{0,40}[.,][0-9]+", value):
        reason += " Write every number with one decimal mark, and name that in `decimal`."
    elif kind == "number" and re.search("[$€£¥₹]", value) and re.search("[0-9]", value):
        reason += " Amounts must all be in one currency, that of the training rows, and have no multiplier."
    elif kind == "datetime" and any(map(str.isdigit, value)):
        reason += " Say how dates are written with `date_order` or `date_format`, or correct it."
    else:
        if rules.clues.is_sheet and (stray & (cells.counts == 1))[top[top >= 0][:1]].any():
            reason += " If the rows under the header hold units or labels, give their number in `skip_rows`."
        reason += " If it marks a gap, list it in `missing_values`. Or correct it, or leave the row out with `where`."
    return Doubt(value, reason if rules.wanted else f"{reason} {_AS_FACTOR}")
