"""One typed column of data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np

from glmserve.core.arrays import Array, Bools, Floats, Ints
from glmserve.core.compiled import kernel
from glmserve.core.convention import EPOCH, PLAIN, Convention
from glmserve.core.parallel import cached

ColumnType = Literal["number", "text", "boolean", "datetime"]

SECONDS_PER_DAY = 86_400
MISSING_INTEGER = np.iinfo(np.int64).min


class Extent(NamedTuple):
    low: float
    high: float
    has_missing: bool


class Doubt(NamedTuple):
    """Why a column may not be what it seems. Text may be mistyped numbers or dates, or spell a level twice.

    Numbers may be codes. `value` is a cell that shows it, and `reason` goes on from "which".
    """

    value: str
    reason: str
    of_spelling: bool = False


@dataclass(eq=False)  # never changed, but a frozen class is slow to make for each column of a one-row request
class Column:
    """Text is held as codes into `levels` (all present; -1 is missing), the rest as floats (NaN is missing).

    Levels are in their declared order, or else sorted. Booleans are 0 and 1. Datetimes are days since 1970, in UTC
    if they have a zone, and `local` is then what the zone's clocks showed. Whole numbers too long for a float stay
    int64, so that they remain distinct as levels.
    """

    type: ColumnType
    values: Array
    levels: Sequence[str] = ()
    doubt: Doubt | None = None
    known_extent: Extent | None = None
    convention: Convention = PLAIN
    local: Floats | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached
    def numbers(self) -> Floats:
        if self.values.dtype == np.float64:
            return self.values
        return np.where(self.missing, np.nan, self.values)

    @property
    def clock(self) -> Floats:
        """A datetime as the calendar and the clock on the wall showed it."""
        return self.numbers if self.local is None else self.local

    @property
    def missing(self) -> Bools:
        if self.type == "text":
            return self.values < 0
        result: Bools = np.isnan(self.values) if self.values.dtype == np.float64 else self.values == MISSING_INTEGER
        return result

    @cached
    def extent(self) -> Extent:
        if self.known_extent is not None:
            return self.known_extent
        if not len(self):
            return Extent(np.nan, np.nan, False)
        if self.type == "text":
            return Extent(0, len(self.levels) - 1, bool(self.values.min() < 0))
        low = float(self.numbers.min())
        if low == low:
            return Extent(low, float(self.numbers.max()), False)
        return Extent(float(np.fmin.reduce(self.numbers)), float(np.fmax.reduce(self.numbers)), True)

    def take(self, rows: Ints | slice) -> "Column":
        values = self.values[rows]
        if self.type != "text":
            local = None if self.local is None else self.local[rows]
            return Column(self.type, values, (), self.doubt, None, self.convention, local)
        codes, present = _compact(values, len(self.levels))
        return replace(self, values=codes, levels=[self.levels[code] for code in present], known_extent=None)

    @cached
    def factor(self) -> tuple[Ints, Sequence[str]]:
        """Codes and labels of the distinct values: numbers in order of value, text in that of its levels."""
        if self.type == "text":
            return self.values, self.levels
        low, high, has_missing = self.extent
        if not has_missing and high - low < max(2**16, 4 * len(self)) and max(-low, high) < 2**52 and low.is_integer():
            steps, ranks = np.empty(len(self), np.uint32), np.zeros(int(high - low) + 1, np.uint32)
            if _rank_whole_numbers(np.ascontiguousarray(self.numbers), low, steps, ranks):
                return steps.view(np.int32), self._labels(np.flatnonzero(ranks) + low)
        distinct = np.unique(self.values[~self.missing])
        codes = np.where(self.missing, -1, np.searchsorted(distinct, self.values))
        return codes, self._labels(distinct)

    def _labels(self, values: Array) -> list[str]:
        if self.type == "number" and np.abs(values).max(initial=0) < 1e16 and not (values % 1).any():
            return list(map(str, values.astype(np.int64).tolist()))  # there may be a million IDs
        return list(map(self.label, values.tolist()))

    def label(self, value: float) -> str:
        """One of this column's values as text."""
        if self.type == "text":
            return self.levels[int(value)]
        if self.type == "boolean":
            return "true" if value else "false"
        if self.type == "datetime" and -719_162 <= value < 2_932_896.99999:
            moment = EPOCH + timedelta(milliseconds=round(value * SECONDS_PER_DAY * 1000))
            return moment.isoformat().removesuffix("T00:00:00")
        return number_label(value)


def number_label(value: float) -> str:
    """The shortest text for a number, so that 2 and 2.0 read alike."""
    return str(int(value)) if isinstance(value, int) or (value.is_integer() and abs(value) < 1e16) else repr(value)


def _compact(codes: Ints, n_levels: int) -> tuple[Ints, list[int]]:
    """Renumber codes over the levels that occur, and say which those are."""
    seen = np.zeros(n_levels + 1, bool)
    seen[codes] = True
    present = np.flatnonzero(seen[:-1])
    if len(present) < n_levels:
        renumbered = np.full(n_levels + 1, -1, np.int32)
        renumbered[present] = np.arange(len(present))
        codes = renumbered[codes]
    return codes, present.tolist()


@kernel("f8[:], f8, out u4[:], out u4[:]")
def _rank_whole_numbers(values: Floats, low: float, codes: Ints, ranks: Ints) -> bool:
    """Codes each value by its rank, unless one is not whole. `ranks` ends above 0 where a value occurs."""
    for i in range(len(values)):
        codes[i] = values[i] - low
        if codes[i] + low != values[i]:
            return False
        ranks[codes[i]] = 1
    n_distinct = 0
    for step in range(len(ranks)):
        n_distinct += ranks[step]
        ranks[step] *= n_distinct
    for i in range(len(values) if n_distinct < len(ranks) else 0):
        codes[i] = ranks[codes[i]] - 1
    return True
