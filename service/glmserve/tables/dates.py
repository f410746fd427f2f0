"""Text to days since 1970."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Array, Bools, Floats, Ints
from glmserve.core.columns import SECONDS_PER_DAY, Column
from glmserve.core.convention import PLAIN, Convention, DateOrder
from glmserve.tables import date_spellings
from glmserve.tables.numbers import Parsed, matches
from glmserve.tables.rules import Rules
from glmserve.tables.spooling import gathered
from glmserve.tables.zones import days_of, instants, named_zone, with_offsets

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
# The groups that hold the day, the month and the year.
_ORDERS: dict[DateOrder, tuple[str, str, str]] = {
    "day_first": ("day", "month", "year"),
    "month_first": ("month", "day", "year"),
    "year_first": ("year", "month", "day"),
}


def iso_dates(cells: pa.ChunkedArray) -> Column | None:
    """The quick way, for a column that is all ISO 8601. None for any other."""
    if (days := gathered(cells, lambda part: _cast(part, None))) is not None:
        return Column("datetime", days)
    if (days := gathered(cells, lambda part: _cast(part, "UTC"))) is None:
        return None
    if pc.all(pc.ends_with(cells, "Z")).as_py():
        return with_offsets(days, None, PLAIN)
    if (offsets := gathered(cells, _offsets)) is None:
        return None
    return with_offsets(days, (np.rint(days * SECONDS_PER_DAY * 1e3) + 1e3 * offsets) / (SECONDS_PER_DAY * 1e3), PLAIN)


def _cast(cells: pa.ChunkedArray, zone: str | None) -> Floats | None:
    try:
        cells.slice(0, 64).cast(pa.timestamp("us", zone))
        return days_of(cells.cast(pa.timestamp("us", zone)))
    except pa.ArrowInvalid:
        return None


def _offsets(cells: pa.ChunkedArray) -> Floats | None:
    """In seconds, if each cell ends with one written like +01:00."""
    endings = pc.binary_slice(cells.cast(pa.large_binary()), -6).dictionary_encode().combine_chunks()
    texts = [ending.decode() for ending in endings.dictionary.to_pylist()]
    if not all(text[0] in "+-" and text[3] == ":" for text in texts):
        return None
    seconds = [60 * int(text[0] + "1") * (60 * int(text[1:3]) + int(text[4:])) for text in texts]
    return np.asarray(np.array([*seconds, np.nan])[endings.indices.fill_null(-1).to_numpy()])


class _Times(NamedTuple):
    """`offsets` are NaN for a time with no zone, and `clock` where there is no such date or time."""

    clock: Floats  # seconds since 1970
    offsets: Floats


def read_dates(texts: pa.Array, rules: Rules, spellings: tuple[str, ...]) -> Parsed:
    """Read a column's distinct texts. A `date_format` takes the place of every spelling but ISO 8601."""
    clock, offsets = np.full((2, len(texts)), np.nan)
    ambiguous, order = np.zeros(len(texts), bool), rules.date_order or rules.known.date_order
    if rules.date_format is not None:
        spellings = (date_spellings.from_pattern(rules.date_format), date_spellings.YEAR_FIRST)
    for spelling in spellings:
        if not (found := matches(texts, spelling) & np.isnan(clock)).any():
            continue
        chosen = texts.filter(found)
        fields = pc.extract_regex(chosen, spelling)
        if spelling == date_spellings.ANY_ORDER and order is None:
            order, times, ambiguous[found] = _in_any_order(chosen, fields)
        elif spelling == date_spellings.ANY_ORDER and order is not None:
            times = _times(fields, order)
        else:
            is_short = spelling == date_spellings.DAY_THEN_NAME and order == "year_first"
            times = _times(fields, "year_first" if is_short else "day_first")
        clock[found], offsets[found] = times
    has_zones = bool(np.isfinite(offsets).any())
    convention = Convention(date_order=order, date_format=rules.date_format, zone="UTC" if has_zones else None)
    days = (clock - np.nan_to_num(offsets)) / SECONDS_PER_DAY
    if has_zones and (zone := named_zone(rules.known)):  # a time that has none is read as it would be alone
        days = np.where(np.isnan(offsets), instants(days, zone), days)
    return Parsed(days, np.isfinite(days), ambiguous, convention, clock / SECONDS_PER_DAY if has_zones else None)


def as_column(dates: Parsed, codes: Ints) -> Column:
    days = np.append(dates.values, np.nan)[codes]
    if dates.local is None:
        return Column("datetime", days, convention=dates.convention)
    return with_offsets(days, np.append(dates.local, np.nan)[codes], dates.convention)


def _in_any_order(texts: pa.Array, fields: pa.StructArray) -> tuple[DateOrder | None, _Times, Bools]:
    """The order that explains the most texts, if just one does, with its reading. Else the texts in doubt."""
    readings = {order: _times(fields, order) for order in _ORDERS}
    counts = {order: int(np.isfinite(times.clock).sum()) for order, times in readings.items()}
    best = [order for order in _ORDERS if counts[order] == max(counts.values())]
    # No country writes month.day.year, but 1.2.10 may be no date at all.
    if "day_first" in best and matches(texts, r"^(?:\d\d\.\d\d\.|\d+\. ?\d+\. ?\d{4})").all():
        best = [order for order in best if order != "month_first"]
    if len(best) > 1 and _starts_with_days(texts, fields):
        best = [order for order in best if order != "year_first"]
    first, *others = (readings[order] for order in best)
    ambiguous = np.zeros(len(texts), bool)
    for other in others:
        ambiguous |= np.isfinite(np.fmin(first.clock, other.clock)) & (first.clock != other.clock)
        first = first._replace(clock=np.fmin(first.clock, other.clock))
    return None if others else best[0], first, ambiguous


def _starts_with_days(texts: pa.Array, fields: pa.StructArray) -> bool:
    """31/12/24 is not 2031 if the first numbers run through the month, and further than the last do."""
    first, last = (np.ptp(_numbers(fields, name)) for name in ("day", "year"))
    return bool(first >= 20 and first > last and not matches(texts, r"\d-\d+-").any())


def _field(fields: pa.StructArray, name: str) -> pa.Array:
    return fields.field(name) if fields.type.get_field_index(name) >= 0 else pa.repeat("", len(fields))


def _numbers(fields: pa.StructArray, name: str, absent: float = 0) -> Floats:
    if fields.type.get_field_index(name) < 0:
        return np.full(len(fields), float(absent))
    texts = fields.field(name)
    values: Floats = pc.if_else(pc.equal(texts, ""), str(absent), texts).cast(pa.float64()).to_numpy()
    return values


def _months(fields: pa.StructArray, name: str) -> Floats:
    if fields.type.get_field_index(name) < 0:
        return 3 * _numbers(fields, "quarter", 1) - 2
    names = pc.ascii_lower(fields.field(name)).dictionary_encode()
    numbers = [int(name) if name.isdigit() else _MONTHS.get(name, 0) for name in names.dictionary.to_pylist()]
    return np.asarray(np.array(numbers, np.float64)[names.indices.to_numpy()])


def _times(fields: pa.StructArray, order: DateOrder) -> _Times:
    def lengths(name: str) -> Ints:
        return np.asarray(pc.binary_length(_field(fields, name)).to_numpy())

    def holds(name: str, text: str) -> Bools:
        return np.asarray(pc.equal(pc.ascii_lower(_field(fields, name)), text).to_numpy(zero_copy_only=False))

    day_name, month_name, year_name = _ORDERS[order]
    day, month, year = _numbers(fields, day_name, 1), _months(fields, month_name), _numbers(fields, year_name)
    year = np.where(lengths(year_name) == 2, year + np.where(year < 69, 2000, 1900), year)
    months: Array = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    in_year = lengths("yday").any()
    first, following = (m.astype("M8[D]").astype(np.int64) for m in (months, months + (12 if in_year else 1)))
    day = _numbers(fields, "yday") if in_year else day
    hour, minute, second = (_numbers(fields, name) for name in ("hour", "minute", "second"))
    second = second + _numbers(fields, "fraction") / 10.0 ** lengths("fraction")
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (hour <= 24) & (minute < 60)
    hour = np.where(lengths("half") > 0, hour % 12 + 12 * holds("half", "pm"), hour)
    zone = (60 * _numbers(fields, "zone_hour") + _numbers(fields, "zone_minute")) * np.where(
        holds("sign", "-"), -60, 60
    )
    seconds = (first + day - 1) * SECONDS_PER_DAY + (hour * 60 + minute) * 60 + second
    return _Times(
        np.where(real & (lengths(year_name) > 1), seconds, np.nan), np.where(lengths("zone") > 0, zone, np.nan)
    )
