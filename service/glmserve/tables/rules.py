"""All that bears on how one column is read: the request's fields, what its file shows, and what a model remembers."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import pyarrow as pa

from glmserve.core.columns import ColumnType
from glmserve.core.convention import PLAIN, Convention, DateOrder, Mark

# The CSV reader puts this in the place of "NA" in quotes, which unlike a bare NA is a label. Tidying removes the nulls.
QUOTED_NA = "NA\0\0"
_USUAL = ("NA", "N/A", "#N/A", "#NA", "N.A.", "NaN", "NULL", "None", "NaT", "<NA>", r"\N")
USUAL_GAPS = frozenset(
    {"", QUOTED_NA, *(case(text) for text in _USUAL for case in (str, str.lower, str.upper, str.title))}
)


@dataclass(frozen=True)
class Clues:
    """What a file shows about all its columns."""

    # The decimal marks in its first rows that no thousands separator could explain.
    marks: Literal["", ".", ",", ".,"] = ""
    semicolons: bool = False
    # In CSV and xlsx any cell may be a number. JSON, Parquet and Arrow say which are strings.
    is_sheet: bool = False
    # A writer that quotes its header quotes all text, as R does, and so means a gap by a bare NA.
    quotes_text: bool = False

    @property
    def mark(self) -> Mark | None:
        return "." if self.marks == "." else "," if self.marks == "," else None


NO_CLUES = Clues()


@dataclass(slots=True)  # never changed, but a frozen class is slow to make for each column of a one-row request
class Rules:
    name: str
    wanted: ColumnType | None = None
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    date_format: str | None = None
    letter_case: Literal["lower", "keep"] | None = None
    missing_values: tuple[str, ...] | None = None
    clues: Clues = NO_CLUES
    remembered: Convention | None = None
    # Whether the model uses the column as a factor, for which its spelling counts.
    is_factor: bool = False
    # Whether it goes into a dataset, whose uses are not known yet.
    is_kept: bool = False

    @property
    def known(self) -> Convention:
        return self.remembered or PLAIN

    @property
    def gaps(self) -> frozenset[str]:
        """The texts that are gaps among numbers, dates and truth values."""
        return USUAL_GAPS if self.missing_values is None else _own_gaps(self.missing_values)

    @property
    def plain_mark(self) -> Mark | None:
        """The decimal mark, unless only the column's own cells can tell. Between semicolons, 1.234 may be 1234."""
        if self.decimal is not None:
            return self.decimal
        if (known := self.known.decimal) in (".", ","):
            return known if self.clues.mark in (None, known) else None
        if known == "unseen" and self.clues.mark == ",":
            return None
        return self.clues.mark or (None if self.clues.semicolons else ".")


@lru_cache(64)
def _own_gaps(texts: tuple[str, ...]) -> frozenset[str]:
    return frozenset({"", *texts, *[QUOTED_NA] * ("NA" in texts)})


@lru_cache(64)
def as_array(texts: frozenset[str]) -> pa.Array:
    return pa.array(sorted(texts), pa.string())
