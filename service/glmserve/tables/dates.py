"""Text to days since 1970, in the usual spellings of a date."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools, Floats
from glmserve.core.columns import SECONDS_PER_DAY
from glmserve.tables.conventions import Conventions
from glmserve.tables.numbers import Numbers, matches

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}

_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_START = r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY, _NAME, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4}|\d\d)"
_EITHER_ORDER = rf"{_START}(?:(?P<day>\d{{1,2}})[-/.] ?(?P<month>\d{{1,2}})[-/.] ?{_YEAR}){_TIME}"
_SPELLINGS = (
    rf"{_START}(?P<year>\d{{4}})[-/.](?P<month>\d{{1,2}})[-/.](?P<day>\d{{1,2}}){_TIME}",
    rf"{_START}{_DAY}\.?[-/ ]{_NAME},?[-/ ]{_YEAR}{_TIME}",
    rf"{_START}{_NAME}[- ]{_DAY},?[- ]{_YEAR}{_TIME}",
    _EITHER_ORDER,
)
# Spellings that could as well be codes or labels, and count only in a column declared as dates.
_DECLARED = (
    rf"^(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TIME}",
    rf"^(?P<year>\d{{4}})[-/](?P<month>\d{{1,2}})(?P<day>){_TIME}",
    rf"(?i)^{_NAME}[- ](?P<year>\d{{4}})(?P<day>){_TIME}",
)


def days_of(moments: pa.ChunkedArray) -> Floats:
    """Arrow dates or timestamps. A timestamp with a zone counts in UTC."""
    ticks = moments.to_numpy(zero_copy_only=False)
    days: Floats = (ticks - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return days


def iso_dates(cells: pa.ChunkedArray) -> Floats | None:
    """The quick way, for a column that is all ISO 8601. None for any other."""
    for zone in (None, "UTC"):
        try:
            cells.slice(0, 64).cast(pa.timestamp("us", zone))
            return days_of(cells.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    return None


def read_dates(texts: pa.Array, conventions: Conventions, *, declared: bool) -> Numbers:
    """Read a column's distinct texts."""
    days, ambiguous = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    for spelling in _SPELLINGS + _DECLARED * declared:
        found = matches(texts, spelling)
        if not found.any():
            continue
        chosen = texts.filter(found)
        fields = pc.extract_regex(chosen, spelling)
        day, month = _numbers(fields, "day", 1), _months(fields)
        days[found] = _days(fields, day, month)
        if spelling == _EITHER_ORDER:
            swapped, as_written = _days(fields, month, day), days[found]
            lead = int(np.isfinite(as_written).sum()) - int(np.isfinite(swapped).sum())
            # No country writes month.day.year, but 1.2.10 may be no date at all.
            dotted = matches(chosen, r"^(?:\d\d\.\d\d\.|\d+\. ?\d+\. ?\d{4})").all()
            if conventions.date_order == "month_first" or (conventions.date_order is None and lead < 0):
                days[found] = swapped
            elif conventions.date_order is None and lead == 0 and not dotted:
                ambiguous[found] = np.isfinite(as_written) & (swapped != as_written)
                days[found] = np.fmin(as_written, swapped)
    return Numbers(days, np.isfinite(days), ambiguous)


def _numbers(fields: pa.StructArray, name: str, absent: int = 0) -> Floats:
    texts = fields.field(name)
    values: Floats = pc.if_else(pc.equal(texts, ""), str(absent), texts).cast(pa.float64()).to_numpy()
    return values


def _months(fields: pa.StructArray) -> Floats:
    names = pc.ascii_lower(fields.field("month")).dictionary_encode()
    numbers = [int(name) if name.isdigit() else _MONTHS.get(name, 0) for name in names.dictionary.to_pylist()]
    return np.asarray(np.array(numbers, np.float64)[names.indices.to_numpy()])


def _days(fields: pa.StructArray, day: Floats, month: Floats) -> Floats:
    """NaN where there is no such date or time."""

    def holds(name: str, pattern: str) -> Bools:
        return matches(fields.field(name), pattern)

    year = _numbers(fields, "year")
    year = np.where(holds("year", r"^\d\d$"), year + np.where(year < 69, 2000, 1900), year)
    months: Array = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    first, following = (m.astype("M8[D]").astype(np.int64) for m in (months, months + 1))
    hour, minute, second = (_numbers(fields, name) for name in ("hour", "minute", "second"))
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (hour <= 24) & (minute < 60)
    hour = np.where(holds("half", "."), hour % 12 + 12 * holds("half", "(?i)pm"), hour)
    zone = (60 * _numbers(fields, "zone_hour") + _numbers(fields, "zone_minute")) * np.where(holds("sign", "-"), -1, 1)
    seconds = (first + day - 1) * SECONDS_PER_DAY + (hour * 60 + minute - zone) * 60 + second
    return np.where(real, seconds / SECONDS_PER_DAY, np.nan)
